"""The frame-level loops that BLAS alone would leave slow.

All are float32. `frames` is (T, F), and `terms` is the centre and scale that standardise a frame,
and the `pack_panels` of the (2F + 1, C) matrix that turns [1, x, x²] into all log densities.
"""

import numpy as np

from sre.models.kernels.intrinsics import (
    LANES,
    TILE_ROWS,
    Vector,
    broadcast_scalar,
    count_bits,
    load,
    mask_greater_equal,
    multiply_tile,
    reduce_max,
    reduce_sum,
    select_greater_equal,
    select_maximum,
    store,
)
from sre.models.kernels.simd import (
    LOG_ZERO,
    allocate_aligned_zeros,
    compile_kernel,
    compute_exp,
    round_up_to_lanes,
)
from sre.utils.arrays import Array

DensityTerms = tuple[Array, Array, Array]

# A block's densities fit the CPU cache. It is a multiple of the tile, or the last would overrun.
BLOCK_FRAMES = 8 * TILE_ROWS
MAX_FLOAT32_FRAMES = 96 * BLOCK_FRAMES  # sums of more would lose digits
LOG_PRUNING_THRESHOLD = -13.0  # the log posterior, relative to the frame's best, that is skipped
BLOCK_ROW_INDICES = np.arange(BLOCK_FRAMES)


def pack_panels(matrix: Array) -> Array:
    """Return `matrix` (D, C) as (C / LANES, D, LANES), padded with Gaussians of density 0."""
    depth, size = matrix.shape
    padded = np.zeros((depth, round_up_to_lanes(size)), np.float32)
    padded[:, :size], padded[0, size:] = matrix, LOG_ZERO
    panels = allocate_aligned_zeros(padded.size // LANES, LANES).reshape(-1, depth, LANES)
    panels[:] = padded.reshape(depth, -1, LANES).swapaxes(0, 1)
    return panels


@compile_kernel
def _allocate_workspace(terms: DensityTerms) -> tuple[Array, Array, Array, Array]:
    """Return buffers for a block's powers and densities, and a frame's Gaussians and values."""
    count, depth, _ = terms[2].shape
    size = count * LANES
    powers = np.ones((BLOCK_FRAMES + LANES, depth), np.float32)  # a vector may pass a row's end
    densities = allocate_aligned_zeros(BLOCK_FRAMES, size)
    values = allocate_aligned_zeros(2, size)  # the second row receives the padding vector
    return powers, densities, np.empty(size, np.uint32), values


@compile_kernel
def _compute_log_densities(
    frames: Array, start: int, terms: DensityTerms, powers: Array, densities: Array
) -> int:
    """For the block from `start`, write [1, x, x²] and log α_g N(t | m_g, Σ_g); return its size."""
    centre, scale, coefficients = terms
    count = min(BLOCK_FRAMES, len(frames) - start)
    dim = len(centre)
    for t in range(count):
        frame = frames[start + t]
        linear = powers[t, 1:]
        square = powers[t, 1 + dim :]
        for i in range(dim):
            linear[i] = (frame[i] - centre[i]) * scale[i]
            square[i] = linear[i] * linear[i]
    for p in range(len(coefficients)):
        for t in range(0, count, TILE_ROWS):
            multiply_tile(densities, (t, p * LANES), powers, BLOCK_ROW_INDICES, coefficients, p)
    return count


@compile_kernel
def _compute_lane_maxima(densities: Array, t: int) -> Vector:
    size = densities.shape[1]
    maxima = load(densities, t * size)
    for start in range(LANES, size, LANES):
        maxima = select_maximum(maxima, load(densities, t * size + start))
    return maxima


@compile_kernel
def _select_above_threshold(
    densities: Array, t: int, threshold: float, gaussians: Array, values: Array
) -> int:
    """Write the Gaussians whose density at t is ≥ `threshold`, and those; return the count.

    The values after them, up to a full vector, are LOG_ZERO.
    """
    size = densities.shape[1]
    count = np.uint64(0)
    one = np.uint64(1)
    thresholds = broadcast_scalar(threshold)
    for start in range(0, size, 2 * LANES):
        mask = mask_greater_equal(load(densities, t * size + start), thresholds)
        if start + LANES < size:
            mask |= (
                mask_greater_equal(load(densities, t * size + start + LANES), thresholds) << LANES
            )
        bits = np.uint64(mask)
        while bits:
            g = np.uint64(start + count_bits(~bits & (bits - one)))  # the lowest bit set
            gaussians[count] = g
            values[0, count] = densities[t, g]
            count += one
            bits &= bits - one
    store(values, count, broadcast_scalar(LOG_ZERO))
    return np.int64(count)  # type: ignore[return-value]


@compile_kernel
def _compute_posteriors(
    densities: Array, t: int, cutoff: float, gaussians: Array, posteriors: Array
) -> tuple[int, np.float32]:
    """Write a frame's unpruned Gaussians and their γ; return their count and log p(t)."""
    best = reduce_max(_compute_lane_maxima(densities, t))
    count = _select_above_threshold(densities, t, best + cutoff, gaussians, posteriors)
    masses = broadcast_scalar(0)
    for j in range(0, count, LANES):
        store(posteriors, j, compute_exp(load(posteriors, j) - broadcast_scalar(best)))
        masses = masses + load(posteriors, j)
    mass = reduce_sum(masses)
    for j in range(0, count, LANES):
        store(posteriors, j, load(posteriors, j) * broadcast_scalar(1 / mass))
    return count, best + np.log(mass)


@compile_kernel
def accumulate_moments(frames: Array, terms: DensityTerms, width: int) -> tuple[Array, float]:
    """Return Σ_t γ_g(t) [1, x, x²][:width], (C padded, width), and Σ_t log p(t)."""
    powers, densities, gaussians, posteriors = _allocate_workspace(terms)
    size = densities.shape[1]
    padded = round_up_to_lanes(width)
    log_likelihood = 0.0
    sums = np.zeros((size, width))
    partial_sums = allocate_aligned_zeros(size, padded)
    # The skipped mass grows as T and the sums' sampling noise as √T, so past a minute of frames
    # the cutoff falls by ½ log T.
    cutoff = LOG_PRUNING_THRESHOLD - 0.5 * np.log(max(1, len(frames) / 6000))
    for start in range(0, len(frames), BLOCK_FRAMES):
        for t in range(_compute_log_densities(frames, start, terms, powers, densities)):
            count, log_density = _compute_posteriors(densities, t, cutoff, gaussians, posteriors)
            log_likelihood += float(log_density)
            for i in range(0, padded, LANES):
                power_lanes = load(powers, t * powers.shape[1] + i)
                for j in range(count):
                    index = gaussians[j] * padded + i
                    store(
                        partial_sums,
                        index,
                        load(partial_sums, index)
                        + broadcast_scalar(posteriors[0, j]) * power_lanes,
                    )
        if (start + BLOCK_FRAMES) % MAX_FLOAT32_FRAMES == 0 or start + BLOCK_FRAMES >= len(frames):
            for g in range(size):
                for i in range(width):
                    sums[g, i] += partial_sums[g, i]
            partial_sums[:] = 0
    return sums, log_likelihood


@compile_kernel
def subtract_offsets(frames: Array, terms: DensityTerms, offsets: Array) -> Array:
    """Return t − Σ_g γ_g(t) offsets[g], for offsets (C, F)."""
    powers, densities, gaussians, posteriors = _allocate_workspace(terms)
    size, dim = offsets.shape
    padded = round_up_to_lanes(dim)
    table = allocate_aligned_zeros(densities.shape[1], padded)
    shift = allocate_aligned_zeros(1, padded)
    for g in range(size):
        for i in range(dim):
            table[g, i] = offsets[g, i]
    shifted = np.empty_like(frames)
    for start in range(0, len(frames), BLOCK_FRAMES):
        for t in range(_compute_log_densities(frames, start, terms, powers, densities)):
            count, _ = _compute_posteriors(
                densities, t, LOG_PRUNING_THRESHOLD, gaussians, posteriors
            )
            for i in range(0, padded, LANES):
                sums = broadcast_scalar(0)
                for j in range(count):
                    sums = sums + broadcast_scalar(posteriors[0, j]) * load(
                        table, gaussians[j] * padded + i
                    )
                store(shift, i, sums)
            for i in range(dim):
                shifted[start + t, i] = frames[start + t, i] - shift[0, i]
    return shifted


@compile_kernel
def _select_top_candidates(
    densities: Array, t: int, top: int, gaussians: Array, values: Array
) -> int:
    """As `_select_above_threshold`, with a threshold that the `top` best densities reach."""
    maxima = _compute_lane_maxima(densities, t)
    ranks = broadcast_scalar(0)
    store(values, 0, maxima)
    for lane in range(LANES):
        ranks = select_greater_equal(
            broadcast_scalar(values[0, lane]), maxima, ranks + broadcast_scalar(1), ranks
        )
    threshold = reduce_max(
        select_greater_equal(
            ranks, broadcast_scalar(min(top, LANES)), maxima, broadcast_scalar(LOG_ZERO)
        )
    )
    # At least `top` reach the top-th best lane maximum. With more than LANES, it must be lowered.
    for step in range(100):
        # The lower limit excludes the padding Gaussians.
        limited = max(threshold, LOG_ZERO / 2)
        count = _select_above_threshold(densities, t, limited, gaussians, values)
        if count >= top:
            break
        threshold -= 2.0**step
    return count


@compile_kernel
def select_top_gaussians(frames: Array, terms: DensityTerms, top: int) -> tuple[Array, Array]:
    """Return each frame's `top` Gaussians and their log densities minus the best, (T, top)."""
    powers, densities, gaussians, values = _allocate_workspace(terms)
    indices = np.zeros((len(frames), top), np.uint32)
    log_densities = np.zeros((len(frames), top), np.float32)
    order = np.zeros_like(gaussians)
    ties = np.zeros_like(gaussians)
    for start in range(0, len(frames), BLOCK_FRAMES):
        for t in range(_compute_log_densities(frames, start, terms, powers, densities)):
            count = _select_top_candidates(densities, t, top, gaussians, values)
            for j in range(count):  # a rank sort has no unpredictable branches
                rank = count
                for first in range(0, count, LANES):
                    rank -= count_bits(
                        mask_greater_equal(load(values, first), broadcast_scalar(values[0, j]))
                    )
                order[rank + ties[rank]] = j  # in ascending order
                ties[rank] += 1
            ties[:count] = 0
            for k in range(min(top, count)):
                j = order[count - 1 - k]
                best = values[0, order[count - 1]]
                indices[start + t, k] = gaussians[j]
                log_densities[start + t, k] = values[0, j] - best
    return indices, log_densities
