"""The frame-level operations of a GMM: their protocol, the CPU kernels and a NumPy reference.

torch_gmm.py has the third implementation. `Gmm` validates all inputs; the kernels check nothing.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from sre.models.kernels import frame_kernels, ratio_kernels
from sre.utils.arrays import Array


class GmmTerms:
    """A mixture's parameters, and the same for standardised frames x = (t − centre) scale.

    Without standardisation, x² of features that are not mean-normalised would lose float32 digits.
    """

    def __init__(self, weights: Array, means: Array, variances: Array) -> None:
        self.weights, self.means, self.variances = weights, means, variances
        self.inverse_deviations = to_float32(variances**-0.5)
        self.centre = to_float32(weights @ means)
        self.scale = to_float32((weights @ (variances + (means - self.centre) ** 2)) ** -0.5)
        self.standard_means = m = (means - self.centre) * self.scale
        self.standard_variances = v = variances * self.scale * self.scale
        constants = np.log(weights) - 0.5 * np.sum(np.log(2 * np.pi * variances) + m**2 / v, axis=1)
        # (2F + 1, C): maps [1, x, x²] to log α_g N(t | m_g, Σ_g).
        self.coefficients = to_float32(np.column_stack([constants, m / v, -0.5 / v]).T)


class GmmKernels(Protocol):
    """All computation that reads frames (T, F). Offsets are whitened by the UBM's variances."""

    batch_frame_count: int  # the preferred total length of the recordings in one call
    accepts_tensors: bool  # whether frames and offsets may already be on the device

    def accumulate_sums(self, recordings: Sequence[Array], width: int) -> tuple[Array, Array]:
        """Return each recording's Σ_t γ_g(t) [1, x, x²][:width], (H, C, width), and log p, (H,)."""

    def subtract_offset(self, frames: Array, offset: Array) -> Array:
        """Return t − Σ_g γ_g(t) sqrt(Σ_g) offset[g], (T, F), on the device of `offset` (C, F)."""

    def prepare_models(self, offsets: Array, rows: Array) -> Any:
        """Return offsets[rows], (M, C, F), in the layout that `sum_log_ratios` reads."""

    def sum_log_ratios(self, recordings: Sequence[Array], models: Any, top: int) -> Array:
        """Return Σ_t log p(t | model) / p(t | UBM) over the UBM's `top` Gaussians at t, (H, M)."""


class CpuGmmKernels:
    """Compiled SIMD loops, which skip the Gaussians with negligible posteriors."""

    batch_frame_count = 1
    accepts_tensors = False

    def __init__(self, terms: GmmTerms) -> None:
        self.terms = terms
        self.packed = terms.centre, terms.scale, frame_kernels.pack_panels(terms.coefficients)

    def accumulate_sums(self, recordings: Sequence[Array], width: int) -> tuple[Array, Array]:
        parts = (frame_kernels.accumulate_moments(x, self.packed, width) for x in recordings)
        sums, log_likelihoods = zip(*parts, strict=True)
        return np.stack(sums)[:, : len(self.terms.weights)], np.array(log_likelihoods)

    def subtract_offset(self, frames: Array, offset: Array) -> Array:
        shifts = to_float32(offset / self.terms.inverse_deviations)
        return frame_kernels.subtract_offsets(frames, self.packed, shifts)

    def prepare_models(self, offsets: Array, rows: Array) -> tuple[Array, int]:
        means = to_float32(self.terms.standard_means)
        scales = to_float32(self.terms.standard_variances**-0.5)
        return ratio_kernels.pack_model_panels(to_float32(offsets), rows, means, scales), len(rows)

    def sum_log_ratios(self, recordings: Sequence[Array], models: Any, top: int) -> Array:
        return np.stack([self._sum_recording(frames, models, top) for frames in recordings])

    def _sum_recording(self, frames: Array, models: tuple[Array, int], top: int) -> Array:
        panels, model_count = models
        indices, densities = frame_kernels.select_top_gaussians(frames, self.packed, top)
        sums = ratio_kernels.sum_log_likelihoods(
            frames, self.terms.centre, self.terms.scale, indices, densities, panels
        )
        return sums[:model_count] - np.log(np.einsum("tk->t", np.exp(densities))).sum(dtype=float)


class ReferenceGmmKernels:
    """The definitions in float64 NumPy, with no pruning: slow, and the oracle for the others."""

    batch_frame_count = 1
    accepts_tensors = False

    def __init__(self, terms: GmmTerms) -> None:
        self.terms = terms

    def accumulate_sums(self, recordings: Sequence[Array], width: int) -> tuple[Array, Array]:
        sums, log_likelihoods = [], []
        for frames in recordings:
            posteriors, log_p = self._compute_posteriors(frames)
            x = (frames.astype(float) - self.terms.centre) * self.terms.scale
            sums.append(posteriors.T @ np.column_stack([np.ones(len(x)), x, x**2])[:, :width])
            log_likelihoods.append(log_p.sum())
        return np.array(sums), np.array(log_likelihoods)

    def subtract_offset(self, frames: Array, offset: Array) -> Array:
        return frames - self._compute_posteriors(frames)[0] @ (offset * self.terms.variances**0.5)

    def prepare_models(self, offsets: Array, rows: Array) -> Array:
        return offsets[rows]

    def sum_log_ratios(self, recordings: Sequence[Array], models: Array, top: int) -> Array:
        return np.stack([self._sum_recording(frames, models, top) for frames in recordings])

    def _sum_recording(self, frames: Array, models: Array, top: int) -> Array:
        indices = np.argsort(-self._compute_log_densities(frames), axis=1)[:, :top]
        densities = (self._compute_log_densities(frames, offset) for offset in (0.0, *models))
        sums = [np.logaddexp.reduce(np.take_along_axis(d, indices, 1), 1).sum() for d in densities]
        return np.array(sums[1:]) - sums[0]

    def _compute_posteriors(self, frames: Array) -> tuple[Array, Array]:
        densities = self._compute_log_densities(frames)
        log_p = np.logaddexp.reduce(densities, axis=1, keepdims=True)
        return np.exp(densities - log_p), log_p

    def _compute_log_densities(self, frames: Array, offset: Array | float = 0) -> Array:
        terms = self.terms
        z = (frames[:, None].astype(float) - terms.means) / np.sqrt(terms.variances) - offset
        return np.log(terms.weights) - 0.5 * np.sum(np.log(2 * np.pi * terms.variances) + z**2, 2)


def to_float32(array: Array) -> Array:
    """Return `array` as writable C-ordered float32, so that each kernel is compiled once."""
    return np.require(array, np.float32, ["C", "W", "E"])
