"""Kenny's ratio straight from its formula, one trial at a time. No toolkit has it."""

import numpy as np

from benchmarks.timing import measure_best_time


def time_exact_ratio(model, priors, tests):
    return measure_best_time(lambda: compute_literal_ratios(model, priors, tests))


def compute_literal_ratios(model, priors, tests):
    """Return (M, T) ratios, computing the background likelihood once a test, v(s) once a model."""
    u = model.eigenchannels.matrix.astype(float)
    v = model.eigenvoices.matrix.astype(float)
    background = np.zeros(model.d.size), np.hstack([u, v]), model.d.ravel().astype(float) ** 2
    speakers = [
        (
            offset.ravel(),
            np.hstack([u, v @ np.linalg.cholesky(np.linalg.inv(precision))]),
            d2.ravel(),
        )
        for offset, d2, precision in zip(*vars(priors).values(), strict=True)
    ]

    def compute_test_ratios(counts, first):
        n = np.repeat(counts, model.d.shape[1]).astype(float)
        f = first.ravel().astype(float)
        likelihoods = np.array(
            [_compute_log_likelihood(n, f, *prior) for prior in (background, *speakers)]
        )
        return (likelihoods[1:] - likelihoods[0]) / counts.sum()

    return np.column_stack(list(map(compute_test_ratios, tests.counts, tests.first)))


def _compute_log_likelihood(n, f, mean, loadings, d_squared):
    a, r = 1 / (1 + n * d_squared), f - n * mean
    precision = np.eye(loadings.shape[1]) + loadings.T @ ((n * a)[:, None] * loadings)
    b = loadings.T @ (a * r)
    diagonal = mean @ f + 0.5 * np.sum(np.log(a) + a * d_squared * r**2 - n * mean**2)
    return diagonal + 0.5 * (b @ np.linalg.solve(precision, b) - np.linalg.slogdet(precision)[1])
