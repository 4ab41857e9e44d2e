"""A sweep's metrics: every run's results, their means over seeds, and paired comparisons."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sre.config.overrides import ConfigOverride
from sre.config.schema import ReportOptions
from sre.errors import format_examples
from sre.evaluation.metric_tables import compute_paired_differences
from sre.evaluation.mixed_bands import select_ranking_scores
from sre.experiment.storage.trial_scores import (
    read_experiment_metadata,
    read_replicates,
    read_score_set,
)
from sre.report.formatting import (
    GROUP_COLUMN,
    ResultFormatter,
    format_conditions,
    get_condition_text,
)
from sre.report.multirun.sweep_sections import SweepSections
from sre.report.provenance import get_corpus_label
from sre.report.selection import SystemNorm, is_same_system, list_system_norms, select_best_row
from sre.report.trend_plots import is_numeric
from sre.scores.metrics import Cost, Detection
from sre.utils.arrays import Array

SEED_KEY = "seed"
SYSTEM_KEYS = ("systems", "norms", "norm")  # these add result rows, not settings
METRIC_COLUMNS = (
    *("eer", "min_dcf", "act_dcf", "cllr", "min_cllr"),
    *("calibrated_cllr", "calibrated_dcf", "carried_dcf"),
)
MAX_PAIRED_SETTINGS = 100  # with more, settings are compared only with the best


class SweepSummary:
    """The results of the runs in `directories`, with their `swept_overrides`, both by run label.

    A setting is one combination of the swept values, excluding the seed.
    """

    def __init__(
        self,
        directories: Mapping[str, Path],
        swept_overrides: Mapping[str, Sequence[ConfigOverride]],
    ) -> None:
        overrides = {
            run: [
                override._replace(key=override.key.lstrip("+")) for override in swept_overrides[run]
            ]
            for run in directories
        }
        texts = {
            run: {o.key: format_override_value(o) for o in overrides[run]} for run in overrides
        }
        self.swept_values = _collect_swept_values(list(overrides.values()))
        runs = sorted(
            directories,
            key=lambda run: [list(v).index(texts[run][k]) for k, v in self.swept_values.items()],
        )
        self.value_texts = {run: texts[run] for run in runs}
        self.swept_keys = [key for key in self.swept_values if key not in (SEED_KEY, *SYSTEM_KEYS)]
        self.setting_texts = {self._format_setting_label(run): texts[run] for run in runs}
        self.directories = directories
        self.experiments = {run: read_experiment_metadata(directories[run]) for run in runs}
        self.manifests = {run: e.manifest for run, e in self.experiments.items()}
        self.results = {run: e.results for run, e in self.experiments.items()}
        self.corpus_label = self._format_corpus_label(runs)
        self.costs_by_label = {
            self.results[run]["cost"].iloc[0]: Cost(*self.manifests[run]["cost"]) for run in runs
        }
        costs = {
            run: pd.read_csv(directories[run] / "costs.csv", dtype=str, na_filter=False)
            for run in runs
        }
        self.costs = pd.concat(costs, names=["run", None]).reset_index("run")
        run_rows = [
            rows.assign(run=run, trials=rows["set"].map(self.manifests[run]["trials"]))
            for run, rows in self.results.items()
        ]
        self.rows = pd.concat(run_rows, ignore_index=True)
        replicates = [row for run in runs for row in read_replicates(directories[run])]
        self.settings, replicates = self._average_over_seeds(replicates)
        self.comparisons = pd.concat(self._compare_settings(replicates), ignore_index=True)
        self.unpaired_warnings = self._format_unpaired_warnings()

    def build_frames(self) -> dict[str, pd.DataFrame]:
        """Return the CSV files by stem. A results column named as a swept key becomes own_KEY."""
        summary = self.rows.drop(columns="trials")
        summary = summary.rename(columns={key: f"own_{key}" for key in self.swept_values})
        for key in self.swept_values:
            summary[key] = [self.value_texts[run][key] for run in self.rows["run"]]
        frames = {"summary": summary, "comparisons": self.comparisons, "costs": self.costs}
        if SEED_KEY in self.swept_values:
            columns = ["run", "set", "system", "norm", "seeds"]
            columns += [name + suffix for name in METRIC_COLUMNS for suffix in ("", "_std")]
            means = self.settings[columns].rename(columns={n: f"{n}_mean" for n in METRIC_COLUMNS})
            for key in self.swept_keys:
                means[key] = [self.setting_texts[setting][key] for setting in means["run"]]
            frames["seeds"] = means
        return {name: frame for name, frame in frames.items() if len(frame)}

    def collect_warnings(self) -> list[str]:
        """Return the warnings of all runs, and one if some settings cannot be paired."""
        return [*self._collect_messages("warnings"), *self.unpaired_warnings]

    def build_sections(self, options: ReportOptions) -> SweepSections:
        """Return the report's contents, with the decimals that the smallest cost needs."""
        conditions = {}
        for run, results in self.results.items():
            label = self._format_setting_label(run)
            if len(self.swept_keys) == 1:
                label = self.value_texts[run][self.swept_keys[0]]
            conditions[label] = get_condition_text(results)
        smallest_cost = min(self.costs_by_label.values(), key=lambda cost: min(cost.weights))
        # Runs on one kind of corpus share a table, even if their directories differ.
        corpus_labels = {
            name: self._format_corpus_label(rows["run"].unique())
            for name, rows in self.rows.groupby("corpus")
        }
        options = options.model_copy(update={"corpus": None})

        def add_display_columns(rows: pd.DataFrame) -> pd.DataFrame:
            columns = [name for name in ("trials", "cost", "condition_text") if name in rows]
            groups = rows.groupby(columns, dropna=False).ngroup()
            return rows.assign(corpus=rows["corpus"].map(corpus_labels), **{GROUP_COLUMN: groups})

        return SweepSections(
            add_display_columns(self.rows),
            add_display_columns(self.settings),
            self.comparisons,
            {key: self.swept_values[key] for key in self.swept_keys},
            self.setting_texts,
            ResultFormatter(options, smallest_cost, format_conditions(conditions)),
            notes=self._collect_messages("notes"),
            caption=self.unpaired_warnings,
            is_comparable=not self.unpaired_warnings and len(set(conditions.values())) == 1,
        )

    def format_speaker_counts(self) -> str:
        return "; ".join(self._collect_messages("speaker_counts"))

    def read_detections(
        self, setting: str, keys: Sequence[SystemNorm]
    ) -> dict[SystemNorm, Detection]:
        """Return the scores of the systems `keys` on the last set of the setting's first seed."""
        runs = [run for run in self.results if self._format_setting_label(run) == setting]
        detections: dict[SystemNorm, Detection] = {}
        for run in runs:
            experiment = self.experiments[run]
            if not {*list_system_norms(experiment.results)} & {*keys} - {*detections}:
                continue
            cost = Cost(*experiment.manifest["cost"])
            score_set = read_score_set(run, self.directories[run], experiment, cost)
            mask = (score_set.trials["set"] == experiment.set_names[-1]).to_numpy()
            is_target = score_set.trials["target"].to_numpy()[mask]
            for system in score_set.systems:
                if (key := (system.system, system.norm)) in keys and key not in detections:
                    detections[key] = Detection.of(select_ranking_scores(system, mask), is_target)
        return detections

    def _format_corpus_label(self, runs: Iterable[str]) -> str:
        labels = (get_corpus_label(self.experiments[run].config) for run in runs)
        return " and ".join(dict.fromkeys(labels))

    def _format_setting_label(self, run: str) -> str:
        return " ".join(f"{key}={self.value_texts[run][key]}" for key in self.swept_keys)

    def _collect_messages(self, manifest_key: str) -> list[str]:
        """Return the distinct messages, with the run labels if only some runs have one."""
        runs_by_text: dict[str, list[str]] = {}
        for run, manifest in self.manifests.items():
            for text in dict.fromkeys(manifest[manifest_key]):
                runs_by_text.setdefault(text, []).append(run)
        return [
            text if len(runs) == len(self.manifests) else f"With {format_examples(runs, 3)}: {text}"
            for text, runs in runs_by_text.items()
        ]

    def _average_over_seeds(self, replicates: list[Array]) -> tuple[pd.DataFrame, list[Array]]:
        """Return a row per setting, set, system and norm, and every row's replicates."""
        keys = ["run", "set", "system", "norm"]
        seeds = [self.value_texts[run].get(SEED_KEY, "") for run in self.rows["run"]]
        rows = self.rows.assign(run=self.rows["run"].map(self._format_setting_label), seed=seeds)
        rows = rows.drop_duplicates([*keys, SEED_KEY])
        if SEED_KEY not in self.swept_values:
            return rows.reset_index(drop=True), [replicates[index] for index in rows.index]
        mean_rows = []
        mean_replicates = []
        for _, group in rows.groupby(keys, sort=False):
            row = dict(group.iloc[0]) | {"seeds": len(group)}
            row["trials"] = " ".join(group[SEED_KEY] + ":" + group["trials"])
            for name in METRIC_COLUMNS:
                mean = group[name].mean()
                std = group[name].std()
                row |= {name: mean, f"{name}_std": std}
                row |= {f"{name}_low": mean - std, f"{name}_high": mean + std}
            mean_rows.append(row)
            mean_replicates.append(_resample_seed_mean(_stack_replicates(replicates, group.index)))
        return pd.DataFrame(mean_rows), mean_replicates

    def _compare_settings(self, replicates: list[Array]) -> Iterator[pd.DataFrame]:
        """Per trial list, pair a system's settings, a setting's systems, and the best with all."""
        for (*_, cost), rows in self.settings.groupby(["set", "trials", "cost"], sort=False):
            best = select_best_row(self.settings[self.settings["run"].isin(rows["run"])])
            best_rows = np.flatnonzero(is_same_system(rows, best)).tolist()
            pairs = {(min(a, b), max(a, b)) for a in best_rows for b in range(len(rows)) if a != b}
            groups = [*rows.groupby("run").indices.values()]
            if len(groups) <= MAX_PAIRED_SETTINGS:
                groups += rows.groupby(["system", "norm"]).indices.values()
            pairs.update(pair for group in groups for pair in combinations(group, 2))
            stacked = _stack_replicates(replicates, rows.index)
            yield compute_paired_differences(
                rows, stacked, sorted(pairs), self.costs_by_label[cost]
            )

    def _format_unpaired_warnings(self) -> list[str]:
        lists = self.settings.groupby("run", sort=False)[["trials", "cost"]].agg(frozenset)
        groups = [", ".join(runs.index) for _, runs in lists.groupby(list(lists), sort=False)]
        if len(groups) == 1:
            return []
        cause = "trials" if lists["trials"].nunique() > 1 else "costs"
        return [
            f"The runs have different {cause}, so only those of one group are compared: "
            f"{'; '.join(groups)}."
        ]


def format_override_value(override: ConfigOverride) -> str:
    """Return the value in command-line syntax, without quotes."""
    if isinstance(override.value, str):
        return override.value
    return ConfigOverride.from_value(override.key, override.value).text


def _collect_swept_values(runs: Sequence[Sequence[ConfigOverride]]) -> dict[str, dict[str, Any]]:
    """Return {key: {text: value}}. Numbers are sorted, with any null last."""
    swept_values: dict[str, dict[str, Any]] = {}
    for override in (override for run in runs for override in run):
        swept_values.setdefault(override.key, {})[format_override_value(override)] = override.value
    for key, values in swept_values.items():
        if is_numeric(values.values()):
            items = sorted(values.items(), key=lambda item: (item[1] is None, item[1] or 0))
            swept_values[key] = dict(items)
    return swept_values


def _stack_replicates(replicates: Sequence[Array], indices: pd.Index) -> Array:
    """Truncate to the lowest resample count. A shorter bootstrap is a prefix of a longer one."""
    resample_count = min(replicates[index].shape[-1] for index in indices)
    return np.stack([replicates[index][:, :resample_count] for index in indices])


def _resample_seed_mean(replicates: Array) -> Array:
    """(seeds, METRICS, resamples) → (METRICS, resamples), resampling the seeds too."""
    seed_count, _, resample_count = replicates.shape
    probabilities = [1 / seed_count] * seed_count
    draws = np.random.default_rng(0).multinomial(seed_count, probabilities, resample_count)
    return np.einsum("bs,smb->mb", draws / seed_count, replicates)
