"""Read the span and the channel of each row of an audio list."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sre.errors import InputError, format_columns
from sre.io.audio.containers import open_audio
from sre.io.audio.limits import wrap_read_errors
from sre.io.audio.reader import MAX_OVERSHOOT
from sre.io.audio.source import Source
from sre.io.lists.segment_columns import CHANNEL_WORDS, SegmentColumn
from sre.io.tables.headings import split_heading
from sre.io.tables.table import TextTable

MAX_PROBED_FILES = 1000  # whose lengths determine the unit of whole-number times


def read_segments(
    table: TextTable,
    paths: pd.Series,
    columns: Sequence[SegmentColumn],
    channel: str | None,
    sample_rate: int | None = None,
) -> pd.DataFrame:
    """Return `path`, `channel`, `start` and `end` (in seconds) of each row; NaN where unset.

    `channel` is the default for all rows. With `sample_rate`, whole-number times without a unit
    are samples at that rate, and no file is opened to convert them.
    """
    if not any(column.field in ("start", "end") for column in columns):
        columns = [column for column in columns if column.field != "duration"]  # only metadata
    by_field = {column.field: column for column in columns}
    for field in by_field:
        indices = [column.column_index for column in columns if column.field == field]
        remedy = "Use distinct headings: start, end, duration or channel"
        table.raise_if_ambiguous(indices, field, remedy)
    channels = _read_channels(table, paths, by_field.pop("channel", None), channel)
    starts, ends = _read_spans(table, paths, by_field, sample_rate)
    return pd.DataFrame({"path": paths, "channel": channels, "start": starts, "end": ends})


def build_sources(segments: pd.DataFrame) -> list[Source]:
    """Return one Source for each row of the result of `read_segments`."""
    rows = list(map(tuple, segments.astype(object).where(segments.notna(), None).to_numpy()))
    sources = {row: Source(*row) for row in set(rows)}
    return [sources[row] for row in rows]


def _read_formats(paths: pd.Series) -> pd.DataFrame:
    """Return the sample `rate`, `seconds` and number of `channels` of each row's file."""
    formats = {}
    for path in paths.unique():
        with wrap_read_errors(str(path)):
            file, frame_count = open_audio(Source(path), None)
            with file:
                formats[path] = file.samplerate, frame_count / file.samplerate, file.channels
    return pd.DataFrame(list(map(formats.get, paths)), paths.index, ["rate", "seconds", "channels"])


def _read_channels(
    table: TextTable, paths: pd.Series, column: SegmentColumn | None, default: str | None
) -> pd.Series:
    default_index = Source((), default).channel
    if column is None:
        return pd.Series(default_index, table.line_numbers, float)
    values = table.to_categorical(column.column_index)
    is_number = table.match_values(column.column_index, "[0-9]{1,9}")
    channels = values.map(lambda word: CHANNEL_WORDS.get(word.lower(), np.nan)).astype(float)
    table.raise_if_invalid(
        channels.isna() & ~is_number & values.ne(""), "expected the channel as A or B"
    )
    numbers = values[is_number].astype(object).astype(int)
    is_zero_based = "index" in split_heading(table.header[column.column_index])
    if len(numbers) and numbers.min() > 0 and not is_zero_based:
        # Numbering starts at 1 only if a number is out of range as a zero-based index.
        if (numbers < _read_formats(paths[is_number])["channels"]).all():
            table.raise_if_invalid(
                is_number, "channel numbers could start at 0 or at 1; write A or B"
            )
        numbers -= 1
    channels = channels.fillna(numbers)
    if default_index is None:
        return channels
    cause = f"its channel conflicts with --channel {default} or corpus.channel; omit that option"
    table.raise_if_invalid(channels.notna() & channels.ne(default_index), cause)
    return channels.fillna(default_index)


def _read_spans(
    table: TextTable, paths: pd.Series, columns: dict[str, SegmentColumn], sample_rate: int | None
) -> tuple[pd.Series, pd.Series]:
    """Return starts and ends in seconds. NaN is the start or the end of the file."""
    values = pd.DataFrame(np.nan, table.line_numbers, ["start", "end", "duration"])
    if not columns:
        return values["start"], values["end"]
    for field, column in columns.items():
        values[field] = table.parse_numbers(column.column_index, field)
        if field != "duration" or "end" not in columns:
            is_invalid = values[field].isna() & ~table.is_missing(column.column_index)
            table.raise_if_invalid(
                is_invalid, f"the {field} is not a number; give one, or leave it empty"
            )
    table.raise_if_invalid(
        (values.lt(0) | np.isinf(values)).any(axis=1), "a time is negative or infinite"
    )
    bounds = [column for field, column in columns.items() if field != "duration"]
    unit = next((column.unit for column in bounds if column.unit), "")
    unit = unit or _infer_unit(table, values, paths, bounds, sample_rate)
    scales = {"seconds": 1, "ms": 1000}
    if "samples" in (unit, *(column.unit for column in columns.values())):
        scales["samples"] = sample_rate or _read_formats(paths)["rate"]
    for field, column in columns.items():
        if field == "duration" and "end" not in columns and not column.unit and unit != "seconds":
            raise InputError(
                f"{table.path}: the start is in {unit}, and the unit of the duration is ambiguous. "
                f"Rename its column to duration_seconds or duration_{unit}."
            )
        values[field] /= scales[column.unit or unit]
    starts = values["start"]
    ends = values["end"] if "end" in columns else starts.fillna(0) + values["duration"]
    table.raise_if_invalid(ends <= starts.fillna(0), "the span's end is not after its start")
    return starts, ends


def _infer_unit(
    table: TextTable,
    values: pd.DataFrame,
    paths: pd.Series,
    bounds: Sequence[SegmentColumn],
    sample_rate: int | None,
) -> str:
    """Return "seconds" or "samples", by the values and the file lengths. Raise if ambiguous."""
    times = values[["start", "end"]].fillna(0)
    indices = [column.column_index for column in bounds]
    names = format_columns(table.get_column_names(indices))
    has_frames = any("frame" in table.header[index].lower() for index in indices)
    if not has_frames and ((times % 1).any(axis=None) or not times.any(axis=None)):
        return "seconds"
    if sample_rate and not has_frames:
        return "samples"
    rows = slice(None, None, 1 + len(paths) // MAX_PROBED_FILES)
    formats = _read_formats(paths.iloc[rows])
    times = times.iloc[rows]
    last_times = times.max(axis=1)
    limits = formats["seconds"] + MAX_OVERSHOOT
    lengths = (times["end"] - times["start"]) / formats["rate"]
    if np.allclose(lengths, values["duration"].iloc[rows], rtol=0.01):
        return "samples"
    if not has_frames and (last_times <= limits).all():
        return "seconds"
    if not has_frames and (last_times > 1000 * limits).any():  # too large for milliseconds
        return "samples"
    raise InputError(
        f"{table.path}: the unit of {names} is ambiguous: it could be samples, milliseconds or "
        "frames. Name it in the headings, as in start_seconds, start_ms or start_samples."
    )
