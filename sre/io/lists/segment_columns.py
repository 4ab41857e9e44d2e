"""Identify the columns of an audio list that select a span or a channel of each file."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

from sre.errors import AmbiguousColumnsError, format_columns
from sre.io.paths import AUDIO_FILE_PATTERN
from sre.io.tables.headings import (
    CHANNELS,
    DECISION_WORD,
    METADATA_WORD,
    NUMBER,
    ROLE_WORDS,
    has_word,
    infer_role,
    split_heading,
)
from sre.io.tables.table import TextTable
from sre.utils.logging import log

FIELD_WORDS = {
    **dict.fromkeys(("start", "begin", "beg", "onset", "offset"), "start"),
    **dict.fromkeys(("end", "stop"), "end"),
    **dict.fromkeys(("duration", "dur", "length"), "duration"),
    **dict.fromkeys(("channel", "chan", "ch", "side"), "channel"),
}
UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "seconds"),
    **dict.fromkeys(("ms", "msec", "milliseconds"), "ms"),
    **dict.fromkeys(("sample", "samples"), "samples"),
}
SIDE_WORDS = {"1": "model", "a": "model", "ref": "model", "2": "test", "b": "test"}
CHANNEL_WORDS = CHANNELS | {"left": 0, "l": 0, "right": 1, "r": 1}
FILLER_WORDS = ("time", "id", "segment", "seg", "frame")
TIME_VALUE = r"(\d+:){0,2}\d*[.,]?\d+([eE][-+]?\d+)?( ?m?s)?"  # 12, 1.5, 1.5s or 0:01.5
DATE_VALUE = r"\d+[-/.]\d+[-/.]\d+\b.*"
ID_WORD = re.compile(r"id|trial|row|line|no|number|count|votes?|take")
TIME_HINT_WORD = re.compile(
    r"[tx]?(beg|bgn|begin|start|end|min|max|len|dur|from|to|in|out|on|off|first|last|finish|until)"
    r"|[tsebd]|[se]t|t[se]|(time|timestamp|sec|second|m|sample|frame|pos|position)s?"
)


class SegmentColumn(NamedTuple):
    column_index: int
    field: str  # start, end, duration or channel
    side: str  # model, test, or "" if the heading names neither
    unit: str  # seconds, ms, samples, or "" if the heading names none
    has_other_words: bool  # as in `recording_start`, which may describe something else


def find_segment_columns(headings: Sequence[str]) -> list[SegmentColumn]:
    """Return the columns with headings such as `start`, `stop_sample` or `enrol_channel`."""
    columns = []
    has_onset = any("onset" in split_heading(heading) for heading in headings)
    field_words = FIELD_WORDS | {"offset": "end"} if has_onset else FIELD_WORDS
    for index, heading in enumerate(headings):
        words = split_heading(re.sub(r"(?i)(?<=[a-z])(?=time$)", " ", heading))
        words = [word for word in words if word not in FILLER_WORDS]
        if words in (["from"], ["to"]):
            words = ["start" if words == ["from"] else "end"]
        fields = [field_words[word] for word in words if word in field_words]
        sides = [SIDE_WORDS.get(word) or infer_role(word) for word in words]
        side = next((side for side in sides if side in ("model", "test")), "")
        unit = next((UNIT_WORDS[word] for word in words if word in UNIT_WORDS), "")
        if fields and "date" not in words:
            has_other_words = len(words) > 1 + bool(side) + bool(unit)
            columns.append(SegmentColumn(index, fields[0], side, unit, has_other_words))
    return columns


def select_segment_columns(table: TextTable) -> list[SegmentColumn]:
    """Return the segment columns of `table`, except those whose values show another meaning."""
    columns = []
    for column in find_segment_columns(table.header):
        index = column.column_index
        if table.match_values(index, AUDIO_FILE_PATTERN).any():  # file names under `side_a`
            continue
        if column.field == "channel":  # may be a channel type, such as `phone` or `studio`
            is_selected = table.match_values(
                index, "|".join([r"(ch\D*)?\d+", *CHANNEL_WORDS])
            ).any()
        elif column.has_other_words:
            is_selected = table.match_values(index, NUMBER.pattern).any()
        else:
            is_selected = not table.match_values(index, DATE_VALUE).all()
        if is_selected:
            columns.append(column)
    return columns


def check_unread_columns(
    table: TextTable,
    read_indices: Collection[int],
    file_indices: Collection[int],
    columns: Sequence[SegmentColumn],
    example: str,
) -> None:
    """Raise if unread columns could define a span, alone or with one of the segment `columns`.

    Other numeric columns give a warning. `example` lists valid headings, for the message.
    """
    unread = set(range(len(table.columns))) - {*read_indices, *(c.column_index for c in columns)}
    indices = [index for index in sorted(unread) if _is_possible_time(table, index)]
    if not indices:
        return
    span_fields: dict[str, set[str]] = {}
    for column in columns:
        if column.field != "channel":
            span_fields.setdefault(column.side, set()).add(column.field)
    partial_spans = [f for f in span_fields.values() if "start" not in f or len(f) == 1]
    has_all_spans = "" in span_fields or len(span_fields) == 2  # a trial has two sides
    # Rows that repeat a file must differ in something, which may be the span.
    has_repeats = any(table.columns[index].is_duplicated().any() for index in file_indices)
    headings = dict(enumerate(table.header))
    suspects = [i for i in indices if has_repeats or has_word(headings.get(i, ""), TIME_HINT_WORD)]
    is_ambiguous = any(suspects or fields != {"duration"} for fields in partial_spans)
    if not has_all_spans:
        is_ambiguous |= any(
            _is_possible_span(table, *pair, is_suspect=not {*pair}.isdisjoint(suspects))
            for pair in combinations(indices, 2)
        )
    names = table.get_column_names(indices)
    remedy = f"To select a span, use headings such as '{example}'"
    if is_ambiguous:
        remedy += "; to use the audio without these columns, remove them"
        raise AmbiguousColumnsError(table.path, "times of a span", names, remedy)
    log.warning(f"{table.path}: no span is read from {format_columns(names)}. {remedy}.")


def _is_possible_span(table: TextTable, first: int, second: int, is_suspect: bool) -> bool:
    """Return whether two columns could be a start and an end or, if `is_suspect`, a duration."""
    starts, ends = (table.columns[index].cast(float, strict=False) for index in (first, second))
    return is_suspect or bool((starts < ends).all())  # `all` skips fields that are not numbers


def _is_possible_time(table: TextTable, index: int) -> bool:
    heading = table.header[index] if index < len(table.header) else ""
    if infer_role(heading) not in ("", "start", "end"):
        return False
    if has_word(heading, METADATA_WORD, DECISION_WORD, ID_WORD, ROLE_WORDS["score"]):
        return False
    is_filled = ~table.is_missing(index)
    is_flag = table.match_values(index, "1").any() and table.match_values(index, "0|1|").all()
    return not is_flag and table.match_values(index, TIME_VALUE)[is_filled].mean() >= 0.5


def check_unnamed_columns(table: TextTable, id_indices: Sequence[int]) -> None:
    """Raise if a list without a header has columns that may be a span or a channel."""
    previous = None
    for index in sorted(set(range(len(table.columns))) - set(id_indices)):
        numbers = table.columns[index].cast(float, strict=False).to_numpy()
        is_span = previous is not None and (previous < numbers).all()
        if is_span or table.match_values(index, "|".join(CHANNELS)).all():
            remedy = "Add a header row, such as 'model test test_start test_end test_channel'"
            raise AmbiguousColumnsError(table.path, "channel or span end", [index + 1], remedy)
        previous = numbers
