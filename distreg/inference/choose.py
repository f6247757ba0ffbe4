"""Choose an engine and run it."""

import numpy as np

from distreg.draws.draws import Draws
from distreg.errors import InferenceError
from distreg.inference import nuts
from distreg.inference.approximation.nested import approximate
from distreg.inference.laplace import engine as laplace
from distreg.inference.laplace.check import check
from distreg.inference.laplace.errors import LARGE_ROWS, NEGLIGIBLE, Check
from distreg.inference.mcmc import engine as mcmc
from distreg.inference.mcmc.teams import prepare_cores
from distreg.inference.mcmc.work import OVERHEAD, Work
from distreg.inference.memory import check_memory
from distreg.inference.run import Run
from distreg.kernels.threads import one_thread

METHODS = ("auto", "mcmc", "laplace", "nuts")
# Exact chains visit every row some 30,000 times, which beyond this takes hours.
MOST_ROWS_SAMPLED_ON_DASK = 2_000_000


def _refusal(checked: Check, rows: int) -> InferenceError:
    fault = checked.fault or f"could not be shown to lie within {NEGLIGIBLE} posterior sd"
    return InferenceError(
        f"The Laplace approximation {fault} (the largest error found is {checked.error:.2f} sd), "
        f"and {rows:,} rows in partitions are too many to correct it by sampling. Pass "
        "method='laplace' to accept it as it is, or data.compute() for the exact posterior."
    )


def anticipate(
    method: str, rows: int, predictors: int, draws: int, chains: int, cores: int | None
) -> None:
    """Start the workers ahead of the pilot fits, if the rows alone will give them enough to do."""
    if method == "mcmc" or (method == "auto" and rows <= LARGE_ROWS):
        least = Work(rows * predictors, factorisation=0, overhead=OVERHEAD, sending=0)
        prepare_cores(least, draws, chains, cores)


@one_thread
def infer(run: Run, method: str) -> Draws:
    """Fit by one of `METHODS`."""
    posterior = run.posterior
    if not posterior.size:
        raise InferenceError("Every parameter is fixed, so there is nothing to estimate.")
    # Local scales make each coefficient's posterior a spike beside a slab, and far from Gaussian.
    spiked = posterior.priors.with_local_scales
    beyond_laplace = [f"{part.term.name}() in {part.parameter}" for part in spiked]
    beyond_laplace += posterior.obstacles
    if beyond_laplace and method == "laplace":
        raise InferenceError(
            f"The Laplace approximation cannot represent {' or '.join(beyond_laplace)}. "
            "Use method='mcmc'."
        )
    if posterior.distributed and (beyond_laplace or method in ("mcmc", "nuts")):
        raise InferenceError(
            f"A Dask DataFrame is fitted by method='auto' or 'laplace' only, and "
            f"{beyond_laplace[0] if beyond_laplace else f'method={method!r}'} needs a sampler, "
            "which would visit every partition thousands of times. Pass data.compute()."
        )
    check_memory(posterior.parts, run.draws, run.chains)
    large = (posterior.nobs > LARGE_ROWS or posterior.distributed) and not beyond_laplace
    # Proposals may overflow, and are then rejected.
    with np.errstate(all="ignore"):
        if method == "nuts" or posterior.obstacles:
            return nuts.sample(run)
        if method == "mcmc" or (method == "auto" and not large):
            prepare_cores(Work.of(posterior), run.draws, run.chains, run.cores)
        with run.bar("Approximating", 2) as bar:
            approximation = approximate(posterior, run.rng)
            bar.update()
            if method == "laplace" or (method == "auto" and large):
                checked = check(approximation, run.rng.spawn(1)[0], strict=method == "auto")
                if method == "laplace" or checked.close:
                    return laplace.sample(run, approximation, checked)
                if posterior.distributed and posterior.nobs > MOST_ROWS_SAMPLED_ON_DASK:
                    raise _refusal(checked, posterior.nobs)
        return mcmc.sample(run, approximation)
