"""Data leakage: audio on both sides of a trial, or in both the training data and a trial."""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from math import inf
from pathlib import Path

import numpy as np
import pandas as pd

from sre.data.protocol import Protocol
from sre.data.recording import Recording
from sre.io.audio.source import Source
from sre.io.lists.ids import TRIAL_ID_COLUMNS, compute_trial_codes
from sre.io.lists.trial_lists import collect_evaluated_ids
from sre.utils import atomic_files
from sre.utils.arrays import Array
from sre.utils.hashing import hash_bytes, hash_values

MAX_OVERLAP_SECONDS = 0.5  # tolerated between adjacent segments of a file

Span = tuple[float, float, str]  # start and end in seconds, and recording name


def find_duplicate_audio(recordings: Collection[Recording]) -> pd.DataFrame:
    """Return the ordered pairs (`recording`, `other`) with equal samples or overlapping spans.

    Every recording pairs with itself. Silent recordings are not duplicates of each other.
    """
    keys = [(r.name, r.name if r.metadata.is_silent else r.key) for r in recordings]
    copies = pd.DataFrame(keys, columns=["recording", "key"])
    copies = copies.merge(copies.rename(columns={"recording": "other"})).drop(columns="key")
    spans: dict[Hashable, list[Span]] = defaultdict(list)
    recordings = [recording for recording in recordings if recording.source.kind != "none"]
    get_file_id = _identify_source_files([recording.source for recording in recordings]).__getitem__
    for recording in recordings:
        source = recording.source
        parts = tuple(map(get_file_id, source.paths)) if source.kind == "audio" else source.paths
        is_whole = source.start is None and source.end is None
        span = source.start or 0, source.end or inf, recording.name
        for part in [(file,) for file in parts] if is_whole else [parts]:
            spans[part, source.channel or 0].append(span)
    pairs = [pair for group in spans.values() for pair in _find_overlapping_spans(group)]
    if not pairs:
        return copies
    overlaps = pd.DataFrame([*pairs, *(pair[::-1] for pair in pairs)], columns=copies.columns)
    return pd.concat([copies, overlaps]).drop_duplicates()


def count_trained_recordings(protocol: Protocol, fingerprints: Collection[str]) -> int:
    """Count the evaluated recordings that match the `fingerprints` of a model's training audio."""
    training = set(fingerprints)
    names = collect_evaluated_ids(protocol.enrolments, protocol.trials)
    recordings = (protocol.recordings[name] for name in names)
    return sum(
        not recording.metadata.is_silent and not training.isdisjoint(fingerprint_audio(recording))
        for recording in recordings
    )


def fingerprint_audio(recording: Recording) -> list[str]:
    """Return the hash of the samples and one of each source file, which spans and joins share."""
    source = recording.source
    paths = source.paths if source.kind == "audio" else ()
    hashes = [hash_values(_hash_file_blocks(Path(path)), source.channel or 0) for path in paths]
    return [recording.metadata.key, *hashes]


def _hash_file_blocks(path: Path) -> str:
    """Hash the size and four evenly spaced blocks. Model files store the result: keep it stable."""
    size = path.stat().st_size
    with path.open("rb") as file:
        blocks = [os.pread(file.fileno(), 4096, size * index // 5) for index in range(1, 5)]
    return hash_values(size, hash_bytes(b"".join(blocks)))


def find_self_trials(
    trials: pd.DataFrame, enrolments: pd.DataFrame, duplicate_pairs: pd.DataFrame
) -> Array:
    """Mask the trials, with categorical ids, whose test contains enrolment audio of the model."""
    models, tests = (trials[side].cat.categories for side in TRIAL_ID_COLUMNS)
    is_self_trial = np.zeros(len(trials), bool)
    for set_name, set_pairs in enrolments.merge(duplicate_pairs).groupby("set"):
        rows = models.get_indexer(set_pairs["model"])
        columns = tests.get_indexer(set_pairs["other"])
        leaked_codes = (rows * len(tests) + columns)[(rows >= 0) & (columns >= 0)]
        in_set = (trials["set"] == set_name).to_numpy()
        is_self_trial |= in_set & np.isin(compute_trial_codes(trials), leaked_codes)
    return is_self_trial


def _find_overlapping_spans(spans: list[Span]) -> Iterator[tuple[str, str]]:
    spans.sort()
    for next_index, (_, end, name) in enumerate(spans, start=1):
        for *_, other in spans[next_index : bisect_left(spans, (end - MAX_OVERLAP_SECONDS,))]:
            yield name, other


def _identify_source_files(sources: list[Source]) -> dict[str, Hashable]:
    """Return an id for each path, equal for byte-identical files."""
    paths = {path for source in sources if source.kind == "audio" for path in source.paths}
    has_spans = any(source.start is not None or source.end is not None for source in sources)
    if not has_spans and all(len(source.paths) == 1 for source in sources):
        return {path: path for path in paths}  # the recording's key identifies its file
    return identify_files(dict.fromkeys(paths))


def identify_files(groups: Mapping[str, Hashable]) -> dict[str, Hashable]:
    """Return an id for each path, equal for byte-identical files with equal values in `groups`.

    A file is read in full only if its size and partial hash match another file's.
    """
    ids = dict(groups)
    hash_functions: list[Callable[[Path], Hashable]] = [
        os.path.getsize,
        _hash_file_blocks,
        atomic_files.compute_file_checksum,
    ]
    for hash_function in hash_functions:
        counts = Counter(ids.values())
        ids = {
            path: (file_id, hash_function(Path(path))) if counts[file_id] > 1 else file_id
            for path, file_id in ids.items()
        }
    return ids
