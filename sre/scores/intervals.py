"""95% confidence intervals of the EER and minDCF that stay valid at low error counts.

Bootstrap percentiles cannot account for errors that the sample lacks. These are Clopper-Pearson
intervals at an effective sample size (Korn and Graubard, 1998), which is the smaller of two: that
of the bootstrap variance, and that of the trial list given the intra-speaker score correlation.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri, owens_t, stdtrit

from sre.scores.metrics import Cost, Detection
from sre.utils.arrays import Array

TAIL_PROBABILITY = 0.025
# Chosen by simulation: see benchmarks/coverage.py.
ERROR_CORRELATION_SCALE = 2 / 3
MIN_ERROR_CORRELATION = 0.02
MIN_ERROR_RATE = 0.001  # at which the error correlation is evaluated
EER_WEIGHT_RANGE = 0.5, 0.75  # of either error rate in the EER
MAX_SYSTEM_CORRELATION = 0.9  # below 1, so that no difference has an interval of zero width


@dataclass
class MetricEstimates:
    """Every array has the leading axes (systems, 2), for the EER and the raw minDCF."""

    values: Array
    replicates: Array  # (systems, 2, resamples)
    resolutions: Array  # the change in the metric from one independent error


class TrialDesign:
    """The clustering of one trial list by speaker."""

    def __init__(self, model_speakers: Array, test_speakers: Array, is_target: Array) -> None:
        """The speakers are non-negative codes, one for each trial."""
        self.is_target = is_target
        _, self.target_speakers, self.target_counts = np.unique(
            model_speakers[is_target], return_inverse=True, return_counts=True
        )
        target_count = len(self.target_speakers)
        nontarget_count = len(is_target) - target_count
        speaker_count = np.count_nonzero(np.bincount(np.r_[model_speakers, test_speakers]))
        pair_count = np.clip(speaker_count * (speaker_count - 1) / 2, 1, nontarget_count)
        # Kish's formula: speakers with unequal trial counts are worth fewer with equal counts.
        effective_speaker_count = target_count**2 / np.sum(self.target_counts**2)
        self.trial_counts = np.array([target_count, nontarget_count])
        self.cluster_counts = np.array([effective_speaker_count, pair_count])
        self.degrees_of_freedom = max(effective_speaker_count - 1, 1.0)

    def compute_resolutions(
        self, scores: Array, detection: Detection, values: Array, cost: Cost
    ) -> Array:
        """Return the change (2,) in the EER and minDCF, `values`, from one independent error.

        `scores` are in trial order, and `detection` holds the same scores sorted.
        """
        rates = np.clip(values / _get_maxima(cost), MIN_ERROR_RATE, 0.5)
        correlations = _compute_error_correlation(rates, self._compute_score_correlation(scores))
        correlations = np.maximum(ERROR_CORRELATION_SCALE * correlations, MIN_ERROR_CORRELATION)
        # The design effect over the trial count: (metric, class).
        steps = np.outer(1 - correlations, 1 / self.trial_counts)
        steps += np.outer(correlations, 1 / self.cluster_counts)
        return np.array(
            [np.max(steps[0] * _compute_eer_weights(detection)), steps[1] @ cost.weights]
        )

    def _compute_score_correlation(self, scores: Array) -> float:
        """The intraclass correlation of the target scores, rank-normalised against outliers."""
        _, indices, tie_counts = np.unique(
            scores[self.is_target], return_inverse=True, return_counts=True
        )
        within_degrees = len(indices) - len(self.target_counts)
        if not within_degrees or len(tie_counts) == 1:
            return 0.0
        normalised = ndtri((np.cumsum(tie_counts) - tie_counts / 2) / len(indices))[indices]
        means = np.bincount(self.target_speakers, normalised) / self.target_counts
        within_variance = np.sum((normalised - means[self.target_speakers]) ** 2) / within_degrees
        return max(0.0, 1 - within_variance / normalised.var(ddof=1))


def compute_intervals(estimates: MetricEstimates, degrees_of_freedom: float, cost: Cost) -> Array:
    """Return each metric's lower and upper bound, (systems, 2, 2); NaN without replicates."""
    if not estimates.replicates.size:
        return np.full((*estimates.values.shape, 2), np.nan)
    maxima = _get_maxima(cost)
    rates = np.clip(estimates.values / maxima, 0, 1)
    means = estimates.replicates.mean(axis=-1) / maxima
    variances = estimates.replicates.var(axis=-1) / maxima**2
    variances *= (stdtrit(degrees_of_freedom, TAIL_PROBABILITY) / ndtri(TAIL_PROBABILITY)) ** 2
    trial_variances = np.maximum(rates * (1 - rates), means * (1 - means)).clip(1e-12)
    sample_sizes = 1 / np.maximum(variances / trial_variances, estimates.resolutions / maxima)
    # minDCF's threshold is fitted to these trials, so its upper bound needs a bias correction.
    corrected_rates = rates.copy()
    corrected_rates[:, 1] += np.maximum(rates - means, 0)[:, 1]
    lower = _compute_lower_bound(rates, sample_sizes)
    upper = 1 - _compute_lower_bound(1 - corrected_rates, sample_sizes)
    return np.stack([lower * maxima, upper * maxima], axis=-1)


def compute_difference_intervals(
    estimates: MetricEstimates, pairs: Array, degrees_of_freedom: float, cost: Cost
) -> Array:
    """Return the bounds (pairs, 2, 2) of the second system's metrics minus the first's.

    Student intervals of the paired replicates. The variance has one further error of each system,
    as in Bonett and Price (2012), discounted by the correlation of the two systems. The bounds are
    clipped to the range of possible differences.
    """
    if not estimates.replicates.size:
        return np.full((len(pairs), 2, 2), np.nan)
    first, second = pairs.T
    variances = (estimates.replicates[second] - estimates.replicates[first]).var(axis=-1)
    deviations = estimates.replicates[pairs].std(axis=-1)
    covariances = (np.sum(deviations**2, axis=1) - variances) / 2
    correlations = covariances / deviations.prod(axis=1).clip(1e-18)
    discounts = 1 - correlations.clip(0, MAX_SYSTEM_CORRELATION)
    variances += discounts * np.sum(estimates.resolutions[pairs] ** 2, axis=1)
    margins = stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY) * np.sqrt(variances)
    differences = estimates.values[second] - estimates.values[first]
    bounds = np.stack([differences - margins, differences + margins], axis=-1)
    maxima = _get_maxima(cost)[:, None]
    return bounds.clip(-maxima, maxima)


def _get_maxima(cost: Cost) -> Array:
    """The largest possible EER and raw minDCF."""
    return np.array([1, min(cost.weights)])


def _compute_eer_weights(detection: Detection) -> Array:
    """(2,): the EER's derivatives by the miss and false-alarm rates, for normal scores.

    Each is proportional to the spread of its class: here, from the median to the inner decile.
    """
    tails = detection.targets, detection.nontargets[::-1]
    spreads = np.array([abs(tail[len(tail) // 2] - tail[len(tail) // 10]) for tail in tails])
    return np.clip(spreads / (spreads.sum() or 1), *EER_WEIGHT_RANGE)


def _compute_error_correlation(error_rates: Array, score_correlation: float) -> Array:
    """The correlation of two error indicators whose scores are bivariate normal."""
    slope = np.sqrt((1 - score_correlation) / (1 + score_correlation))
    return 1 - 2 * owens_t(ndtri(error_rates), slope) / (error_rates * (1 - error_rates))


def _compute_lower_bound(rates: Array, sample_sizes: Array) -> Array:
    """The Clopper-Pearson bound, for counts that need not be integers."""
    counts = rates * sample_sizes
    return np.where(counts > 0, betaincinv(counts, sample_sizes - counts + 1, TAIL_PROBABILITY), 0)
