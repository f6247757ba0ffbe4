"""Whether the draws can be trusted, and whether the smooths had room."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from distreg.draws.convergence import convergence
from distreg.draws.draws import Draws
from distreg.draws.pooling import worst_convergence
from distreg.model.adequacy import Verdict, complaints
from distreg.results.base import Fitted
from distreg.results.basis_check import size_table, verdicts_of
from distreg.results.imputed.report import advice, by_table
from distreg.results.pages import Page, Section, number
from distreg.results.summaries import convergence_of, ordered_index

MAX_ROWS_SHOWN = 30
MAX_ENTRIES = 500  # of one variable that the summary leaves out


def divergences(draws: Draws) -> int | None:
    """Count divergent transitions, if the engine records them."""
    if draws.tables and "diverging" in draws.stats:
        return sum(run.divergences or 0 for run in draws.tables)
    return int(np.sum(draws.stats["diverging"])) if "diverging" in draws.stats else None


def verdict(draws: Draws, ess: pd.Series, r_hat: pd.Series) -> list[str]:
    """Say in plain words whether the draws can be trusted."""
    if draws.problems:
        return ["Do not trust these numbers yet.", *draws.problems]
    where = " in every table" if len(draws.tables) > 1 else ""
    if not draws.exact:
        return [
            f"The approximation passed its check{where}: the largest error found is "
            f"{draws.error:.2f} posterior sd."
        ]
    if r_hat.isna().all():
        return ["No problem was found."]
    count = divergences(draws)
    return [
        f"Converged{where}: R-hat at most {r_hat.max():.3f}, effective sample size at least "
        f"{ess.min():,.0f}{'' if count is None else f', {count or "no"} divergences'}."
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """The checks of a fit. It prints as a report.

    Attributes
    ----------
    problems : tuple of str
        What is wrong and what to do, in plain words: the engine's findings, then each `k` that is
        too small, and any serial correlation along a smooth.
    error : float or None
        For a Laplace fit, the largest error that its check found, in posterior sd.
    divergences : int or None
        For a sampler that records them.
    convergence : DataFrame
        ``ess_bulk``, ``ess_tail`` and ``r_hat`` for each row of the summary, and the worst among
        the coefficients of each smooth and group term.
    smooths : DataFrame
        Each smooth's ``k``, ``max_edf`` and ``edf``, the ``p_value`` of a test for a pattern that
        only a larger basis could follow, and whether `k` is ``enough``.
    tables : DataFrame or None
        For each imputed table: its worst ``ess_bulk``, ``ess_tail`` and ``r_hat``, its ``error``,
        and whether it is ``ok``. The other attributes then have the worst of any table, but
        `smooths` has the median p-value.
    """

    problems: tuple[str, ...]
    error: float | None
    divergences: int | None
    convergence: pd.DataFrame
    smooths: pd.DataFrame
    tables: pd.DataFrame | None
    _page: Page

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def __repr__(self) -> str:
        return self._page.text()

    def _repr_html_(self) -> str:
        return self._page.html()


def diagnostics(fit: Fitted) -> Diagnostics:
    """Report whether the draws can be trusted, and whether each smooth's `k` was enough."""
    verdicts = verdicts_of(fit)
    return report(fit, size_table(fit, verdicts), verdicts)


def report(fit: Fitted, smooths: pd.DataFrame, verdicts: Iterable[Verdict]) -> Diagnostics:
    """Put the checks of the draws together with those of the smooths."""
    draws, table, small = fit.draws, convergence_table(fit), complaints(verdicts)
    lines = [*verdict(draws, table["ess_bulk"], table["r_hat"]), *small]
    if smooths["p_value"].notna().any() and not small:
        lines.append("No smooth shows a need for a larger k.")
    lines += advice(fit)
    sections = [_convergence_section(table)] if draws.exact else []
    sections += [_smooths_section(smooths)] if len(smooths) else []
    if (tables := by_table(fit)) is not None:
        sections.append(_tables_section(tables, draws.exact))
    problems = (*draws.problems, *small)
    page = Page(f"Diagnostics of the {fit.method} fit", {}, not problems, lines, sections)
    return Diagnostics(problems, draws.error, divergences(draws), table, smooths, tables, page)


def convergence_table(fit: Fitted) -> pd.DataFrame:
    """Return `Diagnostics.convergence`."""
    shown, keys, rows = iter(np.transpose(convergence_of(fit))), [], []
    for variable in fit.model.variables:
        keys += [(variable.parameter, row) for row in variable.rows]
        rows += [next(shown) for _ in variable.rows]
        if not variable.rows and fit.draws.tables:
            keys.append((variable.parameter, variable.label))
            rows.append(worst_convergence(fit.draws.tables, variable.name)[:, 0])
        elif not variable.rows:
            x = fit.draws.values[variable.name].reshape(*fit.draws.shape, -1)
            bulk, tail, r_hat = convergence(x[:, :, :: -(-x.shape[2] // MAX_ENTRIES)])
            keys.append((variable.parameter, variable.label))
            rows.append([np.fmin.reduce(bulk), np.fmin.reduce(tail), np.fmax.reduce(r_hat)])
    index = ordered_index(keys, "parameter", "term")
    return pd.DataFrame(rows, index, ["ess_bulk", "ess_tail", "r_hat"], dtype=float)


def _convergence_section(table: pd.DataFrame) -> Section:
    heading = "Convergence"
    if len(table) > MAX_ROWS_SHOWN:
        heading += f", worst {MAX_ROWS_SHOWN} of {len(table):,}"
        table = table.nsmallest(MAX_ROWS_SHOWN, "ess_bulk")
    rows = [
        [": ".join(key), number(bulk, ",.0f"), number(tail, ",.0f"), number(r_hat, ".3f")]
        for key, bulk, tail, r_hat in table.itertuples()
    ]
    return Section(heading, list(table.columns), rows)


def _tables_section(table: pd.DataFrame, sampled: bool) -> Section:
    heading = "Imputed tables"
    if len(table) > MAX_ROWS_SHOWN:
        heading += f", worst {MAX_ROWS_SHOWN} of {len(table):,}"
        table = table.sort_values(["ok", "error", "ess_bulk"], ascending=[True, False, True])
    formats = {"ess_bulk": ",.0f", "ess_tail": ",.0f", "r_hat": ".3f"}
    formats = formats if sampled else {"error": ".2f"}
    rows = [
        [f"table {j}", *(number(row[x], formats[x]) for x in formats), "yes" if row.ok else "no"]
        for j, row in table.head(MAX_ROWS_SHOWN).iterrows()
    ]
    return Section(heading, [*formats, "ok"], rows)


def _smooths_section(table: pd.DataFrame) -> Section:
    rows = [
        [
            *(": ".join(key), str(k), str(size), number(edf, ".1f"), number(p, ".2g")),
            "untested" if np.isnan(p) else "yes" if enough else "no",
        ]
        for key, k, size, edf, p, enough in table.itertuples()
    ]
    return Section("Size of each basis", list(table.columns), rows)
