"""Assemble a corpus from a table of recordings, its evaluation sets and its training data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sre.corpora.common.directory_tree import (
    AUDIO_SUBDIRECTORIES,
    LAYOUT_DESCRIPTION,
    find_speaker_root,
    scan_trees,
)
from sre.corpora.common.kaldi_directory import read_utt2spk
from sre.corpora.common.manifest_reader import ManifestReader
from sre.corpora.common.speaker_split import SplitOptions, split_recordings
from sre.corpora.common.trial_sets import EvaluationSets, find_development_set
from sre.data.corpus import Corpus, CorpusRequirements
from sre.data.protocol import find_connected_components
from sre.errors import InputError
from sre.io.lists.ids import sanitise_id
from sre.io.lists.trial_lists import add_dropped_count, collect_evaluated_ids, join_sets
from sre.io.paths import AUDIO_SUFFIXES, enumerate_paths, find_audio_files, require_path, walk_files
from sre.io.tables.headings import Channel, to_channel_index

TRAINING_DESCRIPTION = f"{LAYOUT_DESCRIPTION}, a manifest or, for embeddings, a utt2spk file"
FILE_SESSION_NOTE = (
    "A file with no session directory, or no `session` in a manifest, counts as a session. If such "
    "files were recorded in one session, the error rates are too low."
)


def assemble_corpus(
    recordings: pd.DataFrame,
    sets: EvaluationSets,
    dropped: dict[str, int],
    needs: CorpusRequirements,
    *,
    training: pd.DataFrame | None,
    adapt: Path | None,
    held_out: Sequence[str] = (),
) -> Corpus:
    """Return the corpus. Without `training`, the `recordings` in no trial are the training data.

    The speakers `held_out` never train. Stage 0 removes all other evaluation speakers.
    """
    enrolments, trials = join_sets(sets)
    evaluated_ids = collect_evaluated_ids(enrolments, trials)
    in_trials = recordings["recording"].isin(evaluated_ids)
    is_training = ~in_trials & ~recordings["speaker"].isin(held_out)
    notes = []
    if (speakers := _infer_speakers_from_trials(recordings, enrolments, trials)) is not None:
        is_training[:] = False
        recordings = recordings.assign(speaker=speakers)
        notes.append("There are no speaker labels, so speakers are inferred from target trials.")
    if training is None:
        training = recordings[is_training]
    else:
        training = training[~training["recording"].isin(evaluated_ids)]
        is_training = recordings["path"].isin(training["path"])
    if training.empty and needs.training:
        raise InputError(
            f"No recording of corpus.root is left to train on. Set corpus.train to "
            f"{TRAINING_DESCRIPTION}."
        )
    unused_count = (~in_trials & ~is_training).sum()
    add_dropped_count(dropped, "recordings in no trial and not in training", unused_count)
    parts = [_set_training_flags(recordings[in_trials], False), _set_training_flags(training, True)]
    if adapt:
        parts.append(_scan_adaptation_directory(adapt))
    development = find_development_set(sets)
    table = pd.concat(parts, ignore_index=True)
    return Corpus(table, enrolments, trials, development, notes=notes, dropped=dropped)


def assemble_user_corpus(
    recordings: pd.DataFrame,
    sets: EvaluationSets | None,
    dropped: dict[str, int],
    needs: CorpusRequirements,
    *,
    training: pd.DataFrame | None,
    adapt: Path | None,
    channel: Channel,
    split: SplitOptions,
    seed: int,
) -> Corpus:
    """Return `assemble_corpus` of a directory tree or a manifest, with `channel` as the default.

    Without `sets`, speakers are held out by `split` and `seed`, and the trials are generated.
    `recordings` must then have `has_session`, which is false if a session is only its file.
    """
    held_out: list[str] = []
    notes: list[str] = []
    if sets is None:
        # Cohort speakers are always reserved, so that the trials do not depend on the systems.
        must_train = needs.cohort and training is None
        sets, held_out, notes = split_recordings(recordings, split, seed, must_train=must_train)
        if not recordings["has_session"].all():
            notes.append(FILE_SESSION_NOTE)
    corpus = assemble_corpus(
        recordings, sets, dropped, needs, training=training, adapt=adapt, held_out=held_out
    )
    if "channel" not in corpus.recordings:
        corpus.recordings["channel"] = to_channel_index(channel)
    elif channel:
        corpus.recordings = corpus.recordings.fillna({"channel": to_channel_index(channel)})
    corpus.notes = [*notes, *corpus.notes]
    return corpus


def read_training_data(
    paths: Path | list[Path] | None,
    reader: ManifestReader,
    dropped: dict[str, int],
    sexes: Path | None = None,
    subdirectories: Sequence[str] = AUDIO_SUBDIRECTORIES,
) -> pd.DataFrame | None:
    """Return the recordings of corpus.train, with ids that start `train:`, `train2:` and so on."""
    if not paths:
        return None
    parts = []
    for name, path in enumerate_paths("train", paths).items():
        path = require_path(path, "corpus.train", TRAINING_DESCRIPTION)
        if utt2spk := _find_utt2spk(path):
            if reader.needs_audio:
                raise InputError(
                    "a utt2spk names no audio, but a selected system reads audio. Set corpus.train "
                    f"to {LAYOUT_DESCRIPTION} or a manifest, or use corpus=kaldi.",
                    utt2spk,
                )
            recordings = read_utt2spk(utt2spk).reset_index(names="recording")
        elif path.is_dir():
            root = find_speaker_root(path, subdirectories)
            recordings = scan_trees([root], "corpus.train", sexes, dropped)
        else:
            recordings = reader.read_manifests([path], needs_speakers=True)[0]
        parts.append(recordings.assign(recording=f"{name}:" + recordings["recording"]))
    training = pd.concat(parts, ignore_index=True)
    return training.drop_duplicates(
        training.columns.intersection(["path", "channel", "start", "end"])
    )


def _find_utt2spk(path: Path) -> Path | None:
    """Return `path` if its name contains utt2spk, or the utt2spk of a directory without audio."""
    if not path.is_dir():
        return path if "utt2spk" in path.name.lower() else None
    if not (path / "utt2spk").is_file():
        return None
    has_audio = any(file.suffix.lower() in AUDIO_SUFFIXES for file in walk_files(path))
    return None if has_audio else path / "utt2spk"


def _infer_speakers_from_trials(
    recordings: pd.DataFrame, enrolments: pd.DataFrame, trials: pd.DataFrame
) -> pd.Series | None:
    """Return each recording's speaker, or None if the labels of `recordings` identify speakers.

    They do not if no target trial has equal labels (CN-Celeb), or if every trial has (SITW).
    """
    ids = pd.Index(recordings["recording"])
    labels = pd.factorize(recordings["speaker"])[0]
    targets = trials.loc[trials["target"], ["set", "model", "test"]].merge(enrolments)
    edges = np.stack([ids.get_indexer(targets[side]) for side in ("recording", "test")])
    evaluated = ids.isin(collect_evaluated_ids(enrolments, trials))
    has_one_label = np.ptp(labels[evaluated]) == 0 and not trials["target"].all()
    if targets.empty or (np.equal(*labels[edges]).any() and not has_one_label):
        return None
    components = find_connected_components(edges, len(ids))
    return recordings["recording"].groupby(components).transform("min")


def _set_training_flags(recordings: pd.DataFrame, is_training: bool) -> pd.DataFrame:
    return recordings.assign(ubm=is_training, subspace=is_training, cohort=is_training)


def _scan_adaptation_directory(path: Path) -> pd.DataFrame:
    directory = require_path(path, "corpus.adapt", "a directory of audio")
    if not (files := find_audio_files(directory)):
        raise InputError(
            f"0 recordings found in {directory}. Set corpus.adapt to a directory of audio."
        )
    names = [f"adapt:{sanitise_id(file.relative_to(directory).as_posix())}" for file in files]
    return pd.DataFrame({"recording": names, "path": map(str, files), "adaptation": True})
