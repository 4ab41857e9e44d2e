"""Metrics of systems on one trial list: confidence intervals, breakdowns and paired differences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sre.config.schema import CostOptions
from sre.errors import InputError, build_unknown_name_error
from sre.evaluation.costs import CostEvaluator, format_cost_label
from sre.evaluation.mixed_bands import get_band_masks, select_ranking_scores
from sre.scores.bootstrap import SpeakerBootstrap
from sre.scores.calibrated import CalibratedScores
from sre.scores.intervals import (
    MetricEstimates,
    TrialDesign,
    compute_difference_intervals,
    compute_intervals,
)
from sre.scores.metrics import Cost, Detection
from sre.utils.arrays import Array, iter_slices

METRICS = ("eer", "min_dcf")  # in the order of the bootstrap's replicates
BOUND_COLUMNS = [f"{metric}_{bound}" for metric in METRICS for bound in ("low", "high")]
RESOLUTION_COLUMNS = [f"{metric}_resolution" for metric in METRICS]
MAX_BREAKDOWN_VALUES = 12  # distinct values of a column that is broken down by default
MISSING_VALUE = "unknown"  # the group of the trials that have no value in a breakdown column
ID_COLUMNS = ("set", "model", "test", "target")


@dataclass
class EvaluationTrials:
    table: pd.DataFrame  # `set`, `target`, optionally `model` and `test`, and metadata columns
    speakers: tuple[Array, Array]  # speaker codes of the model and the test, for the bootstrap
    roles: Mapping[str, str]  # by set name, with any development set first

    @cached_property
    def is_target(self) -> Array:
        return self.table["target"].to_numpy()

    @cached_property
    def set_masks(self) -> dict[str, Array]:
        codes, names = pd.factorize(self.table["set"])
        return {name: codes == names.get_loc(name) for name in self.roles}


class MetricTables:
    """`frames` holds the data frames `results`, `comparisons`, `breakdown` and `costs`.

    The first of `costs` applies to every frame, and the others only to the `costs` frame.
    `metadata` holds constant columns to add to the results.
    """

    def __init__(
        self,
        trials: EvaluationTrials,
        systems: Sequence[CalibratedScores],
        costs: Mapping[str, CostOptions],
        breakdown: Sequence[str] | None,
        resample_count: int,
        metadata: Mapping[str, Any],
    ) -> None:
        self.trials = trials
        self.systems = systems
        self.resample_count = resample_count
        self.cost = next(iter(costs.values())).to_cost()
        self.replicates: dict[str, Array] = {}  # by set name: (systems, METRICS, resamples)
        self.cost_notes: list[str] = []
        results = []
        comparisons = []
        cost_rows: list[dict] = []
        pairs = list(combinations(range(len(systems)), 2))
        for set_name, set_mask in trials.set_masks.items():
            metrics, replicates = self._compute_metrics(systems, set_name, set_mask)
            self.replicates[set_name] = replicates
            metrics.insert(metrics.columns.get_loc("act_dcf"), "role", trials.roles[set_name])
            results.append(metrics.assign(cost=format_cost_label(self.cost), **metadata))
            comparisons.append(compute_paired_differences(metrics, replicates, pairs, self.cost))
            evaluator = CostEvaluator(costs, trials.table[set_mask])
            self.cost_notes += [note for note in evaluator.notes if note not in self.cost_notes]
            cost_rows += self._iter_cost_rows(set_name, evaluator)
        self.frames = {
            "results": pd.concat(results, ignore_index=True),
            "comparisons": pd.concat(comparisons, ignore_index=True),
            "breakdown": pd.DataFrame(self._iter_breakdown_rows(breakdown)),
            "costs": pd.DataFrame(cost_rows),
        }

    def compute_band_results(self, system: CalibratedScores) -> list[dict[str, Any]]:
        """Return a row of metrics for each set and `band`; none if `system` has one band."""
        return [
            {"band": band, **row}
            for set_name, set_mask in self.trials.set_masks.items()
            for band, band_mask in get_band_masks(system).items()
            if len(np.unique(self.trials.is_target[trial_mask := set_mask & band_mask])) == 2
            for row in self._compute_metrics([system], set_name, trial_mask)[0].to_dict("records")
        ]

    def _compute_metrics(
        self, systems: Sequence[CalibratedScores], set_name: str, trial_mask: Array
    ) -> tuple[pd.DataFrame, Array]:
        """Return a row of metrics per system, and the (systems, METRICS, resamples) replicates."""
        cost = self.cost
        models, tests = (speakers[trial_mask] for speakers in self.trials.speakers)
        is_target = self.trials.is_target[trial_mask]
        # The draws depend on the speakers alone, so that any two runs on these trials are paired.
        bootstrap = SpeakerBootstrap(models, tests, is_target, self.resample_count)
        design = TrialDesign(models, tests, is_target)
        rows = []
        replicates = []
        for system in systems:
            scores = select_ranking_scores(system, trial_mask)
            replicates.append(bootstrap.compute_replicates(scores, cost))
            raw = Detection.of(scores, is_target)
            llrs = Detection.of(system.llrs[trial_mask], is_target)
            metrics = np.array([raw.eer(), raw.best(cost).dcf])
            resolutions = design.compute_resolutions(scores, raw, metrics, cost)
            act_dcf = llrs.compute_operating_point(cost.bayes_threshold, cost).dcf
            carried_dcf = np.nan
            if system.has_development_threshold:
                decisions = Detection.of(system.accepted[trial_mask], is_target)
                carried_dcf = decisions.compute_operating_point(0.5, cost).dcf
            rows.append(
                {"set": set_name, "system": system.system, "rank": system.rank, "norm": system.norm}
                | dict(zip(METRICS, metrics, strict=True))
                | {"targets": len(raw.targets), "nontargets": len(raw.nontargets)}
                | dict.fromkeys(BOUND_COLUMNS, np.nan)
                | {"act_dcf": act_dcf, "threshold": system.threshold}
                | {"cllr": raw.cllr(), "min_cllr": raw.min_cllr(), "calibrated_cllr": llrs.cllr()}
                | {"calibrated_dcf": act_dcf, "carried_dcf": carried_dcf}
                | dict(zip(RESOLUTION_COLUMNS, resolutions, strict=True))
                | {"degrees_of_freedom": design.degrees_of_freedom}
            )
        results = pd.DataFrame(rows)
        stacked = np.stack(replicates)
        estimates = _build_estimates(results, stacked)
        bounds = compute_intervals(estimates, design.degrees_of_freedom, cost)
        results[BOUND_COLUMNS] = bounds.reshape(len(results), -1)
        return results, stacked

    def _iter_cost_rows(self, set_name: str, evaluator: CostEvaluator) -> Iterator[dict]:
        set_mask = self.trials.set_masks[set_name]
        for system in self.systems:
            scores = select_ranking_scores(system, set_mask)
            for row in evaluator.compute_costs(scores, system.llrs[set_mask]):
                yield {"set": set_name, "system": system.system, "norm": system.norm, **row}

    def _iter_breakdown_rows(self, columns: Sequence[str] | None) -> Iterator[dict]:
        is_target = self.trials.is_target
        for column in select_breakdown_columns(self.trials.table, columns):
            codes, uniques = pd.factorize(self.trials.table[column], use_na_sentinel=False)
            value_codes, values = pd.factorize(format_values(pd.Series(list(uniques))))
            codes = value_codes[codes]
            for set_name, set_mask in self.trials.set_masks.items():
                set_codes = np.unique(codes[set_mask])
                for code in sorted(set_codes, key=lambda code: _get_sort_key(values[code])):
                    mask = set_mask & (codes == code)
                    if is_target[mask].all() or not is_target[mask].any():
                        # A value that only one class has is measured against all of the other.
                        mask |= set_mask & (is_target != is_target[mask][0])
                    metrics, _ = self._compute_metrics(self.systems, set_name, mask)
                    if "model" in self.trials.table:  # otherwise the speakers are unknown
                        metrics["speakers"] = len(
                            np.unique(self.trials.speakers[0][mask & is_target])
                        )
                    for row in metrics.to_dict("records"):
                        yield {"set": set_name, "column": column, "value": values[code], **row}


def compute_paired_differences(
    results: pd.DataFrame, replicates: Array, pairs: Sequence[tuple[int, int]], cost: Cost
) -> pd.DataFrame:
    """Return the metric differences and their intervals for (baseline, other) pairs of row indices.

    `replicates` is (rows of `results`, METRICS, resamples), with the same draws in every row.
    """
    pair_indices = np.array(pairs, int).reshape(-1, 2)
    baseline_columns = {"run": "baseline_run", "system": "baseline", "norm": "baseline_norm"}
    keys = [key for key in baseline_columns if key in results]
    baselines, others = (results.iloc[rows].reset_index(drop=True) for rows in pair_indices.T)
    estimates = _build_estimates(results, replicates)
    degrees_of_freedom = results["degrees_of_freedom"].min()
    bounds = [
        row.ravel()
        for span in iter_slices(len(pairs), 1000)
        for row in compute_difference_intervals(
            estimates, pair_indices[span], degrees_of_freedom, cost
        )
    ]
    parts = [
        others[["set", *keys]],
        baselines[keys].rename(columns=baseline_columns),
        others[list(METRICS)] - baselines[list(METRICS)],
        pd.DataFrame(bounds, columns=BOUND_COLUMNS, dtype=float),
    ]
    return pd.concat(parts, axis=1)


def select_breakdown_columns(trials: pd.DataFrame, columns: Sequence[str] | None) -> Sequence[str]:
    """Return the validated `columns`; for None, the metadata columns with few distinct values."""
    available = [name for name in trials if name not in ID_COLUMNS]
    if columns is None:
        return [name for name in available if 1 < trials[name].nunique() <= MAX_BREAKDOWN_VALUES]
    for name in columns:
        if name not in available and not (name in ("model", "test") and name in trials):
            if not available:
                raise InputError(f"The trials have no column {name}. Give a key with a header row.")
            raise build_unknown_name_error("column to break down by", name, available)
    return columns


def format_values(column: pd.Series) -> pd.Series:
    """Return a breakdown column as text, with MISSING_VALUE for each empty value."""
    texts = column.convert_dtypes().astype("string").fillna("").astype(object)
    return texts.mask(texts.str.strip().isin(["", "nan", "<NA>"]), MISSING_VALUE)


def _build_estimates(results: pd.DataFrame, replicates: Array) -> MetricEstimates:
    values = results[list(METRICS)].to_numpy(float)
    return MetricEstimates(values, replicates, results[RESOLUTION_COLUMNS].to_numpy(float))


def _get_sort_key(value: str) -> tuple[bool, float, str]:
    """Sort numbers and ranges numerically, then other strings, then MISSING_VALUE."""
    number = pd.to_numeric(value.partition(" ")[0], errors="coerce")
    return value == MISSING_VALUE, np.inf if pd.isna(number) else number, value
