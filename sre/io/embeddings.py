"""One embedding for each recording, from Kaldi's .scp and .ark, NumPy's .npz, or a directory."""

import mmap
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from sre.errors import InputError, UnreadableFileError, format_examples
from sre.io.kaldi_archive import iter_keys, parse_specifier, read_array
from sre.io.paths import require_path, resolve_kaldi_path, strip_audio_extension, walk_files
from sre.io.pickles import PICKLE_SUFFIXES, build_pickle_error
from sre.io.tables.reader import read_pairs
from sre.utils.arrays import Array, normalise_length
from sre.utils.logging import log

SUBSET_PREFIX = re.compile(r"^(train|adapt)\d*:")
FORMATS_DESCRIPTION = (
    "an .scp, .ark or .npz file of embeddings, or a directory of .ark or .npy files"
)
KALDI_COUNTS_FILE = "num_utts.ark"  # written beside the embeddings; it holds integers
NPZ_HINT = "Write np.savez(file, ids=list of strings, vectors=matrix), or one array for each id."

EmbeddingEntries = Iterator[tuple[str, bytes]]  # an id, and its embedding as float32
IdLookup = Callable[[str], str | None]  # an id in a file -> the required id, if any


def read_embeddings(paths: Sequence[Path], ids: Sequence[str], key: str) -> Array:
    """Return (len(ids), D) float32, from any of the `paths`. `key` is their config key.

    The id `train:x` of corpus=folder may be `x` in a file, unless `x` is another recording. An id
    with no exact match may differ in its audio file extension, if its stem is unique.
    """
    short_ids = [SUBSET_PREFIX.sub("", name) if ":" in name else name for name in ids]
    counts = Counter(short_ids)
    id_pairs = [(n, s if counts[s] == 1 else n) for n, s in zip(ids, short_ids, strict=True)]
    resolve_id = _build_id_lookup({name for pair in id_pairs for name in pair})
    entries, conflicts = _collect_entries(paths, key, resolve_id)
    rows = [entries.get(name) or entries.get(short_id, b"") for name, short_id in id_pairs]
    size_counts = Counter(map(len, filter(None, rows)))
    size = max(size_counts, key=size_counts.__getitem__, default=0)
    zeros = bytes(size)
    joined = b"".join([row if len(row) == size else zeros for row in rows])
    embeddings = np.frombuffer(joined, np.float32).reshape(len(ids), size // 4)
    sizes = np.array(list(map(len, rows)))
    names = np.array(ids, object)
    invalid_ids = {
        "have no vector": names[sizes == 0],
        f"differ in size from the usual {size // 4}": names[(sizes > 0) & (sizes != size)],
        "hold NaN or infinity": names[~np.isfinite(embeddings).all(axis=1)],
        "are given twice, with different vectors": sorted(conflicts),
    }
    lines = [
        f"\n  {len(group):,} {cause}: {format_examples(group)}"
        for cause, group in invalid_ids.items()
        if len(group)
    ]
    if not lines:
        return embeddings
    if not size:
        first_id, _ = next(_read_entries(paths[0], key, resolve_id))
        lines.append(f"\n  The first id in {paths[0]} is {first_id}.")
    raise InputError(
        f"Invalid embeddings in {format_examples(paths)} for the {len(ids):,} recordings:"
        + "".join(lines)
        + f"\nExtract these again, add their file to {key}, or remove them from the lists."
    )


def _build_id_lookup(required_ids: set[str]) -> IdLookup:
    ids_by_stem: dict[str, str | None] = {}
    for name in required_ids:
        stem = strip_audio_extension(name)
        ids_by_stem[stem] = None if stem in ids_by_stem else name

    def resolve_id(name: str) -> str | None:
        return name if name in required_ids else ids_by_stem.get(strip_audio_extension(name))

    return resolve_id


def _collect_entries(
    paths: Sequence[Path], key: str, resolve_id: IdLookup
) -> tuple[dict[str, bytes], set[str]]:
    """Return the embeddings by required id, and the ids that have different embeddings."""
    exact: dict[str, bytes] = {}
    inexact: dict[str, bytes] = {}
    exact_conflicts: set[str] = set()
    inexact_conflicts: set[str] = set()
    for path in paths:
        for name, data in _read_entries(path, key, resolve_id):
            match = resolve_id(name)
            if match == name:
                if exact.setdefault(name, data) != data:
                    exact_conflicts.add(name)
            elif match and inexact.setdefault(match, data) != data:
                inexact_conflicts.add(match)
    return inexact | exact, exact_conflicts | inexact_conflicts.difference(exact)


def _read_entries(path: Path, key: str, resolve_id: IdLookup) -> EmbeddingEntries:
    path = require_path(path, key, FORMATS_DESCRIPTION)
    return _read_directory(path, resolve_id) if path.is_dir() else _read_file(path)


def _read_file(path: Path) -> EmbeddingEntries:
    readers = {".scp": _read_scp, ".ark": _read_ark, ".txt": _read_ark, ".npz": _read_npz}
    suffix = path.suffix.lower()
    if suffix in PICKLE_SUFFIXES:
        raise build_pickle_error(path, "embeddings")
    if suffix == ".npy":
        _load_npy(path)  # a dict saved by np.save is reported as a pickle
        raise InputError(
            "an .npy file has no ids. Give a directory with one ID.npy for each recording, or "
            "write np.savez(file, ids=list of strings, vectors=matrix).",
            path,
        )
    if suffix not in readers or not path.is_file() or not path.stat().st_size:
        raise InputError(f"{path} is empty, or is not {FORMATS_DESCRIPTION}. Give such a file.")
    return readers[suffix](path)


def _read_directory(directory: Path, resolve_id: IdLookup) -> EmbeddingEntries:
    """Read the .ark, .npz and .npy files below `directory`; if it has none, the .scp files."""
    files = [path for path in walk_files(directory) if path.name != KALDI_COUNTS_FILE]
    for suffixes in ((".ark", ".npz", ".npy"), (".scp",), PICKLE_SUFFIXES):
        if selected := [path for path in files if path.suffix.lower() in suffixes]:
            break
    else:
        raise InputError(f"no embeddings found. Give {FORMATS_DESCRIPTION}.", directory)
    npy_files = [path for path in selected if path.suffix.lower() == ".npy"]
    yield from _average_crops(_read_npy_files(npy_files, directory, resolve_id), directory)
    for path in selected:
        if path.suffix.lower() != ".npy":
            yield from _read_file(path)


def _read_npy_files(
    paths: Sequence[Path], directory: Path, resolve_id: IdLookup
) -> Iterator[tuple[str, Array]]:
    """Yield (id, array). `a/b.npy` holds the id `a/b`."""
    for index, path in enumerate(paths):
        name = path.relative_to(directory).with_suffix("").as_posix()
        if resolve_id(name) or not index:  # an error message quotes the first id
            yield name, _load_npy(path)


def _load_npy(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file)
    except (EOFError, ValueError) as error:
        if "allow_pickle" in str(error):  # NumPy has no error type for object arrays
            raise build_pickle_error(path, "embeddings") from None
        raise InputError(f"invalid .npy file ({error}). Write it with np.save.", path) from None


def _average_crops(arrays: Iterable[tuple[str, Array]], path: Path) -> EmbeddingEntries:
    """Yield each embedding (D,); for crops (N, D), the mean of their unit-length embeddings."""
    crop_shapes = []
    for name, array in arrays:
        embedding = np.squeeze(array)
        if embedding.dtype.kind not in "fiu" or embedding.ndim not in (1, 2):
            raise InputError(
                f"{name} is a {array.dtype} array of shape {array.shape}, not (dimensions,) or "
                f"(crops, dimensions) numbers. {NPZ_HINT}",
                path,
            )
        embedding = embedding.astype(np.float32)
        if embedding.ndim == 2:
            crop_shapes.append(embedding.shape)
            embedding = normalise_length(embedding).mean(axis=0)
        yield name, embedding.tobytes()
    if crop_shapes:
        log.warning(
            f"{path}: {len(crop_shapes):,} arrays of shapes such as {crop_shapes[0]} are read as "
            "(crops, dimensions). Each recording's crops are length-normalised and averaged."
        )


def _read_scp(path: Path) -> EmbeddingEntries:
    table = read_pairs(path)
    lines = table.select_columns("utterance", "path")
    specifiers = list(map(parse_specifier, lines["path"].tolist()))
    is_invalid = [not s["offset"] or bool(s["rows"] or s["columns"]) for s in specifiers]
    table.raise_if_invalid(
        pd.Series(is_invalid, lines.index),
        "each line should be 'id file.ark:offset'; write the vectors with copy-vector",
    )
    file = None
    for name, specifier in zip(lines["utterance"].tolist(), specifiers, strict=True):
        if specifier["file"] != file:
            file = specifier["file"]
            archive_path = Path(resolve_kaldi_path(file, path.parent))
            if not archive_path.is_file() or not archive_path.stat().st_size:
                raise InputError(f"{file} is missing or empty. Correct its paths.", path)
            archive = _map_file(archive_path)
        yield name, _read_embedding(archive, int(specifier["offset"]), archive_path, name)


def _read_ark(path: Path) -> EmbeddingEntries:
    archive = _map_file(path)
    for name in iter_keys(archive):
        yield name, _read_embedding(archive, archive.tell(), path, name)
    if not archive.tell() or archive.read().strip():
        raise InputError("truncated, or not a Kaldi archive. Write it again.", path)


def _map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read_embedding(archive: mmap.mmap, offset: int, path: Path, name: str) -> bytes:
    try:
        array = read_array(archive, offset)
        if array.ndim == 1 or len(array) == 1:
            return array.astype(np.float32, copy=False).tobytes()
    except UnreadableFileError:
        pass
    raise InputError(
        f"no whole vector for {name} at byte {offset:,}. Give vectors, not features, or write the "
        "archive and its .scp again.",
        path,
    )


def _read_npz(path: Path) -> EmbeddingEntries:
    """Read one array for each id; or two arrays, the ids and a matrix with one row for each."""
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        id_arrays = [array for array in arrays.values() if array.dtype.kind in "US"]
        if len(arrays) == 2 and len(id_arrays) == 1:
            [matrix] = (array for array in arrays.values() if array is not id_arrays[0])
            pairs = list(zip(id_arrays[0].astype(str).tolist(), matrix, strict=True))
        else:
            pairs = list(arrays.items())
        if not pairs:
            raise ValueError("it is empty")
    except (BadZipFile, TypeError, ValueError) as error:
        if "Object arrays" in str(error):  # NumPy has no error type for them
            raise build_pickle_error(path, "embeddings") from None
        raise InputError(f"no embeddings found ({error}). {NPZ_HINT}", path) from None
    return _average_crops(pairs, path)
