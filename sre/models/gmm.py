"""A diagonal Gaussian mixture, with its statistics and likelihood ratios."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sre.models.gmm_kernels import CpuGmmKernels, GmmKernels, GmmTerms, to_float32
from sre.models.statistics import Statistics, batch_groups
from sre.utils.arrays import Additive, Array, Arrays, is_in_safe_range, iter_slices, sum_all

MAX_SCORED_FRAMES = 2**15  # in one call of the kernels, which bounds their memory use


@dataclass
class Moments(Additive):
    """Σ_t γ_g(t) [1, z, z²], where z = (t − m_g) / sqrt(Σ_g), and the frames' log-likelihood."""

    counts: Array  # (C,)
    first: Array  # (C, F)
    second: Array  # (C, F)
    log_likelihood: float


@dataclass(frozen=True)
class Gmm:
    """The universal background model. Speaker models are whitened offsets of its means."""

    weights: Array  # (C,)
    means: Array  # (C, F)
    variances: Array  # (C, F)

    _create_kernels = CpuGmmKernels  # not a field; see `with_kernels`

    def __post_init__(self) -> None:
        shapes = self.weights.shape, self.means.shape, self.variances.shape
        if shapes[1] != shapes[2] or shapes[1][:-1] != shapes[0]:
            raise ValueError(f"Expected weights (C,), means and variances (C, F); got {shapes}.")
        values = np.concatenate([self.weights, self.variances], axis=None)
        if not (np.isfinite(self.means).all() and np.isfinite(values).all() and values.min() > 0):
            raise ValueError("means must be finite, and weights and variances finite and positive.")

    @property
    def shape(self) -> tuple[int, int]:
        return self.means.shape[0], self.means.shape[1]

    @property
    def batch_frame_count(self) -> int:
        """The preferred total length of the recordings in `accumulate_batch_statistics`."""
        return self._kernels.batch_frame_count

    @cached_property
    def _terms(self) -> GmmTerms:
        return GmmTerms(self.weights, self.means, self.variances)

    @cached_property
    def _kernels(self) -> GmmKernels:
        return self._create_kernels(self._terms)

    def with_kernels(self, create_kernels: Callable[[GmmTerms], GmmKernels]) -> "Gmm":
        """Return a copy whose frame-level work uses other kernels, created on first use."""
        gmm = replace(self)
        object.__setattr__(gmm, "_create_kernels", create_kernels)
        return gmm

    def to_arrays(self) -> Arrays:
        return {"weights": self.weights, "means": self.means, "variances": self.variances}

    def accumulate_moments(self, frames: Array) -> Moments:
        """Return the sums of the E-step on `frames` (T, F)."""
        dim = self.shape[1]
        means = self._terms.standard_means
        variances = self._terms.standard_variances
        frames = self._validate_frames(frames)
        [sums], [log_likelihood] = self._kernels.accumulate_sums([frames], 2 * dim + 1)
        counts, first, second = np.split(sums, [1, 1 + dim], axis=1)
        second = (second - 2 * means * first + counts * means**2) / variances
        first = self._whiten_first_order(counts, first)
        return Moments(counts[:, 0], first, second, log_likelihood)

    def statistics(self, frames: Array) -> Statistics:
        """Return the Baum-Welch statistics of one recording (T, F) (Matrouf, eq. 2 and 3)."""
        return self.accumulate_statistics(frames)[0]

    def accumulate_statistics(self, frames: Array) -> tuple[Statistics, float]:
        """Return the statistics of one recording (T, F), and its log-likelihood."""
        statistics, [log_likelihood] = self.accumulate_batch_statistics([frames])
        return statistics, log_likelihood

    def accumulate_batch_statistics(self, recordings: Sequence[Array]) -> tuple[Statistics, Array]:
        """Return the statistics of H recordings (T_h, F), and their log-likelihoods (H,)."""
        recordings = [self._validate_frames(frames) for frames in recordings]
        sums, log_likelihoods = self._kernels.accumulate_sums(recordings, self.shape[1] + 1)
        first = self._whiten_first_order(sums[..., :1], sums[..., 1:])
        return Statistics(to_float32(sums[..., 0]), to_float32(first)), log_likelihoods

    def compensate(self, frames: Array, offset: Array) -> Array:
        """Return `frames` minus the posterior-weighted whitened `offset` (C, F) (Matrouf, eq. 12).

        The result is (T, F), on the device of `offset`.
        """
        if (shape := np.shape(offset)) != self.shape:
            raise ValueError(f"The offset of shape {shape} does not match the UBM's {self.shape}.")
        return self._kernels.subtract_offset(self._validate_frames(frames), offset)

    def log_likelihood_ratios(
        self, frames: Array, offsets: Array, top: int = 10, rows: Array | None = None
    ) -> Array:
        """Return each model's mean frame log-likelihood ratio against the UBM (Matrouf, eq. 11).

        `offsets` is (M, C, F), and `rows` selects a subset without copying. Both likelihoods sum
        over the `top` Gaussians with the highest UBM density at the frame.
        """
        return self.build_llr_scorer(offsets, top, rows)([frames])[0]

    def build_llr_scorer(
        self, offsets: Array, top: int = 10, rows: Array | None = None
    ) -> Callable[[Iterable[Array]], Array]:
        """Return a function that gives the `log_likelihood_ratios` of H recordings, (H, M)."""
        if (shape := np.shape(offsets))[1:] != self.shape:
            raise ValueError(f"Offsets of shape {shape} do not match the UBM's {self.shape}.")
        if top < 1:
            raise ValueError(f"top is {top}, but must be at least 1.")
        rows = np.arange(len(offsets))[slice(None) if rows is None else rows]
        models = self._kernels.prepare_models(offsets, rows)
        top = min(top, len(self.weights))

        def score_recordings(recordings: Iterable[Array]) -> Array:
            scores = []
            for batch in batch_groups(recordings, min(self.batch_frame_count, MAX_SCORED_FRAMES)):
                batch = [self._validate_frames(frames) for frames in batch]
                if not all(lengths := [len(frames) for frames in batch]):
                    raise ValueError("There are no frames to score.")
                # Only a batch of one long recording has several spans.
                sums = sum_all(
                    self._kernels.sum_log_ratios([frames[span] for frames in batch], models, top)
                    for span in iter_slices(max(lengths), MAX_SCORED_FRAMES)
                )
                scores.append(sums / np.array(lengths)[:, None])
            return np.vstack(scores)

        return score_recordings

    def _whiten_first_order(self, counts: Array, first: Array) -> Array:
        terms = self._terms
        return (first - counts * terms.standard_means) / np.sqrt(terms.standard_variances)

    def _validate_frames(self, frames: Array) -> Array:
        # The compiled kernels index without bounds checks.
        if self._kernels.accepts_tensors and not isinstance(frames, np.ndarray):
            return frames
        frames = to_float32(frames)
        if frames.ndim != 2 or frames.shape[1] != self.shape[1]:
            raise ValueError(f"Frames of shape {frames.shape} do not match the UBM's {self.shape}.")
        if not is_in_safe_range(frames):
            raise ValueError("The frames contain NaN, infinite or out-of-range values.")
        return frames
