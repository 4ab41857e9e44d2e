"""Trials as indices of models and tests: selecting some of them, and batching them by test."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sre.utils.arrays import Array

TrialIndices = tuple[Array, Array]  # (N,) each: the model index and the test index of each trial


class TrialSubset(NamedTuple):
    positions: Array  # of these trials among all trials
    trials: TrialIndices


def select_trials(trials: TrialIndices, model_mask: Array, test_mask: Array) -> TrialSubset:
    """Return the trials whose model and test are in the masks, indexed within the masks."""
    models, tests = trials
    positions = np.flatnonzero(model_mask[models] & test_mask[tests])
    models = (np.cumsum(model_mask) - 1)[models[positions]]
    tests = (np.cumsum(test_mask) - 1)[tests[positions]]
    return TrialSubset(positions, (models, tests))


def batch_trials(trials: TrialIndices, test_counts: Sequence[int]) -> Iterator[TrialSubset]:
    """Yield the trials of each batch of consecutive tests, with test indices within the batch.

    `test_counts` are the batch sizes. A batch may have no trials.
    """
    models, tests = trials
    order = np.argsort(tests, stable=True)
    starts = np.cumsum([0, *test_counts])
    bounds = np.searchsorted(tests[order], starts)
    for first_test, (start, stop) in zip(starts[:-1], pairwise(bounds), strict=True):
        positions = order[start:stop]
        yield TrialSubset(positions, (models[positions], tests[positions] - first_test))
