"""What a sweep costs, and so how the chains are best batched.

Work is counted in *rows*: the time of one linear predictor of one row in a pass over the data,
which is some 10 ns. It is never read from the clock, so that a seed gives the same draws on a busy
machine.

On small data a sweep is mostly Python's overhead, and more chains side by side are nearly free.
Each of the user's chains is then several *strands*, which are stored end to end. On large data a
batch saves nothing, and the chains are split into *teams* that can run on different cores.
"""

from typing import NamedTuple

import numpy as np

from distreg.model.posterior import Posterior

# What a pass or a factorisation costs however small it is; and more for the prior of each term.
OVERHEAD, _OVERHEAD_PER_TERM = 4000, 400
# A factorisation costs this much for each chain, for each dense entry and for each sparse one.
_FACTOR_OVERHEAD, _DENSE_ENTRY, _SPARSE_ENTRY = 300, 0.4, 1.0
# More strands than this are too short to be judged.
_MOST_STRANDS, _SHORTEST_STRAND = 12, 25
# Sweeps of this much work, at some five batches each, take about a fifth of a second.
_SLIGHT = 6e6
# A team does at least this many times the overhead, which bounds what teams lose on one core.
_TEAM_WORK = 4
# A run of less work than this, some two seconds, is over before another process has started.
_WORTH_TEAMS = 5e7
# To send one entry of the columns takes about this. A sweep is several passes, and so repays it.
_SENDING = 8
# So many entries of a matrix cost as much as one row, in a solve.
_ENTRIES_PER_ROW = 10


def rows_per_pass(posterior: Posterior) -> float:
    """Return the cost of one chain's pass and the solve that goes with it."""
    system = posterior.system(posterior.parameters)
    entries = len(system.pattern.rows) + system.size * (system.size - system.sparse_size)
    return posterior.nobs * len(posterior.parameters) + entries / _ENTRIES_PER_ROW


class Work(NamedTuple):
    """The cost of a pass and of a factorisation for one chain, the overhead of a batch, and more.

    `sending` is the least work that repays sending the model to another process.
    """

    rows: float
    factorisation: float
    overhead: float
    sending: float

    @classmethod
    def of(cls, posterior: Posterior) -> "Work":
        """Estimate them from the sizes of a model."""
        system = posterior.system(posterior.parameters)
        dense = system.size * (system.size - system.sparse_size)
        # Without hyperparameters, all chains share one factor and only solve with it.
        per_entry = _DENSE_ENTRY if posterior.priors.hypers.free.size else 1 / _ENTRIES_PER_ROW
        return cls(
            posterior.nobs * len(posterior.parameters) * posterior.effort,
            _FACTOR_OVERHEAD + per_entry * dense + _SPARSE_ENTRY * len(system.pattern.rows),
            OVERHEAD + _OVERHEAD_PER_TERM * len(posterior.parts),
            _SENDING * posterior.nobs * (system.size - system.sparse_size) / len(system.parameters),
        )

    @property
    def per_chain(self) -> float:
        """That of a pass and a factorisation."""
        return self.rows + self.factorisation

    def batch(self, chains: int) -> float:
        """Return that of a pass and a factorisation for so many chains side by side."""
        return 2 * self.overhead + chains * self.per_chain

    def strands(self, chains: int, draws: int, warm_up: int) -> int:
        """Return the number of strands for each chain at which a run takes least time."""
        options = np.arange(1, np.clip(draws // _SHORTEST_STRAND, 1, _MOST_STRANDS) + 1)
        costs = [(warm_up + draws / strands) * self.batch(strands * chains) for strands in options]
        return int(options[np.argmin(costs)])

    def is_slight(self, chains: int, sweeps: int) -> bool:
        """Say whether so many sweeps take less time than it takes to set up a small model."""
        return sweeps * self.batch(chains) < _SLIGHT

    def with_small_steps(self, count: int) -> "Work":
        """Return the work of a sweep with so many more steps that are little but overhead."""
        return self._replace(overhead=self.overhead * (1 + count))

    def teams(self, chains: int, strands: int, sweeps: float) -> int:
        """Return into how many teams of whole chains the strands are split, for so many sweeps."""
        work = chains * strands * self.per_chain
        most = work / (_TEAM_WORK * self.overhead) if sweeps * work > _WORTH_TEAMS else 1
        return max(k for k in range(1, chains + 1) if chains % k == 0 and k <= max(most, 1))
