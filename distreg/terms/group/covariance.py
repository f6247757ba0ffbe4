"""The covariance of one group's effects, and its prior."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from distreg.arrays import Array, Indices
from distreg.data.points import Points
from distreg.errors import OptionError
from distreg.priors import yielding
from distreg.priors.hyper import Hyper, log_prior_of_each, raw_of_each, write_each
from distreg.priors.prior import Description, Prior
from distreg.priors.scales import half_t
from distreg.priors.spread import bulk
from distreg.priors.term import Choice, Estimate, namespace


def sd_labels(effects: Sequence[str], group: str, suffix: str = "") -> list[str]:
    """Name the standard deviations of a group term."""
    return [f"sd({effect} | {group}){suffix}" for effect in effects]


def cor_labels(effects: Sequence[str], group: str, suffix: str = "") -> dict[tuple[int, int], str]:
    """Name the correlations of a group term, by the positions of their two effects."""
    pairs = itertools.combinations(range(len(effects)), 2)
    return {(i, j): f"cor({effects[i]}, {effects[j]} | {group}){suffix}" for i, j in pairs}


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
    return GroupDefault(centre, units, np.ones(len(units)), half_t(), 1.0)


def joint_default(defaults: Sequence[GroupDefault]) -> GroupDefault:
    """Return the default of several terms' effects, side by side."""
    fields = ("centre", "units", "stretch")
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(x, name) for x in defaults]) for name in fields
    }
    return replace(defaults[0], **joined)


class Covariance:
    """The covariance matrix of a group's q effects, as a function of its hyperparameters.

    The hyperparameters are the standard deviations, then the partial correlations of a vine.
    Independent Beta priors on those make the correlation matrix LKJ (Lewandowski et al. 2009).

    The default acts on the effects with the slopes' variables centred, and a user's prior on those
    that the summary shows. The two differ in the intercept's sd and in the correlations. If the
    user sets one of these, the other must keep the marginal prior that the default implies. So the
    default's own value of the first stays in the model, as *spare* hyperparameters that come last
    and that no effect depends on. That needs one intercept, which comes first. With others, such a
    prior of the user's ends the centring.

    Parameters
    ----------
    sds : sequence of str
    cors : mapping
        The label of each correlation, by the places of its effects. It has all pairs or none.
    default : GroupDefault
    chosen : mapping
        The user's priors, by those labels.
    intercepts : array of int, optional
        For each effect, the place of the intercept that it is centred against. By default 0.

    Attributes
    ----------
    hypers : list of Hyper
    uncentring : array (q, q)
        Turns the internal effects into those of the summary.
    """

    def __init__(
        self,
        sds: Sequence[str],
        cors: Mapping[tuple[int, int], str],
        default: GroupDefault,
        chosen: Mapping[str, Choice],
        intercepts: Indices | None = None,
    ) -> None:
        self._sds, self.cors, self.default = sds, cors, default
        self.size = q = len(sds)
        # Where the hyperparameters have the partial correlation for each place below the diagonal.
        self._partial_places = np.zeros((q, q), int)
        for at, (i, j) in enumerate(cors, q):
            self._partial_places[j, i] = at
        self._has_partial, self._earlier = 1.0 * (self._partial_places > 0), np.tri(q, k=-1).T
        self._uncentring = np.eye(q)
        self._uncentring[0 if intercepts is None else intercepts, np.arange(q)] -= default.centre
        # The intercepts that centring changes.
        self._moving = np.flatnonzero((self._uncentring != np.eye(q)).any(axis=1)).tolist()

        units = default.units * default.stretch
        scales = [
            Hyper(label, default.scale, start=unit / 2, unit=unit)
            for label, unit in zip(self._sds, units, strict=True)
        ]
        self._lkj, correlations = self._correlations(chosen)
        self.hypers = [hyper.chosen(chosen.get(hyper.label)) for hyper in scales] + correlations
        own_sd = any(sds[i] in chosen for i in self._moving)
        own_cors = any(x in chosen for x in cors.values())
        self._centred = bool(self._moving) and not (own_sd or own_cors)
        self.uncentring = self._uncentring if self._centred else np.eye(q)
        # If there are spares: which hyperparameters are the default's own sds and correlations.
        self._twin: list[int] = []
        if self._moving == [0] and own_sd != own_cors:
            self._add_spares(scales[0], own_sd)
        elif not self._centred:
            for i in (i for i in self._moving if sds[i] not in chosen):
                self.hypers[i] = self._at_zero(scales[i], i)

    def _at_zero(self, centred_sd: Hyper, i: int) -> Hyper:
        """Widen the default of an intercept's sd by what the slopes add, away from the centre."""
        width = np.linalg.norm(self._uncentring[i] * self.default.units * self.default.stretch)
        return replace(centred_sd, start=width / 2, unit=width)

    def _add_spares(self, centred_sd: Hyper, own_sd: bool) -> None:
        hypers, q = list(self.hypers), self.size
        self._centred_sd, self._centred_density = centred_sd, centred_sd.kernel()
        # Any prior of about the right width serves for the sd at zero: `log_centring` undoes it.
        at_zero = self._at_zero(centred_sd, 0)
        self._width, self._twin = at_zero.unit, list(range(len(hypers)))
        if own_sd:
            spares, self._twin[0] = [at_zero], len(hypers)
        else:
            hypers[0], (_, spares) = at_zero, self._correlations({})
            self._twin[q:] = range(len(hypers), len(hypers) + len(spares))
        self.hypers = hypers + [replace(spare, label=f"spare {spare.label}") for spare in spares]

    def _correlations(self, chosen: Mapping[str, Choice]) -> tuple[Description | None, list[Hyper]]:
        """Make the partial correlations, and say which LKJ prior they stand for, if any."""
        given = {chosen[label] for label in self.cors.values() if label in chosen}
        first = next(iter(given), Prior("LKJ", eta=self.default.eta))
        is_lkj = isinstance(first, Prior) and first.name == "LKJ"
        if len(given) > 1 or (len(self.cors) > 1 and not is_lkj):
            raise OptionError(
                f"The correlations {', '.join(self.cors.values())} constrain one another, so "
                "they share one prior: Prior('LKJ', eta=...)."
            )
        eta = first.parameters.get("eta") if isinstance(first, Prior) and is_lkj else 1.0
        if not isinstance(eta, float) or not 0 < eta < np.inf:
            raise OptionError(f"The prior {first!r} needs one positive number as eta.")
        hypers = []
        for (i, _), label in self.cors.items():
            shape = eta + (self.size - 2 - i) / 2
            beta = Prior("Beta", alpha=shape, beta=shape)
            hyper = Hyper(label, beta, start=0.0, unit=2.0, shift=-1.0, domain=(-1.0, 1.0))
            hypers.append(hyper.chosen(None if is_lkj else first))
        lkj = Description("", repr(first), "correlation matrix", bool(given))
        return (lkj if is_lkj else None), hypers

    def root(self, hypers: Any) -> Any:
        """Return the Cholesky factor of the internal effects' covariance (array or variable).

        Along a row, each partial correlation takes its share of the sd that those before it leave.
        """
        xp, q = namespace(hypers), self.size
        partial = hypers[..., self._partial_places] * self._has_partial
        left = xp.exp(xp.log1p(-partial * partial) @ self._earlier / 2)
        return hypers[..., :q, None] * left * (partial + np.eye(q))

    def log_centring(self, hypers: Array) -> Array | float:
        """Return the log ratio of the default's density to that of the hyperparameters' own priors.

        Centring keeps the volume of covariance matrices and their determinant. So with q effects,
        the intercept's sd s at zero, and c at the centre, the default has the density

            p(c) p(other sds) LKJ(correlations at zero) (s / c)^(q + 2 eta - 2).
        """
        if not self._twin:
            return 0.0
        twin = hypers[..., self._twin]
        centring = 2 * np.eye(self.size)[0] - self._uncentring[0]
        at_zero, centred = twin[..., 0], np.linalg.norm(centring @ self.root(twin), axis=-1)
        # These are densities of the logs, which accounts for one more power of the ratio.
        wanted = self._centred_density(np.log(centred / self._centred_sd.unit))[1]
        given = self._centred_density(np.log(at_zero / self._width))[1]
        power = self.size + 2 * self.default.eta - 1
        return wanted - given + power * np.log(at_zero / centred)

    def inverse(self, hypers: Any) -> tuple[Any, Any]:
        """Return the inverse, (..., q * q), and its log determinant (arrays or variables)."""
        xp, q = namespace(hypers), self.size
        if not self.cors:
            sd = hypers[..., :q]
            return (sd**-2)[..., np.arange(q * q) % q] * np.eye(q).ravel(), -2 * xp.log(sd).sum(-1)
        root, places = self.root(hypers), np.arange(q)
        diagonal = root[..., places, places]
        # By substitution, since a singular proposal must give inf rather than raise. Each round
        # settles one more row.
        steps = -root * self._has_partial / diagonal[..., None]
        inverse = first = np.eye(q) / diagonal[..., None]
        for _ in range(q - 1):
            inverse = first + steps @ inverse
        square = inverse.mT @ inverse
        return square.reshape((*square.shape[:-2], q * q)), -2 * xp.log(diagonal).sum(-1)

    def scales(self, hypers: Any) -> dict[str, Any]:
        """Return the sds and correlations that the summary shows (arrays or variables)."""
        labels = [*self._sds, *self.cors.values()]
        if not self.cors:
            return {label: hypers[..., i] for i, label in enumerate(labels)}
        root = self.uncentring @ self.root(hypers)
        sd = namespace(hypers).sqrt((root**2).sum(axis=-1))
        scales = {label: sd[..., i] for i, label in enumerate(self._sds)}
        for (i, j), label in self.cors.items():
            product = (root[..., i, :] * root[..., j, :]).sum(axis=-1)
            scales[label] = product / (sd[..., i] * sd[..., j])
        # The same values without rounding, so that a fixed one stays exactly constant.
        exact = {*range(self.size)} - {*self._moving} if self._centred else range(2 * self.size - 1)
        return scales | {labels[i]: hypers[..., i] for i in exact}

    def stretches(self, estimate: Estimate) -> Array:
        """Return the factor by which to widen the default prior of each sd."""
        return yielding.scale_stretches(self.hypers[: self.size], estimate)

    def describe(self) -> list[Description]:
        """List the priors of the sds, and then of the correlations."""
        q = self.size
        shown = self.hypers[: q + len(self.cors)]
        rows = [Description(h.label, h.describe(), "link scale", h.by_user) for h in shown]
        if self._twin and not rows[0].by_user:
            rows[0] = rows[0]._replace(prior=self._centred_sd.describe())
        if self._lkj:
            rows[q:] = [self._lkj._replace(term=label) for label in self.cors.values()]
        for i, row in enumerate(rows):
            if (self._centred or self._twin) and not row.by_user:
                row = row._replace(acts_on=f"{row.acts_on}, with the slopes' variables centred")
            rows[i] = yielding.noted(row, i < q and self.default.stretch[i] > 1)
        return rows

    def write_hypers(self, name: str, start: Array) -> Any:
        """Add the hyperparameters to the PyMC model in context, and return them as a vector.

        With spares, it draws the default's centred values, and computes those at zero from them.
        """
        if not self._twin:
            return write_each(self.hypers, name, start)
        start, (first, *partial) = start.copy(), self._recentred
        start[first], start[partial] = self._centred_sd.start, 0.0
        drawn = write_each(self._as_drawn(), name, start)
        return drawn[self._recentred].set(self._moved(self._uncentring, drawn[self._twin]))

    @property
    def _recentred(self) -> list[int]:
        """With spares, the places of the default's values that depend on the centring."""
        return [self._twin[0], *self._twin[self.size :]]

    def _as_drawn(self) -> list[Hyper]:
        hypers, first = list(self.hypers), self._twin[0]
        hypers[first] = replace(self._centred_sd, label=hypers[first].label)
        return hypers

    def _moved(self, matrix: Array, hypers: Any) -> Any:
        """Return the first sd and the partial correlations of `matrix` times the effects."""
        xp, moved = namespace(hypers), matrix @ self.root(hypers)
        root = xp.linalg.cholesky(moved @ moved.mT)
        shares = [
            root[..., j, i] / xp.sqrt((root[..., j, i:] ** 2).sum(axis=-1)) for i, j in self.cors
        ]
        return xp.stack([root[..., 0, 0], *shares], axis=-1)

    def raw_hypers(self, name: str, hypers: Array) -> dict[str, Array]:
        """Invert `write_hypers`."""
        stated, values = self._stated(hypers)
        return raw_of_each(stated, name, values)

    def _stated(self, hypers: Array) -> tuple[list[Hyper], Array]:
        """Return the independent priors, and draws of the quantities that they are stated for."""
        if not self._twin:
            return self.hypers, hypers
        drawn, centring = hypers.copy(), np.linalg.inv(self._uncentring)
        drawn[:, self._recentred] = self._moved(centring, hypers[:, self._twin])
        return self._as_drawn(), drawn

    def top_level(self, hypers: Array) -> dict[str, Array]:
        """Return the log priors of the sds and correlations, as `TermPrior.top_level` does.

        LKJ is a density of the correlation matrix. The vine's Betas also hold the Jacobian of the
        partial correlations, which is all that they hold where eta is 1 and LKJ is flat. Each of
        the correlations gets its own partial correlation's factor of the density.
        """
        (stated, values), q = self._stated(hypers), self.size
        logs = log_prior_of_each(stated[: q + len(self.cors)], values)
        if self._lkj:
            _, flat = self._correlations(dict.fromkeys(self.cors.values(), Prior("LKJ", eta=1)))
            for label, jacobian in log_prior_of_each(flat, values[:, q:]).items():
                logs[label] = logs[label] - jacobian
        return logs
