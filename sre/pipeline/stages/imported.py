"""Steps that copy existing arrays, such as a pretrained model's, into the stage cache."""

from pathlib import Path

import numpy as np

from sre.cache.npy import save_arrays
from sre.cache.stage import Stage
from sre.cache.step import Step
from sre.inference.cohort import Cohort
from sre.pipeline.stages.groups import BackgroundSteps
from sre.systems.base import Batch, System
from sre.utils.arrays import Array, Arrays, Mapper
from sre.utils.hashing import hash_bytes


class ImportStep(Step):
    def __init__(
        self, stage: Stage, cache_directory: Path, label: str, arrays: Arrays, *identity: object
    ) -> None:
        self.stage = stage
        self.imported_arrays = arrays
        hashes = {
            name: (array.shape, hash_bytes(array.tobytes())) for name, array in arrays.items()
        }
        super().__init__(cache_directory, label, [], hashes, *identity)

    def compute(self, mapper: Mapper, output_directory: Path) -> None:
        save_arrays(output_directory, self.imported_arrays)


class CohortImportStep(ImportStep):
    """Stands in for the cohort's GroupedRecordings, its EnrolmentStep and its ScoringStep."""

    def __init__(
        self, label: str, system: System, background: BackgroundSteps, cohort: Cohort
    ) -> None:
        cache_directory = background.features.cache_directory
        # Systems with equal cohort arrays score them differently, so each needs its own step.
        identity = system, [step.key for step in background.inputs]
        super().__init__(Stage.ENROL, cache_directory, label, cohort.to_arrays(), *identity)
        self.system = system
        self.background = background
        self.cohort = cohort
        self.speakers = cohort.speakers

    def get_speech_mask(self) -> Array:
        return np.ones(len(self.speakers), bool)

    def build_batches(self, batch_size: int) -> list[Batch]:
        return self.cohort.split_into_batches()
