"""The output of stage 0: a corpus's validated lists, with recordings identified by content."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from sre.data.recording import AudioTransform, Recording, group_by_speaker
from sre.data.sampling import interleave_groups, shuffle_by_hash
from sre.errors import InputError, format_examples
from sre.io.lists.ids import TRIAL_ID_COLUMNS, find_enrolment_rows
from sre.utils.arrays import Array
from sre.utils.hashing import hash_bytes, hash_values
from sre.utils.options import Options

COHORT_LISTS = {"corpus": "cohort", "training": "subspace"}  # any other cohort.list is a file
SELF_TRIALS = "trials that test a model on audio that enrols it"
ADAPTATION_SIDE = ("", "adaptation")  # the key of corpus.adapt in `degraded_recordings`


@dataclass(frozen=True)
class Protocol:
    recordings: dict[str, Recording]
    sexes: pd.Series  # by recording
    lists: pd.DataFrame  # by recording: a flag for each of the corpus's lists, and each file of ids
    enrolments: pd.DataFrame
    trials: pd.DataFrame  # with categorical ids, and the `sex` of each model
    development: str | None
    overlaps: bool
    notes: list[str]
    dropped: dict[str, int]
    has_unlabelled: bool = False  # whether the corpus has adaptation audio, even if all is dropped
    # The recordings that a condition changes, by set and by side (enrol or test).
    degraded_recordings: dict[tuple[str, str], dict[str, Recording]] = field(default_factory=dict)
    augmentations: dict[Options, AudioTransform] = field(default_factory=dict)  # by Condition
    embeddings: dict[str, Array] = field(default_factory=dict)  # by system: (recordings, D)
    metadata: pd.DataFrame | None = None  # `Corpus.metadata`

    @cached_property
    def sets(self) -> list[str]:
        """The set names, with the development set first."""
        return sorted(self.trials["set"].unique(), key=lambda name: name != self.development)

    @cached_property
    def categorical_trials(self) -> pd.DataFrame:
        """`trials` with categorical text columns, which are faster to compare and count."""
        texts = self.trials.select_dtypes(exclude=["number", "bool"])
        texts = texts.drop(columns=[*TRIAL_ID_COLUMNS])
        columns = {name: pd.Categorical.from_codes(*pd.factorize(texts[name])) for name in texts}
        return self.trials.assign(**columns)

    def filter_by_sex(self, sex: str) -> "Protocol":
        """Return the protocol of one sex, including adaptation recordings of unknown sex."""
        labelled = self.lists.drop(columns="adaptation").any(axis=1)
        unknown_ids = [
            *self.lists.index[labelled & (self.sexes == "")],
            *self.trials["model"][self.trials["sex"] == ""].unique(),
        ]
        if unknown_ids:
            raise InputError(
                f"gender_dependent=true needs every speaker's sex, which is unknown for "
                f"{format_examples(unknown_ids)}. Add it to a spk2gender file, or set "
                f"gender_dependent=false."
            )
        lists = self.lists[self.sexes.isin([sex, ""])]
        return replace(self, lists=lists, trials=self.trials[self.trials["sex"] == sex])

    def get_evaluated_recordings(
        self, set_name: str, side: str, names: Iterable[str]
    ) -> list[Recording]:
        """Return the recordings `names` with the condition of a set's `side` (enrol or test)."""
        recordings = self.degraded_recordings.get((set_name, side), self.recordings)
        return [recordings[name] for name in names]

    def get_evaluated_recording(self, set_name: str, side: str, name: str) -> Recording:
        return self.get_evaluated_recordings(set_name, side, [name])[0]

    def get_list_recordings(self, list_name: str) -> list[Recording]:
        return [self.recordings[name] for name in self.lists.index[self.lists[list_name]].tolist()]

    def select_development_recordings(self) -> list[Recording]:
        """Return the recordings exclusive to the development set, as tested or else as enrolled."""
        if not self.development:
            raise InputError(
                "adapt=development needs a development set, and this corpus has none. Set "
                "corpus.dev_trials, or set corpus.adapt to unlabelled audio."
            )
        tests = self.trials.rename(columns={"test": "recording"})
        by_name: dict[str, Recording] = {}
        other_keys: set[str] = set()
        for side, table in {"enrol": self.enrolments, "test": tests}.items():
            is_development = table["set"] == self.development
            names = table["recording"]
            recordings = self.get_evaluated_recordings(
                self.development, side, names[is_development].unique()
            )
            by_name |= {recording.name: recording for recording in recordings}
            other_keys |= {self.recordings[name].key for name in names[~is_development].unique()}
        exclusive_names = [name for name in by_name if self.recordings[name].key not in other_keys]
        return [by_name[name] for name in sorted(exclusive_names)]

    def select_cohort(self, name: str, size: int | None) -> list[Recording]:
        """Return up to `size` recordings of the list `name`, balanced across speakers."""
        members = self.get_list_recordings(COHORT_LISTS.get(name, name))
        table = pd.DataFrame([member[:2] for member in members], columns=["name", "speaker"])
        indices = interleave_groups(shuffle_by_hash(table, "name"), "speaker").index[:size]
        return [members[index] for index in sorted(indices)]

    def select_below_bandwidth(self, hertz: float) -> list[Recording]:
        recordings = self.recordings.values()
        return [recording for recording in recordings if recording.metadata.bandwidth_hz < hertz]

    def mark_telephone_trials(self, mask: Array) -> "Protocol":
        """Return a copy with a `bandwidth` column, in which the trials of `mask` are narrowband."""
        column = self.trials.get("bandwidth", np.where(mask, "narrowband", "wideband"))
        return replace(self, trials=self.trials.assign(bandwidth=column))

    def format_summary(self) -> list[str]:
        sizes = ", ".join(f"{name} {count:,}" for name, count in self.lists.sum().items() if count)
        training = self.get_list_recordings("subspace") or self.get_list_recordings("cohort")
        speaker_count = len(group_by_speaker(training))
        lines = [f"Training recordings: {sizes}; {speaker_count:,} speakers."] if sizes else []
        for name in self.sets:
            trials = self.categorical_trials[self.categorical_trials["set"] == name]
            lines.append(
                f"{name}: {trials['model'].nunique():,} models, "
                f"{trials['test'].nunique():,} tests, {len(trials):,} trials, "
                f"{trials['target'].sum():,} targets."
            )
        return lines

    @cached_property
    def model_speakers(self) -> pd.Series:
        """The speaker of each trial's model."""
        speakers = self._get_speakers(self.enrolments["recording"].tolist())
        rows = find_enrolment_rows(self.categorical_trials, self.enrolments)
        return pd.Series(speakers[rows], dtype=object)

    def _get_speakers(self, recordings: Iterable[str]) -> Array:
        return np.array([self.recordings[name].speaker for name in recordings], object)

    @cached_property
    def trial_speakers(self) -> tuple[Array, Array]:
        """The speaker codes of each trial's model and test. Target trials imply missing labels."""
        test_codes, names = pd.factorize(self.trials["test"])
        labels = np.r_[self.model_speakers, self._get_speakers(np.asarray(names))]
        model_speakers, test_speakers = np.split(pd.factorize(labels)[0], [len(self.trials)])
        codes = np.stack([model_speakers, test_speakers[test_codes]])
        return merge_linked_speakers(codes, self.trials["target"].to_numpy())

    def count_shared_speakers(self) -> int:
        """Count the development speakers who occur in another set, by label or duplicate audio."""
        if not self.development:
            return 0
        uses = pd.concat([self.enrolments, self.trials.rename(columns={"test": "recording"})])
        uses = uses[["set", "recording"]].drop_duplicates()
        is_development = uses["set"] == self.development
        others = map(self.recordings.__getitem__, uses["recording"][~is_development])
        other_keys = {recording.key for recording in others if not recording.metadata.is_silent}
        development = map(self.recordings.__getitem__, uses["recording"][is_development])
        duplicated = {recording.speaker for recording in development if recording.key in other_keys}
        speakers = np.stack(self.trial_speakers)
        rows = (self.trials["set"] == self.development).to_numpy()
        return max(len(np.intersect1d(speakers[:, rows], speakers[:, ~rows])), len(duplicated))

    @cached_property
    def trials_key(self) -> str:
        rows = pd.util.hash_pandas_object(self.categorical_trials, index=False).to_numpy()
        contents = hash_bytes(rows.tobytes() + np.stack(self.trial_speakers).tobytes())
        return hash_values(contents, list(self.trials), self.development)


def merge_linked_speakers(codes: Array, is_target: Array) -> tuple[Array, Array]:
    """Return the two rows of speaker `codes` (2, N), merging codes that target trials link."""
    components = find_connected_components(codes[:, is_target], codes.max() + 1)
    return components[codes[0]], components[codes[1]]


def find_connected_components(pairs: Array, count: int) -> Array:
    """Return the component index of each of `count` nodes, for the edges `pairs` (2, N)."""
    adjacency = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    return csgraph.connected_components(adjacency, directed=False)[1]
