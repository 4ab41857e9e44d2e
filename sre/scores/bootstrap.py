"""A bootstrap over speakers, which gives the variances for the confidence intervals.

Trials that share a speaker have correlated errors, so resampling trials would give intervals that
are far too narrow. Speakers are drawn with replacement instead, and a trial counts once for each
draw of its model's speaker times each draw of its test's; a target trial has only one speaker.
"""

import numpy as np

from sre.scores.metrics import DEFAULT_COST, Cost, interpolate_eer
from sre.utils.arrays import Array
from sre.utils.jit import compile_kernel

MAX_SPEAKERS = 10_000  # beyond this, speakers are resampled in this many fixed, independent groups


class SpeakerBootstrap:
    """The same resamples for every system scored on one trial list, so that they can be paired."""

    def __init__(
        self,
        model_speakers: Array,
        test_speakers: Array,
        is_target: Array,
        resamples: int = 1000,
        seed: int = 0,
    ) -> None:
        """The speakers are codes from 0 up, one for each trial."""
        codes = np.stack([model_speakers, test_speakers])
        dense_codes = np.cumsum(np.bincount(codes.ravel()) > 0) - 1
        speaker_count = min(dense_codes[-1] + 1, MAX_SPEAKERS)
        self.is_target = np.asarray(is_target, bool)
        self.model_speaker_indices, test_indices = (dense_codes % speaker_count)[codes]
        # A trial of one speaker is paired with a sentinel speaker, whose draw count is always 1.
        self.test_speaker_indices = np.where(
            self.is_target | (self.model_speaker_indices == test_indices),
            speaker_count,
            test_indices,
        )
        draws = np.random.default_rng(seed).multinomial(
            speaker_count, [1 / speaker_count] * speaker_count, resamples
        )
        draws = np.column_stack([draws, np.ones(resamples, int)]).astype(np.uint8)
        totals = _count_resampled_trials(
            self.model_speaker_indices, self.test_speaker_indices, self.is_target, draws.T.copy()
        )
        usable = totals.all(axis=0) & (speaker_count > 1)
        self.draws = draws[usable]
        self.totals = totals[:, usable].copy()

    def compute_replicates(self, scores: Array, cost: Cost = DEFAULT_COST) -> Array:
        """Return the EER and the raw minDCF of `scores` (N,) in each resample, (2, resamples)."""
        order = np.argsort(-scores)
        is_target = self.is_target[order]
        trials = self.model_speaker_indices[order], self.test_speaker_indices[order], is_target
        eer_points, costs = _scan_thresholds(
            *trials,
            _find_det_corners(scores[order], is_target),
            self.draws.T.copy(),
            self.totals,
            *map(float, cost.weights),
        )
        return np.stack([interpolate_eer(*eer_points), costs])


def _find_det_corners(scores: Array, is_target: Array) -> Array:
    """Return whether the DET curve can have a corner after each of the sorted trials."""
    ends_tie = np.r_[scores[1:] != scores[:-1], True]
    is_untied = ends_tie & np.r_[True, ends_tie[:-1]]
    continues_run = is_untied[:-1] & is_untied[1:] & (is_target[:-1] == is_target[1:])
    return ends_tie & np.r_[~continues_run, True]


@compile_kernel
def _count_resampled_trials(first: Array, second: Array, is_target: Array, draws: Array) -> Array:
    """(2, B): the non-targets and the targets of each resample. `draws` is (speakers, B)."""
    totals = np.zeros((2, draws.shape[1]), np.int64)
    for i in range(len(first)):
        _add_trial_weights(totals[int(is_target[i])], draws[first[i]], draws[second[i]])
    return totals


@compile_kernel
def _add_trial_weights(counts: Array, first_draws: Array, second_draws: Array) -> None:
    for b in range(len(counts)):
        counts[b] += np.int64(first_draws[b]) * np.int64(second_draws[b])


@compile_kernel
def _scan_thresholds(
    first: Array,
    second: Array,
    is_target: Array,
    is_corner: Array,
    draws: Array,
    totals: Array,
    miss_weight: float,
    false_alarm_weight: float,
) -> tuple[Array, Array]:
    """Return each resample's two points around the EER, (4, B), and its minDCF, (B,).

    The threshold decreases through the sorted trials until neither can change. The resamples are
    the inner loop, so that it is vectorised.
    """
    accepted = np.zeros_like(totals)
    trial_weights = 1 / totals
    eer_points = np.full((4, draws.shape[1]), -1.0)
    costs = np.full(draws.shape[1], miss_weight)
    eer_points[0], eer_points[1] = 1, 0
    for i in range(len(first)):
        _add_trial_weights(accepted[int(is_target[i])], draws[first[i]], draws[second[i]])
        if not is_corner[i]:
            continue
        unsettled = 0
        for b in range(len(costs)):
            miss = (totals[1, b] - accepted[1, b]) * trial_weights[1, b]
            false_alarm = accepted[0, b] * trial_weights[0, b]
            costs[b] = min(costs[b], miss_weight * miss + false_alarm_weight * false_alarm)
            if miss > false_alarm:
                eer_points[0, b], eer_points[1, b] = miss, false_alarm
            elif eer_points[2, b] < 0:
                eer_points[2, b], eer_points[3, b] = miss, false_alarm
            unsettled += (miss > false_alarm) | (false_alarm_weight * false_alarm < costs[b])
        if not unsettled:
            break
    return eer_points, costs
