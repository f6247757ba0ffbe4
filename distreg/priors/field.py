"""Priors whose sparse precision links the levels of a term: Gaussian Markov random fields."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.linalg.precision import SparsePrecision
from distreg.priors.term import CONSTRAINT_SD, Hint, TermPrior, namespace


class FieldPrior(TermPrior):
    """A prior on (levels, columns) of coefficients, given by its precision alone.

    A subclass sets `shape`, and defines `spreads` and a `precision` that also takes PyTensor
    variables. Its PyMC form follows from those. That form is *partly centred*: each column is
    divided by a power of its scale, which is near 1 where the data say little about each level and
    near 0 where they say much. Its constraints are left loose, and are tightened afterwards.
    """

    shape: tuple[int, int]

    def spreads(self, hypers: Any) -> Any:
        """Return the scale of each column (array or variable)."""
        raise NotImplementedError

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:  # noqa: D102
        return b.reshape((*b.shape[:-1], *self.shape)), super().report(b, hypers)[1]

    def internal(self, coefficients: Array) -> Array:  # noqa: D102
        return coefficients.reshape(len(coefficients), -1)

    def log_density(self, b: Any, hypers: Any) -> Any:
        """Return the log density of one vector, with loose constraints, as a PyTensor variable."""
        diagonal, entries, log_determinant = self.precision(hypers[None])
        first, second = self.pairs
        square = (diagonal * b**2).sum() + 2 * (entries * b[first] * b[second]).sum()
        if self.constraints:
            square += ((self.constraints.means @ b / self.constraint_scales(hypers)) ** 2).sum()
        return (pt.sum(log_determinant) - square) / 2

    def _draw(self, hypers: Array, rng: np.random.Generator, pattern: SparsePrecision) -> Array:
        """Draw from that density."""
        diagonal, entries, _ = self.precision(hypers[None])
        z, diagonal = rng.standard_normal((self.size, 1)), diagonal[0].copy()
        if not self.constraints:
            return pattern.factor(diagonal, np.ravel(entries)).unwhiten(z)[:, 0]
        (means, shifts, anchors), scales = self.constraints, self.constraint_scales(hypers)
        diagonal[anchors] += scales**-2
        b = pattern.factor(diagonal, np.ravel(entries)).unwhiten(z)[:, 0]
        return b + (scales * rng.standard_normal(len(means)) - means @ b) @ shifts

    def _divisors(self, hypers: Any, hint: Hint) -> Any:
        """Return what each coefficient is divided by in the PyMC form (array or variable)."""
        information = np.maximum(hint.information, 0)
        precision = information + self.precision(hint.hypers[None])[0][0]
        centring = (information / precision).reshape(self.shape).mean(axis=0)
        powers = (self.spreads(hypers) / self.spreads(hint.hypers)) ** (1 - centring)
        return powers[..., np.arange(self.size) % self.shape[1]] * precision**-0.5

    def _tightened(self, b: Any, factor: float) -> Any:
        """Multiply the constrained means by a factor."""
        if not self.constraints:
            return b
        return b + (factor - 1) * (b @ self.constraints.means.T) @ self.constraints.shifts

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:  # noqa: D102
        import pymc as pm

        def logp(raw: Any, hypers: Any, divisors: Any) -> Any:
            return self.log_density(raw * divisors, hypers) + pt.log(divisors).sum()

        def random(hypers: Array, divisors: Array, rng: Any = None, size: Any = None) -> Array:
            if not patterns:
                patterns.append(SparsePrecision(self.size, self.pairs))
            return self._draw(hypers, rng, patterns[0]) / divisors

        patterns: list[SparsePrecision] = []
        divisors = pt.specify_shape(self._divisors(hypers, hint), self.size)
        raw = pm.CustomDist(
            name, hypers, divisors, logp=logp, random=random, signature="(k),(n)->(n)"
        )
        raw.tag.start = hint.coefficients / self._divisors(hint.hypers, hint)
        return self._tightened(raw * divisors, CONSTRAINT_SD)

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:  # noqa: D102
        return {name: self._tightened(b, 1 / CONSTRAINT_SD) / self._divisors(hypers, hint)}


def joined(*pieces: Any) -> Any:
    """Put arrays or variables side by side, along their last axis."""
    xp = pt if any(namespace(piece) is pt for piece in pieces) else np
    return xp.concatenate(pieces, axis=-1)
