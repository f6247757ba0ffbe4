"""Keep linear algebra on one thread."""

import functools
from collections.abc import Callable

from threadpoolctl import ThreadpoolController

_pools = functools.cache(ThreadpoolController)


def one_thread[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run a function with one BLAS thread: on matrices this narrow, more only wait on each other."""

    @functools.wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> R:
        with _pools().limit(limits=1, user_api="blas"):
            return function(*args, **kwargs)

    return limited
