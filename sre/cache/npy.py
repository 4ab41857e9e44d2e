"""Reading and writing of the .npy files and raw float32 arrays in the stage cache."""

from pathlib import Path
from typing import IO, Any

import numpy as np

from sre.errors import InputError
from sre.utils import atomic_files
from sre.utils.arrays import Array, Arrays


def save_array(path: Path, array: Array) -> None:
    with atomic_files.open_atomic(path) as file:
        write_header(file, array.shape, array.dtype)
        file.write(np.ascontiguousarray(array).reshape(-1).data)


def write_header(file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def save_arrays(directory: Path, arrays: Arrays) -> None:
    for name, array in arrays.items():
        save_array(directory / f"{name}.npy", array)


def load_arrays(directory: Path) -> Arrays:
    return {path.stem: np.load(path) for path in directory.glob("*.npy")}


def read_array(path: Path, mapped: bool = False) -> Array:
    """Return the array in `path`, memory-mapped if `mapped`. Raise InputError if it is corrupt."""
    try:
        return np.load(path, mmap_mode="r" if mapped else None)
    except (FileNotFoundError, EOFError, ValueError):
        raise _make_corrupt_file_error(path) from None


def open_cached_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise _make_corrupt_file_error(path) from None


def read_into(file: Any, offset: int, array: Array) -> Array:
    """Fill `array` from the byte `offset` of `file`, and return it."""
    file.seek(offset)
    if file.readinto(array.reshape(-1).data) != array.nbytes:
        raise _make_corrupt_file_error(file.name)
    return array


def map_array(file: Any, offset: int, shape: tuple[int, ...]) -> Array:
    """Return a read-only float32 memory map of `shape` at the byte `offset` of `file`."""
    try:
        return np.memmap(file, np.float32, "r", offset, shape)
    except ValueError:  # the file is too short
        raise _make_corrupt_file_error(file.name) from None


def _make_corrupt_file_error(path: Path) -> InputError:
    return InputError(f"{path} was damaged or removed while in use. Repeat the command.")
