"""PyMC distributions over vectors of discrete states."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import constant_fold, normalize_rng_param
from pymc.util import check_dist_not_registered
from pytensor.graph.basic import Constant
from pytensor.raise_op import Assert
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param
from pytensor.tensor.type import discrete_dtypes, integer_dtypes

from distreg.errors import OptionError


class _StatesRV(SymbolicRandomVariable):
    """A random vector whose signature depends on its number of lags."""

    _ndim_supp = 1

    def __init__(self, *args: Any, n_lags: int, **kwargs: Any) -> None:
        self.n_lags = n_lags
        super().__init__(*args, **kwargs)

    def rebuild_rv(self, *args: Any, **kwargs: Any) -> TensorVariable:
        return self.rv_op(*args, n_lags=self.n_lags, **kwargs)

    @classmethod
    def _build(
        cls, rng: Any, size: Any, parameters: Sequence[Any], cores: Sequence[int], n_lags: int
    ) -> TensorVariable:
        """Wrap `_draw`, given the parameters and their numbers of core axes."""
        inputs = [normalize_rng_param(rng), normalize_size_param(size), *parameters]
        rng, size, *inner = dummies = [value.type() for value in inputs]
        if rv_size_is_none(size):
            shapes = [tuple(p.shape)[: p.ndim - n] for p, n in zip(inner, cores, strict=True)]
            size = pt.broadcast_shape(*shapes, arrays_are_shapes=True)
        axes = ",".join(f"({','.join(f'p{i}k{j}' for j in range(n))})" for i, n in enumerate(cores))
        return cls(
            inputs=dummies,
            outputs=list(cls._draw(rng, tuple(size), n_lags, *inner)),
            extended_signature=f"[rng],[size],{axes}->[rng],(n)",
            n_lags=n_lags,
        )(*inputs)


class JointCategoricalRV(_StatesRV):
    """The random variable behind `JointCategorical`."""

    name = "joint_categorical"
    _print_name = ("JointCategorical", r"\operatorname{JointCategorical}")

    @classmethod
    def rv_op(cls, p: Any, *, n_lags: int, size: Any = None, rng: Any = None) -> TensorVariable:
        """Return the random vector."""
        return cls._build(rng, size, [p], [n_lags], n_lags)

    @staticmethod
    def _draw(rng: Any, batch: tuple, n_lags: int, p: Any) -> tuple:
        rng, uniform = pt.random.uniform(size=batch, rng=rng, return_next_rng=True)
        return rng, _unravel(_pick(flatten_last(p, n_lags), uniform), p, n_lags)


class DiscreteMarkovChainRV(_StatesRV):
    """The random variable behind `DiscreteMarkovChain`; `first` is the first states' joint."""

    name = "discrete_markov_chain"
    _print_name = ("DiscreteMarkovChain", r"\operatorname{DiscreteMarkovChain}")

    @classmethod
    def rv_op(
        cls, first: Any, P: Any, steps: Any, *, n_lags: int, size: Any = None, rng: Any = None
    ) -> TensorVariable:
        """Return the random chain."""
        return cls._build(rng, size, [first, P, steps], [n_lags, n_lags + 1, 0], n_lags)

    @staticmethod
    def _draw(rng: Any, batch: tuple, n_lags: int, first: Any, P: Any, steps: Any) -> tuple:
        rng, uniform = pt.random.uniform(size=(steps + 2, *batch), rng=rng, return_next_rng=True)
        return rng, _walk(first, P, n_lags, uniform, _pick)


class JointCategorical(Discrete):
    """A vector of `n_lags` discrete states with any joint distribution.

    Parameters
    ----------
    p : tensor_like, optional
        ``Pr(x) = p[..., x[0], ..., x[n_lags - 1]]``. The last `n_lags` axes together sum to one,
        and the axes before them are batch dimensions. A zero entry is impossible.
    logit_p : tensor_like, optional
        Unnormalised log probabilities, in place of `p`.
    n_lags : int
        The length of the vector.

    Examples
    --------
    >>> pair = JointCategorical.dist(p=[[0.5, 0.0], [0.2, 0.3]], n_lags=2, size=4)
    >>> pair.ndim
    2
    """

    rv_type = JointCategoricalRV
    rv_op = JointCategoricalRV.rv_op

    @classmethod
    def dist(cls, p: Any = None, logit_p: Any = None, *, n_lags: int, **kwargs: Any) -> Any:
        """Return the distribution without adding it to a model."""
        _check_lags(n_lags)
        p = _probabilities("p", p, logit_p, n_axes=n_lags, n_summed=n_lags)
        if kwargs.get("shape") is not None:
            length = pt.as_tensor(kwargs["shape"], ndim=1)[-1]
            p = _require(p, length, n_lags, f"The last axis of the shape must be n_lags={n_lags}.")
        return super().dist([p], n_lags=n_lags, **kwargs)


class DiscreteMarkovChain(Discrete):
    """A Markov chain on the states ``0, ..., k - 1``, with time on the last axis.

    Parameters
    ----------
    P : tensor_like, optional
        ``P[..., x[t - n_lags], ..., x[t - 1], x[t]]`` is the probability of the next state: the
        last axis sums to one. Axes before the last ``n_lags + 1`` are batch dimensions.
    logit_P : tensor_like, optional
        Unnormalised log probabilities, in place of `P`.
    steps : int, optional
        The number of transitions, so that the length is ``n_lags + steps``. Not needed with
        `shape`, `dims` or `observed`.
    init_dist : unnamed distribution, optional
        The first `n_lags` states: a ``JointCategorical.dist(...)``, or a distribution of one
        state such as ``pm.Categorical.dist(...)``, from which each is drawn independently.
        Uniform by default.
    n_lags : int, default 1
        The order of the chain.

    Examples
    --------
    >>> with pm.Model(coords={"day": range(30)}):
    ...     wet = DiscreteMarkovChain("wet", P=[[0.9, 0.1], [0.4, 0.6]], dims="day")
    """

    rv_type = DiscreteMarkovChainRV
    rv_op = DiscreteMarkovChainRV.rv_op

    @classmethod
    def dist(
        cls,
        P: Any = None,
        logit_P: Any = None,
        steps: Any = None,
        init_dist: Any = None,
        n_lags: int = 1,
        **kwargs: Any,
    ) -> Any:
        """Return the distribution without adding it to a model."""
        _check_lags(n_lags)
        P = _probabilities("P", P, logit_P, n_axes=n_lags + 1, n_summed=1)
        for axis in range(-n_lags - 1, -1):
            message = f"The last {n_lags + 1} axes of P must have the same length."
            P = _require(P, _length(P, axis), _length(P, -1), message)
        if steps is not None:
            steps = pt.as_tensor(steps)
            if steps.ndim or steps.dtype not in integer_dtypes:
                raise OptionError("steps must be a whole number.")
        if kwargs.get("shape") is not None:
            implied = pt.as_tensor(kwargs["shape"], ndim=1)[-1] - n_lags
            message = "The chain's length, from shape, dims or observed, must be n_lags + steps."
            steps = implied if steps is None else _require(implied, steps, implied, message)
        if steps is None:
            raise OptionError("Give the length of the chain with steps=, shape= or dims=.")
        steps = _require(steps, steps, abs(steps), f"The chain is shorter than n_lags={n_lags}.")
        first = _first_states(init_dist, P, n_lags)
        return super().dist([first, P, steps.astype("int64")], n_lags=n_lags, **kwargs)


def flatten_last(p: TensorVariable, n_axes: int) -> TensorVariable:
    """Merge the last `n_axes` axes of `p` into one."""
    return p if n_axes == 1 else p.flatten(p.ndim - n_axes + 1)


def is_distribution(p: TensorVariable) -> TensorVariable:
    """Return whether the last axis of `p` holds probabilities."""
    return (p >= 0).all(-1) & (abs(p.sum(-1) - 1) < 1e-5)


def _check_lags(n_lags: int) -> None:
    if not isinstance(n_lags, Integral) or n_lags < 1:
        raise OptionError(f"n_lags must be a whole number of at least 1, not {n_lags!r}.")


def _length(x: TensorVariable, axis: int) -> Any:
    return x.shape[axis] if x.type.shape[axis] is None else x.type.shape[axis]


def _require(value: TensorVariable, left: Any, right: Any, message: str) -> TensorVariable:
    """Check an equality now if both sides are known, or else when `value` is computed."""
    [equal] = constant_fold([pt.eq(left, right)], raise_not_constant=False)
    if isinstance(equal, TensorVariable):
        return Assert(message)(value, pt.eq(left, right))
    if not equal:
        raise OptionError(message)
    return value


def _probabilities(name: str, p: Any, logit: Any, *, n_axes: int, n_summed: int) -> TensorVariable:
    """Return probabilities that sum to one over the last `n_summed` of `n_axes` or more axes."""
    if (p is None) == (logit is None):
        raise OptionError(f"Give either {name} or logit_{name}, not both and not neither.")
    given = pt.as_tensor(logit if p is None else p)
    if given.ndim < n_axes:
        raise OptionError(f"With these n_lags, {name} needs {n_axes} axes; it has {given.ndim}.")
    axes = tuple(range(given.ndim - n_summed, given.ndim))
    if p is None:
        return pt.special.softmax(given.astype("float64"), axis=axes)
    if isinstance(given, Constant) and not (
        np.all(given.data >= 0) and np.allclose(given.data.sum(axes), 1)
    ):
        where = "its last axis" if n_summed == 1 else f"its last {n_summed} axes together"
        raise OptionError(
            f"{name} must be non-negative and sum to 1 over {where}. "
            f"For unnormalised weights, pass their logarithms as logit_{name}."
        )
    return given.astype("float64")


def _first_states(init_dist: Any, P: TensorVariable, n_lags: int) -> TensorVariable:
    """Return the joint probabilities of a chain's first states, with one axis for each."""
    k = _length(P, -1)
    if init_dist is None:
        return pt.ones((k,) * n_lags) / k**n_lags
    op: Any = getattr(getattr(init_dist, "owner", None), "op", None)
    joint = isinstance(op, JointCategoricalRV)
    if not (joint or (getattr(op, "ndim_supp", 1) == 0 and init_dist.dtype in discrete_dtypes)):
        raise OptionError(
            "init_dist must be a discrete distribution made with .dist(), such as "
            "pm.Categorical.dist(p) or JointCategorical.dist(p, n_lags=...)."
        )
    check_dist_not_registered(init_dist)
    if joint and op.n_lags != n_lags:
        raise OptionError(f"init_dist has n_lags={op.n_lags}, but the chain has n_lags={n_lags}.")
    if joint or isinstance(op, pm.Categorical):
        first = init_dist.owner.inputs[-1]
        for axis in range(-n_lags if joint else -1, 0):
            message = "init_dist and P must have the same number of states."
            first = _require(first, _length(first, axis), k, message)
    else:
        states = pt.shape_padright(pt.arange(k), init_dist.ndim)
        first = pt.moveaxis(pt.exp(pm.logp(init_dist, states)), 0, -1)
    if not joint:
        single = first
        for lag in range(1, n_lags):
            first = first[..., None] * pt.expand_dims(single, tuple(range(-lag - 1, -1)))
    return first


def _pick(p: TensorVariable, uniform: TensorVariable) -> TensorVariable:
    """Invert the cdf along the last axis; an entry of zero is never picked."""
    cdf = p.cumsum(-1)
    return (cdf <= (uniform * cdf[..., -1])[..., None]).sum(-1)


def _likeliest(p: TensorVariable, like: TensorVariable) -> TensorVariable:
    return p.argmax(-1) + pt.zeros_like(like, dtype="int64")


def _unravel(flat: TensorVariable, p: TensorVariable, n_axes: int) -> TensorVariable:
    """Turn positions in the flattened last axes of `p` into vectors of states."""
    states = []
    for axis in range(1, n_axes + 1):
        states.append(flat % p.shape[-axis])
        flat = flat // p.shape[-axis]
    return pt.stack(states[::-1], axis=-1)


def _take(p: TensorVariable, index: TensorVariable) -> TensorVariable:
    """Index the last axis of `p`, broadcasting the axes before it."""
    ndim = max(p.ndim, index.ndim)
    return pt.take_along_axis(pt.atleast_Nd(p, n=ndim), pt.atleast_Nd(index, n=ndim), axis=-1)


def _walk(first: Any, P: Any, n_lags: int, noise: Any, choose: Callable) -> TensorVariable:
    """Run a chain for ``len(noise) - 2`` steps, each state being ``choose(p, noise[t])``."""

    def step(noise: Any, history: Any, table: Any, k: Any) -> TensorVariable:
        position = history[..., None] * k
        state = choose(_take(table, position + pt.arange(k)), noise)
        return history.type.filter_variable((history * k + state) % k**n_lags)

    k = P.shape[-1]
    start = choose(flatten_last(first, n_lags), noise[0])
    # One step too many, because a scan cannot run for none.
    histories = pytensor.scan(
        step, noise[1:], start, [flatten_last(P, n_lags + 1), k], return_updates=False
    )
    later = pt.moveaxis(histories[:-1] % k, 0, -1)
    path = pt.concatenate([_unravel(start, first, n_lags), later], axis=-1)
    return pt.specify_shape(path, (*start.shape, noise.shape[0] - 2 + n_lags))


def _log_entries(p: TensorVariable, states: Sequence[TensorVariable]) -> TensorVariable:
    """Sum ``log p[..., s0, s1, ...]`` over the states' last axis; -inf outside the table."""
    flat, inside = 0, np.array(True)
    for axis, state in enumerate(states, start=-len(states)):
        clipped = pt.clip(state, 0, p.shape[axis] - 1).astype("int64")
        flat, inside = flat * p.shape[axis] + clipped, pt.eq(state, clipped) & inside
    entries = _take(flatten_last(p, len(states)), flat)
    return pt.switch(inside, pt.log(entries), -np.inf).sum(-1)


def _log_first(p: TensorVariable, value: TensorVariable, n_lags: int) -> TensorVariable:
    log = _log_entries(p, [value[..., lag, None] for lag in range(n_lags)])
    valid = is_distribution(flatten_last(p, n_lags))
    return check_parameters(log, valid, msg="probabilities are non-negative and sum to 1")


def _to_size(log: TensorVariable, size: Any) -> TensorVariable:
    return log if rv_size_is_none(size) else log + pt.zeros(tuple(size))


@_logprob.register(JointCategoricalRV)
def _joint_logp(op: Any, values: Any, rng: Any, size: Any, p: Any, **kwargs: Any) -> Any:
    [value] = values
    message = f"A value must have n_lags={op.n_lags} entries on its last axis."
    value = _require(value, _length(value, -1), op.n_lags, message)
    return _to_size(_log_first(p, value, op.n_lags), size)


@_logprob.register(DiscreteMarkovChainRV)
def _chain_logp(op: Any, values: Any, rng: Any, size: Any, *parameters: Any, **kwargs: Any) -> Any:
    [value], (first, P, _), n = values, parameters, op.n_lags
    moves = _log_entries(P, [value[..., lag : (lag - n) or None] for lag in range(n + 1)])
    moves = check_parameters(moves, is_distribution(P), msg="rows of P are probabilities")
    return _to_size(_log_first(first, value, n) + moves, size)


@_support_point.register(JointCategoricalRV)
def _joint_point(op: Any, rv: Any, rng: Any, size: Any, p: Any) -> TensorVariable:
    return pt.full(rv.shape, _unravel(flatten_last(p, op.n_lags).argmax(-1), p, op.n_lags))


@_support_point.register(DiscreteMarkovChainRV)
def _chain_point(op: Any, rv: Any, rng: Any, size: Any, first: Any, P: Any, steps: Any) -> Any:
    # The likeliest move at each step: a constant path may be impossible.
    return _walk(first, P, op.n_lags, pt.zeros((steps + 2, *tuple(rv.shape)[:-1])), _likeliest)
