"""Random non-stationary sounds: repeated clicks, noise bursts and harmonic calls."""

import numpy as np
from scipy import fft

from sre.utils.arrays import Array

FILTER_KNEE_HZ = 500  # the filter's knots are evenly spaced below it, and logarithmically above


def generate_sound_events(length: int, rate: int, seed: int, rng: np.random.Generator) -> Array:
    """Return `length` samples of unit power from one or two sound sources.

    `seed` determines the sources' pitch, timbre and event rate. `rng` draws the events, so two
    calls with one `seed` sound alike and share no waveform.
    """
    source_rng = np.random.default_rng(seed)
    sound = _generate_source(length, rate, source_rng, rng)
    if source_rng.random() < 0.5:
        gain = draw_log_uniform(0.1, 1, source_rng)
        sound += gain * _generate_source(length, rate, source_rng, rng)
    return (sound / sound.std()).astype(np.float32)


def draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _generate_source(
    length: int, rate: int, source_rng: np.random.Generator, rng: np.random.Generator
) -> Array:
    """Return one source's events over a noise floor, through a random filter, at unit power."""
    event_seconds = draw_log_uniform(0.02, 1.5, source_rng)
    duty_cycle = draw_log_uniform(0.15, 1.5, source_rng)
    is_harmonic = source_rng.random() < 0.5
    pitch_hz = draw_log_uniform(150, rate / 4, source_rng)
    contour = source_rng.normal(0, draw_log_uniform(0.02, 0.3, source_rng), 4)  # of the log pitch
    jitter = draw_log_uniform(0.001, 0.1, source_rng)
    attack_fraction = draw_log_uniform(0.005, 0.5, source_rng)
    decay = source_rng.uniform(0, 8)

    sound = np.zeros(length)
    for start in rng.integers(length, size=int(duty_cycle * length / rate / event_seconds) + 1):
        times = np.linspace(0, 1, int(event_seconds * rate * draw_log_uniform(0.67, 1.5, rng)))
        event = rng.normal(size=len(times))
        if is_harmonic:
            deviations = rng.normal(rng.normal(0, 0.04), jitter, len(times) // 40 + 2)
            log_ratios = _interpolate_knots(contour, times) + _interpolate_knots(deviations, times)
            event = 0.03 * event + _sum_harmonics(pitch_hz / rate * np.exp(log_ratios))
        event *= np.minimum(np.minimum(times / attack_fraction, 10 * (1 - times)), 1)
        event *= np.exp(rng.normal(0, 0.4) - decay * times)
        np.add.at(sound, (start + np.arange(len(event))) % length, event)
    sound += rng.normal(0, sound.std() * draw_log_uniform(0.003, 0.3, source_rng), length)

    positions = np.log1p(fft.rfftfreq(length, 1 / rate) / FILTER_KNEE_HZ)
    gains_db = np.zeros(len(positions))
    for count, std_db in (5, 12), (24, source_rng.uniform(0, 8)), (100, source_rng.uniform(0, 6)):
        knots = source_rng.normal(0, std_db, count)
        gains_db += _interpolate_knots(knots, positions / positions[-1])
    sound = fft.irfft(fft.rfft(sound) * 10 ** (gains_db / 20), length)
    return sound / sound.std()


def _interpolate_knots(knots: Array, positions: Array) -> Array:
    """Return the values at `positions` of `knots` that are evenly spaced over [0, 1]."""
    return np.interp(positions, np.linspace(0, 1, len(knots)), knots)


def _sum_harmonics(pitches: Array) -> Array:
    """Return equal harmonics up to the Nyquist frequency. `pitches` are in cycles per sample."""
    count = max(1, int(0.5 / pitches.max()))
    half_phases = np.pi * np.cumsum(pitches)
    dirichlet_kernel = np.sin((2 * count + 1) * half_phases) / np.sin(half_phases)
    return (dirichlet_kernel - 1) / np.sqrt(2 * count)
