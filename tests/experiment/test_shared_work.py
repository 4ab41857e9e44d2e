"""Work that several stages, steps or runs share gives the same results as separate work."""

import time
from collections import Counter
from pathlib import Path

import pytest

import sre
from sre.cache.step import get_lock
from sre.frontend.cepstra import Cepstra
from sre.io.audio import reader
from sre.models.kernels import frame_kernels
from sre.pipeline.audio_metadata import scan_recordings
from sre.pipeline.prefetch import MAX_FRONT_ENDS, FeaturePrefetcher
from sre.pipeline.stages import features
from tests.experiment.conftest import read_experiment_scores


@pytest.fixture
def decode_counts(monkeypatch):
    counts = Counter()
    open_audio = reader.open_audio

    def count_and_open(source, contents=None):
        counts[source.paths[0]] += 1
        return open_audio(source, contents)

    monkeypatch.setattr(reader, "open_audio", count_and_open)
    return counts


def test_run_decodes_new_audio_once(runner, decode_counts):
    actual = read_experiment_scores(runner.run())
    assert set(decode_counts.values()) == {1}
    assert "features" in runner.get_computed_stages()
    assert read_experiment_scores(runner.run("--stage=1", "--force")) == actual
    assert set(decode_counts.values()) == {2}


def test_sweep_decodes_once_for_all_front_ends(runner, decode_counts):
    runner.run("-m", "features.cepstra=12,13", "--stop-stage=1")
    assert set(decode_counts.values()) == {1}
    assert len(runner.read_shard_locations("features")) == 2 * len(decode_counts)


def test_stage_0_alone_extracts_no_features(runner):
    runner.run("--stop-stage=0")
    assert not runner.read_shard_locations("features")


def test_stage_0_extracts_no_clean_features_under_condition(runner, decode_counts):
    runner.run("--stop-stage=1", "condition.snr=10")
    assert len(runner.read_shard_locations("features")) == len(decode_counts)


def test_stage_0_keeps_cached_features_of_touched_files(runner):
    runner.run("--stop-stage=1")
    expected = runner.read_shard_locations("features")
    for path in runner.data_directory.glob("*.wav"):
        path.touch()
    runner.run("--stop-stage=1")
    assert runner.read_shard_locations("features") == expected
    assert not runner.get_computed_stages()


def test_feature_steps_share_lock_only_within_corpus(runner, monkeypatch):
    steps = []
    create_step = features.FeatureStep.__init__

    def create_and_record(step, *arguments):
        create_step(step, *arguments)
        steps.append(step)

    monkeypatch.setattr(features.FeatureStep, "__init__", create_and_record)
    runner.run("--stop-stage=1", "condition.snr=10")
    runner.run("--stop-stage=1", "condition.snr=20")
    first, second = steps
    assert first.lock_name == second.lock_name
    for path in runner.data_directory.glob("*.wav"):
        runner.rewrite_audio(Path(path).stem, lambda samples: samples / 2)
    with get_lock(first.cache_directory, first.lock_name):  # waiting for it would time out
        runner.run("--stop-stage=1", "condition.snr=10")
    assert steps[-1].directory == first.directory
    assert runner.get_computed_stages() == {"features"}


def test_trials_and_t_norm_select_gaussians_once(runner, monkeypatch):
    calls = []
    select = frame_kernels.select_top_gaussians
    monkeypatch.setattr(
        frame_kernels, "select_top_gaussians", lambda *x: calls.append(1) or select(*x)
    )
    runner.run("--stop-stage=6")
    test_count = runner.read_table("trials")["test"].nunique()
    assert len(calls) == test_count
    expected = read_experiment_scores(runner.run("norms=[none,t]"))
    assert len(calls) == 2 * test_count
    assert read_experiment_scores(runner.run("norms=[none,t]", "--stage=6", "--force")) == expected
    assert len(calls) == 3 * test_count


def test_sweep_isolates_failing_front_end(runner, monkeypatch):
    compute = Cepstra.compute_frames_and_powers

    def compute_or_fail(front_end, samples):
        if front_end.cepstra == 13:
            raise ZeroDivisionError
        return compute(front_end, samples)

    monkeypatch.setattr(Cepstra, "compute_frames_and_powers", compute_or_fail)
    runner._execute(["-m", "features.cepstra=12,13", "--stop-stage=2"])
    assert len(list(runner.exp.glob("store/ubm/*/entry.json"))) == 1
    assert runner.error


def test_prefetcher_limits_open_shards(tmp_path):
    front_ends = [sre.front_end("lfcc", range_db=value) for value in range(20, 90)]
    assert len(FeaturePrefetcher(tmp_path, front_ends, 0, lambda: True).steps) == MAX_FRONT_ENDS


def test_forced_scans_read_every_corpus_again(runner, decode_counts):
    paths = sorted(runner.data_directory.glob("*.wav"))[:2]
    corpora = [{"recording": sre.Source((str(path),))} for path in paths]
    time.sleep(0.05)  # a file's signature is not cached within a clock tick of its last write
    for is_forced in (False, False, True):
        min_cache_time = time.time() if is_forced else 0
        for sources in corpora:
            scan_recordings(sources, runner.exp, map, min_cache_time)
    assert list(decode_counts.values()) == [2, 2]
