"""sre eval"""

from argparse import Namespace

from sre.cli.arguments import READER_OPTIONS
from sre.config.search_path import ConfigSearchPath
from sre.evaluation.costs import load_costs
from sre.evaluation.single_system import ScoreFileEvaluation, evaluate_score_file
from sre.report.commands.eval import build_metrics_table, check_output_directory, write_report


def main(arguments: Namespace) -> ScoreFileEvaluation:
    if arguments.out:
        inputs = [arguments.scores, arguments.key, arguments.targets, arguments.nontargets]
        check_output_directory(arguments.out, inputs)
    evaluation = evaluate_score_file(
        arguments.scores,
        arguments.key,
        load_costs(ConfigSearchPath(), arguments.cost or ["sre08"]),
        distances=arguments.distances,
        **{name: getattr(arguments, name) for name in READER_OPTIONS},
    )
    if arguments.out:
        write_report(arguments.out, evaluation)
    if arguments.json:
        print(evaluation.to_json())
    else:
        build_metrics_table(evaluation).show()
    return evaluation
