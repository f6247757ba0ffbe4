"""Run an elementwise PyTensor expression as a list of NumPy calls.

NumPy's vectorised ``exp`` and ``log`` are several times faster than the scalar ones that a
compiled loop calls, and broadcasting evaluates whatever depends only on a constant parameter once
instead of once a row. There is also nothing to compile or to cache.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

type Step = tuple[Callable[..., Any], tuple[int, ...], int]


def _sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + np.exp(-x))


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2.0), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


_FUNCTIONS: dict[type, Callable[..., Any]] = {
    ps.math.Sigmoid: _sigmoid,
    ps.math.Softplus: _softplus,
    ps.math.Log1mexp: _log1mexp,
    ps.basic.Clip: np.clip,
    ps.basic.Identity: lambda x: x,
    ps.basic.Second: lambda _, x: x,
}


def _function(op: Any) -> Callable[..., Any]:
    """Find the NumPy function that does what a PyTensor operation does."""
    if not isinstance(op, Elemwise):
        raise NotImplementedError(f"{op} is not an elementwise operation")
    scalar = op.scalar_op
    if type(scalar) in _FUNCTIONS:
        return _FUNCTIONS[type(scalar)]
    if isinstance(scalar, ps.basic.Cast):
        return functools.partial(np.asarray, dtype=scalar.o_type.dtype)
    if not getattr(scalar, "nfunc_spec", None):
        raise NotImplementedError(f"{scalar} has no NumPy form")
    module, _, name = scalar.nfunc_spec[0].rpartition(".")
    return getattr(importlib.import_module(module or "numpy"), name)


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply PyTensor's rewrites for stability, such as ``log(exp(x))`` to ``x``."""
    stages = ("canonicalize", "stabilize", "specialize")
    return list(rewrite_graph(list(outputs), include=stages, clone=True))


class Kernel:
    """An elementwise function of fixed inputs (data) and varying ones (parameters).

    Parameters
    ----------
    fixed, varying : sequence of PyTensor scalars
        The inputs. What depends on the fixed ones alone is computed once, by `bind`.
    outputs : sequence of PyTensor scalars
        Elementwise expressions in the inputs.
    """

    def __init__(
        self, fixed: Sequence[Variable], varying: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        slots = {variable: i for i, variable in enumerate([*fixed, *varying])}
        self._initial: list[Any] = [None] * len(slots)
        self._varying = slice(len(fixed), len(slots))
        moving = set(range(len(fixed), len(slots)))
        self._once: list[Step] = []
        always: list[Step] = []

        def slot(variable: Variable) -> int:
            if isinstance(variable, Constant) and variable not in slots:
                slots[variable] = len(self._initial)
                self._initial.append(variable.data[()])
            return slots[variable]

        def emit(function: Callable[..., Any], *arguments: int) -> int:
            target = len(self._initial)
            self._initial.append(None)
            if moving.isdisjoint(arguments):
                self._once.append((function, arguments, target))
            else:
                moving.add(target)
                always.append((function, arguments, target))
            return target

        for node in toposort(outputs):
            function, arguments = _function(node.op), [slot(x) for x in node.inputs]
            if isinstance(node.op.scalar_op, ps.basic.Add | ps.basic.Mul):
                arguments.sort(key=moving.__contains__)
                result = functools.reduce(functools.partial(emit, function), arguments)
            else:
                result = emit(function, *arguments)
            slots[node.outputs[0]] = result
        self._outputs = [slot(output) for output in outputs]

        # Dropping each value after its last use lets the allocator hand back warm memory.
        last_use = {i: at for at, (_, arguments, _) in enumerate(always) for i in arguments}
        self._always = [
            (*step, [i for i in step[1] if last_use[i] == at and i not in self._outputs])
            for at, step in enumerate(always)
        ]
        self._needed = {*last_use, *self._outputs}

    def bind(self, *fixed: Any) -> Callable[..., list[Any]]:
        """Fix the data, and return a function from the varying inputs to the outputs.

        An output has the broadcast shape of the inputs that it depends on.
        """
        start = [*fixed, *self._initial[len(fixed) :]]
        with np.errstate(all="ignore"):
            for function, arguments, target in self._once:
                start[target] = function(*[start[i] for i in arguments])
        start = [value if i in self._needed else None for i, value in enumerate(start)]

        @np.errstate(all="ignore")
        def run(*varying: Any) -> list[Any]:
            values = start.copy()
            values[self._varying] = varying
            for function, arguments, target, spent in self._always:
                values[target] = function(*[values[i] for i in arguments])
                for i in spent:
                    values[i] = None
            return [values[i] for i in self._outputs]

        return run
