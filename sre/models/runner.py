"""The executor of training loops. The engine's subclass adds workers, progress and checkpoints."""

from collections.abc import Callable, Iterator, Sequence

from sre.utils.arrays import Arrays, Mapper

Iteration = Callable[[Arrays], tuple[Arrays, float]]


class Runner:
    """Maps sequentially unless given a `mapper`, and records each loop's objectives by name."""

    def __init__(self, mapper: Mapper = map) -> None:
        self.mapper = mapper
        self.objectives: dict[str, list[float]] = {}

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        return self.mapper(function, items)

    def iterate(self, name: str, iteration: Iteration, state: Arrays, count: int) -> Arrays:
        """Return `state` after `count` calls of `iteration`: state → (next state, objective)."""
        for _ in range(count):
            state, objective = iteration(state)
            self.objectives.setdefault(name, []).append(objective)
        return state
