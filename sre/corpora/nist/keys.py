"""The answer keys of 2005 and 2006: the attributes of each model and each test side."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sre.corpora.nist.formats import read_columns, read_lowercase_table, select_numbered_columns
from sre.io.lists.ids import normalise_nist_ids
from sre.io.tables.headings import CHANNELS

KEY_FIELDS = ["pin", "language", "microphone"]


class AnswerKey(NamedTuple):
    models: pd.DataFrame  # KEY_FIELDS by model, NaN where unknown
    tests: pd.DataFrame  # KEY_FIELDS by side
    trial_labels: pd.Series  # "target", "nontarget" or "bad" by "model side", if the key has it


def read_sre05(
    model_keys: list[Path], test_keys: list[Path], core_models: Collection[str]
) -> AnswerKey:
    """Parse keys that have a row for each test segment and each of its target models.

    Fields 14 and above apply only to one-conversation models, such as `core_models`. If a segment
    has a row with such a model, its other rows are ignored for its microphone.
    """
    models = []
    tests = []
    for path in [*model_keys, *test_keys]:
        table = read_lowercase_table(path, 21, ragged=True)
        rows = select_numbered_columns(
            table, model=1, file=2, language=3, channel=5, pin=6, model_language=11
        )
        test_microphones, model_microphones = (table.rows.get(field - 1) for field in (15, 19))
        models.append(
            _aggregate_by_id(
                "model", rows.assign(language=rows["model_language"], microphone=model_microphones)
            )
        )
        is_core = rows["model"].isin(core_models)
        is_applicable = is_core | ~is_core.groupby(_build_side_ids(rows)).transform("any")
        rows = rows.assign(microphone=test_microphones)
        rows["microphone"] = rows["microphone"].where(is_applicable)
        tests.append(_aggregate_by_side(rows))
    return AnswerKey(_merge_versions(models), _merge_versions(tests), pd.Series(dtype=str))


def read_sre06(
    model_keys: list[Path], test_keys: list[Path], core_models: Collection[str]
) -> AnswerKey:
    """Parse the model and test keys. Either may lack its last columns."""
    models = []
    tests = []
    trial_labels = pd.Series(dtype=str)
    for path in model_keys:
        rows, table = read_columns(path, model=1, pin=3, language=5)
        models.append(_aggregate_by_id("model", rows.assign(microphone=table.rows.get(8))))
    for path in test_keys:
        table = read_lowercase_table(path, 3, ragged=True)
        if table.rows.shape[1] == 3:
            rows = select_numbered_columns(table, file=1, pin=2, channel=3)
            tests.append(_aggregate_by_side(rows))
            continue
        rows = select_numbered_columns(table, file=1, pin=5, channel=7, language=8)
        tests.append(_aggregate_by_side(rows.assign(microphone=table.rows.get(12))))
        if table.rows.shape[1] >= 16 and trial_labels.empty:
            rows = select_numbered_columns(table, file=1, channel=7, model=10, label=16)
            trial = rows["model"] + " " + _build_side_ids(rows)
            trial_labels = rows["label"].groupby(trial).min()  # "bad" sorts first
    return AnswerKey(_merge_versions(models), _merge_versions(tests), trial_labels)


def _build_side_ids(rows: pd.DataFrame) -> pd.Series:
    return normalise_nist_ids(rows["file"]) + "_" + rows["channel"]


def _aggregate_by_side(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["channel"].isin(CHANNELS)]  # a summed segment has two speakers
    return _aggregate_by_id("side", rows.assign(side=_build_side_ids(rows)))


def _aggregate_by_id(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Return KEY_FIELDS for each id. A field with conflicting values is NaN."""
    fields = rows.reindex(columns=KEY_FIELDS).astype(object)
    fields["pin"] = fields["pin"].where(rows["pin"].str.fullmatch(r"\d+"))
    groups = fields.groupby(rows[name])
    return groups.first().where(groups.nunique() == 1)


def _merge_versions(versions: list[pd.DataFrame]) -> pd.DataFrame:
    """The PIN is the newest version's, even if NaN. Older versions fill in the other fields."""
    if not versions:
        return pd.DataFrame(columns=KEY_FIELDS)
    rows = pd.concat(versions)
    return rows.groupby(level=0).first().assign(pin=rows["pin"][~rows.index.duplicated()])
