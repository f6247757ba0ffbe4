"""The tables of a fit of several responses, and what it shows in a terminal or a notebook."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.design import RESIDUAL
from distreg.errors import OptionError
from distreg.model.adequacy import complaints, recorded
from distreg.results import hypotheses, summaries, tree, views
from distreg.results.base import draws_of
from distreg.results.basis_check import size_table, verdicts_of
from distreg.results.diagnostics import Diagnostics, report, verdict
from distreg.results.intervals import STATISTICS, check_flag
from distreg.results.joint.rows import row_logs
from distreg.results.pages import Page
from distreg.results.sensitivity import sensitivity as power_scaled


def summary(fit: Any, prob: float = 0.95) -> pd.DataFrame:
    """Return `Fit.summary` of all responses, indexed by ``(response, parameter, term)``.

    A correlation between two responses, or between their group effects, stands under the first.
    """
    return fit.model.by_response(summaries.summary(fit, prob))


def sensitivity(fit: Any, priors: Any = None) -> pd.DataFrame:
    """Return `Fit.sensitivity` of all responses, indexed as `summary` is."""
    return fit.model.by_response(power_scaled(fit, priors))


def correlation(fit: Any, prob: float = 0.95) -> pd.DataFrame:
    """Summarise the residual correlation of each pair of responses.

    It is that of their normal scores, which for gaussian responses is that of their residuals.

    Parameters
    ----------
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        Indexed by ``(response, other)``, with ``estimate``, ``sd``, ``lower`` and ``upper``.
    """
    if fit.model.rescor is None:
        raise OptionError(f"There is no residual correlation, since {fit.model.why_independent}.")
    (draws,) = draws_of(fit, RESIDUAL, fit.model.rescor).derived
    pairs = list(itertools.combinations(fit.model.responses, 2))
    index = summaries.ordered_index(pairs, "response", "other")
    return pd.DataFrame(summaries.describe_all(draws, prob), index, STATISTICS)


def hypothesis(fit: Any, statements: Any, *, prob: float = 0.95) -> pd.DataFrame:
    """Return `Fit.hypothesis`. A name may begin with its response, as in ``"a:x > b:sigma:x"``."""
    names: dict[str, dict[str, Array]] = defaultdict(dict)
    for joint_key, draws in summaries.summary_draws(fit).items():
        key = *fit.model.owner(*joint_key), joint_key[1]
        names[":".join(key)][":".join(key)] = draws
        if joint_key[1].startswith("cor("):  # which may span responses, and so be nobody's own
            names[joint_key[1]][":".join(key)] = draws
    for response in fit:
        for name, meanings in hypotheses.names_of(fit[response], f"{response}:").items():
            names[f"{response}:{name}"] |= meanings
            names[name] |= meanings
    return hypotheses.judged(names, statements, prob)


def diagnostics(fit: Any) -> Diagnostics:
    """Report whether the draws can be trusted, and whether each smooth's `k` was enough."""
    tables = [
        size_table(fit[name], verdicts_of(fit[name])).rename(f"{name}:{{}}".format, level=0)
        for name in fit.model.responses
    ]
    return report(fit, pd.concat([x for x in tables if len(x)] or tables[:1]), recorded(fit.draws))


def overview(fit: Any) -> Page:
    """Lay out each response as its own fit would, and then what joins them."""
    model, table, facts, sections = fit.model, summaries.summary(fit), dict[str, str](), []
    for name, formula in zip(model.responses, model.formula, strict=True):
        own_models = fit[name].model.structure.own_parameters
        shown_elsewhere = [
            x for x in own_models if model.owner(model.joint_name(name, x), "")[0] != name
        ]
        page = views.overview(fit[name], shown_elsewhere)
        own = [
            f"{label}: {x}" for label, x in page.facts.items() if label not in ("Formula", "Method")
        ]
        facts[f"Response {len(facts) + 1}"] = "; ".join(
            [" ".join(formula.split()), f"{fit[name].model.family.name} family", *own]
        )
        sections += [replace(x, heading=f"{name}: {x.heading}") for x in page.sections]
    if model.rescor:
        sections.append(
            views.estimates_section("Residual correlation", table.loc[RESIDUAL], fit.draws.exact)
        )
    else:
        facts["Residuals"] = f"independent between responses, since {model.why_independent}"
    facts["Method"] = page.facts["Method"]
    misfits = complaints(recorded(fit.draws))
    lines = [*verdict(fit.draws, table["ess"], table["r_hat"]), *misfits]
    title = f"Bayesian regression of {len(model.responses)} responses"
    return Page(title, facts, not (fit.draws.problems or misfits), lines, sections)


def to_idata(fit: Any, *, log_likelihood: bool = True, raw: bool = True) -> Any:
    """Build a new tree for ArviZ, as `Fit.to_idata` does.

    The log likelihood, ``responses``, is that of all the responses of each row. For observed and
    simulated values, ask one response: ``fit["a"].to_idata(posterior_predictive=True)``.
    """
    import xarray as xr

    check_flag("log_likelihood", log_likelihood)
    check_flag("raw", raw)
    groups = tree.draws_as_groups(fit, {}, "; ".join(fit.model.formula), raw)
    if log_likelihood:
        each = row_logs(fit, fit.model.data, in_series=True, weighted=True, warn=False)
        logs = np.hstack([own for _, own, _ in each]).reshape(*fit.draws.shape, -1)
        coords = {x: groups["posterior"][x] for x in ("chain", "draw")}
        coords["row"] = tree.row_labels(fit.model)
        groups["log_likelihood"] = xr.Dataset({"responses": (list(coords), logs)}, coords)
    return xr.DataTree.from_dict(groups)


def idata(fit: Any) -> Any:
    """The draws as a tree that ArviZ accepts, built on first use."""  # noqa: D401
    small = fit.nobs * math.prod(fit.draws.shape) <= tree.MAX_POINTWISE
    return to_idata(fit, log_likelihood=small and fit.model.has_data)
