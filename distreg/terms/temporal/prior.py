"""The priors of Markov processes at uneven times. Each has a banded precision.

Over a gap d, the state x moves to A(d) x plus noise of covariance V(d):

============== ============= ==================== ==================================================
Process        State         A(d)                 V(d)
============== ============= ==================== ==================================================
ar1            level         rho^d                sd² (1 - rho^2d)
rw             level         1                    sd² d
rw, order 2    level, slope  [[1, d], [0, 1]]     sd² [[d³ / 3, d² / 2], [d² / 2, d]]
============== ============= ==================== ==================================================

These are the Ornstein-Uhlenbeck, Wiener and integrated Wiener processes. So a time without rows
could be added or left out with no change to the others.
"""

# TermPrior documents the methods.
# ruff: noqa: D102

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from distreg.arrays import Array
from distreg.linalg.precision import lower_triangle
from distreg.priors.field import FieldPrior, joined
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import Choice, Constraints, Estimate, namespace
from distreg.terms.temporal.nodes import Nodes


class ProcessPrior(FieldPrior):
    """What the processes share: default sds that yield to the data."""

    def __init__(
        self,
        nodes: Nodes,
        q: int,
        default: ScalesDefault,
        sds: Sequence[str],
        chosen: Mapping[str, Choice],
    ) -> None:
        self._nodes, self._default = nodes, default
        self.shape, self.size = (len(nodes.times), q), len(nodes.times) * q
        self.hypers = default.sds(sds, chosen)

    def spreads(self, hypers: Any) -> Any:
        return hypers[..., :1] * np.ones(self.shape[1])

    def widened(self, estimate: Estimate) -> tuple[float, ScalesDefault]:
        return self._default.widened(self.hypers, estimate)

    def describe(self) -> list[Description]:
        return self._default.noted(super().describe())


def signed_power(rho: Any, power: Any) -> Any:
    """Raise the size of a correlation to a power, and keep its sign (arrays or variables)."""
    return rho if np.all(power == 1) else namespace(rho).sign(rho) * abs(rho) ** power


class AutoregressivePrior(ProcessPrior):
    """A stationary process. On a grid of times, its correlation over one step may be negative.

    The default prior is on the correlation over the typical gap, so that the unit of time does not
    matter. A user's prior is on the one that the summary shows, over one unit.
    """

    def __init__(
        self,
        nodes: Nodes,
        default: ScalesDefault,
        labels: Sequence[str],
        chosen: Mapping[str, Choice],
    ) -> None:
        super().__init__(nodes, 1, default, labels[:1], chosen)
        low, choice = -1.0 if nodes.regular else 0.0, chosen.get(labels[1])
        # The time over which the hyperparameter is the correlation.
        self._lag = nodes.step if choice is None else 1.0
        start = 0.5 ** (self._lag / nodes.step)
        rho = Hyper(labels[1], default.priors[1], start, 1 - low, low, (low, 1.0))
        self.hypers = [*self.hypers, rho.chosen(choice)]
        self.pairs = np.array([nodes.later, nodes.later - 1])
        self._odd = 1.0 * nodes.regular * (np.round(nodes.gaps / nodes.step) % 2)
        # Each node's gap before and after it. The place past the last gap stands for none.
        self._before, self._after = np.full((2, self.size), len(nodes.later))
        self._before[nodes.later] = self._after[nodes.later - 1] = np.arange(len(nodes.later))

    def precision(self, hypers: Any) -> tuple[Any, Any, Any]:
        xp, sd, rho = namespace(hypers), hypers[:, :1], hypers[:, 1:]
        logs = xp.log(abs(rho)) * (self._nodes.gaps / self._lag)
        kept, fresh = xp.exp(logs) * (1 - 2 * self._odd * (rho < 0)), -xp.expm1(2 * logs)
        odds = joined(kept**2 / fresh, xp.zeros_like(sd))
        diagonal = 1 + odds[:, self._before] + odds[:, self._after]
        log_determinant = -2 * self.size * xp.log(sd[:, 0]) - xp.log(fresh).sum(axis=1)
        return diagonal / sd**2, -kept / fresh / sd**2, log_determinant

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:
        coefficients, scales = super().report(b, hypers)
        return coefficients, scales | {
            self.hypers[1].label: signed_power(hypers[..., 1], 1 / self._lag)
        }

    def derived(self, b: Any, hypers: Any, log_sigma: Any) -> list[Any]:
        return [signed_power(hypers[..., 1], self._nodes.step / self._lag)]

    def describe(self) -> list[Description]:
        sd, rho = super().describe()
        if rho.by_user:
            return [sd, rho._replace(acts_on="correlation over one unit of time")]
        uniform = f"Uniform(lower={self.hypers[1].shift:g}, upper=1)"
        return [sd, rho._replace(prior=uniform, acts_on=f"correlation over {self._lag:.6g}")]


def transition(order: int, gap: Any) -> tuple[Array, Array]:
    """Return a walk's A and V for an sd of 1, (..., order, order). A negative gap goes back."""
    d, size = np.asarray(gap, float)[..., None, None], np.abs(gap)[..., None, None]
    if order == 1:
        return np.ones(d.shape), size
    return np.eye(2) + d * np.eye(2, k=1), size * d ** np.array([[2, 1], [1, 0]]) / [[3, 2], [2, 1]]


class WalkPrior(ProcessPrior):
    """A random walk, of the level or of the slope.

    Its steps say nothing about where it starts. With one sd only, it is *centred*: its states
    average zero, which leaves the level and any line to the linear term. Otherwise each series
    starts from a normal state, whose sds are the further hyperparameters.
    """

    def __init__(
        self,
        nodes: Nodes,
        order: int,
        default: ScalesDefault,
        labels: Sequence[str],
        chosen: Mapping[str, Choice],
    ) -> None:
        super().__init__(nodes, order, default, labels, chosen)
        structure = self._structure(order)
        self._diagonal, (self.pairs, self._entries) = (
            structure.diagonal(),
            lower_triangle(structure),
        )
        self._first = np.zeros((len(labels) - 1, *self.shape))
        for j, first in enumerate(self._first):
            first[nodes.starts[:-1], j] = 1
        if len(labels) == 1:
            self.constraints = self._centring(order)
        # As for a smooth, a rough walk has a false mode at which it is flat.
        self.scans = {0: np.arange(-2.0, order * np.log(self.size), 2)}

    def _structure(self, order: int) -> sparse.csr_array:
        """Return the precision for an sd of 1: the sum of squares of the whitened steps."""
        later, (moves, noise) = self._nodes.later, transition(order, self._nodes.gaps)
        whitener = np.linalg.inv(np.linalg.cholesky(noise))
        blocks = np.stack([-whitener @ moves, whitener], axis=1).reshape(-1, order, order)
        places = np.column_stack([later - 1, later]).ravel(), 2 * np.arange(len(later) + 1)
        steps = sparse.bsr_array((blocks, *places), shape=(len(later) * order, self.size)).tocsr()
        return steps.T @ steps

    def _centring(self, order: int) -> Constraints:
        times = self._nodes.times
        means = np.tile(np.eye(order), len(times))
        shifts = means.copy()
        shifts[1:, ::order] = times - times.mean()
        return Constraints(means / len(times), shifts, order * (len(times) // 2) + np.arange(order))

    def constraint_scales(self, hypers: Any) -> Any:
        powers = self.shape[1] - 0.5 - np.arange(self.shape[1])
        return hypers[..., :1] * (np.ptp(self._nodes.times) / 6) ** powers

    def precision(self, hypers: Any) -> tuple[Any, Any, Any]:
        xp, sd = namespace(hypers), hypers[:, :1]
        diagonal, counts = self._diagonal / sd**2, self._first.sum(axis=(1, 2))
        if len(counts):
            diagonal = diagonal + hypers[:, 1:] ** -2 @ self._first.reshape(len(counts), -1)
        log_determinant = -2 * xp.log(hypers) @ np.append(self.size - counts.sum(), counts)
        return diagonal, self._entries / sd**2, log_determinant
