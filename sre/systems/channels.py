"""The eigenchannel matrix U, which several systems share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from sre.models.devices import to_numpy
from sre.models.eigenchannels import Eigenchannels, train_channels
from sre.models.statistics import Speakers, build_supervectors
from sre.models.subspace import Subspace
from sre.systems.base import (
    BackgroundModel,
    Batch,
    Trainer,
    TrainingData,
    require_multiple_sessions,
)
from sre.utils.arrays import Array


@dataclass
class ChannelSubspace:
    channels: Array  # U, (C, F, R)
    relevance: Array  # τ

    @cached_property
    def model(self) -> Eigenchannels:
        return Eigenchannels(Subspace(self.channels), float(self.relevance))


class ChannelTraining(Trainer):
    rank: NonNegativeInt
    iterations: PositiveInt
    relevance: PositiveFloat
    seed: NonNegativeInt

    def check(self, sizes: Sequence[int]) -> None:
        if self.rank:
            require_multiple_sessions(sizes, "The channel subspace", "set rank=0")

    def train(self, background: BackgroundModel, data: TrainingData) -> ChannelSubspace:
        initial = background.device.put(
            Subspace.from_seed(background.ubm.shape, self.rank, self.seed)
        )
        batches = data.on(background.device)
        channels = train_channels(batches, initial, self.relevance, self.iterations, data.runner)
        return ChannelSubspace(channels.loadings, np.array(self.relevance))


def get_eigenchannels(background: BackgroundModel) -> Eigenchannels:
    """Return the eigenchannel model on `background.device`."""
    return background.on_device(ChannelSubspace).model


def compute_speaker_offsets(background: BackgroundModel, speakers: Speakers) -> Array:
    """Return each speaker's offset D y, (S, C, F)."""
    return to_numpy(get_eigenchannels(background).speaker_offsets(background.device.put(speakers)))


def supervectors(background: BackgroundModel, speakers: Speakers) -> Array:
    """Return the compensated models (eq. 10), scaled for the kernel of eq. 13: (S, CF)."""
    return build_supervectors(compute_speaker_offsets(background, speakers), background.ubm.weights)


def embed_supervectors(background: BackgroundModel, speakers: Batch) -> Array:
    """Return one supervector for each speaker, from the statistics of all their recordings."""
    return supervectors(background, speakers.load())
