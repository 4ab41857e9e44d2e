"""Read the score files and keys of any toolkit, and write score files."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from sre.errors import InputError, format_columns
from sre.io.lists.ids import TRIAL_ID_COLUMNS, compute_trial_codes, to_string_ids
from sre.io.lists.trial_formats import (
    SCORE_LAYOUTS,
    find_columns,
    find_skipped_system_columns,
    find_system_columns,
    requires_labels,
)
from sre.io.lists.trial_lists import (
    PIPELINE_COLUMNS,
    deduplicate_trials,
    normalise_nist_trials,
    parse_trials,
    read_extra_columns,
    read_trial_table,
)
from sre.io.tables.column_options import (
    ColumnIndices,
    LabelValues,
    build_missing_labels_error,
    has_label_values,
    split_named_columns,
)
from sre.io.tables.headings import DECISION_WORD, has_word
from sre.io.tables.table import TextTable
from sre.utils import atomic_files
from sre.utils.logging import log

ID_LAYOUTS = [layout for layout in SCORE_LAYOUTS if "test" in layout]
LABEL_LAYOUTS = [layout for layout in SCORE_LAYOUTS if requires_labels([layout])]
MAX_CONDITION_VALUES = 30  # distinct values of a score file's column that is read as a condition
NEEDS_QUOTES = re.compile(r'\0#|[\s",;]')  # in ids that each follow a NUL


@dataclass(frozen=True)
class TrialFile:
    """A parsed score file or key."""

    table: TextTable
    indices: ColumnIndices
    trials: pd.DataFrame  # the output of `parse_trials`, indexed by line
    dropped: dict[str, int]  # counts of excluded rows, by reason
    conditions: tuple[str, ...] = ()  # the columns that identify a trial together with its ids

    @property
    def is_nist(self) -> bool:
        """Whether the layout is NIST's, whose ids are compared without letter case."""
        is_alize = self.indices.get("decision") == 2
        has_sex = "sex" in self.indices and not self.table.header
        return "channel" in self.indices or (has_sex and not is_alize)

    def deduplicate_key(self, is_nist: bool) -> Self:
        """Return each trial of a key once, with all further columns."""
        dropped = dict(self.dropped)
        trials = normalise_nist_trials(self.trials) if is_nist else self.trials
        trials = deduplicate_trials(self.table, trials, dropped)
        roles = self.indices.keys() & {*TRIAL_ID_COLUMNS, "label", "channel"}
        columns = self._read_other_columns({self.indices[role] for role in roles})
        return replace(self, trials=trials.assign(**columns), dropped=dropped)

    def deduplicate_scores(self, is_nist: bool) -> Self:
        """Return each trial of a score file once, with the conditions that have a heading.

        Different scores of one pair of ids are separate trials if they differ in a condition.
        """
        columns = self._read_conditions()
        dropped = dict(self.dropped)
        trials = self.trials
        conditions: tuple[str, ...] = ()
        if "model" in trials:
            trials = normalise_nist_trials(trials) if is_nist else trials
            try:
                trials = deduplicate_trials(self.table, trials, dropped)
            except InputError:
                by_pair = pd.DataFrame(columns, trials.index).groupby(compute_trial_codes(trials))
                conditions = tuple(name for name in columns if by_pair[name].nunique().max() > 1)
                if not conditions:
                    raise
                # The label of a pair must not depend on the condition.
                deduplicate_trials(self.table, trials.filter(["model", "test", "target"]), {})
                groups = trials.groupby([columns[name] for name in conditions], observed=True)
                trials = pd.concat(deduplicate_trials(self.table, g, dropped) for _, g in groups)
        names = columns if self.table.header else conditions
        trials = trials.assign(**{name: columns[name].loc[trials.index] for name in names})
        return replace(self, trials=trials, dropped=dropped, conditions=conditions)

    def _read_conditions(self) -> dict[str, pd.Series]:
        """Return the unread columns with few distinct values, unless they hold decisions."""
        max_count = min(MAX_CONDITION_VALUES, len(self.table.line_numbers) // 2)
        headings = dict(enumerate(self.table.header))
        read_indices = {index for role, index in self.indices.items() if role != "sex"}
        return self._read_other_columns(
            {
                index
                for index, column in enumerate(self.table.columns)
                if index in read_indices
                or has_word(headings.get(index, ""), DECISION_WORD)
                or column.n_unique() > max_count
            }
        )

    def _read_other_columns(self, skipped_indices: set[int]) -> dict[str, pd.Series]:
        reserved = {*PIPELINE_COLUMNS, *self.trials}
        return read_extra_columns(self.table, skipped_indices, self.indices.get("sex"), reserved)


def read_trial_file(
    path: Path,
    layouts: Sequence[str],
    remedy: str,
    columns: str | None = None,
    labels: LabelValues | None = None,
    may_be_wide: bool = False,
) -> TrialFile:
    """Parse a file in one of the `layouts`. Errors about its columns end in `remedy`.

    `columns` and `labels` are the values of --columns and --labels. With `may_be_wide`, a table
    with several possible score columns gives all of them.
    """
    table = read_trial_table(path, columns)
    try:
        indices = find_columns(table, layouts, remedy, columns, labels)
    except InputError:
        if not may_be_wide or len(score_indices := find_system_columns(table)) < 2:
            raise
        indices = find_columns(table, layouts, remedy, columns, labels, score_indices)
    if may_be_wide:
        _warn_of_skipped_systems(table, indices, columns)
    if labels and not ("label" in indices and has_label_values(table, indices["label"], labels)):
        if requires_labels(layouts):
            raise build_missing_labels_error(table, indices, labels)
        labels = None  # they are the key's
    dropped: dict[str, int] = {}
    trials = parse_trials(table, indices, dropped, labels)
    if "model" not in trials and all("test" in layout for layout in layouts):
        raise InputError("the trials have no test ids, so they cannot be matched by id.", path)
    return TrialFile(table, indices, trials, dropped)


def _warn_of_skipped_systems(table: TextTable, indices: ColumnIndices, columns: str | None) -> None:
    """Warn of unread columns that may be scores, unless `columns` selects the scores."""
    named_roles = {role for role, _ in split_named_columns(columns)}
    if not table.header or "score" in named_roles or (columns and not named_roles):
        return
    if names := table.get_column_names(find_skipped_system_columns(table, indices)):
        log.warning(
            f"{table.path}: no system is read from {format_columns(names)}. "
            "To select the systems, pass --columns score=HEADING,score=HEADING."
        )


def read_scores(path: Path, columns: str | None = None) -> pd.DataFrame:
    """Return `model`, `test` and a finite `score`, once for each trial.

    `columns` has the syntax of --columns, and selects one score.
    """
    file = read_trial_file(path, ID_LAYOUTS, "Name them with --columns or a header row", columns)
    if "score2" in file.indices:
        raise InputError(f"'{columns}' selects several scores. Select one.", path)
    scores = normalise_nist_trials(file.trials) if "channel" in file.indices else file.trials
    file.table.raise_if_invalid(
        ~np.isfinite(scores["score"]), "the score is not finite; score the trial again"
    )
    scores = deduplicate_trials(file.table, scores, {})[[*TRIAL_ID_COLUMNS, "score"]]
    return to_string_ids(scores).reset_index(drop=True)


def make_trial_formatter(trials: pd.DataFrame) -> Callable[..., str]:
    """Return a function that formats `model test value` lines, for all trials or a slice."""
    sides = []
    for side in ("model", "test"):
        codes, names = pd.factorize(trials[side])
        ids = names.tolist()
        if NEEDS_QUOTES.search("\0".join(["", *ids])):
            ids = list(map(quote_field, ids))
        sides.append((np.array([f"{name} " for name in ids], object), codes))

    def format_lines(values: Iterable[object], span: slice = slice(None)) -> str:
        models, tests = (ids[codes[span]].tolist() for ids, codes in sides)
        parts = ["\n"] * (4 * len(models))
        parts[0::4], parts[1::4], parts[2::4] = models, tests, map(str, values)
        return "".join(parts)

    return format_lines


def write_scores(path: Path, trials: pd.DataFrame, column: str, with_labels: bool) -> None:
    """Write lines of `model test value`, with the values of `column` and optionally the labels."""
    values = trials[column].tolist()
    if with_labels:
        labels = trials["target"].map({True: "target", False: "nontarget"})
        values = list(map("{} {}".format, values, labels))
    atomic_files.write_atomic(path, make_trial_formatter(trials)(values))


def quote_field(text: str) -> str:
    """Return `text`, in quotation marks if a reader would otherwise split or skip it."""
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(f"\0{text}") else text
