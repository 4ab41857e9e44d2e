"""`sre diagnose`: breakdowns, worst trials and suspected label errors of a finished experiment."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from sre.cache.garbage_collection import acquire_read_lease
from sre.config.schema import CostOptions, ReportOptions
from sre.data.recording import Recording
from sre.engine.threads import open_threads
from sre.errors import InputError, format_error
from sre.evaluation.diagnosis.breakdown import (
    add_breakdown_columns,
    list_groupable_attributes,
)
from sre.evaluation.diagnosis.label_errors import (
    LabelErrors,
    check_embedding_labels,
    check_score_labels,
)
from sre.evaluation.metric_tables import EvaluationTrials, MetricTables, select_breakdown_columns
from sre.evaluation.mixed_bands import select_ranking_scores
from sre.evaluation.recording_quality import QUALITY_MEASURES, has_audio, measure_quality
from sre.experiment.result import ExperimentResult
from sre.experiment.storage.recordings_file import read_protocol
from sre.experiment.storage.trial_scores import read_experiment_metadata, read_score_set
from sre.io.audio.source import FilePath
from sre.io.paths import expand_user
from sre.report.commands.diagnose import MAX_LISTED_ERRORS, Diagnosis
from sre.report.formatting import ResultFormatter, format_conditions, get_condition_text
from sre.report.selection import select_best_norms
from sre.scores.calibration import NO_SPEECH_SCORE
from sre.scores.metrics import Cost

WORST_TRIAL_COUNT = 10  # of each class, in each set


def diagnose(
    experiment: FilePath,
    system: str | None = None,
    norm: str | None = None,
    by: str | Sequence[str] | None = None,
    classes: Iterable[type] = (),
) -> Diagnosis:
    """Analyse the errors of `system` and `norm`, by default the best on the development set.

    `by` names the breakdown columns. The default is every suitable column and quality measure.
    """
    run = ExperimentResult(expand_user(experiment), classes)
    analyser = _ErrorAnalyser(run, *run.select_system(system, norm))
    metrics = analyser.compute_breakdown([by] if isinstance(by, str) else by)
    worst_trials, trial_recordings = analyser.select_worst_trials(metrics.trials)
    other_systems = [] if system else [name for name, _ in select_best_norms(run.results)]
    errors = analyser.find_label_errors([analyser.scores.system, *other_systems])
    listed = [recording for sides in trial_recordings for _, recording in sides]
    listed += [analyser.protocol.recordings[n] for n in errors.list_recordings(MAX_LISTED_ERRORS)]
    quality = analyser.measure_quality(listed)
    options = ReportOptions(**analyser.metadata.config.get("report", {}))
    condition = format_conditions({"": get_condition_text(run.results)})
    return Diagnosis(
        run.directory,
        analyser.scores.system,
        analyser.scores.norm,
        metrics.frames["breakdown"],
        worst_trials,
        list(dict.fromkeys([*run.manifest.warnings, *analyser.warnings])),
        errors,
        trial_recordings,
        analyser.protocol.recordings,
        quality,
        ResultFormatter(options, metrics.cost, condition),
    )


class _ErrorAnalyser:
    def __init__(self, run: ExperimentResult, system: str, norm: str) -> None:
        self.run = run
        self.metadata = read_experiment_metadata(run.directory)
        if not run.manifest.cost:
            raise InputError(
                f"{run.directory} is from an earlier release. Repeat the command in its run.log."
            )
        self.cost = Cost(*run.manifest.cost)
        score_set = read_score_set("", run.directory, self.metadata, self.cost)
        [self.scores] = (s for s in score_set.systems if (s.system, s.norm) == (system, norm))
        assert score_set.speakers is not None
        self.trial_speakers = score_set.speakers[0], score_set.speakers[1]
        results_key = self.metadata.manifest["key"]
        self.protocol = read_protocol(run.directory, results_key, score_set.trials, run.loader)
        self.warnings = list(self.protocol.notes)

    def measure_quality(self, recordings: Iterable[Recording]) -> pd.DataFrame:
        """Return the quality measures by recording key; none if some audio is unreadable."""
        with ExitStack() as stack:
            cache_directory = self.run.cache_directory
            if not os.access(cache_directory, os.W_OK):
                cache_directory = Path(stack.enter_context(TemporaryDirectory()))
            stack.enter_context(acquire_read_lease(cache_directory))
            mapper = stack.enter_context(open_threads())
            try:
                return measure_quality(recordings, cache_directory, mapper)
            except (InputError, OSError) as error:
                self.warnings.append(
                    f"Quality measures are missing. {format_error(error)} If the audio has moved, "
                    "run the experiment with its new path."
                )
                return measure_quality([], cache_directory, mapper)

    def compute_breakdown(self, names: Sequence[str] | None) -> MetricTables:
        protocol = self.protocol
        if names is None:
            is_measurable = any(map(has_audio, protocol.recordings.values()))
            candidates = [
                *(QUALITY_MEASURES if is_measurable else []),
                *(self.metadata.config.get("breakdown") or []),
                *select_breakdown_columns(protocol.trials, None),
                *list_groupable_attributes(protocol.metadata),
            ]
            names = list(dict.fromkeys(candidates))
        table = add_breakdown_columns(protocol, names, self.measure_quality).trials
        roles = dict(zip(self.run.results["set"], self.run.results["role"], strict=True))
        trials = EvaluationTrials(table, self.trial_speakers, roles)
        costs = {"": CostOptions(**self.cost._asdict())}
        resample_count = self.metadata.config.get("resamples", 1000)
        return MetricTables(trials, [self.scores], costs, names, resample_count, {})

    def select_worst_trials(
        self, trials: EvaluationTrials
    ) -> tuple[pd.DataFrame, list[list[tuple[str, Recording]]]]:
        """Return the trials, and for each the (side, recording) pairs as they were tested."""
        rows = []
        for set_mask in trials.set_masks.values():
            scores = select_ranking_scores(self.scores, set_mask)
            scores = pd.Series(scores, np.flatnonzero(set_mask))
            is_target = trials.is_target[set_mask]
            has_speech = scores != NO_SPEECH_SCORE  # no_speech.csv lists the others
            rows += scores[is_target & has_speech].nsmallest(WORST_TRIAL_COUNT).index.tolist()
            rows += scores[~is_target & has_speech].nlargest(WORST_TRIAL_COUNT).index.tolist()
        worst = trials.table[["set", "model", "test", "target"]].iloc[rows].reset_index(drop=True)
        worst = worst.astype({"model": str, "test": str})
        enrolments = self.protocol.enrolments.merge(worst[["set", "model"]].drop_duplicates())
        enrolled = enrolments.groupby(["set", "model"])["recording"].agg(list)
        recordings = [
            [
                (side, self.protocol.get_evaluated_recording(set_name, side, name))
                for side, names in {"test": [test], "enrol": enrolled[set_name, model]}.items()
                for name in names
            ]
            for set_name, model, test, _ in worst.itertuples(index=False)
        ]
        return worst.assign(score=self.scores.scores[rows], llr=self.scores.llrs[rows]), recordings

    def find_label_errors(self, systems: Sequence[str]) -> LabelErrors:
        """Use the embeddings of the first of `systems` that has any, and otherwise the scores."""
        reasons = []
        for system in systems:
            try:
                name = self.run.resolve_system(system)
                return check_embedding_labels(self.protocol, self.run.items("vectors", name), name)
            except InputError as error:
                reasons.append(str(error))
        self.warnings.append(
            f"No embeddings are available, so the training data are not checked. {reasons[0]}"
        )
        return check_score_labels(self.protocol, self.scores)
