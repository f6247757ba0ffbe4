"""Proves that each element of a tensor depends on one element of a discrete variable.

The proof reads the graph and no values, so it holds for any data. An operation that has no rule
here counts as mixing the elements.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarOp
from pytensor.tensor.basic import (
    Alloc,
    ARange,
    ExtractDiag,
    Join,
    ScalarFromTensor,
    TensorFromScalar,
    as_tensor,
)
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables


class Link(NamedTuple):
    """Where a tensor reads one axis of the discrete variable.

    Position ``i`` along the tensor's `axis` reads position ``index[i]``. If `axis` is None, the
    whole tensor reads the one position `index`.
    """

    axis: int | None
    index: Any


Links = tuple[Link, ...]  # one for each axis of the discrete variable
Known = dict[Variable, Links]


class Entangled(Exception):
    """An operation may mix several elements of the discrete variable."""


def trace(outputs: Sequence[Variable], sources: Known) -> list[Links | None]:
    """Return the links of each output, or None for one that does not depend on the sources."""
    known = {source: _settle(source, links) for source, links in sources.items()}
    for node in toposort(outputs, blockers=list(sources)):
        if isinstance(node.op, Shape | Shape_i) or not any(x in known for x in node.inputs):
            continue
        try:
            if isinstance(node.op, OpFromGraph):
                inner = list(node.op.fgraph.bind(node.inputs))
                found = trace(inner, {x: known[x] for x in node.inputs if x in known})
            else:
                first, *others = _rule(node.op, node, known)
                if not all(all(map(_same, first, other)) for other in others):
                    raise Entangled
                found = [first] * len(node.outputs)
        except Entangled:
            raise Entangled(str(node.op)) from None
        for output, links in zip(node.outputs, found, strict=True):
            if links is not None:
                known[output] = _settle(output, links)
    return [known.get(output) for output in outputs]


def _settle(tensor: Variable, links: Links) -> Links:
    """Detach links from axes of length one, which may be broadcast later."""
    return tuple(
        Link(None, index[0])
        if axis is not None and tensor.type.shape[axis] == 1
        else Link(axis, index)
        for axis, index in links
    )


def _same(a: Link, b: Link) -> bool:
    return a.axis == b.axis and equal_computations([_uncut(a.index)], [_uncut(b.index)])


def _uncut(index: Any) -> Any:
    """Undo ``index[arange(n)]``, which keeps every position where it was."""
    while index.owner and isinstance(index.owner.op, AdvancedSubtensor):
        base, taken = index.owner.inputs
        if not (taken.owner and isinstance(taken.owner.op, ARange)):
            break
        start, _, step = taken.owner.inputs
        if [x.data if isinstance(x, Constant) else None for x in (start, step)] != [0, 1]:
            break
        index = base
    return index


def _moved(links: Links, destination: Callable[[int], int | None]) -> Links:
    """Move each link to another axis; a destination of None means that the axis is mixed."""
    if any(axis is not None and destination(axis) is None for axis, _ in links):
        raise Entangled
    return tuple(Link(None if axis is None else destination(axis), index) for axis, index in links)


def _first_only(node: Apply, known: Known) -> Links:
    if any(x in known for x in node.inputs[1:]):
        raise Entangled
    return known[node.inputs[0]]


def _keeping(node: Apply, known: Known, axes: Sequence[Any]) -> list[Links]:
    """Follow the first input, whose axis ``axes[i]`` becomes axis ``i`` of the output."""
    return [_moved(_first_only(node, known), {old: new for new, old in enumerate(axes)}.get)]


@singledispatch
def _rule(op: Any, node: Apply, known: Known) -> list[Links]:
    """Return the output's links as each dependent input implies them; they must all agree."""
    raise Entangled


@_rule.register(Elemwise | ScalarOp | ScalarFromTensor | TensorFromScalar)
def _elementwise(op: Any, node: Apply, known: Known) -> list[Links]:
    return [known[x] for x in node.inputs if x in known]


@_rule.register(Alloc | SpecifyShape | CheckAndRaise | TypeCastingOp | DeepCopyOp)
def _copy(op: Any, node: Apply, known: Known) -> list[Links]:
    added = node.outputs[0].type.ndim - node.inputs[0].type.ndim
    return [_moved(_first_only(node, known), lambda axis: axis + added)]


@_rule.register(DimShuffle)
def _shuffle(op: Any, node: Apply, known: Known) -> list[Links]:
    return _keeping(node, known, op.new_order)


@_rule.register(Reshape)
def _reshape(op: Any, node: Apply, known: Known) -> list[Links]:
    # Only the adding and dropping of axes of length one.
    old, new = node.inputs[0].type.shape, node.outputs[0].type.shape
    before, after = ([i for i, n in enumerate(shape) if n != 1] for shape in (old, new))
    lengths = [old[i] for i in before]
    if len(before) != len(after) or (
        len(before) > 1 and (None in lengths or lengths != [new[i] for i in after])
    ):
        raise Entangled
    return [_moved(_first_only(node, known), dict(zip(before, after, strict=True)).get)]


@_rule.register(CAReduce | Argmax)
def _reduce(op: Any, node: Apply, known: Known) -> list[Links]:
    ndim = node.inputs[0].ndim
    reduced = range(ndim) if op.axis is None else [axis % ndim for axis in op.axis]
    return _keeping(node, known, [axis for axis in range(ndim) if axis not in reduced])


@_rule.register(ExtractDiag)
def _diagonal(op: Any, node: Apply, known: Known) -> list[Links]:
    kept = [axis for axis in range(node.inputs[0].ndim) if axis not in (op.axis1, op.axis2)]
    return _keeping(node, known, kept)


@_rule.register(CumOp | Join)
def _along_axis(op: Any, node: Apply, known: Known) -> list[Links]:
    mixed = op.axis % node.outputs[0].ndim
    return [
        _moved(known[x], lambda axis: None if axis == mixed else axis)
        for x in node.inputs
        if x in known
    ]


@_rule.register(Blockwise | Dot)
def _batched(op: Any, node: Apply, known: Known) -> list[Links]:
    n_batch = op.batch_ndim(node) if isinstance(op, Blockwise) else 0
    is_dot = isinstance(getattr(op, "core_op", op), Dot)
    found = []
    for position, x in enumerate(node.inputs):
        if x in known:
            # A matrix product also keeps its first factor's rows and its second's columns.
            kept = [*range(n_batch), *([n_batch + position] if is_dot else [])]
            found.append(_moved(known[x], {axis: axis for axis in kept}.get))
    return found


@_rule.register(Subtensor | AdvancedSubtensor)
def _indexed(op: Any, node: Apply, known: Known) -> list[Links]:
    source, *variables = node.inputs
    keys: list[Any] = []
    for key in unflatten_index_variables(variables, op.idx_list):
        if isinstance(key, slice):
            if any(end in known for end in (key.start, key.stop, key.step)):
                raise Entangled
            keys.append(key)
        elif key.type.dtype == "bool":
            if key in known:
                raise Entangled
            keys.extend(key.nonzero())
        else:
            keys.append(key)
    keys += [slice(None)] * (source.ndim - len(keys))

    # NumPy's rule: index arrays broadcast to one block of axes, which stands where they stood if
    # they are neighbours, and otherwise comes first.
    arrays = [i for i, key in enumerate(keys) if not isinstance(key, slice)]
    slices = [i for i in range(len(keys)) if i not in arrays]
    width = max((keys[i].type.ndim for i in arrays), default=0)
    start = arrays[0] if arrays and arrays[-1] - arrays[0] < len(arrays) else 0

    def from_block(key: Any) -> Callable[[int], int]:
        return lambda axis: start + width - key.type.ndim + axis

    def follow(link: Link) -> Link:
        if link.axis is None:
            return link
        key = keys[link.axis]
        if isinstance(key, slice):
            axis = slices.index(link.axis)
            index = link.index if key == slice(None) else link.index[key]
            return Link(axis if axis < start else axis + width, index)
        long_axes = [axis for axis, n in enumerate(as_tensor(key).type.shape) if n != 1]
        if key in known or len(long_axes) > 1:
            raise Entangled
        index = link.index[_squeezed(as_tensor(key))]
        return Link(from_block(key)(long_axes[0]) if long_axes else None, index)

    found = [_moved(known[keys[i]], from_block(keys[i])) for i in arrays if keys[i] in known]
    return [*found, tuple(map(follow, known[source]))] if source in known else found


def _squeezed(key: Any) -> Any:
    """Drop axes of length one, by undoing what added them so that `_uncut` can see an arange."""
    while key.ndim > 1 and key.owner and isinstance(key.owner.op, DimShuffle | Reshape):
        if sum(n != 1 for n in key.owner.inputs[0].type.shape) > 1:
            break
        key = key.owner.inputs[0]
    return key.squeeze() if 1 in key.type.shape else key
