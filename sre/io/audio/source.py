"""The location of a recording's audio."""

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from sre.errors import build_unknown_name_error

FilePath = str | os.PathLike[str]
SourceKind = Literal["audio", "archive", "command", "features", "none"]


class _SourceFields(NamedTuple):
    paths: tuple[str, ...]
    channel: int | None
    start: float | None
    end: float | None
    kind: SourceKind


class Source(_SourceFields):
    """One channel of one file, a span of it, or several files concatenated in order.

    `channel` is 0 or "A", 1 or "B", or None where the audio has only one. `start` and `end` are in
    seconds. `kind` says what `paths` holds: audio files, one WAV in an archive (`file.ark:offset`),
    one shell command that prints audio, or the specifier of Kaldi features and optionally that of
    their VAD. It is "none" where no system reads audio.

        Source("call.sph", channel="B", start=30, end=90)
    """

    def __new__(
        cls,
        paths: FilePath | Iterable[FilePath],
        channel: int | str | None = None,
        start: float | None = None,
        end: float | None = None,
        kind: SourceKind = "audio",
    ) -> Self:
        files = [paths] if isinstance(paths, str | os.PathLike) else paths
        if isinstance(channel, str):
            if channel.upper() not in ("A", "B"):
                raise build_unknown_name_error("channel", channel, "AB")
            channel = "AB".index(channel.upper())
        side = None if channel is None else int(channel)
        start, end = (None if time is None else float(time) for time in (start, end))
        return super().__new__(cls, tuple(map(str, files)), side, start, end, kind)
