"""Settings as nested dictionaries, and their YAML loader."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from sre.errors import InputError

Tree = dict[str, Any]
# A string value of one of these keys selects a file.
GROUPS = ("corpus", "features", "ubm", "cost", "engine", "norm", "condition")


def merge_trees(base: Tree, overrides: Tree) -> Tree:
    """Return `base` recursively updated with `overrides`.

    Unlike in OmegaConf.merge, a dict merged onto a group's name keeps that name as `based_on`, and
    interpolations are never resolved.
    """
    result = dict(base)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base_value := base.get(key), dict):
            value = merge_trees(base_value, value)
        elif isinstance(value, dict) and key in GROUPS and base_value:
            value = {"based_on": base_value} | value
        result[key] = value
    return result


def expand_dotted_keys(settings: Iterable[tuple[str, Any]]) -> Tree:
    """Return a tree from dotted keys such as `ubm.size`. A group's name precedes its keys."""
    tree: Tree = {}
    for key, value in sorted(settings, key=lambda s: s[0] not in GROUPS or isinstance(s[1], dict)):
        for part in reversed(key.split(".")):
            value = {part: value}
        tree = merge_trees(tree, value)
    return tree


def flatten_tree(tree: Tree, prefix: str = "") -> Tree:
    """Return {dotted key: value}, the inverse of `expand_dotted_keys`."""
    flat: Tree = {}
    for key, value in tree.items():
        flat |= (
            flatten_tree(value, f"{prefix}{key}.") if type(value) is dict else {prefix + key: value}
        )
    return flat


def select_keys(keys: Iterable[str], *prefixes: str) -> set[str]:
    """Return the dotted `keys` that equal or are nested under one of `prefixes`."""
    starts = tuple(f"{prefix}." for prefix in prefixes)
    return {key for key in keys if f"{key}.".startswith(starts)}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Rejects duplicate keys, and parses `no` and `00446` as strings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is given twice", key.start_mark
                )
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


def _parse_scalar(loader: _Loader, node: yaml.ScalarNode) -> object:
    if re.fullmatch(r"-?(0|[1-9][\d_]*)", node.value):
        return int(node.value)
    return {"true": True, "false": False}.get(node.value.lower(), node.value)


for _tag in ("int", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _parse_scalar)


def read_yaml(path: Path) -> Tree:
    """Return the settings in the file `path`, with dotted keys expanded."""
    try:
        with path.open("rb") as file:
            tree = yaml.load(file, _Loader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {error}\nFix the file or its path.") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path} holds no settings. Write it as lines of `key: value`.")
    return _resolve_file_references(expand_dotted_keys(tree.items()), path.parent)


def _resolve_file_references(tree: Tree, directory: Path) -> Tree:
    """Make references to Python and YAML files in `directory` absolute."""
    for key, value in tree.items():
        if isinstance(value, dict):
            _resolve_file_references(value, directory)
        elif key in ("prepare", "class", "based_on") and isinstance(value, str):
            file = value.rpartition(":")[0] or value
            if file.endswith((".py", ".yaml", ".yml")) and (directory / file).is_file():
                tree[key] = str(directory.resolve() / value)
    return tree
