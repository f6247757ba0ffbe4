"""Find the best mode of a mixture or a hidden Markov model, and number its components.

Such a posterior has a copy of each mode for every renumbering. The draws are kept to the copy in
which the components are in order, by linear constraints that lie halfway to the other copies.
"""

import functools

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.modes import Located, Mode, best_of, possible
from distreg.inference.approximation.newton import approach
from distreg.inference.approximation.surrogate import Surrogate
from distreg.model.labels import Labels
from distreg.model.posterior import Posterior

# Beside one for each component.
_RANDOM_STARTS = 3
# Most problems have one good mode. The search ends once each component has had this many starts,
# and this share of all have reached the best log mass, to within `_SAME_MASS`.
_STARTS_PER_COMPONENT, _AGREEMENT, _SAME_MASS = 2, 0.7, 0.5
# Two components differ in a moment if the difference is this many posterior sd from zero.
_CLEARLY = 3
# Enough draws to know such an sd to a tenth.
_DRAWS = 64


def _draws(surrogate: Surrogate, t: Array, rng: np.random.Generator) -> Array:
    """Draw from the Gaussian at a mode."""
    conditional = surrogate.given(t)
    return conditional.at_many(rng.standard_normal((_DRAWS, *conditional.centre.shape)))[:, 0]


def _starts(posterior: Posterior, labels: Labels, rng: np.random.Generator) -> list[Array]:
    """Split the rows by the response in a few ways, and split the pooled fit at random."""
    centre = posterior.priors.centre
    # From equal components Newton's method stays with equal components.
    pooled, b = approach(posterior, centre)
    starts = [posterior.start] * bool(posterior.found) + labels.partitions(centre)
    factor = pooled.given(posterior.priors.start).factor
    intercepts = np.zeros(posterior.size, bool)
    for at in map(posterior.intercept, posterior.parameters):
        if at is not None:
            intercepts[at] = True
    for i in range(_RANDOM_STARTS + labels.count):
        # Components may differ in their curves, or only in their levels.
        moving = labels.locations & intercepts if i % 2 else labels.locations
        z = np.where(moving, rng.standard_normal(b.shape), 0.0)
        step = np.where(moving, factor.unwhiten(z), 0.0)
        # From standard errors to the spread of single rows, which is how far components differ.
        starts.append(b + step * np.sqrt(posterior.nobs / max(int(moving.sum()), 1)))
    return possible(posterior, starts) or [centre]


def _in_order(surrogate: Surrogate, t: Array, labels: Labels, rng: np.random.Generator) -> Array:
    """Renumber by increasing mean or, where two means cannot be told apart, increasing spread."""
    means, spreads = labels.moments(_draws(surrogate, t, rng))

    def is_clear(gap: Array) -> bool:
        return bool(abs(gap.mean()) > _CLEARLY * gap.std())

    def compare(i: int, j: int) -> int:
        higher, wider = means[:, i] - means[:, j], spreads[:, i] - spreads[:, j]
        by_spread = is_clear(wider) and not is_clear(higher)
        return int(np.sign(wider.mean() if by_spread else higher.mean()))

    order = np.arange(labels.count)
    for alike in labels.classes:
        order[alike] = sorted(alike, key=functools.cmp_to_key(compare))
    return labels.renumber(surrogate.reference, order)


def best_numbered_mode(posterior: Posterior, rng: np.random.Generator) -> Located:
    """Return the best mode found. Its surrogate's posterior has the `label_constraints`."""
    labels = Labels(posterior)
    found: list[Mode] = []
    for start in _starts(posterior, labels, rng):
        found.append(Mode.above(posterior, start))
        top = max(mode.mass for mode in found)
        at_top = sum(top - mode.mass < _SAME_MASS for mode in found)
        if len(found) >= _STARTS_PER_COMPONENT * labels.count and at_top > _AGREEMENT * len(found):
            break
    surrogate, t, rivals = best_of(found)
    if posterior.numbering is None:
        ordered = _in_order(surrogate, t, labels, rng)
    else:
        ordered = labels.aligned(surrogate.reference, posterior.numbering)
    if not np.array_equal(ordered, surrogate.reference):
        surrogate, t, _ = Mode.above(posterior, ordered)
    constraints = labels.constraints(_draws(surrogate, t, rng), surrogate.information_diagonal)
    surrogate = surrogate._replace(posterior=posterior.constrained(constraints))
    return Located(surrogate, t, [labels.aligned(b, constraints) for b in rivals])
