"""The list formats of NIST's evaluations. Ids are converted to lower case.

A side is named `file_a` or `file_b`, or `file` if the audio is mono.
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from sre.io.lists.ids import normalise_nist_ids, to_string_ids
from sre.io.lists.trial_formats import INDEX_LAYOUTS, KEY_LAYOUTS, find_columns
from sre.io.lists.trial_lists import (
    HEADER_HINT,
    add_dropped_count,
    deduplicate_trials,
    normalise_nist_trials,
    parse_trials,
)
from sre.io.tables.headings import CHANNELS
from sre.io.tables.reader import read_table
from sre.io.tables.table import TextTable

Sex = Literal["male", "female", "both"]
WILDCARD_MODEL = "m0000"


def get_sex_directories(sex: Sex) -> dict[str, str]:
    """Return a map from directory name (male, female) to letter (m, f) for `sex`."""
    return {name: name[0] for name in ("male", "female") if sex in (name, "both")}


def read_lowercase_table(
    path: Path, width: int, *, ragged: bool = False, may_be_empty: bool = False
) -> TextTable:
    table = read_table(path, width, ragged=ragged, inner_commas=True, may_be_empty=may_be_empty)
    if len(table.line_numbers):
        has_whitespace = table.to_categorical(0).str.contains(r"\s")
        table.raise_if_invalid(has_whitespace, "it mixes two delimiters; use NIST's original file")
    return replace(table, columns=[column.str.to_lowercase() for column in table.columns])


def read_columns(
    path: Path, *, ragged: bool = False, **numbers: int
) -> tuple[pd.DataFrame, TextTable]:
    """Return the columns `numbers`, 1-based as in NIST's documentation, and the table."""
    table = read_lowercase_table(path, max(numbers.values()), ragged=ragged)
    return select_numbered_columns(table, **numbers), table


def select_numbered_columns(table: TextTable, **numbers: int) -> pd.DataFrame:
    rows = table.rows.reindex(columns=[number - 1 for number in numbers.values()], fill_value="")
    layout = ", ".join(f"{name.replace('_', ' ')} in {number}" for name, number in numbers.items())
    table.raise_if_invalid(
        rows.iloc[:, rows.columns.argmax()] == "", f"too few fields; expected {layout}"
    )
    return rows.set_axis(list(numbers), axis=1)


def read_groups(path: Path, first: str, rest: str) -> tuple[pd.DataFrame, TextTable]:
    """Return one row (`first`, `rest`) for each id after the first of a line, and the table."""
    table = read_lowercase_table(path, 2, ragged=True)
    others = table.rows.iloc[:, 1:].apply(" ".join, axis=1).astype(str).str.findall(r"[^\s,]+")
    table.raise_if_invalid(others.str.len() == 0, f"too few fields; expected '{first} {rest} ...'")
    pairs = pd.DataFrame({first: table.rows[0], rest: others}).explode(rest)
    return pairs.apply(normalise_nist_ids), table


def read_training_list(path: Path) -> pd.DataFrame:
    """Return `model` and `side` from a .trn file."""
    pairs, table = read_groups(path, "model", "side")
    malformed = ~(pairs["model"] + " " + pairs["side"]).str.fullmatch(r"\w*\d [a-z0-9]{2,}(_[ab])?")
    table.raise_if_invalid(
        malformed.groupby(level=0).any(), "expected 'model file.sph:A,file.sph:B'"
    )
    return pairs.drop_duplicates()


def read_index(path: Path, dropped: dict[str, int]) -> tuple[pd.DataFrame, TextTable]:
    """Return the trials (`model`, `test`, optionally `sex` and `target`) and the table."""
    table = read_lowercase_table(path, 3)
    indices = find_columns(table, KEY_LAYOUTS + INDEX_LAYOUTS, HEADER_HINT)
    if "channel" in indices:
        table.map_values(table.rows[indices["channel"]], CHANNELS, "the channel as A or B")
    trials = normalise_nist_trials(parse_trials(table, indices, dropped))
    if "sex" in indices:
        trials["sex"] = table.parse_sexes(table.rows[indices["sex"]])
    return to_string_ids(deduplicate_trials(table, trials, dropped)), table


def read_excluded_models(path: Path) -> set[str]:
    table = read_lowercase_table(path, 1, may_be_empty=True)
    return set(table.select_columns("model")["model"]) if len(table.rows) else set()


def read_excluded_segments(path: Path) -> pd.DataFrame:
    """Return the excluded pairs of `file` and `model`, which may be WILDCARD_MODEL."""
    if read_lowercase_table(path, 2, ragged=True, may_be_empty=True).rows.empty:
        return pd.DataFrame(columns=["file", "model"], dtype=str)
    pairs, _ = read_groups(path, "file", "model")
    return pairs[pairs["model"] != "x"].drop_duplicates()


def drop_excluded_trials(
    trials: pd.DataFrame, model_lists: list[Path], segment_lists: list[Path]
) -> pd.DataFrame:
    for path in model_lists:
        trials = trials[~trials["model"].isin(read_excluded_models(path))]
    for exclusions in map(read_excluded_segments, segment_lists):
        files = trials["test"].str.replace(r"_[ab]$", "", regex=True)
        is_file_excluded = files.isin(exclusions.loc[exclusions["model"] == WILDCARD_MODEL, "file"])
        excluded_pairs = exclusions["file"] + " " + exclusions["model"]
        is_pair_excluded = (files + " " + trials["model"]).isin(excluded_pairs)
        trials = trials[~is_file_excluded & ~is_pair_excluded]
    return trials


def add_file_and_channel(sides: pd.DataFrame) -> pd.DataFrame:
    """Return `sides` with the `file` and `channel` parsed from each `side`."""
    parts = sides["side"].str.extract(r"^(.*?)(?:_([ab]))?$")
    channels = pd.Series([CHANNELS.get(letter) for letter in parts[1]], sides.index, dtype=object)
    return sides.assign(file=parts[0], channel=channels)


def filter_and_count(
    frame: pd.DataFrame, mask: pd.Series, dropped: dict[str, int], reason: str
) -> pd.DataFrame:
    """Return `frame[mask]`, adding the count of other rows to `dropped[reason]`."""
    add_dropped_count(dropped, reason, (~mask).sum())
    return frame[mask]
