"""All the steps of an experiment. Cache keys are known before any work, so equal steps are shared.

The plan is built forwards, from the recordings, and no step modifies an earlier one.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sre.cache.keys import compute_cache_key
from sre.cache.stage import Stage
from sre.cache.step import Step
from sre.config.schema import External, Fusion
from sre.data.protocol import Protocol
from sre.frontend.base import Extractor
from sre.frontend.embedding import EmbeddingExtractor
from sre.frontend.embedding_files import EmbeddingFiles
from sre.models.devices import Device
from sre.pipeline.bands import BandPartition, assign_bands
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.systems import SystemConfig, select_norms
from sre.pipeline.stages.enrol import EnrolmentStep
from sre.pipeline.stages.features import EmbeddingFileStep, FeatureStep
from sre.pipeline.stages.fusion import FusionStep, read_external_scores
from sre.pipeline.stages.groups import BackgroundSteps, GroupedRecordings
from sre.pipeline.stages.imported import ImportStep
from sre.pipeline.stages.normalise import NormalisationStep, ScoredSet
from sre.pipeline.stages.score import MAX_CACHED_SCORES, ScoringStep, StreamedScores
from sre.pipeline.stages.stats import StatisticsStep
from sre.pipeline.system_lists import (
    SystemLists,
    TrialSet,
    build_system_lists,
    collect_training_notes,
    select_usable_norms,
)
from sre.pipeline.training_plan import ImportPlanner, SubsystemSteps, TrainingPlanner
from sre.scores.norms import NORMS, Norm
from sre.utils.arrays import Array


class Plan:
    def __init__(
        self, experiment: ExperimentConfig, protocol: Protocol, cache_directory: Path
    ) -> None:
        self.experiment = experiment
        self.settings = experiment.settings
        self.protocol = protocol
        self.cache_directory = cache_directory
        self.norms = select_usable_norms(experiment, protocol)
        self.device = Device(self.settings.device)
        self.steps: dict[str, Step] = {}  # by cache key
        self.subsystem_steps: dict[str, dict[str, SubsystemSteps]] = {}  # by system, then by sex
        self.telephone_steps: dict[str, dict[str, SubsystemSteps]] = {}  # a second band's, likewise
        # The trials that a telephone variant scores, by system or fusion, if there are any.
        self.telephone_masks: dict[str, Array] = {}
        self.weight_steps: dict[str, Step] = {}  # of embedding extractors, by system
        self.final_steps: dict[tuple[str, str], Step] = {}  # by system and norm
        self.qualities: Array | None = None  # of the trials, with calibration=quality
        self.notes: list[str] = []
        if dropped_norms := [name for name in experiment.norms if name not in self.norms]:
            names = ", ".join(dropped_norms)
            self.notes.append(f"The corpus has no cohort, so these norms are left out: {names}.")
        planner_class = ImportPlanner if experiment.is_pretrained else TrainingPlanner
        self.planner = planner_class(self._add_step, self.settings.seed, self.device)
        self._plan_systems()

    def get_stage_steps(self, stage: Stage) -> list[Step]:
        return [step for step in self.steps.values() if step.stage == stage]

    def get_stage_devices(self, stage: Stage) -> list[str]:
        """Return the devices that computed a finished stage's outputs, in this or earlier runs."""
        return sorted({step.read_entry()["device"] for step in self.get_stage_steps(stage)})

    def get_norms(self, system: str) -> dict[str, Norm]:
        names = select_norms(system, self.experiment.systems, self.norms)
        return {name: self.norms.get(name, NORMS["none"]) for name in names}

    def get_final_step(self, system: str, norm: str) -> Step:
        """Return the stage 7 step. External scores have no cohort, so they ignore `norm`."""
        return self.final_steps.get((system, norm)) or self.final_steps[system, "none"]

    @property
    def reported_steps(self) -> dict[tuple[str, str], Step]:
        """The final steps of the selected systems, in their order, by system and norm."""
        steps = self.final_steps.items()
        return {
            key: step for name in self.settings.systems for key, step in steps if key[0] == name
        }

    def _add_step[AnyStep: Step](self, step: AnyStep) -> AnyStep:
        registered = self.steps.setdefault(step.key, step)
        assert isinstance(registered, type(step))
        return registered

    def _plan_systems(self) -> None:
        systems: list[SystemLists] = []
        for name, spec in self.experiment.trainable_systems.items():
            norms = self.get_norms(name).values()
            for band in self._assign_bands(name, spec):
                systems += build_system_lists(
                    self.experiment, name, band, norms, self.protocol.trials
                )
        self.notes += collect_training_notes(systems, self.protocol)
        scored_sets: dict[str, list[ScoredSet]] = {name: [] for name in self.experiment.systems}
        for lists, background in self._plan_background_steps(systems):
            subsystem = self.planner.plan_subsystem(lists, background)
            steps = self.telephone_steps if lists.band.is_secondary else self.subsystem_steps
            steps.setdefault(lists.name, {})[lists.sex] = subsystem
            for trial_set in lists.sets:
                scored_sets[lists.name].append(self._plan_scoring(lists, subsystem, trial_set))
        for name, sets in scored_sets.items():
            self._plan_final_scores(name, sets)

    def _assign_bands(self, name: str, spec: SystemConfig) -> list[BandPartition]:
        if isinstance(spec.front_end, EmbeddingFiles):
            return [BandPartition(spec.front_end, self.protocol)]
        wide = spec.front_end
        telephone = spec.telephone_front_end
        if isinstance(wide, EmbeddingExtractor):  # loading may determine its sample rate
            wide = self._load_extractor(name, spec)
            # A back end that is trained on narrowband copies tolerates different band edges.
            unfiltered = spec.accepts_narrowband and self.settings.band != "telephone"
            telephone = telephone and wide.to_narrowband(unfiltered)
        bands, notes = assign_bands(
            wide,
            telephone,
            spec.band,
            self.protocol,
            accepts_narrowband=spec.accepts_narrowband,
            # An extractor's back end also serves its telephone variant, unless trials need one.
            trains_both=not spec.reads_embeddings,
            is_pretrained=self.experiment.is_pretrained,
        )
        self.notes += [note for note in notes if note not in self.notes]
        if bands[-1].is_telephone and len(trials := bands[-1].protocol.trials):
            self.telephone_masks[name] = mask = self.protocol.trials.index.isin(trials.index)
            if not mask.all():
                self.protocol = self.protocol.mark_telephone_trials(mask)
        return bands

    def _load_extractor(self, name: str, spec: SystemConfig) -> EmbeddingExtractor:
        extractor = spec.load_extractor(self.device)
        if weights := extractor.get_weights():
            label = f"the weights of {extractor.label}"
            step = ImportStep(Stage.FEATURES, self.cache_directory, label, weights)
            self.weight_steps[name] = self._add_step(step)
        return extractor

    def _plan_background_steps(
        self, systems: list[SystemLists]
    ) -> Iterator[tuple[SystemLists, BackgroundSteps]]:
        """Plan stages 1 to 3. Systems with equal front ends share their features."""
        precomputed = [lists for lists in systems if not lists.spec.reads_audio]
        for group in _group_systems(precomputed, lambda lists: lists.name):
            embeddings = self.protocol.embeddings[group[0].name]
            step = EmbeddingFileStep(self.cache_directory, self.protocol.recordings, embeddings)
            background = BackgroundSteps(self._add_step(step), None)
            yield from ((lists, background) for lists in group)
        systems = [lists for lists in systems if lists.spec.reads_audio]
        feature_steps: list[FeatureStep] = []
        for group in _group_systems(systems, lambda lists: compute_cache_key(lists.band.front_end)):
            recordings = (r for lists in group for r in lists.ubm + lists.list_scored_recordings())
            extractor = group[0].band.front_end
            assert isinstance(extractor, Extractor)
            features = self._add_step(FeatureStep(self.cache_directory, extractor, recordings))
            feature_steps.append(features)
            features.fused_steps = feature_steps
            yield from self._plan_statistics(group, features)

    def _plan_statistics(
        self, systems: list[SystemLists], features: FeatureStep
    ) -> Iterator[tuple[SystemLists, BackgroundSteps]]:
        """Plan stages 2 and 3. Systems with equal UBMs share their statistics."""
        ubms = {
            lists.label: self.planner.plan_ubm(lists, features)
            for lists in systems
            if lists.spec.system.uses_ubm
        }
        for group in _group_systems(systems, lambda lists: id(ubms.get(lists.label))):
            stats = None
            if ubm := ubms.get(group[0].label):
                recordings = (r for lists in group for r in lists.list_scored_recordings())
                stats = self._add_step(StatisticsStep(features, ubm, recordings, self.device))
            yield from ((lists, BackgroundSteps(features, stats)) for lists in group)

    def _plan_scoring(
        self, lists: SystemLists, subsystem: SubsystemSteps, trial_set: TrialSet
    ) -> ScoredSet:
        """Plan stages 5 and 6 for the trials of one set."""
        label = f"{lists.label}: {trial_set.name}"
        speakers = GroupedRecordings(subsystem.background, trial_set.models)
        tests = GroupedRecordings(subsystem.background, [[test] for test in trial_set.tests])
        models = self._add_step(EnrolmentStep(label, lists.spec.system, speakers))
        scores = self._add_step(ScoringStep(f"{label} trials", models, tests, trial_set.pairs))

        def plan_block(side: str, count: int, *operands: Any) -> ScoringStep | StreamedScores:
            if count * len(subsystem.cohort.speakers) > MAX_CACHED_SCORES:
                return StreamedScores(*operands)
            return self._add_step(ScoringStep(f"{label} {side} by cohort", *operands))

        blocks = {}
        if "z" in lists.blocks:
            blocks["z"] = plan_block("models", len(trial_set.models), models, subsystem.cohort)
        if "t" in lists.blocks:
            blocks["t"] = plan_block("tests", len(trial_set.tests), subsystem.cohort_models, tests)
            if isinstance(blocks["t"], ScoringStep) and lists.spec.system.scores_frames:
                scores.fused_block = blocks["t"]
        return ScoredSet(
            trial_set.rows,
            trial_set.pairs,
            scores,
            blocks,
            subsystem.cohort_scores,
            subsystem.cohort,
        )

    def _plan_final_scores(self, name: str, sets: Sequence[ScoredSet]) -> None:
        """Plan stage 7."""
        spec = self.experiment.systems[name]
        masks = self.telephone_masks
        if isinstance(spec, Fusion) and (names := masks.keys() & spec.members):
            masks[name] = np.logical_or.reduce([masks[member] for member in names])
        for norm_name, norm in self.get_norms(name).items():
            step: Step
            if isinstance(spec, External):
                arrays = {"scores": read_external_scores(spec, self.protocol.trials)}
                label = f"{name}, from files"
                step = ImportStep(Stage.NORMALISE, self.cache_directory, label, arrays)
            elif isinstance(spec, Fusion):
                members = [self.get_final_step(member, norm_name) for member in spec.members]
                weights = [spec.get_fixed_calibration(norm_name, band) for band in (False, True)]
                step = FusionStep(name, weights, members, self.protocol, masks.get(name))
            else:
                label = f"{name}, norm {norm_name}"
                step = NormalisationStep(label, norm, spec.cohort.top, sets)
            self.final_steps[name, norm_name] = self._add_step(step)


def _group_systems(
    systems: Sequence[SystemLists], key: Callable[[SystemLists], object]
) -> list[list[SystemLists]]:
    groups: dict[object, list[SystemLists]] = {}
    for lists in systems:
        groups.setdefault(key(lists), []).append(lists)
    return list(groups.values())
