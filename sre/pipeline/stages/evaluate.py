"""Stage 8: decision thresholds, calibration and metrics."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sre.config.schema import CostOptions
from sre.data.protocol import Protocol
from sre.errors import build_unknown_name_error
from sre.evaluation.costs import format_cost_label, identify_cost, load_costs
from sre.evaluation.diagnosis.breakdown import add_breakdown_columns
from sre.evaluation.folds import CalibrationFolds
from sre.evaluation.metric_tables import EvaluationTrials, MetricTables, select_breakdown_columns
from sre.evaluation.mixed_bands import attach_band_mask
from sre.evaluation.recording_quality import measure_quality
from sre.evaluation.trial_quality import fit_quality_calibration, measure_trial_qualities
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.systems import get_reported_rank
from sre.scores.calibrated import CalibratedScores
from sre.scores.calibration import NO_SPEECH_SCORE, fit_logistic
from sre.scores.metrics import Cost, Detection
from sre.scores.norms import NORMS
from sre.utils.arrays import Array, Mapper

if TYPE_CHECKING:
    from sre.pipeline.plan import Plan


@dataclass(frozen=True)
class DecisionThreshold:
    value: float

    @classmethod
    def fit(cls, cost: Cost, scores: Array, is_target: Array) -> "DecisionThreshold":
        """Return the threshold that minimises the DCF of `scores`."""
        return cls(Detection.of(scores, is_target).best(cost).threshold)

    def __call__(self, scores: Array) -> Array:
        return scores >= self.value


class ExperimentEvaluation:
    """The calibrated scores and the metrics of a plan whose stages 0 to 7 are finished.

    Without a development set, the system and norm of a trained model use its calibration.
    """

    def __init__(self, plan: "Plan") -> None:
        experiment = plan.experiment
        settings = plan.settings
        self.protocol = protocol = plan.protocol
        self.telephone_masks = plan.telephone_masks
        self.qualities = plan.qualities
        self.cost = settings.cost.to_cost()
        self.model = experiment.get_calibrated_system()
        if protocol.development or plan.qualities is not None or plan.telephone_masks:
            self.model = None
        self.no_speech_mask = np.zeros(len(protocol.trials), bool)
        self.calibrated_scores = []
        for (system, norm), step in plan.reported_steps.items():
            scores = step.load_array("scores")  # NaN for a trial with no speech
            self.no_speech_mask |= np.isnan(scores)
            rank = get_reported_rank(system, experiment.systems, settings.rank)
            self.calibrated_scores.append(self._calibrate_scores(system, norm, rank, scores))
        roles = {
            name: "development" if name == protocol.development else "validation"
            for name in protocol.sets
        }
        self.trials = EvaluationTrials(protocol.categorical_trials, protocol.trial_speakers, roles)
        metadata = {"corpus": settings.corpus.name, "overlap": protocol.overlaps}
        if experiment.is_pretrained:
            metadata["pretrained"] = True
        self.metrics = MetricTables(
            self.trials,
            self.calibrated_scores,
            load_experiment_costs(experiment),
            settings.breakdown,
            settings.resamples,
            metadata,
        )

    def _calibrate_scores(
        self, system: str, norm: str, rank: int, scores: Array
    ) -> CalibratedScores:
        has_speech = ~np.isnan(scores)
        is_carried = True
        model = self.model
        if model and (model.name, model.norm_name) == (system, norm):
            self.threshold_source = "the model's linear calibration, as there is no development set"
            calibration = model.linear_calibration
            is_carried = model.cost == format_cost_label(self.cost)
            bayes_threshold = calibration.invert_llr(self.cost.bayes_threshold)
            threshold = DecisionThreshold(model.threshold if is_carried else bayes_threshold)
            llrs = calibration(scores)
            accepted = threshold(scores)
        else:
            folds = CalibrationFolds(self.protocol, has_speech, self.telephone_masks.get(system))
            self.threshold_source = folds.source_description
            llrs, calibration, _ = folds.fit_and_apply(fit_logistic, scores)
            if self.qualities is not None:
                inputs = np.column_stack([scores, self.qualities])
                llrs = folds.fit_and_apply(fit_quality_calibration, inputs).outputs
            fit_threshold = partial(DecisionThreshold.fit, self.cost)
            accepted, threshold, _ = folds.fit_and_apply(fit_threshold, scores)
        scores = np.where(has_speech, scores, NO_SPEECH_SCORE)
        llrs = np.where(has_speech, llrs, 0)
        calibrated = CalibratedScores(
            system, norm, rank, scores, llrs, accepted, calibration, threshold.value, is_carried
        )
        return attach_band_mask(calibrated, self.telephone_masks.get(system))


def prepare_breakdown(
    experiment: ExperimentConfig, protocol: Protocol, cache_directory: Path, mapper: Mapper
) -> Protocol:
    """Return `protocol` with the trial columns of `breakdown`, or raise if one is unknown."""
    measure = partial(measure_quality, cache_directory=cache_directory, mapper=mapper)
    protocol = add_breakdown_columns(protocol, experiment.settings.breakdown, measure)
    select_breakdown_columns(protocol.trials, experiment.settings.breakdown)
    return protocol


def prepare_qualities(
    experiment: ExperimentConfig, protocol: Protocol, cache_directory: Path, mapper: Mapper
) -> Array | None:
    """Return the trials' quality measures, if the calibration reads them."""
    if experiment.settings.calibration != "quality":
        return None
    measure = partial(measure_quality, cache_directory=cache_directory, mapper=mapper)
    return measure_trial_qualities(protocol, measure)


def load_experiment_costs(experiment: ExperimentConfig) -> dict[str, CostOptions]:
    """Return the experiment's `cost`, then its additional `costs`, by name."""
    search_path = experiment.search_path
    settings = experiment.settings
    return identify_cost(search_path, settings.cost) | load_costs(search_path, settings.costs)


def check_report_options(experiment: ExperimentConfig) -> None:
    """Reject unknown system and cost names. Any system that the recipe defines is valid."""
    settings = experiment.settings
    report = settings.report
    systems = [*{*experiment.systems, *settings.system}]
    norms = {*NORMS, *settings.normalisation, *settings.norms}
    for name in report.names.keys() - systems:
        raise build_unknown_name_error("system of report.names", name, sorted(systems))
    valid_names = {*systems, *(f"{system}.{norm}" for system in systems for norm in norms)}
    for name in {*report.curves, report.baseline or systems[0]} - valid_names:
        choices = [f"{system}.{norm}" for system in settings.systems for norm in settings.norms]
        raise build_unknown_name_error(
            "system of report.curves or report.baseline", name, settings.systems + choices
        )
    load_experiment_costs(experiment)
