"""Kenny's joint factor analysis, scored by the exact likelihood ratio."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sre.errors import InputError
from sre.models.gmm import Gmm, Moments
from sre.models.jfa import Jfa, SpeakerPriors, iter_speaker_posteriors
from sre.models.jfa_scoring import likelihood_ratios
from sre.models.jfa_training import initialise_model, train_decoupled, train_jointly
from sre.models.statistics import Speakers, build_supervectors
from sre.systems.base import (
    BackgroundModel,
    Batch,
    ModelLayout,
    System,
    Trainer,
    TrainingData,
    require_multiple_sessions,
)
from sre.utils.arrays import Array, sum_all

MAX_UNKNOWNS = 10_000  # channel factors of one speaker's recordings, which are solved for jointly


class JfaTraining(Trainer):
    training: Literal["joint", "decoupled"]
    rank: NonNegativeInt
    speaker_rank: NonNegativeInt | None
    diagonal: bool
    d_floor: NonNegativeFloat = 0  # as a fraction of relevance MAP's d, 1 / √τ
    iterations: PositiveInt
    minimum_divergence: bool
    max_recordings: PositiveInt
    max_decoupled_recordings: PositiveInt | None = None
    relevance: PositiveFloat
    seed: NonNegativeInt

    def get_max_recordings_per_speaker(self) -> int | None:
        return self.max_recordings if self.training == "joint" else self.max_decoupled_recordings

    def _resolve_speaker_rank(self, speaker_count: int) -> int:
        return min(speaker_count // 3, 40) if self.speaker_rank is None else self.speaker_rank

    def check(self, sizes: Sequence[int]) -> None:
        if self._resolve_speaker_rank(len(sizes)) > len(sizes):
            raise InputError(
                f"speaker_rank is {self.speaker_rank}, but {len(sizes)} training speakers cannot "
                f"span that many factors. Set speaker_rank={len(sizes)} or less, or add speakers."
            )
        if not (self._resolve_speaker_rank(len(sizes)) or self.diagonal):
            raise InputError(
                "With speaker_rank=0 and diagonal=false all speaker models are identical and "
                "every score is 0. Set speaker_rank above 0, or diagonal=true."
            )
        if self.rank:
            require_multiple_sessions(sizes, "The channel subspace", "set rank=0")

    def train(self, background: BackgroundModel, data: TrainingData) -> Jfa:
        d = self.relevance**-0.5 if self.diagonal else 0
        ranks = self.rank, self._resolve_speaker_rank(data.speaker_count)
        initial = background.device.put(initialise_model(background.ubm.shape, ranks, d, self.seed))
        batches = data.on(background.device)
        runner = data.runner
        min_d = self.d_floor * d
        if self.training == "decoupled":
            return train_decoupled(batches, initial, self.relevance, self.iterations, runner, min_d)
        moments = background.device.put(
            sum_all(runner.map(partial(_accumulate_moments, background.ubm), data.batches))
        )
        return train_jointly(
            batches, moments, initial, self.iterations, self.minimum_divergence, runner, min_d
        )

    def compute_diagnostics(self, background: BackgroundModel) -> dict[str, float]:
        return background.get(Jfa).compute_traces(background.ubm.variances)


class JointFactorAnalysis(System):
    trainers = (JfaTraining,)

    def get_model_layout(self, background: BackgroundModel) -> ModelLayout:
        model = background.get(Jfa)
        return SpeakerPriors, [model.d.shape, model.d.shape, (model.eigenvoices.rank,) * 2]

    def enrol(self, background: BackgroundModel, speakers: Batch) -> SpeakerPriors:
        model = background.on_device(Jfa)
        loaded = background.device.put(speakers.load())
        if max(speakers.sizes) * model.eigenchannels.rank > MAX_UNKNOWNS:
            raise InputError(
                f"A model has {max(speakers.sizes)} recordings, but at this rank jfa enrols at "
                f"most {MAX_UNKNOWNS // model.eigenchannels.rank}. Join those of one session."
            )
        whitened = Speakers(model.whiten(loaded.statistics), loaded.sizes)
        indices, priors = [], []
        for speaker_indices, _, posterior in iter_speaker_posteriors(model, whitened):
            indices.append(speaker_indices)
            priors.append(posterior.closest_prior())
        order = np.argsort(np.concatenate(indices))
        return SpeakerPriors(*(x[order] for x in vars(SpeakerPriors.stack(priors)).values()))

    def score(
        self, background: BackgroundModel, models: SpeakerPriors, tests: Batch, trial_mask: Array
    ) -> Array:
        priors = background.device.put(models)
        statistics = background.device.put(tests.statistics())
        model = background.on_device(Jfa)
        rows, columns = np.nonzero(trial_mask)
        scores = np.zeros(trial_mask.shape)
        scores[trial_mask] = likelihood_ratios(model, priors, statistics, (rows, columns))
        return scores

    def extract_embeddings(self, background: BackgroundModel, recordings: Batch) -> Array:
        return build_supervectors(
            self.enrol(background, recordings).offsets, background.ubm.weights
        )


def _accumulate_moments(ubm: Gmm, batch: Batch) -> Moments:
    return sum_all(map(ubm.accumulate_moments, batch.frames()))
