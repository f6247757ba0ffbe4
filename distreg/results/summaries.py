"""Tables of the posterior's own variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.draws.convergence import Convergence, convergence
from distreg.draws.pooling import missing_information, worst_convergence
from distreg.errors import OptionError, check_choice
from distreg.results.base import Fitted, draws_of, once_per_fit
from distreg.results.intervals import STATISTICS, describe, ends

_BLOCK = 256  # quantities described at once


def ordered_index(keys: Sequence[tuple[Any, ...]], *names: Any) -> pd.MultiIndex:
    """Index by tuples, with levels in their order of appearance so that look-ups are quick."""
    found = [pd.factorize(pd.Index([key[j] for key in keys])) for j in range(len(names))]
    return pd.MultiIndex([x for _, x in found], [codes for codes, _ in found], names=names)


def describe_all(draws: Array, prob: float) -> Array:
    """Describe any number of quantities, (draws, quantities), as (quantities, statistics)."""
    interval, starts = ends(prob), range(0, max(draws.shape[1], 1), _BLOCK)
    return np.hstack([describe(draws[:, at : at + _BLOCK], interval) for at in starts]).T


@once_per_fit
def summarised(fit: Fitted) -> Array:
    """Return the draws of the summary's rows: (chain, draw, row)."""
    shown = [fit.draws.values[v.name] for v in fit.model.variables if v.rows]
    flat = [x.reshape(*fit.draws.shape, -1) for x in shown]
    return np.concatenate([np.empty((*fit.draws.shape, 0)), *flat], axis=2)


def summary_draws(fit: Fitted) -> dict[tuple[str, str], Array]:
    """Return the draws of each of the summary's rows, by its parameter and term."""
    draws = summarised(fit).reshape(np.prod(fit.draws.shape), -1)
    return dict(zip(summary_index(fit), draws.T, strict=True))


@once_per_fit
def convergence_of(fit: Fitted) -> Convergence:
    """Return R-hat and the effective sample sizes of the summary's rows."""
    if runs := fit.draws.tables:  # They may well disagree, so each is judged by itself.
        each = [worst_convergence(runs, v.name) for v in fit.model.variables if v.rows]
        return Convergence(*np.hstack([np.empty((3, 0)), *each]))
    found = convergence(summarised(fit))
    if fit.draws.scale_ess is not None:
        # Laplace spreads fewer draws of the scales over all, in an order that hides it.
        scales = np.array([not v.coords for v in fit.model.variables for _ in v.rows])
        for ess in (found.ess_bulk, found.ess_tail):
            ess[scales] = np.minimum(ess[scales], fit.draws.scale_ess)
    return found


@once_per_fit
def constants_of(fit: Fitted) -> dict[str, Array]:
    """Return draws of the constant parameters and what derives from them, on natural scales."""
    model, size = fit.model.wiring, np.prod(fit.draws.shape)
    values = dict.fromkeys(model.links, np.full((size, 1), np.nan))
    for name, predictor in fit.model.structure.predictors.items():
        if predictor.constant:
            eta = draws_of(fit, name, predictor.linear).coefficients
            values[name] = model.link(name).inverse(eta)
    values |= model.family.derived(**values)
    return {name: x[:, 0] for name, x in values.items() if not np.isnan(x).all()}


def summary_index(fit: Fitted) -> pd.MultiIndex:
    """Return the parameter and the term of each row of the summary."""
    keys = [(v.parameter, row) for v in fit.model.variables for row in v.rows]
    return ordered_index(keys, "parameter", "term")


def summary(fit: Fitted, prob: float = 0.95) -> pd.DataFrame:
    """Summarise the coefficients, on the link scale and in the data's units, and the scales.

    Parameters
    ----------
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        Indexed by ``(parameter, term)``, with columns ``mean``, ``sd``, ``lower``, ``upper``,
        ``ess`` (bulk) and ``r_hat``. The last two are NaN for a fixed quantity. Of a Laplace
        fit they give only the Monte Carlo error, not the approximation's: see `diagnostics`.
        With imputed tables they are the worst within any table, and ``fmi`` is the fraction of
        missing information.
    """
    numbers = describe_all(summarised(fit).reshape(np.prod(fit.draws.shape), -1), prob)
    table = pd.DataFrame(numbers, summary_index(fit), ["mean", *STATISTICS[1:]])
    table = table.assign(ess=convergence_of(fit).ess_bulk, r_hat=convergence_of(fit).r_hat)
    runs = fit.draws.tables
    return table.assign(fmi=missing_information(runs)) if len(runs) > 1 else table


def edf(fit: Fitted) -> pd.Series:
    """Return each term's effective degrees of freedom, indexed by ``(parameter, term)``.

    A smooth with an edf near 1 is a straight line.
    """
    edf = {(p, term): x for p, terms in fit.draws.edf.items() for term, x in terms.items()}
    index = ordered_index(list(edf), "parameter", "term")
    return pd.Series(list(edf.values()), index, dtype=float, name="edf")


def group_effects(fit: Fitted, g: str | None = None, *, prob: float = 0.95) -> pd.DataFrame:
    """Summarise each group's departure from the population, on the link scale.

    Parameters
    ----------
    g : str, optional
        What follows the bar, such as "school" or "school:class", or the regions of a ``car``
        term. Needed if there are several.
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        Indexed by ``(parameter, term, level)``, with columns ``estimate``, ``sd``, ``lower``
        and ``upper``.
    """
    terms = [
        (parameter, term.sparse)
        for parameter, predictor in fit.model.structure.predictors.items()
        for term in predictor.terms
        if term.sparse and term.sparse.level_names
    ]
    if not (names := list(dict.fromkeys(term.level_names[0] for _, term in terms))):
        raise OptionError("The model has no group term, such as (1 | g).")
    if g is None and len(names) > 1:
        raise OptionError(f"Name one of the groups: {', '.join(map(repr, names))}.")
    g = names[0] if g is None else g
    check_choice("group", g, dict.fromkeys(x for _, term in terms for x in term.level_names))
    keys, numbers = [], []
    for parameter, term in terms:
        if g in term.level_names:
            levels, effects = term.level_effects(draws_of(fit, parameter, term))
            for label, draws in effects.items():
                keys += [(parameter, label, level) for level in levels]
                numbers.append(describe_all(draws, prob))
    index = ordered_index(keys, "parameter", "term", "level")
    return pd.DataFrame(np.vstack(numbers), index, STATISTICS)
