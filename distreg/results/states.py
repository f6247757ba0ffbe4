"""The methods of `Fit` for mixtures and hidden Markov models."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.frames import as_frame, select
from distreg.design.design import Groups
from distreg.draws.predictions import Predictions
from distreg.errors import DataError, OptionError
from distreg.families import Hidden, Latent, Response
from distreg.results.base import Fitted
from distreg.results.conditional import CHUNK_ELEMENTS, Conditional, Query
from distreg.results.imputed.methods import by_mean
from distreg.results.imputed.tables import as_new, frames_of, is_paired
from distreg.results.intervals import check_count, check_flag
from distreg.results.plots.states import draw_states
from distreg.results.predicting import predict
from distreg.results.queries import make_query


def _whole(query: Query) -> Iterator[tuple[list[Array], Response]]:
    """Yield the predictors of all rows at once, for a few draws at a time."""
    draws = query.draws
    step = max(CHUNK_ELEMENTS // max(query.rows.n, 1), 1)
    for start in range(0, draws, step):
        predictions = query.under(slice(start, start + step), start).predictions()
        yield (
            [*predictions.parameters(query.model.wiring, slice(None)).values()],
            query.response,
        )


def _require_own_groups(groups: Any, method: str) -> None:
    if isinstance(groups, str) and groups == "average":
        raise OptionError(
            f"{method}() is about the rows' own responses, and so their own groups. It takes "
            "groups=True or False."
        )


def _next_rows(past: pd.DataFrame, steps: int, family: Hidden) -> pd.DataFrame:
    """Make the rows of further steps. Their times need only come after all others."""
    index: pd.Index = pd.RangeIndex(1, steps + 1, name="step")
    columns = {}
    if family.sequence:
        labels = past[family.sequence].dropna().drop_duplicates()
        index = pd.MultiIndex.from_product([labels, index])
        columns[family.sequence] = labels.repeat(steps).array
    if family.time:
        times = past[family.time].dropna()
        stride = times.max() - times.min()
        columns[family.time] = [
            times.max() + stride * k for k in index.get_level_values("step") / steps
        ]
    return pd.DataFrame(columns, index)


def _family[F: Latent](fit: Fitted, kind: type[F], method: str) -> F:
    if not isinstance(fit.model.family, kind):
        wanted = "distreg.hmm() or distreg.mixture()" if kind is Latent else "distreg.hmm()"
        raise OptionError(
            f"{method}() needs a family from {wanted}, and this fit's is {fit.model.family.name}."
        )
    return fit.model.family


def _labels(fit: Fitted, name: str) -> pd.Index:
    return pd.RangeIndex(1, len(_family(fit, Latent, "").components) + 1, name=name)


@by_mean
def states(fit: Fitted, new: Any = None, *, groups: bool = True) -> pd.DataFrame:
    """Return each row's probability of each component or state, given the responses.

    In a hidden Markov model that is given the row's whole sequence, and a step without a
    response has probabilities too.

    Parameters
    ----------
    new : DataFrame, optional
        By default the training rows.
    groups : bool
        If False, group effects are zero.

    Returns
    -------
    DataFrame
        One column for each, from 1.
    """
    family = _family(fit, Latent, "states")
    _require_own_groups(groups, "states")
    query = make_query(fit, new, response="steps", groups=groups, thin=True)
    if not family.coupled or not query.rows.n:
        return query.table(
            lambda c: c.memberships().mean(axis=0).T,
            _labels(fit, "state" if family.coupled else "component"),
        )
    total = sum(family.memberships(*piece).sum(axis=0) for piece in _whole(query))
    shares = total / np.sum(total, axis=1, keepdims=True)
    return pd.DataFrame(query.spread(shares), query.index, _labels(fit, "state"))


def viterbi(fit: Fitted, new: Any = None, *, groups: bool = True) -> pd.Series:
    """Return the likeliest path of states, with each linear predictor at its posterior mean.

    In a mixture it is each row's likeliest component. Arguments are as for `states`.
    """
    family = _family(fit, Latent, "viterbi")
    _require_own_groups(groups, "viterbi")
    if family.coupled and is_paired(fit, new):
        raise OptionError(
            "Each imputed table has its own likeliest path. Use states() for the pooled "
            "probabilities, or fit.table(1).viterbi() for one table's path."
        )
    query = make_query(fit, new, response="steps", groups=groups)
    if isinstance(family, Hidden) and query.rows.n:
        means = {name: x.mean(axis=0, keepdims=True) for name, x in query.values.items()}
        at_means = Predictions(fit.model.structure, fit.model.variables, means, query.rows, 0)
        confined = list(at_means.parameters(fit.model.wiring, slice(None)).values())
        path = query.spread(family.kernel(query.response).likeliest(confined))
    else:
        shares = states(fit, new, groups=groups).to_numpy()
        path = np.where(query.rows.keep, np.nan_to_num(shares).argmax(axis=1), np.nan)
    result = pd.Series(path + 1, query.index, name="state")
    return result.astype(int) if query.rows.keep.all() else result


def transition(fit: Fitted, new: Any = None, *, groups: Groups = True) -> pd.DataFrame:
    """Return the posterior mean of the transition matrix: a row is from, a column is to.

    With more than one lag, a row is the last few states, oldest first. Where transitions have
    a formula, the matrix is averaged over the rows of `new`; ``predict(new, "transition1_2")``
    gives one entry at each row, with its interval. Arguments are as for `predict`.
    """
    d = _family(fit, Hidden, "transition").distribution
    names, labels = d.aliases["transition"], _labels(fit, "to")
    constant = not fit.model.structure.columns_read(names)
    new = pd.DataFrame(index=[0]) if constant and new is None else new
    if is_paired(fit, new):
        return by_mean(transition)(fit, new, groups=groups)
    query = make_query(fit, new, response="none", parameters=names, groups=groups, thin=True)
    if not query.rows.n:
        raise DataError("No row has all the columns that the transitions depend on.")

    def entries(c: Conditional) -> Array:
        moves = d.moves([c.linked.get(name) for name in d.links])
        flat = moves.reshape(*moves.shape[:2], -1).mT
        return np.broadcast_to(flat, (*flat.shape[:2], c.shape[1]))

    sums = (c.expect(entries).mean(axis=0).sum(axis=1) for _, c in query.chunks())
    total = np.reshape(sum(sums), (len(d.choices), len(labels)))
    lags = ["from"] if d.lags == 1 else [f"lag {d.lags - i}" for i in range(d.lags)]
    index = pd.MultiIndex.from_product([labels] * d.lags, names=lags)
    index = labels.rename("from") if d.lags == 1 else index
    return pd.DataFrame(total / query.rows.n, index, labels)


@by_mean
def _first_states(fit: Fitted, new: Any) -> Array:
    query = make_query(fit, new, response="steps", thin=True)
    steps = _family(fit, Hidden, "initial_states").kernel(query.response)
    total = sum(steps.first_states(eta).sum(axis=0) for eta, _ in _whole(query))
    return total / np.sum(total, axis=1, keepdims=True)


def initial_states(fit: Fitted, new: Any = None, *, table: bool = False) -> Any:
    """Return the joint posterior of the first `lags` states of each sequence.

    Parameters
    ----------
    new : DataFrame, optional
        By default the training rows.
    table : bool
        Whether to return the probabilities as a table instead.

    Returns
    -------
    JointCategorical or DataFrame
        A `distreg.extras.JointCategorical.dist`, whose states count from 0 as in PyMC. With
        ``sequence=`` it has a batch axis, in the order of the table's rows. The table has a
        row for each sequence, and a column for each run of states, from 1.
    """
    family = _family(fit, Hidden, "initial_states")
    check_flag("table", table)
    query, lags = make_query(fit, new, response="steps", thin=True), family.distribution.lags
    if not query.rows.n:
        raise DataError("There is no complete row, and so no sequence to start.")
    joint = _first_states(fit, new)
    if table:
        names = [f"step {i + 1}" for i in range(lags)]
        columns = pd.MultiIndex.from_product([_labels(fit, "")] * lags, names=names)
        index = None
        if family.sequence:
            labels = select(next(frames_of(fit, new)), [family.sequence])[family.sequence]
            _, first = np.unique(np.asarray(query.response.sequence), return_index=True)
            index = pd.Index(labels[query.rows.keep].iloc[first])
        return pd.DataFrame(joint, index, columns if lags > 1 else _labels(fit, "state"))
    from distreg.extras import JointCategorical

    p = joint.reshape(-1, *itertools.repeat(len(family.components), lags))
    return JointCategorical.dist(p=p if family.sequence else p[0], n_lags=lags)


def forecast_states(fit: Fitted, steps: Any, after: Any, prob: float) -> pd.DataFrame:
    """Return `Fit.forecast` of a hidden Markov model."""
    family, design = _family(fit, Hidden, "forecast"), fit.model.structure
    past, *imputed = (pd.DataFrame(select(x, design.columns)) for x in frames_of(fit, after))
    inputs = [*design.columns_read(), *design.response.required(observed=False)]
    if isinstance(steps, int | float | np.number):
        check_count("steps", steps)
        if inputs:
            raise OptionError(
                f"The next steps depend on {', '.join(map(repr, dict.fromkeys(inputs)))}. "
                "Give their rows: forecast(DataFrame)."
            )
        future = _next_rows(past, int(steps), family)
    else:
        frame, series = as_frame(steps), filter(None, [family.sequence, family.time])
        future = pd.DataFrame(select(frame, [*inputs, *series]), frame.index)
    whole = as_new([pd.concat([x, future], ignore_index=True) for x in (past, *imputed)])
    observations = predict(fit, whole, "observation", prob=prob)
    table = observations.join(states(fit, whole).add_prefix("state "))
    return table.iloc[len(past) :].set_axis(future.index)


def plot_states(fit: Fitted, new: Any = None, *, ax: Any = None) -> Any:
    """Plot the responses by their likeliest state, above the probabilities of the states.

    A hidden Markov model is drawn against time, and a mixture along the response.

    Parameters
    ----------
    new : DataFrame, optional
        By default the training rows.
    ax : sequence of two Axes, optional

    Returns
    -------
    array of Axes
    """
    query = make_query(fit, new, response="steps", warn=False)
    if not query.rows.n:
        raise DataError("There is no complete row to plot.")
    return draw_states(query, states(fit, new)[query.rows.keep], ax)
