"""Training loops that log and checkpoint each iteration."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from sre.models.devices import make_contiguous, to_device_of, to_numpy
from sre.models.runner import Iteration, Runner
from sre.utils import atomic_files
from sre.utils.arrays import Arrays, Mapper
from sre.utils.logging import log, track_progress


class CheckpointingRunner(Runner):
    def __init__(self, mapper: Mapper, checkpoint_directory: Path) -> None:
        super().__init__(mapper)
        self.checkpoint_directory = checkpoint_directory

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        return track_progress(self.mapper(function, items), "batches", len(items))

    def iterate(self, name: str, iteration: Iteration, state: Arrays, count: int) -> Arrays:
        path = self.checkpoint_directory / f"{name}.checkpoint"
        objectives = []
        if checkpoint := _load_checkpoint(path):
            objectives = checkpoint.pop("objectives").tolist()
            template = next(iter(state.values()))
            state = {key: to_device_of(array, template) for key, array in checkpoint.items()}
            log.info(f"    {name}: resuming after iteration {len(objectives)}")
        for _ in track_progress(range(len(objectives), count), name, count - len(objectives)):
            state, objective = iteration(state)
            # Use the memory layout of a loaded checkpoint, so a resumed run rounds identically.
            state = {key: make_contiguous(array) for key, array in state.items()}
            objectives.append(float(objective))
            log.debug(f"    {name}, iteration {len(objectives)}: objective {objective:.6f}")
            arrays: dict[str, Any] = {"objectives": objectives, **to_numpy(state)}
            with atomic_files.open_atomic(path) as file:
                np.savez(file, **arrays)
        if objectives:
            self.objectives[name] = objectives
        return state


def _load_checkpoint(path: Path) -> Arrays:
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):
        return {}
