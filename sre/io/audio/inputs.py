"""The audio arguments of the Python API: paths, open files or samples."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from sre.errors import (
    AmbiguousChannelError,
    CombinedError,
    InputError,
    UnreadableFileError,
)
from sre.io.audio.reader import read_audio, to_float_samples
from sre.io.audio.source import FilePath, Source
from sre.utils.arrays import Array

# A file, one channel or span of a file, an open file, or mono samples with their rate.
Audio = FilePath | Source | IO[bytes] | tuple[Any, int]


class DecodedAudio(NamedTuple):
    samples: Array
    rate: int
    name: str  # for messages


def load_audio(audio: Any) -> DecodedAudio:
    """Return (N,) float32 samples in [-1, 1], their rate in Hz and a name, for any `Audio`."""
    if isinstance(audio, str | os.PathLike):
        audio = Source(audio)
    if isinstance(audio, Source):
        return DecodedAudio(*read_audio(audio), audio.paths[0])
    if hasattr(audio, "read"):
        if isinstance(audio, io.TextIOBase):
            raise InputError(
                f"{getattr(audio, 'name', 'A file')} is open as text. Open it with 'rb'."
            )
        if audio.seekable():
            audio.seek(0)
        name = str(getattr(audio, "name", "The open file"))
        return DecodedAudio(*read_audio(Source(name), audio.read()), name)
    if not _is_samples_and_rate(audio):
        raise InputError("Give audio as a path, a Source, an open file, or (samples, rate).")
    rate, samples = sorted(audio, key=np.ndim)  # scipy gives the rate first
    return DecodedAudio(to_float_samples(samples, "The audio"), int(rate), "The audio")


@contextmanager
def collect_audio_errors(audio: Mapping[str, Iterable[Any]] | Iterable[Any]) -> Iterator[None]:
    """If the block fails to read a file, decode all of `audio` and raise one CombinedError.

    `audio` may be a mapping from a channel option, such as "--test-channel ", to its files.
    """
    try:
        yield
    except UnreadableFileError as first_error:
        errors = []
        for option, recordings in (audio if isinstance(audio, Mapping) else {"": audio}).items():
            for recording in recordings:
                try:
                    load_audio(recording)
                except UnreadableFileError as error:
                    if isinstance(error, AmbiguousChannelError):
                        error.option = option
                    error.__cause__ = error.__context__ = None
                    errors.append(error.with_traceback(None))  # tracebacks hold decoded audio
        raise CombinedError(errors or [first_error]) from None


def to_audio_list(audio: Any) -> list[Audio]:
    """Return one recording, or any collection of recordings, as a list."""
    is_file = isinstance(audio, str | os.PathLike | Source) or hasattr(audio, "read")
    if is_file or _is_samples_and_rate(audio) or _is_numeric_array(audio):
        return [audio]
    return list(audio)


def _is_samples_and_rate(audio: Any) -> bool:
    is_pair = isinstance(audio, tuple | list) and len(audio) == 2
    return is_pair and sum(isinstance(item, int | float | np.number) for item in audio) == 1


def _is_numeric_array(audio: Any) -> bool:
    return isinstance(audio, np.ndarray) and audio.dtype.kind in "fiu"
