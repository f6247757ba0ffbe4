"""Give some smooths of a fitted design another `k`, without reading the data again."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from distreg.bases import make_smooth
from distreg.data.pieces import Pieces
from distreg.data.points import Points, Weighted
from distreg.design.build import assign_parts
from distreg.design.design import Design, Rows
from distreg.families import Family
from distreg.formula import SmoothSpec, parse
from distreg.terms.smooth.term import SmoothBlock, SmoothTerm

type Place = tuple[str, int]  # a parameter, and a position among its terms


def smooths_of(design: Design) -> dict[Place, SmoothTerm]:
    """Return the smooths of all parameters. One term may stand in several places."""
    return {
        (parameter, at): term
        for parameter, predictor in design.predictors.items()
        for at, term in enumerate(predictor.terms)
        if isinstance(term, SmoothTerm)
    }


def specs_of(design: Design, family: Family) -> dict[SmoothTerm, SmoothSpec]:
    """Return what the formula says of each smooth."""
    specs: dict[SmoothTerm, SmoothSpec] = {}
    for parameter, part in assign_parts(parse(design.formula, [*design.columns]), family).items():
        written = [term for term in part.terms if isinstance(term, SmoothSpec)]
        # The levels of one smooth share their arguments.
        fitted: dict[int, list[SmoothTerm]] = {}
        for term in design.predictors[parameter].terms:
            if isinstance(term, SmoothTerm):
                fitted.setdefault(id(term.arguments), []).append(term)
        for spec, levels in zip(written, fitted.values(), strict=True):
            specs |= dict.fromkeys(levels, spec)
    return specs


def smooth_block(rows: Rows, place: Place) -> SmoothBlock:
    """Return the block of a smooth."""
    block = rows.block(*place)
    assert isinstance(block, SmoothBlock)
    return block


def _arguments(place: Place, rows: Rows) -> Weighted:
    assert rows.response is not None
    return smooth_block(rows, place).points(rows.response.weights)


def arguments_of(rows: Pieces[Rows], place: Place) -> Points:
    """Return the arguments of a smooth, at the rows that it applies to."""
    return Points(rows.map(partial(_arguments, place)))


def resized(
    design: Design, family: Family, rows: Pieces[Rows], sizes: Mapping[Place, tuple[int, ...]]
) -> tuple[Design, Pieces[Rows]]:
    """Return the design and the training rows that these values of `k` would have given.

    Parameters that share a formula go on sharing it, as a mixture's components must. The last
    `k` that is given for any of them counts.
    """
    smooths, specs = smooths_of(design), specs_of(design, family)
    terms = {predictor: list(predictor.terms) for predictor in design.predictors.values()}
    last = {(design.predictors[name], at): (name, at) for name, at in sizes}
    for (predictor, at), place in last.items():
        term = smooths[place]
        options: dict[str, Any] = dict(specs[term].options) | {"k": sizes[place]}
        centre = term.by is None or term.level is not None
        points = arguments_of(rows, place)
        smooth = make_smooth(points, kind=specs[term].kind, centre=centre, **options)
        terms[predictor][at] = replace(term, smooth=smooth)
    new = {predictor: replace(predictor, terms=tuple(own)) for predictor, own in terms.items()}
    design = replace(design, predictors={name: new[old] for name, old in design.predictors.items()})
    return design, rows.map(partial(_with_smooths, smooths_of(design))).kept()


def _with_smooths(smooths: Mapping[Place, SmoothTerm], rows: Rows) -> Rows:
    blocks = {parameter: list(own) for parameter, own in rows.blocks.items()}
    made: dict[SmoothTerm, SmoothBlock] = {}
    for (parameter, at), term in smooths.items():
        old = smooth_block(rows, (parameter, at))
        blocks[parameter][at] = made.setdefault(term, SmoothBlock(term.smooth, old.x, old.by))
    return replace(rows, blocks={parameter: tuple(own) for parameter, own in blocks.items()})
