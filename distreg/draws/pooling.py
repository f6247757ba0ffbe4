"""Pool the draws of several imputed tables, and measure what the imputation leaves uncertain.

With m tables, let W be the mean of their posterior variances and B the variance of their posterior
means. The pooled draws have the variance W + (1 - 1/m) B. Rubin's rules (Rubin 1987) allow for m
being finite, and give

    T = W + (1 + 1/m) B,      lambda = (1 + 1/m) B / T,      df = (m - 1) / lambda².

The *fraction of missing information* is lambda + (1 - lambda) 2 / (df + 3).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from distreg.arrays import Array
from distreg.data.text import numbered
from distreg.draws.draws import Draws, TableRun

# All tables together keep as many draws as this many fits. More would cost memory, and time in
# every prediction, while the Monte Carlo error of a mean is already below 0.02 posterior sd.
FITS_KEPT = 5
# But each keeps enough for a rough interval of its own, and for loo to fit a tail.
FEWEST_KEPT = 100


def kept_per_chain(tables: int, draws: int, chains: int) -> int:
    """Return how many draws each chain of each table keeps."""
    return min(draws, max(FITS_KEPT * draws // tables, -(-FEWEST_KEPT // chains)))


class Pool:
    """Collects the draws of one table at a time, so that only the kept ones are ever all held."""

    def __init__(self, tables: int) -> None:
        self._tables, self._runs = tables, list[TableRun]()
        self._values: dict[str, Array] = {}
        self._stats: dict[str, Array] = {}

    def add(self, draws: Draws, run: TableRun) -> None:
        """Keep evenly spaced draws of the next table, as further chains."""
        chains, length = draws.shape
        count, done = kept_per_chain(self._tables, length, chains), len(self._runs)
        kept = np.arange(count) * length // count
        for store, arrays in (self._values, draws.values), (self._stats, draws.stats):
            # method="auto" may choose another engine, which records other things.
            for name in store.keys() - arrays.keys():
                del store[name]
            for name, x in arrays.items():
                if not done:
                    store[name] = np.empty((self._tables * chains, count, *x.shape[2:]), x.dtype)
                if name in store:
                    store[name][done * chains : (done + 1) * chains] = x[:, kept]
        self._runs.append(run)

    def draws(self) -> Draws:
        """Return the pooled draws. They are as good as those of the worst table."""
        runs = tuple(self._runs)
        edf = {
            name: {term: float(np.mean([run.edf[name][term] for run in runs])) for term in terms}
            for name, terms in runs[0].edf.items()
        }
        worst = max(runs, key=lambda run: -1.0 if run.error is None else run.error)
        problems = named_problems([run.problems for run in runs])
        return Draws(
            worst.method, self._values, edf, self._stats, problems, {}, worst.error, None, runs
        )


def named_problems(each: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Name the tables that have problems, and give those of the first: the rest are often alike."""
    if not (failed := [number for number, own in enumerate(each, 1) if own]):
        return ()
    first, *others = each[failed[0] - 1]
    if len(failed) == 1:
        return (f"In table {failed[0]} of {len(each)}: {first}", *others)
    which = f"all {len(each)} tables" if len(failed) == len(each) else numbered("table", failed)
    return (f"There are problems in {which}. In table {failed[0]}: {first}", *others)


def of_table(draws: Draws, number: int) -> Draws:
    """Return the draws of one table, from 1."""
    run, chains = draws.tables[number - 1], draws.shape[0] // len(draws.tables)

    def own(arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {name: x[(number - 1) * chains : number * chains] for name, x in arrays.items()}

    facts = {name: getattr(run, name) for name in ("method", "edf", "problems", "notes", "error")}
    return replace(draws, values=own(draws.values), stats=own(draws.stats), tables=(run,), **facts)


def worst_convergence(runs: Sequence[TableRun], variable: str) -> Array:
    """Return a variable's least bulk and tail ESS and greatest R-hat in any table: (3, rows)."""
    bulk, tail, r_hat = np.stack([run.convergence[variable] for run in runs], axis=1)
    return np.stack([np.fmin.reduce(bulk), np.fmin.reduce(tail), np.fmax.reduce(r_hat)])


@np.errstate(all="ignore")
def _rubin(runs: Sequence[TableRun]) -> tuple[Array, Array]:
    """Return lambda and df for each row of the summary; NaN for one that is fixed."""
    m = len(runs)
    within = np.mean([run.variances for run in runs], axis=0)
    between = (1 + 1 / m) * np.var([run.means for run in runs], axis=0, ddof=1)
    share = np.where(within > 0, between / (within + between), np.nan)
    return share, (m - 1) / share**2


def missing_information(runs: Sequence[TableRun]) -> Array:
    """Return the fraction of missing information of each row of the summary."""
    share, df = _rubin(runs)
    return share + (1 - share) * 2 / (df + 3)


def narrowing(runs: Sequence[TableRun]) -> Array:
    """Return by what share each pooled 95% interval is narrower than that of Rubin's rules."""
    share, df = _rubin(runs)
    pooled_over_total = 1 - 2 * share / (len(runs) + 1)
    return 1 - np.sqrt(pooled_over_total) * ndtri(0.975) / stdtrit(df, 0.975)
