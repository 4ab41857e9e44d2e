"""Stage 7 for systems that train no model: external score files, and fusions."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sre.cache.npy import save_arrays
from sre.cache.stage import Stage
from sre.cache.step import Step
from sre.config.schema import External
from sre.data.protocol import Protocol
from sre.errors import InputError, format_examples
from sre.evaluation.folds import CalibrationFolds
from sre.io.lists.matching import match_trials
from sre.io.lists.score_files import read_scores
from sre.io.paths import expand_user
from sre.scores.calibration import LinearCalibration, fit_logistic
from sre.utils.arrays import Array, Mapper
from sre.utils.hashing import hash_bytes


def read_external_scores(external: External, trials: pd.DataFrame) -> Array:
    """Return the score of each trial. Planning calls this, so a bad file fails before training."""
    scores = np.empty(len(trials))
    ids = ["model", "test"]
    for name, set_trials in trials.groupby("set"):
        path = expand_user(external.scores.replace("{set}", str(name)))
        scored = read_scores(path, external.columns)
        rows = match_trials(set_trials[ids], scored)
        if len(missing := set_trials[ids][rows < 0].astype(str)):
            raise InputError(
                f"{path} has no finite score for {len(missing):,} of {len(set_trials):,} trials: "
                f"{format_examples(missing['model'] + ' ' + missing['test'])}. Score the whole "
                "trial list."
            )
        scores[set_trials.index] = scored["score"].to_numpy()[rows]
    return scores


class FusionStep(Step):
    stage = Stage.NORMALISE

    def __init__(
        self,
        name: str,
        weights: Sequence[LinearCalibration | None],
        members: Sequence[Step],
        protocol: Protocol,
        telephone_mask: Array | None,
    ) -> None:
        """`weights` are the wide and the telephone band's. None means logistic regression."""
        self.weights = weights
        self.members = members
        self.protocol = protocol
        self.telephone_mask = telephone_mask
        identity = [asdict(band) if band else protocol.trials_key for band in weights]
        mask_hash = telephone_mask is not None and hash_bytes(telephone_mask.tobytes())
        label = f"{name}, fused"
        super().__init__(members[0].cache_directory, label, members, identity, mask_hash)

    def compute(self, mapper: Mapper, output_directory: Path) -> dict[str, Any]:
        inputs = np.column_stack([member.load_array("scores") for member in self.members])
        wide, telephone = self.weights
        if wide and telephone:
            scores = wide(inputs)
            if (mask := self.telephone_mask) is not None:
                scores[mask] = telephone(inputs[mask])
        else:
            usable = ~np.isnan(inputs).any(axis=1)
            folds = CalibrationFolds(self.protocol, usable, self.telephone_mask)
            scores, wide, telephone = folds.fit_and_apply(fit_logistic, inputs)
        save_arrays(output_directory, {"scores": scores})
        return {"fusion": asdict(wide), "telephone_fusion": asdict(telephone)}
