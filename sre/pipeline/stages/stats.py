"""Stage 3: each recording's Baum-Welch statistics."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from sre.cache.sharded_step import BatchFunction, ShardedStep
from sre.cache.shards import Keys, ShardReader
from sre.cache.stage import Stage
from sre.cache.step import Step
from sre.data.recording import Recording
from sre.errors import InputError
from sre.models.devices import Device
from sre.models.gmm import Gmm
from sre.models.statistics import batch_groups
from sre.models.torch_gmm import create_gmm
from sre.pipeline.stages.features import FeatureStep
from sre.utils.arrays import Array


class StatisticsStep(ShardedStep):
    """A recording's matrix is one row: its C counts, then its C × F first-order statistics."""

    stage = Stage.STATS

    def __init__(
        self, features: FeatureStep, ubm: Step, recordings: Iterable[Recording], device: Device
    ) -> None:
        keys = dict.fromkeys(recording.key for recording in recordings)
        label = f"statistics on the {ubm.label}"
        super().__init__(ubm.cache_directory, label, keys, features.key, inputs=[ubm])
        self.features = features
        self.ubm = ubm
        self.device = device

    def get_input_hashes(self, keys: Keys) -> Array:
        return self.features.index.get_column("checksum", keys)

    def get_batch(self, keys: Sequence[str]) -> ShardReader:
        return self.features.index.get_reader(keys)

    def get_batch_size(self, count: int) -> int:
        return super().get_batch_size(count) * self.device.batch_factor

    def load_ubm(self) -> Gmm:
        return create_gmm(self.device, self.ubm.load_arrays())

    def build_batch_function(self, fused_steps: Sequence[Self] = ()) -> BatchFunction:
        ubm = self.load_ubm()
        if (dimension := self.features.get_dimension()) not in (0, ubm.shape[1]):
            raise InputError(
                f"The features have {dimension} dimensions, and the UBM {ubm.shape[1]}."
            )
        return partial(_compute_statistics, ubm)


def _compute_statistics(ubm: Gmm, features: ShardReader) -> Iterator[Array]:
    recordings = (frames.reshape(-1, ubm.shape[1]) for frames in features())
    for batch in batch_groups(recordings, ubm.batch_frame_count):
        statistics, _ = ubm.accumulate_batch_statistics(batch)
        yield from np.hstack([statistics.counts, statistics.first.reshape(len(batch), -1)])[:, None]
