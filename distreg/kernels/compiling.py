"""The few loops that NumPy cannot express are compiled by numba."""

import functools
from collections.abc import Callable
from typing import Any


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk if some folder can be written to."""

    @functools.cache
    def machine_code() -> Callable[..., Any]:
        # Late, since most models need no loop and numba is slow to import.
        import numba

        try:
            return numba.njit(function, cache=True, nogil=True, error_model="numpy")
        except RuntimeError:
            return numba.njit(function, nogil=True, error_model="numpy")

    return functools.wraps(function)(lambda *args: machine_code()(*args))
