"""Run the sampler: warm up, draw, and go on while the draws are too few."""

import numpy as np
from tqdm import tqdm

from distreg.arrays import Array
from distreg.draws.convergence import MIN_ESS
from distreg.draws.draws import Draws
from distreg.inference.approximation.nested import Approximation
from distreg.inference.mcmc.sampler import Sampler
from distreg.inference.mcmc.teams import Path, advance
from distreg.inference.mcmc.warm_up import FINAL_SWEEPS, LEARNING_DRAWS, tune_steps, warm_up
from distreg.inference.mcmc.work import OVERHEAD, Work, rows_per_pass
from distreg.inference.run import Run
from distreg.inference.verdict import Verdict, judge

# How many draws the jumps are fitted to.
_JUMP_LEARNING_DRAWS = 1000
# A run grows to at most this many times its first length, or to about a minute's work in rows.
MOST_GROWTH, _MOST_WORK = 16, 1.5e9
# A run that starts again has strands until their rows cost this many times the overhead, up to a
# limit for each chain.
_STRAND_WORK, _MOST_STRANDS = 3, 8
# A first run that comes this near to enough effective draws only needs to be longer.
_NEARLY_ENOUGH = MIN_ESS / 2


class _Record:
    """A run of a sampler whose chains are strands of the user's chains.

    Strands that disagree show as autocorrelation, and so in the effective sample size.

    Attributes
    ----------
    thinning : int
    passes : float
        Those that a strand's first run took.
    """

    def __init__(self, run: Run, sampler: Sampler, thinning: int, bar: tqdm) -> None:
        self._run, self._sampler, self.thinning, self._bar = run, sampler, thinning, bar
        self._length = -(-run.draws * run.chains // len(sampler.chains.b))
        path = self._sample(self._length)
        self._arrays, self.passes = path[:-1], path.passes.mean()

    def _sample(self, states: int) -> Path:
        rates = [0.0] * (states * self.thinning)
        self._bar.total = self._bar.n + len(rates)
        return advance(self._run, self._sampler, rates, self.thinning, self._bar)

    def double(self) -> None:
        """Keep every other state, and sample as long again."""
        kept, self.thinning = self._length // 2, 2 * self.thinning
        self._bar.set_description_str("Sampling longer", refresh=False)
        self._bar.reset()
        for array, new in zip(self._arrays, self._sample(self._length - kept), strict=False):
            array[:, :kept] = array[:, 1 + self._length % 2 :: 2]
            array[:, kept:] = new

    def _by_chain(self, array: Array) -> Array:
        chains, draws = self._run.chains, self._run.draws
        length = len(array) * self._length // chains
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


def _first_thinning(run: Run, sampler: Sampler) -> int:
    """Keep every other state if that costs little. Scales take a few sweeps to forget a value."""
    count, posterior = len(sampler.chains.b), run.posterior
    slight = Work.of(posterior).is_slight(count, run.draws * run.chains // count)
    return 2 if slight and run.extensible and len(posterior.priors.scale_places) else 1


def _start_again(run: Run, sampler: Sampler, first: _Record, bar: tqdm) -> _Record:
    """Learn from a run that fell far short, and make a stronger one."""
    b, t = first.unknowns()
    some = slice(None, None, -(-len(b) // LEARNING_DRAWS))
    sampler.refit(b[some], t[some], t)
    step = -(-len(b) // _JUMP_LEARNING_DRAWS)
    sampler.strengthen(b[::step], t[::step])
    affordable = _STRAND_WORK * OVERHEAD // (run.chains * rows_per_pass(run.posterior))
    strands = 1 if sampler.jumping else int(np.clip(affordable, 1, _MOST_STRANDS))
    # Each strand starts in the chain that it will be part of, so that a split stays visible.
    starts = np.linspace(0, len(b), run.chains * strands + 1).astype(int)[1:] - 1
    sampler.restart(b[starts], t[starts])
    bar.set_description_str("Sampling again", refresh=False)
    bar.reset(FINAL_SWEEPS + run.draws)
    tune_steps(run, sampler, bar)
    # Each strand is a fraction of a chain. Thinned by their number, it runs as long as a whole one.
    return _Record(run, sampler, strands, bar)


def _lengthen(run: Run, sampler: Sampler, record: _Record, verdict: Verdict) -> Verdict:
    """Double a run until it is good or may grow no more, and return the last verdict."""
    rows = len(sampler.chains.b) * rows_per_pass(run.posterior)
    work = max(record.passes, run.draws) * (OVERHEAD + rows)
    # Whatever the work, it may double once.
    most = record.thinning * np.clip(_MOST_WORK / work, 2, MOST_GROWTH)
    while run.extensible and not verdict.good and 2 * record.thinning <= most:
        record.double()
        verdict = record.verdict()
        sampler.give_up_short_cuts()
    return verdict


def sample(run: Run, approximation: Approximation) -> Draws:
    """Draw from the exact posterior.

    A run that is far short of effective draws starts again with more kinds of move. One that is
    still short doubles its length and keeps every other draw, so the result has the size asked for.
    If the full growth does not help, it too starts again, unless it already has. The bound is on
    work rather than on the clock, so that a seed gives the same draws on a busy machine.
    """
    with run.bar("Sampling", run.draws) as bar:
        sampler = warm_up(run, approximation, bar)
        record = _Record(run, sampler, _first_thinning(run, sampler), bar)
        verdict = record.verdict()
        may_start_again = run.extensible and not run.posterior.distributed
        if may_start_again and verdict.ess < _NEARLY_ENOUGH:
            sampler.give_up_short_cuts()
            if len(sampler.chains.b) > run.chains:
                # Strands are cheap beside a new start, and one of them may only have been unlucky.
                record.double()
                verdict = record.verdict()
            if verdict.ess < _NEARLY_ENOUGH:
                record = _start_again(run, sampler, record, bar)
                verdict, may_start_again = record.verdict(), False
        verdict = _lengthen(run, sampler, record, verdict)
        if may_start_again and record.thinning >= MOST_GROWTH and not verdict.good:
            # The first run looked better than it was: only a longer one found a tail or a corner.
            record = _start_again(run, sampler, record, bar)
            verdict = _lengthen(run, sampler, record, record.verdict())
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
