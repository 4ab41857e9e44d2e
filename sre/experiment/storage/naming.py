"""Automatic names of experiment directories, such as `librispeech_eigenchannel_rank-20`."""

import re
from collections.abc import Sequence
from pathlib import Path

from sre.config.overrides import RUNTIME_KEYS, ConfigOverride, build_run_name
from sre.utils.hashing import hash_values

MAX_NAME_LENGTH = 48
MAX_VALUE_LENGTH = 24
HASH_LENGTH = 4
MAX_LEGACY_NAME_BYTES = 240  # with the staging suffix, a longer name is not a valid file name
VALUE_ONLY_KEYS = ("corpus", "systems", "features", "condition")  # in their order in a name

Choices = Sequence[Sequence[ConfigOverride]]  # for each key, its value or its swept values


def build_directory_names(choices: Choices, prefix: str | None = None) -> tuple[str, str | None]:
    """Return the name for a new directory, and the long name under which one may already exist.

    A name that omits a setting or truncates a value ends with a hash of all the settings.
    """
    legacy_name = build_run_name(choices, prefix)
    components = _build_components(choices)
    complete_name = _join_components(prefix, components, max_value_length=None)
    name = _join_components(prefix, components, MAX_VALUE_LENGTH)
    if name != complete_name or len(name) > MAX_NAME_LENGTH:
        swept_keys = {values[0].key for values in choices if len(values) > 1}
        max_length = MAX_NAME_LENGTH - HASH_LENGTH - 1
        for key in _sort_by_importance(components, swept_keys)[:-1]:
            if len(name) > max_length:
                del components[key]
                name = _join_components(prefix, components, MAX_VALUE_LENGTH)
        name = f"{name[:max_length]}_{hash_values(complete_name)[:HASH_LENGTH]}"
    is_valid = len(legacy_name.encode()) <= MAX_LEGACY_NAME_BYTES
    return name, legacy_name if is_valid else None


def _build_components(choices: Choices) -> dict[str, str]:
    """Return the text of each key's values, in name order. `corpus.root` replaces `corpus`."""
    components = {
        values[0].key: "-".join(_format_value(override.value) for override in values)
        for values in sorted(choices, key=lambda values: values[0].key)
        if values[0].key.lstrip("~").split(".")[0] not in (*RUNTIME_KEYS, "recipe")
    }
    if root_name := components.pop("corpus.root", "").strip("-."):
        components["corpus"] = root_name
    return {key: components[key] for key in VALUE_ONLY_KEYS if key in components} | components


def _format_value(value: object) -> str:
    text = "null" if value is None else Path(str(value)).name.lower()
    return _sanitise_text(re.sub(r"^-(?=\d)", "minus", text))


def _join_components(
    prefix: str | None, components: dict[str, str], max_value_length: int | None
) -> str:
    parts = [prefix]
    for key, value in components.items():
        if key.startswith("~"):
            parts.append(_sanitise_text(f"no{key}"))
        else:
            label = (
                "" if key in VALUE_ONLY_KEYS else re.sub(r"^(corpus|condition|system)\.", "", key)
            )
            parts.append(_sanitise_text(f"{label}-{value[:max_value_length]}"))
    return "_".join(filter(None, parts)) or "default"


def _sort_by_importance(components: dict[str, str], swept_keys: set[str]) -> list[str]:
    """Return the keys, starting with the first to omit from a name that is too long."""

    def get_importance(key: str) -> tuple[int, ...]:
        is_corpus_detail = key.startswith("corpus.") and not components[key].isdigit()
        return (
            key in swept_keys,
            key == "corpus",
            not is_corpus_detail,
            key != "norms",
            key != "systems",
            -len(key + components[key]),
        )

    return sorted(components, key=get_importance)


def _sanitise_text(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-.")
