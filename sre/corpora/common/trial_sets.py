"""A user's trial lists and enrolment lists, resolved against the recordings of a corpus."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from pathlib import Path

import pandas as pd

from sre.errors import InputError, format_examples
from sre.io.lists.enrolment_lists import read_enrolment_list
from sre.io.lists.ids import (
    TRIAL_ID_COLUMNS,
    normalise_nist_id,
    normalise_nist_ids,
    rename_categories,
    sanitise_id,
    to_string_ids,
)
from sre.io.lists.trial_lists import deduplicate_trials, read_trials
from sre.io.paths import index_by_stem, require_path, require_paths, strip_audio_extension
from sre.io.tables.table import TextTable

DEVELOPMENT_SET = "dev"

TrialPaths = Path | dict[str, Path] | None
EvaluationSets = dict[str, tuple[pd.DataFrame, pd.DataFrame]]  # name -> enrolments and trials


def resolve_trial_paths(trials: TrialPaths, dev_trials: Path | None = None) -> dict[str, Path]:
    """Return the existing trial lists by set name. A single list is the set `eval`."""
    description = "a list of 'model test target|nontarget'"
    paths = {}
    if dev_trials:
        paths[DEVELOPMENT_SET] = require_path(dev_trials, "corpus.dev_trials", description)
    if not (trials and isinstance(trials, dict)):
        single_path = trials if isinstance(trials, Path) else None
        return paths | {"eval": require_path(single_path, "corpus.trials", description)}
    if paths.keys() & trials.keys():
        raise InputError("corpus.dev_trials and corpus.trials.dev are the same set. Remove one.")
    return paths | {
        name: require_path(path, f"corpus.trials.{name}", description)
        for name, path in trials.items()
    }


def find_development_set(set_names: Collection[str]) -> str | None:
    """Return DEVELOPMENT_SET if it is one of `set_names`, or else None."""
    return DEVELOPMENT_SET if DEVELOPMENT_SET in set_names else None


class IdResolver:
    """Finds the recording or speaker that a list names. Inexact indices are built on first use."""

    def __init__(self, recordings: pd.DataFrame, roots: Sequence[Path] = ()) -> None:
        self.recordings = recordings
        self.roots = roots
        self.ids = set(recordings["recording"].tolist())

    def resolve_id(self, name: str) -> str | None:
        """Return the id for `name`, which may lack its extension or directory; else None."""
        if name in self.ids:
            return name
        name = name.replace("\\", "/")
        for root in self.roots:
            name = name.removeprefix(f"{root}/")
        name = sanitise_id(name.removeprefix("./"))
        match = self._aliases.get(strip_audio_extension(name)) or self._aliases.get(name)
        return match or self._nist_aliases.get(normalise_nist_id(name))

    def resolve_recordings(self, names: pd.Series) -> pd.Series:
        """Return the recording id for each of `names`, or NaN."""
        matches = {name: self.resolve_id(name) for name in names.unique()}
        return names.map({name: match for name, match in matches.items() if match in self.ids})

    @cached_property
    def _aliases(self) -> dict[str, str]:
        ids = self.recordings["recording"].tolist()
        speakers = {speaker: speaker for speaker in self.recordings["speaker"].unique()}
        return index_by_stem(ids) | speakers | {strip_audio_extension(name): name for name in ids}

    @cached_property
    def _nist_aliases(self) -> dict[str, str]:
        """`ozaa_b` for `data/OZAA.sph:B`, and `ozaa_a` for an id without a channel."""
        ids = self.recordings["recording"]
        stems = normalise_nist_ids(ids).str.rpartition("/")[2].map(strip_audio_extension)
        stems = stems.where(stems.str.endswith(("_a", "_b")), stems + "_a")
        is_unique = ~stems.duplicated(keep=False)
        return dict(zip(stems[is_unique], ids[is_unique], strict=True))


@dataclass(frozen=True)
class TrialLists:
    """Parsed lists, with ids as they are written. Each table locates errors by line."""

    trials: dict[str, tuple[pd.DataFrame, TextTable]]
    enrolments: list[tuple[pd.DataFrame, TextTable]]
    dropped: dict[str, int]

    @classmethod
    def read(
        cls,
        paths: dict[str, Path],
        dropped: dict[str, int],
        enrolments: Path | list[Path] | None = None,
    ) -> "TrialLists":
        trials = {name: read_trials(path, dropped) for name, path in paths.items()}
        description = "a list of 'model recording'"
        files = require_paths(enrolments, "corpus.enrolments", description) if enrolments else []
        return cls(trials, list(map(read_enrolment_list, files)), dropped)

    def list_recording_names(self) -> list[str]:
        """Return the sorted names of all enrolment and test recordings."""
        frames = [trials for trials, _ in self.trials.values()]
        names = {name for trials in frames for name in trials["model"].cat.categories}
        for rows, _ in self.enrolments:
            names = names.difference(rows["model"]).union(rows["recording"])
        return sorted(names.union(*(trials["test"].cat.categories for trials in frames)))

    def resolve_sets(
        self, recordings: pd.DataFrame, roots: Sequence[Path], models: pd.DataFrame | None = None
    ) -> EvaluationSets:
        """Return the sets with the ids of `recordings`. `models` replaces the enrolment lists."""
        resolver = IdResolver(recordings, roots)
        models = self._resolve_enrolments(resolver) if models is None else models
        return {
            name: self._resolve_set(trials, table, resolver, models)
            for name, (trials, table) in self.trials.items()
        }

    def _resolve_enrolments(self, resolver: IdResolver) -> pd.DataFrame:
        models = pd.DataFrame(columns=["model", "recording"], dtype=str)
        for rows, table in self.enrolments:
            ids = resolver.resolve_recordings(rows["recording"])
            table.raise_if_invalid(ids.isna(), _describe_missing(resolver, ids))
            cause = "an earlier list of corpus.enrolments defines this model; rename it"
            table.raise_if_invalid(rows["model"].isin(models["model"]), cause)
            models = pd.concat([models, rows.assign(recording=ids)], ignore_index=True)
        return models

    def _resolve_set(
        self, trials: pd.DataFrame, table: TextTable, resolver: IdResolver, models: pd.DataFrame
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A model is in `models`, or is a recording.

        Only without enrolment lists, it may also be a speaker's untested recordings.
        """
        model_names = set(models["model"])
        resolved = {
            side: {
                name: name if side == "model" and name in model_names else resolver.resolve_id(name)
                for name in trials[side].unique()
            }
            for side in TRIAL_ID_COLUMNS
        }
        trials = trials.assign(
            **{
                side: rename_categories(trials[side], methodcaller("map", ids.get))
                for side, ids in resolved.items()
            }
        )
        table.raise_if_invalid(
            trials["model"].isna() | ~trials["test"].isin(resolver.ids),
            _describe_missing(resolver, (resolved["model"] | resolved["test"]).values())
            + ("; define each model in corpus.enrolments" if self.enrolments else ""),
        )
        if self.enrolments:
            table.raise_if_invalid(
                ~trials["model"].isin(model_names | resolver.ids),
                "no list of corpus.enrolments defines this model; add its recordings to one",
            )
        trials = deduplicate_trials(table, trials, self.dropped)  # two names may be one recording
        recordings = resolver.recordings[["recording", "speaker"]]
        untested = recordings[~recordings["recording"].isin(trials["test"].unique())]
        untested = untested[~untested["speaker"].isin(resolver.ids)]
        implicit = pd.concat(
            [
                recordings.assign(model=recordings["recording"]),
                untested.assign(model=untested["speaker"]),
            ]
        )
        models = pd.concat([models, implicit[~implicit["model"].isin(model_names)]])
        models = models.loc[models["model"].isin(trials["model"].unique()), ["model", "recording"]]
        table.raise_if_invalid(
            ~trials["model"].isin(models["model"]),
            "all this speaker's files are tests, so none can enrol; name a file as the model",
        )
        return models, to_string_ids(trials)


def _describe_missing(resolver: IdResolver, matches: Iterable[object]) -> str:
    flags = [isinstance(match, str) for match in matches]
    location = format_examples(resolver.roots) or "the corpus"
    return (
        f"no such file or recording ({sum(flags):,} of {len(flags):,} found in {location}); name "
        f"each by its id, such as {resolver.recordings['recording'].iloc[0]}"
    )
