"""The synthetic corpus: distinct voices, with a random channel and noise for each session."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import soundfile
from filelock import FileLock
from pydantic import Field

from sre.corpora.voice_synthesis import RATE, SyntheticVoice
from sre.data.corpus import Corpus
from sre.io.paths import expand_user
from sre.utils import atomic_files
from sre.utils.hashing import hash_bytes
from sre.utils.logging import track_progress

ENROLLED_SESSIONS = 2  # per speaker; each is a separate model


def prepare(
    folder: Path,
    background_speakers: Annotated[int, Field(ge=2)],
    evaluation_speakers: Annotated[int, Field(ge=4)],
    sessions: Annotated[int, Field(gt=ENROLLED_SESSIONS)],
    seconds: Annotated[float, Field(ge=1, le=600)],
    overlap: Literal["remove", "keep"],
) -> Corpus:
    """Return the corpus, writing any missing audio under `folder`."""
    sizes = {"background": background_speakers}
    sizes |= dict.fromkeys(["dev", "eval"], evaluation_speakers)
    recordings = pd.DataFrame(
        {
            "set": name,
            "speaker": f"{name}{speaker:03}",
            "sex": "mf"[speaker % 2],
            "session": session,
            "seed": (set_index, speaker),
        }
        for set_index, (name, size) in enumerate(sizes.items())
        for speaker in range(size)
        for session in range(sessions)
    )
    # The directory is named by a hash of the first recording, so it changes with the generator.
    first_wav = _synthesise_wav(seconds, next(recordings.itertuples()))
    directory = expand_user(folder).absolute() / hash_bytes(first_wav)[:8]
    recordings["recording"] = recordings["speaker"] + "-" + recordings["session"].astype(str)
    recordings["path"] = [str(directory / f"{name}.wav") for name in recordings["recording"]]
    _generate_missing_audio(recordings, directory, seconds)

    background = recordings["set"] == "background"
    recordings["ubm"] = recordings["subspace"] = background | (overlap == "keep")
    recordings["cohort"] = background & (recordings["session"] == 0)
    enrolled = recordings["session"] < ENROLLED_SESSIONS
    models = recordings[~background & enrolled].assign(model=lambda rows: rows["recording"])
    tests = recordings[~background & ~enrolled].rename(columns={"recording": "test"})
    trials = models.merge(tests, on=["set", "sex"])
    trials["target"] = trials["speaker_x"] == trials["speaker_y"]
    return Corpus(
        recordings.drop(columns=["set", "session", "seed"]),
        models[["set", "model", "recording"]],
        trials[["set", "model", "test", "target"]],
        development="dev",
        notes=["The audio is synthetic: these metrics do not apply to real speech."],
    )


def _generate_missing_audio(recordings: pd.DataFrame, directory: Path, seconds: float) -> None:
    with FileLock(directory / ".lock"), ThreadPoolExecutor(2) as pool:
        missing = [row for row in recordings.itertuples() if not Path(row.path).exists()]
        results = pool.map(partial(_write_recording, seconds), missing)
        for _ in track_progress(results, "synthetic audio", len(missing)):
            pass


def _write_recording(seconds: float, row: Any) -> None:
    atomic_files.write_atomic(Path(row.path), _synthesise_wav(seconds, row))


def _synthesise_wav(seconds: float, row: Any) -> bytes:
    rng = np.random.default_rng([*row.seed, 1, row.session])
    voice = SyntheticVoice.from_rng(row.sex, np.random.default_rng(row.seed))
    samples = voice.simulate_session(seconds, rng)
    pcm = np.floor(2**15 * samples).clip(max=2**15 - 1).astype(np.int16)  # faster than libsndfile
    soundfile.write(wav := BytesIO(), pcm, RATE, format="WAV")
    return wav.getvalue()
