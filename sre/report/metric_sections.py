"""The report sections of systems that were evaluated on one trial list."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from sre.evaluation.metric_tables import MetricTables
from sre.evaluation.mixed_bands import has_mixed_scales, select_ranking_scores
from sre.report import det_plots, plots, result_tables
from sre.report.builder import ReportBuilder
from sre.report.formatting import MAX_CURVES, ResultFormatter, format_norm_label
from sre.report.page import MAX_EXPANDED_ROWS, Section
from sre.report.selection import SystemNorm, select_best_row, select_system_rows
from sre.report.summary import ResultSummary, format_band_line, summarise_results
from sre.report.tables import ReportTable, make_slug
from sre.report.trend_plots import build_trend_plot
from sre.scores.calibrated import CalibratedScores, format_system_label
from sre.scores.calibration import NO_SPEECH_SCORE
from sre.scores.metrics import DEFAULT_COST, Detection
from sre.scores.norms import NORMS
from sre.utils.arrays import Array

MAX_PLOTTED_VALUES = 30  # distinct values of a breakdown column


class MetricSections:
    """The summary, tables and plots of `metrics`. `notes` are shown under the results tables.

    `origins` maps a system to its experiment and its display name there. If one DET panel cannot
    hold all systems, every experiment gets a panel, and equal names get the same colour.
    """

    def __init__(
        self,
        metrics: MetricTables,
        formatter: ResultFormatter,
        notes: Sequence[str],
        origins: Mapping[str, tuple[str, str]] | None = None,
    ) -> None:
        self.metrics = metrics
        self.formatter = formatter
        self.notes = notes
        self.trials = metrics.trials
        self.results = metrics.frames["results"]
        self.last_set = list(self.trials.set_masks)[-1]
        self.systems = {(system.system, system.norm): system for system in metrics.systems}
        self.plotted_keys = formatter.select_plotted_systems(self.results)
        best_row = select_best_row(self.results)
        self.best_system = self.systems[best_row["system"], best_row["norm"]]
        self.best_label = formatter.format_label(best_row["system"], best_row["norm"])
        self.origins = {name: ("", formatter.get_display_name(name)) for name, _ in self.systems}
        if origins and len(self.plotted_keys) > MAX_CURVES and not formatter.options.curves:
            self.origins |= origins
            # A system has the same norm in every panel.
            names = [self.origins[system][1] for system in self.results["system"]]
            shared_keys = formatter.select_plotted_systems(self.results.assign(system=names))
            self.plotted_keys = [
                key for key in self.systems if (self.origins[key[0]][1], key[1]) in shared_keys
            ]

    @cached_property
    def summary(self) -> ResultSummary:
        comparisons = self.metrics.frames["comparisons"]
        summary = summarise_results(self.results, comparisons, self.formatter)
        band_rows = self.metrics.compute_band_results(self.best_system)
        summary.band_lines = [format_band_line(row, self.formatter) for row in band_rows]
        return summary

    @cached_property
    def tables(self) -> dict[str, list[ReportTable]]:
        """The tables by the name of the data frame that they show."""
        formatter = self.formatter
        frames = self.metrics.frames
        tables: dict[str, list[ReportTable]] = {name: [] for name in frames}
        tables["results"] = result_tables.build_results_tables(self.results, formatter)
        if len(costs := frames["costs"]) > len(self.results) or formatter.cost != DEFAULT_COST:
            notes = self.metrics.cost_notes
            tables["costs"] = [result_tables.build_costs_table(costs, formatter, notes)]
        if len(pairs := frames["comparisons"]):
            table = result_tables.build_differences_from_best_table(self.results, pairs, formatter)
            tables["comparisons"] = [table]
        if len(breakdown := frames["breakdown"]):
            tables["breakdown"] = result_tables.build_breakdown_tables(breakdown, formatter)
        return tables

    def add_to_report(
        self,
        builder: ReportBuilder,
        extra_tables: Sequence[ReportTable],
        model_speakers: Array | None = None,
    ) -> None:
        """Add the summary and all sections to `builder`. `extra_tables` follow the results.

        `model_speakers` holds the speaker name of every trial's model, if known.
        """
        tables = self.tables
        builder.summary = self.summary
        for set_name in self.trials.set_masks:
            plot = self._build_det_plot(plots.arrange_panels(self._build_det_panels(set_name)))
            image = builder.add_figure(f"figures/det-{make_slug(set_name)}", plot)
        builder.summary_images["DET curves"] = image
        for section in [
            Section("Results", tables=[*self._list_main_tables(), *extra_tables]),
            Section("Statistical significance", tables=tables["comparisons"]),
            Section("Calibration", images=self._add_calibration_figures(builder)),
            Section(
                "By condition",
                images=self._add_breakdown_figures(builder),
                tables=tables["breakdown"],
            ),
            Section("All DET curves", images=self._add_det_grid(builder), is_collapsed=True),
            self._build_errors_section(model_speakers),
        ]:
            builder.add_section(section)
        builder.add_document_tables(
            *(replace(table, notes=self.notes) for table in tables["results"]),
            *tables["costs"],
            *tables["comparisons"],
            *tables["breakdown"],
            *extra_tables,
        )

    def _list_main_tables(self) -> list[ReportTable]:
        *tables, last = self.tables["results"]
        tables += [replace(last, notes=self.notes), *self.tables["costs"]]
        if len(self.plotted_keys) <= MAX_EXPANDED_ROWS < len(self.metrics.systems):
            # The full tables are initially collapsed, so a short one precedes them.
            rows = select_system_rows(self._get_set_results(self.last_set), self.plotted_keys)
            [table] = result_tables.build_results_tables(rows, self.formatter)
            table.title = f"The plotted systems on {self._format_set_label(self.last_set)}"
            tables.insert(0, table)
        return tables

    def _build_errors_section(self, model_speakers: Array | None) -> Section:
        trials = self.trials.table
        best = self.best_system, self.best_label
        tables = []
        if "model" in trials:
            tables.append(result_tables.build_worst_trials_table(trials, *best))
        if model_speakers is not None:
            tables.append(result_tables.build_worst_speakers_table(trials, model_speakers, *best))
        return Section("Worst trials and speakers", tables=tables, is_collapsed=True)

    def _get_set_results(self, set_name: str) -> pd.DataFrame:
        return self.results[self.results["set"] == set_name]

    def _format_set_label(self, set_name: str) -> str:
        return self.formatter.format_set_label(self._get_set_results(set_name).iloc[0])

    def _build_detection(self, system: CalibratedScores, trial_mask: Array) -> Detection:
        scores = select_ranking_scores(system, trial_mask)
        return Detection.of(scores, self.trials.is_target[trial_mask])

    def _build_det_plot(self, rows: Sequence[Sequence[det_plots.DetPanel]]) -> plots.Plot:
        return det_plots.build_det_plot(rows, self.formatter.cost, self.formatter.condition)

    def _format_curve_label(self, key: SystemNorm) -> str:
        return format_system_label(self.origins[key[0]][1], key[1])

    def _build_det_panels(self, set_name: str, by_norm: bool = False) -> list[det_plots.DetPanel]:
        """Return panels of the plotted systems, or with `by_norm`, of all systems by norm."""
        panels: dict[str, dict[str, Detection]] = {}
        for key in self.systems if by_norm else self.plotted_keys:
            origin, name = self.origins[key[0]]
            norm_label = format_norm_label(key[1]) if by_norm else ""
            parts = self._format_set_label(set_name), origin, norm_label
            curves = panels.setdefault(": ".join(filter(None, parts)), {})
            detection = self._build_detection(self.systems[key], self.trials.set_masks[set_name])
            curves[name if by_norm else self._format_curve_label(key)] = detection
        return list(panels.items())

    def _add_det_grid(self, builder: ReportBuilder) -> dict[str, bytes]:
        """Add det.png: a row per set, and a column per norm if there are too many curves."""
        by_norm = len(self.plotted_keys) < len(self.systems) and not self.formatter.options.curves
        if not by_norm and len(self.trials.set_masks) == 1:
            builder.copy_figure(f"figures/det-{make_slug(self.last_set)}", "det")
            return {}
        rows: list[Sequence[det_plots.DetPanel]] = []
        for set_name in self.trials.set_masks:
            panels = self._build_det_panels(set_name, by_norm)
            rows += [panels] if len(panels) <= len(NORMS) else plots.arrange_panels(panels)
        return {"DET curves of every set": builder.add_figure("det", self._build_det_plot(rows))}

    def _add_calibration_figures(self, builder: ReportBuilder) -> dict[str, bytes]:
        """Add the plots of the last set, and return their PNG data by description."""
        condition = self.formatter.condition
        set_mask = self.trials.set_masks[self.last_set]
        title = self._format_set_label(self.last_set)
        slug = make_slug(self.last_set)
        best = self.best_system
        origin = self.origins[best.system][0]
        llrs = {
            self.formatter.format_label(*key): Detection.of(
                self.systems[key].llrs[set_mask], self.trials.is_target[set_mask]
            )
            for key in self.plotted_keys
            if self.origins[key[0]][0] == origin
        }
        bayes = det_plots.build_bayes_plot(title, llrs, self.formatter.cost, condition)
        tippett = det_plots.build_tippett_plot(title, llrs, condition)
        images = {
            "Normalised Bayes error": builder.add_figure(f"figures/bayes-{slug}", bayes),
            "Tippett plot": builder.add_figure(f"figures/tippett-{slug}", tippett),
        }
        speech_mask = set_mask & (best.scores != NO_SPEECH_SCORE)
        if self.trials.table["target"][speech_mask].nunique() == 2:
            threshold = best.threshold
            if has_mixed_scales(best, speech_mask):  # the plot shows LLRs
                threshold = best.calibration.weights[0] * threshold + best.calibration.offset
            detection = self._build_detection(best, speech_mask)
            plot = det_plots.build_distributions_plot(
                f"{title}: {self.best_label}", detection, threshold, condition
            )
            images["Score distributions"] = builder.add_figure(f"figures/scores-{slug}", plot)
        return images

    def _add_breakdown_figures(self, builder: ReportBuilder) -> dict[str, bytes]:
        images = {}
        breakdown = self.metrics.frames["breakdown"]
        caption = ["Lines are 95% confidence intervals.", self.formatter.condition]
        for column, rows in breakdown.groupby("column", sort=False) if len(breakdown) else ():
            if rows["value"].nunique() > MAX_PLOTTED_VALUES:
                continue
            rows = pd.concat(
                select_system_rows(rows, [key]).assign(curve=self.formatter.format_label(*key))
                for key in self.plotted_keys
            )
            frames = {
                f"{self._format_set_label(set_name)}, by {column}": set_rows
                for set_name, set_rows in rows.groupby("set", sort=False)
            }
            values = {value: value for value in rows["value"]}
            plot = build_trend_plot(column, values, frames, caption)
            image = builder.add_figure(f"figures/by-{make_slug(column)}", plot)
            images[f"Results by {column}"] = image
        return images
