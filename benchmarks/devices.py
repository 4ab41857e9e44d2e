"""Compare a device with the CPU: kernel times, score agreement, and complete runs."""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import sre
from benchmarks import data, runs
from benchmarks.peers import with_torch
from benchmarks.timing import measure_best_time
from sre.engine.device import describe_device
from sre.models.devices import Device, to_numpy
from sre.models.jfa_scoring import likelihood_ratios
from sre.models.statistics import Speakers
from sre.models.subspace import Subspace, train_subspace
from sre.models.torch_gmm import create_gmm

HEAVY_STAGES = "ubm", "stats", "subspace", "enrol", "score"
RECIPES = ["demo"], ["matrouf2007"], ["kenny2004"], ["kenny2004", "training=joint"], ["best"]


def benchmark_kernels(arguments, _):
    """Yield the times of our kernels and of plain PyTorch, with the data on the device."""
    device = Device(arguments.device)
    for name, *functions in _generate_kernel_tasks(device, arguments.share):
        (ours, actual), (plain, expected) = (_time_on_device(function) for function in functions)
        difference = float(np.abs(actual - expected).max() / expected.std())
        times = {"ours": ours, "plain": plain, "ratio": plain / ours}
        yield {"kernel": name, **times, "difference": difference}


def _time_on_device(function):
    """The first call is a warm-up. Copying the result to NumPy synchronises with the device."""
    function()
    return measure_best_time(lambda: to_numpy(function()))


def _generate_kernel_tasks(device, fraction):
    rng = np.random.default_rng(2)
    for shape in (2048, 26), data.SHAPE:
        gmm = create_gmm(device, data.generate_ubm(shape).to_arrays())
        plain = device.put({name: array.astype("f") for name, array in gmm.to_arrays().items()})
        frames = device.put(data.generate_frames(gmm, round(4_000_000 * fraction), rng))
        yield (
            f"E-step, {shape[0]} × {shape[1]}",
            lambda gmm=gmm, frames=frames: gmm.accumulate_moments(frames).counts,
            lambda a=(plain, frames, 2 * shape[1] + 1): with_torch.accumulate_moments(*a)[:, 0],
        )
    offsets = device.put(
        rng.normal(0, 0.2, (max(2, round(200 * fraction)), *data.SHAPE)).astype("f")
    )
    test = frames[: data.FRAMES]
    yield (
        "top-10 ratios",
        partial(gmm.log_likelihood_ratios, test, offsets),
        partial(with_torch.compute_top_ratios, plain, test, offsets),
    )
    statistics = device.put(
        data.generate_statistics(count := max(200, round(2938 * fraction)), 124)[0]
    )
    start = device.put(Subspace.from_seed(data.SHAPE, data.RANK, 0))
    batches = [Speakers(statistics, [1] * count)]
    yield (
        "a subspace iteration",
        lambda: train_subspace(batches, start, 1, pooled=False).loadings,
        partial(with_torch.run_subspace_iteration, start.loadings, *vars(statistics).values()),
    )
    sizes = max(128, round(2048 * fraction)), max(2, round(71 * fraction))
    model, priors, tests = map(device.put, data.generate_kenny_trials(*sizes))
    model_indices, test_indices = np.nonzero(np.ones((len(priors.offsets), len(tests))))
    yield (
        "Kenny's ratio",
        lambda: likelihood_ratios(model, priors, tests, (model_indices, test_indices)),
        lambda: with_torch.compute_exact_ratios(model, priors, tests).ravel(),
    )


def check_agreement(arguments, scratch):
    """Yield each recipe's change in scores on the CPU's UBM, and in minDCF when retrained."""
    corpus = "corpus=librispeech", f"corpus.root={arguments.librispeech}", f"exp={scratch}"
    for recipe, *overrides in RECIPES:
        runs.time_command(
            recipe, runs.RUN, f"recipe={recipe}", *corpus, *overrides, "--stop-stage=1"
        )
        device = f"device={arguments.device}"
        variants = {
            "cpu": ["--stage=2"],
            "ubm": [device, "--stage=3"],
            "all": [device, "--stage=2"],
        }
        for name, variant_arguments in variants.items():
            command = (
                f"recipe={recipe}",
                f"name={name}{len(overrides)}",
                *corpus,
                *overrides,
                *variant_arguments,
                "--force",
            )
            runs.time_command(recipe, runs.RUN, *command)
        cpu, same_ubm, retrained = (
            scratch / recipe / f"{name}{len(overrides)}" for name in variants
        )
        differences = []
        for path in cpu.glob("scores/*/*.*.txt"):
            paths = path, same_ubm / path.relative_to(cpu)
            expected, actual = (np.loadtxt(location, usecols=2) for location in paths)
            differences.append(np.abs(actual - expected).max() / expected.std())
        before, after = (
            sre.read_results(location).groupby(["system", "norm"])["min_dcf"].mean()
            for location in (cpu, retrained)
        )
        yield {
            "recipe": " ".join([recipe, *overrides]),
            "score_difference": max(differences),
            "min_dcf_change": (after / before - 1).abs().max(),
        }


def benchmark_papers(arguments, scratch):
    """Yield the times of stages 2 to 6 at both papers' sizes, on the device and on --cores."""
    placements = f"device={arguments.device}", *(f"jobs={count}" for count in arguments.cores)
    commands = {
        "kenny2004": runs.prepare_kenny_command,
        "matrouf2007": runs.prepare_matrouf_command,
    }
    for name, prepare_command in commands.items():
        with tempfile.TemporaryDirectory(dir=scratch) as directory:
            command = prepare_command(Path(directory))
            runs.time_command(name, *command, "--stop-stage=1")
            for placement in placements:
                row = runs.time_command(
                    name, *command, placement, "--force", "--stage=2", "--stop-stage=6"
                )
                seconds = round(sum(row["stages"][stage] for stage in HEAVY_STAGES), 1)
                yield row | {"on": placement, "seconds": seconds}


def main():
    parts = {"kernels": benchmark_kernels, "agreement": check_agreement, "papers": benchmark_papers}
    parser = argparse.ArgumentParser("python -m benchmarks.devices", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--cores", nargs="+", type=int, default=[16, 4, 1], metavar="N")
    parser.add_argument("--librispeech", default="null", metavar="DIR", help="default: download it")
    parser.add_argument(
        "--share", type=float, default=1, help="fraction of the kernels' default workload"
    )
    arguments = parser.parse_args()
    try:
        print(json.dumps({"device": describe_device(Device(arguments.device))}))
    except sre.InputError as error:
        parser.error(str(error))
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            for row in parts[name](arguments, Path(scratch)):
                print(json.dumps(row, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
