"""Quality calibration of an exported system, on cropped and noisy copies of development trials.

The experiment's calibration is valid for audio like the development set's. A verifier also
receives very short and noisy recordings, and trials whose sides have a similar background.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from operator import attrgetter
from typing import Any

import numpy as np

from sre.augmentation.condition import Condition
from sre.augmentation.crop import crop_circularly, find_speech_indices
from sre.augmentation.noise import add_noise
from sre.augmentation.sound_events import draw_log_uniform, generate_sound_events
from sre.augmentation.transforms import Degradation
from sre.errors import InputError
from sre.frontend.bandwidth import TELEPHONE_HZ
from sre.frontend.base import Extractor
from sre.inference.decisions import EnrolledSpeakers
from sre.inference.development_sample import Clip, DevelopmentSample
from sre.inference.quality import QualityThresholds, RecordingQuality
from sre.inference.shared_background import fit_background_weights, has_signatures
from sre.inference.trained_system import RecordingFeatures, TrainedSystem
from sre.inference.trials import TrialIndices, TrialSubset, batch_trials
from sre.scores.metrics import Cost
from sre.scores.quality_calibration import QualityCalibration
from sre.utils.arrays import Array, Mapper
from sre.utils.logging import log, map_with_progress

MAX_NONTARGETS_PER_TARGET = 5  # among the trials of the copies
BATCH_SIZE = 8  # models or tests, each with all its copies

_NOISE: dict[str, Any] = {"snr": (10, 35), "noise": "coloured"}
_LINE: dict[str, Any] = {"band": ((0, 350), (3400, 3900))}
# The first copy is made of all of a model's recordings, and the others of its first recording.
CALIBRATION_COPIES = (
    Condition(seconds=120),
    Condition(seconds=(0.15, 0.35)),  # normalised scores drift fastest here
    Condition(seconds=(0.3, 1.5)),
    Condition(seconds=(0.8, 6)),
    Condition(seconds=(4, 40)),
    Condition(seconds=(0.2, 4), **_NOISE),
    Condition(seconds=(4, 20), **_NOISE),
    Condition(seconds=(8, 60), **_NOISE),
)
# Further copies for a system whose wideband extractor accepts narrowband audio.
NARROWBAND_COPIES = Condition(seconds=(1, 6), **_LINE), Condition(seconds=(6, 30), **_LINE)

# The impostor trials that share a background: each group of recordings gets several sound sources.
MIN_BACKGROUND_TARGETS = 100  # development trials, to bound the rate of declined clean targets
BACKGROUND_GROUP_COUNT = 40
BACKGROUND_GROUP_SIZE = 2  # models, and as many tests
SOURCES_PER_GROUP = 4
BACKGROUND_CLIP_SECONDS = 4
BACKGROUND_SNR_DB = 5, 25
BACKGROUND_TRIAL_SECONDS = 4, 40


def recalibrate(
    trained: TrainedSystem, sample: DevelopmentSample, cost: Cost, mapper: Mapper
) -> TrainedSystem:
    """Return `trained` with a calibration and quality thresholds that are fitted on `sample`."""
    if not trained.telephone:
        return _recalibrate_band(trained, sample, cost, mapper, is_wideband_only=False)
    telephone = recalibrate(trained.telephone, sample, cost, mapper)
    wideband = replace(trained, telephone=None)
    try:
        wideband = _recalibrate_band(wideband, sample, cost, mapper, is_wideband_only=True)
    except InputError:
        log.warning(
            "Too few development trials are wideband, so the model's wideband trials are not "
            "calibrated. Add such trials, or use the model only for narrowband audio."
        )
    return replace(wideband, telephone=telephone)


def _recalibrate_band(
    trained: TrainedSystem,
    sample: DevelopmentSample,
    cost: Cost,
    mapper: Mapper,
    is_wideband_only: bool,
) -> TrainedSystem:
    copy_count = len(_list_conditions(trained))
    trials, is_target = _expand_trials(sample.trials, copy_count)
    model_batches = list(batched(range(len(sample.models)), BATCH_SIZE))
    enrol_batch = partial(_enrol_batch, trained, sample)
    parts = map_with_progress(mapper, enrol_batch, model_batches, "calibration: models")
    speakers = EnrolledSpeakers.join(list(parts))

    test_batches = list(batched(range(len(sample.tests)), BATCH_SIZE))
    subsets = list(batch_trials(trials, [copy_count * len(rows) for rows in test_batches]))
    tasks = list(zip(test_batches, subsets, strict=True))
    fits_background = (
        has_signatures(trained) and sample.trials[:, 2].sum() >= MIN_BACKGROUND_TARGETS
    )
    score_batch = partial(_score_batch, trained, sample, speakers, is_target & fits_background)
    results = map_with_progress(mapper, score_batch, tasks, "calibration: tests")
    scores = np.empty(len(is_target))
    test_qualities = []
    target_inputs: dict[int, Array] = {}
    for subset, (batch_scores, batch_qualities, inputs) in zip(subsets, results, strict=True):
        scores[subset.positions] = batch_scores
        test_qualities += batch_qualities
        target_inputs |= inputs

    originals = [test for test in test_qualities[::copy_count] if test.speech_seconds]
    qualities = speakers.build_quality_matrix(test_qualities, trials)
    has_speech = ~np.isnan(scores)
    if is_wideband_only:
        originals = [test for test in originals if not test.is_band_limited]
        has_speech &= qualities[:, 4] == 0
    if not originals or len(set(is_target[has_speech])) < 2:
        raise InputError("Too few development trials hold speech.")
    counts = int(sample.trials[:, 2].sum()), int((sample.trials[:, 2] == 0).sum())
    calibration = QualityCalibration.fit(
        scores[has_speech],
        qualities[has_speech],
        is_target[has_speech],
        counts,
        cost.bayes_threshold,
    )
    thresholds = QualityThresholds.fit(originals, test_qualities)
    if copy_count > len(CALIBRATION_COPIES):
        thresholds = replace(thresholds, accepts_narrowband=True)
    trained = replace(trained, calibration=calibration, quality_thresholds=thresholds)
    rows = np.array([row for row in target_inputs if has_speech[row]], int)
    if not len(rows):
        return trained
    rows = rows[scores[rows] >= calibration.compute_thresholds(qualities[rows])]
    is_clean_copy = np.array([condition.snr is None for condition in _list_conditions(trained)])
    is_clean = is_clean_copy[np.array(trials)[:, rows] % copy_count].all(axis=0)
    score_group = partial(_score_background_group, trained, sample)
    groups = list(range(BACKGROUND_GROUP_COUNT))
    impostors = map_with_progress(mapper, score_group, groups, "calibration: backgrounds")
    weights = fit_background_weights(
        list(chain.from_iterable(impostors)),
        [target_inputs[row] for row in rows],
        is_clean.tolist(),
    )
    return replace(trained, quality_thresholds=replace(thresholds, background_weights=weights))


def _list_conditions(trained: TrainedSystem) -> tuple[Condition, ...]:
    high_hz = max(subsystem.extractor.high_hz for subsystem in trained.subsystems.values())
    mixes_bands = trained.min_bandwidth_hz <= TELEPHONE_HZ < high_hz
    return CALIBRATION_COPIES + (NARROWBAND_COPIES if mixes_bands else ())


def _expand_trials(trials: Array, copy_count: int) -> tuple[TrialIndices, Array]:
    """Pair all V copies of each trial's model and test. Copy v of index i has index i V + v."""
    model_copies, test_copies = np.indices((copy_count, copy_count)).reshape(2, -1)
    models = (copy_count * trials[:, :1] + model_copies).ravel()
    tests = (copy_count * trials[:, 1:2] + test_copies).ravel()
    is_target = np.repeat(trials[:, 2] == 1, copy_count**2)
    fraction = MAX_NONTARGETS_PER_TARGET * is_target.sum() / max((~is_target).sum(), 1)
    mask = is_target | (np.random.default_rng(0).random(len(models)) < fraction)
    return (models[mask], tests[mask]), is_target[mask]


def _enrol_batch(
    trained: TrainedSystem, sample: DevelopmentSample, rows: Sequence[int]
) -> EnrolledSpeakers:
    speakers = [
        copy for row in rows for copy in _augment_clips(trained, sample.models[row], True, row)
    ]
    sexes = [sample.sexes[row] for row in rows for _ in _list_conditions(trained)]
    return EnrolledSpeakers.enrol(trained, speakers, sexes)


def _score_batch(
    trained: TrainedSystem,
    sample: DevelopmentSample,
    speakers: EnrolledSpeakers,
    trial_mask: Array,
    task: tuple[Sequence[int], TrialSubset],
) -> tuple[Array, list[RecordingQuality], dict[int, Array]]:
    """Return the scores, the tests' qualities, and the background inputs of `trial_mask`."""
    rows, subset = task
    tests = [
        copy for row in rows for [copy] in _augment_clips(trained, [sample.tests[row]], False, row)
    ]
    scores = speakers.score(trained, tests, subset.trials)
    pairs = speakers.iter_background_inputs(
        trained, tests, subset.trials, scores, trial_mask[subset.positions]
    )
    inputs = {subset.positions[index]: values for index, values in pairs}
    return scores, [test.quality for test in tests], inputs


def _score_background_group(
    trained: TrainedSystem, sample: DevelopmentSample, seed: int
) -> list[Array]:
    """Return the background inputs of the non-target trials that a shared sound makes positive."""
    rng = np.random.default_rng(seed)
    model_rows, test_rows, trials = _select_nontarget_group(sample.trials, rng)
    extractor = _get_widest_extractor(trained)
    rate = extractor.waveform_rate
    sides = [
        [extractor.resample(*clip.read()) for clip in clips]
        for clips in (
            [sample.models[row][0] for row in model_rows],
            [sample.tests[row] for row in test_rows],
        )
    ]
    extract = partial(trained.extract_features, rate=rate, for_enrolment=False, for_decisions=False)
    enrolments: list[RecordingFeatures] = []
    tests: list[RecordingFeatures] = []
    for source in range(seed * SOURCES_PER_GROUP, (seed + 1) * SOURCES_PER_GROUP):
        snr_db = rng.uniform(*BACKGROUND_SNR_DB)
        for features, side in zip((enrolments, tests), sides, strict=True):
            features += map(extract, _add_sound_events(side, rate, source, snr_db, rng))
    sources = np.arange(SOURCES_PER_GROUP)[:, None]
    trials = (
        (sources * len(model_rows) + trials[0]).ravel(),
        (sources * len(test_rows) + trials[1]).ravel(),
    )
    sexes = [sample.sexes[row] for row in model_rows] * SOURCES_PER_GROUP
    speakers = EnrolledSpeakers.enrol(trained, [[item] for item in enrolments], sexes)
    decisions = speakers.decide(trained, tests, trials)
    scores, llrs = np.array([(decision.score, decision.llr) for decision in decisions]).T
    pairs = speakers.iter_background_inputs(trained, tests, trials, scores, llrs > 0)
    return [inputs for _, inputs in pairs]


def _select_nontarget_group(
    trials: Array, rng: np.random.Generator
) -> tuple[Array, Array, TrialIndices]:
    """Return a few model rows and test rows, and their non-target trials as indices into those."""
    models, tests = rng.permutation(trials[trials[:, 2] == 0, :2]).T
    model_rows = np.unique(models[tests == tests[0]][:BACKGROUND_GROUP_SIZE])
    test_rows = np.unique(tests[models == models[0]][:BACKGROUND_GROUP_SIZE])
    mask = np.isin(models, model_rows) & np.isin(tests, test_rows)
    indices = model_rows.searchsorted(models[mask]), test_rows.searchsorted(tests[mask])
    return model_rows, test_rows, indices


def _add_sound_events(
    recordings: Sequence[Array], rate: int, source: int, snr_db: float, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield a crop of each recording, mixed with one new clip of the sound source `source`."""
    clip = generate_sound_events(BACKGROUND_CLIP_SECONDS * rate, rate, source, rng)
    for samples in recordings:
        length = min(len(samples), round(draw_log_uniform(*BACKGROUND_TRIAL_SECONDS, rng) * rate))
        speech = crop_circularly(samples, length, rng)
        yield add_noise(speech, crop_circularly(clip, length, rng), speech.std(), snr_db)


def _get_widest_extractor(trained: TrainedSystem) -> Extractor:
    extractors = (subsystem.extractor for subsystem in trained.subsystems.values())
    return max(extractors, key=attrgetter("waveform_rate"))


def _augment_clips(
    trained: TrainedSystem, clips: Sequence[Clip], for_enrolment: bool, seed: int
) -> list[list[RecordingFeatures]]:
    """Return each copy's recordings: all `clips` for the first, the first clip for the others."""
    extractor = _get_widest_extractor(trained)
    rate = extractor.waveform_rate
    audio = [extractor.resample(*clip.read()) for clip in clips]
    originals = [(samples, rate, find_speech_indices(samples, rate)) for samples in audio]
    rng = np.random.default_rng([for_enrolment, seed])
    extract = partial(trained.extract_features, for_enrolment=for_enrolment, for_decisions=False)
    copies = []
    for index, condition in enumerate(_list_conditions(trained)):
        degradation = Degradation(condition=condition, random_start=True)
        sources = originals[:1] if index else originals
        copies.append([extract(degradation.apply_to_speech(*item, rng), rate) for item in sources])
    return copies
