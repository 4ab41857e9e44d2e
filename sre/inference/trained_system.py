"""A trained system: it extracts features, enrols speakers, scores trials, and is saved as a model.

Stages 2 to 4 train its parameters, or `model=` loads them. Stages 5 to 7 cache the calls of its
Scorer and CohortNormaliser, which the methods here make on audio in memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from sre.augmentation.condition import BANDS
from sre.frontend.bandwidth import detect_bandwidth
from sre.frontend.base import FrontEnd
from sre.frontend.fingerprint import Fingerprint, compute_fingerprint
from sre.frontend.noise_profile import compute_noise_profile
from sre.inference.migrations import Description, migrate_model
from sre.inference.model_file import (
    FORMAT,
    TELEPHONE_KEY,
    ClassLoader,
    compute_checksum,
    pack_bands,
    prefix_arrays,
    select_arrays,
    serialise_options,
    translate_errors,
)
from sre.inference.quality import QualityThresholds, RecordingQuality
from sre.inference.subsystem import SpeakerModels, Subsystem, SubsystemFeatures
from sre.inference.trials import TrialIndices
from sre.io.bundles import read_bundle, write_bundle
from sre.scores.calibration import LinearCalibration
from sre.scores.norms import NORMS, Norm
from sre.scores.quality_calibration import QualityCalibration
from sre.systems.base import to_arrays
from sre.utils.arrays import Array, Arrays
from sre.utils.blas import limit_blas_threads

BOTH_SEXES = "both"  # the only sex of a gender-independent system
# For a model without a quality calibration, whose development durations and counts are unknown.
DEFAULT_SPEECH_SECONDS = 10.0
DEFAULT_LLR_BOUND = float(np.log(1000))


@dataclass(frozen=True)
class RecordingFeatures:
    """One recording, as a trained system reads it. Without speech it has only `quality`."""

    quality: RecordingQuality
    subsystems: Mapping[str, SubsystemFeatures] = field(default_factory=dict)
    log_likelihoods: Mapping[str, float] = field(default_factory=dict)  # first subsystem, by sex
    fingerprint: Fingerprint | None = None
    telephone: "RecordingFeatures | None" = None  # for the system's telephone variant


class LinearFusion(NamedTuple):
    members: Sequence[str]
    weights: Mapping[str, LinearCalibration]  # by norm


@dataclass(frozen=True)
class TrainedSystem:
    name: str  # of the subsystem or fusion that gives the final score
    norm_name: str
    norm: Norm
    subsystems: Mapping[str, Subsystem]
    fusions: Mapping[str, LinearFusion]
    calibration: QualityCalibration
    quality_thresholds: QualityThresholds
    # The experiment that trained it:
    corpus: str
    cost: str
    linear_calibration: LinearCalibration
    threshold: float  # of the final score, at that cost
    warnings: Sequence[str]
    training_fingerprints: Sequence[str]  # of the training audio, to detect data leakage
    # Its identity:
    checksum: str  # ties a gallery to it; unchanged by recalibration and by migration
    source: str  # the file or directory that it was loaded from
    provenance: Description = field(default_factory=dict)  # its recipe, versions and results
    telephone: "TrainedSystem | None" = None  # scores the trials that have a narrowband side

    @property
    def sexes(self) -> list[str]:
        return list(next(iter(self.subsystems.values())).scorers)

    @property
    def min_bandwidth_hz(self) -> float:
        """The bandwidth that all its subsystems need."""
        return max(subsystem.min_bandwidth_hz for subsystem in self.subsystems.values())

    @limit_blas_threads()
    def extract_features(
        self,
        samples: Array,
        rate: int,
        name: str = "The audio",
        *,
        for_enrolment: bool = True,
        for_decisions: bool = True,
        for_narrowband_models: bool = False,
    ) -> RecordingFeatures:
        """Return the features of mono `samples` in [-1, 1] at `rate` Hz, for any number of trials.

        A test needs no augmented copies, and scores alone need no fingerprint. A wideband test
        needs features in the telephone band only `for_narrowband_models`.
        """
        bandwidth_hz = detect_bandwidth(samples, rate)
        arguments = samples, rate, name, bandwidth_hz, for_enrolment, for_decisions
        if self.telephone and bandwidth_hz < self.min_bandwidth_hz:
            quality = RecordingQuality(name, is_band_limited=True)
            return RecordingFeatures(quality, telephone=self.telephone._extract_band(*arguments))
        features = self._extract_band(*arguments)
        if self.telephone and (for_enrolment or for_narrowband_models):
            return replace(features, telephone=self.telephone._extract_band(*arguments))
        return features

    def _extract_band(
        self,
        samples: Array,
        rate: int,
        name: str,
        bandwidth_hz: float,
        for_enrolment: bool,
        for_decisions: bool,
    ) -> RecordingFeatures:
        extractors = [subsystem.extractor for subsystem in self.subsystems.values()]
        outputs = [item.extract_speech(samples, rate, name) for item in self.subsystems.values()]
        if not all(speech.seconds for speech in outputs):
            return RecordingFeatures(RecordingQuality(name))
        features = {}
        for (key, subsystem), speech in zip(self.subsystems.items(), outputs, strict=True):
            copies = subsystem.extract_copies(samples, rate, name) if for_enrolment else []
            features[key] = replace(subsystem.build_features(speech), copies=copies)
        log_likelihoods = next(iter(features.values())).log_likelihoods
        first = extractors[0]
        resampled = first.resample(samples, rate)
        is_band_limited = bandwidth_hz < max(extractor.high_hz for extractor in extractors)
        # A missing band is no evidence of shared noise for a system that is trained on it.
        is_expected = is_band_limited and bandwidth_hz >= self.min_bandwidth_hz
        band = BANDS["telephone"] if is_expected else (first.low_hz, first.high_hz)
        quality = RecordingQuality.from_speech(
            name,
            outputs[0],
            compute_noise_profile(resampled, first.waveform_rate, outputs[0].vad, band),
            is_band_limited,
            max(log_likelihoods.values(), default=None),
        )
        fingerprint = None
        # Unlike frame statistics, a network's embeddings are robust to a shared background.
        if for_decisions and any(isinstance(extractor, FrontEnd) for extractor in extractors):
            fingerprint = compute_fingerprint(resampled, first.waveform_rate, outputs[0].vad)
        return RecordingFeatures(quality, features, log_likelihoods, fingerprint)

    @limit_blas_threads()
    def enrol_speakers(
        self, speakers: Sequence[Sequence[RecordingFeatures]], sex: str
    ) -> dict[str, SpeakerModels]:
        """Return each subsystem's models of `speakers`, whose recordings must all have speech."""
        models = {}
        for name, subsystem in self.subsystems.items():
            groups = [[recording.subsystems[name] for recording in group] for group in speakers]
            models[name] = subsystem.enrol_speakers(groups, sex, self.norm)
        return models

    @limit_blas_threads()
    def score_trials(
        self,
        models: Mapping[str, SpeakerModels],
        tests: Sequence[RecordingFeatures],
        trials: TrialIndices,
        sex: str,
    ) -> Array:
        """Return the normalised and fused scores (N,) of `trials`. All `tests` must have speech."""
        scores = {}
        for name, subsystem in self.subsystems.items():
            features = [test.subsystems[name] for test in tests]
            scores[name] = subsystem.score_trials(models[name], features, trials, sex, self.norm)
        return self._fuse_scores(self.name, scores)

    def _fuse_scores(self, name: str, scores: Mapping[str, Array]) -> Array:
        if name in scores:
            return scores[name]
        members, weights = self.fusions[name]
        columns = [self._fuse_scores(member, scores) for member in members]
        return weights[self.norm_name](np.column_stack(columns))

    @property
    def description(self) -> Description:
        """The contents of model.json."""
        systems = {name: subsystem.describe() for name, subsystem in self.subsystems.items()}
        for name, (members, weights) in self.fusions.items():
            fusions = {norm: asdict(fusion) for norm, fusion in weights.items()}
            systems[name] = {"members": members, "fusions": fusions}
        variant = {}
        if self.telephone:
            telephone = self.telephone.description
            variant[TELEPHONE_KEY] = {
                key: telephone[key] for key in ("systems", "quality_thresholds")
            }
        return variant | {
            "format": FORMAT,
            "checksum": self.checksum,
            "system": self.name,
            "norm": self.norm_name,
            "normalisation": None if self.norm_name in NORMS else serialise_options(self.norm),
            "systems": systems,
            "quality_thresholds": asdict(self.quality_thresholds),
            "corpus": self.corpus,
            "cost": self.cost,
            "calibration": asdict(self.linear_calibration),
            "threshold": self.threshold,
            "warnings": self.warnings,
            "training": self.training_fingerprints,
            "provenance": self.provenance,
        }

    def save(self, path: Path) -> None:
        arrays = self._collect_arrays()
        if self.telephone:
            arrays = pack_bands(arrays, self.telephone._collect_arrays())
        write_bundle(path, "model", self.description, arrays)

    def _collect_arrays(self) -> Arrays:
        arrays = prefix_arrays(".calibration", to_arrays(self.calibration))
        for name, subsystem in self.subsystems.items():
            arrays |= prefix_arrays(name, subsystem.to_arrays())
        return arrays

    @classmethod
    def load(cls, path: Path, classes: Iterable[type] = ()) -> Self:
        """Read a model file of any released format. `classes` are the plug-ins that it may use."""
        return cls.deserialise(*read_bundle(path, "model", FORMAT), ClassLoader(str(path), classes))

    @classmethod
    def deserialise(cls, description: Description, arrays: Arrays, loader: ClassLoader) -> Self:
        """Build a trained system from the contents of a model file of any released format."""
        with translate_errors(loader.source):
            checksum = description.get("checksum") or compute_checksum(description, arrays)
            description, arrays = migrate_model(description, arrays)
            subsystems = {}
            fusions = {}
            for name, entry in description["systems"].items():
                if "members" in entry:
                    weights = {norm: LinearCalibration(**v) for norm, v in entry["fusions"].items()}
                    fusions[name] = LinearFusion(entry["members"], weights)
                else:
                    subsystems[name] = Subsystem.deserialise(
                        entry, select_arrays(arrays, name), loader
                    )
            if values := description.get("normalisation"):
                norm = loader.deserialise_options(Norm, values)
            else:
                norm = NORMS[description["norm"]]
            telephone = None
            if variant := description.pop(TELEPHONE_KEY, None):
                systems = description["systems"] | variant["systems"]
                values = description | variant | {"systems": systems, "format": FORMAT}
                values |= {"checksum": checksum, "provenance": {}}
                telephone = cls.deserialise(
                    values, arrays | select_arrays(arrays, TELEPHONE_KEY), loader
                )
            provenance = description.get("provenance", {})
            loader.warn_of_changed_plugins(provenance)
            return cls(
                description["system"],
                description["norm"],
                norm,
                subsystems,
                fusions,
                *_load_calibration(description, arrays, next(iter(subsystems.values()))),
                corpus=description["corpus"],
                cost=description["cost"],
                linear_calibration=LinearCalibration(**description["calibration"]),
                threshold=description["threshold"],
                warnings=description.get("warnings", []),
                training_fingerprints=description.get("training", []),
                checksum=checksum,
                source=loader.source,
                provenance=provenance,
                telephone=telephone,
            )


def _load_calibration(
    description: Description, arrays: Arrays, subsystem: Subsystem
) -> tuple[QualityCalibration, QualityThresholds]:
    """Return the stored calibration and thresholds, or conservative ones if there are none."""
    if "quality_thresholds" in description:
        calibration = QualityCalibration(**select_arrays(arrays, ".calibration"))
        return calibration, QualityThresholds(**description["quality_thresholds"])
    sex, scorer = next(iter(subsystem.scorers.items()))
    counts = subsystem.cohorts[sex].counts
    seconds = DEFAULT_SPEECH_SECONDS
    if len(counts) and isinstance(subsystem.extractor, FrontEnd):
        frame_count = np.percentile(counts.sum(axis=1), 10)  # of the cohort's recordings
        seconds = min(seconds, frame_count * subsystem.extractor.shift_ms / 1000)
    linear = LinearCalibration(**description["calibration"])
    calibration = QualityCalibration.from_linear_calibration(
        linear, description["threshold"], seconds, DEFAULT_LLR_BOUND
    )
    return calibration, QualityThresholds.from_ubm(scorer.background.gmm)
