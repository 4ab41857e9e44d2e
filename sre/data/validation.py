"""Validation of a corpus's three tables. All errors are reported together."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sre.data.corpus import RECORDING_DEFAULTS, Corpus
from sre.errors import InputError, format_examples
from sre.io.lists.ids import (
    TRIAL_ID_COLUMNS,
    compute_trial_codes,
    find_enrolment_rows,
    to_categorical,
    to_categorical_ids,
    to_string_ids,
)

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
REQUIRED_COLUMNS = {
    "recordings": ("recording", "path"),
    "enrolments": ("set", "model", "recording"),
    "trials": ("set", "model", "test", "target"),
}


def validate_corpus(corpus: Corpus, name: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the recordings, enrolments and trials, or raise an InputError that lists all errors.

    The tables are sorted and deduplicated, with default columns and categorical trial ids.
    """
    if not isinstance(corpus, Corpus):
        raise InputError(f"The function of corpus {name} must return a sre.Corpus.")
    _raise_if_invalid(name, _find_column_errors(corpus))
    recordings = corpus.recordings.copy()
    for column, default in RECORDING_DEFAULTS.items():
        values = recordings.get(column, pd.Series(None, recordings.index, object)).astype(object)
        recordings[column] = values.where(values.notna(), default)
    recordings = _sort_by_ids(recordings.astype({"speaker": str}), ["recording"])
    enrolments = _sort_by_ids(corpus.enrolments, ["set", "model", "recording"]).drop_duplicates()
    trials, is_repeat = _sort_trials(corpus.trials)
    errors = _find_table_errors(recordings, enrolments, trials, is_repeat, corpus.development)
    _raise_if_invalid(name, errors)
    return recordings.set_index("recording"), select_used_enrolments(enrolments, trials), trials


def select_used_enrolments(enrolments: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the sorted `enrolments` whose models occur in `trials`."""
    models = np.cumsum(~enrolments.duplicated(["set", "model"]).to_numpy())
    is_used = np.isin(models, models[find_enrolment_rows(trials, enrolments)])
    return enrolments[is_used].reset_index(drop=True)


def _sort_trials(trials: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Return one row for each trial and label, and a mask of rows that repeat a trial."""
    trials = to_categorical_ids(trials.astype({"set": str, "target": bool}).reset_index(drop=True))
    set_codes = to_categorical(trials["set"]).cat.codes
    ids = pd.DataFrame({"set": set_codes, "pair": compute_trial_codes(trials)})
    rows = ids.assign(target=trials["target"]).drop_duplicates().sort_values(["set", "pair"]).index
    is_repeat = ids.loc[rows].diff().eq(0).all(axis=1)
    return trials.loc[rows].reset_index(drop=True), is_repeat.reset_index(drop=True)


def _sort_by_ids(table: pd.DataFrame, ids: list[str]) -> pd.DataFrame:
    return table.astype(dict.fromkeys(ids, str)).sort_values(ids, ignore_index=True)


def _raise_if_invalid(name: str, errors: Iterator[str]) -> None:
    if messages := list(errors):
        raise InputError("\n  ".join([f"The lists of corpus {name} are invalid:", *messages]))


def _find_column_errors(corpus: Corpus) -> Iterator[str]:
    for name, columns in REQUIRED_COLUMNS.items():
        table = getattr(corpus, name)
        for column in columns:
            if column not in table or table.empty or table[column].isna().any():
                yield f"{name} needs a value of '{column}' in every row, and at least one row."
    if "target" in corpus.trials and not corpus.trials["target"].isin([True, False, 0, 1]).all():
        yield "The 'target' of each trial must be True or False."


def _find_table_errors(
    recordings: pd.DataFrame,
    enrolments: pd.DataFrame,
    trials: pd.DataFrame,
    is_repeat: pd.Series,
    development: str | None,
) -> Iterator[str]:
    names = recordings["recording"]
    ids = set(names.tolist())
    enrolment_ids = set(enrolments["recording"].tolist())
    models, tests = (np.asarray(trials[side].unique()) for side in TRIAL_ID_COLUMNS)
    unenrolled = trials[find_enrolment_rows(trials, enrolments) < 0]
    unenrolled_models = unenrolled.drop_duplicates(["set", "model"])["model"]
    conflicts = to_string_ids(trials[is_repeat])
    is_valid = trials.groupby("set")["target"].nunique() == 2
    checks = {
        "recording ids are given twice; make them unique": names[names.duplicated()],
        "ids contain line breaks or other control characters; rename them": [
            repr(name) for name in filter(CONTROL_CHARACTER.search, ids.union(models))
        ],
        "recordings have a sex other than m or f": names[~recordings["sex"].isin(["m", "f", ""])],
        "subspace recordings have no speaker; name one": names[
            recordings["subspace"].astype(bool) & (recordings["speaker"] == "")
        ],
        "enrolment recordings are not among the recordings": enrolment_ids - ids,
        "tests are not among the recordings": set(tests) - ids,
        "models of the trials are not enrolled": unenrolled_models,
        "trials are both target and non-target": conflicts["model"] + " " + conflicts["test"],
        "sets lack target or non-target trials; each needs both": is_valid.index[~is_valid],
        "set names are not valid directory names; use letters, digits, _ and -": [
            name for name in is_valid.index if not re.fullmatch(r"\w[\w.-]*", name)
        ],
        "development sets have no trials": {development} - {None, *is_valid.index},
    }
    for description, invalid_ids in checks.items():
        if len(invalid_ids):
            yield f"{len(invalid_ids):,} {description}: {format_examples(sorted(invalid_ids))}"
