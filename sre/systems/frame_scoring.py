"""Frame-level scoring of a batch of tests."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from sre.models.kernels.intrinsics import LANES
from sre.systems.base import BackgroundModel
from sre.utils.arrays import Array


def score_frames(
    background: BackgroundModel,
    offsets: Array,
    frames: Iterator[Array],
    trial_mask: Array,
    top_gaussians: int,
) -> Array:
    """Return the top-C log-likelihood ratios (M, T) of the trials in `trial_mask` (M, T).

    `offsets` (M, C, F) are the speaker models, and `frames` yields each test's features.
    """
    scores = np.zeros(trial_mask.shape)
    offsets = background.device.put(offsets)
    frames = iter(frames)
    for rows, tests in _group_tests_by_models(trial_mask):
        compute_llrs = background.ubm.build_llr_scorer(offsets, top_gaussians, rows)
        scores[rows, tests] = compute_llrs(islice(frames, tests.stop - tests.start)).T
    return scores


def _group_tests_by_models(trial_mask: Array) -> Iterator[tuple[Array, slice]]:
    """Yield (model rows, consecutive tests), where the rows cover all trials of those tests.

    Models are scored `LANES` at a time, so a group grows while no test needs an extra pass.
    """

    def count_passes(model_mask: Array) -> int:
        return -(-int(model_mask.sum()) // LANES)

    start = 0
    group_mask = trial_mask[:, 0]
    for test, mask in enumerate(trial_mask.T):
        if count_passes(group_mask | mask) > min(count_passes(group_mask), count_passes(mask)):
            yield np.flatnonzero(group_mask), slice(start, test)
            start = test
            group_mask = mask
        group_mask = group_mask | mask
    yield np.flatnonzero(group_mask), slice(start, trial_mask.shape[1])
