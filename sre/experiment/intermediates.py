"""The intermediate arrays that `sre.open` and `sre dump` compute from cached features."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sre.inference.scorer import Scorer
from sre.models.jfa import Jfa, SpeakerPosterior
from sre.models.statistics import Statistics
from sre.systems.base import BackgroundModel, Batch
from sre.systems.channels import ChannelSubspace, get_eigenchannels
from sre.systems.ivector import TotalSubspace
from sre.utils.arrays import Array

SUBSPACE_FIELDS = {ChannelSubspace: "channels", Jfa: "u", TotalSubspace: "total_variability"}


def get_subspace(background: BackgroundModel) -> Array | None:
    """Return the channel or total variability matrix (C, F, R), if there is one."""
    for record_type, field_name in SUBSPACE_FIELDS.items():
        if background.has(record_type):
            return getattr(background.get(record_type), field_name)
    return None


def compute_intermediate(kind: str, matrix: Array, scorers: Sequence[Scorer]) -> Array | None:
    """Return a recording's array of this `kind`, or None if the system has none.

    `matrix` is its stage 1 output. If its sex is unknown, `scorers` has one for each sex, and the
    UBM with the higher likelihood is selected, as in verification.
    """
    if kind == "features":
        return matrix
    if kind == "vectors" and scorers[0].system.extractor_class:
        return matrix[0]
    if scorers[0].background.gmm is None:
        return None
    results = [scorer.background.ubm.accumulate_statistics(matrix) for scorer in scorers]
    best = int(np.argmax([log_likelihood for _, log_likelihood in results]))
    scorer = scorers[best]
    statistics = results[best][0]
    if kind == "statistics":
        return np.column_stack([statistics.counts[0], statistics.first[0]])
    if kind == "vectors":
        batch = Batch([1], partial(iter, [matrix]), lambda: statistics)
        rows = scorer.system.extract_embeddings(scorer.background, batch)
    else:
        rows = _compute_channel_factors(scorer.background, statistics)
    return None if rows is None or not rows.size else rows[0].astype(np.float32)


def _compute_channel_factors(background: BackgroundModel, statistics: Statistics) -> Array | None:
    if background.has(ChannelSubspace):
        return get_eigenchannels(background).channels.estimate_factors(statistics)
    if background.has(Jfa):
        model = background.get(Jfa)
        posterior = SpeakerPosterior(model, model.whiten(statistics))
        return posterior.factor_means[:, : model.eigenchannels.rank]
    return None
