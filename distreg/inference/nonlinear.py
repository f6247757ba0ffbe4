"""Choose among the modes of a model with ``nl()``, and say what its data leave open.

An expression often has mirror images: swapping the two rates of a biexponential gives the same
curve. Draws that mixed them would have meaningless means. So the fit keeps to one mode, by centring
its default priors and its starts there, and tells of any other that has similar weight.
"""

import contextlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Array
from distreg.data.text import join_names
from distreg.errors import DistregError
from distreg.inference.approximation.modes import RIVAL, Mode
from distreg.model.defaults import Choices, learn_defaults
from distreg.model.nonlinear.search import search
from distreg.model.observed import Observed
from distreg.model.parts import linear_part
from distreg.model.posterior import Posterior

# Log masses within this are equal but for the priors' widths, as those of mirror images are.
_TIED = 0.5
# Two modes differ in a quantity if it does by this many posterior sd.
_APART = 4.0
# A prior that is suggested is no wider than so many posterior sd: a wave has many more modes.
_SUGGESTED_SDS = 10.0
# Draws from the Gaussian at a mode: enough to know an sd to a tenth.
_DRAWS = 64
# The default prior decides much of a coefficient whose posterior sd is this share of the prior's.
# The second holds where the likelihood is known to be far from quadratic, and so may level off.
_SHARE_OF_PRIOR, _SHARE_IF_SKEWED = 0.6, 0.3


class _Weighed(NamedTuple):
    """A mode of the full model, with each quantity's mean over the rows and the sd of that."""

    observed: Observed
    mass: float
    means: Array
    sds: Array


def _quantities(posterior: Posterior) -> list[str]:
    return [name for name in posterior.names if name in posterior.wiring.quantities]


def _weigh(observed: Observed, choices: Choices) -> _Weighed:
    posterior = Posterior(observed, choices, learn_defaults(observed, choices))
    surrogate, t, mass = Mode.above(posterior, posterior.start)
    z = np.random.default_rng(0).standard_normal((_DRAWS // 2, 1, posterior.size))
    eta = posterior.probe_predictors(surrogate.given(t).at_many(np.concatenate([z, -z]))[:, 0])
    own = np.array([eta[posterior.names.index(x)].mean(axis=1) for x in _quantities(posterior)])
    return _Weighed(observed, mass, own.mean(axis=1), own.std(axis=1))


def _by_convention(mode: _Weighed) -> tuple[int, list[float]]:
    """Order mirror images: fewest negative quantities, then the smallest in the formula's order."""
    wiring = mode.observed.wiring
    names = [name for name in wiring.predictors if name in wiring.quantities]
    values = [wiring.link(name).inverse(x) for name, x in zip(names, mode.means, strict=True)]
    return int(np.sum(np.less(values, 0))), [float(f"{x:.2g}") for x in values]


def _tell_of_rival(best: _Weighed, others: list[_Weighed]) -> str:
    wiring = best.observed.wiring
    names = [name for name in wiring.predictors if name in wiring.quantities]
    for rival in others:
        gaps = np.nan_to_num(np.abs(rival.means - best.means) / np.maximum(best.sds, rival.sds))
        if best.mass - rival.mass > RIVAL or gaps.max(initial=0) < _APART:
            continue

        def at(mode: _Weighed, gaps: Array = gaps) -> str:
            shown = np.flatnonzero(gaps >= _APART)
            return ", ".join(
                f"{names[j]} = {wiring.link(names[j]).inverse(mode.means[j]):.3g}" for j in shown
            )

        j = int(gaps.argmax())
        centre, sd = best.means[j], best.sds[j] * min(gaps[j] / _APART, _SUGGESTED_SDS)
        return (
            f"The posterior has two modes of similar weight. The draws are from the one at "
            f"{at(best)}, and leave out the one at {at(rival)}. To settle it, give a prior that "
            f"suits only one, such as {_prior_for(best.observed, names[j], centre, sd)}."
        )
    return ""


def _prior_for(observed: Observed, name: str, centre: float, sd: float) -> str:
    labels = observed.design.predictors[name].linear.labels or ("Intercept",)
    return (
        f"priors={{{name!r}: {{{labels[0]!r}: Prior('Normal', mu={centre:.3g}, sigma={sd:.2g})}}}}"
    )


@np.errstate(all="ignore")
def at_best_mode(observed: Observed, choices: Choices) -> Observed:
    """Return the model with the guesses and starts that its best mode gives."""
    candidates = [observed.given(found) for found in search(observed, choices)]
    # The search among a mixture's numbered modes comes later, and starts from this one too.
    if len(candidates) == 1 or observed.wiring.has_components:
        return candidates[0]
    modes = []
    for candidate in candidates:
        with contextlib.suppress(DistregError, np.linalg.LinAlgError):
            modes.append(_weigh(candidate, choices))
    if not (modes := sorted((x for x in modes if np.isfinite(x.mass)), key=lambda x: -x.mass)):
        return candidates[0]  # Fitting it gives the error.
    best = min((x for x in modes if x.mass > modes[0].mass - _TIED), key=_by_convention)
    found = best.observed.design.nonlinear.found
    assert found is not None
    return observed.given(replace(found, rival=_tell_of_rival(best, modes)))


def problems(posterior: Posterior, b: Array) -> list[str]:
    """Tell of a rival mode, and of quantities that only their default priors hold."""
    return [x for search in posterior.searches for x in _problems(posterior, b, *search)]


def _problems(
    posterior: Posterior, b: Array, prefix: str, found: Any, names: list[str]
) -> list[str]:
    precision, loose = posterior.priors.given(posterior.priors.start).diagonal[0], []
    for name in names:
        # It is zero where the user has given a prior.
        place = linear_part(posterior.parts, prefix + name).coefficients
        shares = b[:, place].std(axis=0) * np.sqrt(precision[place])
        limits = np.full(len(shares), _SHARE_OF_PRIOR)
        limits[:1] = _SHARE_IF_SKEWED if name in found.skewed else _SHARE_OF_PRIOR
        if (shares > limits).any():
            loose.append(name)
    messages = [found.rival] if found.rival else []
    if loose:
        messages.append(
            f"The data do not determine {join_names(loose)}, so the estimate rests on a default "
            "prior. Either the rows miss the part of the curve that would show it, or other "
            "quantities can make up for it. Give a prior from what you know, as in "
            f"priors={{{loose[0]!r}: {{'Intercept': Prior('Normal', mu=..., sigma=...)}}}}, or "
            "fix it with a number in the prior's place."
        )
    return messages
