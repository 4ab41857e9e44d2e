"""The schema of an experiment's settings. The defaults are in conf/."""

import re
from collections.abc import Callable
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from sre.augmentation.condition import Condition
from sre.io.paths import expand_user
from sre.scores.calibration import LinearCalibration
from sre.scores.metrics import Cost
from sre.utils.options import Options

# Names become file names.
Name = Annotated[str, Field(pattern=r"^\w[\w.,=+ -]*$", max_length=150)]
Speeds = Annotated[
    tuple[Annotated[float, Field(ge=0.5, le=2)], ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    AfterValidator(lambda speeds: tuple(sorted(set(speeds) - {1}))),
]
Scale = Literal["full", "small", "tiny"]

# The conditions of `simulated_channels` and `simulated_calls`.
RANDOM_CHANNEL: dict[str, Any] = {"random_channel": True}
RANDOM_CALL = RANDOM_CHANNEL | {
    "band": ((100, 400), (3200, 4000)),
    "codec": ("g711", "g726@32", "g726@24"),
}


class UbmOptions(Options):
    size: int = Field(ge=1, le=2**14)
    variance_floor: float = Field(ge=1e-4, le=1)
    split_iterations: PositiveInt
    iterations: PositiveInt
    max_frames: Annotated[PositiveInt, BeforeValidator(lambda text: float(str(text)))]  # or 1e7


class CohortOptions(Options):
    list: str
    size: PositiveInt | None = None
    top: int = Field(ge=2)


class ConditionOptions(Condition):
    side: Literal["test", "enrol", "both"] = "test"
    calibration: Literal["matched", "clean"] = "matched"

    def to_condition(self) -> Condition:
        return Condition(**self.model_dump(include=set(Condition.model_fields)))

    def describe(self) -> str:
        """Return a label for tables and plots; empty if the audio is unchanged."""
        side = {"test": "tests", "enrol": "enrolments", "both": "enrolments and tests"}[self.side]
        if not (changes := self.to_condition().describe()):
            return ""
        if self.calibration == "clean":
            changes += "; the development set stays clean"
        return f"{side}: {changes}"


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Conditions = Annotated[tuple[Condition, ...], BeforeValidator(_to_list)]


class AugmentationOptions(Options):
    """Data augmentation of the training recordings, for every trainer after the UBM."""

    augmentation: Conditions = ()
    simulated_channels: NonNegativeInt
    simulated_calls: NonNegativeInt = 0
    simulated_speeds: Speeds = ()
    simulated_seconds: float | None = Field(default=None, ge=1)

    def list_conditions(self) -> list[Condition]:
        """Return the condition of each copy: those of the `simulated_*` presets, then the rest."""
        presets = [RANDOM_CHANNEL] * self.simulated_channels + [RANDOM_CALL] * self.simulated_calls
        return [
            Condition(speed=speed, seconds=self.simulated_seconds, **preset)
            for speed in (None, *self.simulated_speeds)
            for preset in ([{}, *presets] if speed else presets)
        ] + list(self.augmentation)


class EnrolmentOptions(Options):
    enrolment_augmentation: Conditions = Field((), exclude_if=not_)

    @field_validator("enrolment_augmentation")
    @classmethod
    def _reject_speed(cls, conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
        if any(condition.speed for condition in conditions):
            raise ValueError("A change of speed gives another speaker. Remove speed")
        return conditions


class EngineOptions(Options):
    name: Literal["local", "dask"]
    scheduler: str | None = None
    queue: Literal["slurm", "sge"] | None = None
    options: dict[str, Any] = Field(default_factory=dict)


Prior = Annotated[float, Field(gt=0, lt=1)]


class PrimaryPart(Options):
    """One part of Cprimary, which is the mean over parts of the mean cost over `priors`."""

    priors: list[Prior] = Field(min_length=1)
    where: dict[str, str] = Field(default_factory=dict)  # trial filter, by key column
    partitions: list[str] = Field(default_factory=list)  # the columns that it equalises


class CostOptions(Options):
    miss: PositiveFloat
    false_alarm: PositiveFloat
    target_prior: Prior
    primary: list[PrimaryPart] = Field(default_factory=list)

    def to_cost(self) -> Cost:
        return Cost(self.miss, self.false_alarm, self.target_prior)


class ReportOptions(Options):
    """Report settings. A system is named as `system.norm`, or as `system` for its best norm."""

    names: dict[str, str] = Field(default_factory=dict)  # display names, by system
    corpus: str | None = None  # display name
    curves: list[str] = Field(default_factory=list)  # the systems that share a plot
    baseline: str | None = None


class CorpusOptions(Options, extra="allow"):
    """Corpus settings. Any extra key is an argument of the `prepare` function."""

    name: str
    prepare: str
    detector: str
    scale: Scale | Literal["auto"]


class Fusion(Options):
    members: list[str] = Field(min_length=1)
    weights: Literal["logistic", "equal"] | list[float]

    def get_fixed_calibration(self, norm: str, in_telephone_band: bool) -> LinearCalibration | None:
        """Return the fusion weights under `norm`, or None if they must be trained."""
        if isinstance(self.weights, list):
            return LinearCalibration(tuple(self.weights), 0.0)
        equal_weights = LinearCalibration((1 / len(self.members),) * len(self.members), 0.0)
        return equal_weights if self.weights == "equal" else None


class External(Options):
    scores: str
    columns: str | None = None


class ConfigFileSchema(Options, extra="allow"):
    """The keys that are valid in a file of any config group."""

    defaults: list[Any] = Field(default_factory=list)

    @field_validator("defaults")
    @classmethod
    def _validate_defaults(cls, entries: list[Any]) -> list[Any]:
        if not all(
            type(entry) is str or (type(entry) is dict and len(entry) == 1) for entry in entries
        ):
            raise ValueError("Write each entry as `- name` or `- group: name`")
        return entries


class ScaleOverrides(Options, extra="allow"):
    """The overrides for one corpus scale, and additional ones for a gender-dependent run."""

    gender_dependent: dict[str, Any] = Field(default_factory=dict)


class RecipeSchema(Options, extra="allow"):
    """The keys of a recipe that are read before the full config is validated."""

    gender_dependent: bool = False
    system: dict[str, dict[str, Any]] = Field(default_factory=dict)
    sizes: dict[Scale, ScaleOverrides] = Field(default_factory=dict)
    site: dict[str, Any] = Field(default_factory=dict)
    paths_as_given: dict[str, str] = Field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = Field(default_factory=dict)


def _validate_unless_string(value: Any, validate: Callable[[Any], Any]) -> Any:
    return value if isinstance(value, str) else validate(value)


class Sweep(Options):
    """Each key of `over` has a list of values, or a string such as `range(0,60,20)`."""

    over: dict[
        str, Annotated[list[Any], Field(min_length=1), WrapValidator(_validate_unless_string)]
    ]
    fixed: dict[str, Any] | None = Field(None, alias="with")


class Settings(AugmentationOptions, EnrolmentOptions):
    """The top-level settings. Each system's settings are validated by its class."""

    recipe: Name
    corpus: CorpusOptions
    model: Path | None = None
    systems: list[Name] = Field(min_length=1)
    norms: list[Name] = Field(min_length=1)

    features: dict[str, Any]
    band: Literal["auto", "telephone", "wide"]
    ubm: UbmOptions
    cohort: CohortOptions
    training_share: float = Field(1, gt=0, le=1)
    condition: ConditionOptions = ConditionOptions()
    gender_dependent: bool
    overlap: Literal["remove", "keep"]

    rank: NonNegativeInt
    speaker_rank: NonNegativeInt | None
    relevance: PositiveFloat
    compensation: Literal["hybrid", "model", "feature"]
    training: Literal["joint", "decoupled"]
    seed: NonNegativeInt
    system: dict[str, dict[str, Any]]
    normalisation: dict[str, dict[str, Any]] = Field(default_factory=dict)

    calibration: Literal["linear", "quality"] = Field("linear", exclude_if=lambda v: v == "linear")
    cost: CostOptions
    costs: list[str] = Field(default_factory=list)
    report: ReportOptions = Field(default_factory=ReportOptions)
    resamples: int = Field(ge=100, le=100_000)
    breakdown: list[str] | None = None
    submission: Literal["sre06", "sre04", "sre01"] | None = None

    exp: str
    name: Name | None = None
    engine: EngineOptions
    jobs: PositiveInt | None = None
    device: str = "cpu"

    @property
    def root(self) -> Path:
        return expand_user(self.exp)

    @property
    def cache_directory(self) -> Path:
        return self.root.absolute() / "store"

    @field_validator("device", mode="before")
    @classmethod
    def _validate_device(cls, value: Any, info: ValidationInfo) -> str:
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?|torch-cpu", name := str(value).lower()):
            raise ValueError("Give cpu, cuda, cuda:N for the GPU numbered N, or torch-cpu")
        if name != "cpu" and getattr(info.data.get("engine"), "name", "local") != "local":
            raise ValueError("One process feeds a GPU, so set engine=local")
        return name

    @field_validator("systems", "norms", "breakdown", "costs", mode="before")
    @classmethod
    def _to_unique_list(cls, value: Any) -> Any:
        if isinstance(value, list):
            return [item for index, item in enumerate(value) if item not in value[:index]]
        return [value] if isinstance(value, str) else value
