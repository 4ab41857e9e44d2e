"""provenance.json: the code, libraries and files that produced an experiment's scores."""

import inspect
import json
import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from sre.cache.keys import PACKAGE_DIRECTORY, find_imported_files
from sre.config.search_path import PROJECT_ROOT
from sre.frontend.embedding import EmbeddingExtractor
from sre.frontend.network import OnnxExtractor
from sre.io.checksums import hash_file, hash_path_fields
from sre.pipeline.definition.plugins import is_plugin
from sre.utils.git import is_tracked, read_git_status
from sre.utils.options import Options

if TYPE_CHECKING:
    from sre.pipeline.plan import Plan

PROVENANCE_FILE = "provenance.json"
LIBRARIES = (
    "sre-recipes",
    "numpy",
    "scipy",
    "numba",
    "llvmlite",
    "scikit-learn",
    "soundfile",
    "soxr",
    "av",
    "desphere",
)


def collect_provenance(plan: "Plan") -> dict[str, Any]:
    """Return JSON values without an absolute path. Files are listed by name."""
    experiment = plan.experiment
    components = list(_iter_components(plan))
    plugin_files = _list_plugin_files(plan)
    imported = {file for path in plugin_files for file in find_imported_files(path)}
    sources = {f for f in imported if f.suffix == ".py" and not f.is_relative_to(PACKAGE_DIRECTORY)}
    checkpoints = {
        (Path(path).name, checksum)
        for component in components
        for path, checksum in _get_checksums(component).items()
    }
    for network in (item for item in components if isinstance(item, OnnxExtractor)):
        checkpoints.add((Path(network.model).name or "network", str(network.sha256)))
    commits = {"sre": read_commit(PROJECT_ROOT / "pyproject.toml")}
    commits |= {path.name: read_commit(path) for path in sorted(plugin_files)}
    provenance = {
        "recipe": _remove_directories(experiment.config),
        "commits": commits,
        "plugins": _list_checksums((path.name, hash_file(path)) for path in sources),
        "checkpoints": _list_checksums(checkpoints),
        "versions": collect_versions(plan),
        "platform": f"{platform.system()} {platform.machine()}",
        "device": plan.device.name,
    }
    return provenance | experiment.get_inherited_provenance()


def read_model_provenance(
    directory: Path, results: pd.DataFrame, system: str, norm: str
) -> dict[str, Any]:
    """Return the provenance of the experiment in `directory`, with the `results` of one system."""
    path = directory / PROVENANCE_FILE
    provenance = json.loads(path.read_bytes()) if path.is_file() else {}  # absent in old releases
    rows = results[(results["system"] == system) & (results["norm"] == norm)]
    return provenance | {"results": json.loads(rows.to_json(orient="records", double_precision=15))}


def collect_versions(plan: "Plan") -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that affect scores."""
    import av
    import soundfile

    imported = {file for path in _list_plugin_files(plan) for file in find_imported_files(path)}
    libraries = [metadata.Distribution.at(f.parent).name for f in imported if f.name == "RECORD"]
    if plan.device.uses_torch:
        libraries.append("torch")
    if any(isinstance(component, OnnxExtractor) for component in _iter_components(plan)):
        libraries += ["onnxruntime", "onnxruntime-gpu"]
    versions = {"python": platform.python_version()}
    for library in (*LIBRARIES, *sorted(libraries)):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions | {
        "ffmpeg": av.ffmpeg_version_info,
        "libsndfile": soundfile.__libsndfile_version__,
    }


def read_commit(path: Path) -> str | None:
    """Return the commit of the Git repository that tracks the file `path`, if there is one.

    The suffix `-dirty` means that tracked files have uncommitted changes.
    """
    if not (is_tracked(path) and (status := read_git_status(path.parent))):
        return None
    return status.commit + ("-dirty" if status.is_modified else "")


def _list_plugin_files(plan: "Plan") -> set[Path]:
    prepare = inspect.unwrap(plan.experiment.load_corpus_function()[0])
    definitions = {prepare, *map(type, _iter_components(plan))}
    modules = (sys.modules.get(item.__module__) for item in filter(is_plugin, definitions))
    paths = (Path(getattr(module, "__file__", None) or "") for module in modules)
    return set(filter(Path.is_file, paths))


def _iter_components(plan: "Plan") -> Iterator[Options]:
    """Yield the settings of every norm, system, trainer and loaded extractor."""
    pending: list[Any] = list(plan.norms.values())
    for spec in plan.experiment.trainable_systems.values():
        pending += [spec.system, *spec.trainers]
    pending += [getattr(step, "extractor", None) for step in plan.steps.values()]
    while pending:
        value = pending.pop()
        if isinstance(value, Options):
            yield value
            pending += [field_value for _, field_value in value]
        elif isinstance(value, list | tuple):
            pending += value


def _get_checksums(component: Options) -> dict[str, str]:
    if isinstance(component, EmbeddingExtractor):
        return component.get_checksums()
    return hash_path_fields(component)


def _list_checksums(files: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"name": name, "checksum": checksum} for name, checksum in sorted(files)]


def _remove_directories(value: Any) -> Any:
    """Return the JSON `value` with each absolute path reduced to its last component."""
    if isinstance(value, dict):
        return {key: _remove_directories(element) for key, element in value.items()}
    if isinstance(value, list):
        return list(map(_remove_directories, value))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
