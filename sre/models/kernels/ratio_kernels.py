"""The loops that score frames against many speakers' models, `LANES` models at a time.

All are float32, and frames x are standardised as in frame_kernels.py.
"""

import numpy as np

from sre.models.kernels.intrinsics import (
    LANES,
    TILE_ROWS,
    Vector,
    broadcast_scalar,
    load,
    multiply_tile,
    select_greater_equal,
    select_maximum,
    store,
)
from sre.models.kernels.simd import LOG_ZERO, allocate_aligned_zeros, compile_kernel, compute_exp
from sre.utils.arrays import Array


@compile_kernel
def pack_model_panels(offsets: Array, rows: Array, means: Array, scales: Array) -> Array:
    """Return the map from [1, x] to y'z − ½|y|², for each Gaussian and model of offsets[rows].

    y is the model's whitened offset, and z = (x − means) scales. The result is
    (M / LANES, C, F + 1, LANES).
    """
    size, dim = means.shape
    count = -(-len(rows) // LANES)
    table = allocate_aligned_zeros(count * size * (dim + 1), LANES).reshape(
        count, size, dim + 1, LANES
    )
    for p in range(count):
        for g in range(size):
            panel = table[p, g]
            constants = broadcast_scalar(0)
            for lane, row in enumerate(rows[p * LANES : (p + 1) * LANES]):
                for i in range(dim):
                    panel[i + 1, lane] = offsets[row, g, i]
            for i in range(dim):
                y = load(panel, (i + 1) * LANES)
                store(panel, (i + 1) * LANES, y * broadcast_scalar(scales[g, i]))
                constants = constants - y * (
                    broadcast_scalar(0.5) * y + broadcast_scalar(means[g, i] * scales[g, i])
                )
            store(panel, 0, constants)
    return table


@compile_kernel
def _group_frames_by_gaussian(
    gaussians: Array, log_densities: Array, size: int
) -> tuple[Array, Array, Array]:
    """A counting sort: the frames times[bounds[g] : bounds[g + 1]] chose g, at these densities."""
    bounds = np.zeros(size + 2, np.int64)
    for g in gaussians.ravel():
        bounds[g + 2] += 1
    bounds = np.cumsum(bounds)
    # A Gaussian's last tile runs up to TILE_ROWS − 1 rows past its frames.
    times = np.zeros(gaussians.size + TILE_ROWS, np.int64)
    densities = np.empty(gaussians.size, np.float32)
    for t in range(len(gaussians)):
        for k in range(gaussians.shape[1]):
            position = bounds[gaussians[t, k] + 1]
            times[position] = t
            densities[position] = log_densities[t, k]
            bounds[gaussians[t, k] + 1] += 1
    return times, densities, bounds


@compile_kernel
def _add_term(sums: Array, t: int, term: Vector) -> None:
    """Add exp(term) to a sum stored as [peak, mass] = mass × exp(peak), so none overflows."""
    index = 2 * LANES * t
    peak, mass = load(sums, index), load(sums, index + LANES)
    higher = select_maximum(peak, term)
    ratio = compute_exp(select_greater_equal(term, peak, peak, term) - higher)
    store(sums, index, higher)
    store(
        sums,
        index + LANES,
        select_greater_equal(term, peak, mass * ratio + broadcast_scalar(1), mass + ratio),
    )


@compile_kernel
def sum_log_likelihoods(
    frames: Array, centre: Array, scale: Array, gaussians: Array, log_densities: Array, table: Array
) -> Array:
    """Return Σ_t log Σ_g exp(log_densities + y'z − ½|y|²) over `gaussians`, for each model.

    Grouping frames by Gaussian makes all models one product.
    """
    (count, top) = gaussians.shape
    size = table.shape[1]
    times, densities, bounds = _group_frames_by_gaussian(gaussians, log_densities, size)
    linear = np.ones((count, len(centre) + 1), np.float32)
    for t in range(count):
        for i in range(len(centre)):
            linear[t, i + 1] = (frames[t, i] - centre[i]) * scale[i]
    products = allocate_aligned_zeros(np.diff(bounds).max() + TILE_ROWS, LANES)
    sums = allocate_aligned_zeros(count, 2 * LANES)
    totals = np.zeros((len(table), LANES))
    run_length = max(1, int(80 / np.log(top + 1)))  # so the masses' product fits float32
    for p in range(len(table)):
        for t in range(count):
            store(sums, 2 * LANES * t, broadcast_scalar(LOG_ZERO))
            store(sums, 2 * LANES * t + LANES, broadcast_scalar(0))
        for g in range(size):
            frame_indices = times[bounds[g] :]
            for j in range(0, bounds[g + 1] - bounds[g], TILE_ROWS):
                multiply_tile(products, (j, 0), linear, frame_indices, table[p], g)
            for j in range(bounds[g + 1] - bounds[g]):
                _add_term(
                    sums,
                    frame_indices[j],
                    load(products, j * LANES) + broadcast_scalar(densities[bounds[g] + j]),
                )
        for start in range(0, count, run_length):
            peaks, masses = broadcast_scalar(0), broadcast_scalar(1)
            for t in range(start, min(start + run_length, count)):
                peaks = peaks + load(sums, 2 * LANES * t)
                masses = masses * load(sums, 2 * LANES * t + LANES)
            store(products, 0, peaks)
            store(products, LANES, masses)
            for lane in range(LANES):
                totals[p, lane] += products[0, lane] + np.log(products[1, lane])
    return totals.ravel()
