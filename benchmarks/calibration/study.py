"""One replicate: simulate, fit, and rank the truth among the draws."""

import contextlib
import time
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import distreg
from distreg.draws.convergence import convergence
from distreg.inference import proposal
from distreg.inference.mcmc import blocked, transitions

from .dependent import DEPENDENT, LOG_LIKELIHOOD, Dependent
from .measures import KEPT, Error, Values, draws_of, moments, predictors, quiet_fit, summary_rows
from .missing import MissingPredictor
from .scenarios import SCENARIOS, Scenario

SHORT = {"chains": 4, "draws": 150}
# From 4,000 draws on, mcmc may lengthen a run many times over.
LONG = {"chains": 8, "draws": 480}
MODELS: dict[str, Scenario | Dependent] = SCENARIOS | DEPENDENT | {"missing": MissingPredictor()}


def _accept_all() -> Any:
    """Accept every possible proposal of the blocked sampler, whatever its ratio."""

    def lax(log_ratio: Any, rng: np.random.Generator) -> tuple[Any, Any]:
        return np.isfinite(log_ratio), proposal.metropolis(log_ratio, rng)[1]

    stack = contextlib.ExitStack()
    for module in blocked, transitions:
        stack.enter_context(mock.patch.object(module, "metropolis", lax))
    return stack


def _no_hastings() -> Any:
    """Leave the Hastings correction out of the ratio that accepts new scales."""
    propose = proposal.Proposal.propose

    def symmetric(*arguments: Any) -> tuple[Any, Any]:
        proposed, correction = propose(*arguments)
        return proposed, 0 * correction

    return mock.patch.object(proposal.Proposal, "propose", symmetric)


FAULTS: dict[str, Callable[[], Any]] = {"accept_all": _accept_all, "no_hastings": _no_hastings}


class Replicate(NamedTuple):
    """The result for one data set.

    Attributes
    ----------
    ranks : dict
        By method and then test quantity, how many of `KEPT` draws are below the truth.
    ess : float
        The smallest bulk effective sample size of the summary's rows under mcmc.
    problems : tuple of str
        mcmc's warnings.
    error : Error or None
        Laplace's, if it ran.
    seconds : float
        CPU time.
    """

    ranks: dict[str, dict[str, int]]
    ess: float
    problems: tuple[str, ...]
    error: Error | None
    seconds: float


@np.errstate(all="ignore")  # a broken sampler overflows
def quantities(scenario: Scenario | Dependent, model: distreg.Model, values: Values) -> Values:
    """Return the log likelihood, the summary's rows, and predictors at the first and middle row."""
    if isinstance(scenario, Dependent):
        return scenario.quantities(model, values)
    values = scenario.relabel(values)
    eta = predictors(model, values)
    found = {LOG_LIKELIHOOD: scenario.log_likelihood(model.data.y.to_numpy(), eta)}
    for name, x in eta.items():
        if not model.structure.predictors[name].constant:
            found |= {f"{name} at row {row}": x[:, row] for row in (0, model.nobs // 2)}
    return found | summary_rows(model, values)


def simulated(name: str, index: int, seed: int) -> tuple[distreg.Model, Values, list[int]]:
    """Return a replicate's model with its data, its truth, and the seed of its fits."""
    key = [seed, zlib.crc32(name.encode()), index]
    return *MODELS[name].simulate(np.random.default_rng([*key, 1])), [*key, 2]


def replicate(name: str, index: int, seed: int, fault: str | None = None) -> Replicate:
    """Run one replicate of a scenario. With one of `FAULTS`, run only the broken mcmc."""
    start, scenario = time.process_time(), MODELS[name]
    model, truth, key = simulated(name, index, seed)
    with FAULTS[fault]() if fault else contextlib.nullcontext():
        fits = {"mcmc": quiet_fit(model, "mcmc", key, **SHORT)}
    error = None
    if "laplace" in scenario.methods and not fault:
        # With the same seed, both engines give a mixture's components the same numbers.
        fits["laplace"] = quiet_fit(model, "laplace", key)
        error = Error.of(fits["laplace"], moments(fits["mcmc"]))
        if error.suspect:
            error = Error.of(fits["laplace"], moments(quiet_fit(model, "mcmc", key, **LONG)))

    true, ranks = quantities(scenario, model, truth), {}
    for method, fit in fits.items():
        values = draws_of(fit)
        # Ranks need nearly independent draws, so most are left out.
        some = {name: x[:: len(x) // (KEPT + 1)][:KEPT] for name, x in values.items()}
        drawn = quantities(scenario, model, some)
        ranks[method] = {label: int((x < true[label]).sum()) for label, x in drawn.items()}
    rows = summary_rows(model, scenario.relabel(draws_of(fits["mcmc"])))
    chains = np.stack(list(rows.values()), axis=-1).reshape(SHORT["chains"], SHORT["draws"], -1)
    ess, problems = convergence(chains).ess_bulk.min(), fits["mcmc"].draws.problems
    return Replicate(ranks, ess, problems, error, time.process_time() - start)
