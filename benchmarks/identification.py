"""Open-set identification of 3 s clips among 100 LibriSpeech speakers, by an exported model.

The gallery holds 27 speakers of test-other and, as distractors, the 73 speakers of the dev sets.
The clips are from those 27 speakers' other chapters, and from the other 46 test speakers.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import sre
from benchmarks.verification import RATE, crop_randomly, read_chapters

GALLERY_SIZE = 100
CLIP_SECONDS = 3
CLIPS_PER_CHAPTER = 5


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.identification", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("root", type=Path, help="the directory of the four LibriSpeech sets")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    voices = {}
    speakers = []
    clips = []
    for name in ("dev-clean", "dev-other", "test-other", "test-clean"):
        for speaker, speech in read_chapters(arguments.root / name):
            if speaker not in voices and len(voices) < GALLERY_SIZE:
                voices[speaker] = (speech[: 20 * RATE], RATE)
            elif name.startswith("test"):
                for _ in range(CLIPS_PER_CHAPTER):
                    speakers.append(speaker)
                    clips.append((crop_randomly(CLIP_SECONDS, speech, rng), RATE))
    verifier = sre.Verifier(arguments.model)
    with TemporaryDirectory() as directory:
        sre.enrol(verifier, voices, gallery := Path(directory, "gallery"))
        results = sre.identify(verifier, gallery, clips, top=1)
    is_member = np.isin(speakers, list(voices))
    is_accepted = np.array([result.speaker is not None for result in results])
    is_identified = np.array([result.speaker for result in results], object) == speakers
    is_first = np.array([result.candidates[0].speaker for result in results]) == speakers
    scores = np.array([result.candidates[0].score for result in results])
    threshold = np.quantile(scores[~is_member], 0.99, method="higher")
    for name, outcomes in {
        "Members identified": is_identified[is_member],
        "Members accepted as another speaker": (is_accepted & ~is_identified)[is_member],
        "Impostors accepted": is_accepted[~is_member],
        "Members ranked first": is_first[is_member],
        "Members identified at 1% of impostors": (is_first & (scores > threshold))[is_member],
    }.items():
        print(f"{name}: {outcomes.mean():.1%} of {len(outcomes)} clips")


if __name__ == "__main__":
    main()
