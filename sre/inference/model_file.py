"""The serialised form of a TrainedSystem: a JSON description, and arrays with these names.

SYSTEM/SEX/ubm/…   SYSTEM/SEX/learned/RECORD.FIELD   SYSTEM/SEX/cohort/…   SYSTEM/weights/…
.calibration/…     @telephone/…, for the arrays of a telephone variant that differ
"""

import importlib
import inspect
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from sre.errors import InputError
from sre.frontend.embedding import EmbeddingExtractor
from sre.inference.migrations import Description
from sre.io.checksums import CHECKSUMS_KEY, dump_settings, hash_file, locate_path, replace_strings
from sre.io.packed_files import unpack_files
from sre.systems.embedding_transforms import EmbeddingTransform
from sre.systems.vectors import VectorSystem
from sre.utils.arrays import Arrays
from sre.utils.hashing import hash_values
from sre.utils.logging import log
from sre.utils.options import Options, format_class_path

FORMAT = 3  # equal to that of experiments, whose outputs are read as a model of their format
BRANCH_DIRECTORIES = "ubm", "learned", "cohort"  # the stored names of the fields of BranchArrays
TELEPHONE_KEY = "@telephone"  # of the telephone variant's differences; no system has this name


class BranchArrays(NamedTuple):
    """The arrays of a subsystem for one sex, or for both."""

    ubm: Arrays
    parameters: Arrays  # of the trainers
    cohort: Arrays


@runtime_checkable
class ClassFinder(Protocol):
    """Plug-in classes that are imported on demand, as their libraries may be slow or absent."""

    def find_classes(self, file_name: str) -> Iterable[type]: ...


class ClassLoader:
    """Instantiates the classes that a model names, without importing code outside this package."""

    def __init__(self, source: str, classes: Iterable[type]) -> None:
        """`source` names the model in messages. `classes` are the permitted plug-in classes."""
        self.source = source
        self.classes = classes
        self.loaded_classes: set[type] = set()

    def create_instance(
        self, base: type, class_path: str, settings: dict[str, Any], weights: Arrays | None = None
    ) -> Any:
        """Return an instance of `class_path`, which must be a subclass of `base`.

        `weights` are an embedding extractor's, and may hold the files of its `Path` fields.
        """
        cls = self._find_class(base, class_path)
        self.loaded_classes.add(cls)
        settings = dict(settings)
        paths = unpack_files(weights or {})
        for name, checksum in settings.pop(CHECKSUMS_KEY, {}).items():
            paths[name] = locate_path(name, checksum, [Path(self.source).parent], self.source)
        settings = replace_strings(settings, {name: str(path) for name, path in paths.items()})
        if issubclass(cls, VectorSystem):
            load_transform = partial(self.deserialise_options, EmbeddingTransform)
            settings["transforms"] = list(map(load_transform, settings.get("transforms", ())))
        return cls(**settings)

    def deserialise_options(
        self, base: type, values: dict[str, Any], weights: Arrays | None = None
    ) -> Any:
        """Invert `serialise_options`."""
        settings = dict(values)
        return self.create_instance(base, settings.pop("class"), settings, weights)

    def warn_of_changed_plugins(self, provenance: Description) -> None:
        """Warn of each loaded plug-in whose file differs from the one that `provenance` records."""
        plugins = provenance.get("plugins", [])
        for path in sorted(
            {
                Path(inspect.getfile(cls))
                for cls in self.loaded_classes
                if not cls.__module__.startswith("sre.")
            }
        ):
            checksums = [plugin["checksum"] for plugin in plugins if plugin["name"] == path.name]
            if checksums and path.is_file() and hash_file(path) not in checksums:
                log.warning(
                    f"{path} differs from the version that {self.source} was trained with. If its "
                    "output changed, repeat the experiment and the export."
                )

    def _find_class(self, base: type, class_path: str) -> type:
        module, _, name = class_path.rpartition(":")
        candidates: Iterable[Any]
        if re.fullmatch(r"sre\.(systems|frontend|scores|augmentation)\.\w+", module):
            candidates = vars(importlib.import_module(module)).values()
        elif isinstance(self.classes, ClassFinder):
            candidates = self.classes.find_classes(module)
        else:
            candidates = self.classes
        for cls in candidates:
            if isinstance(cls, type) and issubclass(cls, base) and cls.__name__ == name:
                return cls
        raise InputError(
            f"{self.source} needs the class {class_path}, and opening a model never runs outside "
            f"code. Give --config-dir the plug-ins' directory, such as local, or pass "
            f"classes=[{name}]."
        )


def serialise_options(options: Options) -> dict[str, Any]:
    """Return the class path and the settings of `options` as JSON values.

    The checksum of a file replaces its path if the model holds that file.
    """
    settings = dump_settings(options)
    if isinstance(options, EmbeddingExtractor) and options.exports_files:
        settings.pop(CHECKSUMS_KEY, None)
        checksums = options.get_checksums()
        settings = replace_strings(settings, {k: v for k, v in checksums.items() if v})
    return {"class": format_class_path(type(options)), **settings}


def select_arrays(arrays: Arrays, directory: str) -> Arrays:
    """Return the `arrays` named DIRECTORY/NAME, by NAME."""
    prefix = f"{directory}/"
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def prefix_arrays(directory: str, arrays: Arrays) -> Arrays:
    """Invert `select_arrays`."""
    return {f"{directory}/{name}": array for name, array in arrays.items()}


def pack_subsystem(weights: Arrays, branches: Mapping[str, BranchArrays]) -> Arrays:
    """Return an extractor's `weights` and the `branches` by sex, named as below SYSTEM/."""
    arrays = prefix_arrays("weights", weights)
    for sex, branch in branches.items():
        for part, part_arrays in zip(BRANCH_DIRECTORIES, branch, strict=True):
            arrays |= prefix_arrays(f"{sex}/{part}", part_arrays)
    return arrays


def unpack_subsystem(
    arrays: Arrays, sexes: Iterable[str]
) -> tuple[Arrays, dict[str, BranchArrays]]:
    """Invert `pack_subsystem`."""
    branches = {
        sex: BranchArrays(*(select_arrays(arrays, f"{sex}/{part}") for part in BRANCH_DIRECTORIES))
        for sex in sexes
    }
    return select_arrays(arrays, "weights"), branches


def pack_bands(wideband: Arrays, telephone: Arrays) -> Arrays:
    """Return the `wideband` arrays, and those of the `telephone` variant that differ from them."""
    distinct = {
        name: array
        for name, array in telephone.items()
        if name not in wideband or not np.array_equal(array, wideband[name])
    }
    return wideband | prefix_arrays(TELEPHONE_KEY, distinct)


def compute_checksum(description: Description, arrays: Arrays) -> str:
    """Hash all that determines a speaker model, which excludes the calibration."""
    crcs = {
        name: zlib.crc32(np.ascontiguousarray(array).reshape(-1).data)
        for name, array in arrays.items()
        if not name.startswith(".")
    }
    return hash_values(crcs, *map(description.get, ("system", "norm", "normalisation", "systems")))


@contextmanager
def translate_errors(source: str) -> Iterator[None]:
    """Report an inconsistent description or array as an InputError that names `source`."""
    try:
        yield
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"Invalid model {source}: {error}. Run `sre export` again.") from None
