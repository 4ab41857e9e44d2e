"""Simulated trial lists and scores with speaker effects, for which the true metrics are known."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from sre import Detection

POPULATION_SIZE = 400_000  # independent trials of each class, which give the true metrics
MAX_DENSE_NONTARGETS = 20_000
DESIGNS = ("dense", "sparse", "large", "unbalanced", "enrolled", "few")


class TrialList(NamedTuple):
    speakers: np.ndarray  # (2, trials): of the model and of the test
    recordings: np.ndarray  # (2, trials)
    is_target: np.ndarray


def build_trial_list(design, speaker_count, rng):
    """Pairs of recordings, or one model for each speaker against the test recordings.

    Recordings a speaker: 8 in dense and sparse, 20 in large, 2 to 30 in unbalanced. Tests a model:
    30 in enrolled, 3 in few. A sparse list has as many non-target trials as target trials.
    """
    counts = {
        "dense": np.full(speaker_count, 8),
        "sparse": np.full(speaker_count, 8),
        "enrolled": np.full(speaker_count, 31),
        "few": np.full(speaker_count, 4),
        "large": np.full(speaker_count, 20),
        "unbalanced": np.clip(rng.lognormal(2, 0.6, speaker_count), 2, 30).astype(int),
    }[design]
    speakers = np.repeat(np.arange(speaker_count), counts)
    if design in ("enrolled", "few"):
        is_model = np.diff(speakers, prepend=-1) > 0
        pairs = np.stack(np.nonzero(np.outer(is_model, ~is_model)))
    else:
        pairs = np.stack(np.triu_indices(len(speakers), 1))
    is_target = speakers[pairs[0]] == speakers[pairs[1]]
    nontarget_count = is_target.sum() if design == "sparse" else MAX_DENSE_NONTARGETS
    nontargets = rng.permutation(np.flatnonzero(~is_target))[:nontarget_count]
    rows = np.r_[np.flatnonzero(is_target), nontargets]
    return TrialList(speakers[pairs[:, rows]], pairs[:, rows], is_target[rows])


def draw_additive_scores(rng, trials, speaker_variance, target_scale=1, draw_effects=None):
    """Unit-variance sums of speaker, speaker-pair, recording and trial effects."""
    speaker_count = trials.speakers.max() + 1
    draw_effects = draw_effects or np.random.Generator.standard_normal
    target_effects, nontarget_effects = draw_effects(rng, (2, speaker_count))
    low, high = np.sort(trials.speakers, axis=0)
    pairs, pair_indices = np.unique(low * speaker_count + high, return_inverse=True)
    pair_effects = rng.normal(size=len(pairs))[pair_indices]
    nontargets = (nontarget_effects[trials.speakers].sum(axis=0) + pair_effects) / np.sqrt(3)
    speaker_terms = np.where(trials.is_target, -target_effects[low], nontargets)
    recording_effects = rng.normal(size=(2, trials.recordings.max() + 1))
    recording_terms = recording_effects[trials.is_target.astype(int), trials.recordings].sum(axis=0)
    residuals = np.sqrt(0.15) * recording_terms + np.sqrt(0.7) * rng.normal(size=len(low))
    scores = np.sqrt(speaker_variance) * speaker_terms + np.sqrt(1 - speaker_variance) * residuals
    return np.where(trials.is_target, target_scale * scores, scores)


def draw_skewed_effects(rng, shape):
    """Standardised gamma variates: a few speakers are much harder than the rest."""
    return (rng.gamma(4, size=shape) - 4) / 2


def draw_cosine_scores(rng, trials, dimension=24):
    """Cosines of embeddings whose noise level is log-normal over speakers and over recordings."""
    speakers = np.zeros(trials.recordings.max() + 1, int)
    speakers[trials.recordings] = trials.speakers
    means = rng.standard_normal((speakers.max() + 1, dimension), np.float32)
    noise_levels = rng.lognormal(-0.5, 0.15, len(means))[speakers]
    noise_levels *= rng.lognormal(0, 0.15, len(speakers))
    embeddings = rng.standard_normal((len(speakers), dimension), np.float32)
    embeddings *= noise_levels[:, None]
    embeddings += means[speakers]
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return 5 * np.einsum("nd,nd->n", *embeddings[trials.recordings]).astype(float)


GENERATORS: dict[str, Callable[..., np.ndarray]] = {
    "none": partial(draw_additive_scores, speaker_variance=0),
    "moderate": partial(draw_additive_scores, speaker_variance=0.25),
    "strong": partial(draw_additive_scores, speaker_variance=0.5),
    "extreme": partial(draw_additive_scores, speaker_variance=0.7),
    "skewed": partial(
        draw_additive_scores,
        speaker_variance=0.3,
        target_scale=1.5,
        draw_effects=draw_skewed_effects,
    ),
    "cosine": draw_cosine_scores,
}


@cache
def draw_population(generator):
    """Scores of trials that share no speaker."""
    recordings = np.arange(4 * POPULATION_SIZE).reshape(2, -1)
    is_target = np.arange(2 * POPULATION_SIZE) < POPULATION_SIZE
    trials = TrialList(np.where(is_target, recordings[0], recordings), recordings, is_target)
    return Detection.of(GENERATORS[generator](np.random.default_rng(0), trials), is_target)


@cache
def compute_truth(generator, eer):
    """Return the offset of the target scores that gives `eer`, and the true (EER, minDCF)."""
    population = draw_population(generator)
    offset = np.quantile(population.nontargets, 1 - eer) - np.quantile(population.targets, eer)
    detection = Detection(population.targets + offset, population.nontargets)
    return offset, np.array([detection.eer(), detection.best().dcf])
