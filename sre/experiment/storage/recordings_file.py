"""recordings.json: an experiment's recordings, labels and conditions, for `sre diagnose`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from sre.data.protocol import Protocol
from sre.data.recording import AudioMetadata, AudioTransform, Recording
from sre.errors import InputError
from sre.evaluation.metric_tables import format_values
from sre.inference.model_file import ClassLoader
from sre.io.audio.source import Source
from sre.utils import atomic_files
from sre.utils.options import format_class_path

FORMAT = 1
RECORDINGS_FILE = "recordings.json"


def write_protocol(directory: Path, protocol: Protocol, results_key: str) -> None:
    """Write all but the trials. Paths may change while the results with `results_key` do not."""
    encoder = _RecordingEncoder()
    metadata = pd.DataFrame() if protocol.metadata is None else protocol.metadata
    contents = {
        "format": FORMAT,
        "key": results_key,
        "recordings": list(map(encoder.encode_recording, protocol.recordings.values())),
        "degraded": [
            [*side, list(map(encoder.encode_recording, recordings.values()))]
            for side, recordings in protocol.degraded_recordings.items()
        ],
        "transforms": encoder.transforms,
        "lists": {name: flags.tolist() for name, flags in protocol.lists.astype(int).items()},
        "enrolments": {
            name: protocol.enrolments[name].tolist() for name in ("set", "model", "recording")
        },
        "metadata": {
            name: format_values(column.reindex(protocol.lists.index)).tolist()
            for name, column in metadata.items()
        },
    }
    text = json.dumps(contents, default=str, separators=(",", ":")).encode()
    path = directory / RECORDINGS_FILE
    if not path.is_file() or path.read_bytes() != text:
        atomic_files.write_atomic(path, text)


def read_protocol(
    directory: Path, results_key: str, trials: pd.DataFrame, loader: ClassLoader
) -> Protocol:
    """Return the stored protocol with `trials`. Its notes say which audio cannot be read."""
    contents = atomic_files.read_manifest(directory / RECORDINGS_FILE, FORMAT)
    if contents is None or contents.get("key") != results_key:
        raise InputError(
            f"{directory} has no valid {RECORDINGS_FILE}, which earlier releases did not write. "
            "Repeat the command in its run.log."
        )
    decoder = _RecordingDecoder(contents["transforms"], loader)
    recordings = decoder.decode_recordings(contents["recordings"])
    degraded = {
        (set_name, side): decoder.decode_recordings(rows)
        for set_name, side, rows in contents["degraded"]
    }
    index = pd.Index(list(recordings))
    return Protocol(
        recordings=recordings,
        sexes=pd.Series("", index),
        lists=pd.DataFrame(contents["lists"], index, dtype=bool),
        enrolments=pd.DataFrame(contents["enrolments"]),
        trials=trials.astype({"model": "category", "test": "category"}),
        development=None,
        overlaps=False,
        notes=sorted(decoder.notes),
        dropped={},
        degraded_recordings=degraded,
        metadata=pd.DataFrame(contents["metadata"], index),
    )


class _RecordingEncoder:
    """Many recordings share a transform, so they refer to it by its index in `transforms`."""

    def __init__(self) -> None:
        self.transforms: list[dict[str, Any]] = []
        self._indices: dict[int, int] = {}  # by object id

    def encode_recording(self, recording: Recording) -> list[Any]:
        row: list[Any] = [recording.name, recording.speaker]
        if recording.source.kind == "none":
            return row
        transforms = [(self._add_transform(step), seed) for step, seed in recording.transforms]
        return [*row, recording.source, recording.metadata, recording.key, transforms]

    def _add_transform(self, transform: AudioTransform) -> int:
        if id(transform) not in self._indices:
            self.transforms.append(self._encode_value(transform))
            self._indices[id(transform)] = len(self.transforms) - 1
        return self._indices[id(transform)]

    def _encode_value(self, value: Any) -> Any:
        """`model_dump` is unsuitable: it replaces noise recordings and paths by cache keys."""
        if isinstance(value, Recording):
            return {".recording": self.encode_recording(value)}
        if isinstance(value, BaseModel):
            fields = {name: self._encode_value(field) for name, field in value}
            if isinstance(value, AudioTransform):
                fields[".class"] = format_class_path(type(value))
            return fields
        return list(map(self._encode_value, value)) if isinstance(value, list | tuple) else value


class _RecordingDecoder:
    """A recording whose audio would need a command or a plug-in gets the source kind `none`."""

    no_audio = Source((), kind="none")
    no_metadata = AudioMetadata("", float("inf"), float("inf"), False)

    def __init__(self, transforms: Sequence[dict[str, Any]], loader: ClassLoader) -> None:
        self.loader = loader
        self.notes: set[str] = set()
        self.transforms: list[AudioTransform | None] = []
        for fields in transforms:
            try:
                self.transforms.append(self._decode_value(fields))
            except InputError:
                self.transforms.append(None)
                self.notes.add(f"Audio that needs the plug-in {fields['.class']} is not read.")

    def decode_recordings(self, rows: Sequence[list[Any]]) -> dict[str, Recording]:
        return {row[0]: self._decode_recording(*row) for row in rows}

    def _decode_recording(self, name: str, speaker: str, *audio_fields: Any) -> Recording:
        if not audio_fields:
            return Recording(name, speaker, self.no_audio, self.no_metadata, "", "")
        source_fields, metadata, key, steps = audio_fields
        source = Source(*source_fields)
        transforms: Any = tuple((self.transforms[index], seed) for index, seed in steps)
        if source.kind == "command":
            self.notes.add("Audio from commands is not read, since `sre diagnose` runs no command.")
        if source.kind == "command" or not all(transform for transform, _ in transforms):
            source = source._replace(kind="none")
        return Recording(name, speaker, source, AudioMetadata(*metadata), "", key, transforms)

    def _decode_value(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._decode_value, value))
        if not isinstance(value, dict):
            return value
        if ".recording" in value:
            return self._decode_recording(*value[".recording"])
        fields = {name: self._decode_value(field) for name, field in value.items()}
        if class_path := fields.pop(".class", None):
            return self.loader.create_instance(AudioTransform, class_path, fields)
        return fields
