"""Execution of several experiments, sequentially or through a Hydra launcher."""

import os
import pickle
import re
import time
import traceback
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from glob import escape, glob
from pathlib import Path
from typing import Any
from uuid import uuid4

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import HydraContext

from sre.config.hydra_source import isolate_hydra
from sre.config.overrides import ConfigOverride, parse_request
from sre.config.search_path import ConfigSearchPath
from sre.engine.plugins import deserialise_task, serialise_task
from sre.errors import InputError, format_error
from sre.experiment.run import run_experiment
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.prefetch import list_prefetchable_front_ends
from sre.pipeline.run import Invocation
from sre.utils import atomic_files, signals
from sre.utils.logging import log, start_logging


@dataclass
class RunOutcome:
    """The experiment directory of a completed run, or the error message of a failed run."""

    directory: Path | None = None
    error: str | None = None


def launch_experiments(
    experiments: dict[str, ExperimentConfig],
    invocation: Invocation,
    hydra_overrides: Sequence[str],
    intermediate_labels: Collection[str] = (),
) -> dict[str, RunOutcome]:
    """Run all `experiments`, even if some fail, and return their outcomes by label.

    `hydra_overrides` select and configure a launcher. Without any, the runs are sequential.
    The runs of `intermediate_labels` draw no figures.
    """
    runs = [
        (
            label,
            experiment,
            _derive_invocation(invocation, experiment, label in intermediate_labels),
        )
        for label, experiment in experiments.items()
    ]
    if not hydra_overrides:
        runs = [
            (label, config, _share_front_ends(command, config, experiments.values()))
            for label, config, command in runs
        ]
        return {label: _try_experiment(runs, index) for index, label in enumerate(experiments)}
    # Each job writes its outcome here, because a launcher that loses one job returns no results.
    launch_name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:6]}"
    log_directory = runs[0][1].settings.cache_directory / "launcher" / launch_name
    log_directory.mkdir(parents=True)
    # A corpus is large and may hold unpicklable functions, so a job prepares it again.
    runs = [(label, replace(config, corpus=None), command) for label, config, command in runs]
    task = serialise_task(partial(_try_experiment, runs))
    job = partial(_run_job, task, os.getpid(), Path.cwd(), log_directory)
    cause = _launch_with_hydra(job, len(runs), hydra_overrides, log_directory)
    lost = RunOutcome(error=f"Its job was lost: {cause}. The logs are in {log_directory}")
    paths = {label: log_directory / f"{index}.outcome" for index, label in enumerate(experiments)}
    return {
        label: pickle.loads(path.read_bytes()) if path.exists() else lost
        for label, path in paths.items()
    }


def _derive_invocation(
    invocation: Invocation, experiment: ExperimentConfig, is_intermediate: bool
) -> Invocation:
    """Return `invocation` with the command line that repeats only `experiment`."""
    # A single run rejects an override that only the other runs read.
    overrides = [
        override
        for override in experiment.overrides
        if override.key != "name" and not experiment.ignores_override(override.key)
    ]
    arguments = [
        *invocation.config_directories,
        *(_format_override(override, experiment.search_path) for override in overrides),
    ]
    if name := experiment.settings.name:
        arguments.append(f"name={name}")
    return replace(invocation, arguments=tuple(arguments), draws_figures=not is_intermediate)


def _share_front_ends(
    invocation: Invocation, experiment: ExperimentConfig, others: Iterable[ExperimentConfig]
) -> Invocation:
    """Return `invocation` with the front ends of the `others` that use the same corpus."""
    front_ends = (
        front_end
        for other in others
        if other.settings.corpus == experiment.settings.corpus
        for front_end in list_prefetchable_front_ends(other)
    )
    return replace(invocation, shared_front_ends=tuple(front_ends))


def _format_override(override: ConfigOverride, search_path: ConfigSearchPath) -> str:
    """Return `key=value`, without Hydra's quotes if the value is the same without them."""
    unquoted = str(override).replace("'", "")
    with suppress(InputError):
        [[parsed]] = parse_request([unquoted], False, search_path).choices.values()
        if parsed.value == override.value:
            return unquoted
    return str(override)


def _try_experiment(runs: list[tuple[str, ExperimentConfig, Invocation]], index: int) -> RunOutcome:
    label, experiment, invocation = runs[index]
    log.info(f"\nRun {index + 1} of {len(runs)}: {label}")
    try:
        return RunOutcome(run_experiment(experiment, invocation).directory)
    except (InputError, OSError, MemoryError) as error:
        message = format_error(error)
    except Exception as error:
        message = f"{error!r}\n{traceback.format_exc()}"
    log.error(f"Run {label} failed: {message}")
    return RunOutcome(error=message)


def _run_job(
    task: bytes, parent_pid: int, working_directory: Path, log_directory: Path, config: Any
) -> None:
    if os.getpid() != parent_pid:
        os.chdir(working_directory)
        signals.reset_handler()
    start_logging()
    outcome = deserialise_task(task)(config.job)
    atomic_files.write_atomic(log_directory / f"{config.job}.outcome", pickle.dumps(outcome))


def _launch_with_hydra(job: Any, count: int, overrides: Sequence[str], log_directory: Path) -> str:
    """Wait for `count` jobs, and return the probable cause of any missing outcome."""
    # The experiments are already composed and validated, so a job needs only its index.
    no_logging = [{f"override hydra/{kind}_logging": "none"} for kind in ("job", "hydra")]
    settings = {"sweep": {"dir": str(log_directory)}, "output_subdir": None}
    ConfigStore.instance().store(
        "jobs", {"defaults": ["_self_", *no_logging], "job": 0, "hydra": settings}
    )
    with isolate_hydra():
        try:
            config = hydra.compose("jobs", list(overrides), return_hydra_config=True)
            callbacks: Any = Callback()  # its hooks do nothing
            context = HydraContext(GlobalHydra.instance().config_loader(), callbacks)
            launcher = Plugins.instance().instantiate_launcher(context, job, config)
        except HydraException as error:
            raise InputError(
                f"Cannot start Hydra's launcher: {error}\nThe joblib and submitit launchers come "
                "with the cluster extra: tools/install.sh cluster"
            ) from None
        try:
            launcher.launch([[f"job={index}"] for index in range(count)], 0)
        except Exception as error:  # launchers' errors have no other common base class
            if "submitit_folder" not in config.hydra.launcher or not _wait_for_submitit_jobs(
                config.hydra.launcher
            ):
                return " ".join(str(error).split())[:300].rstrip(".")
    return "it was cancelled, or ran out of memory or of time (hydra.launcher.timeout_min)"


def _wait_for_submitit_jobs(launcher_config: Any) -> bool:
    """Wait for all submitted jobs, and return whether there were any.

    The submitit launcher raises at the first lost job, while later jobs are still running.
    """
    import submitit

    directory_template = str(launcher_config.submitit_folder)
    pattern = re.sub("%[jAat]", "*", escape(directory_template)) + "/*_submitted.pkl"
    paths = glob(pattern)  # noqa: PTH207 - the pattern may be absolute
    for path in paths:
        job_id = Path(path).name.removesuffix("_submitted.pkl")
        if "Slurm" in launcher_config["_target_"]:
            submitit.SlurmJob(directory_template, job_id).wait()
        else:
            with suppress(ChildProcessError, ValueError):  # already reaped, or of another launch
                os.waitpid(int(job_id), 0)  # the id of a local job is its process id
    return bool(paths)
