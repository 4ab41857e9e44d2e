"""The origin of a report: its corpus, its date, and the version of the code."""

import os
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sre.utils.git import read_git_status

CHECKOUT_DIRECTORY = Path(__file__).parents[2]
DEFAULT_RECIPE = "demo"
# These corpus names are file layouts. The value is the key that holds the evaluated data.
LAYOUT_PATH_KEYS = {"folder": "root", "manifest": "root", "kaldi": "test"}
GENERIC_DIRECTORY_NAMES = {"wav", "wavs", "flac", "audio", "data", "dev", "eval", "test"}


def get_corpus_label(config: Mapping[str, Any]) -> str:
    """Return report.corpus, or else the corpus's name; for a file layout, its directory's name."""
    if label := config.get("report", {}).get("corpus"):
        return label
    corpus = config["corpus"]
    location = corpus.get(LAYOUT_PATH_KEYS.get(corpus["name"]))
    if not location:
        return corpus["name"]
    location = location[0] if isinstance(location, list) else location
    directory = Path(os.path.abspath(str(location)))  # noqa: PTH100 - a symlink keeps its name
    if corpus["name"] == "manifest":
        directory = directory.parent
    is_generic = directory.name.lower() in GENERIC_DIRECTORY_NAMES
    return f"{directory.parent.name}/{directory.name}" if is_generic else directory.name


def format_title(recipe: str, corpus_label: str, name: str) -> str:
    """Return the title of a run or a sweep. The default recipe is named only on its own corpus."""
    if recipe == DEFAULT_RECIPE and corpus_label != "synthetic":
        return f"{corpus_label}: {name}"
    return f"{recipe} on {corpus_label}: {name}"


def collect_provenance() -> dict[str, str]:
    """Return the current date and the version of the code, by heading."""
    date = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    return {"Date": date, "Version": f"sre {version('sre-recipes')}{describe_commit()}"}


@cache
def describe_commit(directory: Path = CHECKOUT_DIRECTORY) -> str:
    """Return `, commit HASH` if `directory` is the root of a Git checkout, and otherwise ''."""
    if not ((directory / ".git").exists() and (status := read_git_status(directory))):
        return ""
    suffix = " with uncommitted changes" if status.is_modified else ""
    return f", commit {status.commit[:10]}{suffix}"
