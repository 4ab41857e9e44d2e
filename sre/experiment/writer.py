"""Stage 8: writing the results to the experiment directory."""

import json
from pathlib import Path

import numpy as np
import yaml

from sre.cache.keys import PACKAGE_DIRECTORY, compute_cache_key
from sre.cache.stage import Stage
from sre.experiment.storage.directory import ExperimentWriter, open_experiment_writer
from sre.experiment.storage.experiment_manifest import describe_experiment
from sre.experiment.storage.naming import build_directory_names
from sre.experiment.storage.provenance import PROVENANCE_FILE, collect_provenance
from sre.experiment.storage.recordings_file import write_protocol
from sre.experiment.storage.trial_scores import EVALUATION_FILE, serialise_evaluation
from sre.inference.development_sample import DevelopmentSample
from sre.io.lists.score_files import make_trial_formatter
from sre.io.lists.submission import format_submission
from sre.pipeline.plan import Plan
from sre.pipeline.run_log import RunLog
from sre.pipeline.stages.evaluate import ExperimentEvaluation, load_experiment_costs
from sre.utils import atomic_files
from sre.utils.arrays import Array, iter_slices
from sre.utils.hashing import hash_bytes, hash_values
from sre.utils.logging import log


def evaluate_experiment(
    plan: Plan, run_log: RunLog, force: bool, draws_figures: bool = True
) -> tuple[Path, bool]:
    """Write the experiment directory, unless it is current and `force` is false.

    Return its path and whether it was written.
    """
    experiment = plan.experiment
    settings = plan.settings
    protocol = plan.protocol
    choices = [[override] for override in experiment.overrides]
    name, legacy_name = (settings.name, None) if settings.name else build_directory_names(choices)
    finals = [(step.key, step.get_fingerprint()) for step in plan.reported_steps.values()]
    key = compute_cache_key(
        finals,
        protocol.trials_key,
        protocol.notes,
        protocol.dropped,
        protocol.overlaps,
        plan.notes,
        plan.qualities is not None and hash_bytes(plan.qualities.tobytes()),
        list(load_experiment_costs(experiment).items()),
        experiment.condition_text,
        experiment.compute_inherited_key(),
        evaluate_experiment,  # hashes all the code from the final scores to the output files
        (PACKAGE_DIRECTORY / "report" / "page.html").read_text("utf-8"),
    )
    with open_experiment_writer(
        settings.root / settings.recipe / name, experiment.config, plan.cache_directory, legacy_name
    ) as writer:
        lacks_figures = draws_figures and not (writer.path / "det.png").exists()
        is_written = force or lacks_figures or not writer.is_current(key)
        run_log.announce_stage(Stage.EVALUATE, is_written)
        if is_written:
            log.debug("  metrics, intervals and the report")
            _write_results(writer, key, plan, run_log, draws_figures)
        else:
            log.debug("  reused")
            # The audio may have moved.
            writer.update_manifest(sample=DevelopmentSample.from_protocol(plan.protocol).to_dict())
        write_protocol(writer.path, protocol, key)
    return writer.path, is_written


def _write_results(
    writer: ExperimentWriter, key: str, plan: Plan, run_log: RunLog, draws_figures: bool
) -> None:
    from sre.experiment.reporting import ExperimentReporter  # matplotlib is slow to import

    experiment = plan.experiment
    evaluation = ExperimentEvaluation(plan)
    no_speech = plan.protocol.trials[evaluation.no_speech_mask][["set", "model", "test"]]
    condition = {"condition_text": experiment.condition_text} if experiment.condition_text else {}
    for name, table in (evaluation.metrics.frames | {"no_speech": no_speech}).items():
        if not table.empty:
            writer.write(f"{name}.csv", table.assign(**condition))
    writer.write(EVALUATION_FILE, serialise_evaluation(evaluation.metrics))
    lists = {
        name: _write_scores(writer, evaluation, name, plan.settings.submission)
        for name in evaluation.trials.set_masks
    }
    manifest = describe_experiment(plan, evaluation.calibrated_scores)
    config = yaml.safe_dump(plan.experiment.as_recipe(), sort_keys=False, allow_unicode=True)
    writer.write("config.yaml", config)
    writer.write(PROVENANCE_FILE, json.dumps(collect_provenance(plan), indent=1) + "\n")
    reporter = ExperimentReporter(plan, evaluation, run_log)
    for name, contents in reporter.render_files(
        writer.path.name, config, manifest["systems"], draws_figures
    ).items():
        writer.write(name, contents)
    previous_log = writer.path / "run.log"  # continued if the same results are rewritten
    is_rewrite = (
        writer.previous_manifest
        and writer.previous_manifest["key"] == key
        and previous_log.exists()
    )
    writer.write(
        "run.log",
        (previous_log.read_bytes() if is_rewrite else b"") + run_log.format_log().encode(),
    )
    summary = reporter.metric_sections.summary
    writer.commit(
        key,
        trials=lists,
        answer=[*summary.format_lines(), *summary.interval_notes],
        notes=reporter.notes,
        speaker_counts=[reporter.speaker_counts],
        warnings=reporter.warnings,
        sample=DevelopmentSample.from_protocol(plan.protocol).to_dict(),
        **manifest,
    )


def _write_scores(
    writer: ExperimentWriter, evaluation: ExperimentEvaluation, name: str, style: str | None
) -> str:
    """Write the files of the set `name`, and return a checksum of its trials and speakers."""
    rows = evaluation.trials.set_masks[name]
    trials = evaluation.trials.table[rows]
    format_lines = make_trial_formatter(trials)

    def write_trial_values(file: str, values: Array) -> Path:
        with atomic_files.open_atomic(path := writer.prepare_staging_path(file)) as stream:
            for span in iter_slices(len(values), 1000):  # small chunks reuse their memory
                stream.write(format_lines(values[span].tolist(), span).encode())
        return path

    labels = np.array(["nontarget", "target"], object)[trials["target"].to_numpy(int)]
    key = write_trial_values(f"scores/{name}/trials.txt", labels)
    for system_scores in evaluation.calibrated_scores:
        file = f"{name}/{system_scores.system}.{system_scores.norm}.txt"
        write_trial_values(f"scores/{file}", system_scores.scores[rows])
        write_trial_values(f"llrs/{file}", system_scores.llrs[rows].round(6))
        if style:
            decisions = evaluation.protocol.trials[rows].assign(
                score=system_scores.scores[rows], decision=system_scores.accepted[rows]
            )
            writer.write(f"submission/{file}", format_submission(decisions, style=style))
    speakers = np.stack(evaluation.trials.speakers)[:, rows]
    return hash_values(atomic_files.compute_file_checksum(key), hash_bytes(speakers.tobytes()))
