"""`GmmKernels` in PyTorch. They prune no Gaussians, as dense products are faster on a GPU."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sre.models.devices import (
    Device,
    create_identity,
    create_zeros,
    get_block_size,
    get_namespace,
    to_device_of,
    to_numpy,
)
from sre.models.gmm import Gmm
from sre.models.gmm_kernels import GmmTerms, to_float32
from sre.utils.arrays import Array, Arrays, iter_slices

CHUNK_FRAME_RANGE = 64, 2048  # the minimum and maximum length of a chunk
TILE_FRAMES = 32  # frames of one Gaussian that are multiplied with all models in one product


def create_gmm(device: Device, arrays: Arrays) -> Gmm:
    """Return the mixture with the parameters `arrays`, whose kernels run on `device`."""
    gmm = Gmm(**arrays)
    return gmm.with_kernels(partial(TorchGmmKernels, device)) if device.uses_torch else gmm


class TorchGmmKernels:
    batch_frame_count = 2**18
    accepts_tensors = True

    def __init__(self, device: Device, terms: GmmTerms) -> None:
        self.device = device
        self.size, self.dim = terms.means.shape
        self.density_terms: Any = device.put([terms.centre, terms.scale, terms.coefficients])
        self.means: Any = device.put(to_float32(terms.means))
        self.inverse_deviations: Any = device.put(terms.inverse_deviations)

    def accumulate_sums(self, recordings: Sequence[Array], width: int) -> tuple[Array, Array]:
        # Chunks of equal length make many recordings one batched product.
        parts = self.device.put(list(recordings))
        frames = get_namespace(parts[0]).concat(parts) if len(parts) > 1 else parts[0]
        length = int(np.clip(len(frames) // (8 * len(parts)), *CHUNK_FRAME_RANGE))
        chunks = _split_into_chunks([len(part) for part in parts], length)
        recording_indices, starts, ends = to_device_of(chunks, frames)
        sums: Any = create_zeros((len(parts), self.size, width), frames, float)
        log_likelihoods: Any = create_zeros(len(parts), sums)
        steps = to_device_of(np.arange(length), frames)
        for span in self._split_frame_blocks(len(starts), length):
            indices = starts[span, None] + steps  # (chunks, length)
            is_valid = indices < ends[span, None]
            densities, powers = self._compute_log_densities(frames[indices * is_valid])
            posteriors = densities.softmax(-1)
            # log p(t) is any Gaussian's log density minus its log posterior; the best is exact.
            max_posteriors, best = posteriors.max(-1, keepdim=True)
            log_p = (densities.gather(-1, best) - max_posteriors.log())[..., 0] * is_valid
            chunk_sums = posteriors.mT @ (powers[..., :width] * is_valid[..., None])
            sums.index_add_(0, recording_indices[span], chunk_sums.double())
            log_likelihoods.index_add_(0, recording_indices[span], log_p.double().sum(1))
        return to_numpy(sums), to_numpy(log_likelihoods)

    def subtract_offset(self, frames: Array, offset: Array) -> Array:
        frames = self.device.put(frames)
        shifts = (self.device.put(offset) / self.inverse_deviations).float()
        parts = [
            frames[span] - self._compute_log_densities(frames[span])[0].softmax(-1) @ shifts
            for span in self._split_frame_blocks(len(frames))
        ]
        shifted = get_namespace(frames).concat(parts or [frames])
        return to_numpy(shifted) if isinstance(offset, np.ndarray) else shifted

    def prepare_models(self, offsets: Array, rows: Array) -> Any:
        tensor: Any = self.device.put(offsets)
        return tensor[to_device_of(rows, tensor)].float()

    def sum_log_ratios(self, recordings: Sequence[Array], models: Any, top: int) -> Array:
        # As in ratio_kernels.py, grouping frames by Gaussian makes all models one product.
        parts = self.device.put(list(recordings))
        xp = get_namespace(parts[0])
        frames = xp.concat(parts)
        selections = (
            self._compute_log_densities(frames[span])[0].topk(top)
            for span in self._split_frame_blocks(len(frames))
        )
        densities, indices = map(xp.concat, zip(*selections, strict=True))  # (T, top)
        # Multiplying by this (H, T) sums each recording's frames in a deterministic order.
        recording_indices = to_device_of(np.repeat(range(len(parts)), [*map(len, parts)]), frames)
        membership = create_identity(len(parts), frames)[:, recording_indices]
        log_posteriors = densities.log_softmax(1)[..., None]
        slots, gaussians = _assign_tile_slots(indices.ravel(), self.size)
        tiles = create_zeros((len(gaussians), TILE_FRAMES, self.dim), frames)
        tiles.reshape(-1, self.dim)[slots] = (
            (frames[:, None] - self.means[indices]) * self.inverse_deviations[indices]
        ).reshape(-1, self.dim)
        sums = create_zeros((len(parts), len(models)), frames, float)
        values_per_model = len(gaussians) * max(TILE_FRAMES, self.dim)
        max_models = max(1, 2 * get_block_size(frames) // values_per_model)
        for span in iter_slices(len(models), max_models):
            y = models[span].swapaxes(0, 1)  # (C, M, F)
            terms = xp.baddbmm(-0.5 * (y * y).sum(2)[gaussians, None], tiles, y[gaussians].mT)
            terms = terms.flatten(0, 1)[slots].reshape(len(frames), top, -1) + log_posteriors
            sums[:, span] = membership @ terms.logsumexp(1).double()
        return to_numpy(sums)

    def _compute_log_densities(self, frames: Any) -> tuple[Any, Any]:
        """Return log α_g N(t | m_g, Σ_g), (…, C), and the powers [1, x, x²]."""
        xp = get_namespace(frames)
        centre, scale, coefficients = self.density_terms
        linear = (frames - centre) * scale
        powers = xp.concat([xp.ones_like(linear[..., :1]), linear, linear * linear], axis=-1)
        return powers @ coefficients, powers

    def _split_frame_blocks(self, count: int, frames_per_item: int = 1) -> list[slice]:
        max_values = 2 * get_block_size(self.means)
        return list(iter_slices(count, max(1, max_values // (frames_per_item * self.size))))


def _split_into_chunks(lengths: Sequence[int], chunk_length: int) -> Array:
    """Return (3, chunks): each chunk's recording index, first frame, and recording end."""
    ends = np.cumsum(lengths)
    starts = [np.arange(end - n, end, chunk_length) for n, end in zip(lengths, ends, strict=True)]
    recording_indices = np.repeat(np.arange(len(lengths)), list(map(len, starts)))
    return np.stack([recording_indices, np.concatenate(starts), ends[recording_indices]])


def _assign_tile_slots(gaussians: Any, size: int) -> tuple[Any, Any]:
    """Return a slot for each entry of `gaussians`, and the Gaussian of each tile of slots.

    The tile count is an upper bound, so it is known without synchronising with the device.
    """
    xp = get_namespace(gaussians)
    arange = partial(xp.arange, device=gaussians.device)
    sorted_gaussians, order = gaussians.sort()
    bounds = xp.searchsorted(sorted_gaussians, arange(size + 1))
    # Each Gaussian's run of sorted entries is shifted to the start of a tile.
    tile_counts = -(-bounds.diff() // TILE_FRAMES)
    ends = tile_counts.cumsum(0)
    shifts = (ends - tile_counts) * TILE_FRAMES - bounds[:-1]
    slots = xp.empty_like(order)
    slots[order] = arange(len(order)) + shifts[sorted_gaussians]
    tiles = arange(len(gaussians) // TILE_FRAMES + size)
    return slots, xp.searchsorted(ends, tiles, side="right").clamp(max=size - 1)
