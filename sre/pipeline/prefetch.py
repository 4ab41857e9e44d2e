"""Feature extraction during stage 0, so that new audio is decoded once instead of twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sre.cache import shards
from sre.cache.sharded_step import WrittenMatrix, write_batch
from sre.cache.step import Step
from sre.data.recording import AudioMetadata
from sre.frontend.base import Extractor, FrontEnd
from sre.pipeline.audio_metadata import AudioCallback
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.stages.features import FeatureStep, extract_from_audio
from sre.utils.arrays import Array
from sre.utils.logging import log

MAX_FRONT_ENDS = 6  # each worker keeps a shard open for each

# The recording's key and its matrix, by the index of the front end.
PrefetchResult = dict[int, tuple[str, WrittenMatrix]]


def list_prefetchable_front_ends(experiment: ExperimentConfig) -> list[FrontEnd]:
    """Return the front ends that stage 1 will apply to all unmodified recordings in their band."""
    settings = experiment.settings
    if settings.condition.describe() or settings.band == "telephone":
        return []
    front_ends = (spec.front_end for spec in experiment.trainable_systems.values())
    return [front_end for front_end in front_ends if isinstance(front_end, FrontEnd)]


class FeaturePrefetcher:
    """Adds features to the outputs of FeatureSteps before their recordings are known."""

    def __init__(
        self,
        cache_directory: Path,
        front_ends: Iterable[FrontEnd],
        min_cache_time: float,
        is_feasible: Callable[[], bool],
    ) -> None:
        """Nothing is extracted unless the run `is_feasible`, so that its error is not delayed."""
        self.is_feasible = is_feasible
        steps = (FeatureStep(cache_directory, front_end, ()) for front_end in front_ends)
        self.steps = list({step.key: step for step in steps}.values())[:MAX_FRONT_ENDS]
        self.min_cache_time = min_cache_time
        self.written_step_keys = set[str]()

    def create_callback(self) -> AudioCallback:
        if self.steps and not self.is_feasible():
            self.steps = []
        cached_keys = []
        for step in self.steps:
            step.prepare_directory()
            index = shards.ShardIndex.read(step.directory)
            index.filter_records(index.records["time"] >= self.min_cache_time)
            cached_keys.append(index.keys)
        front_ends = [step.extractor for step in self.steps]
        directories = [step.directory for step in self.steps]
        return _FeatureWriter(front_ends, directories, cached_keys).write_features

    def add_results(self, results: Sequence[PrefetchResult]) -> None:
        for index, step in enumerate(self.steps):
            if written := dict(result[index] for result in results if index in result):
                step.append_records(list(written), written.values())
                if step.key not in self.written_step_keys:
                    log.debug(f"  {step.label}, while reading the audio")
                self.written_step_keys.add(step.key)

    def mark_computed(self, steps: Iterable[Step]) -> None:
        """Make the run count those of `steps` that received features as computed."""
        for step in steps:
            step.is_computed = step.key in self.written_step_keys


@dataclass(frozen=True)
class _FeatureWriter:
    front_ends: list[Extractor]
    directories: list[Path]
    cached_keys: list[Array]  # sorted, for each front end

    def write_features(self, audio: tuple[Array, int], metadata: AudioMetadata) -> PrefetchResult:
        """Append the missing features of `audio`, (samples, rate), to this thread's shards."""
        indices = [
            index
            for index, front_end in enumerate(self.front_ends)
            if front_end.high_hz <= metadata.bandwidth_hz
            and not shards.mask_present_keys(self.cached_keys[index], [metadata.key]).any()
        ]
        try:
            matrices = list(extract_from_audio([self.front_ends[i] for i in indices], audio, ""))
        except Exception:  # stage 1 raises it again, in the run that uses the failing front end
            return {}
        written = write_batch(iter, [self.directories[i] for i in indices], matrices)
        return {i: (metadata.key, matrix) for i, [matrix] in zip(indices, written, strict=True)}
