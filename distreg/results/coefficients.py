"""The linear coefficients as a table, or the ratios that they are the logarithms of."""

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.covariates.expressions import Operation
from distreg.errors import OptionError, check_choice
from distreg.families.link_scale import exponentiates
from distreg.results.base import Fitted, draws_of
from distreg.results.intervals import NULL, STATISTICS, check_flag
from distreg.results.summaries import describe_all, ordered_index


def _gives_ratios(fit: Fitted, parameter: str) -> bool:
    model = fit.model.wiring
    if parameter not in model.family.parameters:
        return model.links[parameter] in ("log", "logit")
    # The location of log(y) is the log of y's geometric mean.
    logged = isinstance(model.y, Operation) and model.y.operations in (
        ("log",),
        ("log1p",),
        ("logit",),
    )
    located = model.family.scale_of(parameter) is not None
    return exponentiates(model.family, parameter) or (logged and located)


def coefficients(
    fit: Fitted, exponentiate: bool = False, *, parameter: str | None = None, prob: float = 0.95
) -> pd.DataFrame:
    """Tabulate the coefficients of linear terms, shrinkage terms and ``mo()``.

    Parameters
    ----------
    exponentiate : bool
        Give odds ratios under a logit link, hazard ratios in a Cox model, and ratios of rates,
        means or scales under a log link or for ``log(y)``. An ``Intercept`` is then the baseline.
        The estimate is the exponential of the posterior mean, so a ratio and its reverse agree.
        Later parameters whose coefficients are no logarithms are left out.
    parameter : str, optional
        By default all.
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        Indexed by ``(parameter, term)``, with columns ``estimate``, ``sd``, ``lower`` and
        ``upper``.
    """
    check_flag("exponentiate", exponentiate)
    design, wiring, found = fit.model.structure, fit.model.wiring, dict[str, dict[str, Array]]()
    for name, predictor in design.of_response.predictors.items():
        for term in predictor.terms:
            if effects := term.slopes(draws_of(fit, name, term)):
                found.setdefault(name, {}).update(effects)
    if parameter is not None:
        aliases = [x for x, names in wiring.aliases.items() if found.keys() & names]
        check_choice("parameter", parameter, dict.fromkeys([*found, *aliases]))
        names = [parameter] if parameter in found else wiring.aliases[parameter]
        found = {name: found[name] for name in names if name in found}
    if exponentiate and found:
        ratios = [name for name in found if _gives_ratios(fit, name)]
        if (first := next(iter(found))) not in ratios:
            back = ", scale='original'" if isinstance(wiring.y, Operation) else ""
            raise OptionError(
                f"The coefficients of {first} are not logarithms of ratios. For a ratio of means, "
                f"use contrast(column, ratio=True{back})."
                + (f" Those of {ratios[0]} are: pass parameter={ratios[0]!r}." if ratios else "")
            )
        found = {name: found[name] for name in ratios}
    keys = [(name, label) for name, own in found.items() for label in own]
    draws = np.array([found[name][label] for name, label in keys]).T
    draws = draws.reshape(np.prod(fit.draws.shape), -1)
    numbers = describe_all(draws, prob)
    if exponentiate:
        with np.errstate(over="ignore", invalid="ignore"):
            numbers = np.exp(numbers)
            numbers[:, 1] = np.nan_to_num(
                np.exp(draws).std(axis=0, ddof=1), nan=np.inf, posinf=np.inf
            )
    table = pd.DataFrame(numbers, ordered_index(keys, "parameter", "term"), STATISTICS)
    table.attrs[NULL] = float(exponentiate)
    return table
