"""Non-speech sounds for the benchmarks and the tests."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import fft, signal

RATE = 16_000


def generate_coloured_noise(exponent, times, rng):
    hertz = np.maximum(fft.rfftfreq(len(times), 1 / RATE), 20)
    return fft.irfft(fft.rfft(rng.normal(size=len(times))) / hertz ** (exponent / 2), len(times))


def sum_harmonics(pitch, amplitudes):
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    return sum(
        amplitude * np.sin(number * phase) for number, amplitude in enumerate(amplitudes, start=1)
    )


def generate_hum(harmonic_count, times, rng):
    return sum_harmonics(
        np.full(len(times), rng.choice([50, 60])), 1 / np.arange(1, harmonic_count + 1)
    )


def generate_melody(harmonic_count, vibrato, decay, times, rng):
    starts = np.r_[0, np.cumsum(rng.uniform(0.12, 0.5, len(times) // 1000 + 1))]
    notes = np.searchsorted(starts, times, "right") - 1
    pitch = 150 * 2 ** (rng.integers(20, size=len(starts))[notes] / 12)
    pitch = pitch * (1 + vibrato * np.sin(2 * np.pi * 5.5 * times))
    timbre = rng.uniform(0.4, 1, harmonic_count) / np.arange(1, harmonic_count + 1)
    return sum_harmonics(pitch, timbre) * np.exp(-decay * (times - starts[notes]))


def generate_dtmf(times, rng):
    keys = (times / 0.15).astype(int)
    rows = [697, 770, 852, 941], [1209, 1336, 1477]
    tones = sum(sum_harmonics(rng.choice(row, keys[-1] + 1)[keys], [1]) for row in rows)
    return tones * (times % 0.15 < 0.08)


def generate_clicks(times, rng):
    click = rng.normal(size=1600) * np.exp(-np.arange(1600) / rng.uniform(50, 400))
    return signal.fftconvolve(rng.random(len(times)) < 6 / RATE, click)[: len(times)]


KINDS: dict[str, Callable[..., np.ndarray]] = {
    "hiss": partial(generate_coloured_noise, 0),
    "rumble": partial(generate_coloured_noise, 2),
    "gusts": lambda t, rng: (
        generate_coloured_noise(1, t, rng) * (1 + 0.95 * np.sin(rng.uniform(10, 40) * t))
    ),
    "clicks": generate_clicks,
    "hum": partial(generate_hum, 6),
    "buzz": partial(generate_hum, 60),
    "whine": lambda t, _: signal.sawtooth(200 * np.pi * t),
    "ring tone": lambda t, _: (np.sin(880 * np.pi * t) + np.sin(960 * np.pi * t)) * (t % 1 < 0.4),
    "dialling": generate_dtmf,
    "sweep": lambda t, rng: sum_harmonics(200 + 3000 * (t * rng.uniform(0.2, 2) % 1), [1]),
    "whistling": partial(generate_melody, 1, 0, 0),
    "melody": partial(generate_melody, 8, 0, 5),
    "violin": partial(generate_melody, 10, 0.02, 0),
}


def make(kind, seconds, rng):
    """Return `seconds` of the sound `kind` at `RATE`, at about the level of recorded speech."""
    sound = KINDS[kind](np.arange(round(seconds * RATE)) / RATE, rng)
    return (0.05 * sound / sound.std()).astype(np.float32)
