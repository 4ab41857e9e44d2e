"""Time whole commands in this working tree and in a checkout of another commit."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.runs import RUN, time_command, write_scores

SWEEP = "run", "-m", "systems=eigenchannel", "norms=none", "exp={}"


def compare_commands(name, checkouts, *arguments):
    """Time `sre ARGUMENTS` in each of `checkouts`, consecutively, as a machine's speed drifts.

    `checkouts` maps an output directory, which replaces {} in `arguments`, to a source directory.
    """
    before, now = (
        time_command(
            name,
            *("env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "sre"),
            *(str(argument).replace("{}", str(directory)) for argument in arguments),
        )
        for directory, checkout in checkouts.items()
    )
    return now | {"released": before, "ratio": round(before["seconds"] / now["seconds"], 2)}


def measure_score_difference(released_directory, directory):
    """Return the largest change of a score, in standard deviations of the scores of its file."""
    differences = []
    for path in directory.glob("scores/*/*.*.txt"):
        expected, actual = (
            np.loadtxt(root / path.relative_to(directory), usecols=2)
            for root in (released_directory, directory)
        )
        differences.append(np.abs(actual - expected).max() / expected.std())
    return float(max(differences))


def compare_demo(checkouts):
    compare_commands("compiling the kernels", checkouts, "run", "exp={}/first")
    compare_commands("loading", checkouts, "export", "{}/first/demo/default", "{}/first.sre")
    yield compare_commands("demo", checkouts, "run", "exp={}")
    yield compare_commands("sre export", checkouts, "export", "{}/demo/default", "{}/demo.sre")
    yield compare_commands("a sweep of 2 ranks", checkouts, *SWEEP, "rank=11,12")
    yield compare_commands("a sweep of 6 ranks", checkouts, *SWEEP, "rank=13,14,15,16,17,18")
    files = write_scores(next(iter(checkouts)), 2_000_000)
    yield compare_commands("sre eval", checkouts, "eval", *files)


def compare_tables(checkouts, recipe, corpus_root):
    for path in corpus_root.rglob("*.flac"):
        path.read_bytes()  # so that neither side waits for the disk
    corpus = "corpus=librispeech", f"corpus.root={corpus_root}"
    arguments = "run", "--tables", f"recipe={recipe}", *corpus, f"exp={{}}/{recipe}"
    row = compare_commands(f"{recipe}'s tables", checkouts, *arguments)
    directories = (next(root.glob(f"{recipe}/{recipe}/*/tables")).parent for root in checkouts)
    return row | {"score_difference": measure_score_difference(*directories)}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.release", description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument("librispeech", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {
            Path(scratch, "released"): arguments.checkout.absolute(),
            Path(scratch, "ours"): RUN.parent,
        }
        for row in compare_demo(checkouts):
            print(json.dumps(row), flush=True)
        for recipe in ("matrouf2007", "kenny2004"):
            row = compare_tables(checkouts, recipe, arguments.librispeech.absolute())
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
