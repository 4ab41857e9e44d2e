"""Duplicate detection, non-speech audio and bandwidth detection in complete experiments."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import sre
from benchmarks import noises
from tests.experiment.conftest import assert_same_scores, read_experiment_scores

SELF_TRIALS = "trials that test a model on audio that enrols it"


def append_row(runner, table, **row):
    runner.edit_table(table, lambda rows: pd.concat([rows, pd.DataFrame([row])]))


def copy_as_flac(original, copy):
    soundfile.write(copy, *soundfile.read(original, dtype="int16"), format="FLAC")


@pytest.mark.parametrize("copy", [None, shutil.copy, copy_as_flac])
def test_prepare_drops_self_trials(runner, copy):
    expected = read_experiment_scores(runner.run())
    test = "eval000-0"
    if copy:
        copy(runner.get_audio_path(test), runner.get_audio_path(test := "again"))
        append_row(
            runner, "recordings", recording=test, path="again.wav", speaker="eval000", sex="m"
        )
    append_row(runner, "trials", set="eval", model="eval000-0", test=test, target=True)
    directory = runner.run()
    assert read_experiment_scores(directory) == expected
    assert f"Dropped 1 {SELF_TRIALS}" in runner.log
    assert f"Dropped 1 {SELF_TRIALS}" in (directory / "results.md").read_text()


@pytest.mark.parametrize(("start", "dropped"), [(0.5, 1), (1.3, 0)])
@pytest.mark.parametrize("file", ["eval000-0.wav", "copy.wav"])
def test_prepare_drops_only_overlapping_spans(runner, start, dropped, file):
    shutil.copy(runner.get_audio_path("eval000-0"), runner.get_audio_path("copy"))
    runner.edit_table(
        "recordings", lambda t: t.assign(end=np.where(t["recording"] == "eval000-0", 1.5, None))
    )
    append_row(runner, "recordings", recording="rest", path=file, speaker="eval000", start=start)
    append_row(runner, "trials", set="eval", model="eval000-0", test="rest", target=True)
    runner.run("--stop-stage", "0")
    assert runner.log.count(SELF_TRIALS) == dropped


def test_prepare_rejects_only_self_trial_targets(runner):
    runner.edit_table("trials", lambda t: t.assign(test=t["test"].mask(t["target"], t["model"])))
    assert "Enrol and test from different recordings" in runner.run_expecting_error()


@pytest.mark.parametrize("copy", [shutil.copy, copy_as_flac])
def test_prepare_removes_leaked_audio_from_training(runner, copy):
    expected = read_experiment_scores(runner.run("norms=[t]"))
    for session in range(4):
        name = f"relabelled-{session}"
        copy(runner.get_audio_path(f"eval001-{session}"), runner.get_audio_path(name))
        flags = dict.fromkeys(["ubm", "subspace", "cohort"], True)
        append_row(
            runner, "recordings", recording=name, path=f"{name}.wav", speaker="relabelled", **flags
        )
    assert read_experiment_scores(runner.run("norms=[t]")) == expected
    assert "Dropped 4 recordings of evaluation speakers, from the subspace list" in runner.log
    assert sre.read_results(runner.run("norms=[t]", "overlap=keep"))["overlap"].all()


def test_prepare_silent_recordings_are_not_duplicates(runner):
    for name in ("background000-0", "eval000-0", "eval000-2", "dev000-2"):
        runner.rewrite_audio(name, np.zeros_like)
    assert "both development" not in (runner.run() / "results.md").read_text()
    assert "Dropped" not in runner.log


def test_report_warns_of_audio_shared_between_sets(runner):
    shutil.copy(runner.get_audio_path("dev000-2"), runner.get_audio_path("eval000-2"))
    assert "1 speakers are in both development" in (runner.run() / "results.md").read_text()


@pytest.mark.parametrize("features", ["lfcc", "mfcc"])
def test_score_non_speech_trials_get_minimum(runner, features, rng):
    kinds = {"eval000-0": "hiss", "eval002-2": "hiss", "eval001-0": "melody", "eval003-2": "hum"}
    for name, kind in kinds.items():
        soundfile.write(runner.get_audio_path(name), noises.make(kind, 3, rng), noises.RATE)
    scores = read_experiment_scores(runner.run(f"features={features}"))
    for (*_, model, test), score in scores.items():
        assert (score == -10_000) == (model in kinds or test in kinds)


def convert_to_wideband(runner, names):
    """Resample recordings to 16 kHz and add a high band that follows the speech envelope."""
    for name in names:
        low = soxr.resample(soundfile.read(runner.get_audio_path(name))[0], 8000, 16_000)
        upper = np.diff(np.random.default_rng(0).normal(size=len(low) + 2), 2) * np.abs(low) / 10
        soundfile.write(runner.get_audio_path(name), low + upper, 16_000)


def upsample(runner, names):
    for name in names:
        samples = soxr.resample(soundfile.read(runner.get_audio_path(name))[0], 8000, 16_000)
        soundfile.write(runner.get_audio_path(name), samples, 16_000, "FLOAT")


def test_band_stays_wide_with_few_narrowband_recordings(runner):
    narrowband = ["background000-1", "eval000-3"]
    convert_to_wideband(runner, set(runner.read_table("recordings")["recording"]) - set(narrowband))
    upsample(runner, narrowband[:1])
    text = (runner.run("features=wideband") / "results.md").read_text()
    assert "MFCC at 16000 Hz" in runner.log
    assert "2 of 96 recordings are too narrow" in runner.log
    assert "2 of 96 recordings are too narrow" in text
    assert "keeps to the telephone band" not in text


def test_band_detects_upsampled_narrowband_corpus(runner):
    expected = read_experiment_scores(runner.run("features=wideband"))
    upsample(runner, runner.read_table("recordings")["recording"])
    directory = runner.run("features=wideband")
    assert "96 of 96 recordings are too narrow" in (directory / "results.md").read_text()
    assert "MFCC at 8000 Hz" in runner.log
    assert_same_scores(read_experiment_scores(directory), expected, 0.1)


def test_band_follows_trials_not_training_audio(runner):
    names = runner.read_table("recordings")["recording"]
    convert_to_wideband(runner, names[~names.str.match("eval00[01]")])
    runner.run("features=wideband", "--stop-stage", "1")
    assert "MFCC at 8000 Hz" in runner.log
