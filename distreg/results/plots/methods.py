"""The plotting methods of `Fit`."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from distreg.design.design import Groups
from distreg.errors import OptionError
from distreg.results.base import Fitted
from distreg.results.checks import CENTILES
from distreg.results.imputed.methods import by_first_table
from distreg.results.intervals import Seed, check_count, check_flag, ends, generator, probabilities
from distreg.results.margins import panel_by_category
from distreg.results.plots import checks, curves, densities, maps
from distreg.results.plots import terms as term_plots

MAX_COUNT = 1000


def plot(
    fit: Fitted,
    x: str | Sequence[str] | None = None,
    *,
    by: str | None = None,
    what: str | float | None = None,
    prob: float = 0.95,
    ax: Any = None,
) -> Any:
    """Plot every term, or the data and predictions along one predictor or over two.

    Parameters
    ----------
    x : str or pair of str, optional
        A column of the data, or two for a map. Other predictors are held at their median or
        commonest level. The mean is that of a typical group, and new observations come from a
        new group. Without `x`, this is `plot_terms`, or `plot_ppc` for a model without terms.
    by : str, optional
        Draw a curve for each level of this column, or for three values of a number. More
        than six levels get a panel each.
    what : str or float, optional
        As for `predict`, but for "observation".
    prob : float
        The probability of the bands.
    ax : Axes or sequence of Axes, optional

    Returns
    -------
    Axes or ndarray of Axes
    """
    ends(prob)
    if isinstance(x, list | tuple):
        if len(x) != 1:
            return maps.plot_map(fit, x, by, what, prob, ax)
        (x,) = x
    if x is not None:
        return curves.plot_prediction(fit, cast(str, x), by, what, prob, ax)
    if by is not None or what not in (None, "mean"):
        raise OptionError(
            "by= and what= need a column to plot along, as in plot('x', what='sigma'). For "
            "the terms of one parameter, use plot_terms(parameter=)."
        )
    predictors = fit.model.structure.predictors.values()
    if fit.model.has_data and not any(term.columns for p in predictors for term in p.terms):
        return np.ravel(by_first_table(plot_ppc)(fit, prob=prob, seed=0, ax=ax))
    return plot_terms(fit, prob=prob, ax=ax)


def plot_terms(
    fit: Fitted,
    terms: str | Sequence[str] | None = None,
    *,
    parameter: str | None = None,
    prob: float = 0.95,
    ax: Any = None,
) -> Any:
    """Plot what each term adds to its parameter, on the link scale.

    Parameters
    ----------
    terms : str or sequence of str, optional
        Terms, such as "s(x)", or columns that they read. By default all.
    parameter : str, optional
        By default all.
    prob : float
        The probability of the bands.
    ax : Axes or sequence of Axes, optional
        One for each panel.

    Returns
    -------
    ndarray of Axes
    """
    ends(prob)
    return term_plots.plot_terms(fit, terms, parameter, prob, ax)


@panel_by_category
def plot_centiles(
    fit: Fitted,
    x: str,
    q: Any = CENTILES,
    *,
    by: str | None = None,
    plug_in: bool = False,
    ax: Any = None,
) -> Any:
    """Plot the data and the predictive quantiles `q` along a predictor.

    With `by` there is a panel for each of its levels. `plug_in` is as for `quantile`, and draws the
    centiles of a typical group and not of a new one. Other arguments are as for `plot`.
    """
    check_flag("plug_in", plug_in)
    return curves.plot_centiles(fit, x, by, probabilities("q", q), plug_in, ax)


@panel_by_category
def plot_density(
    fit: Fitted, new: Any, *, groups: Groups = True, given: Any = None, ax: Any = None
) -> Any:
    """Plot the posterior predictive distribution of each row of `new`, up to 12."""
    return densities.plot_density(fit, new, groups, given, ax)


@panel_by_category
def plot_qq(
    fit: Fitted,
    by: str | None = None,
    *,
    bins: int = 4,
    new: Any = None,
    prob: float = 0.95,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Plot the sorted `residuals` against normal quantiles.

    Parameters
    ----------
    by : str, optional
        Give a panel to each level of this column, or to each of `bins` ranges of a number.
    bins : int
    new : DataFrame, optional
        By default the training rows.
    prob : float
        The probability that a point falls in the band, if the model is right.
    seed : int or Generator, optional
        As for `residuals`.
    ax : Axes or sequence of Axes, optional
    """
    return checks.plot_normal_scores(fit, by, bins, new, prob, generator(seed), ax, worm=False)


@panel_by_category
def plot_worm(
    fit: Fitted,
    by: str | None = None,
    *,
    bins: int = 4,
    new: Any = None,
    prob: float = 0.95,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Plot `plot_qq` with its line taken away (van Buuren and Fredriks 2001).

    A shift shows a wrong location, a slope a wrong spread, a U a wrong skew and an S wrong
    tails. Arguments are as for `plot_qq`.
    """
    return checks.plot_normal_scores(fit, by, bins, new, prob, generator(seed), ax, worm=True)


@panel_by_category
def plot_residuals(
    fit: Fitted, x: str | None = None, *, new: Any = None, seed: Seed = None, ax: Any = None
) -> Any:
    """Plot the `residuals` against a column, by default against the first parameter."""
    return checks.plot_residuals(fit, x, new, generator(seed), ax)


@panel_by_category
def plot_ppc(
    fit: Fitted,
    kind: str | Callable[[Any], float] = "histogram",
    *,
    new: Any = None,
    draws: int = 400,
    prob: float = 0.95,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Plot the response beside data sets simulated from the fit.

    Parameters
    ----------
    kind : {"histogram", "ecdf"} or callable
        What to compare. A function, such as ``numpy.max``, turns the response into a number;
        it gets categories as codes from 0.
    new : DataFrame, optional
        By default the training rows.
    draws : int
        The number of data sets.
    prob : float
        The share of them that the bars or the band hold.
    seed : int or Generator, optional
    ax : Axes, optional
    """
    check_count("draws", draws)
    return checks.plot_ppc(checks.Replication(fit, new, draws, generator(seed)), kind, prob, ax)


@panel_by_category
def plot_rootogram(
    fit: Fitted,
    max_count: int | None = None,
    *,
    new: Any = None,
    draws: int = 400,
    prob: float = 0.95,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Plot a hanging rootogram of counts up to `max_count` (Kleiber and Zeileis 2016).

    A bar that reaches below the band is a count that occurs more often than the model
    expects. Other arguments are as for `plot_ppc`.
    """
    if not fit.model.family.discrete:
        raise OptionError(
            f"A rootogram is for counts, and the {fit.model.family.name} family is "
            "continuous. Use plot_ppc()."
        )
    check_count("draws", draws)
    if max_count is not None:
        check_count("max_count", max_count)
        if max_count > MAX_COUNT:
            raise OptionError(f"max_count is at most {MAX_COUNT:,}. Without it, counts are binned.")
    data = checks.Replication(fit, new, draws, generator(seed))
    return checks.plot_rootogram(data, max_count, prob, ax)
