"""One condition of the 2005 or 2006 evaluation, from its lists and keys."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from sre.corpora.nist.discs import CorpusFiles
from sre.corpora.nist.formats import (
    Sex,
    drop_excluded_trials,
    filter_and_count,
    get_sex_directories,
    read_index,
    read_training_list,
)
from sre.corpora.nist.keys import AnswerKey
from sre.errors import InputError, format_examples
from sre.io.paths import require_path

KeyField = Literal["model_language", "test_language", "model_microphone", "test_microphone"]
KeyReader = Callable[[list[Path], list[Path], Collection[str]], AnswerKey]


class NistCondition(BaseModel, extra="forbid"):
    """Each list is a pattern for its file name, or a path."""

    train: str
    index: str
    model_key: str | None = None
    test_key: str
    model_errors: str | None
    segment_errors: str | None
    keep: dict[KeyField, list[str] | None] | None
    trials: Path | None


class NistEvaluation:
    """The constructor only locates files, so that all missing ones are reported before parsing."""

    def __init__(
        self, name: str, files: CorpusFiles, condition: NistCondition, sex: Sex, read_key: KeyReader
    ) -> None:
        self.name = name
        self.corpus_files = files
        self.condition = condition
        self.read_key = read_key
        self.dropped: dict[str, int] = {}
        self.training_lists = {
            letter: files.find_lists(condition.train, "the training list", directory_name)
            for directory_name, letter in get_sex_directories(sex).items()
        }
        has_labels = False
        if condition.trials:
            self.index = [require_path(condition.trials, f"corpus.{name}.trials", "a trial list")]
            files.used_paths += self.index
            has_labels = "target" in read_index(self.index[0], {})[0]
        else:
            self.index = files.find_lists(condition.index, "the index")
            self.model_errors = files.find_lists(condition.model_errors, "the excluded models")
            self.segment_errors = files.find_lists(
                condition.segment_errors, "the excluded segments"
            )
        self.model_keys = files.find_lists(
            condition.model_key, "NIST's model key", required=not has_labels
        )
        self.test_keys = files.find_lists(
            condition.test_key,
            "NIST's key",
            required=not has_labels,
            all_versions=bool(condition.model_key),
        )

    def read_tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the sides (`side`, `speaker`, `sex`), enrolments (`model`, `side`) and trials."""
        models = pd.concat(
            read_training_list(path).assign(sex=letter)
            for letter, paths in self.training_lists.items()
            for path in paths
        )
        key = self.read_key(self.model_keys, self.test_keys, set(models["model"]))
        trials = self._read_trials_for_sexes(models)
        if not self.condition.trials:
            allowed = drop_excluded_trials(trials, self.model_errors, self.segment_errors)
            is_allowed = trials.index.isin(allowed.index)
            trials = self._filter_trials(trials, is_allowed, "that NIST excludes")
        if "target" not in trials:
            trials = self._label_trials(trials, key)
        if not self.condition.trials:
            trials = self._filter_by_condition(trials, key)

        models = models[models["model"].isin(trials["model"])]
        tests = trials[["model", "test"]].merge(models[["model", "sex"]].drop_duplicates())
        sides = pd.concat(
            [
                models.assign(pin=models["model"].map(key.models["pin"])),
                tests.assign(side=tests["test"], pin=tests["test"].map(key.tests["pin"])),
            ]
        )
        sides = sides.sort_values(["pin", "sex"]).drop_duplicates("side").sort_values("side")
        sides["speaker"] = to_mixer_speaker_ids(sides["pin"])
        return (
            sides[["side", "speaker", "sex"]].reset_index(drop=True),
            models[["model", "side"]].sort_values(["model", "side"]),
            trials[["model", "test", "target"]],
        )

    def _read_trials_for_sexes(self, models: pd.DataFrame) -> pd.DataFrame:
        trials, table = read_index(self.index[0], self.dropped)
        is_enrolled = trials["model"].isin(models["model"])
        if "sex" in trials:
            is_selected = trials["sex"].isin(self.training_lists)
        else:
            is_selected = is_enrolled | ~trials["model"].isin(self._list_all_models())
        table.raise_if_invalid(
            is_selected & ~is_enrolled, f"the training list {self.condition.train} lacks this model"
        )
        return self._filter_trials(trials, is_selected, "of the other sex")

    def _list_all_models(self) -> list[str]:
        paths = []
        for name in get_sex_directories("both"):
            paths += self.corpus_files.match_lists(self.condition.train, name)
        return [model for path in paths for model in read_training_list(path)["model"]]

    def _label_trials(self, trials: pd.DataFrame, key: AnswerKey) -> pd.DataFrame:
        model_pin = trials["model"].map(key.models["pin"])
        test_pin = trials["test"].map(key.tests["pin"])
        labels = (trials["model"] + " " + trials["test"]).map(key.trial_labels)
        has_label = labels.isin(["target", "nontarget"])
        trials = trials.assign(target=(labels == "target") | (~has_label & (model_pin == test_pin)))
        is_known = has_label | (model_pin.notna() & test_pin.notna())
        trials = self._filter_trials(trials, labels != "bad", "that the key marks bad")
        return self._filter_trials(trials, is_known[trials.index], "with no speaker in the key")

    def _filter_by_condition(self, trials: pd.DataFrame, key: AnswerKey) -> pd.DataFrame:
        for field, values in (self.condition.keep or {}).items():
            if values is None:
                continue
            side, _, column = field.partition("_")
            key_values = trials[side].map((key.models if side == "model" else key.tests)[column])
            mask = key_values.isin([value.lower() for value in values])
            if not mask.any():
                raise InputError(
                    f"No {self.name} trial has a {side} {column} among {values}; the key has: "
                    f"{format_examples(sorted(key_values.dropna().unique()), 20) or 'none'}. Set "
                    f"corpus.{self.name}.keep.{field} to its spellings or to null, or give "
                    f"corpus.{self.name}.trials."
                )
            trials = self._filter_trials(trials, mask, f"with another {side} {column}")
        return trials

    def _filter_trials(self, trials: pd.DataFrame, mask: pd.Series, reason: str) -> pd.DataFrame:
        if not mask.any():
            raise InputError(
                f"{self.index[0]} leaves no {self.name} trial: all {len(trials):,} are trials "
                f"{reason}. Check corpus.sex and the lists of corpus.{self.name}."
            )
        return filter_and_count(trials, mask, self.dropped, f"{self.name} trials {reason}")


def to_mixer_speaker_ids(pins: pd.Series) -> pd.Series:
    """Return speaker ids for `pins`, which only the evaluations of 2004 to 2006 share."""
    return pins.map(lambda pin: f"mixer-{pin}" if pd.notna(pin) else "")
