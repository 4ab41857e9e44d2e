"""Stage 7: a system's final scores under one norm, in the order of the trial table.

A trial with no speech on one side scores NaN.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sre.cache.npy import save_arrays
from sre.cache.stage import Stage
from sre.cache.step import Step
from sre.inference.cohort import CohortNormaliser
from sre.inference.trials import select_trials
from sre.pipeline.stages.enrol import EnrolmentStep
from sre.pipeline.stages.groups import GroupedRecordings
from sre.pipeline.stages.imported import CohortImportStep
from sre.pipeline.stages.score import ScoringStep, StreamedScores
from sre.pipeline.stages.subspace import check_cohort
from sre.scores.norms import AdaptiveSNorm, CohortInfo, Norm, SNorm
from sre.utils.arrays import Array, Mapper
from sre.utils.hashing import hash_bytes

SYMMETRIC_NORMS = SNorm, AdaptiveSNorm  # these compute the same statistics for models and tests


class ScoredSet(NamedTuple):
    """The trials of one set and, with gender-dependent models, of one sex."""

    rows: Array  # (N,): in the trial table
    pairs: Array  # (N, 2): each trial's model index and test index
    scores: ScoringStep
    blocks: dict[str, ScoringStep | StreamedScores]  # z and t
    cohort_scores: Step | None
    cohort: GroupedRecordings | CohortImportStep


class NormalisationStep(Step):
    """Caches `CohortNormaliser.normalise_scores` for all the sets."""

    stage = Stage.NORMALISE

    def __init__(self, label: str, norm: Norm, cohort_top: int, sets: Sequence[ScoredSet]) -> None:
        self.norm = norm
        self.cohort_top = cohort_top
        self.sets = sets
        inputs: list[Any] = [scored.scores for scored in sets]
        for scored in sets:
            inputs += [scored.blocks.get(block, scored.cohort_scores) for block in norm.blocks]
        if any(isinstance(step_input, StreamedScores) for step_input in inputs):
            self.device = sets[0].scores.device
        row_hashes = [hash_bytes(scored.rows.tobytes()) for scored in sets]
        super().__init__(inputs[0].cache_directory, label, inputs, norm, cohort_top, row_hashes)

    def compute(self, mapper: Mapper, output_directory: Path) -> None:
        scores = np.full(sum(len(scored.rows) for scored in self.sets), np.nan)
        for scored in self.sets:
            model_mask = scored.scores.models.get_speech_mask()
            test_mask = scored.scores.tests.get_speech_mask()
            positions, trials = select_trials(tuple(scored.pairs.T), model_mask, test_mask)
            if not len(positions):
                continue
            normaliser = self._build_normaliser(scored)
            model_statistics = np.empty((model_mask.sum(), 0))
            test_statistics = np.empty((test_mask.sum(), 0))
            if "t" in self.norm.blocks:
                test_statistics = scored.blocks["t"].compute_test_statistics(normaliser, mapper)
            if "z" in self.norm.blocks:
                model_statistics = _compute_model_statistics(
                    scored, normaliser, test_statistics, mapper
                )
            raw_scores = scored.scores.load_array("scores")[positions]
            scores[scored.rows[positions]] = normaliser.normalise_scores(
                raw_scores, trials, model_statistics, test_statistics
            )
        save_arrays(output_directory, {"scores": scores})

    def _build_normaliser(self, scored: ScoredSet) -> CohortNormaliser:
        mask = scored.cohort.get_speech_mask()
        speakers = scored.cohort.speakers[mask]
        check_cohort(speakers, self.norm.min_cohort_speakers if self.norm.blocks else 0)
        scores = None
        if "cohort" in self.norm.blocks and scored.cohort_scores:
            scores = scored.cohort_scores.load_array("scores")[np.ix_(mask, mask)]
        return CohortNormaliser(self.norm, CohortInfo(speakers, scores, self.cohort_top))


def _compute_model_statistics(
    scored: ScoredSet, normaliser: CohortNormaliser, test_statistics: Array, mapper: Mapper
) -> Array:
    """A model of one recording that is also a test reuses its statistics, if the norm allows."""
    test_indices = np.full(scored.scores.models.get_speech_mask().sum(), -1)
    if type(normaliser.norm) in SYMMETRIC_NORMS and scored.scores.models.system.is_symmetric:
        test_indices = _match_models_to_tests(scored.scores)
    rows = np.flatnonzero(test_indices < 0)
    if len(rows) == len(test_indices):
        return scored.blocks["z"].compute_model_statistics(normaliser, mapper, rows)
    statistics = test_statistics[test_indices]
    if len(rows):
        statistics[rows] = scored.blocks["z"].compute_model_statistics(normaliser, mapper, rows)
    return statistics


def _match_models_to_tests(step: ScoringStep) -> Array:
    """Return, for each model with speech, the index of the identical test with speech, or -1."""
    assert isinstance(step.models, EnrolmentStep) and isinstance(step.tests, GroupedRecordings)
    indices = {(test.name, test.key): row for row, [test] in enumerate(step.tests.speech_groups)}
    return np.array(
        [
            indices.get((group[0].name, group[0].key), -1) if len(group) == 1 else -1
            for group in step.models.speakers.speech_groups
        ]
    )
