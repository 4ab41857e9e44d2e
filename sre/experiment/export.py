"""`sre export`: writing a finished experiment's trained system to a model file."""

from collections.abc import Iterable
from pathlib import Path

from sre.errors import InputError
from sre.experiment.result import UNCALIBRATED_WARNING, ExperimentResult
from sre.experiment.storage.provenance import read_model_provenance
from sre.inference.trained_system import TrainedSystem
from sre.io.audio.source import FilePath
from sre.io.bundles import write_bundle
from sre.utils.logging import log


def export(
    experiment: FilePath,
    model: FilePath,
    system: str | None = None,
    norm: str | None = None,
    force: bool = False,
    classes: Iterable[type] = (),
) -> tuple[str, str]:
    """Write a trained system of the directory `experiment` to the file `model`.

    Returns its `system` and `norm`, which default to the best on the development set. The file
    holds frame features only if both are given and need them. `force` replaces an existing file.
    `classes` are any plug-in classes that are not in local/.
    """
    result = ExperimentResult(experiment, classes)
    path = Path(model)
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")
    selection = result.select_system(system, norm, allow_frames=bool(system and norm))
    description, arrays = result.collect_model(*selection)
    description["provenance"] = read_model_provenance(result.directory, result.results, *selection)
    try:
        trained = TrainedSystem.deserialise(description, arrays, result.loader)
    except InputError as error:  # a plug-in or onnxruntime is missing, which only calibration needs
        if path.exists():
            raise InputError(
                f"{path} is not replaced, as the new model cannot be loaded: {error}"
            ) from error
        log.warning(f"{UNCALIBRATED_WARNING} {error}")
        write_bundle(path, "model", description, arrays)
    else:
        result.calibrate_system(trained).save(path)
    if result.manifest.needs_frames(*selection):
        log.warning(
            f"{path} holds the frame features of the cohort's recordings. Share it only where you "
            "may share that speech."
        )
    return selection
