"""`model=`: an experiment that loads a TrainedSystem instead of training the recipe's systems."""

from dataclasses import dataclass, replace
from typing import Self

from sre.cache.keys import compute_cache_key
from sre.config.compose import ComposedConfig
from sre.config.overrides import RUNTIME_KEYS
from sre.config.schema import Fusion
from sre.config.trees import Tree, expand_dotted_keys, flatten_tree, select_keys
from sre.data.leakage import count_trained_recordings, fingerprint_audio
from sre.data.protocol import Protocol
from sre.errors import InputError, build_unknown_name_error, format_examples
from sre.experiment.result import ExperimentResult
from sre.frontend.embedding import EmbeddingExtractor
from sre.inference.trained_system import BOTH_SEXES, TrainedSystem
from sre.io.paths import expand_user
from sre.pipeline.condition_sources import list_condition_sources
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.systems import PretrainedSystem, SystemSpec, build_norms
from sre.scores.calibration import LinearCalibration
from sre.scores.norms import Norm

# Only these keys determine the results, plus any MODEL_KEYS that the user sets.
EVALUATION_KEYS = (
    "recipe",
    "corpus",
    "model",
    "overlap",
    "condition",
    "calibration",
    "seed",
    "cost",
    "costs",
    "report",
    "resamples",
    "breakdown",
    "submission",
)
MODEL_KEYS = ("systems", "norms", "cohort.list", "cohort.size", "cohort.top")


class TrainedFusion(Fusion):
    fusions: dict[str, LinearCalibration]  # by norm
    telephone_fusions: dict[str, LinearCalibration]

    def get_fixed_calibration(self, norm: str, in_telephone_band: bool) -> LinearCalibration | None:
        """Trained weights, which have an offset, apply only to their norm; fixed ones to any."""
        fusions = self.telephone_fusions if in_telephone_band else self.fusions
        first = next(iter(fusions.values()))
        return fusions.get(norm, None if first.offset else first)


@dataclass(frozen=True)
class PretrainedExperiment(ExperimentConfig):
    """`systems` is empty until `load_systems`, so that a sweep holds one model at a time."""

    is_pretrained = True

    loaded_model: TrainedSystem | None = None

    @classmethod
    def from_composed(cls, composed: ComposedConfig) -> Self:
        values = composed.dump_result_settings()
        explicit_keys = composed.explicit_keys.intersection(MODEL_KEYS)
        explicit = (item for item in flatten_tree(values).items() if item[0] in explicit_keys)
        evaluated = {key: values[key] for key in EVALUATION_KEYS if key in values}
        return cls(
            **vars(replace(composed, scale_overrides={})),
            systems={},
            norms=build_norms(composed.settings.norms, composed.resolved),
            config=composed.build_identity(evaluated | expand_dotted_keys(explicit)),
        )

    @property
    def model(self) -> TrainedSystem:
        assert self.loaded_model
        return self.loaded_model

    @property
    def uses_model_cohort(self) -> bool:
        return "cohort.list" not in self.explicit_keys

    def dump_resolved_settings(self) -> Tree:
        values = super().dump_resolved_settings()
        return {key: values[key] for key in (*self.config, *RUNTIME_KEYS)}

    def describe_selection(self) -> str:
        return f"model={self.settings.model}"

    def ignores_override(self, key: str) -> bool:
        if key == "corpus.detector":
            return True
        if key in ("corpus.adapt", "cohort.size") and self.uses_model_cohort:
            return True
        read_keys = *EVALUATION_KEYS, *MODEL_KEYS, *RUNTIME_KEYS, "normalisation", "norm", "site"
        return key != "cohort" and not select_keys([key], *read_keys)

    def rejects_override(self, key: str, is_swept: bool) -> bool:
        """An ignored key that is not swept becomes a warning in the results instead."""
        return is_swept and self.ignores_override(key)

    def load_systems(self) -> Self:
        """The system, norm and cohort are those of the model, unless the user set them."""
        name = None
        if "systems" in self.explicit_keys:
            name, *others = self.settings.systems
            if others:
                raise InputError(
                    "model= runs one system. Name one, or sweep them with -m systems=a,b."
                )
        model = self._read_model(name)
        name = name or model.name
        if name not in (names := [*model.subsystems, *model.fusions]):
            raise build_unknown_name_error(f"system of {model.source}", name, names)
        norms = self.norms if "norms" in self.explicit_keys else {model.norm_name: model.norm}
        if self.uses_model_cohort:
            _check_cohort(model, norms)
        is_gender_dependent = BOTH_SEXES not in model.sexes
        settings = self.settings.model_copy(
            update={
                "systems": [name],
                "norms": list(norms),
                "gender_dependent": is_gender_dependent,
            }
        )
        specs = self._build_specs(model, name)
        return replace(self, settings=settings, systems=specs, norms=norms, loaded_model=model)

    def collect_warnings(self, protocol: Protocol) -> list[str]:
        warnings = []
        if self.model.corpus == "synthetic":
            warnings.append("The model was trained on synthetic voices.")
        training = self.get_inherited_fingerprints()
        if count := count_trained_recordings(protocol, training):
            warnings.append(
                f"Overlap: the model was trained on {count:,} of the evaluated recordings, or on "
                "other parts of their files."
            )
        sources = list_condition_sources(
            transform
            for recordings in protocol.degraded_recordings.values()
            for recording in recordings.values()
            for transform, _ in recording.transforms
        )
        if names := [r.name for r in sources if training.intersection(fingerprint_audio(r))]:
            examples = format_examples(names)
            warnings.append(f"Data leakage: the model was trained with the condition's {examples}.")
        if ignored_keys := [key for key, *_ in self.overrides if self.ignores_override(key)]:
            examples = format_examples(ignored_keys)
            warnings.append(f"The model is trained already, so {examples} had no effect.")
        return warnings

    def get_inherited_fingerprints(self) -> set[str]:
        return set(self.model.training_fingerprints)

    def get_inherited_provenance(self) -> Tree:
        return {"model": {"checksum": self.model.checksum, **self.model.provenance}}

    def compute_inherited_key(self) -> str:
        return compute_cache_key(self.model.description, PretrainedExperiment)

    def get_calibrated_system(self) -> TrainedSystem | None:
        is_matched = self.condition_text and self.settings.condition.calibration != "clean"
        has_same_cohort = self.uses_model_cohort and "cohort.top" not in self.explicit_keys
        return self.model if has_same_cohort and not is_matched and len(self.norms) == 1 else None

    def _read_model(self, system: str | None) -> TrainedSystem:
        """`model` is a model file, or the directory of an experiment that has `system`."""
        assert self.settings.model
        path = expand_user(self.settings.model)
        classes = self.search_path.iter_plugin_classes()
        if not path.is_dir():
            return TrainedSystem.load(path, classes)
        result = ExperimentResult(path, classes)
        requested_norms = self.settings.norms if "norms" in self.explicit_keys else []
        norms = [norm for norm in result.results["norm"].unique() if norm in requested_norms]
        system, norm = result.select_system(system, norms[0] if norms else None)
        return result.load_system(system, norm, norms)

    def _build_specs(self, model: TrainedSystem, name: str) -> dict[str, SystemSpec]:
        """Return the subsystem or fusion `name`, after any members."""
        telephone_model = model.telephone or model
        if name in model.fusions:
            members, weights = model.fusions[name]
            specs: dict[str, SystemSpec] = {}
            for member in members:
                specs |= self._build_specs(model, member)
            specs[name] = TrainedFusion(
                members=list(members),
                weights="logistic",
                fusions=dict(weights),
                telephone_fusions=dict(telephone_model.fusions[name].weights),
            )
            return specs
        subsystem = model.subsystems[name]
        cohort = self.settings.cohort
        if "cohort.top" not in self.explicit_keys:
            cohort = cohort.model_copy(update={"top": subsystem.cohort_top})
        telephone = model.telephone.subsystems[name].extractor if model.telephone else None
        if subsystem.accepts_narrowband:
            assert isinstance(subsystem.extractor, EmbeddingExtractor)
            telephone = subsystem.extractor.to_narrowband()  # only its sample rate is read
        spec = PretrainedSystem(
            subsystem=subsystem,
            telephone_subsystem=telephone_model.subsystems[name],
            source=model.source,
            system=subsystem.system,
            front_end=subsystem.extractor,
            telephone_front_end=telephone,
            band="wide" if subsystem.accepts_narrowband else "auto",
            rank=subsystem.rank,
            cohort=cohort,
            cohort_source="model" if self.uses_model_cohort else "corpus",
            enrolment_augmentation=subsystem.enrolment_augmentation,
            accepts_narrowband=subsystem.accepts_narrowband,
        )
        return {name: spec}


def _check_cohort(model: TrainedSystem, norms: dict[str, Norm]) -> None:
    cohorts = [c for subsystem in model.subsystems.values() for c in subsystem.cohorts.values()]
    for name, norm in norms.items():
        if not all(cohort.has_block(block) for cohort in cohorts for block in norm.blocks):
            raise InputError(
                f"{model.source} holds a cohort for the norm {model.norm_name}, which is "
                f"insufficient for {name}. Give a new cohort with cohort.list, or omit norms."
            )
