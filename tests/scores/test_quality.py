import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from sre import Detection
from sre.scores.calibration import LinearCalibration, fit_logistic
from sre.scores.quality_calibration import DURATION_NODES_SECONDS, SNR_NODES_DB, QualityCalibration


def draw_trials(count, rng):
    """Unit-variance scores. Duration separates the classes; noise on both sides raises both."""
    qualities = np.c_[
        np.exp(rng.uniform(-1.6, 4, (count, 2))), rng.uniform(10, 45, (count, 2)), np.zeros(count)
    ]
    is_target = rng.random(count) < 0.2
    gaps = 4 * np.sqrt(qualities[:, :2].min(axis=1) / 54)
    shifts = np.interp(qualities[:, 2:4].max(axis=1), [12, 28], [3, 0])
    scores = rng.normal(size=count) + shifts + gaps * is_target
    return scores, qualities, is_target, gaps * (scores - shifts) - gaps**2 / 2


@pytest.fixture(scope="module")
def fitted():
    return QualityCalibration.fit(
        *draw_trials(30_000, np.random.default_rng(1))[:3], (300, 3000), 2.3
    )


def test_compute_llrs_approaches_true_cllr(fitted, rng):
    scores, qualities, is_target, truth = draw_trials(50_000, rng)
    llrs = fitted.compute_llrs(scores, qualities)
    pooled = fit_logistic(scores, is_target)(scores)
    quality_cllr, true_cllr, linear_cllr = (
        Detection.of(values, is_target).cllr() for values in (llrs, truth, pooled)
    )
    assert quality_cllr < true_cllr + 0.02 < linear_cllr
    for rows in (qualities[:, :2].min(axis=1) < 0.4, qualities[:, 2:4].max(axis=1) < 18):
        assert Detection.of(llrs[rows], is_target[rows]).cllr() < 1
        assert (
            np.mean(scores >= fitted.compute_thresholds(qualities), where=rows & ~is_target) < 0.02
        )


def test_compute_llrs_bounded_by_trial_counts(fitted):
    qualities = np.array([[30, 30, 40, 40, 0]] * 2 + [[30, 0.2, 40, 40, 0]])
    highest, lowest, short = fitted.compute_llrs(np.array([1e3, -1e3, 1e3]), qualities)
    assert (highest, lowest) == pytest.approx([np.log(3001), -np.log(301)])
    assert short < 1.5
    assert fitted.compute_thresholds(qualities)[2] == np.inf


def test_compute_llrs_interpolates_and_matches_thresholds(fitted, rng):
    scores, qualities, *_ = draw_trials(200, rng)
    axes = [np.log(DURATION_NODES_SECONDS)] * 2 + [SNR_NODES_DB] * 2
    coordinates = np.c_[np.log(qualities[:, :2]), qualities[:, 2:4]]
    coordinates = np.clip(coordinates, [axis[0] for axis in axes], [axis[-1] for axis in axes])
    slopes, offsets = (
        RegularGridInterpolator(axes, t)(coordinates) for t in (fitted.slopes, fitted.offsets)
    )
    llrs = fitted.compute_llrs(scores, qualities)
    expected = slopes * scores + offsets
    np.testing.assert_allclose(llrs[abs(expected) < 0.3], expected[abs(expected) < 0.3])
    np.testing.assert_array_equal(scores >= fitted.compute_thresholds(qualities), llrs >= 2.3)


def test_from_linear_calibration_scales_short_durations():
    calibration = QualityCalibration.from_linear_calibration(
        LinearCalibration((2.0,), -3.0), 2.5, seconds=10, bound=7
    )
    qualities = np.array([[30, 10, 40, 15, 0], [30, 5, 40, 40, 0], [0.625, 30, 40, 40, 0]])
    np.testing.assert_allclose(
        calibration.compute_llrs(np.full(3, 4.0), qualities), [5, 2.5, 5 / 16]
    )
    np.testing.assert_allclose(calibration.compute_thresholds(qualities), [2.5, 3.5, np.inf])


def test_fit_corrects_for_count_of_narrowband_sides(rng):
    _, qualities, is_target, _ = draw_trials(30_000, rng)
    qualities[:, :2] = 54
    qualities[:, 2:4] = 40
    scores = rng.normal(4.0 * is_target)
    truth = 4 * scores - 8
    qualities[:, 4] = bands = rng.choice(3, len(scores), p=[0.5, 0.25, 0.25])
    scores = scores * np.array([1, 0.5, 1])[bands] + np.array([0, -1, 3])[bands]
    counts = is_target.sum(), (~is_target).sum()
    calibration = QualityCalibration.fit(scores, qualities, is_target, counts, 2.3)
    llrs = calibration.compute_llrs(scores, qualities)
    for band in range(3):
        rows = (bands == band) & (np.abs(truth) < 4)
        assert np.abs(llrs - truth)[rows].max() < 0.7
    np.testing.assert_array_equal(scores >= calibration.compute_thresholds(qualities), llrs >= 2.3)


def test_fit_with_few_targets_reaches_llrs_of_large_gallery(rng):
    is_target = np.arange(8000) % 2 == 0
    scores = rng.normal(5.0 * is_target)  # the true LLR is 5 × score − 12.5
    qualities = np.tile([54.0, 54, 40, 40, 0], (len(scores), 1))
    calibration = QualityCalibration.fit(scores, qualities, is_target, (60, 4000), 2.3)
    [threshold] = calibration.compute_thresholds(qualities[:1], np.log(100))
    assert threshold == pytest.approx((2.3 + np.log(100) + 12.5) / 5, abs=0.4)
