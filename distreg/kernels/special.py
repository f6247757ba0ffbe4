"""Elementwise functions that are written in NumPy and used in PyTensor expressions."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise


class Special(Op):
    """An elementwise PyTensor operation given by a NumPy function.

    Parameters
    ----------
    function : callable
        Takes arrays that broadcast, and returns an array, or a sequence of `outputs` arrays.
    partials : callable, optional
        Takes the outputs and then the inputs, as PyTensor variables, and returns the derivative
        of the first output in each input. None stands for an input that is always data.
    native : callable, optional
        The same function in PyTensor's own operations, for `substitute`. Compiled code can also
        use the operation itself, by calling back into Python.
    outputs : int
        The number of results.
    """

    __props__ = ("function",)

    def __init__(
        self,
        function: Callable[..., Any],
        partials: Callable[..., Sequence[Any]] | None = None,
        native: Callable[..., Any] | None = None,
        outputs: int = 1,
    ) -> None:
        self.function, self.partials = function, partials
        self.native, self.outputs = native, outputs

    def make_node(self, *inputs: Any) -> Apply:
        """Broadcast the inputs, and give each output their type."""
        tensors = [pt.as_tensor(x, dtype="float64").astype("float64") for x in inputs]
        if any(x.ndim for x in tensors):
            self.prepare_to_compile()
            tensors = list(pt.broadcast_arrays(*tensors))
        return Apply(self, tensors, [tensors[0].type() for _ in range(self.outputs)])

    def prepare_to_compile(self) -> None:
        """Let compiled code call it on arrays."""
        _register_with_numba()

    def run(self, *inputs: Any) -> tuple[Any, ...]:
        """Evaluate on arrays of one shape."""
        # An input that was broadcast from one number is cheaper as that number.
        compact = [x.flat[:1] if x.size and (x == x.flat[0]).all() else x for x in inputs]
        with np.errstate(all="ignore"):
            results = self.function(*compact)
        results = results if self.outputs > 1 else [results]
        shape = inputs[0].shape
        return tuple(np.full(shape or 1, x, dtype=float).reshape(shape) for x in results)

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        """Evaluate under PyTensor's Python and C backends."""
        for cell, result in zip(storage, self.run(*inputs), strict=True):
            cell[0] = result

    def infer_shape(self, *arguments: Any) -> list[Any]:
        """Give each output the shape of the first input."""
        return [arguments[-1][0]] * self.outputs

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        """Apply the chain rule."""
        if not (
            self.partials and all(isinstance(x.type, DisconnectedType) for x in cotangents[1:])
        ):
            return [grad_not_implemented(self, i, x) for i, x in enumerate(inputs)]
        partials = self.partials(*outputs, *inputs)
        return [
            x.zeros_like() if partial is None else cotangents[0] * partial
            for x, partial in zip(inputs, partials, strict=True)
        ]


@functools.cache
def _register_with_numba() -> None:
    """Let compiled code call a `Special`. Done late, as importing numba takes a second."""
    import numba
    from pytensor.link.numba.dispatch import basic

    @basic.numba_funcify.register(Special)
    def funcify(op: Special, node: Apply, **_: Any) -> Any:
        run = op.run
        types = numba.types.Tuple([basic.get_numba_type(x.type) for x in node.outputs])

        @basic.numba_njit
        def call(*inputs: Any) -> Any:
            with numba.objmode(results=types):
                results = run(*inputs)
            return results

        return call if op.outputs > 1 else basic.numba_njit(lambda *inputs: call(*inputs)[0])


def without_checks(output: Variable) -> Variable:
    """Drop the assertions, such as those in PyMC's log densities, which are not elementwise."""
    built: dict[Variable, Variable] = {}
    for node in toposort([output]):
        inputs = [built.get(x, x) for x in node.inputs]
        if isinstance(node.op, CheckAndRaise):
            built[node.outputs[0]] = inputs[0]
        elif any(x in built for x in node.inputs):
            built.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
    return built.get(output, output)


def is_native(output: Variable) -> bool:
    """Return whether an expression can be written in PyTensor's own operations."""
    return all(node.op.native for node in toposort([output]) if isinstance(node.op, Special))


def substitute(output: Variable, values: Mapping[Variable, Any]) -> Variable:
    """Rebuild an expression in scalars on tensors, in PyTensor's own operations.

    The expression must pass `is_native`.
    """
    built = dict(values)
    for node in toposort([output]):
        op: Any = node.op.native if isinstance(node.op, Special) else node.op
        built[node.outputs[0]] = op(*[built.get(x, x) for x in node.inputs])
    return built.get(output, output)
