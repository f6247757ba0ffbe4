"""How much the posterior leans on its priors, by power-scaling (Kallioinen et al. 2024).

Raising the prior to a power alpha makes it firmer (alpha > 1) or weaker: a normal's variance is
divided by alpha. The posterior under that prior needs no new fit, since its draws are ours with

    weight = prior(draw)^(alpha - 1).

A quantity's *sensitivity* is the cumulative Jensen-Shannon distance between its weighted and its
plain draws, per unit of log2(alpha), near alpha = 1. The same goes for the likelihood. ArviZ
smooths the weights and measures the distance.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from distreg.arrays import Array
from distreg.errors import DataError, InferenceWarning, OptionError, check_choice, warn
from distreg.kernels.threads import one_thread
from distreg.model.parts import Part
from distreg.model.posterior import Posterior
from distreg.model.unknowns import HYPERS, top_level, unknowns_of
from distreg.progress import bar_if_slow
from distreg.results.base import Fitted
from distreg.results.comparison.loo import FEWEST_DRAWS, largest_good_k
from distreg.results.imputed.tables import count_of, table
from distreg.results.summaries import summarised, summary_index

# Powers that are near enough to 1 to give a derivative.
ALPHAS = (1 / 1.01, 1.01)
# The paper's limit. A normal posterior reaches it if doubling alpha moves it by 0.24 sd.
THRESHOLD = 0.05
# From n independent draws, that move has a standard error of log(2) sd(log density) / sqrt(n). At
# this one, chance alone would take about one row in twenty past the threshold.
_LARGEST_ERROR = 0.12
# A log density whose whole range is less than this has no outlying draw that could rule a result,
# whatever the shape of its tail.
_NARROW_RANGE = 1.0
# Draws whose likelihood is evaluated at once. Each takes a copy of all the coefficients.
_BATCH = 250

FIXED, ROBUST = "fixed", "led by the data"
WEAK_DATA, CONFLICT = "leans on prior: weak data", "leans on prior: may conflict"


def _posterior_of(fit: Fitted) -> Posterior:
    """Return the model's densities, or say why this fit no longer has them."""
    try:
        posterior = fit.model.posterior
    except DataError:
        if fit.model.has_data:
            raise
        raise DataError(
            "sensitivity() needs the training rows, and this fit was saved or copied without "
            "them. Ask the original fit, or one that was saved with include_data=True."
        ) from None
    if HYPERS not in fit.draws.stats and len(posterior.priors.hypers.free):
        raise OptionError(
            "This fit comes from a file of format version 1, which lacks some of the scales that "
            "sensitivity() needs. Use fit.refit().sensitivity()."
        )
    return posterior


def _names_of(fit: Fitted, part: Part, label: str) -> list[str]:
    """List the names that select a prior: its response, its parameter, its term and its own."""
    owner = getattr(fit.model, "owner", None)  # which only a model of several responses has
    places = owner(part.parameter, label) if owner else (part.parameter,)
    covering = [name for name, labels in part.term.prior_names.items() if label in labels]
    return [*places, *([part.term.name] if part.prior.hypers else []), *covering, label]


def _wanted(priors: Any) -> list[tuple[str, ...]]:
    """Read ``priors=`` as a list of selections, each of names that must all apply to a prior."""
    if priors is None:
        return [()]
    listed = pd.api.types.is_list_like(priors) and not isinstance(priors, tuple | Mapping)
    wanted = [x if isinstance(x, tuple) else (x,) for x in (priors if listed else [priors])]
    if not wanted or not all(own and all(isinstance(x, str) for x in own) for own in wanted):
        raise OptionError(
            "priors= takes names from fit.model.priors, such as 'x', ('sigma', 'x') or a list of "
            f"those; not {priors!r}."
        )
    return wanted


def _log_prior(
    fit: Fitted, posterior: Posterior, b: Array, hypers: Array, wanted: list[tuple[str, ...]]
) -> Array:
    """Add up the top-level log priors that are wanted."""
    found = [
        (_names_of(fit, part, label), logs)
        for part in posterior.parts
        for label, logs in top_level(part, b, hypers).items()
    ]
    valid = dict.fromkeys(name for names, _ in found for name in names)
    for own in filter(None, wanted):
        for name in own:
            if name not in valid and name in fit.model.priors.index.get_level_values("term"):
                raise OptionError(f"{name!r} is fixed, so it has no prior to scale.")
            check_choice("name of a prior:", name, valid)
        if not any({*own} <= {*names} for names, _ in found):
            raise OptionError(
                f"No prior has all the names {own}. To scale several priors, give a list."
            )
    chosen = (logs for names, logs in found if any({*own} <= {*names} for own in wanted))
    return sum(chosen, np.zeros(len(b)))


def _log_densities(fit: Fitted, wanted: list[tuple[str, ...]]) -> Iterator[Array]:
    """Yield the log prior and the log likelihood, (2, draws), for each imputed table."""
    with bar_if_slow("Power-scaling", math.prod(fit.draws.shape)) as progress:
        for own in (table(fit, number + 1) for number in range(count_of(fit))):
            posterior = _posterior_of(own)
            b, hypers = unknowns_of(posterior, own.draws)
            prior, likelihood = _log_prior(own, posterior, b, hypers, wanted), []
            for batch in np.split(b, range(_BATCH, len(b), _BATCH)):
                c = posterior.priors.transformed(batch)
                likelihood.append(posterior.likelihood.evaluate(c, ())[0])
                progress.update(len(batch))
            yield np.stack([prior, np.concatenate(likelihood)])


def _weights(logs: Array, alpha: float) -> tuple[Array, float]:
    """Return the draws' weights and their Pareto k, from log densities (tables, draws).

    Each imputed table has a posterior of its own, and so keeps its share of the weight.
    """
    from arviz_stats.base import array_stats

    log_weights = log_softmax((alpha - 1) * logs, axis=1).ravel()
    if np.ptp(logs, axis=1).max() < _NARROW_RANGE:
        return np.exp(log_weights), -np.inf
    try:
        smoothed, k = array_stats.psislw(-log_weights)  # It takes minus the log weights.
    except ValueError:  # The tail is one repeated value: the weights have an upper bound.
        return np.exp(log_weights), -np.inf
    return np.exp(smoothed), float(np.nan_to_num(k, nan=np.inf, posinf=np.inf))


def _power_scaled(draws: Array, logs: Array) -> tuple[Array, float, str]:
    """Return each column's sensitivity to one density, the Pareto k, and any reason for doubt."""
    from arviz_stats.base import array_stats

    # An approximate posterior may have draws that are impossible. No weight can mend that.
    possible = np.isfinite(logs)
    least = np.min(logs, axis=1, where=possible, initial=np.inf, keepdims=True)
    logs = np.nan_to_num(np.where(possible, logs, least), posinf=0.0)
    (lower, lower_k), (upper, upper_k) = (_weights(logs, alpha) for alpha in ALPHAS)
    # ArviZ takes them as one chain.
    each = [
        array_stats.power_scale_sense(x[None], lower[None], upper[None], *ALPHAS) for x in draws.T
    ]
    k, doubt = max(lower_k, upper_k) if possible.all() else np.inf, ""
    if k > (limit := largest_good_k(logs.size)):
        doubt = f"a few draws rule its weights (Pareto k is {k:.2f}, above {limit:.2f})"
    elif logs.size < (needed := logs.var(axis=1).mean() * (np.log(2) / _LARGEST_ERROR) ** 2):
        doubt = f"it needs {math.ceil(needed):,} draws in all, and the fit has {logs.size:,}"
    return np.array(each, float), k, doubt


def _warn_unreliable(fit: Fitted, name: str, doubt: str) -> None:
    engine = "" if fit.draws.exact else " and method='mcmc'"
    warn(
        f"The sensitivity to the {name} is unreliable: {doubt}. Refit with more draws{engine}, or "
        "fit again under other priors and compare the summaries.",
        InferenceWarning,
    )


@one_thread
@np.errstate(all="ignore")
def sensitivity(fit: Fitted, priors: Any = None) -> pd.DataFrame:
    """Find which rows of the summary lean on their priors, by power-scaling. Nothing is refitted.

    The priors that are scaled are those at the top of the model: of intercepts, linear
    coefficients and scales, and not of group effects or spline coefficients given their scales.

    Parameters
    ----------
    priors : str, tuple or list, optional
        Scale only these, named as in ``fit.model.priors``. A name such as ``"x"``, ``"s(x)"`` or
        ``"sigma"`` selects every prior that it applies to, a tuple such as ``("sigma", "x")`` those
        that all its names apply to, and a list joins such selections. By default all are scaled.

    Returns
    -------
    DataFrame
        Indexed as `summary`. ``prior`` and ``likelihood`` say how far the row's posterior moves
        when that density is raised to a power; 0.05 or more counts as sensitive. ``diagnosis`` puts
        the two in words. ``attrs["pareto_k"]`` has the Pareto k of each, which is minus infinity if
        the weights are too even to need one.

    Warns
    -----
    InferenceWarning
        If the importance sampling is unreliable: a Pareto k is too high, or the draws are too few.
    """
    wanted, count = _wanted(priors), math.prod(fit.draws.shape)
    if count < FEWEST_DRAWS:
        raise OptionError(
            f"sensitivity() needs at least {FEWEST_DRAWS} draws, and the fit has {count}. "
            "Use fit.refit(draws=1000)."
        )
    # One of several responses has its draws from the posterior of them all.
    densities = np.stack(list(_log_densities(fit.joint or fit, wanted)), axis=1)
    draws = summarised(fit).reshape(count, -1)
    free = np.ptp(draws, axis=0) > 0
    result = pd.DataFrame(np.nan, summary_index(fit), ["prior", "likelihood"])
    k, doubts = {}, {}
    for name, logs in zip(result.columns, densities, strict=True):
        result.loc[free, name], k[name], doubts[name] = _power_scaled(draws[:, free], logs)
    result = result.round(3)  # Further digits are Monte Carlo error.
    leans, weak = result["prior"] >= THRESHOLD, result["likelihood"] < THRESHOLD
    diagnosis = np.select([~free, ~leans, weak], [FIXED, ROBUST, WEAK_DATA], CONFLICT)
    doubted = np.zeros(len(result), bool)
    # The likelihood's matters only to the diagnosis of a row that leans on the prior.
    for name, rows in ("prior", free), ("likelihood", leans.to_numpy()):
        if doubts[name] and (rows.any() or k[name] > largest_good_k(count)):
            _warn_unreliable(fit, name, doubts[name])
            doubted |= rows
    result["diagnosis"] = np.where(doubted, np.char.add(diagnosis, " (unreliable)"), diagnosis)
    result.attrs["pareto_k"] = k
    return result
