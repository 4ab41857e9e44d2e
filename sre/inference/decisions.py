"""Enrolled speakers, and the calibrated decisions of a trained system on their trials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from sre.errors import InputError
from sre.frontend.fingerprint import Fingerprint, has_shared_background
from sre.inference.quality import (
    MAX_NOISE_SIMILARITY,
    SAME_SOUND,
    SHARED_NOISE_REASON,
    SIMILAR_BACKGROUND,
    RecordingQuality,
    compute_llr_penalty,
)
from sre.inference.shared_background import (
    MIN_DECLINED_SECONDS,
    Signature,
    compare_signatures,
    compute_signature,
    is_background_match,
)
from sre.inference.subsystem import SpeakerModels
from sre.inference.trained_system import BOTH_SEXES, RecordingFeatures, TrainedSystem
from sre.inference.trials import TrialIndices, select_trials
from sre.scores.calibration import NO_SPEECH_SCORE
from sre.scores.quality_calibration import stack_quality_measures
from sre.utils.arrays import Array


@dataclass(frozen=True)
class Decision:
    score: float
    llr: float  # the calibrated log-likelihood ratio, in nats; 0 if the trial is declined
    accepted: bool  # whether the score reaches the threshold
    threshold: float  # for the trial's durations and SNRs; infinite if no score is accepted
    speech_seconds: float  # in the test
    enrolment_seconds: float
    has_speech: bool = True
    reason: str | None = None  # why the trial is declined, if it is


class EnrolmentQuality(NamedTuple):
    """The quality measures of a speaker's enrolment audio."""

    sex: str
    seconds: float  # of speech; with none, the speaker has no model
    snr_db: float
    noise_profile: list[float]
    decline_reason: str | None
    is_band_limited: bool = False  # whether any recording is


@dataclass(frozen=True)
class EnrolledSpeakers:
    qualities: Sequence[EnrolmentQuality]
    models: dict[str, dict[str, SpeakerModels]]  # by sex, then by subsystem; in speaker order
    fingerprints: Sequence[Sequence[Fingerprint]] = ()  # by speaker, then by recording
    # The same speakers in the system's telephone variant. A speaker with a narrowband recording has
    # a model only there.
    telephone: "EnrolledSpeakers | None" = None
    signatures: Sequence[Signature] = ()  # by speaker

    @classmethod
    def enrol(
        cls,
        trained: TrainedSystem,
        speakers: Sequence[Sequence[RecordingFeatures]],
        sexes: Sequence[str | None],
    ) -> Self:
        """Enrol `speakers`. For a sex of None, the UBM with the higher likelihood is selected."""
        telephone = None
        if trained.telephone:
            groups = [[item.telephone or item for item in speaker] for speaker in speakers]
            telephone = cls.enrol(trained.telephone, groups, sexes)
            speakers = [[] if any(map(_is_narrowband, group)) else group for group in speakers]
        speakers = [
            [recording for recording in speaker if recording.quality.speech_seconds]
            for speaker in speakers
        ]
        qualities = [
            _measure_enrolment_quality(trained, speaker, sex)
            for speaker, sex in zip(speakers, sexes, strict=True)
        ]
        fingerprints = [
            [recording.fingerprint for recording in speaker if recording.fingerprint]
            for speaker in speakers
        ]
        signatures = [
            compute_signature(trained, speaker, quality.sex)
            for speaker, quality in zip(speakers, qualities, strict=True)
        ]
        enrolled = cls(qualities, {}, fingerprints, telephone, signatures)
        for sex in trained.sexes:
            if selected := list(compress(speakers, enrolled.get_model_mask(sex))):
                enrolled.models[sex] = trained.enrol_speakers(selected, sex)
        return enrolled

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the speakers of all `parts`, in order."""
        models = {}
        for sex in {sex for part in parts for sex in part.models}:
            groups = [part.models[sex] for part in parts if sex in part.models]
            models[sex] = {
                name: SpeakerModels.concatenate([group[name] for group in groups])
                for name in groups[0]
            }
        qualities = [quality for part in parts for quality in part.qualities]
        fingerprints = [speaker for part in parts for speaker in part.fingerprints]
        variants = [part.telephone for part in parts if part.telephone]
        telephone = EnrolledSpeakers.join(variants) if variants else None
        signatures = [signature for part in parts for signature in part.signatures]
        return cls(qualities, models, fingerprints, telephone, signatures)

    def select(self, mask: Array) -> "EnrolledSpeakers":
        """Return the speakers for which `mask` is true."""
        models = {}
        for sex, subsystems in self.models.items():
            if (rows := mask[self.get_model_mask(sex)]).any():
                models[sex] = {
                    name: SpeakerModels(*(array[rows] for array in arrays))
                    for name, arrays in subsystems.items()
                }
        qualities = list(compress(self.qualities, mask))
        fingerprints = list(compress(self.fingerprints, mask))
        telephone = self.telephone and self.telephone.select(mask)
        signatures = list(compress(self.signatures, mask))
        return EnrolledSpeakers(qualities, models, fingerprints, telephone, signatures)

    @cached_property
    def narrowband_mask(self) -> Array:
        """Which speakers have a model only in the telephone variant."""
        variants = zip(self.qualities, (self.telephone or self).qualities, strict=True)
        return np.array([narrow.seconds > wide.seconds == 0 for wide, narrow in variants], bool)

    def get_quality(self, index: int) -> EnrolmentQuality:
        """Return the quality measures of a speaker in the widest band that has their model."""
        variant = self.telephone if self.telephone and self.narrowband_mask[index] else self
        return variant.qualities[index]

    def get_model_mask(self, sex: str) -> Array:
        """Return which speakers have a model of this sex."""
        return np.array(
            [quality.sex == sex and quality.seconds > 0 for quality in self.qualities], bool
        )

    def score(
        self, trained: TrainedSystem, tests: Sequence[RecordingFeatures], trials: TrialIndices
    ) -> Array:
        """Return the scores (N,) of `trials`; NaN where the speaker or the test has no speech."""
        scores = np.full(len(trials[0]), np.nan)
        has_speech = np.array([test.quality.speech_seconds > 0 for test in tests])
        for sex, models in self.models.items():
            model_mask = self.get_model_mask(sex)
            is_tested = np.isin(np.arange(len(tests)), trials[1][model_mask[trials[0]]])
            test_mask = has_speech & is_tested
            positions, selected = select_trials(trials, model_mask, test_mask)
            if len(positions):
                selected_tests = list(compress(tests, test_mask))
                scores[positions] = trained.score_trials(models, selected_tests, selected, sex)
        return scores

    def build_quality_matrix(
        self, tests: Sequence[RecordingQuality], trials: TrialIndices
    ) -> Array:
        """Return the quality measures (N, 5) of `trials`, as QualityCalibration takes them."""
        enrolments = [
            (model.seconds, model.snr_db, model.is_band_limited) for model in self.qualities
        ]
        measures = [(test.speech_seconds, test.snr_db, test.is_band_limited) for test in tests]
        return stack_quality_measures(
            np.array(enrolments)[trials[0]], np.array(measures)[trials[1]]
        )

    def iter_background_inputs(
        self,
        trained: TrainedSystem,
        tests: Sequence[RecordingFeatures],
        trials: TrialIndices,
        scores: Array,
        trial_mask: Array,
    ) -> Iterator[tuple[int, Array]]:
        """Yield (trial index, `compare_signatures`) for masked trials with both signatures."""

        @cache
        def compute_test_signature(test: int, sex: str) -> Signature:
            return compute_signature(trained, [tests[test]], sex)

        for trial in np.flatnonzero(trial_mask).tolist():
            speaker = trials[0][trial]
            if (enrolment := self.signatures[speaker]) and (
                test := compute_test_signature(trials[1][trial], self.qualities[speaker].sex)
            ):
                yield trial, compare_signatures(enrolment, test, scores[trial])

    def decide(
        self,
        trained: TrainedSystem,
        tests: Sequence[RecordingFeatures],
        trials: TrialIndices,
        gallery_size: int = 1,
    ) -> list[Decision]:
        """Return a decision for each trial.

        The prior of any one speaker is `gallery_size` times lower, which raises the threshold.
        """
        if not (trained.telephone and self.telephone):
            return self._decide_in_band(trained, tests, trials, gallery_size)
        is_narrowband = np.array(list(map(_is_narrowband, tests)))[trials[1]]
        is_narrowband |= self.narrowband_mask[trials[0]]
        decisions: dict[int, Decision] = {}
        for mask, speakers, variant, features in (
            (~is_narrowband, self, trained, tests),
            (is_narrowband, self.telephone, trained.telephone, [t.telephone or t for t in tests]),
        ):
            if mask.any():
                selected = trials[0][mask], trials[1][mask]
                results = speakers._decide_in_band(variant, features, selected, gallery_size)
                decisions |= dict(zip(np.flatnonzero(mask).tolist(), results, strict=True))
        return [decisions[index] for index in range(len(decisions))]

    def _decide_in_band(
        self,
        trained: TrainedSystem,
        tests: Sequence[RecordingFeatures],
        trials: TrialIndices,
        gallery_size: int,
    ) -> list[Decision]:
        scores = self.score(trained, tests, trials)
        test_qualities = [test.quality for test in tests]
        qualities = self.build_quality_matrix(test_qualities, trials)
        test_reasons = list(map(trained.quality_thresholds.find_rejection_reason, test_qualities))
        enrolment_profiles = np.array([quality.noise_profile for quality in self.qualities])
        test_profiles = np.array([quality.noise_profile for quality in test_qualities])
        similarities = (enrolment_profiles @ test_profiles.T)[trials]
        reasons = [
            self.qualities[speaker].decline_reason
            or test_reasons[test]
            or (SHARED_NOISE_REASON if similarity > MAX_NOISE_SIMILARITY else None)
            for speaker, test, similarity in zip(*trials, similarities, strict=True)
        ]
        is_valid = np.array([reason is None for reason in reasons], bool)
        penalties = compute_llr_penalty(similarities[is_valid])
        llrs = np.zeros(len(scores))
        llrs[is_valid] = trained.calibration.compute_llrs(
            scores[is_valid], qualities[is_valid], penalties
        )
        thresholds = np.full(len(scores), np.inf)
        thresholds[is_valid] = trained.calibration.compute_thresholds(
            qualities[is_valid], penalties + np.log(gallery_size)
        )
        # A shared sound only raises a score, so the costly checks skip trials that it cannot help.
        is_positive = (llrs > 0) | (scores >= thresholds)
        if weights := trained.quality_thresholds.background_weights:
            is_checked = is_positive & (qualities[:, :2].min(axis=1) >= MIN_DECLINED_SECONDS)
            rows = self.iter_background_inputs(trained, tests, trials, scores, is_checked)
            for index, inputs in rows:
                if is_background_match(weights, inputs):
                    reasons[index] = SIMILAR_BACKGROUND
        for trial in np.flatnonzero(is_positive):
            enrolment = self.fingerprints[trials[0][trial]]
            test = tests[trials[1][trial]].fingerprint
            if not reasons[trial] and test and has_shared_background(enrolment, test):
                reasons[trial] = SAME_SOUND
            if reasons[trial]:
                llrs[trial] = 0
                thresholds[trial] = np.inf
        columns = (
            np.nan_to_num(scores, nan=NO_SPEECH_SCORE),
            llrs,
            scores >= thresholds,
            thresholds,
            qualities[:, 1],
            qualities[:, 0],
            ~np.isnan(scores),
        )
        return list(map(Decision, *(column.tolist() for column in columns), reasons))


def _is_narrowband(recording: RecordingFeatures) -> bool:
    """Return whether a two-band system has read `recording` only in the telephone band."""
    return recording.quality.is_band_limited and not recording.subsystems


def _measure_enrolment_quality(
    trained: TrainedSystem, recordings: Sequence[RecordingFeatures], sex: str | None
) -> EnrolmentQuality:
    def sum_log_likelihoods(sex: str) -> float:
        return sum(recording.log_likelihoods.get(sex, 0) for recording in recordings)

    sexes = trained.sexes
    if sex is None or sexes == [BOTH_SEXES]:
        sex = max(sexes, key=sum_log_likelihoods)
    elif sex not in sexes:
        raise InputError(f"This system has models for {' and '.join(sexes)}, not for '{sex}'.")
    qualities = [recording.quality for recording in recordings] or [RecordingQuality("The audio")]
    seconds = np.array([quality.speech_seconds for quality in qualities])
    weights = seconds / max(seconds.sum(), 1e-9)
    snr_db = float(weights @ [quality.snr_db for quality in qualities])
    noise_profile = (weights @ [quality.noise_profile for quality in qualities]).tolist()
    # The enrolment is declined only if at least half of its speech is in rejected recordings.
    reasons = list(map(trained.quality_thresholds.find_rejection_reason, qualities))
    is_usable = weights @ [reason is None for reason in reasons] > 0.5
    reason = None if is_usable else f"In the enrolment: {next(filter(None, reasons))}"
    is_band_limited = any(quality.is_band_limited for quality in qualities)
    return EnrolmentQuality(
        sex, float(seconds.sum()), snr_db, noise_profile, reason, is_band_limited
    )
