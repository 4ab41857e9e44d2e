"""The development trials that an experiment records for calibrating its exports."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from sre.data.protocol import Protocol
from sre.data.recording import hash_audio
from sre.data.sampling import interleave_groups, shuffle_by_hash
from sre.errors import InputError
from sre.io.audio.reader import read_audio
from sre.io.audio.source import Source
from sre.utils.arrays import Array

MAX_MODELS = 80
MAX_TESTS = 120
MAX_RECORDINGS = 3  # of a model


class Clip(NamedTuple):
    source: Source
    key: str  # the hash of its audio in the experiment

    def read(self) -> tuple[Array, int]:
        """Return the samples and the sample rate, or raise InputError if the audio changed."""
        if self.source.kind not in ("audio", "archive"):  # a manifest must not run commands
            raise InputError("It is the output of commands, which export does not run.")
        audio = read_audio(self.source)
        if hash_audio(*audio) != self.key:
            raise InputError(f"{self.source.paths[0]} has changed since the experiment.")
        return audio


@dataclass(frozen=True)
class DevelopmentSample:
    """A subset of the development trials, with the sources of their audio."""

    models: list[list[Clip]]
    sexes: list[str]  # of the models
    tests: list[Clip]
    trials: Array  # (N, 3): the model index, the test index, and 1 for a target

    @classmethod
    def from_protocol(cls, protocol: Protocol) -> Self:
        """Sample as many speakers as the limits allow, each with target trials if it has any."""
        trials = protocol.categorical_trials.assign(speaker=protocol.trial_speakers[0])
        trials = trials[trials["set"] == protocol.sets[0]]
        targets = trials[trials["target"]]
        models = targets.drop_duplicates("model").astype({"model": object})
        models = interleave_groups(shuffle_by_hash(models, "model"), "speaker").head(MAX_MODELS)
        trials = trials[trials["model"].isin(models["model"])]
        trials = trials.astype({"model": object, "test": object})
        targets = interleave_groups(shuffle_by_hash(trials[trials["target"]], "test"), "model")
        tests = targets["test"].drop_duplicates().head(MAX_TESTS)
        nontargets = trials[~trials["target"]]
        if nontargets["test"].isin(tests).sum() < len(targets):  # a sparse list, such as VoxCeleb's
            extra_tests = interleave_groups(nontargets, "model")["test"].head(MAX_TESTS)
            tests = pd.concat([tests, extra_tests]).drop_duplicates()
        trials = trials[trials["test"].isin(tests)]
        enrolments = protocol.enrolments[protocol.enrolments["set"] == protocol.sets[0]]
        groups = enrolments[enrolments["model"].isin(models["model"])].groupby("model")["recording"]

        def build_clips(names: pd.Series) -> list[Clip]:
            recordings = (protocol.recordings[name] for name in names)
            return [Clip(recording.source, recording.metadata.key) for recording in recordings]

        rows = pd.Index(models["model"]).get_indexer(trials["model"])
        return cls(
            [
                build_clips(groups.get_group(model).head(MAX_RECORDINGS))
                for model in models["model"]
            ],
            models["sex"].tolist(),
            build_clips(tests),
            np.column_stack([rows, pd.Index(tests).get_indexer(trials["test"]), trials["target"]]),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values, which compare equal to those read back from a manifest."""
        trials = " ".join(map(str, self.trials.ravel()))
        return json.loads(json.dumps(vars(self) | {"trials": trials}))

    @classmethod
    def from_dict(cls, description: dict[str, Any]) -> Self:
        def build_clips(rows: list[list[Any]]) -> list[Clip]:
            return [Clip(Source(*source), key) for source, key in rows]

        trials = np.array(description["trials"].split(), int).reshape(-1, 3)
        models = list(map(build_clips, description["models"]))
        return cls(models, description["sexes"], build_clips(description["tests"]), trials)
