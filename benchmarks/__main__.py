"""Time this project and its peers side by side, and check that they agree."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.tasks import TASKS, Tasks

MAX_DIFFERENCE = 1e-3  # in standard deviations of the result


def compare_runs(task, runs):
    (_, ours, expected), *peers = runs
    differences = {}
    for name, _, result in peers:
        if expected is not None:
            differences[name] = float(np.abs(result - expected).max() / expected.std())
    name, seconds, _ = min(peers, key=lambda run: run[1])
    return {
        "task": task,
        "ours": ours,
        "peer": seconds,
        "peer_name": name,
        "ratio": seconds / ours,
        "peers": {name: seconds for name, seconds, _ in peers},
        "differences": differences,
    }


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="times are in seconds")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--peers", type=Path, default=Path(".benchmarks/peers"), metavar="DIR")
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        tasks = Tasks(arguments.peers.absolute(), Path(scratch))
        for task in arguments.tasks:
            rows.append(row := compare_runs(task, list(getattr(tasks, f"benchmark_{task}")())))
            difference = max(row["differences"].values(), default=np.nan)
            print(
                f"{task:12} ours {row['ours']:7.3f} s   {row['peer_name']:12} {row['peer']:7.3f} s"
                f"   ratio {row['ratio']:5.1f}   difference {difference:.0e}",
                flush=True,
            )
            if arguments.json:
                arguments.json.write_text(json.dumps(rows, indent=1) + "\n")
    if mismatched := [
        r["task"] for r in rows if not all(d < MAX_DIFFERENCE for d in r["differences"].values())
    ]:
        sys.exit(f"The results differ from a peer's in: {', '.join(mismatched)}")


main()
