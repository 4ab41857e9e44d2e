"""Enrolment and raw scoring by one system with its trained parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sre.inference.trials import TrialIndices
from sre.systems.base import BackgroundModel, Batch, Models, System, to_arrays
from sre.utils.arrays import Array, iter_slices

MAX_MODEL_BATCH_BYTES = 2**27  # of the models that are scored at once


@dataclass(frozen=True)
class Scorer:
    """The part of a TrainedSystem that workers receive.

    Speaker models are packed into float32 rows, as the stage cache and a gallery store them.
    """

    system: System
    background: BackgroundModel

    def enrol(self, speakers: Batch) -> Array:
        """Return a row for each speaker."""
        models = self.system.enrol(self.background, speakers)
        if self.system.get_model_layout(self.background):
            models = np.hstack([part.reshape(len(part), -1) for part in to_arrays(models).values()])
        return models.astype(np.float32)

    def score(self, models: Array, tests: Batch) -> Array:
        """Return the raw score of every model on every test, (M, T)."""
        return self._score_rows(models, np.arange(len(models)), tests, None)

    def score_trials(self, models: Array, tests: Batch, trials: TrialIndices) -> Array:
        """Return the raw scores (N,) of `trials`. `models` may be memory-mapped."""
        rows, model_indices = np.unique(trials[0], return_inverse=True)
        return self._score_rows(models, rows, tests, (model_indices, trials[1]))

    def score_batches(self, models: Array, batches: Sequence[Batch]) -> Array:
        """Like `score`, for the tests of all `batches`."""
        blocks = [self.score(models, batch) for batch in batches]
        return np.hstack(blocks) if len(blocks) > 1 else blocks[0]

    def _score_rows(
        self, models: Array, rows: Array, tests: Batch, trials: TrialIndices | None
    ) -> Array:
        trial_mask = np.full((len(rows), len(tests.sizes)), trials is None)
        if trials:
            trial_mask[trials] = True
        blocks = []
        for span in iter_slices(len(rows), max(1, MAX_MODEL_BATCH_BYTES // models[0].nbytes)):
            unpacked = self._unpack_models(models[rows[span] if trials else span])
            blocks.append(self.system.score(self.background, unpacked, tests, trial_mask[span]))
        scores = np.vstack(blocks) if len(blocks) > 1 else blocks[0]
        scores = np.asarray(scores[trials] if trials else scores, np.float32)
        if not np.isfinite(scores).all():
            system_name = type(self.system).__name__
            raise FloatingPointError(f"{system_name} gave scores that are not finite")
        return scores

    def _unpack_models(self, rows: Array) -> Models:
        if not (layout := self.system.get_model_layout(self.background)):
            return np.asarray(rows)
        record_type, shapes = layout
        parts = np.split(np.asarray(rows), np.cumsum(list(map(math.prod, shapes)))[:-1], axis=1)
        return record_type(
            *(part.reshape(len(rows), *shape) for part, shape in zip(parts, shapes, strict=True))
        )
