"""A `Wiring` as PyTensor expressions, for the kernels and for the PyMC model."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp

from distreg.design.known_errors import STANDARD_ERRORS
from distreg.design.nonlinear import evaluate
from distreg.design.wiring import Inputs, Wiring
from distreg.families.response import Tensor
from distreg.formula.functions import ELEMENTWISE


def _truth(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *args: function(*args).astype("float64")


_UNLIKE_NUMPY: dict[str, Callable[..., Tensor]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    **dict.fromkeys(["%%", "%"], lambda x, y: x - y * pt.floor(x / y)),
    **dict.fromkeys(["%/%", "//"], lambda x, y: pt.floor(x / y)),
    "==": _truth(pt.eq),
    "!=": _truth(pt.neq),
    "<": _truth(pt.lt),
    "<=": _truth(pt.le),
    ">": _truth(pt.gt),
    ">=": _truth(pt.ge),
    "&": _truth(lambda x, y: pt.neq(x, 0) & pt.neq(y, 0)),
    "|": _truth(lambda x, y: pt.neq(x, 0) | pt.neq(y, 0)),
    "logical_not": _truth(lambda x: pt.eq(x, 0)),
    "negative": operator.neg,
    "cbrt": lambda x: pt.sign(x) * pt.abs(x) ** (1 / 3),
    "logit": lambda x: pt.log(x) - pt.log1p(-x),
    "expit": pt.sigmoid,
    "pnorm": lambda x: pt.erfc(-x / np.sqrt(2)) / 2,
    "round": pt.round_half_to_even,
    "clip": pt.clip,
    "ifelse": lambda test, yes, no: pt.switch(pt.neq(test, 0), yes, no),
}
# PyTensor has the others under NumPy's names.
_FUNCTIONS = _UNLIKE_NUMPY | {
    name: getattr(pt, function.apply.__name__.replace("absolute", "abs"))
    for name, function in ELEMENTWISE.items()
    if name not in _UNLIKE_NUMPY
}


def _in_double_precision(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyTensor would hold a number such as 0.5 in single precision, and compute in it."""
    return lambda *args: function(*(np.float64(x) if isinstance(x, float) else x for x in args))


_FUNCTIONS = {name: _in_double_precision(function) for name, function in _FUNCTIONS.items()}


class _Saturating(ViewOp):
    """The identity, through which a derivative that is NaN passes as zero.

    At a dose of 0, ``dose^h`` is 0 whatever h is, yet the chain rule gives 0 × log 0. The like
    happens wherever an expression has reached its limit, and there the true derivative is zero.
    """

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [pt.switch(pt.isnan(cotangents[0]), 0.0, cotangents[0])]


def write_parameters(
    wiring: Wiring,
    eta: Sequence[Tensor],
    inputs: Inputs,
    by_row: Callable[[Tensor], Tensor] = lambda x: x,
) -> list[Tensor]:
    """Return the family's parameters on their link scales, from all the linear predictors.

    `by_row` gives a constant predictor an entry for each row, so that rows saturate one by one.
    """
    values = dict(zip(wiring.predictors, eta, strict=True))

    def natural(name: str) -> Tensor:
        return wiring.link(name).expression(values[name])

    for name, tree in wiring.nonlinear.trees.items():
        values[name] = evaluate(
            tree, _FUNCTIONS, lambda x: _Saturating()(by_row(natural(x))), inputs
        )
    if errors := wiring.errors:
        scale = inputs[STANDARD_ERRORS]
        scale = pt.sqrt(scale**2 + natural(errors.scale) ** 2) if errors.residual else scale
        values[errors.scale] = wiring.link(errors.scale).predictor(scale)
    return [pt.as_tensor(values[name]) for name in wiring.family.parameters]
