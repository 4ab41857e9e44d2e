"""Attach transforms to recordings: conditions for evaluation, and data augmentation."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from sre.augmentation.condition import Condition
from sre.augmentation.crop import SilenceTrimming
from sre.augmentation.enrolment import derive_enrolment_seed
from sre.augmentation.transforms import Degradation
from sre.cache.keys import compute_cache_key
from sre.config.schema import External
from sre.data.protocol import ADAPTATION_SIDE, Protocol
from sre.data.recording import AudioTransform, Recording
from sre.errors import InputError
from sre.frontend.embedding_files import EmbeddingFiles
from sre.pipeline.condition_sources import ConditionSources
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.recordings import RecordingReader
from sre.utils.hashing import hash_values
from sre.utils.options import Options

AUDIO_ONLY_KEYS = r"(augmentation|simulated_calls)$"


def augment_training(
    conditions: Sequence[Condition], protocol: Protocol, seed: int, recordings: list[Recording]
) -> list[Recording]:
    """Return `recordings`, then a copy for each of `conditions`. Each speed gives new speakers."""
    copies = list(recordings)
    if not (recordings and protocol.augmentations):
        return copies
    for index, condition in enumerate(conditions):
        suffix = f" ×{condition.speed}" if condition.speed else ""
        renamed = [
            recording._replace(name=recording.name + suffix, speaker=recording.speaker + suffix)
            for recording in recordings
        ]
        get_seed = partial(_derive_seed, "name", (index, seed))
        copies += _copy_recordings(renamed, conditions, index, protocol, get_seed)
    return copies


def augment_enrolments(
    models: Sequence[Sequence[Recording]], conditions: Sequence[Condition], protocol: Protocol
) -> list[Sequence[Recording]]:
    """Return each model's recordings, followed by their copies for each of `conditions`."""
    if not (conditions and protocol.augmentations):
        return list(models)
    recordings = [recording for model in models for recording in model]
    copies = [
        _copy_recordings(
            recordings, conditions, index, protocol, partial(_derive_enrolment_seed, index)
        )
        for index in range(len(conditions))
    ]
    ends = np.cumsum(list(map(len, models))).tolist()
    return [
        [recording for part in (recordings, *copies) for recording in part[end - len(model) : end]]
        for model, end in zip(models, ends, strict=True)
    ]


def _copy_recordings(
    recordings: list[Recording],
    conditions: Sequence[Condition],
    index: int,
    protocol: Protocol,
    get_seed: Callable[[Recording], int],
) -> list[Recording]:
    """Return `recordings` under conditions[`index`]. Equal conditions share one label."""
    condition = conditions[index]
    copies = _attach_transforms(recordings, [protocol.augmentations[condition]], get_seed)
    label = conditions.index(condition) + 1
    return [copy._replace(augmentation=label) for copy in copies]


def apply_silence_trimming(
    experiment: ExperimentConfig, protocol: Protocol, silence_fraction: float | None
) -> Protocol:
    """Return `protocol` with trimmed training sides, if the front end drops no silence itself."""
    if silence_fraction is None or experiment.settings.features.get("detector") != "none":
        return protocol
    names = protocol.lists.index[protocol.lists[["ubm", "subspace"]].any(axis=1)]
    sides = [protocol.recordings[name] for name in names]
    trimming = SilenceTrimming(silence_fraction=silence_fraction)
    sides = _attach_transforms(sides, [trimming], lambda _: 0)
    recordings = protocol.recordings | _index_by_name(sides)
    note = f"Training sides are cut into turns, padded to {silence_fraction:.0%} silence."
    return replace(protocol, recordings=recordings, notes=[*protocol.notes, note])


def apply_conditions(
    experiment: ExperimentConfig,
    protocol: Protocol,
    corpus_transform: AudioTransform | None,
    babble_rows: pd.DataFrame,
    reader: RecordingReader,
) -> Protocol:
    """Return `protocol` with its `degraded_recordings` and its `augmentations`.

    `babble_rows` are the corpus's recordings of training speakers who are not evaluated.
    """
    options = experiment.settings.condition
    sources = ConditionSources(protocol, babble_rows, reader, experiment.settings.corpus.name)
    degradation = None
    if options.describe():
        _validate_condition(experiment, protocol)
        degradation = sources.build_evaluation(options.to_condition())
    augmentations: dict[Options, AudioTransform] = {
        condition: sources.build_augmentation(condition, degradation)
        for condition in _list_augmentations(experiment, protocol)
    }
    protocol = replace(protocol, augmentations=augmentations)
    if not (degradation or corpus_transform):
        return protocol
    get_seed = partial(_derive_seed, "key", (experiment.settings.seed,))
    degraded = {}
    sides = {"enrol": (protocol.enrolments, "recording"), "test": (protocol.trials, "test")}
    for side, (table, column) in sides.items():
        for set_name, rows in table.groupby("set"):
            stays_clean = options.calibration == "clean" and set_name == protocol.development
            is_degraded = options.side in (side, "both") and not stays_clean
            if corpus_transform or is_degraded:
                recordings = [protocol.recordings[name] for name in rows[column].unique()]
                transforms = [corpus_transform, degradation if is_degraded else None]
                recordings = _attach_transforms(recordings, transforms, get_seed)
                if is_degraded and (options.band or options.codec):
                    recordings = list(map(_update_bandwidth, recordings))
                degraded[set_name, side] = _index_by_name(recordings)
    if degradation:
        recordings = protocol.get_list_recordings("adaptation")
        recordings = _attach_transforms(recordings, [degradation], get_seed)
        degraded[ADAPTATION_SIDE] = _index_by_name(recordings)
    return replace(protocol, degraded_recordings=degraded)


def _list_augmentations(experiment: ExperimentConfig, protocol: Protocol) -> list[Condition]:
    """Return the distinct conditions of all systems; none if the corpus has features."""
    conditions: list[Condition] = []
    for spec in experiment.trainable_systems.values():
        if spec.reads_audio:
            is_trained = (
                spec.needs_training
                or protocol.has_unlabelled
                or any(trainer.adaptation_list != "corpus" for trainer in spec.trainers)
            )
            conditions += spec.augmentation if is_trained else ()
            conditions += spec.enrolment_augmentation
    if not conditions or all(r.source.kind != "features" for r in protocol.recordings.values()):
        return list(dict.fromkeys(conditions))
    # A recipe's own augmentation is omitted with a note, so that the recipe runs on any corpus.
    keys = [key for key, *_ in experiment.overrides if re.search(AUDIO_ONLY_KEYS, key)]
    if keys or any(condition.speed for condition in conditions):
        raise InputError(
            "Data augmentation needs audio, and this corpus has features. Unset "
            f"{', '.join(keys) or 'simulated_speeds'}."
        )
    return []


def _update_bandwidth(recording: Recording) -> Recording:
    """Return `recording` with the bandwidth that its last transform, a Degradation, leaves."""
    degradation, seed = recording.transforms[-1]
    assert isinstance(degradation, Degradation)
    metadata = recording.metadata
    limit_hz = degradation.measure_bandwidth(int(metadata.rate), np.random.default_rng(seed))
    metadata = metadata._replace(bandwidth_hz=min(metadata.bandwidth_hz, limit_hz))
    return recording._replace(metadata=metadata)


def _attach_transforms(
    recordings: list[Recording],
    transforms: Sequence[AudioTransform | None],
    get_seed: Callable[[Recording], int],
) -> list[Recording]:
    for transform in filter(None, transforms):
        transform_key = compute_cache_key(transform)
        recordings = [
            recording.with_transform(transform, transform_key, get_seed(recording))
            for recording in recordings
        ]
    return recordings


def _derive_seed(field_name: str, salt: tuple[int, ...], recording: Recording) -> int:
    return int(hash_values(getattr(recording, field_name), *salt), 16)


def _derive_enrolment_seed(index: int, recording: Recording) -> int:
    return derive_enrolment_seed(recording.metadata.key, index)


def _index_by_name(recordings: list[Recording]) -> dict[str, Recording]:
    return {recording.name: recording for recording in recordings}


def _validate_condition(experiment: ExperimentConfig, protocol: Protocol) -> None:
    options = experiment.settings.condition
    for name, system in experiment.systems.items():
        front_end = getattr(system, "front_end", None)
        if isinstance(system, External) or isinstance(front_end, EmbeddingFiles):
            raise InputError(
                f"The system {name} reads external embeddings or scores, so the condition "
                f"({options.describe()}) cannot reach it. Remove the system or the condition."
            )
    source_kinds = (recording.source.kind for recording in protocol.recordings.values())
    if (options.needs_audio or isinstance(options.seconds, tuple)) and "features" in source_kinds:
        raise InputError(
            f"The condition ({options.describe()}) needs audio, and this corpus has precomputed "
            "features. Add a wav.scp, or use only condition.seconds."
        )
    if options.calibration == "clean" and not (protocol.development or experiment.is_pretrained):
        raise InputError(
            "condition.calibration=clean needs a development set, and this corpus has none. Set "
            "corpus.dev_trials, or condition.calibration=matched."
        )
