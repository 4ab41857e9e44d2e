"""Cholesky factors and inverses of large matrices (…, N, N), in place.

NumPy would go through float64, and SciPy's wrappers hold the GIL, which stalls
every other worker. These call SciPy's LAPACK directly, or PyTorch's for its arrays.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import cho_solve

from sre.models.devices import cast, get_namespace
from sre.utils.arrays import Array


def compute_cholesky(matrix: Array) -> Array:
    """Return the lower Cholesky factor, reading and overwriting the lower triangle of `matrix`."""
    if (xp := get_namespace(matrix)) is not np:
        return xp.linalg.cholesky(matrix)
    return _call_lapack("potrf", matrix)


def solve_cholesky(factor: Array, vector: Array) -> Array:
    """Return A⁻¹ `vector`, given the lower Cholesky `factor` of A."""
    if (xp := get_namespace(factor)) is not np:
        return xp.cholesky_solve(cast(vector[..., None], factor.dtype), factor)[..., 0]
    solutions = [
        cho_solve((factor[index].T, False), vector[index], check_finite=False)
        for index in np.ndindex(factor.shape[:-2])
    ]
    return np.reshape(solutions, vector.shape)


def invert_cholesky(factor: Array) -> Array:
    """Return both triangles of A⁻¹, given the lower Cholesky `factor` of A."""
    if (xp := get_namespace(factor)) is not np:
        return xp.cholesky_inverse(factor)
    lower = np.tril(_call_lapack("potri", factor.copy()))
    inverse = lower + lower.mT
    diagonal = np.arange(lower.shape[-1])
    inverse[..., diagonal, diagonal] /= 2
    return inverse


def _call_lapack(name: str, matrices: Array) -> Array:
    assert matrices.flags.c_contiguous and matrices.shape[-1] == matrices.shape[-2]
    prefix = {"float32": "s", "float64": "d"}[matrices.dtype.name]
    address = get_cython_function_address("scipy.linalg.cython_lapack", prefix + name)
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)
    size = ctypes.byref(ctypes.c_int(matrices.shape[-1]))
    status = ctypes.c_int()
    for index in np.ndindex(matrices.shape[:-2]) if matrices.size else ():
        # Fortran's upper triangle is our lower one.
        routine(b"U", size, matrices[index].ctypes.data, size, ctypes.byref(status))
        if status.value:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return matrices
