"""Per-recording cepstral mean and variance normalisation (CMVN), and feature warping."""

from typing import Literal

import numpy as np
from scipy.special import ndtri

from sre.utils.arrays import Array
from sre.utils.jit import compile_kernel

Normalisation = Literal["none", "mean", "mean_variance", "warp"]


def normalise(features: Array, method: Normalisation, warp_frames: int) -> Array:
    """Return `features` (T, F) normalised by `method`. `warp_frames` is the warping window."""
    if method == "none":
        return features
    if method == "warp":
        return warp(features, warp_frames)
    centred = features - features.mean(axis=0, dtype=float).astype(features.dtype)
    if method == "mean_variance":
        variances = np.einsum("tf,tf->f", centred, centred, dtype=float) / len(centred)
        centred /= np.sqrt(np.maximum(variances, 1e-10)).astype(features.dtype)
    return centred


def warp(features: Array, window: int) -> Array:
    """Return the normal quantile (T, F) of each value's rank among `window` sliding frames."""
    window = min(window, len(features))
    quantiles = ndtri(np.arange(2 * window) / (2 * window)).astype(features.dtype)
    return quantiles[_compute_doubled_ranks(np.ascontiguousarray(features), window)]


@compile_kernel
def _compute_doubled_ranks(features: Array, window: int) -> Array:
    """Return twice the count of smaller values in the window, plus the count of equal values."""
    count, dim = features.shape
    ranks = np.zeros((count, dim), np.int32)
    for t in range(count):
        start = min(max(t - window // 2, 0), count - window)
        frame = features[t]
        rank = ranks[t]
        for other in features[start : start + window]:
            for i in range(dim):
                rank[i] += np.int32(other[i] < frame[i]) + np.int32(other[i] <= frame[i])
    return ranks
