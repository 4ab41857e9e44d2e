"""Trial columns for `breakdown`, from `corpus.metadata` and from quality measures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from sre.data.protocol import Protocol
from sre.errors import InputError, build_unknown_name_error
from sre.evaluation.metric_tables import (
    ID_COLUMNS,
    MAX_BREAKDOWN_VALUES,
    MISSING_VALUE,
    format_values,
)
from sre.evaluation.recording_quality import QUALITY_MEASURES, has_audio
from sre.evaluation.trial_quality import QualityFunction, measure_trial_sides
from sre.frontend.bandwidth import TELEPHONE_HZ
from sre.utils.arrays import Array

BIN_QUANTILES = 0.25, 0.5, 0.75
UNITS = {"duration": " s", "snr": " dB"}


def add_breakdown_columns(
    protocol: Protocol, names: Sequence[str] | None, measure: QualityFunction
) -> Protocol:
    """Return `protocol` with a trial column for each of `names`.

    A name is looked up in the trial list, then in the quality measures if there is audio, and then
    in the metadata. None selects the metadata columns with few distinct values.
    """
    trials = protocol.trials
    metadata = pd.DataFrame() if protocol.metadata is None else protocol.metadata
    columns: dict[str, Array] = {}
    quality_columns: dict[str, Array] = {}
    for name in list(metadata) if names is None else names:
        if name in ID_COLUMNS or (name in trials and _has_values(trials[name])):
            continue
        if names and name in QUALITY_MEASURES and any(map(has_audio, protocol.recordings.values())):
            quality_columns = quality_columns or _build_quality_columns(protocol, measure)
            columns[name] = quality_columns[name]
        elif name in metadata:
            codes, tests = pd.factorize(trials["test"])
            values = format_values(metadata[name].reindex(list(tests)))
            if values.nunique() > MAX_BREAKDOWN_VALUES and names:
                values = _bin_if_numeric(values, UNITS.get(name, ""))
            if names or 1 < values.nunique() <= MAX_BREAKDOWN_VALUES:
                columns[name] = values.to_numpy(object)[codes]
        elif name in QUALITY_MEASURES:
            raise InputError(
                f"The breakdown by {name} needs audio, and this experiment reads none. Give "
                f"corpus.metadata a table with the column {name}, or remove {name}."
            )
        elif name not in trials:
            choices = [column for column in (*trials, *metadata) if column not in ID_COLUMNS]
            choices = list(dict.fromkeys(choices + QUALITY_MEASURES))
            raise build_unknown_name_error("column to break down by", name, choices)
    return replace(protocol, trials=trials.assign(**columns)) if columns else protocol


def list_groupable_attributes(metadata: pd.DataFrame) -> list[str]:
    """Return the columns that are numeric or have few distinct values, unless they are constant."""
    return [
        name
        for name, column in metadata.items()
        if 1 < _bin_if_numeric(format_values(column), "").nunique() <= MAX_BREAKDOWN_VALUES
    ]


def bin_values(values: pd.Series, unit: str) -> pd.Series:
    """Return the range of each value's quartile, such as `2 to 4.5 s`. Ties share a quartile."""
    values = values.where(np.isfinite(values)).reset_index(drop=True)
    edges = values.quantile(BIN_QUANTILES, interpolation="lower")
    bins = pd.Series(np.searchsorted(edges, values)).where(values.notna())
    labels = {
        index: f"{low:g}{unit}" if low == high else f"{low:g} to {high:g}{unit}"
        for index, low, high in values.groupby(bins).agg(["min", "max"]).itertuples()
    }
    return bins.map(labels).astype(object).fillna(MISSING_VALUE)


def _has_values(column: pd.Series) -> bool:
    return bool((format_values(column.drop_duplicates()) != MISSING_VALUE).any())


def _bin_if_numeric(values: pd.Series, unit: str) -> pd.Series:
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    is_numeric = (numbers.notna() | (values == MISSING_VALUE)).all()
    return bin_values(numbers, unit) if is_numeric else values


def _build_quality_columns(protocol: Protocol, measure: QualityFunction) -> dict[str, Array]:
    """`duration` and `snr` are the test's. A trial is narrowband if any of its recordings is."""
    models, model_indices, tests, test_indices = measure_trial_sides(protocol, measure)
    columns = {
        name: bin_values(tests[name], unit).to_numpy(object)[test_indices]
        for name, unit in UNITS.items()
    }
    hertz = np.minimum(
        models["bandwidth"].to_numpy()[model_indices], tests["bandwidth"].to_numpy()[test_indices]
    )
    bands = {"narrowband": hertz <= TELEPHONE_HZ, "wideband": hertz > TELEPHONE_HZ}
    labels = np.select(list(bands.values()), list(bands), MISSING_VALUE)
    return columns | {"bandwidth": labels.astype(object)}
