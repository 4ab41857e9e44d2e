"""Enrolled speakers by name, in a file that is valid only for the model that enrolled them."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from sre.errors import InputError
from sre.frontend.fingerprint import Fingerprint
from sre.inference.decisions import EnrolledSpeakers, EnrolmentQuality
from sre.inference.model_file import TELEPHONE_KEY, prefix_arrays, select_arrays
from sre.inference.subsystem import SpeakerModels
from sre.inference.trained_system import TrainedSystem
from sre.io.bundles import read_bundle, write_bundle
from sre.utils.arrays import Array, Arrays

FORMAT = 2
# The stored names of the fields of EnrolmentQuality and SpeakerModels.
QUALITY_KEYS = "sex", "seconds", "snr_db", "masking", "decline_reason", "is_band_limited"
OPTIONAL_QUALITIES: dict[str, Any] = {"is_band_limited": False}  # absent in format 1
MODEL_KEYS = "models", "on_cohort"


@dataclass(frozen=True)
class Gallery:
    names: list[str]
    speakers: EnrolledSpeakers
    recordings: list[dict[str, Any]]  # by speaker, {audio hash: source, or None for samples}

    @classmethod
    def read(cls, path: Path, trained: TrainedSystem) -> Self:
        """Read the gallery, or raise InputError if `trained` is not the model that wrote it."""
        description, arrays = read_bundle(path, "gallery", FORMAT)
        try:
            if description["model"]["checksum"] != trained.checksum:
                raise InputError(
                    f"{path} was made by the model {description['model']['name']}, which differs "
                    f"from {trained.source}. Use that model, or enrol into a new gallery."
                )
            entries = description["speakers"]
            telephone = None
            if profiles := description.get(TELEPHONE_KEY):
                telephone = _deserialise_speakers(profiles, select_arrays(arrays, TELEPHONE_KEY))
            speakers = _deserialise_speakers([entry["profile"] for entry in entries], arrays)
            return cls(
                [entry["name"] for entry in entries],
                replace(speakers, telephone=telephone),
                [entry["recordings"] for entry in entries],
            )
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"Invalid gallery {path}: {error}. Run `sre enrol` again.") from None

    def write(self, path: Path, trained: TrainedSystem) -> None:
        profiles, arrays = _serialise_speakers(self.speakers)
        description: dict[str, Any] = {
            "format": FORMAT,
            "model": {"name": Path(trained.source).name, "checksum": trained.checksum},
            "speakers": [
                {"name": name, "profile": profile, "recordings": sources}
                for name, profile, sources in zip(
                    self.names, profiles, self.recordings, strict=True
                )
            ],
        }
        if self.speakers.telephone:
            description[TELEPHONE_KEY], telephone = _serialise_speakers(self.speakers.telephone)
            arrays |= prefix_arrays(TELEPHONE_KEY, telephone)
        write_bundle(path, "gallery", description, arrays)

    def merge_speakers(self, new: "Gallery") -> "Gallery":
        """Return a gallery with the speakers of `new` added, replacing any of the same name."""
        is_retained = ~np.isin(self.names, new.names)
        return Gallery(
            [*compress(self.names, is_retained), *new.names],
            EnrolledSpeakers.join([self.speakers.select(is_retained), new.speakers]),
            [*compress(self.recordings, is_retained), *new.recordings],
        )


def _serialise_speakers(speakers: EnrolledSpeakers) -> tuple[list[dict[str, Any]], Arrays]:
    """Return each speaker's quality measures, and the arrays of one band."""
    arrays = {
        f"{sex}/{system}/{key}": array
        for sex, subsystems in speakers.models.items()
        for system, models in subsystems.items()
        for key, array in zip(MODEL_KEYS, models, strict=True)
    }
    for row, speaker in enumerate(speakers.fingerprints):
        for index, fingerprint in enumerate(speaker):
            arrays |= dict(zip(_get_fingerprint_keys(row, index), fingerprint, strict=True))
    for row, signature in enumerate(speakers.signatures):
        arrays |= {f".signatures/{row}/{index}": part for index, part in enumerate(signature)}
    return [dict(zip(QUALITY_KEYS, quality, strict=True)) for quality in speakers.qualities], arrays


def _deserialise_speakers(profiles: list[dict[str, Any]], arrays: Arrays) -> EnrolledSpeakers:
    models: dict[str, dict[str, SpeakerModels]] = {}
    for sex, system, *_ in (name.split("/") for name in arrays if name[0] not in ".@"):
        fields = (arrays[f"{sex}/{system}/{key}"] for key in MODEL_KEYS)
        models.setdefault(sex, {})[system] = SpeakerModels(*fields)
    qualities = [
        EnrolmentQuality(*((OPTIONAL_QUALITIES | profile)[key] for key in QUALITY_KEYS))
        for profile in profiles
    ]
    fingerprints = [_read_fingerprints(arrays, row) for row in range(len(profiles))]
    signatures = [_read_signature(arrays, row) for row in range(len(profiles))]
    return EnrolledSpeakers(qualities, models, fingerprints, signatures=signatures)


def _read_signature(arrays: Arrays, row: int) -> list[Array]:
    signature: list[Array] = []
    while (key := f".signatures/{row}/{len(signature)}") in arrays:
        signature.append(arrays[key])
    return signature


def _get_fingerprint_keys(row: int, index: int) -> list[str]:
    return [f".fingerprints/{row}/{index}/{field}" for field in Fingerprint._fields]


def _read_fingerprints(arrays: Arrays, row: int) -> list[Fingerprint]:
    fingerprints: list[Fingerprint] = []
    while (keys := _get_fingerprint_keys(row, len(fingerprints)))[0] in arrays:
        fingerprints.append(Fingerprint(*(arrays[key] for key in keys)))
    return fingerprints
