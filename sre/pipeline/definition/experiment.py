"""The definition of one run: its settings, and the systems and norms that they describe."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from sre.config.compose import ComposedConfig
from sre.config.overrides import ConfigOverride
from sre.config.paths import make_absolute
from sre.config.schema import External
from sre.config.trees import Tree, select_keys
from sre.config.validation import check_arguments
from sre.corpora.common.optional_keys import add_common_keys
from sre.data.corpus import Corpus
from sre.data.protocol import Protocol
from sre.engine.plugins import resolve_reference
from sre.errors import InputError
from sre.inference.trained_system import TrainedSystem
from sre.pipeline.definition.key_usage import compute_key_usage
from sre.pipeline.definition.plugins import require_corpus_result, warn_of_shadowed_systems
from sre.pipeline.definition.systems import SystemConfig, SystemSpec, build_norms, build_systems
from sre.scores.norms import Norm


@dataclass(frozen=True)
class ExperimentConfig(ComposedConfig):
    """An experiment that trains its systems. experiment/pretrained.py derives that of `model=`."""

    is_pretrained: ClassVar[bool] = False

    systems: dict[str, SystemSpec]  # including the members of any fusion
    norms: dict[str, Norm]
    config: Tree  # determines the results; its hash identifies the experiment directory
    key_usage: dict[str, bool] = field(default_factory=dict)  # by leaf key, whether it is read
    corpus: Corpus | None = None  # if it was read to resolve corpus.scale=auto

    @classmethod
    def from_composed(cls, composed: ComposedConfig) -> Self:
        """Build and validate the selected systems and norms."""
        specs = build_systems(composed.settings.systems, composed.resolved)
        norms = build_norms(composed.settings.norms, composed.resolved)
        values = composed.dump_result_settings()
        del values["model"]
        values["system"] = {name: values["system"][name] for name in specs}
        warn_of_shadowed_systems(values["system"], composed.search_path)
        return cls(
            **vars(composed),
            systems=specs,
            norms=norms,
            config=composed.build_identity(values),
            key_usage=compute_key_usage(
                composed.unresolved, composed.system_definitions, specs, norms
            ),
        )

    @property
    def condition_text(self) -> str:
        return self.settings.condition.describe()

    @property
    def trainable_systems(self) -> dict[str, SystemConfig]:
        return {k: v for k, v in self.systems.items() if isinstance(v, SystemConfig)}

    def load_corpus_function(self) -> tuple[Callable[..., Any], Tree]:
        """Return the corpus's `prepare` function and its validated arguments."""
        function = resolve_reference(self.settings.corpus.prepare, "corpus.prepare")
        function = add_common_keys(require_corpus_result(function), self.settings.corpus.name)
        return function, check_arguments(function, self.settings.corpus.model_extra or {}, "corpus")

    def as_recipe(self) -> Tree:
        """Return the contents of config.yaml, which repeats the run from any directory."""
        systems = {name: spec.values for name, spec in self.trainable_systems.items()}
        for name, spec in self.systems.items():
            if isinstance(spec, External):
                systems[name] = {"scores": Path(spec.scores)}
        subtrees = {"corpus": self.load_corpus_function()[1], "system": systems}
        return make_absolute(self.config, self.settings, subtrees)

    def describe_scale_overrides(self) -> list[str]:
        """Return a note that lists `scale_overrides`, or an empty list."""
        sizes = ", ".join(f"{key}={value}" for key, value in self.scale_overrides.items())
        return [f"The recipe's smaller settings for this corpus apply: {sizes}."] if sizes else []

    # A pretrained experiment overrides the remaining members.

    def dump_resolved_settings(self) -> Tree:
        """Return the settings that apply, as JSON values."""
        values = self.settings.model_dump(mode="json")
        return values | {"system": {name: values["system"][name] for name in self.systems}}

    def describe_selection(self) -> str:
        """Return the settings that select the systems, in command-line syntax."""
        return f"systems={','.join(self.settings.systems)} norms={','.join(self.settings.norms)}"

    def ignores_override(self, key: str) -> bool:
        """Return whether the override of `key` has no effect on the selected systems."""
        if key.startswith("~"):  # a deleted key is absent, so its parent decides
            key = key[1:].rpartition(".")[0]
        leaves = select_keys(self.key_usage, re.sub(r"\.\d+$", "", key))
        return bool(leaves) and not any(self.key_usage[leaf] for leaf in leaves)

    def rejects_override(self, key: str, is_swept: bool) -> bool:
        """Return whether the override of `key` is an error, unless another run reads it."""
        return self.ignores_override(key)

    def load_systems(self) -> Self:
        """Return the experiment with any systems that are read from files."""
        return self

    def collect_warnings(self, protocol: Protocol) -> list[str]:
        """Return the report's warnings about how the systems were trained."""
        return self.describe_scale_overrides()

    def get_inherited_fingerprints(self) -> set[str]:
        """Return the fingerprints of the audio that an earlier experiment trained on."""
        return set()

    def get_inherited_provenance(self) -> Tree:
        """Return the entries of provenance.json that describe an earlier experiment."""
        return {}

    def compute_inherited_key(self) -> str | None:
        """Return a cache key of all that the results take from an earlier experiment."""
        return None

    def get_calibrated_system(self) -> TrainedSystem | None:
        """Return a trained system whose calibration is valid for this experiment's scores."""
        return None


def check_overrides(
    overrides: Sequence[ConfigOverride],
    experiments: Collection[ExperimentConfig],
    swept_keys: Collection[str] = (),
) -> None:
    """Raise InputError if all of a command's `experiments` reject one of its `overrides`."""
    keys = [override.key for override in overrides]
    for key, _, value in overrides:
        if key == "corpus" and isinstance(value, dict):
            keys += [f"corpus.{argument}" for argument in value]
    if unread_keys := [
        key for key in keys if all(e.rejects_override(key, key in swept_keys) for e in experiments)
    ]:
        selections = sorted({experiment.describe_selection() for experiment in experiments})
        raise InputError(
            f"No selected system reads {', '.join(unread_keys)} ({'; '.join(selections)}). "
            "Remove the override, select a system or norm that reads it, or set the system's own "
            "key as system.NAME.KEY; `--cfg job -p system` lists those keys."
        )
