"""The quality measures of trials, for `breakdown` and for `calibration=quality`."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sre.data.protocol import Protocol
from sre.data.recording import Recording
from sre.errors import InputError
from sre.evaluation.recording_quality import has_audio
from sre.frontend.bandwidth import TELEPHONE_HZ
from sre.io.lists.ids import find_enrolment_rows
from sre.scores.quality_calibration import QualityCalibration, stack_quality_measures
from sre.utils.arrays import Array

MIN_SECONDS = 0.01  # for a recording without speech, whose duration has no logarithm

QualityFunction = Callable[[Iterable[Recording]], pd.DataFrame]  # like `measure_quality`


class TrialSides(NamedTuple):
    """The QUALITY_MEASURES of the models and the tests; NaN for those without audio."""

    models: pd.DataFrame
    model_indices: Array  # (trials,): rows of `models`
    tests: pd.DataFrame  # a row for each distinct test of each set
    test_indices: Array  # (trials,): rows of `tests`


def measure_trial_sides(protocol: Protocol, measure: QualityFunction) -> TrialSides:
    """Measure the recordings as they are tested.

    As in a verifier, a model has the total duration of its recordings, their SNR weighted by
    duration, and their lowest bandwidth.
    """
    trials = protocol.categorical_trials
    enrolments = protocol.enrolments
    test_indices, pairs = pd.MultiIndex.from_frame(trials[["set", "test"]]).factorize()
    tests = [protocol.get_evaluated_recording(set_name, "test", name) for set_name, name in pairs]
    enrolled = [
        protocol.get_evaluated_recording(set_name, "enrol", name)
        for set_name, name in zip(enrolments["set"], enrolments["recording"], strict=True)
    ]
    quality = measure([*tests, *enrolled])
    rows = quality.reindex([recording.key for recording in enrolled]).set_axis(enrolments.index)
    durations = rows["duration"].clip(MIN_SECONDS)
    rows = rows.assign(duration=durations, snr=rows["snr"] * durations)
    by_model = rows.groupby([enrolments["set"], enrolments["model"]])
    models = by_model.transform("sum", min_count=1)
    return TrialSides(
        models.assign(
            snr=models["snr"] / models["duration"], bandwidth=by_model["bandwidth"].transform("min")
        ),
        find_enrolment_rows(trials, enrolments),
        quality.reindex([recording.key for recording in tests]),
        test_indices,
    )


def measure_trial_qualities(protocol: Protocol, measure: QualityFunction) -> Array:
    """Return the quality measures (trials, 5) of the recordings as they are tested."""
    if not all(map(has_audio, protocol.recordings.values())):
        raise InputError(
            "calibration=quality measures the audio, and this experiment reads features, "
            "embeddings or scores. Set calibration=linear."
        )

    def to_calibration_inputs(sides: pd.DataFrame) -> Array:
        is_narrowband = sides["bandwidth"] <= TELEPHONE_HZ
        return np.column_stack([sides["duration"].clip(MIN_SECONDS), sides["snr"], is_narrowband])

    models, model_indices, tests, test_indices = measure_trial_sides(protocol, measure)
    return stack_quality_measures(
        to_calibration_inputs(models)[model_indices], to_calibration_inputs(tests)[test_indices]
    )


def fit_quality_calibration(inputs: Array, is_target: Array) -> Callable[[Array], Array]:
    """Return the map to LLRs of `inputs` (N, 6): each trial's score, then its quality measures."""
    counts = int(is_target.sum()), int((~is_target).sum())
    calibration = QualityCalibration.fit(inputs[:, 0], inputs[:, 1:], is_target, counts, 0)
    return lambda rows: calibration.compute_llrs(rows[:, 0], rows[:, 1:])
