"""Execution of an experiment's stages 0 to 7."""

import gc
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sre.cache.garbage_collection import acquire_cache_lease
from sre.cache.stage import Stage
from sre.config.schema import Settings
from sre.data.corpus import Corpus
from sre.data.protocol import Protocol
from sre.engine.device import open_device
from sre.engine.threads import open_threads
from sre.errors import InputError
from sre.evaluation.metric_tables import select_breakdown_columns
from sre.frontend.base import FrontEnd
from sre.models.devices import Device
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.plugin_shapes import check_plugin_shapes
from sre.pipeline.plan import Plan
from sre.pipeline.prefetch import FeaturePrefetcher, list_prefetchable_front_ends
from sre.pipeline.recordings import RecordingReader
from sre.pipeline.run_log import RunLog, StepCounts
from sre.pipeline.stages.evaluate import check_report_options, prepare_breakdown, prepare_qualities
from sre.pipeline.stages.prepare import prepare_protocol, read_corpus, write_lists
from sre.utils.arrays import Mapper
from sre.utils.logging import log


@dataclass(frozen=True)
class Invocation:
    """The command line of a run, and the stages that it selects."""

    program: str = "sre run"
    arguments: tuple[str, ...] = ()  # excluding --stage and --stop-stage
    first_stage: Stage = Stage.PREPARE
    last_stage: Stage = Stage.EVALUATE
    # --force recomputes outputs older than this Unix time, so a sweep recomputes each only once.
    min_cache_time: float = 0
    draws_figures: bool = True
    config_directories: tuple[str, ...] = ()  # the --config-dir options among `arguments`
    shared_front_ends: tuple[FrontEnd, ...] = ()  # of a sweep's other runs on the same corpus

    def format_command(self, *extra_arguments: str) -> str:
        return f"{self.program} {shlex.join([*extra_arguments, *self.arguments])}".strip()


@contextmanager
def open_pipeline(
    experiment: ExperimentConfig, invocation: Invocation, run_log: RunLog
) -> Iterator[Plan]:
    """Run the selected stages up to stage 7, and yield the plan whose steps hold their outputs.

    The cache lease, the engine and the capture of log messages last until the context exits.
    """
    check_report_options(experiment)
    settings = experiment.settings
    cache_directory = settings.cache_directory
    with (
        acquire_cache_lease(cache_directory),
        run_log.capture_logs(),
        _reduce_gc_frequency(),
        _open_engine(settings, cache_directory) as mapper,
        open_device(Device(settings.device), mapper, settings.jobs) as mappers,
    ):
        check_plugin_shapes(experiment)
        run_log.start_stage(Stage.PREPARE)
        run_log.announce_stage(Stage.PREPARE)
        since = invocation.min_cache_time if invocation.first_stage == Stage.PREPARE else 0
        corpus = read_corpus(experiment)
        reader = RecordingReader(cache_directory, mapper, since)
        front_ends = []
        if invocation.first_stage < Stage.FEATURES <= invocation.last_stage:
            front_ends = [*list_prefetchable_front_ends(experiment), *invocation.shared_front_ends]
        is_feasible = partial(_is_plan_feasible, experiment, corpus, reader)
        prefetcher = FeaturePrefetcher(cache_directory, front_ends, since, is_feasible)
        protocol = prepare_protocol(experiment, corpus, replace(reader, consumer=prefetcher))
        plan = _build_plan(experiment, protocol, cache_directory)
        prefetcher.mark_computed(plan.get_stage_steps(Stage.FEATURES))
        plan.protocol = prepare_breakdown(experiment, plan.protocol, cache_directory, mapper)
        plan.qualities = prepare_qualities(experiment, plan.protocol, cache_directory, mapper)
        # A run that stops early writes no run.log, so its counts go to the terminal.
        log_summary = log.debug if invocation.last_stage == Stage.EVALUATE else log.info
        for line in plan.protocol.format_summary():
            log_summary(f"  {line}")
        if invocation.last_stage == Stage.PREPARE:
            write_lists(
                plan.protocol, lists := cache_directory / "prepare" / plan.protocol.trials_key
            )
            log.info(f"  The lists are in {lists}")
        for stage in list(Stage)[Stage.FEATURES : min(invocation.last_stage + 1, Stage.EVALUATE)]:
            if stage < invocation.first_stage:
                _require_cached_stage(plan, stage, invocation)
            else:
                _run_stage(plan, stage, mappers, run_log, invocation.min_cache_time)
        yield plan


@contextmanager
def _reduce_gc_frequency() -> Iterator[None]:
    """A full garbage collection visits every recording, which takes seconds on a large corpus."""
    threshold0, threshold1, threshold2 = gc.get_threshold()
    gc.set_threshold(threshold0, threshold1, 100 * threshold2)
    try:
        yield
    finally:
        gc.set_threshold(threshold0, threshold1, threshold2)


@contextmanager
def _open_engine(settings: Settings, cache_directory: Path) -> Iterator[Mapper]:
    engine = settings.engine
    with open_threads(settings.jobs) as mapper:
        if engine.name == "local":
            yield mapper
            return
        from sre.engine.dask import DaskEngine

        with DaskEngine(
            engine.scheduler, engine.queue, engine.options, settings.jobs, cache_directory
        ) as dask:
            yield dask.map


def _is_plan_feasible(
    experiment: ExperimentConfig, corpus: Corpus, reader: RecordingReader
) -> bool:
    """Return whether the experiment can be planned from the corpus's lists, without its audio."""
    try:
        protocol = prepare_protocol(experiment, corpus, replace(reader, is_dry_run=True))
        Plan(experiment, protocol, reader.cache_directory)
        select_breakdown_columns(protocol.trials, experiment.settings.breakdown)
    except InputError:  # the real plan raises it again, unless the audio resolves it
        return False
    return True


def _build_plan(experiment: ExperimentConfig, protocol: Protocol, cache_directory: Path) -> Plan:
    dropped = (
        f"Dropped {count:,} {description}." for description, count in protocol.dropped.items()
    )
    for line in (*protocol.notes, *dropped):
        log.info(f"  {line}")
    plan = Plan(experiment, protocol, cache_directory)
    for line in plan.notes:
        log.info(f"  {line}")
    return plan


def _run_stage(
    plan: Plan, stage: Stage, mappers: dict[Device, Mapper], run_log: RunLog, min_cache_time: float
) -> None:
    run_log.start_stage(stage)
    steps = plan.get_stage_steps(stage)
    has_work = any(step.is_computed or not step.is_cached(min_cache_time) for step in steps)
    run_log.announce_stage(stage, has_work)
    computed = sum(step.compute_if_missing(mappers[step.device], min_cache_time) for step in steps)
    run_log.step_counts[stage] = StepCounts(computed, len(steps) - computed)
    if computed < len(steps):
        log.debug(f"  cache hits: {len(steps) - computed} of {len(steps)}")


def _require_cached_stage(plan: Plan, stage: Stage, invocation: Invocation) -> None:
    for step in plan.get_stage_steps(stage):
        if not step.is_cached():
            command = invocation.format_command(
                "--stop-stage", str(invocation.first_stage.value - 1)
            )
            raise InputError(
                f"Stage {invocation.first_stage.value} needs the output of stage {stage.value} "
                f"({step.label}), which is not in {plan.cache_directory}. Compute it with:\n  "
                f"{command}"
            )
