"""Choose an engine and run it."""

import numpy as np

from distreg.errors import InferenceError
from distreg.inference import laplace, mcmc, nuts
from distreg.inference.check import LARGE_ROWS, check
from distreg.inference.nested import approximate
from distreg.inference.run import Run
from distreg.kernels.threads import one_thread
from distreg.model.draws import Draws

METHODS = ("auto", "mcmc", "laplace", "nuts")


@one_thread
def infer(run: Run, method: str) -> Draws:
    """Fit by one of `METHODS`."""
    posterior = run.posterior
    if not posterior.size:
        raise InferenceError("Every parameter is fixed, so there is nothing to estimate.")
    beyond_laplace = [f"{part.term.name}() in {part.parameter}" for part, _ in posterior.shrunk]
    beyond_laplace += posterior.obstacles
    if beyond_laplace and method == "laplace":
        raise InferenceError(
            f"The Laplace approximation cannot represent {' or '.join(beyond_laplace)}. "
            "Use method='mcmc'."
        )
    if posterior.distributed and (beyond_laplace or method in ("mcmc", "nuts")):
        raise InferenceError(
            f"A Dask DataFrame is fitted by method='laplace' only, and "
            f"{beyond_laplace[0] if beyond_laplace else f'method={method!r}'} needs a sampler, "
            "which would visit every partition thousands of times. Pass data.compute()."
        )
    method = "laplace" if posterior.distributed else method
    large = posterior.nobs > LARGE_ROWS and not beyond_laplace
    # Proposals may overflow, and are then rejected.
    with np.errstate(all="ignore"):
        with run.bar("Approximating", 2) as bar:
            approximation = approximate(posterior, run.rng)
            bar.update()
            if method == "laplace" or (method == "auto" and large):
                checked = check(approximation, *run.rng.spawn(1))
                if method == "laplace" or not checked.fault:
                    return laplace.sample(run, approximation, checked)
        engine = nuts if method == "nuts" or posterior.obstacles else mcmc
        return engine.sample(run, approximation)
