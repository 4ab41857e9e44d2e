"""Speech-like audio from a source-filter model: glottal pulses and noise through formants."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from sre.augmentation.channel import simulate_channel
from sre.utils.arrays import Array
from sre.utils.jit import compile_kernel

RATE = 8000
HOP_SAMPLES = 80
SESSION_VARIABILITY = 0.3  # relative to the between-speaker standard deviation
# Formants in Hz, and the voiced fraction of the excitation, for a small phone inventory.
FORMANTS = np.array(
    [
        [280, 2250, 2950, 3600],
        [400, 1950, 2550, 3550],
        [550, 1800, 2500, 3500],
        [680, 1650, 2400, 3450],
        [720, 1100, 2500, 3400],
        [570, 850, 2400, 3350],
        [440, 1050, 2250, 3300],
        [310, 870, 2250, 3300],
        [490, 1350, 1700, 3300],
        [260, 1200, 2300, 3200],
        [900, 1900, 2700, 3500],
        [1200, 2300, 3100, 3700],
    ]
)
VOICING = np.array([1.0] * 10 + [0.1] * 2)


@dataclass(frozen=True)
class SyntheticVoice:
    pitch: float  # Hz
    formants: Array  # (phones, 4) in Hz
    bandwidths: Array  # (4,) in Hz
    aspiration_level: float

    @classmethod
    def from_rng(cls, sex: str, rng: np.random.Generator) -> "SyntheticVoice":
        pitch, tract = (115, 0.96) if sex == "m" else (205, 1.08)
        average = cls(pitch, FORMANTS * tract, np.array([90, 120, 170, 220]), 0.1)
        return average.perturb(1, rng)

    def perturb(self, amount: float, rng: np.random.Generator) -> "SyntheticVoice":
        """Return a random variant: a new speaker if `amount` is 1, a new session if it is small."""

        def draw_factor(std: float, shape: tuple[int, ...] = ()) -> Array:
            return np.exp(amount * std * rng.standard_normal(shape))

        return SyntheticVoice(
            float(self.pitch * draw_factor(0.13)),
            self.formants * draw_factor(0.03) * draw_factor(0.04, FORMANTS.shape),
            self.bandwidths * draw_factor(0.2, (4,)),
            float(self.aspiration_level * draw_factor(0.4)),
        )

    def simulate_session(self, seconds: float, rng: np.random.Generator) -> Array:
        """Return `seconds` of speech at RATE, with session variability and a random channel."""
        speech = self.perturb(SESSION_VARIABILITY, rng).synthesise_speech(seconds, rng)
        return simulate_channel(speech, RATE, rng).clip(-1, 1)

    def synthesise_speech(self, seconds: float, rng: np.random.Generator) -> Array:
        """Return `seconds` of clean speech at RATE."""
        frame_count = int(seconds * RATE / HOP_SAMPLES)
        # Each phone is constant and then interpolated to the next. Some phones are pauses.
        ends = np.cumsum(rng.uniform(6, 16, frame_count))
        phones = rng.integers(len(FORMANTS), size=frame_count)
        knots = np.column_stack([ends - 5, ends - 1]).ravel()

        def interpolate(values: Array) -> Array:
            return np.interp(np.arange(frame_count), knots, np.repeat(values, 2))[:, None]

        targets = self.formants[phones] * np.exp(0.04 * rng.standard_normal((frame_count, 4)))
        gains = interpolate(rng.uniform(0.4, 1, frame_count) * (rng.random(frame_count) > 0.15))
        formants = np.hstack([interpolate(column) for column in targets.T])
        tract = _compute_tract_responses(gains[:, 0], formants, self.bandwidths)
        pitch = interpolate(self.pitch * np.exp(0.08 * rng.standard_normal(frame_count)))
        cycles = np.cumsum(np.repeat(pitch, HOP_SAMPLES)) / RATE
        voicing = interpolate(VOICING[phones])
        source = rng.standard_normal((frame_count, HOP_SAMPLES))
        source *= self.aspiration_level + 0.3 * (1 - voicing)
        pulses = np.flatnonzero(np.diff(cycles.astype(int), prepend=0))
        source.flat[pulses] += 6 * voicing[pulses // HOP_SAMPLES, 0]
        return _filter_overlap_add(source.astype(np.float32).ravel(), tract)


@compile_kernel
def _compute_tract_responses(gains: Array, formants: Array, bandwidths: Array) -> Array:
    """Return gain Σ_k 1 / k / (1 + 2j (f − formant_k) / bandwidth_k) at the FFT bins f, (T, K)."""
    frequencies = np.linspace(0, RATE / 2, HOP_SAMPLES + 1).astype(np.float32)
    responses = np.zeros((len(gains), len(frequencies)), np.complex64)
    for t in range(len(gains)):
        for k in range(len(bandwidths)):
            gain, formant = np.float32(gains[t] / (k + 1)), np.float32(formants[t, k])
            scale = np.float32(2 / bandwidths[k])
            for i in range(len(frequencies)):
                detuning = (frequencies[i] - formant) * scale
                real = gain / (np.float32(1) + detuning * detuning)
                responses[t, i] += complex(real, -real * detuning)
    return responses


def _filter_overlap_add(source: Array, responses: Array) -> Array:
    """Filter with one frequency response for each hop, and scale to an RMS of 0.05."""
    frames = np.lib.stride_tricks.sliding_window_view(
        np.pad(source, (0, HOP_SAMPLES)), 2 * HOP_SAMPLES
    )[::HOP_SAMPLES]
    window = np.sin(np.pi * np.arange(2 * HOP_SAMPLES, dtype=np.float32) / (2 * HOP_SAMPLES))
    filtered = fft.irfft(fft.rfft(frames * window) * responses) * window
    samples = (filtered[1:, :HOP_SAMPLES] + filtered[:-1, HOP_SAMPLES:]).ravel()
    return samples * (0.05 / samples.std())
