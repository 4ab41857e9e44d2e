"""Matrouf's frame-level system, under each of the three compensations of section 4."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from sre.models.statistics import Speakers, Statistics
from sre.systems.base import BackgroundModel, Batch, System
from sre.systems.channels import (
    ChannelTraining,
    compute_speaker_offsets,
    get_eigenchannels,
    supervectors,
)
from sre.systems.frame_scoring import score_frames
from sre.utils.arrays import Array


class Eigenchannel(System):
    trainers = (ChannelTraining,)
    scores_frames = True

    compensation: Literal["hybrid", "model", "feature"]
    top_gaussians: PositiveInt

    def enrol(self, background: BackgroundModel, speakers: Batch) -> Array:
        if self.compensation != "feature":
            return compute_speaker_offsets(background, speakers.load())
        statistics = [
            background.ubm.statistics(frames) for frames in _compensate_frames(background, speakers)
        ]
        pooled = Speakers(Statistics.stack(statistics), speakers.sizes).pooled
        return pooled.estimate_map_offsets(get_eigenchannels(background).relevance)

    def score(
        self, background: BackgroundModel, models: Array, tests: Batch, trial_mask: Array
    ) -> Array:
        if self.compensation != "model":
            frames = _compensate_frames(background, tests)
            return score_frames(background, models, frames, trial_mask, self.top_gaussians)
        eigenchannels = get_eigenchannels(background)
        models = background.device.put(models)
        statistics = background.device.put(tests.statistics())
        factors = eigenchannels.estimate_model_factors(models, statistics)
        scores = np.zeros(trial_mask.shape)
        for test, features in enumerate(tests.frames()):
            rows = np.flatnonzero(trial_mask[:, test])
            adapted = eigenchannels.channels.compute_offsets(factors[test, rows])
            adapted += models if len(rows) == len(models) else models[rows]
            scores[rows, test] = background.ubm.log_likelihood_ratios(
                features, adapted, self.top_gaussians
            )
        return scores

    def extract_embeddings(self, background: BackgroundModel, recordings: Batch) -> Array:
        return supervectors(background, recordings.load())


def _compensate_frames(background: BackgroundModel, batch: Batch) -> Iterator[Array]:
    """Yield each recording's frames with its channel offset subtracted (eq. 12)."""
    model = get_eigenchannels(background)
    if not model.channels.rank:
        return batch.frames()
    offsets = model.channel_offsets(background.device.put(batch.statistics()))
    return map(background.ubm.compensate, batch.frames(), offsets)
