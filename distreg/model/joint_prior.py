"""The prior of all of a model's unknowns.

The unknowns are the coefficients b, and the coordinates t of the hyperparameters: the log of a
scale, or a logit for a correlation. Their prior is

    p(b, t) = Normal(b | m(t), P(t)^-1)  p(t | b)  e(b),

where P has a block for each term, and e(b) holds the *explicit* priors: those of single
coefficients that are not normal, and whose entries of P are zero. The prior of t depends on b only
where a shrinkage term's global scale is *tied* to sigma, whose own coefficients are in b. Every
array has a leading axis, so that all chains are evaluated at once.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Indices
from distreg.model.parts import Part, linear_part
from distreg.priors.hyper import Hypers


class ConditionalPrior(NamedTuple):
    """The Gaussian prior of the coefficients, given the hyperparameters of each chain.

    Attributes
    ----------
    mean, diagonal : array (chains, coefficients)
        m, and the diagonal of P.
    off : dict of arrays (chains, 1)
        The off-diagonal entries of P, by part and position in its prior's pairs.
    constant : array (chains,)
        log p(t) + log det(P) / 2.
    hypers : array (chains, hyperparameters)
        Their values.
    """

    mean: Array
    diagonal: Array
    off: dict[tuple[Part, int], Array]
    constant: Array
    hypers: Array

    def times_precision(self, x: Array) -> Array:
        """Return P times each row of `x`."""
        product = self.diagonal * x
        for (part, i), entry in self.off.items():
            row, column = part.prior.pairs[i]
            into, own = product[:, part.coefficients], x[:, part.coefficients]
            into[:, row] += entry * own[:, column]
            into[:, column] += entry * own[:, row]
        return product


class JointPrior:
    """The priors of some parts together.

    `intercept_in` names, for a parameter with no intercept of its own, the one that holds it.

    Attributes
    ----------
    parts : sequence of Part
    size : int
        The number of coefficients.
    hypers : Hypers
    scale_places : array of int
        The places in t that are not of a term with local scales. They are few, and the
        approximation optimises them.
    transforms : list of (Part, Transform)
        The parts whose coefficients reach their columns through a non-linear map.
    with_local_scales : list of Part
    explicit : list of (Part, ExplicitTerm, callable)
        Each explicit prior, with the function that gives its log density and slope.
    """

    def __init__(self, parts: Sequence[Part], intercept_in: Mapping[str, str]) -> None:
        self.parts, self._intercept_in = parts, intercept_in
        self.size = sum(part.prior.size for part in parts)
        ordered = sorted(parts, key=lambda part: part.hypers.start)
        self.hypers = Hypers([hyper for part in ordered for hyper in part.prior.hypers])
        self.transforms = [(p, p.prior.transform) for p in parts if p.prior.transform]
        self.with_local_scales = [part for part in parts if part.prior.local_scales]
        local = [at for part in self.with_local_scales for at in self.coordinates(part)]
        self.scale_places = np.setdiff1d(np.arange(len(self.hypers.free)), local)
        # A bounded one is left to NUTS, which transforms its coefficient.
        self.explicit = [
            (part, each, each.prior.kernel())
            for part in parts
            for each in part.prior.explicit
            if not each.prior.bounded
        ]
        self._tied = [(p, p.prior.tied.kernel(slope=True)) for p in parts if p.prior.tied]
        # The terms without hyperparameters are filled in once.
        self._mean, self._diagonal = np.zeros((2, 1, self.size))
        fixed = self._filled([part for part in parts if not part.prior.hypers], np.zeros((1, 0)))
        self._mean, self._diagonal = fixed.mean, fixed.diagonal
        self._varying = [part for part in parts if part.prior.hypers]

    @property
    def start(self) -> Array:
        """One row of coordinates to start from."""
        return self.hypers.start[None]

    @property
    def centre(self) -> Array:
        """One row of coefficients: their prior mean at the `start`."""
        return self.given(self.start).mean

    def coordinates(self, part: Part) -> Indices:
        """Return where a part's free hyperparameters are in t."""
        return np.arange(*np.searchsorted(self.hypers.free, [part.hypers.start, part.hypers.stop]))

    def given(self, t: Array) -> ConditionalPrior:
        """Return the Gaussian prior of the coefficients at each row of coordinates."""
        values, log_density = self.hypers.evaluate(t)
        prior = self._filled(self._varying, values)
        prior.constant[:] += log_density.sum(axis=1)
        return prior

    def _filled(self, parts: Sequence[Part], values: Array) -> ConditionalPrior:
        mean, diagonal = (x.repeat(len(values), axis=0) for x in (self._mean, self._diagonal))
        off, log_determinant = dict[tuple[Part, int], Array](), np.zeros(len(values))
        for part in parts:
            hypers = values[:, part.hypers]
            mean[:, part.coefficients] = part.prior.mean(hypers)
            diagonal[:, part.coefficients], entries, own = part.prior.precision(hypers)
            off.update(((part, i), entry) for i, entry in enumerate(entries))
            log_determinant += own
        return ConditionalPrior(mean, diagonal, off, log_determinant / 2, values)

    def log_density(self, prior: ConditionalPrior, b: Array) -> tuple[Array, Array]:
        """Return log p(b, t) without the explicit priors, and its gradient in `b`."""
        gap = prior.mean - b
        gradient = prior.times_precision(gap)
        value = prior.constant - np.vecdot(gap, gradient) / 2
        if self._tied:
            tied, slope = self._tied_density(prior, b)
            return value + tied, gradient + slope
        return value, gradient

    def _tied_density(self, prior: ConditionalPrior, b: Array) -> tuple[Array, Array]:
        """Return the log prior of the scales that depend on sigma, and its gradient in `b`."""
        value = np.zeros(len(prior.hypers))
        gradient = np.zeros((max(len(value), len(b)), self.size))
        for part, kernel in self._tied:
            hypers = prior.hypers[:, part.hypers]
            shift, power = part.prior.tie(hypers, part.noise.log_sigma(b))
            slope, density = kernel(np.log(hypers[:, 0]) + shift)
            value = value + density
            gradient[:, part.noise.place] += power * slope[:, None] * part.noise.weights
        return value, gradient

    def add_explicit(self, b: Array, value: Array, gradient: Array) -> None:
        """Add log e(b) to `value`, and its derivative to `gradient`."""
        for part, each, kernel in self.explicit:
            log_density, slope = kernel(each.value(b[:, part.coefficients]))
            value += log_density
            gradient[:, part.coefficients] += np.reshape(slope, (-1, 1)) * each.weights

    def transformed(self, b: Array) -> Array:
        """Return c, which multiplies the columns. It is b but for the `transforms`."""
        c = b.copy() if self.transforms else b
        for part, transform in self.transforms:
            c[:, part.coefficients] = transform.apply(b[:, part.coefficients])
        return c

    def apply_chain_rule(self, b: Array, gradient: Array) -> None:
        """Turn a gradient in c into one in `b`, in place."""
        for part, transform in self.transforms:
            place = part.coefficients
            gradient[:, place] = np.vecmat(gradient[:, place], transform.jacobian(b[:, place]))

    def report(self, b: Any, hypers: Any) -> dict[str, Any]:
        """Return the variables that users see, from arrays or from PyTensor variables."""
        values: dict[str, Any] = {}
        for part in self.parts:
            values |= part.report(b, hypers)
        for part in self.parts:
            for name, shift in self._carried(part, b):
                values[name] = values[name] + shift
        return values

    def _carried(self, part: Part, b: Any) -> list[tuple[str, Any]]:
        """Return what centring a term's columns adds to the coefficients that hold an intercept."""
        if part.prior.carried is None or not part.prior.carried.any():
            return []
        host = self._intercept_in.get(part.parameter, part.parameter)
        term = linear_part(self.parts, host).term
        # A threshold enters the likelihood with the opposite sign to an intercept.
        first = np.eye(1, len(term.labels))[0] * (-1 if host == part.parameter else 1)
        shift = (b[..., part.coefficients] @ part.prior.carried)[..., None] * first
        return [(term.coefficients(host).name, shift)]

    def internal(self, values: Mapping[str, Array]) -> Array:
        """Invert `report`: return draws of b, from those of the variables that users see."""
        values = dict(values)
        b = np.zeros((len(next(iter(values.values()))), self.size))
        # The terms that shift an intercept come before those that hold one.
        for part in sorted(self.parts, key=lambda part: part.prior.carried is None):
            if part.prior.size:
                own = values[part.term.coefficients(part.parameter).name]
                b[:, part.coefficients] = part.prior.internal(own)
            for name, shift in self._carried(part, b):
                values[name] = values[name] - shift
        return b
