"""Elementwise functions that are written in NumPy and used in PyTensor expressions."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort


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
        The same function in PyTensor's own operations, which `substitute` prefers. Without it,
        compiled code calls back into Python.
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
            tensors = list(pt.broadcast_arrays(*tensors))
        return Apply(self, tensors, [tensors[0].type() for _ in range(self.outputs)])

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
        partials = self.partials(*outputs, *inputs) if self.partials else None
        if partials is None:
            return [grad_not_implemented(self, i, x) for i, x in enumerate(inputs)]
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


def substitute(output: Variable, values: Mapping[Variable, Any]) -> Variable:
    """Rebuild an expression in scalars on tensors, ready for PyTensor to compile."""
    built = dict(values)
    for node in toposort([output]):
        op = node.op
        if isinstance(op, Special):
            _register_with_numba()
            op = op.native or op
        results = op(*[built.get(x, x) for x in node.inputs])
        built.update(zip(node.outputs, results if node.nout > 1 else [results], strict=True))
    return built.get(output, output)
