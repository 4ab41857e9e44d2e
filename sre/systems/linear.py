"""Linear scoring: the first-order term of the eigenchannel likelihood ratio, one dot product."""

from sre.models.devices import to_numpy
from sre.models.eigenchannels import compute_linear_scores
from sre.systems.base import BackgroundModel, Batch, System
from sre.systems.channels import (
    ChannelTraining,
    compute_speaker_offsets,
    get_eigenchannels,
    supervectors,
)
from sre.utils.arrays import Array


class Linear(System):
    trainers = (ChannelTraining,)

    def enrol(self, background: BackgroundModel, speakers: Batch) -> Array:
        return compute_speaker_offsets(background, speakers.load())

    def score(
        self, background: BackgroundModel, models: Array, tests: Batch, trial_mask: Array
    ) -> Array:
        models = background.device.put(models)
        statistics = background.device.put(tests.statistics())
        channel_offsets = get_eigenchannels(background).channel_offsets(statistics)
        return to_numpy(compute_linear_scores(models, statistics, channel_offsets))

    def extract_embeddings(self, background: BackgroundModel, recordings: Batch) -> Array:
        return supervectors(background, recordings.load())
