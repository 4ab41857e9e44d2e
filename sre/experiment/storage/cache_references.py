"""The cached outputs that the experiments under an output root refer to."""

import os
from pathlib import Path

from sre.cache.garbage_collection import CacheReferences
from sre.cache.shards import to_key_array
from sre.errors import InputError
from sre.experiment.storage.directory import FORMAT, MANIFEST_FILE
from sre.utils import atomic_files


def find_cache_references(exp: Path) -> CacheReferences:
    """Return the references of all experiments under `exp`. Raise if any is unreadable."""
    references: CacheReferences = {}
    visited = {(exp / name).resolve() for name in ("store", "corpora", "lost+found", ".")}
    experiments: set[Path] = set()
    for parent, directories, names in os.walk(exp, onerror=_raise_unreadable, followlinks=True):
        targets = {Path(parent, name).resolve(): name for name in directories}
        directories[:] = [name for target, name in targets.items() if target not in visited]
        visited |= targets.keys()
        if MANIFEST_FILE in names:
            experiments.add(Path(parent))
            path = Path(parent, MANIFEST_FILE)
            if (manifest := atomic_files.read_manifest(path, FORMAT)) is None:
                raise InputError(
                    f"{path} is damaged, so its cached outputs are unknown. Remove it."
                )
            recording_keys = to_key_array(manifest.get("recordings", []))
            for relative_path in manifest.get("uses", ()):
                references.setdefault(relative_path, {})[Path(parent)] = recording_keys
        elif experiments.isdisjoint(Path(parent).parents):
            for name in names:  # os.walk lists an unresolvable link to a directory as a file
                _check_link(Path(parent, name))
    return references


def _check_link(path: Path) -> None:
    try:
        if path.is_symlink():
            path.stat()
    except OSError as error:
        _raise_unreadable(error)


def _raise_unreadable(error: OSError) -> None:
    if isinstance(error, FileNotFoundError) and not os.path.lexists(error.filename):
        return  # removed since it was listed, such as the staging directory of a run
    raise InputError(
        f"Cannot read {error.filename} ({error.strerror}), so the cached outputs that it uses "
        "are unknown. Make it readable, or remove it."
    ) from error
