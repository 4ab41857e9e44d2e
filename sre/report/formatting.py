"""Formatting of system names, metric values and conditions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sre.config.schema import ReportOptions, Settings
from sre.evaluation.metric_tables import EvaluationTrials
from sre.report.provenance import get_corpus_label
from sre.report.selection import (
    SystemNorm,
    list_system_norms,
    resolve_system_name,
    select_best_norms,
)
from sre.report.tables import Cell, ReportTable
from sre.scores.calibrated import format_system_label
from sre.scores.metrics import DEFAULT_COST, Cost

METRIC_HEADINGS = {
    "min_dcf": "raw minDCF × 100",
    "eer": "EER %",
    "act_dcf": "raw actDCF × 100",
    "carried_dcf": "raw carried DCF × 100",
    "calibrated_cllr": "Cllr",
    "min_cllr": "minCllr",
}
METRIC_NAMES = {"min_dcf": "minDCF", "eer": "EER", "act_dcf": "actDCF"}  # without units
MAX_CURVES = 6  # in one plot, unless report.curves lists more
GROUP_COLUMN = "comparison_group"  # rows with equal values have the same trials, cost and condition


@dataclass(frozen=True)
class ResultFormatter:
    options: ReportOptions = field(default_factory=ReportOptions)
    cost: Cost = DEFAULT_COST
    condition: str = ""  # from `format_conditions`

    @classmethod
    def from_settings(cls, settings: Settings, condition_text: str) -> Self:
        """Return the formatter of one experiment."""
        corpus_label = get_corpus_label(settings.model_dump(mode="json"))
        options = settings.report.model_copy(update={"corpus": corpus_label})
        return cls(options, settings.cost.to_cost(), format_conditions({"": condition_text}))

    def get_display_name(self, system: str) -> str:
        return self.options.names.get(system, system)

    def format_label(self, system: str, norm: str, run: str = "") -> str:
        """Return a label such as `JFA, T-norm (rank=20)`."""
        label = format_system_label(self.get_display_name(system), norm)
        return f"{label} ({run})" if run else label

    def format_labels(self, rows: pd.DataFrame) -> list[str]:
        """Return the label of every row's system and norm."""
        return list(map(self.format_label, rows["system"], rows["norm"]))

    def format_set_label(self, row: Any) -> str:
        """Return `corpus, set` for a row of results."""
        corpus = self.options.corpus or row["corpus"]
        return f"{corpus}, {row['set']}" if corpus else row["set"]

    def format_set_title(self, row: Any) -> str:
        """Return `corpus, set (role)` for a row of results."""
        return self.format_set_label(row) + (f" ({row['role']})" if row["role"] else "")

    def select_plotted_systems(self, results: pd.DataFrame) -> list[SystemNorm]:
        """Return report.curves; or all systems, limited to their best norms if there are many."""
        if keys := [k for name in self.options.curves for k in resolve_system_name(name, results)]:
            return list(dict.fromkeys(keys))
        keys = list_system_norms(results)
        return keys if len(keys) <= MAX_CURVES else select_best_norms(results)

    def format_number(self, metric: str, value: float, sign: str = "") -> str:
        """Return `value` in per cent, DCF × 100 or bits. `sign` is a format sign option."""
        scale, decimals = self._get_scale_and_decimals(metric)
        return f"{scale * value:{sign}.{decimals}f}"

    def format_uncertainty(self, row: Any, metric: str, with_interval: bool = True) -> str:
        """Return the standard deviation over seeds, or else the confidence interval, or ''."""
        if pd.notna(std := row.get(f"{metric}_std")):
            return f"± {self.format_number(metric, std)}"
        if with_interval and pd.notna(low := row.get(f"{metric}_low")):
            high = row[f"{metric}_high"]
            return f"({self.format_number(metric, low)}–{self.format_number(metric, high)})"
        return ""

    def format_metric(self, row: Any, metric: str, with_interval: bool = True) -> str:
        """Return the value of `metric` in `row`, followed by its uncertainty."""
        uncertainty = self.format_uncertainty(row, metric, with_interval)
        return f"{self.format_number(metric, row[metric])} {uncertainty}".rstrip()

    def format_difference(self, row: Any, metric: str) -> str:
        """Return the signed difference in a row of comparisons, with any confidence interval."""
        columns = metric, f"{metric}_low", f"{metric}_high"
        value, low, high = (self.format_number(metric, row[column], "+") for column in columns)
        return f"{value} ({low} to {high})" if pd.notna(row[f"{metric}_low"]) else value

    def format_column(
        self, rows: pd.DataFrame, metric: str, with_interval: bool = True
    ) -> list[Cell]:
        """Return a cell per row, with the best marked and the interval bars on one scale.

        If `rows` has the column GROUP_COLUMN, the best of every group is marked.
        """
        cells = [
            Cell(self.format_metric(row, metric, with_interval) if pd.notna(row[metric]) else "")
            for row in rows.to_dict("records")
        ]
        scale, decimals = self._get_scale_and_decimals(metric)
        groups = rows.groupby(GROUP_COLUMN).indices if GROUP_COLUMN in rows else {}
        for indices in groups.values() or [range(len(rows))]:
            values = scale * rows[metric].iloc[list(indices)]
            mark_best([cells[index] for index in indices], values, decimals)
        if with_interval and f"{metric}_high" in rows:
            set_interval_bars(cells, rows, metric)
        return cells

    def add_condition_note(self, table: ReportTable) -> ReportTable:
        """Return `table` with the condition as its first note."""
        return replace(table, notes=[self.condition, *table.notes]) if self.condition else table

    def _get_scale_and_decimals(self, metric: str) -> tuple[int, int]:
        if "cllr" in metric:
            return 1, 3
        if metric == "eer":
            return 100, 2
        # Add decimals for a cost whose DCF × 100 cannot reach 2.
        return 100, 2 + max(0, math.ceil(math.log10(0.02 / min(self.cost.weights))))


def mark_best(cells: Sequence[Cell], values: pd.Series, decimals: int) -> None:
    """Mark the cells whose value is lowest after rounding to `decimals`, unless all are equal."""
    # Python's round() agrees with string formatting; NumPy's does not.
    rounded = pd.Series([round(float(value), decimals) for value in values])
    for cell, value in zip(cells, rounded, strict=True):
        cell.is_best = value == rounded.min() < rounded.max()


def set_interval_bars(cells: Sequence[Cell], rows: pd.DataFrame, metric: str) -> None:
    """Set `Cell.bar` from the confidence intervals in `rows`, on a common scale that includes 0."""
    points = rows[[f"{metric}_low", metric, f"{metric}_high"]].assign(zero=0.0)
    minimum = points.min(axis=None)
    value_range = points.max(axis=None) - minimum
    for cell, row_points in zip(cells, points.to_numpy(), strict=True):
        if value_range > 0 and not pd.isna(row_points).any():
            cell.bar = tuple(100 * (row_points - minimum) / value_range)


def explain_intervals(rows: pd.DataFrame, resampling_unit: str = "") -> list[str]:
    """Return the note on parentheses, or nothing if no row has a confidence interval."""
    if "eer_low" not in rows or rows["eer_low"].isna().all():
        return []
    method = f" from a bootstrap over {resampling_unit}" if resampling_unit else ""
    return [f"Parentheses give 95% confidence intervals{method}."]


def format_conditions(texts: Mapping[str, str]) -> str:
    """Return a sentence that states the condition `texts` by run name, once if all are equal."""
    if len(distinct := set(texts.values())) == 1:
        return f"Condition: {text}." if (text := distinct.pop()) else ""
    runs_by_text: dict[str, list[str]] = {}
    for run, text in texts.items():
        runs_by_text.setdefault(text or "unchanged", []).append(run)
    groups = (f"{', '.join(runs)} ({text})" for text, runs in runs_by_text.items())
    return f"Conditions: {'; '.join(groups)}."


def format_speaker_counts(trials: EvaluationTrials) -> str:
    """Return the number of distinct speakers in every set, such as `40 in dev, 33 in eval`."""
    return ", ".join(
        f"{len(np.union1d(*(codes[mask] for codes in trials.speakers))):,} in {name}"
        for name, mask in trials.set_masks.items()
    )


def format_norm_label(norm: str) -> str:
    return "no norm" if norm == "none" else f"{norm.upper()}-norm"


def get_condition_text(results: pd.DataFrame) -> str:
    """Return the `condition_text` of one experiment's results, or ''."""
    return results["condition_text"].iloc[0] if "condition_text" in results else ""
