"""Cache invalidation: no stale results, and no unnecessary recomputation."""

import errno
import importlib
import os
import py_compile
import shutil
import sys

import numpy as np
import pytest

import sre
from sre.cache import keys
from sre.cache.shards import ShardIndex
from sre.engine.plugins import PluginChangedError, resolve_reference
from sre.frontend import base
from sre.frontend.base import FrontEnd
from sre.models import eigenchannels
from sre.pipeline import audio_metadata
from sre.pipeline.stages import features
from tests.conftest import PROJECT_ROOT
from tests.experiment.conftest import read_experiment_scores


@pytest.fixture
def decoded_sources(monkeypatch):
    """A list that records every audio source that is decoded."""
    sources = []
    original = audio_metadata.read_audio
    for module in (audio_metadata, features):
        monkeypatch.setattr(module, "read_audio", lambda s: sources.append(s) or original(s))
    return sources


@pytest.mark.parametrize("recomputation", ["forced", "deleted"])
def test_changed_features_invalidate_later_stages(runner, monkeypatch, tmp_path, recomputation):
    before = read_experiment_scores(runner.run("norms=[t]"))
    original = FrontEnd.extract_from_waveform

    def extract_fewer_frames(*arguments):
        speech = original(*arguments)
        return speech._replace(frames=speech.frames[5:])

    monkeypatch.setattr(FrontEnd, "extract_from_waveform", extract_fewer_frames)
    if recomputation == "forced":
        runner.run("norms=[t]", "--force", "--stage", "1", "--stop-stage", "1")
    else:
        for path in runner.exp.glob("store/features/*/*.shard"):
            path.unlink()
    after = read_experiment_scores(runner.run("norms=[t]"))
    assert (
        after == read_experiment_scores(runner.run("norms=[t]", f"exp={tmp_path}/fresh")) != before
    )


def test_identical_features_keep_later_stages_cached(runner):
    runner.run()
    runner.run("--force", "--stage", "1", "--stop-stage", "1")
    runner.run()
    assert runner.get_computed_stages() == set()


def test_changed_ubm_invalidates_checkpoint(runner, monkeypatch, tmp_path):
    original = eigenchannels.run_m_step
    calls = []

    def run_failing_m_step(*arguments):
        calls.append(arguments)
        if len(calls) == 15:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(eigenchannels, "run_m_step", run_failing_m_step)
    runner.run_expecting_error()
    assert list(runner.exp.glob("store/subspace/.*/eigenchannels.checkpoint"))
    monkeypatch.setattr("sre.models.ubm.SPLIT_DISTANCE", 0.3)
    runner.run("--force", "--stage", "ubm", "--stop-stage", "ubm")
    assert read_experiment_scores(runner.run()) == read_experiment_scores(
        runner.run(f"exp={tmp_path}/fresh")
    )


def test_audio_with_same_size_and_mtime_invalidates_cache(runner, tmp_path):
    before = read_experiment_scores(runner.run())
    path = runner.get_audio_path("eval000-3")
    status = path.stat()
    path.write_bytes(
        path.read_bytes()[:44]
        + runner.get_audio_path("eval002-2").read_bytes()[44:][::-1][1:]
        + b"0"
    )
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert (
        read_experiment_scores(runner.run())
        == read_experiment_scores(runner.run(f"exp={tmp_path}/fresh"))
        != before
    )


def test_run_rejects_audio_modified_during_run(runner, monkeypatch):
    original = features.read_audio

    def replace_first(source):
        if "eval000-3" in source.paths[0]:
            runner.rewrite_audio("eval000-3", np.flip)
        return original(source)

    runner.run("--stop-stage=0")  # so that stage 1 decodes the audio itself
    monkeypatch.setattr(features, "read_audio", replace_first)
    assert "changed during this run" in runner.run_expecting_error()


def test_rerun_decodes_only_modified_audio(runner, decoded_sources):
    runner.run()
    decoded_sources.clear()
    runner.run("rank=2")
    assert not decoded_sources
    runner.rewrite_audio("eval000-3", np.flip)
    runner.run()
    assert {source.paths for source in decoded_sources} == {
        (str(runner.get_audio_path("eval000-3")),)
    }


def test_front_ends_share_decoding_and_vad(runner, decoded_sources, monkeypatch, tmp_path):
    def read_checksums(exp):
        indexes = (ShardIndex.read(directory) for directory in exp.glob("store/features/*"))
        return {
            index.directory.name: index.records[["key", "checksum"]].tolist() for index in indexes
        }

    settings = "--stop-stage=1", "simulated_channels=1", "system.linear.features=mfcc"
    settings += "system.jfa.features=lfcc", "system.jfa.features.sample_rate=7000"
    for system in ("cosine", "linear", "jfa"):
        applicable = [s for s in settings if not s.startswith("system.") or f".{system}." in s]
        runner.run(*applicable, f"systems={system}", f"exp={tmp_path}/apart")
    runner.run("--stop-stage=0")
    decoded_sources.clear()
    rates = []
    original = base.detect_voice_activity
    monkeypatch.setattr(
        base, "detect_voice_activity", lambda *a: rates.append(a[1]) or original(*a)
    )
    runner.run(*settings, "systems=[cosine,linear,jfa]")
    assert rates.count(8000) == rates.count(7000) == 96 + 48
    assert len(decoded_sources) == 96  # a recording and its simulated copy share one too
    assert len(read_checksums(runner.exp)) == 3
    assert read_checksums(runner.exp) == read_checksums(tmp_path / "apart")


def test_moved_corpus_hits_cache_and_exports_calibration(runner, tmp_path, capsys):
    runner.run()
    shutil.copytree(runner.data_directory, tmp_path / "copy", copy_function=shutil.copy)
    directory = runner.run(f"corpus.directory={tmp_path}/copy")
    # The settings differ, so the results go to a new directory.
    assert runner.get_computed_stages() == {"evaluate"}
    shutil.rmtree(runner.data_directory)
    sre.export(directory, tmp_path / "model")
    assert "not calibrated" not in capsys.readouterr().err


def test_changed_data_backs_up_previous_results(runner, tmp_path):
    directory = runner.run()
    snapshots = []
    for name in ("eval000-3", "dev000-3"):
        snapshots.append({p.relative_to(directory): p.read_bytes() for p in directory.rglob("*.*")})
        runner.rewrite_audio(name, np.flip)
        assert runner.run() == directory
    for number, files in enumerate(snapshots, start=1):
        backup = directory.with_name(f"x.earlier-{number}")
        assert {path: (backup / path).read_bytes() for path in files} == files
        assert read_experiment_scores(backup) != read_experiment_scores(directory)
    assert str(backup) in runner.log
    log = (directory / "run.log").read_text()
    assert (runner.run("--force") / "run.log").read_text().startswith(log)
    assert len(list(directory.parent.iterdir())) == 3


def test_changed_data_backs_up_previous_sweep_summary(runner):
    directory = runner.run("-m", "rank=1,2")
    summary = (directory / "summary.csv").read_text()
    runner.run("-m", "rank=1,2")
    assert not list(directory.parent.glob("*earlier*"))
    runner.edit_table("trials", lambda trials: trials[1:])
    runner.run("-m", "rank=1,2")
    assert (directory.with_name("x.earlier-1") / "summary.csv").read_text() == summary


PLUGIN = """
from sre.systems.base import System
{top}
class Dot(System):
    def enrol(self, background, speakers):
        return speakers.load().pooled.estimate_map_offsets(14).reshape(len(speakers.sizes), -1)
    def score(self, background, models, tests, trial_mask):
        {inside}
        return helpers.gain() * models @ self.enrol(background, tests).T
"""


@pytest.mark.parametrize("import_scope", ["top", "inside"])
def test_edited_plugin_import_is_rejected_until_restart(
    runner, tmp_path, monkeypatch, import_scope
):
    package = tmp_path / f"own_{import_scope}"
    (tmp_path / "mine/system").mkdir(parents=True)
    package.mkdir()
    lines = {"top": "", "inside": "", import_scope: f"from {package.name} import helpers"}
    (tmp_path / "mine/system/dot.yaml").write_text("class: dot.py:Dot\n")
    (tmp_path / "mine/system/dot.py").write_text(PLUGIN.format(**lines))
    (package / "__init__.py").write_text("")
    (package / "helpers.py").write_text("from .deep import GAIN\ndef gain(): return GAIN\n")
    (package / "deep.py").write_text("GAIN = 1\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    settings = f"--config-dir={tmp_path}/mine", "systems=dot"
    before = read_experiment_scores(runner.run(*settings))

    (package / "deep.py").write_text('"""Why."""\n\nGAIN = (1)  # unchanged\n')
    runner.run(*settings)
    assert runner.get_computed_stages() == set()

    (package / "deep.py").write_text("GAIN = 2\n")
    runner.run_expecting_error(*settings)
    assert isinstance(runner.error, PluginChangedError)
    arguments = [word for word in runner.build_arguments(*settings) if word != "rank=3"]
    runner.build_arguments = lambda: arguments  # a subprocess rejects the unread `rank`
    python_path = os.pathsep.join([str(tmp_path), str(PROJECT_ROOT)])
    with runner.start_process(env=os.environ | {"PYTHONPATH": python_path}) as process:
        log = process.stderr.read()
    assert process.returncode == 0, log
    expected = {trial: 2 * score for trial, score in before.items()}
    assert read_experiment_scores(runner.exp / "study/x-2") == pytest.approx(expected)


def test_resolve_reference_rejects_module_edited_after_user_import(tmp_path, monkeypatch):
    source = tmp_path / "imported_early.py"
    source.write_text("GAIN = 1\n")
    py_compile.compile(source)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("imported_early")
    source.write_text("GAIN = 2\n")
    for _ in range(2):
        with pytest.raises(PluginChangedError):
            resolve_reference("imported_early:GAIN", "key")


def test_resolve_reference_loads_plugin_fixed_after_failed_import(tmp_path):
    source = tmp_path / "broken.py"
    source.write_text("from os import missing\n")
    with pytest.raises(sre.InputError):
        resolve_reference(f"{source}:GAIN", "key")
    source.write_text("GAIN = 2\n")
    assert resolve_reference(f"{source}:GAIN", "key") == 2


def test_stale_bytecode_of_plugin_import_is_ignored(runner, tmp_path):
    (directory := tmp_path / "mine/system").mkdir(parents=True)
    (directory / "dot.yaml").write_text("class: dot.py:Dot\n")
    (directory / "dot.py").write_text(PLUGIN.format(top="import beside as helpers", inside=""))
    (helpers := directory / "beside.py").write_text("def gain(): return +1\n")
    py_compile.compile(helpers)
    settings = f"--config-dir={tmp_path}/mine", "systems=dot"
    status = helpers.stat()
    helpers.write_text("def gain(): return -1\n")
    os.utime(helpers, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert sre.read_results(runner.run(*settings))["eer"].min() > 0.5


def test_hash_module_code_covers_only_imported_code(tmp_path, monkeypatch):
    def hash_stage_modules(name, edited=None, change=lambda text: text + "EDITED = 1\n"):
        package = shutil.copytree(PROJECT_ROOT / "sre", tmp_path / name / "sre")
        if edited:
            (package / edited).write_text(change((package / edited).read_text()))
        monkeypatch.setattr(keys, "PACKAGE_DIRECTORY", package)
        return [
            keys.hash_module_code(package / f"pipeline/stages/{s}.py") for s in ("features", "ubm")
        ]

    def replace_comments(text):
        return "# New.\n" + text.replace('"""The ', '"""Reworded, the ').replace("  # ", "  # So ")

    features, ubm = hash_stage_modules("plain")
    assert hash_stage_modules("report", "report/plots.py") == [features, ubm]
    assert hash_stage_modules("jfa", "models/jfa.py") == [features, ubm]
    assert hash_stage_modules("words", "frontend/cepstra.py", replace_comments) == [features, ubm]
    assert hash_stage_modules("sphere", "io/audio/sphere.py")[0] != features
    after = hash_stage_modules("kernels", "models/kernels/frame_kernels.py")
    assert (after[0] == features, after[1] == ubm) == (True, False)
