"""Metrics of an experiment whose trials are scored in two bands."""

import numpy as np
import pandas as pd
import pytest

import sre
from sre.evaluation.mixed_bands import MixedBandScores, select_ranking_scores
from sre.scores.calibration import NO_SPEECH_SCORE, LinearCalibration
from tests.experiment.conftest import read_experiment_scores
from tests.experiment.test_audio_content import convert_to_wideband

METRICS = ["eer", "min_dcf"]


def test_select_ranking_scores_uses_llrs_only_across_bands():
    scores = np.array([0.1, 0.2, 50, NO_SPEECH_SCORE])
    llrs = np.array([-2, 3, 1, 0])
    telephone_mask = np.array([False, False, True, True])
    system = MixedBandScores(
        "a", "none", 0, scores, llrs, llrs > 0, LinearCalibration((1,), 0), 0, True, telephone_mask
    )
    assert select_ranking_scores(system, np.ones(4, bool)).tolist() == [-2, 3, 1, NO_SPEECH_SCORE]
    assert select_ranking_scores(system, ~telephone_mask).tolist() == [0.1, 0.2]


def test_run_mixed_bands_pools_llrs_and_prints_both_bands(runner):
    recordings = runner.read_table("recordings")["recording"]
    narrowband = set(recordings[recordings.str.match(r"(dev|eval)\d+-3")])
    convert_to_wideband(runner, set(recordings) - narrowband)
    directory = runner.run("features=wideband", "systems=[gmm_ubm]")
    results = sre.read_results(directory)

    trials = pd.read_csv(directory / "scores/eval/trials.txt", sep=" ", header=None)
    metrics = {}
    for kind in ("scores", "llrs"):
        values = read_experiment_scores(directory, kind)
        scores = [values["eval", "gmm_ubm.none", model, test] for model, test, _ in trials.values]
        summary = sre.Detection.of(scores, trials[2] == "target").summary()
        metrics[kind] = [summary[name] for name in METRICS]
    assert metrics["scores"] != pytest.approx(metrics["llrs"])
    assert results[METRICS].iloc[-1].tolist() == pytest.approx(metrics["llrs"])
    costs = pd.read_csv(directory / "costs.csv")
    np.testing.assert_allclose(costs["min_dcf"], results["min_dcf"])
    compared = sre.compare(directory, resamples=100).results
    np.testing.assert_allclose(compared[METRICS], results[METRICS])

    breakdown = pd.read_csv(directory / "breakdown.csv").query("column == 'bandwidth'")
    assert len(breakdown) == 4
    for row in breakdown.itertuples():
        prefix = f"{row.value.capitalize()} trials of {row.set}:"
        [line] = (line for line in runner.stdout.splitlines() if line.startswith(prefix))
        assert f"{100 * row.min_dcf:.2f}" in line
        assert f"{100 * row.eer:.2f}" in line
