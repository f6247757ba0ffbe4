"""Find and name columns that are combinations of others."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from distreg.design.columns import Array
from distreg.errors import DataError

# Columns count as collinear only if rounding alone could make them so. A looser test would refuse
# x near 1e9, or year beside year^2, whose differences are small but real.
ROUNDING = 1000 * np.finfo(np.float64).eps
_CHUNK = 2048
_POWER = r"\^|\*\*"


def find_collinear(
    blocks: Sequence[Array], noise: Array | float = ROUNDING
) -> tuple[int, list[int]] | None:
    """Return the first column that earlier ones add up to, and those; None if there is none.

    `noise` is the error of each column, relative to its size.
    """
    n, p = len(blocks[0]), sum(block.shape[1] for block in blocks)
    stride = -(-n // max(_CHUNK, 2 * p))
    root, found = np.zeros((p, p)), None
    for start in range(stride if p else 0):
        chunk = np.hstack([block[start::stride] for block in blocks])
        root = np.linalg.qr(np.vstack([root, chunk]), mode="r")
        # Full rank on some rows is full rank on all, so one chunk is usually enough.
        if start & (start + 1) == 0 or start == stride - 1:
            found = _first_dependent(root, np.broadcast_to(noise, p))
            if found is None:
                break
    return found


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


def check_columns(values: Array, labels: Sequence[str], *, add_constant: bool, where: str) -> None:
    """Refuse linear columns that the data cannot tell apart."""
    blocks = [np.ones((len(values), int(add_constant))), values]
    if (found := find_collinear(blocks)) is None:
        return
    names = [*["Intercept"] * add_constant, *labels]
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
    raise DataError(
        f"In {where}, {name} is collinear with {join_names(others)}: the data cannot tell their "
        f"effects apart. Remove one of them{', or use poly()' * bool(re.search(_POWER, name))}."
    )


def join_names(names: Sequence[str]) -> str:
    """Return "a, b and c", shortened if there are many."""
    shown = [*names[:10], f"{len(names) - 10} more"] if len(names) > 11 else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
