"""One run of an experiment: the pipeline's stages, then the experiment directory."""

from dataclasses import dataclass
from pathlib import Path

from sre.cache.stage import Stage
from sre.experiment.writer import evaluate_experiment
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.run import Invocation, open_pipeline
from sre.pipeline.run_log import RunLog, StepCounts
from sre.utils.logging import log


@dataclass(frozen=True)
class RunRecord:
    """The output directory of a run, and its cache misses and hits in each executed stage.

    `directory` is None if the run stopped before stage 8. Stage 0 is never cached, so it has no
    `step_counts` entry. Stage 8 counts as one step.
    """

    directory: Path | None
    step_counts: dict[Stage, StepCounts]


def run_experiment(experiment: ExperimentConfig, invocation: Invocation) -> RunRecord:
    """Run the stages that `invocation` selects, write the results, and return the run's record."""
    run_log = RunLog(invocation.format_command())
    with open_pipeline(experiment.load_systems(), invocation, run_log) as plan:
        if invocation.last_stage < Stage.EVALUATE:
            return RunRecord(None, run_log.step_counts)
        run_log.start_stage(Stage.EVALUATE)
        force = invocation.min_cache_time > 0
        directory, is_written = evaluate_experiment(plan, run_log, force, invocation.draws_figures)
        log.info(run_log.format_summary())
    counts = StepCounts(computed=int(is_written), reused=int(not is_written))
    return RunRecord(directory, run_log.step_counts | {Stage.EVALUATE: counts})
