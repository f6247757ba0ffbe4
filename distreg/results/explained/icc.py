"""The intraclass correlation: a group term's share of the variance that predictors leave.

On the link scale, a term's variance is the mean over rows of z' Sigma z, with z the columns left of
its bar (Johnson 2014). It is divided by the sum over all the terms, plus the residual variance.
"""

from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.errors import DataError, OptionError, check_choice, unrepeated
from distreg.families.link_scale import locations, residual_variance
from distreg.kernels.threads import one_thread
from distreg.results.base import Fitted, draws_of
from distreg.results.conditional import CHUNK_ELEMENTS, Conditional
from distreg.results.effects.reference import quantiles_of, row_counts
from distreg.results.imputed.tables import pairs
from distreg.results.intervals import STATISTICS, check_flag, ends
from distreg.results.queries import make_query
from distreg.results.summaries import describe_all, ordered_index
from distreg.terms.contributions import Randomness

# Where the residual variance differs between more rows than this, so many of them show how its mean
# varies over the draws. All rows set its level.
_STAND_INS = 64


def _between(fit: Fitted, parameter: str, frame: pd.DataFrame) -> dict[str, Array]:
    """Return the draws of each group term's variance."""
    design, found = fit.model.structure, {}
    rows = design.transform(frame, parameters=[parameter], groups="average")
    if not (weights := row_counts(fit, frame)[rows.keep]).any():
        raise DataError("There is no complete row to average over.")
    for term, block in zip(design.predictors[parameter].terms, rows.blocks[parameter], strict=True):
        if term.grouped and block is not None:
            draws = draws_of(fit, parameter, term, thin=True)
            effects = term.contribution(block, draws, Randomness([0], True))
            step, total = max(CHUNK_ELEMENTS // len(draws.scales), 1), np.zeros(len(draws.scales))
            for start in range(0, rows.n, step):
                some = slice(start, start + step)
                total += (np.asarray(effects.variance(some)) * weights[some]).sum(axis=1)
            found[term.name] = total / weights.sum()
    return found


def _within(fit: Fitted, parameter: str, frame: pd.DataFrame, between: Array) -> Array:
    """Return the draws of the residual variance, at the mean of the parameter's predictor."""
    design, family = fit.model.structure, fit.model.family
    others = [name for name in family.parameters if name != parameter]
    kept = {term.name for term in design.group_terms([x for x in others if x in design.predictors])}
    options: dict[str, Any] = {"response": "none", "groups": kept, "thin": True, "warn": False}
    query = make_query(fit, frame, **options)
    frame = frame[query.rows.keep]
    weights = row_counts(fit, frame)
    shares = weights / weights.sum()
    centre = sum(
        (c.confined[parameter] * shares[at]).sum(axis=1) for at, c in query.silent_chunks()
    )
    link = family.link(parameter)
    # The mean of a lognormal lies half a variance above its centre.
    typical = link.inverse(centre + (link.name == "log") * between / 2)[:, None]

    def variance(c: Conditional, location: Array) -> Array:
        values = c.parameters | {parameter: location}
        return np.broadcast_to(residual_variance(family, parameter, values), c.shape)

    middle = np.median(typical, axis=0, keepdims=True)
    central = query.collect(lambda c: variance(c.central(), middle)[0])
    distinct, first, codes = np.unique(central, return_index=True, return_inverse=True)
    counts = np.bincount(codes, shares)
    if len(distinct) > _STAND_INS:
        levels = (np.arange(_STAND_INS) + 0.5) / _STAND_INS
        first = first[distinct.searchsorted(quantiles_of(central, shares, levels))]
        counts = np.ones(_STAND_INS)
    each = make_query(fit, frame.iloc[first], **options).collect(
        lambda c: variance(c, typical), len(typical)
    )
    level = (shares @ central) / (counts @ central[first])
    return level * (counts @ each)


def _parameters(fit: Fitted, parameter: str | None) -> list[str]:
    """Name the parameters that have both group terms and a residual to set them against."""
    design = fit.model.structure
    if not design.has_groups:
        raise OptionError("The model has no group term, such as (1 | g), and so no ICC.")
    own = [name for name in locations(fit.model.family) if name in design.predictors]
    if not (names := [name for name in own if design.group_terms([name])]):
        raise OptionError(
            "An ICC sets group effects against the residual, so they must be terms of a parameter "
            "that shifts the response on a line, such as mu, and outside any nl(). Compare the "
            "two rows of r2() instead."
        )
    if parameter is not None:
        check_choice("parameter with an ICC", parameter, names)
    return names if parameter is None else [parameter]


@one_thread
def icc(
    fit: Fitted,
    new: Any = None,
    *,
    parameter: str | None = None,
    total: bool = False,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Estimate each group term's share of the variance that the other terms leave.

    For ``(1 | g)`` that is the correlation between two rows of one group. Where there is a link,
    it is on the latent scale.

    Parameters
    ----------
    new : DataFrame, optional
        The rows over which variances are averaged, if they differ between rows. By default the
        training rows.
    parameter : str, optional
        One of several locations, such as those of a mixture's components.
    total : bool
        Add a row "total", with the share of all the terms together.
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        Indexed by the terms' names, after the parameter if there are several, with columns
        ``estimate``, ``sd``, ``lower`` and ``upper``.
    """
    ends(prob)
    check_flag("total", total)
    names, shares = _parameters(fit, parameter), dict[tuple[str, str], list[Array]]()
    with unrepeated():
        for own, frame in pairs(fit, new):
            frame = frame.rename(columns=str)
            for name in names:
                terms = _between(own, name, frame)
                between = np.sum(list(terms.values()), axis=0)
                whole = between + _within(own, name, frame, between)
                for term, variance in (terms | {"total": between} if total else terms).items():
                    shares.setdefault((name, term), []).append(variance / whole)
    index = ordered_index(list(shares), "parameter", "term")
    numbers = describe_all(np.column_stack([np.concatenate(x) for x in shares.values()]), prob)
    return pd.DataFrame(numbers, index if len(names) > 1 else index.droplevel(0), STATISTICS)
