"""Read a Kaldi data directory as a table of utterances."""

from pathlib import Path

import numpy as np
import pandas as pd

from sre.corpora.common.wav_scp import WavScpEntry, parse_entry, resolve_specifier
from sre.errors import InputError, format_examples
from sre.io.tables.reader import read_pairs, read_sexes, read_table
from sre.io.tables.table import TextTable

SOURCE_COLUMNS = ["path", "kind", "channel", "start", "end"]


def read_data_dir(
    directory: Path, *, features: bool, allow_commands: bool, channel: int | None
) -> pd.DataFrame:
    """Return SOURCE_COLUMNS, `speaker` and `sex`, indexed by utterance.

    Without utt2spk, each utterance is a separate speaker, as is usual for Kaldi's test sets.
    """
    if features:
        list_name = "feats.scp"
        utterances = _read_features(directory)
    else:
        list_name = "wav.scp"
        utterances = _read_audio(directory, allow_commands, channel)
        if (directory / "segments").exists():
            list_name = "segments"
            utterances = _apply_segments(utterances, directory / "segments")
    utterances = utterances.reindex(columns=SOURCE_COLUMNS).rename_axis("utterance")
    utterances["speaker"] = utterances.index
    if (directory / "utt2spk").exists():
        utterances["speaker"] = _read_speakers(directory, utterances.index, list_name)
    return _add_sexes(utterances, directory)


def read_labels(directory: Path) -> pd.DataFrame:
    """Return the table of `read_data_dir` from utt2spk alone, for systems that read no audio."""
    if not (directory / "utt2spk").exists():
        features = not (directory / "wav.scp").exists()
        return read_data_dir(directory, features=features, allow_commands=True, channel=None)
    return read_utt2spk(directory / "utt2spk")


def read_utt2spk(path: Path) -> pd.DataFrame:
    """Return the table of `read_labels` from `path` and any spk2gender in its directory."""
    table = read_table(path, 2)
    utterances = table.index_by_key(table.select_columns("utterance", "speaker"), "utterance")
    sources = dict.fromkeys(SOURCE_COLUMNS) | {"path": utterances.index, "kind": "none"}
    return _add_sexes(utterances.assign(**sources), path.parent)


def _add_sexes(utterances: pd.DataFrame, directory: Path) -> pd.DataFrame:
    if not (directory / "spk2gender").exists():
        return utterances.assign(sex="")
    sexes = read_sexes(directory / "spk2gender")
    return utterances.assign(sex=utterances["speaker"].map(sexes).fillna(""))


def _read_audio(directory: Path, allow_commands: bool, channel: int | None) -> pd.DataFrame:
    table = read_pairs(directory / "wav.scp")
    lines = table.select_columns("recording", "path")
    entries = pd.DataFrame(
        [parse_entry(entry, directory) for entry in lines["path"]], lines.index, WavScpEntry._fields
    )
    entries = entries.astype(dict.fromkeys(["channel", "start", "end"], float))
    if not allow_commands:
        cause = "this is a shell command; if you trust it, set corpus.allow_commands=true"
        table.raise_if_invalid(entries["kind"] == "command", cause)
    if channel is not None:
        entries["channel"] = entries["channel"].fillna(channel)
    return table.index_by_key(entries.assign(recording=lines["recording"]), "recording")


def _read_features(directory: Path) -> pd.DataFrame:
    """With a vad.scp, each path is a pair of specifiers: the features and their VAD decisions."""
    paths = _read_specifiers(directory / "feats.scp")
    if (directory / "vad.scp").exists():
        vad = _read_specifiers(directory / "vad.scp")
        _require_utterances(
            paths.index, "feats.scp", vad.index, directory / "vad.scp", "Add their VAD"
        )
        paths = pd.Series(zip(paths, vad[paths.index], strict=True), paths.index)
    return pd.DataFrame({"path": paths, "kind": "features"})


def _read_specifiers(path: Path) -> pd.Series:
    table = read_pairs(path)
    lines = table.select_columns("utterance", "path")
    table.raise_if_invalid(
        lines["path"].str.contains(r"^\||\|$"),
        f"commands in {path.name} are never run; write their output to an archive",
    )
    lines = lines.assign(path=lines["path"].map(resolve_specifier, directory=path.parent))
    return table.index_by_key(lines, "utterance")["path"]


def _apply_segments(recordings: pd.DataFrame, path: Path) -> pd.DataFrame:
    table = read_table(path, 4)
    names = "utterance", "recording", "start", "end", "channel"
    lines = table.select_columns(*names, optional=1)
    indices = table.find_column_indices(*names, optional=1)
    table.raise_if_invalid(
        ~lines["recording"].isin(recordings.index), "wav.scp lacks this recording"
    )
    start, end = (table.parse_numbers(indices[name], name) for name in ("start", "end"))
    table.raise_if_invalid(
        ~((start >= 0) & np.isfinite(start + end) & ((end > start) | (end == -1))),
        "the times must be in seconds, with the end after the start, or -1",
    )
    segments = recordings.loc[lines["recording"]].set_axis(lines.index)
    offset = segments["start"].fillna(0)  # the times are relative to the span of sph2pipe -t
    end = np.fmin(offset + end.mask(end == -1), segments["end"])
    segments = segments.assign(utterance=lines["utterance"], start=offset + start, end=end)
    channels = _parse_segment_channels(table, lines["channel"])
    segments["channel"] = channels.fillna(segments["channel"])
    return table.index_by_key(segments, "utterance")


def _parse_segment_channels(table: TextTable, column: pd.Series) -> pd.Series:
    index_map = {"0": 0, "1": 1, "a": 0, "b": 1}
    channels = table.map_values(column[column != ""], index_map, "the channel as 0, 1, A or B")
    return channels.astype(float).reindex(column.index)


def _read_speakers(directory: Path, utterances: pd.Index, list_name: str) -> pd.Series:
    table = read_table(directory / "utt2spk", 2)
    lines = table.select_columns("utterance", "speaker")
    table.raise_if_invalid(
        ~lines["utterance"].isin(utterances),
        f"{list_name} lacks this utterance; add it there, or remove it here",
    )
    speakers = table.index_by_key(lines, "utterance")["speaker"]
    _require_utterances(utterances, list_name, speakers.index, table.path, "Add their speakers")
    return speakers


def _require_utterances(
    expected: pd.Index, list_name: str, actual: pd.Index, path: Path, remedy: str
) -> None:
    if len(missing_ids := expected.difference(actual)):
        missing = f"{len(missing_ids):,} utterances of {list_name}: {format_examples(missing_ids)}"
        raise InputError(f"{path} lacks {missing}. {remedy}.")
