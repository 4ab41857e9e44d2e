"""The normal forms of ids, and trial ids as sorted categories, so that joins use integers."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from sre.utils.arrays import Array

TRIAL_ID_COLUMNS = ("model", "test")


def to_categorical(ids: pd.Series) -> pd.Series:
    """Return `ids` with sorted string categories, some of which may be unused."""
    if ids.dtype == "category":
        names = ids.cat.categories
        if names.inferred_type == "string" and names.is_monotonic_increasing:
            return ids
    return ids.astype(str).astype("category")


def rename_categories(ids: pd.Series, rename: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Return `ids` with `rename` applied to their categories, merging those that become equal."""
    names = to_categorical(rename(ids.cat.categories.to_series()))
    return pd.Series(names.array.take(ids.cat.codes), ids.index)


def to_categorical_ids(trials: pd.DataFrame) -> pd.DataFrame:
    """Return `trials` with categorical `model` and `test`."""
    return trials.assign(**{side: to_categorical(trials[side]) for side in TRIAL_ID_COLUMNS})


def to_string_ids(trials: pd.DataFrame) -> pd.DataFrame:
    """Return `trials` with `model` and `test` as plain strings."""
    return trials.astype({side: str for side in TRIAL_ID_COLUMNS if side in trials})


def compute_trial_codes(trials: pd.DataFrame) -> Array:
    """Return (trials,) int64 that identify and order the pairs of categorical ids."""
    models, tests = (trials[side].array for side in TRIAL_ID_COLUMNS)
    return models.codes.astype(np.int64) * len(tests.categories) + tests.codes


def find_enrolment_rows(trials: pd.DataFrame, enrolments: pd.DataFrame) -> Array:
    """Return each trial's first row in `enrolments`, or -1. The trial ids are categorical."""
    rows = np.full(len(trials), -1)
    models = trials["model"].array
    for name in trials["set"].unique():
        set_rows = np.flatnonzero(enrolments["set"] == name)
        codes = models.categories.get_indexer(enrolments["model"].iloc[set_rows])
        codes, first_indices = np.unique(codes, return_index=True)
        # The last element is for models in no trial.
        row_by_code = np.full(len(models.categories) + 1, -1)
        row_by_code[codes] = set_rows[first_indices]
        rows = np.where(trials["set"] == name, row_by_code[models.codes], rows)
    return rows


def sanitise_id(name: str) -> str:
    """Return `name` in NFC, with `_` for whitespace, which delimits the fields of score files."""
    printable = name.encode(errors="backslashreplace").decode()
    return re.sub(r"\s", "_", unicodedata.normalize("NFC", printable))


def sanitise_speaker(name: str) -> str:
    """Like `sanitise_id`, for a typed name, in which repeated whitespace is not significant."""
    return sanitise_id(" ".join(name.split()))


def normalise_nist_id(name: str) -> str:
    """Return NIST's variants, such as `ozaa.sph:b` and `OZAA_B`, as `ozaa_b`."""
    return name.lower().replace(".sph", "").replace(":", "_")


def normalise_nist_ids(ids: pd.Series) -> pd.Series:
    return map_distinct_ids(ids, normalise_nist_id)


def map_distinct_ids(ids: pd.Series, function: Callable[[str], str]) -> pd.Series:
    """Return `function` of each of `ids`, which is called once for each distinct id."""
    codes, names = pd.factorize(ids)
    results = pd.Index(list(map(function, names.astype(str).tolist())), dtype=str)
    return pd.Series(results.take(codes), ids.index)
