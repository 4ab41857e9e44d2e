"""Build recordings from a corpus's rows, identified by their audio or else their embeddings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sre.data.recording import AudioMetadata, Recording
from sre.frontend.embedding_files import EmbeddingFiles
from sre.io.audio.source import Source
from sre.io.embeddings import read_embeddings
from sre.pipeline.audio_metadata import AudioConsumer, require_files, scan_recordings
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.requirements import get_required_lists
from sre.utils.arrays import Array, Arrays, Mapper
from sre.utils.hashing import hash_bytes

NO_AUDIO = Source((), kind="none")


def read_external_embeddings(
    experiment: ExperimentConfig, lists: pd.DataFrame, is_evaluated: Array
) -> Arrays:
    """Return embeddings (len(lists), D) for each system that reads them. Unneeded rows are 0."""
    embeddings = {}
    loaded: dict[tuple[EmbeddingFiles, bytes], Array] = {}
    for name, system in experiment.trainable_systems.items():
        if isinstance(files := system.front_end, EmbeddingFiles):
            required_lists = lists[list(get_required_lists(experiment, name))]
            is_needed = is_evaluated | required_lists.any(axis=1).to_numpy()
            if (key := (files, is_needed.tobytes())) not in loaded:
                ids = lists.index[is_needed].tolist()
                loaded[key] = rows = read_embeddings(
                    files.require_paths(name), ids, f"system.{name}.source"
                )
                if not is_needed.all():
                    loaded[key] = np.zeros((len(is_needed), rows.shape[1]), np.float32)
                    loaded[key][is_needed] = rows
            embeddings[name] = loaded[key]
    return embeddings


@dataclass(frozen=True)
class RecordingReader:
    cache_directory: Path
    mapper: Mapper
    min_cache_time: float  # audio that was last read before this time is read again
    consumer: AudioConsumer | None = None
    is_dry_run: bool = False  # if True, recordings are identified by their paths and never read

    def read_recordings(
        self, table: pd.DataFrame, corpus_name: str, needs_audio: bool, embeddings: Arrays
    ) -> dict[str, Recording]:
        """Return the recordings of the rows of `table`, by name. `corpus_name` is for errors."""
        if self.is_dry_run or not needs_audio:
            return _build_recordings_without_audio(table, embeddings)
        sources = {row.Index: _build_source(row) for row in table.itertuples()}
        require_files(sources.values(), corpus_name)
        return self.read_sources(sources, table["speaker"].to_dict())

    def read_sources(
        self, sources: Mapping[str, Source], speakers: Mapping[str, str]
    ) -> dict[str, Recording]:
        """Return the recordings of `sources`, by name. The speaker defaults to that name."""
        metadata_by_name, signatures = scan_recordings(
            sources, self.cache_directory, self.mapper, self.min_cache_time, self.consumer
        )
        return {
            name: Recording(
                name,
                speakers.get(name, name),
                sources[name],
                metadata,
                signatures[name],
                metadata.key,
            )
            for name, metadata in metadata_by_name.items()
        }


def _build_recordings_without_audio(
    table: pd.DataFrame, embeddings: Arrays
) -> dict[str, Recording]:
    """Recordings are duplicates if their embeddings, or else their sources, are equal."""
    if embeddings:
        rows = reduce(lambda first, second: np.hstack([first, second]), embeddings.values())
        keys = [hash_bytes(row.data) for row in rows]
        silent_flags = np.logical_not(rows.any(axis=1)).tolist()
    else:
        keys = [hash_bytes(repr(_build_source(row)).encode()) for row in table.itertuples()]
        silent_flags = [False] * len(keys)
    columns = zip(table.index.tolist(), table["speaker"].tolist(), keys, silent_flags, strict=True)
    return {
        name: Recording(
            name, speaker, NO_AUDIO, AudioMetadata(key, np.inf, np.inf, is_silent), "", key
        )
        for name, speaker, key, is_silent in columns
    }


def _build_source(row: Any) -> Source:
    paths = tuple(map(str, row.path if isinstance(row.path, tuple | list) else [row.path]))
    if row.kind != "command":
        paths = tuple(map(os.path.abspath, paths))
    channel = None if row.channel is None else int(row.channel)
    return Source(paths, channel, row.start, row.end, row.kind)
