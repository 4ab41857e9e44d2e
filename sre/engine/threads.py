"""The local engine: a thread pool in this process."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401 - loads SciPy's BLAS, so that it can be limited
from threadpoolctl import threadpool_limits

from sre.utils.arrays import Mapper


@contextmanager
def open_threads(jobs: int | None = None) -> Iterator[Mapper]:
    """Yield an ordered `map` on `jobs` threads, by default one for each core."""
    jobs = jobs or count_available_cores()
    # Parallelism across recordings is faster than multithreaded BLAS.
    with threadpool_limits(1), ThreadPoolExecutor(jobs) as pool:
        yield lambda function, items: iter_ordered_results(
            (pool.submit(function, i) for i in items), 2 * jobs
        )


def count_available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def iter_ordered_results(futures: Iterable[Any], window: int) -> Iterator[Any]:
    """Yield the results of lazily submitted `futures` in order, with at most `window` pending."""
    pending: deque[Any] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
