"""Additions to the page of a finished experiment: links to sweeps, and the paper's tables."""

from pathlib import Path

from sre.experiment.storage.directory import open_experiment_writer
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.report.page import PAGE_FILE, Slot, insert_fragment
from sre.utils import atomic_files
from sre.utils.hashing import hash_values


def add_to_page(
    directory: Path, experiment: ExperimentConfig, slot: Slot, key: str, fragment: str
) -> None:
    """Put the HTML `fragment` in the page in `directory`, replacing any earlier one of `key`."""
    cache_directory = experiment.settings.cache_directory
    with open_experiment_writer(directory, experiment.config, cache_directory) as writer:
        if writer.previous_manifest is None:  # deleted since the run finished
            return
        path = writer.path / PAGE_FILE
        page = insert_fragment(path.read_text("utf-8"), slot, hash_values(key), fragment)
        atomic_files.write_atomic(path, page)
        sizes = writer.previous_manifest["files"] | {PAGE_FILE: path.stat().st_size}
        writer.update_manifest(files=sizes)
