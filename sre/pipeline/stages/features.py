"""Stage 1: each recording's speech frames, or its embedding."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from sre.cache.npy import read_array, save_array
from sre.cache.sharded_step import BatchFunction, ShardedStep
from sre.cache.shards import ShardReader
from sre.cache.stage import Stage
from sre.cache.step import Step
from sre.data.recording import Decoder, Recording, get_source_signature, hash_audio, hash_features
from sre.errors import InputError
from sre.frontend.base import Extractor, FrontEnd, Waveform
from sre.frontend.embedding import EmbeddingExtractor, resolve_embeddings
from sre.io.audio.reader import read_audio, to_float_samples
from sre.io.kaldi_archive import read_features
from sre.utils.arrays import Array, Mapper
from sre.utils.hashing import hash_bytes, hash_values

EMBEDDINGS_FILE = "vectors.npy"


class FeatureStep(ShardedStep):
    """Caches an extractor's output for each recording: frames (T, F) or an embedding (1, D)."""

    stage = Stage.FEATURES

    def __init__(
        self, cache_directory: Path, extractor: Extractor, recordings: Iterable[Recording]
    ) -> None:
        # A recording and its augmented copies are adjacent, so that it is decoded once.
        copies: dict[str, list[Recording]] = {}
        for recording in recordings:
            copies.setdefault(recording.metadata.key, []).append(recording)
        requested = {recording.key: recording for group in copies.values() for recording in group}
        super().__init__(cache_directory, extractor.label, requested, extractor)
        # Runs on one corpus have the same first key and share the work; others do not wait.
        self.lock_name += f"-{min(copies, default='')}"
        self.extractor = extractor
        self.has_embeddings = isinstance(extractor, EmbeddingExtractor)

    def get_batch(self, keys: Sequence[str]) -> list[Recording]:
        return [self.requested_recordings[key] for key in keys]

    def build_batch_function(self, fused_steps: Sequence[Self] = ()) -> BatchFunction:
        return partial(_extract_batch, [step.extractor for step in (self, *fused_steps)])

    @cached_property
    def no_speech_keys(self) -> set[str]:
        """The keys of the recordings with no speech."""
        assert self.is_complete
        return {key.decode() for key in self.index.keys[self.index.records["place"]["rows"] == 0]}

    def select_with_speech(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        if self.no_speech_keys and any(r.key in self.no_speech_keys for r in recordings):
            return [r for r in recordings if r.key not in self.no_speech_keys]
        return recordings

    def get_reader(self, recordings: Sequence[Recording]) -> ShardReader:
        return self.index.get_reader([recording.key for recording in recordings])

    def get_embedding_reader(self, recordings: Sequence[Recording]) -> Callable[[], Array]:
        return partial(read_cached_embeddings, self.get_reader(recordings))

    def get_dimension(self) -> int:
        """Return the feature dimension; 0 if no recording has speech."""
        locations = self.index.records["place"]
        has_speech = locations["rows"] > 0
        dimensions, indices = np.unique(locations["columns"][has_speech], return_index=True)
        if len(dimensions) > 1:
            examples = ", ".join(
                f"{self.requested_recordings[key.decode()].name} has {dimension}"
                for key, dimension in zip(
                    self.index.keys[has_speech][indices], dimensions, strict=True
                )
            )
            raise InputError(f"The features differ in dimension: {examples}. Use one dimension.")
        return int(dimensions.max(initial=0))


class EmbeddingFileStep(Step):
    """Caches precomputed embeddings: a row for each recording of the protocol, zero if unused."""

    stage = Stage.FEATURES
    has_embeddings = True

    def __init__(self, cache_directory: Path, ids: Iterable[str], embeddings: Array) -> None:
        self.embeddings = embeddings
        self.rows = {name: row for row, name in enumerate(ids)}
        self.no_speech_ids = set(compress(self.rows, np.logical_not(embeddings.any(axis=1))))
        label = f"{len(embeddings):,} vectors of {embeddings.shape[1]} dimensions"
        hashes = hash_values(list(self.rows)), hash_bytes(embeddings.data)
        super().__init__(cache_directory, label, [], *hashes)

    def compute(self, mapper: Mapper, output_directory: Path) -> None:
        save_array(output_directory / EMBEDDINGS_FILE, self.embeddings)

    def select_with_speech(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        if self.no_speech_ids:
            return [r for r in recordings if r.name not in self.no_speech_ids]
        return recordings

    def get_embedding_reader(self, recordings: Sequence[Recording]) -> Callable[[], Array]:
        rows = np.array([self.rows[recording.name] for recording in recordings])
        return partial(read_embedding_rows, self.directory, rows)


def read_cached_embeddings(reader: ShardReader) -> Array:
    """Return the embeddings (H, D) of recordings with speech from a FeatureStep's output."""
    return np.concatenate(list(reader()))


def read_embedding_rows(directory: Path, rows: Array) -> Array:
    """Return the embeddings (H, D) in `rows` of an EmbeddingFileStep's output."""
    return np.asarray(read_array(directory / EMBEDDINGS_FILE, mapped=True))[rows]


def _extract_batch(extractors: list[Extractor], recordings: list[Recording]) -> Iterator[Array]:
    decode = lru_cache(maxsize=1)(read_audio)
    return resolve_embeddings(
        matrix
        for recording in recordings
        for matrix in _extract_recording(extractors, recording, decode)
    )


def _extract_recording(
    extractors: list[Extractor], recording: Recording, decode: Decoder
) -> list[Array]:
    source = recording.source
    try:
        if source.kind == "features":
            return list(_extract_from_features(extractors, recording))
        _check_unchanged(recording, partial(hash_audio, *decode(source)))
        return list(extract_from_audio(extractors, recording.load_samples(decode), source.paths[0]))
    except InputError as error:
        raise InputError(f"Recording {recording.name}: {error}") from error


def _check_unchanged(recording: Recording, hash_content: Callable[[], str]) -> None:
    """Raise InputError if the data just read differ from those that stage 0 hashed.

    A hard link, chmod or touch changes only the file signature, so a new one only triggers a hash.
    """
    source = recording.source
    has_new_signature = get_source_signature(source) != recording.file_signature
    if has_new_signature and hash_content() != recording.metadata.key:
        raise InputError(f"{source.paths[0]} changed during this run. Repeat the command.")


def _extract_from_features(extractors: list[Extractor], recording: Recording) -> Iterator[Array]:
    original = read_features(recording.source)
    _check_unchanged(recording, partial(hash_features, original))
    for front_end in extractors:
        assert isinstance(front_end, FrontEnd)
        frames = original
        for transform, _ in recording.transforms:
            frames = transform.apply_to_features(frames, front_end.shift_ms)
        yield frames


def extract_from_audio(
    extractors: list[Extractor], audio: tuple[Array, int], name: str
) -> Iterator[Array]:
    """Yield each extractor's matrix of `audio`, (samples, rate). `name` is for messages."""
    waveforms: dict[int, Waveform] = {}  # by rate, so that resampling and VAD are shared
    for extractor in extractors:
        rate = extractor.waveform_rate
        extractor.check_rate(rate, name)  # stage 0 has checked the file's rate
        if rate not in waveforms:
            waveforms[rate] = Waveform(to_float_samples(extractor.resample(*audio), name), rate)
        yield extractor.extract_matrix(waveforms[rate], name)
