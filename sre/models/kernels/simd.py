"""Helpers shared by the SIMD kernels."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from sre.models.kernels import intrinsics
from sre.models.kernels.intrinsics import (
    LANES,
    Vector,
    broadcast_scalar,
    compute_exp2,
    round_to_nearest,
    select_maximum,
)
from sre.utils import jit
from sre.utils.arrays import Array

LOG_ZERO = np.float32(-1e38)
_SOURCE_CHECKSUM = crc32(Path(__file__).read_bytes() + Path(intrinsics.__file__).read_bytes())


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function`, with a checksum of this file and intrinsics.py in its cached name.

    Numba's cache detects changes only in the file that defines the kernel.
    """
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:x}"
    return jit.compile_kernel(function)


@compile_kernel
def compute_exp(x: Vector) -> Vector:
    """Return exp(max(x, −60)) to within 3e-7, for x ≤ 0."""
    x = select_maximum(x, broadcast_scalar(-60))
    power = round_to_nearest(x * broadcast_scalar(1.442695041))
    remainder = x - power * broadcast_scalar(0.693147181)
    series = broadcast_scalar(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * remainder + broadcast_scalar(coefficient)
    return series * compute_exp2(power)


@compile_kernel
def round_up_to_lanes(width: int) -> int:
    """Return `width` rounded up to a multiple of LANES."""
    return -(-width // LANES) * LANES


@compile_kernel
def allocate_aligned_zeros(rows: int, width: int, dtype: type = np.float32) -> Array:
    """Return zeros (rows, width) aligned to a cache line, so that no vector straddles two."""
    buffer: Array = np.zeros(rows * width + 16, dtype)
    start = -np.int64(buffer.ctypes.data) % 64 // buffer.itemsize
    return buffer[start : start + rows * width].reshape(rows, width)
