"""Run a sampler's chains for some sweeps, in teams that may be on different cores.

Each team is a copy of the sampler, with some of the chains and a generator of its own. How the
chains are split depends on the model alone, so the draws are the same on any number of cores.
Afterwards the sampler goes on from where the teams ended, with the mean of their tunings.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from distreg.arrays import Array
from distreg.inference.mcmc.sampler import Sampler
from distreg.inference.mcmc.work import Work
from distreg.inference.run import Run
from distreg.inference.tuning import adopt, tuning_of
from distreg.inference.workers import share_out, start_workers, usable_cores
from distreg.kernels.threads import one_thread


class Path(NamedTuple):
    """The states that were kept, each (chains, states, ...), and the passes that a chain took."""

    b: Array
    t: Array
    density: Array
    acceptance: Array
    passes: Array


def _sweep(sampler: Sampler, rates: Sequence[float], every: int, tick: Callable[[], Any]) -> Path:
    chains, likelihood = sampler.chains, sampler.surrogate.posterior.likelihood
    shape, before = (len(chains.b), len(rates) // every), likelihood.passes
    kept = [np.empty((*shape, *x.shape[1:])) for x in (chains.b, chains.t, *[chains.density] * 2)]
    for done, rate in enumerate(rates, 1):
        acceptance = sampler.sweep(rate)
        tick()
        if done % every == 0:
            state = chains.b, chains.t, chains.density, acceptance
            for array, value in zip(kept, state, strict=True):
                array[:, done // every - 1] = value
    b, t, density, acceptance = kept
    return Path(b, t, density, acceptance, np.full(len(b), likelihood.passes - before))


@one_thread
@np.errstate(all="ignore")
def _run_team(
    rates: Sequence[float], every: int, job: tuple[Any, ...], tick: Callable[[], Any]
) -> tuple[Path, Array, Array, Any]:
    """Return a team's path, its last state and its tuning. The job's sampler is left as it is."""
    sampler, b, t, rng = job
    unchanged = {id(x): x for x in sampler.shared} | {id(sampler.rng): copy.deepcopy(rng)}
    team = copy.deepcopy(sampler, unchanged)
    team.restart(b.copy(), t.copy())
    return _sweep(team, rates, every, tick), team.chains.b, team.chains.t, tuning_of(team)


def prepare_cores(work: Work, draws: int, chains: int, cores: int | None) -> None:
    """Have the workers start, if a run will need any, while this process does other things."""
    if (teams := work.teams(chains, 1, draws)) > 1:
        start_workers(min(usable_cores(cores), teams) - 1)


def advance(run: Run, sampler: Sampler, rates: Sequence[float], every: int, bar: tqdm) -> Path:
    """Make a sweep at each of the tuning `rates`, and keep the state after `every` so many."""
    b, t = sampler.chains.b, sampler.chains.t
    work = Work.of(run.posterior).with_small_steps(sampler.small_steps)
    strands = len(b) // run.chains
    count = work.teams(run.chains, strands, max(len(rates), run.draws / strands))
    if count == 1 or run.posterior.distributed:
        return _sweep(sampler, rates, every, bar.update)
    sampler.forget()
    starts = zip(np.split(b, count), np.split(t, count), sampler.rng.spawn(count), strict=True)
    jobs = [(sampler, *start) for start in starts]
    repays = len(rates) * len(b) * work.per_chain > work.sending
    cores = min(usable_cores(run.cores), count) if repays else 1
    results = share_out(partial(_run_team, rates, every), jobs, cores, bar, len(rates))
    paths, ends_b, ends_t, tunings = zip(*results, strict=True)
    sampler.restart(np.concatenate(ends_b), np.concatenate(ends_t))
    adopt(sampler, tunings)
    return Path(*map(np.concatenate, zip(*paths, strict=True)))
