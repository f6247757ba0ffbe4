"""The prior of group effects."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.errors import OptionError
from distreg.priors.hyper import Array, Hyper
from distreg.priors.prior import Prior
from distreg.priors.term import Choice, Description, Hint, TermPrior, namespace, standard_normal

DEFAULT_ETA = 2.0


def sd_labels(effects: Sequence[str], group: str) -> list[str]:
    """Name the standard deviations of a group term."""
    return [f"sd({effect} | {group})" for effect in effects]


def cor_labels(effects: Sequence[str], group: str) -> dict[tuple[int, int], str]:
    """Name the correlations of a group term, by the positions of their two effects."""
    pairs = itertools.combinations(range(len(effects)), 2)
    return {(i, j): f"cor({effects[i]}, {effects[j]} | {group})" for i, j in pairs}


class GroupPrior(TermPrior):
    """Normal effects, independent between levels; the coefficients run level by level.

    The hyperparameters are the standard deviations, then the partial correlations of a vine.
    Independent Beta priors on those make the correlation matrix LKJ (Lewandowski et al. 2009).
    """

    def __init__(
        self,
        group: str,
        effects: Sequence[str],
        levels: int,
        correlated: bool,
        moments: tuple[Array, Array],
        unit: float,
        chosen: Mapping[str, Choice],
    ) -> None:
        self.shape = (levels, len(effects))
        self.size, q = levels * len(effects), len(effects)
        self._sds = sd_labels(effects, group)
        self._cors = cor_labels(effects, group) if correlated else {}
        self.pairs = [(slice(j, None, q), slice(i, None, q)) for i, j in self._cors]

        # Centred slopes keep the default prior from depending on where x has its zero. The user's
        # priors are on the quantities that the summary shows, which do depend on it.
        mean, sd = moments
        untouched = chosen.keys().isdisjoint([*self._sds, *self._cors.values()])
        self._centred = bool(self._cors) and effects[0] == "Intercept" and untouched
        self._centring = np.eye(q)
        spread = np.hypot(mean, sd)
        if self._centred:
            self._centring[0, 1:], spread[1:] = -mean[1:], sd[1:]
        default = Prior("HalfStudentT", nu=3, sigma=1)
        scales = [
            Hyper(label, default, start=size / 2, unit=size).chosen(chosen.get(label))
            for label, size in zip(self._sds, unit / spread, strict=True)
        ]
        self._lkj, correlations = self._correlations(chosen)
        self.hypers = scales + correlations

    def _correlations(self, chosen: Mapping[str, Choice]) -> tuple[Description | None, list[Hyper]]:
        """Make the partial correlations, and say which LKJ prior they stand for, if any."""
        given = {chosen[label] for label in self._cors.values() if label in chosen}
        first = next(iter(given), Prior("LKJ", eta=DEFAULT_ETA))
        is_lkj = isinstance(first, Prior) and first.name == "LKJ"
        if len(given) > 1 or (len(self._cors) > 1 and not is_lkj):
            raise OptionError(
                f"The correlations {', '.join(self._cors.values())} constrain one another, so "
                "they share one prior: Prior('LKJ', eta=...)."
            )
        eta = first.parameters.get("eta") if isinstance(first, Prior) and is_lkj else DEFAULT_ETA
        if not isinstance(eta, float) or not 0 < eta < np.inf:
            raise OptionError(f"The prior {first!r} needs one positive number as eta.")
        hypers = []
        for (i, _), label in self._cors.items():
            shape = eta + (self.shape[1] - 2 - i) / 2
            beta = Prior("Beta", alpha=shape, beta=shape)
            hyper = Hyper(label, beta, start=0.0, unit=2.0, shift=-1.0, domain=(-1.0, 1.0))
            hypers.append(hyper.chosen(None if is_lkj else first))
        lkj = Description("", repr(first), "correlation matrix", bool(given))
        return (lkj if is_lkj else None), hypers

    def _triangle(self, hypers: Any) -> list[list[Any]]:
        """Return the rows of the Cholesky factor of one level's covariance, up to the diagonal."""
        q, rows = self.shape[1], []
        partial = {pair: hypers[..., q + at] for at, pair in enumerate(self._cors)}
        for j in range(q):
            left, row = hypers[..., j], []
            for i in range(j):
                share = partial.get((i, j), 0.0)
                row.append(left * share)
                left = left * (1 - share * share) ** 0.5
            rows.append([*row, left])
        return rows

    def _root(self, hypers: Any) -> Any:
        """Return that factor as a matrix (array or variable)."""
        xp, rows = namespace(hypers), self._triangle(hypers)
        padded = [row + [0.0 * row[0]] * (len(rows) - len(row)) for row in rows]
        return xp.stack([xp.stack(row, axis=-1) for row in padded], axis=-2)

    def columns(self, values: Array) -> Array:  # noqa: D102
        return values @ self._centring if self._centred else values

    def precision(self, hypers: Array) -> tuple[Array, list[Array], Array | float]:  # noqa: D102
        levels = self.shape[0]
        if not self._cors:
            return np.tile(hypers**-2, levels), [], -2 * levels * np.log(hypers).sum(axis=-1)
        root, inverse = self._triangle(hypers), list[list[Array]]()
        # By substitution, since a singular proposal must give inf rather than raise.
        for j, row in enumerate(root):
            sums = [sum(row[k] * inverse[k][i] for k in range(i, j)) for i in range(j)]
            inverse.append([*(-total / row[j] for total in sums), 1 / row[j]])

        def entry(i: int, j: int) -> Any:
            return np.asarray(sum(row[i] * row[j] for row in inverse[j:]))[:, None]

        diagonal = np.empty((len(hypers), *self.shape))
        for j in range(len(root)):
            diagonal[:, :, j] = entry(j, j)
        log_determinant = -2 * levels * sum(np.log(row[-1]) for row in root)
        return (
            diagonal.reshape(len(hypers), -1),
            [entry(*pair) for pair in self._cors],
            log_determinant,
        )

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:  # noqa: D102
        effects = b.reshape((*b.shape[:-1], *self.shape))
        root = self._centring @ self._root(hypers)
        sd = namespace(b).sqrt((root**2).sum(axis=-1))
        scales = {label: sd[..., i] for i, label in enumerate(self._sds)}
        for (i, j), label in self._cors.items():
            product = (root[..., i, :] * root[..., j, :]).sum(axis=-1)
            scales[label] = product / (sd[..., i] * sd[..., j])
        if self._centred:
            return effects @ self._centring.T, scales
        # The same values without rounding, so that a fixed one stays exactly constant.
        exact = [*self._sds, *list(self._cors.values())[: self.shape[1] - 1]]
        return effects, scales | {label: hypers[..., i] for i, label in enumerate(exact)}

    def describe(self) -> list[Description]:  # noqa: D102
        rows, q = super().describe(), self.shape[1]
        if self._lkj:
            rows[q:] = [self._lkj._replace(term=label) for label in self._cors.values()]
        note = ", with the slopes' variables centred" * self._centred
        return [row._replace(acts_on=row.acts_on + note) for row in rows]

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:  # noqa: D102
        root, typical = self._root(hypers), self._root(hint.hypers)
        start = np.linalg.solve(typical, hint.coefficients.reshape(self.shape).T).T
        information = hint.information.reshape(self.shape)
        z = standard_normal(name, pt.diagonal(root), np.diag(typical), information, start)
        return (z @ root.T).ravel()
