"""The report sections of a sweep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from sre.report import plots
from sre.report.builder import ReportBuilder
from sre.report.det_plots import build_det_plot
from sre.report.formatting import METRIC_HEADINGS, METRIC_NAMES, ResultFormatter, format_norm_label
from sre.report.multirun.sweep_tables import SweepTables
from sre.report.page import Section
from sre.report.result_tables import build_results_tables
from sre.report.selection import (
    PAIRED_METRICS,
    SystemNorm,
    select_best_row,
    select_system_rows,
)
from sre.report.summary import ResultSummary, summarise_results
from sre.report.tables import ReportTable, make_slug
from sre.report.trend_plots import build_trend_plot
from sre.scores.metrics import Detection

MAX_PANEL_ROWS = 24
MAX_DET_PANELS = 12

# Returns the scores of some systems on the last set of one setting.
DetectionReader = Callable[[str, Sequence[SystemNorm]], Mapping[SystemNorm, Detection]]


@dataclass
class SweepSections:
    """A setting is one combination of the swept values, excluding the seed."""

    runs: pd.DataFrame  # the results of all runs
    settings: pd.DataFrame  # the results averaged over seeds; `run` holds the setting's label
    comparisons: pd.DataFrame  # of the settings
    swept_values: Mapping[str, Mapping[str, Any]]  # {key: {text: value}}
    value_texts: Mapping[str, Mapping[str, str]]  # {setting label: {key: text}}
    formatter: ResultFormatter
    notes: Sequence[str]
    caption: Sequence[str]
    is_comparable: bool  # whether all settings share their trials, cost and condition

    def __post_init__(self) -> None:
        self.has_seeds = "seeds" in self.settings
        swept_texts = {
            setting: {key: texts[key] for key in self.swept_values}
            for setting, texts in self.value_texts.items()
        }
        self.tables = SweepTables(
            self.settings, self.comparisons, swept_texts, self.formatter, self.is_comparable
        )

    @cached_property
    def summary(self) -> ResultSummary | None:
        if not self.is_comparable:
            return None
        best = select_best_row(self.settings)
        others = select_system_rows(self.settings, [(best["system"], best["norm"])])
        others = others[others["set"] == best["set"]]
        metrics = list(PAIRED_METRICS)
        others = others[(others[metrics] != best[metrics].tolist()).any(axis=1)]
        baseline = others.iloc[0] if len(others) and not self.formatter.options.baseline else None
        summary = summarise_results(self.settings, self.comparisons, self.formatter, baseline)
        if self.swept_values:
            last_set = self.settings["set"].iloc[-1]
            summary.effect_description = (
                f"Largest statistically significant effect of {', '.join(self.swept_values)} on "
                f"{last_set}, for each system:"
            )
            summary.effect_lines = self.tables.describe_effects(last_set)
        return summary

    @cached_property
    def compact_tables(self) -> list[ReportTable]:
        """A table per set, with a row per setting, or per system if only seeds were swept."""
        if self.swept_values:
            return self.tables.build_grid_tables("summary", METRIC_NAMES, with_interval=False)
        return self.tables.build_system_tables()

    def add_to_report(self, builder: ReportBuilder, read_detections: DetectionReader) -> None:
        """Add the summary and all sections to `builder`."""
        builder.summary = self.summary
        det_images = self._add_det_figure(builder, read_detections) if self.swept_values else {}
        images, development_images = self._add_trend_figures(builder)
        intervals = []
        if self.swept_values and not self.has_seeds:
            headings = {metric: METRIC_HEADINGS[metric] for metric in PAIRED_METRICS}
            intervals = self.tables.build_grid_tables("intervals", headings, with_interval=True)
        by_setting = self.tables.build_setting_differences()
        by_system = self.tables.build_system_differences()
        results = build_results_tables(self.runs, self.formatter)
        results = [replace(table, notes=self.notes) for table in results]
        for section in [
            Section("Metrics over the sweep", images=images),
            Section("Results", tables=[*self.compact_tables, *intervals]),
            Section("Differences between systems", tables=by_system),
            Section("Differences between settings", tables=by_setting),
            Section("DET curves", images=det_images),
            Section("Metrics on the development set", images=development_images, is_collapsed=True),
            Section("Results of every run", tables=results, is_collapsed=True),
        ]:
            builder.add_section(section)
        builder.add_document_tables(
            *self.compact_tables, *intervals, *by_system, *by_setting, *results
        )

    def _add_det_figure(
        self, builder: ReportBuilder, read_detections: DetectionReader
    ) -> dict[str, bytes]:
        """Add a DET panel per setting, with one colour per system."""
        formatter = self.formatter
        keys = formatter.select_plotted_systems(self.settings)
        last_rows = self.settings.drop_duplicates("run", keep="last")
        panels = []
        for row in last_rows[:MAX_DET_PANELS].to_dict("records"):
            if detections := read_detections(row["run"], keys):
                curves = {formatter.format_label(*k): detections[k] for k in detections}
                panels.append((f"{row['set']}: {row['run']}", curves))
        if not panels:
            return {}
        plot = build_det_plot(plots.arrange_panels(panels), formatter.cost, formatter.condition)
        plot.caption = list(plot.caption)
        if self.has_seeds:
            plot.caption.append("The curves are from the first seed.")
        if self.settings["cost"].nunique() > 1:
            plot.caption.append("All panels mark minDCF at the cost above.")
        if len(last_rows) > MAX_DET_PANELS:
            plot.caption.append(f"Only the first {MAX_DET_PANELS} settings are shown.")
        return {"DET curves of each setting": builder.add_figure("det", plot)}

    def _add_trend_figures(self, builder: ReportBuilder) -> tuple[dict, dict]:
        """Return `summary`, and the development set's own figure if every norm has a row."""
        rows = select_system_rows(self.settings, self.tables.keys)
        is_development = rows["role"] == "development"
        if not self.tables.by_norm or not is_development.any() or is_development.all():
            image = builder.add_figure("summary", self._build_plot(rows))
            return {"Metrics on every set": image}, {}
        stem = f"summary-{make_slug(rows['set'][is_development].iloc[0])}"
        development = builder.add_figure(stem, self._build_plot(rows[is_development]))
        validation = builder.add_figure("summary", self._build_plot(rows[~is_development]))
        return {"Metrics on the validation set": validation}, {"Development set": development}

    def _build_plot(self, rows: pd.DataFrame) -> plots.Plot:
        """Plot over the first swept key, with a curve per system or per value of the other keys."""
        formatter = self.formatter
        parts = [select_system_rows(rows, [key]) for key in self.tables.keys]
        frame = pd.concat(parts, ignore_index=True)
        frame["label"] = formatter.format_labels(frame)
        frame["title"] = [formatter.format_set_label(row) for row in frame.to_dict("records")]
        if self.swept_values:
            axis_key, *curve_keys = self.swept_values
            values = self.swept_values[axis_key]
            run_texts = [self.value_texts[run] for run in frame["run"]]
            frame["value"] = [texts[axis_key] for texts in run_texts]
            frame["curve"] = frame["label"]
            if axis_key == "corpus":
                frame["title"] = frame["role"] + " set"
            if curve_keys:
                frame["title"] += ": " + frame["label"]
                frame["curve"] = [
                    " ".join(f"{key}={texts[key]}" for key in curve_keys) for texts in run_texts
                ]
            elif self.tables.by_norm:
                frame["title"] += ": " + frame["norm"].map(format_norm_label)
                frame["curve"] = frame["system"].map(formatter.get_display_name)
        else:
            axis_key = "system"
            values = {label: label for label in frame["label"]}
            frame["value"] = frame["label"]
            frame["curve"] = "mean" if self.has_seeds else "measured"
        frames = dict(list(frame.groupby("title", sort=False))[:MAX_PANEL_ROWS])
        bars = "one standard deviation over seeds" if self.has_seeds else "95% confidence intervals"
        caption = [f"Thin lines are {bars}.", *self.caption, formatter.condition]
        if frame["title"].nunique() > len(frames):
            caption.append("More rows are omitted. Select systems with report.curves.")
        return build_trend_plot(axis_key, values, frames, caption)
