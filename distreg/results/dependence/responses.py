"""One response given the others of its row."""

from typing import Any

import pandas as pd

from distreg.errors import OptionError
from distreg.results.base import Fitted
from distreg.results.conditional import Query


def given_responses(
    fit: Fitted, new: Any, given: pd.DataFrame, options: dict[str, Any], shared: dict[str, Any]
) -> Query:
    """Condition on the other responses in `given`."""
    raise OptionError(
        "given= is for correlated residuals, and this model's are independent. Add a term "
        "such as ar(time, gr=g), or leave given= out."
    )
