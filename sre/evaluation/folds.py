"""The split of trials for fitting and applying thresholds, calibration and fusion."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sre.data.protocol import Protocol
from sre.errors import InputError
from sre.scores.calibration import LinearCalibration, split_speaker_folds
from sre.utils.arrays import Array
from sre.utils.logging import log

MIN_TELEPHONE_TRIALS = 10  # of each class; with fewer, the band uses the pooled fit


class FoldFits[Transform](NamedTuple):
    outputs: Array  # of every trial, from the fit of its fold and band
    wideband: Transform  # the fit for new trials
    telephone: Transform  # the fit for new narrowband trials


class CalibrationFolds:
    """Fits on the `usable` trials of the development set, or else cross-validates over speakers."""

    def __init__(
        self, protocol: Protocol, usable: Array, telephone_mask: Array | None = None
    ) -> None:
        """`telephone_mask` marks the trials that a system scores in its telephone variant."""
        trials = protocol.categorical_trials
        self.is_target = trials["target"].to_numpy()
        self.training_mask = usable
        self.folds: list[tuple[Array, Array]] = []  # (training, held-out) masks
        if protocol.development:
            self.training_mask = usable & (trials["set"] == protocol.development).to_numpy()
            self.source_description = (
                f"{protocol.development}, whose own actual costs are thus optimistic"
            )
        else:
            self.folds = split_speaker_folds(*protocol.trial_speakers, self.is_target, usable)
            self.source_description = (
                "cross-validation over speakers, as there is no development set"
                if self.folds
                else "the trials themselves, as the speakers are too few to cross-validate"
            )
        if len(set(self.is_target[self.training_mask])) < 2:
            raise InputError(
                "No target trial, or no non-target trial, of the development data has speech on "
                "both sides. Check the audio's level and channel, and features.detector."
            )
        # Each band has its own score scale.
        self.telephone_mask = mask = telephone_mask
        self.bands: list[tuple[Array, CalibrationFolds]] = []
        if mask is not None and not mask.all():
            for band_mask, min_count in ((mask, MIN_TELEPHONE_TRIALS), (~mask, 1)):
                is_target = self.is_target[self.training_mask & band_mask]
                if np.bincount(is_target, minlength=2).min() >= min_count:
                    band_folds = CalibrationFolds(protocol, usable & band_mask)
                    self.bands.append((band_mask, band_folds))

    def fit_and_apply[Transform: Callable[[Array], Array]](
        self, fit: Callable[[Array, Array], Transform], inputs: Array
    ) -> FoldFits[Transform]:
        """Fit on the training trials of each fold and band, and apply the fits to all trials.

        `fit` takes (inputs, is_target). `inputs` is (trials,) or (trials, systems).
        """
        transform = fit(inputs[self.training_mask], self.is_target[self.training_mask])
        outputs = np.array(transform(inputs))
        transforms = [transform]
        for training, held_out in self.folds:
            transforms.append(fit(inputs[training], self.is_target[training]))
            outputs[held_out] = transforms[-1](inputs[held_out])
        if any(isinstance(t, LinearCalibration) and t.reverses_ranking for t in transforms):
            log.warning(
                "A system's calibration has a negative weight, so its LLRs reverse the ranking of "
                "its scores: targets score lower than non-targets on the calibration trials."
            )
        wideband = telephone = transform
        for band_mask, band_folds in self.bands:
            band_outputs, band_transform, _ = band_folds.fit_and_apply(fit, inputs)
            if band_mask is self.telephone_mask:
                telephone = band_transform
            else:
                wideband = band_transform
            outputs[band_mask] = band_outputs[band_mask]
        return FoldFits(outputs, wideband, telephone)
