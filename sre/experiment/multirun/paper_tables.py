"""--tables: every run that a recipe's tables need, then the tables."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sre.config.overrides import RUNTIME_KEYS, ConfigOverride, RunRequest
from sre.config.schema import Fusion
from sre.config.search_path import ConfigSearchPath
from sre.config.validation import validate_options
from sre.errors import InputError, build_unknown_name_error
from sre.experiment.configure import compose_scaled_config
from sre.experiment.multirun.launcher import launch_experiments
from sre.experiment.multirun.page_updates import add_to_page
from sre.experiment.multirun.sweep import build_status_table, check_outcomes, derive_run_name
from sre.experiment.storage.directory import (
    TABLES_DIRECTORY,
    ExperimentWriter,
    open_experiment_writer,
    read_experiment_manifest,
    read_results,
)
from sre.pipeline.definition.experiment import ExperimentConfig, check_overrides
from sre.pipeline.definition.systems import supports_norms
from sre.pipeline.run import Invocation
from sre.report.formatting import format_conditions
from sre.report.multirun.paper_layout import (
    PaperRow,
    PaperTableLayout,
    Publication,
    build_paper_table,
)
from sre.report.page import Section, render_section
from sre.report.provenance import get_corpus_label
from sre.utils import atomic_files

BASE_RUN_LABEL = "recipe defaults"


def run_tables(
    request: RunRequest, search_path: ConfigSearchPath, invocation: Invocation
) -> Path | None:
    """Run the experiments that the recipe's tables need, and return the tables' directory."""
    if request.swept_keys:
        raise InputError(
            "--tables selects its own runs, so it cannot sweep. Give one value per key."
        )
    [overrides] = request.expand_runs()
    base = compose_scaled_config(overrides, search_path)
    if base.is_pretrained:
        raise InputError("--tables trains the systems of its tables. Remove model=.")
    layouts = {
        name: validate_options(PaperTableLayout, tree, f"tables.{name}")
        for name, tree in base.paper_config.get("tables", {}).items()
    }
    if not layouts or not all(re.fullmatch(r"\w+", name) for name in layouts):
        raise InputError(
            f"The recipe {base.settings.recipe} defines no tables, or a table's name has other "
            "characters than letters, digits and _. Try recipe=matrouf2007 or recipe=kenny2004."
        )
    if base.corpus and not base.corpus.has_sex_labels:
        layouts = {name: _drop_gender_dependent_rows(layout) for name, layout in layouts.items()}
    published = base.paper_config.get("published")
    publication = validate_options(Publication, published, "published") if published else None
    rows = [row for layout in layouts.values() for row in layout.rows]
    experiments = _compose_runs(base, rows, search_path)
    for layout in layouts.values():
        _check_rows(layout, [experiments[_get_run_label(row, base)] for row in layout.rows])
    check_overrides(overrides, experiments.values())
    intermediate_labels = experiments.keys() - {BASE_RUN_LABEL}
    outcomes = launch_experiments(
        experiments, invocation, request.hydra_overrides, intermediate_labels
    )
    check_outcomes(outcomes)
    directories = {label: o.directory for label, o in outcomes.items() if o.directory}
    if not directories:
        return None

    base_directory = directories[BASE_RUN_LABEL]
    corpus_label = get_corpus_label(base.settings.model_dump(mode="json"))
    tables = []
    with open_experiment_writer(base_directory, base.config, base.settings.cache_directory):
        writer = ExperimentWriter(
            base_directory / TABLES_DIRECTORY, config_hash="", previous_manifest=None
        )
        atomic_files.remove_directory(atomic_files.get_staging_directory(writer.path))
        for name, layout in layouts.items():
            labels = [_get_run_label(row, base) for row in layout.rows]
            row_results = [
                _read_row_results(layout, row, directories[label])
                for row, label in zip(layout.rows, labels, strict=True)
            ]
            runs = [(label, experiments[label], directories[label]) for label in labels]
            notes = _collect_notes(base, layout, runs)
            table = build_paper_table(layout, row_results, publication, notes, corpus_label)
            table.name = f"{base.settings.recipe}-{name}"
            table.file_stem = f"{TABLES_DIRECTORY}/{name}"
            table.show()
            tables.append(table)
            texts = {"md": table.to_markdown(), "csv": table.to_csv(), "tex": table.to_latex()}
            for suffix, contents in (texts | {"results.csv": pd.concat(row_results)}).items():
                writer.write(f"{name}.{suffix}", contents)
        writer.commit("")
    section = Section(
        "The paper's tables" if publication else "The recipe's tables",
        tables=[*tables, build_status_table(outcomes, base_directory)],
        listings={"Command of these tables": invocation.format_command()},
        collapses_long_tables=False,
    )
    add_to_page(base_directory, base, "sections", TABLES_DIRECTORY, render_section(section))
    return writer.path


def _drop_gender_dependent_rows(layout: PaperTableLayout) -> PaperTableLayout:
    """Return `layout` without the rows that need sex labels, and with a note that names them."""
    rows = [row for row in layout.rows if not row.set.get("gender_dependent")]
    if len(rows) in (0, len(layout.rows)):
        return layout
    labels = ", ".join(row.label[0] for row in layout.rows if row not in rows)
    note = (
        f"Gender-dependent rows ({labels}) are omitted: the corpus has no sex labels. A `sex` "
        "column in corpus.metadata provides them."
    )
    return layout.model_copy(update={"rows": rows, "notes": [*layout.notes, note]})


def _check_rows(layout: PaperTableLayout, experiments: Sequence[ExperimentConfig]) -> None:
    """Reject overrides that make two rows the same run, which their labels would misdescribe."""
    rows_by_run: dict[str, PaperRow] = {}
    for row, experiment in zip(layout.rows, experiments, strict=True):
        settings = experiment.settings
        systems = experiment.systems
        if row.norm != "none" and not supports_norms(row.system, systems):
            raise InputError(f"{layout.title}: {row.system} has no cohort. Give it norm: none.")
        system = systems if isinstance(systems[row.system], Fusion) else systems[row.system]
        shared = settings.gender_dependent, settings.band, settings.overlap, settings.cost
        run_key = repr((row.system, system, row.norm, shared, settings.corpus, settings.seed))
        first = rows_by_run.setdefault(run_key, row)
        if first is not row:
            raise InputError(
                f"{layout.title}: with these settings, rows {first.label[0]} and {row.label[0]} "
                "would be the same run. Do not override the keys that the table varies."
            )


def _collect_notes(
    base: ExperimentConfig,
    layout: PaperTableLayout,
    runs: Sequence[tuple[str, ExperimentConfig, Path]],
) -> list[str]:
    """Return the notes of a table, given the label, config and directory of every row's run."""
    row_names = [row.label[0] for row in layout.rows]
    if len(set(row_names)) < len(row_names):
        row_names = [" ".join(row.label) for row in layout.rows]
    warnings = []
    sizes = []
    for _, experiment, directory in runs:
        messages = read_experiment_manifest(directory)["warnings"]
        warnings.append([m for m in messages if m not in experiment.describe_scale_overrides()])
        sizes.append([f"{key}={value}" for key, value in experiment.scale_overrides.items()])
    notes = [
        f"In {rows}: {text}" if rows else text
        for rows, texts in _group_by_rows(row_names, warnings).items()
        for text in texts
    ]
    if size_groups := _group_by_rows(row_names, sizes):
        parts = (
            f"{', '.join(texts)} in {rows or 'all rows'}" for rows, texts in size_groups.items()
        )
        notes.append(f"The recipe's smaller settings for this corpus apply: {'; '.join(parts)}.")
    ignored_keys = *RUNTIME_KEYS, "recipe", "corpus"
    if changes := [str(o) for o in base.overrides if o.key.split(".")[0] not in ignored_keys]:
        notes.append(f"Changed from the recipe: {' '.join(changes)}.")
    condition = format_conditions({label: config.condition_text for label, config, _ in runs})
    return list(dict.fromkeys(filter(None, [condition, *notes])))


def _group_by_rows(
    row_names: Sequence[str], row_texts: Sequence[Sequence[str]]
) -> dict[str, list[str]]:
    """Return the distinct texts by the rows that have them, such as `rows 5, 6`; '' for all."""
    groups: dict[str, list[str]] = {}
    for text in dict.fromkeys(text for texts in row_texts for text in texts):
        names = [name for name, texts in zip(row_names, row_texts, strict=True) if text in texts]
        rows = f"{'rows' if len(names) > 1 else 'row'} {', '.join(names)}"
        groups.setdefault("" if len(names) == len(row_names) else rows, []).append(text)
    return dict(sorted(groups.items()))


def _get_run_label(row: PaperRow, base: ExperimentConfig) -> str:
    if row.set:
        return " ".join(f"{key}={value}" for key, value in sorted(row.set.items()))
    is_in_base = row.system in base.settings.systems and row.norm in base.settings.norms
    return BASE_RUN_LABEL if is_in_base else "additional systems"


def _compose_runs(
    base: ExperimentConfig, rows: Sequence[PaperRow], search_path: ConfigSearchPath
) -> dict[str, ExperimentConfig]:
    """Return the base run and, for every other label, a run of only the systems that it needs."""
    experiments = {BASE_RUN_LABEL: base}
    for label in dict.fromkeys(_get_run_label(row, base) for row in rows):
        if label not in experiments:
            run_rows = [row for row in rows if _get_run_label(row, base) == label]
            differences = [
                ConfigOverride.from_value(key, value) for key, value in run_rows[0].set.items()
            ]
            selection = [
                ConfigOverride.from_value("systems", sorted({row.system for row in run_rows})),
                ConfigOverride.from_value("norms", sorted({row.norm for row in run_rows})),
            ]
            overrides = {o.key: o for o in (*base.overrides, *differences, *selection)}
            experiment = compose_scaled_config(list(overrides.values()), search_path)
            experiments[label] = derive_run_name(experiment, differences or selection)
    return experiments


def _read_row_results(layout: PaperTableLayout, row: PaperRow, directory: Path) -> pd.DataFrame:
    """Return the results of `row` on every set, with a column for each of `layout.diagnostics`."""
    results = read_results(directory).assign(run=directory.name)
    results = results[(results["system"] == row.system) & (results["norm"] == row.norm)]
    if not layout.diagnostics:
        return results
    values = {}
    if (path := directory / "training.csv").exists():
        training = pd.read_csv(path, converters={"system": str})
        # A gender-dependent system has one value for each sex.
        values = dict(training[training["system"] == row.system].groupby("name")["value"].mean())
    for name in set(layout.diagnostics) - set(values):
        raise build_unknown_name_error(f"training diagnostic of {row.system}", name, values)
    return results.assign(**values)
