"""Time whole commands, start-up and files included, with their peak memory."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import yaml

from benchmarks.timing import measure_best_time
from sre.io.kaldi_archive import write_archive

RUN = Path(__file__).parent.parent / "run.sh"
SRE = [sys.executable, "-m", "sre"]
# A process's peak memory starts from that of its parent, so a small process launches it.
PRINT_PEAK = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def time_command(name, *command):
    """Run `command`, and return its seconds, peak memory in MB, and seconds for each stage."""
    start = time.perf_counter()
    arguments = [sys.executable, "-S", "-c", PRINT_PEAK, *command]
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert process.stderr
    stages = dict[str, float]()
    stage_starts = []
    lines = []
    for line in process.stderr:
        lines.append(line)
        if match := re.match(r"Stage \d: (\w+)", line):
            stage_starts.append((match[1], time.perf_counter()))
    peak, _ = process.communicate()
    if process.returncode:
        sys.exit(f"{name} failed:\n{''.join(lines)}")
    stage_starts.append(("", time.perf_counter()))
    for (stage, began), (_, ended) in pairwise(stage_starts):
        stages[stage] = round(stages.get(stage, 0) + ended - began, 1)
    peak_mb = int(peak) / (10**6 if sys.platform == "darwin" else 10**6 / 1024)
    return {
        "run": name,
        "seconds": round(stage_starts[-1][1] - start, 2),
        "peak_mb": round(peak_mb),
        "stages": stages,
    }


def time_demo(scratch):
    yield time_command("demo", RUN, f"exp={scratch}")
    yield time_command("demo again", RUN, f"exp={scratch}")


def write_scores(scratch, count, systems=1):
    """Write a shuffled score file for each system, and the key. Return their paths."""
    rng = np.random.default_rng(0)
    is_target = rng.random(count) < 0.1
    paths = [scratch / f"scores{n}" for n in range(systems)]
    for path in paths:
        scores = rng.normal(3 * is_target)
        order = rng.permutation(count).tolist()
        with path.open("w") as file:
            file.writelines(f"model{n % 2000} test{n // 2000} {scores[n]:.6f}\n" for n in order)
    with (key := scratch / "key").open("w") as file:
        labels = np.where(is_target, "target", "nontarget").tolist()
        file.writelines(f"model{n % 2000} test{n // 2000} {labels[n]}\n" for n in range(count))
    return *paths, key


def prepare_embedding_command(scratch, sessions=1):
    """Write embeddings of VoxCeleb1-E's size, and return the command that scores them.

    Each of the 5,994 training speakers has `sessions` embeddings.
    """
    rng = np.random.default_rng(0)
    speakers = 1251
    size = 192
    count = 145_000
    trials = 577_000
    speaker_indices = np.sort(rng.integers(speakers, size=count))
    vectors = rng.normal(size=(speakers, size))[speaker_indices] + rng.normal(0, 1.5, (count, size))
    ids = np.array(
        [f"id{owner:05d}/video{n // 8:05d}/{n:06d}.wav" for n, owner in enumerate(speaker_indices)]
    )
    cohort = [f"cohort{n:04d}-{session:02d}" for n in range(5994) for session in range(sessions)]
    training = rng.normal(size=(5994, 1, size)) + rng.normal(0, 1.5, (5994, sessions, size))
    write_archive(scratch / "test.ark", zip(ids, vectors, strict=True))
    write_archive(scratch / "train.ark", zip(cohort, training.reshape(-1, size), strict=True))
    models = rng.integers(count, size=trials)
    first = np.searchsorted(speaker_indices, speaker_indices[models])
    sizes = np.bincount(speaker_indices)[speaker_indices[models]]
    same = first + (models - first + rng.integers(1, sizes)) % sizes
    tests = np.where(rng.random(trials) < 0.5, same, rng.integers(count, size=trials))
    keys = np.where(speaker_indices[models] == speaker_indices[tests], "target", "nontarget")
    lists = {
        "test/utt2spk": (f"{name} {name[:7]}" for name in ids),
        "train/utt2spk": (f"{name} {name[:-3]}" for name in cohort),
        "trials": map(" ".join, zip(ids[models], ids[tests], keys, strict=True)),
    }
    for name, lines in lists.items():
        (scratch / name).parent.mkdir(exist_ok=True)
        (scratch / name).write_text("\n".join(lines))
    parts = {"train": "train", "enrol": "test", "test": "test", "trials": "trials"}
    arguments = [f"corpus.{key}={scratch / name}" for key, name in parts.items()]
    arguments += [
        f"system.vectors.source=[{scratch}/test.scp,{scratch}/train.scp]",
        f"exp={scratch}",
    ]
    return [RUN, *arguments, "corpus=kaldi", "systems=vectors"]


def time_voxceleb(scratch):
    """Generated vectors at the size of VoxCeleb1-E, from Kaldi's files to the report."""
    arguments = (
        *prepare_embedding_command(scratch),
        "norms=as",
        "cohort.size=null",
        "cohort.top=300",
    )
    vectors = np.random.default_rng(0).standard_normal((145_000, 192), np.float32)

    def multiply_by_cohort():
        for row in range(0, len(vectors), 2048):
            vectors[row : row + 2048] @ vectors[:5994].T

    yield {
        "run": "the bare cohort product",
        "seconds": round(measure_best_time(multiply_by_cohort)[0], 1),
    }
    yield time_command("vectors with AS-norm", *arguments)


def _prepare_generated_corpus(scratch, recipe, **sizes):
    """Generate features, and return the command that runs `recipe` on them."""
    corpus = {"name": "generated", "prepare": f"{RUN.parent}/benchmarks/generated.py:prepare"}
    corpus |= {"scale": "full", "directory": str(scratch / f"{recipe}-features"), **sizes}
    (scratch / "study.yaml").write_text(yaml.safe_dump({"based_on": recipe, "corpus": corpus}))
    arguments = RUN, f"recipe={scratch}/study.yaml", f"exp={scratch}"
    time_command("generating", *arguments, "--stop-stage=0")
    return arguments


def prepare_matrouf_command(scratch, frames=6000, times=1):
    sizes = {"speakers": 124, "recordings": 2938, "models": 314, "tests": 850, "trials": 9366}
    sizes = {key: times * value for key, value in sizes.items()}
    fixed = {"shape": [512, 50], "frames": frames, "ubm_recordings": 10**7 // frames, "cohort": 200}
    return _prepare_generated_corpus(scratch, "matrouf2007", **sizes, **fixed)


def time_matrouf(scratch):
    yield time_command("Matrouf's tables, full size", *prepare_matrouf_command(scratch), "--tables")


def time_scaling(scratch):
    """Short recordings, so that ten times the paper's corpus fits in 35 GB of disk."""
    for times in (1, 10):
        with tempfile.TemporaryDirectory(dir=scratch) as directory:
            yield time_command(
                f"matrouf2007, {times} × the paper",
                *prepare_matrouf_command(Path(directory), 1000, times),
            )


def prepare_kenny_command(scratch):
    sizes = {"shape": [4096, 26], "frames": 3000, "ubm_recordings": 254, "speakers": 254}
    sizes |= {"recordings": 2540, "models": 87, "tests": 100, "trials": 1100, "cohort": 60}
    return (
        *_prepare_generated_corpus(scratch, "kenny2004", **sizes),
        "ubm.size=4096",
        "systems=[jfa]",
    )


def time_kenny(scratch):
    yield time_command("kenny2004, 4,096 Gaussians", *prepare_kenny_command(scratch))


def main():
    functions = time_demo, time_voxceleb, time_matrouf, time_scaling, time_kenny
    runs = {function.__name__.removeprefix("time_"): function for function in functions}
    parser = argparse.ArgumentParser("python -m benchmarks.runs", description=__doc__)
    parser.add_argument("runs", nargs="+", choices=runs)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--keep", metavar="DIR", help="work in this new directory, and keep it")
    arguments = parser.parse_args()
    rows = []
    for name in arguments.runs:
        with tempfile.TemporaryDirectory() as scratch:
            directory = Path(arguments.keep or scratch).absolute()
            directory.mkdir(parents=True, exist_ok=True)
            for row in runs[name](directory):
                print(json.dumps(row, ensure_ascii=False), flush=True)
                rows.append(row)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
