"""Stacks of small symmetric matrices, packed as their lower triangles: half the work to sum."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sre.models.devices import cast, create_identity, get_namespace
from sre.models.kernels.intrinsics import FLOAT64_LANES, Vector, load, store
from sre.models.kernels.simd import allocate_aligned_zeros, compile_kernel
from sre.utils.arrays import Array

ROW_PADDING = 3  # see `_multiply_rows`


class Solution(NamedTuple):
    vectors: Array  # (N, K, R): A⁻¹ b
    log_determinants: Array  # (N,), of the matrices that are positive definite
    is_definite: Array
    inverses: Array  # (N, packed), if `invert` is set


def pack(matrices: Array) -> Array:
    """Return the lower triangles of (…, R, R) matrices, row by row."""
    xp = get_namespace(matrices)
    (*leading, rank, _) = matrices.shape
    lower, _ = _compute_triangle_indices(rank, xp, matrices.device)
    return xp.take(matrices.reshape(*leading, rank * rank), lower, axis=-1)


def unpack(triangles: Array, rank: int) -> Array:
    """Return the symmetric matrices (…, rank, rank) of packed `triangles`."""
    xp = get_namespace(triangles)
    _, packed_indices = _compute_triangle_indices(rank, xp, triangles.device)
    return xp.take(triangles, packed_indices, axis=-1).reshape(*triangles.shape[:-1], rank, rank)


def solve(triangles: Array, vectors: Array, ridge: float = 0, invert: bool = False) -> Solution:
    """Solve (A + ridge I) x = b for N packed matrices A, with K `vectors` b each, (N, K, R).

    The computation and the results are float64, except for the inverses.
    """
    if (xp := get_namespace(vectors)) is np:
        vectors = np.array(vectors, float, order="C")
        pivots, inverses = _solve(np.ascontiguousarray(triangles), vectors, float(ridge), invert)
        log_determinants = np.log(np.where(pivots > 0, pivots, 1)).sum(axis=1)
        return Solution(vectors, log_determinants, (pivots > 0).all(axis=1), inverses)
    rank = vectors.shape[2]
    columns = cast(vectors.mT, float)
    matrices = unpack(triangles, rank) + ridge * create_identity(rank, vectors)
    factors, failures = xp.linalg.cholesky_ex(matrices)
    solved = xp.cholesky_solve(columns, factors)
    failed = failures != 0
    solved[failed] = xp.linalg.solve(matrices[failed], columns[failed])
    inverses = (
        cast(pack(xp.cholesky_inverse(factors)), triangles.dtype) if invert else triangles[:0]
    )
    return Solution(
        solved.mT, 2 * xp.log(xp.linalg.diagonal(factors)).sum(axis=1), ~failed, inverses
    )


@cache
def _compute_triangle_indices(rank: int, xp: Any, device: Any) -> tuple[Array, Array]:
    """Return the triangle's indices in the flat matrix, and the matrix's in the triangle."""
    rows, columns = np.tril_indices(rank)
    packed_indices = np.zeros((rank, rank), np.intp)
    packed_indices[rows, columns] = packed_indices[columns, rows] = np.arange(len(rows))
    lower = rows * rank + columns
    return xp.asarray(lower, device=device), xp.asarray(packed_indices.ravel(), device=device)


# LAPACK is slow on such small matrices. These kernels take `FLOAT64_LANES` of them at once, one in
# each lane: a matrix is (R, R, lanes), and a vector (1, R, lanes).


@compile_kernel
def _solve(triangles: Array, vectors: Array, ridge: float, invert: bool) -> tuple[Array, Array]:
    """Replace the vectors by their solutions. Return D of A = L D L', (N, R), and any inverses."""
    count, columns, rank = vectors.shape
    pivots = np.empty((count, rank))
    inverses = np.empty_like(triangles[: count * invert])
    matrix = _allocate_lanes(rank + ROW_PADDING, rank)
    inverse = _allocate_lanes((rank + ROW_PADDING) * invert, rank)
    x = _allocate_lanes(columns + ROW_PADDING, rank)
    scaled = _allocate_lanes(1, rank)
    sums = _allocate_lanes(2, max(rank, columns) + ROW_PADDING)
    for first in range(0, count, FLOAT64_LANES):
        # The last matrix is repeated in any unused lanes.
        indices = np.minimum(np.arange(first, first + FLOAT64_LANES), count - 1)
        for i in range(rank):
            for lane in range(FLOAT64_LANES):
                row = triangles[indices[lane], i * (i + 1) // 2 :]
                for j in range(i + 1):
                    matrix[i, j, lane] = row[j]
                matrix[i, i, lane] += ridge
                for k in range(columns):
                    x[k, i, lane] = vectors[indices[lane], k, i]
        _factorise_ldl(matrix, scaled, sums)
        _solve_ldl(matrix, x, columns, sums)
        if invert:
            _invert_ldl(matrix, inverse, sums)
        for lane, n in enumerate(indices):
            for i in range(rank):
                pivots[n, i] = matrix[i, i, lane]
                for k in range(columns):
                    vectors[n, k, i] = x[k, i, lane]
                for j in range((i + 1) * invert):
                    inverses[n, i * (i + 1) // 2 + j] = inverse[i, j, lane]
    return pivots, inverses


@compile_kernel
def _allocate_lanes(rows: int, rank: int) -> Array:
    return allocate_aligned_zeros(rows * rank, FLOAT64_LANES, np.float64).reshape(
        rows, rank, FLOAT64_LANES
    )


@compile_kernel
def _load_entry(a: Array, i: int, j: int) -> Vector:
    return load(a, (i * a.shape[1] + j) * FLOAT64_LANES)


@compile_kernel
def _store_entry(a: Array, i: int, j: int, value: Vector) -> None:
    store(a, (i * a.shape[1] + j) * FLOAT64_LANES, value)


@compile_kernel
def _multiply_rows(
    a: Array, rows: tuple[int, int], b: Array, j: int, columns: tuple[int, int], out: Array
) -> None:
    """out[0, i] = a[i, columns] · b[j, columns] for i in `rows`; both are (start, stop) ranges.

    out[1] must be zero. Four independent sums hide the latency of an addition, so up to
    ROW_PADDING more rows are read and written.
    """
    for i in range(rows[0], rows[1], 4):
        sum_0 = sum_1 = sum_2 = sum_3 = _load_entry(out, 1, 0)
        for k in range(columns[0], columns[1]):
            factor = _load_entry(b, j, k)
            sum_0 = sum_0 + _load_entry(a, i, k) * factor
            sum_1 = sum_1 + _load_entry(a, i + 1, k) * factor
            sum_2 = sum_2 + _load_entry(a, i + 2, k) * factor
            sum_3 = sum_3 + _load_entry(a, i + 3, k) * factor
        _store_entry(out, 0, i, sum_0)
        _store_entry(out, 0, i + 1, sum_1)
        _store_entry(out, 0, i + 2, sum_2)
        _store_entry(out, 0, i + 3, sum_3)


@compile_kernel
def _factorise_ldl(a: Array, scaled: Array, sums: Array) -> None:
    """A = L D L' in place: L below the diagonal, D on it, and L' above."""
    rank = a.shape[1]
    for j in range(rank):
        for k in range(j):
            _store_entry(scaled, 0, k, _load_entry(a, j, k) * _load_entry(a, k, k))
        _multiply_rows(a, (j, rank), scaled, 0, (0, j), sums)
        pivot = _load_entry(a, j, j) - _load_entry(sums, 0, j)
        _store_entry(a, j, j, pivot)
        for i in range(j + 1, rank):
            entry = (_load_entry(a, i, j) - _load_entry(sums, 0, i)) / pivot
            _store_entry(a, i, j, entry)
            _store_entry(a, j, i, entry)


@compile_kernel
def _solve_ldl(factors: Array, x: Array, count: int, sums: Array) -> None:
    """Replace the first `count` rows of x by A⁻¹ times them."""
    rank = factors.shape[1]
    for i in range(rank):
        _multiply_rows(x, (0, count), factors, i, (0, i), sums)
        for k in range(count):
            _store_entry(x, k, i, _load_entry(x, k, i) - _load_entry(sums, 0, k))
    for i in range(rank - 1, -1, -1):
        _multiply_rows(x, (0, count), factors, i, (i + 1, rank), sums)
        for k in range(count):
            scaled = _load_entry(x, k, i) / _load_entry(factors, i, i)
            _store_entry(x, k, i, scaled - _load_entry(sums, 0, k))


@compile_kernel
def _invert_ldl(factors: Array, inverse: Array, sums: Array) -> None:
    """From the last row up, by L' A⁻¹ = D⁻¹ L⁻¹, which is 0 above the diagonal and D⁻¹ on it."""
    rank = factors.shape[1]
    zeros = _load_entry(sums, 1, 0)
    for i in range(rank - 1, -1, -1):
        _multiply_rows(inverse, (i + 1, rank), factors, i, (i + 1, rank), sums)
        for j in range(i + 1, rank):
            _store_entry(inverse, i, j, zeros - _load_entry(sums, 0, j))
            _store_entry(inverse, j, i, zeros - _load_entry(sums, 0, j))
        _multiply_rows(inverse, (i, i + 1), factors, i, (i + 1, rank), sums)
        for lane in range(FLOAT64_LANES):
            inverse[i, i, lane] = 1 / factors[i, i, lane] - sums[0, i, lane]
