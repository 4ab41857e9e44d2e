"""An experiment's report: its warnings, and the sections on training, data and the run."""

from typing import Any

import pandas as pd

from sre.cache.stage import DEVICE_STAGES
from sre.data.protocol import SELF_TRIALS
from sre.data.recording import group_by_speaker
from sre.errors import format_examples
from sre.experiment.storage.provenance import collect_versions
from sre.pipeline.plan import Plan
from sre.pipeline.run_log import RunLog
from sre.pipeline.stages.evaluate import ExperimentEvaluation
from sre.pipeline.stages.features import FeatureStep
from sre.pipeline.stages.subspace import TrainingStep
from sre.report.builder import ReportBuilder
from sre.report.det_plots import build_convergence_plot
from sre.report.formatting import (
    ResultFormatter,
    explain_intervals,
    format_speaker_counts,
)
from sre.report.metric_sections import MetricSections
from sre.report.page import Section
from sre.report.provenance import format_title
from sre.report.result_tables import build_fusion_tables
from sre.report.tables import ReportTable, format_csv
from sre.scores.calibration import NO_SPEECH_SCORE


class ExperimentReporter:
    def __init__(self, plan: Plan, evaluation: ExperimentEvaluation, run_log: RunLog) -> None:
        self.plan = plan
        self.evaluation = evaluation
        self.run_log = run_log
        self.warnings = self._collect_warnings()
        self.notes = [
            f"DCF is raw, not normalised ({evaluation.cost}).",
            *explain_intervals(evaluation.metrics.frames["results"], "speakers"),
            "actDCF uses the Bayes threshold, and carried DCF uses the development threshold. That "
            "threshold and the calibration, which Cllr also uses, come from "
            f"{evaluation.threshold_source}.",
        ]
        self.speaker_counts = self._format_speaker_counts()
        self.formatter = ResultFormatter.from_settings(
            plan.settings, plan.experiment.condition_text
        )
        self.metric_sections = MetricSections(evaluation.metrics, self.formatter, self.notes)

    def render_files(
        self, name: str, config_yaml: str, systems: dict[str, Any], draws_figures: bool = True
    ) -> dict[str, str | bytes]:
        """Return the report's files by relative path. `systems` is the manifest's entry."""
        builder = ReportBuilder(self.formatter, self.warnings, draws_figures=draws_figures)
        builder.provenance = {"Command": self.run_log.command, "Speakers": self.speaker_counts}
        if not draws_figures:
            builder.provenance["Figures"] = "Omitted by --tables. The command above draws them."
        training = self._build_training_section(builder)
        fusion_tables = build_fusion_tables(systems, self.formatter)
        model_speakers = self.plan.protocol.model_speakers.to_numpy()
        self.metric_sections.add_to_report(builder, fusion_tables, model_speakers)
        builder.add_section(training)
        builder.add_section(self._build_data_section())
        builder.add_section(self._build_run_section(config_yaml))
        builder.add_document_tables(*training.tables)
        title = format_title(self.plan.settings.recipe, str(self.formatter.options.corpus), name)
        files = builder.render_files(title, "results")
        if len(diagnostics := self._collect_training_diagnostics()):
            files["training.csv"] = format_csv(diagnostics)
        return files

    def _format_speaker_counts(self) -> str:
        protocol = self.plan.protocol
        counts = format_speaker_counts(self.evaluation.trials)
        training = protocol.get_list_recordings("subspace")
        if training and not self.plan.experiment.is_pretrained:
            return f"{len(group_by_speaker(training)):,} in training, {counts}"
        return counts

    def _collect_training_diagnostics(self) -> pd.DataFrame:
        rows = [
            (system, sex, name, value)
            for system, branches in self.plan.subsystem_steps.items()
            for sex, steps in branches.items()
            for step in steps.background.training_steps
            for name, value in step.read_entry().get("diagnostics", {}).items()
        ]
        return pd.DataFrame(rows, columns=["system", "sex", "name", "value"])

    def _collect_warnings(self) -> list[str]:
        plan = self.plan
        warnings = []
        if plan.settings.corpus.name == "synthetic":
            warnings.append(
                "Synthetic data: these results do not predict performance on real speech."
            )
        if plan.protocol.overlaps:
            warnings.append(
                "Overlap: the training data has evaluation speakers, so results are optimistic."
            )
        warnings += plan.experiment.collect_warnings(plan.protocol)
        if count := plan.protocol.count_shared_speakers():
            warnings.append(
                f"{count:,} speakers are in both development and validation trials, so the "
                "validation results are optimistic."
            )
        warnings += plan.notes
        if count := plan.protocol.dropped.get(SELF_TRIALS, 0):
            warnings.append(f"Dropped {count:,} {SELF_TRIALS}.")
        if count := int(self.evaluation.no_speech_mask.sum()):
            warnings.append(
                f"{count:,} trials have no speech in the enrolment or the test. They are counted "
                f"with a score of {NO_SPEECH_SCORE:g} and a log-likelihood ratio of 0; "
                "no_speech.csv lists them."
            )
        return warnings

    def _build_training_section(self, builder: ReportBuilder) -> Section:
        curves: dict[str, list[float]] = {}
        tables = []
        for step in self.plan.steps.values():
            entry = step.read_entry()
            for loop, objectives in entry.get("objectives", {}).items():
                title = step.label
                if isinstance(step, TrainingStep):
                    title = f"{step.system_label}: {loop}"
                while title in curves:
                    title += " "  # makes the key unique
                curves[title] = objectives
            if diagnostics := entry.get("diagnostics"):
                row = [f"{value:.4g}" for value in diagnostics.values()]
                tables.append(ReportTable(step.label, list(diagnostics), [row], labels=0))
        images = {}
        if curves:
            plot = build_convergence_plot(curves, self.formatter.condition)
            text = (
                "Objective at the start of each iteration: log-likelihood per frame, or NAP scatter"
            )
            images[text] = builder.add_figure("figures/convergence", plot)
        return Section("Training", images=images, tables=tables, is_collapsed=True)

    def _build_data_section(self) -> Section:
        protocol = self.plan.protocol
        feature_steps = [step for step in self.plan.steps.values() if isinstance(step, FeatureStep)]
        silent_ids = sorted(
            name
            for name, recording in protocol.recordings.items()
            if any(recording.key in step.no_speech_keys for step in feature_steps)
        )
        dropped_counts = protocol.dropped | {
            "recordings with no speech, from training and enrolment": len(silent_ids)
        }
        rows = [[reason, f"{count:,}"] for reason, count in dropped_counts.items()]
        notes = [f"No speech: {format_examples(silent_ids, 50)}"] if silent_ids else []
        table = ReportTable("Dropped data", ["reason", "count"], rows, notes=notes)
        paragraphs = [*protocol.format_summary(), *protocol.notes]
        return Section("Data", paragraphs, tables=[table], is_collapsed=True)

    def _build_run_section(self, config_yaml: str) -> Section:
        header = ["stage", "seconds", "steps computed", "cache hits", "device"]
        rows = [
            [
                f"{stage.value} {stage}",
                f"{seconds:.1f}",
                *map(str, self.run_log.step_counts.get(stage, ("", ""))),
                ", ".join(self.plan.get_stage_devices(stage)) if stage in DEVICE_STAGES else "",
            ]
            for stage, seconds in self.run_log.get_stage_seconds().items()
            if any(self.run_log.step_counts.get(stage, [True]))  # omit stages with no steps
        ]
        versions = map(" ".join, collect_versions(self.plan).items())
        listings = {
            "Versions": "\n".join(versions),
            "Config": config_yaml,
        }
        tables = [ReportTable("Stages", header, rows)]
        return Section(
            "Timing and configuration", tables=tables, listings=listings, is_collapsed=True
        )
