"""The prior of group effects."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.data.points import Points
from distreg.errors import OptionError
from distreg.priors import yielding
from distreg.priors.hyper import Hyper
from distreg.priors.prior import Description, Prior
from distreg.priors.spread import bulk
from distreg.priors.term import Choice, Estimate, Hint, TermPrior, namespace
from distreg.priors.transforms import raw_of_standard, standard_normal


def sd_labels(effects: Sequence[str], group: str) -> list[str]:
    """Name the standard deviations of a group term."""
    return [f"sd({effect} | {group})" for effect in effects]


def cor_labels(effects: Sequence[str], group: str) -> dict[tuple[int, int], str]:
    """Name the correlations of a group term, by the positions of their two effects."""
    pairs = itertools.combinations(range(len(effects)), 2)
    return {(i, j): f"cor({effects[i]}, {effects[j]} | {group})" for i, j in pairs}


@dataclass(frozen=True, eq=False)
class GroupDefault:
    """The default prior of a group term.

    Attributes
    ----------
    centre : array
        The value of each slope's variable at which the intercept's sd and the correlations have
        their priors. Its mean keeps those from depending on where the variable has its zero.
    units, stretch : array
        The size of a substantial sd of each effect, and how many times its prior has been widened.
    scale : Prior
        That of each sd, in those units.
    eta : float
        Of the LKJ prior of the correlations.
    """

    centre: Array
    units: Array
    stretch: Array
    scale: Prior
    eta: float


def learn_group(points: Points, unit: float, centred: bool, robust: bool = True) -> GroupDefault:
    """Scale the default prior of a group term to its columns.

    If `centred`, the first is an intercept that the others are correlated with. If `robust`, the
    prior also suits the rows that are left when far ones are trimmed.
    """
    centre = points.average()
    centre[: 1 if centred else None] = 0.0
    units = unit / np.sqrt(points.average(lambda values: (values - centre) ** 2))
    for j in np.flatnonzero(np.ptp(points.extent, axis=0)) if robust else ():
        column = points.mapped(itemgetter((slice(None), j)))
        if found := bulk(column, np.array([[units[j] / unit]]), centred):
            centre[j], units[j] = found[0].item(), units[j] * found[1].item()
    # An eta of 1 is uniform. More would pull a strong correlation in, and distort the sds with it.
    return GroupDefault(
        centre, units, np.ones(len(units)), Prior("HalfStudentT", nu=3, sigma=1), 1.0
    )


class GroupPrior(TermPrior):
    """Normal effects, independent between levels; the coefficients run level by level.

    The hyperparameters are the standard deviations, then the partial correlations of a vine.
    Independent Beta priors on those make the correlation matrix LKJ (Lewandowski et al. 2009).

    The default acts on the effects with the slopes' variables centred, and a user's prior on those
    that the summary shows. The two differ in the intercept's sd and in the correlations. If the
    user sets one of these, the other must keep the marginal prior that the default implies. So the
    default's own value of the first stays in the model, as *spare* hyperparameters that come last
    and that no effect depends on.
    """

    def __init__(
        self,
        group: str,
        effects: Sequence[str],
        levels: int,
        correlated: bool,
        default: GroupDefault,
        chosen: Mapping[str, Choice],
    ) -> None:
        self.shape, self._default = (levels, len(effects)), default
        self.size, q = levels * len(effects), len(effects)
        self._sds = sd_labels(effects, group)
        self._cors = cor_labels(effects, group) if correlated else {}
        self.pairs = [(slice(j, None, q), slice(i, None, q)) for i, j in self._cors]
        # It turns the centred effects into those of the summary.
        self._uncentring = np.eye(q)
        self._uncentring[0] -= default.centre

        units = default.units * default.stretch
        scales = [
            Hyper(label, default.scale, start=unit / 2, unit=unit)
            for label, unit in zip(self._sds, units, strict=True)
        ]
        self._lkj, correlations = self._correlations(chosen)
        self.hypers = [hyper.chosen(chosen.get(hyper.label)) for hyper in scales] + correlations
        own_sd, own_cors = self._sds[0] in chosen, any(x in chosen for x in self._cors.values())
        self._centred = bool(default.centre.any()) and not (own_sd or own_cors)
        # If there are spares: which hyperparameters are the default's own sds and correlations.
        self._twin: list[int] = []
        if default.centre.any() and own_sd != own_cors:
            self._add_spares(scales[0], own_sd)

    def _add_spares(self, centred_sd: Hyper, own_sd: bool) -> None:
        hypers, q = list(self.hypers), self.shape[1]
        self._centred_sd, self._centred_density = centred_sd, centred_sd.kernel()
        # Any prior of about the right width serves for the sd at zero: `_log_centring` undoes it.
        width = np.linalg.norm(self._uncentring[0] * self._default.units * self._default.stretch)
        at_zero = replace(centred_sd, start=width / 2, unit=width)
        self._width, self._twin = width, list(range(len(hypers)))
        if own_sd:
            spares, self._twin[0] = [at_zero], len(hypers)
        else:
            hypers[0], (_, spares) = at_zero, self._correlations({})
            self._twin[q:] = range(len(hypers), len(hypers) + len(spares))
        self.hypers = hypers + [replace(spare, label=f"spare {spare.label}") for spare in spares]

    def _correlations(self, chosen: Mapping[str, Choice]) -> tuple[Description | None, list[Hyper]]:
        """Make the partial correlations, and say which LKJ prior they stand for, if any."""
        given = {chosen[label] for label in self._cors.values() if label in chosen}
        first = next(iter(given), Prior("LKJ", eta=self._default.eta))
        is_lkj = isinstance(first, Prior) and first.name == "LKJ"
        if len(given) > 1 or (len(self._cors) > 1 and not is_lkj):
            raise OptionError(
                f"The correlations {', '.join(self._cors.values())} constrain one another, so "
                "they share one prior: Prior('LKJ', eta=...)."
            )
        eta = first.parameters.get("eta") if isinstance(first, Prior) and is_lkj else 1.0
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

    def _log_centring(self, hypers: Array) -> Array:
        """Return the log ratio of the default's density to that of the hyperparameters' own priors.

        Centring keeps the volume of covariance matrices and their determinant. So with q effects,
        the intercept's sd s at zero, and c at the centre, the default has the density

            p(c) p(other sds) LKJ(correlations at zero) (s / c)^(q + 2 eta - 2).
        """
        twin = hypers[..., self._twin]
        centring = 2 * np.eye(self.shape[1])[0] - self._uncentring[0]
        at_zero, centred = twin[..., 0], np.linalg.norm(centring @ self._root(twin), axis=-1)
        # These are densities of the logs, which accounts for one more power of the ratio.
        wanted = self._centred_density(np.log(centred / self._centred_sd.unit))[1]
        given = self._centred_density(np.log(at_zero / self._width))[1]
        power = self.shape[1] + 2 * self._default.eta - 1
        return wanted - given + power * np.log(at_zero / centred)

    def columns(self, values: Array) -> Array:  # noqa: D102
        return values @ self._uncentring if self._centred else values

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
        log_determinant: Any = -2 * levels * sum(np.log(row[-1]) for row in root)
        if self._twin:
            # The posterior takes half of this.
            log_determinant += 2 * self._log_centring(hypers)
        return (
            diagonal.reshape(len(hypers), -1),
            [entry(*pair) for pair in self._cors],
            log_determinant,
        )

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:  # noqa: D102
        effects, root = b.reshape((*b.shape[:-1], *self.shape)), self._root(hypers)
        if self._centred:
            effects, root = effects @ self._uncentring.T, self._uncentring @ root
        sd = namespace(b).sqrt((root**2).sum(axis=-1))
        scales = {label: sd[..., i] for i, label in enumerate(self._sds)}
        for (i, j), label in self._cors.items():
            product = (root[..., i, :] * root[..., j, :]).sum(axis=-1)
            scales[label] = product / (sd[..., i] * sd[..., j])
        # The same values without rounding, so that a fixed one stays exactly constant.
        exact = dict(enumerate([*self._sds, *list(self._cors.values())[: self.shape[1] - 1]]))
        if self._centred:
            exact = {i: exact[i] for i in range(1, self.shape[1])}
        return effects, scales | {label: hypers[..., i] for i, label in exact.items()}

    def widened(self, estimate: Estimate) -> tuple[float, GroupDefault]:  # noqa: D102
        factors = yielding.scale_stretches(self.hypers[: self.shape[1]], estimate)
        return np.log(factors).sum(), replace(
            self._default, stretch=factors * self._default.stretch
        )

    def describe(self) -> list[Description]:  # noqa: D102
        q = self.shape[1]
        rows = super().describe()[: q + len(self._cors)]
        if self._twin and not rows[0].by_user:
            rows[0] = rows[0]._replace(prior=self._centred_sd.describe())
        if self._lkj:
            rows[q:] = [self._lkj._replace(term=label) for label in self._cors.values()]
        for i, row in enumerate(rows):
            if self._default.centre.any() and not row.by_user:
                row = row._replace(acts_on=f"{row.acts_on}, with the slopes' variables centred")
            rows[i] = yielding.noted(row, i < q and self._default.stretch[i] > 1)
        return rows

    def write_hypers(self, name: str, start: Array, log_sigma: Any) -> Any:
        """With spares, draw the default's centred values, and compute those at zero from them."""
        if not self._twin:
            return super().write_hypers(name, start, log_sigma)
        start, (first, *partial) = start.copy(), self._recentred
        start[first], start[partial] = self._centred_sd.start, 0.0
        drawn = self._write(self._as_drawn(), name, start)
        return drawn[self._recentred].set(self._moved(self._uncentring, drawn[self._twin]))

    @property
    def _recentred(self) -> list[int]:
        """With spares, the places of the default's values that depend on the centring."""
        return [self._twin[0], *self._twin[self.shape[1] :]]

    def _as_drawn(self) -> list[Hyper]:
        hypers, first = list(self.hypers), self._twin[0]
        hypers[first] = replace(self._centred_sd, label=hypers[first].label)
        return hypers

    def _moved(self, matrix: Array, hypers: Any) -> Any:
        """Return the first sd and the partial correlations of `matrix` times the effects."""
        xp, moved = namespace(hypers), matrix @ self._root(hypers)
        root = xp.linalg.cholesky(moved @ moved.mT)
        shares = [
            root[..., j, i] / xp.sqrt((root[..., j, i:] ** 2).sum(axis=-1)) for i, j in self._cors
        ]
        return xp.stack([root[..., 0, 0], *shares], axis=-1)

    def raw_hypers(self, name: str, hypers: Array, log_sigma: Any) -> dict[str, Array]:  # noqa: D102
        if not self._twin:
            return super().raw_hypers(name, hypers, log_sigma)
        drawn, centring = hypers.copy(), np.linalg.inv(self._uncentring)
        drawn[:, self._recentred] = self._moved(centring, hypers[:, self._twin])
        return self._raw(self._as_drawn(), name, drawn)

    def internal(self, coefficients: Array) -> Array:  # noqa: D102
        if self._centred:
            coefficients = coefficients @ np.linalg.inv(self._uncentring).T
        return coefficients.reshape(len(coefficients), -1)

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:  # noqa: D102
        root, typical = self._root(hypers), np.diag(self._root(hint.hypers))
        z = np.linalg.solve(root, b.reshape(-1, *self.shape).mT).mT
        sd, information = np.diagonal(root, axis1=1, axis2=2), hint.information.reshape(self.shape)
        return {name: raw_of_standard(z, sd[:, None], typical, information)}

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:  # noqa: D102
        root, typical = self._root(hypers), self._root(hint.hypers)
        start = np.linalg.solve(typical, hint.coefficients.reshape(self.shape).T).T
        information = hint.information.reshape(self.shape)
        z = standard_normal(name, pt.diagonal(root), np.diag(typical), information, start)
        return (z @ root.T).ravel()
