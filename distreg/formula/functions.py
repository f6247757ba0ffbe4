"""The fixed list of operators and functions that a formula may use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

COMPARISONS: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
LOGIC: dict[str, Callable[..., Any]] = {"&": np.logical_and, "|": np.logical_or}
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    **dict.fromkeys(["%%", "%"], np.mod),
    **dict.fromkeys(["%/%", "//"], np.floor_divide),
    **COMPARISONS,
    **LOGIC,
}


class Function(NamedTuple):
    """A function of each row. `slope` is its derivative, given only if it is one-to-one."""

    apply: Callable[..., Any]
    slope: Callable[..., Any] | None = None
    arguments: tuple[str, ...] = ("x",)


def _expit(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


ELEMENTWISE = {
    "log": Function(np.log, lambda x: 1 / x),
    "log1p": Function(np.log1p, lambda x: 1 / (1 + x)),
    "log2": Function(np.log2, lambda x: 1 / (x * np.log(2))),
    "log10": Function(np.log10, lambda x: 1 / (x * np.log(10))),
    "exp": Function(np.exp, np.exp),
    "expm1": Function(np.expm1, np.exp),
    "sqrt": Function(np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "cbrt": Function(np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2)),
    "square": Function(np.square),
    "logit": Function(lambda x: np.log(x) - np.log1p(-x), lambda x: 1 / (x * (1 - x))),
    "expit": Function(_expit, lambda x: _expit(x) * _expit(-x)),
    "pnorm": Function(ndtr, lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)),
    "negative": Function(np.negative, lambda x: -np.ones_like(x)),
    "logical_not": Function(np.logical_not),
    "abs": Function(np.abs),
    "sign": Function(np.sign),
    "floor": Function(np.floor),
    "ceil": Function(np.ceil),
    "round": Function(np.round),
    "sin": Function(np.sin),
    "cos": Function(np.cos),
    "tan": Function(np.tan),
    "asin": Function(np.arcsin, lambda x: 1 / np.sqrt(1 - x**2)),
    "acos": Function(np.arccos, lambda x: -1 / np.sqrt(1 - x**2)),
    "atan": Function(np.arctan, lambda x: 1 / (1 + x**2)),
    "sinh": Function(np.sinh, np.cosh),
    "cosh": Function(np.cosh),
    "tanh": Function(np.tanh, lambda x: np.cosh(x) ** -2),
    "asinh": Function(np.arcsinh, lambda x: 1 / np.hypot(1, x)),
    "atanh": Function(np.arctanh, lambda x: 1 / (1 - x**2)),
    "pmin": Function(np.minimum, arguments=("x", "y")),
    "pmax": Function(np.maximum, arguments=("x", "y")),
    "clip": Function(np.clip, arguments=("x", "min", "max")),
    "ifelse": Function(np.where, arguments=("test", "yes", "no")),
}

# The inverse of each function that a response may be transformed by. All of them rise. A value
# below the range of sqrt is taken for its lower end, so that the order of quantiles holds.
INVERSES: dict[str, Callable[[Any], Any]] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda z: np.exp(np.log(10) * z),
    "asinh": np.sinh,
    "sqrt": lambda z: np.maximum(z, 0.0) ** 2,
    "cbrt": lambda z: z**3,
    "logit": _expit,
    "atanh": np.tanh,
    "asin": lambda z: np.sin(np.clip(z, -np.pi / 2, np.pi / 2)),
}
# Those whose inverse grows exponentially.
LOGARITHMS = ("log", "log1p", "log2", "log10", "asinh")

STATISTICS = ("mean", "median", "sd", "min", "max")
MATRICES = ("poly", "bs", "ns")

# Functions of one variable that learn from the data, with their options in positional order.
LEARNT: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*STATISTICS, "center"], ()),
    "scale": ("center", "scale"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree"),
    "ns": ("df", "knots"),
    "C": ("ref", "levels"),
}

# Predictors that are not known exactly: measured with error, or missing.
UNCERTAIN = ("me", "mi")
# The parameters of such a predictor's own model, as in ``mu(x) ~ z``.
OWN_PARAMETERS = ("mu", "sigma")

SPELLINGS = {
    **{f"arc{name[1:]}": name for name in ("asin", "acos", "atan", "asinh", "atanh")},
    **dict.fromkeys(["factor", "as.factor", "relevel"], "C"),
    "absolute": "abs",
    "ceiling": "ceil",
    "centre": "center",
    "standardize": "scale",
    "qlogis": "logit",
    "plogis": "expit",
    "inv_logit": "expit",
    "Phi": "pnorm",
    "minimum": "pmin",
    "maximum": "pmax",
    "where": "ifelse",
}

# What may follow the response's bar: each argument, and the field of ResponseSpec that it fills.
RESPONSE_TERMS = {
    "trials": {"x": "trials"},
    "weights": {"x": "weights", "type": "weight_type"},
    "cens": {"x": "censoring", "y2": "upper"},
    "dec": {"x": "decision"},
    "trunc": {"lb": "lower_bound", "ub": "upper_bound"},
    "se": {"x": "errors", "sigma": "residual"},
}
WEIGHT_TYPES = ("frequency", "precision", "sampling")
