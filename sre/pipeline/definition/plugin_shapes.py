"""Validation of the shapes that plug-ins return, on generated input, before any stage runs."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from sre.errors import InputError
from sre.frontend.base import FrontEnd
from sre.frontend.embedding import EmbeddingExtractor, build_shape_error
from sre.models.devices import Device
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.plugins import is_plugin
from sre.scores.norms import CohortInfo, Norm
from sre.utils.logging import log

PROBE_SECONDS = 4
PROBE_TRIAL_COUNT = 7
PROBE_COHORT_SIZE = 200


def check_plugin_shapes(experiment: ExperimentConfig) -> None:
    """Raise InputError if a plug-in extractor, front end or norm returns an unexpected shape."""
    device = Device(experiment.settings.device)
    for spec in experiment.trainable_systems.values():
        front_end = spec.front_end
        if is_plugin(type(front_end)) and isinstance(front_end, EmbeddingExtractor):
            _check_extractor(spec.load_extractor(device), type(front_end))
        elif is_plugin(type(front_end)) and isinstance(front_end, FrontEnd):
            _check_front_end(front_end)
    for norm in experiment.norms.values():
        if is_plugin(type(norm)):
            # A norm may require the real cohort, so its failure on generated scores is no error.
            with suppress(_ProbeError):
                _check_norm(norm, experiment.settings.cohort.top)


class _ProbeError(Exception):
    """A plug-in raised an exception on generated input."""


def _check_extractor(extractor: object, cls: type[EmbeddingExtractor]) -> None:
    if not isinstance(extractor, cls):
        raise InputError(f"{cls.__name__}.load overrides a method that sre calls. Rename it.")
    for name, value in extractor:
        if isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113
            log.warning(
                f"{cls.__name__}.{name} names the file {value}, whose changes are not detected. "
                f"Declare it as `{name}: Path`, so that it is part of the cache key and the export."
            )
    extractor.get_loaded_instance()


def _check_front_end(front_end: FrontEnd) -> None:
    sample_count = PROBE_SECONDS * front_end.sample_rate
    samples = np.random.default_rng(0).normal(0, 0.1, sample_count).astype(np.float32)
    try:
        frames = front_end.frames(samples)
    except NotImplementedError:
        if type(front_end).compute_frames_and_powers is not FrontEnd.compute_frames_and_powers:
            return
        raise InputError(
            f"{type(front_end).__name__} does not define frames. "
            "Expected: def frames(self, samples)."
        ) from None
    expected_count = sample_count // front_end.shift
    if np.ndim(frames) != 2 or abs(len(frames) - expected_count) > expected_count / 4:
        expected = (
            f"(T, F) with a row every shift_ms={front_end.shift_ms:g}, so T is about "
            f"{expected_count} for {PROBE_SECONDS} s"
        )
        raise build_shape_error(front_end.frames, frames, expected)


def _check_norm(norm: Norm, top: int) -> None:
    count = PROBE_TRIAL_COUNT
    scores = np.random.default_rng(0).normal(size=(PROBE_COHORT_SIZE, PROBE_COHORT_SIZE))
    cohort = CohortInfo(np.arange(PROBE_COHORT_SIZE) // 2, scores, top)
    statistics = []
    for block, method in (("z", norm.of_models), ("t", norm.of_tests)):
        values = np.empty((count, 0))
        if block in norm.blocks:
            values = _call_probe(method, scores[:count].copy(), cohort)
        if np.shape(values)[:1] != (count,):
            raise build_shape_error(method, values, f"({count}, K) for {count} rows of scores")
        statistics.append(values)
    normalised = _call_probe(norm.apply, scores[0, :count].copy(), *statistics)
    if np.shape(normalised) != (count,):
        raise build_shape_error(norm.apply, normalised, f"({count},), the shape of scores")


def _call_probe(method: Any, *arguments: object) -> Any:
    try:
        return method(*arguments)
    except Exception as error:
        raise _ProbeError from error
