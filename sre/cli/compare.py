"""sre compare"""

import json
from argparse import Namespace

from sre.cli.arguments import READER_OPTIONS, parse_named_paths
from sre.experiment.compare import compare
from sre.report.commands.compare import Comparison


def main(arguments: Namespace) -> Comparison:
    options = ("key", "by", "utt2spk", "out", "baseline", "corpus", *READER_OPTIONS)
    comparison = compare(
        *parse_named_paths(arguments.sources),
        costs=arguments.cost or (),
        curves=arguments.curve or (),
        resamples=arguments.resamples,
        **{name: getattr(arguments, name) for name in options},
    )
    if arguments.json:
        print(json.dumps(comparison.to_json_dict(), indent=2))
        return comparison
    _show_comparison(comparison, with_breakdown=bool(arguments.by))
    if arguments.out:
        print(f"\nReport: {arguments.out / 'report.html'}")
    return comparison


def _show_comparison(comparison: Comparison, with_breakdown: bool) -> None:
    sections = comparison.metric_sections
    tables = [
        table for name in ("results", "costs", "comparisons") for table in sections.tables[name]
    ]
    tables += comparison.extra_tables
    if with_breakdown:
        tables += sections.tables["breakdown"]
    for table in tables:
        table.show()
    lines = [
        comparison.formatter.condition,
        *comparison.notes,
        *sections.summary.format_lines(),
        *comparison.warnings,
    ]
    print("", *filter(None, lines), sep="\n")
