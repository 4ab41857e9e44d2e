"""The one reader of recording tables (manifests), for `corpus=manifest` and `sre enrol`."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from sre.errors import InputError
from sre.io.lists.segment_columns import SegmentColumn, check_unread_columns, select_segment_columns
from sre.io.lists.trial_formats import ColumnIndices, format_column_report, report_columns
from sre.io.paths import AUDIO_FILE_PATTERN
from sre.io.tables.headings import METADATA_WORD, has_word, infer_role
from sre.io.tables.json_lines import is_json_file, read_json_table
from sre.io.tables.reader import TITLE_LINES, read_pairs, read_table
from sre.io.tables.table import TextTable
from sre.utils.logging import log

SPEAKER_WORD = re.compile(r"name|person|who|talker|subject|client|user|model|label|speaker|spk")
SESSION_HEADING = re.compile(r"(session|sess)[\W_]?(id|name)?", re.IGNORECASE)
ID_ROLES = ("id", "utterance", "test", "recording")  # in order of precedence


@dataclass(frozen=True)
class RecordingTable:
    table: TextTable
    indices: ColumnIndices  # of `speaker` and `path`; optionally of `id`, `session` and `sex`
    segment_columns: list[SegmentColumn]

    def get_column(self, name: str) -> pd.Series:
        """Return a column of `indices`, indexed by line, or "" for each row if it is absent."""
        if name not in self.indices:
            return pd.Series("", self.table.line_numbers, str)
        return self.table.get_column(self.indices[name])

    def get_metadata(self) -> pd.DataFrame:
        """Return the other columns and any duration, indexed by line."""
        segment_indices = (c.column_index for c in self.segment_columns if c.field != "duration")
        return self.table.get_other_columns({*self.indices.values(), *segment_indices})

    def check_single_speaker(self, audio: pd.DataFrame) -> None:
        """Raise if rows with equal `path`, `channel`, `start` and `end` differ in speaker."""
        keys = audio.fillna({"start": 0.0})
        keys = keys[keys.duplicated(keep=False)]
        speakers = self.table.get_column(self.indices["speaker"]) if len(keys) else keys["path"]
        groups = keys.assign(speaker=speakers).groupby(list(audio), dropna=False)["speaker"]
        self.table.raise_if_invalid(
            groups.transform("nunique") > 1,
            "the same audio is assigned to several speakers; correct the speaker, or select each "
            "speaker's part in columns headed start and end, or channel",
        )


def read_recording_table(path: Path, optional: Collection[str] = ()) -> RecordingTable:
    """Return the table with its columns identified. `optional` may hold `speaker` and `path`."""
    table = read_headed_table(path, ["path"])
    if len(table.columns) > 2 and not table.header:  # paths that contain whitespace
        table = read_pairs(path)
    columns = select_segment_columns(table)
    indices = _find_speaker_columns(table, columns, optional)
    for name, index in indices.items():
        if name not in optional:
            cause = f"too few fields: the {name} is missing; each line should be 'speaker path'"
            table.raise_if_invalid(table.is_missing(index), cause)
    if table.header:
        indices |= _find_optional_columns(table, indices)
        files = [indices["path"]] if "path" in indices else []
        check_unread_columns(table, indices.values(), files, columns, "speaker file start end")
        log_columns(table, indices, columns)
    return RecordingTable(table, indices, columns)


def read_headed_table(path: Path, roles: Collection[str]) -> TextTable:
    """Return delimited text or JSON lines. One heading with one of `roles` identifies a header."""
    if is_json_file(path):
        return read_json_table(path)
    table = read_table(path, 2)
    for row in range(0 if table.header else min(TITLE_LINES, len(table.line_numbers) - 1)):
        header = [column[row] for column in table.columns]
        if sum(map(bool, header)) > 1 and any(infer_role(field) in roles for field in header):
            is_data = table.line_numbers > table.line_numbers[row]
            return replace(table.filter_rows(is_data), header=header)
    return table


def log_columns(table: TextTable, indices: ColumnIndices, columns: Sequence[SegmentColumn]) -> None:
    segment_indices = {f"{c.side} {c.field}".strip(): c.column_index for c in columns}
    log.info(*format_column_report(report_columns(table, indices | segment_indices)))


def resolve_paths(names: pd.Series, directories: Sequence[Path]) -> pd.Series:
    """Return absolute paths, from the first of `directories` that has the first relative file.

    No other file is accessed, so the time does not depend on the file system.
    """
    texts = names.tolist()
    first = next((name for name in texts if not name.startswith(("/", "~"))), "")
    base = next((base for base in directories if (base / first).exists()), directories[0])
    prefix = f"{base}/"
    paths = [
        prefix + name if name[:1] not in "/~" else os.path.expanduser(name)  # noqa: PTH111
        for name in texts
    ]
    return pd.Series(paths, names.index, str)


def _find_speaker_columns(
    table: TextTable, columns: Sequence[SegmentColumn], optional: Collection[str]
) -> ColumnIndices:
    """Return the indices of `speaker` and `path`. Raise if several columns could be either."""
    if not table.header or len(table.columns) < 2:
        return table.find_column_indices("speaker", "path")
    excluded = {column.column_index for column in columns}
    roles = {i: infer_role(heading) for i, heading in enumerate(table.header) if i not in excluded}
    has_ids = bool({"id", "utterance"} & {*roles.values()})
    if excluded and has_ids and "speaker" not in (*roles.values(), *optional):
        raise InputError(
            "recording ids, but no speaker column. Add one headed 'speaker'.", table.path
        )
    unassigned = [index for index, role in roles.items() if role not in ("speaker", "path")]
    indices = {}
    for name in ("path", "speaker"):
        candidates = [index for index, role in roles.items() if role == name]
        candidates = candidates or _filter_candidates(table, unassigned, name, name in optional)
        if len(roles) == 2:  # two columns are in the order `speaker path`
            candidates = candidates[:1] if name == "speaker" else candidates[-1:]
            unassigned = list(roles)
        if not candidates and name in optional:
            continue
        remedy = f"Give exactly one column the heading '{name}'"
        if not candidates:
            raise InputError(f"no {name} column. {remedy}.", table.path)
        table.raise_if_ambiguous(candidates, name, remedy)
        indices[name] = candidates[0]
        unassigned = [index for index in unassigned if index != indices[name]]
    return indices


def _filter_candidates(
    table: TextTable, indices: list[int], role: str, is_optional: bool
) -> list[int]:
    """Return those `indices` whose heading and values best match the speaker or the path."""
    plain = [index for index in indices if not has_word(table.header[index], METADATA_WORD)]
    indices = plain if plain or is_optional else indices
    if role == "path":
        with_files = [i for i in indices if table.match_values(i, AUDIO_FILE_PATTERN).all()]
        if is_optional:  # ids may have a file extension too
            return [i for i in with_files if infer_role(table.header[i]) not in ID_ROLES]
        return with_files or indices
    hinted = [index for index in indices if has_word(table.header[index], SPEAKER_WORD)]
    return hinted if is_optional or hinted == indices[:1] else indices


def _find_optional_columns(table: TextTable, used: ColumnIndices) -> ColumnIndices:
    """Return the indices of those of `id`, `session` and `sex` that the header has."""
    roles: ColumnIndices = {}
    for index, heading in enumerate(table.header):
        role = "session" if SESSION_HEADING.fullmatch(heading) else infer_role(heading)
        if index not in used.values():
            roles.setdefault(role, index)
    id_role = next((role for role in ID_ROLES[:-1] if role in roles), "")
    id_index = roles[id_role] if id_role else None
    # Common Voice has a column `segment`, which is empty in most rows.
    if id_role == "test" and "path" in used and (is_empty := table.is_missing(roles["test"])).any():
        id_index = None
        if not is_empty.all():
            log.warning(
                f"{table.path}: '{table.header[roles['test']]}' is not read as the id, because it "
                f"is empty in {is_empty.sum():,} of {len(is_empty):,} rows."
            )
    # With spans, a column headed `recording` names the file and not the row.
    if id_index is None and "recording" in roles:
        is_unique = table.columns[roles["recording"]].is_unique().all()
        id_index = roles["recording"] if is_unique else None
    indices = {"id": id_index, "session": roles.get("session"), "sex": roles.get("sex")}
    return {name: index for name, index in indices.items() if index is not None}
