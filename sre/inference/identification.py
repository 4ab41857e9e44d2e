"""Enrolment into a gallery, open-set identification, and scoring of trial lists.

Each file is decoded once.
"""

import os
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock

from sre.data.recording import hash_audio
from sre.engine.threads import open_threads
from sre.errors import InputError
from sre.inference.decisions import Decision, EnrolledSpeakers
from sre.inference.gallery import Gallery
from sre.inference.trained_system import RecordingFeatures, TrainedSystem
from sre.inference.trials import TrialSubset, batch_trials
from sre.inference.verifier import Verifier
from sre.io.audio.inputs import Audio, collect_audio_errors, load_audio, to_audio_list
from sre.io.audio.source import FilePath, Source
from sre.io.lists.audio_lists import load_trials, read_speaker_sources
from sre.utils import signals
from sre.utils.arrays import iter_slices
from sre.utils.logging import log, map_with_progress

BATCH_SIZE = 16  # speakers or files


@dataclass(frozen=True)
class Candidate:
    speaker: str
    score: float
    llr: float
    accepted: bool  # at a threshold that depends on the gallery's size
    reason: str | None  # why the trial is declined, if it is


@dataclass(frozen=True)
class Identification:
    file: str
    candidates: list[Candidate]  # by descending score
    speaker: str | None  # the best accepted candidate, unless a declined one scores higher
    speech_seconds: float
    reason: str | None  # why all candidates are declined, or that higher-scoring one


class _Enrolment(NamedTuple):
    name: str
    audio: list[Audio]
    previous_sources: dict[str, Any]  # as in Gallery.recordings


def enrol(
    model: FilePath | Verifier,
    voices: FilePath | Mapping[str, Any],
    gallery: FilePath,
    replace: bool = False,
) -> list[str]:
    """Add speakers to the file `gallery`, creating it if needed, and return all its names.

    `model` is an exported file or its `Verifier`. `voices` is a directory of speaker/…/file, a list
    file of `speaker file`, or a dict from each name to audio or a list of audio. A list with a
    header may select spans and channels (docs/own-data.md). A speaker who is already in the gallery
    is enrolled again, from the previous recordings too unless `replace` is set.
    """
    trained = _to_verifier(model).trained
    path = Path(gallery)
    sources: Any = read_speaker_sources(voices) if isinstance(voices, str | os.PathLike) else voices
    if not (isinstance(sources, Mapping) and sources):
        raise InputError("voices must be a directory, a list file, or a dict from names to audio.")
    with FileLock(path.with_name(f".{path.name}.lock")), open_threads() as mapper:
        existing = Gallery([], EnrolledSpeakers([], {}), [])
        if path.exists():
            existing = Gallery.read(path, trained)
        previous = {} if replace else dict(zip(existing.names, existing.recordings, strict=True))
        enrolments = [
            _Enrolment(str(name), to_audio_list(audio), previous.get(str(name), {}))
            for name, audio in sources.items()
        ]
        batches = list(batched(enrolments, BATCH_SIZE // 4))
        enrol_batch = partial(_enrol_batch, trained)
        with collect_audio_errors(audio for enrolment in enrolments for audio in enrolment.audio):
            parts = list(map_with_progress(mapper, enrol_batch, batches, "enrolling"))
        added = Gallery(
            [enrolment.name for enrolment in enrolments],
            EnrolledSpeakers.join([part.speakers for part in parts]),
            [recordings for part in parts for recordings in part.recordings],
        )
        for index, name in enumerate(added.names):
            quality = added.speakers.get_quality(index)
            if not quality.seconds:
                raise InputError(f"The recordings of {name} hold no speech. Give others.")
            if quality.decline_reason:
                remedy = "Add better recordings, or --replace these."
                log.warning(f"{name} cannot be accepted yet. {quality.decline_reason} {remedy}")
        merged = existing.merge_speakers(added)
        merged.write(path, trained)
    return merged.names


def identify(
    model: FilePath | Verifier, gallery: FilePath, files: Audio | Iterable[Audio], top: int = 5
) -> list[Identification]:
    """Return which speaker of the file `gallery`, if any, is in each of `files`.

    `model` must be the one that made the gallery. Each result lists the `top` candidates.
    """
    if top < 1:
        raise InputError(f"top is {top}, and must be at least 1.")
    verifier = _to_verifier(model)
    audio = to_audio_list(files)
    enrolled = Gallery.read(Path(gallery), verifier.trained)
    speaker_count = len(enrolled.names)

    def identify_batch(batch: Sequence[Audio]) -> list[Identification]:
        tests = [verifier.extract_representation(item, enrolled.speakers) for item in batch]
        columns, rows = np.indices((len(tests), speaker_count)).reshape(2, -1)
        decisions = enrolled.speakers.decide(
            verifier.trained, tests, (rows, columns), speaker_count
        )
        return [
            _rank_candidates(test.quality.name, enrolled.names, decisions[span], top)
            for test, span in zip(tests, iter_slices(len(decisions), speaker_count), strict=True)
        ]

    with collect_audio_errors(audio), open_threads() as mapper:
        batches = list(batched(audio, BATCH_SIZE))
        results = map_with_progress(mapper, identify_batch, batches, "identifying")
        return [identification for batch in results for identification in batch]


def score(
    model: FilePath | Verifier,
    trials: FilePath | Iterable[Sequence[Any]],
    root: FilePath | None = None,
    channel: str | None = None,
) -> pd.DataFrame:
    """Return each trial's `model`, `test`, `target` if known, and the fields of its `Decision`.

    `trials` is a list file, with or without labels, or rows of an enrolment and a test, each a
    path or a `Source`, and optionally a label. Relative paths are resolved against `root`, and
    `channel` selects a channel of two-channel audio.
    """
    verifier = _to_verifier(model)
    table, sources_by_id = load_trials(trials, root, channel)
    ids = *table["model"], *table["test"]
    codes, sources = pd.factorize(pd.Series([sources_by_id[name] for name in ids]))
    (rows, model_codes), (columns, test_codes) = map(pd.factorize, np.split(codes, 2))
    with (
        collect_audio_errors(sources),
        _open_temporary_directory() as directory,
        open_threads() as mapper,
    ):
        # The features of a file that is both enrolled and tested are cached on disk.
        shared_codes = np.intersect1d(model_codes, test_codes)
        cache_paths = {code: Path(directory, str(code)) for code in shared_codes}

        def extract_features(
            code: int, models: EnrolledSpeakers | None = None
        ) -> RecordingFeatures:
            if code in cache_paths and cache_paths[code].exists():
                return pickle.loads(cache_paths[code].read_bytes())  # this process wrote it
            features = verifier.extract_representation(sources[code], models)
            if code in cache_paths:
                cache_paths[code].write_bytes(pickle.dumps(features))
            return features

        def enrol_batch(batch: Sequence[int]) -> EnrolledSpeakers:
            recordings = [[extract_features(code)] for code in batch]
            return EnrolledSpeakers.enrol(verifier.trained, recordings, [None] * len(batch))

        def score_batch(task: tuple[Sequence[int], TrialSubset]) -> pd.DataFrame:
            batch, subset = task
            tests = [extract_features(code, speakers) for code in batch]
            decisions = speakers.decide(verifier.trained, tests, subset.trials)
            return pd.DataFrame(map(vars, decisions), subset.positions)

        model_batches = list(batched(model_codes, BATCH_SIZE))
        parts = map_with_progress(mapper, enrol_batch, model_batches, "enrolling")
        speakers = EnrolledSpeakers.join(list(parts))
        test_batches = list(batched(test_codes, BATCH_SIZE))
        subsets = batch_trials((rows, columns), list(map(len, test_batches)))
        tasks = list(zip(test_batches, subsets, strict=True))
        scored = table.join(pd.concat(map_with_progress(mapper, score_batch, tasks, "scoring")))
        scored.attrs = table.attrs
        return scored


@contextmanager
def _open_temporary_directory() -> Iterator[str]:
    """Yield a directory that is removed even on Ctrl-C, as it will hold biometric features."""
    directory = TemporaryDirectory(ignore_cleanup_errors=True)
    with directory as name, signals.register_cleanup(directory.cleanup):
        yield name


def _to_verifier(model: FilePath | Verifier) -> Verifier:
    return model if isinstance(model, Verifier) else Verifier(model)


def _enrol_batch(trained: TrainedSystem, enrolments: Sequence[_Enrolment]) -> Gallery:
    features, sources = zip(*map(partial(_extract_enrolment, trained), enrolments), strict=True)
    speakers = EnrolledSpeakers.enrol(trained, features, [None] * len(enrolments))
    return Gallery([enrolment.name for enrolment in enrolments], speakers, list(sources))


def _extract_enrolment(
    trained: TrainedSystem, enrolment: _Enrolment
) -> tuple[list[RecordingFeatures], dict[str, Source | None]]:
    """Return the features and sources of the new and previous recordings, without duplicates."""
    features = []
    sources = {}
    for audio in enrolment.audio:
        decoded = load_audio(audio)
        if (key := hash_audio(*decoded[:2])) not in sources:
            features.append(trained.extract_features(*decoded))
            sources[key] = _to_absolute_source(audio)
    for key, fields in enrolment.previous_sources.items():
        if key in sources:
            continue
        source = fields and Source(*fields[:4])  # without its kind, so never a command
        exists = source and all(Path(path).is_file() for path in source.paths)
        if not exists or hash_audio(*(decoded := load_audio(source))[:2]) != key:
            raise InputError(
                f"{enrolment.name} was enrolled from audio that is missing or changed "
                f"({source.paths[0] if source else 'samples'}). Give that audio too, or discard "
                "the previous enrolment with --replace."
            )
        features.append(trained.extract_features(*decoded))
        sources[key] = source
    return features, sources


def _to_absolute_source(audio: Any) -> Source | None:
    source = Source(audio) if isinstance(audio, str | Path) else audio
    if not isinstance(source, Source) or source.kind != "audio":
        return None
    return Source([Path(path).absolute() for path in source.paths], *source[1:])


def _rank_candidates(
    file: str, names: list[str], decisions: Sequence[Decision], top: int
) -> Identification:
    ranked = sorted(zip(names, decisions, strict=True), key=lambda pair: -pair[1].score)
    candidates = [
        Candidate(name, decision.score, decision.llr, decision.accepted, decision.reason)
        for name, decision in ranked[:top]
    ]
    best = ranked[0][1]
    reason = best.reason if all(decision.reason for decision in decisions) else None
    speaker = None
    if any(decision.accepted for decision in decisions):
        # A declined candidate with a higher score may be the true speaker.
        name, first = next(pair for pair in ranked if pair[1].accepted or pair[1].reason)
        speaker, reason = (name, None) if first.accepted else (None, first.reason)
    return Identification(file, candidates, speaker, best.speech_seconds, reason)
