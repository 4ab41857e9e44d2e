"""Score normalisation for all systems: (score − mean) / standard deviation of cohort scores."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from sre.errors import InputError
from sre.utils.arrays import Array, iter_slices
from sre.utils.options import Options

# The cohort scores that a normalisation may read:
#   z       (M, N)  the trials' models against the cohort's recordings
#   t       (N, T)  the cohort's models against the trials' tests
#   cohort  (N, N)  the cohort against itself
Block = Literal["z", "t", "cohort"]


class CohortInfo(NamedTuple):
    speakers: Array  # (N,): a code for each member's speaker
    scores: Array | None  # the block `cohort`
    top: int  # the setting cohort.top


class Norm(Options):
    """Computes cohort statistics for each model and test, and maps trial scores with them.

    The base class is the identity. A subclass declares the `blocks` that it reads.
    """

    blocks: ClassVar[tuple[Block, ...]] = ()
    min_cohort_speakers: ClassVar[int] = 2  # in the cohort, if it reads any block

    def of_models(self, scores: Array, cohort: CohortInfo) -> Array:
        """Return cohort statistics (M, K) from the block z (M, N); by default, mean and std."""
        return compute_mean_std(scores)

    def of_tests(self, scores: Array, cohort: CohortInfo) -> Array:
        """Return cohort statistics (T, K) from the transposed block t (T, N), likewise."""
        return compute_mean_std(scores)

    def apply(self, scores: Array, of_models: Array, of_tests: Array) -> Array:
        """Return normalised `scores` (…), given their models' and tests' statistics (…, K)."""
        return scores


class ZNorm(Norm):
    blocks = ("z",)

    def apply(self, scores: Array, of_models: Array, of_tests: Array) -> Array:
        return standardise(scores, of_models)


class TNorm(Norm):
    blocks = ("t",)

    def apply(self, scores: Array, of_models: Array, of_tests: Array) -> Array:
        return standardise(scores, of_tests)


class ZtNorm(Norm):
    blocks = ("z", "t", "cohort")
    min_cohort_speakers = 3  # two besides the speaker of each cohort model

    def of_tests(self, scores: Array, cohort: CohortInfo) -> Array:
        assert cohort.scores is not None
        impostor_scores = np.where(
            cohort.speakers[:, None] == cohort.speakers, np.nan, cohort.scores
        )
        return compute_mean_std(standardise(scores, compute_mean_std(impostor_scores)))

    def apply(self, scores: Array, of_models: Array, of_tests: Array) -> Array:
        return standardise(standardise(scores, of_models), of_tests)


class SNorm(Norm):
    blocks = ("z", "t")

    def apply(self, scores: Array, of_models: Array, of_tests: Array) -> Array:
        return (standardise(scores, of_models) + standardise(scores, of_tests)) / 2


class AdaptiveSNorm(SNorm):
    def of_models(self, scores: Array, cohort: CohortInfo) -> Array:
        return compute_mean_std(scores, cohort.top)

    of_tests = of_models


NORMS: Mapping[str, Norm] = {
    "none": Norm(),
    "z": ZNorm(),
    "t": TNorm(),
    "zt": ZtNorm(),
    "s": SNorm(),
    "as": AdaptiveSNorm(),
}


def standardise(scores: Array, mean_std: Array) -> Array:
    """Return `scores` (…) standardised by the means and standard deviations `mean_std` (…, 2)."""
    return (scores - mean_std[..., 0]) / mean_std[..., 1]


def compute_mean_std(cohort_scores: Array, top: int | None = None) -> Array:
    """Return (rows, 2): the mean and standard deviation of each row, or of its `top` highest."""
    means, deviations = np.empty((2, len(cohort_scores)))
    for span in iter_slices(len(cohort_scores), 64):
        rows = np.ascontiguousarray(cohort_scores[span])
        if top is not None and top < rows.shape[1]:
            rows = np.partition(rows, -top, axis=1)[:, -top:]
        rows = rows.astype(float)
        is_valid: Any = ~np.isnan(rows) if np.isnan(rows).any() else True
        means[span] = rows.mean(1, where=is_valid)
        deviations[span] = rows.std(1, where=is_valid)
    if not np.all(deviations > 1e-5 * np.abs(means) + 1e-12):
        raise InputError(
            "The cohort's scores have no spread, so their standard deviation is 0. Set "
            "cohort.list to distinct recordings of several speakers, or set norms=[none]."
        )
    return np.column_stack([means, deviations])
