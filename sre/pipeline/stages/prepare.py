"""Stage 0: validate a corpus's lists, hash its recordings, and remove duplicates and leakage.

It is never cached, since changes are detected only by reading the lists and the file signatures.
"""

import inspect
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sre.data.corpus import Corpus
from sre.data.duplicates import find_duplicate_trials, identify_audio
from sre.data.leakage import count_trained_recordings, find_duplicate_audio, find_self_trials
from sre.data.protocol import SELF_TRIALS, Protocol
from sre.data.validation import select_used_enrolments, validate_corpus
from sre.errors import InputError, format_examples
from sre.io.lists.ids import find_enrolment_rows, to_string_ids
from sre.io.lists.submission import require_sexes
from sre.io.lists.trial_lists import add_dropped_count, collect_evaluated_ids
from sre.pipeline.conditions import apply_conditions, apply_silence_trimming
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.requirements import build_training_lists, get_corpus_requirements
from sre.pipeline.recordings import RecordingReader, read_external_embeddings
from sre.report.tables import format_csv
from sre.utils import atomic_files


def prepare_protocol(
    experiment: ExperimentConfig, corpus: Corpus, reader: RecordingReader
) -> Protocol:
    """Return the experiment's protocol, with the recordings that `reader` has read."""
    settings = experiment.settings
    requirements = get_corpus_requirements(experiment)
    table, enrolments, trials = validate_corpus(corpus, settings.corpus.name)
    if settings.submission:
        require_sexes(_add_sex_column(trials, enrolments, table["sex"]))
    table["speaker"] = table["speaker"].where(table["speaker"] != "", "recording " + table.index)

    keeps_overlap = settings.overlap == "keep" or corpus.overlaps
    evaluated_ids = collect_evaluated_ids(enrolments, trials)
    is_evaluated = table.index.isin(evaluated_ids)
    may_train = ~mask_same_speakers(evaluated_ids, table) | keeps_overlap
    lists = build_training_lists(experiment, table, may_train)
    is_needed = is_evaluated | (lists.any(axis=1) & may_train)
    embeddings = read_external_embeddings(experiment, lists[is_needed], is_evaluated[is_needed])
    if corpus.transform or corpus.silence_share is not None:  # stage 1 reads modified audio
        reader = replace(reader, consumer=None)
    recordings = reader.read_recordings(
        table[is_needed], settings.corpus.name, requirements.audio, embeddings
    )

    duplicate_pairs = find_duplicate_audio(recordings.values())
    dropped = dict(corpus.dropped)
    add_dropped_count(dropped, "repeated trials", len(corpus.trials) - len(trials))
    enrolments, valid_trials = _drop_self_trials(enrolments, trials, duplicate_pairs, dropped)
    audio_ids = identify_audio(recordings)
    evaluated_audio_ids = audio_ids[audio_ids.index.isin(evaluated_ids)]
    enrolments, valid_trials = _drop_duplicate_trials(
        enrolments, valid_trials, evaluated_audio_ids, table["session"], dropped
    )
    if len(valid_trials) < len(trials):
        is_evaluated = table.index.isin(collect_evaluated_ids(enrolments, valid_trials))
    # A training speaker with any evaluated audio is an evaluation speaker with another label.
    leaked_ids = duplicate_pairs["other"][duplicate_pairs["recording"].isin(evaluated_ids)]
    is_leaked = mask_same_speakers(leaked_ids, table)
    if not keeps_overlap:
        for column, count in lists[is_leaked].sum().items():
            reason = f"recordings of evaluation speakers, from the {column} list"
            add_dropped_count(dropped, reason, count)
        lists.loc[is_leaked] = False
    if not audio_ids.is_unique:
        _drop_duplicate_recordings(lists, audio_ids, dropped)
    is_used = is_evaluated | lists.any(axis=1)
    protocol = Protocol(
        {name: recordings[name] for name in table.index[is_used].tolist()},
        table["sex"][is_used],
        lists[is_used],
        enrolments,
        _add_sex_column(valid_trials, enrolments, table["sex"]),
        corpus.development,
        overlaps=corpus.overlaps or bool(lists[is_leaked].any(axis=None)),
        has_unlabelled=bool(table["adaptation"].any()),
        notes=list(corpus.notes),
        metadata=corpus.metadata,
        dropped={description: count for description, count in dropped.items() if count},
    )
    if not is_used[is_needed].all():
        embeddings = {name: rows[is_used[is_needed]] for name, rows in embeddings.items()}
    fingerprints = experiment.get_inherited_fingerprints()
    if fingerprints and count_trained_recordings(protocol, fingerprints):
        protocol = replace(protocol, overlaps=True)
    if reader.is_dry_run:  # conditions read noise
        return replace(protocol, embeddings=embeddings)
    babble_rows = table[table["subspace"].astype(bool) & ~is_leaked]
    protocol = apply_silence_trimming(experiment, protocol, corpus.silence_share)
    reader = replace(reader, consumer=None)  # noise needs no features
    protocol = apply_conditions(experiment, protocol, corpus.transform, babble_rows, reader)
    return replace(protocol, embeddings=embeddings)


def read_corpus(experiment: ExperimentConfig) -> Corpus:
    """Call the experiment's corpus function and return its result."""
    if experiment.corpus is not None:
        return experiment.corpus
    function, arguments = experiment.load_corpus_function()
    if "needs" in inspect.signature(function).parameters:
        arguments["needs"] = get_corpus_requirements(experiment)
    return function(**arguments)


def write_lists(protocol: Protocol, output_directory: Path) -> None:
    """Write the recordings, enrolments and trials as CSV, for a run that stops at stage 0."""
    output_directory.mkdir(parents=True, exist_ok=True)
    recordings = protocol.lists.assign(
        speaker=[recording.speaker for recording in protocol.recordings.values()],
        sex=protocol.sexes,
        path=[" + ".join(recording.source.paths) for recording in protocol.recordings.values()],
    ).reset_index()
    tables = {"enrolments": protocol.enrolments, "trials": protocol.trials}
    for name, table in {"recordings": recordings, **tables}.items():
        atomic_files.write_atomic(output_directory / f"{name}.csv", format_csv(table))


def mask_same_speakers(names: set[str] | pd.Series, table: pd.DataFrame) -> pd.Series:
    """Mask the rows of `table` that share a speaker with any of the recordings `names`."""
    return table["speaker"].isin(table["speaker"][table.index.isin(names)].unique())


def _drop_self_trials(
    enrolments: pd.DataFrame,
    trials: pd.DataFrame,
    duplicate_pairs: pd.DataFrame,
    dropped: dict[str, int],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_self_trial = find_self_trials(trials, enrolments, duplicate_pairs)
    if not is_self_trial.any():
        return enrolments, trials
    add_dropped_count(dropped, SELF_TRIALS, is_self_trial.sum())
    valid_trials = trials[~is_self_trial].reset_index(drop=True)
    label_counts = valid_trials.groupby("set")["target"].nunique()
    if invalid_sets := sorted(
        set(trials["set"].unique()) - set(label_counts.index[label_counts == 2])
    ):
        self_trials = to_string_ids(trials[is_self_trial & trials["set"].isin(invalid_sets)])
        examples = format_examples(self_trials["model"] + " " + self_trials["test"], 3)
        raise InputError(
            f"{len(self_trials):,} trials of {format_examples(invalid_sets)} test a model on audio "
            f"that enrols it ({examples}), and the others "
            f"lack targets or non-targets. Enrol and test from different recordings."
        )
    return select_used_enrolments(enrolments, valid_trials), valid_trials


def _drop_duplicate_trials(
    enrolments: pd.DataFrame,
    trials: pd.DataFrame,
    audio_ids: pd.Series,
    sessions: pd.Series,
    dropped: dict[str, int],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_duplicate = find_duplicate_trials(trials, enrolments, audio_ids, sessions)
    if not is_duplicate.any():
        return enrolments, trials
    add_dropped_count(dropped, "trials that duplicated audio adds", is_duplicate.sum())
    trials = trials[~is_duplicate].reset_index(drop=True)
    if trials.groupby("set")["target"].nunique().min() < 2:
        raise InputError(
            "All target trials of a set compare a session with a copy of it. Enrol and test "
            "from different sessions."
        )
    return select_used_enrolments(enrolments, trials), trials


def _drop_duplicate_recordings(
    lists: pd.DataFrame, audio_ids: pd.Series, dropped: dict[str, int]
) -> None:
    for column in lists.columns:
        listed_ids = audio_ids[audio_ids.index.isin(lists.index[lists[column]])]
        copies = listed_ids.index[listed_ids.duplicated()]
        add_dropped_count(dropped, f"duplicate recordings, from the {column} list", len(copies))
        lists.loc[copies, column] = False


def _add_sex_column(
    trials: pd.DataFrame, enrolments: pd.DataFrame, sexes: pd.Series
) -> pd.DataFrame:
    if "sex" in trials:
        return trials
    enrolment_sexes = enrolments["recording"].map(sexes).array
    return trials.assign(sex=enrolment_sexes.take(find_enrolment_rows(trials, enrolments)))
