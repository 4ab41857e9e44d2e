"""The recordings that each system reads, and its front end: the input of planning."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from sre.augmentation.condition import Condition
from sre.data.protocol import ADAPTATION_SIDE, Protocol
from sre.data.recording import Recording, encode_speakers, group_by_speaker
from sre.errors import InputError
from sre.inference.trained_system import BOTH_SEXES
from sre.pipeline.bands import BandPartition
from sre.pipeline.conditions import augment_enrolments, augment_training
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.requirements import ADAPTATION_LISTS, needs_cohort_scores
from sre.pipeline.definition.systems import SystemConfig
from sre.pipeline.stages.groups import RecordingGroup
from sre.pipeline.stages.subspace import check_cohort
from sre.scores.norms import Block, Norm
from sre.systems.base import Trainer
from sre.utils.arrays import Array


class TrialSet(NamedTuple):
    """The trials of one evaluation set."""

    name: str
    rows: Array  # (N,): in the trial table
    pairs: Array  # (N, 2): each trial's index in `models` and in `tests`
    models: list[RecordingGroup]
    tests: list[Recording]


class TrainerLists(NamedTuple):
    trainer: Trainer
    groups: list[RecordingGroup]  # by speaker
    unlabelled: list[RecordingGroup]  # its `unlabelled_list`, one recording in each group


@dataclass(frozen=True)
class SystemLists:
    """The recordings of one system in one band, for one sex or for both."""

    name: str
    sex: str
    spec: SystemConfig
    band: BandPartition
    ubm: list[Recording]
    training: list[TrainerLists]
    cohort: list[Recording]
    sets: list[TrialSet]
    blocks: set[Block]  # the cohort scores that its norms read

    @property
    def label(self) -> str:
        name = f"{self.name}, telephone band" if self.band.is_secondary else self.name
        return name if self.sex == BOTH_SEXES else f"{name} ({self.sex})"

    @property
    def training_groups(self) -> list[RecordingGroup]:
        return [group for lists in self.training for group in lists.groups + lists.unlabelled]

    def list_scored_recordings(self) -> list[Recording]:
        """Return all recordings except those that only train the UBM."""
        groups = [*self.training_groups, self.cohort]
        for trial_set in self.sets:
            groups += [*trial_set.models, trial_set.tests]
        return [recording for group in groups for recording in group]


def select_usable_norms(experiment: ExperimentConfig, protocol: Protocol) -> dict[str, Norm]:
    """Return the norms, without those that need a cohort if it is optional and there is none."""
    has_training_list = protocol.lists.drop(columns="adaptation").any(axis=None)
    has_optional_cohort = any(
        spec.cohort_source == "optional" and needs_cohort_scores(experiment, name)
        for name, spec in experiment.trainable_systems.items()
    )
    if has_training_list or "none" not in experiment.norms or not has_optional_cohort:
        return experiment.norms
    return {name: norm for name, norm in experiment.norms.items() if not norm.blocks}


def build_system_lists(
    experiment: ExperimentConfig,
    name: str,
    band: BandPartition,
    norms: Collection[Norm],
    all_trials: pd.DataFrame,
) -> Iterator[SystemLists]:
    """Yield the lists of the system `name` in `band`: for each sex, or once for both."""
    spec = experiment.trainable_systems[name]
    protocols = {BOTH_SEXES: band.protocol}
    if experiment.settings.gender_dependent:
        sexes = sorted(set(all_trials["sex"]))
        protocols = {sex: band.protocol.filter_by_sex(sex) for sex in sexes}
    min_speakers = max(norm.min_cohort_speakers if norm.blocks else 0 for norm in norms)
    uses_cohort = min_speakers or any(trainer.uses_cohort for trainer in spec.trainers)
    for sex, protocol in protocols.items():
        ubm = protocol.get_list_recordings("ubm") if spec.ubm else []
        if spec.ubm and not ubm:
            raise InputError(
                f"No recording is left to train the UBM of {name}. Give training speakers who are "
                "not evaluated, or declare the overlap with overlap=keep."
            )
        cohort = []
        if uses_cohort and spec.cohort_source != "model":
            cohort = protocol.select_cohort(spec.cohort.list, spec.cohort.size)
            check_cohort(encode_speakers(cohort), min_speakers)
        labelled = protocol.get_list_recordings("subspace") if spec.trainers else []
        conditions = spec.augmentation if spec.reads_audio else ()
        augment = partial(augment_training, conditions, protocol, experiment.settings.seed)
        enrolment_conditions = spec.enrolment_augmentation if spec.reads_audio else ()
        yield SystemLists(
            name,
            sex,
            spec,
            band,
            ubm,
            list(_iter_trainer_lists(spec, group_by_speaker(augment(labelled)), protocol, augment)),
            cohort,
            list(_iter_trial_sets(protocol, enrolment_conditions)),
            {block for norm in norms for block in norm.blocks},
        )


def _iter_trainer_lists(
    spec: SystemConfig,
    speakers: list[list[Recording]],
    protocol: Protocol,
    augment: Callable[[list[Recording]], list[Recording]],
) -> Iterator[TrainerLists]:
    for trainer in spec.trainers:
        name = trainer.adaptation_list or trainer.unlabelled_list
        recordings = augment(_select_adaptation_recordings(name, protocol)) if name else []
        unlabelled: list[RecordingGroup] = [[recording] for recording in recordings]
        if not trainer.adaptation_list:
            max_count = trainer.get_max_recordings_per_speaker()
            groups = [_subsample_evenly(speaker, max_count) for speaker in speakers]
            yield TrainerLists(trainer, groups, unlabelled)
        elif name != "corpus" or protocol.has_unlabelled:
            yield TrainerLists(trainer, unlabelled, [])


def _select_adaptation_recordings(list_name: str, protocol: Protocol) -> list[Recording]:
    if list_name == "development":
        return protocol.select_development_recordings()
    recordings = protocol.get_list_recordings(ADAPTATION_LISTS.get(list_name, list_name))
    if list_name != "corpus":
        return recordings
    ids = (recording.name for recording in recordings)
    return protocol.get_evaluated_recordings(*ADAPTATION_SIDE, ids)


def collect_training_notes(systems: Sequence[SystemLists], protocol: Protocol) -> list[str]:
    """Return notes on which systems are adapted, and on data or settings that had no effect."""
    notes = {
        f"{lists.label} is adapted to {sum(not r.augmentation for [r] in groups):,} "
        f"unlabelled recordings ({trainer.adaptation_list})."
        for lists in systems
        for trainer, groups, _ in lists.training
        if trainer.adaptation_list
    }
    used_lists = {trainer.adaptation_list for lists in systems for trainer, *_ in lists.training}
    if protocol.has_unlabelled and "corpus" not in used_lists:
        notes.add("corpus.adapt had no effect: only a back end that is trained here can adapt.")
    requests_augmentation = any(lists.spec.augmentation for lists in systems)
    recordings = (r for lists in systems for group in lists.training_groups for r in group)
    if requests_augmentation and not any(recording.transforms for recording in recordings):
        notes.add("No system here learns from training audio, so no copies of it were simulated.")
    return sorted(notes)


def _iter_trial_sets(protocol: Protocol, conditions: Sequence[Condition]) -> Iterator[TrialSet]:
    for name, trials in protocol.categorical_trials.groupby("set", observed=True):
        rows, model_ids = _factorise_ids(trials["model"])
        columns, test_ids = _factorise_ids(trials["test"])
        enrolments = protocol.enrolments[protocol.enrolments["set"] == name]
        enrolment_ids = enrolments["recording"].tolist()
        recordings = protocol.get_evaluated_recordings(name, "enrol", enrolment_ids)
        # The extra group collects the enrolments of models without a trial, whose index is -1.
        groups: list[list[Recording]] = [[] for _ in range(len(model_ids) + 1)]
        indices = model_ids.get_indexer(enrolments["model"]).tolist()
        for index, recording in zip(indices, recordings, strict=True):
            groups[index].append(recording)
        tests = protocol.get_evaluated_recordings(name, "test", test_ids.tolist())
        models = augment_enrolments(groups[:-1], conditions, protocol)
        pairs = np.column_stack([rows, columns])
        yield TrialSet(name, trials.index.to_numpy(), pairs, models, tests)


def _factorise_ids(ids: pd.Series) -> tuple[Array, pd.Index]:
    """Return the index of each categorical id among the distinct ids, and the distinct ids."""
    indices, codes = pd.factorize(ids.cat.codes, sort=True)
    return indices, ids.cat.categories[codes]


def _subsample_evenly(group: RecordingGroup, max_count: int | None) -> RecordingGroup:
    """Select evenly spaced recordings, so that they span the speaker's sessions."""
    if max_count is None or len(group) <= max_count:
        return group
    return [group[index * len(group) // max_count] for index in range(max_count)]
