"""UBM training: EM with binary splitting of the Gaussians."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from sre.models.devices import CPU, Device, DeviceCache
from sre.models.gmm import Gmm, Moments
from sre.models.runner import Runner
from sre.models.torch_gmm import create_gmm
from sre.utils.arrays import Array, Arrays, sum_all

# Given a stride, yields every stride-th frame of its part of the data, in blocks (T, F).
FrameBatch = Callable[[int], Iterable[Array]]

SPLIT_DISTANCE = 0.2  # standard deviations along each dimension
SPLIT_FRAMES = 1000  # frames per Gaussian, in the iterations between splits
MIN_OCCUPANCY = 1.0  # a Gaussian with fewer frames is replaced
MAX_CACHE_BYTES = 2**28  # a sample of frames up to this size stays in memory between passes


def train_ubm(
    batches: Sequence[FrameBatch],
    shape: tuple[int, int],
    frame_count: int,
    *,
    iterations: int,
    split_iterations: int,
    variance_floor: float,
    max_frames: int,
    seed: int = 0,
    runner: Runner | None = None,
    device: Device = CPU,
) -> Gmm:
    """Return a mixture of `shape` (C, F) trained on at most `max_frames` of the batches' frames.

    `frame_count` is their total, and `variance_floor` is a fraction of the global variances.
    """
    runner = runner or Runner()
    size, dim = shape
    caches = [
        DeviceCache(device, partial(_concatenate_frames, batch), MAX_CACHE_BYTES)
        for batch in batches
    ]
    cached_batches = [partial(_load_cached_frames, cache) for cache in caches]

    def run_iteration(floor: Array, sample_size: int, state: Arrays) -> tuple[Arrays, float]:
        gmm = create_gmm(device, state)
        stride = -(-frame_count // min(sample_size, max_frames))
        is_cached = device.uses_torch or 4 * dim * frame_count // stride <= MAX_CACHE_BYTES
        if not is_cached:
            for cache in caches:
                cache.entries.clear()
        moments = sum_all(
            runner.map(partial(run_e_step, gmm, stride), cached_batches if is_cached else batches)
        )
        gmm = run_m_step(gmm, moments, floor)
        return gmm.to_arrays(), moments.log_likelihood / moments.counts.sum()

    # The first pass centres the data, so that the second computes variances without cancellation.
    state = Gmm(np.ones(1), np.zeros((1, dim)), np.ones((1, dim))).to_arrays()
    fit_global = partial(run_iteration, np.full(dim, 1e-8), 100 * SPLIT_FRAMES)
    state = runner.iterate("1 Gaussian", fit_global, state, 2)
    floor = variance_floor * state["variances"][0]
    while (next_size := min(2 * len(state["weights"]), size)) > len(state["weights"]):
        state = split_gaussians(
            Gmm(**state), next_size, np.random.default_rng([seed, next_size])
        ).to_arrays()
        fit_split = partial(run_iteration, floor, max(next_size, 100) * SPLIT_FRAMES)
        state = runner.iterate(f"{next_size} Gaussians", fit_split, state, split_iterations)
    return Gmm(
        **runner.iterate("UBM", partial(run_iteration, floor, max_frames), state, iterations)
    )


def run_e_step(gmm: Gmm, stride: int, batch: FrameBatch) -> Moments:
    """Return the moments of every `stride`-th frame of `batch`."""
    return sum_all(gmm.accumulate_moments(frames) for frames in batch(stride))


def _concatenate_frames(batch: FrameBatch, stride: int) -> Array:
    return np.concatenate(list(batch(stride)), dtype=np.float32)


def _load_cached_frames(frames: DeviceCache, stride: int) -> list[Array]:
    return [frames.load(stride)]


def run_m_step(gmm: Gmm, moments: Moments, floor: Array) -> Gmm:
    """Return the updated mixture, with variances ≥ `floor` (F,). Splits replace empty Gaussians."""
    is_occupied = moments.counts >= min(MIN_OCCUPANCY, moments.counts.max())
    counts = moments.counts[is_occupied, None]
    variances = gmm.variances[is_occupied]
    shifts = moments.first[is_occupied] / counts
    updated = Gmm(
        weights=counts[:, 0] / counts.sum(),
        means=gmm.means[is_occupied] + shifts * np.sqrt(variances),
        variances=np.maximum((moments.second[is_occupied] / counts - shifts**2) * variances, floor),
    )
    return split_gaussians(updated, len(is_occupied), np.random.default_rng(0))


def split_gaussians(gmm: Gmm, size: int, rng: np.random.Generator) -> Gmm:
    """Return `gmm` with its highest-weight Gaussians split until there are `size`."""
    while (count := len(gmm.weights)) < size:
        heaviest = np.sort(np.argsort(-gmm.weights, kind="stable")[: size - count])
        weights = gmm.weights.copy()
        means = gmm.means.copy()
        variances = gmm.variances
        signs = rng.choice([-1, 1], means[heaviest].shape)
        step = SPLIT_DISTANCE * signs * np.sqrt(variances[heaviest])
        weights[heaviest] /= 2
        means[heaviest] -= step
        gmm = Gmm(
            np.concatenate([weights, weights[heaviest]]),
            np.concatenate([means, means[heaviest] + 2 * step]),
            np.concatenate([variances, variances[heaviest]]),
        )
    return gmm
