"""Detection metrics. A trial is accepted if its score is at least the threshold."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sre.utils.arrays import Array, iter_slices


class Cost(NamedTuple):
    """The parameters of the detection cost function. The defaults are NIST's until 2008."""

    miss: float = 10
    false_alarm: float = 1
    target_prior: float = 0.01

    def __str__(self) -> str:
        return f"Cmiss {self.miss:g}, Cfa {self.false_alarm:g}, Ptarget {self.target_prior:g}"

    @property
    def weights(self) -> tuple[float, float]:
        """The costs of a miss rate of 1 and of a false-alarm rate of 1."""
        return self.miss * self.target_prior, self.false_alarm * (1 - self.target_prior)

    @property
    def bayes_threshold(self) -> float:
        """The optimal threshold for calibrated log-likelihood ratios."""
        return float(np.log(self.weights[1] / self.weights[0]))

    def normalise_dcf(self, raw: float) -> float:
        """Return the `raw` DCF divided by that of the best constant decision."""
        return raw / min(self.weights)


DEFAULT_COST = Cost()


class OperatingPoint(NamedTuple):
    threshold: float
    miss: float
    false_alarm: float
    dcf: float  # raw


@dataclass(frozen=True)
class Detection:
    """The scores of target and non-target trials, each sorted once. Ties are never split."""

    targets: Array
    nontargets: Array

    @classmethod
    def of(cls, scores: ArrayLike, is_target: ArrayLike) -> "Detection":
        """Return the detection of `scores` (N,) with the boolean or 0/1 labels `is_target`."""
        scores = np.asarray(scores, float)
        is_target = np.asarray(is_target)
        if is_target.dtype != bool and not np.isin(is_target, (0, 1)).all():
            raise ValueError("Labels in is_target must be booleans, or 1 (target) and 0.")
        if scores.ndim != 1 or scores.shape != is_target.shape:
            raise ValueError(
                f"Scores and labels must be 1-D and of equal length; got shapes {scores.shape} "
                f"and {is_target.shape}."
            )
        classes = _sort_by_class(scores, is_target)
        if not all(
            len(class_scores) and np.isfinite(class_scores[[0, -1]]).all()
            for class_scores in classes
        ):
            raise ValueError("Metrics need finite scores of both targets and non-targets.")
        return cls(*classes)

    def compute_error_rates(
        self, thresholds: ArrayLike, strict: bool = False
    ) -> tuple[Array, Array]:
        """Return the miss and false-alarm rates at `thresholds`, or just above them if `strict`."""
        below = [
            np.searchsorted(class_scores, thresholds, "right" if strict else "left")
            / len(class_scores)
            for class_scores in (self.targets, self.nontargets)
        ]
        return below[0], 1 - below[1]

    def curve(self) -> tuple[Array, Array]:
        """Return the corners of the DET curve, as miss and false-alarm rates."""
        steps = np.unique(self.targets)
        corners = np.stack(
            [self.compute_error_rates(steps), self.compute_error_rates(steps, strict=True)], axis=-1
        )
        return np.r_[0, corners[0].ravel(), 1], np.r_[1, corners[1].ravel(), 0]

    def eer(self) -> float:
        """Return the equal error rate, interpolating linearly between thresholds."""

        def has_crossed(threshold: float) -> bool:
            miss, false_alarm = self.compute_error_rates(threshold, strict=True)
            return bool(miss >= false_alarm)

        classes = self.targets, self.nontargets
        step = min(
            class_scores[
                min(bisect_left(class_scores, True, key=has_crossed), len(class_scores) - 1)
            ]
            for class_scores in classes
            if has_crossed(class_scores[-1])
        )
        return float(
            interpolate_eer(
                *self.compute_error_rates(step), *self.compute_error_rates(step, strict=True)
            )
        )

    def compute_operating_point(
        self, threshold: float, cost: Cost = DEFAULT_COST
    ) -> OperatingPoint:
        """Return the error rates and the raw DCF at `threshold`."""
        miss, false_alarm = map(float, self.compute_error_rates(threshold))
        return OperatingPoint(
            threshold, miss, false_alarm, cost.weights[0] * miss + cost.weights[1] * false_alarm
        )

    def best(self, cost: Cost = DEFAULT_COST) -> OperatingPoint:
        """Return the operating point of minDCF, with its threshold midway between two scores."""
        miss_weight, false_alarm_weight = cost.weights
        count = len(self.targets)
        stride = 4096
        # Only a target's score can be the best threshold. A coarse pass eliminates most of them.
        misses, false_alarms = self.compute_error_rates(self.targets[::stride])
        upper_bound = np.min(miss_weight * misses + false_alarm_weight * false_alarms)
        lower_bounds = miss_weight * misses + false_alarm_weight * np.r_[false_alarms[1:], 0]
        min_cost = miss_weight  # of rejecting every trial
        threshold = np.inf
        for span, lower_bound in zip(iter_slices(count, stride), lower_bounds, strict=True):
            if lower_bound <= upper_bound:
                misses, false_alarms = self.compute_error_rates(self.targets[span])
                costs = miss_weight * misses + false_alarm_weight * false_alarms
                if costs.min() < min_cost:
                    min_cost = costs.min()
                    threshold = self.targets[span][costs.argmin()]
        return self.compute_operating_point(self._find_midpoint_below(threshold), cost)

    def _find_midpoint_below(self, score: float) -> float:
        classes = self.targets, self.nontargets
        lower = [
            class_scores[np.searchsorted(class_scores, score) - 1]
            for class_scores in classes
            if class_scores[0] < score
        ]
        if not lower:
            return float(score)
        just_above = np.nextafter(max(lower), np.inf)
        return float(just_above if np.isinf(score) else max(just_above, (max(lower) + score) / 2))

    @cached_property
    def _hull(self) -> tuple[Array, Array]:
        """The fractions of targets and of non-targets on each edge of the ROC's convex hull."""
        misses, false_alarms = self.curve()
        targets = np.diff(misses)
        nontargets = -np.diff(false_alarms)
        used = targets + nontargets > 0
        targets, nontargets = targets[used], nontargets[used]
        # Pool adjacent violators, all in each pass. Importing SciPy's routine would take 0.25 s.
        while not (rises := np.diff(targets / (targets + nontargets), prepend=-1) > 0).all():
            starts = np.flatnonzero(rises)
            targets, nontargets = (
                np.add.reduceat(counts, starts) for counts in (targets, nontargets)
            )
        return targets, nontargets

    def _compute_hull_vertices(self) -> Array:
        """(corners, 2): miss and false-alarm rates."""
        targets, nontargets = self._hull
        return np.c_[np.r_[0, np.cumsum(targets)], np.r_[np.cumsum(nontargets[::-1])[::-1], 0]]

    def eer_rocch(self) -> float:
        """Return the EER of the ROC's convex hull."""
        corners = self._compute_hull_vertices()
        after = np.argmax(corners[:, 0] >= corners[:, 1])
        return float(interpolate_eer(*corners[after - 1], *corners[after]))

    def cllr(self) -> float:
        """Return Cllr in bits, with the scores as log-likelihood ratios."""
        nats = _compute_softplus(-self.targets).mean() + _compute_softplus(self.nontargets).mean()
        return float(nats / (2 * np.log(2)))

    def min_cllr(self) -> float:
        """Return Cllr after the optimal monotonic calibration."""
        fractions = np.stack(self._hull)
        posteriors = np.where(fractions > 0, fractions / fractions.sum(axis=0), 1)
        return float(np.sum(fractions * np.log2(1 / posteriors)) / 2)

    def bayes_errors(self, log_odds: ArrayLike) -> tuple[Array, Array]:
        """Return the normalised actDCF and minDCF at each of the prior `log_odds` of a target."""
        log_odds = np.atleast_1d(np.asarray(log_odds, float))
        weights = np.exp(np.maximum([log_odds, -log_odds], 0))  # (2, P), over the smaller of them
        corners = self._compute_hull_vertices() @ weights
        return np.sum(weights * self.compute_error_rates(-log_odds), axis=0), corners.min(axis=0)

    def summary(self, cost: Cost = DEFAULT_COST) -> dict[str, float]:
        """Return all metrics. `act_dcf` and `cllr` treat the scores as log-likelihood ratios."""
        best = self.best(cost)
        actual = self.compute_operating_point(cost.bayes_threshold, cost)
        return {
            "eer": self.eer(),
            "eer_rocch": self.eer_rocch(),
            "min_dcf": best.dcf,
            "min_dcf_norm": cost.normalise_dcf(best.dcf),
            "threshold": best.threshold,
            "act_dcf": actual.dcf,
            "act_dcf_norm": cost.normalise_dcf(actual.dcf),
            "cllr": self.cllr(),
            "min_cllr": self.min_cllr(),
            "targets": len(self.targets),
            "nontargets": len(self.nontargets),
        }


def _sort_by_class(scores: Array, is_target: Array) -> tuple[Array, Array]:
    target_indices = np.flatnonzero(is_target)
    nontargets = scores.copy()
    nontargets[target_indices] = np.inf  # sorting them to the end is faster than a boolean mask
    nontargets.sort()
    return np.sort(scores[target_indices]), nontargets[: len(scores) - len(target_indices)]


def interpolate_eer(
    miss: Array, false_alarm: Array, next_miss: Array, next_false_alarm: Array
) -> Array:
    """Return the EER on the line between two operating points, one on either side of it."""
    gap = np.abs(miss - false_alarm)
    next_gap = np.abs(next_miss - next_false_alarm)
    return miss + (next_miss - miss) * (gap / np.maximum(gap + next_gap, 1e-300))


def _compute_softplus(values: Array) -> Array:
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))
