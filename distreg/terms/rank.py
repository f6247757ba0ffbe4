"""Find columns that are combinations of others."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from distreg.arrays import Array
from distreg.data.pieces import Pieces
from distreg.data.points import join_roots
from distreg.data.text import join_names
from distreg.errors import DataError
from distreg.terms.rows import Rows

# Columns count as collinear only if rounding alone could make them so. A looser test would refuse
# x near 1e9, or year beside year^2, whose differences are small but real.
ROUNDING = 1000 * np.finfo(np.float64).eps
_CHUNK = 2048
_POWER = r"\^|\*\*"


def find_collinear(
    rows: Pieces[Rows],
    parameter: str,
    columns: Mapping[int, Sequence[int]],
    add_constant: bool,
    noise: Array | float = ROUNDING,
) -> tuple[int, list[int]] | None:
    """Return the first column that earlier ones add up to, and those; None if there is none.

    The columns are any constant, then the `columns` of each term, which is given by its place.
    `noise` is the error of each column, relative to its size.
    """
    noise = np.broadcast_to(noise, add_constant + sum(map(len, columns.values())))
    if not len(noise):
        return None
    root = rows.reduce(partial(_root, parameter, columns, add_constant, noise), join_roots)
    return _first_dependent(root, noise)


def _root(
    parameter: str,
    columns: Mapping[int, Sequence[int]],
    add_constant: bool,
    noise: Array,
    rows: Rows,
) -> Array:
    stride, root = -(-rows.n // max(_CHUNK, 2 * len(noise))), np.zeros((0, len(noise)))
    for start in range(stride):
        some = slice(start, None, stride)
        chunk = [rows.block(parameter, at).take(some).values[:, j] for at, j in columns.items()]
        root = join_roots(root, np.hstack([np.ones((len(chunk[0]), int(add_constant))), *chunk]))
        # Full rank on some rows is full rank on all, so one chunk is usually enough.
        if start & (start + 1) == 0 and stride > 1 and not _first_dependent(root, noise):
            break
    return root


def _first_dependent(root: Array, noise: Array) -> tuple[int, list[int]] | None:
    sizes = np.abs(root).max(axis=0)
    root = root / np.where(sizes > 0, sizes, 1)
    np.fill_diagonal(root, np.where(np.abs(root.diagonal()) > 1e-30, root.diagonal(), 1e-30))
    # Column j of the inverse holds the multiples of columns 0..j that add up to a unit vector.
    # If their errors could add up to as much, that vector is nothing but error.
    multiples = np.abs(solve_triangular(root, np.eye(len(root)), check_finite=False))
    with np.errstate(all="ignore"):
        dependent = np.flatnonzero(~(noise @ multiples < 1))
    if not dependent.size:
        return None
    column = int(dependent[0])
    shares = multiples[:column, column] / multiples[column, column]
    return column, np.flatnonzero(shares > 1e-5).tolist()


def refuse_collinear(
    found: tuple[int, list[int]] | None, names: Sequence[str], where: str, otherwise: str
) -> None:
    """Name the linear columns that were found to be collinear, if any."""
    if found is None:
        return
    name, others = names[found[0]], [names[place] for place in found[1]]
    if not others:
        raise DataError(
            f"In {where}, {name} is zero in every row used. Remove it; if it is a combination of "
            "levels that never occurs, merge levels, or use a group term such as (1 | a:b)."
        )
    if others == ["Intercept"]:
        raise DataError(
            f"In {where}, {name} is constant in the rows used, so it is collinear with the "
            "Intercept. Remove it from the formula."
        )
    poly = ", or use poly()" if re.search(_POWER, name) else ""
    raise DataError(
        f"In {where}, {name} is collinear with {join_names(others)}: the data cannot tell their "
        f"effects apart. Remove one of them{poly}."
        f"{otherwise}"
    )
