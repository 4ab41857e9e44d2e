"""Steps that cache one matrix for each recording, and recompute only the missing matrices."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from itertools import compress, cycle
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import Timeout

from sre.cache import shards
from sre.cache.shards import Keys, ShardIndex, ShardLocation
from sre.cache.step import ENTRY_FILE, FORMAT, Step, StepInput, acquire_lock, get_lock
from sre.utils import atomic_files
from sre.utils.arrays import Array, Mapper, iter_slices
from sre.utils.hashing import hash_bytes, hash_values
from sre.utils.logging import log, track_progress

NEEDS_COMPACTION = "untidy"  # marks a directory that was appended to since its last compaction

BatchFunction = Callable[[Any], Iterable[Array]]
WrittenMatrix = tuple[str, ShardLocation]  # its checksum and location


class ShardedStep(Step):
    """A step whose workers append matrices to shards and return only checksums and locations."""

    # Steps that read the same batches. Matrices that they also lack are computed in one pass.
    fused_steps: Sequence[Self] = ()

    def __init__(
        self,
        cache_directory: Path,
        label: str,
        recordings: dict[str, Any],
        *identity: object,
        inputs: Sequence[StepInput] = (),
    ) -> None:
        """`recordings` maps each recording's cache key to a value that the subclass defines."""
        super().__init__(cache_directory, label, inputs, *identity)
        self.requested_recordings = recordings
        self.corrupt_count = 0
        # The requested matrices that are verified and current.
        self.index = ShardIndex(self.directory, np.empty(0, shards.RECORD_DTYPE))

    @abstractmethod
    def get_batch(self, keys: Sequence[str]) -> Any:
        """Return the input of the batch function for the recordings `keys`."""

    @abstractmethod
    def build_batch_function(self, fused_steps: Sequence[Self] = ()) -> BatchFunction:
        """Return the function that workers call to compute a batch's matrices, in order.

        Each recording's matrix is followed by its matrix for each of the `fused_steps`.
        """

    def get_batch_size(self, count: int) -> int:
        """Return a batch size for `count` recordings that balances workers and shows progress."""
        return min(max(count // 512, 8), 64)

    def get_input_hashes(self, keys: Keys) -> Array:
        """Return, for each recording, a hash of the inputs of its matrix."""
        return shards.to_key_array(keys)

    @property
    def is_complete(self) -> bool:
        return len(self.index.keys) == len(self.requested_recordings)

    def is_cached(self, since: float = 0) -> bool:
        if self.read_entry().get("basis") != self.hash_inputs():
            return False
        if not self.is_complete:
            index = ShardIndex.read(self.directory)
            keys = shards.to_key_array(list(self.requested_recordings))
            index.filter_records(np.isin(index.keys, keys, assume_unique=True))
            is_current = index.records["basis"] == self.get_input_hashes(index.keys)
            index.filter_records(is_current & (index.records["time"] >= since))
            self.corrupt_count = index.drop_corrupt()
            self.index = index
        return self.is_complete

    def _write_output(self, mapper: Mapper, since: float) -> None:
        with ExitStack() as locks:
            fused_steps = []
            for step in self.fused_steps:
                # Skip a step that another run has locked, to avoid deadlock.
                with suppress(Timeout):
                    if step is not self and not step.is_cached(since):
                        locks.enter_context(
                            get_lock(self.cache_directory, step.lock_name).acquire(timeout=0)
                        )
                        if not step.is_cached(since):
                            step.prepare_directory()
                            fused_steps.append(step)
            self.prepare_directory()
            self.compute(mapper, self.directory, fused_steps)

    def prepare_directory(self) -> None:
        """Create the output directory, or empty it if the inputs have changed."""
        if self.corrupt_count:
            log.warning(
                f"Checksum mismatch in {self.corrupt_count:,} cached arrays of {self.directory}."
            )
            self.corrupt_count = 0
        basis = self.hash_inputs()
        with self._lock_index():
            if self.read_entry().get("basis") != basis:
                atomic_files.remove_directory(self.directory)
                self.index = ShardIndex(self.directory, np.empty(0, shards.RECORD_DTYPE))
            self.directory.mkdir(parents=True, exist_ok=True)
            for name in (NEEDS_COMPACTION, shards.INDEX_FILE):
                (self.directory / name).touch()
            entry = self._build_entry(basis, [])
            atomic_files.write_manifest(self.directory / ENTRY_FILE, FORMAT, entry, sizes=False)

    def compute(
        self, mapper: Mapper, output_directory: Path, fused_steps: Sequence[Self] = ()
    ) -> None:
        missing_keys = {step: set(step._find_missing_keys()) for step in fused_steps}
        key_groups: dict[tuple[Self, ...], list[str]] = {}
        for key in self._find_missing_keys():
            key_groups.setdefault(
                tuple(step for step in missing_keys if key in missing_keys[step]), []
            ).append(key)
        for steps, keys in key_groups.items():
            self._compute_and_append(mapper, keys, steps)

    def _find_missing_keys(self) -> Iterable[str]:
        return compress(
            self.requested_recordings, ~self.index.has_keys(list(self.requested_recordings))
        )

    def _compute_and_append(
        self, mapper: Mapper, keys: list[str], fused_steps: Sequence[Self]
    ) -> None:
        for step in fused_steps:
            log.debug(f"  with it, {step.label}")
        new_records = {step: [step.index.records] for step in (self, *fused_steps)}
        write = partial(
            write_batch,
            self.build_batch_function(fused_steps),
            [step.directory for step in new_records],
        )
        batches = [keys[span] for span in iter_slices(len(keys), self.get_batch_size(len(keys)))]
        label = "; ".join(step.label for step in new_records)
        results = track_progress(mapper(write, map(self.get_batch, batches)), label, len(batches))
        for batch_keys, written in zip(batches, results, strict=True):
            for step, step_results in zip(new_records, written, strict=True):
                new_records[step].append(step.append_records(batch_keys, step_results))
        for step in list(new_records):
            step.index = ShardIndex(step.directory, np.concatenate(new_records.pop(step)))
            step.is_computed = True

    def append_records(self, keys: Sequence[str], written: Iterable[WrittenMatrix]) -> Array:
        """Add the `written` matrices of `keys` to the index file, and return their records."""
        records = shards.build_records(keys, self.get_input_hashes(keys), written)
        with self._lock_index():
            shards.add_to_index(self.directory, records)
        return records

    def _lock_index(self) -> AbstractContextManager[None]:
        return acquire_lock(self.cache_directory, f"{self.key}-index", self.label)


def write_batch(
    batch_function: BatchFunction, directories: list[Path], batch: Any
) -> list[list[WrittenMatrix]]:
    """Return the checksum and location of each matrix, for each of the `directories`."""
    with ExitStack() as stack:
        appenders = [stack.enter_context(shards.open_shard_appender(path)) for path in directories]
        written = []
        for matrix, append in zip(batch_function(batch), cycle(appenders)):
            matrix = np.ascontiguousarray(matrix, np.float32)
            written.append((hash_bytes(matrix.reshape(-1).data), append(matrix)))
    return [written[first :: len(directories)] for first in range(len(directories))]


class ShardSelection(NamedTuple):
    """A subset of a sharded step's recordings, as the input of another step."""

    step: ShardedStep
    keys: Sequence[str]

    @property
    def key(self) -> str:
        return hash_values(self.step.key, self.keys)

    def get_fingerprint(self) -> str:
        index = self.step.index
        keys = shards.to_key_array(self.keys)
        return hash_values(
            [hash_bytes(index.get_column(name, keys).data) for name in ("checksum", "basis")]
        )
