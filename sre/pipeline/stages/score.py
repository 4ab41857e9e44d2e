"""Stage 6: raw scores of the listed trials, and the cohort scores that the norms read."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sre.cache.keys import compute_cache_key
from sre.cache.npy import read_array, save_arrays
from sre.cache.stage import Stage
from sre.cache.step import Step, StepInput
from sre.inference.cohort import CohortNormaliser
from sre.inference.scorer import MAX_MODEL_BATCH_BYTES, Scorer
from sre.inference.trials import TrialIndices, batch_trials, select_trials
from sre.pipeline.stages.enrol import MODELS_FILE, EnrolmentStep
from sre.pipeline.stages.groups import GroupedRecordings
from sre.pipeline.stages.imported import CohortImportStep
from sre.systems.base import Batch
from sre.utils.arrays import Array, Mapper, iter_slices
from sre.utils.hashing import hash_bytes, hash_values
from sre.utils.logging import map_with_progress

BATCH_SIZE = 32  # tests
STREAMED_COHORT_BATCH_SIZE = 2**10  # recordings
MAX_CACHED_SCORES = 2**25  # in a cached block
MAX_STREAMED_SCORES = 2**23  # in a worker at one time


class ScoringStep(Step):
    """Caches the score of each (model, test) row of `pairs`, or the whole matrix without `pairs`.

    A model or test without speech scores NaN.
    """

    stage = Stage.SCORE
    # The T-norm block of the same tests. If it is missing too, one pass computes both, so that each
    # test's frames are compensated and its top Gaussians selected once.
    fused_block: "ScoringStep | None" = None
    _pending_scores: Array | None = None

    def __init__(
        self,
        label: str,
        models: EnrolmentStep | CohortImportStep,
        tests: GroupedRecordings | CohortImportStep,
        pairs: Array | None = None,
    ) -> None:
        self.models = models
        self.tests = tests
        self.pairs = pairs
        self.device = models.background.device
        pairs_hash = None if pairs is None else hash_bytes(pairs.tobytes())
        inputs: list[StepInput] = [*models.background.inputs, models, tests]
        super().__init__(models.cache_directory, label, inputs, models.system, pairs_hash)

    def _write_output(self, mapper: Mapper, since: float) -> None:
        if block := self.fused_block:
            # The fused pass copies the models into memory.
            paths = (step.models.directory / MODELS_FILE for step in (self, block))
            is_large = sum(path.stat().st_size for path in paths) > MAX_MODEL_BATCH_BYTES
            if is_large or block.is_cached(since):
                self.fused_block = None
        super()._write_output(mapper, since)

    def compute(self, mapper: Mapper, output_directory: Path) -> None:
        scores, self._pending_scores = self._pending_scores, None
        if scores is None:
            score = self._score_matrix if self.pairs is None else self._score_pairs
            batches = self.tests.build_batches(BATCH_SIZE * self.device.batch_factor)
            scores = score(mapper, _ScoringWorker.load(self.models), batches)
        save_arrays(output_directory, {"scores": scores})

    def _score_matrix(
        self, mapper: Mapper, worker: "_ScoringWorker", batches: list[Batch]
    ) -> Array:
        batches = batches if self.models.get_speech_mask().any() else []
        blocks = map_with_progress(mapper, worker.score_all_models, batches, self.label)
        return self._assemble_matrix(list(blocks))

    def _assemble_matrix(self, blocks: list[Array]) -> Array:
        """Return all scores, given those of the models with speech on each batch of tests."""
        masks = self.models.get_speech_mask(), self.tests.get_speech_mask()
        scores = np.full((len(masks[0]), len(masks[1])), np.nan, np.float32)
        if blocks:
            scores[np.ix_(*masks)] = np.hstack(blocks)
        return scores

    def _score_pairs(self, mapper: Mapper, worker: "_ScoringWorker", batches: list[Batch]) -> Array:
        assert self.pairs is not None
        masks = self.models.get_speech_mask(), self.tests.get_speech_mask()
        scores = np.full(len(self.pairs), np.nan, np.float32)
        positions, trials = select_trials(tuple(self.pairs.T), *masks)
        subsets = batch_trials(trials, [len(batch.sizes) for batch in batches])
        pairs = [pair for pair in zip(batches, subsets, strict=True) if len(pair[1].positions)]
        tasks = [(batch, subset.trials) for batch, subset in pairs]
        block = self.fused_block
        if block and len(tasks) == len(batches) and block.models.get_speech_mask().any():
            score = partial(worker.score_with_cohort, block.models.directory / MODELS_FILE)
            fused_results = list(map_with_progress(mapper, score, tasks, self.label))
            block._pending_scores = block._assemble_matrix([part for _, part in fused_results])
            results: Iterable[Array] = (part for part, _ in fused_results)
        else:
            results = map_with_progress(mapper, worker.score_trials, tasks, self.label)
        for (_, subset), batch_scores in zip(pairs, results, strict=True):
            scores[positions[subset.positions]] = batch_scores
        return scores

    def compute_test_statistics(self, normaliser: CohortNormaliser, mapper: Mapper) -> Array:
        """Return the cohort statistics (T, K) of the tests with speech, from the block t."""
        return normaliser.reduce_test_scores(self._load_speech_scores())

    def compute_model_statistics(
        self, normaliser: CohortNormaliser, mapper: Mapper, rows: Array
    ) -> Array:
        """Return the cohort statistics of `rows` of the models with speech, from the block z."""
        return normaliser.reduce_model_scores(self._load_speech_scores()[rows])

    def _load_speech_scores(self) -> Array:
        indices = np.ix_(self.models.get_speech_mask(), self.tests.get_speech_mask())
        return self.load_array("scores")[indices]


class StreamedScores(NamedTuple):
    """Replaces the ScoringStep of a block that is too large to cache: each norm recomputes it."""

    models: EnrolmentStep | CohortImportStep
    tests: GroupedRecordings | CohortImportStep

    @property
    def key(self) -> str:
        return compute_cache_key(StreamedScores, self.models.key, self.tests.key)

    def get_fingerprint(self) -> str:
        return hash_values(self.models.get_fingerprint(), self.tests.get_fingerprint())

    def compute_test_statistics(self, normaliser: CohortNormaliser, mapper: Mapper) -> Array:
        compute = partial(_ScoringWorker.load(self.models).compute_test_statistics, normaliser)
        batches = self.tests.build_batches(BATCH_SIZE)
        return np.concatenate(list(map_with_progress(mapper, compute, batches, "T-norm")))

    def compute_model_statistics(
        self, normaliser: CohortNormaliser, mapper: Mapper, rows: Array
    ) -> Array:
        worker = _ScoringWorker.load(self.models)
        cohort = self.tests.build_batches(STREAMED_COHORT_BATCH_SIZE)
        compute = partial(worker.compute_model_statistics, normaliser, cohort)
        batch_size = max(1, MAX_STREAMED_SCORES // int(self.tests.get_speech_mask().sum()))
        batches = [rows[span] for span in iter_slices(len(rows), batch_size)]
        return np.concatenate(list(map_with_progress(mapper, compute, batches, "Z-norm")))


class _ScoringWorker(NamedTuple):
    """Runs in a worker, which memory-maps the cached models instead of receiving them."""

    scorer: Scorer
    models_path: Path

    @staticmethod
    def load(step: EnrolmentStep | CohortImportStep) -> "_ScoringWorker":
        return _ScoringWorker(
            step.background.load_scorer(step.system), step.directory / MODELS_FILE
        )

    def map_models(self) -> Array:
        return read_array(self.models_path, mapped=True)

    def score_all_models(self, tests: Batch) -> Array:
        return self.scorer.score(self.map_models(), tests)

    def score_trials(self, task: tuple[Batch, TrialIndices]) -> Array:
        return self.scorer.score_trials(self.map_models(), *task)

    def score_with_cohort(
        self, cohort_path: Path, task: tuple[Batch, TrialIndices]
    ) -> tuple[Array, Array]:
        """Return the scores of the trials, and those of the cohort's models on the tests (N, T)."""
        tests, (model_indices, test_indices) = task
        cohort = read_array(cohort_path, mapped=True)
        rows, model_indices = np.unique(model_indices, return_inverse=True)
        shape = len(cohort), len(tests.sizes)
        trials = np.hstack(
            [np.indices(shape).reshape(2, -1), [len(cohort) + model_indices, test_indices]]
        )
        models = np.concatenate([cohort, self.map_models()[rows]])
        scores = self.scorer.score_trials(models, tests, tuple(trials))
        cohort_scores, trial_scores = np.split(scores, [shape[0] * shape[1]])
        return trial_scores, cohort_scores.reshape(shape)

    def compute_test_statistics(self, normaliser: CohortNormaliser, tests: Batch) -> Array:
        return normaliser.compute_test_statistics(self.scorer, self.map_models(), tests)

    def compute_model_statistics(
        self, normaliser: CohortNormaliser, cohort: list[Batch], rows: Array
    ) -> Array:
        return normaliser.compute_model_statistics(self.scorer, self.map_models()[rows], cohort)
