"""A paper's tables in their original layout, with published and measured values."""

from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd
from pydantic import Field

from sre.report.formatting import explain_intervals
from sre.report.selection import PAIRED_METRICS
from sre.report.tables import GroupedHeading, ReportTable
from sre.utils.options import Options

PAPER_HEADINGS = {"min_dcf": "DCFmin", "act_dcf": "actDCF", "carried_dcf": "DCF", "eer": "EER %"}

Metric = Literal["min_dcf", "act_dcf", "carried_dcf", "eer"]


class PaperRow(Options):
    label: list[str]
    system: str
    norm: str = "none"
    set: dict[str, Any] = Field(default_factory=dict)  # config overrides of this row's run
    published: str = ""  # space-separated values as printed, by published set and then metric


class PaperTableLayout(Options):
    title: str
    header: list[str]
    rows: list[PaperRow] = Field(min_length=1)
    metrics: list[Metric] = ["min_dcf", "eer"]  # noqa: RUF012
    sets: Literal["all", "development", "validation"] = "all"
    published_sets: list[str] = Field(default_factory=list)
    dcf_scale: Literal[1, 100] = 100
    diagnostics: list[str] = Field(default_factory=list)  # names in training.csv; replace metrics
    intervals: bool = False
    transposed: bool = False
    notes: list[str] = Field(default_factory=list)


class Publication(Options):
    source: str
    corpus: str  # the name of the corpus config that holds the paper's data
    data: str


def build_paper_table(
    layout: PaperTableLayout,
    row_results: Sequence[pd.DataFrame],
    publication: Publication | None,
    notes: Sequence[str],
    corpus_name: str | None = None,
) -> ReportTable:
    """Return the table of `layout`.

    `row_results` holds every row's results on all sets, with a column for each of `diagnostics`.
    """
    first = row_results[0]
    sets = list(first["set"][first["role"] == layout.sets]) or list(first["set"])
    headings = layout.diagnostics or [
        PAPER_HEADINGS[m] + (" × 100" if m != "eer" and layout.dcf_scale == 100 else "")
        for m in layout.metrics
    ]
    published_header = [
        GroupedHeading(f"published, {s}", h) for s in layout.published_sets for h in headings
    ]
    groups = ["measured"] if layout.diagnostics else sets
    measured_header = [GroupedHeading(group, h) for group in groups for h in headings]
    header: list[str] = [*layout.header, *measured_header, *published_header]
    rows = []
    for row, results in zip(layout.rows, row_results, strict=True):
        by_set = results.set_index("set")
        measured = [f"{results[name].iloc[0]:.4g}" for name in layout.diagnostics] or [
            _format_metric(by_set.loc[s], m, layout) for s in sets for m in layout.metrics
        ]
        cells = [*row.label, *measured, *row.published.split()]
        rows.append([*cells, *[""] * (len(header) - len(cells))])

    corpus = first["corpus"].iloc[0]
    cost = "" if layout.diagnostics else f"; {first['cost'].iloc[0]}"
    notes = [f"Measured on {corpus_name or corpus}{cost}.", *notes, *layout.notes]
    if layout.intervals and not layout.diagnostics and {*PAIRED_METRICS} & {*layout.metrics}:
        notes += explain_intervals(first)
    if publication and layout.published_sets:
        data = ", ".join(layout.published_sets) if layout.diagnostics else publication.data
        notes.append(f"Published values: {publication.source}, on {data}.")
        if corpus != publication.corpus:
            notes[-1] += " They are from other data, so they are not comparable."
    if layout.transposed:
        header, *rows = map(list, zip(header, *rows, strict=True))
        return ReportTable(layout.title, header, rows, notes=notes)
    return ReportTable(layout.title, header, rows, len(layout.header), notes, len(published_header))


def _format_metric(results: pd.Series, metric: str, layout: PaperTableLayout) -> str:
    def format_value(column: str) -> str:
        is_raw = metric != "eer" and layout.dcf_scale == 1
        return f"{results[column]:.4f}" if is_raw else f"{100 * results[column]:.2f}"

    if pd.isna(results[metric]):  # carried_dcf without a development set
        return "n/a"
    if layout.intervals and f"{metric}_low" in results:
        interval = f"{format_value(f'{metric}_low')}–{format_value(f'{metric}_high')}"
        return f"{format_value(metric)} ({interval})"
    return format_value(metric)
