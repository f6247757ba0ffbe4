"""What a printed fit and its diagnostics say of imputed tables."""

import math

import numpy as np
import pandas as pd

from distreg.data.text import listing
from distreg.draws.pooling import missing_information, narrowing
from distreg.results.base import Fitted
from distreg.results.imputed.tables import count_of

# A 95% interval that is this much too narrow covers 93.7%.
NOTABLE_NARROWING = 0.05
# As many tables as the percentage of missing information (White, Royston and Wood 2011).
TABLES_PER_FRACTION = 100


def facts(fit: Fitted) -> dict[str, str]:
    """Say how many tables there are, where they differ, and how each was fitted."""
    if not (runs := fit.draws.tables):
        return {}
    chains, kept = fit.draws.shape[0] // len(runs), math.prod(fit.draws.shape)
    made = f"{chains * runs[0].draws:,} draws"
    if fit.draws.exact:
        made = f"{chains} chain{'s' * (chains > 1)} of {runs[0].draws:,} draws"
    method = " or ".join(dict.fromkeys(run.method for run in runs))
    if len(runs) == 1:
        tables = f"only table {runs[0].number}, whose imputed values are taken as known"
        return {"Tables": tables, "Method": f"{method}, {made}; {kept:,} kept"}
    tables = f"{len(runs):,} imputed"
    if fit.model.imputations:
        cells = fit.model.imputations.imputed()
        if rows := int(cells.any(axis=1).sum()):
            columns = listing(list(cells.columns[cells.any()]))
            tables += f", which differ in {rows:,} row{'s' * (rows > 1)} ({columns})"
        else:
            tables += ", all alike in the columns used"
    return {"Tables": tables, "Method": f"{method}, {made} for each table; {kept:,} pooled"}


def advice(fit: Fitted) -> list[str]:
    """Ask for more tables, if so few make a pooled interval notably too narrow."""
    if count_of(fit) == 1:
        return []
    shares = np.nan_to_num(narrowing(fit.draws.tables))
    if shares.max(initial=0) < NOTABLE_NARROWING:
        return []
    worst = int(shares.argmax())
    name = [f"{row} in {v.parameter}" for v in fit.model.variables for row in v.rows][worst]
    fraction = missing_information(fit.draws.tables)[worst]
    wanted = max(10 * math.ceil(TABLES_PER_FRACTION * fraction / 10), 2 * count_of(fit))
    return [
        f"{count_of(fit)} tables are few for {name}, whose fraction of missing information is "
        f"{fraction:.2f}: its interval is {shares[worst]:.0%} narrower than by Rubin's rules. "
        f"Impute about {wanted} tables."
    ]


def by_table(fit: Fitted) -> pd.DataFrame | None:
    """Tabulate the worst diagnostics within each table."""
    if count_of(fit) == 1:
        return None
    rows = {}
    for run in fit.draws.tables:
        bulk, tail, r_hat = np.hstack([run.convergence[v.name] for v in fit.model.variables])
        worst = np.fmin.reduce(bulk), np.fmin.reduce(tail), np.fmax.reduce(r_hat)
        error = np.nan if run.error is None else run.error
        rows[run.number] = (*worst, error, not run.problems)
    columns = ["ess_bulk", "ess_tail", "r_hat", "error", "ok"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="table"), columns)
