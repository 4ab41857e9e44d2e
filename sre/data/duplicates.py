"""Duplicate detection: count copies once, and merge sessions that share audio."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sre.data.leakage import identify_files
from sre.data.protocol import find_connected_components
from sre.data.recording import Recording
from sre.errors import InputError
from sre.io.audio.reader import read_audio
from sre.io.audio.source import Source
from sre.io.lists.ids import find_enrolment_rows
from sre.utils.arrays import Array


def merge_sessions(sessions: pd.Series, audio_ids: pd.Series) -> pd.Series:
    """Return `sessions`, with those that share a value of `audio_ids` under their smallest name."""
    codes, names = pd.factorize(sessions)
    first_codes = pd.Series(codes).groupby(audio_ids.to_numpy()).transform("first")
    components = find_connected_components(np.stack([codes, first_codes]), len(names))
    return sessions.groupby(components[codes]).transform("min")


def drop_duplicate_files(recordings: pd.DataFrame) -> pd.DataFrame:
    """Return the first of a speaker's byte-identical files, with their sessions merged."""
    file_ids = identify_files(dict(zip(recordings["path"], recordings["speaker"], strict=True)))
    audio_ids = pd.Series(pd.factorize(recordings["path"].map(file_ids.get))[0], recordings.index)
    for index in audio_ids.index[audio_ids.duplicated()]:
        if not _has_signal(recordings["path"][index]):
            audio_ids[index] = audio_ids.max() + 1
    merged = recordings.assign(session=merge_sessions(recordings["session"], audio_ids))
    return merged[~audio_ids.duplicated()]


def _has_signal(path: str) -> bool:
    """Identical silent files are not evidence of a copy. Stage 0 reports unreadable files."""
    try:
        return bool(np.ptp(read_audio(Source(path, 0))[0]))
    except InputError:
        return False


def identify_audio(recordings: Mapping[str, Recording]) -> pd.Series:
    """Return an id for each recording, equal for non-silent copies with the same speaker label."""
    return pd.Series(
        {
            name: f"{recording.key} {name if recording.metadata.is_silent else recording.speaker}"
            for name, recording in recordings.items()
        }
    )


def find_duplicate_trials(
    trials: pd.DataFrame, enrolments: pd.DataFrame, audio_ids: pd.Series, sessions: pd.Series
) -> Array:
    """Mask the trials that repeat another's audio, or that compare a session with its copy.

    `audio_ids` and `sessions` are indexed by recording; an unknown session is "".
    """
    if audio_ids.is_unique:
        return np.zeros(len(trials), bool)
    enrolled_audio = enrolments["recording"].map(audio_ids)
    models = enrolled_audio.groupby([enrolments["set"], enrolments["model"]]).transform(
        lambda ids: "\n".join(sorted(set(ids)))
    )
    pairs = trials[["set", "target"]].assign(
        model=pd.factorize(models)[0][find_enrolment_rows(trials, enrolments)],
        test=pd.factorize(audio_ids)[0][audio_ids.index.get_indexer(trials["test"])],
    )
    sessions = sessions[audio_ids.index].astype(str)
    sessions = sessions.where(sessions != "", "recording " + sessions.index)
    table = pd.DataFrame({"session": sessions, "merged": merge_sessions(sessions, audio_ids)})
    targets = trials[trials["target"]].astype({"model": str, "test": str})
    sides = (
        targets[["set", "model", "test"]]
        .reset_index(names="trial")
        .merge(enrolments[["set", "model", "recording"]])
        .join(table, on="recording")
        .join(table.add_suffix("_test"), on="test")
    )
    # A trial list may pair recordings of one named session on purpose, as VoxCeleb's does.
    is_same_name = sides["session"] == sides["session_test"]
    is_copy = (sides["merged"] == sides["merged_test"]) & ~is_same_name
    mask = trials.index.isin(sides["trial"][is_copy])
    mask[~mask] = pairs[~mask].duplicated().to_numpy()
    return mask
