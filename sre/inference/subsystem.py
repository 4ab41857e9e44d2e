"""One member of a TrainedSystem: its extractor and, for each sex, its scorer and cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from sre.augmentation.condition import Condition
from sre.augmentation.enrolment import generate_enrolment_copies
from sre.frontend.base import Extractor, FrontEnd, SpeechFeatures
from sre.frontend.embedding import NARROWBAND_HIGH_HZ, EmbeddingExtractor, SpeechEmbedding
from sre.inference.cohort import Cohort, CohortNormaliser
from sre.inference.migrations import Description
from sre.inference.model_file import (
    BranchArrays,
    ClassLoader,
    pack_subsystem,
    serialise_options,
    unpack_subsystem,
)
from sre.inference.scorer import Scorer
from sre.inference.trials import TrialIndices
from sre.io.checksums import dump_settings
from sre.models.gmm import Gmm
from sre.models.statistics import Statistics
from sre.scores.norms import CohortInfo, Norm
from sre.systems.base import BackgroundModel, Batch, System
from sre.utils.arrays import Array, Arrays
from sre.utils.options import format_class_path


@dataclass(frozen=True)
class SubsystemFeatures:
    """One recording with speech, as one subsystem reads it."""

    frames: Array | None = None  # (T, F), from a front end
    embedding: Array | None = None  # (D,), from an embedding extractor
    statistics: dict[str, Statistics] = field(default_factory=dict)  # on the UBM of each sex
    log_likelihoods: dict[str, float] = field(default_factory=dict)  # likewise
    copies: Sequence["SubsystemFeatures"] = ()  # with `enrolment_augmentation`, those with speech


class SpeakerModels(NamedTuple):
    """M speakers, as enrolled by one subsystem."""

    models: Array  # a row for each speaker
    cohort_statistics: Array  # (M, K)

    @staticmethod
    def concatenate(parts: Sequence["SpeakerModels"]) -> "SpeakerModels":
        return SpeakerModels(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Subsystem:
    extractor: FrontEnd | EmbeddingExtractor
    scorers: Mapping[str, Scorer]  # by sex
    cohorts: Mapping[str, Cohort]  # by sex
    cohort_top: int  # the setting cohort.top
    rank: int  # for reports
    enrolment_augmentation: tuple[Condition, ...] = ()
    accepts_narrowband: bool = False  # whether its back end is trained on narrowband copies too

    @property
    def system(self) -> System:
        return next(iter(self.scorers.values())).system

    @property
    def min_bandwidth_hz(self) -> float:
        """The bandwidth that its input must have."""
        return NARROWBAND_HIGH_HZ if self.accepts_narrowband else self.extractor.high_hz

    def extract_speech(
        self, samples: Array, rate: int, name: str
    ) -> SpeechFeatures | SpeechEmbedding:
        """Return the extractor's output for mono `samples` at `rate` Hz."""
        if self.accepts_narrowband and rate >= 2 * self.min_bandwidth_hz:
            samples = self.extractor.resample(samples, rate)
            rate = self.extractor.waveform_rate
        return self.extractor.extract_speech(samples, rate, name)

    def extract_copies(self, samples: Array, rate: int, name: str) -> list[SubsystemFeatures]:
        """Return the features of those augmented enrolment copies of `samples` that have speech."""
        copies = generate_enrolment_copies(samples, rate, self.enrolment_augmentation)
        outputs = (self.extract_speech(copy, rate, name) for copy in copies)
        return [self.build_features(speech) for speech in outputs if speech.seconds]

    def build_features(self, speech: SpeechFeatures | SpeechEmbedding) -> SubsystemFeatures:
        """Return the extractor's output `speech`, with its statistics on any UBMs."""
        if isinstance(speech, SpeechEmbedding):
            return SubsystemFeatures(embedding=speech.embedding)
        features = SubsystemFeatures(speech.frames)
        for sex, scorer in self.scorers.items():
            if ubm := scorer.background.gmm:
                statistics, log_likelihood = ubm.accumulate_statistics(speech.frames)
                features.statistics[sex] = statistics
                features.log_likelihoods[sex] = log_likelihood
        return features

    def enrol_speakers(
        self, speakers: Sequence[Sequence[SubsystemFeatures]], sex: str, norm: Norm
    ) -> SpeakerModels:
        scorer = self.scorers[sex]
        groups = [[*group, *(c for item in group for c in item.copies)] for group in speakers]
        labels = [
            int(index >= len(originals))
            for originals, group in zip(speakers, groups, strict=True)
            for index in range(len(group))
        ]
        models = scorer.enrol(replace(build_batch(groups, sex), augmentations=labels))
        cohort_batches = self.cohorts[sex].split_into_batches()
        normaliser = self._build_normaliser(sex, norm)
        return SpeakerModels(
            models, normaliser.compute_model_statistics(scorer, models, cohort_batches)
        )

    def score_trials(
        self,
        speakers: SpeakerModels,
        tests: Sequence[SubsystemFeatures],
        trials: TrialIndices,
        sex: str,
        norm: Norm,
    ) -> Array:
        """Return the normalised scores (N,) of `trials`."""
        scorer = self.scorers[sex]
        batch = build_batch([[test] for test in tests], sex)
        normaliser = self._build_normaliser(sex, norm)
        statistics = normaliser.compute_test_statistics(scorer, self.cohorts[sex].models, batch)
        scores = scorer.score_trials(speakers.models, batch, trials)
        return normaliser.normalise_scores(scores, trials, speakers.cohort_statistics, statistics)

    def _build_normaliser(self, sex: str, norm: Norm) -> CohortNormaliser:
        cohort = self.cohorts[sex]
        return CohortNormaliser(norm, CohortInfo(cohort.speakers, cohort.scores, self.cohort_top))

    def describe(self) -> Description:
        """Return its entry in a model's description."""
        return {
            "class": format_class_path(type(self.system)),
            "settings": dump_settings(self.system),
            "top": self.cohort_top,
            "rank": self.rank,
            "front_ends": dict.fromkeys(self.scorers, serialise_options(self.extractor)),
            "enrolment_augmentation": list(map(dump_settings, self.enrolment_augmentation)),
            "accepts_narrowband": self.accepts_narrowband,
        }

    def to_arrays(self) -> Arrays:
        weights = (
            self.extractor.get_weights() if isinstance(self.extractor, EmbeddingExtractor) else {}
        )
        branches = {}
        for sex, scorer in self.scorers.items():
            background = scorer.background
            ubm = background.gmm.to_arrays() if background.gmm else {}
            branches[sex] = BranchArrays(ubm, background.to_arrays(), self.cohorts[sex].to_arrays())
        return pack_subsystem(weights, branches)

    @classmethod
    def deserialise(cls, entry: Description, arrays: Arrays, loader: ClassLoader) -> Self:
        """Invert `describe` and `to_arrays`."""
        system = loader.create_instance(System, entry["class"], entry["settings"])
        scorers = {}
        cohorts = {}
        weights, branches = unpack_subsystem(arrays, entry["front_ends"])
        for sex, branch in branches.items():
            ubm = Gmm(**branch.ubm) if system.uses_ubm else None
            scorers[sex] = Scorer(system, BackgroundModel.from_arrays(ubm, branch.parameters))
            cohorts[sex] = Cohort(**branch.cohort)
        settings = next(iter(entry["front_ends"].values()))
        extractor = loader.deserialise_options(Extractor, settings, weights)
        if isinstance(extractor, EmbeddingExtractor):
            extractor = extractor.load(weights)
        return cls(
            extractor,
            scorers,
            cohorts,
            int(entry["top"]),
            entry.get("rank", 0),
            tuple(Condition(**values) for values in entry.get("enrolment_augmentation", ())),
            entry.get("accepts_narrowband", False),
        )


def build_batch(speakers: Sequence[Sequence[SubsystemFeatures]], sex: str) -> Batch:
    """Return recordings that are in memory as a batch, with the statistics on the UBM of `sex`."""
    recordings: list = [recording for speaker in speakers for recording in speaker]
    return Batch(
        [len(speaker) for speaker in speakers],
        lambda: (recording.frames for recording in recordings),
        lambda: Statistics.stack([recording.statistics[sex] for recording in recordings]),
        embeddings=lambda: np.stack([recording.embedding for recording in recordings]),
    )
