"""Give some smooths of a fitted design another `k`, without reading the data again."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from distreg.covariates.training import Training
from distreg.data.pieces import Pieces
from distreg.data.points import Points
from distreg.design.assignment import assign_parts, parse_for
from distreg.design.design import Design
from distreg.families import Family
from distreg.terms import Rows
from distreg.terms.rows import stack_of
from distreg.terms.smooth.block import Place, SmoothBlock, arguments_of, smooth_block
from distreg.terms.smooth.spec import SmoothSpec, specs_among
from distreg.terms.smooth.term import SmoothTerm, smooths_among


def smooths_of(design: Design) -> dict[Place, SmoothTerm]:
    """Return the smooths of all parameters. One term may stand in several places."""
    return {
        (parameter, at): term
        for parameter, predictor in design.predictors.items()
        for at, term in smooths_among(predictor.terms).items()
    }


def specs_of(design: Design, family: Family) -> dict[SmoothTerm, SmoothSpec]:
    """Return what the formula says of each smooth."""
    specs: dict[SmoothTerm, SmoothSpec] = {}
    assigned = assign_parts(parse_for(family, design.formula, [*design.columns]), family)
    for parameter in filter(assigned.__contains__, design.predictors):
        part = assigned[parameter].part
        fitted: dict[str, list[SmoothTerm]] = {}
        for term in smooths_among(design.predictors[parameter].terms).values():
            fitted.setdefault(term.title, []).append(term)
        for spec, levels in zip(specs_among(part), fitted.values(), strict=True):
            specs |= dict.fromkeys(levels, spec)
    return specs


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
        stack = stack_of(rows)
        points = arguments_of(rows, place) if stack is None else _arguments_in(stack, term)
        smooth = specs[term].basis(points, term.arguments[0], term.centred, k=sizes[place])
        terms[predictor][at] = replace(term, smooth=smooth)
    new = {predictor: replace(predictor, terms=tuple(own)) for predictor, own in terms.items()}
    design = replace(design, predictors={name: new[old] for name, old in design.predictors.items()})
    return design, rows.map(partial(_with_smooths, smooths_of(design))).kept()


def _arguments_in(stack: Training, term: SmoothTerm) -> Points:
    block = term.block(stack.example)
    assert isinstance(block, SmoothBlock)
    weights = stack.points(lambda _: block.x).gathered().weights
    return Points(Pieces([block.points(weights)]))


def _with_smooths(smooths: Mapping[Place, SmoothTerm], rows: Rows) -> Rows:
    blocks = {parameter: list(own) for parameter, own in rows.blocks.items()}
    made: dict[SmoothTerm, SmoothBlock] = {}
    for (parameter, at), term in smooths.items():
        old = smooth_block(rows, (parameter, at))
        blocks[parameter][at] = made.setdefault(term, SmoothBlock(term.smooth, old.x, old.by))
    return replace(rows, blocks={parameter: tuple(own) for parameter, own in blocks.items()})
