"""Read one channel of a recording as mono samples."""

import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sre.errors import (
    AmbiguousChannelError,
    InputError,
    TruncatedFileError,
    UnreadableFileError,
    format_examples,
)
from sre.io.audio.containers import open_audio, open_sound_file
from sre.io.audio.limits import check_audio_limits, wrap_read_errors
from sre.io.audio.source import Source

MAX_OVERSHOOT = 0.5  # seconds by which a span may exceed the end of its file, as in Kaldi
SILENCE_ENERGY_RATIO = 10**-3.6  # of the energy of the loudest block
RESIDUAL_ENERGY_RATIO = 0.25  # of a block's energy
_thread_local = threading.local()


def read_audio(source: Source, contents: bytes | None = None) -> tuple[np.ndarray, int]:
    """Return (N,) float32 in [-1, 1] and the rate in Hz. `contents` replaces the file's bytes."""
    if source.kind == "features":
        raise InputError(f"{source.paths[0]} holds precomputed features, and audio is needed here.")
    if len(source.paths) > 1:
        return _read_concatenated(source)
    name = f"the output of `{source.paths[0]}`" if source.kind == "command" else source.paths[0]
    with wrap_read_errors(name):
        frames, rate = _read_frames(source, contents)
        channel = source.channel
        channels = frames.shape[1]
        if channel is None and channels > 1:  # a segment may contain only one speaker of a call
            is_whole = source.start is None and source.end is None
            channel = (
                _detect_speech_channel(frames, rate)
                if is_whole
                else _call_cached(_detect_source_channel, source)
            )
        if channel and not 0 <= channel < channels:
            raise UnreadableFileError(
                f"it has no channel {chr(ord('A') + channel)}. Choose another."
            )
    return np.ascontiguousarray(frames[:, channel or 0]), rate


def to_float_samples(values: ArrayLike, name: str) -> np.ndarray:
    """Return (N,) float32 from floats in [-1, 1] or PCM integers. `name` is for errors."""
    samples = np.asarray(values)
    if samples.ndim == 2 and 1 in samples.shape:
        samples = samples.ravel()
    if samples.ndim != 1 or samples.dtype.kind not in "fiu":
        raise InputError(
            f"{name}: samples must be numbers of one channel, not {samples.dtype} of shape "
            f"{samples.shape}. Choose the speaker's channel, as in samples[:, 0]."
        )
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    # Wide integers that stay within 16 bits are 16-bit audio, as from a list.
    is_wide = samples.itemsize > 2 and np.abs(samples, dtype=float).max(initial=0) > 2**15
    full_scale = 2.0 ** (31 if is_wide else 8 * min(samples.itemsize, 2) - 1)
    return (samples / full_scale - (samples.dtype.kind == "u")).astype(np.float32)


def _read_concatenated(source: Source) -> tuple[np.ndarray, int]:
    parts, rates = zip(
        *(read_audio(Source((path,), source.channel)) for path in source.paths), strict=True
    )
    if len(set(rates)) > 1:
        examples = format_examples(
            f"{p} ({rate} Hz)" for p, rate in zip(source.paths, rates, strict=True)
        )
        raise InputError(f"Cannot join files of different rates: {examples}. Resample them first.")
    samples = np.concatenate(parts)
    with wrap_read_errors(format_examples(source.paths)):
        return samples[_compute_sample_slice(source, len(samples), rates[0])], rates[0]


def _compute_sample_slice(source: Source, frames: int, rate: int) -> slice:
    if frames == 0:
        raise UnreadableFileError("it holds no samples. Replace it, or remove it from the lists.")
    first = round((source.start or 0) * rate)
    last = frames if source.end is None else round(source.end * rate)
    if not 0 <= first < min(last, frames) or last > frames + MAX_OVERSHOOT * rate:
        raise UnreadableFileError(
            f"the span from {first / rate:g} to {last / rate:g} s does not lie within its "
            f"{frames / rate:g} s. Correct the segment's times."
        )
    return slice(first, min(last, frames))


def _read_frames(source: Source, contents: bytes | None = None) -> tuple[np.ndarray, int]:
    """Return (frames, channels) float32 and the sample rate."""
    is_part = source.start is not None or (source.kind == "audio" and source.channel is not None)
    is_cached = is_part and contents is None
    file, length = _call_cached(open_audio, source) if is_cached else open_audio(source, contents)
    with open_sound_file(source.paths[0], file.name) if file.closed else file as file:
        check_audio_limits(length, file.channels, file.samplerate)
        if file.frames < length:
            raise TruncatedFileError(f"it holds {file.frames:,} of {length:,} samples")
        if (span := _compute_sample_slice(source, length, file.samplerate)).start:
            file.seek(span.start)
        if file.subtype == "PCM_16":  # identical values, and faster than libsndfile's scaling
            frames = file.read(span.stop - span.start, "int16", always_2d=True) * np.float32(2**-15)
        else:
            frames = file.read(span.stop - span.start, "float32", always_2d=True)
    if (end_frame := span.start + len(frames)) < span.stop:
        raise TruncatedFileError(f"it ends after {end_frame:,} of {length:,} samples")
    if file.subtype in ("FLOAT", "DOUBLE"):  # may be on any scale, which clipping would destroy
        peaks = np.abs(frames).max(axis=0, initial=1)
        if not np.isfinite(peaks).all():
            raise UnreadableFileError("it holds NaN or infinite samples. Export it again.")
        frames /= peaks
    elif file.format == "OGG":  # lossy codecs overshoot a little
        np.clip(frames, -1, 1, out=frames)
    return frames, file.samplerate


def _call_cached(function: Callable[[Source], Any], source: Source) -> Any:
    """Call `function` on the whole file, cached for this thread's next channels and segments."""
    if not hasattr(_thread_local, "call"):
        _thread_local.call = lru_cache(maxsize=3)(lambda function, whole, _version: function(whole))
    status = source.kind == "audio" and Path(source.paths[0]).stat()
    version = status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _thread_local.call(function, Source(source.paths, kind=source.kind), version)


def _detect_source_channel(source: Source) -> int:
    return _detect_speech_channel(*_read_frames(source))


def _detect_speech_channel(frames: np.ndarray, rate: int) -> int:
    """Return the loudest channel. Raise unless all others are silent or filtered copies of it."""
    size = min(rate // 16, len(frames))
    blocks = frames[: len(frames) // size * size].reshape(-1, size, frames.shape[1])
    blocks = blocks[:: 1 + len(blocks) // 5000]  # at most five minutes
    blocks = (blocks - blocks.mean(axis=1, keepdims=True)) * np.hanning(size)[:, None].astype("f")
    spectra = np.fft.rfft(blocks, axis=1)  # (blocks, frequencies, channels)
    energies = (np.abs(spectra) ** 2).sum(axis=1)
    loudest = int(np.argmax(energies.sum(axis=0) >= energies.sum(axis=0).max() / 2))  # A in a tie
    reference = spectra[..., [loudest]]
    filters = (reference.conj() * spectra).sum(axis=0) / (
        (np.abs(reference) ** 2).sum(axis=0) + 1e-20
    )
    residuals = (np.abs(spectra - filters * reference) ** 2).sum(axis=1)
    thresholds = RESIDUAL_ENERGY_RATIO * energies + SILENCE_ENERGY_RATIO * energies.max()
    if np.sum(residuals > thresholds) > min(2, len(residuals) // 8):
        raise AmbiguousChannelError(frames.shape[1])
    return loudest
