"""The spectral profile of hum, stationary noise and empty bands in a recording's speech.

Two recordings with the same profile score like one speaker. White noise has a near-zero profile.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from sre.frontend.vad import HOP_SECONDS, VadResult
from sre.utils.arrays import Array

BAND_COUNT = 48
KNEE_HZ = 1500  # the bands have equal widths below this frequency, and widen above it
MAX_FRAMES = 600
RELATIVE_POWER_FLOOR = 1e-3  # of the speech's mean power in a band
EMPTY_BAND_POWER_RATIO = 10**-5.5  # of the speech's typical power in a band
TREND_COEFFICIENT_COUNT = 2  # DCT coefficients for the level and tilt, which any noise has
HUM_HOP_SECONDS = 0.125  # frames twice as long resolve the harmonics of mains hum
HUM_WEIGHT = 0.4
EMPTY_BAND_WEIGHT = 0.34
NOISE_PROFILE_SIZE = 3 * BAND_COUNT - TREND_COEFFICIENT_COUNT


def compute_noise_profile(
    samples: Array, rate: int, vad: VadResult, band: tuple[float, float]
) -> Array:
    """Return the profile (NOISE_PROFILE_SIZE,). A dot product is a mean similarity over `band`.

    Its three parts are the detrended noise fraction of the speech frames' power, that fraction
    where the noise is tonal, and an indicator of empty bands. `band` is in Hz.
    """
    hop = round(HOP_SECONDS * rate)
    windows = sliding_window_view(samples, 2 * hop)[::hop]
    filters = _build_filterbank(2 * hop, rate, band)
    speech = _compute_power_spectra(windows, np.flatnonzero(vad.speech_mask)) @ filters
    if vad.pause_mask.any():
        pause_powers = _compute_power_spectra(windows, np.flatnonzero(vad.pause_mask))
        noise = _compute_percentile(pause_powers @ filters, 50)
    else:
        noise = 2 * _compute_percentile(speech, 5)
    fractions = np.minimum(noise / (speech + RELATIVE_POWER_FLOOR * speech.mean()), 1).mean(axis=0)
    levels = _compute_percentile(speech, 50) / filters.sum(axis=0)
    parts = (
        fft.dct(fractions, norm="ortho")[TREND_COEFFICIENT_COUNT:],
        HUM_WEIGHT * fractions * _compute_tonal_fraction(samples, rate, band),
        EMPTY_BAND_WEIGHT / (1 + (levels / (EMPTY_BAND_POWER_RATIO * levels.mean())) ** 2),
    )
    return np.concatenate(parts) / np.sqrt(BAND_COUNT)


def _compute_tonal_fraction(samples: Array, rate: int, band: tuple[float, float]) -> Array:
    """Return the fraction (BAND_COUNT,) of the stationary power in narrow spectral lines."""
    hop = round(HUM_HOP_SECONDS * rate)
    if len(samples) < 16 * hop:
        return np.zeros(BAND_COUNT)
    windows = sliding_window_view(samples, 2 * hop)[::hop]
    filters = _build_filterbank(2 * hop, rate, band)
    powers = _compute_power_spectra(windows, np.arange(len(windows)))
    stationary = _compute_percentile(powers, 20) + 1e-20
    lines = np.maximum(stationary - 4 * ndimage.median_filter(stationary, 25), 0)
    return lines @ filters / (stationary @ filters)


def _compute_percentile(values: Array, percent: float) -> Array:
    """Return np.percentile(values, percent, axis=0), faster, since NumPy sorts with SIMD."""
    rows = np.sort(values, axis=0)
    index, fraction = divmod((len(rows) - 1) * percent / 100, 1)
    lower, upper = rows.take([int(index), int(index) + 1], axis=0, mode="clip")
    return lower + fraction * (upper - lower)


def _compute_power_spectra(windows: Array, rows: Array) -> Array:
    frames = windows[rows[:: len(rows) // MAX_FRAMES + 1]]
    return np.abs(fft.rfft(frames * np.hanning(frames.shape[1]).astype(np.float32))) ** 2


@cache
def _build_filterbank(size: int, rate: int, band: tuple[float, float]) -> Array:
    """Return overlapping triangular filters (bins, BAND_COUNT)."""
    positions = np.log1p(fft.rfftfreq(size, 1 / rate) / KNEE_HZ)
    low, high = np.log1p(np.divide(band, KNEE_HZ))
    centres, spacing = np.linspace(low, high, BAND_COUNT, retstep=True)
    return np.maximum(0, 1 - np.abs(positions[:, None] - centres) / (1.5 * spacing)).astype(
        np.float32
    )
