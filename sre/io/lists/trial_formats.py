"""Format detection: the role of each column of a score file, a key or a trial list."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from sre.errors import InputError, format_examples
from sre.io.tables.column_options import (
    ColumnIndices,
    LabelValues,
    assign_score_roles,
    find_label_column,
    parse_columns,
    split_named_columns,
)
from sre.io.tables.headings import (
    CHANNELS,
    EXCLUDED_LABELS,
    HEADING_HINTS,
    METADATA_WORD,
    NUMBER,
    ROLE_WORDS,
    SEXES,
    TIME_WORD,
    has_word,
    infer_role,
    is_role_excluded,
    parse_label,
    split_heading,
)
from sre.io.tables.table import TextTable

ColumnReport = dict[str, dict[str, str | int]]  # file -> role -> heading or column number

# "-" is a column that is not read. In bob's files a trial is a target if `claimed` is `real`.
SCORE_LAYOUTS = (
    *("model test score", "score model test"),  # Kaldi, VoxCeleb
    *("model test score label", "model test label score", "score model test label"),
    *("label model test score", "score label model test", "label score model test"),
    *("label score", "score label", "claimed real test score", "claimed model real test score"),
    *("sex model decision test score", "sex model decision test - - score"),  # ALIZE
    "sex model - test decision score",  # NIST 2001
    "- - - sex model test decision score",  # NIST 2004
    "- - - sex model test channel decision score",  # NIST 2005 to 2008
    "model test channel score",  # NIST since 2012
    *("source label score", "model test attack label score"),  # ASVspoof, SASV 2022
)
KEY_LAYOUTS = (
    *("model test label", "label model test", "model test - label"),  # Kaldi, VoxCeleb, ASVspoof
    *("model test channel label", "model sex test label", "model sex test channel label"),  # NIST
    "model sex test - - - label",
    "test - - - - - channel - - model - - - - - label",  # NIST 2006
)
INDEX_LAYOUTS = ("model test", "model sex test", "model test channel", "model sex test channel")
SAMPLE_ROWS = 1000


def _is_id(value: str) -> bool:
    is_decimal = NUMBER.fullmatch(value) and ("." in value or "," in value)
    return not is_decimal and value not in ("", "target", "nontarget")


ROLE_PREDICATES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("model", "test", "claimed", "real", "source"), _is_id),
    "attack": re.compile(r"bonafide|a\d\d").fullmatch,
    "score": NUMBER.fullmatch,
    "label": lambda value: parse_label(value) is not None or value in EXCLUDED_LABELS,
    "channel": lambda value: value in CHANNELS or value in ("sa", "sb", "sx"),
    "sex": SEXES.__contains__,
    "decision": ("t", "f", "0", "1", "-").__contains__,
}


def find_columns(
    table: TextTable,
    layouts: Sequence[str],
    remedy: str,
    explicit_columns: str | None = "",
    labels: LabelValues | None = None,
    score_indices: Sequence[int] = (),
) -> ColumnIndices:
    """Return the index of each role's column, or raise an InputError that ends in `remedy`.

    `explicit_columns`, such as "model,test,-,score" or "score=ecapa", takes precedence over the
    header, and the header over the most complete of the `layouts` that the first columns match.
    The values `labels` identify an unnamed label column, and `score_indices` the unnamed scores.
    """
    sample = _sample_rows(table)
    formats = [_to_column_indices(layout.split()) for layout in layouts]
    explicit = parse_columns(table, explicit_columns) if explicit_columns else {}
    if explicit_columns and not split_named_columns(explicit_columns):
        # Subject ids give the label, so bob's test column may be skipped.
        if not _is_complete(explicit | {"test": 0} if "real" in explicit else explicit, formats):
            _raise_unknown_layout(table, f"one known form is '{layouts[0]}'", remedy)
        return explicit
    if "score" not in explicit:
        explicit |= assign_score_roles([i for i in score_indices if i not in explicit.values()])
    named = _find_header_columns(table, sample, explicit, remedy)
    if labels and "label" not in named:
        explicit |= find_label_column(table, labels, named, remedy)
        named |= explicit
    if labels and "label" in named:
        sample[named["label"]] = "target"  # so that the layouts accept any values
    indices = named
    if not _is_complete(named, formats):
        width = len(table.header) or (sample.ne("") * (sample.columns + 1)).max(axis=1).mode().max()
        table.check_max_width(width)
        named |= _find_hinted_columns(table, sample, named, remedy)
        indices = _select_layout(table, sample, layouts, named, remedy)
    needs_scores = "score" in formats[0]
    if needs_scores and "score" not in explicit:
        alternatives = _find_other_scores(table, sample, indices, "score" in named)
        table.raise_if_ambiguous([indices["score"], *alternatives], "score", remedy)
    # Where a key supplies the labels, those of the score file are verified against it.
    if "label" in indices.keys() - explicit and (requires_labels(layouts) or not needs_scores):
        alternatives = _find_other_labels(table, sample, indices, "label" in named)
        table.raise_if_ambiguous([indices["label"], *alternatives], "label", remedy)
    return indices


def requires_labels(layouts: Sequence[str]) -> bool:
    """Return whether every layout gives the trials' labels."""
    return all("label" in layout or "real" in layout for layout in layouts)


def find_system_columns(table: TextTable) -> list[int]:
    """Return the columns of a wide table: non-integer numbers, under a heading fit for a score."""
    sample = _sample_rows(table)
    return [
        index
        for index, heading in _find_unread_columns(table, sample, {}, "score").items()
        if heading and _has_fractions(sample[index])
    ]


def find_skipped_system_columns(table: TextTable, indices: ColumnIndices) -> list[int]:
    """Return the columns of non-integer numbers that are not in `indices` but may be scores.

    A heading with only metadata words, such as `snr` or `duration`, does not name a system.
    """
    sample = _sample_rows(table)
    return [
        index
        for index, heading in enumerate(table.header)
        if index not in indices.values()
        and not all(has_word(word, METADATA_WORD, TIME_WORD) for word in split_heading(heading))
        and _is_mostly_valid(sample[index], "score")
        and _has_fractions(sample[index])
    ]


def report_columns(table: TextTable, indices: ColumnIndices) -> ColumnReport:
    """Return the heading, or else the column number from 1, that is read for each role."""
    roles = sorted(indices, key=indices.__getitem__)
    names = table.get_column_names(indices[role] for role in roles)
    return {str(table.path): dict(zip(roles, names, strict=True))}


def format_column_report(report: ColumnReport) -> list[str]:
    """Return one sentence for each file."""
    return [
        f"Columns of {Path(path).name}: "
        + ", ".join(f"{role} = {column!r}" for role, column in columns.items())
        + "."
        for path, columns in report.items()
    ]


def _has_fractions(column: pd.Series) -> bool:
    return bool(column.str.contains(r"[.,]\d*[1-9]").any())


def _is_complete(indices: ColumnIndices, formats: Sequence[ColumnIndices]) -> bool:
    optional_roles = {"sex", "decision", "channel"}
    return any(layout.keys() - optional_roles <= indices.keys() for layout in formats)


def _raise_unknown_layout(table: TextTable, cause: str, remedy: str) -> None:
    first_row = pd.Series(True, table.line_numbers[:1])
    headings = f" The headings are {format_examples(table.header, 20)}." if table.header else ""
    table.raise_if_invalid(first_row, f"cannot tell its columns; {cause}.{headings} {remedy}")


def _select_layout(
    table: TextTable,
    sample: pd.DataFrame,
    layouts: Sequence[str],
    named: ColumnIndices,
    remedy: str,
) -> ColumnIndices:
    """Return the most complete layout that matches the values and the `named` columns."""
    formats = [_to_column_indices(layout.split()) for layout in layouts]
    matches = [
        layout
        for layout in formats
        if named.items() <= layout.items() and _is_matching_layout(sample, layout)
    ]
    exclusions = [_find_exclusion(table, layout) for layout in matches]
    matches = [layout for layout, cause in zip(matches, exclusions, strict=True) if not cause]
    if not matches:
        if not _is_complete(named, formats):
            cause = next(filter(None, exclusions), f"one known form is '{layouts[0]}'")
            _raise_unknown_layout(table, cause, remedy)
        return named
    best = max(matches, key=_rank_layout)
    ties = [",".join(layout) for layout in matches if _rank_layout(layout) == _rank_layout(best)]
    if len(ties) > 1:
        options = " or ".join(map(repr, ties))
        raise InputError(f"the columns are ambiguous: {options}. {remedy}.", table.path)
    return best


def _find_hinted_columns(
    table: TextTable, sample: pd.DataFrame, named: ColumnIndices, remedy: str
) -> ColumnIndices:
    """Find the score or label that `named` lacks, by a heading such as `cosine` or `gt`."""
    hinted = {}
    for role, pattern in HEADING_HINTS.items():
        indices = [
            index
            for index, heading in enumerate(table.header)
            if pattern.fullmatch("".join(split_heading(heading)))
            and index not in named.values()
            and _is_mostly_valid(sample[index], role)
        ]
        if indices and role not in named:
            table.raise_if_ambiguous(indices, role, remedy)
            hinted[role] = indices[0]
    return hinted


def _find_exclusion(table: TextTable, layout: ColumnIndices) -> str:
    """Return why the headings rule out `layout`, or "" if they do not."""
    for role, index in layout.items():
        if table.header and is_role_excluded(table.header[index], role):
            return f"'{table.header[index]}' is not a heading for the {role}"
    return ""


def _find_unread_columns(
    table: TextTable, sample: pd.DataFrame, indices: ColumnIndices, role: str
) -> dict[int, str]:
    """Return {index: heading} of the unread columns whose values and heading allow `role`."""
    headings = dict(enumerate(table.header))
    return {
        index: heading
        for index in sample.columns.difference(list(indices.values()))
        if not is_role_excluded(heading := headings.get(index, ""), role)
        and _is_mostly_valid(sample[index], role)
    }


def _find_other_scores(
    table: TextTable, sample: pd.DataFrame, indices: ColumnIndices, is_named: bool
) -> list[int]:
    if not table.header and "test" in indices:
        return []  # numbers that follow ids and a score are conditions
    return [
        index
        for index, heading in _find_unread_columns(table, sample, indices, "score").items()
        if not _is_mostly_valid(sample[index], "label")
        and (not is_named or has_word(heading, ROLE_WORDS["score"]))
    ]


def _find_other_labels(
    table: TextTable, sample: pd.DataFrame, indices: ColumnIndices, is_named: bool
) -> list[int]:
    """Return the unread binary columns that contradict the label and could be the true one."""
    has_label_words = sample[indices["label"]].isin(("target", "nontarget")).all()
    # A key has no system's decisions, and its further columns are documented as conditions.
    if "score" in indices:
        has_conditions = is_named and has_label_words
    else:
        has_conditions = is_named or has_label_words or not table.header
    return [
        index
        for index, heading in _find_unread_columns(table, sample, indices, "label").items()
        if (not has_conditions or has_word(heading, ROLE_WORDS["label"]))
        and _has_conflicting_labels(table, indices["label"], index)
    ]


def _has_conflicting_labels(table: TextTable, label_index: int, other_index: int) -> bool:
    """Return whether the other column has both classes and differs from the label in any row."""
    frame = (
        table.columns[label_index].to_frame("label").with_columns(other=table.columns[other_index])
    )
    pairs = {(parse_label(label), parse_label(other)) for label, other in frame.unique().rows()}
    has_both_classes = {True, False} <= {other for _, other in pairs}
    return has_both_classes and not pairs.isdisjoint({(True, False), (False, True)})


def _sample_rows(table: TextTable) -> pd.DataFrame:
    return table.sample_rows(max(1, len(table.line_numbers) // SAMPLE_ROWS)).map(str.lower)


def _to_column_indices(roles: list[str]) -> ColumnIndices:
    return {role: index for index, role in enumerate(roles) if role != "-"}


def _rank_layout(layout: ColumnIndices) -> tuple[int, int]:
    return len(layout), -max(layout.values())


def _is_mostly_valid(column: pd.Series, role: str) -> bool:
    # A majority suffices, so that an invalid row is reported with its line number.
    return 2 * sum(map(bool, map(ROLE_PREDICATES[role], column))) >= len(column)


def _is_matching_layout(sample: pd.DataFrame, layout: ColumnIndices) -> bool:
    """Further columns may follow, unless one of them could equally be the layout's last."""
    last_role, last_index = list(layout.items())[-1]
    if last_index not in sample.columns:
        return False
    if not all(_is_mostly_valid(sample[index], role) for role, index in layout.items()):
        return False
    for index in sample.columns[last_index + 1 :]:
        if last_role == "score" and _is_mostly_valid(sample[index], "score"):
            return False
        if last_role == "label" and sample[index].isin(("target", "nontarget")).mean() >= 0.5:
            return False
    if "source" in layout:  # with labels such as 1 and 0, this could be `model test score`
        return sample[layout["label"]].isin(("target", "nontarget", "spoof")).mean() >= 0.5
    return "real" not in layout or bool((sample[layout["claimed"]] == sample[layout["real"]]).any())


def _find_header_columns(
    table: TextTable, sample: pd.DataFrame, explicit: ColumnIndices, remedy: str
) -> ColumnIndices:
    """Return the `explicit` columns, and those whose headings name the other roles."""
    roles = ["" if i in explicit.values() else infer_role(h) for i, h in enumerate(table.header)]
    indices = {}
    if {"speaker", "path"} <= set(roles) and not {"model", "test"} & set(roles):
        indices = {"model": roles.index("speaker"), "test": roles.index("path")}
    for role in (role for role in ROLE_PREDICATES if role not in explicit):
        matches = [index for index, column_role in enumerate(roles) if column_role == role]
        if len(matches) > 1 or role == "channel":  # "channel" may also hold phone or studio
            matches = [index for index in matches if _is_mostly_valid(sample[index], role)]
        table.raise_if_ambiguous(matches, role, remedy)
        if matches:
            indices[role] = matches[0]
    return indices | explicit
