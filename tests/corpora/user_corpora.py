"""A user's recordings, as a directory tree and as Kaldi data directories."""

from itertools import product

import kaldiio
import numpy as np

from tests.corpora.helpers import write_lines, write_recording

TRAINING_SPEAKERS = ["NA", "no", "1e5"]
EVALUATION_SPEAKERS = ["00446", "Ann", "ann"]


def write_directory_corpus(root, speakers=TRAINING_SPEAKERS + EVALUATION_SPEAKERS):
    for speaker, session in product(speakers, range(3)):
        write_recording(root / f"{speaker}/day {session}/{session}.wav", speaker)
    return root


def write_kaldi_corpus(root, features=False):
    """Write the corpus and return its settings. The test directory has no utt2spk."""
    rng = np.random.default_rng(0)
    parts = {
        "train": product(TRAINING_SPEAKERS, range(3)),
        "enrol": product(EVALUATION_SPEAKERS, (0, 1)),
        "test": product(EVALUATION_SPEAKERS, (2, 3)),
    }
    for part, sessions in parts.items():
        speakers = {f"{speaker}-{session}": speaker for speaker, session in sessions}
        (root / part).mkdir(parents=True)
        if part != "test":
            write_lines(root / part / "utt2spk", *map(" ".join, speakers.items()))
        if features:
            frames = {
                name: rng.normal(size=(200, 6)) * (1 + np.arange(6) * len(speaker) % 3)
                for name, speaker in speakers.items()
            }
            kaldiio.save_ark(f"{root / part}.ark", frames, scp=str(root / part / "feats.scp"))
        else:
            paths = {
                name: write_recording(root / f"{name}.wav", speaker)
                for name, speaker in speakers.items()
            }
            write_lines(
                root / part / "wav.scp", *(f"{name} {path}" for name, path in paths.items())
            )
    trials = [
        f"{model} {speaker}-{session} {'target' if model == speaker else 'nontarget'}"
        for model, speaker, session in product(EVALUATION_SPEAKERS, EVALUATION_SPEAKERS, (2, 3))
    ]
    return {part: root / part for part in parts} | {"trials": write_lines(root / "trials", *trials)}
