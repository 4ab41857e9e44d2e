"""The timer for all implementations. The peers' interpreters import it too."""

import time

MAX_RUN_COUNT = 3
TIME_BUDGET_SECONDS = 8  # once this is exceeded, two runs are enough


def measure_best_time(function):
    """Return the minimum seconds of several calls of `function`, and its result."""
    times = list[float]()
    while len(times) < (MAX_RUN_COUNT if sum(times) < TIME_BUDGET_SECONDS else 2):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result
