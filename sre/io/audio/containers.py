"""Open any audio: with libsndfile, which can seek, or else fully decoded by FFmpeg.

Both silently accept concatenated, truncated and unfinished files, so those are detected here.
"""

import io
import os
import re
import struct
import subprocess
from contextlib import suppress
from pathlib import Path
from shutil import which
from typing import BinaryIO

from soundfile import LibsndfileError, SoundFile

from sre.errors import (
    TruncatedFileError,
    UnreadableFileError,
)
from sre.io.audio import sphere
from sre.io.audio.source import Source
from sre.io.kaldi_archive import read_wav

UNCOMPRESSED_MAGICS = (b"RIFF", b"RF64", b"riff", b"FORM")  # WAV, its two large forms, and AIFF
UNKNOWN_LENGTH = 2**63 - 1
# The file's size as RF64 and Wave64 state it, then as AIFF and Matroska do.
SIZE_HEADER = re.compile(
    rb"(?s)(?:RF64.{16}|riff.{12})(.{4})|(?:FORM|\x1aE.*\x18S\x80g\x01...)(.{4})"
)
ID3_TAG = re.compile(rb"ID3[\x02-\x04]\0[\0@\x80]([\0-\x7f]{4})")
PADDING_BYTES = 4096


def open_audio(source: Source, contents: bytes | None = None) -> tuple[SoundFile, int]:
    """Return the open file and its frame count. `contents` replaces the bytes of the file."""
    name = source.paths[0]
    if source.kind != "audio":
        contents = _run_command(name) if source.kind == "command" else read_wav(name)
    with Path(name).open("rb") if contents is None else io.BytesIO(contents) as stream:
        if header := sphere.read_header(stream):
            file = open_sound_file(name, sphere.decompress_shorten(stream, header))
            return file, header.sample_count
        file = _open_non_sphere(name, stream)
        return file, file.frames


def open_sound_file(path: str, stream: object) -> SoundFile:
    """Open `stream` if it is in memory, or else `path` by descriptor, which releases the GIL."""
    if isinstance(stream, io.BytesIO):
        return SoundFile(io.BytesIO(stream.getvalue()))
    return SoundFile(os.open(path, os.O_RDONLY))


def _open_non_sphere(path: str, stream: BinaryIO) -> SoundFile:
    stream = _repair_size_header(stream)
    stream.seek(0)
    header = stream.read(4)
    parts = (
        [] if header in UNCOMPRESSED_MAGICS else _split_concatenated_files(header + stream.read())
    )
    if len(parts) < 2 and header in (*UNCOMPRESSED_MAGICS, b"fLaC", b"OggS"):
        with suppress(LibsndfileError):
            file = open_sound_file(path, stream)
            if file.seekable() and 0 < file.frames < UNKNOWN_LENGTH and "MPEG" not in file.subtype:
                return file
    from sre.io.audio.ffmpeg import transcode  # slow to import

    return SoundFile(transcode(parts or [header + stream.read()]))


def _repair_size_header(stream: BinaryIO) -> BinaryIO:
    """Reject a file shorter than its header states. Extend the size of a WAV that is longer."""
    file_size = stream.seek(0, io.SEEK_END)
    start = size = 0
    name = b""
    stream.seek(0)
    if match := SIZE_HEADER.match(header := stream.read(64)):
        size = int.from_bytes(match[1], "little") if match[1] else int.from_bytes(match[2])
        start = 0 if match[1] else match.end()
    elif header.startswith(b"RIFF") and header[8:12] == b"WAVE":
        while name != b"data" and stream.seek(max(12, start + size + size % 2)) + 8 <= file_size:
            name, size = struct.unpack("<4sI", stream.read(8))
            start = stream.tell()
    # A program that writes to a pipe cannot know the size, and writes about 2**31 or 2**32.
    is_unknown = size > 2**30 and (size + 2**24) % 2**31 < 2**25
    if (
        start + size > file_size + 8 and not is_unknown
    ):  # some count the 8 bytes of a chunk's header
        raise TruncatedFileError(f"it holds {file_size:,} of {start + size:,} bytes")
    # An interrupted recorder writes no size, or one that covers only the start of its audio.
    is_longer = name == b"data" and file_size - stream.seek(start + size) > PADDING_BYTES * bool(
        size
    )
    if not is_longer or _is_metadata(stream.read(9), file_size - start - size):
        return stream
    stream.seek(0)
    return io.BytesIO(stream.read(start)[:-4] + b"\xff" * 4 + stream.read())


def _is_metadata(header: bytes, remaining_bytes: int) -> bool:
    """Return whether `header` starts a tag, or a chunk that fits in `remaining_bytes`."""
    chunk = re.match(rb"(?s)\0?(?!RIFF)[\w ]{4}(.{4})", header)
    is_chunk = chunk and int.from_bytes(chunk[1], "little") <= remaining_bytes
    return bool(is_chunk or re.match(rb"\0?(ID3|TAG|APET)", header))


def _split_concatenated_files(data: bytes) -> list[bytes]:
    """Return the files that were concatenated into `data`, without the ID3 tags of MP3s."""
    if data.startswith((b"ID3", b"\xff")):
        first, *rest = ID3_TAG.split(data)
        sizes = (sum(byte << 7 * i for i, byte in enumerate(size[::-1])) for size in rest[::2])
        tagged = [part[size:] for size, part in zip(sizes, rest[1::2], strict=True)]
        return [part for part in (first, *tagged) if part]
    # Skip 256 bytes, because the first pages of one Ogg file's tracks are adjacent.
    parts = []
    start = 0
    while data.startswith((b"OggS", b"fLaC")) and (end := data.find(data[:7], start + 256)) > 0:
        parts.append(data[start:end])
        start = end
    parts.append(data[start:])
    for page in (part[part.rfind(b"OggS\0") :] for part in parts if part.startswith(b"OggS")):
        body = 27 + sum(page[26:27])  # Ogg states no length, but flags its last page
        if len(page) < body + sum(page[27:body]) or not page[5] & 4:
            raise TruncatedFileError("the end of its Ogg stream is missing")
    return parts


def _run_command(command: str) -> bytes:
    # Without pipefail, `decoder | sox` succeeds on half a recording if the decoder fails.
    shell = ["bash", "-o", "pipefail"] if which("bash") else ["sh"]
    result = subprocess.run([*shell, "-c", command], stdin=subprocess.DEVNULL, capture_output=True)
    if status := result.returncode:
        stderr = result.stderr.decode(errors="replace").strip()[-300:] or "no message"
        raise UnreadableFileError(
            f"it failed with exit status {status} ({stderr}). Correct wav.scp."
        )
    return result.stdout
