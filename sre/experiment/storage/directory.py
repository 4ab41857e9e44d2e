"""The experiment directory. It is written atomically, and results are never overwritten."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from sre.cache.step import acquire_lock
from sre.errors import InputError
from sre.inference.migrations import migrate_results
from sre.report.tables import format_csv
from sre.utils import atomic_files
from sre.utils.hashing import hash_values
from sre.utils.logging import log

FORMAT = 3
MANIFEST_FILE = "experiment.json"
TABLES_DIRECTORY = "tables"
TEXT_COLUMNS = ("set", "system", "norm", "corpus", "condition_text")


@dataclass
class ExperimentWriter:
    """Writes the next version of the directory `path` to a staging directory."""

    path: Path
    config_hash: str
    previous_manifest: dict[str, Any] | None

    def is_current(self, key: str) -> bool:
        """Return whether the existing directory is complete and has the results key `key`."""
        previous = self.previous_manifest
        return (
            previous is not None
            and previous["key"] == key
            and atomic_files.is_complete(self.path, previous)
        )

    def write(self, name: str, contents: str | bytes | pd.DataFrame) -> None:
        if isinstance(contents, pd.DataFrame):
            contents = format_csv(contents)
        atomic_files.write_atomic(self.prepare_staging_path(name), contents)

    def prepare_staging_path(self, name: str) -> Path:
        """Return the staging path of the file `name`, after creating its parent directory."""
        path = atomic_files.get_staging_directory(self.path) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def update_manifest(self, **contents: Any) -> None:
        """Update entries of the existing directory's manifest."""
        assert self.previous_manifest
        if (updated := self.previous_manifest | contents) != self.previous_manifest:
            atomic_files.write_atomic(
                self.path / MANIFEST_FILE, atomic_files.format_manifest(updated)
            )

    def commit(self, key: str, **contents: Any) -> None:
        """Commit the staged files. Existing results with another `key` move to a backup path."""
        staging_directory = atomic_files.get_staging_directory(self.path)
        generated_files = _list_generated_files(self.path)
        atomic_files.write_manifest(
            staging_directory / MANIFEST_FILE,
            FORMAT,
            {"identity": self.config_hash, "key": key, **contents},
        )
        is_outdated = self.previous_manifest is not None and self.previous_manifest["key"] != key
        if is_outdated:  # tables derived from the old results move with them
            generated_files |= _list_generated_files(self.path / TABLES_DIRECTORY)
        _copy_user_files(self.path, staging_directory, generated_files)
        backup_path = _find_backup_path(self.path) if is_outdated else None
        atomic_files.commit_directory(self.path, keep_as=backup_path)
        if backup_path:
            log.info(f"  the earlier results are kept in {backup_path}")


def _find_backup_path(directory: Path) -> Path:
    names = (directory.with_name(f"{directory.name}.earlier-{suffix}") for suffix in count(1))
    return next(name for name in names if not name.exists())


def _list_generated_files(directory: Path) -> set[Path]:
    manifest = atomic_files.read_manifest(directory / MANIFEST_FILE, FORMAT) or {}
    return {directory / name for name in (MANIFEST_FILE, *manifest.get("files", ()))}


def _copy_user_files(source: Path, destination: Path, generated_files: set[Path]) -> None:
    """Copy the files and links that are not in `generated_files` to the new version."""
    for path in sorted(source.glob("*")):
        if path.is_dir() and not path.is_symlink():
            _copy_user_files(path, destination / path.name, generated_files)
        elif path not in generated_files and not (destination / path.name).exists():
            destination.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, destination / path.name, follow_symlinks=False)


@contextmanager
def open_experiment_writer(
    requested_path: Path, config: object, cache_directory: Path, legacy_name: str | None = None
) -> Iterator[ExperimentWriter]:
    """Yield a locked writer for the first path that is unused or holds results of `config`.

    The candidates are `requested_path`, then that path with the suffixes -2, -3 and so on. The
    sibling directory `legacy_name` and its suffixes take precedence, but are never created.
    """
    identity = hash_values(config)
    for name in dict.fromkeys([legacy_name or requested_path.name, requested_path.name]):
        is_legacy = name != requested_path.name
        for suffix in count(1):
            path = requested_path.with_name(name if suffix == 1 else f"{name}-{suffix}")
            lock_key = hash_values(path.parent.name.lower(), path.name.lower())
            with acquire_lock(cache_directory, lock_key, str(path)):
                atomic_files.recover_directory(path)
                if is_legacy and not path.exists():
                    break
                previous = atomic_files.read_manifest(path / MANIFEST_FILE, FORMAT)
                if previous["identity"] != identity if previous else path.exists():
                    continue
                if suffix > 1 and not is_legacy:
                    log.info(f"  {requested_path} holds other results, so these go to {path}")
                atomic_files.remove_directory(atomic_files.get_staging_directory(path))
                try:
                    yield ExperimentWriter(path, identity, previous)
                finally:
                    atomic_files.remove_directory(atomic_files.get_staging_directory(path))
                return


def read_experiment_manifest(directory: Path) -> dict[str, Any]:
    manifest = atomic_files.read_manifest(directory / MANIFEST_FILE, FORMAT)
    if manifest is None or "systems" not in manifest:
        raise InputError(
            f"{directory} is not one finished experiment. Pass a directory with results.csv and "
            f"{MANIFEST_FILE}, such as exp/demo/default."
        )
    return manifest


def read_results(directory: str | os.PathLike[str]) -> pd.DataFrame:
    """Return the results.csv of the experiment in `directory`, or the summary.csv of a sweep."""
    for path in (Path(directory, name) for name in ("results.csv", "summary.csv")):
        if path.is_file():
            return migrate_results(pd.read_csv(path, converters=dict.fromkeys(TEXT_COLUMNS, str)))
    raise InputError(f"{directory} holds no results. Pass an experiment or sweep directory.")
