"""Calling a Python peer in its separate environment, with arrays passed through files."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np


def call(programs, module, task, scratch, **arrays):
    np.savez(scratch / "in.npz", **arrays)
    command = [programs / "python", "-W", "ignore", "-m", __name__, module, task, scratch]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    with np.load(scratch / "out.npz") as out:
        return float(out["seconds"]), out["result"]


if __name__ == "__main__":
    module, task, scratch = sys.argv[1:]
    function = getattr(importlib.import_module(f"benchmarks.peers.{module}"), f"time_{task}")
    seconds, result = function(**np.load(Path(scratch, "in.npz")))
    np.savez(Path(scratch, "out.npz"), seconds=seconds, result=result)
