"""Calibration with speech duration, SNR and bandwidth as quality measures.

Score distributions depend on duration, and noise on both sides raises non-target scores. So the
slope and offset are tables over four quality measures, the duration and SNR of the enrolment and of
the test, interpolated between their nodes. The count of narrowband sides selects a further
affine map.
"""

from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import product
from typing import Self

import numpy as np

from sre.scores.calibration import LinearCalibration, fit_logistic
from sre.utils.arrays import Array

DURATION_NODES_SECONDS = np.array([0.12, 0.25, 0.6, 2, 6, 18, 54])
SNR_NODES_DB = np.array([14, 20, 28, 40])
# Penalties in target trials: on differences between nodes, and on non-zero LLRs at short durations.
SMOOTHNESS_PENALTY, SHORT_DURATION_PENALTY = 1.0, 0.1
MIN_BAND_TRIALS = 10  # of each class; with fewer, a band's map is the identity


def stack_quality_measures(enrolments: Array, tests: Array) -> Array:
    """Return (N, 5): both sides' seconds of speech, both SNRs, and the count of narrowband sides.

    `enrolments` and `tests` are (N, 3): seconds of speech, the SNR in dB, and 1 if narrowband.
    """
    sides = np.stack([enrolments, tests], axis=2)
    return np.column_stack([sides[:, 0], sides[:, 1], sides[:, 2].sum(axis=1)])


@dataclass(frozen=True)
class QualityCalibration:
    """`qualities` are (N, 5), from `stack_quality_measures`."""

    seconds: Array  # (L,): the nodes
    snrs_db: Array  # (S,)
    slopes: Array  # (L, L, S, S)
    offsets: Array
    bounds: Array  # (2, L): the minimum and maximum LLR, by the shorter duration
    accept_llr: Array  # (): the minimum LLR of an accepted trial
    # (3, 2): the scale and shift of the tables' LLR, by the count of narrowband sides
    band_maps: Array = field(default_factory=partial(np.tile, [1.0, 0.0], (3, 1)))

    def compute_llrs(
        self, scores: Array, qualities: Array, llr_penalties: Array | float = 0
    ) -> Array:
        """Return the LLRs (N,). `llr_penalties` are subtracted from positive LLRs, down to 0."""
        slopes, offsets = self._interpolate_coefficients(qualities)
        llrs = slopes * scores + offsets
        return np.clip(llrs - np.clip(llrs, 0, llr_penalties), *self._interpolate_bounds(qualities))

    def compute_thresholds(self, qualities: Array, llr_penalties: Array | float = 0) -> Array:
        """Return the minimum accepted score (N,); infinite where `accept_llr` is unreachable."""
        slopes, offsets = self._interpolate_coefficients(qualities)
        required_llrs = self.accept_llr + llr_penalties
        # A large gallery may need more than the highest bound, which only long speech can give.
        reachable = (slopes > 0) & (
            self._interpolate_bounds(qualities)[1] >= np.minimum(required_llrs, self.bounds.max())
        )
        return np.where(reachable, (required_llrs - offsets) / np.maximum(slopes, 1e-30), np.inf)

    def _interpolate_coefficients(self, qualities: Array) -> tuple[Array, Array]:
        nodes, weights = _compute_interpolation_weights(qualities, self.seconds, self.snrs_db)
        slopes, offsets = (table.ravel()[nodes] for table in (self.slopes, self.offsets))
        scales, shifts = self.band_maps[qualities[:, 4].astype(int)].T
        return scales * np.vecdot(slopes, weights), scales * np.vecdot(offsets, weights) + shifts

    def _interpolate_bounds(self, qualities: Array) -> list[Array]:
        min_durations = np.log(qualities[:, :2].min(axis=1))
        return [np.interp(min_durations, np.log(self.seconds), bounds) for bounds in self.bounds]

    @classmethod
    def fit(
        cls,
        scores: Array,
        qualities: Array,
        is_target: Array,
        trial_counts: tuple[int, int],
        accept_llr: float,
    ) -> Self:
        """Fit to cropped, noisy copies of `trial_counts` distinct (target, non-target) trials."""
        centre = np.median(scores)
        scale = scores.std() + 1e-12
        bands = qualities[:, 4].astype(int)
        class_sizes = np.bincount(2 * bands + is_target, minlength=6).reshape(3, 2).min(axis=1)
        # The tables are fitted on the most frequent band, unless it lacks a class.
        rows = (bands == class_sizes.argmax()) | (not class_sizes.any())
        slopes, offsets = _fit_tables(
            (scores[rows] - centre) / scale, qualities[rows], is_target[rows], trial_counts
        )
        offsets = offsets - slopes * centre / scale
        slopes = slopes / scale
        # N non-targets cannot show that a score is rarer among them than 1 in N; likewise targets.
        lowest, highest = np.log1p(trial_counts) * [-1, 1]
        bounds = np.outer([lowest, highest], np.ones(len(DURATION_NODES_SECONDS)))
        accept = np.array(min(accept_llr, highest))
        calibration = cls(DURATION_NODES_SECONDS, SNR_NODES_DB, slopes, offsets, bounds, accept)
        slopes, offsets = calibration._interpolate_coefficients(qualities)
        for band in np.flatnonzero(class_sizes >= MIN_BAND_TRIALS):
            if not rows[mask := bands == band].any():
                fit = fit_logistic((slopes * scores + offsets)[mask], is_target[mask])
                calibration.band_maps[band] = max(fit.weights[0], 0), fit.offset
        llrs = calibration.compute_llrs(scores, qualities)
        # Below 1 s, the maximum LLR is the 95th percentile of the targets of that duration.
        min_durations = qualities[:, :2].min(axis=1)
        for node in np.flatnonzero(DURATION_NODES_SECONDS < 1):
            target_llrs = llrs[is_target & (min_durations <= 1.5 * DURATION_NODES_SECONDS[node])]
            bounds[1, node] = (
                np.clip(np.percentile(target_llrs, 95), 0, highest) if len(target_llrs) else 0
            )
        return replace(calibration, bounds=np.maximum.accumulate(bounds, 1))

    @classmethod
    def from_linear_calibration(
        cls, calibration: LinearCalibration, threshold: float, seconds: float, bound: float
    ) -> Self:
        """Return `calibration` for durations from `seconds` up, with LLRs scaled toward 0 below.

        This is the fallback when there are no trials to fit. `bound` limits the LLR's magnitude.
        """
        fractions = np.geomspace(1 / 64, 1, 7)
        table = np.minimum.outer(fractions, fractions)[..., None, None] * np.ones((2, 2))
        [slope], offset = calibration.weights, calibration.offset
        accept = np.array(np.clip(slope * threshold + offset, np.log(2), bound))
        bounds = np.outer([-bound, bound], fractions)
        return cls(
            seconds * fractions, SNR_NODES_DB[:2], slope * table, offset * table, bounds, accept
        )


def _compute_interpolation_weights(
    qualities: Array, seconds: Array, snrs_db: Array
) -> tuple[Array, Array]:
    """Return the flat table indices of the 16 nodes around each trial, and their weights."""
    axes = [np.log(seconds)] * 2 + [snrs_db] * 2
    values = [*np.log(qualities[:, :2].T), *qualities[:, 2:4].T]
    neighbours = []
    for nodes, value in zip(axes, values, strict=True):
        position = np.interp(value, nodes, np.arange(len(nodes)))
        below = np.minimum(position.astype(int), len(nodes) - 2)
        neighbours.append([(below, below + 1 - position), (below + 1, position - below)])
    corners = [list(zip(*corner, strict=True)) for corner in product(*neighbours)]
    shape = [len(nodes) for nodes in axes]
    return (
        np.column_stack([np.ravel_multi_index(indices, shape) for indices, _ in corners]),
        np.column_stack([reduce(np.multiply, weights) for _, weights in corners]),
    )


def _fit_tables(
    scores: Array, qualities: Array, is_target: Array, trial_counts: tuple[int, int]
) -> Array:
    """Return the slopes (≥ 0) and offsets that minimise Cllr plus penalties, (2, L, L, S, S)."""
    from scipy import optimize, sparse, special  # slow to import, and unused in verification

    shape = 2, *[len(DURATION_NODES_SECONDS)] * 2, *[len(SNR_NODES_DB)] * 2
    size = int(np.prod(shape[1:]))
    nodes, node_weights = _compute_interpolation_weights(
        qualities, DURATION_NODES_SECONDS, SNR_NODES_DB
    )
    rows = np.arange(0, nodes.size + 1, nodes.shape[1])
    interpolation = sparse.csr_array(
        (node_weights.ravel(), nodes.ravel(), rows), (len(scores), size)
    )
    # The classes have equal weight. Laplace's rule on the larger count keeps the fit finite. On the
    # target count, it would pull LLRs to its logarithm, which is below a large gallery's threshold.
    smoothing = 1 / (max(trial_counts) + 2)
    labels = np.where(is_target, 1 - smoothing, smoothing)
    weights = trial_counts[0] / np.where(is_target, is_target.sum(), (~is_target).sum())
    duration_products = np.outer(DURATION_NODES_SECONDS, DURATION_NODES_SECONDS)
    duration_penalties = SHORT_DURATION_PENALTY / size / duration_products[..., None, None] ** 2

    def compute_loss_and_gradient(flat: Array) -> tuple[float, Array]:
        tables = flat.reshape(shape)
        llrs = (interpolation @ flat[:size]) * scores + interpolation @ flat[size:]
        loss = weights @ (np.logaddexp(0, llrs) - labels * llrs)
        errors = weights * (special.expit(llrs) - labels)
        gradient = np.r_[(errors * scores) @ interpolation, errors @ interpolation].reshape(shape)
        loss += np.sum(duration_penalties * tables**2)
        gradient += 2 * duration_penalties * tables
        for axis in range(1, tables.ndim):
            steps = np.diff(tables, axis=axis)
            loss += SMOOTHNESS_PENALTY / size * np.sum(steps**2)
            gradient -= (
                2 * SMOOTHNESS_PENALTY / size * np.diff(steps, axis=axis, prepend=0, append=0)
            )
        return loss, gradient.ravel()

    limits = [(0, None)] * size + [(None, None)] * size
    options = {"ftol": 1e-7, "maxiter": 300}
    start = np.zeros(2 * size)
    solution = optimize.minimize(
        compute_loss_and_gradient, start, jac=True, bounds=limits, options=options
    )
    return solution.x.reshape(shape)
