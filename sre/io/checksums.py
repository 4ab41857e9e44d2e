"""Checksums of files, and of the files and directories that `Path` fields of settings name."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sre.errors import InputError
from sre.utils import atomic_files
from sre.utils.hashing import hash_values

# The key of {path: checksum} in serialised settings. No field can have this name.
CHECKSUMS_KEY = ".checksums"

Signature = tuple[int, ...]

_checksums: dict[Signature, str] = {}


def get_file_signature(path: Path, now: float | None = None) -> Signature | None:
    """Return a value that every later write changes; None within a clock tick of the last write."""
    status = path.stat()
    tick_seconds = 2 if status.st_ctime.is_integer() else 0.02
    if abs((now or time.time()) - status.st_ctime) <= tick_seconds:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file. A process reads an unmodified file once."""
    if (signature := get_file_signature(path)) is None:
        return atomic_files.compute_file_checksum(path)
    if signature not in _checksums:
        _checksums[signature] = atomic_files.compute_file_checksum(path)
    return _checksums[signature]


def hash_path(path: Path) -> str:
    """Return the checksum of a file or a directory tree; "" for a missing path or a link cycle."""
    return _hash_tree(read_tree(path))


def _hash_tree(tree: Any) -> str:
    if isinstance(tree, dict):
        return hash_values({name: _hash_tree(child) for name, child in tree.items()})
    return hash_file(tree) if tree else ""


def read_tree(path: Path, ancestors: tuple[Path, ...] = ()) -> Any:
    """Return a file's path, {name: tree}, or None for a broken link or a link cycle."""
    if path.is_file():
        return path
    if not path.is_dir() or (directory := path.resolve()) in ancestors:
        return None
    children = sorted(child for child in path.iterdir() if child.name != "__pycache__")
    return {child.name: read_tree(child, (*ancestors, directory)) for child in children}


def hash_path_fields(settings: BaseModel) -> dict[str, str]:
    """Return {path: checksum} for every `Path` in `settings`, at any depth."""
    paths = list_path_fields(settings.model_dump())
    return {str(path): hash_path(path.expanduser()) for path in paths}


def list_path_fields(value: object) -> list[Path]:
    """Return every `Path` in `value`, at any depth."""
    paths: list[Path] = []

    def record_path(path: Path) -> Path:
        paths.append(path)
        return path

    map_paths(value, record_path)
    return paths


def map_paths(value: Any, function: Callable[[Path], Path]) -> Any:
    """Return a copy of the settings or container `value`, with `function` applied to each path."""
    if isinstance(value, os.PathLike):
        return function(Path(value))
    if isinstance(value, BaseModel):
        fields = {name: getattr(value, name) for name in type(value).model_fields}
        return value.model_copy(update=map_paths(fields, function))
    if isinstance(value, dict):
        return {map_paths(key, function): map_paths(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        elements = [map_paths(element, function) for element in value]
        return getattr(value, "_make", type(value))(elements)  # `_make` builds a NamedTuple
    return value


def replace_strings(value: Any, replacements: Mapping[str, str]) -> Any:
    """Return the JSON `value` with each string that is a key of `replacements` replaced."""
    if isinstance(value, dict):
        return {
            replacements.get(key, key): replace_strings(element, replacements)
            for key, element in value.items()
        }
    if isinstance(value, list):
        return [replace_strings(element, replacements) for element in value]
    return replacements.get(value, value) if isinstance(value, str) else value


def dump_settings(settings: BaseModel) -> dict[str, Any]:
    """Return `settings` as JSON values, with the checksums of `Path` fields in CHECKSUMS_KEY."""
    values = settings.model_dump(mode="json")
    if checksums := hash_path_fields(settings):
        values[CHECKSUMS_KEY] = checksums
    return values


def locate_path(name: str, checksum: str, directories: Iterable[Path], model_name: str) -> Path:
    """Return the path `name` if it has `checksum`, or else such a copy in one of `directories`."""
    path = Path(name).expanduser()
    for candidate in (path, *(directory / path.name for directory in directories)):
        if hash_path(candidate) == checksum:
            return Path(name) if candidate is path else candidate
    cause = "has different contents" if path.exists() else "is missing"
    raise InputError(
        f"{model_name} was trained with {name}, and {path.absolute()} {cause}. Put the original "
        "there or beside the model, or repeat the experiment and the export."
    )
