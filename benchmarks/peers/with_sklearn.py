"""scikit-learn, in float32."""

import numpy as np
from sklearn.metrics import roc_curve
from sklearn.mixture import GaussianMixture

from benchmarks.timing import measure_best_time


def time_ubm(recordings, **gmm):
    def run_em_pass():
        # `fit` would add an initialisation and a last E-step, and run far out of the cache.
        mixture = _build_mixture(**gmm)
        sums = np.zeros((len(mixture.weights_), 1 + 2 * recordings.shape[2]))
        for frames in recordings:
            posteriors = mixture.predict_proba(frames)
            sums += (
                posteriors.T @ np.column_stack([np.ones(len(frames), "f"), frames, frames**2])
            ).astype(float)
        return sums[:, 1 : 1 + recordings.shape[2]] / sums[:, :1]

    return measure_best_time(run_em_pass)


def time_stats(recordings, **gmm):
    mixture = _build_mixture(**gmm)

    def compute_statistics(frames):
        posteriors = mixture.predict_proba(frames)
        return np.column_stack([posteriors.sum(axis=0), posteriors.T @ frames])

    return measure_best_time(
        lambda: np.sum([compute_statistics(frames) for frames in recordings], 0, dtype=float)
    )


def time_metrics(scores, is_target):
    def compute_metrics():
        false_alarms, hits, _ = roc_curve(is_target, scores)
        eer = np.interp(0, false_alarms + hits - 1, false_alarms)
        return eer, np.min(0.1 * (1 - hits) + 0.99 * false_alarms)

    return measure_best_time(compute_metrics)


def _build_mixture(weights, means, variances):
    mixture = GaussianMixture(len(weights), covariance_type="diag")
    mixture.weights_ = weights.astype("f")
    mixture.means_ = means.astype("f")
    mixture.covariances_ = variances.astype("f")
    mixture.precisions_cholesky_ = mixture.covariances_**-0.5
    return mixture
