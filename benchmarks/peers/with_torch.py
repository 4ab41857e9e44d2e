"""Each task as a few lines of plain PyTorch, in float32, on tensors that are on the device."""

from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.timing import measure_best_time

BLOCK_VALUES = {"cpu": 2**19, "cuda": 2**27}  # log densities at a time


def _compute_log_densities(gmm, frames):
    precisions = 1 / gmm["variances"]
    scaled = gmm["means"] * precisions
    constants = gmm["weights"].log() - 0.5 * (gmm["means"] * scaled - precisions.log()).sum(1)
    powers = torch.cat([torch.ones_like(frames[:, :1]), frames, frames**2], 1)
    return powers @ torch.cat([constants[:, None], scaled, -0.5 * precisions], 1).T, powers


def accumulate_moments(gmm, frames, width):
    """Σ_t γ_g(t) [1, x, x²][:width], (C, width)."""
    sums = 0
    for block in frames.split(BLOCK_VALUES[frames.device.type] // len(gmm["weights"])):
        densities, powers = _compute_log_densities(gmm, block)
        sums += (densities.softmax(1).T @ powers[:, :width]).double()
    return sums


def time_ubm(recordings, **gmm):
    """On the CPU, from NumPy's arrays; as is `time_stats`."""
    seconds, sums = _time_moments(recordings, gmm, 2 * recordings.shape[2] + 1)
    return seconds, sums[:, 1 : 1 + recordings.shape[2]] / sums[:, :1]


def time_stats(recordings, **gmm):
    return _time_moments(recordings, gmm, recordings.shape[2] + 1)


def _time_moments(recordings, gmm, width):
    gmm = {name: torch.tensor(array, dtype=torch.float32) for name, array in gmm.items()}
    recordings = torch.tensor(recordings)
    return measure_best_time(
        lambda: np.asarray(sum(accumulate_moments(gmm, x, width) for x in recordings))
    )


def compute_top_ratios(gmm, frames, offsets, top=10):
    best, indices = _compute_log_densities(gmm, frames)[0].topk(top)
    whitened = (frames[:, None] - gmm["means"][indices]) / gmm["variances"][indices].sqrt()
    parts = [
        ((y[:, indices] * (whitened - 0.5 * y[:, indices])).sum(3) + best.log_softmax(1))
        for y in offsets.split(50)
    ]
    return torch.cat(parts).logsumexp(2).mean(1)


def run_subspace_iteration(loadings, counts, first):
    """One EM step of total variability, with minimum divergence."""
    (size, _, rank) = loadings.shape
    flat = first.flatten(1)
    grams = (loadings.mT @ loadings).flatten(1)
    identity = torch.eye(rank, device=counts.device)
    covariances = torch.linalg.inv((counts @ grams).reshape(-1, rank, rank) + identity)
    means = covariances @ (flat @ loadings.flatten(0, 1))[..., None]
    second = covariances + means * means.mT
    left = (counts.T @ second.flatten(1)).reshape(size, rank, rank)
    right = (flat.T @ means[..., 0]).reshape(loadings.shape)
    return torch.linalg.solve(left, right.mT).mT @ torch.linalg.cholesky(second.mean(0))


def compute_exact_ratios(model, priors, tests):
    """(M, T) ratios of Kenny's model, for m and Σ of the UBM."""
    loadings = model.joint_subspace.matrix
    split = model.eigenchannels.rank
    rank = loadings.shape[1]
    outer = (loadings[:, :, None] * loadings[:, None, :]).flatten(1)
    n = tests.counts.repeat_interleave(model.d.shape[1], 1)
    f = tests.first.flatten(1)

    def compute_log_likelihoods(mean, d_squared, speaker_precision):
        prior = torch.eye(rank, device=n.device)
        prior[split:, split:] = speaker_precision
        a, r = 1 / (1 + n * d_squared), f - n * mean
        factor = torch.linalg.cholesky(((n * a) @ outer).reshape(-1, rank, rank) + prior)
        b = torch.linalg.solve_triangular(factor, ((a * r) @ loadings)[..., None], upper=False)
        diagonal = (mean * (f + r) + a.log() + a * d_squared * r**2).double().sum(1)
        log_diagonal = factor.diagonal(0, 1, 2).log().sum(1)
        return 0.5 * (diagonal + (b**2).sum((1, 2)) + prior.logdet()) - log_diagonal

    standard = torch.eye(rank - split, device=n.device)
    background = compute_log_likelihoods(0, model.d.ravel() ** 2, standard)
    speakers = zip(
        priors.offsets.flatten(1), priors.d_squared.flatten(1), priors.precisions, strict=True
    )
    return (
        torch.stack([compute_log_likelihoods(*prior) - background for prior in speakers])
        / tests.frame_counts
    )


def time_kenny(**arrays):
    """Time `compute_exact_ratios` on the CPU, from NumPy's arrays."""
    inputs = SimpleNamespace(**{name: torch.tensor(array) for name, array in arrays.items()})
    loadings = torch.cat([inputs.u, inputs.v], 2).flatten(0, 1)
    inputs.joint_subspace = SimpleNamespace(matrix=loadings)
    inputs.eigenchannels = SimpleNamespace(rank=inputs.u.shape[2])
    inputs.frame_counts = inputs.counts.sum(1)
    return measure_best_time(lambda: compute_exact_ratios(inputs, inputs, inputs).numpy())
