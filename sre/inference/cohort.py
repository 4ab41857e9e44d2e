"""The impostor cohort, and score normalisation by it for both the stages and the verifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sre.inference.scorer import Scorer
from sre.inference.trials import TrialIndices
from sre.models.statistics import Statistics
from sre.scores.norms import CohortInfo, Norm
from sre.systems.base import Batch
from sre.utils.arrays import Array, Arrays, iter_slices

COHORT_BATCH_SIZE = 64  # recordings
# The fields of a Cohort from which each block of cohort scores is computed.
BLOCK_FIELDS = {
    "z": {"counts", "first", "frames", "ends", "embeddings"},
    "t": {"models"},
    "cohort": {"scores"},
}

_make_empty = partial(np.empty, 0, int)


@dataclass(frozen=True)
class Cohort:
    """N impostor recordings. The fields that the norm or the system does not read are empty."""

    speakers: Array  # (N,): the speaker code of each recording
    models: Array = field(default_factory=_make_empty)  # a row for each recording
    scores: Array = field(default_factory=_make_empty)  # (N, N)
    counts: Array = field(default_factory=_make_empty)  # (N, C)
    first: Array = field(default_factory=_make_empty)  # (N, C, F)
    frames: Array = field(default_factory=_make_empty)  # of all recordings, concatenated
    ends: Array = field(default_factory=_make_empty)  # (N,): each recording's end in `frames`
    embeddings: Array = field(default_factory=_make_empty)  # (N, D)

    def to_arrays(self) -> Arrays:
        """Return `speakers` and the other fields that are not empty."""
        arrays = {name: array for name, array in vars(self).items() if array.size}
        return {"speakers": self.speakers} | arrays

    def has_block(self, block: str) -> bool:
        """Return whether it holds the data for this block of cohort scores."""
        return not BLOCK_FIELDS[block].isdisjoint(self.to_arrays())

    def split_into_batches(self) -> list[Batch]:
        """Return the recordings as tests."""
        frames = np.split(self.frames, self.ends[:-1])
        return [
            Batch(
                [1] * (span.stop - span.start),
                partial(iter, frames[span]),
                partial(Statistics, self.counts[span], self.first[span]),
                is_cohort=True,
                embeddings=partial(np.asarray, self.embeddings[span]),
            )
            for span in iter_slices(len(self.speakers), COHORT_BATCH_SIZE)
        ]


@dataclass(frozen=True)
class CohortNormaliser:
    """Reduces cohort scores to K statistics for each model and test, and applies the norm."""

    norm: Norm
    cohort: CohortInfo

    def reduce_model_scores(self, z_scores: Array) -> Array:
        """Return (M, K) statistics of the models' scores on the cohort, (M, N)."""
        return self.norm.of_models(z_scores, self.cohort)

    def reduce_test_scores(self, t_scores: Array) -> Array:
        """Return (T, K) statistics of the cohort models' scores on the tests, (N, T)."""
        return self.norm.of_tests(t_scores.T, self.cohort)

    def compute_model_statistics(
        self, scorer: Scorer, models: Array, cohort_batches: Sequence[Batch]
    ) -> Array:
        """Score `models` on the cohort and return (M, K) statistics; K is 0 if none are needed."""
        if "z" not in self.norm.blocks:
            return np.empty((len(models), 0))
        return self.reduce_model_scores(scorer.score_batches(models, cohort_batches))

    def compute_test_statistics(self, scorer: Scorer, cohort_models: Array, tests: Batch) -> Array:
        """Score the cohort on `tests` and return (T, K) statistics; K is 0 if none are needed."""
        if "t" not in self.norm.blocks:
            return np.empty((len(tests.sizes), 0))
        return self.reduce_test_scores(scorer.score(cohort_models, tests))

    def normalise_scores(
        self, scores: Array, trials: TrialIndices, model_statistics: Array, test_statistics: Array
    ) -> Array:
        """Return the normalised `scores` (N,) of `trials`, in float64."""
        models, tests = trials
        return self.norm.apply(
            scores.astype(float), model_statistics[models], test_statistics[tests]
        )
