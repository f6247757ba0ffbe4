"""The likelihood of a Dask DataFrame: the same sums, each made where its partition is."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from distreg.design import Design
from distreg.design.frames import column_names
from distreg.design.table import Table
from distreg.errors import DataError, DataWarning, warn
from distreg.families import Family
from distreg.formula import Formula, GroupSpec, Node, parse
from distreg.formula.specs import columns_of
from distreg.model.draws import Array
from distreg.model.likelihood import Likelihood
from distreg.model.parts import Part
from distreg.model.pattern import Indices
from distreg.model.system import Symmetric, System

SAMPLE_ROWS = 100_000
_ROWS_OF_A_LEVEL = 20


def _factors(node: Node) -> set[str]:
    """Name the columns that an expression turns into a factor."""
    if (node.kind, node.value) == ("call", "C"):
        return set(node.columns)
    return set().union(*map(_factors, node.args))


def _complete(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    return frame[Table.of(frame, names).complete(names)[0]]


def _sample(frame: pd.DataFrame, start: int, share: float, factors: list[str]) -> pd.DataFrame:
    """Take an even share of the rows, the extremes of each column, and some of each level."""
    # An irrational stride cannot fall in step with the data.
    keep = np.arange(start, start + len(frame)) * (np.sqrt(5) - 1) / 2 % 1 < share
    for name in frame.columns.difference(factors) if len(frame) else ():
        if frame[name].dtype.kind in "iufmM" and frame[name].notna().any():
            keep[[frame[name].argmin(), frame[name].argmax()]] = True
    if factors:
        cells = frame.groupby(factors, observed=True, dropna=False, sort=False)
        keep |= cells.cumcount().to_numpy() < _ROWS_OF_A_LEVEL
    return frame[keep]


class Partitions:
    """The complete rows of a Dask DataFrame, and a bounded sample to learn a design from.

    The sample draws evenly on all partitions, and has every level and every extreme.
    """

    def __init__(self, formula: str, data: Any, family: Family) -> None:
        import dask

        if family.coupled:
            raise DataError("A Markov chain cannot cross partitions: pass data.compute().")
        names = column_names(data._meta)
        spec = parse(formula, names)
        used = columns_of([spec.response, *spec.parts])
        if not {*spec.mentions} <= {*names}:
            self.sample = data.head(20, npartitions=-1)  # enough to say what is wrong
            return
        data = data.rename(columns=str)[list(used)]
        others = [node for field, node in vars(spec.response).items() if field != "upper"]
        complete = data.map_partitions(
            _complete, columns_of([*others, *spec.parts]), meta=data._meta
        )
        self.frames = complete.to_delayed()
        total, sizes = dask.compute(data.shape[0], complete.map_partitions(len))
        if dropped := total - sizes.sum():
            warn(f"Dropped {dropped:,} of {total:,} rows for missing values.", DataWarning)

        groups, factors = self._labels(spec, data._meta, family)
        share, starts = SAMPLE_ROWS / max(sizes.sum(), 1), np.cumsum([0, *sizes])
        pieces = [
            dask.delayed(_sample)(frame, start, share, factors)
            for frame, start in zip(self.frames, starts, strict=False)
        ]
        pieces += [
            complete.drop_duplicates(list(columns)).to_delayed() for columns in groups if share < 1
        ]
        frames = [
            each
            for piece in dask.compute(*pieces)
            for each in (piece if isinstance(piece, list) else [piece])
        ]
        self.sample = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
        self.sample = self.sample.assign(**dict.fromkeys(spec.mentions.keys() - used, np.nan))

    @staticmethod
    def _labels(
        spec: Formula, meta: pd.DataFrame, family: Family
    ) -> tuple[set[tuple[str, ...]], list[str]]:
        """Return the columns of each grouping, and the other columns that hold labels."""
        terms = [term for part in spec.parts for term in part.terms]
        groups = {columns_of(term.group) for term in terms if isinstance(term, GroupSpec)}
        factors = {name for name in meta if meta[name].dtype.kind not in "iufmM"}
        factors -= {name for group in groups for name in group}
        factors = factors.union(
            *(_factors(x) for p in spec.parts for xs in p.linear.products for x in xs)
        )
        factors |= {*spec.response.y.columns} if family.response_kind != "number" else set()
        return groups, sorted(factors)


def _build(
    frame: pd.DataFrame,
    design: Design,
    family: Family,
    parts: Sequence[Part],
    units: Sequence[float],
) -> Likelihood | None:
    if design.response.weights:
        frame = frame[
            design.response.weights.evaluate(Table.of(frame, design.response.weights.columns)) != 0
        ]
    if not len(frame):
        return None
    rows = design.transform(frame, response="all", warn=False)
    assert rows.response is not None
    family.validate(rows.response, design.response.name)
    return Likelihood(family, parts, rows, units)


def _size(own: Likelihood | None) -> int:
    return 0 if own is None else own.nobs


@np.errstate(all="ignore")
def _call(own: Likelihood, method: str, *args: Any) -> tuple[Array, ...]:
    """Call a method, and return its result as arrays that can be added up."""
    result = getattr(own, method)(*args)
    if method == "expand":
        return result[0], *result[1](0.0), *result[1](1.0)
    return result if isinstance(result, tuple) else (result,)


def _add(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(np.add, first, second))


def _union(first: tuple[Indices], second: tuple[Indices]) -> tuple[Indices]:
    return (np.unique(np.hstack([*first, *second]), axis=1),)


class Partitioned:
    """A `Likelihood` for each partition, kept on the workers. Dask remakes one that is lost."""

    def __init__(
        self,
        partitions: Partitions,
        design: Design,
        family: Family,
        parts: Sequence[Part],
        units: Sequence[float],
    ) -> None:
        import dask

        build = dask.delayed(
            functools.partial(_build, design=design, family=family, parts=parts, units=units)
        )
        pieces = dask.persist(*map(build, partitions.frames))
        sizes = dask.compute(*map(dask.delayed(_size), pieces))
        self._pieces = [piece for piece, size in zip(pieces, sizes, strict=True) if size]
        self.nobs, self.passes = sum(sizes), 0

    def _total(self, method: str, *args: Any, join: Callable[..., Any] = _add) -> Any:
        """Combine the partitions' results in a fixed tree, so that rounding never varies."""
        import dask

        shared = [dask.delayed(arg, traverse=False) for arg in args]
        results = [dask.delayed(_call)(piece, method, *shared) for piece in self._pieces]
        while len(results) > 1:
            results = [*results[2:], dask.delayed(join)(*results[:2])]
        return results[0].compute()

    def evaluate(self, c: Array, wrt: tuple[int, ...]) -> tuple[Array, Array]:
        """As for `Likelihood`."""
        return self._total("evaluate", c, wrt)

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
        gradient, *blocks = self._total("expand", system, c, average, rough)
        ends = list(zip(blocks[:3], blocks[3:], strict=True))
        return gradient, lambda share: Symmetric(*((1 - share) * x + share * y for x, y in ends))
