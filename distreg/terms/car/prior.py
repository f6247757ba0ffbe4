"""Conditional autoregressions, scaled so that their sd is the typical sd of a region's effect.

Let W hold the weights of the edges, and the diagonal D each region's total weight.

======== ==========================================================================================
icar     The precision is D - W (Besag 1974), and the effects of each connected part sum to zero.
bym2     An icar field with a share rho of the variance, and independent effects with the rest
         (Riebler et al. 2016).
proper   The precision is D - rho W.
======== ==========================================================================================

Each connected part's precision is multiplied by the geometric mean of its marginal variances
(Sørbye and Rue 2014), and an island is an independent effect (Freni-Sterrantino et al. 2018).
"""

# TermPrior documents the methods.
# ruff: noqa: D102

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from distreg.arrays import Array, Indices
from distreg.covariates.structures import Structure
from distreg.linalg.precision import SparsePrecision
from distreg.priors.field import FieldPrior, joined
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description
from distreg.priors.scales import ScalesDefault
from distreg.priors.term import Choice, Constraints, Estimate, namespace

# A proper field's scaling and determinant are smooth in log(1 - rho). A Chebyshev series of this
# degree gives them to eight digits, down to this value, where rho is 1 for all purposes.
_DEGREE, _LEAST_LOG = 64, -18.0


def _degrees(graph: Structure) -> Array:
    """Return the diagonal of D, with 1 for an island."""
    totals = np.bincount(graph.pairs.ravel(), np.tile(graph.entries, 2), len(graph.labels))
    return np.where(totals > 0, totals, 1.0)


def _mean_by(parts: Indices, values: Array) -> Array:
    return np.bincount(parts, values) / np.bincount(parts)


class IntrinsicPrior(FieldPrior):
    """The icar prior. `parts` numbers the connected parts, and `table` is from `tabulate`."""

    effects: tuple[str, ...] = ("effect",)
    has_rho = False

    def __init__(
        self,
        graph: Structure,
        parts: Indices,
        table: Array,
        default: ScalesDefault,
        labels: Sequence[str],
        chosen: Mapping[str, Choice],
    ) -> None:
        self._graph, self._parts, self._table, self._default = graph, parts, table, default
        self._degrees, q = _degrees(graph), len(self.effects)
        self.shape, self.size, self.pairs = (len(parts), q), len(parts) * q, q * graph.pairs
        self.hypers = default.sds(labels[:1], chosen)
        if self.has_rho:
            rho = Hyper(labels[1], default.priors[1], start=0.5, domain=(0.0, 1.0))
            self.hypers = [*self.hypers, rho.chosen(chosen.get(rho.label))]
        self.constraints = self._constraints()

    def _constraints(self) -> Constraints | None:
        sizes, q = np.bincount(self._parts), self.shape[1]
        linked = np.flatnonzero(sizes > 1)
        shifts = np.zeros((len(linked), self.size))
        shifts[:, ::q] = np.equal.outer(linked, self._parts)
        return Constraints(shifts / sizes[linked, None], shifts, shifts.argmax(axis=1))

    @staticmethod
    def tabulate(graph: Structure, parts: Indices) -> Array:
        """Return the mean log variance of each part, before it is scaled.

        With one region of each part anchored, the field v is proper. The effects are v less its
        mean, whose variances are var(v) - 2 cov(v, mean) + var(mean).
        """
        sizes, diagonal = np.bincount(parts), _degrees(graph)
        diagonal[np.unique(parts, return_index=True)[1][sizes > 1]] *= 2
        root = SparsePrecision(len(parts), graph.pairs).factor(diagonal, -graph.entries)
        with_mean = root.solve(1 / sizes[parts, None])[:, 0]
        variances = root.variances() - 2 * with_mean + _mean_by(parts, with_mean)[parts]
        return _mean_by(parts, np.log(np.where(sizes[parts] > 1, variances, 1.0)))

    def spreads(self, hypers: Any) -> Any:
        return hypers[..., :1]

    def constraint_scales(self, hypers: Any) -> Any:
        assert self.constraints
        return self.spreads(hypers)[..., :1] * np.ones(len(self.constraints.anchors))

    def _scaled(self, sd: Any) -> tuple[Any, Any]:
        """Return the diagonal and the entries of the field of some sds, (chains, 1)."""
        scaling = np.exp(self._table)[self._parts]
        entries = -self._graph.entries * scaling[self._graph.pairs[0]]
        return scaling * self._degrees / sd**2, entries / sd**2

    def precision(self, hypers: Any) -> tuple[Any, Any, Any]:
        log_determinant = -2 * self.size * namespace(hypers).log(hypers[:, 0])
        return *self._scaled(hypers[:, :1]), log_determinant

    def widened(self, estimate: Estimate) -> tuple[float, ScalesDefault]:
        return self._default.widened(self.hypers, estimate)

    def describe(self) -> list[Description]:
        sd, *others = self._default.noted(super().describe())
        return [sd, *(row._replace(acts_on="between 0 and 1") for row in others)]


class Bym2Prior(IntrinsicPrior):
    """The bym2 prior. Each region has two coefficients, which add up to its effect."""

    effects, has_rho = ("spatial", "unstructured"), True

    def spreads(self, hypers: Any) -> Any:
        rho = hypers[..., 1:]
        return hypers[..., :1] * joined(rho, 1 - rho) ** 0.5

    def precision(self, hypers: Any) -> tuple[Any, Any, Any]:
        xp, sds = namespace(hypers), self.spreads(hypers)
        spatial, entries = self._scaled(sds[:, :1])
        both = xp.stack([spatial, xp.ones_like(spatial) / sds[:, 1:] ** 2], axis=-1)
        return both.reshape((-1, self.size)), entries, -2 * self.shape[0] * xp.log(sds).sum(axis=1)


class ProperPrior(IntrinsicPrior):
    """The proper prior, whose scaling and determinant depend on rho, and so are tabulated."""

    has_rho = True

    def _constraints(self) -> None:
        return None

    @staticmethod
    def tabulate(graph: Structure, parts: Indices) -> Array:
        """Return Chebyshev series for each part's mean log variance, then the log determinant."""
        pattern, degrees = SparsePrecision(len(parts), graph.pairs), _degrees(graph)
        points, values = chebyshev.chebpts1(_DEGREE + 1), []
        for rho in -np.expm1(_LEAST_LOG * (1 + points) / 2):
            root = pattern.factor(degrees, -rho * graph.entries)
            logs = _mean_by(parts, np.log(root.variances()))
            values.append([*logs, root.log_determinant + logs[parts].sum()])
        return chebyshev.chebfit(points, np.array(values), _DEGREE)

    def precision(self, hypers: Any) -> tuple[Any, Any, Any]:
        xp, sd = namespace(hypers), hypers[:, :1]
        log_gap = xp.maximum(xp.log1p(-hypers[:, 1:]), _LEAST_LOG)
        series = (
            xp.cos(xp.arccos(2 * log_gap / _LEAST_LOG - 1) * np.arange(_DEGREE + 1)) @ self._table
        )
        scaling = xp.exp(series[:, :-1])[:, self._parts] / sd**2
        entries = xp.expm1(log_gap) * self._graph.entries * scaling[:, self._graph.pairs[0]]
        return scaling * self._degrees, entries, series[:, -1] - 2 * self.size * xp.log(sd[:, 0])


PRIORS: dict[str, type[IntrinsicPrior]] = {
    "bym2": Bym2Prior,
    "icar": IntrinsicPrior,
    "proper": ProperPrior,
}


def connected_parts(graph: Structure) -> Indices:
    """Return the number of each region's connected part."""
    return sparse.csgraph.connected_components(graph.matrix)[1].astype(np.int64)
