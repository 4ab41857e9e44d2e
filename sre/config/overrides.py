"""Parsing of `key=value` arguments, expansion of sweeps, and run names."""

import json
import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from sre.config.choices import load_choice
from sre.config.schema import Settings, Sweep
from sre.config.search_path import ConfigSearchPath
from sre.config.trees import GROUPS
from sre.config.validation import validate_options
from sre.errors import InputError
from sre.io.paths import expand_user
from sre.utils.hashing import hash_values

LIST_KEYS = ("systems", "norms", "breakdown", "cost", "costs", "report.curves")
RUNTIME_KEYS = ("exp", "name", "jobs", "engine", "device")  # no effect on results
# These require a file or a further setting, so glob(*) excludes them.
TEMPLATE_SYSTEMS = {"external", "fusion", "network", "vectors"}
MAX_RUNS = 1000


class ConfigOverride(NamedTuple):
    """One override. `text` is its value in Hydra's grammar, and `value` is the parsed value.

    `key` includes the `~` of a deletion, and the `+` that adds a user-defined group.
    """

    key: str
    text: str
    value: Any

    @classmethod
    def from_value(cls, key: str, value: object) -> "ConfigOverride":
        """Return the override for `value`, which may hold dicts, tuples, paths and NumPy values."""
        try:
            json_value = json.loads(json.dumps(value, default=_to_json_value))
        except TypeError:
            raise InputError(
                f"{key}={value!r} is not a number, string, path, list or dict."
            ) from None
        return cls(key, _format_hydra_value(json_value), json_value)

    def __str__(self) -> str:
        return self.key if self.key[:1] == "~" and self.value is None else f"{self.key}={self.text}"


class RunRequest(NamedTuple):
    """A parsed command line: the values of each key, and the overrides for Hydra's launcher."""

    choices: dict[str, list[ConfigOverride]]
    hydra_overrides: list[str]

    @property
    def swept_keys(self) -> list[str]:
        return [key for key, values in self.choices.items() if len(values) > 1]

    def expand_runs(self) -> list[list[ConfigOverride]]:
        """Return the overrides of each run: the Cartesian product of `choices`."""
        runs = []
        for run in product(*self.choices.values()):
            runs.append(list(run))
            if len(runs) > MAX_RUNS:
                raise InputError(
                    f"A sweep may have at most {MAX_RUNS:,} runs. Split it into several."
                )
        return runs


def parse_request(
    arguments: Sequence[str], multirun: bool, search_path: ConfigSearchPath
) -> RunRequest:
    """Parse `key=value` and `~key` arguments. With `multirun`, a key may have several values."""
    request = RunRequest({}, [])
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (equals or key.startswith("~")):
            raise InputError(f"'{argument}' is not a setting. Write settings as key=value.")
        if key.startswith("~") and key[1:] in (*GROUPS, "recipe", "system"):
            raise InputError(f"Every run requires {key[1:]}, so {key} cannot delete it.")
        if key.lstrip("+~").startswith(("hydra.", "hydra/")):
            request.hydra_overrides.append(argument)
        else:
            key = key if is_user_group(key, search_path) else key.lstrip("+")
            request.choices[key] = _parse_values(
                key, text if equals else "null", multirun, search_path
            )
    for sweep in request.choices.pop("sweep", []):
        sweep_config = validate_options(
            Sweep, load_choice(search_path, "sweep", str(sweep.value)), f"sweep {sweep.value}"
        )
        fixed = {key: [value] for key, value in (sweep_config.fixed or {}).items()}
        for key, values in (sweep_config.over | fixed).items():
            if isinstance(values, str):
                request.choices.setdefault(key, _parse_values(key, values, True, search_path))
            else:
                request.choices.setdefault(
                    key, [ConfigOverride.from_value(key, value) for value in values]
                )
    return request


def is_user_group(key: str, search_path: ConfigSearchPath) -> bool:
    """Return whether `key` is a user-defined group or `group@package`, which Hydra handles."""
    name = key.lstrip("+")
    is_built_in = name in (*GROUPS, "recipe", "sweep", "system", "") or key in Settings.model_fields
    return not is_built_in and bool(search_path.list_options(name.partition("@")[0]))


def _parse_values(
    key: str, text: str, multirun: bool, search_path: ConfigSearchPath
) -> list[ConfigOverride]:
    """Text that Hydra's grammar cannot parse, such as most paths, is a literal string."""
    override = _parse_hydra_override(text)
    is_list = key in LIST_KEYS or key.endswith((".source", ".norms", "simulated_speeds"))
    if is_list and not multirun and override and override.is_sweep_override():
        override = _parse_hydra_override(f"[{text}]") or override
        text = text if override.is_sweep_override() else f"[{text}]"
    is_path = "/" in text and text[0] not in "[{'\""
    is_path |= key.startswith("corpus.") and text.isdigit() and Path(text).exists()
    if override is None or (is_path and (not multirun or expand_user(text).exists())):
        return [ConfigOverride.from_value(key, text)]
    if key in ("exp", "name") and text and text[0] not in "'\"":
        return [ConfigOverride.from_value(key, text)]
    if not override.is_sweep_override():
        return [ConfigOverride(key, text, override.value())]
    if not multirun:
        raise InputError(f"{key}={text} gives several values. Add -m to sweep, or write [{text}].")
    if isinstance(glob := override.value(), Glob):
        group = {"systems": "system"}.get(key) or key.lstrip("+").rpartition(".")[2]
        names = glob.filter(sorted(search_path.list_options(group).keys() - TEMPLATE_SYSTEMS))
        if not names:
            raise InputError(f"{key}={text} matches no file in {group}/. List the values.")
        return [ConfigOverride.from_value(key, name) for name in names]
    if not override.is_discrete_sweep():
        raise InputError(f"{key}={text} is not a list of values. Use a,b,c or range(a,b,step).")
    return [
        _parse_values(key, element, False, search_path)[0]
        for element in override.sweep_string_iterator()
    ]


def _parse_hydra_override(text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return None


def _to_json_value(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _format_hydra_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_hydra_value, value))}]"
    if isinstance(value, dict):
        items = (f"{key}:{_format_hydra_value(item)}" for key, item in value.items())
        return "{" + ",".join(items) + "}"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return json.dumps(value)


def build_run_name(choices: Sequence[Sequence[ConfigOverride]], prefix: str | None = None) -> str:
    """Return a directory name from `prefix` and the values, such as `corpus-kaldi_rank-0-20`."""
    components = [prefix] if prefix else []
    for values in sorted(choices, key=lambda values: values[0].key):
        key = values[0].key
        if key.lstrip("~").split(".")[0] not in (*RUNTIME_KEYS, "recipe"):
            value_text = "-".join(Path(str(override.value)).name.lower() for override in values)
            component = f"no{key}" if key.startswith("~") else f"{key}-{value_text}"
            components.append(re.sub(r"[^\w.]+", "-", component).strip("-."))
    name = "_".join(components) or "default"
    return name if len(name.encode()) <= 120 else f"{name[:100]}_{hash_values(name)[:6]}"
