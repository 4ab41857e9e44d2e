"""The keys that every corpus takes, even if its function does not: `metadata` and `trials`."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, get_type_hints

import pandas as pd

from sre.corpora.common.manifest_reader import parse_known_sexes
from sre.corpora.common.trial_sets import (
    IdResolver,
    TrialLists,
    TrialPaths,
    find_development_set,
    resolve_trial_paths,
)
from sre.data.corpus import Corpus
from sre.data.validation import validate_corpus
from sre.errors import InputError
from sre.io.lists.ids import sanitise_id, sanitise_speaker
from sre.io.lists.recording_table import ID_ROLES, read_headed_table
from sre.io.lists.trial_lists import join_sets
from sre.io.paths import require_path
from sre.io.tables.headings import infer_role
from sre.io.tables.table import TextTable

COMMON_KEY_TYPES = {"trials": TrialPaths, "metadata": Path | None}
KEY_ROLES = (*ID_ROLES, "path", "speaker")
METADATA_DESCRIPTION = "a table with a header row, and a column headed 'recording' or 'speaker'"


def add_common_keys(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return the function of corpus `name` with those of the common keys that it lacks."""
    signature = inspect.signature(function)
    parameters = signature.parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return function  # it takes every key itself
    keys = [key for key in COMMON_KEY_TYPES if key not in parameters]

    def prepare(**arguments: Any) -> Any:
        values = {key: arguments.pop(key, None) for key in keys}
        corpus = function(**arguments)
        if not any(values.values()):
            return corpus
        recordings = validate_corpus(corpus, name)[0].reset_index()
        corpus = replace(corpus, recordings=recordings)
        if trials := values.get("trials"):
            corpus = replace_trials(corpus, trials)
        if path := values.get("metadata"):
            corpus = add_metadata(corpus, path)
        return corpus

    added = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None) for key in keys]
    prepare.__wrapped__ = function  # type: ignore[attr-defined]
    prepare.__signature__ = signature.replace(parameters=[*parameters.values(), *added])  # type: ignore[attr-defined]
    prepare.__annotations__ = {key: COMMON_KEY_TYPES[key] for key in keys} | get_type_hints(
        function, include_extras=True
    )
    return prepare


def replace_trials(corpus: Corpus, paths: TrialPaths) -> Corpus:
    """Return `corpus` with the trial lists `paths`, which name its models and recordings."""
    dropped = dict(corpus.dropped)
    lists = TrialLists.read(resolve_trial_paths(paths), dropped)
    # A model name that several sets define differently identifies no model.
    models = corpus.enrolments.astype(str).sort_values("recording")
    definitions = (
        models.groupby(["model", "set"])["recording"].agg(tuple).groupby("model").nunique()
    )
    models = models[models["model"].map(definitions) == 1][["model", "recording"]].drop_duplicates()
    sets = lists.resolve_sets(corpus.recordings, (), models)
    enrolments, trials = join_sets(sets)
    development = find_development_set(sets)
    return replace(
        corpus, enrolments=enrolments, trials=trials, development=development, dropped=dropped
    )


def add_metadata(corpus: Corpus, path: Path) -> Corpus:
    """Return `corpus` with the attributes in the table `path`. A `sex` column also sets the sex."""
    path = require_path(path, "corpus.metadata", METADATA_DESCRIPTION)
    table = read_headed_table(path, KEY_ROLES)
    recordings = corpus.recordings
    index, key, ids = _match_key_column(table, recordings)
    roles = list(map(infer_role, table.header))
    other_keys = [i for i, role in enumerate(roles) if role in ("path", "speaker")]
    rows = table.get_other_columns([index, *other_keys])
    if rows.columns.empty:
        raise InputError("no attribute column. Add one beside the ids.", path)
    rows = table.index_by_key(rows.assign(**{key: ids}).dropna(subset=key), key)
    metadata = rows.reindex(recordings[key]).set_axis(recordings["recording"])
    if "sex" in roles:
        values = metadata.pop(table.header[roles.index("sex")]).fillna("")
        sexes = parse_known_sexes(values, path).to_numpy()
        recordings = recordings.assign(sex=recordings["sex"].mask(sexes != "", sexes))
    notes = list(corpus.notes)
    if missing_count := (~recordings[key].isin(rows.index)).sum():
        notes.append(
            f"corpus.metadata has no row for {missing_count:,} of {len(recordings):,} recordings."
        )
    if corpus.metadata is not None:
        metadata = corpus.metadata.drop(columns=list(metadata), errors="ignore").join(
            metadata, how="outer"
        )
    return replace(corpus, recordings=recordings, metadata=metadata, notes=notes)


def _match_key_column(table: TextTable, recordings: pd.DataFrame) -> tuple[int, str, pd.Series]:
    """Return the key column's index, `recording` or `speaker`, and each row's id or NaN."""
    roles = list(map(infer_role, table.header))
    if not set(roles) & set(KEY_ROLES):
        raise InputError(f"no id column. Give {METADATA_DESCRIPTION}.", table.path)
    resolver = IdResolver(recordings)
    for index, role in enumerate(roles):
        if role in KEY_ROLES and role != "speaker":
            ids = resolver.resolve_recordings(table.get_column(index))
            if ids.notna().any():
                return index, "recording", ids
    for index, role in enumerate(roles):
        if role in ("speaker", "id"):
            names = table.get_column(index)
            ids = names.map(sanitise_id)  # as a directory's name is read
            ids = ids.where(ids.isin(recordings["speaker"]), names.map(sanitise_speaker))
            if (is_known := ids.isin(recordings["speaker"]) & ids.ne("")).any():
                return index, "speaker", ids.where(is_known)
    first = recordings.iloc[0]
    raise InputError(
        f"none of its ids is in the corpus. Use ids such as the recording {first['recording']} or "
        f"the speaker {first['speaker']}.",
        table.path,
    )
