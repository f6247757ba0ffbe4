"""The methods of `Fit` that give a result for each row."""

import itertools
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.inverse import Inverse
from distreg.design.design import Groups
from distreg.errors import OptionError
from distreg.results import grids, predictive
from distreg.results.base import Fitted
from distreg.results.conditional import Conditional, Query
from distreg.results.dependence.given import given_query, paths_query
from distreg.results.intervals import (
    STATISTICS,
    Seed,
    check_count,
    ends,
    generator,
    key_of,
    probabilities,
)
from distreg.results.margins import by_category, margins, require_totals
from distreg.results.partitions import by_partition
from distreg.results.plug_in import centile_query
from distreg.results.quantities import (
    AS_TYPED,
    Quantity,
    as_response,
    derived_names,
    quantity,
    require_order,
    way_back,
)
from distreg.results.queries import GRID, make_query
from distreg.results.shortcuts import describe_rows, quantiles_of_rows
from distreg.results.summaries import ordered_index


def new_observation(mean: Quantity, c: Conditional, interval: Array) -> Array:
    """Stack the estimate, sd and interval of a new response, whose mean is `mean`."""
    centre = mean.describe(c, interval)[0]
    if c.family.levels is not None:
        # A new observation is in a category, or is not.
        sd = np.sqrt(centre * (1 - centre))
        return np.stack([centre, sd, *(centre > 1 - p for p in interval)])
    zero = 0.0
    if mean.angle:
        c, zero = predictive.about(c, centre)
    back = mean.back
    sd = predictive.sd(c, back)
    lower, upper = zero + back(predictive.quantiles(c, back.level(interval)))
    # A scale leaves the mean alone, but may still make the sd explode.
    exploding = [rows for name, rows in c.from_prior.items() if name in mean.exponential]
    if len(heavy := np.flatnonzero(np.any([~np.isfinite(sd), *exploding], axis=0))):
        sd[heavy] = predictive.mad(c.take(heavy), centre[heavy], back)
        # Groups may differ so much that nearly all of them lie below their mean.
        if len(far := heavy[(centre > upper)[heavy] & (upper > lower)[heavy]]):
            centre[far] = back(predictive.quantiles(c.take(far), np.array([0.5]))[0])
    return np.stack([centre, sd, lower, upper])


def check_given(asked: Quantity, given: Any) -> None:
    """Refuse to condition a parameter on other rows."""
    if given is not None and asked.kind == "parameter":
        raise OptionError(
            f"{asked.label} is a parameter, which given= does not change. Ask for 'mean', "
            "'observation' or a quantile, or leave given= out."
        )


@by_partition
def predict(
    fit: Fitted,
    new: Any = None,
    what: str | float | None = None,
    *,
    scale: str = "response",
    groups: Groups = True,
    prob: float = 0.95,
    seed: Seed = None,
    given: Any = None,
) -> pd.DataFrame:
    """Predict the mean, a new observation or a parameter, with an interval.

    Parameters
    ----------
    new : DataFrame, optional
        By default the training rows.
    what : str or float, optional
        "mean" for E[y], which is not always ``mu``; "observation" for a new y; the name of a
        parameter or of a quantity in ``nl()``, which needs only its own columns; "median"; or a
        probability, for that quantile of y. By default the mean, or in a quantile regression its
        quantile.
    scale : {"response", "link", "original"}
        "link" is for a parameter. "original" undoes the transformation of a response such as
        ``log(y)``. The mean is then E[y], and not the smaller exp(E[log y]).
    groups : bool, "average" or list of str
        If True, each row is in its group, and a group that the fit never saw is drawn from the
        population of groups. If False, group effects are zero: a typical group. "average"
        integrates them out: the whole population. A list keeps the terms that it names, such as
        "school" or "(1 | school)", and sets the others to zero. Only terms that are kept need
        their groups' columns.
    prob : float
        The probability of the central interval.
    seed : int or Generator, optional
        Decides the effects of unseen groups, and the paths of smooths beyond the data. Without
        one they are the same at every call.
    given : DataFrame, optional
        Observed rows to condition on, where residuals are correlated: the other rows of a series,
        or the other responses of a row. No row is conditioned on its own value. Without them,
        each row has its marginal distribution.

    Returns
    -------
    DataFrame
        Columns ``estimate`` (the posterior mean), ``sd``, ``lower`` and ``upper``. For families
        of categories each of these has a column per category, so that ``result["estimate"]``
        is the table of probabilities, or of expected shares. Where a few draws would rule the mean,
        as for unseen groups under a log link, ``estimate`` is the median and ``sd`` a
        scaled MAD. The interval of an angle is an arc, whose ends may pass -pi or pi.
    """
    if margins(fit) and (what in ("observation", "median") or isinstance(what, Real)):
        return by_category(predict)(
            fit, new, what, scale=scale, groups=groups, prob=prob, seed=seed, given=given
        )
    interval, asked = ends(prob), quantity(fit.model.wiring, what, scale, "observation")
    needs: dict[str, Any] = asked.needs | ({"thin": True} if what == "observation" else {})
    check_given(asked, given)
    needs |= {"merge_repeats": True} if given is None else {"thin": True}
    query = given_query(fit, new, given, groups=groups, seed=key_of(seed), **needs)

    def summarise(c: Conditional) -> Array:
        if what == "observation":
            return new_observation(asked, c, interval)
        return asked.describe(c, interval)

    if asked.categories is None:
        if what == "observation":
            return query.table(summarise, STATISTICS)
        values = query.spread(describe_rows(query, asked, interval))
        return pd.DataFrame(values, query.index, STATISTICS, copy=False)
    names = [None, fit.model.structure.response.name]
    codes = np.indices((len(STATISTICS), len(asked.categories))).reshape(2, -1)
    columns = pd.MultiIndex([STATISTICS, asked.categories], codes, names=names)
    return query.table(lambda c: summarise(c).reshape(len(columns), -1), columns)


@by_partition
@by_category
def quantile(
    fit: Fitted,
    new: Any = None,
    q: Any = (0.025, 0.5, 0.975),
    *,
    scale: str = "response",
    groups: Groups = True,
    given: Any = None,
    plug_in: bool = False,
) -> pd.DataFrame:
    """Return quantiles of the posterior predictive distribution. They never cross.

    Parameters
    ----------
    new : DataFrame, optional
        By default the training rows.
    q : float or sequence of float
        Probabilities strictly between 0 and 1.
    scale : {"response", "original"}
    groups, given
        As for `predict`.
    plug_in : bool
        If True, use the family at the estimates of `parameters`, as the reader of a table of L, M
        and S does. That leaves out their uncertainty, so the tails are lighter.

    Returns
    -------
    DataFrame
        One column for each of `q`. Categories come as their labels.
    """
    require_order(fit.model.family, "quantiles")
    levels = probabilities("q", q)
    query = centile_query(fit, new, given, plug_in, groups=groups, merge_repeats=given is None)
    back = way_back(fit.model.wiring, scale)
    values = query.spread(back(quantiles_of_rows(query, back.level(levels))))
    return as_response(fit.model.family, pd.DataFrame(values, query.index, levels, copy=False))


@by_partition
@by_category
def cdf(
    fit: Fitted, new: Any = None, *, groups: Groups = True, given: Any = None, plug_in: bool = False
) -> pd.Series:
    """Return the predictive P(Y <= y) at the response in `new`: each row's centile.

    A censored row gets the value at its recorded y. Arguments are as for `quantile`.
    """
    require_order(fit.model.family, "cdf")
    query = centile_query(fit, new, given, plug_in, response="all", groups=groups, validate=False)
    return query.series(lambda c: predictive.cdf(c, c.response.y), "cdf")


@by_partition
@by_category
def zscore(
    fit: Fitted, new: Any = None, *, groups: Groups = True, given: Any = None, plug_in: bool = False
) -> pd.Series:
    """Return the standard normal quantile of `cdf`, precise far into both tails.

    A value with a probability of its own, such as a count, is placed in the middle of that
    probability. Arguments are as for `quantile`.
    """
    require_order(fit.model.family, "z-scores")

    def score(c: Conditional) -> Array:
        y = c.response.y
        return predictive.score_within(predictive.tails_of_range(c, y, y), 0.5)

    return centile_query(fit, new, given, plug_in, response="all", groups=groups).series(
        score, "zscore"
    )


@by_partition
def log_density(
    fit: Fitted, new: Any = None, *, groups: Groups = True, given: Any = None
) -> pd.Series:
    """Return the log posterior predictive density at the response in `new`; higher is better.

    A censored row gets the log probability of its range. Rows are not multiplied by their
    weights. Arguments are as for `predict`.
    """
    query = given_query(fit, new, given, response="all", groups=groups)
    return query.series(lambda c: predictive.log_average(c.log_likelihood()), "log_density")


@by_partition
@by_category
def crps(fit: Fitted, new: Any = None, *, groups: Groups = True, given: Any = None) -> pd.Series:
    """Return the continuous ranked probability score, in the units of y; lower is better.

    Ordered categories count as one unit apart. A censored row is scored only outside the
    range that it may lie in. Arguments are as for `predict`.
    """
    require_order(fit.model.family, "CRPS")
    query = given_query(fit, new, given, response="all", groups=groups, thin=True)
    return query.series(predictive.crps, "crps")


def simulate(
    fit: Fitted,
    new: Any = None,
    draws: int = 100,
    seed: Seed = None,
    *,
    scale: str = "response",
    groups: Groups = True,
    given: Any = None,
) -> pd.DataFrame:
    """Draw responses from the posterior predictive distribution: truncated, never censored.

    Parameters
    ----------
    new : DataFrame, optional
        By default the training rows.
    draws : int
        The number of data sets.
    seed : int or Generator, optional
    scale : {"response", "original"}
    groups, given
        As for `predict`.

    Returns
    -------
    DataFrame
        One column for each data set, whose rows share one draw of the parameters, and in a
        series one fresh path of states or of correlated residuals. For ``cbind(a, b, c)`` each has
        a column per category, and counts keep the totals that they have in `new`.
    """
    check_count("draws", draws)
    rng, back = generator(seed), way_back(fit.model.wiring, scale)
    query = simulation_query(fit, new, given, groups, rng)
    return simulated(fit, query.under(query.pick(draws, rng), key_of(rng)), rng, back)


def simulation_query(
    fit: Fitted, new: Any, given: Any, groups: Groups, rng: np.random.Generator
) -> Query:
    """Prepare the rows that `simulate` draws."""
    require_totals(fit, new)
    family = fit.model.family
    response = "steps" if family.coupled else "all" if margins(fit) and family.discrete else "aux"
    return replace(paths_query(fit, new, given, rng, response=response, groups=groups), paths=rng)


def simulated(
    fit: Fitted, query: Query, rng: np.random.Generator, back: Inverse = AS_TYPED
) -> pd.DataFrame:
    """Draw one data set under each of a query's draws."""
    draws = query.draws
    if margins(fit):
        keys = list(itertools.product(range(draws), margins(fit)))
        columns = ordered_index(keys, "draw", fit.model.structure.response.name)
        return query.table(lambda c: c.random(rng).reshape(len(columns), -1), columns)
    table = query.table(lambda c: back(c.random(rng)), pd.RangeIndex(draws, name="draw"))
    return as_response(fit.model.family, table)


@by_partition
def parameters(fit: Fitted, new: Any = None, *, groups: Groups = True) -> pd.DataFrame:
    """Tabulate the estimate of every parameter and quantity of ``nl()``, on its natural scale.

    With `grid` this gives a reference table, such as L, M and S by age. Arguments are as for
    `predict`, which has the intervals.
    """
    model = fit.model.wiring
    names = list(dict.fromkeys([*model.links, *derived_names(model.family)]))
    names = [name for name in names if name not in fit.model.structure.own_parameters]

    asked, interval = [quantity(model, name) for name in names], ends(0.95)

    def estimates(c: Conditional) -> Array:
        return np.stack([each.describe(c, interval)[0] for each in asked])

    query = make_query(fit, new, response="none", groups=groups, merge_repeats=True)
    return query.table(estimates, names)


def grid(fit: Fitted, /, *columns: str, points: int = 50, **values: Any) -> pd.DataFrame:
    """Make rows to predict at: some columns crossed, and the others at typical values.

    Parameters
    ----------
    *columns : str
        Columns to cover: a number or date over its range, a factor at every level.
    points : int
        The number of values in each range.
    **values
        Columns to set to a value, or to each of several.

    Returns
    -------
    DataFrame
        Other predictors are at their median or commonest level. Groups are left out unless
        named, and predictions at these rows are then those of a typical group.
    """
    design = fit.model.structure
    check_count("points", points, 2)
    given = {}
    for name in columns:
        info = grids.column_info(design, name)
        given[name] = grids.values_at(info, grids.span(design, info, points))
    for name, value in values.items():
        grids.column_info(design, name)
        if name in given:
            raise OptionError(f"{name!r} is named twice. Give its name or its values.")
        given[name] = value if pd.api.types.is_list_like(value) else [value]
    frame = grids.make_grid(design, given, held := grids.inputs(design, groups=False))
    if set(grids.inputs(design)) - {*given, *held}:
        frame.attrs[GRID] = True
    return frame
