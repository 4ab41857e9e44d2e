"""The speech duration, SNR and bandwidth of recordings as tested, which are measured on demand."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from sre.cache.sharded_step import BatchFunction, ShardedStep
from sre.cache.stage import Stage
from sre.data.recording import Recording, hash_audio
from sre.errors import InputError
from sre.frontend.bandwidth import detect_bandwidth
from sre.frontend.vad import detect_voice_activity
from sre.io.audio.reader import read_audio
from sre.utils.arrays import Array, Mapper

QUALITY_MEASURES = ["duration", "snr", "bandwidth"]  # in seconds of speech, dB and Hz


class QualityStep(ShardedStep):
    """Caches the QUALITY_MEASURES (1, 3) of each recording."""

    stage = Stage.FEATURES

    def get_batch(self, keys: Sequence[str]) -> list[Recording]:
        return [self.requested_recordings[key] for key in keys]

    def build_batch_function(self, fused_steps: Sequence[Self] = ()) -> BatchFunction:
        return _measure_batch


def measure_quality(
    recordings: Iterable[Recording], cache_directory: Path, mapper: Mapper
) -> pd.DataFrame:
    """Return the QUALITY_MEASURES by recording key, for those `recordings` that have audio."""
    requested = {recording.key: recording for recording in recordings if has_audio(recording)}
    values = np.empty((0, len(QUALITY_MEASURES)))
    if requested:
        step = QualityStep(cache_directory, "quality measures", requested)
        step.compute_if_missing(mapper)
        values = step.index.get_reader(list(requested)).read_stacked(len(QUALITY_MEASURES))
    return pd.DataFrame(values.astype(float).round(1), list(requested), QUALITY_MEASURES)


def has_audio(recording: Recording) -> bool:
    return recording.source.kind not in ("features", "none")


def load_tested_audio(recording: Recording) -> tuple[Array, int]:
    """Return the samples after any condition, and their rate. Raise if the source has changed."""
    audio = read_audio(recording.source)
    if hash_audio(*audio) != recording.metadata.key:
        raise InputError(f"{recording.source.paths[0]} has changed since the experiment read it.")
    return recording.load_samples(lambda _: audio)


def _measure_batch(recordings: Sequence[Recording]) -> Iterator[Array]:
    for recording in recordings:
        samples, rate = load_tested_audio(recording)
        vad = detect_voice_activity(samples, rate)
        bandwidth_hz = recording.metadata.bandwidth_hz
        if recording.transforms:
            bandwidth_hz = detect_bandwidth(samples, rate)
        yield np.array([[vad.speech_mask.sum() * vad.hop_seconds, vad.snr_db, bandwidth_hz]])
