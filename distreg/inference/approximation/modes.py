"""Local modes of the posterior, and their weights.

All chains start near one mode, so R-hat cannot see a better one. The search therefore comes first.
"""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.newton import find_mode
from distreg.inference.approximation.starts import other_starts
from distreg.inference.approximation.surrogate import Surrogate
from distreg.model.posterior import Posterior

# A mode is a rival to the best if its log mass is within this: 5% of the best's mass.
RIVAL = 3.0
# A mode of the search's subsample often climbs to the best one on all rows. Two climbs that end
# within this Mahalanobis distance have no valley between them.
_SAME_MODE_SDS = 1.0
# If the information is spread over the rows, the mean is about coefficients / sqrt(rows) posterior
# sd from the mode, and this much is slight. Rare events break that rule, and are left to the check.
_SLIGHT_SKEW = 0.1


class Located(NamedTuple):
    """The expansion at the best mode, its coordinates, and the coefficients of rival modes."""

    surrogate: Surrogate
    t: Array
    rivals: list[Array]


class Mode(NamedTuple):
    """The expansion at a local mode, its coordinates, and the log of its posterior mass."""

    surrogate: Surrogate
    t: Array
    mass: float

    @classmethod
    def above(
        cls, posterior: Posterior, b: Array, t: Array | None = None, final: bool = True
    ) -> "Mode":
        """Find the mode that is uphill from `b`. The other arguments are those of `find_mode`."""
        return cls.at(*find_mode(posterior, b, final, t))

    @classmethod
    def at(cls, surrogate: Surrogate, t: Array) -> "Mode":
        """Weigh a mode by Laplace's method: its height, over the root of det Q.

        The height is that of the true posterior, at the better of the last two points of the climb.
        Where a climb has stalled, as against a wall, the surrogate may promise any height at all.
        """
        posterior, prior = surrogate.posterior, surrogate.posterior.priors.given(t)
        centre, factor = surrogate.conditional(prior)
        height = max(posterior.log_density(prior, b)[0] for b in (surrogate.reference, centre))
        mass = float(height - factor.log_determinant[0])
        return cls(surrogate, t, mass if np.isfinite(mass) else -np.inf)


def best_of(modes: list[Mode]) -> Located:
    """Return the heaviest mode, with its rivals."""
    best, *others = sorted(modes, key=lambda mode: -mode.mass)
    rivals = [mode.surrogate.reference for mode in others if best.mass - mode.mass < RIVAL]
    return Located(best.surrogate, best.t, rivals)


def possible(posterior: Posterior, starts: list[Array]) -> list[Array]:
    """Return the starts at which the data have a density."""
    return [b for b in starts if np.isfinite(posterior.log_non_gaussian(b)[0]).all()]


def mean_is_mode(posterior: Posterior) -> bool:
    """Say whether the rows are so many that the posterior's skewness can be ignored."""
    return posterior.size <= _SLIGHT_SKEW * np.sqrt(posterior.nobs)


def best_mode(posterior: Posterior) -> Located:
    """Go uphill from the posterior's start, and from near any other mode that a search suggests."""
    final = mean_is_mode(posterior)
    surrogate, t = find_mode(posterior, posterior.start, final)
    b = surrogate.reference
    starts = other_starts(posterior, b, t) + posterior.other_starts(b)
    others = [Mode.above(posterior, b, t, final) for b in possible(posterior, starts)]
    if (uncoupled := posterior.uncoupled()) is not None:
        # There the smooths take all the slow waves, and here the residuals may have taken them.
        rough, its_t = find_mode(uncoupled, posterior.start, final=False)
        others.append(Mode.above(posterior, rough.reference, its_t, final))
    if not others:
        return Located(surrogate, t, [])
    best = best_of([Mode.at(surrogate, t), *others])
    apart = [b for b in best.rivals if not best.surrogate.distance(best.t, b) < _SAME_MODE_SDS]
    return best._replace(rivals=apart)
