"""Lists with one trial a line: keys, trial lists and score files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sre.io.lists.ids import (
    TRIAL_ID_COLUMNS,
    compute_trial_codes,
    normalise_nist_ids,
    rename_categories,
)
from sre.io.lists.trial_formats import (
    KEY_LAYOUTS,
    ROLE_PREDICATES,
    find_columns,
    format_column_report,
    report_columns,
)
from sre.io.tables.column_options import (
    ColumnIndices,
    LabelValues,
    get_score_roles,
    split_named_columns,
)
from sre.io.tables.headings import EXCLUDED_LABELS, MISSING_VALUES, normalise_label, parse_label
from sre.io.tables.reader import read_table
from sre.io.tables.table import TextTable
from sre.utils.logging import log

if TYPE_CHECKING:
    import polars as pl

HEADER_HINT = "Put a header row above them, such as 'model test label'"
PIPELINE_COLUMNS = ("set", "model", "test", "target", "score")
NO_ATTACK_VALUES = (*MISSING_VALUES, "nan", "-", "bonafide")
LABEL_DESCRIPTION = (
    "a label such as target, nontarget, 1 or 0. For other values, sre eval, compare and calibrate "
    "take --labels TARGET,NONTARGET"
)


def read_trials(path: Path, dropped: dict[str, int]) -> tuple[pd.DataFrame, TextTable]:
    """Return categorical `model` and `test`, `target` and any extra columns; and the table.

    The frame is indexed by line, for `raise_if_invalid`. Excluded rows are counted in `dropped`.
    """
    table = read_trial_table(path)
    indices = find_columns(table, KEY_LAYOUTS, HEADER_HINT)
    if table.header:
        indices = {role: indices[role] for role in ("model", "test", "label")}
    log.debug(*format_column_report(report_columns(table, indices)))
    trials = deduplicate_trials(table, parse_trials(table, indices, dropped), dropped)
    extra_columns = read_extra_columns(table, indices.values(), None, (*PIPELINE_COLUMNS, "sex"))
    return trials.assign(**{n: values.astype(str) for n, values in extra_columns.items()}), table


def read_trial_table(path: Path, columns: str | None = None) -> TextTable:
    """Return the table of a key or a score file, with ESPnet's `model*test` as two columns.

    `columns` is the value of --columns. If it counts the file's own columns, none is split.
    """
    names = [name for _, name in split_named_columns(columns)]
    headings = [name for name in names if not name.isdecimal()]
    position_count = len(columns.split(",")) if columns and not names else 0
    table = read_table(path, 3, ragged=bool(position_count), headings=headings)
    if position_count == len(table.columns) or headings != names or not _has_joined_ids(table):
        return table
    is_pair = table.columns[0].str.count_matches("*", literal=True) == 1
    table.raise_if_invalid(
        pd.Series(~is_pair.to_numpy(), table.line_numbers), "expected 'model*test', with one *"
    )
    ids = table.columns[0].str.split_exact("*", 1).struct.unnest().get_columns()
    header = table.header and ["model", "test", *table.header[1:]]
    return replace(table, columns=[*ids, *table.columns[1:]], header=header)


def _has_joined_ids(table: TextTable) -> bool:
    """Return whether most lines start with `a*b`, and the second field cannot be the test id."""
    if len(table.columns) < 2:
        return False
    first, second = (column[:100].to_list() for column in table.columns[:2])
    has_test_ids = len(table.columns) > 2 and all(map(ROLE_PREDICATES["test"], second))
    return 2 * sum("*" in field for field in first) > len(first) and not has_test_ids


def read_extra_columns(
    table: TextTable,
    read_indices: Collection[int],
    sex_index: int | None,
    reserved: Collection[str],
) -> dict[str, pd.Series]:
    """Return the unread columns as categories, named by heading, or else `sex` or by number."""
    extra_columns = {}
    for number, index in enumerate(sorted({*range(len(table.columns))} - {*read_indices}), 1):
        default_name = "sex" if index == sex_index else f"condition{number}"
        if name := table.header[index] if table.header else default_name:
            name = f"listed_{name}" if name in reserved else name
            extra_columns[name] = table.to_categorical(index)
    return extra_columns


def parse_trials(
    table: TextTable,
    indices: ColumnIndices,
    dropped: dict[str, int],
    labels: LabelValues | None = None,
) -> pd.DataFrame:
    """Return those of `model`, `test`, `target` and the scores that the list has, indexed by line.

    The ids are categorical. Excluded rows are counted in `dropped`: attacks, and rows whose label
    is neither of `labels`, if given.
    """
    add_dropped_count(
        dropped, f"rows that start with # in {table.path.name}", table.commented_row_count
    )
    if "label" in indices:
        words = table.to_categorical(indices["label"])
        for word in words.unique():
            if normalise_label(word) not in labels if labels else word.lower() in EXCLUDED_LABELS:
                description = f"trials marked {word.lower()}" if word else "trials with no label"
                add_dropped_count(dropped, description, (words == word).sum())
                table = table.filter_rows(words != word)
                words = words[words != word]
    elif "attack" in indices:
        attacks = table.columns[indices["attack"]].str.to_lowercase()
        is_bona_fide = attacks.is_in(NO_ATTACK_VALUES).to_numpy()
        add_dropped_count(dropped, "trials marked as attacks", (~is_bona_fide).sum())
        table = table.filter_rows(is_bona_fide)
    if "claimed" in indices:
        indices = {"model": indices["claimed"]} | indices
    for role in ("model", "test", "channel", "real", "score"):
        if role in indices and not (role == "score" and table.header):  # a spreadsheet's NaN
            table.raise_if_invalid(
                table.is_missing(indices[role]), f"the {role} is missing; correct the line"
            )
    column = {role: table.columns[index] for role, index in indices.items()}
    if "real" in column and "test" in column and _is_placeholder(column["test"], column["real"]):
        del column["test"]
    trials = pd.DataFrame(index=table.line_numbers)
    if "model" in column and "test" in column:
        tests = column["test"] + "_" + column["channel"] if "channel" in column else column["test"]
        ids = replace(table, columns=[column["model"], tests])
        trials = trials.assign(model=ids.to_categorical(0), test=ids.to_categorical(1))
    for role in get_score_roles(indices):
        trials[role] = table.parse_numbers(indices[role], "score")
    if "label" in indices and labels:
        trials["target"] = words.isin(
            [w for w in words.unique() if normalise_label(w) == labels[0]]
        )
    elif "label" in indices:
        trials["target"] = _parse_target_labels(table, words)
    elif "claimed" in column and "real" in column:
        trials["target"] = (column["claimed"] == column["real"]).to_numpy()
    return trials


def deduplicate_trials(
    table: TextTable, trials: pd.DataFrame, dropped: dict[str, int]
) -> pd.DataFrame:
    """Return each trial once, sorted by its categorical ids. Raise for conflicting duplicates."""
    trials = trials.take(np.lexsort([trials[side].array.codes for side in ("test", "model")]))
    codes = compute_trial_codes(trials)
    if (repeated := np.diff(codes, prepend=-1) == 0).any():
        # Duplicates that differ by rounding take their lowest score.
        for role, scores in trials.filter(regex=r"^score\d*$").items():
            lowest = scores.groupby(codes).transform("min")
            deviation = (scores - scores.median()).abs().median()
            is_close = np.isclose(scores, lowest, 1e-5, np.nan_to_num(deviation, posinf=0) / 1e3)
            trials = trials.assign(**{str(role): scores.mask(is_close, lowest)})
        distinct = trials[repeated | np.roll(repeated, -1)].drop_duplicates()
        conflicts = distinct.duplicated(["model", "test"], keep=False)
        table.raise_if_invalid(
            conflicts, f"{conflicts.sum():,} lines conflict; keep one for each trial"
        )
        add_dropped_count(dropped, f"repeated lines in {table.path.name}", repeated.sum())
        return trials[~repeated].copy()
    return trials


def normalise_nist_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Return `trials` with `normalise_nist_ids` applied to both categorical ids."""
    return trials.assign(
        **{side: rename_categories(trials[side], normalise_nist_ids) for side in TRIAL_ID_COLUMNS}
    )


def join_sets(
    sets: dict[str, tuple[pd.DataFrame, pd.DataFrame]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the concatenated (enrolments, trials) of named sets, with a `set` column."""
    enrolments = [models.assign(set=name) for name, (models, _) in sets.items()]
    trials = pd.concat([t.assign(set=name) for name, (_, t) in sets.items()], ignore_index=True)
    extra_columns = dict.fromkeys(trials.columns.difference(PIPELINE_COLUMNS), "")
    return pd.concat(enrolments, ignore_index=True), trials.fillna(extra_columns)


def collect_evaluated_ids(enrolments: pd.DataFrame, trials: pd.DataFrame) -> set[str]:
    """Return the ids of all enrolment and test recordings."""
    return {*enrolments["recording"].tolist(), *np.asarray(trials["test"].unique())}


def add_dropped_count(dropped: dict[str, int], description: str, count: int | np.integer) -> None:
    """Add a non-zero `count` to `dropped[description]`."""
    if count:
        dropped[description] = dropped.get(description, 0) + int(count)


def _is_placeholder(tests: "pl.Series", subjects: "pl.Series") -> bool:
    """Return whether all trials have one test name, although their test subjects differ."""
    return tests.n_unique() == 1 < subjects.n_unique()


def _parse_target_labels(table: TextTable, labels: pd.Series) -> pd.Series:
    words = {word.lower(): parse_label(word) for word in labels.unique()}
    targets = table.map_values(labels, words, LABEL_DESCRIPTION)
    if any(word.startswith("0") for word in words) and any(w.startswith("-1") for w in words):
        table.raise_if_invalid(
            labels.str.startswith("-1"), "the labels include both 0 and -1; use one"
        )
    return targets.astype(bool)
