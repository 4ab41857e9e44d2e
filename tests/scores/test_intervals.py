import numpy as np
import pytest
from scipy.stats import beta

from benchmarks.coverage import estimate_metrics, simulate_coverage, simulate_differences
from benchmarks.simulation import GENERATORS, TrialList, build_trial_list
from sre.scores.intervals import compute_difference_intervals, compute_intervals
from sre.scores.metrics import DEFAULT_COST


def compute_bounds(trials, *score_sets, resample_count=200):
    return compute_intervals(*estimate_metrics(trials, score_sets, resample_count), DEFAULT_COST)


@pytest.mark.parametrize(
    ("generator", "eer", "max_width_ratio"),
    [("extreme", 0.004, 5), ("moderate", 0.1, 1.35)],
)
def test_compute_intervals_covers_true_metrics(rng, generator, eer, max_width_ratio):
    trials = build_trial_list("sparse", 20, rng)
    result = simulate_coverage(rng, trials, generator, eer, run_count=300)
    assert result["coverage"].min() >= 90
    assert result["percentile_coverage"].min() < 90
    assert result["width"]["eer"] < max_width_ratio * result["percentile_width"]["eer"]


def test_compute_difference_intervals_controls_type_one_error(rng):
    trials = build_trial_list("sparse", 20, rng)
    assert simulate_differences(rng, trials, "strong", 0.05, 200)["coverage"].min() >= 92


def test_compute_difference_intervals_detects_difference_between_overlapping_intervals(rng):
    trials = build_trial_list("enrolled", 50, rng)
    scores = GENERATORS["strong"](rng, trials)
    score_sets = [scores + offset * trials.is_target for offset in (3, 3.2)]
    worse, better = compute_bounds(trials, *score_sets)
    assert np.all(better[:, 1] > worse[:, 0])
    estimates, degrees_of_freedom = estimate_metrics(trials, score_sets, 200)
    [bounds] = compute_difference_intervals(
        estimates, np.array([[0, 1]]), degrees_of_freedom, DEFAULT_COST
    )
    assert np.all(bounds[:, 1] < 0)


def test_compute_difference_intervals_stay_within_possible_differences():
    codes = np.array([[0, 1, 0, 1], [0, 1, 1, 0]])
    trials = TrialList(codes, codes, codes[0] == codes[1])
    score_sets = np.array([[1.0, 1, 0, 0], [1, 0, 0.5, -1]])
    estimates, degrees_of_freedom = estimate_metrics(trials, score_sets, 50)
    pairs = np.array([[0, 1]])
    [bounds] = compute_difference_intervals(estimates, pairs, degrees_of_freedom, DEFAULT_COST)
    assert bounds == pytest.approx(np.array([[-1, 1], [-0.1, 0.1]]))


def test_compute_intervals_without_errors_is_clopper_pearson_for_independent_trials():
    is_target = np.arange(400) < 200
    codes = np.tile(np.arange(400), (2, 1))
    [bounds] = compute_bounds(TrialList(codes, codes, is_target), is_target.astype(float))
    assert bounds[0] == pytest.approx([0, beta.ppf(0.975, 1, 400)])


def test_compute_intervals_without_errors_widens_with_speaker_effects(rng):
    trials = build_trial_list("enrolled", 20, rng)
    score_sets = (GENERATORS[g](rng, trials) + 20 * trials.is_target for g in ("none", "extreme"))
    independent, clustered = compute_bounds(trials, *score_sets)[:, 0, 1]
    assert 0 < 2 * independent < clustered


@pytest.mark.parametrize("target_score", [0.0, -1.0])
def test_compute_intervals_contains_estimate_for_constant_or_reversed_scores(rng, target_score):
    trials = build_trial_list("few", 5, rng)
    estimates, degrees_of_freedom = estimate_metrics(trials, [target_score * trials.is_target], 50)
    bounds = compute_intervals(estimates, degrees_of_freedom, DEFAULT_COST)
    assert np.all(bounds[..., 0] < estimates.values)
    assert np.all(estimates.values <= bounds[..., 1] + 1e-12)
    assert np.all(bounds[0, :, 1] <= [1, min(DEFAULT_COST.weights)])


def test_compute_intervals_without_resamples_is_nan(rng):
    trials = build_trial_list("few", 5, rng)
    assert np.isnan(compute_bounds(trials, GENERATORS["none"](rng, trials), resample_count=0)).all()
