"""Unpenalised columns: numbers, factors, their interactions and regression splines."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from distreg.arrays import Array, Mask
from distreg.covariates.expressions import Factor, Polynomial, Spline, Variable, checked
from distreg.covariates.learner import Learner
from distreg.data.table import Table
from distreg.errors import DataError
from distreg.formula import LinearSpec, Product
from distreg.formula.specs import columns_of
from distreg.terms.contract import Block, Term

_ALIAS_ROUNDING = 1e-6  # relative error of a dropped column that is computed from the others
_MANY = "For many predictors, use a shrinkage prior: horseshoe(a + b + ...)."


@dataclass(frozen=True)
class Piece:
    """Columns that are products of variables. In their order, the first variable runs fastest.

    `part` is the formula's term that they belong to, `variables` are places in the linear term's
    list of variables, and `skipped` is 1 for each factor that leaves out its reference level.
    """

    part: str
    variables: tuple[int, ...]
    skipped: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LinearTerm(Term):
    """All the unpenalised columns of a predictor, in the data's units.

    Attributes
    ----------
    intercept : bool
        Whether the first column is the constant, "Intercept".
    aliased : tuple of int
        The places, among all the pieces' columns, of those dropped for an empty cell.
    aliases : array or None
        In the training rows, the dropped columns are a constant and the others times this.
    """

    intercept: bool
    variables: tuple[Variable, ...]
    pieces: tuple[Piece, ...]
    aliased: tuple[int, ...] = ()
    aliases: Array | None = None
    name = "linear"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.variables)

    @cached_property
    def _every_column(self) -> list[tuple[str, str]]:
        """The label and the part of each column, dropped or not."""
        found = [("Intercept", "")] if self.intercept else []
        for piece in self.pieces:
            names = [_names(variable)[skip:] for variable, skip in self._members(piece)]
            found += [(":".join(reversed(x)), piece.part) for x in product(*reversed(names))]
        return found

    @cached_property
    def _kept(self) -> list[int]:
        return sorted({*range(len(self._every_column))} - {*self.aliased})

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """One name for each column: ``Intercept``, ``x``, ``g[b]``, ``x:g[b]``."""
        return tuple(self._every_column[at][0] for at in self._kept)

    @property
    def dropped(self) -> tuple[str, ...]:
        """The labels of the columns that were dropped for an empty cell."""
        return tuple(self._every_column[at][0] for at in self.aliased)

    @cached_property
    def parts(self) -> dict[str, tuple[int, ...]]:
        """The places of the columns of each of the formula's terms."""
        parts: dict[str, list[int]] = {piece.part: [] for piece in self.pieces}
        for place, at in enumerate(self._kept):
            if part := self._every_column[at][1]:
                parts[part].append(place)
        return {part: tuple(places) for part, places in parts.items()}

    def factors_of(self, part: str) -> list[Factor]:
        """Return the factors in one of the formula's terms."""
        places = {at for piece in self.pieces if piece.part == part for at in piece.variables}
        return [x for at in sorted(places) if isinstance(x := self.variables[at], Factor)]

    @cached_property
    def part_columns(self) -> dict[str, tuple[str, ...]]:
        """The data columns of each of the formula's terms."""
        found: dict[str, list[Variable]] = {}
        for piece in self.pieces:
            found.setdefault(piece.part, []).extend(self.variables[i] for i in piece.variables)
        return {part: columns_of(variables) for part, variables in found.items()}

    @cached_property
    def size(self) -> int:
        """The number of columns."""
        return self.intercept + sum(map(self.width, self.pieces)) - len(self.aliased)

    def width(self, piece: Piece) -> int:
        """Return the number of a piece's columns."""
        return math.prod(_size(variable) - skip for variable, skip in self._members(piece))

    def block(self, table: Table) -> Block:
        """Return its columns for the rows of a table."""
        matrix = self._matrix(table)
        return Block(matrix[:, self._kept] if self.aliased else matrix)

    def empty_cells(self, table: Table) -> dict[str, Mask]:
        """Mark the rows whose prediction would depend on a dropped column, by its part.

        Those are the rows that are not estimable: the dropped columns are not the same
        combinations of the others as they were in the training rows.
        """
        if self.aliases is None:
            return {}
        matrix = self._matrix(table)
        kept = np.column_stack([np.ones(table.n), matrix[:, self._kept]])
        gaps = np.abs(matrix[:, self.aliased] - kept @ self.aliases)
        broken = gaps > _ALIAS_ROUNDING * (np.abs(kept) @ np.abs(self.aliases))
        parts = np.array([self._every_column[at][1] for at in self.aliased])
        return {str(part): broken[:, parts == part].any(axis=1) for part in dict.fromkeys(parts)}

    def _matrix(self, table: Table) -> Array:
        values = [
            variable.evaluate(table) if isinstance(variable, Factor) else checked(variable, table)
            for variable in self.variables
        ]
        # Filled by column, which is contiguous in this order.
        matrix = np.zeros((table.n, self.size + len(self.aliased)), order="F")
        start = int(self.intercept)
        matrix[:, :start] = 1
        for piece in self.pieces:
            stop = start + self.width(piece)
            self._fill(matrix[:, start:stop], piece, values, table)
            start = stop
        return matrix

    def _members(self, piece: Piece) -> list[tuple[Variable, int]]:
        return [(self.variables[i], s) for i, s in zip(piece.variables, piece.skipped, strict=True)]

    def _fill(self, out: Array, piece: Piece, values: list, table: Table) -> None:
        """Multiply out the numbers, and let the factors pick the columns that they go to."""
        numbers, offsets, stride = np.ones((table.n, 1)), np.zeros(1, np.intp), 1
        first, inside = np.zeros(table.n, np.intp), np.ones(table.n, bool)
        for place, (variable, skip) in zip(piece.variables, self._members(piece), strict=True):
            size = _size(variable) - skip
            if isinstance(variable, Factor):
                first += stride * (values[place] - skip)
                inside &= values[place] >= skip
            else:
                offsets = (stride * np.arange(size)[:, None] + offsets).ravel()
                with np.errstate(over="ignore"):
                    numbers = values[place].reshape(table.n, size, 1) * numbers[:, None, :]
                numbers = numbers.reshape(table.n, len(offsets))
            stride *= size
        if len(piece.variables) > 1 and not np.isfinite(numbers).all():
            raise DataError(f"{piece.part} is too large for a float. Rescale its columns.")
        if len(offsets) == stride and inside.all():
            out[:] = numbers
        else:
            rows = np.flatnonzero(inside)
            out[rows[:, None], first[rows, None] + offsets] = numbers[rows]


def _size(variable: Variable) -> int:
    if isinstance(variable, Factor):
        return len(variable.levels)
    return variable.size if isinstance(variable, Polynomial | Spline) else 1


def _names(variable: Variable) -> list[str]:
    if isinstance(variable, Factor):
        return [f"{variable.label}[{level}]" for level in variable.levels]
    if isinstance(variable, Polynomial | Spline):
        return [f"{variable.label}[{j + 1}]" for j in range(variable.size)]
    return [variable.label]


def fit_linear(
    spec: LinearSpec,
    learner: Learner,
    *,
    most: int,
    implied_intercept: bool = False,
    beside: tuple[Product, ...] = (),
) -> LinearTerm:
    """Fit linear terms, with at most `most` columns.

    With `implied_intercept` the factors are coded as beside an intercept, but there is no column
    for it. `beside` are terms elsewhere in the predictor, whose columns are not to be repeated.
    """
    if len(spec.products) > most:
        raise DataError(
            f"There are {len(spec.products):,} linear terms, and the limit is {most:,} columns. "
            f"Use interactions of a lower order. {_MANY}"
        )
    nodes = list(dict.fromkeys(node for term in spec.products for node in term))
    variables = tuple(map(learner.variable, nodes))
    for variable in variables:
        if isinstance(variable, Factor) and len(variable.levels) < 2:
            raise DataError(
                f"{variable.label!r} has only one level, {variable.levels[0]!r}, in the rows "
                "used, so it has no effect to estimate. Remove it from the formula."
            )
    places = {node: place for place, node in enumerate(nodes)}
    codings = _codings([()] * spec.intercept + [*beside, *spec.products], learner)
    pieces = tuple(
        Piece(
            ":".join(variables[places[node]].label for node in term),
            tuple(places[term[i]] for i in coding),
            tuple(coding.values()),
        )
        for term in spec.products
        for coding in codings[term]
    )
    linear = LinearTerm(spec.intercept and not implied_intercept, variables, pieces)
    if pieces:
        widest = max(pieces, key=linear.width)
        if linear.size > most:
            raise DataError(too_wide(linear, widest, f"the limit is {most:,}"))
        learner.reserve(widest.part if len(pieces) == 1 else f"{widest.part} + ...", linear.size)
    return linear


def too_wide(linear: LinearTerm, widest: Piece, reason: str) -> str:
    """Say that there are too many columns, which term has the most, and what to do."""
    members = [linear.variables[place] for place in widest.variables]
    factors = [variable for variable in members if isinstance(variable, Factor)]
    message = f"The terms make {linear.size:,} columns, and {reason}."
    if linear.width(widest) > 1:
        message += f" {widest.part} alone makes {linear.width(widest):,}."
    if factors and linear.width(widest) > 10:
        factor = max(factors, key=_size)
        message += (
            f" {factor.label!r} has {len(factor.levels):,} levels: a factor with many levels "
            f"belongs in a group term, (1 | {factor.label})."
        )
    return f"{message} {_MANY}"


def _codings(terms: list[Product], learner: Learner) -> dict[Product, list[dict[int, int]]]:
    """Split each term into pieces that span it without repeating what earlier terms span.

    A piece maps a variable's place in its term to the number of levels that it leaves out.
    """
    is_factor = {node: isinstance(learner.variable(node), Factor) for t in terms for node in t}
    # Terms bear on each other's coding only if they have the same numeric variables.
    buckets: dict[frozenset, list[Product]] = {}
    for term in dict.fromkeys(terms):
        buckets.setdefault(frozenset(n for n in term if not is_factor[n]), []).append(term)
    codings = {}
    for numeric, bucket in buckets.items():
        factors = [tuple(node for node in term if is_factor[node]) for term in bucket]
        for term, pieces in zip(bucket, _contrasts(factors), strict=True):
            codings[term] = [
                {i: piece.get(n, 0) for i, n in enumerate(term) if n in piece or n in numeric}
                for piece in pieces
            ]
    return codings


def _contrasts(terms: list[Product]) -> list[list[dict]]:
    """Say which factors of each term leave out their reference level."""
    present = set(map(frozenset, terms))
    if all(term - {node} in present for term in present for node in term):
        # With every margin in the model they all do. The search below is exponential in the order.
        return [[dict.fromkeys(term, 1)] for term in terms]

    import patsy

    nodes = list(dict.fromkeys(node for term in terms for node in term))
    lookups = {
        node: patsy.LookupFactor(str(place), force_categorical=True, levels=(0, 1))
        for place, node in enumerate(nodes)
    }
    theirs = [patsy.Term([lookups[node] for node in term]) for term in terms]
    prototype = {str(place): [0] for place in range(len(nodes))}
    (info,) = patsy.design_matrix_builders(
        [list(dict.fromkeys(theirs))], lambda: iter([prototype]), patsy.EvalEnvironment([])
    )
    return [
        [
            {nodes[int(f.name())]: 2 - c.matrix.shape[1] for f, c in sub.contrast_matrices.items()}
            for sub in info.term_codings[term]
        ]
        for term in theirs
    ]
