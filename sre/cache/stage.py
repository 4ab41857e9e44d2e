"""The pipeline's stages, in the order of the papers' methods sections."""

from enum import IntEnum

from sre.errors import build_unknown_name_error


class Stage(IntEnum):
    PREPARE = 0
    FEATURES = 1
    UBM = 2
    STATS = 3
    SUBSPACE = 4
    ENROL = 5
    SCORE = 6
    NORMALISE = 7
    EVALUATE = 8

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def parse(cls, text: str) -> "Stage":
        for stage in cls:
            if text.lower() in (str(stage), str(stage.value)):
                return stage
        raise build_unknown_name_error("stage", text, [*cls, f"or 0 to {max(cls).value}"])


DEVICE_STAGES = Stage.UBM, Stage.STATS, Stage.SUBSPACE, Stage.ENROL, Stage.SCORE
