"""Links between a parameter and its linear predictor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from distreg.arrays import Array
from distreg.families.numerics.stable import log_cloglog, log_ndtr, note
from distreg.families.response import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Link:
    """A one-to-one map from a parameter to its linear predictor.

    Attributes
    ----------
    name : str
    range : tuple of float
        The values that `inverse` can give.
    expression : callable
        `inverse` in PyTensor.
    """

    name: str
    range: tuple[float, float]
    _apply: Callable[[Any, Any], Any]
    _inverse: Callable[[Any], Any]
    expression: Callable[[Tensor], Tensor]

    @np.errstate(all="ignore")
    def apply(self, x: Any) -> Array:
        """Map a parameter to the link scale."""
        return self._apply(np.asarray(x, float), np)

    @np.errstate(all="ignore")
    def inverse(self, eta: Any) -> Array:
        """Map a linear predictor to the parameter's natural scale."""
        return self._inverse(np.asarray(eta, float))

    def predictor(self, x: Tensor) -> Tensor:
        """Return `apply` of a PyTensor variable."""
        return self._apply(x, pt)

    def __repr__(self) -> str:
        return f"Link({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Link:
    return LINKS[name]


def _exp(log: Tensor) -> Tensor:
    return note(pt.exp(log), log=log, interior=True)


def _probability(log_p: Tensor, log_q: Tensor) -> Tensor:
    return note(_exp(log_p), complement=_exp(log_q))


def _logit(p: Any, xp: Any) -> Any:
    return xp.log(p) - xp.log1p(-p)


def _logistic(eta: Tensor) -> Tensor:
    p, q = (note(pt.sigmoid(x), log=-pt.softplus(-x), interior=True) for x in (eta, -eta))
    return note(p, complement=q, logit=eta)


def _log_cauchy(eta: Tensor) -> Tensor:
    return pt.log(pt.arctan2(1.0, -eta) / math.pi)


def _one_to_two(eta: Tensor) -> Tensor:
    return 1 + pt.sigmoid(eta)


def _log_above(least: int) -> Link:
    """Make the link log(x - least)."""
    return Link(
        f"logm{least}",
        (float(least), math.inf),
        lambda x, xp: xp.log(x - least),
        lambda eta: least + np.exp(eta),
        lambda eta: least + pt.exp(eta),
    )


_REAL, _POSITIVE, _UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)

LINKS = {
    link.name: link
    for link in (
        Link("identity", _REAL, lambda x, xp: 1.0 * x, np.positive, lambda eta: eta),
        Link("log", _POSITIVE, lambda x, xp: xp.log(x), np.exp, _exp),
        _log_above(1),
        _log_above(2),
        # Of three or more probabilities, each against one of them.
        Link("log_ratio", _POSITIVE, lambda x, xp: xp.log(x), np.exp, _exp),
        Link(
            "softplus",
            _POSITIVE,
            lambda x, xp: x + xp.log(-xp.expm1(-x)),
            lambda eta: np.logaddexp(0.0, eta),
            pt.softplus,
        ),
        Link("sqrt", _POSITIVE, lambda x, xp: xp.sqrt(x), np.square, pt.sqr),
        Link("inverse", _REAL, lambda x, xp: 1 / x, np.reciprocal, lambda eta: 1 / eta),
        Link("logit", _UNIT, _logit, special.expit, _logistic),
        Link(
            "probit",
            _UNIT,
            lambda p, xp: special.ndtri(p) if xp is np else -math.sqrt(2) * pt.erfcinv(2 * p),
            special.ndtr,
            lambda eta: _probability(log_ndtr(eta), log_ndtr(-eta)),
        ),
        Link(
            "cloglog",
            _UNIT,
            lambda p, xp: xp.log(-xp.log1p(-p)),
            lambda eta: -np.expm1(-np.exp(eta)),
            lambda eta: _probability(log_cloglog(eta), -pt.exp(eta)),
        ),
        Link(
            "loglog",
            _UNIT,
            lambda p, xp: -xp.log(-xp.log(p)),
            lambda eta: np.exp(-np.exp(-eta)),
            lambda eta: _probability(-pt.exp(-eta), log_cloglog(-eta)),
        ),
        Link(
            "cauchit",
            _UNIT,
            lambda p, xp: xp.tan(np.pi * (p - 0.5)),
            lambda eta: np.arctan2(1.0, -eta) / np.pi,
            lambda eta: _probability(_log_cauchy(eta), _log_cauchy(-eta)),
        ),
        Link(
            "tan_half",
            (-math.pi, math.pi),
            lambda x, xp: xp.tan(x / 2),
            lambda eta: 2 * np.arctan(eta),
            lambda eta: 2 * pt.arctan(eta),
        ),
        Link(
            "logit_1_2",
            (1.0, 2.0),
            lambda x, xp: _logit(x - 1, xp),
            lambda eta: 1 + special.expit(eta),
            _one_to_two,
        ),
    )
}


def domain(usual: str) -> tuple[float, float]:
    """Return the range of a parameter with this usual link. An angle may wind on for ever."""
    return _REAL if usual == "tan_half" else LINKS[usual].range


# A positive parameter within exp(-230) and exp(230) can be cubed without overflow.
_LOG_HUGE = 230.0


def safe_predictors(link: Link, usual: str) -> tuple[float, float] | None:
    """Return the linear predictors that keep a parameter in its range; None if all do.

    They stop just short of the range's ends, where densities are undefined, and of overflow.
    """
    lower, upper = domain(usual)
    if lower <= link.range[0] and link.range[1] <= upper:
        return (-_LOG_HUGE, _LOG_HUGE) if link.name == "log" else None
    inside = (
        np.exp([-_LOG_HUGE, _LOG_HUGE]) + lower * (1 + 1e-12)
        if upper == math.inf
        else (lower + 1e-12, upper - 1e-12)
    )
    first, last = np.sort(link.apply(inside))
    return (-_LOG_HUGE if link.name == "log" else first), last


def alternatives(usual: str) -> list[str]:
    """Return the links that suit a parameter with this usual link."""
    span = LINKS[usual].range
    if span in (_REAL, _POSITIVE):
        names = [name for name, link in LINKS.items() if link.range in (_REAL, _POSITIVE)]
        return [name for name in names if name != "log_ratio"]
    same = [name for name, link in LINKS.items() if link.range == span]
    return [*same, "identity", *(["log"] if span == _UNIT else [])]
