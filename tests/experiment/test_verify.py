import io
import json
import pickle
import shutil
import zipfile
from dataclasses import replace
from functools import partial
from itertools import compress, product

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import sre
from benchmarks.backgrounds import add_background
from benchmarks.noises import RATE
from benchmarks.verification import decide_trials
from sre.augmentation.sound_events import generate_sound_events
from sre.cli import main
from sre.experiment.result import ExperimentResult
from sre.inference.model_file import FORMAT
from sre.inference.quality import SAME_SOUND, SIMILAR_BACKGROUND
from sre.inference.trained_system import TrainedSystem
from tests.conftest import PROJECT_ROOT
from tests.experiment.conftest import assert_same_scores, read_experiment_scores

pytestmark = pytest.mark.slow

RELEASED = [PROJECT_ROOT / f"tests/released/format-{number}.zip" for number in range(1, FORMAT + 1)]
SYSTEMS = ["gmm_ubm", "eigenchannel", "svm", "jfa", "linear", "cosine", "ivector", "plda", "fusion"]


@pytest.fixture
def model(runner, tmp_path):
    sre.export(runner.run(), tmp_path / "model.sre")
    return tmp_path / "model.sre"


@pytest.mark.parametrize("gender_dependent", ["false", "true"])
def test_every_interface_reproduces_experiment_score(
    runner, tmp_path, gender_dependent, monkeypatch
):
    # Calibration changes no score, and 54 of them would take minutes.
    monkeypatch.setattr(ExperimentResult, "calibrate_system", lambda _, trained: trained)
    second = pd.DataFrame([{"set": "eval", "model": "eval001-0", "recording": "eval001-1"}])
    runner.edit_table("enrolments", lambda table: pd.concat([table, second]))
    runner.rewrite_audio("background003-0", np.zeros_like)  # a cohort member
    norms = ["none", "z", "t", "zt", "s", "as"]
    directory = runner.run(
        f"systems={','.join(SYSTEMS)}",
        f"norms={','.join(norms)}",
        "system.ivector.rank=6",
        "system.plda={type:ivector,scoring:plda,nap_rank:1}",
        "system.fusion.members=[svm,jfa]",
        "system.jfa.features=mfcc",
        "cohort.top=4",
        f"gender_dependent={gender_dependent}",
    )
    scores = read_experiment_scores(directory)
    path = tmp_path / "model.sre"
    test = runner.get_audio_path("eval003-2")
    voices = {"eval001-0": [runner.get_audio_path("eval001-0"), runner.get_audio_path("eval001-1")]}
    for system, norm in product(SYSTEMS, norms):
        sre.export(directory, path, system, norm, force=True)
        verifier = sre.Verifier(path)
        label = f"{system}.{norm}"
        sre.enrol(verifier, voices, gallery := tmp_path / label)
        [result] = sre.identify(verifier, gallery, test)
        verified = verifier.enrol(*voices.values()).verify(test)
        expected = pytest.approx(scores["eval", label, "eval001-0", "eval003-2"], abs=1e-4)
        assert (result.candidates[0].score, verified.score) == (expected, expected), label
        assert verified.accepted == (verified.score >= verified.threshold)
        [listed] = sre.score(verifier, [(runner.get_audio_path("eval001-1"), test)])["score"]
        assert listed == pytest.approx(scores["eval", label, "eval001-1", "eval003-2"], abs=1e-4), (
            label
        )
    for system in SYSTEMS:  # a model for ZT-norm holds all that the other norms read
        sre.export(directory, path, system, "zt", force=True)
        model_norms = ["zt"] if system == "fusion" else norms  # its weights are for one norm
        again = read_experiment_scores(
            runner.run(f"model={path}", f"systems={system}", f"norms={','.join(model_norms)}")
        )
        assert_same_scores(
            again,
            {k: v for k, v in scores.items() if k[1] in [f"{system}.{n}" for n in model_norms]},
        )


def test_verify_accepts_samples_and_silence(runner, model):
    speaker = sre.Verifier(model).enrol(soundfile.read(runner.get_audio_path("eval000-0")))
    assert speaker.verify(runner.get_audio_path("eval000-0")).accepted
    silence = speaker.verify((np.zeros(8000), 8000))
    assert (silence.score, silence.llr, silence.accepted) == (-10_000, 0, False)
    with pytest.raises(sre.InputError, match="one channel"):
        speaker.verify((np.zeros((8000, 2)), 8000))


def test_export_requires_force_and_valid_cache(runner, model):
    with pytest.raises(sre.InputError, match="--force"):
        sre.export(runner.run(), model)
    next(runner.exp.glob("store/ubm/*/means.npy")).write_bytes(b"")
    with pytest.raises(sre.InputError, match="missing, damaged"):
        sre.export(runner.exp / "study/x", model, force=True)


def list_array_names(path):
    with zipfile.ZipFile(path) as archive:
        return {name.rpartition("/")[2] for name in archive.namelist()}


def test_export_includes_frames_only_for_explicit_system_and_norm(runner, tmp_path, capsys):
    directory = runner.run(
        "norms=[none,z,zt]",
        "system.fusion.members=[gmm_ubm,cosine]",
        "systems=[eigenchannel,fusion]",
    )
    path = tmp_path / "model"
    for choice in ([], ["--system=fusion"], ["--system=eigenchannel"]):
        assert main(["export", str(directory), str(path), "--force", *choice]) == 0
        assert "frames.npy" not in list_array_names(path)
        assert "frame features" not in capsys.readouterr().err
    assert main(["export", str(directory), str(path), "--force", "--norm=z"]) == 1
    assert "--norm z" in capsys.readouterr().err
    assert (
        main(["export", str(directory), str(path), "--force", "--norm=z", "--system=fusion"]) == 0
    )
    assert "frames.npy" in list_array_names(path)
    assert "holds the frame features" in capsys.readouterr().err


@pytest.mark.parametrize("change", ["deleted", "changed"])
def test_export_without_development_audio_warns_and_is_conservative(
    runner, tmp_path, capsys, change
):
    directory = runner.run("norms=[t]")
    if change == "deleted":
        runner.get_audio_path("dev000-0").unlink()
    else:
        runner.rewrite_audio("dev000-0", np.flip)
    assert main(["export", str(directory), str(tmp_path / "model")]) == 0
    assert "dev000-0.wav" in capsys.readouterr().err
    samples, rate = soundfile.read(runner.get_audio_path("eval000-0"))
    short_trial = (
        sre.Verifier(tmp_path / "model").enrol((samples, rate)).verify((samples[:4000], rate))
    )
    assert 0 < short_trial.llr < 1
    assert not short_trial.accepted


def test_verify_command_reports_speech_seconds_and_reason(runner, model, capsys, rng):
    soundfile.write(noise := runner.get_audio_path("noise"), 0.1 * rng.normal(size=24_000), 8000)
    arguments = ["verify", str(model), "--enrol", str(runner.get_audio_path("eval000-0")), "--test"]

    def run_verify(*extra_arguments):
        capsys.readouterr()
        assert main([*arguments, *map(str, extra_arguments)]) == 0
        return capsys.readouterr().out

    scored, declined = (
        json.loads(run_verify(t, "--json")) for t in (runner.get_audio_path("eval000-2"), noise)
    )
    assert 2 < scored["speech_seconds"] <= 3
    assert "reason" not in scored
    assert (declined["speech_seconds"], declined["llr"], declined["accepted"]) == (0, 0, False)
    assert declined["reason"] == f"{noise} holds no speech."
    assert all(text in run_verify(noise) for text in ("speech duration", declined["reason"]))


def serialise_array(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        ("model.json", lambda text: text.replace(b'"format": 3', b'"format": 99'), "newer release"),
        (
            "model.json",
            lambda text: text.replace(b"sre.systems.eigenchannel", b"os"),
            "outside code",
        ),
        (
            "model.json",
            lambda text: text.replace(b"systems.eigenchannel", b"systems.gone"),
            r"model\.sre",
        ),
        ("model.json", lambda text: text[:-9], r"model\.sre"),
        (
            "means.npy",
            lambda _: serialise_array(np.array([print], object)),
            "invalid dtype or shape",
        ),
        ("means.npy", lambda _: pickle.dumps(print), r"model\.sre"),
        (
            "means.npy",
            lambda data: data.replace(b"(8, 50), }" + 9 * b" ", b"(8000000000, 50), }"),
            "invalid dtype or shape",
        ),
        ("means.npy", lambda _: serialise_array(np.zeros((3, 50))), r"model\.sre"),
    ],
)
def test_verifier_rejects_corrupt_model(model, member, change, cause):
    with zipfile.ZipFile(model) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(model, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, change(data) if name.endswith(member) else data)
    with pytest.raises(sre.InputError, match=cause):
        sre.Verifier(model)


@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.name)
def test_released_files_open(release, tmp_path, capsys):
    shutil.unpack_archive(release, copy := tmp_path / "copy")
    directory = copy / "exp/demo/released"
    assert len(sre.read_results(directory)) == 2
    expected = read_experiment_scores(directory)["eval", "fusion.zt", "eval000-0", "eval000-2"]
    sre.export(directory, copy / "again.sre", "fusion", "zt")
    for name in ("model.sre", "again.sre"):
        speaker = sre.Verifier(copy / name).enrol(copy / "eval000-0.wav")
        assert speaker.verify(copy / "eval000-2.wav").score == pytest.approx(expected, abs=1e-3)
    if (gallery := copy / "voices.gallery").exists():
        [result] = sre.identify(copy / "model.sre", gallery, copy / "eval000-2.wav")
        assert result.candidates[0].score == pytest.approx(expected, abs=1e-3)
        assert sre.identify(copy / "again.sre", gallery, copy / "eval000-2.wav")
    assert gallery.exists() == (release != RELEASED[0])
    assert sre.open(directory).scores()["score"].isin([expected]).any()
    assert main(["store", str(copy / "exp")]) == 0
    assert "UBM of" in capsys.readouterr().out
    assert main(["store", str(copy / "exp"), "--clean"]) == 0
    before = sre.Verifier(copy / "again.sre").enrol(copy / "eval000-0.wav")
    after = sre.open(directory).trained("fusion", "zt").enrol(copy / "eval000-0.wav")
    assert after.verify(copy / "eval000-2.wav").score == before.verify(copy / "eval000-2.wav").score


def test_released_network_files_open(tmp_path):
    shutil.unpack_archive(PROJECT_ROOT / "tests/released/format-2-network.zip", tmp_path)
    directory = tmp_path / "exp/demo/released"
    expected = read_experiment_scores(directory)["eval", "network.s", "eval000-0", "eval000-2"]
    TrainedSystem.load(tmp_path / "model.sre").save(tmp_path / "migrated.sre")
    for model in (tmp_path / "model.sre", tmp_path / "migrated.sre", sre.open(directory).trained()):
        [result] = sre.identify(model, tmp_path / "voices.gallery", tmp_path / "eval000-2.wav")
        assert result.candidates[0].score == pytest.approx(expected, abs=1e-3)
    assert sre.open(directory).vectors("eval000-0").shape == (24,)


def test_every_interface_declines_shared_background(model, runner, tmp_path, rng, monkeypatch):
    speech, rate = soundfile.read(runner.get_audio_path("eval000-0"))
    clicks = rng.normal(size=len(speech)) * (np.arange(len(speech)) % (rate // 2) < rate // 4)
    clicks /= clicks.std()
    paths = [runner.get_audio_path(f"eval000-{index}") for index in (0, 2)]
    assert sre.Verifier(model).enrol(paths[0]).verify(paths[1]).llr > 0
    for path in paths:
        runner.rewrite_audio(path.stem, lambda x: x + 0.3 * x.std() * np.resize(clicks, len(x)))
    gallery = tmp_path / "gallery"
    sre.enrol(model, {"first": runner.get_audio_path("eval001-0"), "second": paths[0]}, gallery)
    sre.enrol(
        model, {"first": runner.get_audio_path("eval001-1")}, gallery
    )  # reorders the speakers
    trained = TrainedSystem.load(model)
    # These weights decline a trial whose residuals have a positive product.
    thresholds = replace(trained.quality_thresholds, background_weights=[0] * 8 + [1, 0, 0])
    replace(trained, quality_thresholds=thresholds).save(classified := tmp_path / "classified.sre")
    monkeypatch.setattr("sre.inference.decisions.MIN_DECLINED_SECONDS", 60)
    assert sre.Verifier(classified).enrol(paths[0]).verify(paths[1]).reason == SAME_SOUND
    monkeypatch.setattr("sre.inference.decisions.MIN_DECLINED_SECONDS", 0)
    for path, reason in (model, SAME_SOUND), (classified, SIMILAR_BACKGROUND):
        [identification] = sre.identify(path, gallery, paths[1])
        decisions = [
            sre.Verifier(path).enrol(paths[0]).verify(paths[1]),
            next(item for item in identification.candidates if item.speaker == "second"),
            sre.score(path, [paths]).iloc[0],
        ]
        for decision in decisions:
            assert (decision.accepted, decision.llr, decision.reason) == (False, 0, reason)


def test_export_fits_classifier_that_declines_similar_backgrounds(runner, monkeypatch, rng):
    monkeypatch.setattr("sre.inference.recalibration.MIN_BACKGROUND_TARGETS", 1)
    monkeypatch.setattr("sre.inference.recalibration.BACKGROUND_GROUP_COUNT", 6)
    monkeypatch.setattr("sre.inference.shared_background.MIN_IMPOSTORS", 5)
    monkeypatch.setattr("sre.inference.shared_background.MIN_CLEAN_TARGETS", 5)
    monkeypatch.setattr("sre.inference.decisions.MIN_DECLINED_SECONDS", 0)
    verifier = sre.open(runner.run()).trained()
    thresholds = replace(verifier.trained.quality_thresholds, background_weights=())
    baseline = sre.Verifier(replace(verifier.trained, quality_thresholds=thresholds))
    paths = [[runner.get_audio_path(f"dev00{n}-{index}") for n in range(4)] for index in (0, 2)]
    rate = soundfile.info(paths[0][0]).samplerate
    clean = [
        [soxr.resample(soundfile.read(path, dtype="f")[0], rate, RATE) for path in side]
        for side in paths
    ]
    trials = tuple(np.indices((4, 4)).reshape(2, -1))

    def count_positive_llrs(sides, mask):
        results = (decide_trials(model, *sides, trials) for model in (baseline, verifier))
        return [sum(item.llr > 0 for item in compress(result, mask)) for result in results]

    assert count_positive_llrs([clean[0]] * 2, trials[0] == trials[1]) == [4, 4]
    counts = []
    for source in range(1000, 1003):  # unused by the export
        generate_clip = partial(generate_sound_events, 2 * RATE, RATE, source, rng)
        sides = [[add_background(x, generate_clip(), 15, rng) for x in side] for side in clean]
        counts.append(count_positive_llrs(sides, trials[0] != trials[1]))
    before, after = np.sum(counts, axis=0)
    assert after < before / 2


def test_commands_report_bad_files_and_channel_flag(model, runner, tmp_path, capsys):
    (first, rate), (second, _) = (
        soundfile.read(runner.get_audio_path(f"eval00{n}-0")) for n in (0, 1)
    )
    soundfile.write(call := tmp_path / "call.wav", np.c_[first, second], rate)
    (truncated := tmp_path / "truncated.wav").write_bytes(call.read_bytes()[:5000])
    (listed := tmp_path / "list").write_text(f"{truncated} {call}\n")
    (voices := tmp_path / "voices").write_text(f"ann {truncated}\nbob {call}\n")
    sre.enrol(model, {"ann": runner.get_audio_path("eval000-0")}, gallery := tmp_path / "gallery")
    commands = {
        f"verify {model} --enrol {call} --test {truncated}": "--enrol-channel",
        f"verify {model} --enrol {truncated} --test {call}": "--test-channel",
        f"enrol {model} {voices} {gallery}": "--channel",
        f"identify {model} {gallery} {truncated} {call}": "--channel",
        f"score {model} {listed} --out {tmp_path}/out": "--channel",
    }
    for command, flag in commands.items():
        capsys.readouterr()
        assert main(command.split()) == 1
        message = capsys.readouterr().err
        assert "truncated.wav: it is truncated" in message and f"with {flag} A or B" in message
