"""The data of Kenny and Dumouchel (2004): Switchboard Cellular I and NIST's 2001 cellular task."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import BaseModel, Field, PositiveInt

from sre.corpora.nist.calls import SWITCHBOARD_TABLE, read_switchboard, select_usable_sides
from sre.corpora.nist.discs import CorpusFiles, Roots, check_complete
from sre.corpora.nist.formats import (
    Sex,
    filter_and_count,
    get_sex_directories,
    read_columns,
    read_groups,
    read_index,
)
from sre.corpora.nist.tables import describe_sides, describe_trials, join_recordings
from sre.data.corpus import Corpus
from sre.data.sampling import shuffle_by_hash
from sre.errors import InputError, format_examples
from sre.io.lists.ids import normalise_nist_ids
from sre.io.lists.trial_lists import add_dropped_count, join_sets
from sre.io.paths import require_path
from sre.io.tables.headings import SEXES
from sre.io.tables.reader import read_ids

PAPER_TRAINING = "1,306 calls of 254 speakers, at most 10 sides each, both sexes"
PAPER_TRIALS = "22,418 trials, 2,038 targets, 174 models, 2,038 tests, both sexes"
PAPER_UBM = "one side of each of 254 speakers"
PAPER_COHORT = "the 60 development speakers, 38 male and 22 female"
ECHO_CANCELLATION_NOTE = "The paper cancels echo in the training calls, which is not done here."
OVERLAP_NOTE = "The 2001 task is cut from Switchboard Cellular I, so its speakers are in training."


class KeyColumns(BaseModel, extra="forbid"):
    segment: PositiveInt
    speaker: PositiveInt


def prepare(
    switchboard: Roots,
    sre01: Roots,
    sex: Sex,
    seed: int,
    sides_per_speaker: PositiveInt | None,
    ubm_sides_per_speaker: PositiveInt,
    silence_share: Annotated[float, Field(ge=0, lt=1)] | None,
    switchboard_skip: list[int],
    index: str,
    key: str,
    key_columns: KeyColumns,
    trials: Path | None,
    dev_trials: Path | None,
    dev_speakers: Path | None,
) -> Corpus:
    """Return the corpus. conf/corpus/nist2001.yaml and docs/nist.md describe the keys."""
    call_files = CorpusFiles("switchboard", "Switchboard Cellular I (LDC2001S13)", switchboard)
    sre01_files = CorpusFiles("sre01", "SRE 2001 (LDC2002S34)", sre01)
    call_tables = call_files.find_lists(SWITCHBOARD_TABLE, "the call table", all_versions=True)
    dropped: dict[str, int] = {}
    trial_lists = {}
    if dev_trials:
        trial_lists["dev"] = _read_trial_list(dev_trials, "dev_trials", sre01_files, dropped)
    indexes = []
    if trials:
        trial_lists["eval"] = _read_trial_list(trials, "trials", sre01_files, dropped)
    else:
        matches = sre01_files.find_lists(index, "the index", all_versions=True)
        indexes = [path for path in matches if not _is_development(path, sre01_files)] or matches
    unlabelled = not trials or any("target" not in frame for frame in trial_lists.values())
    key_pattern = key if unlabelled else None
    key_files = sre01_files.find_lists(key_pattern, "the key, or corpus.trials", all_versions=True)
    check_complete(call_files, sre01_files)

    calls = [read_switchboard(path) for path in call_tables]
    sides = select_usable_sides(calls, call_files, sex, switchboard_skip, dropped)
    sides = shuffle_by_hash(sides, "side", seed)
    side_index = sides.groupby("speaker").cumcount()
    training = sides.assign(ubm=side_index < ubm_sides_per_speaker, subspace=True)
    training = training[side_index < (sides_per_speaker or len(sides))]
    add_dropped_count(
        dropped, "switchboard sides beyond corpus.sides_per_speaker", len(sides) - len(training)
    )

    if indexes:
        trial_lists["eval"] = pd.concat(read_groups(path, "test", "model")[0] for path in indexes)
    speakers = _read_speakers(key_files, key_columns)
    cohort = _find_development_speakers(dev_speakers, sre01_files, trial_lists["eval"], speakers)
    for name, frame in trial_lists.items():
        trial_lists[name] = _label_trials(frame, speakers, dropped)
    files, sets = _build_evaluation_sets(trial_lists, speakers, cohort, sre01_files, sex, dropped)
    notes = [
        describe_sides("Switchboard Cellular I", training, PAPER_TRAINING),
        describe_sides("Of those, for the UBM", training[training["ubm"]], PAPER_UBM),
        describe_sides("T-norm cohort", files[files["cohort"]], PAPER_COHORT),
        describe_trials("SRE 2001", sets["eval"][1], PAPER_TRIALS),
        OVERLAP_NOTE,
        ECHO_CANCELLATION_NOTE,
        call_files.format_provenance(),
        sre01_files.format_provenance(),
    ]
    return Corpus(
        join_recordings(training, files),
        *join_sets(sets),
        development="dev" if dev_trials else None,
        overlaps=True,
        notes=notes,
        dropped=dropped,
        silence_share=silence_share,
    )


def _is_development(path: Path, files: CorpusFiles) -> bool:
    roots = [root for root in files.roots if path.is_relative_to(root)]
    subdirectories = (name for root in roots for name in path.relative_to(root).parent.parts)
    is_named = any(root.name.lower() in ("dev", "devtest", "development") for root in roots)
    return is_named or any(name.lower().startswith("dev") for name in subdirectories)


def _find_development_speakers(
    speaker_list: Path | None, files: CorpusFiles, trials: pd.DataFrame, speakers: dict[str, str]
) -> list[str]:
    """Return the enrolment files, named by speaker number, of speakers who are not evaluated."""
    if speaker_list:
        path = require_path(speaker_list, "corpus.dev_speakers", "a list of speakers")
        files.used_paths.append(path)
        names = normalise_nist_ids(pd.Series(read_ids(path))).tolist()
    else:
        names = sorted(filter(str.isdigit, files.audio))
        names = [name for name in names if _is_development(files.audio[name][0], files)] or names
    tests = trials["test"].unique()
    evaluated = {*trials["model"], *tests, *map(speakers.get, tests)}
    return [name for name in names if name not in evaluated]


def _read_trial_list(
    path: Path, key: str, files: CorpusFiles, dropped: dict[str, int]
) -> pd.DataFrame:
    path = require_path(path, f"corpus.{key}", "a trial list")
    files.used_paths.append(path)
    return read_index(path, dropped)[0]


def _read_speakers(paths: list[Path], columns: KeyColumns) -> dict[str, str]:
    """Return the speaker of each test segment."""
    speakers: dict[str, str] = {}
    for path in reversed(paths):  # the newest version last, so that it takes precedence
        rows, table = read_columns(path, segment=columns.segment, speaker=columns.speaker)
        rows = table.index_by_key(rows.apply(normalise_nist_ids), "segment")
        speakers |= rows["speaker"].to_dict()
    return speakers


def _label_trials(
    trials: pd.DataFrame, speakers: dict[str, str], dropped: dict[str, int]
) -> pd.DataFrame:
    trials = trials.drop_duplicates().sort_values(["model", "test"], ignore_index=True)
    if "target" not in trials:
        speaker = trials["test"].map(speakers)
        trials["target"] = speaker == trials["model"]
        if not trials["target"].any():
            raise InputError(
                f"The 2001 key makes none of {len(trials):,} trials a target: it names "
                f"{speaker.notna().sum():,} of their tests, and speakers such as "
                f"{format_examples(speakers.values(), 3)}. Check corpus.key and "
                f"corpus.key_columns, or give corpus.trials."
            )
        trials = filter_and_count(
            trials, speaker.notna(), dropped, "trials with no speaker in the key"
        )
    return trials[["model", "test", "target"]]


def _build_evaluation_sets(
    trial_lists: dict[str, pd.DataFrame],
    speakers: dict[str, str],
    cohort: list[str],
    sre01_files: CorpusFiles,
    sex: Sex,
    dropped: dict[str, int],
) -> tuple[pd.DataFrame, dict[str, tuple[pd.DataFrame, pd.DataFrame]]]:
    """A model is enrolled from the file of the same name, whose directory gives the sex."""
    sexes = {
        name: SEXES.get(paths[0].parent.name.lower(), "")
        for name, paths in sre01_files.audio.items()
    }
    excluded_sexes = {"m", "f"} - set(get_sex_directories(sex).values())
    sets = {}
    file_speakers = {name: name for name in cohort if sexes.get(name) not in excluded_sexes}
    for name, trials in trial_lists.items():
        is_selected = ~trials["model"].map(sexes).isin(excluded_sexes) & ~trials["test"].map(
            sexes
        ).isin(excluded_sexes)
        trials = filter_and_count(trials, is_selected, dropped, "trials of the other sex")
        models = trials["model"].unique()
        targets = trials[trials["target"]]
        sets[name] = pd.DataFrame({"model": models, "recording": models}), trials
        file_speakers |= {test: speakers.get(test, "") for test in trials["test"].unique()}
        file_speakers |= dict(zip(targets["test"], targets["model"], strict=True))
        file_speakers |= {model: model for model in models}
    names = list(file_speakers)
    files = sre01_files.locate_audio(pd.DataFrame({"file": names, "recording": names}))
    files["speaker"] = [f"sre01-{speaker}" if speaker else "" for speaker in file_speakers.values()]
    files["sex"] = files["file"].map(sexes)
    if sex != "both" and files["sex"].eq("").any():
        raise InputError(
            f"corpus.sex={sex} needs the 2001 audio in directories named male and female, and "
            f"{format_examples(files['path'][files['sex'] == ''], 2)} are elsewhere. Use "
            f"corpus.sex=both."
        )
    return files.assign(channel=None, cohort=files["file"].isin(cohort)), sets
