"""Run the sampler: warm up, draw, and go on while the draws are too few."""

import numpy as np
from tqdm import tqdm

from distreg.arrays import Array
from distreg.draws.convergence import MIN_ESS
from distreg.draws.draws import Draws
from distreg.inference.approximation.nested import Approximation
from distreg.inference.mcmc.sampler import Sampler
from distreg.inference.run import Run
from distreg.inference.verdict import Verdict, judge
from distreg.model.posterior import Posterior

# The sweeps of warm-up. After each window the surrogate and the proposals are fitted to its draws,
# as Stan refits its metric. The chains start near the posterior, so a third of Stan's length
# serves.
_WINDOWS = (40, 80, 130)
# Then the step lengths alone are tuned to the last fit.
_FINAL_SWEEPS = 40
# The tuning rate is one of these over sqrt(delay + sweeps so far): it starts below 1, and decays.
_WINDOW_RATE, _FINAL_RATE, _RATE_DELAY = 1.5, 1.0, 4
# How many draws a surrogate is averaged over, at a pass each; and how many the jumps are fitted to.
_LEARNING_DRAWS, _JUMP_LEARNING_DRAWS = 128, 1000
# Many rows make the curvature nearly the same at all draws, and costly. So there are fewer draws,
# down to the second number, where differencing them all would evaluate more rows than the first.
_MOST_LEARNING_ROWS, _FEWEST_LEARNING_DRAWS = 2_000_000, 32
# A run grows to at most this many times its first length, or to about a minute's work in rows.
MOST_GROWTH, _MOST_WORK = 16, 1.5e9
# What one pass over the data costs however few the rows, in rows.
_OVERHEAD = 4000
# So many entries of a matrix cost as much as one row.
_ENTRIES_PER_ROW = 10
# A *strand* is one of several chains that run side by side, and are stored end to end as one of the
# user's. Strands are added until their rows cost this many times the overhead, up to a limit for
# each chain.
_STRAND_WORK, _MOST_STRANDS = 3, 8
# On Dask every pass waits for the scheduler, so strands are nearly free.
_STRANDS_ON_DASK = 4
# An nl() adds dozens of calls on small arrays to each pass, so on few rows it has strands from the
# start. Each must warm up, which limits their number.
_OVERHEAD_OF_EXPRESSION, _MOST_FIRST_STRANDS = 10_000, 4
# A first run that comes this near to enough effective draws only needs to be longer.
_NEARLY_ENOUGH = MIN_ESS / 2


def _tune_steps(sampler: Sampler, bar: tqdm) -> None:
    for sweep in range(_FINAL_SWEEPS):
        sampler.sweep(_FINAL_RATE / np.sqrt(_RATE_DELAY + sweep))
        bar.update()


def _learning_draws(posterior: Posterior) -> int:
    rows = posterior.nobs * (1 + 2 * len(posterior.parameters))
    return int(np.clip(_MOST_LEARNING_ROWS // rows, _FEWEST_LEARNING_DRAWS, _LEARNING_DRAWS))


def _warm_up(sampler: Sampler, bar: tqdm) -> None:
    draws = _learning_draws(sampler.surrogate.posterior)
    for length in _WINDOWS:
        every = max(length * len(sampler.chains.b) // draws, 1)
        b, t = [], []
        for sweep in range(length):
            sampler.sweep(_WINDOW_RATE / np.sqrt(_RATE_DELAY + sweep))
            t.append(sampler.chains.t.copy())
            if sweep % every == 0:
                b.append(sampler.chains.b.copy())
            bar.update()
        sampler.refit(np.concatenate(b), np.concatenate(t))
        if sampler.needs_jumps:
            sampler.add_robust_moves(np.concatenate(b), np.concatenate(t[::every]))
        sampler.add_blocks_if_needed()
    _tune_steps(sampler, bar)


class _Record:
    """The kept states of a sampler whose chains are strands of the user's chains.

    Where a pass over the data costs mostly overhead, more chains are nearly free. Each of the
    user's chains is then several strands end to end. Strands that disagree show as autocorrelation,
    and so in the effective sample size.
    """

    def __init__(self, run: Run, sampler: Sampler) -> None:
        self._run, self._sampler, self.thinning = run, sampler, 1
        count, posterior = len(sampler.chains.b), run.posterior
        self.length = -(-run.draws * run.chains // count)
        sizes = (posterior.size,), (len(posterior.priors.hypers.free),), (), ()
        self._arrays = [np.empty((count, self.length, *size)) for size in sizes]

    def fill(self, bar: tqdm, start: int = 0) -> None:
        """Sample, and keep the states from position `start` on."""
        sampler = self._sampler
        for draw in range(start, self.length):
            for _ in range(self.thinning):
                acceptance = sampler.sweep()
                bar.update()
            state = sampler.chains.b, sampler.chains.t, sampler.chains.density, acceptance
            for array, value in zip(self._arrays, state, strict=True):
                array[:, draw] = value

    def double(self, bar: tqdm) -> None:
        """Keep every other state, and sample as long again."""
        kept, self.thinning = self.length // 2, 2 * self.thinning
        for array in self._arrays:
            array[:, :kept] = array[:, 1 + self.length % 2 :: 2]
        bar.set_description_str("Sampling longer", refresh=False)
        bar.reset((self.length - kept) * self.thinning)
        self.fill(bar, kept)

    def _by_chain(self, array: Array) -> Array:
        chains, draws = self._run.chains, self._run.draws
        length = len(array) * self.length // chains
        return array.reshape(chains, length, *array.shape[2:])[:, :draws]

    def unknowns(self) -> tuple[Array, Array]:
        """Return the coefficients and the coordinates, one row a draw, chain after chain."""
        count = self._run.chains * self._run.draws
        b, t = (self._by_chain(x).reshape(count, x.shape[2]) for x in self._arrays[:2])
        return b, t

    def stats(self) -> dict[str, Array]:
        """Return the sampler's statistics, under ArviZ's names."""
        density, acceptance = map(self._by_chain, self._arrays[2:])
        return {"lp": density, "acceptance_rate": acceptance}

    def verdict(self) -> Verdict:
        """Judge the draws."""
        return judge(self._run.values(*self.unknowns()), self._run.variables)


def _rows_per_pass(run: Run) -> float:
    """Return the cost of one pass for the user's chains, less the overhead, in rows."""
    posterior = run.posterior
    system = posterior.system(posterior.parameters)
    entries = len(system.pattern.rows) + system.size * (system.size - system.sparse_size)
    return run.chains * (posterior.nobs * len(posterior.parameters) + entries / _ENTRIES_PER_ROW)


def _first_strands(run: Run) -> int:
    """Return how many strands each chain starts with."""
    if run.posterior.distributed:
        return _STRANDS_ON_DASK
    if run.posterior.searches and run.extensible:
        return int(np.clip(_OVERHEAD_OF_EXPRESSION // _rows_per_pass(run), 1, _MOST_FIRST_STRANDS))
    return 1


def _start_again(run: Run, sampler: Sampler, first: _Record, bar: tqdm) -> _Record:
    """Learn from a run that fell far short, and return an empty record for a stronger one."""
    b, t = first.unknowns()
    sampler.refit(b[:: -(-len(b) // _LEARNING_DRAWS)], t)
    step = -(-len(b) // _JUMP_LEARNING_DRAWS)
    sampler.strengthen(b[::step], t[::step])
    strands = int(np.clip(_STRAND_WORK * _OVERHEAD // _rows_per_pass(run), 1, _MOST_STRANDS))
    if strands > 1 and not sampler.jumping:
        # Each strand starts in the chain that it will be part of, so that a split stays visible.
        starts = np.linspace(0, len(b), run.chains * strands + 1).astype(int)[1:] - 1
        sampler.restart(b[starts], t[starts])
    record = _Record(run, sampler)
    # Each strand is a fraction of a chain. Thinned by their number, it runs as long as a whole one.
    record.thinning = len(sampler.chains.b) // run.chains
    bar.set_description_str("Sampling again", refresh=False)
    bar.reset(_FINAL_SWEEPS + record.length * record.thinning)
    _tune_steps(sampler, bar)
    return record


def sample(run: Run, approximation: Approximation) -> Draws:
    """Draw from the exact posterior.

    A run that is far short of effective draws starts again with more kinds of move. One that is
    still short doubles its length and keeps every other draw, so the result has the size asked for.
    The bound is on work rather than on the clock, so that a seed gives the same draws on a busy
    machine.
    """
    posterior = run.posterior
    strands = _first_strands(run)
    with run.bar("Sampling", sum(_WINDOWS) + _FINAL_SWEEPS + -(-run.draws // strands)) as bar:
        sampler = Sampler(approximation, strands * run.chains, run.rng)
        _warm_up(sampler, bar)
        record, before = _Record(run, sampler), posterior.likelihood.passes
        record.fill(bar)
        verdict = record.verdict()
        if run.extensible and verdict.ess < _NEARLY_ENOUGH and not posterior.distributed:
            record = _start_again(run, sampler, record, bar)
            strands, before = len(sampler.chains.b) // run.chains, posterior.likelihood.passes
            record.fill(bar)
            verdict = record.verdict()
        passes = max(posterior.likelihood.passes - before, run.draws)
        work = passes * (_OVERHEAD + strands * _rows_per_pass(run))
        # Whatever the work, it may double once.
        most = record.thinning * np.clip(_MOST_WORK / work, 2, MOST_GROWTH)
        while run.extensible and not verdict.good and 2 * record.thinning <= most:
            record.double(bar)
            verdict = record.verdict()
    # Jumps give each rival mode its true share of the draws, however small.
    rivals = [] if sampler.jumping else approximation.rivals
    advice = "simplify the model, give it firmer priors, or try method='nuts'"
    return run.finish(
        "mcmc",
        *record.unknowns(),
        approximation._replace(surrogate=sampler.surrogate, rivals=rivals),
        verdict.problems(run.draws, advice),
        stats=record.stats(),
        notes={"thinning": record.thinning},
    )
