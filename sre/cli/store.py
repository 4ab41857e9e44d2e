"""The `sre store` command."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from rich.filesize import decimal

from sre.cache.garbage_collection import CachedOutput, collect_garbage, list_cached_outputs
from sre.errors import format_examples
from sre.experiment.storage.cache_references import find_cache_references
from sre.report.tables import ReportTable


def main(arguments: Namespace) -> None:
    exp = arguments.exp
    if arguments.clean:
        removed_bytes = collect_garbage(exp, find_cache_references)
        print(f"Removed {decimal(removed_bytes)} of unreferenced outputs from the stage cache.")
        return
    outputs = list_cached_outputs(exp, find_cache_references)
    rows: list[list[str]] = []
    for experiment in sorted({path for output in outputs for path in output.experiments}):
        used = [output for output in outputs if experiment in output.experiments]
        rows += _build_stage_rows(str(experiment.relative_to(exp)), used)
    rows += _build_stage_rows(
        "(no experiment)", [output for output in outputs if not output.experiments]
    )
    size = sum(output.size for output in outputs)
    unused = sum(output.unused_size for output in outputs)
    note = f"Total: {decimal(size)}. --clean removes {decimal(unused)} of unreferenced outputs."
    header = ["experiment", "stage", "outputs", "size", "shared size"]
    ReportTable(f"Stage cache {exp / 'store'}", header, rows, 3, [note]).show()


def _build_stage_rows(name: str, outputs: list[CachedOutput]) -> Iterator[list[str]]:
    """Yield one row for each stage. Only the first shows `name`."""
    for stage, group in groupby(outputs, attrgetter("stage")):
        stage_outputs = list(group)
        shared = sum(output.size for output in stage_outputs if len(output.experiments) > 1)
        sizes = (
            decimal(sum(output.size for output in stage_outputs)),
            decimal(shared) if shared else "",
        )
        yield [
            name,
            str(stage),
            format_examples((output.label for output in stage_outputs), 1),
            *sizes,
        ]
        name = ""
