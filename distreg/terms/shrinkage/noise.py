"""A first guess at the noise of one observation, by which shrinkage priors are scaled."""

import numpy as np

from distreg.terms.slots import PriorSlot

# For the central difference of the score, in the parameter's units.
_STEP = 0.05


def pseudo_sd(slot: PriorSlot) -> float:
    """Return one over the root of a row's information, in a model without predictors.

    That is Piironen and Vehtari's pseudo standard deviation: ``(p (1 - p))^-1/2`` for a logit, and
    ``mu^-1/2`` for a Poisson mean.
    """
    family, response, guesses = slot.family, slot.response, slot.guesses
    if slot.parameter not in family.parameters:
        return (
            slot.unit
        )  # of a quantity in nl(), the change that moves a row about as far as noise can
    if scale := family.scale_of(slot.parameter):
        return float(np.exp(guesses[scale].centre))
    k, step = family.parameters.index(slot.parameter), _STEP * slot.unit
    eta = [np.full((2, 1), guesses[name].centre) for name in family.parameters]
    eta[k] += [[-step], [step]]
    _, ((below, above),) = family.kernel(response).gradient(eta, (k,))
    curvature = np.nan_to_num((below - above) / (2 * step), posinf=0.0, neginf=0.0)
    information = abs(np.average(curvature, weights=response.weights))
    return float(information**-0.5) if information else slot.unit
