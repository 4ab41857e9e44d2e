"""Array type aliases and helpers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
# `map`, or an engine's. Results come in order, so sums do not depend on the number of workers.
Mapper = Callable[..., Iterator[Any]]


@dataclass
class Additive:
    """A record with field-wise addition, for map-reduce on threads or on a cluster."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


def sum_all[Item](parts: Iterable[Item]) -> Item:
    """Return the sum of arrays or additive records, holding only two in memory at a time."""
    return reduce(add, parts)


def iter_slices(count: int, size: int) -> Iterator[slice]:
    """Yield consecutive slices of length at most `size` that cover `range(count)`."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def normalise_length(vectors: Array) -> Array:
    """Return `vectors` (..., D) scaled to unit length. Zero vectors are unchanged."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def is_in_safe_range(features: Array) -> bool:
    """Return whether all values are finite and small enough to square and sum in float32."""
    return bool(features.min(initial=0) > -1e9 and features.max(initial=0) < 1e9)
