"""Refuse effects that the training rows cannot tell apart."""

import re
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from distreg.covariates.expressions import Factor
from distreg.data.pieces import Pieces
from distreg.data.text import join_names
from distreg.design.design import Design, Rows, block_points
from distreg.errors import DataError, DataWarning, warn
from distreg.families import Family
from distreg.terms import rank
from distreg.terms.contract import Term
from distreg.terms.group.term import GroupTerm
from distreg.terms.linear.term import LinearTerm, too_wide
from distreg.terms.shrinkage.term import ShrinkageTerm
from distreg.terms.smooth.term import SmoothTerm

_BASIS_NOISE = 1e-8  # the error of a column that came out of a decomposition
_POWER = r"\^|\*\*"
_OR_PRIORS = " To keep them all, give them proper priors of your own."


# By parameter, the labels of the columns that the user has fixed or given a proper prior.
type Anchored = Mapping[str, frozenset[str]]


def check_design(
    design: Design, family: Family, rows: Pieces[Rows], n: int, anchored: Anchored
) -> None:
    """Check every term on the `n` training rows."""
    _check_replication(design, family, rows, n)
    for name, predictor in design.predictors.items():
        terms, implied, linear = predictor.terms, name in family.intercept_in, predictor.linear
        free = [j for j, label in enumerate(linear.labels) if label not in anchored[name]]
        if linear.pieces and len(free) + implied > n:
            widest = max(linear.pieces, key=linear.width)
            raise DataError(too_wide(linear, widest, f"there are only {n:,} rows"))
        if linear.pieces:
            found = rank.find_collinear(rows, name, {0: free}, implied)
            _refuse(found, _labels(linear, free, implied), f"the formula of {name}", _OR_PRIORS)
        smooths: dict[int, list[int]] = {}
        for place, term in enumerate(terms):
            if isinstance(term, SmoothTerm):
                # The levels of one smooth share their arguments.
                smooths.setdefault(id(term.arguments), []).append(place)
            elif isinstance(term, GroupTerm) and term.effects.pieces:
                found = rank.find_collinear(rows, name, {place: range(term.effects.size)}, False)
                _refuse(found, term.labels, term.name, "")
            elif isinstance(term, ShrinkageTerm):
                _check_varying(term, np.equal(*block_points(rows, name, place).extent))
        for places in smooths.values():
            _check_overlap(rows, name, terms, places, implied, free)


def _labels(linear: LinearTerm, columns: Sequence[int], add_constant: bool) -> list[str]:
    labels = [linear.labels[j] for j in columns]
    return ["Intercept", *labels] if add_constant else labels


def _heaviest(rows: Rows) -> float:
    assert rows.response is not None
    return 1.0 if rows.response.weights is None else rows.response.weights.max()


def _check_replication(design: Design, family: Family, rows: Pieces[Rows], n: int) -> None:
    """Catch a level for each row in the location, where it takes the place of the residuals."""
    first = family.aliases.get(family.first, (family.first,))
    others = [p for name, p in design.predictors.items() if name not in first]
    repeated = design.response.repeats_rows and rows.reduce(_heaviest, max) > 1
    if family.discrete or repeated or not any(t.labels for p in others for t in p.terms):
        return
    for term in dict.fromkeys(term for name in first for term in design.predictors[name].terms):
        if isinstance(term, GroupTerm) and len(term.levels) == n:
            warn(
                f"{term.name}: each of the {n:,} groups has one row, so the data cannot tell "
                "the groups' variation from the residual variation. Remove the term, or group by "
                "a column whose values repeat.",
                DataWarning,
            )
        for variable in term.variables if isinstance(term, LinearTerm) else ():
            if isinstance(variable, Factor) and len(variable.levels) == n:
                raise DataError(
                    f"{variable.label!r} has a level for each of the {n:,} rows, such as "
                    f"{variable.levels[0]!r}, so it fits every row exactly. If it is an "
                    "identifier, remove it from the formula."
                )


def _check_varying(term: ShrinkageTerm, same: Sequence[bool]) -> None:
    """Refuse constant columns, which cannot be standardised."""
    if constant := [label for label, flat in zip(term.labels, same, strict=True) if flat]:
        raise DataError(
            f"{term.kind}() has columns that are constant in the rows used: "
            f"{join_names(constant)}. Remove them, as in {term.kind}(. - {constant[0]})."
        )


def _check_overlap(
    rows: Pieces[Rows],
    parameter: str,
    terms: Sequence[Term],
    places: Sequence[int],
    add_constant: bool,
    unanchored: Sequence[int],
) -> None:
    """Refuse a smooth whose unpenalised columns repeat linear ones. Its levels come together."""
    linear, smooths = cast(LinearTerm, terms[0]), [cast(SmoothTerm, terms[at]) for at in places]
    free = [int((~term.smooth.penalties.any(axis=0)).sum()) for term in smooths]
    widths = dict(zip([0, *places], [unanchored, *map(range, free)], strict=True))
    where = f"the formula of {parameter}"
    names = _labels(linear, unanchored, add_constant)
    known = len(names)
    names += [term.name for term, count in zip(smooths, free, strict=True) for _ in range(count)]
    if len(names) == known:
        return
    noise = np.where(np.arange(len(names)) < known, rank.ROUNDING, _BASIS_NOISE)
    if (found := rank.find_collinear(rows, parameter, widths, add_constant, noise)) is None:
        return
    term, others = (
        smooths[0],
        {unanchored[at - add_constant] for at in found[1] if add_constant <= at < known},
    )
    name, parts = term.name, [part for part, at in linear.parts.items() if others.intersection(at)]
    if term.level is not None:
        # The main effect of the factor only makes up for the centring of each level.
        name = names[found[0]]
        parts = [part for part in parts if part != term.by] or parts
    if not parts:
        raise DataError(
            f"In {where}, the unpenalised part of {name} is collinear with the Intercept or with "
            "itself. Its variables, and its by variable, must vary independently."
        )
    raise DataError(
        f"In {where}, {name} is collinear with {join_names(parts)}: the smooth already "
        f"contains that linear effect. Remove {join_names(parts)} from the formula."
    )


def _refuse(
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
    raise DataError(
        f"In {where}, {name} is collinear with {join_names(others)}: the data cannot tell their "
        f"effects apart. Remove one of them{', or use poly()' * bool(re.search(_POWER, name))}."
        f"{otherwise}"
    )
