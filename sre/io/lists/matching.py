"""Matching ids between files that may spell them differently: trials, and a utt2spk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sre.io.lists.ids import normalise_nist_ids, to_categorical
from sre.io.paths import strip_audio_extension
from sre.io.tables.reader import read_table
from sre.utils.arrays import Array


def match_trials(
    trials: pd.DataFrame,
    candidates: pd.DataFrame,
    nist_spellings: bool = True,
    conditions: Sequence[str] = (),
) -> Array:
    """Return each trial's row index in `candidates`, or -1. All joins of trials use this.

    Ids are compared exactly, then without audio file extensions, then, with `nist_spellings`,
    without letter case and with NIST's channel suffixes unified. An inexact match must be unique.
    `conditions` are further columns that identify a trial.
    """
    names = [name for name in ("set", "model", "test") if name in trials and name in candidates]
    columns = [_encode_ids(trials[name], candidates[name]) for name in (*names, *conditions)]
    trial_count = len(trials)
    exact_keys = _combine_codes([codes for codes, _ in columns])
    rows = _match_keys(exact_keys[:trial_count], exact_keys[trial_count:])
    normalisers = [_strip_extensions, _normalise_ids] if nist_spellings else [_strip_extensions]
    for normalise in normalisers:
        if (rows >= 0).all():
            break
        keys = _combine_codes([pd.factorize(normalise(ids))[0][codes] for codes, ids in columns])
        pending = np.flatnonzero(rows < 0)
        unused = trial_count + np.setdiff1d(np.arange(len(candidates)), rows, assume_unique=True)
        pending, unused = (_drop_ambiguous(part, keys, exact_keys) for part in (pending, unused))
        matches = _match_keys(keys[pending], keys[unused])
        pending = pending[matches >= 0]
        matches = unused[matches[matches >= 0]]
        is_valid = np.ones(len(pending), bool)
        for codes, _ in columns:  # an id that `trials` also has matches only itself
            is_shared = np.isin(codes[matches], codes[:trial_count])
            is_valid &= ~is_shared | (codes[matches] == codes[pending])
        rows[pending[is_valid]] = matches[is_valid] - trial_count
    return rows


def _encode_ids(first: pd.Series, second: pd.Series) -> tuple[Array, pd.Series]:
    """Return the concatenated integer codes of both columns, and the id of each code."""
    first, second = to_categorical(first), to_categorical(second)
    ids = first.cat.categories.union(second.cat.categories)
    codes = [ids.get_indexer(part.cat.categories)[part.cat.codes] for part in (first, second)]
    return np.concatenate(codes), pd.Series(ids, dtype=str)


def _combine_codes(columns: list[Array]) -> Array:
    return np.ravel_multi_index(columns, [codes.max(initial=0) + 1 for codes in columns])


def _match_keys(keys: Array, candidate_keys: Array) -> Array:
    """Return the index of each of the `keys` in `candidate_keys`, or -1."""
    order = np.argsort(candidate_keys, stable=True)
    indices = np.append(order, -1)[np.searchsorted(candidate_keys[order], keys)]
    return np.where(np.append(candidate_keys, -1)[indices] == keys, indices, -1)


def _drop_ambiguous(rows: Array, keys: Array, exact_keys: Array) -> Array:
    """Drop the `rows` whose normalised key equals that of a different trial among them."""
    distinct_keys = pd.Series(keys[rows][~pd.Index(exact_keys[rows]).duplicated()])
    return rows[~np.isin(keys[rows], distinct_keys[distinct_keys.duplicated()])]


def _strip_extensions(ids: pd.Series) -> pd.Series:
    return ids.map(strip_audio_extension)


def _normalise_ids(ids: pd.Series) -> pd.Series:
    """Remove letter case, a file extension and the suffix of channel A."""
    return _strip_extensions(normalise_nist_ids(ids).str.removesuffix("_a"))


def read_speakers(utt2spk: Path, ids: pd.Series) -> pd.Series:
    """Return the speaker of each id, or NaN. Ids may differ by a file extension or channel A."""
    table = read_table(utt2spk, 2)
    pairs = table.select_columns("utterance", "speaker")
    speakers = table.index_by_key(pairs, "utterance")["speaker"]
    by_normalised_id = dict(zip(_normalise_ids(speakers.index.to_series()), speakers, strict=True))
    inexact_matches = _normalise_ids(ids).map(by_normalised_id)
    return ids.map(speakers).astype(object).where(ids.isin(speakers.index), inexact_matches)
