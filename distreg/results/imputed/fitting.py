"""Fit each imputed table by itself, judge it by itself, and pool the draws."""

from typing import Any

import numpy as np

from distreg.data.imputed import in_table
from distreg.draws.draws import Draws, TableRun
from distreg.draws.pooling import Pool
from distreg.errors import silenced
from distreg.model.adequacy import Verdict, recorded
from distreg.model.imputed import median_verdicts, numbering
from distreg.model.specification import Specification
from distreg.progress import bar
from distreg.results.base import Fitted
from distreg.results.diagnostics import convergence_table, divergences
from distreg.results.summaries import summary


def _run_of(fit: Fitted, number: int) -> TableRun:
    """Describe a table's fit, while it still has all its draws."""
    draws, variables, estimates = fit.draws, fit.model.variables, summary(fit)
    # A variable that the summary leaves out has one row, that of its worst entry.
    ends = np.cumsum([max(len(variable.rows), 1) for variable in variables])
    pieces = np.split(convergence_table(fit).to_numpy().T, ends[:-1], axis=1)
    return TableRun(
        number=number,
        method=draws.method,
        draws=draws.shape[1],
        convergence={v.name: x.copy() for v, x in zip(variables, pieces, strict=True)},
        means=estimates["mean"].to_numpy(),
        variances=estimates["sd"].to_numpy() ** 2,
        edf=draws.edf,
        problems=draws.problems,
        notes=draws.notes,
        error=draws.error,
        divergences=divergences(draws),
    )


def fit_tables(
    model: Specification, rng: np.random.Generator, progress: bool, **options: Any
) -> tuple[Draws, list[Verdict]]:
    """Return the pooled draws, and the pooled tests of the smooths. `options` go to `Model.fit`."""
    pool, verdicts, constraints = Pool(model.ntables), [], None
    seeds = bar("Fitting each table", model.ntables, progress, rng.spawn(model.ntables))
    for number, seed in enumerate(seeds, 1):
        own = model.table(number)
        # What is wrong is reported once, for all the tables.
        with silenced(), in_table(number):
            own.posterior.numbering = constraints
            fit = own.fit(**options, seed=seed, progress=False)
        if number == 1:
            constraints = numbering(own, fit.draws)
        pool.add(fit.draws, _run_of(fit, number))
        verdicts.append(recorded(fit.draws))
    return pool.draws(), median_verdicts(verdicts)
