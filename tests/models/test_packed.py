import numpy as np
import pytest

from sre.models.kernels.packed import pack, solve, unpack


def draw_definite_matrices(rng, count, rank):
    factors = rng.normal(size=(count, rank, rank + 2))
    return factors @ factors.mT


@pytest.mark.parametrize(("count", "rank", "columns"), [(1, 1, 1), (8, 5, 3), (19, 33, 2)])
def test_solve_matches_numpy(count, rank, columns, rng):
    a = draw_definite_matrices(rng, count, rank)
    b = rng.normal(size=(count, columns, rank))
    solution = solve(pack(a), b, ridge=0.5, invert=True)
    ridged = a + 0.5 * np.eye(rank)
    np.testing.assert_allclose(solution.vectors, np.linalg.solve(ridged, b.mT).mT, atol=1e-10)
    np.testing.assert_allclose(solution.log_determinants, np.linalg.slogdet(ridged)[1])
    np.testing.assert_allclose(unpack(solution.inverses, rank), np.linalg.inv(ridged), atol=1e-10)
    assert solution.is_definite.all()


def test_solve_flags_only_indefinite_matrices(rng):
    a = draw_definite_matrices(rng, 11, 4)
    b = rng.normal(size=(11, 1, 4))
    a[3] = np.diag([2, -1, -1, 2])
    a[9] = 0
    solution = solve(pack(a), b)
    assert np.flatnonzero(~solution.is_definite).tolist() == [3, 9]
    solvable = np.arange(11) != 9
    expected = np.linalg.solve(a[solvable], b[solvable].mT).mT
    np.testing.assert_allclose(solution.vectors[solvable], expected)


@pytest.mark.parametrize(("count", "rank"), [(0, 3), (3, 0)])
def test_solve_empty_inputs(count, rank, rng):
    solution = solve(
        pack(draw_definite_matrices(rng, count, rank)), np.ones((count, 1, rank)), invert=True
    )
    assert solution.vectors.shape == (count, 1, rank)
    assert solution.log_determinants.tolist() == [0] * count
