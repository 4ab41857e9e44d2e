import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal

from sre.models.nap import find_principal_directions, project_out
from sre.models.plda import PldaModels, ScatterStatistics
from sre.models.runner import Runner
from sre.models.svm import train_svm


@pytest.fixture
def examples(rng):
    """A target and 30 negatives of 10 speakers, in so many dimensions that all touch the margin."""
    speakers = np.arange(30) // 3
    vectors = rng.normal(size=(31, 20_000))
    vectors[1:] += 0.5 * rng.normal(size=(10, 20_000))[speakers]
    return vectors @ vectors.T, speakers


def test_train_svm_hard_margin(rng):
    vectors = rng.normal(size=(40, 50))
    kernel = vectors @ vectors.T
    svm = train_svm(kernel, np.arange(39), np.ones(39, bool))
    scores = kernel @ svm.coefficients + svm.bias
    assert scores[0] == pytest.approx(1, abs=1e-4)
    assert scores[1:].max() == pytest.approx(-1, abs=1e-4)


def test_train_svm_held_out_scores_match_retraining(examples):
    kernel, speakers = examples
    svm = train_svm(kernel, speakers, speakers != 9)
    for speaker in range(10):
        retrained = train_svm(kernel, speakers, (speakers != 9) & (speakers != speaker))
        assert not retrained.coefficients[1:][speakers == speaker].any()
        scores = kernel[1:] @ retrained.coefficients + retrained.bias
        is_speaker = speakers == speaker
        np.testing.assert_allclose(svm.held_out_scores[is_speaker], scores[is_speaker], atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_train_svm_active_set_matches_full_training(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(201, 60))
    speakers = np.arange(200) // 4
    inputs = vectors @ vectors.T, speakers, speakers != seed
    expected = train_svm(*inputs)
    monkeypatch.setattr("sre.models.svm.INITIAL_NEGATIVE_COUNT", 3)
    actual = train_svm(*inputs)
    assert np.count_nonzero(expected.coefficients) > 12
    np.testing.assert_allclose(actual.coefficients, expected.coefficients, atol=1e-6)
    np.testing.assert_allclose(actual.held_out_scores, expected.held_out_scores, atol=1e-4)


def test_find_principal_directions_recovers_planted_nuisance(rng):
    nuisance = rng.normal(size=(40, 2))
    speaker_means = np.repeat(3 * rng.normal(size=(30, 40)), 5, axis=0)
    sessions = (
        speaker_means + rng.normal(size=(150, 2)) @ nuisance.T + rng.normal(0, 0.05, (150, 40))
    )
    speakers = np.split(sessions, 30)
    start = rng.normal(size=(40, 2))
    basis = find_principal_directions(
        "NAP", speakers, lambda rows: rows - rows.mean(0), start, 10, Runner()
    )
    assert np.degrees(subspace_angles(basis, nuisance)).max() < 3
    assert np.abs(project_out(nuisance.T, basis)).max() < 0.1


@pytest.mark.parametrize("count", [1, 3])
def test_score_all_pairs_matches_two_covariance_llr(count, rng):
    between = rng.uniform(0, 3, 4)
    vectors = rng.normal(size=(count + 1, 4))

    def compute_log_likelihood(group):
        covariance = np.kron(np.ones((len(group),) * 2), np.diag(between)) + np.eye(group.size)
        return multivariate_normal.logpdf(group.ravel(), cov=covariance)

    expected = (
        compute_log_likelihood(vectors)
        - compute_log_likelihood(vectors[1:])
        - compute_log_likelihood(vectors[:1])
    )
    models = PldaModels.from_means(
        vectors[1:].mean(axis=0, keepdims=True), np.array([count]), between
    )
    assert models.score_all_pairs(vectors[:1])[0] == pytest.approx([expected])


def test_score_trials_matches_score_all_pairs(rng):
    models = PldaModels.from_means(
        rng.normal(size=(50, 6)), rng.integers(1, 4, 50), rng.uniform(0, 3, 6)
    )
    vectors = rng.normal(size=(40, 6))
    trials = tuple(rng.integers(40, size=(2, 1500)))
    assert models.score_trials(vectors, *trials) == pytest.approx(
        models.score_all_pairs(vectors)[trials]
    )


def test_estimate_covariances_recovers_planted_values(rng):
    speakers = [5 + rng.normal(0, [2, 1]) + rng.normal(0, [1, 3], (4, 2)) for _ in range(4000)]
    scatter = ScatterStatistics.from_speakers(speakers[:1000]) + ScatterStatistics.from_speakers(
        speakers[1000:]
    )
    between, within = scatter.estimate_covariances()
    np.testing.assert_allclose(between, np.diag([4, 1]), atol=0.25)
    np.testing.assert_allclose(within, np.diag([1, 9]), atol=0.25)
    _, axes, variances = vars(scatter.fit_lda()).values()
    assert variances[0] > variances[1]
    assert abs(axes[0, 0]) > 10 * abs(axes[1, 0])
