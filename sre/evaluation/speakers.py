"""The speakers of a trial list, which the bootstrap resamples."""

from enum import StrEnum
from pathlib import Path

import numpy as np
import pandas as pd

from sre.data.protocol import merge_linked_speakers
from sre.errors import InputError, format_examples
from sre.io.lists.matching import read_speakers
from sre.utils.arrays import Array

VOXCELEB_SPEAKER_PATTERN = r"(?:^|/)(id\d{5})[/-]"


class ResamplingUnit(StrEnum):
    SPEAKERS = "speakers"
    LINKED_IDS = "groups of ids that target trials link"
    TRIALS = "single trials"


def infer_trial_speakers(
    trials: pd.DataFrame, utt2spk: Path | None
) -> tuple[tuple[Array, Array], ResamplingUnit]:
    """Return speaker codes for each trial's model and test, and the unit that a code identifies."""
    if "model" not in trials:
        if utt2spk:
            raise InputError(f"The scores have no ids to look up in {utt2spk}. Omit --utt2spk.")
        return (np.arange(len(trials)),) * 2, ResamplingUnit.TRIALS
    model_indices, model_ids = pd.factorize(trials["model"])
    test_indices, test_ids = pd.factorize(trials["test"])
    ids = pd.Series([*model_ids, *test_ids], dtype=object)
    names = read_speakers(utt2spk, ids) if utt2spk else ids.str.extract(VOXCELEB_SPEAKER_PATTERN)[0]
    unknown_tests = test_ids[names[len(model_ids) :].isna().to_numpy()]
    if utt2spk and len(unknown_tests):
        raise InputError(
            f"{utt2spk} has no speaker for {len(unknown_tests):,} tests: "
            f"{format_examples(unknown_tests)}. Add a line 'id speaker' for every test."
        )
    codes = pd.factorize(names)[0]
    codes = np.where(codes < 0, len(ids) + np.arange(len(ids)), codes)
    pairs = np.stack([codes[model_indices], codes[len(model_ids) + test_indices]])
    unit = ResamplingUnit.LINKED_IDS if len(unknown_tests) else ResamplingUnit.SPEAKERS
    return merge_linked_speakers(pairs, trials["target"].to_numpy()), unit
