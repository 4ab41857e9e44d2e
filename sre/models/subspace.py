"""A low-rank offset W w of the supervector, with w standard normal.

Eigenchannels, eigenvoices and total variability are this one model on different statistics.
Equation numbers are Matrouf's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sre.models.devices import create_identity, create_zeros, get_namespace
from sre.models.kernels.packed import pack, solve, unpack
from sre.models.runner import Runner
from sre.models.statistics import SpeakerBatch, Statistics
from sre.utils.arrays import Additive, Array, Arrays, iter_slices, sum_all

INITIAL_SCALE = 0.01  # of the UBM's standard deviations
MATRIX_BLOCK_SIZE = 2**22  # bounds stacks of R × R matrices at high ranks


def split_matrix_blocks(count: int, rank: int) -> list[slice]:
    """Return slices of `count` matrices (rank, rank), of at most MATRIX_BLOCK_SIZE values."""
    return list(iter_slices(count, max(1, MATRIX_BLOCK_SIZE // max(rank, 1) ** 2)))


@dataclass
class Posterior:
    """The factors of H recordings."""

    means: Array  # (H, R): x of eq. 6
    moments: Array  # (H, packed): L⁻¹ + x x'
    log_evidence: float  # Σ_h ½ B' L⁻¹ B − ½ log|L|: the factors' log-likelihood term


@dataclass
class Accumulator(Additive):
    """The sums of eq. 8."""

    left: Array  # (C, packed): LU
    right: Array  # (C, F, R): RU
    moments: Array  # (packed,): Σ_h E[x x']
    recording_count: int
    frame_count: float
    objective: float


@dataclass(frozen=True)
class Subspace:
    loadings: Array  # (C, F, R), whitened

    @classmethod
    def from_seed(
        cls, shape: tuple[int, int], rank: int, seed: int | list[int], dtype: type = np.float32
    ) -> "Subspace":
        draws = np.random.default_rng(seed).standard_normal((*shape, rank))
        return cls((INITIAL_SCALE * draws).astype(dtype))

    @property
    def rank(self) -> int:
        return self.loadings.shape[2]

    @property
    def matrix(self) -> Array:
        size, dim, rank = self.loadings.shape
        return self.loadings.reshape(size * dim, rank)

    @cached_property
    def gram_matrices(self) -> Array:
        """W_g' W_g, (C, packed). With it, every recording's L is a row of one product."""
        blocks = (
            self.loadings[span] for span in split_matrix_blocks(len(self.loadings), self.rank)
        )
        return get_namespace(self.loadings).concat([pack(block.mT @ block) for block in blocks])

    def project(self, first: Array) -> Array:
        """Return B of eq. 5, (H, R), for first-order statistics (H, C, F)."""
        return first.reshape(*first.shape[:-2], len(self.matrix)) @ self.matrix

    def compute_offsets(self, factors: Array) -> Array:
        """Return W w, (H, C, F), for `factors` (H, R)."""
        return (factors @ self.matrix.T).reshape(*factors.shape[:-1], *self.loadings.shape[:2])

    def compute_precisions(self, counts: Array) -> Array:
        """Return L of eq. 5, (H, R, R), for `counts` (H, C); in float64, as it is inverted."""
        return unpack(counts @ self.gram_matrices, self.rank) + create_identity(self.rank, counts)

    def estimate_factors(self, statistics: Statistics) -> Array:
        """Return x of eq. 6, (H, R)."""
        projections = self.project(statistics.first)
        for span in split_matrix_blocks(len(statistics), self.rank):
            solution = solve(
                statistics.counts[span] @ self.gram_matrices, projections[span, None], ridge=1
            )
            projections[span] = solution.vectors[:, 0]
        return projections

    def compute_posterior(self, counts: Array, projections: Array) -> Posterior:
        """Return the factors' posterior, given `counts` (H, C) and B, `projections` (H, R)."""
        means = create_zeros(projections.shape, projections)
        moments = create_zeros((len(counts), self.gram_matrices.shape[1]), projections)
        log_evidence = 0.0
        for span in split_matrix_blocks(len(counts), self.rank):
            linear = projections[span, None]
            x, log_determinants, _, covariances = solve(
                counts[span] @ self.gram_matrices, linear, ridge=1, invert=True
            )
            means[span] = x[:, 0]
            moments[span] = covariances + pack(means[span, :, None] * means[span, None])
            log_evidence += 0.5 * float((x * linear).sum() - log_determinants.sum())
        return Posterior(means, moments, log_evidence)

    def accumulate(self, statistics: Statistics, posterior: Posterior) -> Accumulator:
        first = statistics.first.reshape(len(statistics), -1)
        return Accumulator(
            left=statistics.counts.T @ posterior.moments,
            right=(first.T @ posterior.means).reshape(self.loadings.shape),
            moments=posterior.moments.sum(axis=0),
            recording_count=len(statistics),
            frame_count=float(statistics.counts.sum()),
            objective=posterior.log_evidence,
        )


def run_m_step(sums: Accumulator, minimum_divergence: bool = False) -> Array:
    """Return the loadings of eq. 7; `minimum_divergence` keeps the factors standard normal."""
    xp = get_namespace(sums.right)
    (size, _, rank) = sums.right.shape
    loadings = xp.empty_like(sums.right)
    # With the ridge, an empty Gaussian gets loadings of 0.
    for span in split_matrix_blocks(size, rank):
        loadings[span] = solve(sums.left[span], sums.right[span], ridge=1e-10).vectors
    if minimum_divergence:
        loadings = loadings @ xp.linalg.cholesky(unpack(sums.moments, rank) / sums.recording_count)
    return loadings


def train_subspace(
    batches: Sequence[SpeakerBatch],
    start: Subspace,
    iterations: int,
    *,
    pooled: bool,
    runner: Runner | None = None,
) -> Subspace:
    """Train by minimum-divergence EM: eigenvoices if `pooled`, else total variability."""
    runner = runner or Runner()

    def run_iteration(state: Arrays) -> tuple[Arrays, float]:
        sums = sum_all(runner.map(partial(_run_e_step, Subspace(**state), pooled), batches))
        loadings = run_m_step(sums, minimum_divergence=True)
        return {"loadings": loadings}, sums.objective / sums.frame_count

    name = "eigenvoices" if pooled else "total variability"
    count = iterations if start.rank else 0
    return Subspace(**runner.iterate(name, run_iteration, {"loadings": start.loadings}, count))


def _run_e_step(subspace: Subspace, pooled: bool, batch: SpeakerBatch) -> Accumulator:
    speakers = batch.load()
    statistics = speakers.pooled if pooled else speakers.statistics
    posterior = subspace.compute_posterior(statistics.counts, subspace.project(statistics.first))
    return subspace.accumulate(statistics, posterior)
