"""Quality measures of a recording, and rejection of audio outside the calibrated range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sre.frontend.base import SpeechFeatures
from sre.frontend.embedding import SpeechEmbedding
from sre.frontend.noise_profile import NOISE_PROFILE_SIZE
from sre.models.gmm import Gmm
from sre.utils.arrays import Array

MIN_SNR_ESTIMATE_SECONDS = 2  # of speech, for a reliable SNR estimate
CLEAN_SNR_DB = 20
NOISY_SNR_DB = 16  # below it, babble is scored as the speaker
MAX_NONSPEECH_FRACTION = 0.35  # read speech has less
# The similarity of two noise profiles: by chance, for each nat of penalty, and at most.
CHANCE_NOISE_SIMILARITY = 0.002
NOISE_SIMILARITY_SCALE = 0.004
MAX_NOISE_SIMILARITY = 0.03
SHARED_NOISE_REASON = (
    "The enrolment and the test share a steady sound, such as hum, or a narrow band."
)
SAME_SOUND = "The same background sound occurs in the enrolment and in the test."
SIMILAR_BACKGROUND = "A similar background in the enrolment and in the test can explain the score."


class RecordingQuality(NamedTuple):
    """The speaker-independent quality measures of a recording."""

    name: str  # for messages
    speech_seconds: float = 0.0
    snr_db: float = 0.0
    noise_profile: Array = np.zeros(NOISE_PROFILE_SIZE)
    is_band_limited: bool = False
    nonspeech_fraction: float = 0.0  # of the frames that are scored
    ubm_gain: float = 0.0  # see `compute_ubm_gain`; 0 without a UBM

    @staticmethod
    def from_speech(
        name: str,
        speech: SpeechFeatures | SpeechEmbedding,
        noise_profile: Array,
        is_band_limited: bool,
        log_likelihood: float | None,
    ) -> "RecordingQuality":
        """`speech` is the first extractor's output, and `log_likelihood` is that of its UBM."""
        quality = RecordingQuality(
            name, speech.seconds, speech.vad.snr_db, noise_profile, is_band_limited
        )
        if isinstance(speech, SpeechEmbedding):
            return quality
        gain = 0.0 if log_likelihood is None else compute_ubm_gain(speech.frames, log_likelihood)
        return quality._replace(nonspeech_fraction=speech.nonspeech_fraction, ubm_gain=gain)


@dataclass(frozen=True)
class QualityThresholds:
    min_snr_db: float
    max_nonspeech_fraction: float
    min_ubm_gain: float
    accepts_narrowband: bool = False  # although the front end reads a wider band
    background_weights: Sequence[float] = ()  # of `is_background_match`; empty disables it

    @classmethod
    def fit(
        cls, originals: Sequence[RecordingQuality], augmented: Sequence[RecordingQuality]
    ) -> Self:
        """Return thresholds that accept the development recordings and their augmented copies."""
        snrs_db = [quality.snr_db for quality in originals]
        median_seconds = np.median([quality.speech_seconds for quality in originals])
        min_seconds = min(MIN_SNR_ESTIMATE_SECONDS, median_seconds)
        qualities = [
            *originals,
            *(copy for copy in augmented if copy.speech_seconds >= min_seconds),
        ]
        # At a low SNR, speech fits the UBM no better than music does.
        clean_snr_db = min(CLEAN_SNR_DB, np.percentile(snrs_db, 10))
        gains = [quality.ubm_gain for quality in qualities if quality.snr_db >= clean_snr_db]
        low_gain, median_gain = np.percentile(gains, [2, 50])
        fractions = [quality.nonspeech_fraction for quality in originals]
        return cls(
            min(NOISY_SNR_DB, float(np.percentile(snrs_db, 2)) - 1),
            max(MAX_NONSPEECH_FRACTION, float(np.percentile(fractions, 98)) + 0.05),
            float(low_gain - (median_gain - low_gain)),
            bool(sum(quality.is_band_limited for quality in originals) > len(originals) / 2),
        )

    @classmethod
    def from_ubm(cls, ubm: Gmm | None) -> Self:
        """Return thresholds from frames sampled from `ubm`, for lack of development audio."""
        min_gain = 0.0
        if ubm is not None:
            rng = np.random.default_rng(0)
            components = rng.choice(len(ubm.weights), 2000, p=ubm.weights / ubm.weights.sum())
            frames = rng.normal(ubm.means[components], np.sqrt(ubm.variances[components]))
            min_gain = min(2, compute_ubm_gain(frames, ubm.accumulate_statistics(frames)[1]) - 1.3)
        return cls(NOISY_SNR_DB - 4, MAX_NONSPEECH_FRACTION, min_gain)

    def find_rejection_reason(self, quality: RecordingQuality) -> str | None:
        """Return why the recording is rejected, or None if it is accepted."""
        if not quality.speech_seconds:
            return f"{quality.name} holds no speech."
        if quality.is_band_limited and not self.accepts_narrowband:
            return (
                f"{quality.name} is telephone audio, and this model reads a wider band. Export "
                "it again from a run with band=auto."
            )
        if quality.speech_seconds >= MIN_SNR_ESTIMATE_SECONDS and quality.snr_db < self.min_snr_db:
            return (
                f"{quality.name} is noisier than anything this model was calibrated on "
                f"({quality.snr_db:.1f} dB, against {self.min_snr_db:.1f} dB or more)."
            )
        if quality.nonspeech_fraction > self.max_nonspeech_fraction:
            return (
                f"{quality.nonspeech_fraction:.0%} of what this model would score in "
                f"{quality.name} is not speech. Cut out the pauses, or train again with "
                f"features.detector=percentile."
            )
        # A Gaussian overfits few frames, which lowers the gain of a short recording.
        margin = (abs(self.min_ubm_gain) + 1) / (2 * quality.speech_seconds)
        if quality.ubm_gain < self.min_ubm_gain - margin:
            return f"{quality.name} does not sound like the speech that this model was trained on."
        return None


def compute_ubm_gain(frames: Array, log_likelihood: float) -> float:
    """Return the nats per frame by which the UBM outscores one Gaussian fitted to `frames` (T, F).

    `log_likelihood` is the UBM's total. A UBM models speech sounds, so other audio gains little.
    """
    baseline = -0.5 * np.sum(1 + np.log(2 * np.pi * frames.var(axis=0, dtype=float) + 1e-30))
    return float(log_likelihood / len(frames) - baseline)


def compute_llr_penalty(noise_similarity: Array) -> Array:
    """Return the nats of a trial's LLR that noise shared by its two sides could account for."""
    return (np.maximum(noise_similarity - CHANCE_NOISE_SIMILARITY, 0) / NOISE_SIMILARITY_SCALE) ** 2
