"""The output files of `sre dump`, which replace only an earlier dump."""

from collections.abc import Iterable
from pathlib import Path

from sre.errors import InputError
from sre.io.bundles import write_npz
from sre.io.kaldi_archive import write_archive
from sre.io.outputs import check_output_path
from sre.utils import atomic_files
from sre.utils.arrays import Array
from sre.utils.atomic_files import compute_file_checksum


def write_dump(path: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """Write an .npz, or an .ark and its .scp, and a hidden file with their checksums."""
    if path.suffix.lower() not in (".ark", ".npz"):
        raise InputError(f"{path} has an unknown extension. Use .ark or .npz.")
    is_ark = path.suffix.lower() == ".ark"
    outputs = [path, path.with_suffix(".scp")] if is_ark else [path]
    record = path.with_name(f".{path.name}.sre-dump")
    checksums = record.read_text("latin-1").split() if record.is_file() else []

    def is_unmodified_dump(file: Path) -> bool:
        return bool(checksums) and compute_file_checksum(file) in checksums

    for output in outputs:
        check_output_path(output, [], "an unmodified output of `sre dump`", is_unmodified_dump)
    if is_ark:
        write_archive(path, arrays)
    else:
        write_npz(path, arrays, {})
    atomic_files.write_atomic(record, "\n".join(map(compute_file_checksum, outputs)))
