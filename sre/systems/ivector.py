"""I-vectors: total variability and length normalisation, by default with WCCN and the cosine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import NonNegativeInt, PositiveInt

from sre.errors import InputError
from sre.models.devices import to_numpy
from sre.models.subspace import Subspace, train_subspace
from sre.systems.base import BackgroundModel, Batch, Trainer, TrainingData
from sre.systems.vectors import VectorSystem
from sre.utils.arrays import Array, normalise_length


@dataclass
class TotalSubspace:
    total_variability: Array  # T, (C, F, R)

    @cached_property
    def model(self) -> Subspace:
        return Subspace(self.total_variability)


class TotalVariability(Trainer):
    rank: PositiveInt
    iterations: PositiveInt
    seed: NonNegativeInt

    def check(self, sizes: Sequence[int]) -> None:
        if self.rank >= sum(sizes):
            raise InputError(
                f"I-vectors of {self.rank} dimensions need more than {sum(sizes)} training "
                "recordings. Lower system.ivector.rank, or add recordings."
            )

    def train(self, background: BackgroundModel, data: TrainingData) -> TotalSubspace:
        initial = background.device.put(
            Subspace.from_seed(background.ubm.shape, self.rank, self.seed)
        )
        trained = train_subspace(
            data.on(background.device), initial, self.iterations, pooled=False, runner=data.runner
        )
        return TotalSubspace(trained.loadings)


def embed_ivectors(background: BackgroundModel, batch: Batch) -> Array:
    """Return each recording's length-normalised i-vector, (H, R)."""
    statistics = background.device.put(batch.statistics())
    factors = background.on_device(TotalSubspace).model.estimate_factors(statistics)
    return normalise_length(to_numpy(factors))


class Ivector(VectorSystem):
    trainers = (TotalVariability,)
    embed = embed_ivectors

    wccn: bool = True
