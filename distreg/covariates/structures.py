"""Read ``structures=``: graphs of neighbours, and known covariance or precision matrices.

Each is held with its labels in their natural order, so that the order in which it was given has no
effect.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from distreg.arrays import Array, Indices
from distreg.data.columns import is_missing, label_of, read_labels
from distreg.data.frames import as_frame
from distreg.errors import DataError, OptionError, did_you_mean
from distreg.formula import Node
from distreg.linalg.precision import lower_triangle

# Two mirrored entries may differ by this share of the largest, as after rounding to seven digits.
_ASYMMETRY = 1e-6
_GRAPH_FORMS = (
    "a DataFrame of two columns with one edge a row, a dict of neighbours, or a square DataFrame "
    "with the labels as its index and its columns, which may hold weights"
)
_MATRIX_FORMS = (
    "a square DataFrame with the labels as its index and its columns, or (matrix, labels)"
)


@dataclass(frozen=True, eq=False)
class Structure:
    """A symmetric matrix with labels. That of a graph has the weight of each edge.

    Attributes
    ----------
    name : str
        Its key in ``structures=``.
    labels : tuple of str
    diagonal : array
    pairs, entries : array
        The places of the entries below the diagonal, as two rows, and their values.
    """

    name: str
    labels: tuple[str, ...]
    diagonal: Array
    pairs: Indices
    entries: Array

    @classmethod
    def of(cls, name: str, labels: tuple[str, ...], matrix: Any) -> "Structure":
        """Take a symmetric matrix, dense or sparse."""
        return cls(name, labels, matrix.diagonal().copy(), *lower_triangle(matrix))

    @property
    def matrix(self) -> sparse.csr_array:
        """The whole matrix."""
        below = sparse.csr_array((self.entries, tuple(self.pairs)), shape=(len(self.labels),) * 2)
        return below + below.T + sparse.diags_array(self.diagonal)


class Structures:
    """The user's ``structures=``, and which of them the formula has named."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise OptionError(
                "structures must be a dict from the formula's names to graphs or matrices, as in "
                f"structures={{'W': edges}}, not a {type(given).__name__}."
            )
        self._given, self._used = given or {}, set[str]()

    def _find(self, node: Node) -> Any:
        if node.value not in self._given:
            raise node.error(
                f"There is no structure {node.value!r}.{did_you_mean(node.value, self._given)} "
                f"Pass it to the fit: structures={{{node.value!r}: ...}}."
            )
        self._used.add(node.value)
        return self._given[node.value]

    def graph(self, node: Node) -> Structure:
        """Return the graph that a formula names. Nobody counts as their own neighbour."""
        given, name = self._find(node), node.value
        if isinstance(given, Structure):
            return given
        if isinstance(given, Mapping):
            labels, matrix = _from_neighbours(name, given)
        elif (edges := _as_edges(given)) is not None:
            labels, matrix = _from_edges(name, edges)
        else:
            labels, matrix = _from_square(name, given, _GRAPH_FORMS)
        if (matrix.data < 0).any():
            raise DataError(
                f"The graph {name!r} has negative entries. Give 1 for neighbours and 0 for others, "
                "and not a precision matrix."
            )
        if (found := _unequal_mirrors(matrix)) is not None:
            raise _one_way(name, labels, matrix, *found)
        return Structure(name, labels, np.zeros(len(labels)), *lower_triangle(matrix))

    def matrix(self, node: Node) -> Structure:
        """Return the covariance or precision that a formula names."""
        given, name = self._find(node), node.value
        if isinstance(given, Structure):
            return given
        labels, matrix = _from_square(name, given, _MATRIX_FORMS)
        if (found := _unequal_mirrors(matrix)) is not None:
            i, j = found
            raise DataError(
                f"The matrix {name!r} is not symmetric: it has {matrix[i, j]:g} for "
                f"({labels[i]!r}, {labels[j]!r}), and {matrix[j, i]:g} the other way."
            )
        return Structure.of(name, labels, (matrix + matrix.T) / 2)

    def require_all_used(self) -> None:
        """Refuse a structure that no term has named."""
        for name in self._given:
            if name not in self._used:
                raise OptionError(
                    f"The structure {name!r} is never used. Name it in the formula, as in "
                    f"car(region, {name}) or (1 | gr(g, cov={name})), or leave it out."
                )


def read_name(node: Node, example: str) -> Node:
    """Return the node of an argument that names a structure, with or without quotes."""
    if node.kind not in ("name", "column", "literal") or not isinstance(node.value, str):
        raise node.error(f"A name from structures= should come here, as in {example}.")
    return Node("name", node.value, text=node.text, span=node.span)


def _as_edges(given: Any) -> pd.DataFrame | None:
    """Return a table of two columns, or a list of pairs, unless it is a square of two labels."""
    if isinstance(given, list) and given and all(np.shape(pair) == (2,) for pair in given):
        return pd.DataFrame(given)
    if len(getattr(given, "columns", ())) != 2:
        return None
    edges = as_frame(given)
    labelled = not isinstance(edges.index, pd.RangeIndex)
    square = labelled and {*map(label_of, edges.index)} == {*map(label_of, edges.columns)}
    return None if square else edges


def _numbered(name: str, values: Iterable[Any]) -> tuple[Indices, tuple[str, ...]]:
    """Return the place of each value among the distinct labels, and those labels."""
    series = pd.Series(list(values), name=name, dtype=object)
    if not len(series) or is_missing(series).any():
        raise DataError(f"The structure {name!r} has {'a missing' if len(series) else 'no'} label.")
    return read_labels(series.map(label_of))


def _adjacency(first: Indices, second: Indices, size: int) -> sparse.csr_array:
    links = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(size, size))
    return (links > 0).astype(float)


def _from_neighbours(name: str, given: Mapping) -> tuple[tuple[str, ...], sparse.csr_array]:
    lists = {}
    for label, own in given.items():
        if isinstance(own, str) or not isinstance(own, Iterable):
            raise DataError(
                f"In the graph {name!r}, the neighbours of {label!r} must be a list, not {own!r}."
            )
        lists[label] = list(own)
    codes, labels = _numbered(name, [*lists, *(x for own in lists.values() for x in own)])
    owners = codes[: len(lists)].repeat([len(own) for own in lists.values()])
    return labels, _adjacency(owners, codes[len(lists) :], len(labels))


def _from_edges(name: str, edges: pd.DataFrame) -> tuple[tuple[str, ...], sparse.csr_array]:
    """Read edges that are listed once, or all both ways. A row with one label is an island."""
    first, second = (edges.iloc[:, j].astype(object) for j in (0, 1))
    first, second = first.mask(is_missing(first), second), second.mask(is_missing(second), first)
    codes, labels = _numbered(name, [*first, *second])
    listed = _adjacency(codes[: len(edges)], codes[len(edges) :], len(labels))
    both = listed.multiply(listed.T)
    once, twice = (listed - both).nnz, sparse.tril(both, -1).nnz
    # If most edges are listed both ways, the others are a mistake that the caller will name.
    return labels, listed if twice > once else listed.maximum(listed.T)


def _from_square(name: str, given: Any, forms: str) -> tuple[tuple[str, ...], sparse.csr_array]:
    if isinstance(given, pd.DataFrame):
        values, rows, columns = given, given.index, given.columns
    elif isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) == 2:
        values, rows, columns = given[0], list(given[1]), list(given[1])
    else:
        raise DataError(
            f"The structure {name!r} is matched to the data by its labels, and this "
            f"{type(given).__name__} has none for its rows and columns. Give {forms}."
        )
    if np.shape(values) != (len(rows), len(rows)):
        one_more = np.shape(values) == (len(rows), len(rows) + 1)
        advice = " If its first column holds the labels, read it with index_col=0."
        raise DataError(
            f"The structure {name!r} has the shape {np.shape(values)}, for {len(rows):,} labels. "
            f"Give {forms}.{advice if one_more else ''}"
        )
    (by_row, labels), (by_column, others) = _numbered(name, rows), _numbered(name, columns)
    if len(labels) < len(rows):
        twice = labels[np.bincount(by_row).argmax()]
        raise DataError(f"The structure {name!r} has the label {twice!r} twice.")
    if labels != others:
        raise DataError(
            f"The rows and the columns of the structure {name!r} must have the same labels, but "
            f"only one of them has {min({*labels} ^ {*others})!r}."
        )
    try:
        matrix = sparse.csr_array(values if sparse.issparse(values) else np.asarray(values, float))
    except (TypeError, ValueError):
        raise DataError(f"The structure {name!r} must hold numbers.") from None
    if not np.isfinite(matrix.data).all():
        raise DataError(f"The structure {name!r} has missing or infinite entries.")
    ordered = matrix[np.argsort(by_row)][:, np.argsort(by_column)].astype(float)
    ordered.eliminate_zeros()
    return labels, ordered


def _unequal_mirrors(matrix: sparse.csr_array) -> tuple[int, int] | None:
    """Return the place of the entry that most exceeds its mirror image, if any does."""
    gaps = (matrix - matrix.T).tocoo()
    if not gaps.nnz or gaps.data.max() <= _ASYMMETRY * np.abs(matrix.data).max():
        return None
    at = gaps.data.argmax()
    return int(gaps.row[at]), int(gaps.col[at])


def _one_way(name: str, labels: tuple[str, ...], matrix: Any, i: int, j: int) -> DataError:
    if matrix[j, i]:
        return DataError(
            f"The graph {name!r} is not symmetric: it has {matrix[i, j]:g} from {labels[i]!r} to "
            f"{labels[j]!r}, and {matrix[j, i]:g} the other way. Do not standardise its rows."
        )
    return DataError(
        f"In the graph {name!r}, {labels[i]!r} has the neighbour {labels[j]!r}, but not the other "
        "way round. Neighbours must be mutual."
    )
