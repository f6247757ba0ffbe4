"""NUTS on the PyMC model: the reference for the other engines."""

import contextlib
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.draws.draws import Draws
from distreg.errors import InferenceError
from distreg.inference.approximation.dispersion import centred_at
from distreg.inference.approximation.nested import Approximation, approximate, locate
from distreg.inference.approximation.newton import require_possible
from distreg.inference.approximation.surrogate import Surrogate, fit_surrogate
from distreg.inference.run import Run
from distreg.inference.verdict import judge
from distreg.inference.workers import usable_cores
from distreg.kernels.threads import one_thread
from distreg.model.posterior import Posterior
from distreg.model.pymc_model import write
from distreg.priors.term import Hint

_TUNING = 1000  # as in PyMC and Stan
# The thinning and the target acceptance rate: of the first run, and of a second if that falls
# short. Both targets are above the usual 0.8, since a reference must not diverge.
_FIRST_RUN, _SECOND_RUN = (1, 0.9), (3, 0.97)
# Seconds between updates of the progress bar.
_REFRESH = 0.1
# The surrogate that gives the degrees of freedom is averaged over about so many draws.
_EDF_DRAWS = 64
# Python's warning filters belong to the process, so threads must restore them in turn.
_filters_in_use = threading.Lock()
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


def _hint(surrogate: Surrogate, t: Array) -> Hint:
    """Return the rough fit by which the PyMC model is parameterised."""
    hypers, _ = surrogate.posterior.priors.hypers.evaluate(t)
    return Hint(surrogate.given(t).centre[0], hypers[0], surrogate.information_diagonal)


@one_thread
@np.errstate(all="ignore")
def hint_at_mode(posterior: Posterior) -> Hint:
    """Return a hint that needs only the mode, and is the same at every call."""
    return _hint(*locate(posterior)[:2])


def _run(run: Run, compiled: Any, thinning: int, target: float) -> Any:
    """Sample in the background, so that Ctrl-C stops it and one kind of bar serves all engines."""
    import nutpie

    done, total = [0], run.chains * (_TUNING + thinning * run.draws)

    def record(chains: Sequence[Any]) -> None:
        done[0] = sum(chain.finished_draws for chain in chains)

    sampler = nutpie.sample(
        compiled,
        draws=thinning * run.draws,
        tune=_TUNING,
        chains=run.chains,
        cores=min(usable_cores(run.cores), run.chains),
        seed=int(run.rng.integers(2**63)),
        adaptation="low_rank",
        target_accept=target,
        save_warmup=False,
        progress_bar=False,
        progress_callback=record,
        blocking=False,
    )
    try:
        with run.bar("Sampling by NUTS", total) as bar:
            while True:
                with contextlib.suppress(TimeoutError):
                    return sampler.wait(timeout=_REFRESH)
                bar.update(done[0] - bar.n)
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    except RuntimeError as error:
        raise InferenceError(f"NUTS failed: {error}") from error


def _beginning(run: Run) -> Approximation:
    """Return the Laplace approximation, which helps NUTS; or failing that, only the start."""
    posterior = run.posterior
    with run.bar("Approximating", 1), contextlib.suppress(InferenceError, np.linalg.LinAlgError):
        approximation = approximate(posterior, run.rng)
        if np.isfinite(np.hstack(_hint(approximation.surrogate, approximation.t_mode))).all():
            return approximation
    t = posterior.priors.start
    require_possible(posterior, posterior.start, t)
    surrogate = fit_surrogate(posterior, posterior.start, t, cautious=True)
    return Approximation(centred_at(surrogate, t, posterior.start), t, t, [])


def sample(run: Run) -> Draws:
    """Draw by nutpie's NUTS; once more, longer and in finer steps, if the first run falls short."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    approximation = _beginning(run)
    posterior = approximation.surrogate.posterior
    with run.bar("Compiling for NUTS", 1), _filters_in_use, warnings.catch_warnings():
        # That is about the C backend; nutpie uses numba.
        warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
        hint = _hint(approximation.surrogate, approximation.t_mode)
        model, coefficients, hypers = write(posterior, run.variables, hint)
        pm.Deterministic("unknowns", pt.concatenate([coefficients, hypers]), model=model)
        starts = {rv: rv.tag.start for rv in model.free_RVs if hasattr(rv.tag, "start")}
        # A jitter of 1 suits the standardised vectors. To a single quantity of nl(), in its own
        # units, it can be a leap into another mode.
        jittered = {rv for rv in model.free_RVs if rv.ndim or not posterior.searches}
        compiled = nutpie.compile_pymc_model(
            model, initial_points=starts, jitter_rvs=jittered, var_names=["unknowns"]
        )
    for thinning, target in [_FIRST_RUN, _SECOND_RUN] if run.extensible else [_FIRST_RUN]:
        trace = _run(run, compiled, thinning, target)
        unknowns = trace.posterior["unknowns"].to_numpy()[:, ::thinning]
        b, values = np.split(np.concatenate(unknowns), [posterior.size], axis=1)
        t = posterior.priors.hypers.coordinates(values)
        verdict = judge(run.values(b, t), run.variables)
        stats = {ours: trace.sample_stats[theirs].to_numpy() for theirs, ours in _STATS.items()}
        divergences = int(stats["diverging"].sum())
        diverged = stats["diverging"].reshape(run.chains, run.draws, thinning).any(axis=2)
        stats = {name: x[:, ::thinning] for name, x in stats.items()} | {"diverging": diverged}
        if verdict.good and not divergences:
            break
    advice = "simplify the model or give it firmer priors"
    if not posterior.obstacles:
        advice += ", or try method='mcmc'"
    problems = verdict.problems(run.draws, advice)
    if divergences:
        problems.append(
            f"{divergences} of {len(b) * thinning} NUTS trajectories diverged, so part of the "
            f"posterior may be missing. To mend that, {advice}."
        )
    surrogate = fit_surrogate(
        posterior, b[:: max(len(b) // _EDF_DRAWS, 1)], np.median(t, axis=0)[None]
    )
    fit = approximation._replace(surrogate=surrogate)
    return run.finish("nuts", b, t, fit, problems, stats=stats, notes={"thinning": thinning})
