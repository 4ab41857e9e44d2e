"""Fault tolerance: signals, full disks, corrupt files and degenerate data."""

import errno
import os
import resource
import signal
import time

import numpy as np
import psutil
import pytest

import sre
from sre.cache.garbage_collection import acquire_cache_lease
from sre.cli import main
from sre.engine.checkpoints import CheckpointingRunner
from sre.models import eigenchannels
from sre.pipeline.stages import features
from sre.utils import atomic_files
from tests.conftest import corrupt_file
from tests.experiment.conftest import assert_same_scores, read_experiment_scores

pytestmark = pytest.mark.slow

ALL_STAGE_OVERRIDES = "systems=[eigenchannel,jfa]", "training=joint", "norms=[zt]"


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def wait_for_log_line(process, text):
    assert any(text in line for line in process.stderr)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_run_resumes_after_signal_in_every_stage(runner, signal_number, tmp_path):
    expected = read_experiment_scores(runner.run(*ALL_STAGE_OVERRIDES, f"exp={tmp_path}/unbroken"))
    rng = np.random.default_rng(signal_number)
    for stage in range(9):
        with runner.start_process(*ALL_STAGE_OVERRIDES, "--verbose") as process:
            wait_for_log_line(process, f"Stage {stage}")
            time.sleep(rng.uniform(0, 0.5 if stage == 8 else 0.04))
            os.killpg(process.pid, signal_number)
            assert "Traceback" not in process.stderr.read()
        assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    assert read_experiment_scores(runner.run(*ALL_STAGE_OVERRIDES)) == expected


@pytest.mark.parametrize("settings", [["engine=dask"], ["-m", "rank=1,2", "hydra/launcher=joblib"]])
def test_sigint_stops_workers_without_traceback(runner, settings):
    with runner.start_process(*settings) as process:
        wait_for_log_line(process, "Stage 2")
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert workers
    alive = psutil.wait_procs(workers, timeout=2)[1]
    assert not [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("module", "function", "calls_before_failure", "total"),
    [(eigenchannels, "run_m_step", 7, 20), (features, "_extract_recording", 40, 96)],
)
def test_step_resumes_after_write_error(
    runner, monkeypatch, tmp_path, module, function, calls_before_failure, total
):
    expected = read_experiment_scores(runner.run(f"exp={tmp_path}/whole"))
    original = getattr(module, function)
    calls = []

    def call_or_fail(*arguments):
        if len(calls) == limit:
            raise OSError(errno.ENOSPC, "No space left on device")
        calls.append(arguments)
        return original(*arguments)

    runner.run("--stop-stage=0")  # so that stage 1 extracts the features itself
    monkeypatch.setattr(module, function, call_or_fail)
    limit = calls_before_failure
    assert "Free some space" in runner.run_expecting_error("jobs=1")
    assert runner.error.errno == errno.ENOSPC
    limit = None
    assert read_experiment_scores(runner.run()) == expected
    assert len(calls) == total


def test_training_loops_resume_from_checkpoint(runner, monkeypatch, tmp_path):
    original = CheckpointingRunner.iterate
    resumed = set()

    def stop_and_resume(runner, name, iteration, state, count):
        original(runner, name, iteration, state, 1)
        resumed.add(name)
        empty = {key: array[:0] for key, array in state.items()}  # only the checkpoint has values
        return original(runner, name, iteration, empty, count)

    expected = read_experiment_scores(runner.run(*ALL_STAGE_OVERRIDES, f"exp={tmp_path}/whole"))
    monkeypatch.setattr(CheckpointingRunner, "iterate", stop_and_resume)
    assert_same_scores(
        read_experiment_scores(runner.run(*ALL_STAGE_OVERRIDES)), expected, tolerance=0
    )
    assert resumed >= {"UBM", "eigenchannels", "joint EM"}


@pytest.mark.parametrize("max_file_bytes", [100, 20_000, 150_000])
def test_full_disk_reports_path_and_preserves_results(runner, max_file_bytes):
    directory = runner.run()
    before = read_all_files(directory)
    expected = read_experiment_scores(directory)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    with runner.start_process("--force", preexec_fn=limit_files) as process:
        message = process.stderr.read()
    assert process.returncode == 1
    assert "Traceback" not in message
    assert str(runner.exp) in message.splitlines()[-1]
    assert "Free some space" in message
    assert read_all_files(directory) == before
    assert_same_scores(
        read_experiment_scores(runner.run("--force", "--stage", "5")), expected, tolerance=0
    )
    assert {"enrol", "score"} <= runner.get_computed_stages()


def test_read_only_output_directory_reports_error(runner, monkeypatch):
    def raise_read_only(path, *_, **__):  # permissions would not stop a test run as root
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(os, "mkdir", raise_read_only)
    assert "Check its permissions" in runner.run_expecting_error()


@pytest.mark.parametrize("corruption", ["truncate", "empty", "delete"])
def test_corrupt_file_is_recomputed(runner, corruption):
    directory = runner.run("norms=[t]")
    expected = read_experiment_scores(directory)
    paths = [
        min(stage.glob("*/*.npy"))
        for stage in runner.exp.glob("store/*")
        if any(stage.glob("*/*.npy"))
    ]
    paths += [
        max(runner.exp.glob("store/enrol/*/entry.json")),
        directory / "scores/dev/eigenchannel.t.txt",
    ]
    assert len(paths) == 7
    for path in paths:
        contents = path.read_bytes()
        corrupt_file(path, corruption)
        assert runner.run("norms=[t]") == directory
        assert path.read_bytes() == contents
    for pattern in ("features/*/*.shard", "stats/*/index"):
        path = min(runner.exp.glob(f"store/{pattern}"))
        corrupt_file(path, corruption)
        assert runner.run("norms=[t]") == directory
        assert runner.get_computed_stages() == {pattern.partition("/")[0]}
    assert read_experiment_scores(directory) == expected


def test_concurrent_runs_share_cache(runner, tmp_path):
    runs = [runner.start_process(*ALL_STAGE_OVERRIDES, "--verbose") for _ in range(2)]
    logs = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert logs.count("\n  UBM of") == 1
    [directory] = runner.exp.glob("study/*")
    assert read_experiment_scores(directory) == read_experiment_scores(
        runner.run(*ALL_STAGE_OVERRIDES, f"exp={tmp_path}/alone")
    )


def test_compaction_waits_for_last_lease(runner):
    settings = "--stop-stage", "3", "jobs=2"
    runner.run(*settings)
    size = runner.count_shard_bytes()
    with acquire_cache_lease(runner.exp / "store"):
        runner.run(*settings, "--force")
        assert runner.count_shard_bytes() == 2 * size
    assert runner.count_shard_bytes() == size
    runner.run(*settings, "--force")
    assert runner.count_shard_bytes() == size
    assert len(list(runner.exp.glob("store/features/*/*"))) <= 2 + 2  # the entry and the index


def test_clean_rejects_leased_cache(runner, capsys):
    runner.run("--stop-stage", "2")
    with acquire_cache_lease(runner.exp / "store"):
        assert main(["store", str(runner.exp), "--clean"]) == 1
    assert "A run is using" in capsys.readouterr().err
    assert list(runner.exp.glob("store/ubm/*"))


def test_different_config_gets_new_directory(runner):
    first = runner.run("norms=[none,t]")
    before = read_all_files(first)
    second = runner.run("rank=2")
    assert (first.name, second.name) == ("x", "x-2")
    assert read_all_files(first) == before
    assert not list(second.rglob("*.t.txt"))
    assert runner.run("rank=2") == second


def test_rerun_preserves_user_files(runner):
    directory = runner.run()
    (directory / "notes.txt").write_text("mine")
    (directory / "audio").symlink_to(runner.data_directory)
    runner.edit_table("trials", lambda trials: trials[1:])
    assert (runner.run() / "notes.txt").read_text() == "mine"
    assert (directory / "audio").readlink() == runner.data_directory


def test_recover_directory_restores_interrupted_commit(tmp_path):
    directory = tmp_path / "results"
    atomic_files.get_staging_directory(directory).mkdir()
    (atomic_files.get_staging_directory(directory) / "table").write_text("old")
    atomic_files.commit_directory(directory)
    directory.rename(tmp_path / ".results.retired")
    atomic_files.recover_directory(directory)
    assert (directory / "table").read_text() == "old"


def test_trials_without_speech_are_counted(runner):
    for name in ("background000-0", "background001-2", "dev001-0"):
        runner.rewrite_audio(name, np.zeros_like)
    runner.rewrite_audio("eval000-3", lambda samples: samples[4000:4400])
    runner.rewrite_audio("eval002-3", np.sign)
    directory = runner.run(
        "systems=[gmm_ubm,eigenchannel,svm,jfa]", "training=joint", "norms=[none,zt,as]"
    )
    scores = read_experiment_scores(directory)
    llrs = read_experiment_scores(directory, "llrs")
    results = sre.read_results(directory)
    assert len(scores) == 4 * 3 * 144
    for key, score in scores.items():
        silent = key[2] == "dev001-0" or key[3] == "eval000-3"
        assert (score, llrs[key]) == (-10_000, 0) if silent else abs(score) < 100
    assert set(results["targets"] + results["nontargets"]) == {72}
    assert np.isfinite(results.select_dtypes("number")).all(axis=None)
    assert len((directory / "no_speech.csv").read_text().splitlines()) == 1 + 12


def test_long_repeated_audio_keeps_its_scores(runner):
    def score_repeated_audio(copies):
        runner.rewrite_audio("eval000-3", lambda loop: np.tile(loop[:24_000].astype("f"), copies))
        return read_experiment_scores(runner.run("systems=[gmm_ubm,jfa]"))

    runner.rewrite_audio("eval000-3", lambda samples: np.resize(samples, 24_000))
    minutes = score_repeated_audio(60)
    hours = score_repeated_audio(3600)
    assert len(hours) == 2 * 144
    assert hours != minutes
    for key, score in hours.items():
        assert (
            score == pytest.approx(minutes[key], abs=0.005) if "gmm" in key[1] else abs(score) < 10
        )


def test_invalid_recording_error_names_recording(runner):
    runner.rewrite_audio("eval000-3", lambda samples: np.r_[samples, np.nan])
    assert all(
        word in runner.run_expecting_error()
        for word in ("eval000-3", str(runner.data_directory), "NaN")
    )
    runner.get_audio_path("eval000-3").unlink()
    assert "95 of 96 files found" in runner.run_expecting_error()


@pytest.mark.parametrize(
    ("settings", "remedy", "before_any_work"),
    [
        (["ubm.size=4096"], "lower ubm.size", False),
        (["norms=[t]", "cohort.size=1"], "cohort.size", True),
        (["norms=[zt]", "cohort.size=2"], "at least 3", True),
        (["systems=jfa", "speaker_rank=13"], "speaker_rank=12 or less", True),
        (["systems=ivector"], "system.ivector.rank", True),
    ],
)
def test_infeasible_size_error_names_key(runner, settings, remedy, before_any_work):
    assert remedy in runner.run_expecting_error(*settings)
    assert before_any_work != bool(list(runner.exp.rglob("*.shard")))


def test_one_recording_per_speaker_requires_rank_zero(runner):
    runner.edit_table("recordings", lambda table: table.assign(subspace=table["cohort"]))
    assert "set rank=0" in runner.run_expecting_error()
    assert sre.read_results(runner.run("rank=0", "systems=[eigenchannel,jfa]"))["eer"].mean() < 0.35


@pytest.mark.parametrize("system", ["eigenchannel", "svm", "jfa"])
def test_norm_rejects_cohort_with_zero_variance(runner, system):
    def duplicate_cohort_audio(table):
        return table.assign(path=table["path"].mask(table["cohort"], "background000-0.wav"))

    runner.edit_table("recordings", duplicate_cohort_audio)
    for norm in ("z", "t"):
        assert "no spread" in runner.run_expecting_error(f"systems={system}", f"norms={norm}")


def test_run_reports_all_list_errors(runner):
    runner.edit_table("enrolments", lambda table: table[1:])
    runner.edit_table("trials", lambda table: table.replace("eval000-3", "ghost"))
    message = runner.run_expecting_error()
    assert "not enrolled: dev000-0" in message
    assert "ghost" in message
