"""The likelihood of a Dask DataFrame: the same sums, each made where its partition is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices
from distreg.data.pieces import Pieces
from distreg.linalg.symmetric import Symmetric
from distreg.model.likelihood import Likelihood
from distreg.model.system import System


@np.errstate(all="ignore")
def _call(method: str, args: tuple[Any, ...], own: Likelihood) -> list[Array]:
    """Call a method, and return its result as arrays that can be added up."""
    result = getattr(own, method)(*args)
    return list(result) if isinstance(result, tuple) else [result]


@np.errstate(all="ignore")
def _expand(args: tuple[Any, ...], caution: float, own: Likelihood) -> list[Array]:
    gradient, information = own.expand(*args)
    return [gradient, *information(caution)]


def _add(first: list[Array], second: list[Array]) -> list[Array]:
    return list(map(np.add, first, second))


def _union(first: list[Indices], second: list[Indices]) -> list[Indices]:
    return [np.unique(np.hstack([*first, *second]), axis=1)]


class Partitioned:
    """A `Likelihood` for each partition, kept on the workers."""

    def __init__(self, pieces: Pieces[Likelihood]) -> None:
        self._pieces, self.passes = pieces.kept(), 0

    def _total(self, method: str, *args: Any, join: Callable[..., Any] = _add) -> Any:
        return self._pieces.reduce(partial(_call, method, args), join)

    def evaluate(
        self, c: Array, wrt: tuple[int, ...], gradient_only: bool = False
    ) -> tuple[Array, Array]:
        """As for `Likelihood`."""
        return tuple(self._total("evaluate", c, wrt, gradient_only))

    def crossings(self, parameters: tuple[int, ...]) -> Indices:
        """As for `Likelihood`."""
        return self._total("crossings", parameters, join=_union)[0]

    def occupancy(self, c: Array) -> Array:
        """As for `Likelihood`."""
        return self._total("occupancy", c)[0]

    def expand(
        self, system: System, c: Array, average: bool, rough: bool
    ) -> tuple[Array, Callable[[float], Symmetric]]:
        """As for `Likelihood`."""
        args, usual = (system, c, average, rough), float(rough)

        def total(caution: float) -> list[Array]:
            return self._pieces.reduce(partial(_expand, args, caution), _add)

        # The matrix that is nearly always wanted comes with the gradient. Callers change it.
        gradient, *blocks = total(usual)
        return gradient, lambda caution: Symmetric(
            *(map(np.copy, blocks) if caution == usual else total(caution)[1:])
        )
