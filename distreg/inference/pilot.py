"""The pilot fit: a quick look at the mode, by which default priors and bases are made to suit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distreg.arrays import Array
from distreg.draws.draws import Draws
from distreg.errors import DistregError
from distreg.inference.approximation.edf import degrees_of_freedom
from distreg.inference.approximation.nested import is_crowded, locate, require_noise
from distreg.inference.approximation.newton import find_mode
from distreg.inference.approximation.scales import derivatives_of
from distreg.inference.approximation.surrogate import Surrogate
from distreg.inference.memory import check_matrices
from distreg.kernels.threads import one_thread
from distreg.model.defaults import Choices, Defaults
from distreg.model.observed import Observed
from distreg.model.parts import Part
from distreg.model.posterior import Posterior
from distreg.priors.term import Estimate
from distreg.terms.variables import Variable

# Each round widens a prior by half at least. Conflicts of ten thousand times take about eight.
_MOST_ROUNDS = 12
# A sketch's draws serve only for their median. It holds no more than so many numbers.
_SKETCH_DRAWS, _SKETCH_NUMBERS = 200, 2_000_000


def _pilot(posterior: Posterior) -> tuple[Surrogate, Array]:
    check_matrices(posterior.parts)
    surrogate, t, _ = locate(posterior)
    require_noise(surrogate)
    return surrogate, t


def _estimates(surrogate: Surrogate, t: Array) -> dict[Part, Estimate]:
    """Return each term's share of the Gaussian at the pilot's mode."""
    posterior, system = surrogate.posterior, surrogate.system
    prior = posterior.priors.given(t)
    _, factor = surrogate.conditional(prior)
    root = factor.dense_root()
    log_sd = np.full(prior.hypers.shape[1], np.inf)
    if len(posterior.priors.scale_places):
        curvature = derivatives_of(surrogate, t)[2]
        log_sd[posterior.priors.hypers.free[posterior.priors.scale_places]] = (
            np.maximum(curvature, 0) ** -0.5
        )
    estimates = {}
    for part in system.parts:
        own = root[slice(0) if part.levels else system.dense_place(part.coefficients)]
        b, hypers = surrogate.reference[0, part.coefficients], prior.hypers[0, part.reads]
        estimates[part] = Estimate(b, own @ own.T, hypers, log_sd[part.reads])
    return estimates


def _twins(posterior: Posterior, part: Part) -> list[Part]:
    """Return the same term in the other components of a mixture, and the part itself.

    Components must share their priors, or they could not be renumbered.
    """
    aliases = posterior.wiring.aliases.values() if posterior.latent else ()
    names = {part.parameter}.union(*(names for names in aliases if part.parameter in names))
    alike = (other for other in posterior.parts if other.parameter in names)
    own = part.prior.describe()
    return [other for other in alike if other.term is part.term and other.prior.describe() == own]


def _widenings(observed: Observed, surrogate: Surrogate, t: Array) -> Defaults:
    """Return a wider default for each term whose prior pulls on the pilot's estimates."""
    proposals = [
        (*part.prior.widened(estimate), part)
        for part, estimate in _estimates(surrogate, t).items()
        if observed.guesses[part.parameter].yields and np.isfinite(estimate.covariance).all()
    ]
    # Of twins, the one that asks for most comes last, and so decides.
    return {
        (twin.parameter, twin.term.name): default
        for gain, default, part in sorted(proposals, key=lambda proposal: proposal[0])
        if gain > 0
        for twin in _twins(surrogate.posterior, part)
    }


def _resume(wider: Posterior, surrogate: Surrogate, t: Array) -> tuple[Surrogate, Array]:
    """Run the pilot under wider priors, from where it was."""
    if is_crowded(wider):
        return _pilot(wider)
    before, b = surrogate.posterior, surrogate.reference.copy()
    for new, old in zip(wider.parts, before.parts, strict=True):
        b[:, new.coefficients] = new.prior.converted(old.prior, b[:, old.coefficients])
    return find_mode(
        wider, b, t=wider.priors.hypers.coordinates(before.priors.hypers.evaluate(t)[0])
    )


@np.errstate(all="ignore")
def settle(observed: Observed, choices: Choices, defaults: Defaults) -> Posterior:
    """Return the posterior, with the defaults widened where the data conflict with them.

    The pilot keeps what the user has fixed, but leaves out the user's distributions. So giving one
    quantity a prior changes the default of no other.
    """
    fixed = {
        parameter: {label: x for label, x in chosen.items() if isinstance(x, float)}
        for parameter, chosen in choices.items()
    }
    first = posterior = Posterior(observed, fixed, defaults)
    if posterior.size and any(guess.yields for guess in observed.guesses.values()):
        try:
            surrogate, t = _pilot(posterior)
            for _ in range(_MOST_ROUNDS):
                if not (wider := _widenings(observed, surrogate, t)):
                    break
                posterior = Posterior(observed, fixed, {**posterior.defaults, **wider})
                surrogate, t = _resume(posterior, surrogate, t)
                require_noise(surrogate)
        except DistregError:
            # A model that cannot be fitted can still be inspected. Fitting it gives the error.
            posterior = first
    return posterior if fixed == choices else Posterior(observed, choices, posterior.defaults)


@np.errstate(all="ignore")
def mode_by_term(posterior: Posterior) -> dict[tuple[str, str], Array]:
    """Return the pilot's coefficients, by parameter and the term's name."""
    b = _pilot(posterior)[0].reference if posterior.size else np.zeros((1, 0))
    return {(part.parameter, part.term.name): b[:, part.coefficients] for part in posterior.parts}


@np.errstate(all="ignore")
def widened(posterior: Posterior, part: Part) -> Any:
    """Return a wider default for one part if the pilot conflicts with its own, and else None."""
    gain, default = part.prior.widened(_estimates(*_pilot(posterior))[part])
    return default if gain > 0 else None


@one_thread
@np.errstate(all="ignore")
def sketch(posterior: Posterior, variables: Sequence[Variable]) -> Draws:
    """Return a few draws from the Gaussian at the mode, with the scales held there.

    They come in opposite pairs, so that their mean is the mode itself.
    """
    surrogate, t = _pilot(posterior)
    pairs = int(np.clip(_SKETCH_NUMBERS // posterior.size, 2, _SKETCH_DRAWS)) // 2
    z = np.random.default_rng(0).standard_normal((pairs, 1, posterior.size))
    b = surrogate.given(t).at_many(np.concatenate([z, -z]))[:, 0]
    values = posterior.priors.report(
        b, posterior.priors.hypers.evaluate(t.repeat(len(b), axis=0))[0]
    )
    named = {variable.name: values[variable.name][None] for variable in variables}
    return Draws("laplace", named, degrees_of_freedom(surrogate, t))
