"""A sweep: several runs, then one summary."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sre.config.overrides import ConfigOverride, RunRequest, build_run_name
from sre.config.schema import Settings
from sre.config.search_path import ConfigSearchPath
from sre.errors import InputError
from sre.experiment.configure import compose_scaled_config
from sre.experiment.multirun.launcher import RunOutcome, launch_experiments
from sre.experiment.multirun.page_updates import add_to_page
from sre.experiment.multirun.sweep_summary import SweepSummary, format_override_value
from sre.experiment.storage.directory import ExperimentWriter, open_experiment_writer
from sre.experiment.storage.naming import build_directory_names
from sre.pipeline.definition.experiment import ExperimentConfig, check_overrides
from sre.pipeline.run import Invocation
from sre.report.builder import ReportBuilder
from sre.report.page import PAGE_FILE, Section, render_link
from sre.report.provenance import format_title
from sre.report.tables import Link, ReportTable
from sre.utils.hashing import hash_values


def run_sweep(
    request: RunRequest, search_path: ConfigSearchPath, invocation: Invocation
) -> Path | None:
    """Run every combination of `request`'s values, and return the summary's directory.

    If a run fails, the error is raised after the others finish.
    """
    if "device" in request.swept_keys:
        raise InputError("Runs on different devices share their results, so give one device.")
    experiments = {}
    swept_overrides = {}
    for overrides in request.expand_runs():
        swept = [override for override in overrides if override.key in request.swept_keys]
        label = " ".join(f"{override.key}={format_override_value(override)}" for override in swept)
        experiments[label] = derive_run_name(compose_scaled_config(overrides, search_path), swept)
        swept_overrides[label] = swept
    check_overrides(overrides, experiments.values(), request.swept_keys)
    outcomes = launch_experiments(experiments, invocation, request.hydra_overrides)

    summary_directory = None
    if directories := {label: o.directory for label, o in outcomes.items() if o.directory}:
        settings = next(iter(experiments.values())).settings
        legacy_name = None
        if name_overrides := request.choices.get("name"):
            name = str(name_overrides[0].value)
        else:
            name, legacy_name = build_directory_names(list(request.choices.values()), "sweep")
        configs = [experiment.config for experiment in experiments.values()]
        path = settings.root / settings.recipe / name
        with open_experiment_writer(path, configs, settings.cache_directory, legacy_name) as writer:
            summary = SweepSummary(directories, swept_overrides)
            _write_summary(writer, summary, settings, outcomes, invocation.format_command())
            key = hash_values([manifest["key"] for manifest in summary.manifests.values()])
            writer.commit(key, runs={label: str(path) for label, path in directories.items()})
        summary_directory = writer.path
        for label, directory in directories.items():
            link = _link_page(f"Sweep: {writer.path.name}", writer.path, directory)
            add_to_page(directory, experiments[label], "links", link.target, render_link(link))
    check_outcomes(outcomes)
    return summary_directory


def derive_run_name(
    experiment: ExperimentConfig, differences: Sequence[ConfigOverride]
) -> ExperimentConfig:
    """Return `experiment` with `differences` appended to any explicit name: `name_rank-20`."""
    settings = experiment.settings
    if not (settings.name and differences):
        return experiment
    name = build_run_name([[override] for override in differences], settings.name)
    return replace(experiment, settings=settings.model_copy(update={"name": name}))


def check_outcomes(outcomes: dict[str, RunOutcome]) -> None:
    """Print the status of every run, and raise InputError if any failed."""
    build_status_table(outcomes).show()
    if failure_count := sum(outcome.error is not None for outcome in outcomes.values()):
        raise InputError(
            f"{failure_count} of {len(outcomes)} runs failed. Fix the causes and repeat the "
            "command; finished steps are cached."
        )


def build_status_table(
    outcomes: dict[str, RunOutcome], page_directory: Path | None = None
) -> ReportTable:
    """Return a row per run. For the page in `page_directory`, a row links to its run's page."""
    rows = []
    for label, outcome in outcomes.items():
        if outcome.error:
            rows.append([label, "failed", outcome.error.splitlines()[0]])
        elif outcome.directory and page_directory:
            link = _link_page(outcome.directory.name, outcome.directory, page_directory)
            rows.append([label, "done", link])
        else:
            rows.append([label, "done", str(outcome.directory or "")])
    return ReportTable("Runs", ["run", "status", "directory or error"], rows, labels=3)


def _link_page(text: str, directory: Path, source_directory: Path) -> Link:
    return Link(text, os.path.relpath(directory / PAGE_FILE, source_directory))


def _write_summary(
    writer: ExperimentWriter,
    summary: SweepSummary,
    settings: Settings,
    outcomes: dict[str, RunOutcome],
    command: str,
) -> None:
    """Write the CSV files and the report, and print the compact tables."""
    warnings = [f"The run {label} failed." for label, outcome in outcomes.items() if outcome.error]
    warnings += summary.collect_warnings()
    sections = summary.build_sections(settings.report)
    builder = ReportBuilder(sections.formatter, warnings)
    builder.provenance = {"Command": command, "Speakers": summary.format_speaker_counts()}
    sections.add_to_report(builder, summary.read_detections)
    runs = Section("Reports of the runs", tables=[build_status_table(outcomes, writer.path)])
    builder.add_section(runs, with_condition=False)
    for name, frame in summary.build_frames().items():
        writer.write(f"{name}.csv", frame)
    title = format_title(settings.recipe, summary.corpus_label, writer.path.name)
    for name, contents in builder.render_files(title, "summary").items():
        writer.write(name, contents)

    *tables, last = map(sections.formatter.add_condition_note, sections.compact_tables)
    for table in tables:
        replace(table, notes=[]).show()
    last.show()
    lines = []
    if sections.summary:
        lines = [*sections.summary.format_lines(), *sections.summary.interval_notes]
    if lines or warnings:
        print("", *lines, *warnings, sep="\n")
