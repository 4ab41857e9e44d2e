"""Reading the stage outputs that a finished experiment's manifest refers to."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from sre.augmentation.condition import Condition
from sre.cache.garbage_collection import acquire_read_lease
from sre.cache.npy import load_arrays
from sre.cache.shards import ShardIndex, ShardReader
from sre.cache.step import is_valid_entry, read_entry
from sre.errors import InputError
from sre.experiment.storage.experiment_manifest import BranchEntry, Manifest, SystemEntry
from sre.inference.cohort import BLOCK_FIELDS
from sre.inference.migrations import Description, migrate_parameters
from sre.inference.model_file import (
    TELEPHONE_KEY,
    BranchArrays,
    pack_bands,
    pack_subsystem,
    prefix_arrays,
)
from sre.models.gmm import Gmm
from sre.pipeline.stages.features import read_cached_embeddings, read_embedding_rows
from sre.pipeline.stages.groups import read_statistics
from sre.systems.base import BackgroundModel
from sre.utils.arrays import Array, Arrays, iter_slices

BATCH_SIZE = 32  # recordings

# Recording ids, and a function that reads their stage 1 outputs.
FeatureBatch = tuple[Sequence[str], Callable[[], Iterable[Array]]]


class CachedOutputs:
    """Each method raises InputError if an output is no longer the one that the experiment used."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.directory = directory
        self.manifest = manifest
        paths = Path(os.path.normpath(directory.absolute())), directory.resolve()
        candidates = [path.parent.parent / "store" for path in paths]  # either may involve a link
        self.cache_directory = next(filter(Path.is_dir, candidates), candidates[0])

    def load_background_model(self, system: str, sex: str) -> BackgroundModel:
        entry = self.manifest.systems[system]
        branch = entry.branches[sex]
        ubm = Gmm(**self._load_arrays(branch.ubm)) if branch.ubm else None
        arrays = self._load_arrays(*branch.parameters)
        arrays = migrate_parameters(self.manifest.format, entry.class_path, arrays)
        return BackgroundModel.from_arrays(ubm, arrays)

    def collect_model(self, system: str, norms: Sequence[str]) -> tuple[Description, Arrays]:
        """Return the contents of a model file of `system`, in the experiment's format.

        The model is for the first of `norms`, and its cohort is sufficient for all of them. No
        class is loaded, so that a system can be exported where its plug-in cannot be imported.
        """
        manifest = self.manifest
        [decision] = (
            d for d in manifest.decisions if (d["system"], d["norm"]) == (system, norms[0])
        )
        entries = {name: manifest.systems[name] for name in manifest.list_subsystems(system)}
        systems, arrays = self._collect_systems(entries, norms)
        description = decision | {
            "format": manifest.format,
            "warnings": manifest.warnings,
            "training": manifest.training,
            "normalisation": manifest.normalisations.get(norms[0]),
            "systems": systems,
        }
        if any(entry.telephone_branches for entry in entries.values()):
            entries = {name: entry.to_telephone_variant() for name, entry in entries.items()}
            systems, telephone_arrays = self._collect_systems(entries, norms)
            description[TELEPHONE_KEY] = {"systems": systems}
            arrays = pack_bands(arrays, telephone_arrays)
        return description, arrays

    def iter_feature_batches(self, system: str, ids: Sequence[str]) -> Iterator[FeatureBatch]:
        """Return batches of `ids`, skipping those that have no cached features for `system`."""
        all_ids = self.manifest.ids or {}
        [path] = {branch.features for branch in self.manifest.systems[system].branches.values()}
        if path not in self.manifest.extracted:  # an EmbeddingFileStep
            read_rows = partial(read_embedding_rows, self._get_directory(path))
            rows = pd.Index(list(all_ids)).get_indexer(ids)[:, None]  # so each is a matrix (1, D)
            spans = iter_slices(len(ids), BATCH_SIZE)
            return ((ids[span], partial(read_rows, rows[span])) for span in spans)
        extracted = set(self.manifest.extracted[path].split())
        keys = {name: key for name in ids if (key := all_ids[name].split(" ")[0]) in extracted}
        ids = list(keys)
        reader = self._get_reader(path, list(keys.values()))
        return (
            (ids[span], ShardReader(reader.directory, reader.locations[span]))
            for span in iter_slices(len(ids), BATCH_SIZE)
        )

    def _collect_systems(
        self, entries: Mapping[str, SystemEntry], norms: Sequence[str]
    ) -> tuple[Description, Arrays]:
        blocks = {block for norm in norms for block in self.manifest.get_norm_blocks(norm)}
        systems = {name: _describe_system(name, entry, norms[0]) for name, entry in entries.items()}
        arrays: Arrays = {}
        for name, entry in entries.items():
            branches = {}
            for sex, branch in entry.branches.items():
                ubm = self._load_arrays(branch.ubm)
                with acquire_read_lease(self.cache_directory):
                    cohort = self._load_cohort(entry, branch, blocks, ubm)
                branches[sex] = BranchArrays(ubm, self._load_arrays(*branch.parameters), cohort)
            weights = self._load_arrays(entry.weights)
            arrays |= prefix_arrays(name, pack_subsystem(weights, branches))
        return systems, arrays

    def _load_cohort(
        self, entry: SystemEntry, branch: BranchEntry, blocks: set[str], ubm: Arrays
    ) -> Arrays:
        """Return only the fields of a Cohort that `blocks` need."""
        if branch.cohort_arrays:
            names = {"speakers"}.union(*(BLOCK_FIELDS[block] for block in blocks))
            arrays = self._load_arrays(branch.cohort_arrays)
            return {name: array for name, array in arrays.items() if name in names}
        cohort = {"speakers": np.array(branch.cohort_speakers, int)}
        if "t" in blocks:
            cohort |= self._load_arrays(branch.cohort_models)
        if "cohort" in blocks:
            scores = self._load_arrays(branch.cohort_scores)["scores"]
            has_speech = ~np.isnan(scores.diagonal())
            cohort["scores"] = scores[np.ix_(has_speech, has_speech)]
        if "z" not in blocks:
            return cohort
        if branch.stats:
            reader = self._get_reader(branch.stats, branch.cohort)
            statistics = read_statistics(reader, ubm["means"].shape)
            cohort |= {"counts": statistics.counts, "first": statistics.first}
        if entry.scores_frames:
            frames = list(self._get_reader(branch.features, branch.cohort)())
            cohort |= {"frames": np.concatenate(frames), "ends": np.cumsum(list(map(len, frames)))}
        elif entry.reads_embeddings:
            reader = self._get_reader(branch.features, branch.cohort)
            cohort["embeddings"] = read_cached_embeddings(reader)
        return cohort

    def _load_arrays(self, *paths: str | None) -> Arrays:
        arrays: Arrays = {}
        for path in filter(None, paths):
            arrays |= load_arrays(self._get_directory(path))
        return arrays

    def _get_directory(self, path: str) -> Path:
        directory = self.cache_directory / path
        fingerprint = self.manifest.uses[path]
        if not is_valid_entry(directory) or read_entry(directory)["fingerprint"] != fingerprint:
            raise self._build_missing_output_error(directory)
        return directory

    def _get_reader(self, path: str, keys: Sequence[str]) -> ShardReader:
        index = ShardIndex.read_verified(self._get_directory(path), keys)
        if not index.has_keys(keys).all():
            raise self._build_missing_output_error(index.directory)
        return index.get_reader(keys)

    def _build_missing_output_error(self, directory: Path) -> InputError:
        return InputError(
            f"{directory} is missing, damaged or made anew. Keep {self.directory} beside its "
            "store, or repeat the command in its run.log to recompute the output."
        )


def _describe_system(name: str, entry: SystemEntry, norm: str) -> Description:
    """Return the system's entry in a model's description. Raise if no model can hold it."""
    if any(Condition(**values).needs_recordings for values in entry.enrolment_augmentation):
        raise InputError(
            f"The enrolment_augmentation of {name} reads babble, noise or RIR files, which a "
            "model does not include. Use generated noise and rooms, and run it again."
        )
    if entry.external or any(branch.front_end is None for branch in entry.branches.values()):
        raise InputError(
            f"{name} uses precomputed scores, features or embeddings, so it cannot verify "
            "audio. Choose another system (--system), or train from audio."
        )
    # The model's checksum covers exactly these keys, so galleries depend on them.
    description = entry.model_dump(
        exclude_unset=True,
        exclude={"branches", "telephone_branches", "telephone_fusions", "weights"},
    )
    if entry.members:
        return description | {"fusion": entry.fusions[norm]}
    return description | {"front_ends": {sex: b.front_end for sex, b in entry.branches.items()}}
