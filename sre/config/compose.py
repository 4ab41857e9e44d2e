"""Composition of an experiment's config: conf/config.yaml, the recipe, then the command line."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sre.config import paths
from sre.config.choices import load_choice, load_named_conditions, load_named_transforms
from sre.config.hydra_source import compose_tree
from sre.config.overrides import RUNTIME_KEYS, ConfigOverride, is_user_group
from sre.config.schema import AugmentationOptions, RecipeSchema, Settings
from sre.config.search_path import DEFAULT_CONFIG_PATH, PLUGIN_BASES, ConfigSearchPath
from sre.config.shorthands import (
    EXTERNAL_CONFIG_FILES,
    expand_recipe,
    expand_system_type,
    register_option,
)
from sre.config.trees import GROUPS, Tree, expand_dotted_keys, flatten_tree, merge_trees
from sre.config.validation import validate_options
from sre.errors import InputError

OmegaConf.register_new_resolver("twice", lambda value: 2 * int(value), replace=True)


@dataclass(frozen=True)
class ComposedConfig:
    """The values of one run's settings. Those of its systems and corpus are not yet validated."""

    settings: Settings
    resolved: Tree  # the input of `settings`
    unresolved: Tree  # with its interpolations
    system_definitions: Tree  # the `system` subtree, before each is merged with its `type`
    paper_config: Tree  # the recipe's `tables` and `published`
    scale_overrides: Tree  # the recipe's `sizes` for this corpus's scale
    overrides: Sequence[ConfigOverride]
    explicit_keys: set[str]  # set in the same layer as `model`, or in a later one
    original_paths: dict[str, str]  # of a stored config.yaml: {absolute path: text as given}
    search_path: ConfigSearchPath

    def dump_result_settings(self) -> Tree:
        """Return `settings` as JSON values, without the keys that affect no result."""
        values = self.settings.model_dump(mode="json", exclude={*RUNTIME_KEYS, "normalisation"})
        if self.settings.corpus.scale == "auto":
            values["corpus"]["scale"] = "small"  # as it was composed
        return values

    def build_identity(self, values: Tree) -> Tree:
        """Return the canonical form of `values`, which are part of `dump_result_settings`."""
        settings = self.settings
        # Defaults of these keys are omitted, so that adding a key changes no experiment's identity.
        optional_keys = {"cost", "costs", "report"}
        selected = settings.model_dump(mode="json", include=optional_keys, exclude_defaults=True)
        identity = {
            key: selected.get(key, value)
            for key, value in values.items()
            if key in selected or key not in optional_keys
        }
        later_keys = {"condition", "training_share", *AugmentationOptions.model_fields}
        for key in identity.keys() & later_keys:
            if getattr(settings, key) == Settings.model_fields[key].default:
                del identity[key]  # experiments that predate the key keep their directories
        if plugin_norms := {k: v for k, v in settings.normalisation.items() if k in settings.norms}:
            identity["normalisation"] = plugin_norms
        identity = _restore_interpolations(identity, self.unresolved)
        return paths.restore_original_paths(identity, self.original_paths)


def compose_config(
    overrides: Sequence[ConfigOverride], search_path: ConfigSearchPath
) -> ComposedConfig:
    """Return the config for the command line's `overrides` and the files of `search_path`."""
    try:
        composed = _compose_hydra_config(overrides, search_path)
        explicit_keys = _find_explicit_keys(composed, overrides)
        definitions: Any = OmegaConf.to_container(composed.system)
        unresolved, scale_overrides = _finalise_config(composed, overrides, search_path)
        original_paths = unresolved.pop(paths.ORIGINAL_PATHS_KEY, {})
        missing_paths = paths.find_missing_paths(original_paths)
        unresolved = paths.restore_original_paths(unresolved, missing_paths)
        unresolved = paths.relocate_plugins(unresolved, search_path)
        config: Any = OmegaConf.to_container(OmegaConf.create(unresolved), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot apply the settings: {error}") from None
    del config["site"]
    paper_config = {key: config.pop(key) for key in ("tables", "published") if key in config}
    return ComposedConfig(
        settings=validate_options(Settings, config),
        resolved=config,
        unresolved={key: value for key, value in unresolved.items() if key not in paper_config},
        system_definitions=definitions,
        paper_config=paper_config,
        scale_overrides=scale_overrides,
        overrides=overrides,
        explicit_keys=explicit_keys,
        original_paths=original_paths,
        search_path=search_path,
    )


def expand_overrides(overrides: Sequence[ConfigOverride]) -> Tree:
    """Return the values of `overrides` as a tree."""
    return expand_dotted_keys((key, value) for key, _, value in overrides)


def _find_explicit_keys(config: Any, overrides: Sequence[ConfigOverride]) -> set[str]:
    layers = [set(layer.sets) for layer in (config.get("sizes") or {}).values()]
    layers.append(set(flatten_tree(expand_overrides(overrides))))
    return set().union(*dropwhile(lambda keys: "model" not in keys, layers))


def _compose_hydra_config(
    overrides: Sequence[ConfigOverride], search_path: ConfigSearchPath
) -> DictConfig:
    """The command line is Hydra's primary config: a recipe that overrides all the files."""
    groups = (  # all options of these groups are composed, each under its name
        (group, name)
        for group in reversed(PLUGIN_BASES)
        if group not in (*GROUPS, "transform")
        for name in search_path.list_names(group)
    )
    defaults: list[Any] = [f"{group}/{name}@{group}[{name}]" for group, name in groups]
    defaults.append(register_option(DEFAULT_CONFIG_PATH))
    values = []
    hydra_overrides = []
    for override in overrides:
        key, _, value = override
        if key == "defaults":
            raise InputError("A defaults list is valid only in a file. Write GROUP=NAME instead.")
        if key.startswith("~") or re.search(r"\.\d+$", key):  # a deletion, or one item of a list
            hydra_overrides.append(str(override))
        elif key != "recipe" and not is_user_group(key, search_path):
            values.append((key, deepcopy(value)))
        elif key.startswith("+"):
            defaults.append({key.lstrip("+"): value})
        else:
            hydra_overrides.append(str(ConfigOverride.from_value(key, register_option(value))))
    primary = expand_dotted_keys(values) | {"defaults": [*defaults, "_self_"]}
    expand_recipe(primary, "command line")
    return compose_tree(search_path, primary, hydra_overrides)


def _finalise_config(
    config: Any, overrides: Sequence[ConfigOverride], search_path: ConfigSearchPath
) -> tuple[Tree, Tree]:
    """Return the tree with unresolved interpolations, and the scale overrides applied to it."""
    OmegaConf.set_struct(config, False)
    name = config.pop("hydra").runtime.choices.recipe
    config.setdefault(
        "recipe",
        EXTERNAL_CONFIG_FILES[name].stem if name in EXTERNAL_CONFIG_FILES else Path(name).name,
    )
    corpus = config.pop("corpus", {})
    default = config.pop("default_corpus")
    if not {"based_on", "prepare"} & corpus.keys():
        corpus = OmegaConf.merge(default, corpus)
    corpus_defaults = {"name": config.recipe, "detector": "percentile", "scale": "auto"}
    config.corpus = OmegaConf.merge(corpus_defaults, corpus)
    scale_overrides = _select_scale_overrides(config, overrides, search_path)
    tree: Any = OmegaConf.to_container(config)
    site = search_path.load_site_config(tree.get("site", {}))
    tree = merge_trees(tree, expand_dotted_keys(scale_overrides.items())) | {"site": site}
    tree["system"] = {name: expand_system_type(name, tree) for name in tree["system"]}
    for subtree in (tree, *tree["system"].values()):
        subtree |= load_named_conditions(search_path, subtree)
        subtree |= load_named_transforms(search_path, subtree)
        for group in GROUPS:
            if isinstance(subtree.get(group), dict):
                subtree[group] = {k: v for k, v in subtree[group].items() if k != "based_on"}
    return {key: tree[key] for key in tree if key not in ("sizes", "norm")}, scale_overrides


def _select_scale_overrides(
    config: Any, overrides: Sequence[ConfigOverride], search_path: ConfigSearchPath
) -> Tree:
    """Return the recipes' `sizes` for this corpus, without the keys that a later layer sets.

    `config.sizes` has one entry for each recipe, in order, and a last one for the command line.
    """
    shared: Tree = {}
    by_sex: Tree = {}
    scale = "small" if config.corpus.scale == "auto" else str(config.corpus.scale)
    layers: Any = OmegaConf.to_container(config.get("sizes") or OmegaConf.create())
    for layer in layers.values():
        scale_sizes = layer["scales"].get(scale, {})
        for sizes, new_sizes in (
            (by_sex, scale_sizes.pop("gender_dependent", {})),
            (shared, scale_sizes),
        ):
            for key in layer["sets"]:
                sizes.pop(key, None)
            sizes |= flatten_tree(new_sizes)
    if validate_options(
        RecipeSchema, {"gender_dependent": config.gender_dependent}
    ).gender_dependent:
        shared |= by_sex
    for group, _, choice in overrides:
        if (
            group in GROUPS
            and isinstance(choice, str)
            and group in expand_dotted_keys(shared.items())
        ):
            selected = flatten_tree(load_choice(search_path, group, choice), f"{group}.")
            shared = {key: value for key, value in shared.items() if key not in selected}
    return shared


def _restore_interpolations(value: Any, unresolved: Any, keys: set[str] | None = None) -> Any:
    """Return `value` with its interpolations of `keys` restored, so that overrides propagate."""
    keys = keys or {*value, "exp"} - {"system"}
    if isinstance(value, dict) and isinstance(unresolved, dict):
        return {
            k: _restore_interpolations(child, unresolved.get(k), keys) for k, child in value.items()
        }
    roots = set(re.findall(r"\$\{(\w*)", unresolved)) if isinstance(unresolved, str) else set()
    return unresolved if roots and roots <= keys else value
