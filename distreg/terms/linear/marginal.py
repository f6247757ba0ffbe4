"""What it means for one of a formula's linear terms to be zero, beside its interactions.

The coefficients of `a` in ``a * b`` compare its levels at the reference level of b, which is an
accident of the coding. The hypothesis here is on its effect averaged over b's levels, and with any
number at a central value: the "type III" hypothesis of Yates (1934).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distreg.arrays import Array
from distreg.covariates.expressions import Covariate, Factor
from distreg.terms.linear.term import LinearTerm, Piece, size_of

type Centre = Callable[[Covariate], Array]


def _averaged(linear: LinearTerm, wide: Piece, narrow: Piece, centre: Centre) -> Array:
    """Return the matrix from a piece's coefficients to what they add to a narrower piece's."""
    skipped, matrix, kept = dict(zip(narrow.variables, narrow.skipped, strict=True)), np.ones(1), []
    for place, skip in zip(wide.variables, wide.skipped, strict=True):
        variable = linear.variables[place]
        effects = np.eye(size_of(variable))[:, skip:]
        if place in skipped:
            own = (effects - effects[0])[1:] if skipped[place] else effects
            kept.append((narrow.variables.index(place), len(own)))
        elif isinstance(variable, Factor):
            own = effects.mean(axis=0, keepdims=True)
        else:
            own = centre(variable)[None]
        matrix = np.kron(own, matrix)  # The first variable runs fastest.
    places, sizes = zip(*reversed(kept), strict=True)
    axes = [*np.argsort(places)[::-1], len(places)]
    return matrix.reshape(*sizes, -1).transpose(axes).reshape(linear.width(narrow), -1)


def hypothesis_of(linear: LinearTerm, part: str, centre: Centre) -> Array | None:
    """Return the matrix whose product with the coefficients is zero if a part has no effect.

    `centre` gives the central value of each column of a variable that is no factor. The result is
    None if the average would take in an empty cell.
    """
    widths = [linear.width(piece) for piece in linear.pieces]
    stops = linear.intercept + np.cumsum(widths)
    places = {
        x: np.arange(end - n, end) for x, end, n in zip(linear.pieces, stops, widths, strict=True)
    }
    blocks = []
    for narrow in (piece for piece in linear.pieces if piece.part == part):
        tested, (first, *others) = narrow, narrow.variables
        if not others and isinstance(linear.variables[first], Factor):
            # Without an intercept it has a column for each level, of which only differences count.
            tested = replace(narrow, skipped=(1,))
        block, wider = np.zeros((linear.width(tested), stops[-1])), False
        for wide in linear.pieces:
            if wide is narrow or (wide.part != part and {*wide.variables} > {*narrow.variables}):
                block[:, places[wide]] = _averaged(linear, wide, tested, centre)
                wider |= wide is not narrow
        unknown = block[:, list(linear.aliased)].any(axis=1)
        if wider and unknown.any():
            return None
        blocks.append(block[~unknown])
    return np.delete(np.vstack(blocks), linear.aliased, axis=1)
