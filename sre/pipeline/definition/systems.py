"""The systems, front ends and norms that a config describes, with their validated settings."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sre.augmentation.condition import Condition
from sre.config.schema import (
    AugmentationOptions,
    CohortOptions,
    EnrolmentOptions,
    External,
    Fusion,
    UbmOptions,
)
from sre.config.trees import Tree, merge_trees
from sre.config.validation import validate_options
from sre.errors import InputError, build_unknown_name_error
from sre.frontend.base import Extractor, FrontEnd
from sre.frontend.cepstra import Cepstra
from sre.frontend.embedding import EmbeddingExtractor
from sre.frontend.embedding_files import EmbeddingFiles
from sre.inference.subsystem import Subsystem
from sre.models.devices import Device
from sre.pipeline.definition.plugins import load_plugin_class
from sre.scores.norms import NORMS, Norm
from sre.systems.base import System, Trainer
from sre.systems.embedding_transforms import EmbeddingTransform
from sre.systems.given import PluginEmbeddings
from sre.systems.vectors import VectorSystem

# With `optional`, a corpus without training lists runs without the norms that need a cohort.
CohortSource = Literal["optional", "corpus", "model"]
# The top-level keys that several systems read.
SHARED_KEYS = ("rank", "speaker_rank", "relevance", "compensation", "training")


class SystemInputs(AugmentationOptions, EnrolmentOptions):
    """The settings that a system inherits from the experiment, and may override."""

    features: dict[str, Any]
    ubm: UbmOptions
    cohort: CohortOptions
    norms: list[str] | None = None  # a subset of the experiment's norms


@dataclass(frozen=True, kw_only=True)
class SystemConfig:
    """A system that scores trials, and the inputs of its training."""

    system: System
    front_end: Extractor | EmbeddingFiles
    telephone_front_end: Extractor | None  # its variant for the telephone band, if it has one
    band: str  # auto, telephone or wide
    rank: int
    cohort: CohortOptions
    cohort_source: CohortSource = "optional"
    enrolment_augmentation: tuple[Condition, ...]
    accepts_narrowband: bool = False  # whether its back end is trained on narrowband copies too
    norms: list[str] | None = None  # a subset of the experiment's norms
    ubm: UbmOptions | None = None  # None if it trains no UBM
    trainers: tuple[Trainer, ...] = ()
    augmentation: tuple[Condition, ...] = ()  # one for each copy of the training recordings
    shared_keys: frozenset[str] = frozenset()  # top-level keys that it reads without interpolation
    values: Tree = field(default_factory=dict, repr=False)  # its validated settings, by config key

    @property
    def needs_training(self) -> bool:
        """Whether it trains anything on labelled speakers."""
        return bool(self.ubm) or any(not trainer.adaptation_list for trainer in self.trainers)

    @property
    def reads_audio(self) -> bool:
        return isinstance(self.front_end, Extractor)

    @property
    def reads_embeddings(self) -> bool:
        """Whether an embedding extractor or embedding files replace the `features` setting."""
        return not isinstance(self.front_end, FrontEnd)

    def load_extractor(self, device: Device) -> EmbeddingExtractor:
        """Return `front_end`, which must be an embedding extractor, ready to run on `device`."""
        return self._move_extractor(device).load()

    def _move_extractor(self, device: Device) -> EmbeddingExtractor:
        assert isinstance(self.front_end, EmbeddingExtractor)
        return self.front_end.to_gpu(device.index) if device.is_gpu else self.front_end


@dataclass(frozen=True, kw_only=True)
class PretrainedSystem(SystemConfig):
    """A subsystem of a TrainedSystem. It has parameters instead of a `ubm` and `trainers`."""

    subsystem: Subsystem
    telephone_subsystem: Subsystem  # `subsystem` itself if it has no telephone variant
    source: str  # names the model in messages

    def load_extractor(self, device: Device) -> EmbeddingExtractor:
        """The extractor already holds its exported weights."""
        return self._move_extractor(device)


SystemSpec = SystemConfig | Fusion | External


def build_systems(
    names: list[str], config: Tree, fusions: tuple[str, ...] = ()
) -> dict[str, SystemSpec]:
    """Return the systems `names`, each after its members. `fusions` are those being built."""
    specs: dict[str, SystemSpec] = {}
    for name in names:
        if name not in config["system"]:
            raise build_unknown_name_error("system", name, config["system"])
        if name in fusions:
            raise InputError(f"The fusion {name} is one of its own members. Remove that member.")
        spec = build_system(name, config)
        if isinstance(spec, Fusion):
            if isinstance(spec.weights, list) and len(spec.weights) != len(spec.members):
                raise InputError(f"system.{name}.weights needs one number for each member.")
            specs |= build_systems(spec.members, config, (*fusions, name))
        specs[name] = spec
    return specs


def build_system(name: str, config: Tree) -> SystemSpec:
    """Validate the system `name`, passing each key to the components that declare it."""
    prefix = f"system.{name}"
    values = dict(config["system"][name])
    reference = str(values.pop("class"))
    system_class = load_plugin_class("system", reference, prefix)
    if system_class in (Fusion, External):
        return validate_options(system_class, values, prefix)
    inherited_keys = SystemInputs.model_fields.keys() & config.keys() - {"norms"}
    if is_complete_front_end(values.get("features")):
        inherited_keys.remove("features")  # or it would inherit the `telephone` settings
    values = merge_trees({key: config[key] for key in inherited_keys}, values)
    if issubclass(system_class, EmbeddingExtractor):
        extractor_class = system_class
        system_class = PluginEmbeddings
        _check_field_names(extractor_class)
    else:
        extractor_class = system_class.extractor_class
    components = system_class, extractor_class, *system_class.trainers, SystemInputs
    declared = dict.fromkeys(key for cls in filter(None, components) for key in _list_keys(cls))
    for key in values.keys() - declared.keys():
        raise build_unknown_name_error(f"key of {prefix}", key, ["type", *declared])
    if issubclass(system_class, VectorSystem):
        key = f"{prefix}.transforms"
        values["transforms"] = [
            _build_transform(item, key) for item in values.get("transforms", ())
        ]
    shared_keys: set[str] = set()
    if reference.endswith(".py"):  # it has no YAML file to say `rank: ${rank}`
        fields = (item for cls in filter(None, components) for item in cls.model_fields.items())
        shared_keys = {key for key, info in fields if info.is_required() or key == "seed"}
        shared_keys &= {*SHARED_KEYS, "seed"} - values.keys()
        values |= {key: config[key] for key in shared_keys}

    def build_component(cls: Any) -> Any:
        settings = {key: values[key] for key in _list_keys(cls) if key in values}
        return validate_options(cls, settings, prefix)

    system = build_component(system_class)
    trainers = list(map(build_component, system_class.trainers))
    inputs = build_component(SystemInputs)
    if extractor_class:
        wide: Any = build_component(extractor_class)
        telephone: Any = wide.to_narrowband() if isinstance(wide, EmbeddingExtractor) else None
    else:
        wide, telephone = build_front_ends(inputs.features, f"{prefix}.features")
    rank = next((trainer.rank for trainer in trainers if hasattr(trainer, "rank")), None)
    if rank is None:
        rank = getattr(system, "nap_rank", 0)
    trainers += system.build_back_end_trainers()
    parts = system, *trainers, inputs, wide if extractor_class else ()
    spec = SystemConfig(
        system=system,
        front_end=wide,
        telephone_front_end=telephone,
        band=config["band"],
        rank=rank,
        cohort=inputs.cohort,
        enrolment_augmentation=inputs.enrolment_augmentation,
        norms=inputs.norms,
        ubm=inputs.ubm if system.uses_ubm else None,
        trainers=tuple(trainers),
        augmentation=tuple(inputs.list_conditions()),
        shared_keys=frozenset(shared_keys),
        values={key: value for part in parts for key, value in part} | {"features": wide},
    )
    is_trained_extractor = isinstance(wide, EmbeddingExtractor) and spec.needs_training
    has_narrowband_copies = any(condition.is_narrowband for condition in spec.augmentation)
    return replace(spec, accepts_narrowband=is_trained_extractor and has_narrowband_copies)


def _build_transform(values: object, prefix: str) -> EmbeddingTransform:
    if not (isinstance(values, dict) and "class" in values):
        raise InputError(f"Each item of {prefix} is a name, or {{type: NAME, KEY: VALUE}}.")
    settings = {key: value for key, value in values.items() if key != "class"}
    return validate_options(
        load_plugin_class("transform", values["class"], prefix), settings, prefix
    )


def _check_field_names(extractor_class: type[EmbeddingExtractor]) -> None:
    reserved = {*PluginEmbeddings.model_fields, *SystemInputs.model_fields, "type", "device"}
    if names := sorted(extractor_class.model_fields.keys() & reserved - {"seed"}):
        raise InputError(
            f"{extractor_class.__name__} declares {', '.join(names)}, which sre defines for every "
            "extractor. Rename the field. The run's device is self.device."
        )


def _list_keys(cls: Any) -> list[str]:
    return [key for key in cls.model_fields if key not in getattr(cls, "internal_fields", ())]


def build_front_ends(features: Tree, prefix: str = "features") -> tuple[FrontEnd, FrontEnd | None]:
    """Return the front end that `features` describes, and any variant for the telephone band."""
    values = dict(features)
    cls = (
        load_plugin_class("features", values.pop("class"), prefix) if "class" in values else Cepstra
    )
    overrides = values.pop("telephone", None)
    if not isinstance(overrides, dict | None):
        raise InputError(f"{prefix}.telephone must hold settings, as lines of `key: value`.")
    wide = validate_options(cls, values, prefix)
    if not overrides:
        return wide, None
    return wide, validate_options(cls, values | overrides, f"{prefix}.telephone")


def is_complete_front_end(features: object) -> bool:
    """Return whether `features` defines a front end, as opposed to overriding some keys."""
    required = {key for key, info in Cepstra.model_fields.items() if info.is_required()}
    return isinstance(features, dict) and ("class" in features or features.keys() >= required)


def build_norms(names: Iterable[str], config: Tree) -> dict[str, Norm]:
    return {name: _build_norm(name, config) for name in names}


def _build_norm(name: str, config: Tree) -> Norm:
    """Return the built-in norm `name`, or the plug-in under `normalisation` in `config`."""
    if name in NORMS:
        return NORMS[name]
    plugins = config.get("normalisation", {})
    if name not in plugins:
        raise build_unknown_name_error("norm", name, map(repr, [*NORMS, *plugins]))
    prefix = f"normalisation.{name}"
    values = dict(plugins[name])
    cls = load_plugin_class("normalisation", values.pop("class", ""), prefix)
    return validate_options(cls, values, prefix)


def get_reported_rank(name: str, specs: dict[str, SystemSpec], shared_rank: int) -> int:
    """Return a system's rank, or 0 if it has none.

    A fusion has the experiment's `shared_rank` if a member does, and else its members' largest.
    """
    spec = specs[name]
    if isinstance(spec, Fusion):
        ranks = [get_reported_rank(member, specs, shared_rank) for member in spec.members]
        return shared_rank if shared_rank in ranks else max(ranks)
    return spec.rank if isinstance(spec, SystemConfig) else 0


def select_norms(name: str, specs: dict[str, SystemSpec], norms: Iterable[str]) -> list[str]:
    """Return those of the experiment's `norms` that apply to the system `name`."""
    spec = specs[name]
    if not supports_norms(name, specs):
        return ["none"]
    subsets = []
    if isinstance(spec, Fusion):
        members = (member for member in spec.members if supports_norms(member, specs))
        subsets = [select_norms(member, specs, norms) for member in members]
    elif isinstance(spec, SystemConfig) and spec.norms:
        subsets = [spec.norms]
    if not (selected := [norm for norm in norms if all(norm in subset for subset in subsets)]):
        raise InputError(
            f"The system {name} is restricted to norms that are not among norms={list(norms)}. "
            "Add one."
        )
    return selected


def supports_norms(name: str, specs: dict[str, SystemSpec]) -> bool:
    """Return False for external scores, which have no cohort, and for fusions of only those."""
    spec = specs[name]
    if isinstance(spec, Fusion):
        return any(supports_norms(member, specs) for member in spec.members)
    return isinstance(spec, SystemConfig)
