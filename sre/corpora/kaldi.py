"""Kaldi data directories for training, enrolment and test, with their trial lists."""

from pathlib import Path
from string import digits
from typing import Literal

import pandas as pd

from sre.corpora.common.kaldi_directory import SOURCE_COLUMNS, read_data_dir, read_labels
from sre.corpora.common.trial_sets import TrialPaths, find_development_set, resolve_trial_paths
from sre.data.corpus import DEFAULT_REQUIREMENTS, Corpus, CorpusRequirements
from sre.errors import InputError, format_examples
from sre.io.lists.ids import to_string_ids
from sre.io.lists.trial_lists import (
    add_dropped_count,
    collect_evaluated_ids,
    join_sets,
    read_trials,
)
from sre.io.paths import enumerate_paths, require_path
from sre.io.tables.headings import Channel, to_channel_index


def prepare(
    train: Path | list[Path] | None,
    enrol: Path | list[Path] | None,
    test: Path | list[Path] | None,
    trials: TrialPaths,
    dev_trials: Path | None,
    use: Literal["auto", "audio", "features"],
    channel: Channel,
    allow_commands: bool,
    adapt: Path | None = None,
    needs: CorpusRequirements = DEFAULT_REQUIREMENTS,
) -> Corpus:
    """Return the corpus of these data directories. conf/corpus/kaldi.yaml describes the keys."""
    paths = enumerate_paths("test", test) | enumerate_paths("enrol", enrol)
    paths |= enumerate_paths("train", train) if train or needs.training else {}
    paths |= {"adapt": adapt} if adapt else {}
    directories = {
        part: require_path(directory, f"corpus.{part.rstrip(digits)}", "a Kaldi data directory")
        for part, directory in paths.items()
    }
    lists = resolve_trial_paths(trials, dev_trials)
    features = _uses_features(directories, use, needs.audio)
    tables = {
        directory: read_data_dir(
            directory,
            features=features,
            allow_commands=allow_commands,
            channel=to_channel_index(channel),
        )
        if needs.audio
        else read_labels(directory)
        for directory in dict.fromkeys(directories.values())
    }
    parts = _assign_recording_ids({part: tables[path] for part, path in directories.items()})
    parts = {role: _merge_parts(parts, role) for role in ("train", "enrol", "test", "adapt")}

    dropped: dict[str, int] = {}
    enrolments, all_trials = join_sets(
        {
            name: _read_evaluation_set(path, parts, directories, dropped)
            for name, path in lists.items()
        }
    )
    recordings = _build_recordings(parts, enrolments, all_trials, dropped)
    notes = ["The features are read from feats.scp as they are."] if features else []
    development = find_development_set(lists)
    return Corpus(recordings, enrolments, all_trials, development, notes=notes, dropped=dropped)


def _uses_features(directories: dict[str, Path], use: str, needs_audio: bool) -> bool:
    def is_in_all_directories(name: str) -> bool:
        return all((directory / name).exists() for directory in directories.values())

    features = use == "features" or (
        use == "auto"
        and not is_in_all_directories("wav.scp")
        and is_in_all_directories("feats.scp")
    )
    list_name = "feats.scp" if features else "wav.scp"
    required_paths = [directory / list_name for directory in directories.values() if needs_audio]
    required_paths += [
        directory / "utt2spk"
        for part, directory in directories.items()
        if part.startswith(("train", "enrol"))
        or (not (directory / list_name).exists() and not needs_audio)
    ]
    if missing := [str(path) for path in dict.fromkeys(required_paths) if not path.exists()]:
        raise InputError(
            f"Missing: {', '.join(missing)}. Every data directory needs a wav.scp (or every one a "
            "feats.scp), and those for training and enrolment need a utt2spk. With "
            "systems=[vectors], a utt2spk in each is enough."
        )
    return features and needs_audio


def _assign_recording_ids(parts: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Prefix an utterance id with its part if an earlier directory uses that id for other audio."""
    sources: dict[str, tuple[object, ...]] = {}
    named_parts = {}
    for part, utterances in parts.items():
        ids = utterances.index
        if (utterances["kind"] != "none").any():
            columns = utterances[SOURCE_COLUMNS].astype(object)
            rows = columns.where(columns.notna(), None).itertuples(name=None)
            ids = [
                row[0] if sources.setdefault(row[0], row) == row else f"{part}:{row[0]}"
                for row in rows
            ]
        named_parts[part] = utterances.assign(recording=ids)
    return named_parts


def _merge_parts(parts: dict[str, pd.DataFrame], role: str) -> pd.DataFrame:
    """Concatenate the directories of one `role`. In a trial list, an id must name one utterance."""
    tables = [table for part, table in parts.items() if part.rstrip(digits) == role]
    merged = pd.concat(tables or [parts["enrol"].head(0)]).drop_duplicates("recording")
    if role != "train" and len(conflicts := merged.index[merged.index.duplicated()]):
        raise InputError(
            f"The directories of corpus.{role} use these ids for different audio: "
            f"{format_examples(conflicts)}. Rename them."
        )
    return merged


def _read_evaluation_set(
    path: Path,
    parts: dict[str, pd.DataFrame],
    directories: dict[str, Path],
    dropped: dict[str, int],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A model is an enrolment speaker or, as in Kaldi's VoxCeleb recipe, one utterance."""
    trials, table = read_trials(path, dropped)
    enrol = parts["enrol"]
    locations = {
        role: format_examples(path for part, path in directories.items() if part.startswith(role))
        for role in ("enrol", "test")
    }
    utterance_models = enrol[~enrol.index.isin(enrol["speaker"])]
    models = pd.concat(
        [
            enrol.assign(model=enrol["speaker"]),
            utterance_models.assign(model=utterance_models.index),
        ]
    )
    table.raise_if_invalid(
        ~trials["model"].isin(models["model"]),
        f"the model is neither a speaker nor an utterance of {locations['enrol']}",
    )
    table.raise_if_invalid(
        ~trials["test"].isin(parts["test"].index),
        f"the test is not an utterance of {locations['test']}",
    )
    return models.loc[models["model"].isin(trials["model"]), ["model", "recording"]], trials


def _build_recordings(
    parts: dict[str, pd.DataFrame],
    enrolments: pd.DataFrame,
    trials: pd.DataFrame,
    dropped: dict[str, int],
) -> pd.DataFrame:
    tests = _infer_test_speakers(parts, enrolments, trials)
    utterances = pd.concat([parts["enrol"], parts["train"], tests, parts["adapt"]])
    recordings = utterances.drop_duplicates("recording").reset_index(drop=True)
    sexes = utterances[utterances["sex"] != ""].groupby("speaker")["sex"].first()
    recordings["sex"] = sexes.reindex(recordings["speaker"], fill_value="").to_numpy()
    training = recordings["recording"].isin(parts["train"]["recording"])
    recordings = recordings.assign(ubm=training, subspace=training, cohort=training)
    recordings["adaptation"] = recordings["recording"].isin(parts["adapt"]["recording"])
    is_evaluated = recordings["recording"].isin(collect_evaluated_ids(enrolments, trials))
    is_used = training | recordings["adaptation"] | is_evaluated
    add_dropped_count(dropped, "enrolment and test utterances in no trial", (~is_used).sum())
    recordings["channel"] = pd.Series(
        [None if pd.isna(channel) else int(channel) for channel in recordings["channel"]],
        dtype=object,
    )
    return recordings[is_used].reset_index(drop=True)


def _infer_test_speakers(
    parts: dict[str, pd.DataFrame], enrolments: pd.DataFrame, trials: pd.DataFrame
) -> pd.DataFrame:
    """Label each unlabelled test with the speaker of a model for which it is a target."""
    tests = parts["test"]
    unlabelled = tests["speaker"] == tests.index
    if not unlabelled.any():
        return tests
    targets = to_string_ids(trials.loc[trials["target"], ["set", "model", "test"]])
    targets = targets.merge(enrolments)
    speakers = targets["recording"].map(parts["enrol"].set_index("recording")["speaker"])
    inferred = tests["recording"].map(speakers.groupby(targets["test"]).min())
    inferred = inferred.fillna(tests["speaker"])
    return tests.assign(speaker=tests["speaker"].mask(unlabelled, inferred))
