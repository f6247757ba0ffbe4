"""Run the blocked sampler: warm up, draw, and go on while the draws are too few."""

import numpy as np
from tqdm import tqdm

from distreg.inference.blocked import Sampler
from distreg.inference.nested import Approximation
from distreg.inference.run import Run
from distreg.inference.verdict import judge
from distreg.model.draws import Array, Draws

_WINDOWS = (40, 80, 130)
_SETTLING = 40
_LEARNING_DRAWS = 128
MOST_THINNING = 16
_MOST_WORK = 1.5e9  # rows evaluated, or the like: about a minute


def _warm_up(sampler: Sampler, bar: tqdm) -> None:
    for length in _WINDOWS:
        b, t = [], []
        every = max(length * len(sampler.chains.b) // _LEARNING_DRAWS, 1)
        for sweep in range(length):
            sampler.sweep(rate=1.5 / np.sqrt(4 + sweep))
            t.append(sampler.chains.t.copy())
            if sweep % every == 0:
                b.append(sampler.chains.b.copy())
            bar.update()
        sampler.choose_blocks()
        sampler.relearn(np.concatenate(b), np.concatenate(t))
    for sweep in range(_SETTLING):
        sampler.sweep(rate=1.0 / np.sqrt(4 + sweep))
        bar.update()


def _fill(sampler: Sampler, store: list[Array], start: int, thinning: int, bar: tqdm) -> None:
    for draw in range(start, store[0].shape[1]):
        for _ in range(thinning):
            acceptance = sampler.sweep()
            bar.update()
        state = sampler.chains.b, sampler.chains.t, sampler.chains.density, acceptance
        for array, value in zip(store, state, strict=True):
            array[:, draw] = value


def sample(run: Run, approximation: Approximation) -> Draws:
    """Draw from the exact posterior.

    A run that is short of effective draws doubles its length and keeps every other draw, so the
    result has the size asked for. The bound is on work rather than on the clock, so that a seed
    gives the same draws on a busy machine.
    """
    posterior, shape = run.posterior, (run.chains, run.draws)
    sizes = (posterior.size,), (len(posterior.hypers.free),), (), ()
    store = [np.empty((*shape, *size)) for size in sizes]
    b, t = (array.reshape(run.chains * run.draws, array.shape[2]) for array in store[:2])
    cost = 4000 + run.chains * (posterior.nobs * len(posterior.parameters) + posterior.size**2 / 10)
    with run.bar("Sampling", sum(_WINDOWS) + _SETTLING + run.draws) as bar:
        sampler, thinning = Sampler(approximation, run.chains, run.rng), 1
        _warm_up(sampler, bar)
        before = posterior.likelihood.passes
        _fill(sampler, store, 0, thinning, bar)
        work = cost * (posterior.likelihood.passes - before)
        most = np.clip(_MOST_WORK / work, 2, MOST_THINNING) if run.extensible else 1
        while not (verdict := judge(run.values(b, t), run.variables)).good and 2 * thinning <= most:
            kept, thinning = run.draws // 2, 2 * thinning
            for array in store:
                array[:, :kept] = array[:, 1 + run.draws % 2 :: 2]
            bar.set_description_str("Sampling longer", refresh=False)
            bar.reset((run.draws - kept) * thinning)
            _fill(sampler, store, kept, thinning, bar)
    advice = "simplify the model, give it firmer priors, or try method='nuts'"
    return run.finish(
        "mcmc",
        b,
        t,
        approximation._replace(surrogate=sampler.surrogate),
        verdict.problems(run.draws, advice),
        stats={"lp": store[2], "acceptance_rate": store[3]},
        notes={"thinning": thinning},
    )
