"""experiment.json: where in the stage cache a finished experiment's trained systems are."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sre.cache.stage import DEVICE_STAGES
from sre.config.schema import External, Fusion
from sre.data.leakage import fingerprint_audio
from sre.errors import InputError
from sre.experiment.storage.directory import MANIFEST_FILE, read_experiment_manifest
from sre.frontend.bandwidth import TELEPHONE_HZ
from sre.frontend.embedding import EmbeddingExtractor
from sre.inference.migrations import migrate_manifest
from sre.inference.model_file import serialise_options
from sre.io.checksums import dump_settings
from sre.pipeline.condition_sources import list_condition_sources
from sre.pipeline.stages.features import FeatureStep
from sre.pipeline.stages.imported import CohortImportStep
from sre.scores.calibrated import CalibratedScores
from sre.scores.norms import NORMS
from sre.utils.options import format_class_path

if TYPE_CHECKING:
    from sre.pipeline.plan import Plan
    from sre.pipeline.training_plan import SubsystemSteps


class _Entry(BaseModel):
    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)


class BranchEntry(_Entry):
    """A system for one sex. Its strings are directories relative to the stage cache."""

    front_end: dict[str, Any] | None  # None for precomputed features or embeddings
    features: str
    ubm: str | None
    stats: str | None
    parameters: Annotated[list[str], Field(alias="learned")]
    cohort_arrays: str | None = None  # an imported cohort, which replaces the fields below
    cohort: list[str] = []  # recording keys
    cohort_speakers: list[int] = []
    cohort_models: str | None = None
    cohort_scores: str | None = None


class SystemEntry(_Entry):
    """External scores, a fusion, or a trained system. The fields of the other two are unset."""

    external: str | None = None
    members: list[str] = []
    fusions: dict[str, Any] = {}  # the weights, by norm
    telephone_fusions: dict[str, Any] = {}
    class_path: Annotated[str, Field(alias="class")] = ""
    settings: dict[str, Any] = {}
    scores_frames: bool = False
    reads_embeddings: Annotated[bool, Field(alias="of_vectors")] = False
    top: int = 0
    rank: int = 0
    weights: str | None = None  # the directory of an embedding extractor's weights
    branches: dict[str, BranchEntry] = {}  # by sex
    telephone_branches: dict[str, BranchEntry] = {}  # those of its telephone variant
    enrolment_augmentation: list[dict[str, Any]] = []
    accepts_narrowband: bool = False

    def to_telephone_variant(self) -> Self:
        """Return the entry with the branches or the weights of its telephone band, if any."""
        variant = {"branches": self.telephone_branches, "fusions": self.telephone_fusions}
        return self.model_copy(update={key: value for key, value in variant.items() if value})


class Manifest(_Entry):
    """The keys that ExperimentResult reads. Those with a default are absent in older formats."""

    format: int
    systems: dict[str, SystemEntry]
    decisions: list[dict[str, Any]]  # system, norm, threshold and calibration
    uses: dict[str, str]  # {cache directory: fingerprint}
    warnings: list[str] = []
    normalisations: dict[str, Any] = {}  # the settings of plug-in norms
    norm_blocks: dict[str, list[str]] = {}
    cost: tuple[float, float, float] | None = None
    sample: dict[str, Any] | None = None  # a DevelopmentSample
    extracted: dict[str, str] = {}  # {directory of a FeatureStep: space-separated recording keys}
    ids: dict[str, str] | None = None  # {recording id: "KEY SEX"}
    training: list[str] = []  # fingerprints of the training audio

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the manifest of the experiment in `directory`, in any released format."""
        try:
            return cls.model_validate(migrate_manifest(read_experiment_manifest(directory)))
        except ValidationError as error:
            raise InputError(
                f"Invalid manifest {directory / MANIFEST_FILE}: {error}\nRepeat the command in "
                "its run.log."
            ) from None

    def list_subsystems(self, system: str) -> list[str]:
        """Return all the systems that `system` fuses, at any depth, followed by `system`."""
        members = self.systems[system].members
        names = (name for member in members for name in self.list_subsystems(member))
        return [*dict.fromkeys(names), system]

    def get_norm_blocks(self, norm: str) -> Sequence[str]:
        return NORMS[norm].blocks if norm in NORMS else self.norm_blocks[norm]

    def needs_frames(self, system: str, norm: str) -> bool:
        """Return whether a model of `system` and `norm` holds the cohort's frame features."""
        entries = (self.systems[name] for name in self.list_subsystems(system))
        scores_frames = any(entry.scores_frames and not entry.reads_embeddings for entry in entries)
        return scores_frames and "z" in self.get_norm_blocks(norm)


def describe_experiment(plan: "Plan", calibrated: Sequence[CalibratedScores]) -> dict[str, Any]:
    """Return the keys of the manifest that depend on the plan, as JSON values."""
    steps = plan.steps.values()
    protocol = plan.protocol
    training = plan.experiment.get_inherited_fingerprints() | {
        fingerprint
        for name in protocol.lists.index[protocol.lists.any(axis=1)].tolist()
        for fingerprint in fingerprint_audio(protocol.recordings[name])
    }
    for source in list_condition_sources(protocol.augmentations.values()):
        training |= set(fingerprint_audio(source))
    recordings = dict(protocol.recordings)
    for degraded in protocol.degraded_recordings.values():
        recordings |= degraded
    keys = {key for step in steps for key in getattr(step, "requested_recordings", ())}
    return {
        "systems": {
            name: _describe_system(plan, name).model_dump(exclude_unset=True)
            for name in plan.experiment.systems
        },
        "normalisations": {
            name: serialise_options(norm) for name, norm in plan.norms.items() if name not in NORMS
        },
        "norm_blocks": {name: norm.blocks for name, norm in plan.norms.items()},
        "decisions": [
            {"system": scores.system, "norm": scores.norm, "threshold": scores.threshold}
            | {"calibration": asdict(scores.calibration)}
            for scores in calibrated
        ],
        "cost": plan.settings.cost.to_cost(),
        "devices": {str(stage): plan.get_stage_devices(stage) for stage in DEVICE_STAGES},
        "uses": {step.relative_path: step.get_fingerprint() for step in steps},
        "recordings": sorted(keys),
        "extracted": {
            step.relative_path: " ".join(step.requested_recordings)
            for step in steps
            if isinstance(step, FeatureStep)
        },
        "ids": {
            name: f"{recordings[name].key} {sex}"
            for name, sex in zip(recordings, protocol.sexes.tolist(), strict=True)
        },
        "training": sorted(training),
    }


def _describe_system(plan: "Plan", name: str) -> SystemEntry:
    spec = plan.experiment.systems[name]
    if isinstance(spec, External):
        return SystemEntry(external=spec.scores)
    if isinstance(spec, Fusion):
        steps = {norm: plan.get_final_step(name, norm) for norm in plan.get_norms(name)}
        fusions, telephone_fusions = (
            {norm: step.read_entry()[key] for norm, step in steps.items()}
            for key in ("fusion", "telephone_fusion")
        )
        return SystemEntry(
            members=spec.members, fusions=fusions, telephone_fusions=telephone_fusions
        )
    system = spec.system
    entry = SystemEntry(
        class_path=format_class_path(type(system)),
        settings=dump_settings(system),
        scores_frames=(system.scores_frames or not system.uses_ubm) and not spec.reads_embeddings,
        reads_embeddings=spec.reads_embeddings,
        top=spec.cohort.top,
        rank=spec.rank,
        branches={
            sex: _describe_branch(steps) for sex, steps in plan.subsystem_steps[name].items()
        },
    )
    if name in plan.weight_steps:
        entry.weights = plan.weight_steps[name].relative_path
    if spec.reads_audio and (conditions := spec.enrolment_augmentation):
        entry.enrolment_augmentation = [item.model_dump(mode="json") for item in conditions]
    if name in plan.telephone_steps:
        entry.telephone_branches = {
            sex: _describe_branch(steps) for sex, steps in plan.telephone_steps[name].items()
        }
    elif extractor := _get_wideband_extractor(plan, name):
        if spec.accepts_narrowband:
            entry.accepts_narrowband = True
        elif spec.telephone_front_end and spec.band == "auto":  # with the same back end
            update = {"front_end": serialise_options(extractor.to_narrowband())}
            entry.telephone_branches = {
                sex: branch.model_copy(update=update) for sex, branch in entry.branches.items()
            }
    return entry


def _get_wideband_extractor(plan: "Plan", name: str) -> EmbeddingExtractor | None:
    features = next(iter(plan.subsystem_steps[name].values())).background.features
    extractor = getattr(features, "extractor", None)
    is_wideband = isinstance(extractor, EmbeddingExtractor) and extractor.high_hz > TELEPHONE_HZ
    return extractor if is_wideband else None


def _describe_branch(steps: "SubsystemSteps") -> BranchEntry:
    background, cohort, cohort_models, cohort_scores = steps
    features = background.features
    stats = background.stats
    entry = BranchEntry(
        front_end=None,
        features=features.relative_path,
        ubm=stats.ubm.relative_path if stats else None,
        stats=stats.relative_path if stats else None,
        parameters=[step.relative_path for step in background.training_steps],
    )
    if isinstance(features, FeatureStep) and all(
        recording.source.kind != "features" for recording in features.requested_recordings.values()
    ):
        entry.front_end = serialise_options(features.extractor)
    if isinstance(cohort, CohortImportStep):
        entry.cohort_arrays = cohort.relative_path
        return entry
    entry.cohort = [recording.key for group in cohort.speech_groups for recording in group]
    entry.cohort_speakers = cohort.speakers[cohort.get_speech_mask()].tolist()
    entry.cohort_models = cohort_models.relative_path if cohort_models else None
    entry.cohort_scores = cohort_scores.relative_path if cohort_scores else None
    return entry
