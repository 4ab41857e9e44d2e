"""The inputs of stages 4 to 7: groups of cached recordings, and the trained parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sre.cache.sharded_step import ShardSelection
from sre.cache.shards import ShardReader
from sre.cache.step import Step
from sre.data.recording import Recording, encode_speakers
from sre.inference.scorer import Scorer
from sre.models.devices import CPU, Device
from sre.models.statistics import BATCH_RECORDINGS, Statistics, batch_groups
from sre.pipeline.stages.features import EmbeddingFileStep, FeatureStep
from sre.pipeline.stages.stats import StatisticsStep
from sre.systems.base import BackgroundModel, Batch, System
from sre.utils.arrays import Array, Arrays
from sre.utils.hashing import hash_values

MAX_BATCH_VALUES = 2**23  # of first-order statistics
EMBEDDING_BATCH_FACTOR = 32  # embeddings are small, so their batches hold more recordings

RecordingGroup = Sequence[Recording]  # of one speaker


@dataclass(frozen=True)
class BackgroundSteps:
    """The steps whose outputs are a BackgroundModel and the features of its recordings."""

    features: FeatureStep | EmbeddingFileStep
    stats: StatisticsStep | None  # None for a system without a UBM
    training_steps: tuple[Step, ...] = ()

    @property
    def inputs(self) -> list[Step]:
        return [self.stats or self.features, *self.training_steps]

    @property
    def device(self) -> Device:
        return self.stats.device if self.stats else CPU

    def load_background_model(self) -> BackgroundModel:
        arrays: Arrays = {}
        for step in self.training_steps:
            arrays |= step.load_arrays()
        ubm = self.stats.load_ubm() if self.stats else None
        return BackgroundModel.from_arrays(ubm, arrays, self.device)

    def load_scorer(self, system: System) -> Scorer:
        return Scorer(system, self.load_background_model())


@dataclass(frozen=True)
class GroupedRecordings:
    """Cached recordings in groups, such as a set's speakers or its tests, as a step's input."""

    background: BackgroundSteps
    groups: Sequence[RecordingGroup]
    is_cohort: bool = False

    @cached_property
    def key(self) -> str:
        speakers = self.speakers.tolist() if self.is_cohort else None
        return hash_values(" ".join(self._list_keys()), list(map(len, self.groups)), speakers)

    @cached_property
    def speakers(self) -> Array:
        """The speaker code of each group."""
        return encode_speakers([group[0] for group in self.groups])

    def get_fingerprint(self) -> str:
        step = self.background.stats or self.background.features
        if isinstance(step, EmbeddingFileStep):
            return step.get_fingerprint()
        return ShardSelection(step, self._list_keys()).get_fingerprint()

    def _list_keys(self) -> list[str]:
        return [recording.key for group in self.groups for recording in group]

    @cached_property
    def _speech_recordings(self) -> list[RecordingGroup]:
        return list(map(self.background.features.select_with_speech, self.groups))

    @property
    def speech_groups(self) -> list[RecordingGroup]:
        """The groups with speech, each reduced to its recordings with speech."""
        return list(filter(None, self._speech_recordings))

    def get_speech_mask(self) -> Array:
        """Return which groups have speech."""
        return np.array(list(map(bool, self._speech_recordings)), bool)

    def build_batches(self, batch_size: int = BATCH_RECORDINGS) -> list[Batch]:
        """Return `speech_groups` in order, in batches of about `batch_size` recordings."""
        features = self.background.features
        stats = self.background.stats
        shape = stats.ubm.load_arrays()["means"].shape if stats else (1, 1)
        if features.has_embeddings:
            batch_size *= EMBEDDING_BATCH_FACTOR
        batch_size = min(batch_size, MAX_BATCH_VALUES // (shape[0] * shape[1]))
        batches = []
        for groups in batch_groups(self.speech_groups, batch_size):
            recordings = [recording for group in groups for recording in group]
            readers: dict[str, Any] = {}
            if features.has_embeddings:
                readers["embeddings"] = features.get_embedding_reader(recordings)
            elif isinstance(features, FeatureStep):
                readers["frames"] = features.get_reader(recordings)
            if stats:
                reader = stats.index.get_reader([recording.key for recording in recordings])
                readers["statistics"] = partial(read_statistics, reader, shape)
            if any(recording.augmentation for recording in recordings):
                readers["augmentations"] = [recording.augmentation for recording in recordings]
            batches.append(Batch(list(map(len, groups)), is_cohort=self.is_cohort, **readers))
        return batches


def read_statistics(reader: ShardReader, ubm_shape: Sequence[int]) -> Statistics:
    """Return the statistics in a StatisticsStep's output. `ubm_shape` is (C, F)."""
    size, dimension = ubm_shape
    rows = reader.read_stacked(size * (1 + dimension))
    return Statistics(rows[:, :size], rows[:, size:].reshape(-1, size, dimension))
