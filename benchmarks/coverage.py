"""Coverage and width of the 95% confidence intervals, beside bootstrap percentile intervals."""

import argparse
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.simulation import DESIGNS, GENERATORS, build_trial_list, compute_truth
from sre import Detection
from sre.scores.bootstrap import SpeakerBootstrap
from sre.scores.intervals import (
    MetricEstimates,
    TrialDesign,
    compute_difference_intervals,
    compute_intervals,
)
from sre.scores.metrics import DEFAULT_COST

METRICS = ("eer", "min_dcf")


def estimate_metrics(trials, score_sets, resample_count):
    """Return the estimates for each array of scores in `score_sets`, and the degrees of freedom."""
    models, tests = trials.speakers
    bootstrap = SpeakerBootstrap(models, tests, trials.is_target, resample_count)
    design = TrialDesign(models, tests, trials.is_target)
    rows = []
    for scores in score_sets:
        detection = Detection(np.sort(scores[trials.is_target]), np.sort(scores[~trials.is_target]))
        values = np.array([detection.eer(), detection.best().dcf])
        resolutions = design.compute_resolutions(scores, detection, values, DEFAULT_COST)
        rows.append((values, bootstrap.compute_replicates(scores), resolutions))
    return MetricEstimates(*map(np.array, zip(*rows, strict=True))), design.degrees_of_freedom


def compute_percentiles(replicates):
    return np.moveaxis(np.quantile(replicates, [0.025, 0.975], axis=-1), 0, -1)


def summarise_intervals(bounds, truth, prefix=""):
    """For each metric, the percentage of `bounds` that contain `truth`, and 100 × median width."""
    coverage = np.mean((bounds[..., 0] <= truth) & (truth <= bounds[..., 1]), axis=0)
    widths = np.median(bounds[..., 1] - bounds[..., 0], axis=0)
    columns = {f"{prefix}coverage": 100 * coverage, f"{prefix}width": 100 * widths}
    return pd.DataFrame(columns, pd.Index(METRICS, name="metric"))


def simulate_coverage(rng, trials, generator, eer, run_count, resample_count=200):
    offset, truth = compute_truth(generator, eer)
    score_sets = (
        GENERATORS[generator](rng, trials) + offset * trials.is_target for _ in range(run_count)
    )
    estimates, degrees_of_freedom = estimate_metrics(trials, score_sets, resample_count)
    bounds = compute_intervals(estimates, degrees_of_freedom, DEFAULT_COST)
    percentiles = compute_percentiles(estimates.replicates)
    return summarise_intervals(bounds, truth).join(
        summarise_intervals(percentiles, truth, "percentile_")
    )


def simulate_differences(rng, trials, generator, eer, run_count, correlation=0.0, eer_ratio=1.0):
    """Coverage of a difference of 0: with `eer_ratio` 1, its complement is the type I error rate.

    Otherwise its complement is the power. Only additive Gaussian generators keep their true EER
    at a `correlation` above 0; the two systems are exchangeable with any generator.
    """
    offsets = [compute_truth(generator, value)[0] for value in (eer, eer * eer_ratio)]

    def draw_score_sets():
        for _ in range(run_count):
            shared = np.sqrt(correlation) * GENERATORS[generator](rng, trials)
            for offset in offsets:
                independent = np.sqrt(1 - correlation) * GENERATORS[generator](rng, trials)
                yield shared + independent + offset * trials.is_target

    estimates, degrees_of_freedom = estimate_metrics(trials, draw_score_sets(), 200)
    pairs = np.arange(2 * run_count).reshape(-1, 2)
    bounds = compute_difference_intervals(estimates, pairs, degrees_of_freedom, DEFAULT_COST)
    percentiles = compute_percentiles(estimates.replicates[1::2] - estimates.replicates[::2])
    return summarise_intervals(bounds, 0).join(summarise_intervals(percentiles, 0, "percentile_"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--designs", nargs="+", choices=DESIGNS, default=["dense", "sparse", "unbalanced"])
    add("--generators", nargs="+", choices=GENERATORS, default=list(GENERATORS))
    add("--speakers", nargs="+", type=int, default=[15, 33, 100])
    add("--eers", nargs="+", type=float, default=[0.002, 0.004, 0.02, 0.1])
    add("--runs", type=int, default=200, help="for each cell")
    add("--seed", type=int, default=1)
    add("--paired", type=float, metavar="CORRELATION", help="simulate differences of two systems")
    add("--eer-ratio", type=float, default=1, help="of the two systems of --paired")
    add("--csv", metavar="FILE", help="write every cell")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    cells = {}
    for design, speaker_count in product(arguments.designs, arguments.speakers):
        trials = build_trial_list(design, speaker_count, rng)
        for generator, eer in product(arguments.generators, arguments.eers):
            cell = rng, trials, generator, eer, arguments.runs
            cells[design, generator, speaker_count, eer] = (
                simulate_coverage(*cell)
                if arguments.paired is None
                else simulate_differences(*cell, arguments.paired, arguments.eer_ratio)
            )
    table = pd.concat(cells, names=["design", "generator", "speakers", "true_eer"])
    if arguments.csv:
        table.to_csv(arguments.csv)
    statistics = {name: ["min", "mean"] if "coverage" in name else "median" for name in table}
    print(table.groupby(["metric", "speakers", "true_eer"]).agg(statistics).round(2).to_string())


if __name__ == "__main__":
    main()
