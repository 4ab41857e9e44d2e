"""One system's scores under one normalisation, with their calibration and decisions."""

from dataclasses import dataclass

from sre.scores.calibration import LinearCalibration
from sre.utils.arrays import Array


@dataclass
class CalibratedScores:
    system: str
    norm: str
    rank: int
    scores: Array
    llrs: Array
    accepted: Array
    calibration: LinearCalibration
    threshold: float
    has_development_threshold: bool  # from development trials; otherwise it is the Bayes threshold

    @property
    def label(self) -> str:
        return format_system_label(self.system, self.norm)


def format_system_label(system: str, norm: str) -> str:
    """Return the display name of `system` under `norm`, such as `jfa, ZT-norm`."""
    return system if norm == "none" else f"{system}, {norm.upper()}-norm"
