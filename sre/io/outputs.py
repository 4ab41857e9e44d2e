"""Checks that an output path replaces neither an input nor a file of another kind."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from sre.errors import OutputExistsError
from sre.utils import atomic_files

HEADER_BYTES = 2**18  # how much of an existing file is read to identify its kind
_FLOAT = rb"-?\d+(?:\.\d+|(?:\.\d+)?e[-+]\d+)"
_ID = rb'(?!%b )(?:"(?:[^"\n]|"")*"|[^\s"]+)' % _FLOAT  # a decimal number is not an id
_LABEL = rb"(?:non)?target"
SCORE_LINE = re.compile(
    rb"(?:%b (?P<test>%b)|%b) (?P<score>%b|-?inf|nan)(?: %b)?" % (_ID, _ID, _LABEL, _FLOAT, _LABEL)
)


def check_output_path(
    path: Path, inputs: Iterable[Path | None], kind: str, is_kind: Callable[[Path], bool]
) -> None:
    """Raise unless `path` is absent, empty, or a file of this `kind` that is not in `inputs`.

    Every command checks its output files with this. `is_kind` recognises an earlier output.
    """
    if not os.path.lexists(path):
        return
    if path.is_file():
        if any(source and source.exists() and path.samefile(source) for source in inputs):
            raise OutputExistsError("the output is one of the inputs. Choose another path.", path)
        if not path.stat().st_size or is_kind(path):
            return
    raise OutputExistsError(
        f"the output exists and is not {kind}, so it is not replaced. Choose another path, or "
        "delete it.",
        path,
    )


def read_header(path: Path) -> bytes:
    """Return the first HEADER_BYTES bytes of the file."""
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def check_score_output(path: Path, inputs: Iterable[Path | None]) -> None:
    """Allow `path` to replace only a file in a format that `sre score` or `calibrate` writes."""
    check_output_path(path, inputs, "a score file", _is_score_file)


def replace_output_files(
    directory: Path, manifest_name: str, files: Mapping[str, str | bytes], kind: str
) -> None:
    """Write `files` by relative path, replacing only those that the previous manifest lists."""
    manifest_path = directory / manifest_name
    previous_paths = set()
    if previous := atomic_files.read_manifest(manifest_path, 1):
        previous_paths = {manifest_path, *(directory / name for name in previous.get("files", ()))}
    paths = {manifest_path, *(directory / name for name in files)}
    for path in sorted(paths):
        check_output_path(path, [], f"a file of an earlier {kind}", previous_paths.__contains__)
    for parent in {path.parent for path in paths}:
        parent.mkdir(parents=True, exist_ok=True)
    for stale_path in (previous_paths - paths) & set(directory.rglob("*")):
        stale_path.unlink()
    manifest = {"format": 1, "files": list(files)}
    atomic_files.write_atomic(manifest_path, json.dumps(manifest, indent=1))
    for name, contents in files.items():
        atomic_files.write_atomic(directory / name, contents)


def _is_score_file(path: Path) -> bool:
    header = read_header(path)
    lines = header.splitlines()
    if len(header) == HEADER_BYTES:
        lines.pop()  # may be incomplete
    matches = [match for line in lines if (match := SCORE_LINE.fullmatch(line))]
    if not lines or len(matches) < len(lines):
        return False
    # Scores are written in their shortest form: 0.5, never 0.50 or 1.
    if any(repr(float(match["score"])).encode() != match["score"] for match in matches):
        return False
    # Lines of `id start end` or `id start duration`, where each start is an integer.
    return not all(
        match["test"] and match["test"].isdigit() and float(match["score"]) > 0 for match in matches
    )
