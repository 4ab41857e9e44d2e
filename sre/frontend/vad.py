"""Voice activity detection (VAD) that rejects pauses, noise, tones and music.

Energy is not sufficient, since noise or a ring tone may be louder than the speech. A frame must
exceed the stationary background, and its context must have the spectral dynamics of speech.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from sre.utils.arrays import Array, iter_slices, normalise_length
from sre.utils.jit import compile_kernel

HOP_SECONDS = 0.016  # frames are twice as long, so an FFT bin is 31.25 Hz.
BAND_EDGES = np.array([4, 10, 16, 22, 29, 37, 46, 56, 68, 82, 98, 116])  # bins: 125 to 3,625 Hz
CHUNK_FRAMES = 10_000  # analysed at once, to bound memory use

STATIONARY_SECONDS = 0.6  # a level that lasts this long is background
MIN_SYLLABLE_SNR_DB = 7  # of a syllable over the background, in its three clearest bands
MIN_SYLLABLE_SECONDS = 0.08
MAX_FRICATIVE_SECONDS = 0.25
BROADBAND_BIN_COUNT = 50  # bins that a fricative or a burst of noise fills
FAR_FIELD_MARGIN_DB = 18  # syllables this far below the speaker's level are from other speakers
BABBLE_MARGIN_DB = 6
MIN_TOTAL_PAUSE_SECONDS = 0.3  # needed to estimate the background
HANGOVER_SECONDS = 0.05  # added on each side of a syllable, for its weak consonants

PHRASE_SECONDS = 2.0  # of syllables that are classified together

# Limits for speech, interpolated between the durations of one word and of several words.
DURATION_KNOTS_SECONDS = 0.4, 1.2
MAX_TONALITY = 0.45, 0.33
MAX_STATIONARY_FRACTION = 0.6, 0.3
MAX_PURE_TONE_FRACTION = 0.45, 0.3
MIN_SPECTRAL_VARIANCE = 0.025, 0.08


@dataclass(frozen=True)
class VadResult:
    speech_mask: Array  # (N,) bool, a frame every `HOP_SECONDS` seconds
    snr_db: float  # of the speech over its background, as a mean over the bands; NaN with no speech
    hop_seconds: float = HOP_SECONDS  # rounded to a whole number of samples

    @property
    def pause_mask(self) -> Array:
        """The frames (N,) next to speech, to estimate the background. All false if too few."""
        return _find_pauses(self.speech_mask)

    def is_speech_at(self, seconds: Array) -> Array:
        """Return whether there is speech at each of the times `seconds`."""
        indices = np.rint(seconds / self.hop_seconds).astype(int) - 1
        return self.speech_mask.take(indices, mode="clip")


def detect_voice_activity(samples: Array, rate: int) -> VadResult:
    """Return the speech mask and SNR of mono `samples` at `rate` Hz."""
    hop = round(HOP_SECONDS * rate)
    count = len(samples) // hop - 1
    if count < _to_frame_count(MIN_SYLLABLE_SECONDS):
        return VadResult(np.zeros(1, bool), np.nan)
    even_size = int(np.ceil(count / np.ceil(count / CHUNK_FRAMES)))
    windows = sliding_window_view(samples.astype(np.float32, copy=False), 2 * hop)[::hop]
    spans = iter_slices(count, even_size)
    chunks = [_classify_frames(_compute_spectra(windows[span])) for span in spans]
    speech = np.concatenate([mask for mask, _ in chunks])
    speech = _compute_sliding_max(speech, 2 * HANGOVER_SECONDS)
    snrs = [snr for mask, snr in chunks if mask.any()]
    return VadResult(speech, float(np.median(snrs)) if snrs else np.nan, hop / rate)


def _compute_spectra(windows: Array) -> Array:
    """Return the complex spectra (N, K) of `windows`, up to the last band edge."""
    hann = np.hanning(windows.shape[1]).astype(np.float32)
    spans = iter_slices(len(windows), 128)  # sized for the CPU cache
    return np.concatenate([fft.rfft(windows[span] * hann)[:, : BAND_EDGES[-1]] for span in spans])


def _classify_frames(spectrum: Array) -> tuple[Array, float]:
    """Return the speech mask (N,) and the SNR in dB."""
    edges = BAND_EDGES[spectrum.shape[1] >= BAND_EDGES]
    powers = np.square(np.abs(spectrum[:, : edges[-1]]))  # (N, K)
    unsmoothed = np.add.reduceat(powers, edges[:-1], axis=1) + np.float32(1e-10)  # (N, B)
    padded = np.pad(unsmoothed, ((1, 1), (0, 0)), "edge")
    bands = (padded[:-2] + unsmoothed + padded[2:]) / 3
    background = _remove_short_peaks(bands, STATIONARY_SECONDS)
    peak_snrs = 10 * np.log10(np.sort(bands / background, axis=1)[:, -3:]).mean(axis=1)
    speech = _remove_short_peaks(peak_snrs > MIN_SYLLABLE_SNR_DB, MIN_SYLLABLE_SECONDS)

    tonality, width = _measure_tonality_and_width(spectrum, powers, edges, background, speech)
    speech &= ~_remove_short_peaks(width > BROADBAND_BIN_COUNT, MAX_FRICATIVE_SECONDS)
    if speech.any():
        # Tones and notes have constant pitch and timbre, unlike speech. Sirens and dial tones have
        # too few partials. Wind, clicks and pulsing hum vary only in level.
        emphasis = np.minimum(np.arange(edges[-1], dtype=np.float32), 64) ** 2  # pre-emphasis
        emphasised = powers * emphasis
        shapes = normalise_length(np.sqrt(np.maximum(bands - 2 * background, 1e-12)))
        # A note's envelope is constant for 130 ms. Unlike a whisper, it also has stable partials.
        is_sustained = _is_stationary(np.add.reduceat(emphasised, edges[:-1], axis=1), 8, 0.975)
        is_sustained &= _is_stationary(powers, 2, 0.93)
        is_pure = _is_pure_tone(emphasised)
        measures = (measure[speech] for measure in (tonality, is_sustained, is_pure, shapes))
        speech[speech] = _is_speech_like(*measures, frame_count=len(speech))
    if not speech.any():
        return speech, np.nan

    speech &= _is_foreground(bands.sum(axis=1), speech)
    if not speech.any():
        return speech, np.nan
    pauses = _find_pauses(_compute_sliding_max(speech, 2 * HANGOVER_SECONDS))
    noise = bands[pauses] if pauses.any() else _remove_short_peaks(bands, PHRASE_SECONDS)[speech]
    return speech, float(np.mean(10 * np.log10(bands[speech].mean(0) / np.median(noise, axis=0))))


def _is_foreground(levels: Array, speech: Array) -> Array:
    """Reject far-field speech (much quieter than the speaker) and babble (quieter, no pauses)."""
    speaker_level = np.percentile(levels[speech], 90)
    peaks = _compute_sliding_max(levels, PHRASE_SECONDS)
    troughs = _compute_sliding_extremum(np.minimum, levels, PHRASE_SECONDS)
    far_field_ratio = _to_power_ratio(FAR_FIELD_MARGIN_DB)
    # The more attenuated the babble, the more it may fluctuate.
    attenuation = speaker_level / _to_power_ratio(BABBLE_MARGIN_DB) / peaks
    babble = (attenuation > 1) & (peaks < troughs * far_field_ratio * attenuation)
    local_peaks = _compute_sliding_max(levels * speech, STATIONARY_SECONDS)
    near = local_peaks >= speaker_level / far_field_ratio
    return near & ~_compute_sliding_max(babble, PHRASE_SECONDS)


def _find_pauses(speech: Array) -> Array:
    pauses = _compute_sliding_max(speech, STATIONARY_SECONDS) & ~speech
    return pauses & (pauses.sum() >= _to_frame_count(MIN_TOTAL_PAUSE_SECONDS))


def _to_power_ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)


def _is_speech_like(
    tonality: Array, is_sustained: Array, is_pure: Array, shapes: Array, *, frame_count: int
) -> Array:
    """Classify each phrase of the candidate frames. `frame_count` includes the other frames."""
    size = min(_to_frame_count(PHRASE_SECONDS), len(shapes))
    # The looser single-word limits do not apply to a few isolated frames of a long recording.
    seconds = max(len(shapes), frame_count / 2) * HOP_SECONDS
    max_tonality = np.interp(seconds, DURATION_KNOTS_SECONDS, MAX_TONALITY)
    max_stationary = np.interp(seconds, DURATION_KNOTS_SECONDS, MAX_STATIONARY_FRACTION)
    max_pure = np.interp(seconds, DURATION_KNOTS_SECONDS, MAX_PURE_TONE_FRACTION)
    min_variance = np.interp(seconds, DURATION_KNOTS_SECONDS, MIN_SPECTRAL_VARIANCE)

    def compute_phrase_means(values: Array) -> Array:
        sums = np.cumsum(np.insert(values, 0, 0, axis=0), axis=0, dtype=float)
        return (sums[size:] - sums[:-size]) / size

    is_rejected = (
        (compute_phrase_means(tonality) > max_tonality)
        | (compute_phrase_means(is_sustained) > max_stationary)
        | (compute_phrase_means(is_pure) > max_pure)
        | (1 - np.sum(compute_phrase_means(shapes) ** 2, axis=1) < min_variance)
    )
    return np.convolve(is_rejected, np.ones(size)) == 0  # in no rejected phrase


def _is_stationary(powers: Array, lag: int, min_cosine: float) -> Array:
    """Mask the frames whose spectral shape matches that `lag` frames earlier or later."""
    amplitudes = np.sqrt(powers)
    is_stationary = np.zeros(len(powers), bool)
    lengths = np.sqrt(np.einsum("tk->t", powers))
    products = np.einsum("tk,tk->t", amplitudes[lag:], amplitudes[:-lag])
    is_similar = products > min_cosine * lengths[lag:] * lengths[:-lag]
    is_stationary[lag:] |= is_similar
    is_stationary[:-lag] |= is_similar
    return is_stationary


def _is_pure_tone(powers: Array) -> Array:
    """Mask the frames near a local power peak with nearly all power in two or three partials."""
    totals = powers.sum(axis=1)
    is_pure = totals > _compute_sliding_max(totals, 0.24) / 2
    top_powers = np.sort(powers[is_pure], axis=1)[:, -10:].sum(axis=1)
    is_pure[is_pure] = top_powers > 0.95 * totals[is_pure]
    return is_pure


@compile_kernel
def _measure_tonality_and_width(
    spectrum: Array, powers: Array, edges: Array, background: Array, frame_mask: Array
) -> tuple[Array, Array]:
    """Return two measures (N,) for `frame_mask`, from the amplitudes a above the background.

    tonality  the mean of cos(φ[t + 2] − 2 φ[t] + φ[t − 2]), weighted by a: 1 for steady partials
    width     (Σ a)² / Σ a²: the number of bins that the signal occupies
    """
    tonality = np.zeros(len(spectrum))
    width = np.zeros(len(spectrum))
    noise = np.full(edges[-1], np.float32(1e38))
    for t in range(2, len(spectrum) - 2):
        if not frame_mask[t]:
            continue
        for band in range(len(edges) - 1):
            low, high = edges[band], edges[band + 1]
            noise[low:high] = 4 * background[t, band] / (high - low)
        amplitude_sum = 1e-12
        power = 1e-24
        cosine_sum = 0.0
        for k in range(len(noise)):  # with no branch, so that it compiles to SIMD
            excess = max(powers[t, k] - noise[k], 0.0)
            middle = np.complex128(spectrum[t, k]).conjugate()
            phasor = spectrum[t - 2, k] * middle * middle * spectrum[t + 2, k]
            amplitude_sum += np.sqrt(excess)
            power += excess
            cosine_sum += phasor.real * np.sqrt(excess / (phasor.real**2 + phasor.imag**2 + 1e-99))
        tonality[t] = cosine_sum / amplitude_sum
        width[t] = amplitude_sum**2 / power
    return tonality, width


def _to_frame_count(seconds: float) -> int:
    return round(seconds / HOP_SECONDS)


def _remove_short_peaks(values: Array, seconds: float) -> Array:
    """Return the morphological opening of `values` (N, …) with a window of `seconds`."""
    return _compute_sliding_max(_compute_sliding_extremum(np.minimum, values, seconds), seconds)


def _compute_sliding_max(values: Array, seconds: float) -> Array:
    return _compute_sliding_extremum(np.maximum, values, seconds)


def _compute_sliding_extremum(reduce_pair: np.ufunc, values: Array, seconds: float) -> Array:
    """Return the minimum or maximum over `seconds` around each frame, by window doubling."""
    size = _to_frame_count(seconds) | 1
    window_size = 1
    values = values.take(np.arange(-(size // 2), len(values) + size // 2), axis=0, mode="clip")
    while window_size < size:
        step = min(window_size, size - window_size)
        values = reduce_pair(values[:-step], values[step:])
        window_size += step
    return values
