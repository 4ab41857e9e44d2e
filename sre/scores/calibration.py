"""Logistic calibration and fusion: scores of one or more systems → log-likelihood ratios."""

from dataclasses import dataclass

import numpy as np

from sre.utils.arrays import Array

# The score of a trial with no speech on one side. Its log-likelihood ratio is 0.
NO_SPEECH_SCORE = -10_000.0
MAX_UNPOOLED_TRIALS = 20_000  # longer lists are binned by score before the fit
BIN_WIDTH = 1e-3  # in standard deviations of the scores
# Distances beyond the classes' outer quartiles, in units of the range between those quartiles.
OUTLIER_DISTANCE = 15
REVERSING_OUTLIER_DISTANCE = 3  # applies if the remaining scores reverse the classes' order


@dataclass(frozen=True)
class LinearCalibration:
    weights: tuple[float, ...]
    offset: float

    def __call__(self, scores: Array) -> Array:
        """Return the LLRs (N,) of `scores`: (N, K) of K systems, or (N,) of one."""
        return np.column_stack([scores]) @ self.weights + self.offset

    @property
    def reverses_ranking(self) -> bool:
        """Whether this is a calibration of one system with a negative weight."""
        return len(self.weights) == 1 and self.weights[0] < 0

    def invert_llr(self, llr: float) -> float:
        """Return the score of a single system that maps to `llr`."""
        return (llr - self.offset) / (self.weights[0] or 1)


def find_outliers(scores: Array, is_target: Array) -> Array:
    """Return a mask (N,) of the trials with a score far outside both classes, such as -9999.

    The logistic loss is unbounded, so a single such score could determine a weight.
    """
    is_outlier = np.zeros(len(scores), bool)
    if is_target.all() or not is_target.any():
        return is_outlier
    for column in np.column_stack([scores]).T:
        quartiles = _compute_robust_quartiles(column, is_target)
        low = quartiles.min()
        high = quartiles.max()
        if low == high:
            continue
        distances = np.maximum(low - column, column - high) / (high - low)
        is_inlier = distances <= OUTLIER_DISTANCE
        mean_gap = column[is_inlier & is_target].mean() - column[is_inlier & ~is_target].mean()
        if mean_gap * (quartiles[0, 1] - quartiles[1, 1]) < 0:  # a weight has the sign of mean_gap
            is_inlier = distances <= REVERSING_OUTLIER_DISTANCE
        is_outlier |= ~is_inlier
    has_both_classes = 0 < is_target[~is_outlier].sum() < (~is_outlier).sum()
    return is_outlier & has_both_classes


def _compute_robust_quartiles(scores: Array, is_target: Array) -> Array:
    """(2, 3): the quartiles of both classes, omitting error codes that would determine one.

    A code on over a quarter of a class becomes its outer quartile, but the median stays valid up to
    one half. The gap between the two then exceeds OUTLIER_DISTANCE ranges of the remaining scores.
    """
    quartiles = _compute_quartiles(scores, is_target)
    for sign in (1, -1):  # codes below the valid scores, then codes above them
        signed, signed_quartiles = sign * scores, sign * quartiles
        outer = signed_quartiles.min()
        median = signed_quartiles[:, 1].min()
        between = np.sort(signed[(outer <= signed) & (signed <= median)])
        gaps = np.diff(between, prepend=outer)
        if gaps.max(initial=0) > (median - outer) / 2:
            is_valid = signed >= between[gaps.argmax()]
            valid_quartiles = _compute_quartiles(scores[is_valid], is_target[is_valid])
            if 0 < OUTLIER_DISTANCE * np.ptp(valid_quartiles) < gaps.max():
                quartiles = valid_quartiles
    return quartiles


def _compute_quartiles(scores: Array, is_target: Array) -> Array:
    classes = scores[is_target], scores[~is_target]
    return np.array([np.quantile(part, (0.25, 0.5, 0.75), method="nearest") for part in classes])


def fit_logistic(
    scores: Array, is_target: Array, prior: float = 0.5, soften: bool = True
) -> LinearCalibration:
    """Return the affine map of minimum cross-entropy at the target `prior`; at 0.5 that is Cllr.

    `scores` are (N,) of one system or (N, K) of several. `soften` smooths the labels by Laplace's
    rule, as in Platt scaling, so that separable scores give finite, moderate LLRs. The trials that
    `find_outliers` flags are excluded from the fit.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    scores = np.column_stack([scores]).astype(float)
    labels = is_target.astype(int)
    if (is_outlier := find_outliers(scores, labels == 1)).any():
        scores, labels = scores[~is_outlier], labels[~is_outlier]
    centre = scores.mean(axis=0)
    scale = scores.std(axis=0) + 1e-12
    inputs = (scores - centre) / scale
    class_sizes = np.bincount(labels, minlength=2)
    smoothing = soften / (class_sizes + 2)
    # Each trial appears twice, once with each label.
    weights = [
        (prior * np.array([smoothing[0], 1 - smoothing[1]]) / class_sizes)[labels],
        ((1 - prior) * np.array([1 - smoothing[0], smoothing[1]]) / class_sizes)[labels],
    ]
    if inputs.shape[1] == 1 and len(inputs) > MAX_UNPOOLED_TRIALS:
        inputs, weights = _pool_trials(inputs[:, 0], weights)
    regression = LogisticRegression(alpha=1e-10, solver="newton-cholesky", tol=1e-10)
    regression.fit(np.r_[inputs, inputs], np.repeat([1, 0], len(inputs)), np.concatenate(weights))
    slopes = regression.coef_[0] / scale
    offset = regression.intercept_[0] - slopes @ centre - np.log(prior / (1 - prior))
    return LinearCalibration(tuple(slopes.tolist()), float(offset))


def _pool_trials(inputs: Array, weights: list[Array]) -> tuple[Array, list[Array]]:
    """Merge the trials of each score bin into one, with their mean score and total weight."""
    bins = ((inputs - inputs.min()) / BIN_WIDTH).astype(int)
    occupied = np.flatnonzero(counts := np.bincount(bins))
    means = np.bincount(bins, inputs)[occupied] / counts[occupied]
    return means[:, None], [np.bincount(bins, class_weights)[occupied] for class_weights in weights]


def split_speaker_folds(
    model_speakers: Array, test_speakers: Array, is_target: Array, usable: Array, count: int = 5
) -> list[tuple[Array, Array]]:
    """Return (training, held-out) masks for `count` speaker-disjoint folds of the `usable` trials.

    The speakers are codes, one a trial. The list is empty if a training part would lack a class.
    """
    target_counts = np.bincount(model_speakers, is_target, test_speakers.max() + 1)
    # Round-robin assignment by target count balances the targets across folds.
    speaker_folds = np.argsort(np.argsort(target_counts, stable=True)) % count
    model_folds = speaker_folds[model_speakers]
    test_folds = speaker_folds[test_speakers]
    folds = [
        (usable & (model_folds != k) & (test_folds != k), model_folds == k)
        for k in set(model_folds)
    ]
    return folds if all(0 < is_target[part].sum() < part.sum() for part, _ in folds) else []
