"""The tables of a sweep: systems by settings, and paired differences along either dimension."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from sre.report.formatting import (
    GROUP_COLUMN,
    MAX_CURVES,
    METRIC_HEADINGS,
    ResultFormatter,
    explain_intervals,
)
from sre.report.result_tables import build_differences_table
from sre.report.selection import (
    PAIRED_METRICS,
    add_reversed_comparisons,
    list_system_norms,
    resolve_system_name,
    select_baseline_comparisons,
    select_best_row,
    select_system_rows,
)
from sre.report.tables import GroupedHeading, ReportTable

MAX_PAIRED_SETTINGS = 6  # with more, a table holds only the differences from the best
MAX_PAIRED_SYSTEMS = 3  # with more, a table holds only the differences from the baseline


@dataclass
class SweepTables:
    """The fields are those of SweepSections. `swept_texts` is {setting label: {key: text}}."""

    settings: pd.DataFrame
    comparisons: pd.DataFrame
    swept_texts: Mapping[str, Mapping[str, str]]
    formatter: ResultFormatter
    is_comparable: bool

    def __post_init__(self) -> None:
        self.is_swept = any(self.swept_texts.values())
        self.has_seeds = "seeds" in self.settings
        # The effect of a key may depend on the norm, so only report.curves omits any.
        has_all_norms = self.is_swept and not self.formatter.options.curves
        self.keys = self.formatter.select_plotted_systems(self.settings)
        if has_all_norms:
            self.keys = list_system_norms(self.settings)
        norm_count = len({norm for _, norm in self.keys})
        # Whether every norm has its own rows in tables and its own panels in plots.
        self.by_norm = has_all_norms and len(self.keys) > MAX_CURVES and norm_count > 1

    def build_system_tables(self) -> list[ReportTable]:
        """Return a table per set, with a row per system."""
        tables = []
        for _, rows in self.settings.groupby(["corpus", "set"], sort=False):
            labels = {"system": self.formatter.format_labels(rows)}
            values = {h: self.formatter.format_column(rows, m) for m, h in METRIC_HEADINGS.items()}
            tables.append(self._build_set_table("summary", rows, labels, values, []))
        return tables

    def build_grid_tables(
        self, name: str, headings: Mapping[str, str], with_interval: bool
    ) -> list[ReportTable]:
        """Return a table per set, with a row per setting and a group of columns per system."""
        tables = []
        plotted = select_system_rows(self.settings, self.keys)
        for _, rows in plotted.groupby(["corpus", "set"], sort=False):
            norms = list(rows["norm"]) if self.by_norm else [""] * len(rows)
            row_keys = list(zip(norms, rows["run"], strict=True))
            grid_rows = sorted(dict.fromkeys(row_keys), key=lambda key: norms.index(key[0]))
            systems = self.formatter.format_labels(
                rows.assign(norm="none") if self.by_norm else rows
            )
            groups = systems if self.is_comparable else rows[GROUP_COLUMN]
            grouped = rows.assign(**{GROUP_COLUMN: list(map(str, zip(norms, groups, strict=True)))})
            cells = {}
            for metric in headings:
                column = self.formatter.format_column(grouped, metric, with_interval)
                for row_key, system, cell in zip(row_keys, systems, column, strict=True):
                    cell.bar = None
                    cells[row_key, system, metric] = cell
            labels = {"norm": [norm for norm, _ in grid_rows]} if self.by_norm else {}
            for key in self.swept_texts[rows["run"].iloc[0]]:
                labels[key] = [self.swept_texts[setting][key] for _, setting in grid_rows]
            values: dict[str, Sequence[str]] = {
                GroupedHeading(system, heading): [
                    cells.get((row_key, system, metric), "") for row_key in grid_rows
                ]
                for system in dict.fromkeys(systems)
                for metric, heading in headings.items()
            }
            notes = explain_intervals(rows) if with_interval else []
            tables.append(self._build_set_table(name, rows, labels, values, notes))
        return tables

    def build_setting_differences(self) -> list[ReportTable]:
        """Return a table per set that compares the settings of every system that they affect."""
        pairs = self._select_setting_pairs()
        if len(pairs) and len(self.swept_texts) > MAX_PAIRED_SETTINGS:
            pairs = pd.concat(
                select_baseline_comparisons(
                    pairs, select_best_row(select_system_rows(self.settings, [key]))
                )
                for key in list_system_norms(pairs)
            )
        tables = []
        for set_name, rows in pairs.groupby("set", sort=False):
            rows = rows.sort_values(["system", "norm"], kind="stable")
            labels = {
                "system": self.formatter.format_labels(rows),
                "setting": rows["run"],
                "baseline": rows["baseline_run"],
            }
            tables.append(self._build_differences("setting", "differences", set_name, labels, rows))
        return tables

    def build_system_differences(self) -> list[ReportTable]:
        """Return a table per set that compares the systems within every setting."""
        formatter = self.formatter
        keys = self.keys if self.is_swept else list_system_norms(self.settings)
        pairs = self.comparisons[self.comparisons["run"] == self.comparisons["baseline_run"]]
        chosen = resolve_system_name(formatter.options.baseline or "", self.settings)
        baselines = keys
        if not self.is_swept:
            best = select_best_row(self.settings)
            baselines = chosen or [(best["system"], best["norm"])]
        elif self.by_norm:
            pairs = pairs[pairs["norm"] == pairs["baseline_norm"]]
            if chosen or len({system for system, _ in keys}) > MAX_PAIRED_SYSTEMS:
                baselines = [key for key in keys if key[0] == (chosen or keys)[0][0]]
        elif chosen or len(keys) > MAX_PAIRED_SYSTEMS:
            baselines = chosen or keys[:1]
        if baselines != keys:
            pairs = add_reversed_comparisons(pairs)
        is_baseline = pd.MultiIndex.from_frame(pairs[["baseline", "baseline_norm"]]).isin(baselines)
        tables = []
        for set_name, rows in select_system_rows(pairs[is_baseline], keys).groupby(
            "set", sort=False
        ):
            labels = {"setting": rows["run"]} if self.is_swept else {}
            labels["system"] = formatter.format_labels(rows)
            labels["baseline"] = list(
                map(formatter.format_label, rows["baseline"], rows["baseline_norm"])
            )
            name = "system-differences" if self.is_swept else "differences"
            tables.append(self._build_differences("system", name, set_name, labels, rows))
        return tables

    def describe_effects(self, set_name: str) -> list[str]:
        """Return a line per system with its largest significant difference between settings."""
        pairs = add_reversed_comparisons(self._select_setting_pairs())
        pairs = pairs[pairs["set"] == set_name]
        lines = []
        insignificant_labels = []
        for key in (key for key in self.keys if key in list_system_norms(pairs)):
            rows = select_system_rows(pairs, [key])
            label = self.formatter.format_label(*key)
            for metric in PAIRED_METRICS:
                if len(gains := rows[rows[f"{metric}_high"] < 0]):
                    row = gains.sort_values(metric, kind="stable").iloc[0]
                    difference = self.formatter.format_difference(row, metric)
                    pair = f"{row['run']} is better than {row['baseline_run']}"
                    lines.append(f"{label}: {pair}, {METRIC_HEADINGS[metric]} {difference}.")
                    break
            else:
                insignificant_labels.append(label)
        if insignificant_labels:
            lines.append(f"No significant effect: {'; '.join(insignificant_labels)}.")
        return lines

    def _select_setting_pairs(self) -> pd.DataFrame:
        """Return the pairs of one system's settings, unless they all have the same results."""
        pairs = select_system_rows(self.comparisons, self.keys)
        pairs = pairs[pairs["system"] == pairs["baseline"]]
        pairs = pairs[pairs["norm"] == pairs["baseline_norm"]]
        has_difference = (pairs[list(PAIRED_METRICS)].abs() > 1e-12).any(axis=1)
        return select_system_rows(pairs, list_system_norms(pairs[has_difference]))

    def _build_set_table(
        self,
        name: str,
        rows: pd.DataFrame,
        labels: Mapping[str, Sequence[str]],
        values: Mapping[str, Sequence[str]],
        notes: Sequence[str],
    ) -> ReportTable:
        costs = "; ".join(rows["cost"].unique())
        notes = [f"DCF values are × 100 ({costs}), and the EER is in per cent.", *notes]
        if self.has_seeds:
            counts = " or ".join(map(str, sorted(set(self.settings["seeds"]))))
            notes.append(f"Mean ± standard deviation over {counts} seeds.")
        bold_note = ""
        if self.is_swept:
            best = "setting of each system" if self.is_comparable else "result of each condition"
            bold_note = f"Bold marks the best {best}{' and norm' if self.by_norm else ''}."
        first = rows.iloc[0]
        title = self.formatter.format_set_title(first)
        if name == "intervals":
            title += ", with confidence intervals"
        name = f"{name}-{first['set']}"
        return ReportTable.from_columns(
            title, labels, values, name=name, notes=notes, bold_note=bold_note
        )

    def _build_differences(
        self,
        subject: str,
        name: str,
        set_name: str,
        labels: Mapping[str, Sequence[str]],
        rows: pd.DataFrame,
    ) -> ReportTable:
        title = f"Paired differences between {subject}s on {set_name}"
        table = build_differences_table(title, labels, rows, self.formatter, subject)
        table.name = f"{name}-{set_name}"
        table.notes = list(table.notes)
        if subject == "setting":
            table.notes.append("Systems whose results do not depend on the setting are omitted.")
        if self.has_seeds:
            table.notes.append("These are differences of means; the seeds are also resampled.")
        return table
