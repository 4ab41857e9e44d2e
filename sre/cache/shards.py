"""Storage of many float32 matrices in a few files.

    <directory>/*.shard     the concatenated values of the matrices
    <directory>/index       a `RECORD_DTYPE` for each matrix; the last record of a key is current

A shard is append-only and written by one thread, and its name is never reused. A location from the
index therefore holds that matrix or nothing. Only the holder of the index's lock appends to it,
after the values are written.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Self
from uuid import uuid4

import numpy as np

from sre.cache import npy
from sre.io.checksums import Signature, get_file_signature
from sre.utils import atomic_files
from sre.utils.arrays import Array
from sre.utils.hashing import hash_bytes

INDEX_FILE = "index"
MAX_SHARD_BYTES = 2**26  # above this size, the next batch starts a new shard
SMALL_SHARD_BYTES = 2**22
MAX_SMALL_SHARDS = 32  # above this count, compaction merges the small shards

# The shard's name is last, so that a truncated record names no shard.
LOCATION_DTYPE = np.dtype(
    [("offset", "<i8"), ("rows", "<i4"), ("columns", "<i4"), ("shard", "S24")]
)
# `checksum` is the hash of the matrix, and `basis` is the hash of its inputs.
RECORD_DTYPE = np.dtype(
    [
        ("key", "S20"),
        ("basis", "S20"),
        ("checksum", "S20"),
        ("time", "<f8"),
        ("place", LOCATION_DTYPE),
    ]
)

Keys = Sequence[str] | Array
ShardLocation = tuple[int, int, int, bytes]

VERIFY_THREAD_COUNT = 8

# For each shard, the records whose checksums this process has verified.
_verified_records: dict[Signature | None, Array] = {}
_thread_shards = threading.local()  # this thread's shard and its size, by process and directory


@dataclass(frozen=True, slots=True)
class ShardReader:
    """A reader of stored matrices. It holds only their locations, so it is cheap to pickle."""

    directory: Path
    locations: Array

    def __call__(self) -> Iterator[Array]:
        for file, locations in self._iter_shards():
            for offset, *shape, _ in locations:
                yield npy.read_into(file, offset, np.empty(shape, np.float32))

    def iter_mapped(self) -> Iterator[Array]:
        """Yield memory-mapped matrices. None of them may be empty."""
        for file, locations in self._iter_shards():
            end = max(offset + 4 * rows * columns for offset, rows, columns, _ in locations)
            shard = np.asarray(npy.map_array(file, 0, (end // 4,)))
            for offset, rows, columns, _ in locations:
                yield shard[offset // 4 :][: rows * columns].reshape(rows, columns)

    def read_stacked(self, size: int) -> Array:
        """Return (N, size) with one flattened matrix in each row. All must have `size` values."""
        rows = iter(stack := np.empty((len(self.locations), size), np.float32))
        for file, locations in self._iter_shards():
            for offset, *_ in locations:
                npy.read_into(file, offset, next(rows))
        return stack

    def _iter_shards(self) -> Iterator[tuple[IO[bytes], list[ShardLocation]]]:
        for shard, locations in groupby(self.locations.tolist(), itemgetter(-1)):
            with npy.open_cached_file(self.directory / shard.decode()) as file:
                yield file, list(locations)


class ShardIndex:
    """The last record of each key, sorted by key."""

    def __init__(self, directory: Path, records: Array) -> None:
        self.keys, last = np.unique(records["key"][::-1], return_index=True)
        self.directory = directory
        self.records = records[::-1][last]

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the index of the matrices that lie entirely within their shards."""
        index = cls(directory, _read_records(directory))
        locations = index.records["place"]
        shards, shard_indices = np.unique(locations["shard"], return_inverse=True)
        sizes = np.array([_get_shard_size(directory / shard.decode("latin-1")) for shard in shards])
        # A corrupt record may hold any integers, so the end is computed without overflow.
        ends = locations["offset"] + 4.0 * locations["rows"] * locations["columns"]
        minima = np.minimum.reduce([locations[name] for name in ("offset", "rows", "columns")])
        index.filter_records((minima >= 0) & (ends <= sizes[shard_indices]))
        return index

    @classmethod
    def read_verified(cls, directory: Path, keys: Keys) -> Self:
        """Return the index of those `keys` whose matrices match their checksums."""
        index = cls.read(directory)
        index.filter_records(np.isin(index.keys, to_key_array(keys)))
        index.drop_corrupt()
        return index

    def drop_corrupt(self) -> int:
        """Remove the records whose matrices do not match their checksums; return their count."""
        locations = self.records["place"]
        order = np.lexsort([locations["offset"], locations["shard"]])
        names, starts = np.unique(locations["shard"][order], return_index=True)
        paths = [self.directory / name.decode("latin-1") for name in names]
        groups = np.split(order, starts[1:])
        is_valid = np.ones(len(locations), bool)
        with ThreadPoolExecutor(VERIFY_THREAD_COUNT) as pool:
            results = pool.map(_verify_shard, paths, (self.records[rows] for rows in groups))
            for rows, result in zip(groups, results, strict=False):
                is_valid[rows] = result
        self.filter_records(is_valid)
        return int(np.count_nonzero(~is_valid))

    def filter_records(self, mask: Array) -> None:
        if not mask.all():
            self.keys = self.keys[mask]
            self.records = self.records[mask]

    def has_keys(self, keys: Keys) -> Array:
        return mask_present_keys(self.keys, keys)

    def get_column(self, name: str, keys: Keys) -> Array:
        """Return the field `name` of the records of `keys`, all of which must be in the index."""
        rows = np.searchsorted(self.keys, keys := to_key_array(keys))
        assert np.array_equal(self.keys[rows], keys)
        return self.records[name][rows]

    def get_reader(self, keys: Keys) -> ShardReader:
        return ShardReader(self.directory, self.get_column("place", keys))

    def count_unused_bytes(self) -> int:
        """Return the number of bytes in the shards that no record refers to."""
        return sum(_get_shard_sizes(self.directory).values()) - int(
            _count_bytes(self.records["place"]).sum()
        )


def _verify_shard(path: Path, records: Array) -> Array:
    """Return whether each of the `records` of the shard `path` matches its checksum."""
    # Format 1 stored no checksums, and compaction moves its records into shards.
    is_format_1 = (records["checksum"] == b"") & (records["time"] == 0)
    with npy.open_cached_file(path) as file:
        signature = get_file_signature(path)
        identities = np.frombuffer(records.tobytes(), f"S{RECORD_DTYPE.itemsize}")
        verified = _verified_records.get(signature, identities[:0])
        is_valid = is_format_1 | np.isin(identities, verified)
        offsets = records["place"]["offset"]
        byte_counts = _count_bytes(records["place"])
        for row in np.flatnonzero(~is_valid):
            file.seek(offsets[row])
            actual = hash_bytes(file.read(byte_counts[row]))
            is_valid[row] = actual.encode() == records["checksum"][row]
    if signature:
        _verified_records[signature] = np.union1d(verified, identities[is_valid])
    return is_valid


def mask_present_keys(sorted_keys: Array, keys: Keys) -> Array:
    """Return whether each of `keys` is in `sorted_keys`."""
    keys = to_key_array(keys)
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys)


def to_key_array(keys: Keys) -> Array:
    return np.asarray(keys, RECORD_DTYPE["key"])


@contextmanager
def open_shard_appender(directory: Path) -> Iterator[Callable[[Array], ShardLocation]]:
    """Yield a function that appends a contiguous float32 matrix to this thread's shard."""
    path, size = vars(_thread_shards).pop(thread_key := f"{os.getpid()} {directory}", (None, 0))
    # Appending to a truncated shard would conceal the corruption.
    if is_new := path is None or size >= MAX_SHARD_BYTES or _get_shard_size(path) != size:
        path = directory / f"{uuid4().hex[-18:]}.shard"
        size = 0
    file = path.open("xb" if is_new else "r+b")

    def append_matrix(matrix: Array) -> ShardLocation:
        rows, columns = matrix.shape
        with atomic_files.add_path_to_errors(path):
            file.write(matrix.reshape(-1).data)
        return file.tell() - matrix.nbytes, rows, columns, path.name.encode()

    try:
        file.seek(size)
        yield append_matrix
        vars(_thread_shards)[thread_key] = path, file.tell()
    finally:
        with atomic_files.add_path_to_errors(path):
            file.close()


def add_to_index(directory: Path, records: Array) -> None:
    """Append `records`, overwriting any truncated record. The caller holds the index's lock."""
    with atomic_files.add_path_to_errors(path := directory / INDEX_FILE), path.open("r+b") as file:
        file.seek(file.seek(0, os.SEEK_END) // RECORD_DTYPE.itemsize * RECORD_DTYPE.itemsize)
        file.write(records.tobytes())


def build_records(
    keys: Keys, input_hashes: Array, written: Iterable[tuple[str, ShardLocation]]
) -> Array:
    """Return index records. `written` holds the checksum and location of each matrix."""
    rows = zip(keys, input_hashes, written, strict=True)
    return np.array(
        [(*ids, checksum, time.time(), location) for *ids, (checksum, location) in rows],
        RECORD_DTYPE,
    )


def compact_shards(index: ShardIndex, max_unused_fraction: float) -> None:
    """Keep only the records of `index`, and rewrite shards above `max_unused_fraction`.

    Matrices move, so no other process may use the directory. Compaction needs free space for one
    shard, and loses no data if it is killed.
    """
    directory = index.directory
    records = index.records
    shards, shard_indices = np.unique(records["place"]["shard"], return_inverse=True)
    names = [shard.decode() for shard in shards]
    sizes = _get_shard_sizes(directory)
    used_bytes = np.bincount(shard_indices, _count_bytes(records["place"]), len(names))
    for path in [
        *directory.glob(".*.partial"),
        *map(directory.joinpath, sizes.keys() - set(names)),
    ]:
        path.unlink()
    atomic_files.write_atomic(directory / INDEX_FILE, records.tobytes())
    lengths = np.array([_get_shard_size(directory / name) for name in names])
    is_small = lengths < SMALL_SHARD_BYTES
    needs_rewrite = (used_bytes < (1 - max_unused_fraction) * lengths) | (
        is_small & (is_small.sum() > MAX_SMALL_SHARDS)
    )
    vars(_thread_shards).clear()  # otherwise a shard could be appended to itself
    order = np.lexsort([records["place"]["offset"], shard_indices])
    for name, rows, is_rewritten in zip(
        names, np.split(order, np.cumsum(np.bincount(shard_indices))), needs_rewrite, strict=False
    ):
        if is_rewritten:
            with open_shard_appender(directory) as append_matrix:
                locations = list(
                    map(append_matrix, ShardReader(directory, records["place"][rows])())
                )
            records["place"][rows] = locations
            add_to_index(directory, records[rows])
            (directory / name).unlink()
    if needs_rewrite.any():
        atomic_files.write_atomic(directory / INDEX_FILE, records.tobytes())


def _read_records(directory: Path) -> Array:
    try:
        contents = (directory / INDEX_FILE).read_bytes()
    except FileNotFoundError:
        return np.array(list(_iter_format_1_records(directory)), RECORD_DTYPE)
    return np.frombuffer(contents, RECORD_DTYPE, len(contents) // RECORD_DTYPE.itemsize)


def _iter_format_1_records(directory: Path) -> Iterator[tuple[str, str, str, float, ShardLocation]]:
    """Format 1 has no index. It has one .npy file for each key, which serves as a shard."""
    for path in directory.glob("*.npy"):
        with path.open("rb") as file, suppress(ValueError):  # skip a corrupt header
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if shape and dtype == np.float32:
                rows, columns = (1, *shape)[-2:]
                yield path.stem, "", "", 0, (file.tell(), rows, columns, path.name.encode())


def _get_shard_sizes(directory: Path) -> dict[str, int]:
    return {p.name: p.stat().st_size for p in directory.iterdir() if p.suffix in (".shard", ".npy")}


def _get_shard_size(shard: Path) -> int:
    """Return -1 if `shard` is missing. On NFS, only open() reveals another host's appends."""
    try:
        with shard.open("rb", buffering=0) as file:
            return file.seek(0, os.SEEK_END)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        return -1


def _count_bytes(locations: Array) -> Array:
    return 4 * locations["rows"].astype(np.int64) * locations["columns"]
