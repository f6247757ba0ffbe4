"""Draws, the one thing that passes from an engine to a fit, and the names of their variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from distreg.arrays import Array
from distreg.design import Design, GroupTerm, LinearTerm, ShrinkageTerm, SmoothTerm, Term
from distreg.priors.prior import legal
from distreg.terms.group.prior import cor_labels, sd_labels
from distreg.terms.shrinkage.priors import SHRINKAGE
from distreg.terms.smooth.prior import scale_labels


@dataclass(frozen=True, eq=False)
class Draws:
    """Posterior draws in the data's units.

    Attributes
    ----------
    method : str
        The engine that made them.
    values : dict of arrays
        By the name of each `Variable`, of shape (chain, draw, ...).
    edf : dict of dict of float
        Effective degrees of freedom, by parameter and then term.
    stats : dict of arrays
        What the sampler recorded, of shape (chain, draw), under ArviZ's names; and ``hypers``.
    problems : tuple of str
        Why the draws cannot be trusted, and what to do, in plain words. Empty if they can.
    notes : dict
        JSON values that describe the run: ``thinning`` for the samplers, and for Laplace
        ``error``, the largest that its check found, in posterior sd.
    """

    method: str
    values: dict[str, Array]
    edf: dict[str, dict[str, float]]
    stats: dict[str, Any] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Variable:
    """One named array of the posterior.

    Attributes
    ----------
    name : str
        Its name in `Draws.values`, in the ArviZ tree and in the PyMC model.
    parameter, term : str
        What it belongs to.
    coords : mapping
        The labels along each dimension after chain and draw.
    rows : tuple of str
        Its rows in the summary, one for each entry; none if the summary leaves it out.
    """

    name: str
    parameter: str
    term: str
    coords: Mapping[str, tuple[str, ...]]
    rows: tuple[str, ...]


def variable_name(parameter: str, label: str) -> str:
    """Name a variable."""
    return legal(f"{parameter}_{label}")


def stem(name: str) -> str:
    """Make a name fit to begin that of a dimension, which nutpie would split at any comma."""
    return name.replace(",", ";")


def coefficients_of(parameter: str, term: Term) -> Variable:
    """Return the variable that multiplies the columns of a term."""
    name = variable_name(parameter, "coef" if isinstance(term, LinearTerm) else term.name)
    coords = {f"{stem(name)}_column": term.labels}
    if isinstance(term, GroupTerm):
        coords = {f"{stem(name)}_level": term.levels, **coords}
    rows = () if isinstance(term, GroupTerm | SmoothTerm) else term.labels
    return Variable(name, parameter, term.name, coords, rows)


def scales_of(term: Term) -> list[str]:
    """Return the summary's labels for the hyperparameters of a term."""
    if isinstance(term, SmoothTerm):
        return scale_labels(term.name, term.variables, len(term.smooth.penalties))
    if isinstance(term, GroupTerm):
        cors = cor_labels(term.labels, term.group) if term.correlated else {}
        return [*sd_labels(term.labels, term.group), *cors.values()]
    return []


def summaries_of(parameter: str, term: Term) -> list[Variable]:
    """Return what a shrinkage term reports beside its coefficients."""
    if not isinstance(term, ShrinkageTerm):
        return []
    kind, coords, variables = SHRINKAGE[term.kind], coefficients_of(parameter, term).coords, []
    for each in (*kind.scalars, *kind.vectors):
        label = f"{each}({term.name})"
        shape: Any = ({}, (label,)) if each in kind.scalars else (coords, ())
        variables.append(Variable(variable_name(parameter, label), parameter, term.name, *shape))
    return variables


def size_of(parameter: str, term: Term) -> Variable | None:
    """Return a smooth's root mean square over the rows. Its sd measures only its bends."""
    if not isinstance(term, SmoothTerm) or term.smooth.root is None:
        return None
    label = f"rms({term.name})"
    return Variable(variable_name(parameter, label), parameter, term.name, {}, (label,))


def variables_of(design: Design) -> tuple[Variable, ...]:
    """List a model's variables, in the order of its summary."""
    variables = []
    for parameter, predictor in design.predictors.items():
        for term in predictor.terms:
            if term.labels:
                variables.append(coefficients_of(parameter, term))
            if size := size_of(parameter, term):
                variables.append(size)
            variables += [
                Variable(variable_name(parameter, label), parameter, term.name, {}, (label,))
                for label in scales_of(term)
            ]
            variables += summaries_of(parameter, term)
    return tuple(variables)
