"""The one reader of text lists. It detects their separator, header row and columns."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from statistics import mode
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sre.errors import InputError, format_examples
from sre.io.paths import to_absolute_path
from sre.io.tables.headings import MISSING_VALUES, NUMBER, infer_role, parse_label
from sre.io.tables.table import TextTable
from sre.io.tables.tokeniser import (
    FIRST_SEPARATOR,
    WHITESPACE,
    find_separator,
    read_lines,
    split_lines,
)
from sre.utils.logging import log

if TYPE_CHECKING:
    import polars as pl

SAMPLE_LINES = 200
TITLE_LINES = 10
BLOCK_LINES = 2**15  # lines that are split at a time, so that the memory is reused
MAX_CELLS = 10**9

Rows = dict[int, list[str]]  # line number -> fields


def read_table(
    path: str | Path,
    width: int,
    *,
    ragged: bool = False,
    inner_commas: bool = False,
    may_be_empty: bool = False,
    headings: Collection[str] = (),
) -> TextTable:
    """Return the table in a list file of about `width` fields a line.

    With `ragged`, lines may have any number of fields, and a header need not match them. With
    `inner_commas`, a field may contain commas, as in `model a.sph,b.sph`. A row that has all of
    `headings` is the header, however its fields look.
    """
    path = to_absolute_path(path)
    lines, comments = read_lines(path, nfc=True)
    separator = find_separator(lines["text"][:SAMPLE_LINES].to_list(), width, inner_commas)
    sample = _split_rows(lines.head(SAMPLE_LINES), separator)
    header, skipped = _find_named_header(sample, headings) or _find_header(sample, width)
    if _is_possible_data_row(header):
        log.warning(
            f"{path}, line {max(skipped)} ('{' '.join(header)}') is read as a header. If it is "
            "data, put a header such as 'model test' above it."
        )
    lines = lines.filter(~lines["number"].is_in(skipped))
    rows = [row for number, row in sample.items() if number not in skipped] or [header]
    column_count = mode(map(len, rows))
    filled_count = mode(len(row) - (row[-1:] == [""]) for row in rows)  # may end in a separator
    if header and not ragged and (separator == WHITESPACE or len(header) < filled_count):
        header = _align_header(header, column_count, path, max(skipped))
    table = _build_table(path, lines, separator, column_count, header)
    if header and not ragged:
        table.check_max_width(len(header))
    widths = {*map(len, rows)} - {0} or {width}
    row_count = _count_commented_rows(path, _split_rows(comments, separator), widths)
    return replace(_clean_table(table, may_be_empty), commented_row_count=row_count)


def read_pairs(path: str | Path) -> TextTable:
    """Return a table of two columns: an id, and the remainder of its line, unmodified."""
    path = to_absolute_path(path)
    lines, comments = read_lines(path)
    _count_commented_rows(path, _split_rows(comments, FIRST_SEPARATOR), {2})
    sample = _split_rows(lines.head(SAMPLE_LINES), FIRST_SEPARATOR)
    header, skipped = _find_header({number: [*row, ""][:2] for number, row in sample.items()}, 2)
    lines = lines.filter(~lines["number"].is_in(skipped))
    table = _build_table(path, lines, FIRST_SEPARATOR, 2, header)
    ids, values = (column.str.replace(r'^"([^"]*)"$', "$1") for column in table.columns)
    columns = [ids.str.normalize("NFC"), values]  # only the id: a path must keep its bytes
    return _clean_table(replace(table, columns=columns), may_be_empty=False)


def read_ids(path: str | Path) -> list[str]:
    """Return the ids of a file with one a line, in order and without duplicates."""
    return read_table(path, 1).select_columns("id")["id"].drop_duplicates().tolist()


def read_sexes(path: Path) -> pd.Series:
    """Return speaker -> "m" or "f", from a spk2gender file or a table such as VoxCeleb's."""
    table = read_table(path, 2)
    frame = table.select_columns("speaker", "sex")
    return table.index_by_key(frame.assign(sex=table.parse_sexes(frame["sex"])), "speaker")["sex"]


def _split_rows(lines: "pl.DataFrame", separator: str) -> Rows:
    return dict(zip(lines["number"], split_lines(lines["text"], separator).to_list(), strict=True))


def _count_commented_rows(path: Path, comments: Rows, widths: set[int]) -> int:
    """Count, and warn of, the `comments` that could be rows whose first id starts with #."""
    numbers = [
        number
        for number, fields in comments.items()
        if len(fields) in widths and fields[0].strip("#") and not all(map(infer_role, fields))
    ]
    if numbers:
        log.warning(
            f"{path}: skipped {len(numbers):,} rows that start with # as comments (lines "
            f'{format_examples(numbers)}). If # is part of an id, quote the id: "#id".'
        )
    return len(numbers)


def _find_named_header(rows: Rows, headings: Collection[str]) -> tuple[list[str], list[int]] | None:
    """As `_find_header`, for the first row that has all `headings` in any letter case."""
    required = {heading.lower() for heading in headings}
    modal_size = mode(map(len, rows.values())) if rows else 0
    for number in islice(rows, TITLE_LINES if required else 0):
        if len(rows[number]) >= modal_size - 1 and required <= set(map(str.lower, rows[number])):
            return rows[number], [line for line in rows if line <= number]
    return None


def _find_header(rows: Rows, width: int) -> tuple[list[str], list[int]]:
    """Return the header row, if any, and the line numbers of the titles above it and of itself."""
    sizes = {number: sum(map(bool, row)) for number, row in rows.items()}
    modal_size = mode([*reversed(sizes.values())] or [0])
    weights = {n: _score_header_row(rows[n], rows) for n in islice(rows, TITLE_LINES)}
    for number in weights:
        if max(width, modal_size) <= 2 or not _is_text_above_values(number, rows):
            break
        weights[number] += 1
    first_line = next((number for number in rows if sizes[number] == modal_size), 0)
    for number in weights:
        if _is_possible_data_row(rows[number]) and (number > first_line or len(rows) == 1):
            weights[number] = 0
    if not any(weights.values()):
        return [], []
    line = max(weights, key=lambda n: (weights[n] > 0, sizes[n] == modal_size, weights[n], n))
    # A line of the modal size may be data, so it is retained and validated as data.
    return rows[line], [*(n for n in weights if n < line and sizes[n] != modal_size), line]


def _is_possible_data_row(row: list[str]) -> bool:
    """Return whether a header row could also be a trial of numbered ids, such as `utt1 utt2`."""
    ids = [field for field in row if field and parse_label(field) is None]
    return bool(ids) and all(re.fullmatch(r"(?i)(utt|file|wav|path)[12]", name) for name in ids)


def _score_header_row(row: list[str], rows: Rows) -> int:
    """Return the number of known headings in `row`, or 0 if it could be data."""
    roles = {
        index: role
        for index, field in enumerate(row)
        if (role := infer_role(field)) and parse_label(field) is None
    }
    has_values = bool({"score", "label"} & {*roles.values()})
    to_pattern = str if has_values else _get_field_pattern  # utt1 is data in a column with utt2
    is_repeated = any(
        other != row and index < len(other) and to_pattern(other[index]) == to_pattern(row[index])
        for other in rows.values()
        for index in roles
    )
    is_header = has_values or len(roles) >= min(2, sum(map(bool, row)))
    return (
        len(roles) if is_header and not is_repeated and not any(map(NUMBER.fullmatch, row)) else 0
    )


def _is_text_above_values(line: int, rows: Rows) -> bool:
    """Return whether `line` precedes numbers or labels, and no field resembles a later one."""
    below = [row for number, row in rows.items() if number > line]
    patterns = {_get_field_pattern(field) for row in below for field in row}
    for index, field in enumerate(rows[line]):
        column = {word.lower() for row in below for word in row[index : index + 1]}
        pattern = _get_field_pattern(field)
        if pattern == "label":  # "same" may be the heading of a column of 1 and 0
            if field.lower() in column or len(column) < 2:
                return False
        elif field and pattern in {"0", *patterns}:
            return False
    return bool(patterns & {"0", "label"})


def _get_field_pattern(field: str) -> str:
    if NUMBER.fullmatch(field) or field.lower() in MISSING_VALUES[1:]:
        return "0"
    return re.sub(r"\d+", "0", field) if parse_label(field) is None else "label"


def _align_header(words: list[str], column_count: int, path: Path, line: int) -> list[str]:
    """Rejoin a heading such as "Model ID", which would shift the headings after it."""
    header = words
    if len(words) > column_count:
        header = re.findall(r"\S+(?: (?:id|name|file)\b)?", " ".join(words), re.IGNORECASE)
    if len(header) != column_count:
        message = (
            f"{len(header)} headings for {column_count} fields. Give each column a heading of one "
            "word, or start a title with #."
        )
        raise InputError(message, path, [line], " ".join(words))
    return header


def _build_table(
    path: Path, lines: "pl.DataFrame", separator: str, width: int, header: list[str]
) -> TextTable:
    """Split the `lines` into `width` columns or more."""
    import polars as pl

    blocks = []
    for start in range(0, len(lines) or 1, BLOCK_LINES):
        fields = split_lines(lines["text"][start : start + BLOCK_LINES], separator)
        width = int(fields.list.len().to_numpy().max(initial=width or 1))
        if len(lines) * width > MAX_CELLS:
            raise InputError(f"more than the limit of {MAX_CELLS:,} fields. Split it.", path)
        block = {str(index): fields.list.get(index, null_on_oob=True) for index in range(width)}
        blocks.append(pl.DataFrame(block))
    columns = [column.fill_null("") for column in pl.concat(blocks, how="diagonal", rechunk=False)]
    return TextTable(path, pd.Index(lines["number"].to_numpy(), int), columns, header)


def _clean_table(table: TextTable, may_be_empty: bool) -> TextTable:
    """Drop empty rows and columns, and the repeated headers of concatenated files."""
    is_filled = np.array([column != "" for column in table.columns])
    row_mask = is_filled.any(axis=0)
    column_mask = np.array([flags.any() for flags in is_filled])
    header = table.header
    if header:
        headings = np.array([*header, *[""] * len(column_mask)][: len(column_mask)], dtype=object)
        differences = [column != name for column, name in zip(table.columns, headings, strict=True)]
        row_mask &= np.any(differences, axis=0)
        column_mask |= headings != ""
        header = list(headings[column_mask])
    else:  # empty inner columns are retained, so that the others keep their indices
        accumulate = np.maximum.accumulate
        column_mask = accumulate(column_mask) & accumulate(column_mask[::-1])[::-1]
    if not (row_mask.any() or may_be_empty):
        raise InputError("no entries. Give a list with at least one.", table.path)
    columns = list(compress(table.columns, column_mask))
    return replace(table, columns=columns, header=header).filter_rows(row_mask)
