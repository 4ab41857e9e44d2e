"""Nuisance attribute projection (NAP)."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sre.models.runner import Runner
from sre.utils.arrays import Array, Arrays, sum_all


def project_out(vectors: Array, basis: Array) -> Array:
    """Return `vectors` (H, D) minus their projection on the orthonormal `basis` (D, R)."""
    return vectors - (vectors @ basis) @ basis.T


def find_principal_directions[Item](
    name: str,
    batches: Sequence[Item],
    load_vectors: Callable[[Item], Array],
    start: Array,
    iterations: int,
    runner: Runner,
) -> Array:
    """Return the top eigenvectors (D, R) of the batches' scatter, by subspace iteration.

    `start` is the initial basis. On within-speaker residuals, these are NAP's nuisance directions.
    """

    def run_iteration(state: Arrays) -> tuple[Arrays, float]:
        product = sum_all(
            runner.map(partial(_multiply_by_scatter, state["basis"], load_vectors), batches)
        )
        return {"basis": np.linalg.qr(product)[0]}, float(np.vdot(state["basis"], product))

    return runner.iterate(name, run_iteration, {"basis": np.linalg.qr(start)[0]}, iterations)[
        "basis"
    ]


def _multiply_by_scatter[Item](
    basis: Array, load_vectors: Callable[[Item], Array], batch: Item
) -> Array:
    vectors = load_vectors(batch)
    return vectors.T @ (vectors @ basis)
