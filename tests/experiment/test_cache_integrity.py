"""Corrupt or stale cached outputs are never used, and unrelated files are never lost."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import sre
from sre.cache import garbage_collection, shards
from sre.cache.keys import compute_cache_key
from sre.experiment.storage.cache_references import find_cache_references
from sre.io.dumps import write_dump
from sre.pipeline.stages import features
from sre.utils.options import Options
from tests.experiment.conftest import read_experiment_scores
from tests.test_shards import NumberStep, compute_step, list_shards

NORM = """
from pathlib import Path
from sre.scores.norms import Norm
class Scaled(Norm):
    gain: Path
    def apply(self, scores, of_models, of_tests):
        return scores * float(self.gain.read_text())
"""


def flip_bit(path, offset=-2):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 0x80
    path.write_bytes(contents)


def test_compute_if_missing_recomputes_only_the_corrupt_matrix(tmp_path):
    flip_bit(*list_shards(compute_step(tmp_path, range(1, 6))))
    assert compute_step(tmp_path, range(1, 6)).computed == [5]
    assert compute_step(tmp_path, range(1, 6)).computed == []


def test_compute_if_missing_warns_once_about_corrupt_shard(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("sre.utils.logging.log.warning", warnings.append)
    flip_bit(*list_shards(compute_step(tmp_path, range(1, 6))))
    compute_step(tmp_path, range(1, 6))
    assert len(warnings) == 1


def test_compute_if_missing_survives_corruption_of_any_index_byte(tmp_path):
    for offset in range(shards.RECORD_DTYPE.itemsize):
        cache_directory = tmp_path / str(offset)
        flip_bit(compute_step(cache_directory, [1, 2]).directory / "index", offset)
        assert compute_step(cache_directory, [1, 2]).computed in ([], [1])


def test_is_cached_hashes_an_unmodified_shard_once(tmp_path, monkeypatch):
    compute_step(tmp_path, [1, 2])
    monkeypatch.setattr("sre.io.checksums.time.time", lambda: 1.0)
    assert NumberStep(tmp_path, [1, 2]).is_cached()
    monkeypatch.delattr(shards, "hash_bytes")
    assert NumberStep(tmp_path, [1, 2]).is_cached()


def test_corrupt_outputs_are_rejected_by_readers_and_recomputed_by_a_run(runner, tmp_path):
    directory = runner.run()
    expected = read_experiment_scores(directory)
    for pattern in ("features/*/*.shard", "ubm/*/means.npy"):
        flip_bit(next(runner.exp.glob(f"store/{pattern}")))
        with pytest.raises(sre.InputError, match="damaged"):
            sre.open(directory).dump("features", tmp_path / "features.npz")
    with pytest.raises(sre.InputError, match="damaged"):
        sre.export(directory, tmp_path / "model.sre")
    assert "damaged" in runner.run_expecting_error(f"model={directory}")
    assert read_experiment_scores(runner.run()) == expected
    assert runner.get_computed_stages() == {"features", "ubm"}


class Resource(Options):
    paths: dict[str, list[Path]]


class Plugin(Options):
    resources: tuple[Resource, ...]


@pytest.mark.parametrize("name", ["", "nested/gain"])
def test_compute_cache_key_depends_on_contents_and_not_on_paths(tmp_path, name):
    def compute_key(directory):
        return compute_cache_key(
            Plugin(resources=[{"paths": {"a": [tmp_path / directory / name]}}])
        )

    (tmp_path / "first/nested").mkdir(parents=True)
    (tmp_path / "first/nested/gain").write_text("1")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    assert compute_key("first") == compute_key("second")
    (tmp_path / "second/nested/gain").write_text("2")
    assert compute_key("first") != compute_key("second")


def test_changing_a_plugin_file_invalidates_cache_and_export(runner, tmp_path):
    directory = tmp_path / "plugins/normalisation"
    directory.mkdir(parents=True)
    gain = tmp_path / "gain"
    gain.write_text("1")
    (directory / "scaled.py").write_text(NORM)
    (directory / "scaled.yaml").write_text(f"class: scaled.py:Scaled\ngain: {gain}\n")
    option = f"--config-dir={directory.parent}"
    experiment = runner.run(option, "norms=scaled")
    original = read_experiment_scores(experiment)
    assert sre.cli.main(["export", str(experiment), str(tmp_path / "model"), option]) == 0
    gain.write_text("2")
    assert "different contents" in runner.run_expecting_error(option, f"model={tmp_path}/model")
    expected = {key: 2 * score for key, score in original.items()}
    assert read_experiment_scores(runner.run(option, "norms=scaled")) == pytest.approx(
        expected, abs=1e-5
    )
    gain.unlink()
    assert "is missing" in runner.run_expecting_error(option, f"model={tmp_path}/model")


@pytest.mark.parametrize(
    ("output", "existing"), [("a.ark", "a.scp"), ("a.ark", "a.ark"), ("a.npz", "a.npz")]
)
def test_write_dump_replaces_only_an_unmodified_dump(tmp_path, output, existing):
    def dump_array(value):
        write_dump(tmp_path / output, [("id", np.full(2, value))])

    (tmp_path / existing).write_text("unrelated")
    with pytest.raises(sre.InputError):
        dump_array(1)
    assert (tmp_path / existing).read_text() == "unrelated"
    (tmp_path / existing).unlink()
    dump_array(1)
    dump_array(2)
    (tmp_path / existing).write_text("edited")
    with pytest.raises(sre.InputError):
        dump_array(3)


@pytest.mark.parametrize("cause", ["permission", "dangling link"])
def test_clean_removes_nothing_if_an_experiment_is_unreadable(tmp_path, monkeypatch, cause):
    output = tmp_path / "store/ubm/key"
    output.mkdir(parents=True)
    experiment = tmp_path / "experiment"
    original = os.scandir

    def scan_directory(path):
        if path == str(experiment):
            raise PermissionError(13, "Permission denied", path)
        return original(path)

    if cause == "permission":
        experiment.mkdir()
        monkeypatch.setattr(os, "scandir", scan_directory)
    else:
        experiment.symlink_to(tmp_path / "unmounted")
    with pytest.raises(sre.InputError):
        garbage_collection.collect_garbage(tmp_path, find_cache_references)
    assert output.is_dir()


def test_run_accepts_metadata_changes_of_unchanged_audio(runner, monkeypatch):
    original = features.read_audio

    def read_touched_audio(source):
        Path(source.paths[0]).touch()
        return original(source)

    monkeypatch.setattr(features, "read_audio", read_touched_audio)
    assert read_experiment_scores(runner.run())
