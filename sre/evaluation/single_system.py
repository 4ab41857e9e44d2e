"""`sre eval`: the metrics of one system's scores."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sre.config.schema import CostOptions
from sre.errors import InputError
from sre.evaluation.costs import CostEvaluator
from sre.evaluation.score_reader import NO_SCORES_MESSAGE, ScoreReader
from sre.io.lists.trial_formats import ColumnReport
from sre.scores.metrics import Cost, Detection
from sre.utils.logging import log


@dataclass(frozen=True)
class ScoreFileEvaluation:
    name: str
    detection: Detection
    cost: Cost  # the first of the costs
    metrics: dict[str, float]  # at `cost`
    cost_rows: list[dict[str, Any]]  # the metrics of each cost
    notes: list[str]
    dropped_counts: dict[str, int]
    columns: ColumnReport

    def to_json(self) -> str:
        """Return the contents of metrics.json. Cprimary is that of the first cost that has one."""
        names = "min_cprimary", "act_cprimary"
        primary = {name: row[name] for row in self.cost_rows[::-1] for name in names if name in row}
        details = {
            "costs": self.cost_rows,
            "cost": self.cost._asdict(),
            "dropped": self.dropped_counts,
            "columns": self.columns,
        }
        return json.dumps(self.metrics | primary | details, indent=2)


def evaluate_score_file(
    path: Path | None,
    key: Path | None,
    costs: dict[str, CostOptions],
    *,
    distances: bool = False,
    targets: Path | None = None,
    nontargets: Path | None = None,
    **reader_options: Any,
) -> ScoreFileEvaluation:
    """Return the metrics of the scores in `path`, or else in `targets` and `nontargets`.

    With `distances`, a lower score means the same speaker. `reader_options` are `ScoreReader`'s.
    """
    cost = next(iter(costs.values())).to_cost()
    reader = ScoreReader(cost, key, **reader_options)
    if path and (targets or nontargets):
        raise InputError("Give either a score file, or --targets and --nontargets.")
    if path:
        score_set = reader.read_labelled(path.name, path)
    elif targets or nontargets:
        score_set = reader.read_class_files(targets, nontargets)
    else:
        raise InputError(NO_SCORES_MESSAGE)
    if len(score_set.systems) > 1:
        raise InputError("--columns selects several scores. Select one, or use sre compare.")
    scores = score_set.systems[0].scores * (-1 if distances else 1)
    detection = Detection.of(scores, score_set.trials["target"])
    metrics = detection.summary(cost)
    if distances:
        metrics["threshold"] *= -1  # the largest accepted distance
    elif metrics["eer"] > 0.6:
        log.warning(
            "Targets score lower than non-targets. If the scores are distances, pass --distances."
        )
    evaluator = CostEvaluator(costs, score_set.trials)
    return ScoreFileEvaluation(
        name=score_set.name,
        detection=detection,
        cost=cost,
        metrics=metrics,
        cost_rows=list(evaluator.compute_costs(scores, scores)),
        notes=evaluator.notes,
        dropped_counts=score_set.dropped_counts,
        columns=reader.column_report,
    )
