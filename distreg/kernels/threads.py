"""Keep linear algebra on one thread."""

import functools
import threading
from collections.abc import Callable

from threadpoolctl import ThreadpoolController

_pools = functools.cache(ThreadpoolController)


def one_thread[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run with one BLAS thread: on matrices this narrow, more only wait on each other."""

    @functools.wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> R:
        # The limit is the whole process's, so threads would undo one another's.
        if threading.current_thread() is not threading.main_thread():
            return function(*args, **kwargs)
        with _pools().limit(limits=1, user_api="blas"):
            return function(*args, **kwargs)

    return limited
