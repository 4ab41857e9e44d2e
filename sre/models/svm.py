"""A hard-margin SVM that separates one target from a cohort of negatives."""

from dataclasses import dataclass

import numpy as np

from sre.utils.arrays import Array

HARD_MARGIN_PENALTY = 1e6  # LIBSVM's C, on a kernel scaled to a mean diagonal of 1
INITIAL_NEGATIVE_COUNT = 256  # the size of the first active set
TOLERANCE = 1e-6


@dataclass
class SvmSolution:
    """score(x) = Σ_i coefficients[i] K(example i, x) + bias; example 0 is the target."""

    coefficients: Array  # (1 + N,)
    bias: float
    held_out_scores: Array  # (N,): the negatives' leave-one-speaker-out scores


def train_svm(kernel: Array, speakers: Array, usable: Array) -> SvmSolution:
    """Return the SVM for the `kernel` (1 + N, 1 + N) of a target and N negatives.

    `speakers` (N,) labels the negatives, and the mask `usable` (N,) selects those to train on. Only
    those near the target are support vectors. So an active set starts with the nearest and adds
    margin violators until none remain, which gives the SVM of all the negatives.
    """
    from sklearn.svm import SVC  # slow to import, and few systems need it

    scale = kernel.diagonal().mean()
    is_inactive = np.r_[False, usable]
    active = np.zeros(1, int)
    priorities = 2 * kernel[0] - kernel.diagonal()
    candidates = np.flatnonzero(is_inactive)
    svm = SVC(C=HARD_MARGIN_PENALTY, kernel="precomputed", tol=TOLERANCE, max_iter=10**6)
    while len(candidates) or len(active) == 1:
        added = candidates[
            np.argsort(-priorities[candidates], stable=True)[
                : max(INITIAL_NEGATIVE_COUNT, len(active))
            ]
        ]
        active = np.union1d(active, added)
        is_inactive[added] = False
        svm.fit(kernel[np.ix_(active, active)] / scale, active == 0)
        support = active[svm.support_]
        bias = float(svm.intercept_[0])
        priorities = scores = svm.dual_coef_[0] / scale @ kernel[support] + bias
        candidates = np.flatnonzero(is_inactive & (scores > TOLERANCE - 1))
    coefficients = np.zeros(len(kernel))
    coefficients[support] = svm.dual_coef_[0] / scale
    held_out = scores[1:] - _compute_speaker_influence(kernel, coefficients, support, speakers)
    return SvmSolution(coefficients, bias, held_out)


def _compute_speaker_influence(
    kernel: Array, coefficients: Array, support: Array, speakers: Array
) -> Array:
    """Return the part of each negative's score that is due to its speaker's examples.

    Support vectors all score −1, which would give Z-norm no variance. Removing a speaker has a
    closed form while the other support vectors stay on the margin.
    """
    negatives = support > 0
    support_speakers = speakers[support[negatives] - 1]
    if len(set(support_speakers)) < 2:
        return np.zeros(len(speakers))
    affected = np.flatnonzero(
        np.isin(speakers, support_speakers)
    )  # the influence on all others is 0
    system = np.pad(kernel[np.ix_(support, support)], (0, 1), constant_values=1)
    system[-1, -1] = 0
    system += np.diag(np.r_[np.full(len(support), 1e-9 * kernel.diagonal().mean()), 0])
    inverse = np.linalg.inv(system)[:, :-1][:, negatives]
    speaker_blocks = inverse[:-1][negatives] * (support_speakers[:, None] == support_speakers)
    steps = np.linalg.solve(speaker_blocks, coefficients[support[negatives]])
    sensitivities = kernel[np.ix_(1 + affected, support)] @ inverse[:-1] + inverse[-1]
    influence = np.zeros(len(speakers))
    influence[affected] = (sensitivities * (speakers[affected, None] == support_speakers)) @ steps
    return influence
