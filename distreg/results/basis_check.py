"""Whether each smooth's `k` was large enough, as the fit found when it was made."""

import numpy as np
import pandas as pd

from distreg.design.resizing import smooths_of
from distreg.model.adequacy import Verdict, recorded
from distreg.results.base import Fitted
from distreg.results.summaries import ordered_index


def verdicts_of(fit: Fitted) -> list[Verdict]:
    """Return the recorded tests. A file of format version 1 has none, so its rows are tested."""
    return recorded(fit.draws) or fit.model.examine(fit.draws)


def size_table(fit: Fitted, verdicts: list[Verdict]) -> pd.DataFrame:
    """Tabulate each smooth's `k`, its edf and its test."""
    tests, rows = {(verdict.parameter, verdict.term): verdict for verdict in verdicts}, {}
    for (parameter, _), term in smooths_of(fit.model.structure).items():
        k, edf = term.smooth.k, fit.draws.edf.get(parameter, {}).get(term.name, np.nan)
        test = tests.get((parameter, term.name))
        p_value = np.nan if test is None or test.p_value is None else test.p_value
        enough = test is None or test.enough
        shown = k if len(k) > 1 else k[0]
        rows[parameter, term.name] = (shown, term.smooth.size, edf, p_value, enough)
    index = ordered_index(list(rows), "parameter", "term")
    return pd.DataFrame(list(rows.values()), index, ["k", "max_edf", "edf", "p_value", "enough"])
