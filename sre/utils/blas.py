"""Single-threaded BLAS for small matrix products.

More threads do not speed up such products, and on a loaded machine their synchronisation makes a
call many times slower.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, as a context manager or a decorator."""
    with _get_blas_controller().limit(limits=1):
        yield


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - loads SciPy's BLAS, so that it can be limited

    return ThreadpoolController().select(user_api="blas")
