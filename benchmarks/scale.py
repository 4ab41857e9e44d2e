"""Time and memory for very many short recordings, from Kaldi's feature files to the report."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.runs import RUN, time_command
from sre.io.kaldi_archive import write_archive

SHAPE = 8, 10  # of the UBM
FRAMES = 40  # per recording
SESSIONS = 10  # recordings per speaker
TRIALS = 5  # per recording
FRACTIONS = {"train": 0.4, "enrol": 0.1, "test": 0.5}  # of the recordings


def write_corpus(directory, count):
    """Write three Kaldi data directories and the trials, and return their overrides."""
    rng = np.random.default_rng(0)
    gmm = data.generate_ubm(SHAPE)
    sizes = {}
    for part, fraction in FRACTIONS.items():
        sizes[part] = size = round(fraction * count)
        speaker_count = size // SESSIONS if part == "train" else sizes["enrol"]
        offsets = 0.3 * np.random.default_rng(part == "train").standard_normal(
            (speaker_count, *SHAPE)
        )
        features = (
            (f"{part}{n}", data.generate_frames(gmm, FRAMES, rng, offsets[n % speaker_count]))
            for n in range(size)
        )
        write_archive(directory / part / "feats.ark", features)
        kind = "background" if part == "train" else "speaker"
        with (directory / part / "utt2spk").open("w") as file:
            file.writelines(f"{part}{n} {kind}{n % speaker_count}\n" for n in range(size))
    with (directory / "trials").open("w") as file:
        for test in range(sizes["test"]):
            impostors = 1 + rng.choice(
                speaker_count - 1, round(TRIALS / FRACTIONS["test"]) - 1, replace=False
            )
            file.write(f"speaker{test % speaker_count} test{test} target\n")
            file.writelines(
                f"speaker{(test + n) % speaker_count} test{test} nontarget\n" for n in impostors
            )
    return [
        "corpus=kaldi",
        *(f"corpus.{name}={directory / name}" for name in [*FRACTIONS, "trials"]),
    ]


def time_corpus_sizes(count):
    """Yield the timings at `count` recordings, and at ten times as many."""
    settings = "systems=[cosine]", "norms=[t]", f"ubm.size={SHAPE[0]}", "rank=2", "cohort.size=100"
    for size in (count, 10 * count):
        with tempfile.TemporaryDirectory() as scratch:
            corpus = write_corpus(Path(scratch), size)
            name = f"{size:,} recordings, {TRIALS * size:,} trials"
            row = time_command(name, RUN, *corpus, *settings, f"exp={scratch}/exp")
            stored = Path(scratch, "exp", "store").rglob("*")
            yield row | {"stored_files": sum(path.is_file() for path in stored)}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument(
        "--recordings", type=int, default=100_000, metavar="N", help="it runs at N and at 10 N"
    )
    for row in time_corpus_sizes(parser.parse_args().recordings):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
