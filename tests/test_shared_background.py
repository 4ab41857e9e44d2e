import numpy as np
import pytest
from scipy import linalg, signal, special, stats

from sre.augmentation.sound_events import generate_sound_events
from sre.inference.shared_background import (
    MIN_CLEAN_TARGETS,
    MIN_EIGENVALUE,
    MIN_IMPOSTORS,
    compare_signatures,
    compute_deviations,
    fit_background_weights,
    is_background_match,
)
from sre.models.gmm import Gmm


def test_compute_deviations_matches_literal_definition(rng):
    ubm = Gmm(np.array([0.5, 0.3, 0.2]), rng.normal(3, 1, (3, 4)), rng.uniform(0.5, 2, (3, 4)))
    frames = rng.normal(3, [1, 2, 1, 0.5], (300, 4)).astype("f")
    directions, covariance, residual = compute_deviations(ubm, frames, ubm.statistics(frames))

    stds = np.sqrt(ubm.variances)
    log_densities = stats.norm.logpdf(frames[:, None], ubm.means, stds).sum(axis=2)
    posteriors = special.softmax(np.log(ubm.weights) + log_densities, axis=1)
    errors = frames[:, None] - ubm.means  # (T, C, F)
    offsets = np.einsum("tc,tcf->cf", posteriors, errors / stds)
    expected = offsets / np.linalg.norm(offsets, axis=1, keepdims=True) / np.sqrt(3)
    np.testing.assert_allclose(directions, expected.ravel(), atol=2e-3)

    variances = ubm.weights @ ubm.variances
    errors /= np.sqrt(variances)
    scatter = np.einsum("tc,tcf,tcg->fg", posteriors, errors, errors)
    expected = 4 * scatter / np.trace(scatter) - np.eye(4)
    np.testing.assert_allclose(residual, expected.ravel(), atol=2e-3)

    centred = frames - ubm.weights @ ubm.means
    total = np.cov(ubm.means.T, aweights=ubm.weights, bias=True) + np.diag(variances)
    expected = np.log(linalg.eigvalsh(centred.T @ centred / 300, total) + MIN_EIGENVALUE)
    eigenvalues = linalg.eigvalsh(covariance.reshape(4, 4).astype(float))
    np.testing.assert_allclose(eigenvalues, expected / np.linalg.norm(expected), atol=2e-3)


def test_compare_signatures_is_symmetric():
    first = [np.array([30, 5, 2]), np.array([1, 2]), np.array([3])]
    second = [np.array([20, 6, 1]), np.array([4, -1]), np.array([5])]
    for pair in (first, second), (second, first):
        expected = [20, 5, 1, 30, 6, 2, *np.arcsinh([2, 15]), 7]
        assert compare_signatures(*pair, 7) == pytest.approx(expected)


def test_fit_background_weights_spares_clean_targets_where_classes_overlap(rng):
    shift = np.array([1, 0, 0, 0, 0, 0, -3, 0, 3, 0])  # the first is a higher SNR
    impostors, clean, noisy = (
        rng.normal(5 + scale * shift, 1, (1000, 10)) for scale in (1, 0, 0.7)
    )
    weights = fit_background_weights(impostors, [*clean, *noisy], [True] * 1000 + [False] * 1000)
    counts = [
        sum(is_background_match(weights, row) for row in rows) for rows in (impostors, clean, noisy)
    ]
    assert counts[0] > 600
    assert counts[1] == 0
    assert counts[2] > 100
    assert weights[0] == 0


@pytest.mark.parametrize(
    "counts", [(MIN_IMPOSTORS - 1, MIN_CLEAN_TARGETS), (MIN_IMPOSTORS, MIN_CLEAN_TARGETS - 1)]
)
def test_fit_background_weights_returns_nothing_for_few_trials(counts, rng):
    impostors, targets = (rng.normal(size=(count, 10)) for count in counts)
    assert fit_background_weights(impostors, targets, [True] * len(targets)) == ()


@pytest.mark.parametrize("rate", [8000, 16_000])
def test_generate_sound_events_repeats_spectrum_but_not_waveform(rate, rng):
    first, second = (
        np.array([generate_sound_events(2 * rate, rate, seed, rng) for seed in range(8)])
        for _ in range(2)
    )
    np.testing.assert_allclose(first.std(axis=1), 1, rtol=1e-4)
    assert np.abs(np.mean(first * second, axis=1)).max() < 0.5
    spectra = np.log(signal.welch(np.array([first, second]), nperseg=64)[1])
    distances = np.linalg.norm(spectra[0][:, None] - spectra[1], axis=2)
    assert distances.argmin(axis=1).tolist() == list(range(8))
