"""Kenny's likelihood ratio (eq. 7), integrated over every hidden variable.

For a prior with offset μ, diagonal d and loadings W = [u v], and a test's statistics n and f:

    a = 1 / (1 + n d²)      r = f − n μ      L = I + W' diag(n a) W      b = W' (a r)
    log P = μ'f − ½ Σ n μ² + ½ Σ log a + ½ Σ a d² r² − ½ log|L| + ½ b' L⁻¹ b

A speaker's v(s) spans the same columns as v, so it enters as the prior precision of y in place of
I. All trials then share W.

Forming L is nearly all the work. But a Gaussian's F weights n a lie close to a few directions,
which all trials share. The weights' parts along those give K ≈ L, as one product with the
directions' Gram matrices. The remainder then corrects the term that is sensitive to it:

    w = K⁻¹ b      ρ = (K − L) w      b' L⁻¹ b = b'w + ρ'w + ρ' K⁻¹ ρ + terms of third order

A trial for which that correction exceeds MAX_CORRECTION is recomputed with the exact L.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sre.models.devices import (
    cast,
    create_identity,
    create_ones,
    create_zeros,
    get_block_size,
    get_namespace,
    to_device_of,
    to_numpy,
)
from sre.models.jfa import Jfa, SpeakerPriors
from sre.models.kernels.packed import pack, solve
from sre.models.statistics import Statistics
from sre.models.subspace import Subspace
from sre.utils.arrays import Array, iter_slices

PRECISION_BLOCK_SIZE = 2**23  # in the packed L of the trials that are scored together
BLOCK_ROWS = 512  # of W, which are enough for its products to run at full rate
MAX_CORRECTION = 0.25  # nats, of second order. Scores spread over hundreds.
MIN_ROWS_PER_FACTOR = 30  # with fewer supervector rows, single rows dominate, so L is exact


def likelihood_ratios(
    model: Jfa, priors: SpeakerPriors, tests: Statistics, trials: tuple[Array, Array]
) -> Array:
    """Return eq. 7 per frame, (N,) in NumPy. `trials` index `priors` and the UBM's `tests`."""
    xp = get_namespace(model.d)
    count = len(tests)
    tests = model.whiten(tests)
    identity = cast(create_identity(model.eigenvoices.rank, model.d), priors.precisions.dtype)
    all_priors = SpeakerPriors(
        xp.concat([priors.offsets, xp.zeros_like(model.d)[None]]),
        xp.concat([priors.d_squared, model.d[None] ** 2]),
        xp.concat([priors.precisions, identity[None]]),
    )
    background_trials = np.full(count, len(priors.offsets)), np.arange(count)
    pairs = to_device_of(np.hstack([background_trials, trials]), model.d)
    blocks = iter_slices(
        pairs.shape[1], max(1, 2 * PRECISION_BLOCK_SIZE // (model.joint_subspace.rank + 1) ** 2)
    )
    parts = [
        TrialBatch(model, all_priors, tests, *pairs[:, span]).compute_log_likelihoods()
        for span in blocks
    ]
    values = to_numpy(xp.concat(parts))
    frames = to_numpy(tests.frame_counts)
    return (values[count:] - values[trials[1]]) / frames[trials[1]]


@dataclass
class TrialBatch:
    """N trials, each a row of `tests`, whitened by Σ, under a row of `priors`."""

    model: Jfa
    priors: SpeakerPriors
    tests: Statistics
    prior_indices: Array  # (N,)
    test_indices: Array

    def compute_log_likelihoods(self) -> Array:
        """Return log P, (N,)."""
        model = self.model
        xp = get_namespace(self.prior_indices)
        count = len(self.prior_indices)
        values, b, coordinates = self._compute_diagonal_terms()
        subspace = model.joint_subspace
        prior, log_determinants = self._pack_prior_precisions()
        values += 0.5 * log_determinants

        integrals = xp.zeros_like(values)
        exact_rows = np.arange(count)
        if len(subspace.matrix) >= MIN_ROWS_PER_FACTOR * subspace.rank:
            integrals, is_close = self._estimate_integrals(b, prior, coordinates)
            exact_rows = np.flatnonzero(~to_numpy(is_close))
        max_trials = max(1, 16 * get_block_size(b) // max(1, math.prod(subspace.loadings.shape)))
        for rows in (exact_rows[span] for span in iter_slices(len(exact_rows), max_trials)):
            weights = self._compute_weights(rows, slice(None)).reshape(len(rows), 1, -1)
            precisions = prior[rows] + pack((subspace.matrix.T * weights) @ subspace.matrix)
            w, log_determinants, is_definite, _ = solve(precisions, b[rows, None])
            if not is_definite.all():
                raise np.linalg.LinAlgError("A trial's precision is not positive definite.")
            integrals[rows] = 0.5 * (xp.vecdot(b[rows], w[:, 0]) - log_determinants)
        return values + integrals

    def _compute_diagonal_terms(self) -> tuple[Array, Array, Array]:
        """The terms of log P without L; b, (N, R); and the coordinates (N, C, D) of n a."""
        model = self.model
        xp = get_namespace(self.prior_indices)
        count = len(self.prior_indices)
        to_coordinates = model.weight_directions[0]
        values = create_zeros(count, model.d, float)
        b = create_zeros((count, model.joint_subspace.rank), model.d, float)
        coordinates = create_zeros((count, len(model.d), to_coordinates.shape[2]), model.d)
        for trials, g, loadings in self._iter_blocks():
            n, f = (
                array[self.test_indices[trials], g] for array in (self._counts, self.tests.first)
            )
            offsets = self.priors.offsets[self.prior_indices[trials], g]
            d_squared = self.priors.d_squared[self.prior_indices[trials], g]
            # Indexing has copied all four, so they are updated in place, which saves allocations.
            n, f, offsets, d_squared = (x.reshape(len(x), -1) for x in (n, f, offsets, d_squared))
            inverse_a = n * d_squared
            inverse_a += 1
            r = f - n * offsets
            damped = r / inverse_a
            f += r
            d_squared *= damped
            n /= inverse_a
            terms = xp.vecdot(offsets, f) + xp.vecdot(d_squared, r)
            values[trials] += 0.5 * (terms - xp.einsum("nk->n", xp.log(inverse_a)))
            b[trials] += damped @ loadings
            weights = n.reshape(len(n), -1, model.d.shape[1])
            coordinates[trials, g] = _multiply_per_gaussian(weights, to_coordinates[g])
        return values, b, coordinates

    def _pack_prior_precisions(self) -> tuple[Array, Array]:
        """Return each trial's prior precision of [x y], (N, packed), and its log determinant."""
        xp = get_namespace(self.prior_indices)
        split = self.model.eigenchannels.rank
        used, indices = xp.unique_inverse(self.prior_indices)
        speaker_blocks = self.priors.precisions[used]
        identity = create_identity(self.model.joint_subspace.rank, self.model.d)
        precisions = xp.tile(cast(identity, self.model.d.dtype), (len(used), 1, 1))
        precisions[:, split:, split:] = speaker_blocks
        log_determinants = xp.linalg.slogdet(cast(speaker_blocks, float))[1]
        return pack(precisions)[indices], log_determinants[indices]

    def _estimate_integrals(
        self, b: Array, prior: Array, coordinates: Array
    ) -> tuple[Array, Array]:
        """Return ½ b' L⁻¹ b − ½ log|L| approximated through K, and whether each is accurate."""
        xp = get_namespace(b)
        from_coordinates = self.model.weight_directions[1]
        precisions = coordinates.reshape(len(b), -1) @ self.model.direction_grams
        precisions += prior  # K
        solved, log_determinants, is_definite, _ = solve(precisions, b[:, None])
        w = solved[:, 0]
        rho = xp.zeros_like(b)
        factors = cast(w, coordinates.dtype)
        for trials, g, loadings in self._iter_blocks():
            approximate = _multiply_per_gaussian(coordinates[trials, g], from_coordinates[g].mT)
            excess = self._compute_weights(trials, g)
            excess -= approximate
            excess = excess.reshape(len(excess), -1)
            excess *= factors[trials] @ loadings.T
            rho[trials] -= excess @ loadings
        correction = 0.5 * xp.vecdot(rho, solve(precisions, rho[:, None]).vectors[:, 0])
        integrals = 0.5 * (xp.vecdot(b + rho, w) - log_determinants) + correction
        return integrals, is_definite & (correction < MAX_CORRECTION)

    def _compute_weights(self, trials: Array | slice, gaussians: slice) -> Array:
        """Return n a of the selected trials and Gaussians."""
        n = self._counts[self.test_indices[trials], gaussians]
        inverse_a = self.priors.d_squared[self.prior_indices[trials], gaussians]
        inverse_a *= n
        inverse_a += 1
        n /= inverse_a
        return n

    @cached_property
    def _counts(self) -> Array:
        """The tests' n for each row, (T, C, F). Broadcasting along so short an axis is slow."""
        return self.tests.counts[..., None] * create_ones(self.model.d.shape, self.tests.counts)

    def _iter_blocks(self) -> Iterator[tuple[slice, slice, Array]]:
        """Yield slices of trials and of Gaussians, with those Gaussians' rows of W."""
        (size, dim) = self.model.d.shape
        loadings = self.model.joint_subspace.loadings
        count = len(self.prior_indices)
        values = get_block_size(loadings) // 2
        max_trials = min(count, values // BLOCK_ROWS)
        for trials in iter_slices(count, max_trials):
            for g in iter_slices(size, max(1, values // (max_trials * dim))):
                yield trials, g, Subspace(loadings[g]).matrix


def _multiply_per_gaussian(rows: Array, matrices: Array) -> Array:
    """Return `rows` (N, G, A) times each Gaussian's matrix (G, A, B), as (N, G, B)."""
    return (rows.swapaxes(0, 1) @ matrices).swapaxes(0, 1)
