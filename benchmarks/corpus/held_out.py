"""LibriSpeech, with a cohort of speakers on whom nothing after the UBM is trained."""

from pathlib import Path

from sre.corpora import librispeech


def prepare(root: Path, every: int):
    """Every `every`-th training speaker gives the cohort, and the others train the subspaces."""
    corpus = librispeech.prepare(root=root, download_to=root, mirror="", overlap="remove")
    table = corpus.recordings
    speakers = sorted(set(table["speaker"][table["subspace"]]))
    is_held_out = table["speaker"].isin(speakers[::every])
    corpus.recordings = table.assign(cohort=is_held_out, subspace=table["subspace"] & ~is_held_out)
    return corpus
