"""The prior of the unpenalised columns of one parameter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from scipy.linalg import rq

from distreg.arrays import Array
from distreg.families import Link
from distreg.priors import yielding
from distreg.priors.explicit import Explicit, ExplicitTerm
from distreg.priors.prior import Description, Prior
from distreg.priors.term import Choice, Estimate, Hint, TermPrior
from distreg.priors.transforms import raw_of_standard, standard_normal
from distreg.terms.linear.default import InterceptDefault, LinearDefault

# A component with this sd of its log spread has some eight rows, and so is no collapse onto one.
_SOLID_COMPONENT = 0.3
# How far a guard against collapse retreats in one round, in its own scale.
_GUARD_STEP = 4.0
# A ceiling's pull falls as the square of this.
_CEILING_STEP = 2.0


def _margin(default: LinearDefault, kept: NDArray[np.bool_]) -> tuple[Array, Array]:
    """Return a basis and location for all slopes, which leave the `kept` ones their default.

    That is their marginal distribution, so a prior on one slope changes that of no other.
    """
    if kept.all():
        return default.basis, default.location
    basis, location = np.diag(np.linalg.norm(default.basis, axis=1)), np.zeros(len(kept))
    if kept.any():
        root, turn = rq(default.basis[kept], mode="economic")
        signs = np.sign(np.diag(root))
        basis[np.ix_(kept, kept)], location[kept] = root * signs, signs * (turn @ default.location)
    return basis, location


class LinearPrior(TermPrior):
    """Independent normals on whitened columns, beside any priors that the user gives.

    Parameters
    ----------
    labels : sequence of str
        The columns' names.
    default : LinearDefault
    link : Link
    chosen : mapping
        The user's priors, by column. A number fixes the coefficient.
    level : {"own", "elsewhere", "pinned", "none"}
        Where the intercept is: in column 0; in another parameter, which takes up `carried`; in
        another parameter that must not be shifted; or nowhere.
    """

    def __init__(
        self,
        labels: Sequence[str],
        default: LinearDefault,
        link: Link,
        chosen: Mapping[int, Choice | Explicit],
        level: str,
    ) -> None:
        self._labels, self._default, self._chosen, self._link = labels, default, chosen, link
        count, intercept = len(labels), default.intercept
        self._fixed = np.array(
            [c if isinstance(c := chosen.get(j), float) else 0.0 for j in range(count)]
        )
        self._free = free = [j for j in range(count) if not isinstance(chosen.get(j), float)]
        self.free_intercept = level == "own" and 0 in free
        self._first_slope = first = int(self.free_intercept)
        slopes, self.size = free[first:], len(free)

        self._basis, self._mean = np.eye(count)[:, free], np.zeros(self.size)
        plain = np.array([j not in chosen for j in slopes], bool)
        self._basis[slopes, first:], self._mean[first:] = _margin(default, plain)
        self._sd = np.full(self.size, default.sd)
        self._sd[:first] = intercept.sd
        self._centre = np.zeros(count)
        if self.free_intercept or level == "elsewhere":
            self._centre[slopes] = default.central_row[slopes]
        self.carried, self._report = self._centre @ self._basis, self._basis.copy()
        if self.free_intercept:
            self._report[0] -= self.carried
            self.carried = None
            self._fixed[0] = intercept.centre - default.mean @ self._fixed
        fixed_slopes = self._fixed[1:] if level == "own" else self._fixed
        self._varies = fixed_slopes.any()

        self.explicit: list[ExplicitTerm] = [
            ExplicitTerm(
                i, Explicit(c) if isinstance(c, Prior) else c, self._report[j], self._fixed[j]
            )
            for i, j in enumerate(free)
            if isinstance(c := chosen.get(j), Prior | Explicit)
        ]
        self._natural = None
        if self.free_intercept and intercept.natural and 0 not in chosen:
            self._natural = Explicit(intercept.natural, link)
            typical = intercept.centre + intercept.offset
            self.explicit.append(ExplicitTerm(0, self._natural, np.eye(self.size)[0], typical))
        self.average = self.columns(default.mean), float(default.mean @ self._fixed)
        if bounded := [repr(each.prior) for _, each, *_ in self.explicit if each.bounded]:
            self.obstacle = f"the bounded prior {bounded[0]}"
        self._gaussian = ~np.isin(np.arange(self.size), [i for i, *_ in self.explicit])

    @property
    def even(self) -> bool:  # type: ignore[override]  # noqa: D102
        fixed = [c for c in self._chosen.values() if isinstance(c, float)]
        return not any(fixed) and all(each.even for _, each, *_ in self.explicit)

    def offset(self, values: Array) -> Array | float:
        """Return what the fixed coefficients and the prior's centre add to the linear predictor."""
        return values @ self._fixed if self._varies else self.average[1]

    def columns(self, values: Array) -> Array:  # noqa: D102
        return (values - self._centre) @ self._basis

    def mean(self, hypers: Any) -> Any:  # noqa: D102
        return self._mean

    def precision(self, hypers: Array) -> tuple[Array, Array | float, Array | float]:  # noqa: D102
        return self._gaussian / self._sd**2, 0.0, 0.0

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:  # noqa: D102
        return b @ self._report.T + self._fixed, {}

    def widened(self, estimate: Estimate) -> tuple[float, LinearDefault]:  # noqa: D102
        gap = (estimate.coefficients - self._mean) / self._sd
        covariance, first = estimate.covariance / np.outer(self._sd, self._sd), self._first_slope
        matrix = yielding.joint_stretch(gap[first:], covariance[first:, first:])
        factor, intercept = 1.0, self._default.intercept
        if self._natural:
            sd = np.sqrt(estimate.covariance[0, 0])
            mend = self._raised_ceiling if intercept.resolution is None else self._lowered_guard
            factor, intercept = mend(estimate.coefficients[0], sd)
        elif first and (factor := float(yielding.normal_stretch(gap[0], covariance[0, 0]))) > 1:
            intercept = replace(intercept, sd=factor * intercept.sd, widened=True)
        gain = np.log(factor) + np.linalg.slogdet(matrix).logabsdet
        return gain, replace(self._default.stretched(matrix), intercept=intercept)

    def _raised_ceiling(self, gap: float, sd: float) -> tuple[float, InterceptDefault]:
        """Widen a half-normal on the natural scale that holds a well-determined value down."""
        assert self._natural is not None
        default, prior = self._default.intercept, self._natural.prior
        ends = default.centre + default.offset + gap + np.array([0.0, sd])
        pull = -float(self._natural.kernel()(ends[0])[1]) * sd
        determined = np.ptp(np.log(self._link.inverse(ends))) < yielding.INFORMATIVE_LOG_SD
        if not (prior.name == "HalfNormal" and determined and pull > yielding.TOLERATED_PULL):
            return 1.0, default
        wider = Prior(prior.name, sigma=np.multiply(prior.parameters["sigma"], _CEILING_STEP))
        return _CEILING_STEP, replace(default, natural=wider, widened=True)

    def _lowered_guard(self, gap: float, sd: float) -> tuple[float, InterceptDefault]:
        """Move a guard against collapse away from a component that is narrow, but real."""
        default = self._default.intercept
        assert self._natural is not None and default.resolution is not None
        ends = default.centre + default.offset + np.array([0.0, gap])
        slope = float(self._natural.kernel()(ends[1])[1])
        whole, own = self._link.inverse(ends)
        # A guard pushes a scale up, and a precision, which is an inverse square, down.
        relative_width = own / whole if slope > 0 else np.sqrt(whole / own)
        pull, log_sd = abs(slope) * sd, np.ptp(np.log(self._link.inverse(ends[1] + [0, sd])))
        real = default.resolution < relative_width < 1 and log_sd < _SOLID_COMPONENT
        if not (real and pull > yielding.TOLERATED_PULL and abs(slope * sd / log_sd) > 1):
            return 1.0, default
        prior = self._natural.prior
        scale = np.multiply(prior.parameters["beta"], _GUARD_STEP ** (-1 if slope > 0 else 2))
        moved = Prior(prior.name, **prior.parameters | {"beta": scale})
        return _GUARD_STEP, replace(default, natural=moved, widened=True)

    def converted(self, other: "LinearPrior", b: Array) -> Array:  # noqa: D102
        return np.linalg.solve(self._report[self._free], other._report[self._free] @ b.T).T

    def describe(self) -> list[Description]:  # noqa: D102
        return [self._describe(j, label) for j, label in enumerate(self._labels)]

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:  # noqa: D102
        logs = self.log_priors(b, hypers).T
        return {self._labels[j]: own for j, own in zip(self._free, logs, strict=True)}

    def _describe(self, j: int, label: str) -> Description:
        choice, default = self._chosen.get(j), self._default
        if isinstance(choice, float) and tuple(self._labels) == ("Intercept",):
            value = self._link.inverse(choice)
            return Description(label, f"fixed at {value:g}", "natural scale", True)
        if isinstance(choice, float):
            return Description(label, f"fixed at {choice:g}", "link scale", True)
        if choice is not None:
            return (Explicit(choice) if isinstance(choice, Prior) else choice).describe(label, True)
        if j == 0 and self.free_intercept:
            normal = Prior("Normal", mu=self._fixed[0], sigma=default.intercept.sd)
            row = (self._natural or Explicit(normal)).describe(label, False)
            if self.size > 1:
                trimmed = not np.array_equal(default.central_row, default.mean)
                place = "other columns, far rows left out" if trimmed else "other columns"
                row = row._replace(acts_on=f"{row.acts_on}, at the means of the {place}")
            return yielding.noted(row, default.intercept.widened)
        slope = self._free.index(j) - self._first_slope
        stretch = round(default.stretch[slope], 2)
        normal = Prior("Normal", mu=default.location[slope] * stretch, sigma=default.sd * stretch)
        row = Description(label, repr(normal), "link scale, orthonormalised column", False)
        return yielding.noted(row, stretch > 1)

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

    def internal(self, coefficients: Array) -> Array:  # noqa: D102
        free = self._free
        return np.linalg.solve(self._report[free], (coefficients - self._fixed)[:, free].T).T

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:  # noqa: D102
        values = {
            f"{name}{each.place}": each.prior.natural(each.value(b)) for each in self.explicit
        }
        if (plain := np.flatnonzero(self._gaussian)).size:
            z, sd = ((b - self._mean) / self._sd)[:, plain], self._sd[plain]
            values[name] = raw_of_standard(z, sd, sd, hint.information[plain])
        return values
