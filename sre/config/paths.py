"""Absolute paths for a stored config.yaml, so that it repeats its run from any directory.

An experiment is identified by its settings as the user wrote them. The file therefore also maps
each absolute path to the text that it replaced, and loading it gives the same identity.
"""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sre.config.schema import Settings
from sre.config.search_path import PLUGIN_BASES, ConfigSearchPath
from sre.config.trees import Tree
from sre.io.paths import expand_user

ORIGINAL_PATHS_KEY = "paths_as_given"
PLUGIN_REFERENCE = r"(.*\.py)(:\w+|)"


def make_absolute(config: Tree, settings: Settings, subtrees: Tree) -> Tree:
    """Return `config` with absolute paths. The validated types identify the paths.

    `subtrees` holds the validated values of the keys that `settings` leaves untyped.
    """
    original_paths: dict[str, str] = {}

    def visit(key: str, original: Any, value: Any, validated: Any) -> Any:
        if isinstance(original, dict):
            fields = dict(validated) if isinstance(validated, dict | BaseModel) else {}
            return {k: visit(k, original[k], value[k], fields.get(k)) for k in original}
        if isinstance(original, list):
            items = validated if isinstance(validated, list | tuple) else original
            return [visit(key, *element) for element in zip(original, value, items, strict=False)]
        if not (isinstance(original, str) and _is_path(key, original, value, validated)):
            return original
        path = value if value.startswith("~") else os.path.join(Path.cwd(), value)  # noqa: PTH118
        if path != original:
            original_paths[path] = original
        return path

    recipe = visit("", config, settings.model_dump(mode="json"), dict(settings) | subtrees)
    return recipe | ({ORIGINAL_PATHS_KEY: original_paths} if original_paths else {})


def _is_path(key: str, original: str, value: Any, validated: object) -> bool:
    if not isinstance(value, str) or re.match(r"\$\{corpus\.(?!name})", original):
        return False  # it interpolates another key, which is made absolute itself
    if key in ("prepare", "class"):
        return ".py:" in value or value.endswith(".py")
    if key in ("list", "adapt") and value not in ("corpus", "training", "development"):
        return True
    if isinstance(validated, Path) and validated.exists() and not expand_user(value).exists():
        return False  # a validator derived the path from a name, such as a hub's
    is_existing_path = "/" in value and os.path.exists(value)  # noqa: PTH110
    return (
        isinstance(validated, Path) or key == "source" or "${exp}" in original or is_existing_path
    )


def find_missing_paths(original_paths: dict[str, str]) -> dict[str, str]:
    """Return the entries of `original_paths` whose absolute paths are not valid here."""

    def is_missing(path: str, original: str) -> bool:
        directory = expand_user(os.path.dirname(path.partition("{set}")[0]))  # noqa: PTH120
        has_moved = not expand_user(path).exists() and expand_user(original).exists()
        return has_moved or not directory.is_dir()

    return {path: text for path, text in original_paths.items() if is_missing(path, text)}


def relocate_plugins(tree: Tree, search_path: ConfigSearchPath) -> Tree:
    """Replace each missing plug-in file by the file of the same name in `search_path`."""
    relocated = dict(tree)
    for key, value in tree.items():
        if isinstance(value, dict):
            relocated[key] = relocate_plugins(value, search_path)
        elif key == "transforms" and isinstance(value, list):
            relocated[key] = list(relocate_plugins(dict(enumerate(value)), search_path).values())  # type: ignore[arg-type]
        elif key in ("prepare", "class") and (match := re.fullmatch(PLUGIN_REFERENCE, str(value))):
            path = expand_user(match[1])
            if path.parent.name in PLUGIN_BASES and not os.path.isfile(path):  # noqa: PTH113
                replacement = search_path.list_plugins(path.parent.name).get(path.stem, match[1])
                relocated[key] = f"{replacement}{match[2]}"
    return relocated


def restore_original_paths(value: Any, original_paths: dict[str, str]) -> Any:
    """Return `value` with each key of `original_paths` replaced by its original text."""
    if isinstance(value, dict):
        return {
            key: restore_original_paths(element, original_paths) for key, element in value.items()
        }
    if isinstance(value, list):
        return [restore_original_paths(element, original_paths) for element in value]
    return original_paths.get(value, value)
