"""Leases on the stage cache, and removal of outputs that no experiment references."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from uuid import uuid4

import numpy as np
from filelock import FileLock, Timeout

from sre.cache.sharded_step import NEEDS_COMPACTION
from sre.cache.shards import ShardIndex, compact_shards
from sre.cache.stage import Stage
from sre.cache.step import acquire_lock, read_entry
from sre.errors import InputError
from sre.utils import atomic_files
from sre.utils.arrays import Array

SHARDED_STAGES = (Stage.FEATURES, Stage.STATS)
MAX_UNUSED_FRACTION = 0.5  # of a shard's bytes; above it, compaction rewrites the shard

# {output's path in the cache: {experiment directory: keys of the recordings that it uses}}
CacheReferences = dict[str, dict[Path, Array]]
ReferenceFinder = Callable[[Path], CacheReferences]


@dataclass
class CachedOutput:
    stage: Stage
    label: str
    size: int
    experiments: list[Path]  # that reference it
    unused_size: int
    directory: Path
    recording_keys: list[Array] | None  # if it is sharded, the keys that each experiment uses


@contextmanager
def acquire_cache_lease(cache_directory: Path) -> Iterator[None]:
    """Mark the cache as in use by a run, and compact it afterwards."""
    with _acquire_lease_lock(cache_directory):
        yield
    with suppress(OSError):  # the run has succeeded, and the next run retries
        _compact_cache(cache_directory)


def acquire_read_lease(cache_directory: Path) -> AbstractContextManager[None]:
    """Mark the cache as in use by a reader, unless the reader lacks write permission."""
    return (
        _acquire_lease_lock(cache_directory)
        if os.access(cache_directory / "runs", os.W_OK)
        else nullcontext()
    )


@contextmanager
def _acquire_lease_lock(cache_directory: Path) -> Iterator[None]:
    """Garbage collection and compaction do not run while any lease is held."""
    marker = FileLock(cache_directory / "runs" / f"{uuid4().hex}.lock", thread_local=False)
    with acquire_lock(cache_directory, "cleaning", "cleaning the store"):
        marker.acquire()
    try:
        yield
    finally:
        marker.release()
        Path(marker.lock_file).unlink(missing_ok=True)


def _compact_cache(cache_directory: Path) -> None:
    """Remove superseded matrices, once no other run can be reading them."""
    with acquire_lock(cache_directory, "cleaning", "cleaning the store"):
        if not _is_in_use(cache_directory):
            for stage in SHARDED_STAGES:
                for marker in list(cache_directory.glob(f"{stage}/*/{NEEDS_COMPACTION}")):
                    compact_shards(ShardIndex.read(marker.parent), MAX_UNUSED_FRACTION)
                    marker.unlink()


def _is_in_use(cache_directory: Path) -> bool:
    for marker in cache_directory.glob("runs/*.lock"):
        try:
            with FileLock(marker, timeout=0):
                marker.unlink(missing_ok=True)
        except Timeout:
            return True
    return False


def list_cached_outputs(exp: Path, find_references: ReferenceFinder) -> list[CachedOutput]:
    """Return every cached output under the output root `exp`, with the experiments that use it."""
    cache_directory = _get_cache_directory(exp)
    references = find_references(exp)
    return [
        _describe_output(stage, directory, references.get(f"{stage}/{directory.name}", {}))
        for stage in Stage
        for directory in sorted((cache_directory / str(stage)).glob("*"))
        if directory.is_dir()
    ]


def collect_garbage(exp: Path, find_references: ReferenceFinder) -> int:
    """Remove the outputs that no experiment under `exp` uses, and return the bytes freed."""
    cache_directory = _get_cache_directory(exp)
    with acquire_lock(cache_directory, "cleaning", "cleaning the store"):
        if _is_in_use(cache_directory):
            raise InputError(f"A run is using {cache_directory}. Clean it when that has ended.")
        outputs = list_cached_outputs(exp, find_references)
        for unused in (output for output in outputs if not output.experiments):
            atomic_files.remove_directory(unused.directory)
        for output in outputs:  # after the removals, because compaction needs free space
            if output.recording_keys:
                compact_shards(
                    _read_referenced_index(output.directory, output.recording_keys),
                    max_unused_fraction=0,
                )
    return sum(output.unused_size for output in outputs)


def _get_cache_directory(exp: Path) -> Path:
    if not (exp / "store").is_dir():
        raise InputError(f"{exp} holds no store. Pass the output root (`exp`) of your runs.")
    return exp / "store"


def _describe_output(stage: Stage, directory: Path, references: dict[Path, Array]) -> CachedOutput:
    entry = read_entry(directory)
    size = sum(path.stat().st_size for path in directory.iterdir())
    label = entry.get("label", "lists" if stage == Stage.PREPARE else "unfinished")
    # Embedding tables and network weights also belong to stage 1, but their entries list files.
    if references and stage in SHARDED_STAGES and entry.get("files") == {}:
        recording_keys = list(references.values())
        unused_size = _read_referenced_index(directory, recording_keys).count_unused_bytes()
        return CachedOutput(
            stage, label, size, list(references), unused_size, directory, recording_keys
        )
    return CachedOutput(
        stage, label, size, list(references), 0 if references else size, directory, None
    )


def _read_referenced_index(directory: Path, recording_keys: list[Array]) -> ShardIndex:
    index = ShardIndex.read(directory)
    index.filter_records(np.isin(index.keys, reduce(np.union1d, recording_keys)))
    return index
