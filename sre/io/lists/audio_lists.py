"""Directories and lists of audio files: the inputs of `sre enrol` and `sre score`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from sre.errors import AmbiguousColumnsError, InputError, format_examples
from sre.io.audio.source import FilePath, Source
from sre.io.lists.ids import to_string_ids
from sre.io.lists.recording_table import log_columns, read_recording_table
from sre.io.lists.segment_columns import (
    check_unnamed_columns,
    check_unread_columns,
    find_segment_columns,
    select_segment_columns,
)
from sre.io.lists.segments import build_sources, read_segments
from sre.io.lists.trial_formats import find_columns
from sre.io.lists.trial_lists import parse_trials
from sre.io.paths import (
    AUDIO_SUFFIXES,
    expand_user,
    find_audio_files,
    index_by_stem,
    strip_audio_extension,
    to_absolute_path,
)
from sre.io.tables.headings import parse_label
from sre.io.tables.reader import read_table
from sre.io.tables.table import TextTable
from sre.utils.logging import log

TRIAL_COLUMNS = ("model", "test", "target")
TRIAL_LAYOUTS = ("model test", "model test label", "label model test")
HAS_SEGMENT_IDS = "has_segment_ids"  # key in a trial table's `attrs`: ids have a span or channel


def read_speaker_sources(path: FilePath, channel: str | None = None) -> dict[str, list[Source]]:
    """Return each speaker's audio, from a directory of speaker/…/file or a list of `speaker file`.

    `channel` applies to the files for which the list names none.
    """
    path = to_absolute_path(os.fspath(path))
    read_rows = _read_speaker_directory if path.is_dir() else _read_speaker_list
    speaker_sources: dict[str, list[Source]] = {}
    for speaker, source in read_rows(path, channel):
        speaker_sources.setdefault(speaker, []).append(source)
    return speaker_sources


def _read_speaker_directory(directory: Path, channel: str | None) -> list[tuple[str, Source]]:
    files = find_audio_files(directory)
    top_level = [file.name for file in files if file.parent == directory]
    if top_level or not files:
        examples = f": {format_examples(top_level)}" if top_level else ""
        raise InputError(
            f"{directory} holds {len(files):,} audio files ({', '.join(AUDIO_SUFFIXES)}), and "
            f"{len(top_level):,} are in no speaker's directory{examples}. Arrange it as "
            "speaker/file, or give a list of 'speaker file'."
        )
    return [
        (normalize("NFC", file.relative_to(directory).parts[0]), Source(file, channel))
        for file in files
    ]


def _read_speaker_list(path: Path, channel: str | None) -> list[tuple[str, Source]]:
    recordings = read_recording_table(path)
    table = recordings.table
    paths = _resolve_audio_paths(table, recordings.get_column("path"), None, "speaker file")
    segments = read_segments(table, paths, recordings.segment_columns, channel)
    recordings.check_single_speaker(segments.assign(path=paths.map(os.path.realpath)))
    return list(zip(recordings.get_column("speaker"), build_sources(segments), strict=True))


def read_file_trials(
    path: FilePath, root: FilePath | None, channel: str | None = None
) -> tuple[pd.DataFrame, dict[str, Source]]:
    """Return `model`, `test` and an optional `target`, in list order; and each id's audio.

    Where the list selects a span or a channel, that is appended to the id.
    """
    table = read_table(os.fspath(path), 2)
    indices = find_columns(table, TRIAL_LAYOUTS, "Put a header row above them: 'model test label'")
    indices = {role: indices[role] for role in ("model", "test", "label") if role in indices}
    if not table.header:
        check_unnamed_columns(table, [indices["model"], indices["test"]])
    columns = [c for c in select_segment_columns(table) if c.column_index not in indices.values()]
    unassigned = [c.column_index for c in columns if not c.side and c.field in ("start", "end")]
    if unassigned:
        names = table.get_column_names(unassigned)
        remedy = "Name the side in each heading, as in enrol_start or test_end"
        raise AmbiguousColumnsError(table.path, "span of either file", names, remedy)
    files = indices["model"], indices["test"]
    check_unread_columns(table, indices.values(), files, columns, "model test test_start test_end")
    log_columns(table, indices, columns)
    dropped: dict[str, int] = {}
    trials = to_string_ids(parse_trials(table, indices, dropped))
    for description, count in dropped.items():
        log.warning(f"Dropped {count:,} {description}.")
    table = table.filter_rows(table.line_numbers.isin(trials.index))
    sources: dict[str, Source] = {}
    for side in ("model", "test"):
        paths = _resolve_audio_paths(table, trials[side], root, "enrolment test")
        # As in NIST's lists, a column that names no side describes the test.
        side_columns = [column for column in columns if (column.side or "test") == side]
        side_sources = build_sources(read_segments(table, paths, side_columns, channel))
        if side_columns and any(s != Source(s.paths, channel) for s in side_sources):
            trials[side] = list(map(_format_segment_id, trials[side], side_sources))
            trials.attrs[HAS_SEGMENT_IDS] = True
        sources |= dict(zip(trials[side], side_sources, strict=True))
    return trials.reset_index(drop=True), sources


def _format_segment_id(name: str, source: Source) -> str:
    """Return an id such as `call.wav:B[1.5-6.0]`."""
    if source.channel is not None:
        name += f":{chr(ord('A') + source.channel)}"
    if source.start is not None or source.end is not None:
        name += f"[{source.start or 0.0}-{source.end or ''}]"
    return name


def load_trials(
    trials: Any, root: FilePath | None, channel: str | None
) -> tuple[pd.DataFrame, dict[Any, Source]]:
    """Return the trials of a list file, a data frame or an iterable of rows; and each id's audio.

    Relative paths start at `root`.
    """
    if isinstance(trials, str | os.PathLike):
        return read_file_trials(trials, root, channel)
    if isinstance(trials, pd.DataFrame) and {"model", "test"} <= set(trials):
        columns = find_segment_columns(list(map(str, trials.columns)))
        if names := [trials.columns[c.column_index] for c in columns if c.field != "duration"]:
            raise InputError(
                f"The columns {format_examples(names)} of `trials` may select a span or a "
                f"channel. Drop them, and give such audio as Source(path, channel, start, end)."
            )
        trials = trials[[name for name in TRIAL_COLUMNS if name in trials]]
    rows = trials.to_numpy().tolist() if isinstance(trials, pd.DataFrame) else list(trials)
    audio_types = str | os.PathLike | Source
    if not rows or not all(
        len(row) in (2, 3) and all(isinstance(audio, audio_types) for audio in row[:2])
        for row in rows
    ):
        raise InputError(
            "Give trials as a list file, or as rows of two files and an optional label."
        )
    table = pd.DataFrame(map(list, rows)).rename(columns=dict(enumerate(TRIAL_COLUMNS)))
    if "target" in table:
        labels = table["target"].map(lambda label: parse_label(str(label)))
        if len(invalid := table["target"][labels.isna()]):
            raise InputError(
                f"Invalid label '{invalid.iloc[0]}'. Give True, False, target or nontarget."
            )
        table["target"] = labels.astype(bool)
    sources = {}
    for name in {*table["model"], *table["test"]}:
        sources[name] = name
        if not isinstance(name, Source):
            sources[name] = Source(_find_audio(str(name), [Path(root or "")]) or name, channel)
    return table, sources


def _find_audio(name: str, directories: Sequence[Path]) -> Path | None:
    """Return the first file in `directories` that matches `name` under any audio extension."""
    variants = dict.fromkeys([name, name.replace("\\", "/")])
    variants |= dict.fromkeys(map(strip_audio_extension, variants))
    variants |= dict.fromkeys([normalize("NFD", variant) for variant in variants])  # as on macOS
    stems = (directory / expand_user(variant) for directory in directories for variant in variants)
    files = (Path(f"{stem}{suffix}") for stem in stems for suffix in ("", *AUDIO_SUFFIXES))
    return next(filter(Path.is_file, files), None)


def _resolve_audio_paths(
    table: TextTable, names: pd.Series, root: FilePath | None, layout: str
) -> pd.Series:
    """Resolve `names` below `root`, or else in the list's directory or the working directory."""
    directories = [to_absolute_path(os.fspath(root))] if root else [table.path.parent, Path.cwd()]
    paths = names.map({name: _find_audio(name, directories) for name in names.unique()})
    if root and paths.isna().any() and directories[0].is_dir():  # a file's stem, as in CN-Celeb
        stems = index_by_stem(map(str, find_audio_files(directories[0])))
        paths = paths.astype(object).fillna(names.map(stems).map(Path, na_action="ignore"))
    searched = " or ".join(map(str, dict.fromkeys(directories)))
    cause = f"no such file in {searched}; each line should be '{layout}'"
    table.raise_if_invalid(paths.isna(), cause)
    return paths
