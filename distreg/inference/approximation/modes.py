"""Find the best mode, and the rivals to it that all chains would miss.

A mixture or a hidden Markov model is also kept to one numbering of its components.
"""

import functools
from typing import NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.inference.approximation.newton import approach, find_mode
from distreg.inference.approximation.starts import other_starts
from distreg.inference.approximation.surrogate import Surrogate
from distreg.model.labels import Labels
from distreg.model.posterior import Posterior

_RANDOM_STARTS = 3
# A mode whose log mass is within this of the best's matters.
_RIVAL = 3.0
_RIVAL_MODE = "The posterior has another mode of similar weight, which the draws leave out."


class Mode(NamedTuple):
    """The expansion at a local mode, its coordinates, and the log of its posterior mass."""

    surrogate: Surrogate
    t: Array
    mass: float

    @classmethod
    def above(
        cls, posterior: Posterior, b: Array, t: Array | None = None, final: bool = True
    ) -> "Mode":
        """Climb from `b`. The other arguments are those of `find_mode`."""
        return cls.at(*find_mode(posterior, b, final, t))

    @classmethod
    def at(cls, surrogate: Surrogate, t: Array) -> "Mode":
        """Weigh a mode by Laplace's method."""
        posterior = surrogate.posterior
        mass = posterior.log_likelihood(surrogate.reference, ())[0] + surrogate.marginal(t)
        return cls(surrogate, t, float(np.nan_to_num(mass[0], nan=-np.inf)))

    def draws(self, rng: np.random.Generator) -> Array:
        """Draw from the Gaussian at the mode."""
        conditional = self.surrogate.conditional(self.surrogate.posterior.prior(self.t))
        return conditional.at_many(rng.standard_normal((64, *conditional.centre.shape)))[:, 0]


def _starts(posterior: Posterior, labels: Labels, rng: np.random.Generator) -> list[Array]:
    """Split the rows by the response in a few ways, and split the pooled fit at random."""
    t = posterior.hypers.start[None]
    centre = posterior.prior(t).mean
    # From equal components Newton's method stays with equal components.
    pooled, b = approach(posterior, centre)
    starts = labels.partitions(centre)
    conditional = pooled.conditional(posterior.prior(t))
    intercepts = np.zeros(posterior.size, bool)
    intercepts[[at for at in map(posterior.intercept, posterior.parameters) if at is not None]] = (
        True
    )
    for i in range(_RANDOM_STARTS + labels.count):
        moving = labels.locations & (intercepts if i % 2 else True)
        step = moving * conditional.factor.colour(moving * rng.standard_normal(b.shape))
        starts.append(b + step * np.sqrt(posterior.nobs / max(int(moving.sum()), 1)))
    return [b for b in starts if np.isfinite(posterior.log_likelihood(b, ())[0]).all()] or [centre]


def _numbered(mode: Mode, labels: Labels, rng: np.random.Generator) -> Array:
    """Renumber by increasing mean or, where two means cannot be told apart, increasing spread."""
    means, spreads = labels.moments(mode.draws(rng))

    def compare(i: int, j: int) -> int:
        gap = means[:, i] - means[:, j]
        clear = abs(gap.mean()) > 3 * gap.std()
        wider = spreads[:, i] - spreads[:, j]
        by_spread = not clear and abs(wider.mean()) > 3 * wider.std()
        return int(np.sign(wider.mean() if by_spread else gap.mean()))

    order = np.arange(labels.count)
    for alike in labels.classes:
        order[alike] = sorted(alike, key=functools.cmp_to_key(compare))
    return labels.renumber(mode.surrogate.reference, order)


def best_mode(
    posterior: Posterior, rng: np.random.Generator
) -> tuple[Surrogate, Array, list[Array]]:
    """Return the expansion at the best mode found, its coordinates, and rivals to it.

    The surrogate's posterior is confined to the draws that are nearer to this mode than to any
    renumbering of it. That leaves out nothing but copies.
    """
    labels = Labels(posterior)
    found: list[Mode] = []
    for start in _starts(posterior, labels, rng):
        found.append(Mode.above(posterior, start))
        # Most problems have one good mode, which most starts reach.
        top = max(mode.mass for mode in found)
        if len(found) >= 2 * labels.count and sum(top - m.mass < 0.5 for m in found) > 0.7 * len(
            found
        ):
            break
    best, *others = sorted(found, key=lambda mode: -mode.mass)
    close = [mode.surrogate.reference for mode in others if best.mass - mode.mass < _RIVAL]
    if (numbered := _numbered(best, labels, rng)).tolist() != best.surrogate.reference.tolist():
        best = Mode.above(posterior, numbered)
    confined = posterior.confined(labels.walls(best.draws(rng)))
    rivals = [labels.aligned(b, confined.walls) for b in close]
    return best.surrogate._replace(posterior=confined), best.t, rivals


def _best_of_starts(posterior: Posterior) -> tuple[Surrogate, Array, list[Array]]:
    """Climb from the prior's centre, and from near any other mode that a search suggests."""
    start = posterior.prior(posterior.hypers.start[None]).mean
    final = mean_is_mode(posterior)
    surrogate, t = find_mode(posterior, start, final)
    if not (starts := other_starts(posterior, surrogate.reference, t)):
        return surrogate, t, []
    possible = [b for b in starts if np.isfinite(posterior.log_likelihood(b, ())[0]).all()]
    found = [Mode.at(surrogate, t), *(Mode.above(posterior, b, t, final) for b in possible)]
    best, *others = sorted(found, key=lambda mode: -mode.mass)
    rivals = [mode.surrogate.reference for mode in others if best.mass - mode.mass < _RIVAL]
    return best.surrogate, best.t, rivals


def mean_is_mode(posterior: Posterior) -> bool:
    """Say whether the mean is near the mode: the gap is at most about size / sqrt(rows) sd."""
    return posterior.size <= 0.1 * np.sqrt(posterior.nobs)


def locate(posterior: Posterior) -> tuple[Surrogate, Array, list[Array]]:
    """Return the expansion at the best mode, its coordinates, and rivals to it.

    The search is made once for a posterior, and does not depend on the user's seed.
    """
    if posterior.located is None:
        if posterior.latent:
            posterior.located = best_mode(posterior, np.random.default_rng(0))
        else:
            posterior.located = _best_of_starts(posterior)
    return posterior.located


def _is_left_out(rival: Array, b: Array) -> bool:
    return bool((np.abs(rival - b.mean(axis=0)) > 4 * b.std(axis=0)).any())


def problems(posterior: Posterior, rivals: list[Array], b: Array) -> list[str]:
    """Say what is wrong with the modes, given draws of (chain, draw, coefficient)."""
    if posterior.latent:
        return _problems_of_components(posterior, rivals, b)
    if not any(_is_left_out(rival, b.reshape(-1, b.shape[2])) for rival in rivals):
        return []
    return [
        _RIVAL_MODE,
        "The rows can be fitted in two ways, as when some are misrecorded or come from another "
        "population. Look at the residuals, and mend those rows or model them as a mixture.",
    ]


def _problems_of_components(posterior: Posterior, rivals: list[Array], b: Array) -> list[str]:
    labels, chains = Labels(posterior), b[:, :: max(b.shape[1] // 250, 1)]
    b, noun, found = np.concatenate(chains), labels.noun, []
    some = posterior.expanded(b[:: max(len(b) // 16, 1)])
    for j, rows in enumerate(posterior.likelihood.occupancy(some), 1):
        if rows < 3:
            found.append(f"{noun.capitalize()} {j} is all but empty: it has {rows:.1f} rows.")
    for (i, j), wall in zip(labels.pairs, posterior.walls, strict=True):
        if (b @ wall).mean() < 2 * (b @ wall).std():
            found.append(f"{noun.capitalize()}s {i + 1} and {j + 1} cannot be told apart.")
    if found:
        return [*found, f"Fit again with fewer {noun}s."]
    within = np.sqrt(chains.var(axis=1).mean(axis=0))
    if chains.shape[1] > 20 and (np.ptp(chains.mean(axis=1), axis=0) > 3 * within).any():
        found.append("The chains sit in different modes of the posterior.")
    elif any(_is_left_out(rival, b) for rival in rivals):
        found.append(_RIVAL_MODE)
    advice = f"The data can be split into {noun}s in several ways: use fewer, or firmer priors."
    return [*found, advice] if found else []
