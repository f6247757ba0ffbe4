"""Results for each row of a Dask DataFrame."""

import functools
from collections.abc import Callable
from typing import Any, cast

from distreg.data.frames import is_partitioned
from distreg.errors import OptionError


def _apply(frame: Any, fit: Any, name: str, args: Any, options: Any) -> Any:
    return getattr(fit, name)(frame, *args, **options)


def by_partition[F: Callable[..., Any]](method: F) -> F:
    """Let a method whose rows are independent take a Dask DataFrame, and return a lazy result."""

    @functools.wraps(method)
    def mapped(fit: Any, new: Any = None, *args: Any, **options: Any) -> Any:
        if not is_partitioned(new):
            return method(fit, new, *args, **options)
        import dask

        if fit.model.family.coupled:
            raise OptionError("A Markov chain cannot cross partitions: pass new.compute().")
        if options.get("given") is not None:
            raise OptionError("given= needs all the rows at once: pass new.compute().")
        if hasattr(seed := options.get("seed"), "integers"):
            # A new group must have the same effects in every partition.
            options["seed"] = int(seed.integers(2**63))  # type: ignore[union-attr]
        meta = method(fit, new._meta, *args, **options)
        shared = dask.delayed(type(fit)(fit.model.without_data(), fit.draws), traverse=False)
        return new.map_partitions(_apply, shared, method.__name__, args, options, meta=meta)

    return cast(F, mapped)
