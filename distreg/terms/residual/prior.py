"""The prior of a correlation's u, which are Fisher's z of partial correlations.

Each is standard normal, which makes its partial correlation nearly uniform (as in Daniels and
Pourahmadi 2009). An LKJ prior would be firmer the more visits there are, and would hold down the
strong correlations that repeated measures usually have.
"""

# TermPrior documents the methods.
# ruff: noqa: D102

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from distreg.arrays import Array
from distreg.copula import Correlation
from distreg.errors import OptionError
from distreg.priors import yielding
from distreg.priors.explicit import Explicit, ExplicitTerm
from distreg.priors.prior import Description, Prior
from distreg.priors.term import Estimate, Hint, TermPrior
from distreg.priors.transforms import raw_of_standard, standard_normal

# The default yields only where the posterior sd of u is below this. Otherwise the likelihood levels
# off towards a random walk, and only the prior keeps the marginal sd finite.
_DETERMINED = 0.25


class ResidualPrior(TermPrior):
    """Independent normals with the sds `stretch`, but for what the user has `chosen` by label."""

    def __init__(self, correlation: Correlation, stretch: Array, chosen: Mapping[str, Any]) -> None:
        self._labels, self._stretch = correlation.labels[: correlation.size], stretch
        self._chosen, self._fixed = chosen, np.zeros(correlation.size)
        self._free = [j for j, x in enumerate(self._labels) if not isinstance(chosen.get(x), float)]
        self.size, self._spread = len(self._free), np.eye(correlation.size)[self._free]
        self.explicit: list[ExplicitTerm] = []
        for j, (label, link) in enumerate(zip(self._labels, correlation.links, strict=False)):
            if isinstance(choice := chosen.get(label), Prior):
                at = self._free.index(j)
                self.explicit.append(
                    ExplicitTerm(at, Explicit(choice, link), self._spread[:, j], 0)
                )
            elif choice is not None:
                self._fixed[j] = link.apply(choice)
                if not np.isfinite(self._fixed[j]):
                    raise OptionError(
                        f"{label} cannot be fixed at {choice:g}. It must be above "
                        f"{link.range[0]:.3g} and below 1."
                    )
        if bounded := [repr(each.prior.prior) for each in self.explicit if each.prior.bounded]:
            self.obstacle = f"the bounded prior {bounded[0]}"
        self._normal = ~np.isin(np.arange(self.size), [each.place for each in self.explicit])
        self._sd = stretch[self._free]

    def precision(self, hypers: Array) -> tuple[Array, Array | float, Array | float]:
        return self._normal / self._sd**2, 0.0, 0.0

    def report(self, b: Any, hypers: Any) -> tuple[Any, dict[str, Any]]:
        return b @ self._spread + self._fixed, {}

    def internal(self, coefficients: Array) -> Array:
        return coefficients[:, self._free]

    def widened(self, estimate: Estimate) -> tuple[float, Array]:
        variances, factors = np.diag(estimate.covariance), np.ones(len(self._stretch))
        wanted = yielding.normal_stretch(estimate.coefficients / self._sd, variances / self._sd**2)
        factors[self._free] = np.where(variances < _DETERMINED**2, wanted, 1.0)
        return np.log(factors).sum(), factors * self._stretch

    def describe(self) -> list[Description]:
        own = {self._labels[self._free[each.place]]: each.prior for each in self.explicit}
        rows = []
        for label, sd in zip(self._labels, self._stretch, strict=True):
            if label in own:
                rows.append(own[label].describe(label, True))
            elif label in self._chosen:
                fixed = f"fixed at {self._chosen[label]:g}"
                rows.append(Description(label, fixed, "natural scale", True))
            else:
                normal = repr(Prior("Normal", mu=0, sigma=round(sd, 2)))
                row = Description(label, normal, "Fisher's z of its partial correlation", False)
                rows.append(yielding.noted(row, sd > 1))
        return rows

    def top_level(self, b: Array, hypers: Array, log_sigma: Array) -> dict[str, Array]:
        logs = self.log_priors(b, hypers).T
        return {self._labels[j]: own for j, own in zip(self._free, logs, strict=True)}

    def to_pymc(self, name: str, hypers: Any, hint: Hint) -> Any:
        b, plain = pt.zeros(self.size), np.flatnonzero(self._normal)
        if plain.size:
            sd, information = self._sd[plain], hint.information[plain]
            start = hint.coefficients[plain] / sd
            b = b[plain].set(sd * standard_normal(name, sd, sd, information, start))
        for at, prior, *_ in self.explicit:
            b = b[at].set(prior.to_pymc(f"{name}{at}", hint.coefficients[at]))
        return b

    def raw(self, name: str, b: Array, hypers: Array, hint: Hint) -> dict[str, Array]:
        values = {f"{name}{at}": prior.natural(b[:, at]) for at, prior, *_ in self.explicit}
        if (plain := np.flatnonzero(self._normal)).size:
            sd = self._sd[plain]
            values[name] = raw_of_standard(b[:, plain] / sd, sd, sd, hint.information[plain])
        return values
