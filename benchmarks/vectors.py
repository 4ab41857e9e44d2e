"""PLDA from Kaldi's files to a score file, with the parts that the stages use."""

import numpy as np

from sre.io.embeddings import read_embeddings
from sre.io.lists.score_files import make_trial_formatter, read_scores
from sre.io.lists.trial_lists import read_trials
from sre.io.tables.reader import read_table
from sre.models.plda import PldaModels, ScatterStatistics
from sre.utils.arrays import iter_slices, normalise_length, sum_all


def run_plda(directory, runner):
    """Run Kaldi's VoxCeleb PLDA steps on the files of `runs.prepare_embedding_command`."""
    jobs = [_train, _read_trials]
    (mean, axes), (trials, ids, vectors) = runner.map(lambda job: job(directory), jobs)
    counts = np.ones(len(vectors))

    def project(span):
        projected = axes.project(normalise_length(vectors[span] - mean))
        projected = axes.normalise_length(projected, counts[span])
        models = PldaModels.from_means(projected, counts[span], axes.between)
        return [array.astype(np.float32) for array in (projected, *vars(models).values())]

    parts = zip(*runner.map(project, list(iter_slices(len(vectors), 1024))), strict=True)
    tests, *coefficients = map(np.concatenate, parts)
    models = PldaModels(*coefficients)
    pairs = [_find_rows(ids, trials[side]) for side in ("model", "test")]
    format_lines = make_trial_formatter(trials)

    def score(span):
        return format_lines(
            models.score_trials(tests, pairs[0][span], pairs[1][span]).round(5).tolist(), span
        )

    with (directory / "our scores").open("w") as file:
        file.writelines(runner.map(score, list(iter_slices(len(trials), 2**14))))


def _train(directory):
    labels = read_table(directory / "train/utt2spk", 2).select_columns("utterance", "speaker")
    vectors = read_embeddings([directory / "train.scp"], labels["utterance"].tolist(), "train")
    mean = vectors.mean(axis=0)
    rows = list(labels.groupby("speaker").indices.values())
    speakers = [normalise_length(vectors[indices] - mean) for indices in rows]
    scatter = sum_all(
        ScatterStatistics.from_speakers(speakers[span]) for span in iter_slices(len(speakers), 64)
    )
    return mean, scatter.fit_lda()


def _read_trials(directory):
    trials, _ = read_trials(directory / "trials", {})
    ids = trials["model"].cat.categories.union(trials["test"].cat.categories)
    return trials, ids, read_embeddings([directory / "test.scp"], ids.tolist(), "test")


def _find_rows(ids, side):
    return ids.get_indexer(side.cat.categories)[side.cat.codes]


def compute_kaldi_correlation(directory):
    """Return the correlation of our scores with Kaldi's, both in `directory`."""
    our_scores, kaldi_scores = (read_scores(directory / name) for name in ("our scores", "scores"))
    return np.corrcoef(our_scores["score"], kaldi_scores["score"])[0, 1]
