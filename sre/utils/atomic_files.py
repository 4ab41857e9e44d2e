"""Atomic writes of files and directories, and manifests that detect incomplete directories."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from sre.errors import InputError


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file, which is renamed to `path` if the block succeeds."""
    staging_path = path.with_name(f".{uuid4().hex}.partial")
    try:
        with add_path_to_errors(path):
            with staging_path.open("wb") as file:
                yield file
            staging_path.replace(path)
    finally:
        staging_path.unlink(missing_ok=True)


def append_text(path: Path, text: str) -> None:
    with add_path_to_errors(path), path.open("a") as file:
        file.write(text)


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Add `path` to any OSError, since a failed write does not name its file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def write_atomic(path: Path, contents: str | bytes) -> None:
    with open_atomic(path) as file:
        file.write(contents.encode() if isinstance(contents, str) else contents)


def compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_staging_directory(directory: Path) -> Path:
    """Return where the holder of the lock on `directory` builds its next version."""
    return directory.with_name(f".{directory.name}.partial")


def commit_directory(directory: Path, keep_as: Path | None = None) -> None:
    """Replace `directory` with its staging directory, moving the old version to any `keep_as`."""
    backup = _get_backup_directory(directory)
    remove_directory(backup)
    if directory.exists():
        directory.rename(keep_as or backup)
    get_staging_directory(directory).rename(directory)
    remove_directory(backup)


def recover_directory(directory: Path) -> None:
    """Undo a `commit_directory` that was killed between its two renames."""
    if _get_backup_directory(directory).exists() and not directory.exists():
        _get_backup_directory(directory).rename(directory)


def _get_backup_directory(directory: Path) -> Path:
    return directory.with_name(f".{directory.name}.retired")


def remove_directory(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)


def write_manifest(path: Path, version: int, contents: dict[str, Any], sizes: bool = True) -> None:
    """Write a directory's manifest. With `sizes`, it lists the file sizes for `is_complete`."""
    files = [file for file in sorted(path.parent.rglob("*")) if file.is_file()] if sizes else []
    listing = {file.relative_to(path.parent).as_posix(): file.stat().st_size for file in files}
    write_atomic(path, format_manifest({"format": version, **contents, "files": listing}))


def format_manifest(manifest: dict[str, Any]) -> str:
    """Return JSON with one line for each key. The `indent` option would use the slow encoder."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in manifest.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_manifest(path: Path, version: int) -> dict[str, Any] | None:
    """Return the manifest, or None if it is missing or corrupt. Raise if newer than `version`."""
    try:
        manifest = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        return None  # not a manifest of sre
    if manifest["format"] > version:
        raise InputError(f"{path} was written by a newer release of sre. Upgrade to open it.")
    return manifest


def is_complete(directory: Path, manifest: dict[str, Any]) -> bool:
    """Return whether every file in `manifest` exists with its recorded size."""
    return all(
        (directory / name).is_file() and (directory / name).stat().st_size == size
        for name, size in manifest["files"].items()
    )
