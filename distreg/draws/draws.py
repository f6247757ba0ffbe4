"""Draws, the one thing that passes from an engine to a fit, and the names of their variables."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from distreg.arrays import Array
from distreg.design import RESIDUAL, Design
from distreg.terms.variables import Variable

# Cdfs and quantiles are expensive. This many draws put their Monte Carlo error near 0.03 sd.
THINNED_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class TableRun:
    """What the fit to one imputed table found, from all its draws and not only those kept.

    Attributes
    ----------
    number : int
        From 1.
    draws : int
        Those that each chain made.
    convergence : dict of arrays
        By variable, the bulk ESS, tail ESS and R-hat of its rows in the summary or, if it has none
        there, of its worst entry: (3, rows).
    means, variances : ndarray
        Of the summary's rows.
    divergences : int or None
    method, edf, problems, notes, error
        As in `Draws`.
    """

    number: int
    method: str
    draws: int
    convergence: dict[str, Array]
    means: Array
    variances: Array
    edf: dict[str, dict[str, float]]
    problems: tuple[str, ...]
    notes: dict[str, Any]
    error: float | None
    divergences: int | None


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
        JSON values that describe the run, such as a sampler's ``thinning``.
    error : float or None
        If the draws are from an approximation, the largest error that its check found, in
        posterior sd.
    scale_ess : float or None
        The effective number of draws of the scales, if their order does not show it.
    tables : tuple of TableRun
        If the draws are pooled over imputed tables, one for each. Their chains come in that order.
    """

    method: str
    values: dict[str, Array]
    edf: dict[str, dict[str, float]]
    stats: dict[str, Any] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)
    error: float | None = None
    scale_ess: float | None = None
    tables: tuple[TableRun, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Without the cached views, which would be pickled as copies.
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def exact(self) -> bool:
        """Whether the draws are from chains on the exact posterior, and not an approximation."""
        return self.error is None

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        chains, draws = next(iter(self.values.values())).shape[:2]
        return chains, draws

    @cached_property
    def pooled(self) -> dict[str, Array]:
        """Each variable, with its chains end to end."""
        return {name: x.reshape(-1, *x.shape[2:]) for name, x in self.values.items()}

    @cached_property
    def thinned(self) -> dict[str, Array]:
        """About `THINNED_DRAWS` of the `pooled` draws."""
        return {name: x[:: max(len(x) // THINNED_DRAWS, 1)] for name, x in self.pooled.items()}


def variables_of(design: Design, prefix: str = "") -> tuple[Variable, ...]:
    """List a model's variables in the order of its summary, with a prefix to each parameter."""
    terms = [(name, term) for name, own in design.predictors.items() for term in own.terms]
    terms += [(RESIDUAL, design.residual)] if design.residual else []
    return tuple(variable for name, term in terms for variable in term.reported(prefix + name))
