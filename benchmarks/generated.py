"""A corpus of generated features, as large as the papers' or larger."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kaldiio
import numpy as np
import pandas as pd

import sre
from benchmarks import data


def prepare(
    directory: Path,
    shape: tuple[int, int],
    frames: int,
    ubm_recordings: int,
    speakers: int,
    recordings: int,
    models: int,
    tests: int,
    trials: int,
    cohort: int,
):
    """`models`, `tests` and `trials` are counts for each of the two sets."""
    rng = np.random.default_rng(0)
    rows = [
        {"recording": f"ubm{n}", "speaker_index": 10**6 + n, "ubm": True}
        for n in range(ubm_recordings)
    ]
    rows += [
        {
            "recording": f"train{n}",
            "speaker_index": n % speakers,
            "subspace": True,
            "cohort": n < cohort,
        }
        for n in range(recordings)
    ]
    enrolments, pairs = [], []
    for number, name in enumerate(["dev", "eval"], 2):
        first = number * 10**6
        rows += [{"recording": f"{name}-m{n}", "speaker_index": first + n} for n in range(models)]
        rows += [
            {"recording": f"{name}-t{n}", "speaker_index": first + n % models} for n in range(tests)
        ]
        enrolments += [(name, f"m{n}", f"{name}-m{n}") for n in range(models)]
        for test in range(tests):
            count = (trials + test) // tests
            impostors = test + 1 + rng.choice(models - 1, count - 1, replace=False)
            pairs += [
                (name, f"m{n % models}", f"{name}-t{test}", n == test) for n in (test, *impostors)
            ]
    table = pd.DataFrame(rows).assign(kind="features", speaker=lambda rows: rows["speaker_index"])
    table["path"] = _write_features(directory, table, shape, frames)
    return sre.Corpus(
        table,
        pd.DataFrame(enrolments, columns=["set", "model", "recording"]),
        pd.DataFrame(pairs, columns=["set", "model", "test", "target"]),
        development="dev",
    )


def _write_features(directory, table, shape, frames):
    gmm = data.generate_ubm(shape)
    channels = 0.01 * np.random.default_rng(1).standard_normal((*shape, data.RANK), "f")

    def write_recording(row):
        if not (path := directory / f"{row.recording}.ark").exists():
            rng = np.random.default_rng([row.speaker_index, row.Index])
            offset = 0.02 * np.random.default_rng(row.speaker_index).standard_normal(shape, "f")
            offset += channels @ rng.standard_normal(data.RANK, "f")
            kaldiio.save_ark(str(path), {"x": data.generate_frames(gmm, frames, rng, offset)})
        return f"{path}:2"

    directory.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(write_recording, table.itertuples()))
