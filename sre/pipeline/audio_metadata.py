"""The content hash, sample rate and bandwidth of each recording.

A recording is decoded once. Its metadata are cached until its files change, which the ctime shows
even if size and mtime are preserved.
"""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from sre.cache.keys import compute_cache_key
from sre.cache.step import acquire_lock
from sre.data.recording import (
    AudioMetadata,
    get_source_signature,
    hash_audio,
    hash_features,
    list_source_files,
)
from sre.errors import CombinedError, InputError, format_error, format_examples
from sre.frontend.bandwidth import detect_bandwidth
from sre.io.audio.reader import read_audio
from sre.io.audio.source import Source
from sre.io.checksums import get_file_signature
from sre.io.kaldi_archive import read_features
from sre.utils import atomic_files
from sre.utils.arrays import Array, Mapper, iter_slices
from sre.utils.logging import map_with_progress

BATCH_SIZE = 8  # recordings
SILENT_PEAK = 1e-4  # of full scale
CACHE_LINE_PATTERN = re.compile(
    r"^(\w{20}) (\d+\.\d+) (\w{20}) (\S+) (\S+) (True|False)$", re.MULTILINE
)

AudioCallback = Callable[[tuple[Array, int], AudioMetadata], Any]  # takes (samples, rate) first


class AudioConsumer(Protocol):
    """Further work on the audio that `scan_recordings` decodes."""

    def create_callback(self) -> AudioCallback:
        """Return the function that a worker calls for each recording."""

    def add_results(self, results: Sequence[Any]) -> None:
        """Receive the callback's results for a batch of recordings."""


def scan_recordings(
    sources: Mapping[str, Source],
    cache_directory: Path,
    mapper: Mapper,
    min_cache_time: float,
    consumer: AudioConsumer | None = None,
) -> tuple[dict[str, AudioMetadata], dict[str, str]]:
    """Return, by name, each source's metadata and the file signature taken before reading it.

    Metadata that were cached before `min_cache_time` are ignored.
    """
    start_time = time.time()
    path = cache_directory / "contents" / f"{compute_cache_key(compute_audio_metadata)}.txt"
    signatures = {name: get_source_signature(source) for name, source in sources.items()}
    names = {signature: name for name, signature in signatures.items()}
    cached = _read_metadata_cache(path, min_cache_time)
    if names.keys() - cached.keys():
        # Runs on one corpus have the same first signature and share the work; others do not wait.
        with acquire_lock(cache_directory, f"contents-{min(names)}", "reading the audio"):
            cached = _read_metadata_cache(path, min_cache_time)
            items = [(name, sources[name]) for key, name in names.items() if key not in cached]
            batches = [items[span] for span in iter_slices(len(items), BATCH_SIZE)]
            read_batch = partial(_read_batch, consumer.create_callback() if consumer else None)
            errors = []
            for result in map_with_progress(mapper, read_batch, batches, "reading"):
                errors += result.errors
                if consumer:
                    consumer.add_results(result.callback_results)
                stable_entries = {}
                for name, metadata in result.metadata.items():
                    cached[signatures[name]] = metadata
                    if _has_stable_signature(sources[name], start_time):
                        stable_entries[signatures[name]] = metadata
                with acquire_lock(cache_directory, "contents", "reading the audio"):
                    _append_metadata_cache(path, stable_entries)
            if errors:
                raise CombinedError(errors)
    return {name: cached[signature] for name, signature in signatures.items()}, signatures


def compute_audio_metadata(samples: Array, rate: int) -> AudioMetadata:
    is_silent = bool(np.ptp(samples) < SILENT_PEAK)
    bandwidth_hz = detect_bandwidth(samples, rate)
    return AudioMetadata(hash_audio(samples, rate), rate, bandwidth_hz, is_silent)


def require_files(sources: Iterable[Source], corpus_name: str) -> None:
    """Raise an InputError that lists the missing files of `sources`."""
    paths = dict.fromkeys(path for source in sources for path in list_source_files(source))
    if missing := [path for path in paths if not Path(path).exists()]:
        raise InputError(
            f"Corpus {corpus_name}: {len(paths) - len(missing):,} of {len(paths):,} files found. "
            f"Missing: {format_examples(missing, 20)}. Check its paths, or remove these from its "
            f"lists."
        )


def _has_stable_signature(source: Source, signature_time: float) -> bool:
    """A second write within one tick of the file system's clock would not change the signature."""
    return all(get_file_signature(Path(path), signature_time) for path in list_source_files(source))


class _BatchResult(NamedTuple):
    metadata: dict[str, AudioMetadata]  # of the readable sources, by name
    callback_results: list[Any]
    errors: list[str]  # of the other sources


def _read_batch(
    callback: AudioCallback | None, batch: Sequence[tuple[str, Source]]
) -> _BatchResult:
    result = _BatchResult({}, [], [])
    for name, source in batch:
        try:
            if source.kind == "features":
                key = hash_features(read_features(source))
                result.metadata[name] = AudioMetadata(key, np.inf, np.inf, False)
            else:
                audio = read_audio(source)
                result.metadata[name] = metadata = compute_audio_metadata(*audio)
                if callback:
                    result.callback_results.append(callback(audio, metadata))
        except InputError as error:
            message = format_error(error, channel_option="corpus.channel=")
            result.errors.append(f"Recording {name}: {message}")
    return result


def _read_metadata_cache(path: Path, min_cache_time: float) -> dict[str, AudioMetadata]:
    lines = CACHE_LINE_PATTERN.findall(path.read_text("latin-1")) if path.exists() else []
    return {
        signature: AudioMetadata(key, float(rate), float(bandwidth_hz), is_silent == "True")
        for signature, write_time, key, rate, bandwidth_hz, is_silent in lines
        if float(write_time) >= min_cache_time
    }


def _append_metadata_cache(path: Path, entries: Mapping[str, AudioMetadata]) -> None:
    """The file is append-only, so a killed process can corrupt only the last line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        f"\n{key} {time.time()} {' '.join(map(str, metadata))}" for key, metadata in entries.items()
    )
    atomic_files.append_text(path, "".join(lines))
