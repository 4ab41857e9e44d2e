import numpy as np
import pytest
from scipy.special import logsumexp

import sre
from sre.models import ubm
from sre.models.gmm import Gmm
from sre.models.kernels import frame_kernels
from sre.models.runner import Runner
from sre.systems.base import BackgroundModel
from sre.systems.frame_scoring import score_frames
from tests.models import literal
from tests.models.literal import assert_near, make_random_gmm, sample_frames

# Sizes on either side of the kernels' vector widths, and the paper's with speech-like overlap.
SHAPES = [(1, 2, 1.0), (7, 3, 1.0), (33, 31, 0.5), (100, 32, 0.5), (512, 50, 0.55)]


@pytest.fixture(params=SHAPES, ids=str)
def gmm(request, rng):
    return make_random_gmm(rng, *request.param)


def test_statistics_match_equations(gmm, rng):
    recordings = [sample_frames(gmm, count, rng) for count in (1, 289, 6000)]
    expected = literal.whiten_statistics(
        gmm, [literal.compute_raw_statistics(gmm, frames) for frames in recordings]
    )
    actual = sre.statistics(gmm, recordings)
    assert_near(actual.counts, expected.counts)
    assert_near(actual.first, expected.first)


def test_run_m_step_matches_equations(gmm, rng):
    frames = sample_frames(gmm, 8000, rng)
    posteriors = literal.compute_posteriors(gmm, frames)
    x = frames.astype(float)
    counts = posteriors.sum(axis=0)[:, None]
    means = posteriors.T @ x / counts
    moments = gmm.accumulate_moments(frames[:3000]) + gmm.accumulate_moments(frames[3000:])
    updated = ubm.run_m_step(gmm, moments, np.full(gmm.shape[1], 0.6))
    log_likelihood = logsumexp(literal.compute_log_densities(gmm, frames), axis=1).sum()
    assert moments.log_likelihood == pytest.approx(log_likelihood, rel=1e-6)
    assert counts.min() > ubm.MIN_OCCUPANCY
    np.testing.assert_allclose(updated.weights, counts[:, 0] / len(x), rtol=1e-3)
    np.testing.assert_allclose(updated.means, means, atol=1e-3)
    variances = np.maximum(posteriors.T @ x**2 / counts - means**2, 0.6)
    np.testing.assert_allclose(updated.variances, variances, rtol=2e-3)


@pytest.mark.parametrize("top", [1, 10, 40])
def test_log_likelihood_ratios_match_equations(gmm, top, rng):
    offsets = rng.normal(0, 0.3, (19, *gmm.shape))
    models = gmm.means + offsets * np.sqrt(gmm.variances)
    frames = sample_frames(gmm, 300, rng, models[3])
    rows = np.array([3, 18, 0])
    expected = [literal.compute_llr(gmm, models[row], frames, top) for row in rows]
    assert_near(gmm.log_likelihood_ratios(frames, offsets, top, rows), expected)


def test_compensate_matches_equation_12(gmm, rng):
    frames = sample_frames(gmm, 400, rng)
    offset = rng.normal(0, 0.3, gmm.shape)
    shifts = literal.compute_posteriors(gmm, frames) @ (offset * np.sqrt(gmm.variances))
    assert_near(frames - gmm.compensate(frames, offset), shifts)


def test_log_likelihood_ratios_outlying_frames_and_models(rng):
    gmm = make_random_gmm(rng, 16, 4)
    frames = 60 * sample_frames(gmm, 50, rng)
    offsets = rng.normal(0, 4, (3, 16, 4))
    expected = [
        literal.compute_llr(gmm, gmm.means + y * np.sqrt(gmm.variances), frames) for y in offsets
    ]
    assert_near(gmm.log_likelihood_ratios(frames, offsets), expected)


def test_log_likelihood_ratios_tied_gaussians(rng):
    gmm = Gmm(np.full(70, 1 / 70), np.zeros((70, 2)), np.ones((70, 2)))
    frames = sample_frames(gmm, 50, rng)
    offsets = np.full((1, 70, 2), 0.5)
    expected = literal.compute_llr(gmm, offsets[0], frames)
    assert gmm.log_likelihood_ratios(frames, offsets) == pytest.approx([expected], abs=1e-5)


def test_statistics_large_feature_mean(rng):
    centred = make_random_gmm(rng, 16, 4)
    gmm = Gmm(centred.weights, centred.means + 1000, centred.variances)
    frames = sample_frames(gmm, 2000, rng)
    expected = literal.whiten_statistics(gmm, [literal.compute_raw_statistics(gmm, frames)])
    assert_near(gmm.statistics(frames).first, expected.first)


@pytest.mark.parametrize(
    "frames", [np.zeros((5, 4)), np.full((5, 3), np.nan), np.full((5, 3), -1e19), np.zeros(3)]
)
def test_statistics_rejects_invalid_frames(frames, rng):
    with pytest.raises(ValueError, match="rames"):
        make_random_gmm(rng).statistics(frames)


def test_train_ubm_recovers_planted_mixture(rng):
    planted = Gmm(np.array([0.5, 0.3, 0.2]), np.array([[0.0, 0], [6, 1], [12, 8]]), np.ones((3, 2)))
    recordings = [sample_frames(planted, 2000, rng) for _ in range(5)]
    gmm = sre.train_ubm(recordings, 3, variance_floor=0.001, split_iterations=30, iterations=30)
    order = np.argsort(gmm.means[:, 0])
    np.testing.assert_allclose(gmm.means[order], planted.means, atol=0.1)
    np.testing.assert_allclose(gmm.weights[order], planted.weights, atol=0.02)


def test_train_ubm_increases_objective_and_floors_variances(rng):
    frames = sample_frames(make_random_gmm(rng, 16, 3, spread=3), 5000, rng)
    runner = Runner()
    schedule = {"iterations": 8, "split_iterations": 3, "variance_floor": 0.5, "max_frames": 10**6}
    gmm = ubm.train_ubm([lambda n: [frames[::n]]], (16, 3), 5000, **schedule, runner=runner)
    assert np.diff(runner.objectives["UBM"]).min() > 0
    assert gmm.variances.min(axis=0) == pytest.approx(0.5 * frames.var(axis=0), rel=1e-4)


def test_run_m_step_replaces_empty_gaussian(rng):
    gmm = Gmm(np.full(3, 1 / 3), np.array([[0.0], [1], [500]]), np.ones((3, 1)))
    updated = ubm.run_m_step(
        gmm, gmm.accumulate_moments(rng.normal(size=(500, 1))), np.full(1, 0.01)
    )
    assert updated.shape == (3, 1)
    assert np.abs(updated.means).max() < 2
    assert updated.weights.sum() == pytest.approx(1)


def test_train_ubm_constant_features():
    gmm = sre.train_ubm([np.ones((500, 3), np.float32)], 8)
    assert gmm.statistics(np.ones((10, 3))).counts.sum() == pytest.approx(10)


def test_score_frames_shared_models_match_single_tests(rng):
    gmm = make_random_gmm(rng, 40, 3)
    offsets = rng.normal(0, 0.3, (100, 40, 3))
    tests = [sample_frames(gmm, 20, rng) for _ in range(30)]
    trial_mask = rng.random((100, 30)) < rng.choice([0, 0.05, 0.3, 1], 30)
    scores = score_frames(BackgroundModel(gmm, {}), offsets, iter(tests), trial_mask, 10)
    for test_scores, rows, frames in zip(scores.T, trial_mask.T, tests, strict=True):
        assert np.array_equal(test_scores[rows], gmm.log_likelihood_ratios(frames, offsets[rows]))


def test_gmm_rejects_invalid_kernel_arguments(rng):
    gmm = make_random_gmm(rng, 8, 1)
    frames = sample_frames(gmm, 5, rng)
    offsets = np.zeros((1, 8, 1))
    with pytest.raises(ValueError, match="offset of shape"):
        gmm.compensate(frames, np.zeros(8))
    with pytest.raises(ValueError, match="top is 0"):
        gmm.log_likelihood_ratios(frames, offsets, top=0)
    with pytest.raises(ValueError, match="no frames"):
        gmm.log_likelihood_ratios(frames[:0], offsets)


def test_select_top_gaussians_excludes_padding():
    terms = (
        np.zeros(1, "f"),
        np.ones(1, "f"),
        frame_kernels.pack_panels(np.array([[0], [0], [-0.5]])),
    )
    indices, _ = frame_kernels.select_top_gaussians(np.full((100, 1), 1.5e19, "f"), terms, 1)
    assert not indices.any()
