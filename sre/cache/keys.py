"""Cache keys: hashes of an output's settings, its inputs, and the code that computes it."""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sre.io.checksums import hash_path_fields
from sre.utils.hashing import hash_bytes, hash_values

PACKAGE_DIRECTORY = Path(__file__).parent.parent

# These modules affect no computed value, so editing them does not invalidate the cache.
UNHASHED_MODULES = (
    "sre.config",
    "sre.data.protocol",
    "sre.errors",
    "sre.pipeline.definition",
    "sre.utils.atomic_files",
    "sre.utils.hashing",
    "sre.utils.options",
    "sre.cache",
    "sre.utils.logging",
)
SITE_DIRECTORIES = {"site-packages", "dist-packages"}


def compute_cache_key(*parts: object) -> str:
    """Return a hash of `parts`, including the code of any class, function or settings class."""
    return hash_values(*map(_to_key_component, parts))


def _to_key_component(part: object) -> object:
    if isinstance(part, BaseModel):
        functions = (value for _, value in part if inspect.isfunction(value))
        items = (item for _, value in part if isinstance(value, tuple) for item in value)
        item_types = (type(item) for item in items if isinstance(item, BaseModel))
        values = _replace_paths(part.model_dump(mode="json"), hash_path_fields(part))
        return [values, *map(_to_key_component, [type(part), *functions, *item_types])]
    if inspect.isclass(part) or inspect.isfunction(part):
        return [part.__qualname__, hash_module_code(Path(inspect.getfile(part)))]
    return part


def _replace_paths(value: Any, checksums: dict[str, str]) -> Any:
    """Return the JSON `value` with each existing path in `checksums` replaced by its checksum."""
    if isinstance(value, dict):
        is_keyed_by_path = bool(value.keys() & checksums.keys())
        if is_keyed_by_path:  # two paths may have one checksum, so they cannot remain keys
            return _replace_paths([list(item) for item in value.items()], checksums)
        return {key: _replace_paths(element, checksums) for key, element in value.items()}
    if isinstance(value, list):
        return [_replace_paths(element, checksums) for element in value]
    return (checksums.get(value) or value) if isinstance(value, str) else value


@cache
def hash_module_code(module: Path) -> str:
    """Return a hash of `module` and its imports, ignoring comments, docstrings and formatting."""
    return hash_values(sorted(map(hash_source, find_imported_files(module))))


def hash_source(path: Path) -> str:
    """Return a hash of the code in one file, ignoring comments, docstrings and formatting."""
    return _parse_module(path.read_bytes())[0]


def find_imported_files(module: Path) -> set[Path]:
    """Return `module` and the files of sre and of the user that it imports transitively."""
    visited: set[Path] = set()
    pending = {module}
    while pending:
        visited |= pending
        pending = {file for path in pending for file in _iter_direct_imports(path)} - visited
    return visited


def _iter_direct_imports(module: Path) -> Iterator[Path]:
    if module.suffix != ".py":
        return
    for level, name in _parse_module(module.read_bytes())[1]:
        top_level, *rest = name.split(".")
        if level:
            yield from _iter_import_path_files(module.parents[level - 1], name.split("."))
        elif top_level == "sre":
            path = PACKAGE_DIRECTORY.joinpath(*rest).with_suffix(".py")
            if rest and path.is_file() and not name.startswith(UNHASHED_MODULES):
                yield path
            elif not rest and not module.is_relative_to(PACKAGE_DIRECTORY):
                yield PACKAGE_DIRECTORY / "__init__.py"
        elif (
            not module.is_relative_to(PACKAGE_DIRECTORY)
            and top_level not in sys.stdlib_module_names
        ):
            yield from _iter_external_files(name, module)


def _iter_external_files(name: str, importer: Path) -> Iterator[Path]:
    """An installed library is too large to hash, so its RECORD file of hashes represents it."""
    top_level = name.partition(".")[0]
    spec = None if top_level == "__main__" else importlib.util.find_spec(top_level)
    locations: Any = [importer.parent / top_level]
    if spec:
        locations = spec.submodule_search_locations or [spec.origin or top_level]
    for location in map(Path, locations):
        if SITE_DIRECTORIES & set(location.parts) and not importer.is_relative_to(location):
            yield from _find_install_records(top_level)
        else:
            yield from _iter_import_path_files(location.parent, name.split("."))


def _iter_import_path_files(directory: Path, parts: list[str]) -> Iterator[Path]:
    """Yield the files that importing the dotted name `parts` from `directory` executes."""
    locations = [directory.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]
    files = [location / "__init__.py" for location in locations] + [
        Path(f"{p}.py") for p in locations[1:]
    ]
    return filter(Path.is_file, files)


@cache
def _find_install_records(package: str) -> list[Path]:
    listings = (metadata.files(name) or () for name in _get_distributions().get(package, ()))
    return [Path(file.locate()) for files in listings for file in files if file.name == "RECORD"]


_get_distributions = cache(metadata.packages_distributions)


@cache
def _parse_module(source: bytes) -> tuple[str, list[tuple[int, str]]]:
    """Return the hash of the code, and (relative import level, name) for each import."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # not Python, or an error that importing the file will report
        return hash_bytes(source), []
    imports = []
    for node in _walk_statements(tree):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            imports += [(node.level, prefix + alias.name) for alias in node.names]
            imports += [(node.level, node.module)] if node.module else []
    return hash_bytes(ast.unparse(tree).encode()), imports


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield every statement below `node`, and remove docstrings from the tree in place."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        block = getattr(node, field, [])
        block[:] = [statement for statement in block if not _is_constant(statement)]
        for statement in block:
            yield statement
            yield from _walk_statements(statement)


def _is_constant(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
