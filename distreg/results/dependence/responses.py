"""One response given the others of its row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from distreg.data.frames import column_names
from distreg.data.text import join_names
from distreg.design import RESIDUAL
from distreg.errors import DataError, OptionError
from distreg.results.base import Fitted, draws_of
from distreg.results.conditional import Query
from distreg.results.dependence.query import CorrelatedQuery, Located
from distreg.results.queries import frame_of, make_query


def _beside(new: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """Return the row of `given` for each row of `new`, with the columns that only `new` has."""
    if not given.index.equals(new.index):
        if not (given.index.is_unique and new.index.isin(given.index).all()):
            raise DataError(
                "given is matched to the rows of new by its index, which lacks some of their "
                "labels or repeats some. Give both tables the same index."
            )
        given = given.reindex(new.index)
    lacking = new.loc[:, [name not in column_names(given) for name in column_names(new)]]
    both = pd.concat([x.reset_index(drop=True) for x in (given, lacking)], axis=1)
    both.attrs = new.attrs
    return both.set_axis(new.index)


def conditioned(
    fit: Fitted, new: Any, given: pd.DataFrame, others: Sequence[str], options: dict[str, Any]
) -> CorrelatedQuery:
    """Condition a response's rows on some `others`, in the same rows of `given`."""
    joint = fit.joint
    shared = {name: options[name] for name in ("groups", "thin", "seed") if name in options}

    def located(query: Query) -> Located:
        number = joint.model.responses.index(query.model.structure.response.name)
        return Located(query, np.flatnonzero(query.rows.keep), np.full(query.rows.n, float(number)))

    known = [make_query(joint[x], given, response="all", warn=False, **shared) for x in others]
    term = joint.model.rescor
    u = draws_of(joint, RESIDUAL, term, thin=options.get("thin", False)).coefficients
    asked = located(make_query(fit, new, **options))
    return CorrelatedQuery.of(asked, [*map(located, known)], term.correlation, u)


def responses_in(joint: Any, frame: pd.DataFrame) -> list[str]:
    """Name the responses of a joint fit whose columns a table has."""
    present, every = {*column_names(frame)}, joint.model.settled.items()
    return [name for name, own in every if {*own.design.response.y.columns} <= present]


def given_responses(fit: Fitted, new: Any, given: pd.DataFrame, options: dict[str, Any]) -> Query:
    """Condition on the other responses that `given` has."""
    if (joint := fit.joint) is None or joint.model.rescor is None:
        reason = "" if joint is None else f", since {joint.model.why_independent}"
        raise OptionError(
            f"given= is for correlated residuals, and this model's are independent{reason}. Add a "
            "term such as ar(time, gr=g), or leave given= out."
        )
    own = fit.model.structure.response.name
    if not (others := [name for name in responses_in(joint, given) if name != own]):
        wanted = join_names([name for name in joint.model.responses if name != own])
        raise DataError(f"given has none of the other responses, which are {wanted}.")
    return conditioned(fit, new, _beside(frame_of(fit, new), given), others, options)
