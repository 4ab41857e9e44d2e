"""Assignment of trials and training recordings to the wide band or the telephone band."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from sre.data.protocol import Protocol
from sre.data.recording import Recording
from sre.data.validation import select_used_enrolments
from sre.errors import InputError, format_examples
from sre.frontend.base import Extractor
from sre.frontend.embedding_files import EmbeddingFiles
from sre.io.lists.ids import find_enrolment_rows
from sre.utils.arrays import Array

MIN_WIDEBAND_FRACTION = 0.1  # of each training list, to train a wideband system


class BandPartition(NamedTuple):
    """A front end with the trials that it scores and the recordings that train it."""

    front_end: Extractor | EmbeddingFiles
    protocol: Protocol
    is_telephone: bool = False  # whether the front end is a wideband system's telephone variant
    is_secondary: bool = False  # whether the wideband variant is planned too


def assign_bands(
    wide: Extractor,
    telephone: Extractor | None,
    band: str,
    protocol: Protocol,
    *,
    accepts_narrowband: bool,
    trains_both: bool,
    is_pretrained: bool,
) -> tuple[list[BandPartition], list[str]]:
    """Return one or two bands that partition the trials, and notes for the report.

    With `accepts_narrowband`, the wideband system scores narrowband trials too. With `trains_both`,
    the telephone variant is planned even if it has no trial, so that an export includes it.
    If the system `is_pretrained`, both always are.
    """
    if wide.needs_audio and any(r.source.kind == "features" for r in protocol.recordings.values()):
        raise InputError("A network reads audio, and this corpus has features. Give it a wav.scp.")
    narrowband = protocol.select_below_bandwidth(wide.high_hz)
    # band=wide upsamples any audio that the telephone front end would accept.
    accepts_telephone = band == "telephone" or wide.sample_rate > 8000
    narrowest = telephone if telephone and accepts_telephone else wide
    for recording in narrowband:
        label = f"Recording {recording.name}: {recording.source.paths[0]}"
        narrowest.check_rate(recording.metadata.rate, label)
    notes = []
    if narrowband:
        notes.append(
            f"{len(narrowband):,} of {len(protocol.recordings):,} recordings are too narrow for a "
            f"band up to {wide.high_hz:,.0f} Hz: {format_examples(r.name for r in narrowband)}."
        )
    if not (telephone and accepts_telephone) or band == "wide":
        return [BandPartition(wide, protocol)], notes
    wideband = None if band == "telephone" else _remove_narrowband_training(protocol, narrowband)
    if wideband and accepts_narrowband:
        return [BandPartition(wide, wideband)], notes
    is_narrow = _mask_narrowband_trials(protocol, wide.high_hz)
    if not wideband or (is_narrow.all() and not is_pretrained):
        notes.append("The front end keeps to the telephone band.")
        return [BandPartition(telephone, protocol, is_telephone=True)], notes
    partitions = [BandPartition(wide, _select_trials(wideband, ~is_narrow))]
    if is_narrow.any() or trains_both or is_pretrained:
        partitions.append(BandPartition(telephone, _select_trials(protocol, is_narrow), True, True))
    if is_narrow.all():
        notes.append("The front end keeps to the telephone band.")
    elif is_narrow.any():
        notes.append(
            f"{is_narrow.sum():,} of {len(is_narrow):,} trials have a narrowband side and are "
            "scored in the telephone band. The bands' score scales differ, so the pooled EER and "
            "minDCF are computed from LLRs that are calibrated per band, if both have "
            "development trials."
        )
    return partitions, notes


def _select_trials(protocol: Protocol, mask: Array) -> Protocol:
    if mask.all():
        return protocol
    trials = protocol.trials[mask]
    enrolments = select_used_enrolments(protocol.enrolments, trials)
    return replace(protocol, trials=trials, enrolments=enrolments)


def _remove_narrowband_training(protocol: Protocol, narrowband: list[Recording]) -> Protocol | None:
    """Remove `narrowband` from the training lists; None if too little of any list remains."""
    if not narrowband:
        return protocol
    lists = protocol.lists.copy()
    lists.loc[[recording.name for recording in narrowband]] = False
    fractions = (lists.sum() / protocol.lists.sum()).drop("adaptation")
    if (fractions <= MIN_WIDEBAND_FRACTION).any():
        return None
    return replace(protocol, lists=lists, has_unlabelled=bool(lists["adaptation"].any()))


def _mask_narrowband_trials(protocol: Protocol, high_hz: float) -> Array:
    """Return which trials have a recording with a bandwidth below `high_hz`, as it is tested."""

    def mask_rows(table: pd.DataFrame, side: str, column: str) -> pd.Series:
        mask = pd.Series(False, table.index)
        for set_name in protocol.sets:
            recordings = protocol.degraded_recordings.get((set_name, side), protocol.recordings)
            if names := [r.name for r in recordings.values() if r.metadata.bandwidth_hz < high_hz]:
                mask |= (table["set"] == set_name) & table[column].isin(names)
        return mask

    enrolments = protocol.enrolments
    mask = mask_rows(protocol.trials, "test", "test").to_numpy()
    if (is_narrow := mask_rows(enrolments, "enrol", "recording")).any():
        by_model = is_narrow.groupby([enrolments["set"], enrolments["model"]]).transform("any")
        mask = mask | by_model.to_numpy()[find_enrolment_rows(protocol.trials, enrolments)]
    return mask
