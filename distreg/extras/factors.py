"""Reads a PyMC model as discrete variables and the factors of the density that involve them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import resolve_shapes, rvs_in_graph
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, ARange, MakeVector, Nonzero, ScalarFromTensor
from pytensor.tensor.math import All, Sum
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from distreg.errors import OptionError
from distreg.extras.distributions import DiscreteMarkovChainRV, JointCategoricalRV


@dataclass(frozen=True, eq=False)
class Hidden:
    """A discrete variable to sum out."""

    rv: TensorVariable
    slot: TensorVariable  # stands for its value in the factors
    states: range
    shape: tuple[int, ...]  # with the data as they are now
    symbolic_shape: tuple[TensorVariable, ...]
    same_states: TensorVariable  # False if new data changed the states
    chain: tuple[TensorVariable, ...]  # first and P of a Markov chain, or empty


@dataclass(frozen=True, eq=False)
class Factor:
    """The log density of one variable, or a potential, as a function of slots."""

    variable: TensorVariable
    hidden: frozenset[Hidden]
    log_density: TensorVariable
    # PyMC makes the whole density -inf when one element's parameter is invalid. Held apart, as
    # tensors of 0 and -inf, these checks rule out only that element's state.
    checks: tuple[TensorVariable, ...]


def refuse(names: Iterable[str], reason: str) -> NoReturn:
    """Raise the error for variables that cannot be summed out."""
    raise OptionError(f"Cannot marginalize {', '.join(map(repr, names))}: {reason}")


def substitute(outputs: Sequence[Variable], memo: dict[Variable, Variable]) -> list[Any]:
    """Rebuild what depends on the keys of `memo` from its values, and add that to `memo`."""
    for node in toposort(outputs, blockers=list(memo)):
        if any(x in memo for x in node.inputs):
            for old, new in zip(node.outputs, _rebuilt(node, memo), strict=True):
                memo.setdefault(old, new)
    return [memo.get(output, output) for output in outputs]


def _rebuilt(node: Apply, memo: dict[Variable, Variable]) -> list[Variable]:
    inputs = [memo.get(x, x) for x in node.inputs]
    return node.clone_with_new_inputs(inputs, strict=False).outputs


def read_model(
    model: pm.Model, names: Sequence[str]
) -> tuple[dict[Variable, Variable], list[Factor]]:
    """Return a slot for each random variable, and the factors that involve the named ones.

    Parents come before their children, and potentials come last.
    """
    rvs = [v for v in model.named_vars.values() if v in model.rvs_to_values]
    slots = {rv: rv.type(name=rv.name) for rv in rvs}
    hidden = {rv: _read_hidden(rv, slots) for rv in rvs if rv.name in names}
    densities = conditional_logp(slots, warn_rvs=False)
    factors = []
    for variable in rvs + model.potentials:
        inputs = variable.owner.inputs if variable in slots else [variable]
        involved = [hidden[v] for v in (variable, *ancestors(inputs, rvs)) if v in hidden]
        if not involved:
            continue
        if not isinstance(variable, TensorVariable) or isinstance(
            variable.owner.op, MinibatchRandomVariable
        ):
            reason = f"{variable.name!r} uses total_size= or pymc.dims, which are not supported."
            refuse([h.rv.name for h in involved], reason)
        if variable in slots:
            density = densities[slots[variable]]
        else:
            [density] = substitute([variable], dict(slots))
            # PyMC sums a potential anyway, and its elements may each depend on one state.
            while density.owner and isinstance(density.owner.op, Sum):
                [density] = density.owner.inputs
        factors.append(_read_factor(variable, density, involved))
    return slots, factors


def _read_hidden(rv: TensorVariable, slots: dict[Variable, Variable]) -> Hidden:
    op, inputs, chain = rv.owner.op, rv.owner.inputs, ()
    if isinstance(op, pm.Bernoulli):
        low, high = 0, 1
    elif isinstance(op, pm.Categorical):
        low, high = 0, inputs[-1].shape[-1] - 1
    elif isinstance(op, JointCategoricalRV):
        low, high = 0, pt.max(tuple(inputs[-1].shape)[-op.n_lags :]) - 1
    elif isinstance(op, DiscreteMarkovChainRV):
        low, high = 0, inputs[-2].shape[-1] - 1
        chain = tuple(substitute(inputs[-3:-1], dict(slots)))
    elif isinstance(op, pm.DiscreteUniform):
        low, high = inputs[-2].min(), inputs[-1].max()
    elif isinstance(op, pm.Binomial):
        low, high = 0, inputs[-2].max()
    else:
        refuse(
            [rv.name],
            "only Bernoulli, Binomial, Categorical, DiscreteUniform, JointCategorical and "
            "DiscreteMarkovChain variables can be summed out.",
        )
    limits = resolve_shapes([pt.as_tensor(x).astype("int64") for x in (low, high, *rv.shape)])
    if rvs_in_graph(limits):
        refuse([rv.name], "its range or its shape depends on another random variable.")
    low, high, *shape = map(int, pt.stack(limits).eval(mode="FAST_COMPILE"))
    same = pt.eq(limits[0], low) & pt.eq(limits[1], high)
    return Hidden(rv, slots[rv], range(low, high + 1), tuple(shape), limits[2:], same, chain)


def _read_factor(variable: Variable, density: TensorVariable, hidden: list[Hidden]) -> Factor:
    """Take the parameter checks out of a density, and free its shapes of the hidden variables."""
    shapes = {h.slot: h.symbolic_shape for h in hidden}
    memo: dict[Variable, Variable] = {}
    dependent, checks = set(shapes), []
    for node in toposort([density]):
        if not any(x in dependent or x in memo for x in node.inputs):
            continue
        inputs = [memo.get(x, x) for x in node.inputs]
        outputs = _rebuilt(node, memo)
        if dependent.isdisjoint(inputs):
            pass  # Only rebuilt, on a shape that has been freed.
        elif isinstance(node.op, Shape | Shape_i):
            outputs = [_shape_output(node.op, _shape_without(inputs[0], shapes))]
            if not shapes.keys().isdisjoint(ancestors(outputs)):
                dependent.update(outputs)
        elif isinstance(node.op, CheckParameterValue) and node.op.can_be_replaced_by_ninf:
            outputs = inputs[:1]
            checks += [pt.switch(c, 0.0, -np.inf) for x in inputs[1:] for c in _conditions(x)]
        elif not dependent.isdisjoint(_sizing_inputs(node.op, inputs)):
            refuse(
                [h.rv.name for h in hidden],
                f"its value decides the size of an array in {variable.name!r} (through {node.op}). "
                "Select with pt.switch, or multiply by the indicator.",
            )
        else:
            dependent.update(outputs)
        memo.update(zip(node.outputs, outputs, strict=True))
    return Factor(variable, frozenset(hidden), memo.get(density, density), tuple(checks))


def _shape_without(tensor: TensorVariable, shapes: dict[Variable, tuple]) -> list[Any]:
    """Return the shape of `tensor`, in which each slot's shape is written out."""
    shape = resolve_shapes(tuple(tensor.shape))
    memo = {}
    for node in toposort(shape):
        if isinstance(node.op, Shape | Shape_i) and node.inputs[0] in shapes:
            memo[node.outputs[0]] = _shape_output(node.op, shapes[node.inputs[0]])
    return substitute(shape, memo)


def _shape_output(op: Any, shape: Sequence[Any]) -> TensorVariable:
    return pt.as_tensor(shape[op.i] if isinstance(op, Shape_i) else shape).astype("int64")


def _conditions(condition: Any) -> list[TensorVariable]:
    """Split a condition into tensors that must each be true everywhere."""
    if isinstance(condition, Constant) and np.all(condition.data):
        return []
    if condition.owner and isinstance(condition.owner.op, All | MakeVector | ScalarFromTensor):
        return [part for x in condition.owner.inputs for part in _conditions(x)]
    return [pt.as_tensor(condition)]


def _sizing_inputs(op: Any, inputs: list[Variable]) -> list[Any]:
    """Return the inputs whose values decide how many elements an operation takes or makes."""
    if isinstance(op, ARange | Nonzero):
        return inputs
    if isinstance(op, Alloc):
        return inputs[1:]
    if isinstance(op, Subtensor | AdvancedSubtensor):
        keys = unflatten_index_variables(inputs[1:], op.idx_list)
        ends = [end for k in keys if isinstance(k, slice) for end in (k.start, k.stop, k.step)]
        return ends + [k for k in keys if not isinstance(k, slice) and k.type.dtype == "bool"]
    return []
