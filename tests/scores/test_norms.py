import numpy as np
import pytest

from sre import InputError
from sre.scores.norms import NORMS, CohortInfo, compute_mean_std

SPEAKERS = np.array([0, 0, 1, 2, 2, 3, 4])


def standardise(score, cohort):
    return (score - np.mean(cohort)) / np.std(cohort)


@pytest.mark.parametrize("norm", ["none", "z", "t", "zt", "s", "as"])
def test_norms_match_definitions(norm, rng):
    z = rng.normal(size=(3, 7))
    t = rng.normal(size=(7, 4))
    cohort = rng.normal(size=(7, 7))

    def compute_expected(score, model, test):
        by_model = standardise(score, z[model])
        by_test = standardise(score, t[:, test])
        z_normalised = [
            standardise(t[c, test], cohort[c][SPEAKERS[c] != SPEAKERS]) for c in range(7)
        ]
        adaptive = [standardise(score, sorted(side)[-3:]) for side in (z[model], t[:, test])]
        return {
            "none": score,
            "z": by_model,
            "t": by_test,
            "zt": standardise(by_model, z_normalised),
            "s": (by_model + by_test) / 2,
            "as": np.mean(adaptive),
        }[norm]

    trials = rng.normal(size=9), rng.integers(3, size=9), rng.integers(4, size=9)
    normaliser = NORMS[norm]
    cohort_info = CohortInfo(SPEAKERS, cohort, top=3)
    of_models = normaliser.of_models(z, cohort_info)
    of_tests = normaliser.of_tests(t.T, cohort_info)
    actual = normaliser.apply(trials[0], of_models[trials[1]], of_tests[trials[2]])
    np.testing.assert_allclose(actual, list(map(compute_expected, *trials)))


@pytest.mark.parametrize("level", [0, -1.5])
def test_compute_mean_std_rejects_zero_variance(level):
    with pytest.raises(InputError, match="no spread"):
        compute_mean_std(np.full((1, 7), level))
