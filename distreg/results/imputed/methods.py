"""Let a method that knows only one table answer for several. Each leaves other fits alone."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from distreg.data.imputed import in_table
from distreg.errors import unrepeated
from distreg.results.base import Fitted
from distreg.results.imputed.tables import count_of, for_each_table, has_pairs, table
from distreg.results.intervals import check_count, generator

type Call = Callable[..., Any]
# Takes the fit, the call's arguments by name, and a function for each table. That runs the method
# on the table's draws and rows, with any arguments changed.
type Rule = Callable[[Fitted, dict[str, Any], Iterator[Call]], Any]


def _pooling[F: Call](method: F, rule: Rule) -> F:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def pooled(fit: Fitted, *args: Any, **options: Any) -> Any:
        if count_of(fit) == 1:
            return method(fit, *args, **options)
        bound = signature.bind(fit, *args, **options)
        bound.apply_defaults()
        _, *named = bound.arguments.items()
        if not has_pairs(fit, arguments := dict(named)):
            return method(fit, *args, **options)

        def run(number: int, own: dict[str, Any], **changes: Any) -> Any:
            with in_table(number):
                return method(table(fit, number), **own | changes)

        tables = enumerate(for_each_table(fit, arguments), 1)
        with unrepeated():
            return rule(fit, arguments, (functools.partial(run, *each) for each in tables))

    return cast(F, pooled)


def by_first_table[F: Call](check: F) -> F:
    """Run a check on the first table, under its own draws.

    Residuals that are averaged over tables vary less than a normal, so a right model would look
    wrong. Those of one completed table do not (Gelman et al. 2005).
    """

    def rule(fit: Fitted, arguments: dict[str, Any], tables: Iterator[Call]) -> Any:
        result = next(tables)()
        if not isinstance(result, pd.Series | pd.DataFrame):
            for ax in np.ravel(result)[:1]:
                note = f"Imputed table 1 of {count_of(fit)}"
                title = "\n".join(filter(None, [note, ax.get_title()]))
                ax.set_title(title, parse_math=False, fontsize="medium")
        return result

    return _pooling(check, rule)


def by_mean[F: Call](method: F) -> F:
    """Average a posterior mean over the tables, which have equal numbers of draws."""
    return _pooling(method, lambda fit, _, tables: sum(run() for run in tables) / count_of(fit))


def by_turns[F: Call](simulate: F) -> F:
    """Let the tables take turns, in a random order, to simulate a data set."""

    def rule(fit: Fitted, arguments: dict[str, Any], tables: Iterator[Call]) -> Any:
        check_count("draws", arguments["draws"])
        rng = generator(arguments["seed"])
        turns, pieces = np.resize(rng.permutation(count_of(fit)), arguments["draws"]), []
        for j, run in enumerate(tables):
            if len(own := np.flatnonzero(turns == j)):
                piece = run(draws=len(own), seed=rng)
                level = 0 if piece.columns.nlevels > 1 else None
                pieces.append(piece.rename(columns=dict(enumerate(own.tolist())), level=level))
        joined = pd.concat(pieces, axis=1)
        return joined.iloc[:, np.argsort(joined.columns.get_level_values(0), kind="stable")]

    return _pooling(simulate, rule)


def by_d2[F: Call](test: F) -> F:
    """Pool chi-squared tests by the D2 statistic of Li, Meng, Raghunathan and Rubin (1991).

    With m statistics d of k degrees of freedom, and r = (1 + 1/m) var(sqrt d),

        D2 = (mean(d) / k - r (m + 1) / (m - 1)) / (1 + r)

    follows F(k, k^(-3/m) (m - 1) (1 + 1/r)²). The table shows k D2 as its chi-squared.
    """

    def rule(fit: Fitted, arguments: dict[str, Any], tables: Iterator[Call]) -> Any:
        each, m = [run() for run in tables], count_of(fit)
        d, k = np.array([x["chi2"] for x in each]), np.max([x["df"] for x in each], axis=0)
        # Tables that agree have r = 0, where F has infinite degrees of freedom.
        r = np.maximum((1 + 1 / m) * np.sqrt(d).var(axis=0, ddof=1), 1e-4)
        with np.errstate(all="ignore"):
            d2 = np.maximum(d.mean(axis=0) / k - r * (m + 1) / (m - 1), 0) / (1 + r)
            p_value = fdtrc(k, k ** (-3 / m) * (m - 1) * (1 + 1 / r) ** 2, d2)
        return each[0].assign(chi2=np.nan_to_num(k * d2), df=k, p_value=p_value)

    return _pooling(test, rule)
