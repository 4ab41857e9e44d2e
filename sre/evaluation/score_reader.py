"""Reading score files as score sets, with the options of sre eval, compare and calibrate."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from sre.errors import InputError, InvalidTrialsError
from sre.evaluation.score_paths import derive_short_names
from sre.evaluation.score_set import DROP_INVALID_HINT, ScoreSet, stack_scores
from sre.io.audio.source import FilePath
from sre.io.lists.matching import match_trials
from sre.io.lists.score_files import ID_LAYOUTS, LABEL_LAYOUTS, TrialFile, read_trial_file
from sre.io.lists.trial_formats import KEY_LAYOUTS, ColumnReport, report_columns
from sre.io.lists.trial_lists import add_dropped_count
from sre.io.paths import expand_user
from sre.io.tables.column_options import get_score_roles, parse_label_values, split_named_columns
from sre.io.tables.headings import ROLE_WORDS, has_word, infer_role
from sre.scores.metrics import DEFAULT_COST, Cost
from sre.utils.logging import log

BARE_LAYOUTS = [*ID_LAYOUTS, "score"]
COLUMNS_HINT = "Name the columns with --columns, by position or as ROLE=HEADING"
MISSING_IDS_HINT = f"{COLUMNS_HINT}. Scores alone are never matched by line without --by-line"
MISSING_LABELS_HINT = (
    f"{COLUMNS_HINT} (score=ecapa,label=truth), and unusual label values with --labels. If it has "
    "no labels, give a key file too"
)
NO_SCORES_MESSAGE = "No scores were given. Give a score file, or --targets and --nontargets."
KEY_HINT = "Name them with --key-columns, and unusual label values with --labels"


@dataclass
class ScoreReader:
    """The options that all score files of one command are read with."""

    cost: Cost = DEFAULT_COST
    key: Path | None = None
    columns: str | None = None
    key_columns: str | None = None
    labels: str | Sequence[object] | None = None
    by_line: bool = False
    drop_invalid: bool = False
    may_be_wide: bool = False  # read every possible score column of a table as a system
    has_several_files: bool = False  # prefix the systems of a wide table with the table's name
    column_report: ColumnReport = field(default_factory=dict)  # filled as files are read

    def read_labelled(self, name: str, path: Path) -> ScoreSet:
        """Return the finite scores in `path` with the labels of `key`, or else of the file."""
        if self.key:
            with ThreadPoolExecutor(1) as pool:
                key_future = pool.submit(lambda: self._key_file)
                layouts = ["score"] if self.by_line else ID_LAYOUTS
                columns = self.columns or ("score" if self.by_line else None)
                file = self._read_file(path, layouts, MISSING_IDS_HINT, columns)
            key = key_future.result()
            file = _assign_ids_by_line(file, key) if self.by_line else file
            is_nist = file.is_nist or key.is_nist
            score_set = self.join_key(self._to_score_set(name, path, file, is_nist), is_nist)
        else:
            file = self._read_file(path, LABEL_LAYOUTS, MISSING_LABELS_HINT, self.columns)
            score_set = self._to_score_set(name, path, file, is_nist=False)
        score_set = _drop_non_finite(score_set, file, self.drop_invalid)
        _check_classes(score_set, self.key or path)
        if not self.key and file.table.header and "label" in file.indices:
            _warn_if_thresholded(score_set, file.table.header[file.indices["label"]])
        return score_set

    def read_unlabelled(
        self,
        name: str,
        path: Path,
        set_names: Sequence[str] = (),
        needs_ids: bool = True,
        is_target: bool | None = None,
    ) -> ScoreSet:
        """Return the scores in `path`, in which `{set}` expands to all of `set_names`.

        If `is_target` is given, any labels in the file must agree with it.
        """
        if "{set}" in str(path) and set_names:
            paths = {s: Path(str(path).replace("{set}", s)) for s in set_names}
            parts = [self.read_unlabelled(name, set_path) for set_path in paths.values()]
            return self._concatenate(name, path, parts, "set", set_names)
        named = [f"{r}={h}" for r, h in split_named_columns(self.columns) if r != "label"]
        ignores_labels = is_target is None and "=" in (self.columns or "")
        columns = ",".join(named) if ignores_labels else self.columns
        file = self._read_file(
            path, ID_LAYOUTS if needs_ids else BARE_LAYOUTS, COLUMNS_HINT, columns
        )
        if len(header := file.table.header) == 1 and not (
            columns or has_word(header[0], ROLE_WORDS["score"])
        ):
            message = f"'{header[0]}' is not a score. If it is a heading, pass --columns score."
            raise InputError(message, path)
        if is_target is not None and "target" in file.trials:
            option = "--targets" if is_target else "--nontargets"
            file.table.raise_if_invalid(
                file.trials["target"] != is_target,
                f"the label contradicts {option}; move the trial to the other file, or, if the "
                "column is not the label, skip it with --columns, such as model,test,score,-",
            )
        file = replace(file, trials=file.trials.drop(columns="target", errors="ignore"))
        score_set = self._to_score_set(name, path, file, "channel" in file.indices)
        return _drop_non_finite(score_set, file, self.drop_invalid)

    def read_class_files(self, targets: FilePath | None, nontargets: FilePath | None) -> ScoreSet:
        """Return the scores of the files `targets` and `nontargets`, with or without ids."""
        if not (targets and nontargets) or self.key or self.labels:
            raise InputError("Give --targets and --nontargets together, without a key or --labels.")
        paths = expand_user(targets), expand_user(nontargets)
        if paths[0].resolve() == paths[1].resolve():
            raise InputError(f"--targets and --nontargets are both {targets}. Give two files.")
        name = " and ".join(derive_short_names(paths))
        parts = [
            self.read_unlabelled(name, path, needs_ids=False, is_target=is_target)
            for path, is_target in zip(paths, (True, False), strict=True)
        ]
        if all("model" in part.trials for part in parts):
            is_shared = match_trials(parts[0].trials, parts[1].trials, nist_spellings=False) >= 0
            if is_shared.any() and (lines := parts[0].line_numbers) is not None:
                message = f"this trial is also in {paths[1]}. Remove it from one file."
                raise InputError(message, paths[0], np.sort(lines[is_shared]).tolist())
        score_set = self._concatenate(name, paths[0], parts, "target", [True, False])
        _check_classes(score_set, name)
        return score_set

    def join_key(self, score_set: ScoreSet, is_nist: bool | None = None) -> ScoreSet:
        """Return `score_set` joined to `key`, if there is one.

        `is_nist` is whether its ids have NIST's normalised form; None tries both forms.
        """
        if not self.key:
            return score_set
        key = self._key_file.deduplicate_key(bool(is_nist))
        self.column_report |= report_columns(key.table, key.indices)
        score_set = replace(
            score_set, dropped_counts=_sum_counts(score_set.dropped_counts, key.dropped)
        )
        return score_set.join_key(key.trials, self.key, self.drop_invalid, is_nist is not False)

    @cached_property
    def _key_file(self) -> TrialFile:
        assert self.key
        labels = parse_label_values(self.labels)
        return read_trial_file(self.key, KEY_LAYOUTS, KEY_HINT, self.key_columns, labels)

    def _read_file(
        self, path: Path, layouts: Sequence[str], remedy: str, columns: str | None
    ) -> TrialFile:
        labels = parse_label_values(self.labels)
        file = read_trial_file(path, layouts, remedy, columns, labels, self.may_be_wide)
        self.column_report |= report_columns(file.table, file.indices)
        return file

    def _to_score_set(self, name: str, path: Path, file: TrialFile, is_nist: bool) -> ScoreSet:
        file = file.deduplicate_scores(is_nist)
        if file.conditions:
            self.column_report[str(file.table.path)]["condition"] = ", ".join(file.conditions)
        system_names = None
        if len(roles := get_score_roles(file.indices)) > 1:
            prefix = f"{name}: " if self.has_several_files else ""
            headings = file.table.get_column_names(file.indices[role] for role in roles)
            names = [prefix + (h if isinstance(h, str) else f"column {h}") for h in headings]
            if len(set(names)) < len(names):
                raise InputError("two score columns have the same heading. Rename one.", path)
            system_names = dict(zip(roles, names, strict=True))
        return replace(
            ScoreSet.from_table(name, path, file.trials, self.cost, system_names),
            dropped_counts=file.dropped,
            conditions=file.conditions,
            line_numbers=file.trials.index.to_numpy(),
        )

    def _concatenate(
        self, name: str, path: Path, parts: list[ScoreSet], column: str, values: Sequence[object]
    ) -> ScoreSet:
        """Return the trials of all `parts`, with each part's item of `values` in `column`."""
        if len({tuple(system.system for system in part.systems) for part in parts}) > 1:
            raise InputError(f"The files of {name} have different score columns. Use --columns.")
        names = {f"score {i}": system.system for i, system in enumerate(parts[0].systems)}
        tables = [
            part.trials.assign(
                **dict(zip(names, stack_scores([part]).T, strict=True)), **{column: value}
            )
            for part, value in zip(parts, values, strict=True)
        ]
        table = pd.concat(tables, join="inner")
        conditions = {condition for part in parts for condition in part.conditions}
        return replace(
            ScoreSet.from_table(name, path, table, self.cost, names),
            dropped_counts=_sum_counts(*(part.dropped_counts for part in parts)),
            conditions=tuple(condition for condition in table if condition in conditions),
        )


def _assign_ids_by_line(file: TrialFile, key: TrialFile) -> TrialFile:
    lines = file.table.line_numbers
    if len(lines) != len(key.table.line_numbers):
        raise InputError(
            f"{file.table.path} has {len(lines):,} scores and {key.table.path} "
            f"{len(key.table.line_numbers):,} trials. --by-line needs one score for each."
        )
    ids = key.trials[["model", "test"]].reindex(key.table.line_numbers).set_axis(lines)
    return replace(file, trials=file.trials.assign(**ids).dropna(subset="model"))


def _drop_non_finite(score_set: ScoreSet, file: TrialFile, drop_invalid: bool) -> ScoreSet:
    is_invalid = ~np.isfinite(stack_scores([score_set])).all(axis=1)
    if not is_invalid.any():
        return score_set
    if not drop_invalid:
        file.table.raise_if_invalid(
            pd.Series(is_invalid, score_set.line_numbers).sort_index(),
            f"{is_invalid.sum():,} of {len(is_invalid):,} scores are NaN or infinite; score those "
            f"trials again, {DROP_INVALID_HINT}",
            InvalidTrialsError,
        )
    counts = _sum_counts(
        score_set.dropped_counts, {"NaN or infinite scores": int(is_invalid.sum())}
    )
    return replace(score_set.select_trials(np.flatnonzero(~is_invalid)), dropped_counts=counts)


def _check_classes(score_set: ScoreSet, source: object) -> None:
    if (targets := score_set.trials["target"]).all() or not targets.any():
        counts = f"{targets.sum():,} targets and {(~targets).sum():,} non-targets with a score"
        raise InputError(f"{source} gives {counts}. Error rates need both.")


def _warn_if_thresholded(score_set: ScoreSet, heading: str) -> None:
    """A system's decisions, unlike true labels, are always a threshold function of its scores."""
    if infer_role(heading) == "label" or has_word(heading, ROLE_WORDS["label"]):
        return
    scores = stack_scores([score_set])
    is_target = score_set.trials["target"].to_numpy()
    if (scores[is_target].min(axis=0) > scores[~is_target].max(axis=0)).any():
        log.warning(
            f"{score_set.path}: '{heading}' is read as the label, but a threshold on the scores "
            "reproduces it exactly. If it holds a system's decisions, give a key with true labels."
        )


def _sum_counts(*parts: Mapping[str, int]) -> dict[str, int]:
    total: dict[str, int] = {}
    for counts in parts:
        for reason, count in counts.items():
            add_dropped_count(total, reason, count)
    return total
