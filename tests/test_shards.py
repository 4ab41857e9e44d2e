"""Sharded steps and their storage, on synthetic matrices."""

import os
import pickle
from functools import partial

import numpy as np
import pytest

from sre.cache import shards
from sre.cache.sharded_step import ShardedStep
from sre.cache.shards import ShardIndex, compact_shards
from sre.cache.step import acquire_lock
from sre.engine.threads import open_threads
from sre.errors import InputError
from tests.conftest import corrupt_file


def build_matrix(key, scale):
    """Return a deterministic matrix, which is empty if `key` is a multiple of 7."""
    return scale * np.arange(int(key) % 7 * 30, dtype="f").reshape(-1, 30) + int(key)


class NumberStep(ShardedStep):
    stage = "numbers"

    def __init__(self, cache_directory, numbers, scale=1, fails_at=None):
        super().__init__(cache_directory, "numbers", dict.fromkeys(map(str, numbers)), scale)
        self.scale = scale
        self.fails_at = fails_at
        self.computed = []

    def get_batch(self, keys):
        return keys

    def build_batch_function(self, fused_steps=()):
        return partial(self.compute_matrices, [self, *fused_steps])

    def compute_matrices(self, steps, keys):
        for key in keys:
            if int(key) == self.fails_at:
                raise KeyboardInterrupt
            self.computed.append(int(key))
            yield from (build_matrix(key, step.scale) for step in steps)


def compute_step(cache_directory, numbers, mapper=map, since=0, **options):
    step = NumberStep(cache_directory, numbers, **options)
    step.compute_if_missing(mapper, since)
    assert_matrices_equal(step.index, numbers, step.scale)
    return step


def assert_matrices_equal(index, numbers, scale=1):
    keys = list(map(str, numbers))
    for key, stored in zip(keys, index.get_reader(keys)(), strict=True):
        np.testing.assert_array_equal(stored, build_matrix(key, scale), strict=True)


def list_shards(step):
    return sorted(step.directory.glob("*.shard"))


def test_shard_count_depends_on_size_and_worker_count(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MAX_SHARD_BYTES", 100_000)
    with open_threads(3) as mapper:
        step = compute_step(tmp_path, range(2000), mapper)
    sizes = [path.stat().st_size for path in list_shards(step)]
    assert sum(size < 100_000 for size in sizes) <= 3
    assert max(sizes) < 110_000
    assert len(pickle.dumps(step.index.get_reader(["5", "6"]))) < 1000


def test_compute_if_missing_computes_only_new_keys(tmp_path):
    compute_step(tmp_path, range(50))
    assert compute_step(tmp_path, range(60, 20, -1)).computed == list(range(60, 49, -1))
    assert compute_step(tmp_path, range(61)).computed == []


def test_compute_if_missing_resumes_at_interrupted_batch(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        (killed := NumberStep(tmp_path, range(40), fails_at=21)).compute_if_missing(map)
    with (killed.directory / "index").open("ab") as index:
        index.write(b"half a record")
    assert compute_step(tmp_path, range(40)).computed == list(range(16, 40))
    assert compute_step(tmp_path, range(40)).computed == []


@pytest.mark.parametrize("corruption", ["truncate", "empty", "delete"])
@pytest.mark.parametrize("pattern", ["*.shard", "index"])
def test_compute_if_missing_recomputes_only_lost_matrices(tmp_path, pattern, corruption):
    numbers = [n for n in range(20) if n % 7]
    [path] = compute_step(tmp_path, numbers).directory.glob(pattern)
    corrupt_file(path, corruption)
    compute_step(tmp_path, range(100, 120))  # must not append at the truncated offsets
    assert compute_step(tmp_path, numbers).computed == (
        numbers[-1:] if corruption == "truncate" else numbers
    )


@pytest.mark.parametrize("corruption", ["truncate", "delete"])
def test_shard_reader_rejects_corruption_after_indexing(tmp_path, corruption):
    step = compute_step(tmp_path, [1, 8])
    corrupt_file(*list_shards(step), corruption)
    reader = step.index.get_reader(["8"])
    for read in (reader, reader.iter_mapped, partial(reader.read_stacked, 30)):
        with pytest.raises(InputError, match="damaged or removed"):
            list(read())


def test_shard_index_stays_valid_during_forced_recomputation(tmp_path):
    reading = compute_step(tmp_path, range(20))
    forced = NumberStep(tmp_path, range(30))
    forced.scale = 2
    forced.compute_if_missing(map, since=np.nextafter(reading.index.records["time"].max(), np.inf))
    assert_matrices_equal(reading.index, range(20), scale=1)
    assert_matrices_equal(ShardIndex.read(forced.directory), range(30), scale=2)


def test_compute_if_missing_fuses_unlocked_steps(tmp_path):
    compute_step(tmp_path, range(5), scale=2)
    first, second, locked = group = [NumberStep(tmp_path, range(10 * n), n) for n in (1, 2, 3)]
    first.fused_steps = group
    with acquire_lock(tmp_path, locked.key, ""):
        first.compute_if_missing(map)
    assert second.compute_if_missing(map) and locked.compute_if_missing(map)
    assert [step.computed for step in group] == [[*range(10)], [*range(10, 20)], [*range(30)]]
    for step in group:
        assert_matrices_equal(
            ShardIndex.read(step.directory), step.requested_recordings, step.scale
        )


@pytest.mark.parametrize("kill_index", range(7))
def test_compact_shards_survives_interruption(tmp_path, monkeypatch, kill_index):
    def compact_to_even():
        index = ShardIndex.read(directory)
        index.filter_records(index.keys.astype(int) % 2 == 0)
        compact_shards(index, max_unused_fraction=0)

    def call_or_interrupt(original, *arguments, **options):
        if next(calls) == kill_index:
            raise KeyboardInterrupt
        return original(*arguments, **options)

    monkeypatch.setattr(shards, "MAX_SHARD_BYTES", 5000)
    directory = compute_step(tmp_path, range(40)).directory
    calls = iter(range(99))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "unlink", partial(call_or_interrupt, os.unlink))
        patch.setattr(shards, "add_to_index", partial(call_or_interrupt, shards.add_to_index))
        compact_to_even()
    assert_matrices_equal(ShardIndex.read(directory), range(0, 40, 2))
    compact_to_even()
    assert_matrices_equal(index := ShardIndex.read(directory), range(0, 40, 2))
    assert (index.count_unused_bytes(), len(index.keys)) == (0, 20)


def test_compact_shards_merges_small_shards(tmp_path):
    for count in range(1, shards.MAX_SMALL_SHARDS + 2):
        with open_threads(1) as mapper:
            step = compute_step(tmp_path, range(count), mapper)
    assert len(list_shards(step)) == count
    compact_shards(ShardIndex.read(step.directory), max_unused_fraction=0.5)
    assert len(list_shards(step)) == 1
    assert compute_step(tmp_path, range(count)).computed == []
