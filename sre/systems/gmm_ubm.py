"""The baseline: relevance MAP of the means, and the frame-level likelihood ratio."""

from pydantic import PositiveFloat, PositiveInt

from sre.models.statistics import build_supervectors
from sre.systems.base import BackgroundModel, Batch, System
from sre.systems.frame_scoring import score_frames
from sre.utils.arrays import Array


class GmmUbm(System):
    scores_frames = True

    relevance: PositiveFloat
    top_gaussians: PositiveInt

    def enrol(self, background: BackgroundModel, speakers: Batch) -> Array:
        return speakers.load().pooled.estimate_map_offsets(self.relevance)

    def score(
        self, background: BackgroundModel, models: Array, tests: Batch, trial_mask: Array
    ) -> Array:
        return score_frames(background, models, tests.frames(), trial_mask, self.top_gaussians)

    def extract_embeddings(self, background: BackgroundModel, recordings: Batch) -> Array:
        return build_supervectors(self.enrol(background, recordings), background.ubm.weights)
