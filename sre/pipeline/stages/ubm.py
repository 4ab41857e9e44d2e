"""Stage 2: the universal background model."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sre.cache.npy import save_arrays
from sre.cache.sharded_step import ShardSelection
from sre.cache.shards import ShardReader
from sre.cache.stage import Stage
from sre.cache.step import Step
from sre.config.schema import UbmOptions
from sre.data.recording import Recording
from sre.engine.checkpoints import CheckpointingRunner
from sre.errors import InputError
from sre.models.devices import Device
from sre.models.ubm import train_ubm
from sre.pipeline.stages.features import FeatureStep
from sre.utils.arrays import Array, Mapper, iter_slices

BATCH_SIZE = 32  # recordings, unless that would exceed MAX_BATCH_COUNT
MAX_BATCH_COUNT = 1024
MIN_FRAMES_PER_GAUSSIAN = 10


class UbmStep(Step):
    stage = Stage.UBM

    def __init__(
        self,
        features: FeatureStep,
        recordings: Sequence[Recording],
        options: UbmOptions,
        seed: int,
        device: Device,
    ) -> None:
        self.features = features
        self.options = options
        self.seed = seed
        self.device = device
        self.keys = [recording.key for recording in recordings]
        label = f"UBM of {options.size} Gaussians on {len(recordings):,} recordings"
        inputs = [ShardSelection(features, self.keys)]
        super().__init__(features.cache_directory, label, inputs, options.model_dump(), seed)

    def compute(self, mapper: Mapper, output_directory: Path) -> dict[str, Any]:
        locations = self.features.index.get_column("place", self.keys)
        locations = locations[locations["rows"] > 0]
        starts = [0, *np.cumsum(locations["rows"], dtype=np.int64).tolist()]
        frame_count = min(starts[-1], self.options.max_frames)
        if frame_count < MIN_FRAMES_PER_GAUSSIAN * self.options.size:
            raise InputError(
                f"The UBM has {frame_count:,} frames of speech, too few for {self.options.size} "
                f"Gaussians at {MIN_FRAMES_PER_GAUSSIAN} each. Add recordings, or lower ubm.size."
            )
        batch_size = max(BATCH_SIZE * self.device.batch_factor, len(locations) // MAX_BATCH_COUNT)
        directory = self.features.directory
        batches = [
            partial(_subsample_frames, ShardReader(directory, locations[span]), starts[span])
            for span in iter_slices(len(locations), batch_size)
        ]
        runner = CheckpointingRunner(mapper, output_directory)
        schedule = self.options.model_dump(exclude={"size"})
        shape = self.options.size, self.features.get_dimension()
        ubm = train_ubm(
            batches,
            shape,
            starts[-1],
            **schedule,
            seed=self.seed,
            runner=runner,
            device=self.device,
        )
        save_arrays(output_directory, ubm.to_arrays())
        return {"objectives": {"UBM": runner.objectives["UBM"]}}


def _subsample_frames(features: ShardReader, starts: list[int], stride: int) -> Iterator[Array]:
    """Return every `stride`-th frame of the UBM list, in which the recordings begin at `starts`."""
    recordings = features.iter_mapped() if stride > 1 else features()
    # A copy lets its shard be closed.
    frames = (
        matrix[-start % stride :: stride].copy()
        for matrix, start in zip(recordings, starts, strict=True)
    )
    # Short pieces are joined, since each call of the E-step has a fixed cost.
    return iter([np.concatenate(list(frames))]) if stride > 4 else frames
