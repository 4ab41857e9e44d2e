"""Generate a speaker split and trials for a corpus that has no trial list."""

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from sre.corpora.common.trial_sets import EvaluationSets
from sre.data.sampling import interleave_groups, shuffle_by_hash
from sre.errors import InputError

MIN_SPEAKERS = 2  # for non-target trials, and for training


class SplitOptions(BaseModel, extra="forbid"):
    held_out: float = Field(gt=0, lt=1)
    development_from: int = Field(ge=2 * MIN_SPEAKERS)
    speakers_per_set: int = Field(ge=MIN_SPEAKERS)
    recordings_per_speaker: int = Field(ge=2)
    trials_per_set: int = Field(ge=2)


def split_recordings(
    recordings: pd.DataFrame, split: SplitOptions, seed: int, *, must_train: bool
) -> tuple[EvaluationSets, list[str], list[str]]:
    """Return the generated sets, their speakers, and notes that describe the split."""
    speakers = select_held_out_speakers(recordings, split, seed, must_train=must_train)
    sets = {
        name: make_trials(recordings[recordings["speaker"].isin(set_speakers)], split, seed)
        for name, set_speakers in speakers.items()
    }
    held_out = [speaker for set_speakers in speakers.values() for speaker in set_speakers]
    note = (
        f"No trial list was given: {len(held_out)} of {recordings['speaker'].nunique()} "
        f"speakers are held out (seed {seed}), and every trial is between two sessions."
    )
    return sets, held_out, [note]


def select_held_out_speakers(
    recordings: pd.DataFrame, split: SplitOptions, seed: int, *, must_train: bool
) -> dict[str, list[str]]:
    """Return the speakers of each evaluation set. `must_train` reserves others for training."""
    speakers = recordings.groupby("speaker", as_index=False).agg(
        sex=("sex", "first"), sessions=("session", "nunique")
    )
    eligible = shuffle_by_hash(speakers[speakers["sessions"] > 1], "speaker", seed)
    held_out_count = min(len(eligible), 2 * split.speakers_per_set)
    if must_train:
        requested_count = max(MIN_SPEAKERS, round(split.held_out * len(speakers)))
        held_out_count = min(held_out_count, requested_count, len(speakers) - MIN_SPEAKERS)
    if held_out_count < MIN_SPEAKERS:
        raise InputError(
            f"corpus.root has {len(speakers)} speakers, {len(eligible)} of them with two or more "
            f"sessions. Trials need {MIN_SPEAKERS} such speakers, and training "
            f"{MIN_SPEAKERS} others. Add recordings, or set corpus.train or corpus.trials."
        )
    # Stratify by sex: space each sex evenly, so that every prefix has the same proportions.
    by_sex = eligible.groupby("sex")["speaker"]
    position = (by_sex.cumcount() + 0.5) / by_sex.transform("size")
    held_out = eligible.iloc[position.to_numpy().argsort(kind="stable")[:held_out_count]]
    if held_out_count < split.development_from:
        return {"eval": held_out["speaker"].tolist()[: split.speakers_per_set]}
    names = held_out.sort_values("sex", kind="stable")["speaker"].tolist()
    return {"dev": names[1::2], "eval": names[::2]}


def make_trials(
    recordings: pd.DataFrame, split: SplitOptions, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return enrolments and trials: one recording of each session against other sessions."""
    sample = interleave_groups(shuffle_by_hash(recordings, "recording", seed), "session")
    sample = sample.groupby("speaker").head(split.recordings_per_speaker).sort_values("recording")
    session, speaker, sex = (pd.factorize(sample[key])[0] for key in ("session", "speaker", "sex"))
    is_enrolment = ~sample["session"].duplicated().to_numpy()
    model, test = np.nonzero(is_enrolment[:, None] & (session[:, None] != session))
    is_target = speaker[model] == speaker[test]
    same_sex = sex[model] == sex[test]
    if sample["sex"].eq("").any() or not (same_sex & ~is_target).any():
        same_sex[:] = True

    rng = np.random.default_rng(seed)
    targets = rng.permutation(np.flatnonzero(is_target))[: split.trials_per_set // 2]
    nontargets = rng.permutation(np.flatnonzero(same_sex & ~is_target))
    indices = np.sort(np.r_[targets, nontargets[: split.trials_per_set - len(targets)]])
    ids = sample["recording"].to_numpy()
    trials = pd.DataFrame(
        {"model": ids[model[indices]], "test": ids[test[indices]], "target": is_target[indices]}
    )
    models = trials["model"].unique()
    return pd.DataFrame({"model": models, "recording": models}), trials
