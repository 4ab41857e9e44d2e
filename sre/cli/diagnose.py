"""sre diagnose"""

from argparse import Namespace

from sre.config.search_path import ConfigSearchPath
from sre.experiment.diagnose import diagnose
from sre.report.commands.diagnose import Diagnosis
from sre.utils.logging import log, start_logging


def main(arguments: Namespace) -> Diagnosis:
    start_logging()
    classes = ConfigSearchPath(arguments.config_dir).iter_plugin_classes()
    diagnosis = diagnose(
        arguments.experiment, arguments.system, arguments.norm, arguments.by, classes
    )
    page = diagnosis.write(arguments.out) if arguments.out else None
    if arguments.json:
        print(diagnosis.to_json())
    else:
        diagnosis.show()
    if page:
        log.info(f"Wrote {page}. Its directory contains audio from the corpus.")
    return diagnosis
