"""JIT compilation of hot loops, cached on disk and releasing the GIL."""

from collections.abc import Callable
from typing import Any

from numba import njit

JIT_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}


def compile_kernel(function: Callable[..., Any]) -> Any:
    try:
        return njit(function, cache=True, **JIT_OPTIONS)
    except RuntimeError:  # no cache directory is writable, so each process compiles the kernel
        return njit(function, **JIT_OPTIONS)
