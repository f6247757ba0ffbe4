"""The few loops that NumPy cannot express are compiled by numba."""

import functools
from collections.abc import Callable
from typing import Any


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use. Other compiled code must call the result's `machine_code`."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return machine_code(call)(*args)

    return call


def compiled_sums(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that may add up its terms in any order, and so several at once."""
    call: Any = compiled(function)
    call.options = {"fastmath": {"reassoc"}}
    return call


@functools.cache
def machine_code(function: Any) -> Callable[..., Any]:
    """Return numba's form of a `compiled` function, kept on disk if some folder can be written."""
    # Late, since most models need no loop and numba is slow to import.
    import numba

    options = {"nogil": True, "error_model": "numpy", **getattr(function, "options", {})}
    try:
        return numba.njit(function.__wrapped__, cache=True, **options)
    except RuntimeError:
        return numba.njit(function.__wrapped__, **options)
