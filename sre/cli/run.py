"""The `sre run` command."""

import os
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import yaml

from sre.cache.stage import Stage
from sre.config.overrides import RUNTIME_KEYS, parse_request
from sre.config.search_path import ConfigSearchPath
from sre.errors import InputError, build_unknown_name_error
from sre.experiment.configure import compose_scaled_config
from sre.experiment.run import RunRecord, run_experiment
from sre.experiment.storage.directory import read_experiment_manifest, read_results
from sre.pipeline.definition.experiment import ExperimentConfig, check_overrides
from sre.pipeline.run import Invocation
from sre.report.formatting import ResultFormatter
from sre.report.result_tables import build_compact_table, format_normalised_costs
from sre.utils.logging import log, start_logging


def main(arguments: Namespace) -> RunRecord | Path | None:
    """Return the record of a single run, or the directory of a sweep or of --tables, if any."""
    start_logging(arguments.verbose)
    search_path = ConfigSearchPath(arguments.config_dir)
    invocation = _build_invocation(arguments)
    request = parse_request(arguments.settings, arguments.multirun, search_path)
    if arguments.cfg:
        configs = [
            _select_printed_config(compose_scaled_config(overrides, search_path), arguments)
            for overrides in request.expand_runs()
        ]
        yaml.safe_dump_all(
            configs, sys.stdout.buffer, encoding="utf-8", sort_keys=False, allow_unicode=True
        )
        return None
    if arguments.resolve or arguments.package:
        raise InputError("--resolve and --package require --cfg job. Add it, or remove them.")
    record = None
    if arguments.tables:
        from sre.experiment.multirun.paper_tables import run_tables

        directory = run_tables(request, search_path, invocation)
    elif request.swept_keys:
        from sre.experiment.multirun.sweep import run_sweep

        directory = run_sweep(request, search_path, invocation)
    elif request.hydra_overrides:
        raise InputError(f"{request.hydra_overrides[0]} applies to sweeps and --tables. Remove it.")
    else:
        experiment = compose_scaled_config(request.expand_runs()[0], search_path)
        check_overrides(experiment.overrides, [experiment])
        record = run_experiment(experiment, invocation)
        if directory := record.directory:
            _show_results(experiment, directory)
    if directory:
        log.info(f"\nThe results are in {directory}")
    else:
        log.info(f"Stopped after stage {invocation.last_stage.value}.")
    return record or directory


def _show_results(experiment: ExperimentConfig, directory: Path) -> None:
    formatter = ResultFormatter.from_settings(experiment.settings, experiment.condition_text)
    results = read_results(directory)
    table = build_compact_table(results, formatter)
    table.notes = [f"DCF: {formatter.cost}.", *format_normalised_costs(results, formatter)]
    formatter.add_condition_note(table).show()
    manifest = read_experiment_manifest(directory)
    print("", *manifest["answer"], *manifest["warnings"], sep="\n")


def _select_printed_config(experiment: ExperimentConfig, arguments: Namespace) -> Any:
    """Return the subtree that --cfg prints for one run."""
    values = experiment.dump_resolved_settings()
    if not arguments.resolve:
        values = experiment.config | {key: values[key] for key in RUNTIME_KEYS}
    for key in arguments.package.split(".") if arguments.package else ():
        if not isinstance(values, dict) or key not in values:
            raise build_unknown_name_error(
                "key of --package", key, values if isinstance(values, dict) else []
            )
        values = values[key]
    return values


def _build_invocation(arguments: Namespace) -> Invocation:
    first_stage = Stage.parse(arguments.stage)
    last_stage = Stage.parse(arguments.stop_stage)
    if first_stage > last_stage:
        raise InputError(f"--stage {first_stage} comes after --stop-stage {last_stage}. Swap them.")
    flags = {"-m": arguments.multirun, "--tables": arguments.tables}
    options = [flag for flag, is_set in flags.items() if is_set]
    config_directories = tuple(f"--config-dir={directory}" for directory in arguments.config_dir)
    return Invocation(
        os.environ.get("SRE_PROGRAM", "sre run"),
        (*options, *config_directories, *arguments.settings),
        first_stage,
        last_stage,
        time.time() if arguments.force else 0,
        config_directories=config_directories,
    )
