"""The steps that give a trained system: training in stages 2 to 4, or import from `model`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sre.cache.stage import Stage
from sre.cache.step import Step
from sre.errors import InputError
from sre.inference.subsystem import Subsystem
from sre.models.devices import Device
from sre.pipeline.definition.systems import PretrainedSystem
from sre.pipeline.stages.enrol import EnrolmentStep
from sre.pipeline.stages.features import FeatureStep
from sre.pipeline.stages.groups import BackgroundSteps, GroupedRecordings
from sre.pipeline.stages.imported import CohortImportStep, ImportStep
from sre.pipeline.stages.score import ScoringStep
from sre.pipeline.stages.subspace import TrainingStep
from sre.pipeline.stages.ubm import UbmStep
from sre.pipeline.system_lists import SystemLists


class SubsystemSteps(NamedTuple):
    """The steps whose outputs are the arrays of a Subsystem, for one sex or for both."""

    background: BackgroundSteps
    cohort: GroupedRecordings | CohortImportStep
    cohort_models: EnrolmentStep | CohortImportStep | None
    cohort_scores: Step | None


@dataclass(frozen=True)
class TrainingPlanner:
    add_step: Callable[[Any], Any]  # registers a step, and returns it or an equal earlier one
    seed: int
    device: Device

    def plan_ubm(self, lists: SystemLists, features: FeatureStep) -> Step:
        assert lists.spec.ubm
        return self.add_step(UbmStep(features, lists.ubm, lists.spec.ubm, self.seed, self.device))

    def plan_subsystem(self, lists: SystemLists, background: BackgroundSteps) -> SubsystemSteps:
        """Plan stage 4, and the cohort's part of stages 5 and 6."""
        members = [[recording] for recording in lists.cohort]
        for trainer, groups, unlabelled_groups in lists.training:
            speakers = GroupedRecordings(background, groups)
            cohort_groups = members if trainer.uses_cohort else []
            cohort = GroupedRecordings(background, cohort_groups, is_cohort=True)
            unlabelled = GroupedRecordings(background, unlabelled_groups)
            step = self.add_step(TrainingStep(lists.label, trainer, speakers, cohort, unlabelled))
            background = replace(background, training_steps=(*background.training_steps, step))
        label = f"{lists.label}: cohort"
        cohort = GroupedRecordings(background, members, is_cohort=True)
        models = scores = None
        if {"t", "cohort"} & lists.blocks:
            models = self.add_step(EnrolmentStep(label, lists.spec.system, cohort))
        if models and "cohort" in lists.blocks:
            scores = self.add_step(ScoringStep(f"{label} by cohort", models, cohort))
        return SubsystemSteps(background, cohort, models, scores)


class ImportPlanner(TrainingPlanner):
    """Copies a PretrainedSystem's arrays to the stage cache, for later stages and export."""

    def plan_ubm(self, lists: SystemLists, features: FeatureStep) -> Step:
        arrays = _get_subsystem(lists).scorers[lists.sex].background.ubm.to_arrays()
        label = f"UBM of the model's {lists.label}"
        return self.add_step(ImportStep(Stage.UBM, features.cache_directory, label, arrays))

    def plan_subsystem(self, lists: SystemLists, background: BackgroundSteps) -> SubsystemSteps:
        arrays = _get_subsystem(lists).scorers[lists.sex].background.to_arrays()
        label = f"training of the model's {lists.label}"
        step = ImportStep(Stage.SUBSPACE, background.features.cache_directory, label, arrays)
        background = replace(background, training_steps=(self.add_step(step),))
        if lists.spec.cohort_source != "model":
            return super().plan_subsystem(lists, background)
        cohort = _get_subsystem(lists).cohorts[lists.sex]
        label = f"{lists.label}: cohort"
        imported = self.add_step(CohortImportStep(label, lists.spec.system, background, cohort))
        return SubsystemSteps(background, imported, imported, imported)


def _get_subsystem(lists: SystemLists) -> Subsystem:
    """Return the trained subsystem of the band of `lists`. Raise if it lacks their sex."""
    spec = lists.spec
    assert isinstance(spec, PretrainedSystem)
    subsystem = spec.telephone_subsystem if lists.band.is_telephone else spec.subsystem
    if lists.sex not in subsystem.scorers:
        sexes = " and ".join(subsystem.scorers)
        raise InputError(f"{spec.source} has models for {sexes}, not for '{lists.sex}'.")
    return subsystem
