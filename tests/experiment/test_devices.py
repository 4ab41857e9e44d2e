"""device=torch-cpu runs the code that a GPU would, and must match the CPU's results."""

import json
import re
import subprocess
import sys
from argparse import Namespace

import numpy as np
import pytest

import sre
from sre.models import eigenchannels
from sre.models.devices import Device, DeviceCache
from sre.models.jfa_scoring import likelihood_ratios
from tests.experiment.conftest import read_experiment_scores
from tests.models import literal, strict_torch

pytestmark = pytest.mark.slow

torch = strict_torch.torch

TORCH = Device("torch-cpu")
SYSTEMS = "gmm_ubm eigenchannel in_model in_features linear svm ivector jfa joint map eigenvoices"
VARIANTS = """
system:
  in_model: {type: eigenchannel, compensation: model}
  in_features: {type: eigenchannel, compensation: feature}
  ivector: {rank: 6, scoring: plda}
  joint: {type: jfa, training: joint, minimum_divergence: true, d_floor: 0.5, iterations: 3}
  map: {type: joint, rank: 0, speaker_rank: 0}
  eigenvoices: {type: jfa, rank: 0, diagonal: false}
"""
WITHOUT_TORCH = """
import sys, sre, sre.cli
model, enrolled, test, *arguments = sys.argv[1:]
print(sre.Verifier(model).enrol(enrolled).verify(test).score, flush=True)
assert sre.cli.main([*arguments, "--stop-stage=7"]) == 0
assert not {"torch", "array_api_compat"} & set(sys.modules)
"""


def assert_scores_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in {key[1] for key in expected}:
        keys = [key for key in expected if key[1] == name]
        actual_scores, expected_scores = (
            np.array([scores[key] for key in keys]) for scores in (actual, expected)
        )
        assert np.abs(actual_scores - expected_scores).max() < 1e-3 * expected_scores.std(), name


@pytest.mark.parametrize("has_free_memory", [True, False])
def test_device_cache_requires_free_memory(has_free_memory, torch, monkeypatch):
    monkeypatch.setattr(Device, "has_free_memory", lambda _: has_free_memory)
    reads = []
    cache = DeviceCache(TORCH, lambda stride: reads.append(stride) or np.arange(6)[::stride], 10**6)
    assert [cache.load(stride).tolist() for stride in (3, 3, 6)] == [[0, 3], [0, 3], [0]]
    assert reads == ([3, 6] if has_free_memory else [3, 3, 6])
    assert len(cache.entries) == has_free_memory


def test_run_torch_matches_cpu_and_records_devices(runner, torch):
    with runner.recipe.open("a") as recipe:
        recipe.write(VARIANTS)
    settings = f"systems=[{','.join(SYSTEMS.split())}]", "norms=[none,zt]"
    expected = read_experiment_scores(runner.run(*settings))
    directory = runner.run(*settings, "device=torch-cpu", "--force", "--stage=3")
    assert read_experiment_scores(directory) != expected
    assert_scores_close(read_experiment_scores(directory), expected)
    devices = json.loads((directory / "experiment.json").read_text())["devices"]
    assert devices.pop("ubm") == ["cpu"]
    assert devices == {stage: ["torch-cpu"] for stage in ("stats", "subspace", "enrol", "score")}


def test_verify_torch_trained_model_without_torch(runner, torch, tmp_path):
    expected = read_experiment_scores(runner.run("systems=jfa"))
    directory = runner.run("systems=jfa", "device=torch-cpu", "--force")
    assert_scores_close(scores := read_experiment_scores(directory), expected)
    sre.export(directory, tmp_path / "model.sre")
    (_, _, model, test), score = next(iter(scores.items()))
    enrolments = runner.read_table("enrolments")
    [enrolled] = enrolments["recording"][enrolments["model"] == model]
    paths = tmp_path / "model.sre", runner.get_audio_path(enrolled), runner.get_audio_path(test)
    command = [
        sys.executable,
        "-c",
        WITHOUT_TORCH,
        *paths,
        *runner.build_arguments("systems=jfa", "rank=2"),
    ]
    first_line, *_ = subprocess.check_output(command, text=True).splitlines()
    assert float(first_line) == pytest.approx(score, abs=1e-3 * np.std(list(scores.values())))


def test_run_torch_resumes_from_checkpoint(runner, torch, monkeypatch):
    expected = read_experiment_scores(
        runner.run("device=torch-cpu", "rank=2", f"exp={runner.exp}2")
    )
    calls = []
    run_m_step = eigenchannels.run_m_step

    def run_m_step_or_fail(sums):
        calls.append(sums)
        if len(calls) == 4:
            raise sre.InputError("Stopped.")
        return run_m_step(sums)

    monkeypatch.setattr(eigenchannels, "run_m_step", run_m_step_or_fail)
    runner.run_expecting_error("device=torch-cpu", "rank=2")
    assert read_experiment_scores(runner.run("device=torch-cpu", "rank=2")) == expected
    assert "resuming after iteration 3" in runner.log


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["device=cuda:63"], "needs an NVIDIA GPU|no cuda:63|needs PyTorch"),
        (["-m", "device=cpu,torch-cpu"], "give one device"),
        (["device=gpu"], "Give cpu, cuda"),
        (["device=cuda", "engine=dask"], "engine=local"),
    ],
)
def test_run_rejects_unavailable_device_before_stages(settings, message, runner):
    assert re.search(message, runner.run_expecting_error(*settings))
    assert "Stage" not in runner.log


def test_run_without_torch_names_install_command(runner, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "tools/install.sh gpu" in runner.run_expecting_error("device=cuda")


def test_benchmark_kernels_match_plain_pytorch():
    pytest.importorskip("torch", reason="needs the extra gpu")
    from benchmarks import devices

    rows = list(devices.benchmark_kernels(Namespace(device="torch-cpu", share=0.001), None))
    assert [row["difference"] < 1e-3 for row in rows] == [True] * 5


def test_benchmark_kenny_peer_matches_formula():
    pytest.importorskip("torch", reason="needs the extra gpu")
    from benchmarks import data
    from benchmarks.peers import with_numpy, with_torch

    model, priors, tests = data.generate_kenny_trials(gaussian_count=16, speaker_count=2)
    arrays = {"u": model.u, "v": model.v, "d": model.d, **vars(priors), **vars(tests)}
    _, actual = with_torch.time_kenny(**arrays)
    literal.assert_near(actual, with_numpy.compute_literal_ratios(model, priors, tests))


@pytest.mark.parametrize("frames", [500, 360_000])
def test_likelihood_ratios_torch_matches_numpy(frames, torch, rng):
    inputs = literal.make_ill_conditioned_trials(rng, frames, 0.1)
    trials = np.nonzero(np.ones((6, 12)))
    actual = likelihood_ratios(*TORCH.put(inputs), trials)
    np.testing.assert_allclose(actual, likelihood_ratios(*inputs, trials), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("free", "cached", "has_free_memory"), [(3, 0, False), (3, 2, True), (70, 0, True)]
)
def test_has_free_memory_reserves_4_gb(free, cached, has_free_memory, torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", {1: (free * 2**30, 80 * 2**30)}.get)
    monkeypatch.setattr(torch.cuda, "memory_reserved", {1: (1 + cached) * 2**30}.get)
    monkeypatch.setattr(torch.cuda, "memory_allocated", {1: 2**30}.get)
    assert Device("cuda:1").has_free_memory() == has_free_memory


def test_run_out_of_gpu_memory_suggests_one_job(runner, torch, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr("sre.models.torch_gmm.TorchGmmKernels.accumulate_sums", raise_out_of_memory)
    assert "set jobs=1" in runner.run_expecting_error("device=torch-cpu")
