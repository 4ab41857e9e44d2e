"""Why eigenchannels give no gain on Harper Valley: the effect of U's training data.

    python -m benchmarks.harper_valley EXPERIMENT ROOT

EXPERIMENT is a finished run of recipe=matrouf2007 on the corpus in ROOT. Half of the evaluation
speakers may train U, and the trials are among the other half. Scoring is hybrid.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import sre
from sre.corpora import harper_valley
from sre.models.eigenchannels import Eigenchannels
from sre.models.statistics import Speakers, Statistics

RANK = 20
ITERATIONS = 10
RELEVANCE = 14
TOP_GAUSSIANS = 10
SPLIT_COUNT = 1


def compute_eer(scores, models: pd.DataFrame, tests: pd.DataFrame) -> float:
    """Return the EER in per cent of `scores` (M, T), where the test's session is the later one."""
    is_target = models["speaker"].to_numpy()[:, None] == tests["speaker"].to_numpy()
    mask = models["session_number"].to_numpy()[:, None] < tests["session_number"].to_numpy()
    return 100 * sre.Detection.of(scores[mask], is_target[mask]).eer()


def compute_cosines(first, second):
    first, second = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (first, second))
    return first @ second.T


def find_outliers(statistics: Statistics, speakers: pd.Series):
    """Mask the sides that are nearer to another speaker's mean than to their own other sides."""
    vectors = statistics.estimate_map_offsets(RELEVANCE).reshape(len(speakers), -1)
    vectors -= vectors.mean(axis=0)
    codes = pd.factorize(speakers)[0]
    sums = np.eye(codes.max() + 1, dtype=vectors.dtype)[codes].T @ vectors
    cosines = compute_cosines(vectors, sums)
    has_others = np.bincount(codes)[codes] > 1
    within = compute_cosines(vectors[has_others], (sums[codes] - vectors)[has_others]).diagonal()
    cosines[has_others, codes[has_others]] = within
    return cosines.argmax(axis=1) != codes


def main(experiment: str, root: str) -> None:
    corpus = harper_valley.prepare(Path(root))
    run = sre.open(experiment)
    arrays = dict(run.items("statistics", system="eigenchannel"))
    sides = corpus.recordings.set_index("recording").join(corpus.metadata).loc[list(arrays)]
    stacked = np.stack(list(arrays.values()))
    statistics = Statistics(stacked[..., 0], stacked[..., 1:])

    def train_subspace(mask: pd.Series, label: str) -> Eigenchannels:
        labels = sides[label][mask].tolist()
        subset = statistics[mask.to_numpy()]
        return sre.train_eigenchannels(subset, labels, RANK, RELEVANCE, ITERATIONS)

    def evaluate_subspace(model: Eigenchannels | None, mask: pd.Series) -> dict[str, float]:
        is_model = (mask & (sides["session_number"] < 3)).to_numpy()
        is_test = (mask & (sides["session_number"] > 1)).to_numpy()
        models = statistics[is_model]
        tests = statistics[is_test]
        trial_sides = sides[is_model], sides[is_test]
        frames = map(features.get, sides.index[is_test])
        offsets = models.estimate_map_offsets(RELEVANCE)
        eers = {}
        if model:
            offsets = model.speaker_offsets(Speakers(models, [1] * len(models)))
            frames = map(ubm.compensate, frames, model.channel_offsets(tests))
            factors = map(model.channels.estimate_factors, (models, tests))
            eers["EER of cosine(x)"] = compute_eer(compute_cosines(*factors), *trial_sides)
        scores = np.stack([ubm.log_likelihood_ratios(f, offsets, TOP_GAUSSIANS) for f in frames], 1)
        return {"EER": compute_eer(scores, *trial_sides)} | eers

    ubm = run.ubm(system="eigenchannel")
    is_training = sides["subspace"]
    features = {name: run.features(name, "eigenchannel") for name in sides.index[~is_training]}
    is_outlier = pd.Series(False, sides.index)
    is_outlier[is_training] = find_outliers(
        statistics[is_training.to_numpy()], sides["speaker"][is_training]
    )
    print(f"{is_outlier.sum()} of {is_training.sum()} training sides are outliers.")
    standard = train_subspace(is_training, "speaker")
    filtered = train_subspace(is_training & ~is_outlier, "speaker")
    speakers = sorted(set(sides["speaker"][~is_training]))
    rows = []
    for seed in range(SPLIT_COUNT):
        shuffled = np.random.default_rng(seed).permutation(speakers)
        for fold in (0, 1):
            is_tested = sides["speaker"].isin(shuffled[fold::2])
            is_held_out = ~is_tested & ~is_training
            models = {
                "none": None,
                "training speakers": standard,
                "training speakers, without outliers": filtered,
                "held-out speakers, by session": train_subspace(is_held_out, "session"),
                "held-out speakers, by speaker": train_subspace(is_held_out, "speaker"),
            }
            for name, model in models.items():
                eers = evaluate_subspace(model, is_tested)
                rows.append({"U": name, "fold": 2 * seed + fold, **eers})
    results = pd.DataFrame(rows).set_index(["U", "fold"])
    print(results.groupby("U", sort=False).mean().round(2))


if __name__ == "__main__":
    main(*sys.argv[1:])
