"""Run an elementwise PyTensor expression as a list of NumPy calls.

NumPy's vectorised ``exp`` and ``log`` are several times faster than the scalar ones that a
compiled loop calls, and broadcasting evaluates whatever depends only on a constant parameter once
instead of once a row. There is also nothing to compile or to cache.
"""

import copy
import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from distreg.kernels import functions
from distreg.kernels.special import Special

_FUNCTIONS: dict[type, Callable[..., Any]] = {
    ps.math.Sigmoid: functions.sigmoid,
    ps.math.Softplus: functions.softplus,
    ps.math.Log1mexp: functions.log1mexp,
    ps.math.GammaLn: functions.gammaln,
    ps.math.Psi: functions.digamma,
    ps.basic.Clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
}


@functools.cache
def _cast(dtype: str) -> Callable[..., Any]:
    return functools.partial(np.asarray, dtype=dtype)


def _function(op: Any) -> Callable[..., Any]:
    """Find the NumPy function that does what a PyTensor operation does."""
    if isinstance(op, Special):
        return op.function
    if not isinstance(op, Elemwise):
        raise NotImplementedError(f"{op} is not an elementwise operation")
    scalar = op.scalar_op
    if type(scalar) in _FUNCTIONS:
        return _FUNCTIONS[type(scalar)]
    if isinstance(scalar, ps.basic.Cast):
        return _cast(scalar.o_type.dtype)
    if not getattr(scalar, "nfunc_spec", None):
        raise NotImplementedError(f"{scalar} has no NumPy form")
    module, _, name = scalar.nfunc_spec[0].rpartition(".")
    return getattr(importlib.import_module(module or "numpy"), name)


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply PyTensor's rewrites for stability, such as ``log(exp(x))`` to ``x``."""
    stages = ("canonicalize", "stabilize", "specialize")
    # These probe for a C compiler, or make operations that have no NumPy form.
    skipped = ("cxx_only", "local_pow_to_nested_squaring")
    return list(rewrite_graph(list(outputs), include=stages, exclude=skipped, clone=True))


class _Value(NamedTuple):
    """A number times the array in a slot, or the number alone."""

    factor: Any
    slot: int | None = None


class _Program:
    """A list of calls on numbered slots, in which nothing is computed twice.

    Signs and constant factors, of which a symbolic gradient is full, are carried along and applied
    only where needed. PyTensor's own rewrites would take ten times as long as all the rest.

    Attributes
    ----------
    initial : list
        What each slot holds before any call: a constant, or None. The inputs' slots come first.
    moving : set of int
        The slots that depend on a varying input.
    steps : dict
        From each call, a function and the slots of its arguments, to the slot of its result.
    """

    def __init__(self, fixed: int, varying: int) -> None:
        self.initial: list[Any] = [None] * (fixed + varying)
        self.moving = set(range(fixed, fixed + varying))
        self.steps: dict[tuple[Callable[..., Any], tuple[int, ...]], int] = {}
        self._constants: dict[tuple[type, Any], int] = {}

    def call(self, function: Callable[..., Any], *arguments: int) -> int:
        """Add a call, unless the program has it already, and return the slot of its result."""
        if (function, arguments) not in self.steps:
            self.steps[function, arguments] = len(self.initial)
            if not self.moving.isdisjoint(arguments):
                self.moving.add(len(self.initial))
            self.initial.append(None)
        return self.steps[function, arguments]

    def store(self, value: _Value) -> int:
        """Return a slot that holds the value."""
        if value.slot is None:
            key = (type(value.factor), value.factor)
            if key not in self._constants:
                self._constants[key] = len(self.initial)
                self.initial.append(np.asarray(value.factor))
            return self._constants[key]
        if value.factor == 1:
            return value.slot
        return self.call(np.multiply, self.store(_Value(value.factor)), value.slot)

    def multiply(self, a: _Value, b: _Value) -> _Value:
        factor, slots = a.factor * b.factor, sorted(x.slot for x in (a, b) if x.slot is not None)
        if factor == 0 or not slots:
            return _Value(factor)
        return _Value(factor, self.call(np.multiply, *slots) if len(slots) == 2 else slots[0])

    def divide(self, a: _Value, b: _Value) -> _Value:
        if b.slot is None or a.factor == 0:
            return _Value(a.factor / b.factor, a.slot)
        if a.slot is None:
            a = _Value(a.factor, self.store(_Value(np.float64(1))))
        return _Value(
            a.factor / b.factor, self.call(np.divide, self.store(_Value(1, a.slot)), b.slot)
        )

    def add(self, a: _Value, b: _Value) -> _Value:
        if a.slot == b.slot:
            return _Value(a.factor + b.factor, a.slot)
        if a.factor == 0 or b.factor == 0:
            return b if a.factor == 0 else a
        if a.slot is None or b.slot is None or abs(a.factor) != abs(b.factor):
            a, b = (
                x if x.slot is not None and abs(x.factor) == 1 else self._plain(x) for x in (a, b)
            )
        a, b = sorted((a, b), key=lambda x: (-x.factor, x.slot))
        function = np.add if a.factor == b.factor else np.subtract
        return _Value(
            a.factor,
            self.call(function, self.store(_Value(1, a.slot)), self.store(_Value(1, b.slot))),
        )

    def _plain(self, value: _Value) -> _Value:
        return _Value(np.float64(1), self.store(value))

    def _arithmetic(self, op: Any, inputs: list[_Value]) -> _Value | None:
        """Fold a sum, product or quotient, its fixed operands first. Any other gives None."""
        minus, fixed_first = _Value(-1.0), sorted(inputs, key=lambda x: x.slot in self.moving)
        match op:
            case ps.basic.Add():
                return functools.reduce(self.add, fixed_first)
            case ps.basic.Mul():
                return functools.reduce(self.multiply, fixed_first)
            case ps.basic.Sub():
                return self.add(inputs[0], self.multiply(minus, inputs[1]))
            case ps.basic.Neg():
                return self.multiply(minus, inputs[0])
            case ps.basic.TrueDiv():
                return self.divide(*inputs)
            case ps.basic.Sqr():
                return self.multiply(inputs[0], inputs[0])
            case ps.basic.Pow() if inputs[1] in (_Value(1), _Value(2)):
                return functools.reduce(self.multiply, inputs[:1] * int(inputs[1].factor))
        return None

    def apply(self, node: Apply, inputs: list[_Value]) -> list[_Value]:
        """Add the calls for one operation, and return its results."""
        op = getattr(node.op, "scalar_op", node.op)
        if isinstance(op, ps.basic.Second | ps.basic.Identity | ViewOp):
            return inputs[-1:]
        if node.outputs[0].dtype.startswith("float") and not isinstance(op, ps.basic.Switch):
            inputs = [
                self._float(value) if not x.dtype.startswith("float") else value
                for x, value in zip(node.inputs, inputs, strict=True)
            ]
            if (result := self._arithmetic(op, inputs)) is not None:
                return [result]
        slot = self.call(_function(node.op), *map(self.store, inputs))
        parts = [self.call(operator.itemgetter(i), slot) for i in range(node.nout)]
        return [_Value(np.float64(1), part) for part in (parts if node.nout > 1 else [slot])]

    def _float(self, value: _Value) -> _Value:
        if value.slot is None:
            return _Value(np.float64(value.factor))
        return _Value(value.factor, self.call(_cast("float64"), value.slot))


class Kernel:
    """An elementwise function of fixed inputs (data) and varying ones (parameters).

    Parameters
    ----------
    fixed, varying : sequence of PyTensor scalars
        The inputs. What depends on the fixed ones alone is computed once, by `bind`.
    outputs : sequence of PyTensor scalars
        Elementwise expressions in the inputs.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, fixed: Sequence[Variable], varying: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        program = _Program(len(fixed), len(varying))
        values = {x: _Value(np.float64(1), i) for i, x in enumerate([*fixed, *varying])}

        def value(x: Variable) -> _Value:
            if isinstance(x, Constant) and x not in values:
                return _Value(np.float64(x.data) if x.dtype.startswith("float") else x.data[()])
            return values[x]

        for node in toposort(outputs):
            results = program.apply(node, [value(x) for x in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        self._program = program
        self._varying = slice(len(fixed), len(fixed) + len(varying))
        self._schedule([program.store(value(output)) for output in outputs])

    def only(self, some: slice) -> "Kernel":
        """Return the kernel of some of the outputs, which makes only the calls that those need."""
        kernel = copy.copy(self)
        kernel._schedule(self._outputs[some])
        return kernel

    def _schedule(self, outputs: list[int]) -> None:
        program, self._outputs = self._program, outputs
        # Going backwards finds the calls that matter, and the last use of each value. Dropping
        # a value there lets the allocator hand back warm memory.
        self._once: list[Any] = []
        self._always: list[Any] = []
        needed = set(self._outputs)
        self._kept = set(needed)
        for (function, arguments), target in reversed(program.steps.items()):
            if target in needed and target in program.moving:
                spent = program.moving.intersection(arguments) - needed
                self._always.insert(0, (function, arguments, target, tuple(spent)))
                self._kept.update(arguments)
            elif target in needed:
                self._once.insert(0, (function, arguments, target))
            else:
                continue
            needed.update(arguments)

    def bind(self, *fixed: Any) -> Callable[..., list[Any]]:
        """Fix the data, and return a function from the varying inputs to the outputs.

        An output has the broadcast shape of the inputs that it depends on. It may be one of the
        inputs, so copy it before writing to it.
        """
        start = [*map(np.asarray, fixed), *self._program.initial[len(fixed) :]]
        with np.errstate(all="ignore"):
            for function, arguments, target in self._once:
                start[target] = function(*[start[i] for i in arguments])
        start = [value if i in self._kept else None for i, value in enumerate(start)]
        return functools.partial(self._run, start)

    @np.errstate(all="ignore")
    def _run(self, start: list[Any], *varying: Any) -> list[Any]:
        values = start.copy()
        values[self._varying] = map(np.asarray, varying)
        for function, arguments, target, spent in self._always:
            if len(arguments) == 2:
                values[target] = function(values[arguments[0]], values[arguments[1]])
            else:
                values[target] = function(*[values[i] for i in arguments])
            for i in spent:
                values[i] = None
        return [values[i] for i in self._outputs]
