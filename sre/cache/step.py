"""The stage cache: the outputs of every stage, shared by all experiments.

    store/<stage>/<key>/entry.json     the label, the fingerprint and the size of each file
    store/<stage>/<key>/*.npy          the arrays; a sharded step has shards and an index instead

An output is written to a staging directory and renamed under a lock, so concurrent and killed runs
cannot corrupt the cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import FileLock, Timeout

from sre.cache.keys import compute_cache_key
from sre.cache.npy import load_arrays
from sre.io.checksums import hash_file
from sre.models.devices import CPU
from sre.utils import atomic_files
from sre.utils.arrays import Array, Arrays, Mapper
from sre.utils.hashing import hash_values
from sre.utils.logging import log

FORMAT = 2
ENTRY_FILE = "entry.json"


def get_lock(cache_directory: Path, name: str) -> FileLock:
    return FileLock(cache_directory / "locks" / f"{name}.lock")


@contextmanager
def acquire_lock(cache_directory: Path, name: str, label: str) -> Iterator[None]:
    lock = get_lock(cache_directory, name)
    try:
        lock.acquire(timeout=0.2)
    except Timeout:
        log.info(f"  waiting for another run: {label}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def read_entry(directory: Path) -> dict[str, Any]:
    return atomic_files.read_manifest(directory / ENTRY_FILE, FORMAT) or {}


def is_valid_entry(directory: Path) -> bool:
    """Return whether the output's files exist and match the fingerprint in its entry."""
    entry = read_entry(directory)
    has_required_keys = entry.keys() >= {"basis", "fingerprint", "files"}
    if not (has_required_keys and atomic_files.is_complete(directory, entry)):
        return False
    checksums = [hash_file(directory / name) for name in sorted(entry["files"])]
    return hash_values(entry["basis"], checksums) == entry["fingerprint"]


class StepInput(Protocol):
    @property
    def key(self) -> str:
        """The cache key, which is known before any computation."""

    def get_fingerprint(self) -> str:
        """Return a hash of the contents, once they have been computed."""


class Step(ABC):
    """One output of a stage. Its key covers its inputs, its `identity` and its class's code."""

    stage: Any  # the name of the parent directory
    is_computed = False  # whether this run has written output along with another step
    device = CPU  # like the worker count, not part of the key

    def __init__(
        self, cache_directory: Path, label: str, inputs: Sequence[StepInput], *identity: object
    ) -> None:
        self.cache_directory = cache_directory
        self.label = label
        self.inputs = inputs
        self.key = compute_cache_key(FORMAT, type(self), [step.key for step in inputs], *identity)
        self.lock_name = self.key  # runs with equal names wait for each other's computation
        self.relative_path = f"{self.stage}/{self.key}"
        self.directory = cache_directory / self.relative_path

    def load_arrays(self) -> Arrays:
        return load_arrays(self.directory)

    def load_array(self, name: str) -> Array:
        return np.load(self.directory / f"{name}.npy")

    def read_entry(self) -> dict[str, Any]:
        return read_entry(self.directory)

    def is_cached(self, since: float = 0) -> bool:
        """Return whether the output is valid and was written at or after the Unix time `since`."""
        is_current = (
            is_valid_entry(self.directory) and self.read_entry()["basis"] == self.hash_inputs()
        )
        return is_current and (self.directory / ENTRY_FILE).stat().st_mtime >= since

    def hash_inputs(self) -> str:
        """Return a hash of the inputs' contents."""
        return hash_values([step.get_fingerprint() for step in self.inputs])

    def get_fingerprint(self) -> str:
        return self.read_entry().get("fingerprint", "")

    def compute_if_missing(self, mapper: Mapper, since: float = 0) -> bool:
        """Compute the output unless it is cached; return whether this process computed it."""
        if self.is_cached(since):
            return self.is_computed
        with acquire_lock(self.cache_directory, self.lock_name, self.label):
            if self.is_cached(since):
                return self.is_computed
            log.debug(f"  {self.label}")
            self._write_output(mapper, since)
        return True

    def _write_output(self, mapper: Mapper, since: float) -> None:
        staging_directory = atomic_files.get_staging_directory(self.directory)
        input_hash = self.hash_inputs()
        # Training resumes only from checkpoints of identical inputs.
        marker = staging_directory / f"{input_hash}.checkpoint"
        if since or not marker.exists():
            atomic_files.remove_directory(staging_directory)
        staging_directory.mkdir(parents=True, exist_ok=True)
        marker.touch()
        for stale in staging_directory.iterdir():
            if stale.suffix != ".checkpoint":
                stale.unlink()
        metadata = self.compute(mapper, staging_directory) or {}
        for checkpoint in staging_directory.glob("*.checkpoint"):
            checkpoint.unlink()
        checksums = [hash_file(path) for path in sorted(staging_directory.iterdir())]
        atomic_files.write_manifest(
            staging_directory / ENTRY_FILE,
            FORMAT,
            self._build_entry(input_hash, checksums) | metadata,
        )
        atomic_files.commit_directory(self.directory)

    def _build_entry(self, input_hash: str, checksums: list[str]) -> dict[str, Any]:
        description = {"label": self.label, "device": self.device.name}
        return description | {
            "basis": input_hash,
            "fingerprint": hash_values(input_hash, checksums),
        }

    @abstractmethod
    def compute(self, mapper: Mapper, output_directory: Path) -> dict[str, Any] | None:
        """Write the arrays to `output_directory`, and return any metadata for the entry."""
