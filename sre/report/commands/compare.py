"""The result of `sre compare`: the metrics of stage 8 for systems from any source."""

import json
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from sre.config.schema import CostOptions, ReportOptions, Settings
from sre.config.trees import flatten_tree
from sre.errors import InputError, build_unknown_name_error, format_examples
from sre.evaluation.metric_tables import EvaluationTrials, MetricTables
from sre.evaluation.score_set import ExperimentMetadata, ScoreSet
from sre.evaluation.speakers import ResamplingUnit
from sre.io.audio.source import FilePath
from sre.io.outputs import replace_output_files
from sre.io.paths import expand_user
from sre.report.builder import ReportBuilder
from sre.report.formatting import (
    ResultFormatter,
    explain_intervals,
    format_conditions,
    format_speaker_counts,
    get_condition_text,
)
from sre.report.metric_sections import MetricSections
from sre.report.page import Section
from sre.report.provenance import get_corpus_label
from sre.report.result_tables import build_fusion_tables
from sre.report.selection import list_system_norms, resolve_system_name
from sre.report.tables import ReportTable, format_csv
from sre.scores.calibrated import CalibratedScores

COMPARISON_MANIFEST = "comparison.json"


class Comparison:
    """`results`, `comparisons`, `breakdown`, `costs` and `settings` are data frames.

    They are the CSV files of docs/comparing.md. Read `warnings` and `notes` before quoting them.
    """

    def __init__(
        self,
        score_sets: Sequence[ScoreSet],
        trials: EvaluationTrials,
        costs: Mapping[str, CostOptions],
        breakdown: Sequence[str] | None,
        resample_count: int,
        options: ReportOptions,
        warnings: Sequence[str],
        resampling_unit: ResamplingUnit,
    ) -> None:
        self.score_sets = score_sets
        self.resampling_unit = resampling_unit
        self._experiments = {s.name: s.experiment for s in score_sets if s.experiment}
        self._origins: dict[str, tuple[str, str]] = {}
        systems, sources, display_names = self._collect_systems()
        corpora = dict.fromkeys(e.results["corpus"].iloc[0] for e in self._experiments.values())
        metadata = {"corpus": " and ".join(corpora)}
        self._metrics = MetricTables(trials, systems, costs, breakdown, resample_count, metadata)
        self.results = self._metrics.frames["results"]
        self.comparisons = self._metrics.frames["comparisons"]
        self.breakdown = self._metrics.frames["breakdown"]
        self.costs = self._metrics.frames["costs"]
        self.settings = _find_differing_settings(self._experiments)

        row_sources = [sources[system] for system in self.results["system"]]
        self.results["source"] = [str(source.path) for source in row_sources]
        conditions = {name: get_condition_text(e.results) for name, e in self._experiments.items()}
        if any(conditions.values()):
            self.results["condition_text"] = [conditions.get(s.name, "") for s in row_sources]
            conditions |= {s.name: "not known" for s in score_sets if not s.experiment}
        _check_system_names(options, self.results)
        labels = dict.fromkeys(get_corpus_label(e.config) for e in self._experiments.values())
        corpus = options.corpus or " and ".join(labels) or None
        options = options.model_copy(update={"names": display_names, "corpus": corpus})
        condition = format_conditions(conditions or {"": ""})
        self.formatter = ResultFormatter(options, self._metrics.cost, condition)
        self.warnings = list(dict.fromkeys([*self._collect_warnings(), *warnings]))
        self.notes = self._collect_notes()

    @cached_property
    def metric_sections(self) -> MetricSections:
        return MetricSections(self._metrics, self.formatter, self.notes, self._origins)

    @cached_property
    def extra_tables(self) -> list[ReportTable]:
        """The settings that differ, and the weights of any fusions."""
        tables = []
        if len(settings := self.settings.set_index("key")):
            is_transposed = len(settings) <= settings.shape[1]
            settings = settings.T if is_transposed else settings
            header = ["experiment" if is_transposed else "key", *settings]
            rows = [list(row) for row in settings.itertuples()]
            tables.append(
                ReportTable("Settings that differ", header, rows, len(header), name="settings")
            )
        for name, experiment in self._experiments.items():
            for table in build_fusion_tables(experiment.manifest["systems"], self.formatter):
                tables.append(replace(table, title=f"{table.title}, in {name}"))
        return tables

    def to_json_dict(self) -> dict[str, Any]:
        """Return the output of `sre compare --json`."""
        frames = {
            name: frame.astype(object).where(frame.notna(), None).to_dict("records")
            for name, frame in self._get_frames().items()
        }
        return frames | {
            "resampled": self.resampling_unit.value,
            "warnings": self.warnings,
            "notes": [*self.notes, *self._metrics.cost_notes],
        }

    def write(self, output_directory: FilePath) -> None:
        """Write the report to `output_directory`, overwriting only a previous comparison."""
        builder = ReportBuilder(self.formatter, self.warnings)
        if sys.argv[1:2] == ["compare"]:  # a call from Python has no command
            builder.provenance["Command"] = shlex.join(["sre", *sys.argv[1:]])
        if self.resampling_unit is ResamplingUnit.SPEAKERS:
            builder.provenance["Speakers"] = format_speaker_counts(self._metrics.trials)
        self.metric_sections.add_to_report(builder, self.extra_tables)
        rows = [[score_set.name, str(score_set.path)] for score_set in self.score_sets]
        sources = ReportTable("Score sources", ["name", "path"], rows, labels=2)
        builder.add_section(Section("Sources", tables=[sources]))
        title = f"Comparison of {format_examples(s.name for s in self.score_sets)}"
        files = builder.render_files(title, "results")
        for name, frame in self._get_frames().items():
            if len(frame) or name == "comparisons":
                files[f"{name}.csv"] = format_csv(frame)
        replace_output_files(
            expand_user(output_directory), COMPARISON_MANIFEST, files, "comparison"
        )

    def _get_frames(self) -> dict[str, pd.DataFrame]:
        return {**self._metrics.frames, "settings": self.settings}

    def _collect_systems(
        self,
    ) -> tuple[list[CalibratedScores], dict[str, ScoreSet], dict[str, str]]:
        """Return all systems, and their score sets and display names by system name.

        With several experiments, a system's name is prefixed with its experiment's.
        """
        systems = []
        sources: dict[str, ScoreSet] = {}
        display_names = {}
        for score_set in self.score_sets:
            experiment = score_set.experiment
            prefix = f"{score_set.name}: " if experiment and len(self._experiments) > 1 else ""
            names = experiment.config.get("report", {}).get("names", {}) if experiment else {}
            for system in score_set.systems:
                name = prefix + system.system
                if sources.setdefault(name, score_set) is not score_set:
                    raise InputError(f"Two systems are called {name}. Name a file as NAME=PATH.")
                systems.append(replace(system, system=name))
                display_name = names.get(system.system, system.system)
                display_names[name] = prefix + display_name
                self._origins[name] = score_set.name if prefix else "", display_name
        return systems, sources, display_names

    def _collect_warnings(self) -> list[str]:
        experiments = self._experiments.values()
        warnings = []
        for name, experiment in self._experiments.items():
            for text in experiment.manifest["warnings"]:
                is_shared = all(text in other.manifest["warnings"] for other in experiments)
                warnings.append(text if is_shared else f"{name}: {text}")
        warnings += [text for score_set in self.score_sets for text in score_set.format_warnings()]
        if len({get_condition_text(experiment.results) for experiment in experiments}) > 1:
            warnings.append(
                "The experiments have different conditions, so a difference may come from the "
                "audio and not from the system."
            )
        if self.resampling_unit is not ResamplingUnit.SPEAKERS:
            warnings.append(
                f"The speakers are not known, so the bootstrap resampled {self.resampling_unit}. "
                f"The confidence intervals may be too narrow. Give the speakers with --utt2spk."
            )
        for system in self.results["system"][self.results["eer"] > 0.6].unique():
            warnings.append(f"{system} scores targets lower. If these are distances, negate them.")
        return warnings

    def _collect_notes(self) -> list[str]:
        notes = [
            f"DCF is raw, not normalised ({self.formatter.cost}). actDCF uses the Bayes threshold.",
            *explain_intervals(self.results, self.resampling_unit),
        ]
        if self._experiments:
            notes.append("An experiment's actDCF and Cllr use its own calibration.")
        if self.results["carried_dcf"].notna().any():
            notes.append("Carried DCF uses an experiment's development threshold.")
        if len(self._experiments) < len(self.score_sets):
            notes.append(
                "A score file's actDCF and Cllr treat its scores as log-likelihood ratios. "
                "Use sre calibrate to convert them."
            )
        return notes


def _check_system_names(options: ReportOptions, results: pd.DataFrame) -> None:
    for name in filter(None, [*options.curves, options.baseline]):
        if not resolve_system_name(name, results):
            pairs = list_system_norms(results)
            choices = (system if norm == "none" else f"{system}.{norm}" for system, norm in pairs)
            raise build_unknown_name_error("system", name, choices)


def _find_differing_settings(experiments: Mapping[str, ExperimentMetadata]) -> pd.DataFrame:
    """Return a row for every config key that differs, with a column per experiment."""
    # config.yaml omits default values.
    defaults = flatten_tree(Settings.model_construct().model_dump(mode="json"))
    configs = {name: defaults | flatten_tree(e.config) for name, e in experiments.items()}
    rows = []
    for key in dict.fromkeys(key for config in configs.values() for key in config):
        texts = {
            name: _format_value(config[key]) for name, config in configs.items() if key in config
        }
        # The key `systems` already shows which systems an experiment lacks.
        is_partly_unset = len(texts) < len(configs) and not key.startswith("system.")
        if (len(set(texts.values())) > 1 or is_partly_unset) and "paths_as_given" not in key:
            rows.append([key, *(texts.get(name, "") for name in configs)])
    return pd.DataFrame(rows, columns=["key", *configs])


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value).replace('"', "")
