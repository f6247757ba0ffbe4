"""What shrinkage terms say about each of their columns."""

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.errors import OptionError, check_choice
from distreg.results.base import Fitted, draws_of
from distreg.results.intervals import STATISTICS
from distreg.results.summaries import describe_all, ordered_index
from distreg.terms.shrinkage.term import of_kind


def _by_column(fit: Fitted, kind: str, what: str, parameter: str | None) -> tuple[pd.Index, Array]:
    """Return the columns of the terms of a kind, and the draws of the vector they report."""
    predictors = fit.model.structure.predictors
    if parameter is not None:
        check_choice("parameter", parameter, predictors)
    terms = [
        (name, term)
        for name, predictor in predictors.items()
        for term in of_kind(predictor.terms, kind)
        if parameter in (None, name)
    ]
    if not terms:
        raise OptionError(
            f"{what} come from a {kind}() term, such as {kind}(a + b + c), and "
            f"{'the model' if parameter is None else parameter} has none."
        )
    keys = [(name, label) for name, term in terms for label in term.labels]
    index = ordered_index(keys, "parameter", "term")
    draws = np.hstack([draws_of(fit, *each).derived[-1] for each in terms])
    return (index if len(dict(terms)) > 1 else index.droplevel("parameter")), draws


def inclusion(fit: Fitted, parameter: str | None = None) -> pd.Series:
    """Return the posterior probability that each column of a ``spike_slab`` term has an effect.

    Parameters
    ----------
    parameter : str, optional
        By default all that have such a term.

    Returns
    -------
    Series
        Indexed by column or, if it covers several parameters, by ``(parameter, term)``.
    """
    index, draws = _by_column(fit, "spike_slab", "Inclusion probabilities", parameter)
    return pd.Series(draws.mean(axis=0), index, name="inclusion")


def r2_shares(fit: Fitted, parameter: str | None = None, *, prob: float = 0.95) -> pd.DataFrame:
    """Summarise each column's share of the R² of its ``r2d2`` term. A term's shares sum to 1.

    Parameters
    ----------
    parameter : str, optional
        By default all that have such a term.
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        Indexed as `inclusion` is, with columns ``estimate``, ``sd``, ``lower`` and ``upper``.
    """
    index, draws = _by_column(fit, "r2d2", "Shares of R²", parameter)
    return pd.DataFrame(describe_all(draws, prob), index, STATISTICS)
