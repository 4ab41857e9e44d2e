from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import norm

import sre
from benchmarks.peers import with_numpy
from sre.models.gmm import Moments
from sre.models.jfa import Jfa, SpeakerPosterior, iter_speaker_posteriors
from sre.models.jfa_scoring import likelihood_ratios
from sre.models.jfa_training import initialise_model, train_jointly
from sre.models.runner import Runner
from sre.models.statistics import Speakers, Statistics
from tests.models.literal import (
    DenseJfa,
    assert_near,
    compute_aligned_statistics,
    make_ill_conditioned_trials,
    simulate_speakers,
)

SHAPE = 4, 3
CASES = {
    "full": (2, 3, 1),
    "classical MAP": (0, 0, 1),
    "eigenvoices": (0, 3, 0),
    "eigenchannels": (2, 0, 1),
    "no d": (2, 3, 0),
}


def draw_model(rng, channel_rank, speaker_rank, d, shape=SHAPE, scale=0.5):
    u, v = (rng.normal(0, scale, (*shape, rank)) for rank in (channel_rank, speaker_rank))
    d = d * rng.uniform(0.1, 0.6, shape)
    return Jfa(rng.normal(0, 0.3, shape), u, v, d, rng.uniform(0.5, 2, shape))


def draw_recordings(model, count, rng, frames=9):
    """Return one speaker's recordings. So few frames leave some Gaussians empty."""
    speaker_offset = model.v @ rng.normal(size=model.v.shape[2]) + model.d * rng.normal(
        size=model.d.shape
    )
    recordings = []
    for _ in range(count):
        gaussians = rng.integers(len(model.d), size=frames)
        sigma = np.sqrt(model.variances)
        means = model.mean + sigma * (speaker_offset + model.u @ rng.normal(size=model.u.shape[2]))
        recordings.append((gaussians, rng.normal(means[gaussians], sigma[gaussians])))
    return recordings


def build_training_data(speakers):
    recordings = [recording for speaker in speakers for recording in speaker]
    statistics = compute_aligned_statistics(recordings, SHAPE[0])
    second = compute_aligned_statistics(
        [(g, frames**2) for g, frames in recordings], SHAPE[0]
    ).first.sum(0)
    moments = Moments(statistics.counts.sum(0), statistics.first.sum(0), second, 0)
    return [Speakers(statistics, [len(speaker) for speaker in speakers])], moments


@pytest.fixture(params=CASES.values(), ids=CASES)
def model(request, rng):
    return draw_model(rng, *request.param)


@pytest.mark.parametrize("count", [1, 4])
def test_speaker_posterior_matches_dense_gaussian(model, count, rng):
    recordings = draw_recordings(model, count, rng)
    dense = DenseJfa(model, recordings)
    posterior = SpeakerPosterior(
        model, model.whiten(compute_aligned_statistics(recordings, SHAPE[0]))
    )
    constant_term = sum(
        norm.logpdf(x, model.mean[g], np.sqrt(model.variances[g])).sum() for g, x in recordings
    )
    assert posterior.log_likelihood + constant_term == pytest.approx(dense.log_likelihood, abs=1e-8)
    split = len(posterior.mean)
    for actual, expected in [
        (posterior.mean, dense.mean[:split]),
        (posterior.covariance, dense.covariance[:split, :split]),
        (posterior.z_mean.ravel(), dense.mean[split:]),
        (posterior.z_variance.ravel(), dense.covariance.diagonal()[split:]),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8)


def test_iter_speaker_posteriors_matches_single_speakers(model, rng):
    sizes = [2, 1, 3, 2, 1, 2]
    recordings = draw_recordings(model, sum(sizes), rng)
    speakers = Speakers(model.whiten(compute_aligned_statistics(recordings, SHAPE[0])), sizes)
    batches = list(iter_speaker_posteriors(model, speakers))
    assert [indices.tolist() for indices, *_ in batches] == [[1, 4], [0, 3, 5], [2]]
    for indices, _, batch in batches:
        singles = [
            SpeakerPosterior(model, speakers.statistics[speakers.row_slices[index]])
            for index in indices
        ]
        assert batch.log_likelihood == pytest.approx(sum(s.log_likelihood for s in singles))
        for name, actual in vars(batch.closest_prior()).items():
            expected = np.concatenate([getattr(s.closest_prior(), name) for s in singles])
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("count", [1, 4])
def test_likelihood_ratios_match_dense_gaussian(model, count, rng):
    *enrolment, same = draw_recordings(model, count + 1, rng)
    tests = [same, *draw_recordings(model, 1, rng, frames=3)]
    prior = DenseJfa(model, enrolment).prior
    expected = [
        (DenseJfa(model, [test], prior).log_likelihood - DenseJfa(model, [test]).log_likelihood)
        / len(test[0])
        for test in tests
    ]
    statistics = model.whiten(compute_aligned_statistics(enrolment, SHAPE[0]))
    priors = SpeakerPosterior(model, statistics).closest_prior()
    trials = (np.zeros(2, int), np.arange(2))
    actual = likelihood_ratios(model, priors, compute_aligned_statistics(tests, SHAPE[0]), trials)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("count", [1, 12])
def test_likelihood_ratios_float32_matches_float64(count, rng):
    exact = draw_model(rng, 30, 20, 0.5, (128, 20), scale=0.04)
    offsets = exact.joint_subspace.compute_offsets(rng.normal(size=(count + 20, 50)))
    statistics = simulate_speakers(rng, offsets, [], frames=6000).statistics

    def compute_scores(dtype):
        model = Jfa(**{name: array.astype(dtype) for name, array in exact.to_arrays().items()})
        converted = Statistics(statistics.counts.astype(dtype), statistics.first.astype(dtype))
        priors = SpeakerPosterior(model, model.whiten(converted[:count])).closest_prior()
        return likelihood_ratios(
            model, priors, converted[count:], (np.zeros(20, int), np.arange(20))
        )

    assert_near(compute_scores(np.float32), compute_scores(np.float64))


@pytest.mark.parametrize("minimum_divergence", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_train_jointly_objective_is_monotonic(model, seed, minimum_divergence):
    rng = np.random.default_rng(seed)
    runner = Runner()
    speakers = [draw_recordings(model, rng.integers(1, 5), rng, frames=12) for _ in range(8)]
    ranks = (model.u.shape[2], model.v.shape[2])
    d = 0.3 * model.d.any()
    start = initialise_model(SHAPE, ranks, d, seed, np.float64)
    trained = train_jointly(*build_training_data(speakers), start, 12, minimum_divergence, runner)
    train_jointly(*build_training_data(speakers), trained, 1, runner=runner)
    objectives = runner.objectives["joint EM"]
    assert np.diff(objectives).min() > -1e-10
    dense = sum(DenseJfa(trained, speaker).log_likelihood for speaker in speakers)
    assert objectives[-1] * 12 * sum(map(len, speakers)) == pytest.approx(dense, abs=1e-8)
    assert trained.d.any() == model.d.any()


@pytest.mark.parametrize("minimum_divergence", [False, True])
def test_train_jointly_respects_min_d(minimum_divergence, rng):
    planted = draw_model(rng, 1, 1, 0.01)
    runner = Runner()
    speakers = [draw_recordings(planted, 3, rng, frames=12) for _ in range(8)]
    start = initialise_model(SHAPE, (1, 1), 0.7, 0, np.float64)
    trained = train_jointly(
        *build_training_data(speakers), start, 20, minimum_divergence, runner, 0.7
    )
    assert np.min(trained.d * np.sqrt(trained.variances)) == pytest.approx(0.7)
    assert np.diff(runner.objectives["joint EM"]).min() > -1e-10


def test_train_jointly_converges_to_stationary_point(rng):
    planted = draw_model(rng, 1, 1, 1)
    speakers = [draw_recordings(planted, 2, rng, frames=12) for _ in range(20)]
    model = train_jointly(*build_training_data(speakers), planted, 300, minimum_divergence=True)

    def compute_objective(model):
        train_jointly(*build_training_data(speakers), model, 1, runner=(runner := Runner()))
        return runner.objectives["joint EM"][0]

    for name, array in model.to_arrays().items():
        step = 1e-5 * rng.normal(size=array.shape)
        ahead, behind = (
            compute_objective(replace(model, **{name: array + s})) for s in (step, -step)
        )
        assert abs(ahead - behind) / 2e-5 < 2e-3, name


@pytest.mark.parametrize("training", ["joint", "decoupled"])
def test_train_jfa_recovers_planted_subspaces(training, rng):
    planted = replace(draw_model(rng, 2, 2, 0.1), mean=np.zeros(SHAPE), variances=np.ones(SHAPE))
    speakers = [draw_recordings(planted, 8, rng, frames=200) for _ in range(150)]
    batches, moments = build_training_data(speakers)
    if training == "joint":
        start = initialise_model(SHAPE, (2, 2), 0.1, 0, np.float64)
        estimated = train_jointly(batches, moments, start, 30, minimum_divergence=True)
    else:
        estimated = sre.train_jfa(batches[0].statistics, np.arange(1200) // 8, 2, 2, iterations=40)
    for name in ("eigenchannels", "eigenvoices"):
        angles = subspace_angles(getattr(estimated, name).matrix, getattr(planted, name).matrix)
        assert np.degrees(angles).max() < 10, name


def test_compute_traces_uses_feature_units(rng):
    model = draw_model(rng, 2, 3, 1)
    variances = rng.uniform(1, 2, SHAPE)
    u = np.sqrt(variances * model.variances).reshape(-1, 1) * model.eigenchannels.matrix
    assert model.compute_traces(variances)["tr(uu*)"] == pytest.approx(np.trace(u @ u.T))


def test_train_jointly_keeps_empty_gaussian(rng):
    model = draw_model(rng, 1, 1, 1)
    speakers = [[(g % 3, x) for g, x in draw_recordings(model, 2, rng)] for _ in range(6)]
    trained = train_jointly(*build_training_data(speakers), model, 3)
    for name, array in trained.to_arrays().items():
        np.testing.assert_allclose(array[3], getattr(model, name)[3])


@pytest.mark.parametrize("frames", [100, 3000, 30_000, 360_000])
@pytest.mark.parametrize("concentration", [0.1, 1])
def test_likelihood_ratios_approximation_matches_formula(frames, concentration, rng):
    model, priors, tests = make_ill_conditioned_trials(rng, frames, concentration)
    expected = with_numpy.compute_literal_ratios(model, priors, tests)
    actual = likelihood_ratios(model, priors, tests, np.nonzero(np.ones(expected.shape)))
    assert np.abs(actual - expected.ravel()).max() < 1e-3 * expected.std()


def test_likelihood_ratios_approximates_most_short_trials(rng, monkeypatch):
    model, priors, tests = make_ill_conditioned_trials(rng, 500, 1)
    trials = np.nonzero(np.ones((6, 12)))
    approximate = likelihood_ratios(model, priors, tests, trials)
    monkeypatch.setattr("sre.models.jfa_scoring.MAX_CORRECTION", 0)
    assert np.mean(approximate != likelihood_ratios(model, priors, tests, trials)) > 0.8
