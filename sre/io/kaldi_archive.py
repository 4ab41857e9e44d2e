"""Kaldi archives: the one reader of their matrices, vectors and WAV files, and a writer."""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from mmap import mmap
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from sre.errors import InputError, TruncatedFileError, UnreadableFileError
from sre.utils import atomic_files
from sre.utils.arrays import is_in_safe_range

if TYPE_CHECKING:
    from sre.io.audio.source import Source

MAX_FEATURE_VALUES = 2**30
ARCHIVE_KEY = re.compile(rb"\s*(\S+) ")
RANGES = re.compile(r"\[(\d+:\d+|:)?(?:,(\d+:\d+|:))?\]\Z")
# The token that starts each binary array -> the layout of its shape, and its dtype.
BINARY_FORMATS: dict[bytes, tuple[struct.Struct, np.dtype | None]] = {
    b"\0BFV ": (struct.Struct("<xi"), np.dtype("<f4")),
    b"\0BDV ": (struct.Struct("<xi"), np.dtype("<f8")),
    b"\0BFM ": (struct.Struct("<xixi"), np.dtype("<f4")),
    b"\0BDM ": (struct.Struct("<xixi"), np.dtype("<f8")),
    **dict.fromkeys([b"\0BCM ", b"\0BCM2 ", b"\0BCM3 "], (struct.Struct("<8xii"), None)),
}


def parse_specifier(specifier: str) -> dict[str, str]:
    """Return the four named parts of `file.ark:offset[rows,columns]`; "" for an absent one."""
    rows = columns = ""
    if specifier.endswith("]") and (ranges := RANGES.search(specifier)):
        rows, columns = ranges.groups("")
        specifier = specifier[: ranges.start()]
    file, _, offset = specifier.rpartition(":")
    if not (file and offset.isdecimal() and len(offset) <= 18):  # a longer one overflows
        return {"file": specifier, "offset": "", "rows": rows, "columns": columns}
    return {"file": file, "offset": offset, "rows": rows, "columns": columns}


def iter_keys(archive: mmap) -> Iterator[str]:
    """Yield each key, with `archive` positioned at its value, which the caller must then read."""
    while key := ARCHIVE_KEY.match(archive, archive.tell()):
        archive.seek(key.end())
        yield key[1].decode(errors="replace")


def read_array(stream: BinaryIO | mmap, offset: int) -> np.ndarray:
    """Return the binary or text matrix or vector at byte `offset`, and seek to its end.

    kaldiio's general reader is not used, because it unpickles, and is slow.
    """
    try:
        stream.seek(offset)
        header = stream.read(32)
        token = header[: header.find(b" ") + 1]
        if token not in BINARY_FORMATS:
            if not header.lstrip().startswith(b"["):
                raise UnreadableFileError(
                    "no Kaldi matrix at that offset. Write it with copy-feats."
                )
            stream.seek(offset)
            return _read_text_matrix(stream)
        layout, dtype = BINARY_FORMATS[token]
        shape = layout.unpack_from(header, len(token))
        if min(shape) < 0 or (size := math.prod(shape)) > MAX_FEATURE_VALUES:
            limits = f"the limits are 1 and {MAX_FEATURE_VALUES:,} values"
            raise UnreadableFileError(f"it claims the shape {shape}, and {limits}. Write it again.")
        if dtype is None:  # compressed
            from kaldiio.matio import read_matrix_or_vector

            stream.seek(offset)
            return read_matrix_or_vector(stream)
        stream.seek(offset + len(token) + layout.size)
        return np.ndarray(shape, dtype, stream.read(size * dtype.itemsize))
    except (AssertionError, TypeError, ValueError, struct.error) as error:
        raise TruncatedFileError(str(error) or "its matrix header is malformed") from error


def _read_text_matrix(stream: BinaryIO | mmap) -> np.ndarray:
    # kaldiio would parse the matrix as integers if its first value is one.
    rows = []
    while line := stream.readline():
        values, bracket, remainder = line.partition(b"]")
        if row := values.lstrip().removeprefix(b"[").split():
            rows.append(row)
        if bracket:
            stream.seek(stream.tell() - len(remainder))
            return np.array(rows, dtype=np.float32, ndmin=2)
    raise TruncatedFileError("its matrix has no closing bracket")


def read_wav(specifier: str) -> bytes:
    """Return the WAV file at `file.ark:offset`."""
    parts = parse_specifier(specifier)
    with Path(parts["file"]).open("rb") as stream:
        stream.seek(int(parts["offset"] or 0))
        if not (header := stream.read(8)).startswith(b"RIFF"):
            raise UnreadableFileError("no WAV at that offset. Write it again with wav-copy.")
        return header + stream.read(int.from_bytes(header[4:], "little"))


def read_features(source: "Source") -> np.ndarray:
    """Return (frames, dimensions) float32. A second path is Kaldi's VAD: 1 for a frame to keep."""
    matrix, *vad = map(_read_matrix, source.paths)
    if vad and vad[0].size != len(matrix):
        sizes = f"{vad[0].size:,} decisions for the {len(matrix):,} frames of {source.paths[0]}"
        raise InputError(f"{source.paths[1]} has {sizes}. Regenerate vad.scp, or remove it.")
    return np.array(matrix[vad[0].ravel() != 0] if vad else matrix, dtype=np.float32, order="C")


def _read_matrix(specifier: str) -> np.ndarray:
    parts = parse_specifier(specifier)
    try:
        # The file is opened here, because kaldiio would execute a name that ends in "|".
        with Path(parts["file"]).open("rb") as stream:
            matrix = np.atleast_2d(read_array(stream, int(parts["offset"] or 0)))
        if not matrix.size:
            raise UnreadableFileError(f"its shape {matrix.shape} is empty. Write it again.")
        matrix = matrix[_parse_range(parts["rows"], len(matrix))]
        if not is_in_safe_range(matrix):
            raise UnreadableFileError("it holds NaN, infinite or huge features. Recompute them.")
        return matrix[:, _parse_range(parts["columns"], matrix.shape[1])]
    except UnreadableFileError as error:
        error.path = specifier
        raise
    except OSError as error:
        raise UnreadableFileError(f"{error.strerror or error}.", specifier) from error


def _parse_range(text: str, size: int) -> slice:
    """Kaldi's ranges include their end, which may exceed the matrix by a frame or two."""
    if text in ("", ":"):
        return slice(None)
    first, last = map(int, text.split(":"))
    if not first <= min(last, size - 1) or last > size + 2:
        raise UnreadableFileError(
            f"the range {text} does not lie within 0:{size - 1}. Correct feats.scp."
        )
    return slice(first, last + 1)


def write_archive(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write named vectors or matrices as a binary float32 .ark, with an .scp of the same stem."""
    from kaldiio.matio import write_array

    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomic_files.open_atomic(path.with_suffix(".scp")) as index,
        atomic_files.open_atomic(path) as archive,
    ):
        for name, array in arrays:
            if len(name.split()) != 1:
                raise InputError(f"Invalid Kaldi key '{name}': it has whitespace. Write an .npz.")
            archive.write(f"{name} ".encode())
            index.write(f"{name} {path.absolute()}:{archive.tell()}\n".encode())
            flat = array.reshape(-1, array.shape[-1]) if array.ndim > 2 else array
            write_array(archive, np.ascontiguousarray(flat, np.float32))
