"""Simulated channels: a random room, microphone and noise, and a transmission line."""

from functools import lru_cache

import numpy as np

from sre.augmentation.codec import apply_codec
from sre.augmentation.noise import add_noise, generate_noise
from sre.augmentation.reverb import compute_reverberant_spectrum, generate_rir, invert_spectrum
from sre.frontend.bandwidth import apply_band_pass, detect_bandwidth
from sre.utils.arrays import Array


def simulate_channel(samples: Array, rate: int, rng: np.random.Generator) -> Array:
    """Return `samples` through a random linear channel with coloured noise, at the same level."""
    if not samples.any():
        return samples
    rir = generate_rir(rate, rng.uniform(0.05, 0.5), None, rng)
    speech, fft_size = compute_reverberant_spectrum(samples, rir)
    frequencies = np.arange(len(speech), dtype=np.float32) * (rate / fft_size)
    mels = np.log(1 + frequencies / 700)
    speech *= _draw_spectral_gains(mels, rng) * _draw_band_pass_gains(frequencies, rng)
    noise = rng.standard_normal(2 * len(speech), np.float32).view(np.complex64)
    noise *= _draw_spectral_gains(mels, rng) * (1 + frequencies / 300) ** -rng.uniform(0, 1)
    level_ratio = np.linalg.norm(speech) / np.linalg.norm(noise)
    spectrum = add_noise(speech, noise, level_ratio, snr_db=rng.uniform(12, 40))
    return invert_spectrum(spectrum, fft_size, samples)


def simulate_line(
    samples: Array, rate: int, band: tuple[float, float] | None, codec: str | None
) -> Array:
    """Return `samples` filtered to `band` (Hz), scaled into [-1, 1] and coded as `name@kbit/s`."""
    if band:
        samples = apply_band_pass(samples, rate, *band)
    samples = samples / np.abs(samples).max(initial=1)
    if codec:
        name, kilobits = codec.split("@")
        samples = apply_codec(samples, rate, name, int(kilobits))
    return samples


@lru_cache(64)
def measure_line_bandwidth(rate: int, band: tuple[float, float] | None, codec: str | None) -> float:
    """Return `detect_bandwidth` of 5 s of pink noise bursts after `simulate_line`, in Hz."""
    noise = generate_noise(5 * rate, rate, 1, np.random.default_rng(0))
    envelope = np.maximum(np.sin(2 * np.pi * 3 * np.arange(len(noise)) / rate), 0.01)
    probe = (0.1 * noise * envelope).astype(np.float32)
    return detect_bandwidth(simulate_line(probe, rate, band, codec), rate)


def _draw_band_pass_gains(frequencies: Array, rng: np.random.Generator) -> Array:
    """The band edges range from narrowband to effectively full-band."""
    low_hz, high_hz = np.exp(rng.uniform(np.log([20, 3400]), np.log([300, 14_000]))).tolist()
    low_ratio = np.square(low_hz / (frequencies + 1))
    high_ratio = np.minimum(frequencies / high_hz, 30)  # prevents overflow
    return 1 / np.sqrt((1 + np.square(low_ratio)) * (1 + high_ratio ** rng.uniform(4, 24)))


def _draw_spectral_gains(mels: Array, rng: np.random.Generator) -> Array:
    """The gains are smooth on the mel scale, with a standard deviation of 5 dB."""
    knots = np.linspace(0, mels[-1], 10)
    gains = 10 ** (rng.normal(0, 5, len(knots)) / 20)
    return np.interp(mels, knots, gains).astype(np.float32)
