"""Joint factor analysis (Kenny and Dumouchel, 2004): M_h = m + v y + d z + u x_h."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sre.models.devices import (
    cast,
    create_identity,
    create_zeros,
    get_block_size,
    get_namespace,
    make_contiguous,
    to_device_of,
    to_numpy,
)
from sre.models.kernels import lapack
from sre.models.kernels.packed import pack, unpack
from sre.models.statistics import Speakers, Statistics
from sre.models.subspace import Subspace, split_matrix_blocks
from sre.utils.arrays import Array, Arrays, iter_slices

WEIGHT_DIRECTION_COUNT = 3  # of a Gaussian's weights in scoring
FRAME_COUNTS = np.r_[0, np.geomspace(0.3, 3000, 14)]  # a grid of a Gaussian's counts in a trial


@dataclass(frozen=True)
class Jfa:
    """Λ = (m, u, v, d, Σ). m and Σ are relative to the UBM's; u, v and d are whitened by Σ."""

    mean: Array  # (C, F): m, as a whitened offset of the UBM's means
    u: Array  # (C, F, Ru)
    v: Array  # (C, F, Rv)
    d: Array  # (C, F)
    variances: Array  # (C, F): Σ over the UBM's variances

    def to_arrays(self) -> Arrays:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def eigenchannels(self) -> Subspace:
        return Subspace(self.u)

    @cached_property
    def eigenvoices(self) -> Subspace:
        return Subspace(self.v)

    @cached_property
    def joint_subspace(self) -> Subspace:
        """W = [u v]."""
        return Subspace(get_namespace(self.u).concat([self.u, self.v], axis=2))

    @cached_property
    def weight_directions(self) -> Array:
        """(2, C, F, D): the maps from a Gaussian's scoring weights to D coordinates, and back.

        After N frames of enrolment, a test of n frames weighs a row by nearly a constant plus a
        multiple of 1 / (1 + (N + n) d²). The directions are those curves' principal ones, with
        each row weighted by the norm of its loadings.
        """
        d = to_numpy(self.d).astype(float)
        loadings = to_numpy(self.joint_subspace.loadings)
        lengths = np.linalg.norm(loadings, axis=2, keepdims=True) + 1e-6  # (C, F, 1)
        curves = lengths / (1 + d[..., None] ** 2 * FRAME_COUNTS)
        curves /= np.linalg.norm(curves, axis=1, keepdims=True)
        curves[..., 0] *= 30  # the constant outweighs the rest, so a Gaussian's errors sum to 0
        axes = np.linalg.eigh(curves @ curves.mT)[1][..., -WEIGHT_DIRECTION_COUNT:]
        return cast(to_device_of(np.stack([axes * lengths, axes / lengths]), self.d), self.d.dtype)

    @cached_property
    def direction_grams(self) -> Array:
        """(C D, packed): W_g' diag(direction) W_g, which maps all coordinates to W' diag(n a) W."""
        loadings = self.joint_subspace.loadings[:, None]
        directions = self.weight_directions[1].mT[..., None]  # (C, D, F, 1)
        size, count = directions.shape[:2]
        rank = self.joint_subspace.rank
        grams = create_zeros((size, count, rank * (rank + 1) // 2), loadings)
        for g in split_matrix_blocks(size, 2 * rank):
            grams[g] = pack((loadings[g] * directions[g]).mT @ loadings[g])
        return grams.reshape(size * count, -1)

    def whiten(self, statistics: Statistics) -> Statistics:
        """Return the UBM's `statistics` centred on m and whitened by Σ."""
        first = statistics.subtract_offsets(self.mean).first
        first /= self.variances**0.5
        return Statistics(statistics.counts, first)

    def compute_traces(self, ubm_variances: Array) -> dict[str, float]:
        """Return section 3.2's diagnostic traces, in feature units."""
        variances = ubm_variances * self.variances
        return {
            "tr(d²)": float(np.sum(variances * self.d**2)),
            "tr(vv*)": float(np.sum(variances * np.sum(self.v**2, axis=2))),
            "tr(uu*)": float(np.sum(variances * np.sum(self.u**2, axis=2))),
        }


@dataclass
class SpeakerPriors:
    """Λ(s) of section 2.3 for M speakers, whitened by Σ. v(s) v(s)' = v precisions⁻¹ v'."""

    offsets: Array  # (M, C, F): m(s) − m
    d_squared: Array  # (M, C, F)
    precisions: Array  # (M, Rv, Rv)

    @classmethod
    def stack(cls, parts: Iterable[Self]) -> Self:
        """Return the concatenation of `parts` from any device, in NumPy."""
        fields = zip(*(vars(to_numpy(part)).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))


def iter_speaker_posteriors(
    model: Jfa, speakers: Speakers
) -> Iterator[tuple[Array, Array, "SpeakerPosterior"]]:
    """Yield the posteriors of S `speakers` with H recordings each, whitened by Σ, at a time.

    Each follows the speakers' indices (S,) and their rows of the statistics (S, H).
    """
    sizes = np.array(speakers.sizes)
    starts = np.cumsum(sizes) - sizes
    loadings = model.joint_subspace.loadings
    for size in np.unique(sizes):
        indices = np.flatnonzero(sizes == size)
        value_count = math.prod(loadings.shape) + (size * loadings.shape[2]) ** 2 + 1
        for span in iter_slices(len(indices), max(1, 4 * get_block_size(loadings) // value_count)):
            rows = to_device_of(starts[indices[span], None] + np.arange(size), loadings)
            yield indices[span], rows, SpeakerPosterior(model, speakers.statistics[rows])


class SpeakerPosterior:
    """The posterior of [x_1 … x_H, y] and z given a speaker's H recordings, whitened by Σ.

    z is diagonal, so it is eliminated first. That leaves one dense system of H Ru + Rv unknowns,
    built from per-Gaussian products, never from the CF × H Ru matrix.

    If the statistics have a leading axis of speakers, so have all the arrays here.
    """

    def __init__(self, model: Jfa, statistics: Statistics) -> None:
        self.model = model
        self.counts = counts = statistics.counts
        self.xp = xp = get_namespace(counts)
        *self.batch_shape, self.recording_count, _ = counts.shape
        self.channel_rank = model.eigenchannels.rank
        self.speaker_factor_start = self.recording_count * self.channel_rank  # where y starts
        self.pooled_counts = counts.sum(axis=-2)[..., None]  # (C, 1)
        self.pooled_first = statistics.first.sum(axis=-3)  # (C, F)
        self.a = 1 / (1 + self.pooled_counts * model.d**2)
        self.k = self.a * model.d**2
        self.pairs = i, j = to_device_of(np.stack(np.tril_indices(self.recording_count)), counts)
        self.pair_counts = counts[..., i, :] * counts[..., j, :]  # N_i N_j

        residuals = statistics.subtract_offsets((self.k * self.pooled_first)[..., None, :, :])
        channel_terms = model.eigenchannels.project(residuals.first)
        voice_terms = model.eigenvoices.project((self.a * self.pooled_first)[..., None, :, :])
        channel_terms = self._reshape(channel_terms, self.speaker_factor_start)
        linear = xp.concat([channel_terms, voice_terms[..., 0, :]], axis=-1)
        self.cholesky_factor = lapack.compute_cholesky(self._build_precision())
        self.mean = cast(lapack.solve_cholesky(self.cholesky_factor, linear), float)
        diagonal_terms = xp.log(self.a) + self.k * self.pooled_first**2
        # Eq. 5, without the term G that depends on m and Σ alone, summed over any speakers.
        self.log_likelihood = float(
            0.5 * (diagonal_terms.sum(dtype=float) + (linear * self.mean).sum())
            - xp.log(cast(xp.linalg.diagonal(self.cholesky_factor), float)).sum()
        )

    def _reshape(self, array: Array, *shape: int) -> Array:
        """Return `array` with `shape` for each speaker."""
        return array.reshape((*self.batch_shape, *shape))

    def _build_precision(self) -> Array:
        model = self.model
        eigenvoices = model.eigenvoices
        count = self.recording_count
        rank = self.channel_rank
        split = self.speaker_factor_start
        size = split + eigenvoices.rank
        damped_v = self.a[..., None] * model.v
        coupling = self.pair_counts @ pack(model.u.mT @ (self.k[..., None] * model.u))
        # Small systems are cheap in float64; large ones dominate training, and keep their type.
        dtype = self.counts.dtype if split > 256 else float
        blocks = create_zeros((*self.batch_shape, count, count, rank, rank), coupling, dtype)
        i, j = self.pairs
        h = np.arange(count)
        blocks[..., i, j, :, :] = cast(-unpack(coupling, rank), dtype)
        blocks[..., h, h, :, :] += model.eigenchannels.compute_precisions(self.counts)

        # Only the lower triangle is read.
        precision = create_zeros((*self.batch_shape, size, size), blocks)
        precision[..., :split, :split] = self._reshape(blocks.swapaxes(-3, -2), split, split)
        cross = self._reshape(model.u.mT @ damped_v, len(model.u), rank * eigenvoices.rank)
        cross = self._reshape(self.counts @ cross, split, eigenvoices.rank)
        precision[..., split:, :split] = cross.mT
        damped_v *= self.pooled_counts[..., None]
        weighted_v = self._reshape(damped_v, *eigenvoices.matrix.shape)
        identity = create_identity(eigenvoices.rank, blocks)
        precision[..., split:, split:] = eigenvoices.matrix.T @ weighted_v + identity
        return precision

    @cached_property
    def covariance(self) -> Array:
        """The posterior covariance of [x_1 … x_H, y]."""
        return lapack.invert_cholesky(self.cholesky_factor)

    @cached_property
    def _factor_indices(self) -> Array:
        """The indices of w_h = [x_h, y] among the unknowns, (H, Ru + Rv)."""
        split = self.speaker_factor_start
        x_indices = np.arange(split).reshape(self.recording_count, self.channel_rank)
        y_indices = np.tile(np.arange(split, self.mean.shape[-1]), (self.recording_count, 1))
        return to_device_of(np.hstack([x_indices, y_indices]), self.counts)

    @cached_property
    def factor_means(self) -> Array:
        """E[w_h], (H, R)."""
        return cast(self.mean[..., self._factor_indices], self.counts.dtype)

    @property
    def factor_covariances(self) -> Array:
        """Cov(w_h), (H, R, R)."""
        indices = self._factor_indices
        return self.covariance[..., indices[:, :, None], indices[:, None, :]]

    @cached_property
    def z_mean(self) -> Array:
        """E[z], (C, F)."""
        weighted_means = self.counts.mT @ make_contiguous(self.factor_means)
        explained = self.model.joint_subspace.loadings @ weighted_means[..., None]
        return self.model.d * self.a * (self.pooled_first - explained[..., 0])

    @cached_property
    def z_covariance(self) -> Array:
        """Cov(z, q), (C, F, R), where q = Σ_h N_h[g] w_h at the Gaussian of each z."""
        u, v = self.model.u, self.model.v
        count = self.recording_count
        rank = self.channel_rank
        split = self.speaker_factor_start
        i, j = self.pairs
        covariance = cast(self.covariance, self.counts.dtype)
        blocks = self._reshape(covariance[..., :split, :split], count, rank, count, rank)
        blocks = blocks.swapaxes(-3, -2)[..., i, j, :, :]
        symmetric_sums = blocks + blocks.mT
        symmetric_sums /= 1 + (i == j)[:, None, None]
        cross = self._reshape(covariance[..., :split, split:], count, rank * v.shape[2])

        # Cov(q) in blocks; its y block is one matrix for all Gaussians, times N_s².
        xx = unpack(self.pair_counts.mT @ pack(symmetric_sums), rank)
        xy = self._reshape((self.pooled_counts * self.counts.mT) @ cross, len(v), rank, v.shape[2])
        z_covariance = u @ self.xp.concat([xx, xy], axis=-1)
        z_covariance[..., :rank] += v @ xy.mT
        through_y = self.model.eigenvoices.matrix @ covariance[..., split:, split:]
        through_y = self._reshape(through_y, *v.shape)
        through_y *= self.pooled_counts[..., None] ** 2
        z_covariance[..., rank:] += through_y
        z_covariance *= -(self.model.d * self.a)[..., None]
        return z_covariance

    @property
    def z_variance(self) -> Array:
        """Var(z), (C, F)."""
        loadings = self.model.joint_subspace.loadings
        through_factors = self.xp.einsum("...r,...r->...", self.z_covariance, loadings)
        return self.a * (1 - self.model.d * through_factors)

    def closest_prior(self) -> SpeakerPriors:
        """Return the minimum-divergence prior of the model's form (section 2.3)."""
        model = self.model
        split = self.speaker_factor_start
        y = self.factor_means[..., :1, self.channel_rank :]
        offsets = model.eigenvoices.compute_offsets(y)[..., 0, :, :] + model.d * self.z_mean
        precisions = cast(self.xp.linalg.inv(self.covariance[..., split:, split:]), y.dtype)
        arrays = offsets, model.d**2 * self.z_variance, precisions
        return SpeakerPriors(*(array if self.batch_shape else array[None] for array in arrays))
