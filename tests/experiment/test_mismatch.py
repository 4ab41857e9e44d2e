"""Data augmentation, per-trial compensation, mixed bandwidths and quality calibration."""

import numpy as np
import pytest
import soundfile
import soxr
from scipy.stats import multivariate_normal

import sre
from sre.experiment.result import ExperimentResult
from sre.frontend.network import OnnxExtractor
from sre.models.conditions import ConditionStatistics, match_enrolment
from sre.models.plda import regularise_covariance
from tests.experiment.conftest import assert_same_scores, read_experiment_scores
from tests.experiment.test_audio_content import convert_to_wideband, upsample
from tests.experiment.test_conditions import transformed_audio  # noqa: F401
from tests.networks import write_onnx_model

MATCHED_NETWORK = (
    "augmentation=[telephone]",
    "enrolment_augmentation=[{based_on:telephone,codec:null},noise]",
    "system.network={centre:condition,match_enrolment:true,scoring:plda}",
)


def test_condition_classifier_matches_gaussian_posteriors(rng):
    labels = rng.choice([0, 1, 3], 300)
    embeddings = rng.normal(size=(4, 5))[labels] + rng.normal(size=(300, 5))
    halves = [
        ConditionStatistics.from_embeddings(embeddings[i::2], labels[i::2], 4) for i in (0, 1)
    ]
    classifier = (halves[0] + halves[1]).fit_classifier(centres=True)
    means = {label: embeddings[labels == label].mean(axis=0) for label in (0, 1, 3)}
    residuals = embeddings - [means[label] for label in labels]
    covariance = regularise_covariance(residuals.T @ residuals / 300, 0.1)
    densities = np.transpose(
        [multivariate_normal(m, covariance).pdf(embeddings) for m in means.values()]
    )
    expected = densities / densities.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(classifier.compute_posteriors(embeddings), expected, atol=1e-10)
    centred = embeddings - expected @ list(means.values())
    np.testing.assert_allclose(classifier.subtract_means(embeddings), centred, atol=1e-10)


def test_match_enrolment_averages_original_with_copies_by_condition():
    copies = np.array([[2.0], [4.0], [9.0]])
    means = match_enrolment(np.array([1.0]), copies, np.eye(3)[[1, 1, 2]])
    assert means.ravel().tolist() == [1, 2, 5]


def test_augmentation_copies_training_and_enrolment_recordings(runner, transformed_audio):  # noqa: F811
    runner.run(
        "augmentation=[noise,{room:[0.2,0.5]}]", "enrolment_augmentation=reverb", "--stop-stage=1"
    )
    names = [name for name, _ in transformed_audio]
    enrolled = set(runner.read_table("enrolments")["recording"])
    expected = [name for name in set(names) if name.startswith("background")] * 2 + [*enrolled]
    assert len(expected) == 2 * 48 + len(enrolled)
    assert sorted(names) == sorted(expected)


def test_augmentation_refuses_noise_of_evaluation_condition(runner, tmp_path, rng):
    for directory in ("first", "second"):
        (tmp_path / directory).mkdir()
        soundfile.write(tmp_path / directory / "noise.wav", rng.normal(0, 0.1, 8000), 8000)
    settings = "condition.snr=5", f"condition.noise={tmp_path / 'first'}", "--stop-stage=0"
    runner.run(*settings, f"augmentation=[{{snr:5,noise:{tmp_path / 'second'}}}]")
    (tmp_path / "second" / "copy.wav").write_bytes((tmp_path / "first" / "noise.wav").read_bytes())
    log = runner.run_expecting_error(
        *settings, f"augmentation=[{{snr:5,noise:{tmp_path / 'second'}}}]"
    )
    assert "copy.wav" in log


def test_quality_calibration_lowers_cllr_of_mixed_durations(runner):
    for name in runner.read_table("recordings")["recording"]:
        if name.startswith(("dev", "eval")) and name.endswith("-3"):
            runner.rewrite_audio(name, lambda samples: samples[2000:7000])
    results = {}
    for calibration in ("linear", "quality"):
        directory = runner.run(f"calibration={calibration}", f"name={calibration}")
        results[calibration] = sre.read_results(directory).set_index("set").loc["dev"]
    assert results["quality"]["min_dcf"] == results["linear"]["min_dcf"]
    assert results["quality"]["calibrated_cllr"] < results["linear"]["calibrated_cllr"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ("systems=[cosine]", "features=wideband", "enrolment_augmentation=noise"),
        ("systems=[network]",),
        ("systems=[network]", *MATCHED_NETWORK),
    ],
    ids=["cepstra", "plain network", "matched network"],
)
def test_bands_mix_in_every_interface(runner, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(ExperimentResult, "calibrate_system", lambda _, trained: trained)
    if "network" in settings[0]:
        settings += (f"system.network.model={write_onnx_model(tmp_path / 'net.onnx')}",)
    norms = ["norms=[none]" if "network" in settings[0] else "norms=[s]"]
    settings += (*norms,)
    narrowband = ["eval000-0", "eval001-2", "eval002-2"]
    convert_to_wideband(runner, set(runner.read_table("recordings")["recording"]) - set(narrowband))
    upsample(runner, narrowband[:2])
    mixed_trials = runner.read_table("trials")
    mixed_enrolments = runner.read_table("enrolments")
    runner.edit_table("trials", lambda trials: trials[trials["set"] == "dev"])
    runner.edit_table("enrolments", lambda enrolments: enrolments[enrolments["set"] == "dev"])
    wideband = runner.run(*settings, "name=wideband")
    sre.export(wideband, model := tmp_path / "model.sre")
    runner.edit_table("trials", lambda _: mixed_trials)
    runner.edit_table("enrolments", lambda _: mixed_enrolments)

    scores = read_experiment_scores(runner.run(*settings))
    assert read_experiment_scores(wideband).items() <= scores.items()
    assert_same_scores(
        read_experiment_scores(runner.run(f"model={model}", "name=again", settings[0], *norms)),
        scores,
    )
    expected = {key[2:]: score for key, score in scores.items()}
    verifier = sre.Verifier(model)
    models = ["eval000-0", "eval002-0"]
    for name in models:
        sre.enrol(verifier, {name: runner.get_audio_path(name)}, tmp_path / "gallery")
    checked_count = 0
    for test in ["eval000-2", "eval002-2", "eval002-3"]:
        path = runner.get_audio_path(test)
        [result] = sre.identify(verifier, tmp_path / "gallery", path)
        for candidate in result.candidates:
            enrolment = runner.get_audio_path(candidate.speaker)
            actual = [
                candidate.score,
                verifier.enrol(enrolment).verify(path).score,
                sre.score(verifier, [(enrolment, path)])["score"][0],
            ]
            assert actual == pytest.approx([expected[candidate.speaker, test]] * 3, 1e-3, 1e-3)
            checked_count += 1
    assert checked_count == 6


def test_narrowband_augmentation_keeps_low_frequencies_of_8_khz_corpus(runner, tmp_path):
    network = write_onnx_model(tmp_path / "net.onnx")
    settings = "systems=[network]", "norms=[none]", f"system.network.model={network}"
    settings += "system.network.centre=true", "augmentation=[{band:telephone}]"
    result = sre.open(runner.run(*settings))
    samples, rate = soundfile.read(runner.get_audio_path("eval000-2"), dtype="float32")
    wideband = OnnxExtractor(model=network).load()
    expected = wideband.extract_embedding(soxr.resample(samples, rate, wideband.sample_rate))
    filtered = wideband.to_narrowband().extract_speech(samples, rate).embedding
    assert np.abs(filtered - expected).max() > 0.01

    def extract_embedding(experiment):
        subsystem = experiment.load_system("network", "none").subsystems["network"]
        return subsystem.extract_speech(samples, rate, "test").embedding

    np.testing.assert_allclose(extract_embedding(result), expected, atol=1e-4)
    result = sre.open(runner.run(*settings, "band=telephone", "name=filtered"))
    np.testing.assert_allclose(extract_embedding(result), filtered, atol=1e-4)


def test_mixed_bands_apply_per_system_and_to_fusion_weights(runner):
    recordings = runner.read_table("recordings")["recording"]
    convert_to_wideband(runner, recordings[~recordings.str.match(r"(dev|eval)\d+-3")])
    alone = sre.read_results(runner.run("systems=[gmm_ubm]"))
    directory = runner.run(
        "systems=[gmm_ubm,fusion]",
        "system.cosine.features=wideband",
        "system.fusion.members=[gmm_ubm,cosine]",
        "name=fused",
    )
    metrics = ["eer", "min_dcf", "act_dcf"]
    results = sre.read_results(directory).query("system == 'gmm_ubm'")
    np.testing.assert_array_equal(results[metrics], alone[metrics])
    scores = read_experiment_scores(directory)
    expected = {key: score for key, score in scores.items() if key[1] == "fusion.none"}
    settings = f"model={directory}", "systems=fusion"
    assert_same_scores(read_experiment_scores(runner.run(*settings, "name=again")), expected)
    narrowband = runner.run(*settings, "condition.band=telephone", "name=narrowband")
    assert sre.open(narrowband).load_system("fusion", "none").telephone


def test_model_reports_noise_that_trained_it(runner, tmp_path, rng):
    soundfile.write(noise := tmp_path / "noise.wav", rng.normal(0, 0.1, 8000), 8000)
    directory = runner.run(f"augmentation=[{{snr:5,noise:{noise}}}]")
    settings = f"model={directory}", "condition.snr=5", "name=again"
    assert "leakage" not in str(sre.open(runner.run(*settings)).manifest.warnings)
    leaked = runner.run(*settings, f"condition.noise={noise}")
    assert "noise.wav" in str(sre.open(leaked).manifest.warnings)
