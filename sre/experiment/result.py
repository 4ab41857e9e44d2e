"""`sre.open`: a finished experiment's scores, trained systems and intermediate arrays."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from sre.cache.garbage_collection import acquire_read_lease
from sre.config.search_path import ConfigSearchPath
from sre.engine.threads import open_threads
from sre.errors import InputError, build_unknown_name_error, format_examples
from sre.experiment.intermediates import compute_intermediate, get_subspace
from sre.experiment.storage.cached_outputs import CachedOutputs, FeatureBatch
from sre.experiment.storage.directory import read_results
from sre.experiment.storage.experiment_manifest import Manifest
from sre.experiment.storage.trial_scores import read_experiment_trials, read_trial_values
from sre.inference.development_sample import DevelopmentSample
from sre.inference.migrations import Description
from sre.inference.model_file import ClassLoader
from sre.inference.recalibration import recalibrate
from sre.inference.scorer import Scorer
from sre.inference.trained_system import TrainedSystem
from sre.inference.verifier import Verifier
from sre.io.audio.source import FilePath
from sre.io.dumps import write_dump
from sre.models.gmm import Gmm
from sre.report.selection import select_best_row
from sre.scores.calibrated import format_system_label
from sre.scores.metrics import Cost
from sre.systems.base import BackgroundModel, System
from sre.utils.arrays import Array, Arrays
from sre.utils.logging import log

ArrayKind = Literal["features", "statistics", "vectors", "factors", "ubm", "subspace"]

UNCALIBRATED_WARNING = "The model is not calibrated on short or noisy audio."


class ExperimentResult:
    """The experiment in `directory`. `classes` are any plug-in systems, front ends or norms.

    Where a method takes a `system` or a `norm`, the default is the best on the development set.
    A fusion's arrays are those of its first member. `sex` selects a gender-dependent model.

        run = sre.open("exp/demo/default")
        run.vectors("eval000-0", system="svm")
    """

    def __init__(self, directory: FilePath, classes: Iterable[type] = ()) -> None:
        self.directory = Path(directory)
        self.manifest = Manifest.read(self.directory)
        self.results: pd.DataFrame = read_results(self.directory)
        classes = classes or ConfigSearchPath().iter_plugin_classes()
        self.loader = ClassLoader(str(self.directory), classes)
        self._outputs = CachedOutputs(self.directory, self.manifest)
        self.cache_directory = self._outputs.cache_directory

    @property
    def recordings(self) -> list[str]:
        """The ids of all recordings."""
        return list(self._get_ids())

    def scores(self, system: str | None = None, norm: str | None = None) -> pd.DataFrame:
        """Return a row for each trial: `set`, `model`, `test`, `target`, `score` and `llr`."""
        selection = self.select_system(system, norm)
        sets = list(self.results["set"].unique())
        scores = read_trial_values(self.directory / "scores", sets, *selection)
        llrs = read_trial_values(self.directory / "llrs", sets, *selection)
        return read_experiment_trials(self.directory, sets).assign(score=scores, llr=llrs)

    def trained(self, system: str | None = None, norm: str | None = None) -> Verifier:
        """Return a verifier for the model that `sre export` would write."""
        return Verifier(self.calibrate_system(self.load_system(*self.select_system(system, norm))))

    def ubm(self, system: str | None = None, sex: str | None = None) -> Gmm:
        return self._load_background_model(system, sex).ubm

    def subspace(self, system: str | None = None, sex: str | None = None) -> Array:
        """Return Matrouf's U, Kenny's u, or the total variability matrix: (C, F, R), whitened."""
        matrix = get_subspace(self._load_background_model(system, sex))
        if matrix is None:
            raise self._build_missing_array_error(system, "subspace")
        return matrix

    def features(self, recording: str, system: str | None = None) -> Array:
        """Return the speech frames, (T, F)."""
        return self._compute_recording_array("features", recording, system)

    def statistics(self, recording: str, system: str | None = None) -> Array:
        """Return each Gaussian's count n, then its centred and whitened f: (C, 1 + F)."""
        return self._compute_recording_array("statistics", recording, system)

    def vectors(self, recording: str, system: str | None = None) -> Array:
        """Return the supervector, i-vector or network embedding before any back end, (D,)."""
        return self._compute_recording_array("vectors", recording, system)

    def factors(self, recording: str, system: str | None = None) -> Array:
        """Return the channel factors x, (R,)."""
        return self._compute_recording_array("factors", recording, system)

    def items(self, kind: ArrayKind, system: str | None = None) -> Iterator[tuple[str, Array]]:
        """Yield (id, array) for each recording with speech that the system has read.

        For `ubm` and `subspace`, yield (name, array) instead.
        """
        if kind not in get_args(ArrayKind):
            raise build_unknown_name_error("kind of array", kind, get_args(ArrayKind))
        if kind not in ("ubm", "subspace"):
            yield from self._iter_arrays(kind, self.recordings, system)
            return
        sexes = self.manifest.systems[self.resolve_system(system)].branches
        for sex in sexes:
            suffix = f"-{sex}" if len(sexes) > 1 else ""
            if kind == "subspace":
                yield kind + suffix, self.subspace(system, sex)
                continue
            for name, array in self.ubm(system, sex).to_arrays().items():
                yield name + suffix, array

    def dump(self, kind: ArrayKind, out: FilePath, system: str | None = None) -> int:
        """Write `items` to an .npz, or to a Kaldi .ark with its .scp, and return their count."""
        count = 0

        def count_items() -> Iterator[tuple[str, Array]]:
            nonlocal count
            for item in self.items(kind, system):
                count += 1
                yield item

        write_dump(Path(out), count_items())
        return count

    def select_system(
        self, system: str | None, norm: str | None, allow_frames: bool = True
    ) -> tuple[str, str]:
        """Return the best (system, norm) on the development set that matches the arguments.

        Without `allow_frames`, those whose model would hold the cohort's frames are excluded.
        """
        results = self.results
        for column, value in {"system": system, "norm": norm}.items():
            if value is None:
                continue
            if value not in (values := results[column].unique()):
                raise build_unknown_name_error(f"{column} of {self.directory}", value, values)
            results = results[results[column] == value]
        pairs = zip(results["system"], results["norm"], strict=True)
        allowed = results[[allow_frames or not self.manifest.needs_frames(*pair) for pair in pairs]]
        system, norm = select_best_row(allowed if len(allowed) else results)[["system", "norm"]]
        if allowed.empty:
            raise InputError(
                f"{format_system_label(system, norm)} needs the frame features of the cohort, "
                f"which may be licensed speech. To include them in the model, give --system "
                f"{system} --norm {norm}. Or run the experiment with norms=[t] too, which needs "
                f"none."
            )
        return system, norm

    def resolve_system(self, system: str | None = None) -> str:
        """Return the name of the system whose arrays the argument `system` selects."""
        systems = self.manifest.systems
        if system is not None and system not in systems:
            raise build_unknown_name_error(f"system of {self.directory}", system, systems)
        names = self.manifest.list_subsystems(system or self.select_system(None, None)[0])
        for name in names:
            if systems[name].branches:
                return name
        raise InputError(f"{names[-1]} has only scores. Choose another system (--system).")

    def load_system(self, system: str, norm: str, other_norms: Sequence[str] = ()) -> TrainedSystem:
        """Return `system` under `norm`, with a cohort that also suffices for `other_norms`."""
        return TrainedSystem.deserialise(
            *self.collect_model(system, norm, other_norms), self.loader
        )

    def collect_model(
        self, system: str, norm: str, other_norms: Sequence[str] = ()
    ) -> tuple[Description, Arrays]:
        """Return the serialised form of `load_system`, in the format of the experiment."""
        description, arrays = self._outputs.collect_model(system, [norm, *other_norms])
        return description | {key: self.results[key].iloc[0] for key in ("corpus", "cost")}, arrays

    def calibrate_system(self, trained: TrainedSystem) -> TrainedSystem:
        """Return `trained` calibrated for short and noisy audio; if that fails, warn instead."""
        try:
            if not (self.manifest.sample and self.manifest.cost):
                raise InputError("The experiment is from an earlier release.")
            sample = DevelopmentSample.from_dict(self.manifest.sample)
            with open_threads() as mapper:
                return recalibrate(trained, sample, Cost(*self.manifest.cost), mapper)
        except InputError as error:
            remedy = "Run the experiment again, and export that run."
            log.warning(f"{UNCALIBRATED_WARNING} {error} {remedy}")
            return trained

    def _get_ids(self) -> dict[str, str]:
        if self.manifest.ids is None:
            raise InputError(
                f"{self.directory} is from an earlier release, which stored no recording ids. "
                "Repeat the command in its run.log."
            )
        return self.manifest.ids

    def _load_background_model(self, system: str | None, sex: str | None) -> BackgroundModel:
        name = self.resolve_system(system)
        sexes = list(self.manifest.systems[name].branches)
        if len(sexes) > 1 and sex not in sexes:
            raise InputError(f"This system is gender-dependent. Give sex= as {' or '.join(sexes)}.")
        return self._outputs.load_background_model(name, sex if sex in sexes else sexes[0])

    def _compute_recording_array(
        self, kind: ArrayKind, recording: str, system: str | None
    ) -> Array:
        if recording not in (ids := self._get_ids()):
            examples = format_examples(ids, 3)
            raise InputError(f"No recording is called {recording}; ids are like {examples}.")
        for _, array in self._iter_arrays(kind, [recording], system):
            return array
        name = self.resolve_system(system)
        raise InputError(f"{recording} holds no speech, or {name} never read it.")

    def _iter_arrays(
        self, kind: ArrayKind, ids: Sequence[str], system: str | None
    ) -> Iterator[tuple[str, Array]]:
        name = self.resolve_system(system)
        entry = self.manifest.systems[name]
        instance = self.loader.create_instance(System, entry.class_path, entry.settings)
        scorers = {
            sex: Scorer(instance, self._outputs.load_background_model(name, sex))
            for sex in entry.branches
        }
        compute_batch = partial(self._compute_batch_arrays, kind, name, scorers)
        with acquire_read_lease(self.cache_directory), open_threads() as mapper:
            for arrays in mapper(compute_batch, self._outputs.iter_feature_batches(name, ids)):
                yield from arrays

    def _compute_batch_arrays(
        self, kind: ArrayKind, system: str, scorers: dict[str, Scorer], batch: FeatureBatch
    ) -> list[tuple[str, Array]]:
        ids, read_matrices = batch
        arrays = []
        for name, matrix in zip(ids, read_matrices(), strict=True):
            if matrix.any():
                sex = self._get_ids()[name].partition(" ")[2]
                candidates = [scorers[sex]] if sex in scorers else list(scorers.values())
                if (array := compute_intermediate(kind, matrix, candidates)) is None:
                    raise self._build_missing_array_error(system, kind)
                arrays.append((name, array))
        return arrays

    def _build_missing_array_error(self, system: str | None, kind: str) -> InputError:
        systems = format_examples(self.manifest.systems, 20)
        return InputError(
            f"{self.resolve_system(system)} has no {kind}. Choose with --system from {systems}."
        )


open = ExperimentResult
