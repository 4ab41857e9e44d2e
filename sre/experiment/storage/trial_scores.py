"""An experiment's stored scores, and evaluation.npz, which holds the rest of its `ScoreSet`."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sre.config.trees import read_yaml
from sre.errors import InputError
from sre.evaluation.metric_tables import ID_COLUMNS, MetricTables
from sre.evaluation.mixed_bands import MixedBandScores, attach_band_mask
from sre.evaluation.score_set import ExperimentMetadata, ScoreSet
from sre.experiment.storage.directory import read_experiment_manifest, read_results
from sre.scores.calibrated import CalibratedScores
from sre.scores.calibration import LinearCalibration
from sre.scores.metrics import Cost
from sre.utils.arrays import Array

EVALUATION_FILE = "evaluation.npz"


def serialise_evaluation(metrics: MetricTables) -> bytes:
    """Return evaluation.npz. Trials are ordered as in score files, systems as in results.csv."""
    trials = metrics.trials
    order = np.concatenate([np.flatnonzero(mask) for mask in trials.set_masks.values()])
    columns = [name for name in trials.table if name not in ID_COLUMNS]
    arrays = {
        "speakers": np.stack(trials.speakers)[:, order].astype(np.int32),  # (2, trials)
        "accepted": np.stack([system.accepted[order] for system in metrics.systems]),
        "columns": np.array(columns, str),
    }
    for index, system in enumerate(metrics.systems):
        if isinstance(system, MixedBandScores):
            arrays[f"telephone_mask{index}"] = system.telephone_mask[order]
    for index, name in enumerate(columns):
        codes, values = pd.factorize(trials.table[name], use_na_sentinel=False)
        arrays[f"codes{index}"] = codes[order].astype(np.min_scalar_type(len(values)))
        arrays[f"values{index}"] = np.array([str(value) for value in values])
    for index, replicates in enumerate(metrics.replicates.values()):
        arrays[f"replicates{index}"] = replicates
    np.savez(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return file.getvalue()


def read_experiment_metadata(directory: Path) -> ExperimentMetadata:
    """Return the manifest, results and config of the experiment in `directory`."""
    manifest = read_experiment_manifest(directory)
    config = read_yaml(directory / "config.yaml")
    return ExperimentMetadata(manifest, read_results(directory), config)


def read_score_set(
    name: str, directory: Path, experiment: ExperimentMetadata, cost: Cost
) -> ScoreSet:
    """Return the trials and systems of the experiment in `directory`.

    If `cost` is the experiment's, its stored decisions apply; otherwise the Bayes decisions do.
    """
    arrays = {}
    if (directory / EVALUATION_FILE).is_file():  # format 1 has none
        with np.load(directory / EVALUATION_FILE) as file:
            arrays = dict(file)
    set_names = experiment.set_names
    trials = read_experiment_trials(directory, set_names)
    has_decisions = bool(arrays) and Cost(*experiment.manifest["cost"]) == cost
    decisions = {(d["system"], d["norm"]): d for d in experiment.manifest["decisions"]}
    first_set = experiment.results[experiment.results["set"] == set_names[0]]
    systems = []
    for index, row in enumerate(first_set.to_dict("records")):
        key = row["system"], row["norm"]
        scores = read_trial_values(directory / "scores", set_names, *key)
        llrs = read_trial_values(directory / "llrs", set_names, *key)
        calibration = LinearCalibration(**decisions[key]["calibration"])
        if has_decisions:
            accepted = arrays["accepted"][index]
            threshold = row["threshold"]
        else:
            accepted = llrs >= cost.bayes_threshold
            threshold = calibration.invert_llr(cost.bayes_threshold)
        if not len(trials) == len(scores) == len(llrs) == len(accepted):
            raise InputError(
                f"{directory}'s score files were changed. Repeat the command in its run.log."
            )
        is_carried = has_decisions and pd.notna(row["carried_dcf"])
        system = CalibratedScores(
            *key, row["rank"], scores, llrs, accepted, calibration, threshold, is_carried
        )
        systems.append(attach_band_mask(system, arrays.get(f"telephone_mask{index}")))
    for index, column in enumerate(arrays.get("columns", ())):
        trials[str(column)] = arrays[f"values{index}"].astype(object)[arrays[f"codes{index}"]]
    return ScoreSet(name, directory, trials, systems, arrays.get("speakers"), experiment)


def read_replicates(directory: Path) -> list[Array]:
    """Return the (METRICS, resamples) bootstrap replicates of every row of results.csv."""
    with np.load(directory / EVALUATION_FILE) as arrays:
        return [row for name in arrays if name.startswith("replicates") for row in arrays[name]]


def read_experiment_trials(directory: Path, set_names: Sequence[str]) -> pd.DataFrame:
    """Return the `set`, `model`, `test` and `target` of the experiment's trials."""
    options = {"sep": " ", "names": ["model", "test", "target"], "dtype": str, "na_filter": False}
    tables = {
        name: pd.read_csv(directory / "scores" / name / "trials.txt", **options)
        for name in set_names
    }
    trials = pd.concat(tables, names=["set", None]).reset_index("set").reset_index(drop=True)
    return trials.assign(target=trials["target"] == "target")


def read_trial_values(directory: Path, set_names: Sequence[str], system: str, norm: str) -> Array:
    """Return one value per trial from `directory`, which is an experiment's scores/ or llrs/."""
    paths = (directory / name / f"{system}.{norm}.txt" for name in set_names)
    lines = (line for path in paths for line in path.read_bytes().splitlines())
    return np.array([float(line.rpartition(b" ")[2]) for line in lines])
