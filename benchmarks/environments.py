"""A separate environment for each peer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PIP = {
    "bob": ["bob.learn.em==3.3.1", "bob.measure==6.1.1", "scikit-learn==1.5.2", "pandas==2.2.3"],
    "scikit-learn": ["scikit-learn"],
    "PyTorch": ["numpy", "torch"],
}


def install(peer: str, root: Path) -> Path:
    """Install `peer` under `root` if it is absent, and return its bin directory."""
    directory = root / peer
    if not (directory / "installed").exists():
        print(f"Installing {peer} into {directory}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        if peer == "kaldi":
            arguments = [
                "create",
                "-y",
                "-q",
                "-p",
                str(directory),
                "-c",
                "conda-forge",
                "kaldi=*=cpu*",
            ]
            _run(_find_program("micromamba"), *arguments)
        else:
            python = _find_program("python3.11") if peer == "bob" else sys.executable  # bob's pins
            _run(python, "-m", "venv", directory)
            _run(directory / "bin" / "pip", "install", "--quiet", *PIP[peer])
        (directory / "installed").touch()
    return directory / "bin"


def _find_program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"The peers need {name} on the PATH. Install it first.")


def _run(*command: str | os.PathLike[str]) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
