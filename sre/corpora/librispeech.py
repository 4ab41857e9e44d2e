"""LibriSpeech's four dev and test sets as a speaker verification corpus.

A chapter is a session. Its utterances are joined into segments of about 30 s. The first segment
enrols a model, and every segment is a test for the models of other chapters.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import pandas as pd
from soundfile import LibsndfileError, SoundFile

from sre.data.corpus import Corpus
from sre.data.recording import get_source_signature
from sre.errors import InputError, format_examples
from sre.io.audio.inputs import collect_audio_errors
from sre.io.audio.limits import MAX_SAMPLES
from sre.io.audio.reader import read_audio
from sre.io.audio.source import Source
from sre.io.download import download_archive
from sre.io.paths import find_audio_files, require_path, to_absolute_path
from sre.io.tables.tokeniser import read_text

TRAINING_SETS = ("dev-clean", "dev-other")
TEST_SETS = ("test-clean", "test-other")
CHECKSUMS = {
    "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
}
SEGMENT_SECONDS = 30
MIN_SEGMENT_SECONDS = 15
ROOT_DESCRIPTION = "the directory of SPEAKERS.TXT, dev-clean, dev-other, test-clean and test-other"


def prepare(
    root: Path | None, download_to: Path, mirror: str, overlap: Literal["remove", "keep"]
) -> Corpus:
    """Return the corpus under `root`, or download it from `mirror` if `root` is None."""
    root = root or _download_subsets(mirror, to_absolute_path(download_to))
    root = _find_root(require_path(root, "corpus.root", ROOT_DESCRIPTION))
    directories = [root / name for name in TRAINING_SETS + TEST_SETS]
    with collect_audio_errors(
        path for directory in directories for path in find_audio_files(directory)
    ):
        segments = pd.concat(map(_build_segments, directories), ignore_index=True)
    segments["sex"] = _read_sexes(segments["speaker"], root / "SPEAKERS.TXT")
    training = segments["set"].isin(TRAINING_SETS)
    segments["ubm"] = segments["subspace"] = training | (overlap == "keep")
    segments["cohort"] = training & segments["first"]

    tests = segments[~training]
    models = tests[tests["first"]].rename(columns={"chapter": "model"})
    return Corpus(
        recordings=segments.drop(columns=["set", "first"]).rename(columns={"chapter": "session"}),
        enrolments=models[["set", "model", "recording"]].reset_index(drop=True),
        trials=_build_trials(models, tests),
        development="test-clean",
    )


def _download_subsets(mirror: str, directory: Path) -> Path:
    for name, sha256 in CHECKSUMS.items():
        url = f"{mirror.rstrip('/')}/{name}.tar.gz"
        download_archive(url, sha256, directory, f"LibriSpeech/{name}")
    return directory


def _find_root(directory: Path) -> Path:
    root = directory / "LibriSpeech" if (directory / "LibriSpeech").is_dir() else directory
    required_names = (*TRAINING_SETS, *TEST_SETS, "SPEAKERS.TXT")
    if missing := [name for name in required_names if not (root / name).exists()]:
        raise InputError(
            f"{len(required_names) - len(missing)} of {len(required_names)} parts of LibriSpeech "
            f"found in {root}; missing: {format_examples(missing)}. Set corpus.root to "
            f"{ROOT_DESCRIPTION}, or to null to download them."
        )
    return root


def _build_segments(directory: Path) -> pd.DataFrame:
    chapters: dict[str, dict[str, str]] = defaultdict(dict)
    for path in find_audio_files(directory):
        # An utterance stored in two formats counts once.
        chapters[path.stem.rpartition("-")[0]].setdefault(path.stem, str(path))
    rows = [
        {
            "recording": f"{chapter}-{index:02d}",
            "path": paths,
            "speaker": chapter.partition("-")[0],
            "set": directory.name,
            "chapter": chapter,
            "first": index == 0,
        }
        for chapter, utterances in chapters.items()
        for index, paths in enumerate(_group_utterances(list(utterances.values())))
    ]
    if not rows:
        raise InputError(
            f"0 segments of {MIN_SEGMENT_SECONDS} s or more found in {directory}. Unpack its "
            "archive again."
        )
    return pd.DataFrame(rows)


def _group_utterances(utterances: list[str]) -> Iterator[tuple[str, ...]]:
    segment: list[str] = []
    sample_count = 0
    for path in utterances:
        length, rate = _read_length_and_rate(path, get_source_signature(Source(path)))
        sample_count += length
        segment.append(path)
        if sample_count >= SEGMENT_SECONDS * rate:
            yield tuple(segment)
            segment = []
            sample_count = 0
    if sample_count >= MIN_SEGMENT_SECONDS * rate:
        yield tuple(segment)


@cache
def _read_length_and_rate(path: str, file_signature: str) -> tuple[int, int]:
    """Return the sample count and rate, from the header if it has them (FLAC, Opus).

    The result is cached for the runs of a sweep, until `file_signature` changes.
    """
    with suppress(LibsndfileError), SoundFile(os.fsencode(path)) as file:
        if file.frames <= MAX_SAMPLES:  # otherwise the header has no length
            return file.frames, file.samplerate
    samples, rate = read_audio(Source(path))
    return len(samples), rate


def _read_sexes(speakers: pd.Series, path: Path) -> pd.Series:
    lines = read_text(path).split("\n")
    rows = [line.split("|") for line in lines if "|" in line and not line.startswith(";")]
    sexes = speakers.map({row[0].strip(): row[1].strip().lower() for row in rows})
    if len(missing := speakers[~sexes.isin(["m", "f"])].unique()):
        raise InputError(
            f"{path} gives no sex for speakers {format_examples(missing)}. Use LibriSpeech's "
            f"original file."
        )
    return sexes


def _build_trials(models: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    pairs = models[["set", "sex", "model", "speaker"]].merge(
        tests[["set", "sex", "chapter", "speaker", "recording"]],
        on=["set", "sex"],
        suffixes=("_model", "_test"),
    )
    pairs = pairs[pairs["model"] != pairs["chapter"]].rename(columns={"recording": "test"})
    pairs["target"] = pairs["speaker_model"] == pairs["speaker_test"]
    return pairs[["set", "model", "test", "target"]].reset_index(drop=True)
