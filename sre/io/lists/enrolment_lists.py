"""Enrolment lists, which map each model to its recordings: SITW's, NIST's and Kaldi's spk2utt."""

import re
from pathlib import Path

import pandas as pd

from sre.errors import InputError, format_columns
from sre.io.lists.recording_table import log_columns
from sre.io.lists.segment_columns import find_segment_columns
from sre.io.paths import AUDIO_FILE_PATTERN
from sre.io.tables.headings import CHANNELS, METADATA_WORD, SEXES, has_word, infer_role
from sre.io.tables.reader import read_table
from sre.io.tables.table import TextTable

MODEL_ROLES = ("model", "speaker")
RECORDING_ROLES = ("test", "utterance", "recording", "id", "path")  # `segment` has the role test
FIRST_FILE_HEADING = re.compile(r"(?i)(file|utt|wav|path)[\W_]?[1a]")  # a model only in trials


def read_enrolment_list(path: Path) -> tuple[pd.DataFrame, TextTable]:
    """Return `model` and `recording`, indexed by line; and the table, for errors.

    Without a header, a line is `model [sex] recording...`. A channel is appended as `:a` or `:b`.
    """
    table = read_table(path, 2, ragged=True, inner_commas=True)
    if table.header:
        models, names = _read_headed_columns(table)
    else:
        has_sex = len(table.columns) > 2 and table.match_values(1, "|".join(SEXES)).all()
        models = table.get_column(0)
        fields = table.rows.iloc[:, 2 if has_sex else 1 :].stack().droplevel(1)
        names = fields.str.split(",").explode()
    names = names[names != ""]
    is_incomplete = models.eq("") | ~models.index.isin(names.index)
    table.raise_if_invalid(is_incomplete, "too few fields; each line should be 'model recording'")
    return names.to_frame("recording").join(models.rename("model")), table


def _read_headed_columns(table: TextTable) -> tuple[pd.Series, pd.Series]:
    """Return the models and the recordings, indexed by line.

    If the last heading is the recording's, the fields after it are further recordings.
    """
    roles = ["" if FIRST_FILE_HEADING.fullmatch(h) else infer_role(h) for h in table.header]
    indices = {
        "model": _find_column(table, roles, MODEL_ROLES, "model"),
        "recording": _find_column(table, roles, RECORDING_ROLES, "recording"),
    }
    recording_indices = [indices["recording"]]
    if "channel" in roles:
        indices["channel"] = roles.index("channel")
    elif not any(table.header[indices["recording"] + 1 :]):
        recording_indices = list(range(indices["recording"], len(table.columns)))
    _check_unread_columns(table, {*indices.values(), *recording_indices})
    log_columns(table, indices, [])
    names = pd.concat(map(table.get_column, recording_indices)).sort_index(kind="stable")
    if "channel" in indices:
        sides = table.get_column(indices["channel"])
        names += ":" + table.map_values(sides, {c: c for c in CHANNELS}, "the side as a or b")
    return table.get_column(indices["model"]), names


def _check_unread_columns(table: TextTable, read_indices: set[int]) -> None:
    """Raise for a non-empty column that is neither in `read_indices` nor metadata."""
    metadata_indices = {
        index
        for index, heading in enumerate(table.header)
        if (infer_role(heading) == "speaker" or has_word(heading, METADATA_WORD))
        and not find_segment_columns([heading])
        and not table.match_values(index, AUDIO_FILE_PATTERN).any()
    }
    indices = sorted({*range(len(table.columns))} - read_indices - metadata_indices)
    if indices := [index for index in indices if not table.is_missing(index).all()]:
        table.raise_if_invalid(
            table.rows[indices].ne("").any(axis=1),
            f"the values in {format_columns(table.get_column_names(indices))} would be ignored. "
            "Use the headings 'model recording' with one line for each recording, and define "
            "spans in a manifest",
        )


def _find_column(table: TextTable, roles: list[str], candidates: tuple[str, ...], name: str) -> int:
    for role in candidates:
        if indices := [index for index, other in enumerate(roles) if other == role]:
            table.raise_if_ambiguous(indices, name, "Use the headings 'model recording'")
            return indices[0]
    raise InputError(f"no {name} column. Use the headings 'model recording'.", table.path)
