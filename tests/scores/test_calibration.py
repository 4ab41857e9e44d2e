import numpy as np
import pytest
from scipy.optimize import minimize

from sre.scores.calibration import fit_logistic, split_speaker_folds


def test_fit_logistic_recovers_true_llr(rng):
    is_target = rng.random(200_000) < 0.1
    gaps = np.array([2.0, 1.0])
    scores = rng.normal(size=(len(is_target), 2)) + gaps * is_target[:, None]
    for count in (1, 2):
        calibration = fit_logistic(100 * scores[:, :count], is_target)
        np.testing.assert_allclose(100 * np.array(calibration.weights), gaps[:count], rtol=0.03)
        assert calibration.offset == pytest.approx(-np.sum(gaps[:count] ** 2) / 2, abs=0.05)


@pytest.mark.parametrize("prior", [0.5, 0.01])
def test_fit_logistic_separable_scores(prior):
    scores = np.r_[np.zeros(20), np.ones(20)]
    is_target = np.arange(40) >= 20
    assert fit_logistic(scores, is_target, prior)(np.ones(1)) == pytest.approx([np.log(21)])


@pytest.mark.parametrize(
    ("count", "systems", "prior"), [(500, 2, 0.5), (500, 1, 0.01), (30_000, 1, 0.9)]
)
def test_fit_logistic_minimises_smoothed_cross_entropy(rng, count, systems, prior):
    is_target = np.arange(count) % 17 == 1
    scores = (rng.standard_t(3, size=(count, 2)) + np.outer(is_target, [4, 1]))[:, :systems]
    sizes = np.where(is_target, is_target.sum(), (~is_target).sum())
    labels = np.where(is_target, 1 - 1 / (sizes + 2), 1 / (sizes + 2))

    def compute_loss(fit):
        logits = scores @ fit[1:] + fit[0] + np.log(prior / (1 - prior))
        misses = np.logaddexp(0, -logits)
        alarms = np.logaddexp(0, logits)
        return np.sum((prior * labels * misses + (1 - prior) * (1 - labels) * alarms) / sizes)

    best = minimize(compute_loss, np.zeros(1 + systems), jac="3-point", tol=1e-10).x
    fitted = fit_logistic(scores, is_target, prior)
    np.testing.assert_allclose([fitted.offset, *fitted.weights], best, atol=1e-4)


def test_fit_logistic_constant_and_duplicate_columns(rng):
    is_target = np.arange(200) < 50
    scores = rng.normal(size=200) + is_target
    inputs = np.column_stack([scores, scores, np.ones(200)])
    expected = fit_logistic(scores, is_target)(scores)
    np.testing.assert_allclose(fit_logistic(inputs, is_target)(inputs), expected, atol=1e-6)


def test_split_speaker_folds_partitions_trials_by_speaker(rng):
    models, tests = rng.integers(12, size=(2, 500))
    folds = split_speaker_folds(models, tests, models == tests, np.ones(500, bool))
    assert np.all(np.sum([held_out for _, held_out in folds], axis=0) == 1)
    for training, held_out in folds:
        assert training.any()
        assert not set(models[held_out]) & {*models[training], *tests[training]}
