"""Files and directory trees as arrays, so that an exported model can hold a plug-in's checkpoint.

The array `file_index` is JSON: {checksum: [file name, node]}. A node is the name of a file's array,
or {name: node} for a directory.
"""

import atexit
import json
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sre.errors import InputError
from sre.io.checksums import hash_path, read_tree
from sre.utils.arrays import Arrays

INDEX_ARRAY = "file_index"

_unpack_lock = threading.Lock()


def count_bytes(paths: Iterable[Path]) -> int:
    """Return the total size of the files and directory trees `paths`."""
    return sum(file.stat().st_size for path in paths for file in _iter_files(read_tree(path)))


def pack_files(paths: Iterable[Path]) -> Arrays:
    """Return the contents of `paths` as memory-mapped arrays, with their index."""
    arrays: Arrays = {}

    def add_array(file: Path) -> str:
        name = f"file{len(arrays)}"
        arrays[name] = np.memmap(file, mode="r") if file.stat().st_size else np.empty(0, np.uint8)
        return name

    trees = {hash_path(path): [path.name, read_tree(path)] for path in paths}
    index = json.dumps(trees, default=add_array)
    return arrays | {INDEX_ARRAY: np.frombuffer(index.encode(), np.uint8)} if trees else {}


def unpack_files(arrays: Arrays) -> dict[str, Path]:
    """Return {checksum: TEMPORARY/checksum/name}. The files last until this process exits."""
    index = json.loads(arrays[INDEX_ARRAY].tobytes()) if INDEX_ARRAY in arrays else {}
    paths = {}
    with _unpack_lock:
        for checksum, (name, node) in index.items():
            directory = _join_name(_create_temporary_directory(), checksum)
            paths[checksum] = path = _join_name(directory, name or "checkpoint")
            if hash_path(path) != checksum:
                _write_tree(directory, {path.name: node}, arrays)
            if hash_path(path) != checksum:
                raise InputError(f"The model's copy of {name} is damaged. Run `sre export` again.")
    return paths


def _iter_files(tree: Any) -> Iterator[Path]:
    if isinstance(tree, dict):
        for child in tree.values():
            yield from _iter_files(child)
    elif tree:
        yield tree


def _write_tree(path: Path, node: Any, arrays: Arrays) -> None:
    if isinstance(node, dict):
        path.mkdir(exist_ok=True)
        for name, child in node.items():
            _write_tree(_join_name(path, name), child, arrays)
    elif node:
        arrays[node].tofile(path)
    elif not path.is_symlink():
        path.symlink_to(path.name)  # a link cycle, which has the checksum of the original


def _join_name(directory: Path, name: str) -> Path:
    if name in ("", "..") or Path(name).name != name:
        raise InputError(f"The model holds the invalid file name {name!r}. Run `sre export` again.")
    return directory / name


@cache
def _create_temporary_directory() -> Path:
    directory = tempfile.mkdtemp(prefix="sre-checkpoints-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
