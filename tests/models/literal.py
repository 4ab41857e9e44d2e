"""The papers' equations as written: float64, loops, and dense matrices."""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm

from sre.models.gmm import Gmm
from sre.models.jfa import Jfa, SpeakerPosterior, SpeakerPriors
from sre.models.statistics import Speakers, Statistics


def make_random_gmm(rng, size=8, dim=3, spread=1.0):
    means = rng.normal(0, spread, (size, dim))
    return Gmm(rng.dirichlet(np.full(size, 5)), means, rng.uniform(0.5, 1.5, (size, dim)))


def sample_frames(gmm, count, rng, means=None):
    gaussians = rng.choice(len(gmm.weights), count, p=gmm.weights)
    means = gmm.means if means is None else means
    return rng.normal(means[gaussians], np.sqrt(gmm.variances[gaussians])).astype(np.float32)


def compute_log_densities(gmm, frames, means=None):
    means = gmm.means if means is None else means
    return np.column_stack(
        [
            np.log(weight) + norm.logpdf(frames.astype(float), mean, np.sqrt(variance)).sum(axis=1)
            for weight, mean, variance in zip(gmm.weights, means, gmm.variances, strict=True)
        ]
    )


def compute_posteriors(gmm, frames):
    return softmax(compute_log_densities(gmm, frames), axis=1)


def compute_raw_statistics(gmm, frames):
    """Matrouf's eq. 2 and 3."""
    posteriors = compute_posteriors(gmm, frames)
    return posteriors.sum(axis=0), posteriors.T @ frames.astype(float)


def whiten_statistics(gmm, raw):
    counts, sums = (np.array(part) for part in zip(*raw, strict=True))
    return Statistics(counts, (sums - counts[..., None] * gmm.means) / np.sqrt(gmm.variances))


def compute_llr(gmm, means, frames, top=10):
    """Eq. 11 over the UBM's best Gaussians."""
    background = compute_log_densities(gmm, frames)
    speaker = compute_log_densities(gmm, frames, means)
    best = np.argsort(-background, axis=1)[:, :top]
    return np.mean(
        [logsumexp(speaker[t, g]) - logsumexp(background[t, g]) for t, g in enumerate(best)]
    )


def estimate_latent_variables(gmm, u, sessions, dy, tau=14):
    """Eq. 4 to 6 for one speaker: x and L of each session from the given D y, then the new D y."""
    size, _, rank = u.shape
    xs, precisions = [], []
    for n, x_sum in sessions:
        precision = np.eye(rank)
        b = np.zeros(rank)
        for g in range(size):
            inverse = np.diag(1 / gmm.variances[g])
            precision += n[g] * u[g].T @ inverse @ u[g]
            b += u[g].T @ inverse @ (x_sum[g] - n[g] * (gmm.means[g] + dy[g]))
        xs.append(np.linalg.inv(precision) @ b)
        precisions.append(precision)
    centred = sum(
        x_sum - n[:, None] * (gmm.means + u @ x) for (n, x_sum), x in zip(sessions, xs, strict=True)
    )
    return xs, precisions, centred / (tau + sum(n for n, _ in sessions))[:, None]


def run_algorithm_1(gmm, u, speakers, iterations):
    size, _, rank = u.shape
    dys = [np.zeros(gmm.shape) for _ in speakers]
    for _ in range(iterations):
        left = np.zeros((size, rank, rank))
        right = np.zeros(u.shape)
        for s, sessions in enumerate(speakers):
            xs, precisions, dys[s] = estimate_latent_variables(gmm, u, sessions, dys[s])
            for (n, x_sum), x, precision in zip(sessions, xs, precisions, strict=True):
                for g in range(size):
                    left[g] += n[g] * (np.linalg.inv(precision) + np.outer(x, x))
                    right[g] += np.outer(x_sum[g] - n[g] * (gmm.means[g] + dys[s][g]), x)
        u = np.array([[np.linalg.inv(left[g]) @ row for row in right[g]] for g in range(size)])
    return u


class DenseJfa:
    """A speaker's aligned frames as one multivariate normal, in the UBM's whitened units.

    A recording is (the Gaussian of each frame, the frames).
    """

    def __init__(self, model, recordings, prior=None):
        (size, dim) = model.d.shape
        rank = model.u.shape[2]
        sigma = np.sqrt(model.variances).reshape(-1, 1)
        u = sigma * model.eigenchannels.matrix
        v = sigma * model.eigenvoices.matrix
        mean, v, d = prior or (model.mean.ravel(), v, sigma[:, 0] * model.d.ravel())
        blocks, rows = [], []
        for h, (gaussians, _) in enumerate(recordings):
            indices = (gaussians[:, None] * dim + np.arange(dim)).ravel()
            channels = np.zeros((len(indices), rank * len(recordings)))
            channels[:, h * rank : (h + 1) * rank] = u[indices]
            blocks.append(np.hstack([channels, v[indices], np.diag(d)[indices]]))
            rows.append(indices)
        design = np.vstack(blocks)
        rows = np.concatenate(rows)
        residual = np.concatenate([frames.ravel() for _, frames in recordings]) - mean[rows]
        covariance = design @ design.T + np.diag(model.variances.ravel()[rows])
        self.log_likelihood = multivariate_normal.logpdf(residual, cov=covariance)
        gain = design.T @ np.linalg.inv(covariance)
        self.mean = gain @ residual
        self.covariance = np.eye(design.shape[1]) - gain @ design

        y = slice(rank * len(recordings), -size * dim)
        z = slice(-size * dim, None)
        self.prior = (
            mean + v @ self.mean[y] + d * self.mean[z],
            v @ np.linalg.cholesky(self.covariance[y, y]),
            d * np.sqrt(self.covariance.diagonal()[z]),
        )


def compute_aligned_statistics(recordings, size):
    members = [np.eye(size)[gaussians] for gaussians, _ in recordings]
    first = [part.T @ frames for part, (_, frames) in zip(members, recordings, strict=True)]
    return Statistics(np.array([part.sum(axis=0) for part in members]), np.array(first))


def simulate_speakers(rng, offsets, sizes, frames=300):
    """Statistics of recordings with these whitened offsets (H, C, F)."""
    counts = frames * rng.dirichlet(np.full(offsets.shape[1], 5), len(offsets))
    noise = np.sqrt(counts)[..., None] * rng.normal(size=offsets.shape)
    return Speakers(Statistics(counts, counts[..., None] * offsets + noise), sizes)


def assert_near(actual, expected, tolerance=1e-3):
    """Assert that no error exceeds `tolerance` standard deviations of `expected`."""
    assert np.abs(actual - expected).max() <= tolerance * np.std(expected)


def make_ill_conditioned_trials(rng, frames, concentration, shape=(64, 26)):
    """Kenny's model with very uneven d and counts; six speakers' priors, and twelve tests."""
    u, v = rng.normal(0, 0.05, (2, *shape, 20))
    u[0] *= 10  # as a Gaussian of digital silence loads the channel factors
    model = Jfa(np.zeros(shape), u, v, rng.lognormal(np.log(0.1), 1, shape), np.ones(shape))
    speaker_offsets = model.eigenvoices.compute_offsets(
        rng.normal(size=(12, 20))
    ) + model.d * rng.normal(size=(12, *shape))

    def simulate_statistics(frames):
        counts = frames * rng.dirichlet(np.full(shape[0], concentration), 12)
        offsets = speaker_offsets + model.eigenchannels.compute_offsets(rng.normal(size=(12, 20)))
        noise = np.sqrt(counts)[..., None] * rng.normal(size=offsets.shape)
        return Statistics(counts, counts[..., None] * offsets + noise)

    enrolments = simulate_statistics(3000)
    priors = [SpeakerPosterior(model, enrolments[[n]]).closest_prior() for n in range(6)]
    return model, SpeakerPriors.stack(priors), simulate_statistics(frames)
