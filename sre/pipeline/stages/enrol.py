"""Stage 5: a model for each speaker of an evaluation set, or each recording of the cohort."""

from pathlib import Path

import numpy as np

from sre.cache.npy import write_header
from sre.cache.stage import Stage
from sre.cache.step import Step, StepInput
from sre.pipeline.stages.groups import GroupedRecordings
from sre.systems.base import System
from sre.utils import atomic_files
from sre.utils.arrays import Array, Mapper
from sre.utils.logging import map_with_progress

BATCH_SIZE = 32  # recordings
MODELS_FILE = "models.npy"


class EnrolmentStep(Step):
    """Caches `Scorer.enrol`: a row of MODELS_FILE for each group with speech."""

    stage = Stage.ENROL

    def __init__(self, label: str, system: System, speakers: GroupedRecordings) -> None:
        self.system = system
        self.speakers = speakers
        self.background = speakers.background
        self.device = self.background.device
        inputs: list[StepInput] = [*self.background.inputs, speakers]
        super().__init__(self.background.features.cache_directory, label, inputs, system)

    def get_speech_mask(self) -> Array:
        return self.speakers.get_speech_mask()

    def compute(self, mapper: Mapper, output_directory: Path) -> None:
        scorer = self.background.load_scorer(self.system)
        batches = self.speakers.build_batches(BATCH_SIZE)
        with atomic_files.open_atomic(output_directory / MODELS_FILE) as file:
            for models in map_with_progress(mapper, scorer.enrol, batches, self.label):
                if not file.tell():
                    model_count = int(self.get_speech_mask().sum())
                    write_header(file, (model_count, *models.shape[1:]), np.float32)
                file.write(models.tobytes())
