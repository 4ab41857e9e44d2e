"""A trained system on another corpus, with a gallery, and on a trial list."""

import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.io import wavfile

import sre
from sre.cli import main
from sre.io.audio import inputs
from tests.experiment.conftest import assert_same_scores, read_experiment_scores


@pytest.fixture
def model(runner, tmp_path):
    sre.export(runner.run("systems=cosine", "norms=[s]"), tmp_path / "model.sre")
    return tmp_path / "model.sre"


@pytest.fixture
def speaker_directory(runner, tmp_path):
    """The evaluation speakers, as speaker/session.wav."""
    for path in runner.data_directory.glob("eval*.wav"):
        (directory := tmp_path / "voices" / path.stem[:-2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / f"{path.stem[-1]}.wav")
    return tmp_path / "voices"


@pytest.fixture
def decoded_paths(monkeypatch):
    paths = []
    original = inputs.read_audio
    monkeypatch.setattr(inputs, "read_audio", lambda s: paths.append(s.paths[0]) or original(s))
    return paths


def evaluate(runner, model, *settings):
    """Run `model` without a recipe or any training settings."""
    build_arguments = runner.build_arguments
    runner.build_arguments = lambda *overrides: [
        "run",
        f"exp={runner.exp}",
        f"model={model}",
        "resamples=100",
        *overrides,
    ]
    try:
        return runner.run(*settings)
    finally:
        runner.build_arguments = build_arguments


def get_corpus_overrides(runner):
    return (
        "corpus={name:mine,prepare:'tests.experiment.conftest:from_tables'}",
        f"corpus.directory={runner.data_directory}",
    )


def test_model_scores_all_speakers_with_stored_calibration(runner, model, speaker_directory):
    results = evaluate(runner, model, "corpus=folder", f"corpus.root={speaker_directory}")
    assert "6 of 6 speakers are held out" in runner.log
    assert "UBM of 8" not in runner.log
    [row] = sre.read_results(results).itertuples()
    assert (row.system, row.norm, row.rank, row.targets) == ("cosine", "s", 3, 72)
    assert row.threshold == sre.read_results(runner.exp / "study/x")["threshold"][0]
    assert "the model's linear calibration, as there is no" in (results / "results.md").read_text()

    runner.build_arguments = lambda: [
        "run",
        f"recipe={results}/config.yaml",
        f"exp={runner.exp}",
        f"name={results.name}",
    ]
    assert runner.run() == results
    assert runner.get_computed_stages() == set()


def test_model_reproduces_fusion_of_systems_with_equal_cohort_models(runner):
    fusion = "system.fusion.members=[eigenchannel,linear]", "system.fusion.weights=equal"
    directory = runner.run("systems=[fusion]", *fusion, "norms=[t]")
    results = evaluate(runner, directory, f"recipe={runner.recipe}")
    assert_same_scores(read_experiment_scores(results), read_experiment_scores(directory))


def test_export_keeps_existing_model_if_new_one_cannot_load(runner, model, monkeypatch):
    def raise_input_error(*_):
        raise sre.InputError("A plug-in is missing.")

    contents = model.read_bytes()
    monkeypatch.setattr("sre.experiment.export.TrainedSystem.deserialise", raise_input_error)
    with pytest.raises(sre.InputError):
        sre.export(runner.exp / "study/x", model, force=True)
    assert model.read_bytes() == contents


def test_model_needs_no_kaldi_training_directory(runner, model, tmp_path):
    trials = runner.read_table("trials").query("set == 'eval'")
    for part, names in {"enrol": trials["model"].unique(), "test": trials["test"].unique()}.items():
        (tmp_path / part).mkdir()
        (tmp_path / part / "wav.scp").write_text(
            "".join(f"{n} {runner.get_audio_path(n)}\n" for n in names)
        )
        (tmp_path / part / "utt2spk").write_text("".join(f"{n} {n[:-2]}\n" for n in names))
    trials[["model", "test", "target"]].to_csv(tmp_path / "trials", index=False)
    parts = (f"corpus.{part}={tmp_path / part}" for part in ("enrol", "test", "trials"))
    expected = {
        k: v for k, v in read_experiment_scores(runner.exp / "study/x").items() if k[0] == "eval"
    }
    assert_same_scores(
        read_experiment_scores(evaluate(runner, model, "corpus=kaldi", *parts)), expected
    )


@pytest.mark.parametrize("system", ["cosine", "svm"])
def test_model_with_new_cohort_renormalises_and_exports(runner, tmp_path, system):
    names = [f"background{speaker:03}-1" for speaker in range(6)]
    (tmp_path / "ids").write_text("\n".join(names))
    raw = runner.run(f"systems={system}")
    cohort = f"cohort.list={tmp_path}/ids"
    sre.export(raw, model := tmp_path / "model")
    directory = evaluate(runner, model, *get_corpus_overrides(runner), cohort, "norms=[z]")

    speaker = sre.Verifier(model).enrol(runner.get_audio_path("eval000-0"))
    cohort_scores = [speaker.verify(runner.get_audio_path(name)).score for name in names]
    expected = (
        speaker.verify(runner.get_audio_path("eval000-2")).score - np.mean(cohort_scores)
    ) / np.std(cohort_scores)
    key = "eval", f"{system}.z", "eval000-0", "eval000-2"
    assert read_experiment_scores(directory)[key] == pytest.approx(expected, abs=1e-3)
    sre.export(directory, tmp_path / "again")
    again = sre.Verifier(tmp_path / "again").enrol(runner.get_audio_path("eval000-0"))
    assert again.verify(runner.get_audio_path("eval000-2")).score == pytest.approx(
        expected, abs=1e-3
    )


def test_model_with_new_development_set_recalibrates(runner, model, tmp_path):
    directory = evaluate(runner, model, *get_corpus_overrides(runner), "corpus.development=eval")
    development = sre.read_results(directory).iloc[0]
    assert development["set"] == "eval"
    assert development["carried_dcf"] == pytest.approx(development["min_dcf"])
    assert development["threshold"] != sre.read_results(runner.exp / "study/x")["threshold"][0]
    sre.export(directory, tmp_path / "again")
    old, new = (
        sre.Verifier(path)
        .enrol(runner.get_audio_path("dev000-0"))
        .verify(runner.get_audio_path("dev000-2"))
        for path in (model, tmp_path / "again")
    )
    assert old.score == new.score
    assert old.threshold != new.threshold


@pytest.mark.parametrize("norms", ["zt", "none,zt", "zt,none"])
def test_model_accepts_experiment_directory(runner, norms):
    directory = runner.run(
        "systems=[linear,fusion]", "system.fusion.members=[gmm_ubm,cosine]", "norms=[none,zt]"
    )
    again = evaluate(
        runner,
        directory,
        *get_corpus_overrides(runner),
        "corpus.development=eval",
        "systems=fusion",
        f"norms={norms}",
    )
    labels = [f"fusion.{norm}" for norm in norms.split(",")]
    assert_same_scores(
        read_experiment_scores(again),
        {k: v for k, v in read_experiment_scores(directory).items() if k[1] in labels},
    )


def test_svm_identifies_negatives_in_new_cohort(runner, tmp_path):
    directory = runner.run("systems=svm", "norms=[none,z,t]")
    sre.export(directory, model := tmp_path / "model", norm="none")
    again = evaluate(
        runner, model, *get_corpus_overrides(runner), "cohort.list=corpus", "norms=none,z,t"
    )
    assert_same_scores(read_experiment_scores(again), read_experiment_scores(directory))


def test_replacing_model_file_invalidates_cache(runner, model):
    before = read_experiment_scores(evaluate(runner, model, *get_corpus_overrides(runner)))
    retrained = runner.run("systems=cosine", "norms=[s]", "rank=1")
    sre.export(retrained, model, force=True)
    after = read_experiment_scores(evaluate(runner, model, *get_corpus_overrides(runner)))
    assert_same_scores(after, read_experiment_scores(retrained))
    assert after != before


def test_model_reports_invalid_settings_and_overlap(runner, model):
    assert "Give a new cohort" in runner.run_expecting_error(
        f"model={model}", "systems=cosine", "norms=zt"
    )
    assert "Valid choices: cosine" in runner.run_expecting_error(f"model={model}")
    runner.rewrite_audio(
        "eval000-2", lambda _: soundfile.read(runner.get_audio_path("background000-1"))[0]
    )
    text = (runner.run(f"model={model}", "systems=cosine") / "results.md").read_text()
    assert "trained on 1 of the evaluated recordings" in text
    assert "ubm.size, rank had no effect" in text


def test_identify_matches_verify_and_decodes_once(
    runner, model, speaker_directory, tmp_path, capsys, decoded_paths
):
    tests = [
        shutil.move(path, tmp_path / f"{path.parent.name}.wav")
        for path in speaker_directory.glob("*/3.wav")
    ]
    assert (
        main(["enrol", str(model), str(speaker_directory), gallery := str(tmp_path / "gallery")])
        == 0
    )
    capsys.readouterr()
    assert main(["identify", str(model), gallery, *map(str, tests), "--top=6", "--json"]) == 0
    assert len(decoded_paths) == len(set(decoded_paths)) == 24
    results = json.loads(capsys.readouterr().out)
    verifier = sre.Verifier(model)
    assert [result["file"] for result in results] == list(map(str, tests))
    assert sum(a["candidates"][0]["speaker"] in a["file"] for a in results) >= 4
    scores = [candidate["score"] for candidate in results[0]["candidates"]]
    assert scores == sorted(scores, reverse=True)
    for candidate in results[0]["candidates"]:
        alone = verifier.enrol((speaker_directory / candidate["speaker"]).iterdir()).verify(
            tests[0]
        )
        assert (candidate["score"], candidate["llr"]) == pytest.approx(
            (alone.score, alone.llr), abs=1e-3
        )


def test_identify_threshold_rises_with_gallery_size(runner, model, tmp_path, capsys):
    verifier = sre.Verifier(model)
    names = [f"eval00{n}" for n in range(6)]
    tests = sorted(runner.data_directory.glob("eval*.wav"))

    def find_accepted(gallery):
        results = sre.identify(verifier, gallery, tests, top=999)
        return {(a.file, c.speaker) for a in results for c in a.candidates if c.accepted}

    sre.enrol(
        verifier,
        {name: runner.get_audio_path(f"{name}-0") for name in names},
        gallery := tmp_path / "g",
    )
    small_gallery_accepts = find_accepted(gallery)
    sre.enrol(
        verifier, {f"other{n}": runner.get_audio_path("dev000-0") for n in range(200)}, gallery
    )
    assert find_accepted(gallery) < small_gallery_accepts
    results = sre.identify(
        verifier, gallery, sorted(runner.data_directory.glob("dev00[1-5]-*.wav"))
    )
    assert sum(result.speaker is None for result in results) >= 19
    impostor = next(result.file for result in results if not (result.speaker or result.reason))
    assert main(["identify", str(model), str(gallery), impostor]) == 0
    assert "unknown speaker" in capsys.readouterr().out


def test_enrol_adds_speakers_and_recordings(runner, model, tmp_path):
    gallery = tmp_path / "gallery"
    test = runner.get_audio_path("eval000-3")

    def get_scores():
        return {
            candidate.speaker: candidate.score
            for candidate in sre.identify(model, gallery, test)[0].candidates
        }

    sre.enrol(
        model,
        {"ann": runner.get_audio_path("eval000-0"), "bob": runner.get_audio_path("eval002-0")},
        gallery,
    )
    bob = get_scores()["bob"]
    (tmp_path / "more.csv").write_text(
        "Speaker,File\r\nann,data/eval000-1.wav\r\nNA,data/eval004-0\r\n"
    )
    for _ in range(2):
        assert sorted(sre.enrol(model, tmp_path / "more.csv", gallery)) == ["NA", "ann", "bob"]
        both = sre.Verifier(model).enrol(
            runner.get_audio_path("eval000-0"), runner.get_audio_path("eval000-1")
        )
        assert (get_scores()["ann"], get_scores()["bob"]) == pytest.approx(
            (both.verify(test).score, bob), abs=1e-4
        )

    before = gallery.read_bytes()
    runner.get_audio_path("eval002-0").unlink()
    with pytest.raises(sre.InputError, match=r"missing or changed .*eval002-0"):
        sre.enrol(model, {"bob": runner.get_audio_path("eval002-1")}, gallery)
    with pytest.raises(sre.InputError, match="of cy hold no speech"):
        sre.enrol(model, {"cy": (np.zeros(8000), 8000)}, gallery)
    assert gallery.read_bytes() == before


def test_enrol_tolerates_and_replaces_noisy_recording(runner, model, tmp_path, rng):
    gallery = tmp_path / "gallery"
    good = [runner.get_audio_path("eval000-0"), runner.get_audio_path("eval000-1")]
    runner.rewrite_audio("eval000-2", lambda x: x + 0.7 * x.std() * rng.normal(size=len(x)))

    def enrol_and_identify(recordings, **options):
        sre.enrol(model, {"ann": recordings}, gallery, **options)
        return sre.identify(model, gallery, good[0])[0].candidates[0]

    assert "noisier" in enrol_and_identify(runner.get_audio_path("eval000-2")).reason
    assert enrol_and_identify(good).reason is None
    alone = sre.Verifier(model).enrol(good).verify(good[0]).score
    assert (
        enrol_and_identify(good).score
        != enrol_and_identify(good, replace=True).score
        == pytest.approx(alone)
    )


def test_score_accepts_rows_of_any_type(runner, model):
    rows = [
        ("eval000-0", "eval000-2.wav", True),
        (runner.get_audio_path("eval000-0"), "eval002-2", False),
    ]
    expected = sre.score(model, rows, runner.data_directory)
    assert expected["target"].tolist() == [True, False]
    sources = [
        (sre.Source(runner.get_audio_path("eval000-0")), runner.get_audio_path(f"eval00{n}-2"))
        for n in (0, 2)
    ]
    for trials in (pd.DataFrame(rows), sources):
        assert (
            sre.score(model, trials, runner.data_directory)["score"].tolist()
            == expected["score"].tolist()
        )
    with pytest.raises(sre.InputError, match="rows of two files"):
        sre.score(model, [("eval000-0",)])


def test_gallery_rejects_other_model_and_other_file(runner, model, tmp_path):
    ann = {"ann": runner.get_audio_path("eval000-0")}
    sre.enrol(model, ann, gallery := tmp_path / "gallery")
    sre.export(runner.run("systems=cosine", "norms=[s]", "seed=1"), other := tmp_path / "other.sre")
    with pytest.raises(sre.InputError, match=r"made by the model model\.sre"):
        sre.identify(other, gallery, runner.get_audio_path("eval000-2"))
    with pytest.raises(sre.InputError, match=r"made by the model model\.sre"):
        sre.enrol(other, ann, gallery)
    with pytest.raises(sre.InputError, match="gallery"):
        sre.enrol(model, ann, other)
    assert sre.identify(
        shutil.copy(model, tmp_path / "renamed"), gallery, runner.get_audio_path("eval000-2")
    )


@pytest.mark.parametrize("line", ["{0} {1}", "{2:d} {0}.wav {1}.wav", "{0},{1},{2}"])
def test_score_keeps_list_order_and_decodes_once(runner, model, tmp_path, line, decoded_paths):
    trials = runner.read_table("trials").query("set == 'eval'").sample(frac=1, random_state=0)
    rows = [*trials[["model", "test", "target"]].to_numpy(), ("eval000-2", "eval000-0", True)]
    (trial_list := tmp_path / "trials").write_text("\n".join(line.format(*row) for row in rows))
    out = tmp_path / "new/scores"
    assert (
        main(
            [
                "score",
                str(model),
                str(trial_list),
                f"--root={runner.data_directory}",
                f"--out={out}",
            ]
        )
        == 0
    )
    assert len(decoded_paths) == len(set(decoded_paths)) == 24
    scores = read_experiment_scores(runner.exp / "study/x")
    expected = [scores["eval", "cosine.s", *row[:2]] for row in rows[:-1]]
    np.testing.assert_allclose(pd.read_csv(out, sep=" ", header=None)[2][:-1], expected, atol=1e-4)
    if "{2" in line:
        assert main(["eval", str(out), str(trial_list)]) == 0


def test_score_reports_line_of_missing_file(runner, model, tmp_path):
    (tmp_path / "trials").write_text("eval000-0 eval000-2\neval000-0 ghost\n")
    with pytest.raises(sre.InputError, match=r"line 2 .*no such file in"):
        sre.score(model, tmp_path / "trials", runner.data_directory)


def test_verify_accepts_every_audio_type(runner, model):
    path = runner.get_audio_path("eval000-2")
    verifier = sre.Verifier(model)
    speaker = verifier.enrol(
        [runner.get_audio_path("eval000-0"), str(runner.get_audio_path("eval000-1"))]
    )
    samples, rate = soundfile.read(path, dtype="int16")
    with path.open("rb") as file:
        forms = [
            sre.Source(str(path)),
            sre.Source(path, channel="a"),
            sre.Source([path]),
            file,
            io.BytesIO(path.read_bytes()),
            (samples, rate),
            (samples.tolist(), rate),
            (samples[:, None], np.int64(rate)),
            soundfile.read(path, dtype="int32"),
            wavfile.read(path),
        ]
        assert {speaker.verify(form).score for form in forms} == {speaker.verify(path).score}
    with pytest.raises(sre.InputError, match="samples, rate"):
        verifier.enrol(samples)


def test_verify_command_uses_explicit_threshold(runner, model, capsys):
    files = (
        "--enrol",
        str(runner.get_audio_path("eval000-0")),
        "--test",
        str(runner.get_audio_path("eval000-2")),
    )
    for threshold, decision in [(-50, "accept"), (50, "reject")]:
        capsys.readouterr()
        assert main(["verify", str(model), *files, "--threshold", str(threshold), "--json"]) == 0
        result = json.loads(capsys.readouterr().out)
        assert (result["threshold"], result["decision"]) == (threshold, decision)


def test_score_removes_features_on_interrupt(runner, model, tmp_path):
    script = f"""
import os, signal, time, sre.inference.identification as module
from sre.cli import main
module.EnrolledSpeakers.join = lambda _: (os.kill(os.getpid(), signal.SIGINT), time.sleep(9))
main(["score", {str(model)!r}, "trials", "--root={runner.data_directory}", "--out=scores"])
"""
    (tmp_path / "trials").write_text("eval000-0 eval000-2\neval000-2 eval000-0\n")
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert process.returncode == 130 and not list(scratch.iterdir())
