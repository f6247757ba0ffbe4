"""The prior of all of a model's unknowns.

The unknowns are the coefficients b, and the coordinates t of the hyperparameters: the log of a
scale, or a logit for a correlation. Their prior is

    p(b, t) = Normal(b | m(t), P(t)^-1)  p(t | b)  e(b),

where P has a block for each term, or set of linked terms, and e(b) holds the *explicit* priors:
those of single coefficients that are not normal, and whose entries of P are zero. The prior of t
depends on b only where a shrinkage term's global scale is *tied* to sigma, whose own coefficients
are in b. Every array has a leading axis, so that all chains are evaluated at once.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array, Indices
from distreg.linalg.sparse import add_pairs_product
from distreg.model.parts import Part, linear_part
from distreg.priors.hyper import Hypers
from distreg.priors.term import CONSTRAINT_SD


class Links:
    """Where P has more than its diagonal, in the model's vector of coefficients.

    Attributes
    ----------
    pairs : array of int, (2, entries)
        The places of its sparse off-diagonal entries.
    means, anchors : array
        Those of all the `Constraints`.
    entries, constraints : dict of slice
        Which of the pairs, and which of the constraints, are each part's.
    """

    def __init__(self, parts: Sequence[Part], size: int) -> None:
        self.entries, self.constraints = dict[Part, slice](), dict[Part, slice]()
        self.pairs = np.hstack([part.span.start + part.prior.pairs for part in parts])
        self.means, self.anchors, count = np.zeros((0, size)), np.zeros(0, np.int64), 0
        for part in parts:
            self.entries[part] = slice(count, count := count + part.prior.pairs.shape[1])
            if own := part.prior.constraints:
                self.constraints[part] = slice(len(self.means), len(self.means) + len(own.means))
                padding = (0, 0), (part.span.start, size - part.span.stop)
                self.means = np.vstack([self.means, np.pad(own.means, padding)])
                self.anchors = np.append(self.anchors, part.span.start + own.anchors)


class ConditionalPrior(NamedTuple):
    """The Gaussian prior of the coefficients, given the hyperparameters of each chain.

    Attributes
    ----------
    links : Links
    mean, diagonal : array (chains, coefficients)
        m, and the diagonal of P's sparse part.
    off : array (chains, entries)
        Its other entries, at the pairs of the `links`.
    firmness : array (chains, constraints)
        The precision of a typical effect under each constraint. That adds to P the outer product
        of its mean's weights, times this and over `CONSTRAINT_SD` squared.
    constant : array (chains,)
        log p(t) + log det(P) / 2.
    hypers : array (chains, hyperparameters)
        Their values.
    """

    links: Links
    mean: Array
    diagonal: Array
    off: Array
    firmness: Array
    constant: Array
    hypers: Array

    def times_precision(self, x: Array) -> Array:
        """Return P times each row of `x`."""
        product = self.diagonal * x
        if self.off.size:
            add_pairs_product(self.links.pairs, self.off, np.ascontiguousarray(x), product)
        if self.firmness.size:
            means = self.links.means
            product += (x @ means.T * self.firmness / CONSTRAINT_SD**2) @ means
        return product

    def scaled(self, factor: float, place: slice = slice(None)) -> "ConditionalPrior":
        """Return the prior in which some coefficients are `factor` times as precise."""
        roots = np.ones(self.diagonal.shape[1])
        roots[place] = np.sqrt(factor)
        return self._replace(
            diagonal=self.diagonal * roots**2,
            off=self.off * roots[self.links.pairs].prod(axis=0),
            firmness=self.firmness * roots[self.links.anchors] ** 2,
        )


class JointPrior:
    """The priors of some parts together.

    `hosts` names, for a parameter with no intercept of its own, those that hold it.

    Attributes
    ----------
    parts : sequence of Part
    size : int
        The number of coefficients.
    hypers : Hypers
    scale_places : array of int
        The places in t that are neither mixing nor of a term with local scales. They are few, and
        the approximation optimises them.
    links : Links
    transforms : list of (Part, Transform)
        The parts whose coefficients reach their columns through a non-linear map.
    with_local_scales, with_mixing : list of Part
    explicit : list of (Part, ExplicitTerm, callable)
        Each explicit prior, with the function that gives its log density and slope.
    """

    def __init__(self, parts: Sequence[Part], hosts: Mapping[str, Sequence[str]]) -> None:
        self.parts, self._hosts = parts, hosts
        self.size = sum(part.prior.size for part in parts)
        ordered = sorted(parts, key=lambda part: part.hypers.start)
        self.hypers = Hypers([hyper for part in ordered for hyper in part.prior.hypers])
        self.transforms = [(p, p.prior.transform) for p in parts if p.prior.transform]
        self.with_local_scales = [part for part in parts if part.prior.local_scales]
        local = [at for part in self.with_local_scales for at in self.coordinates(part)]
        self.with_mixing = [part for part in parts if part.prior.mixing]
        for part in self.with_mixing:
            own = self.coordinates(part)
            local += [*own[self.hypers.free[own] >= part.hypers.stop - part.prior.mixing]]
        self.links = Links(parts, self.size)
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
        steady = [part for part in parts if not part.prior.hypers and part.prior.covers is None]
        fixed = self._filled(steady, np.zeros((1, 0)))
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
        links, count = self.links, len(values)
        off, firmness = np.empty((count, links.pairs.shape[1])), np.empty((count, len(links.means)))
        log_determinant = np.zeros(count)
        for part in parts:
            hypers, span = values[:, part.hypers], part.span
            mean[:, span] = part.prior.mean(hypers)
            diagonal[:, span], off[:, links.entries[part]], own = part.prior.precision(hypers)
            if part in links.constraints:
                firmness[:, links.constraints[part]] = part.prior.constraint_scales(hypers) ** -2
            log_determinant += own
        return ConditionalPrior(links, mean, diagonal, off, firmness, log_determinant / 2, values)

    def loosened(self, prior: ConditionalPrior) -> ConditionalPrior:
        """Return a prior in which each term that has a `loose_precision` has only that."""
        diagonal, off = prior.diagonal.copy(), prior.off.copy()
        for part in self._varying:
            if (loose := part.prior.loose_precision(prior.hypers[:, part.hypers])) is not None:
                diagonal[:, part.span], off[:, self.links.entries[part]] = loose, 0.0
        return prior._replace(diagonal=diagonal, off=off)

    def redrawn(self, t: Array, b: Array, rng: np.random.Generator) -> Array:
        """Return `t` with its mixing coordinates drawn afresh, given `b` and the others."""
        t = t.copy()
        for part in self.with_mixing:
            own = self.coordinates(part)
            t[:, own] = part.prior.redraw(t[:, own], b[:, part.span], rng)
        return t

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
        own, transform, shifts = b[..., part.coefficients], part.prior.transform, []
        shift = ((transform.apply(own) if transform else own) @ part.prior.carried)[..., None]
        for host in self._hosts.get(part.parameter, [part.parameter]):
            term = linear_part(self.parts, host).term
            # A threshold enters the likelihood with the opposite sign to an intercept.
            first = np.eye(1, len(term.labels))[0] * (-1 if host == part.parameter else 1)
            shifts.append((term.coefficients(host).name, shift * first))
        return shifts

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
