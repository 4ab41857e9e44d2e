"""Detection of a high score that is due to a similar background on both sides of a trial.

A speaker shifts all of the UBM's Gaussians. A background shifts some of them, and adds variance in
its own spectral directions. A linear classifier compares these similarities of the two sides.
"""

from collections.abc import Sequence

import numpy as np

from sre.inference.trained_system import RecordingFeatures, TrainedSystem
from sre.models.gmm import Gmm
from sre.models.statistics import Statistics
from sre.utils.arrays import Array, normalise_length, sum_all
from sre.utils.blas import limit_blas_threads

MIN_SPEECH_SECONDS = 2  # on each side, for a usable covariance estimate
MIN_DECLINED_SECONDS = 5  # on each side; below it, the classifier would decline clean targets
MAX_SNR_DB = 45  # higher estimates only indicate a noise gate
MIN_EIGENVALUE = 1e-3
MIN_IMPOSTORS = 30  # to fit the weights
MIN_CLEAN_TARGETS = 300  # whose highest score sets the threshold
RIDGE_PENALTY = 3e-4  # on the weights of standardised inputs
MARGIN_NATS = 0.5  # above the highest clean development target, for audio from other corpora
# The allowed sign of each input's weight, where 0 allows both. Unconstrained weights exploit
# correlations of the development set, and then decline clean targets of other corpora.
QUALITY_SIGNS = -1, -1, 0  # SNR, UBM gain, log duration
DEVIATION_SIGNS = -1, -1, 1  # directions, covariance, residual

# One side of a trial: its quality measures (3,), then three vectors for each subsystem.
type Signature = Sequence[Array]


def has_signatures(trained: TrainedSystem) -> bool:
    """Return whether every subsystem has a UBM."""
    return all(subsystem.system.uses_ubm for subsystem in trained.subsystems.values())


@limit_blas_threads()
def compute_signature(
    trained: TrainedSystem, recordings: Sequence[RecordingFeatures], sex: str
) -> Signature:
    """Return the signature of the pooled `recordings`; empty without UBMs or enough speech."""
    qualities = [recording.quality for recording in recordings]
    seconds = [quality.speech_seconds for quality in qualities]
    if sum(seconds) < MIN_SPEECH_SECONDS or not has_signatures(trained):
        return []
    measures = [(min(quality.snr_db, MAX_SNR_DB), quality.ubm_gain) for quality in qualities]
    signature = [np.r_[np.average(measures, 0, seconds), np.log(sum(seconds))]]
    for name, subsystem in trained.subsystems.items():
        features = [recording.subsystems[name] for recording in recordings]
        frames = np.vstack([item.frames for item in features if item.frames is not None])
        statistics = sum_all(item.statistics[sex] for item in features)
        signature += compute_deviations(subsystem.scorers[sex].background.ubm, frames, statistics)
    return signature


def compute_deviations(ubm: Gmm, frames: Array, statistics: Statistics) -> list[Array]:
    """Return how `frames` (T, F), with their `statistics`, deviate from `ubm`: three flat vectors.

    directions  (C F,): each Gaussian's mean offset at equal length, so that none dominates
    covariance  (F F,): the matrix logarithm of the frames' covariance, whitened by the UBM's
    residual    (F F,): the scatter around the Gaussians' means at mean variance 1, minus identity
    """
    [counts], [first] = statistics.counts, statistics.first
    mean = ubm.weights @ ubm.means
    means = ubm.means - mean
    centred = frames - mean
    scatter = centred.T @ centred
    variances = ubm.weights @ ubm.variances

    values, vectors = np.linalg.eigh(means.T * ubm.weights @ means + np.diag(variances))
    whitening = vectors / np.sqrt(values)
    values, vectors = np.linalg.eigh(whitening.T @ scatter @ whitening / len(frames))
    covariance = vectors * np.log(values + MIN_EIGENVALUE) @ vectors.T

    cross = (first * np.sqrt(ubm.variances)).T @ means
    residual = scatter - cross - cross.T - means.T * counts @ means
    residual /= np.sqrt(np.outer(variances, variances))
    residual = residual / residual.diagonal().mean() - np.eye(len(residual))

    directions = normalise_length(normalise_length(first).ravel())
    parts = directions, normalise_length(covariance.ravel()), residual.ravel()
    return [part.astype(np.float16) for part in parts]


def compare_signatures(enrolment: Signature, test: Signature, score: float) -> Array:
    """Return the classifier's input (K,) for a trial. It is symmetric in the two signatures."""
    products = [
        first.astype(np.float32) @ second.astype(np.float32)
        for first, second in zip(enrolment[1:], test[1:], strict=True)
    ]
    return np.r_[np.sort([enrolment[0], test[0]], axis=0).ravel(), np.arcsinh(products), score]


def fit_background_weights(
    impostors: Sequence[Array], targets: Sequence[Array], is_clean: Sequence[bool]
) -> tuple[float, ...]:
    """Return K weights and an offset for `is_background_match`, or () with too few trials.

    The rows are from `compare_signatures`: `impostors` that share a background and have a positive
    LLR, and accepted `targets`. `is_clean` marks the targets without added noise, which the
    offset keeps accepted.
    """
    if len(impostors) < MIN_IMPOSTORS or sum(is_clean) < MIN_CLEAN_TARGETS:
        return ()
    from scipy import optimize, special  # slow to import, and unused in verification

    inputs = np.array([*impostors, *targets])
    mean = inputs.mean(axis=0)
    std = inputs.std(axis=0) + 1e-9
    inputs = (inputs - mean) / std
    labels = np.arange(len(inputs)) < len(impostors)
    trial_weights = 0.5 / np.where(labels, len(impostors), len(targets))

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        weights = parameters[:-1]
        llrs = inputs @ weights + parameters[-1]
        loss = trial_weights @ (np.logaddexp(0, llrs) - labels * llrs)
        errors = trial_weights * (special.expit(llrs) - labels)
        gradient = np.r_[errors @ inputs + 2 * RIDGE_PENALTY * weights, errors.sum()]
        return loss + RIDGE_PENALTY * weights @ weights, gradient

    subsystem_count = (len(mean) - 2 * len(QUALITY_SIGNS) - 1) // len(DEVIATION_SIGNS)
    signs = [*2 * QUALITY_SIGNS, *subsystem_count * DEVIATION_SIGNS, 0, 0]
    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in signs]
    start = np.zeros(len(signs))
    weights = optimize.minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds).x[:-1]
    threshold = np.max(np.compress(is_clean, inputs[~labels], axis=0) @ weights) + MARGIN_NATS
    return tuple(np.r_[weights / std, -threshold - weights @ (mean / std)].tolist())


def is_background_match(weights: Sequence[float], inputs: Array) -> bool:
    """Return whether the classifier attributes a trial's score to a shared background."""
    return bool(np.r_[inputs, 1] @ weights > 0)
