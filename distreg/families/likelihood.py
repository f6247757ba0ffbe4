"""The log likelihood of each row as a function of the linear predictors.

It is a sum of pieces: the density of an observed row, the probability of a censored row's range,
less that of the range of truncation. Each piece covers only the rows that need it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.families.distribution import Distribution
from distreg.families.links import LINKS, domain
from distreg.families.numerics import numeric
from distreg.families.numerics.stable import LOG_2
from distreg.families.response import INTERVAL, Response, Tensor
from distreg.kernels import Kernel, Special, is_native, substitute, without_checks

# The linear predictors at which a parameter, or its complement, is about exp(-100) or exp(100).
_SATURATED = {
    **dict.fromkeys(["log", "logit", "logit_1_2", "log_ratio"], (-100.0, 100.0)),
    **{"probit": (-14.0, 14.0), "cloglog": (-100.0, 4.6), "loglog": (-4.6, 100.0)},
}
# A log density with a smaller slope than this there has reached its limit.
_LEVEL = 1e-8


class _Piece(NamedTuple):
    """One kind of term, with its rows (None for all) and their data."""

    kind: str
    sign: float
    rows: Any
    data: list[Array]


def _between(d: Distribution, low: Tensor, high: Tensor, *values: Tensor) -> Tensor:
    below = d.logcdf(low, *values)
    left = below < -LOG_2
    whole = pt.switch(left, d.logcdf(high, *values), d.logsf(low, *values))
    part = pt.switch(left, below, d.logsf(high, *values))
    return whole + pt.log1mexp(part - whole)


@functools.cache
def _expression(d: Distribution, links: tuple[str, ...], kind: str) -> tuple[Any, Any, Tensor]:
    """Build one kind of term. Return its data, its linear predictors and itself."""
    count = d.width + kind.endswith("between") + kind.startswith("decided")
    points = [pt.dscalar() for _ in range(count)]
    trials = [pt.dscalar()] * d.needs_trials
    eta = [pt.dscalar(name) for name in d.links]
    values = [LINKS[link].expression(x) for link, x in zip(links, eta, strict=True)]
    function = functools.partial(_between, d) if kind == "between" else getattr(d, kind)
    term = without_checks(function(*points, *values, *trials))
    for value, link, usual in zip(values, links, d.links.values(), strict=True):
        (least, most), (lower, upper) = LINKS[link].range, domain(usual)
        if least < lower or most > upper:
            term = pt.switch((value > lower) & (value < upper), term, -np.inf)
    return [*points, *trials], eta, term


@functools.cache
def _kernel(d: Distribution, links: tuple[str, ...], kind: str, wrt: tuple[int, ...]) -> Kernel:
    data, eta, term = _expression(d, links, kind)
    return numeric.make_kernel(d.name, data, eta, term, [eta[k] for k in wrt])


def _pieces(d: Distribution, response: Response) -> list[_Piece]:
    trials = [response.trials] if d.needs_trials and response.trials is not None else []
    pieces = []

    def add(kind: str, sign: float, where: Any, *points: Array) -> None:
        if where.any():
            rows: Any = None if where.all() else np.flatnonzero(where)
            data = [np.asarray(x if rows is None else x[rows], float) for x in (*points, *trials)]
            # A bound that all rows share need not be evaluated for each.
            data = [x[:1] if kind != "logpdf" and (x == x[0]).all() else x for x in data]
            pieces.append(_Piece(kind, sign, rows, data))

    def add_range(sign: float, where: Any, least: Array, most: Array) -> None:
        low, high = numeric.to_range(d, least, most, numeric.largest(d, trials))
        has_low, has_high = low > -np.inf, high < np.inf
        add("logcdf", sign, where & has_high & ~has_low, high)
        add("logsf", sign, where & has_low & ~has_high, low)
        add("between", sign, where & has_low & has_high, low, high)

    exact = response.observed()
    if response.censoring is not None and response.upper is not None:
        exact = exact | (response.censoring == INTERVAL) & (response.upper == response.y)
    plain = np.True_ if response.decision is None else response.decision == 0
    add("logpdf", 1.0, exact & plain, *np.atleast_2d(response.y.T))
    if not exact.all():
        add_range(1.0, ~exact & plain, *response.extent())
    if response.decision is not None:
        add("decided_logpdf", 1.0, exact & ~plain, response.y, response.decision)
        add("decided_between", 1.0, ~exact & ~plain, *response.extent(), response.decision)
    if response.lower_bound is not None or response.upper_bound is not None:
        add_range(-1.0, np.True_, *response.bounds())
    return pieces


class Scored:
    """A function of each row's linear predictors, which has derivatives in them."""

    def gradient(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return each row's value, and its derivatives in ``eta[k]`` for k in `wrt`."""
        raise NotImplementedError

    def scores(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> list[Array]:
        """Return the derivatives alone, for which a subclass may have a quicker way."""
        return self.gradient(eta, wrt)[1]


class RowKernel(Scored):
    """A family's log likelihood on fixed rows, in NumPy.

    The methods take one array per parameter, on the link scale, of shape (chains, rows) or
    (chains, 1). Results have shape (chains, rows), and no case weights. If a `method` of the
    distribution is named, they give that at each y instead.
    """

    def __init__(
        self, d: Distribution, links: tuple[str, ...], response: Response, method: str = ""
    ) -> None:
        self._distribution, self._links = d, links
        self._n = len(response.y)
        # Only a probability can level off; a density goes on rising or falling.
        bounded = d.support.discrete or d.atoms
        self._saturating = {
            k: _SATURATED[x] for k, x in enumerate(links) if bounded and x in _SATURATED
        }
        self._pieces = [_Piece(method, 1.0, None, [response.y])] if method else _pieces(d, response)
        self._whole = [(piece.rows is None, piece.sign) for piece in self._pieces] == [(True, 1)]
        self._bound: dict[tuple[tuple[int, ...], bool], list[Callable[..., list[Any]]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bound": {}}

    def log_density(self, eta: Sequence[Array]) -> Array:
        """Return each row's log likelihood."""
        return self.gradient(eta, ())[0]

    def gradient(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """Return each row's log likelihood, and its derivatives in ``eta[k]`` for k in `wrt`."""
        wrt = tuple(wrt)
        value, slopes = self._evaluate(eta, wrt)
        if not (far := self._far(eta)):
            return value, slopes
        # A far row's density may level off, as that of all successes does when p nears 1. Further
        # out the arithmetic overflows, which would put a false wall in the likelihood.
        held = [np.clip(x, *self._saturating[k]) if k in far else x for k, x in enumerate(eta)]
        beyond = {k: np.broadcast_to(held[k] != eta[k], value.shape) for k in far}
        _, pulls = self._evaluate(held, tuple(far))
        level = np.all(
            [~beyond[k] | (np.abs(x) < _LEVEL) for k, x in zip(far, pulls, strict=True)], axis=0
        )
        limit, limit_slopes = self._evaluate(held, wrt)
        pairs = zip(limit_slopes, slopes, strict=True)
        return np.where(level, limit, value), [np.where(level, *pair) for pair in pairs]

    def scores(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> list[Array]:  # noqa: D102
        return super().scores(eta, wrt) if self._far(eta) else self._run(eta, tuple(wrt), False)

    def _far(self, eta: Sequence[Array]) -> list[int]:
        """List the predictors in which some row is saturated."""
        return [
            k
            for k, (low, high) in self._saturating.items()
            if eta[k].min(initial=0) < low or eta[k].max(initial=0) > high
        ]

    def _evaluate(self, eta: Sequence[Array], wrt: tuple[int, ...]) -> tuple[Array, list[Array]]:
        value, *slopes = self._run(eta, wrt, True)
        if not self._whole:
            # A range of truncation with no probability makes a row impossible, not certain.
            value[value == np.inf] = -np.inf
        return value, slopes

    def _run(self, eta: Sequence[Array], wrt: tuple[int, ...], with_value: bool) -> list[Array]:
        if (functions := self._bound.get((wrt, with_value))) is None:
            outputs = slice(0 if with_value else 1, None)
            functions = self._bound[wrt, with_value] = [
                _kernel(self._distribution, self._links, x.kind, wrt).only(outputs).bind(*x.data)
                for x in self._pieces
            ]
        shape = (*max(x.shape[:-1] for x in eta), self._n)
        if self._whole:
            return [x if x.shape == shape else np.full(shape, x) for x in functions[0](*eta)]
        return self._add_up(functions, eta, np.zeros((with_value + len(wrt), *shape)))

    @np.errstate(all="ignore")
    def _add_up(self, functions: Any, eta: Sequence[Array], totals: Array) -> list[Array]:
        for (_, sign, rows, _), function in zip(self._pieces, functions, strict=True):
            mine = [x if rows is None or x.shape[-1] == 1 else x.take(rows, axis=-1) for x in eta]
            for total, result in zip(totals, function(*mine), strict=True):
                total[..., slice(None) if rows is None else rows] += sign * result
        return list(totals)


def _with_gradient(kernel: RowKernel, *eta: Array) -> list[Array]:
    value, gradient = kernel.gradient(eta, tuple(range(len(eta))))
    return [value, *gradient]


def _saved_gradient(value: Tensor, *gradient_and_eta: Tensor) -> tuple[Tensor, ...]:
    return gradient_and_eta[: len(gradient_and_eta) // 2]


def log_likelihood(
    d: Distribution, links: tuple[str, ...], eta: Sequence[Tensor], response: Response
) -> Tensor:
    """Return each row's log likelihood as a PyTensor vector."""
    n = len(response.y)
    tensors = [pt.as_tensor(x).astype("float64") for x in eta]
    total = pt.zeros(n, dtype="float64")
    pieces = _pieces(d, response)
    if len(pieces) > 3 or not all(is_native(_expression(d, links, x.kind)[2]) for x in pieces):
        # Where PyTensor lacks a function, or would take long to compile, it calls the kernel.
        kernel = d.shortcut(links, response) or RowKernel(d, links, response)
        function = functools.partial(_with_gradient, kernel)
        whole = Special(function, _saved_gradient, outputs=1 + len(eta))
        return whole(total + tensors[0], *tensors[1:])[0]
    for kind, sign, rows, data in pieces:
        inputs, predictors, term = _expression(d, links, kind)
        mine = [x if rows is None or all(x.type.broadcastable) else x[rows] for x in tensors]
        given = zip([*inputs, *predictors], [*map(pt.constant, data), *mine], strict=True)
        term = sign * substitute(term, dict(given))
        total = total + term if rows is None else total[rows].inc(term)
    return total
