"""The state of a Git checkout, for provenance."""

import subprocess
from pathlib import Path
from typing import NamedTuple


class GitStatus(NamedTuple):
    commit: str
    is_modified: bool  # whether tracked files have uncommitted changes


def read_git_status(directory: Path) -> GitStatus | None:
    """Return the status of the repository of `directory`; None if there is none, or no commit."""
    output = _run_git(directory, "status", "--porcelain=v2", "--branch", "-uno")
    if not output or output[0] == "# branch.oid (initial)":
        return None
    is_modified = any(not line.startswith("#") for line in output)
    return GitStatus(output[0].removeprefix("# branch.oid "), is_modified)


def is_tracked(path: Path) -> bool:
    return bool(_run_git(path.parent, "ls-files", "--", path.name))


def _run_git(directory: Path, *arguments: str) -> list[str]:
    """Return the lines of the output; none if Git is missing or fails."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        process = subprocess.run(
            command, cwd=directory, capture_output=True, check=True, timeout=30
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return process.stdout.decode(errors="replace").splitlines()
