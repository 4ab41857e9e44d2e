"""Read manifests (CSV, TSV or JSON lines) into a table of recordings and their metadata."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from sre.errors import InputError, format_columns, format_examples
from sre.io.lists.ids import map_distinct_ids, sanitise_id, sanitise_speaker
from sre.io.lists.recording_table import RecordingTable, read_recording_table, resolve_paths
from sre.io.lists.segments import read_segments
from sre.io.paths import require_path
from sre.io.tables.headings import SEXES, Channel
from sre.utils.logging import log

MANIFEST_DESCRIPTION = "a table of recordings with speaker and file columns: CSV, TSV or JSON lines"


@dataclass(frozen=True)
class ManifestReader:
    needs_audio: bool
    channel: Channel = None
    audio_root: Path | None = None  # where relative paths start
    sample_rate: int | None = None  # of spans that are given in samples

    def read_manifests(
        self, paths: Sequence[Path], *, needs_speakers: bool
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the recordings, and their other columns indexed by recording id.

        `has_session` is false for a recording whose session is only its file.
        """
        parts = [self._read_manifest(path, needs_speakers) for path in dict.fromkeys(paths)]
        recordings = pd.concat([rows for rows, _ in parts], ignore_index=True)
        metadata = pd.concat([columns for _, columns in parts], ignore_index=True)
        if len(parts) > 1:
            is_first = ~recordings.duplicated()
            recordings = recordings[is_first]
            metadata = metadata[is_first]
            if len(conflicts := recordings["recording"][recordings["recording"].duplicated()]):
                raise InputError(
                    f"The manifests {format_examples(paths)} define these ids differently: "
                    f"{format_examples(conflicts)}. Give each recording a unique `id`."
                )
        return recordings, metadata.set_axis(recordings["recording"])

    def _read_manifest(self, path: Path, needs_speakers: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
        is_required = {"speaker": needs_speakers, "path": self.needs_audio}
        manifest = read_recording_table(path, [k for k, flag in is_required.items() if not flag])
        table = manifest.table
        ids = _build_ids(manifest)
        files = manifest.get_column("path") if "path" in manifest.indices else ids
        if self.needs_audio:
            directories = [path.parent, Path.cwd()]
            if self.audio_root:
                directories = [require_path(self.audio_root, "corpus.audio_root", "a directory")]
            files = resolve_paths(files, directories)
            columns = manifest.segment_columns
            audio = read_segments(table, files, columns, self.channel, self.sample_rate)
            if "speaker" in manifest.indices:
                manifest.check_single_speaker(audio)
        else:
            audio = pd.DataFrame({"path": ids, "kind": "none"})
        speakers = map_distinct_ids(manifest.get_column("speaker"), sanitise_speaker)
        sessions = manifest.get_column("session")
        has_session = sessions.astype(bool)
        recordings = audio.assign(
            recording=ids,
            speaker=speakers,
            session=speakers + "/" + sessions.where(has_session, files),
            has_session=has_session,
            sex=parse_known_sexes(manifest.get_column("sex"), path),
        )
        metadata = manifest.get_metadata()
        if not ids.is_unique:
            recordings = recordings.drop_duplicates()
            cause = (
                f"this id has differing lines; give each recording a unique id "
                f"{_describe_id_column(manifest)}"
            )
            table.raise_if_invalid(recordings["recording"].duplicated(keep=False), cause)
            metadata = metadata[~ids.duplicated()]
        return recordings, metadata


def parse_known_sexes(values: pd.Series, path: Path) -> pd.Series:
    """Return "m", "f" or, with a warning that names `path`, "" for any other value."""
    sexes = {word: SEXES.get(word.lower().partition("_")[0], "") for word in values.unique()}
    if unknown := [word for word, sex in sexes.items() if word and not sex]:
        log.warning(
            f"{path}: the sex is read as unknown for {format_examples(unknown)}. Use m or f."
        )
    return values.map(sexes)


def _find_id_role(manifest: RecordingTable) -> str:
    """Return `id` or `path`: the role of the column that gives the recording ids."""
    for role in ("id", "path"):
        if role in manifest.indices:
            return role
    raise InputError("no id column. Add one headed 'id' or 'path'.", manifest.table.path)


def _describe_id_column(manifest: RecordingTable) -> str:
    """Return the end of an error message about ids: their column, and how to select another."""
    table = manifest.table
    column = format_columns(table.get_column_names([manifest.indices[_find_id_role(manifest)]]))
    if table.header:
        return f"in {column}. To read the ids from another column, give it the heading 'id'"
    return (
        f"in {column}. A list without a header is read as 'speaker path'; for 'id speaker' in "
        "corpus.train, the file name must contain utt2spk"
    )


def _build_ids(manifest: RecordingTable) -> pd.Series:
    """Return the `id` column; or else each path, with its channel and span if it has several."""
    table = manifest.table
    name = _find_id_role(manifest)
    cause = f"the {name} is missing {_describe_id_column(manifest)}"
    table.raise_if_invalid(table.is_missing(manifest.indices[name]), cause)
    ids = table.columns[manifest.indices[name]]
    if name == "path" and (is_repeated := ids.is_duplicated()).any():
        fields = {c.field: table.columns[c.column_index] for c in manifest.segment_columns}
        suffixed = ids + ":" + fields["channel"] if "channel" in fields else ids
        if "start" in fields and "end" not in fields and "duration" in fields:
            suffixed += "[" + fields["start"] + "+" + fields["duration"] + "]"
        elif fields.keys() & {"start", "end"}:
            suffixed = suffixed + "[" + fields.get("start", "") + "-" + fields.get("end", "") + "]"
        ids = suffixed.zip_with(is_repeated, ids)
    names = pd.Series(ids.to_numpy(), table.line_numbers, str)
    return map_distinct_ids(names, sanitise_id) if ids.str.contains(r"\s").any() else names
