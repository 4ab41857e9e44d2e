"""Audio fingerprints, which detect a background sound that occurs in two recordings.

A fingerprint holds the spectrogram's fine structure at two resolutions. That structure differs
between any two utterances, even of one speaker in one room. Two fingerprints therefore correlate at
some time lag only if the same sound occurs in both, whatever kind of sound it is.
"""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from sre.frontend.vad import VadResult
from sre.utils.arrays import Array, iter_slices
from sre.utils.jit import compile_kernel

MIN_SECONDS = 0.25
MAX_SECONDS = 60
SPEECH_MARGIN_SECONDS = 0.4
TEXTURE_HOP_SECONDS = 0.008  # a frame lasts 4 hops
TONE_HOP_SECONDS = 0.032
LOW_HZ = 125
BAND_HZ = 875
MAX_BANDS = 8
BAND_BINS = 28  # of the texture
MIN_TEXTURE_POWER = 1e-7  # of an audible bin, relative to the loudest frames
MIN_TONE_POWER = 1e-5  # relative to the mean frame
MIN_TONE_PROMINENCE = 5  # as a ratio of powers, over the bins 16 Hz away
MAX_TEXTURE_MATCH = 6.5  # in standard deviations; unrelated recordings stay below these
MAX_TONE_MATCH = 9.0
VOWEL_VARIANCE = 10  # keeps the harmonics of one vowel of equal pitch from making a match
TONE_TREND_SHAPE = 31, 63  # bins and frames
SYLLABLE_FRAMES = 63
MIN_COPY_CORRELATION = 0.9


class Fingerprint(NamedTuple):
    """Of one recording. The last two fields have one bit for each FFT bin, packed as uint8."""

    amplitudes: Array  # (T,)
    texture: Array  # (T, bins / 8): the sign of the fine structure, for noise and transients
    tones: Array  # (T / 4, bins / 2): narrow spectral peaks


def compute_fingerprint(samples: Array, rate: int, vad: VadResult) -> Fingerprint | None:
    """Return the fingerprint of the first `MAX_SECONDS` of mono `samples` at `rate` Hz.

    Frames far from the speech in `vad` are not scored, so they are treated as inaudible. Audio
    shorter than `MIN_SECONDS`, or with less than one band, has no fingerprint.
    """
    if len(samples) < MIN_SECONDS * rate or rate / 2 < LOW_HZ + BAND_HZ:
        return None
    samples = samples[: MAX_SECONDS * rate]
    powers = _compute_spectrogram(samples, rate, TEXTURE_HOP_SECONDS)
    frame_powers = powers.sum(axis=1)
    min_power = np.float32(MIN_TEXTURE_POWER * np.percentile(frame_powers, 98) + 1e-30)

    # Inaudible bins keep random bits, which correlate with no other recording.
    rng = np.random.default_rng(zlib.crc32(frame_powers.tobytes()))
    texture = rng.integers(2, size=powers.shape, dtype=bool)
    powers *= _select_frames_near_speech(vad, len(powers), TEXTURE_HOP_SECONDS)
    _set_audible_bits(powers, np.log(powers + min_power / 10), min_power, texture)
    tones = _find_tones(_compute_spectrogram(samples, rate, TONE_HOP_SECONDS))
    tones &= _select_frames_near_speech(vad, len(tones), TONE_HOP_SECONDS)
    return Fingerprint(np.sqrt(frame_powers), np.packbits(texture, 1), np.packbits(tones, 1))


def has_shared_background(enrolment: Iterable[Fingerprint], test: Fingerprint) -> bool:
    """Return whether a sound occurs behind different speech in the test and in the enrolment.

    `enrolment` holds one fingerprint for each recording. A test that is a copy of one of them
    shares the speech itself, so the result is False.
    """
    matches = [
        recording
        for recording in enrolment
        if measure_texture_match(recording.texture, test.texture) > MAX_TEXTURE_MATCH
        or measure_tone_match(recording.tones, test.tones) > MAX_TONE_MATCH
    ]
    return bool(matches) and not any(is_copy(match, test) for match in matches)


def measure_texture_match(first: Array, second: Array) -> float:
    """Return the peak of two textures' cross-correlation, in standard deviations over the lags.

    Each band is standardised separately, so that a narrowband sound is detected too.
    """
    correlations = _cross_correlate(_unpack_bits(first), _unpack_bits(second), BAND_BINS)
    # This quantile ignores a few peaks, but not the many that steady hum gives.
    deviations = np.quantile(np.abs(correlations), 0.95, axis=1, keepdims=True) / 1.96
    peaks = np.maximum(correlations / (deviations + 1e-9), 0)
    return float(np.linalg.norm(peaks, axis=0).max())


def measure_tone_match(first: Array, second: Array) -> float:
    """Return the peak of the tones' cross-correlation, in standard deviations of independent ones.

    A periodic tone correlates at most lags, so the deviation cannot be estimated from the lags.
    """
    first, second = map(_remove_tone_trends, (first, second))
    variance = first.var(axis=1) @ second.var(axis=1) * min(first.shape[1], second.shape[1])
    peak = _cross_correlate(first, second, len(first)).max()
    return float(peak / np.sqrt(variance + VOWEL_VARIANCE))


def is_copy(first: Fingerprint, second: Fingerprint) -> bool:
    """Return whether the shorter recording is a copy or an excerpt of the longer.

    The amplitude envelope follows the loudest source, so it matches only if the speech does.
    """
    shorter, longer = sorted(map(_compute_modulation, (first, second)), key=len)
    longer = np.pad(longer, len(shorter) // 2)
    products = np.correlate(longer, shorter)
    energies = np.convolve(longer**2, np.ones(len(shorter)), "valid") * (shorter @ shorter)
    return bool((products / np.sqrt(energies + 1e-30)).max() > MIN_COPY_CORRELATION)


def _compute_spectrogram(samples: Array, rate: int, hop_seconds: float) -> Array:
    """Return the powers (T, bins) of as many whole bands as `rate` allows."""
    hop = round(hop_seconds * rate)
    band_count = min(MAX_BANDS, (rate // 2 - LOW_HZ) // BAND_HZ)
    bins = slice(*(round(4 * hop_seconds * (LOW_HZ + n * BAND_HZ)) for n in (0, band_count)))
    frames = sliding_window_view(samples, 4 * hop)[::hop]
    window = np.hanning(4 * hop).astype(np.float32)
    blocks = (fft.rfft(frames[span] * window)[:, bins] for span in iter_slices(len(frames), 64))
    return np.concatenate([np.abs(block) ** 2 for block in blocks])


def _select_frames_near_speech(vad: VadResult, frame_count: int, hop_seconds: float) -> Array:
    """Return a (T, 1) mask of the frames within `SPEECH_MARGIN_SECONDS` of speech."""
    is_speech = vad.is_speech_at((np.arange(frame_count) + 2) * hop_seconds)
    size = round(2 * SPEECH_MARGIN_SECONDS / hop_seconds)
    return ndimage.maximum_filter1d(is_speech, size)[:, None]


@compile_kernel
def _set_audible_bits(powers: Array, log_powers: Array, min_power: np.float32, bits: Array) -> None:
    """Set each audible bin of `bits` (T, bins) to the sign of the fine structure.

    The difference over 3 bins removes the spectral envelope. The difference over 5 frames removes
    harmonics and tones that persist.
    """
    detail = np.zeros_like(log_powers)
    for t in range(len(powers)):
        row = log_powers[t]
        for k in range(1, len(row) - 1):
            detail[t, k] = row[k] + row[k] - row[k - 1] - row[k + 1]
    for t in range(2, len(powers) - 2):
        for k in range(1, powers.shape[1] - 1):
            neighbours = detail[t - 2, k] + detail[t - 1, k] + detail[t + 1, k] + detail[t + 2, k]
            is_audible = powers[t, k - 1] + powers[t, k] + powers[t, k + 1] > 3 * min_power
            bits[t, k] = (4 * detail[t, k] > neighbours) if is_audible else bits[t, k]


def _find_tones(powers: Array) -> Array:
    """Return which bins of `powers` (T, bins) are audible, narrow peaks, other than steady hum."""
    padded = np.pad(powers, ((0, 0), (2, 2)), "edge")
    thresholds = MIN_TONE_PROMINENCE * np.maximum(padded[:, :-4], padded[:, 4:])
    steady_powers = np.quantile(powers[:: len(powers) // 100 + 1], 0.25, axis=0)
    min_powers = np.maximum(4 * steady_powers, MIN_TONE_POWER * powers.sum(axis=1).mean())
    return powers > np.maximum(thresholds, min_powers)


def _remove_tone_trends(packed: Array) -> Array:
    """Return (bins, T) without local means, which pauses at the same times would correlate."""
    tones = _unpack_bits(packed)
    for axis, size in enumerate(TONE_TREND_SHAPE):
        tones -= ndimage.uniform_filter1d(tones, size, axis)
    return tones


def _unpack_bits(packed: Array) -> Array:
    """Return (bins, T) with each bin's mean subtracted, so that constant hum does not correlate."""
    bits = np.unpackbits(np.ascontiguousarray(packed.T), axis=0).astype(np.float32)
    return bits - bits.mean(axis=1, keepdims=True)


def _cross_correlate(first: Array, second: Array, band_bins: int) -> Array:
    """Return (bands, lags): the circular cross-correlations of (bins, T), summed in each band."""
    size = fft.next_fast_len(max(first.shape[1], second.shape[1]), real=True)
    products = fft.rfft(first, size) * fft.rfft(second, size).conj()
    products = products[: len(products) // band_bins * band_bins]
    return fft.irfft(products.reshape(-1, band_bins, products.shape[1]).sum(axis=1), size)


def _compute_modulation(fingerprint: Fingerprint) -> Array:
    amplitudes = fingerprint.amplitudes.astype(float)
    return amplitudes - ndimage.uniform_filter1d(amplitudes, SYLLABLE_FRAMES)
