"""A prior as data: the name of a PyMC distribution and its parameters."""

import functools
import inspect
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from distreg.errors import OptionError, check_choice, did_you_mean
from distreg.kernels import simplify

type Bounds = tuple[float, float]

# Priors of several quantities together: their one parameter, and what they are for.
_JOINT = {
    "LKJ": ("eta", "the correlations of a group term"),
    "Dirichlet": ("a", "the shares of a monotone effect"),
}


class Description(NamedTuple):
    """One row of the table of priors."""

    term: str
    prior: str
    acts_on: str
    by_user: bool


@functools.cache
def _distributions() -> dict[str, Any]:
    from pymc.distributions import continuous

    unsuitable = {"Interpolated", "PolyaGamma"}
    return {n: getattr(continuous, n) for n in continuous.__all__ if n not in unsuitable}


class Prior:
    """A prior distribution.

    Parameters
    ----------
    name : str
        A continuous, univariate PyMC distribution such as ``"Normal"`` or ``"HalfStudentT"``, or
        ``"LKJ"`` (with ``eta``) for the correlations of a group term, or ``"Dirichlet"`` (with
        ``a``) for the shares of ``mo(x)``. ``"Flat"`` and ``"HalfFlat"`` are improper, so the data
        alone must determine their quantity.
    **parameters : float or sequence of float
        Its parameters, as PyMC names them. A sequence gives one value to each column of a term.

    Examples
    --------
    >>> Prior("Normal", mu=0, sigma=2.5)
    Normal(mu=0, sigma=2.5)
    """

    def __init__(self, name: str, /, **parameters: Any) -> None:
        if name in _JOINT:
            valid = [_JOINT[name][0]]
        else:
            check_choice("prior distribution", name, [*_distributions(), *_JOINT])
            signature = inspect.signature(_distributions()[name].dist).parameters.values()
            valid = [p.name for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        for key in parameters:
            if key not in valid:
                raise OptionError(
                    f"{name} has no parameter {key!r}.{did_you_mean(key, valid)} "
                    f"It takes {', '.join(valid)}."
                )
        self.name = name
        self.parameters = {key: self._numbers(key, value) for key, value in parameters.items()}

    def _numbers(self, key: str, value: Any) -> float | tuple[float, ...]:
        array = np.asarray(value)
        if array.dtype.kind not in "iuf" or array.ndim > 1 or np.isnan(array).any():
            raise OptionError(
                f"{key} of {self.name} must be a number or a list of numbers, not {value!r}. "
                "For a prior on a scale, name the scale itself, as in 'sd(Intercept | g)'."
            )
        if np.isinf(array).any() and not (
            self.name == "TruncatedNormal" and key in ("lower", "upper")
        ):
            raise OptionError(
                f"{key} of {self.name} must be finite. For no prior, use Prior('Flat')."
            )
        return tuple(map(float, array)) if array.ndim else float(array)

    def __repr__(self) -> str:
        def shown(value: float | tuple[float, ...]) -> str:
            return f"{value:.4g}" if isinstance(value, float) else str(list(value))

        return f"{self.name}({', '.join(f'{k}={shown(v)}' for k, v in self.parameters.items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.name, frozenset(self.parameters.items())))

    @property
    def flat(self) -> bool:
        """Whether the density is the same wherever it is positive, and has no integral."""
        return self.name in ("Flat", "HalfFlat")

    def split(self, count: int, label: str) -> list["Prior"]:
        """Give each of the `count` columns of the term `label` its own scalar prior."""
        for key, value in self.parameters.items():
            if isinstance(value, tuple) and len(value) != count:
                raise OptionError(
                    f"The prior for {label!r} has {len(value)} values of {key}, "
                    f"but {label!r} has {count}."
                )
        columns = {k: np.broadcast_to(v, count) for k, v in self.parameters.items()}
        return [Prior(self.name, **{k: v[i] for k, v in columns.items()}) for i in range(count)]

    def _dist(self, **options: Any) -> Any:
        if self.name in _JOINT:
            raise OptionError(f"{self.name} is a prior for {_JOINT[self.name][1]} only.")
        try:
            return _distributions()[self.name].dist(**self._float64(), **options)
        except (TypeError, ValueError) as error:
            raise OptionError(f"The prior {self!r} is incomplete: {error}") from error

    def draws(self, count: int, rng: np.random.Generator) -> Any:
        """Draw from a proper prior, without a compiler."""
        import pymc as pm

        return pm.draw(self._dist(size=count), random_seed=rng, mode="FAST_COMPILE")

    def _float64(self) -> dict[str, Any]:
        # PyTensor would store a Python float such as 0.5 in single precision.
        return {key: np.asarray(value, np.float64) for key, value in self.parameters.items()}

    def support(self, within: Bounds = (-np.inf, np.inf)) -> Bounds:
        """Return the interval, inside `within`, on which the density is positive."""
        lower, upper = _support(self)
        if max(lower, within[0]) >= min(upper, within[1]):
            raise OptionError(
                f"The prior {self!r} has no mass between {within[0]:g} and {within[1]:g}, "
                "where its quantity lies."
            )
        return max(lower, within[0]), min(upper, within[1])

    def variable(self, name: str, bounds: Bounds, start: Any) -> Any:
        """Add this prior, cut to `bounds`, to the PyMC model in context.

        The variable has the shape of `start`, and is tagged with it.
        """
        import pymc as pm

        shape = np.shape(start)
        if self.flat and np.isfinite(bounds).all():
            variable = pm.Uniform(name, *bounds, shape=shape)
        elif self.flat:
            variable = (pm.HalfFlat if bounds[0] == 0 else pm.Flat)(name, shape=shape)
        elif bounds == self.support():
            parameters = {k: v.squeeze() for k, v in self._float64().items()}
            variable = _distributions()[self.name](name, **parameters, shape=shape)
        else:
            lower, upper = (None if np.isinf(bound) else bound for bound in bounds)
            try:
                pm.logcdf(self._dist(), 0.0)  # Truncated would miss this only when sampled
                variable = pm.Truncated(name, self._dist(), lower=lower, upper=upper, shape=shape)
            except NotImplementedError as error:
                raise OptionError(
                    f"PyMC cannot cut {self!r} to the range of its quantity, {bounds[0]:g} to "
                    f"{bounds[1]:g}. Use method='mcmc', or a prior that has that range."
                ) from error
        if np.all((bounds[0] < start) & (start < bounds[1])):
            variable.tag.start = np.asarray(start)
        return variable


def legal(name: str) -> str:
    """Make a name fit for PyMC and xarray, which forbid "/": a division slash stands in."""
    return name.replace("/", "\N{DIVISION SLASH}")


def log_density(name: str, parameters: dict[str, Any], value: Any, log_jacobian: Any) -> Any:
    """Return a PyMC distribution's log density plus a Jacobian, as an elementwise expression."""
    import pymc as pm
    from pymc.logprob.utils import local_remove_check_parameter
    from pytensor.graph.rewriting.basic import in2out
    from pytensor.graph.rewriting.utils import rewrite_graph

    density = pm.logp(_distributions()[name].dist(**parameters), value) + log_jacobian
    # `Prior.support` has checked the parameters.
    unchecked = in2out(local_remove_check_parameter)
    return simplify([rewrite_graph(density, include=(), custom_rewrite=unchecked)])[0]


@functools.lru_cache(maxsize=256)
def _support(prior: Prior) -> Bounds:
    import pymc as pm
    from pymc.distributions.transforms import CircularTransform, _default_transform
    from pymc.logprob.utils import CheckParameterValue
    from pytensor.graph.traversal import toposort

    variable = prior._dist()
    for node in toposort([pm.logp(variable, pt.dscalar())]):
        if isinstance(node.op, CheckParameterValue):
            conditions = simplify(node.inputs[1:])
            if not all(np.all(getattr(condition, "data", True)) for condition in conditions):
                raise OptionError(f"The prior {prior!r} is invalid: it needs {node.op.msg}.")
    transform = _default_transform(variable.owner.op, variable)
    if transform is None:
        return -np.inf, np.inf
    if isinstance(transform, CircularTransform):
        return -np.pi, np.pi
    # PyMC states a support only through the map that takes the real line onto it.
    with np.errstate(all="ignore"):
        ends = [pt.constant(end, dtype="float64") for end in (-1e3, 1e3)]
        ends = simplify([transform.backward(end, *variable.owner.inputs) for end in ends])
    lower, upper = sorted(float(end.data.flat[0]) for end in ends)
    return lower, upper
