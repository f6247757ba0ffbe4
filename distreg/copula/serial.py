"""Correlations that a small state carries along a series: ARMA, and one correlation for all."""

# Correlation and Whitening document the methods.
# ruff: noqa: D102

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Mask
from distreg.copula import kalman
from distreg.copula.contract import (
    Arrangement,
    Correlation,
    Score,
    Whitening,
    chain_rule,
    correlation_link,
    namespace,
    through,
)
from distreg.errors import DataError
from distreg.families import Link

# Each doubling sums twice as many terms of the stationary covariance, so this many reach a root
# within 1e-11 of the unit circle. They stop once the next terms are below rounding.
_MOST_DOUBLINGS, _NEGLIGIBLE = 40, 1e-8
# The filter's covariances are held for this many numbers at a time.
_BATCH_ELEMENTS = 2**22
# A gap counts as a whole number of steps within this. February is 0.08 short of a mean month.
OFF_GRID = 0.1


class StateSpace(NamedTuple):
    """The T over each gap, S and h of `kalman`, with the chains first."""

    moves: Array
    stationary: Array
    noise: Array


class Serial(Correlation):
    """A correlation with a `StateSpace` form."""

    @abstractmethod
    def state_space(self, u: Array, gaps: Array) -> StateSpace:
        """Return the form for some distinct gaps."""

    def at(self, points: Arrangement) -> Whitening:
        return _Filter(self, points.gaps)


class _Filter(Whitening):
    """Runs `kalman` over points with these gaps."""

    def __init__(self, correlation: Serial, gaps: Array) -> None:
        self._correlation, within = correlation, np.isfinite(gaps)
        self._gaps, places = np.unique(gaps[within], return_inverse=True)
        self._gap, self._all = np.full(len(gaps), -1), np.ones(len(gaps), bool)
        self._gap[within] = places

    def _form(self, u: Array) -> StateSpace:
        form = self._correlation.state_space(u, self._gaps)
        return StateSpace(*map(np.ascontiguousarray, form))

    def _forward(
        self, u: Array, x: Array, seen: Mask, colouring: bool = False
    ) -> Iterator[tuple[StateSpace, Array, Array, Array, Array]]:
        """Yield the form, P, s, and the results of `filter_columns`, for a few chains at a time."""
        step = max(_BATCH_ELEMENTS // (len(seen) * (1 + self._correlation.size) ** 2), 1)
        for start in range(0, len(u), step):
            form, own = self._form(u[start : start + step]), x[start : start + step]
            p = kalman.covariances(*form, self._gap, seen)
            sd = np.sqrt(p[:, :, 0, 0] + form.noise[:, None])
            arguments = form.moves, p, sd, self._gap, seen, np.ascontiguousarray(own), colouring
            result, states = kalman.filter_columns(*arguments)
            yield form, p, sd, result, states

    def _smoothed(self, u: Array, z: Array, seen: Mask) -> list[Array]:
        """Return e, s and h, and then the results of `kalman.smooth`."""
        found = []
        for form, p, sd, e, states in self._forward(u, z[:, :, None], seen):
            e = e.reshape(sd.shape)
            back = kalman.smooth(form.moves, form.stationary, p, sd, self._gap, seen, e, states)
            found.append((e, sd, form.noise, *back))
        return _joined(found)

    def whiten(self, u: Array, x: Array) -> tuple[Array, Array]:
        e, sd = _joined([(e, sd) for _, _, sd, e, _ in self._forward(u, x, self._all)])
        return e, sd

    def colour(self, u: Array, innovations: Array) -> Array:
        batches = self._forward(u, innovations[:, :, None], self._all, colouring=True)
        return np.concatenate([z[:, :, 0] for *_, z, _ in batches])

    def score(self, u: Array, z: Array, in_u: bool) -> Score:
        e, sd, _, solved, diagonal, *slopes = self._smoothed(u, z, self._all)
        if not in_u:
            return Score(e, sd, solved, None)
        in_noise = (np.vecdot(solved, solved) - diagonal.sum(axis=1)) / 2
        return Score(e, sd, solved, chain_rule(self._form, u, [*slopes, in_noise]))

    def conditional(self, u: Array, z: Array, seen: Mask) -> tuple[Array, Array]:
        _, _, noise, first, second, *_ = self._smoothed(u, np.where(seen, z, 0.0), seen)
        with np.errstate(all="ignore"):
            mean = np.where(seen, z - first / second, first)
            return mean, np.sqrt(np.where(seen, 1 / second, second + noise[:, None]).clip(min=0))


def _joined(batches: Sequence[Sequence[Array]]) -> list[Array]:
    if len(batches) == 1:
        return list(batches[0])
    return [np.concatenate(each) for each in zip(*batches, strict=True)]


@dataclass(frozen=True)
class Decay(Serial):
    """An AR(1) at any times: the correlation over a gap of k steps is rho^k.

    Attributes
    ----------
    step : float
        The typical gap, in the units of time.
    signed : bool
        Whether rho may be negative, which has a meaning only for times on a grid.
    """

    step: float
    signed: bool

    @property
    def labels(self) -> tuple[str, ...]:
        """The correlation over one unit of time and, if that is another, over one step."""
        return ("ar[1]",) if np.isclose(self.step, 1) else ("ar[1]", f"ar[1][{self.step:.6g}]")

    @property
    def size(self) -> int:
        return 1

    @property
    def _over_a_step(self) -> Link:
        return correlation_link(-float(self.signed))

    @property
    def links(self) -> Sequence[Link]:
        return [correlation_link(-float(self.signed), 1 / self.step)]

    def reported(self, u: Any) -> Any:
        links = [*self.links, self._over_a_step][: len(self.labels)]
        return namespace(u).concatenate([through(link, u) for link in links], axis=-1)

    def state_space(self, u: Array, gaps: Array) -> StateSpace:
        rho, steps = self._over_a_step.inverse(u), gaps / self.step
        moves = np.abs(rho) ** steps
        if self.signed:  # The cosine is the sign on the grid, and fills in between.
            moves *= np.where(rho < 0, np.cos(np.pi * steps), 1.0)
        return StateSpace(moves[:, :, None, None], np.ones((len(u), 1, 1)), np.zeros(len(u)))


@dataclass(frozen=True)
class Exchangeable(Serial):
    """One correlation between any two rows of a group: a state that never moves, and noise.

    Attributes
    ----------
    largest : int
        The most rows in a group. Among so many, a correlation is above -1 / (largest - 1).
    """

    largest: int

    @property
    def labels(self) -> tuple[str, ...]:
        return ("cosy",)

    @property
    def links(self) -> Sequence[Link]:
        return [correlation_link(-1 / (self.largest - 1))]

    def reported(self, u: Any) -> Any:
        return through(self.links[0], u)

    def state_space(self, u: Array, gaps: Array) -> StateSpace:
        rho = self.reported(u)
        return StateSpace(np.ones((len(u), len(gaps), 1, 1)), rho[:, :, None], 1 - rho[:, 0])

    def at(self, points: Arrangement) -> Whitening:
        """In larger groups than the fit had, a negative correlation shrinks to what can be."""
        most = int(np.diff(points.starts).max(initial=0))
        own = self if most <= self.largest else _AmongMore(self.largest, most)
        return _Filter(own, np.where(np.isfinite(points.gaps), 1.0, np.inf))


@dataclass(frozen=True)
class _AmongMore(Exchangeable):
    rows: int

    def reported(self, u: Any) -> Any:
        return np.maximum(super().reported(u), -1 / self.rows)


def _from_partials(partials: list[Any]) -> list[Any]:
    """Return the coefficients of the autoregression with these partial autocorrelations.

    This is the Durbin-Levinson recursion. The result is always stationary (Barndorff-Nielsen and
    Schou 1973).
    """
    phi: list[Any] = []
    for partial in partials:
        phi = [*(x - partial * y for x, y in zip(phi, phi[::-1], strict=True)), partial]
    return phi


@dataclass(frozen=True)
class Arma(Serial):
    """z[t] = ar[1] z[t - 1] + ... + w[t] + ma[1] w[t - 1] + ..., scaled to a variance of 1.

    It is stationary and invertible. The state is Harvey's (1989), of max(p, q + 1) entries.

    Attributes
    ----------
    p, q : int
    step : float
        The length of one step, in the units of time.
    """

    p: int
    q: int
    step: float

    @property
    def labels(self) -> tuple[str, ...]:
        orders = ("ar", self.p), ("ma", self.q)
        return tuple(f"{name}[{lag + 1}]" for name, order in orders for lag in range(order))

    @property
    def links(self) -> Sequence[Link]:
        return [correlation_link()] * self.size if max(self.p, self.q) == 1 else ()

    @property
    def facts(self) -> str:
        return "" if np.isclose(self.step, 1) else f"one step is {self.step:.6g}"

    def reported(self, u: Any) -> Any:
        xp = namespace(u)
        partials = xp.tanh(u)
        ar = _from_partials([partials[..., j] for j in range(self.p)])
        ma = _from_partials([-partials[..., j] for j in range(self.p, self.size)])
        return xp.stack([*ar, *(-x for x in ma)], axis=-1)

    def at(self, points: Arrangement) -> Whitening:
        steps = points.gaps / self.step
        whole, within = np.round(steps), np.isfinite(steps)
        off = (np.abs(steps[within] - whole[within]) > OFF_GRID) | (whole[within] == 0)
        if off.any():
            raise DataError(
                f"Two times of a series are {points.gaps[within][off][0]:.6g} apart, but this "
                f"model moves in whole steps of {self.step:.6g}. Only ar() with p=1 takes any "
                "times."
            )
        return _Filter(self, whole)

    def state_space(self, u: Array, gaps: Array) -> StateSpace:
        coefficients, size = self.reported(u), max(self.p, self.q + 1)
        move, shock = np.tile(np.eye(size, k=1), (len(u), 1, 1)), np.zeros((len(u), size, 1))
        move[:, : self.p, 0] = coefficients[:, : self.p]
        shock[:, 0], shock[:, 1 : self.q + 1, 0] = 1.0, coefficients[:, self.p :]
        # S is the sum over k of T^k ww' T'^k, for a shock w.
        stationary, power = shock * shock.mT, move
        for _ in range(_MOST_DOUBLINGS):
            stationary, power = stationary + power @ stationary @ power.mT, power @ power
            if np.abs(power).max() < _NEGLIGIBLE:
                break
        moves = np.empty((len(u), len(gaps), size, size))
        for place, gap in enumerate(gaps):
            moves[:, place] = np.linalg.matrix_power(move, int(gap))
        return StateSpace(moves, stationary / stationary[:, :1, :1], np.zeros(len(u)))
