"""Expansion of config shorthands into entries of a Hydra defaults list.

    based_on: demo      - demo
    features: mfcc      - /unset_features
                        - /features/mfcc

A selected file thus replaces the earlier keys of its group. `ubm` is not unset, to keep its size.
"""

import re
from pathlib import Path
from typing import Any

from sre.config.schema import RecipeSchema
from sre.config.search_path import parse_cost_fields
from sre.config.trees import GROUPS, Tree, flatten_tree, merge_trees
from sre.config.validation import validate_options
from sre.errors import InputError, build_unknown_name_error
from sre.io.paths import expand_user
from sre.utils.hashing import hash_values

SYSTEM_GROUPS = ("features", "ubm")  # each system may select these separately
# Files outside the search path, by the name that is registered with Hydra.
EXTERNAL_CONFIG_FILES: dict[str, Path] = {}


def register_option(choice: object) -> str:
    """Return Hydra's name for `choice`, which is the name of a group's file or a path."""
    if not str(choice).lower().endswith((".yaml", ".yml")):
        return str(choice)
    path = expand_user(str(choice)).absolute()
    name = re.sub(r"\W", "_", path.stem[:40]) + "-" + hash_values(str(path))
    EXTERNAL_CONFIG_FILES[name] = path
    return name


def expand_recipe(tree: Tree, name: str) -> None:
    """Rewrite `tree`, a recipe or the command line, in place. `name` must be unique to it."""
    validate_options(RecipeSchema, tree)
    sizes = tree.pop("sizes", {})
    if "hydra" in tree or "hydra/" in str(tree["defaults"]):
        raise InputError("Set Hydra's keys, such as hydra/launcher, on the command line.")
    # `override /features: mfcc` also selects a file. Hydra would let a base recipe override it.
    for entry in [item for item in tree["defaults"] if isinstance(item, dict)]:
        [(key, choice)] = entry.items()
        if (group := re.sub("^(override )?/?", "", key)) in GROUPS and isinstance(choice, str):
            tree["defaults"].remove(entry)
            tree |= merge_trees({group: choice}, {group: tree.get(group, {})})
    entries = [entry for group in GROUPS for entry in _expand_group_choice(tree, group)]
    for system, subtree in tree.get("system", {}).items():
        entries += [
            e
            for group in SYSTEM_GROUPS
            for e in _expand_group_choice(subtree, group, f"system[{system}].")
        ]
    _add_defaults(tree, entries)
    # Read by compose._select_scale_overrides.
    tree["sizes"] = {name: {"sets": list(flatten_tree(tree)), "scales": sizes}}


def expand_system(tree: Tree) -> None:
    """Rewrite `tree`, a file of the group `system`, in place."""
    _add_defaults(
        tree, [entry for group in SYSTEM_GROUPS for entry in _expand_group_choice(tree, group, "")]
    )


def expand_system_type(name: str, config: Tree, subtypes: tuple[str, ...] = ()) -> Tree:
    """Return the system `name` merged onto its `type`. `subtypes` are those being expanded."""
    if name not in config["system"]:
        raise build_unknown_name_error("system", name, config["system"])
    if name in subtypes:
        raise InputError(f"The system {name} is its own type. Name another as its type.")
    tree = dict(config["system"][name])
    if "type" in tree:
        base = expand_system_type(str(tree.pop("type")), config, (*subtypes, name))
        # A front end or UBM that is selected by name replaces the type's.
        selected = {k: v for k, v in tree.items() if isinstance(v, dict) and "based_on" in v}
        return merge_trees(base, tree) | selected
    if "class" not in tree:
        other_names = [key for key in config["system"] if key != name]
        error = build_unknown_name_error("system", name, other_names)
        raise InputError(f"{error} A new one needs a type.")
    return tree


def _expand_group_choice(tree: Tree, group: str, system: str | None = None) -> list[str]:
    """Return the defaults entries that load the file `tree[group]`, under the prefix `system`."""
    subtree = tree.get(group, {})
    if system is not None and str(subtree).startswith("${"):
        return []
    if not isinstance(subtree, dict):
        subtree = tree[group] = {"based_on": subtree}
    if "based_on" not in subtree:
        return []
    if group == "cost" and (numbers := parse_cost_fields(subtree["based_on"])):
        tree[group] = numbers | subtree
        return []
    file = f"/{group}/{register_option(subtree['based_on'])}"
    if system is not None:
        return [f"/unset_{group}@{system[:-1]}", f"{file}@{system}{group}"]
    return [file] if group == "ubm" else [f"/unset_{group}", file]


def _add_defaults(tree: Tree, entries: list[str]) -> None:
    """Insert `entries` after the other defaults, but before a final `_self_` and any override."""
    overrides = [item for item in tree["defaults"] if str(item).startswith("{'override ")]
    defaults: list[Any] = [item for item in tree["defaults"] if item not in overrides]
    end = -1 if defaults[-1:] == ["_self_"] else len(defaults)
    tree["defaults"] = defaults[:end] + entries + defaults[end:] + overrides
