"""Static analysis of which configuration keys the selected systems read."""

import re
from collections.abc import Iterator, Mapping

from sre.config.schema import AugmentationOptions
from sre.config.trees import Tree, flatten_tree, select_keys
from sre.data.protocol import COHORT_LISTS
from sre.frontend.cepstra import Cepstra
from sre.pipeline.definition.systems import (
    SHARED_KEYS,
    SystemConfig,
    SystemSpec,
    is_complete_front_end,
    select_norms,
)
from sre.scores.norms import NORMS, Norm

INHERITED_KEYS = (
    "features",
    "ubm",
    "cohort",
    "enrolment_augmentation",
    *AugmentationOptions.model_fields,
)
SYSTEM_KEYS = (
    "system",
    "normalisation",
    "band",
    "training_share",
    *INHERITED_KEYS,
    *SHARED_KEYS,
)
INTERPOLATION = re.compile(r"\$\{(?:[\w.]+:)?\.*([\w.]+)")


def compute_key_usage(
    config: Tree, definitions: Tree, specs: dict[str, SystemSpec], norms: Mapping[str, Norm]
) -> dict[str, bool]:
    """Map each leaf key of the unresolved `config` to whether the experiment reads it.

    `definitions` is the `system` subtree before each system is merged with its `type`.
    """
    values = flatten_tree(config)
    pending = values.keys() - select_keys(values, *SYSTEM_KEYS, "corpus.detector")
    # A user's prepare() may give `adapt` any meaning.
    if str(values.get("corpus.prepare")).startswith("sre."):
        pending.discard("corpus.adapt")
    pending |= select_keys(values, *(f"normalisation.{name}" for name in norms))
    for name, spec in specs.items():
        unread_inputs: list[str] = []
        layers = list(_list_type_chain(name, definitions))
        if isinstance(spec, SystemConfig):
            system_norms = {norm: norms[norm] for norm in select_norms(name, specs, norms)}
            unread_inputs = list(_list_unread_inputs(spec, system_norms))
            inherited = {key: config[key] for key in INHERITED_KEYS if key in config}
            if is_complete_front_end(config["system"][name].get("features")):
                del inherited["features"]
            layers.append(("", inherited))
            pending |= spec.shared_keys
            if spec.reads_audio and values.get("corpus.adapt") and spec.trainers:
                unread_inputs = [
                    k for k in unread_inputs if k not in AugmentationOptions.model_fields
                ]
            if spec.telephone_front_end:
                pending.add("band")
            if spec.needs_training or "cohort" not in unread_inputs:
                pending.add("training_share")
            if _reads_adaptation_audio(spec, uses_cohort="cohort" not in unread_inputs):
                pending.add("corpus.adapt")
        shadowed: set[str] = set()
        for prefix, layer in layers:
            keys = set(flatten_tree(layer))
            pending |= {prefix + key for key in keys - shadowed - select_keys(keys, *unread_inputs)}
            shadowed |= keys
    read_keys: set[str] = set()
    while pending:
        read_keys |= pending
        references = INTERPOLATION.findall(str([values.get(key) for key in pending]))
        pending = select_keys(values, *references) - read_keys
    return {key: key in read_keys for key in values}


def _list_type_chain(name: str, definitions: Tree) -> Iterator[tuple[str, Tree]]:
    """Yield the key prefix and the settings of system `name`, then those of each base type."""
    yield f"system.{name}.", definitions[name]
    if "type" in definitions[name]:
        yield from _list_type_chain(str(definitions[name]["type"]), definitions)


def _reads_adaptation_audio(spec: SystemConfig, uses_cohort: bool) -> bool:
    """A list that is a file of ids may include recordings of `corpus.adapt`."""
    if uses_cohort and spec.cohort.list not in COHORT_LISTS:
        return True
    return any(trainer.adaptation_list not in (None, "development") for trainer in spec.trainers)


def _list_unread_cepstra_fields(spec: SystemConfig) -> Iterator[str]:
    front_ends = [f for f in (spec.front_end, spec.telephone_front_end) if isinstance(f, Cepstra)]
    if all(front_end.normalise != "warp" for front_end in front_ends):
        yield "warp_frames"
    if all(front_end.detector != "percentile" for front_end in front_ends):
        yield "range_db"
    if not any(front_end.deltas or front_end.double_deltas for front_end in front_ends):
        yield "delta_reach"


def _list_unread_inputs(spec: SystemConfig, norms: Mapping[str, Norm]) -> Iterator[str]:
    if spec.reads_embeddings:
        yield "features"
    elif type(spec.front_end) is Cepstra:  # a plug-in front end may read any of its fields
        for field in _list_unread_cepstra_fields(spec):
            yield from (f"features.{field}", f"features.telephone.{field}")
    if not spec.system.uses_ubm:
        yield "ubm"
    if not any(norm.blocks for norm in norms.values()) and not any(
        trainer.uses_cohort for trainer in spec.trainers
    ):
        yield "cohort"
    if all(name in NORMS and name != "as" for name in norms):
        yield "cohort.top"
    if not spec.reads_audio:
        yield "enrolment_augmentation"
    if not spec.enrolment_augmentation or getattr(spec.system, "scoring", "") == "svm":
        yield "match_enrolment"
    if not spec.reads_audio or all(t.adaptation_list for t in spec.trainers):
        yield from AugmentationOptions.model_fields
