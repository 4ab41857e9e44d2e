"""`sre.compare`: read experiments, sweeps and score files, and evaluate their common trials."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sre.config.schema import CostOptions, ReportOptions
from sre.config.search_path import ConfigSearchPath
from sre.config.validation import validate_options
from sre.errors import InputError
from sre.evaluation.costs import identify_cost, load_costs
from sre.evaluation.metric_tables import EvaluationTrials
from sre.evaluation.score_paths import (
    NamedPath,
    ScorePaths,
    assign_path_names,
    flatten_score_paths,
)
from sre.evaluation.score_reader import NO_SCORES_MESSAGE, ScoreReader
from sre.evaluation.score_set import ExperimentMetadata, ScoreSet, align_score_sets
from sre.evaluation.speakers import ResamplingUnit, infer_trial_speakers
from sre.experiment.storage.directory import FORMAT, MANIFEST_FILE
from sre.experiment.storage.trial_scores import read_experiment_metadata, read_score_set
from sre.io.audio.source import FilePath
from sre.io.lists.trial_formats import format_column_report
from sre.io.paths import expand_user
from sre.report.commands.compare import Comparison
from sre.scores.metrics import Cost
from sre.utils import atomic_files


def compare(
    *inputs: ScorePaths,
    key: FilePath | None = None,
    costs: str | Cost | Sequence[str | Cost] = (),
    by: str | Sequence[str] | None = None,
    utt2spk: FilePath | None = None,
    out: FilePath | None = None,
    curves: str | Sequence[str] = (),
    baseline: str | None = None,
    corpus: str | None = None,
    columns: str | None = None,
    key_columns: str | None = None,
    by_line: bool = False,
    drop_invalid: bool = False,
    resamples: int = 1000,
    labels: str | Sequence[object] | None = None,
    targets: FilePath | None = None,
    nontargets: FilePath | None = None,
) -> Comparison:
    """Evaluate experiments, sweeps and score files on the same trials, as `sre compare` does.

    An input is a path, a list of paths, or a dict from names to paths. `key` labels the trials,
    `by` names its columns to break the results down by, and `utt2spk` maps ids to speakers. `costs`
    are names of conf/cost or `Cost`s; the first applies to the main table. `curves`, `baseline` and
    `corpus` are the keys under `report`. `columns`, `key_columns`, `labels`, `by_line`,
    `targets` and `nontargets` are as for `sre eval`; a table with several score columns gives one
    system for each. `drop_invalid` drops the trials that any system lacks. The report is written to
    the directory `out`.

        sre.compare({"mine": "a.txt", "theirs": "b.txt"}, key="trials.txt").comparisons
    """
    if not 100 <= resamples <= 100_000:
        raise InputError(f"resamples is {resamples}. Give a number from 100 to 100,000.")
    key = expand_user(key) if key else None
    utt2spk = expand_user(utt2spk) if utt2spk else None
    paths = assign_path_names(list(_expand_sweeps(flatten_score_paths(*inputs))))
    experiments = {
        name: read_experiment_metadata(path) for name, path in paths.items() if path.is_dir()
    }
    named_costs = _resolve_costs([costs] if isinstance(costs, str | Cost) else costs, experiments)
    cost = next(iter(named_costs.values())).to_cost()
    reader = ScoreReader(cost, key, columns, key_columns, labels, by_line, drop_invalid)
    reader.may_be_wide = True
    reader.has_several_files = len(paths) > 1
    score_sets = _read_score_sets(reader, paths, experiments)
    if targets or nontargets:
        score_sets.append(reader.read_class_files(targets, nontargets))
    if not score_sets:
        raise InputError(NO_SCORES_MESSAGE)
    score_sets, warnings = align_score_sets(score_sets, drop_invalid)
    trials, resampling_unit = _build_trials(score_sets, key, utt2spk)
    options = {"curves": _to_unique_list(curves), "baseline": baseline, "corpus": corpus}
    comparison = Comparison(
        score_sets,
        trials,
        named_costs,
        None if by is None else _to_unique_list(by),
        resamples,
        validate_options(ReportOptions, options),
        warnings,
        resampling_unit,
    )
    comparison.notes += format_column_report(reader.column_report)
    if out:
        comparison.write(out)
    return comparison


def _expand_sweeps(pairs: Sequence[NamedPath]) -> Iterator[NamedPath]:
    """Replace the directory of a sweep with the directories of its runs."""
    for name, path in pairs:
        manifest = atomic_files.read_manifest(path / MANIFEST_FILE, FORMAT) or {}
        if "runs" not in manifest:
            yield name, path
        for label, stored_path in manifest.get("runs", {}).items():
            # The output root may have been moved, so resolve the runs relative to the sweep.
            directory = path.resolve().parent.parent.joinpath(*Path(stored_path).parts[-2:])
            yield f"{name} {label}" if name else label, directory


def _resolve_costs(
    costs: Sequence[str | Cost], experiments: Mapping[str, ExperimentMetadata]
) -> dict[str, CostOptions]:
    """Load `costs`. The default is the first experiment's cost, or else sre08."""
    names = [cost if isinstance(cost, str) else ",".join(map(str, cost)) for cost in costs]
    if names or not experiments:
        return load_costs(ConfigSearchPath(), names or ["sre08"])
    config = next(iter(experiments.values())).config
    return identify_cost(ConfigSearchPath(), validate_options(CostOptions, config["cost"]))


def _read_score_sets(
    reader: ScoreReader, paths: Mapping[str, Path], experiments: Mapping[str, ExperimentMetadata]
) -> list[ScoreSet]:
    """Without a key, the labels come from the `experiments`, or else from the score files."""
    score_sets = []
    for name, path in paths.items():
        if name in experiments:
            score_set = reader.join_key(read_score_set(name, path, experiments[name], reader.cost))
        elif experiments and (not reader.key or "{set}" in str(path)):
            set_names = next(iter(experiments.values())).set_names
            score_set = reader.join_key(reader.read_unlabelled(name, path, set_names))
        else:
            score_set = reader.read_labelled(name, path)
        score_sets.append(score_set)
    return score_sets


def _build_trials(
    score_sets: Sequence[ScoreSet], key: Path | None, utt2spk: Path | None
) -> tuple[EvaluationTrials, ResamplingUnit]:
    """Return the trials of aligned `score_sets`, and the unit that their bootstrap resamples."""
    reference = max(score_sets, key=lambda s: (s.speakers is not None, bool(s.experiment)))
    table = reference.trials
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), str))
    if reference.experiment:
        results = reference.experiment.results
        results = results[results["set"].isin(table["set"].unique())]
        roles = dict(zip(results["set"], results["role"], strict=True))
    else:
        set_name = key.name.partition(".")[0] if key else "trials"
        roles = {set_name: ""}
        table = table.assign(set=set_name)
    for name, is_target in table.groupby("set")["target"]:
        if is_target.nunique() < 2:
            raise InputError(f"In {name}, only one class of trials is left. Error rates need both.")
    if reference.speakers is not None and not utt2spk:
        speakers = reference.speakers[0], reference.speakers[1]
        return EvaluationTrials(table, speakers, roles), ResamplingUnit.SPEAKERS
    speakers, resampling_unit = infer_trial_speakers(table, utt2spk)
    return EvaluationTrials(table, speakers, roles), resampling_unit


def _to_unique_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
