"""Energy-based frame selection, applied after voice activity detection (VAD)."""

from typing import Literal

import numpy as np

from sre.utils.arrays import Array

Detector = Literal["none", "percentile", "gmm"]

LOG_POWER_PER_DB = np.log(10) / 10
SILENCE_LOG_POWER = -85 * LOG_POWER_PER_DB  # of full scale; a step or two of 16-bit audio
MAX_LOW_ENERGY_FRACTION = 0.12
MIN_FRAMES = 10  # a recording with fewer speech frames is treated as having no speech


def select_speech_frames(
    log_powers: Array, vad_mask: Array, detector: Detector, range_db: float
) -> Array:
    """Return a mask (T,) of the frames to use, from their `log_powers` (T,) and `vad_mask` (T,).

    The percentile detector's threshold is `range_db` below the 98th percentile.
    """
    audible = log_powers > SILENCE_LOG_POWER
    speech = audible & vad_mask
    if speech.sum() < MIN_FRAMES:
        return np.zeros_like(speech)
    if detector == "none":
        return np.ones_like(speech)
    # Exclude non-speech frames above the median speech power, which would raise the threshold.
    candidates = audible & (vad_mask | (log_powers < np.median(log_powers[speech])))
    if detector == "percentile":
        peak = np.percentile(log_powers[candidates | ~audible], 98)
        threshold = peak - range_db * LOG_POWER_PER_DB
    else:
        threshold = _estimate_gmm_threshold(log_powers[candidates])
    selected = candidates & (log_powers >= threshold)
    # If few non-speech frames pass the threshold, they are breaths and weak phones, which help.
    is_clean = np.sum(selected & ~vad_mask) <= MAX_LOW_ENERGY_FRACTION * selected.sum()
    return selected if is_clean else selected & vad_mask


def _estimate_gmm_threshold(log_powers: Array, iterations: int = 10) -> float:
    """Fit three Gaussians. The threshold passes the top one's weight and half the middle one's.

    They model silence, weak speech and strong speech. This suits calls, where each side is silent
    half the time. On read speech it drops too many frames.
    """
    std = log_powers.std() + 1e-6
    values = (log_powers - log_powers.mean()) / std
    weights = np.full(3, 1 / 3)
    means = np.array([-1.0, 0, 1])
    variances = np.full(3, 0.5)
    for _ in range(iterations):
        distances = (values - means[:, None]) ** 2 / variances[:, None]  # (3, T)
        log_posteriors = np.log(weights / np.sqrt(variances))[:, None] - 0.5 * distances
        posteriors = np.exp(log_posteriors - log_posteriors.max(axis=0))
        posteriors /= posteriors.sum(axis=0)
        counts = posteriors.sum(axis=1) + 1e-9
        weights = counts / len(values)
        means = posteriors @ values / counts
        variances = np.maximum(posteriors @ values**2 / counts - means**2, 0.01)
    _, middle_weight, top_weight = weights[np.argsort(means)]
    return float(np.quantile(log_powers, max(0, 1 - top_weight - middle_weight / 2)))
