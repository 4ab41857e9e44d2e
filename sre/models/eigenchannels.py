"""Eigenchannel MAP (Matrouf et al., 2007): m_h = m + D y_s + U x_h.

A speaker's offset D y_s is stored whitened, (C, F), where its prior variance is 1 / τ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from sre.models.devices import cast, get_namespace
from sre.models.kernels.packed import solve
from sre.models.runner import Runner
from sre.models.statistics import SpeakerBatch, Speakers, Statistics
from sre.models.subspace import Accumulator, Subspace, run_m_step
from sre.utils.arrays import Array, Arrays


@dataclass(frozen=True)
class Eigenchannels:
    channels: Subspace  # U
    relevance: float  # τ

    def channel_offsets(self, statistics: Statistics) -> Array:
        """Return U x of each recording, (H, C, F), by Algorithm 2's single pass."""
        return self.channels.compute_offsets(self.channels.estimate_factors(statistics))

    def speaker_offsets(self, speakers: Speakers) -> Array:
        """Return D y of each speaker, (S, C, F), by Algorithm 2's single pass."""
        factors = self.channels.estimate_factors(speakers.statistics)
        return self.estimate_speaker_offsets(speakers, _sum_weighted_factors(speakers, factors))

    def estimate_speaker_offsets(self, speakers: Speakers, weighted_factors: Array) -> Array:
        """Return D y by eq. 4 and 6, given Σ_h N_h[g] x_h as `weighted_factors` (C, S, R)."""
        channel_terms = (weighted_factors @ self.channels.loadings.mT).swapaxes(0, 1)
        pooled = Statistics(speakers.pooled.counts, speakers.pooled.first - channel_terms)
        return pooled.estimate_map_offsets(self.relevance)

    def estimate_model_factors(self, offsets: Array, tests: Statistics) -> Array:
        """Return x of each test under each model's offset D y (M, C, F), (T, M, R)."""
        channels = self.channels
        shape = len(tests), len(offsets), channels.rank
        projected = offsets.swapaxes(0, 1) @ channels.loadings  # (C, M, R): U_g' (D y)[g]
        model_terms = tests.counts @ projected.reshape(len(projected), shape[1] * shape[2])
        projections = channels.project(tests.first)[:, None] - model_terms.reshape(shape)
        factors = solve(tests.counts @ channels.gram_matrices, projections, ridge=1).vectors
        return cast(factors, offsets.dtype)


def compute_linear_scores(offsets: Array, tests: Statistics, channel_offsets: Array) -> Array:
    """Return (D y)' (f − n U x) per frame, (M, T): the LLR's first-order term in y."""
    centred = tests.subtract_offsets(channel_offsets).first.reshape(len(tests), -1)
    return offsets.reshape(len(offsets), -1) @ centred.T / tests.frame_counts


def train_channels(
    batches: Sequence[SpeakerBatch],
    start: Subspace,
    relevance: float,
    iterations: int,
    runner: Runner | None = None,
) -> Subspace:
    """Return U by Algorithm 1. Objective: log p(data, y | U) per frame, minus the UBM's term.

    y carries over between iterations. It is rebuilt from the last U and x, which are far smaller.
    """
    runner = runner or Runner()

    def run_iteration(state: Arrays) -> tuple[Arrays, float]:
        model = Eigenchannels(Subspace(state["loadings"]), relevance)
        previous = Eigenchannels(Subspace(state["last_loadings"]), relevance)
        work = [(batch, state.get(f"factors{index}")) for index, batch in enumerate(batches)]
        state = {"last_loadings": state["loadings"]}
        sums = None
        for index, (part, factors) in enumerate(
            runner.map(partial(run_e_step, model, previous), work)
        ):
            sums = part if sums is None else sums + part
            state[f"factors{index}"] = factors
        assert sums is not None
        return state | {"loadings": run_m_step(sums)}, sums.objective / sums.frame_count

    state = {"loadings": start.loadings, "last_loadings": start.loadings}
    state = runner.iterate("eigenchannels", run_iteration, state, iterations if start.rank else 0)
    return Subspace(state["loadings"])


def run_e_step(
    model: Eigenchannels, previous: Eigenchannels, work: tuple[SpeakerBatch, Array | None]
) -> tuple[Accumulator, Array]:
    """Estimate x from the previous y, then y from that x. Return the sums of eq. 8, and x.

    Xc_h of eq. 4 is never formed: its speaker term enters B and RU once a speaker.
    """
    batch, previous_factors = work
    speakers = batch.load()
    channels = model.channels
    statistics = speakers.statistics
    projections = channels.project(statistics.first)
    speaker_objective = 0.0
    if previous_factors is not None:
        offsets = previous.estimate_speaker_offsets(
            speakers, _sum_weighted_factors(speakers, previous_factors)
        )
        projected = offsets.swapaxes(0, 1) @ channels.loadings  # (C, S, R): U_g' (D y_s)[g]
        for speaker, rows in enumerate(speakers.row_slices):
            projections[rows] -= statistics.counts[rows] @ projected[:, speaker]
        weights = (speakers.pooled.counts + model.relevance)[..., None]
        speaker_objective = (offsets * (speakers.pooled.first - 0.5 * weights * offsets)).sum()
    posterior = channels.compute_posterior(statistics.counts, projections)
    weighted_factors = _sum_weighted_factors(speakers, posterior.means)
    offsets = model.estimate_speaker_offsets(speakers, weighted_factors)
    sums = channels.accumulate(statistics, posterior)
    sums.right -= offsets.swapaxes(0, 1).mT @ weighted_factors
    sums.objective += float(speaker_objective)
    return sums, posterior.means


def _sum_weighted_factors(speakers: Speakers, factors: Array) -> Array:
    counts = speakers.statistics.counts
    sums = [counts[rows].T @ factors[rows] for rows in speakers.row_slices]
    return get_namespace(counts).stack(sums, axis=1)
