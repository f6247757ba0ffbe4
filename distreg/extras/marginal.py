"""Writes a PyMC model without some of its discrete variables.

Each variable that depended on them keeps its name and its random draws. Its density becomes the one
given the earlier such variables, a ratio of two sums over the states, so that the product of them
all is the marginal density.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pymc.model.fgraph import deepcopy_shared_variable
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneConst

from distreg.errors import OptionError, check_choice
from distreg.extras.enumeration import Group, make_groups
from distreg.extras.factors import read_model, refuse, substitute

MAX_STATES = 4096


def marginalize(
    model: pm.Model, rvs_to_marginalize: Any, *, max_states: int = MAX_STATES
) -> pm.Model:
    """Return a new model in which some discrete variables are summed out exactly.

    A variable on whose elements the rest of the model depends one at a time, as in ``mu[z]``, is
    summed element by element, and a `DiscreteMarkovChain` by a forward pass. Otherwise, as in
    ``X @ (beta * gamma)``, all combinations of its values are enumerated.

    Parameters
    ----------
    model : pymc.Model
        Left unchanged. The new model has its own copy of the data.
    rvs_to_marginalize : variable, name, or a sequence of them
        Free Bernoulli, Binomial, Categorical, DiscreteUniform, `JointCategorical` or
        `DiscreteMarkovChain` variables.
    max_states : int, default 4096
        The most combinations to enumerate: 12 indicators by default.

    Returns
    -------
    pymc.Model
        Without those variables and the deterministics that depend on them, all of which
        `recover_marginals` gives back.

    Raises
    ------
    OptionError
        If the sum cannot be done exactly. The message names the variables and the reason.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", [-1, 1])
    ...     z = pm.Categorical("z", [0.5, 0.5], shape=3)
    ...     y = pm.Normal("y", mu[z], observed=[-1.2, 0.8, 1.1])
    >>> marginalize(model, ["z"]).free_RVs
    [mu]
    """
    if not isinstance(max_states, Integral) or max_states < 1:
        raise OptionError(f"max_states must be a positive whole number, not {max_states!r}.")
    names = _names(model, rvs_to_marginalize)
    source, earlier, _ = getattr(model, "_marginalized", (model, [], None))
    if not model.named_vars.keys() <= source.named_vars.keys():
        refuse(names, "this model was marginalized and then extended. Name all in one call.")
    names = earlier + names

    roots = [*source.named_vars.values(), *source.rvs_to_values.values()]
    shared = graph_inputs([*roots, *source.dim_lengths.values()])
    copies = {x: deepcopy_shared_variable(x) for x in shared if isinstance(x, SharedVariable)}
    full = _rewrite(source, model.coords, copies, {}, {}, set())

    slots, factors = read_model(full, names)
    densities = {}
    for group in make_groups(factors, max_states):
        densities |= _conditionals(group, full)
    left_out = {full[name] for name in names}
    left_out.update(dependent_deterministics(full, names))
    marginal = _rewrite(full, model.coords, {}, slots, densities, left_out)
    marginal._marginalized = (full, names, max_states)
    return marginal


def dependent_deterministics(model: pm.Model, names: Sequence[str]) -> list[Variable]:
    """Return the deterministics that cannot be computed without the named variables."""
    hidden = {model[name] for name in names}
    return [d for d in model.deterministics if hidden & set(ancestors([d], model.basic_RVs))]


def _names(model: pm.Model, variables: Any) -> list[str]:
    if not isinstance(model, pm.Model) or model.parent is not None:
        raise OptionError("model must be a pymc.Model, and not one nested in another.")
    names = []
    for variable in [variables] if isinstance(variables, str | Variable) else variables:
        name = getattr(variable, "name", variable)
        check_choice("variable", name, model.named_vars)
        if isinstance(variable, Variable) and variable is not model[name]:
            refuse([name], "this variable belongs to another model. Pass its name.")
        if model[name] not in model.free_RVs:
            refuse([name], "it is not a free random variable.")
        names.append(name)
    return names


def _conditionals(group: Group, model: pm.Model) -> dict[Variable, TensorVariable]:
    """Return the log density of each variable of a group that remains, given those before it."""
    densities, before = {}, pt.as_tensor(0.0)
    for count, factor in enumerate(group.factors, start=1):
        if factor in group.priors.values():
            continue
        variable = factor.variable
        total = group.log_density(group.factors[:count])
        density, before = pt.switch(pt.isneginf(before), before, total - before), total
        densities[variable] = density if group.is_pointwise(factor) else density.sum()
        if (transform := model.rvs_to_transforms.get(variable)) is None:
            continue
        value = transform.backward(model.rvs_to_values[variable], *variable.owner.inputs)
        used = set(ancestors([value], model.basic_RVs))
        if names := [h.rv.name for h in group.priors if h.rv in used]:
            refuse(names, f"the bounds of the free variable {variable.name!r} depend on it.")
    return densities


class MarginalRV(SymbolicRandomVariable):
    """Passes on a variable's random draws, under another density.

    The inputs are the draws, the inputs that made them, and the values of `arguments`. The log
    `density` is a graph of `arguments` and of `value`.
    """

    name = "marginal"
    _print_name = ("Marginal", r"\operatorname{Marginal}")
    value: Variable
    arguments: list[Variable]
    density: TensorVariable
    transformed: bool

    # The inner graph, by which such operations are compared, does not hold the density.
    __eq__ = object.__eq__
    __hash__ = object.__hash__


@_logprob.register(MarginalRV)
def _marginal_logp(op: MarginalRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    [value] = values
    given = dict(zip(op.arguments, inputs[len(inputs) - len(op.arguments) :], strict=True))
    [density] = substitute([op.density], given | {op.value: value})
    if not op.transformed:
        return density
    # PyMC adds a Jacobian of the variable's batch shape, which must not broadcast the density.
    batch = pt.ones(tuple(value.shape)[: value.ndim - op.ndim_supp])
    return batch * density.sum() / batch.size


@_support_point.register(MarginalRV)
def _marginal_point(op: MarginalRV, rv: Any, draws: Any, *inputs: Any) -> TensorVariable:
    return support_point(draws)


class _KeptTransform(Transform):
    """A variable's own transform, shown the inputs that the variable had."""

    def __init__(self, transform: Transform, n_inputs: int) -> None:
        self.transform, self.inputs = transform, slice(1, 1 + n_inputs)
        self.name, self.ndim_supp = transform.name, getattr(transform, "ndim_supp", None)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self.transform.forward(value, *inputs[self.inputs])

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.transform.backward(value, *inputs[self.inputs])

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.transform.log_jac_det(value, *inputs[self.inputs])


def _with_density(
    draws: Any, density: TensorVariable, value: Variable, given: dict, transformed: bool
) -> TensorVariable:
    """Return `draws` under a density of `value`, whose other inputs are looked up in `given`."""
    arguments = [x for x in graph_inputs([density]) if not (isinstance(x, Constant) or x is value)]
    # A random generator may have only one user.
    own = [NoneConst if isinstance(x.type, RandomType) else x for x in draws.owner.inputs]
    inputs = [draws, *(own if transformed else []), *(given.get(x, x) for x in arguments)]
    dummies = [x.type() for x in inputs]
    ndim_supp = getattr(draws.owner.op, "ndim_supp", 0)
    op = MarginalRV(inputs=dummies, outputs=[dummies[0].copy()], ndim_supp=ndim_supp)
    op.value, op.arguments, op.density, op.transformed = value, arguments, density, transformed
    return op(*inputs)


def _rewrite(
    model: pm.Model, coords: dict, memo: dict, slots: dict, densities: dict, left_out: set
) -> pm.Model:
    """Copy a model, with the substitutions in `memo` and new densities written in `slots`."""
    new = pm.Model(model.name, check_bounds=model.check_bounds, model=None)
    new._coords = dict(coords)
    # Potentials come last, since their new densities may use any variable.
    for old in sorted(model.named_vars.values(), key=lambda v: v in model.potentials):
        if old.owner is None:
            variable = memo.get(old, old)
        else:
            inputs = substitute(old.owner.inputs, memo)
            if old not in memo:
                node = old.owner.clone_with_new_inputs(inputs)
                memo.update(zip(old.owner.outputs, node.outputs, strict=True))
            variable = memo[old]
        transform = model.rvs_to_transforms.get(old)
        if old in densities:
            given = {slot: memo[rv] for rv, slot in slots.items() if rv in memo}
            variable.name = None
            if old in model.potentials:
                [variable] = substitute([densities[old].sum()], given)
            else:
                variable = _with_density(
                    variable, densities[old], slots[old], given, bool(transform)
                )
                transform = transform and _KeptTransform(transform, len(old.owner.inputs))
                memo[old] = variable
            variable.name = old.name
        if old in left_out:
            continue
        for role in ("free_RVs", "observed_RVs", "deterministics", "potentials", "data_vars"):
            if old in getattr(model, role):
                getattr(new, role).append(variable)
        if old in model.rvs_to_values:
            [value] = substitute([model.rvs_to_values[old]], memo)
            new.create_value_var(
                variable, transform=transform, default_transform=None, value_var=value
            )
        if old in model.free_RVs:
            start = model.rvs_to_initial_values[old]
            new.set_initval(
                variable, substitute([start], memo)[0] if isinstance(start, Variable) else start
            )
        new.add_named_variable(variable, model.named_vars_to_dims.get(old.name))
    lengths = substitute(list(model.dim_lengths.values()), memo)
    new._dim_lengths = dict(zip(model.dim_lengths, lengths, strict=True))
    return new
