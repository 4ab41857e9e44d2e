"""Reverberation with a simulated or recorded room impulse response (RIR)."""

import numpy as np
from scipy import fft

from sre.utils.arrays import Array


def generate_rir(
    rate: int, rt60: float, direct_db: float | None, rng: np.random.Generator
) -> Array:
    """Return an RIR: the direct path and a noise tail that decays by 60 dB in `rt60` seconds.

    `direct_db` is the direct-to-reverberant ratio. If it is None, it is drawn at random.
    """
    length = max(2, int(rate * rt60))
    rir = rng.standard_normal(length) * np.geomspace(1, 1e-3, length)
    direct_db = rng.uniform(3, 25) if direct_db is None else direct_db
    rir *= 10 ** (-direct_db / 20) / np.linalg.norm(rir)
    rir[0] = 1
    return rir.astype(np.float32)


def reverberate(samples: Array, rir: Array) -> Array:
    """Return `samples` convolved with `rir`, at their original length and level."""
    return invert_spectrum(*compute_reverberant_spectrum(samples, rir), samples)


def compute_reverberant_spectrum(samples: Array, rir: Array) -> tuple[Array, int]:
    """Return the real FFT of `samples` convolved with `rir`, and the FFT size."""
    fft_size = fft.next_fast_len(len(samples) + len(rir), real=True)
    return fft.rfft(samples, fft_size) * fft.rfft(rir, fft_size), fft_size


def invert_spectrum(spectrum: Array, fft_size: int, reference: Array) -> Array:
    """Return the waveform of `spectrum` with the length and level of the waveform `reference`."""
    samples = fft.irfft(spectrum, fft_size)[: len(reference)]
    return samples * (np.linalg.norm(reference) / max(np.linalg.norm(samples), np.float32(1e-20)))
