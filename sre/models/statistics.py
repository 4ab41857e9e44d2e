"""Baum-Welch statistics, centred on the UBM's means and whitened by its variances."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Protocol, Self

import numpy as np

from sre.models.devices import get_namespace
from sre.utils.arrays import Additive, Array

BATCH_RECORDINGS = 128  # enough for matrix products to run at full rate


@dataclass
class Statistics(Additive):
    """The statistics of H recordings."""

    counts: Array  # (H, C): n
    first: Array  # (H, C, F): f

    @classmethod
    def stack(cls, parts: Sequence["Statistics"]) -> Self:
        counts = np.concatenate([part.counts for part in parts])
        return cls(counts, np.concatenate([part.first for part in parts]))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: slice | Array) -> "Statistics":
        return Statistics(self.counts[rows], self.first[rows])

    @property
    def shape(self) -> tuple[int, int]:
        """(C, F)"""
        return self.first.shape[1], self.first.shape[2]

    @property
    def frame_counts(self) -> Array:
        return self.counts.sum(axis=1)

    def subtract_offsets(self, offsets: Array) -> "Statistics":
        """Return the statistics centred on the means plus `offsets`, (H, C, F) or (C, F)."""
        first = -self.counts[..., None] * offsets
        first += self.first
        return Statistics(self.counts, first)

    def estimate_map_offsets(self, relevance: float) -> Array:
        """Return the relevance-MAP means minus the UBM's, whitened, (H, C, F)."""
        return self.first / (self.counts + relevance)[..., None]


@dataclass
class Speakers:
    """Statistics grouped by speaker: `sizes[s]` consecutive recordings belong to speaker s."""

    statistics: Statistics
    sizes: Sequence[int]

    @property
    def row_slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    @property
    def nbytes(self) -> int:
        """The memory size, including the `pooled` rows."""
        byte_count = self.statistics.counts.nbytes + self.statistics.first.nbytes
        return byte_count + byte_count * len(self.sizes) // len(self.statistics)

    @cached_property
    def pooled(self) -> Statistics:
        """One row a speaker: the sum over their recordings."""
        counts = self.statistics.counts
        first = self.statistics.first
        xp = get_namespace(counts)
        return Statistics(
            xp.stack([counts[rows].sum(axis=0) for rows in self.row_slices]),
            xp.stack([first[rows].sum(axis=0) for rows in self.row_slices]),
        )

    def load(self) -> Self:
        return self


class SpeakerBatch(Protocol):
    """A batch of speakers whose statistics are loaded on demand."""

    def load(self) -> Speakers: ...


def build_supervectors(offsets: Array, weights: Array) -> Array:
    """Return supervectors (H, CF) of whitened `offsets` (H, C, F), for Matrouf's kernel (eq. 13).

    The UBM's means are omitted: an SVM is invariant to a common translation.
    """
    vectors = offsets * np.sqrt(weights).astype(offsets.dtype)[:, None]
    return vectors.reshape(len(offsets), -1)


def batch_groups[Group: Sized](groups: Iterable[Group], max_size: int) -> Iterator[list[Group]]:
    """Yield lists of consecutive groups of total length ≤ `max_size`, or one larger group."""
    batch = list[Group]()
    member_count = 0
    for group in groups:
        if batch and member_count + len(group) > max_size:
            yield batch
            batch = []
            member_count = 0
        batch.append(group)
        member_count += len(group)
    if batch:
        yield batch
