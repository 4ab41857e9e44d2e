"""The file format of models and galleries: an uncompressed zip of JSON and .npy arrays.

`numpy.load` also opens it. Nothing is pickled, and no array can exceed the file's size.
"""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from sre.errors import InputError
from sre.io.outputs import check_output_path, read_header
from sre.utils import atomic_files
from sre.utils.arrays import Array, Arrays

ERROR_HINTS = {
    "model": "Give a file from `sre export`.",
    "gallery": "Give a file from `sre enrol`.",
}
ZIP_NAME_OFFSET = 30  # of the first member's name in a zip file


def write_bundle(path: Path, kind: str, description: dict[str, Any], arrays: Arrays) -> None:
    """Write a "model" or "gallery". Only a bundle of that `kind`, even truncated, is replaced."""
    name = f"{kind}.json".encode()
    check_output_path(
        path, [], f"a {kind}", lambda file: read_header(file).startswith(name, ZIP_NAME_OFFSET)
    )
    write_npz(path, arrays.items(), {f"{kind}.json": json.dumps(description, indent=1)})


def write_npz(path: Path, arrays: Iterable[tuple[str, Array]], texts: dict[str, str]) -> None:
    """Write named `arrays` and `texts` atomically, with one array in memory at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_files.open_atomic(path) as file, ZipFile(file, "w") as archive:
        for name, text in texts.items():
            archive.writestr(name, text)
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.require(array, None, "C"), allow_pickle=False)


def read_bundle(path: Path, kind: str, max_format: int) -> tuple[dict[str, Any], Arrays]:
    """Return the description and the arrays. `max_format` is the latest supported version."""
    try:
        with ZipFile(path) as archive:
            members = archive.infolist()
            if any(member.compress_type != ZIP_STORED for member in members):
                raise ValueError("it is compressed")
            if sum(member.file_size for member in members) > path.stat().st_size:
                raise ValueError("it claims more data than it holds")
            description = json.loads(archive.read(f"{kind}.json"))
            if description["format"] > max_format:
                raise InputError(f"{path} comes from a newer release of sre. Upgrade to open it.")
            arrays = {
                member.filename.removesuffix(".npy"): _read_array(archive, member)
                for member in members
                if member.filename.endswith(".npy")
            }
    except (BadZipFile, EOFError, IsADirectoryError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole {kind} ({error}). {ERROR_HINTS[kind]}") from None
    return description, arrays


def _read_array(archive: ZipFile, member: ZipInfo) -> Array:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} has an invalid dtype or shape")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
