"""The prior of the unpenalised columns of one parameter."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import solve_triangular

from distreg.families import Default, Link
from distreg.kernels import Kernel
from distreg.points import Points
from distreg.priors.hyper import Array
from distreg.priors.prior import Bounds, Prior, log_density
from distreg.priors.term import SLOPE_SCALE, Choice, Description, Hint, TermPrior, standard_normal


@dataclass(frozen=True)
class Explicit:
    """A prior of any shape on one coefficient, or, given a link, on its natural-scale value."""

    prior: Prior
    link: Link | None = None

    @property
    def _range(self) -> Bounds:
        return self.link.range if self.link else (-np.inf, np.inf)

    @property
    def bounds(self) -> Bounds:
        """The range of the quantity that has the prior."""
        return self.prior.support(self._range)

    @property
    def bounded(self) -> bool:
        """Whether the prior rules out some values of the coefficient."""
        return self.bounds != self._range

    def kernel(self) -> Callable[..., list[Array]]:
        """Return the map from the coefficient to its log prior and the derivative of that."""
        parameters = self.prior.parameters
        return _kernel(self.prior.name, tuple(parameters), self.link).bind(*parameters.values())

    def describe(self, label: str, by_user: bool) -> Description:
        """Make the row of the table of priors."""
        cut = ", truncated" * (self.bounds != self.prior.support())
        scale = "natural scale" if self.link else "link scale"
        return Description(label, f"{self.prior!r}{cut}", scale, by_user)

    def to_pymc(self, name: str, start: float) -> Any:
        """Add the prior to the PyMC model in context, and return the coefficient."""
        if self.link is None:
            return self.prior.variable(name, self.bounds, start)
        return self.link.predictor(
            self.prior.variable(name, self.bounds, float(self.link.inverse(start)))
        )


@functools.lru_cache(maxsize=256)
def _kernel(name: str, keys: tuple[str, ...], link: Link | None) -> Kernel:
    x, parameters = pt.dscalar(), {key: pt.dscalar() for key in keys}
    value = link.expression(x) if link else x
    density = log_density(name, parameters, value, pt.log(pt.abs(pt.grad(value, x))))
    slope = pt.grad(density, x, disconnected_inputs="ignore")
    return Kernel(list(parameters.values()), [x], [density, slope])


def _whitening(points: Points, columns: list[int], origin: Array) -> Array:
    """Return the matrix that makes some columns orthonormal, with far rows counting for more.

    Otherwise a level with one row in a thousand would get a prior thirty times too wide.
    """
    count, usual = len(columns), 4 * len(columns) + 12

    def centred(values: Array) -> Array:
        return values[:, columns] - origin[columns]

    def inverse_root(rows: Points) -> Array:
        root = rows.root(centred, count) * np.sqrt(rows.total / points.total)
        return solve_triangular(root * np.sign(np.diag(root))[:, None], np.eye(count))

    inverse = inverse_root(points)
    boosted = points.reweighted(
        lambda values: np.maximum(np.square(centred(values) @ inverse).sum(axis=1) / usual, 1)
    )
    return inverse if boosted.total == points.total else inverse_root(boosted)


class LinearPrior(TermPrior):
    """Independent normals on orthonormal columns, beside any priors that the user gives.

    Whitening the columns, rather than scaling each, makes the default a unit-information g-prior.
    It is then the same prior whatever the origin of x in ``x * z`` or ``x + I(x^2)``, and whichever
    level of a factor is the reference.

    Parameters
    ----------
    labels, points
        The columns' names, and their rows.
    default : Default
        Its centre is net of any offset.
    link : Link
    chosen : mapping
        The user's priors, by column. A number fixes the coefficient.
    level : {"own", "elsewhere", "pinned", "none"}
        Where the intercept is: in column 0; in another parameter, which takes up `carried`; in
        another parameter that must not be shifted; or nowhere.

    Attributes
    ----------
    average : tuple
        The weights and constant that give the term's mean over the rows.
    explicit : list of (int, Explicit, array, float)
        Each prior that is not Gaussian on an internal coefficient: the coefficient that it stands
        in for, the prior, and the weights and constant that give the quantity it acts on.
    """

    def __init__(
        self,
        labels: Sequence[str],
        points: Points,
        default: Default,
        link: Link,
        chosen: Mapping[int, Choice | Explicit],
        level: str,
    ) -> None:
        self._labels, self._default, self._chosen, self._link = labels, default, chosen, link
        count = len(labels)
        self._fixed = np.array(
            [c if isinstance(c := chosen.get(j), float) else 0.0 for j in range(count)]
        )
        free = [j for j in range(count) if not isinstance(chosen.get(j), float)]
        self.free_intercept = level == "own" and 0 in free
        slopes = free[self.free_intercept :]
        plain = [j for j in slopes if j not in chosen]
        self.size = len(free)

        mean = points.average()
        origin = mean * (level != "none")
        self._basis = np.eye(count)[:, free]
        for columns in filter(None, [plain, *([j] for j in slopes if j in chosen)]):
            inverse = _whitening(points, columns, origin)
            self._basis[np.ix_(columns, np.searchsorted(free, columns))] = inverse
        self._centre = np.zeros(count)
        if self.free_intercept or level == "elsewhere":
            self._centre[slopes] = mean[slopes]
        self.carried, self._report = self._centre @ self._basis, self._basis.copy()

        self._mean = np.zeros(self.size)
        self._slope_sd = SLOPE_SCALE * default.unit
        wanted = default.centre - mean @ self._fixed
        if self.free_intercept:
            self._report[0] -= self.carried
            self.carried = None
            self._fixed[0] = wanted
        elif level == "none":
            # The columns have to supply the level themselves, as far as they span a constant.
            own = np.isin(free, plain)
            basis = self._basis[:, own]
            root = points.root(lambda values: values @ basis, basis.shape[1])
            fitted = np.linalg.solve(root.T @ root, mean @ basis)
            self._mean[own] = np.where(np.abs(fitted) > 1e-12, wanted * fitted, 0.0)
            missing = wanted**2 * max(1 - mean @ basis @ fitted, 0.0)
            self._slope_sd = SLOPE_SCALE * np.sqrt(default.unit**2 + missing)
        self._sd = np.full(self.size, self._slope_sd)
        self._sd[: self.free_intercept] = default.spread
        self._varies = self._fixed[level == "own" :].any()

        self.explicit = [
            (i, Explicit(c) if isinstance(c, Prior) else c, self._report[j], self._fixed[j])
            for i, j in enumerate(free)
            if isinstance(c := chosen.get(j), Prior | Explicit)
        ]
        self._natural = None
        if self.free_intercept and default.natural and 0 not in chosen:
            self._natural = Explicit(Prior(default.natural[0], **default.natural[1]), link)
            self.explicit.append((0, self._natural, np.eye(self.size)[0], default.centre))
        self.average = self.columns(mean), float(mean @ self._fixed)
        if bounded := [repr(each.prior) for _, each, *_ in self.explicit if each.bounded]:
            self.obstacle = f"the bounded prior {bounded[0]}"
        self._gaussian = ~np.isin(np.arange(self.size), [i for i, *_ in self.explicit])

    def offset(self, values: Array) -> Array | float:
        """Return what the fixed coefficients and the prior's centre add to the linear predictor."""
        return values @ self._fixed if self._varies else self.average[1]

    def columns(self, values: Array) -> Array:  # noqa: D102
        return (values - self._centre) @ self._basis

    def mean(self, hypers: Any) -> Any:  # noqa: D102
        return self._mean

    def precision(self, hypers: Array) -> tuple[Array, list[Array], Array | float]:  # noqa: D102
        return self._gaussian / self._sd**2, [], 0.0

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:  # noqa: D102
        return b @ self._report.T + self._fixed, {}

    def describe(self) -> list[Description]:  # noqa: D102
        rows = []
        for j, label in enumerate(self._labels):
            choice = self._chosen.get(j)
            if isinstance(choice, float) and tuple(self._labels) == ("Intercept",):
                value = self._link.inverse(choice)
                row = Description(label, f"fixed at {value:g}", "natural scale", True)
            elif isinstance(choice, float):
                row = Description(label, f"fixed at {choice:g}", "link scale", True)
            elif choice is not None:
                explicit = Explicit(choice) if isinstance(choice, Prior) else choice
                row = explicit.describe(label, True)
            elif j == 0 and self.free_intercept:
                normal = Prior("Normal", mu=self._fixed[0], sigma=self._default.spread)
                row = (self._natural or Explicit(normal)).describe(label, False)
                note = ", at the means of the other columns" * (self.size > 1)
                row = row._replace(acts_on=row.acts_on + note)
            else:
                centre = self._mean[self._basis[j].nonzero()[0][0]]
                normal = Prior("Normal", mu=centre, sigma=self._slope_sd)
                row = Description(label, repr(normal), "link scale, orthonormalised column", False)
            rows.append(row)
        return rows

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:  # noqa: D102
        b, plain = pt.zeros(self.size), np.flatnonzero(self._gaussian)
        if plain.size:
            mean, sd = self._mean[plain], self._sd[plain]
            start = (hint.coefficients[plain] - mean) / sd
            b = b[plain].set(
                mean + sd * standard_normal(name, sd, sd, hint.information[plain], start)
            )
        if not self.explicit:
            return b
        own, priors, weights, constants = map(list, zip(*self.explicit, strict=True))
        starts = np.array(weights) @ hint.coefficients + constants
        drawn = [p.to_pymc(f"{name}{i}", s) for i, p, s in zip(own, priors, starts, strict=True)]
        inverse = np.linalg.inv(np.array(weights)[:, own])
        return b[own].set(inverse @ (pt.stack(drawn) - np.array(constants) - np.array(weights) @ b))
