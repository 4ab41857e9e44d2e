"""Reading a finished experiment: `sre.open` and `sre dump`."""

import kaldiio
import numpy as np
import pytest
import soundfile

import sre
from sre.cli import main
from tests.experiment.conftest import read_experiment_scores


def test_intermediates_reproduce_score(runner):
    directory = runner.run("systems=[cosine,ivector,jfa]", "system.ivector.rank=5")
    run = sre.open(directory)
    name = "eval000-2"
    frames = sre.front_end().extract(*soundfile.read(runner.get_audio_path(name)))
    np.testing.assert_allclose(frames, frames := run.features(name), atol=1e-5)
    ubm = run.ubm("cosine")
    u = run.subspace("cosine")
    statistics = ubm.statistics(frames)
    counts = statistics.counts[0]
    first = statistics.first[0]
    np.testing.assert_array_equal(run.statistics(name), np.c_[counts, first])
    precision = np.eye(3) + np.einsum("c,cfr,cfs->rs", counts, u, u)
    factors = np.linalg.solve(precision, np.einsum("cfr,cf->r", u, first))
    np.testing.assert_allclose(run.factors(name, "cosine"), factors, atol=1e-4)

    a, b = (run.vectors(recording, "cosine") for recording in ("eval000-0", name))
    scores = run.scores("cosine").set_index(["model", "test"])
    assert scores["score"]["eval000-0", name] == pytest.approx(
        a @ b / np.sqrt(a @ a * (b @ b)), 1e-4
    )
    for column, kind in {"score": "scores", "llr": "llrs"}.items():
        written = {
            k[2:]: v
            for k, v in read_experiment_scores(directory, kind).items()
            if k[1] == "cosine.none"
        }
        assert scores[column].to_dict() == written
    assert scores["target"].sum() == runner.read_table("trials")["target"].sum()
    assert (run.vectors(name, "ivector").shape, run.factors(name, "jfa").shape) == ((5,), (3,))
    decision = (
        run.trained("cosine")
        .enrol(runner.get_audio_path("eval000-0"))
        .verify(runner.get_audio_path(name))
    )
    assert decision.score == pytest.approx(scores["score"]["eval000-0", name], abs=1e-5)


@pytest.mark.parametrize("kind", ["features", "statistics", "vectors", "factors"])
def test_dump_writes_every_recording_with_speech(runner, tmp_path, kind):
    runner.rewrite_audio("eval000-3", np.zeros_like)
    directory = runner.run("gender_dependent=true")
    for name in ("out/a.ark", "out/a.npz"):
        assert main(["dump", str(directory), kind, "--out", str(tmp_path / name)]) == 0
    ark = kaldiio.load_scp(str(tmp_path / "out/a.scp"))
    npz = np.load(tmp_path / "out/a.npz")
    assert set(ark) == set(npz) == set(runner.read_table("recordings")["recording"]) - {"eval000-3"}
    for name in ("eval000-0", "background001-1"):
        expected = getattr(sre.open(directory), kind)(name)
        np.testing.assert_array_equal(ark[name], expected)
        np.testing.assert_array_equal(npz[name], expected)


def test_dump_writes_ubm_and_subspace_by_name(runner, tmp_path):
    run = sre.open(runner.run())
    run.dump("ubm", tmp_path / "ubm.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "ubm.npz")["means"], run.ubm().means)
    run.dump("subspace", tmp_path / "u.ark")
    [(_, matrix)] = kaldiio.load_ark(str(tmp_path / "u.ark"))
    np.testing.assert_array_equal(matrix, run.subspace().reshape(8 * 50, 3))


def test_dump_of_missing_array_leaves_no_file(runner, tmp_path):
    run = sre.open(runner.run("systems=gmm_ubm"))
    with pytest.raises(sre.InputError, match="gmm_ubm has no factors"):
        run.dump("factors", tmp_path / "out/x.ark")
    assert not list((tmp_path / "out").iterdir())
    with pytest.raises(sre.InputError, match=r"\.ark or \.npz"):
        run.dump("vectors", tmp_path / "x.txt")
    with pytest.raises(sre.InputError, match="No recording is called ghost"):
        run.features("ghost")


def test_read_results_reads_sweep(runner):
    assert sre.read_results(runner.run("-m", "rank=1,2"))["rank"].tolist() == [1, 1, 2, 2]


def test_items_survives_concurrent_recomputation(runner, monkeypatch):
    monkeypatch.setattr("sre.experiment.storage.cached_outputs.BATCH_SIZE", 1)
    run = sre.open(runner.run())
    expected = dict(run.items("features"))
    items = run.items("features")
    first = next(items)
    runner.run("--force", "--stage=1", "--stop-stage=1")
    np.testing.assert_equal(dict([first, *items]), expected)
