"""Speaker-independent estimation of Kenny's hyperparameters: by joint EM, or decoupled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sre.models.devices import (
    cast,
    create_ones,
    create_zeros,
    get_namespace,
    to_device_of,
    to_numpy,
)
from sre.models.eigenchannels import train_channels
from sre.models.gmm import Moments
from sre.models.jfa import Jfa, iter_speaker_posteriors
from sre.models.kernels.packed import pack, solve, unpack
from sre.models.runner import Runner
from sre.models.statistics import SpeakerBatch, Speakers
from sre.models.subspace import Subspace, split_matrix_blocks, train_subspace
from sre.utils.arrays import Additive, Array, Arrays, sum_all

VARIANCE_FLOOR = 0.01  # of the UBM's variances
MIN_OCCUPANCY = 1e-3  # a Gaussian with fewer frames in all the training data keeps its parameters


@dataclass
class JointAccumulator(Additive):
    """The M-step regresses each row of the supervector on r = [x, y, 1] and that row's z."""

    rr: Array  # (C, packed): Σ n E[r r']
    fr: Array  # (C, F, R + 1): Σ f E[r]
    zr: Array  # (C, F, R + 1): Σ n E[z r]
    zz: Array  # (C, F): Σ n E[z²]
    fz: Array  # (C, F): Σ f E[z]
    recording_moments: Array  # (packed,): Σ_h E[r r'], for minimum divergence
    speaker_moments: Array  # (packed,): Σ_s E[r r'], of which the [y, 1] corner is used
    z_moments: Array  # (C, F): Σ_s E[z²]
    log_likelihood: float


def initialise_model(
    shape: tuple[int, int], ranks: tuple[int, int], d: float, seed: int, dtype: type = np.float32
) -> Jfa:
    """Return a model with the UBM's m and Σ, small random u and v of `ranks`, and a constant d."""
    u = Subspace.from_seed(shape, ranks[0], seed, dtype).loadings
    v = Subspace.from_seed(shape, ranks[1], [seed, 1], dtype).loadings
    return Jfa(np.zeros(shape, dtype), u, v, np.full(shape, d, dtype), np.ones(shape, dtype))


def train_jointly(
    batches: Sequence[SpeakerBatch],
    moments: Moments,
    start: Jfa,
    iterations: int,
    minimum_divergence: bool = False,
    runner: Runner | None = None,
    min_d: float = 0,
) -> Jfa:
    """Train m, u, v, d and Σ by EM (section 2.3). `moments` cover all the batches' frames.

    d stays at or above `min_d`, in the UBM's standard deviations.
    The objective is the total log-likelihood per frame, of frames whitened by the UBM.
    """
    runner = runner or Runner()
    xp = get_namespace(start.d)
    counts = moments.counts[:, None]

    def run_iteration(state: Arrays) -> tuple[Arrays, float]:
        model = Jfa(**state)
        sums = sum_all(runner.map(partial(run_e_step, model), batches))
        squares = moments.second - model.mean * (2 * moments.first - counts * model.mean)
        squares = squares / model.variances
        constant_term = -0.5 * xp.sum(counts * xp.log(2 * np.pi * model.variances) + squares)  # G
        model = run_m_step(model, sums, counts, squares, minimum_divergence, min_d)
        return model.to_arrays(), float((constant_term + sums.log_likelihood) / counts.sum())

    return Jfa(**runner.iterate("joint EM", run_iteration, start.to_arrays(), iterations))


def run_e_step(model: Jfa, batch: SpeakerBatch) -> JointAccumulator:
    speakers = batch.load()
    statistics = model.whiten(speakers.statistics)
    xp = get_namespace(model.d)
    rank = model.joint_subspace.rank
    means = create_ones((len(statistics), rank + 1), statistics.first)
    moments = create_zeros((len(statistics), rank + 1, rank + 1), statistics.first)
    z_covariances = xp.zeros_like(model.joint_subspace.loadings)
    z_means, weighted_means = [], []
    zz, fz, z_moments = create_zeros((3, *model.d.shape), model.d, float)
    log_likelihood = 0.0
    for _, rows, posterior in iter_speaker_posteriors(model, Speakers(statistics, speakers.sizes)):
        means[rows, :rank] = posterior.factor_means
        moments[rows, :rank, :rank] = cast(posterior.factor_covariances, moments.dtype)
        for z_covariance in posterior.z_covariance:  # a sum over the speakers would copy
            z_covariances += z_covariance
        z_means.append(posterior.z_mean)
        weighted_means.append(posterior.counts.mT @ means[rows])
        z_squared = posterior.z_variance + posterior.z_mean**2
        zz += (posterior.pooled_counts * z_squared).sum(axis=0)
        fz += (posterior.pooled_first * posterior.z_mean).sum(axis=0)
        z_moments += z_squared.sum(axis=0)
        log_likelihood += posterior.log_likelihood
    moments = pack(moments + means[:, :, None] * means[:, None, :])
    zr = xp.concat(z_means).swapaxes(0, 1).mT @ xp.concat(weighted_means).swapaxes(0, 1)
    zr[..., :rank] += z_covariances
    return JointAccumulator(
        rr=statistics.counts.T @ moments,
        fr=(statistics.first.reshape(len(means), -1).T @ means).reshape(zr.shape),
        zr=zr,
        zz=zz,
        fz=fz,
        recording_moments=moments.sum(axis=0, dtype=float),
        speaker_moments=moments[[rows.start for rows in speakers.row_slices]].sum(
            axis=0, dtype=float
        ),
        z_moments=z_moments,
        log_likelihood=log_likelihood,
    )


def run_m_step(
    model: Jfa,
    sums: JointAccumulator,
    counts: Array,
    squares: Array,
    minimum_divergence: bool,
    min_d: float = 0,
) -> Jfa:
    """Return the updated model, given the total `counts` (C, 1) and whitened `squares` (C, F)."""
    xp = get_namespace(counts)
    (size, dim) = model.d.shape
    rank = model.joint_subspace.rank + 1
    weights = create_zeros((size, dim, rank), counts, float)  # [u v m]
    weights[..., :-1] = model.joint_subspace.loadings
    d = xp.astype(model.d, float)
    ratios = create_ones((size, dim), weights)
    floor = min_d / xp.sqrt(cast(model.variances, float))
    occupied = to_device_of(np.flatnonzero(to_numpy(counts) > MIN_OCCUPANCY), counts)
    for g in (occupied[span] for span in split_matrix_blocks(len(occupied), rank)):
        # A Gaussian's rows share their system except for the entry of z, which is eliminated last.
        fr = cast(sums.fr[g], float)
        zr = cast(sums.zr[g], float)
        solved = solve(sums.rr[g], xp.concat([fr, zr], axis=1)).vectors
        from_f, from_z = solved[:, :dim], solved[:, dim:]
        slope = sums.fz[g] - xp.vecdot(zr, from_f)
        curvature = sums.zz[g] - xp.vecdot(zr, from_z)
        d[g] = unconstrained = slope / curvature
        if min_d:
            d[g] = xp.maximum(unconstrained, floor[g])
        weights[g] = from_f - from_z * d[g][..., None]
        explained = xp.vecdot(weights[g], fr) + d[g] * (
            sums.fz[g] - curvature * (d[g] - unconstrained)
        )
        ratios[g] = (squares[g] - explained) / counts[g]
    split = model.eigenchannels.rank
    u = weights[..., :split]
    v = weights[..., split:-1]
    shift = weights[..., -1:]
    if minimum_divergence:
        u, v, shift, d = _restore_standard_priors(u, v, shift, d, sums)
        d = xp.maximum(abs(d), floor)

    variances = (model.variances * ratios).clip(min=VARIANCE_FLOOR)
    rescale = xp.sqrt(model.variances / variances)
    mean = model.mean + xp.sqrt(model.variances) * shift[..., 0]
    updated = mean, u * rescale[..., None], v * rescale[..., None], abs(d) * rescale, variances
    return Jfa(*(cast(array, model.d.dtype) for array in updated))


def _restore_standard_priors(
    u: Array, v: Array, shift: Array, d: Array, sums: JointAccumulator
) -> tuple[Array, Array, Array, Array]:
    """Minimum divergence: move the hidden variables' empirical covariance into the parameters.

    The part of x that [y, 1] predicts moves into v and m. EM alone separates it very slowly.
    """
    xp = get_namespace(u)
    split = u.shape[2]
    rank = u.shape[2] + v.shape[2] + 1
    by_recording = unpack(sums.recording_moments, rank) / sums.recording_moments[-1]
    by_speaker = unpack(sums.speaker_moments, rank) / sums.speaker_moments[-1]
    cross = by_recording[split:, :split]
    y_mean = by_speaker[split:-1, -1:]
    prediction = xp.linalg.solve(by_recording[split:, split:], cross).T
    v = v + u @ prediction[:, :-1]
    shift = shift + u @ prediction[:, -1:]
    return (
        u @ xp.linalg.cholesky(by_recording[:split, :split] - prediction @ cross),
        v @ xp.linalg.cholesky(by_speaker[split:-1, split:-1] - y_mean @ y_mean.T),
        shift + v @ y_mean,
        d * xp.sqrt(sums.z_moments / sums.speaker_moments[-1]),
    )


def train_decoupled(
    batches: Sequence[SpeakerBatch],
    start: Jfa,
    relevance: float,
    iterations: int,
    runner: Runner | None = None,
    min_d: float = 0,
) -> Jfa:
    """Train v on pooled statistics, u by Matrouf's Algorithm 1, then d on the residuals of v.

    m and Σ stay the UBM's, and a d of 0 stays 0. Any other is at least `min_d`.
    """
    runner = runner or Runner()
    eigenvoices = train_subspace(batches, start.eigenvoices, iterations, pooled=True, runner=runner)
    eigenchannels = train_channels(batches, start.eigenchannels, relevance, iterations, runner)
    residuals = sum_all(runner.map(partial(_accumulate_residuals, eigenvoices, relevance), batches))
    d = ((residuals.squares / residuals.speaker_count) ** 0.5).clip(min=min_d) * (start.d != 0)
    return Jfa(start.mean, eigenchannels.loadings, eigenvoices.loadings, d, start.variances)


@dataclass
class _Residuals(Additive):
    squares: Array  # (C, F)
    speaker_count: int


def _accumulate_residuals(
    eigenvoices: Subspace, relevance: float, batch: SpeakerBatch
) -> _Residuals:
    pooled = batch.load().pooled
    residuals = pooled.estimate_map_offsets(relevance) - eigenvoices.compute_offsets(
        eigenvoices.estimate_factors(pooled)
    )
    return _Residuals((residuals**2).sum(axis=0), len(pooled))
