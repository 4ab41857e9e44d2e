"""JSON lines as a table: flat objects, such as NeMo's, and lhotse's supervisions and cuts."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic_core import from_json

from sre.errors import InputError
from sre.io.tables.headings import infer_role
from sre.io.tables.table import TextTable
from sre.io.tables.tokeniser import read_lines

if TYPE_CHECKING:
    import polars as pl

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
NEMO_HEADINGS = {"audio_filepath": "path", "offset": "start_seconds"}
LHOTSE_SPAN_KEYS = ("recording_id", "start", "channel")

JsonObject = dict[str, Any]


def is_json_file(path: Path) -> bool:
    """Return whether `path` has a JSON file extension, or starts with an object."""
    if JSON_SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return True
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(2) == b'{"'


def read_json_table(path: Path) -> TextTable:
    """Return one column for each key with scalar values. lhotse gives one row a supervision."""
    lines = read_lines(path, nfc=True)[0]
    if lines.is_empty():
        raise InputError("no entries. Give a list with at least one.", path)
    first = next(_parse_objects(path, lines))[1]
    if "sources" in first:
        raise InputError("lhotse's recordings have no speakers. Give supervisions or cuts.", path)
    has_path = any(infer_role(key) == "path" or key in NEMO_HEADINGS for key in first)
    if "supervisions" in first or (first.keys() >= {"recording_id", "start"} and not has_path):
        lines, frame = _read_lhotse(path, lines, is_cut_set="supervisions" in first)
    else:
        frame = _read_flat_objects(path, lines)
    columns = [column for column in frame if not column.dtype.is_nested()]
    header = [column.name for column in columns]
    if "audio_filepath" in header:
        headings = NEMO_HEADINGS | ({} if "speaker" in header else {"label": "speaker"})
        header = [headings.get(key, key) for key in header]
    columns = [column.cast(str).fill_null("") for column in columns]
    return TextTable(path, pd.Index(lines["number"].to_numpy(), int), columns, header)


def _parse_objects(path: Path, lines: "pl.DataFrame") -> Iterator[tuple[int, JsonObject]]:
    """Yield the line number and the object of each line."""
    for number, text in lines.iter_rows():
        try:
            value = from_json(text)
        except ValueError:
            value = None
        if not isinstance(value, dict):
            message = "not a JSON object. Write one complete object on each line (JSON lines)."
            raise InputError(message, path, [number], text)
        yield number, value


def _read_flat_objects(path: Path, lines: "pl.DataFrame") -> "pl.DataFrame":
    import polars as pl

    try:
        text = lines["text"].str.join("\n").cast(pl.Binary).item()
        frame = pl.read_ndjson(text, infer_schema_length=None)
    except pl.exceptions.PolarsError:
        frame = pl.DataFrame()
    if len(frame) == len(lines):
        return frame
    # The slower parser reports the invalid line, and accepts NaN and mixed types.
    return _build_frame([fields for _, fields in _parse_objects(path, lines)])


def _build_frame(objects: list[JsonObject]) -> "pl.DataFrame":
    """Return the scalar values of `objects` as strings."""
    import polars as pl

    def format_value(value: object) -> str | None:
        return None if value is None or isinstance(value, dict | list) else str(value)

    keys = dict.fromkeys(key for fields in objects for key in fields)
    columns = {key: [format_value(fields.get(key)) for fields in objects] for key in keys}
    return pl.DataFrame({key: values for key, values in columns.items() if any(values)})


def _read_lhotse(
    path: Path, lines: "pl.DataFrame", is_cut_set: bool
) -> "tuple[pl.DataFrame, pl.DataFrame]":
    """Return the line `number` and the fields of each supervision."""
    import polars as pl

    recordings = {} if is_cut_set else _read_lhotse_recordings(path)
    numbers = []
    rows = []
    for number, entry in _parse_objects(path, lines):
        try:
            for supervision in entry["supervisions"] if is_cut_set else [entry]:
                name = supervision["recording_id"]
                recording = entry.get("recording") if is_cut_set else recordings.get(name)
                if not recording:
                    raise ValueError(f"the recording {name} is missing")
                offset = entry["start"] if is_cut_set else 0
                rows.append(_convert_supervision(supervision, recording, offset))
                numbers.append(number)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
            message = f"unsupported lhotse entry: {cause}. Give unmixed spans of audio files."
            raise InputError(message, path, [number]) from None
    if not rows:
        raise InputError("no cut has a supervision, so there are no speakers. Add them.", path)
    return pl.DataFrame({"number": numbers}), _build_frame(rows)


def _read_lhotse_recordings(supervisions_path: Path) -> dict[str, JsonObject]:
    name = supervisions_path.name.replace("supervisions", "recordings")
    if (path := supervisions_path.with_name(name)) == supervisions_path or not path.is_file():
        raise InputError(
            "lhotse's supervisions need their recordings in the same directory. Name the files "
            "NAME_supervisions.jsonl.gz and NAME_recordings.jsonl.gz, or give cuts.",
            supervisions_path,
        )
    objects = _parse_objects(path, read_lines(path, nfc=True)[0])
    return {recording.get("id", ""): recording for _, recording in objects}


def _convert_supervision(
    supervision: JsonObject, recording: JsonObject, offset: float
) -> JsonObject:
    """Return a flat row. `offset` is the start of the supervision's cut, in seconds."""
    channel = supervision.get("channel", 0)
    channels = channel if isinstance(channel, list) else [channel]
    sources = [source for source in recording["sources"] if {*channels} <= {*source["channels"]}]
    if not sources:
        raise ValueError(f"no single file has channel {channel}")
    if (source := sources[0])["type"] != "file":
        raise ValueError(f"its source has the type {source['type']}")
    if recording.get("transforms"):
        raise ValueError("its recording has transforms")
    fields = supervision.get("custom", {}) | supervision
    return {key: value for key, value in fields.items() if key not in LHOTSE_SPAN_KEYS} | {
        "path": source["source"],
        "start_seconds": offset + supervision["start"],
        "channel_index": source["channels"].index(channels[0]) if len(channels) == 1 else None,
    }
