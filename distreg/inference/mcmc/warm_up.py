"""Tune a sampler, in windows of sweeps.

After each window the surrogate and the proposals are fitted to its draws, as Stan refits its
metric. Then the step lengths alone are tuned to the last fit.

Most posteriors are *easy*: the joint move alone serves, in a few steps, and the chains soon forget
where they were. They get a brief warm-up, in which many strands soon gather the draws for a refit.
Any other gets the full one.
"""

import numpy as np
from tqdm import tqdm

from distreg.inference.approximation.nested import Approximation
from distreg.inference.mcmc.sampler import Sampler
from distreg.inference.mcmc.teams import Path, advance
from distreg.inference.mcmc.termwise import terms_to_step_alone
from distreg.inference.mcmc.work import Work, rows_per_pass
from distreg.inference.run import Run

# The chains start near the posterior, so a third of Stan's length serves.
_WINDOWS, FINAL_SWEEPS = (40, 80, 130), 40
# A brief warm-up's windows gather so many states, in no fewer sweeps than the second numbers.
_BRIEF_STATES, _FEWEST_SWEEPS = (160, 400, 80), (12, 24, 12)
# It gives way to a full one if any of so many unknowns has this autocorrelation at this lag. A
# default run would then have some 200 effective draws of it.
_MOST_WATCHED, _MOST_AUTOCORRELATION, _LAG = 500, 0.45, 8
# The tuning rate is one of these over sqrt(delay + sweeps so far): it starts below 1, and decays.
_WINDOW_RATE, _FINAL_RATE, _RATE_DELAY = 1.5, 1.0, 4
# How many draws a surrogate is averaged over, at a pass each.
LEARNING_DRAWS = 128
# Many rows make the curvature nearly the same at all draws, and costly. So there are fewer draws,
# down to the second number, where differencing them all would evaluate more rows than the first.
_MOST_LEARNING_ROWS, _FEWEST_LEARNING_DRAWS = 2_000_000, 32
# On Dask every pass waits for the scheduler, so strands are nearly free.
_STRANDS_ON_DASK = 4
# An nl() adds dozens of calls on small arrays to each pass, so on few rows it has strands even in a
# full warm-up. Each must warm up, which limits their number.
_OVERHEAD_OF_EXPRESSION, _MOST_STRANDS_OF_EXPRESSION = 10_000, 4


def _rates(first: float, sweeps: int) -> list[float]:
    return list(first / np.sqrt(_RATE_DELAY + np.arange(sweeps)))


def tune_steps(run: Run, sampler: Sampler, bar: tqdm, sweeps: int = FINAL_SWEEPS) -> None:
    """Tune the step lengths alone."""
    advance(run, sampler, _rates(_FINAL_RATE, sweeps), sweeps, bar)


def _window(run: Run, sampler: Sampler, sweeps: int, bar: tqdm, may_add_moves: bool) -> Path:
    path = advance(run, sampler, _rates(_WINDOW_RATE, sweeps), 1, bar)
    rows = run.posterior.nobs * (1 + 2 * len(run.posterior.parameters))
    wanted = np.clip(_MOST_LEARNING_ROWS // rows, _FEWEST_LEARNING_DRAWS, LEARNING_DRAWS)
    # Counted from the end, where the chains have forgotten most of their starts.
    some = slice(None, None, -max(sweeps * len(path.b) // wanted, 1))
    b, t = (np.concatenate(x[:, some]) for x in (path.b, path.t))
    sampler.refit(b, t, np.concatenate(path.t))
    if may_add_moves:
        if sampler.needs_jumps:
            sampler.add_robust_moves(b, t)
        sampler.add_blocks_if_needed()
    return path


def _forgets(path: Path) -> bool:
    """Say whether every unknown soon forgets its value, as it does not along a ridge or a tail."""
    for x in path.t, path.b[:, :, :: -(-path.b.shape[2] // _MOST_WATCHED)]:
        jumps = np.square(x[:, _LAG:] - x[:, :-_LAG]).mean(axis=(0, 1))
        # The mean squared jump is twice the variance, times one less the autocorrelation.
        if not (jumps >= 2 * x.var(axis=(0, 1)) * (1 - _MOST_AUTOCORRELATION)).all():
            return False
    return True


def _brief(run: Run, approximation: Approximation, bar: tqdm) -> Sampler | None:
    """Return a sampler that is ready, or None as soon as the posterior shows itself not easy."""
    sampler = Sampler(approximation, run.chains, run.rng)
    if not sampler.easy:
        return None
    sampler.step_scales_by_term(terms_to_step_alone(run.posterior, run.chains))
    work = Work.of(run.posterior).with_small_steps(sampler.small_steps)
    if (strands := work.strands(run.chains, run.draws, sum(_FEWEST_SWEEPS))) > 1:
        sampler.start_afresh(approximation, strands * run.chains)
    states = np.array(_BRIEF_STATES) // max(strands * run.chains, 4)
    first, second, final = np.maximum(states, _FEWEST_SWEEPS).tolist()
    bar.reset(first + second + final + -(-run.draws // strands))
    for sweeps in first, second:
        path = _window(run, sampler, sweeps, bar, may_add_moves=False)
        if not sampler.easy:
            return None
        sampler.try_transitions()
    if not _forgets(path):
        return None
    tune_steps(run, sampler, bar, final)
    sampler.try_transitions()
    return sampler if sampler.easy else None


def _full(run: Run, approximation: Approximation, bar: tqdm) -> Sampler:
    strands = _STRANDS_ON_DASK if run.posterior.distributed else 1
    if run.posterior.searches and run.extensible and not run.posterior.distributed:
        affordable = _OVERHEAD_OF_EXPRESSION // (run.chains * rows_per_pass(run.posterior))
        strands = int(np.clip(affordable, 1, _MOST_STRANDS_OF_EXPRESSION))
    bar.reset(sum(_WINDOWS) + FINAL_SWEEPS + -(-run.draws // strands))
    sampler = Sampler(approximation, strands * run.chains, run.rng)
    for sweeps in _WINDOWS:
        _window(run, sampler, sweeps, bar, may_add_moves=True)
    tune_steps(run, sampler, bar)
    return sampler


def warm_up(run: Run, approximation: Approximation, bar: tqdm) -> Sampler:
    """Return a sampler whose draws can be kept. The `bar` is left with the sweeps for those."""
    brief = None if run.posterior.distributed else _brief(run, approximation, bar)
    return brief or _full(run, approximation, bar)
