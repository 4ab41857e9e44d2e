"""bob.learn.em and bob.measure. Statistics are whitened, so the UBM has means 0 and variances 1."""

import bob.measure
import numpy as np
from bob.learn.em import GMMMachine, GMMStats, ISVMachine, JFAMachine, linear_scoring

from benchmarks.timing import measure_best_time


def time_subspace(counts, first, speakers, start):
    ubm, statistics = _convert(counts, first)

    def run_iteration():
        machine = ISVMachine(start.shape[2], em_iterations=1, relevance_factor=14, ubm=ubm)
        machine.U = start.reshape(-1, start.shape[2]).astype(float)
        return machine.fit(statistics, speakers).U.reshape(start.shape)

    return measure_best_time(run_iteration)


def time_jfa(counts, first, speakers, rank):
    ubm, statistics = _convert(counts, first)
    machine = JFAMachine(int(rank), int(rank), em_iterations=1, relevance_factor=14, ubm=ubm)
    return measure_best_time(lambda: machine.fit(statistics, speakers).D)


def time_linear(counts, first, models, channel_offsets):
    ubm, statistics = _convert(counts, first)
    models = models.astype(float)
    channel_offsets = channel_offsets.astype(float)
    return measure_best_time(lambda: linear_scoring(models, ubm, statistics, channel_offsets, True))


def time_metrics(scores, is_target):
    def compute_metrics():
        nontargets = np.sort(scores[~is_target])
        targets = np.sort(scores[is_target])
        eer_threshold = bob.measure.eer_threshold(nontargets, targets, is_sorted=True)
        dcf_threshold = bob.measure.min_weighted_error_rate_threshold(
            nontargets, targets, 0.99 / 1.09, is_sorted=True
        )
        rates = [
            bob.measure.farfrr(nontargets, targets, threshold)
            for threshold in (eer_threshold, dcf_threshold)
        ]
        return np.mean(rates[0]), np.dot(rates[1], [0.99, 0.1])

    return measure_best_time(compute_metrics)


def _convert(counts, first):
    ubm = GMMMachine(first.shape[1])
    ubm.means = np.zeros(first.shape[1:])
    ubm.variances = np.ones(first.shape[1:])
    statistics = [GMMStats(*first.shape[1:]) for _ in counts]
    for recording, n, f in zip(statistics, counts, first, strict=True):
        recording.n = n.astype(float)
        recording.sum_px = f.astype(float)
        recording.t = float(n.sum())
    return ubm, statistics
