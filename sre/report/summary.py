"""A report's summary: the best system, its metrics, and the significance of its improvement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sre.report.formatting import METRIC_HEADINGS, ResultFormatter, explain_intervals
from sre.report.result_tables import is_significant
from sre.report.selection import (
    PAIRED_METRICS,
    is_same_system,
    resolve_system_name,
    select_baseline_comparisons,
    select_best_norms,
    select_best_row,
    select_system_rows,
)

SUMMARY_HEADINGS = {
    metric: METRIC_HEADINGS[metric] for metric in (*PAIRED_METRICS, "act_dcf", "calibrated_cllr")
}


@dataclass
class ResultSummary:
    headline: str
    set_description: str  # of the set that `metrics` are from
    metrics: dict[str, tuple[str, str]]  # (value, uncertainty) by heading
    condition: str  # only for the page; in text output, the tables state it
    baseline_description: str = ""
    significance_lines: Sequence[str] = ()  # one per metric, relative to the baseline
    band_lines: Sequence[str] = ()  # the best system's metrics by band, if there are two
    better_system_lines: Sequence[str] = ()  # if the last set contradicts the selection
    effect_description: str = ""
    effect_lines: Sequence[str] = ()  # in a sweep, the effect of the swept keys on each system
    interval_notes: Sequence[str] = ()  # follow the lines where no table explains the intervals
    note: str = ""  # only for the page

    def format_lines(self) -> list[str]:
        """Return the summary as lines of plain text."""
        metrics = (" ".join([name, *parts]).rstrip() for name, parts in self.metrics.items())
        lines = [self.headline, f"{self.set_description}: {', '.join(metrics)}."]
        if self.baseline_description:
            lines += [self.baseline_description, *self.significance_lines]
        lines += [*self.better_system_lines, *self.band_lines]
        if self.effect_lines:
            lines += [self.effect_description, *self.effect_lines]
        return lines


def summarise_results(
    results: pd.DataFrame,
    comparisons: pd.DataFrame,
    formatter: ResultFormatter,
    baseline: pd.Series | None = None,
) -> ResultSummary:
    """Select the best system on the first set, and summarise its results on the last set.

    `baseline` is a row of `results`; by default report.baseline, or the first system's best norm.
    """
    best = select_best_row(results)
    final = _get_last_set_row(results, best)
    is_only_system = (results["set"] == best["set"]).sum() == 1
    headline = f"{_format_label(best, formatter)} is best on {best['set']}"
    if is_only_system:
        headline = f"Evaluated system: {_format_label(best, formatter)}"
    elif best["role"] == "development":
        headline += ", the development set"
    set_description = _describe_set(best, final, is_only_system, formatter)
    metrics = {
        heading: (formatter.format_number(m, final[m]), formatter.format_uncertainty(final, m))
        for m, heading in SUMMARY_HEADINGS.items()
    }
    summary = ResultSummary(f"{headline}.", set_description, metrics, formatter.condition)
    # Over seeds, a metric has a standard deviation, and only a difference has an interval.
    has_std = pd.notna(final.get("eer_std"))
    summary.interval_notes = explain_intervals(comparisons if has_std else final.to_frame().T)
    summary.note = " ".join([f"DCF: {formatter.cost}.", *summary.interval_notes])
    if is_only_system or comparisons.empty:
        return summary
    summary.note += (
        " A difference is statistically significant if its paired interval excludes 0, with no "
        "correction for multiple comparisons."
    )
    summary.better_system_lines = _describe_better_systems(comparisons, final, formatter)
    role = ""
    if baseline is None:
        baseline, role = _select_baseline(results, best, formatter)
    differences = select_baseline_comparisons(comparisons, baseline)
    is_final = is_same_system(differences, best) & (differences["set"] == final["set"])
    for difference in differences[is_final].to_dict("records"):
        summary.baseline_description = (
            f"Difference from {role}{_format_label(baseline, formatter)} (a negative value favours "
            f"{_format_label(best, formatter)}):"
        )
        summary.significance_lines = [
            _format_significance(difference, _get_last_set_row(results, baseline), m, formatter)
            for m in PAIRED_METRICS
        ]
    return summary


def format_band_line(row: Any, formatter: ResultFormatter) -> str:
    """Return a row of `MetricTables.compute_band_results` as a sentence."""
    metrics = (f"{METRIC_HEADINGS[m]} {formatter.format_metric(row, m)}" for m in PAIRED_METRICS)
    return f"{row['band'].capitalize()} trials of {row['set']}: {', '.join(metrics)}."


def _describe_set(
    best: pd.Series, final: pd.Series, is_only_system: bool, formatter: ResultFormatter
) -> str:
    """Describe the set of the row `final`, given the row `best` that selected its system."""
    description = f"Set {final['set']}"
    if corpus := formatter.options.corpus or final["corpus"]:
        description += f" of {corpus}"
    if final["set"] == best["set"]:
        return description if is_only_system else f"{description}, also used for system selection"
    # The training speakers of `model=` are unknown, so the set is not known to be held out.
    # Only a development set is checked for speakers that it shares with the other sets.
    may_overlap = final.reindex(["overlap", "pretrained"]).eq(True).any()
    is_held_out = best["role"] == "development" and not may_overlap
    return f"{description}, held out" if is_held_out else description


def _describe_better_systems(
    comparisons: pd.DataFrame, selected: pd.Series, formatter: ResultFormatter
) -> list[str]:
    """Return a line per metric in which another system is significantly better than `selected`."""
    differences = select_baseline_comparisons(comparisons, selected)
    differences = differences[differences["set"] == selected["set"]]
    lines = []
    for metric in PAIRED_METRICS:
        better = differences[differences[f"{metric}_high"] < 0].sort_values(metric, kind="stable")
        if len(better):
            row = better.iloc[0]
            others = f" This also holds for {len(better) - 1} more." if len(better) > 1 else ""
            lines.append(
                f"On {row['set']}, {_format_label(row, formatter)} is significantly better than "
                f"the selected system: {METRIC_HEADINGS[metric]} "
                f"{formatter.format_difference(row, metric)}.{others}"
            )
    return lines


def _select_baseline(
    results: pd.DataFrame, best: pd.Series, formatter: ResultFormatter
) -> tuple[pd.Series, str]:
    """Return the baseline's row and its role; the next best system's if the baseline is `best`."""
    keys = resolve_system_name(formatter.options.baseline or "", results)
    if not keys and results["system"].nunique() > 1:
        keys = select_best_norms(results)
    candidates = select_system_rows(results, keys[:1]) if keys else results
    if not is_same_system(candidates, best).iloc[0]:
        return candidates.iloc[0], "the baseline, "
    return select_best_row(results[~is_same_system(results, best)]), "the next best, "


def _format_significance(
    difference: Any, baseline: pd.Series, metric: str, formatter: ResultFormatter
) -> str:
    value = difference[metric]
    text = formatter.format_difference(difference, metric)
    if abs(value) < 1e-12:
        return f"{METRIC_HEADINGS[metric]}: {text}, no difference."
    change = "lower" if value < 0 else "higher"
    if baseline[metric]:
        change = f"{abs(value) / baseline[metric]:.0%} {change}"
    if pd.isna(difference[f"{metric}_low"]):
        conclusion = "Too few speakers for a significance test."
    elif is_significant(difference, metric):
        conclusion = f"Significantly {'better' if value < 0 else 'worse'}."
    else:
        conclusion = "Not statistically significant."
    return f"{METRIC_HEADINGS[metric]}: {text}, {change}. {conclusion}"


def _get_last_set_row(results: pd.DataFrame, row: pd.Series) -> pd.Series:
    return results[is_same_system(results, row)].iloc[-1]


def _format_label(row: pd.Series, formatter: ResultFormatter) -> str:
    return formatter.format_label(row["system"], row["norm"], row.get("run", ""))
