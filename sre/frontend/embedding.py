"""The interface of a pretrained model that maps a recording to an embedding."""

import inspect
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from operator import not_
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np
import soxr
from pydantic import Field, NonNegativeFloat, PositiveFloat, PrivateAttr

from sre.errors import InputError
from sre.frontend.bandwidth import apply_band_pass
from sre.frontend.base import Extractor, Waveform
from sre.frontend.frame_selection import MIN_FRAMES
from sre.frontend.vad import HOP_SECONDS, VadResult
from sre.io.checksums import hash_path_fields, list_path_fields, map_paths
from sre.io.packed_files import INDEX_ARRAY, count_bytes, pack_files, unpack_files
from sre.io.paths import to_absolute_path
from sre.utils.arrays import Array, Arrays, normalise_length
from sre.utils.blas import limit_blas_threads
from sre.utils.logging import log

NARROWBAND_RATE = 8000
NARROWBAND_HIGH_HZ = 3400.0
WIDEBAND_RATE = 16_000
MIN_SPEECH_SECONDS = MIN_FRAMES / 100  # as for a front end with a 10 ms shift
MAX_EXPORTED_BYTES = 2**31  # an export refers to larger checkpoints by path and checksum
PROBE_SECONDS = 1.5, 2  # two durations, to detect an output that is not pooled over time

# The instances that hold a model, by class, settings and device. Each lives while an extractor
# refers to it, and the latest few also between the runs of a sweep.
_instances: WeakValueDictionary[object, Any] = WeakValueDictionary()
_latest_instances: deque[Any] = deque(maxlen=4)
_instance_lock = threading.RLock()


class SpeechEmbedding(NamedTuple):
    embedding: Array  # (D,); empty without speech
    seconds: float  # of speech
    vad: VadResult


class PendingEmbedding(NamedTuple):
    """A recording that `resolve_embeddings` embeds as part of a batch."""

    extractor: "EmbeddingExtractor"
    samples: Array
    name: str


def get_high_hz(sample_rate: int) -> float:
    """Return the bandwidth in Hz below which audio is narrowband for a model of `sample_rate`."""
    if sample_rate == NARROWBAND_RATE:
        return NARROWBAND_HIGH_HZ
    return min(sample_rate, WIDEBAND_RATE) * 19 / 40


class EmbeddingExtractor(Extractor):
    """A subclass defines `extract_embedding`. Its fields are keys of the system's config.

    Load the model in a `functools.cached_property`. Each process calls one instance, from all of
    its threads. The contents of `Path` fields are part of the cache key and of an export.
    """

    needs_audio = True
    # These fields are not config keys.
    internal_fields: ClassVar[set[str]] = {"low_hz", "high_hz", "narrowband", "unfiltered"}
    batch_seconds: ClassVar[float] = 120  # a batch ends when it holds this much audio

    sample_rate: int = Field(default=16_000, ge=NARROWBAND_RATE)  # of `extract_embedding`'s input
    low_hz: NonNegativeFloat = 20
    high_hz: PositiveFloat = Field(default_factory=lambda data: get_high_hz(data["sample_rate"]))
    narrowband: bool = False  # whether audio is first reduced to the telephone band
    # With `narrowband`: whether audio is only resampled to 8 kHz, without the band-pass filter.
    unfiltered: bool = Field(default=False, exclude_if=not_)
    _gpu_index: int | None = PrivateAttr(None)
    _exported_files: Arrays | None = PrivateAttr(None)
    _loaded_instance: Any = PrivateAttr(None)
    _checksums: dict[str, str] | None = PrivateAttr(None)  # by path, at the time of `load`

    @abstractmethod
    def extract_embedding(self, samples: Array) -> Array:
        """Return the embedding (D,) of mono `samples` (N,) in [-1, 1] at `sample_rate`."""

    def extract_embeddings(self, batch: Sequence[Array]) -> Array:
        """Return the embeddings (B, D) of a list of B recordings, whose lengths differ."""
        return np.stack([self.extract_embedding(samples) for samples in batch])

    def embed_speech(self, samples: Array, vad: VadResult) -> Array:
        """Like `extract_embedding`. Override it to use the VAD result."""
        return self.extract_embedding(samples)

    @property
    def device(self) -> str:
        """The run's device as PyTorch names it: `cpu` or `cuda:N`."""
        return "cpu" if self._gpu_index is None else f"cuda:{self._gpu_index}"

    @property
    def is_batched(self) -> bool:
        return type(self).extract_embeddings is not EmbeddingExtractor.extract_embeddings

    @property
    def exports_files(self) -> bool:
        """Whether `get_weights` replaces the files of the `Path` fields in an export."""
        return count_bytes(map(to_absolute_path, list_path_fields(self))) <= MAX_EXPORTED_BYTES

    def load(self, weights: Arrays | None = None) -> Self:
        """Return a copy that is ready to run, from `weights` or else from its settings."""
        for name, value in self:
            for path in map(to_absolute_path, list_path_fields(value)):
                if not path.exists():
                    raise InputError(
                        f"{path} does not exist. Correct the key {name} of {type(self).__name__}."
                    )
        extractor = self.model_copy()
        extractor._checksums = hash_path_fields(self)
        if weights and INDEX_ARRAY in weights:
            extractor._exported_files = weights
        return extractor

    def get_checksums(self) -> dict[str, str]:
        """Return {path: checksum} of the `Path` fields, as they were when it was loaded."""
        return self._checksums or hash_path_fields(self)

    def get_weights(self) -> Arrays:
        """Return the arrays that an exported model stores for `load`."""
        paths = map(to_absolute_path, list_path_fields(self))
        return self._exported_files or (pack_files(paths) if self.exports_files else {})

    def to_gpu(self, index: int) -> Self:
        """Return a copy that runs on GPU `index`, if it can."""
        extractor = self.model_copy()
        extractor._gpu_index = index
        extractor._loaded_instance = None
        return extractor

    def to_narrowband(self, unfiltered: bool = False) -> Self:
        """Return a copy for telephone audio."""
        band = {"low_hz": 300.0, "high_hz": NARROWBAND_HIGH_HZ}
        return self.model_copy(update={"narrowband": True, "unfiltered": unfiltered, **band})

    def get_loaded_instance(self) -> Self:
        """Return this process's copy, which holds the model. The first call validates its output.

        `self` never holds the model, so it stays small enough to send to workers.
        """
        with _instance_lock:
            if self._loaded_instance is None:
                instance = self._resolve_paths()
                settings = instance.model_dump_json(exclude=EmbeddingExtractor.internal_fields)
                checksums = list(self.get_checksums().values())
                key: object = type(self), settings, tuple(checksums), self.device
                if type(self).load is not EmbeddingExtractor.load:
                    key = object()  # its settings do not determine the weights that it holds
                if (loaded := _instances.get(key)) is None:
                    _check_outputs(instance)
                    if set(hash_path_fields(instance).values()) != set(checksums):
                        paths = ", ".join(self.get_checksums())
                        raise InputError(f"{paths} changed during this run. Evaluate a copy.")
                    _instances[key] = loaded = instance
                    _latest_instances.append(instance)
                self._loaded_instance = loaded
            return self._loaded_instance

    def _resolve_paths(self) -> Self:
        if not self._exported_files:
            return map_paths(self, to_absolute_path)
        paths = unpack_files(self._exported_files)  # a worker may be on another machine
        return map_paths(self, lambda path: paths[Path(path).parent.name])

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        private = state["__pydantic_private__"] | {"_loaded_instance": None}
        return state | {"__pydantic_private__": private}

    @property
    def waveform_rate(self) -> int:
        return NARROWBAND_RATE if self.narrowband else self.sample_rate

    @limit_blas_threads()
    def extract_speech(self, samples: Array, rate: int, name: str = "the audio") -> SpeechEmbedding:
        """Return the embedding of mono `samples` at `rate` Hz. `name` is for messages."""
        return self._embed_waveform(self.to_waveform(samples, rate, name), name)

    def extract_matrix(self, waveform: Waveform, name: str) -> Any:
        """A batched extractor returns a PendingEmbedding, for `resolve_embeddings`."""
        if self.is_batched and _count_speech_seconds(waveform):
            return PendingEmbedding(self, self._prepare_samples(waveform), name)
        speech = self._embed_waveform(waveform, name)
        return speech.embedding[None] if speech.seconds else np.empty((0, 0), np.float32)

    def _embed_waveform(self, waveform: Waveform, name: str) -> SpeechEmbedding:
        vad = waveform.get_vad()
        if not (seconds := _count_speech_seconds(waveform)):
            return SpeechEmbedding(np.empty(0, np.float32), 0.0, vad)
        output = self.get_loaded_instance().embed_speech(self._prepare_samples(waveform), vad)
        embedding = _to_embedding(self.extract_embedding, output)
        self._require_finite(embedding, name)
        return SpeechEmbedding(embedding, seconds, vad)

    def _prepare_samples(self, waveform: Waveform) -> Array:
        """Return the model's input at `sample_rate`."""
        if not self.narrowband:
            return self._protect_samples(waveform.samples)
        samples = waveform.samples
        if not self.unfiltered:
            samples = apply_band_pass(samples, NARROWBAND_RATE, self.low_hz, self.high_hz)
        return np.asarray(soxr.resample(samples, NARROWBAND_RATE, self.sample_rate), np.float32)

    def _protect_samples(self, samples: Array) -> Array:
        """Copy `samples`, which other extractors share and a plug-in may modify."""
        return np.array(samples, np.float32)

    def _require_finite(self, embedding: Array, name: str) -> None:
        if not np.isfinite(embedding).all():
            raise InputError(f"{name}: {self.label} gives NaN. Give audio in [-1, 1].")


def resolve_embeddings(matrices: Iterable[Any]) -> Iterator[Array]:
    """Yield `matrices` in order, with each PendingEmbedding replaced by its embedding (1, D)."""
    queue: list[Any] = []
    batches: dict[int, list[int]] = {}  # the indices in `queue`, by extractor

    def flush_queue() -> Iterator[Array]:
        for indices in batches.values():
            extractor = queue[indices[0]].extractor
            samples = [queue[index].samples for index in indices]
            embeddings = _embed_batch(extractor.get_loaded_instance(), samples)
            for index, embedding in zip(indices, embeddings, strict=True):
                extractor._require_finite(embedding, queue[index].name)
                queue[index] = embedding[None]
        yield from queue
        queue.clear()
        batches.clear()

    for matrix in matrices:
        queue.append(matrix)
        if isinstance(matrix, PendingEmbedding):
            extractor = matrix.extractor
            indices = batches.setdefault(id(extractor), [])
            indices.append(len(queue) - 1)
            sample_count = sum(len(queue[index].samples) for index in indices)
            if sample_count >= extractor.batch_seconds * extractor.sample_rate:
                yield from flush_queue()
        elif not batches:
            yield queue.pop()
    yield from flush_queue()


def build_shape_error(method: Any, output: Any, expected: str) -> InputError:
    """Return the error for a plug-in's bound `method`, whose `output` is not as `expected`."""
    shape = getattr(output, "shape", None)
    actual = f"a {type(output).__name__}" if shape is None else f"the shape {tuple(shape)}"
    cls = type(method.__self__)
    return InputError(
        f"{inspect.getfile(cls)}: {cls.__name__}.{method.__name__} returned {actual}. "
        f"Expected: an array of shape {expected}."
    )


def _count_speech_seconds(waveform: Waveform) -> float:
    """Return 0 if there is too little speech to embed."""
    seconds = HOP_SECONDS * int(waveform.get_vad().speech_mask.sum())
    return seconds if seconds >= MIN_SPEECH_SECONDS else 0.0


def _to_array(method: Any, output: Any, expected: str) -> Array:
    try:
        return np.asarray(output, np.float32).copy()  # the model may reuse its buffer
    except (RuntimeError, TypeError, ValueError) as error:
        raise build_shape_error(method, output, f"{expected} for NumPy ({error})") from None


def _to_embedding(method: Any, output: Any) -> Array:
    expected = "(D,), without a batch or time axis"
    embedding = _to_array(method, output, expected)
    if embedding.ndim != 1 or not embedding.size:
        raise build_shape_error(method, output, expected)
    return embedding


def _embed_batch(instance: EmbeddingExtractor, batch: list[Array]) -> Array:
    expected = f"({len(batch)}, D) for {len(batch)} recordings"
    output = instance.extract_embeddings(batch)
    embeddings = _to_array(instance.extract_embeddings, output, expected)
    if embeddings.ndim != 2 or len(embeddings) != len(batch):
        raise build_shape_error(instance.extract_embeddings, output, expected)
    return embeddings


def _check_outputs(instance: EmbeddingExtractor) -> None:
    """Run `instance` on noise, which also loads its model before several threads call it."""
    generator = np.random.default_rng(0)
    batch = [
        generator.normal(0, 0.1, round(seconds * instance.sample_rate)).astype(np.float32)
        for seconds in PROBE_SECONDS
    ]
    method = instance.extract_embedding
    first, second = (_to_embedding(method, method(samples.copy())) for samples in batch)
    if first.shape != second.shape:
        raise build_shape_error(method, second, f"(D,) for every duration, but D was {len(first)}")
    if not instance.is_batched:
        return
    embeddings = _embed_batch(instance, batch)
    if embeddings.shape[1] != len(first):
        raise build_shape_error(instance.extract_embeddings, embeddings, f"(2, {len(first)})")
    if (cosine := normalise_length(embeddings[0]) @ normalise_length(first)) < 0.999:
        log.warning(
            f"{type(instance).__name__}.extract_embeddings differs from extract_embedding (cosine "
            f"{cosine:.3f}), so scores depend on the batch. Mask the padding, and disable dropout."
        )
