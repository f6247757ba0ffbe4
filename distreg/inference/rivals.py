"""Say whether the draws leave out a mode, or a mixture has more components than the data show."""

import numpy as np

from distreg.arrays import Array
from distreg.model.labels import Labels
from distreg.model.posterior import Posterior

_RIVAL_MODE = "The posterior has another mode of similar weight, which the draws leave out."
# A mode this many sd from the draws, in any coefficient, is not among them.
_LEFT_OUT_SD = 4
# Chains whose means are this many of their own sd apart do not overlap.
_APART_SD = 3
# A shorter chain than this has no sd to judge that by.
_FEWEST_DRAWS = 20
# A component with fewer rows cannot determine both a location and a spread.
_FEWEST_ROWS = 3
# Draws within this many sd of a label constraint reach it, so the numbering is arbitrary.
_CONSTRAINT_SD = 2
# These judgements are coarse, and need few draws: of each chain, and for passes over the rows.
_DRAWS_USED, _PASSES = 250, 16


def _is_left_out(rival: Array, b: Array) -> bool:
    return bool((np.abs(rival - b.mean(axis=0)) > _LEFT_OUT_SD * b.std(axis=0)).any())


def problems(posterior: Posterior, rivals: list[Array], b: Array) -> list[str]:
    """Say what is wrong with the modes, given draws of (chain, draw, coefficient)."""
    if posterior.latent:
        return _problems_of_components(posterior, rivals, b)
    if not any(_is_left_out(rival, b.reshape(-1, b.shape[2])) for rival in rivals):
        return []
    if posterior.uncoupled() is not None:
        return [
            _RIVAL_MODE,
            "Slow waves in the rows can be either a trend or correlated noise. To settle which, "
            "give the smooth a k, or the correlation a prior.",
        ]
    return [
        _RIVAL_MODE,
        "The rows can be fitted in two ways, as when some are misrecorded or come from another "
        "population. Look at the residuals, and mend those rows or model them as a mixture.",
    ]


def _problems_of_components(posterior: Posterior, rivals: list[Array], b: Array) -> list[str]:
    labels, chains = Labels(posterior), b[:, :: max(b.shape[1] // _DRAWS_USED, 1)]
    b, noun, found = np.concatenate(chains), labels.noun, []
    some = posterior.priors.transformed(b[:: max(len(b) // _PASSES, 1)])
    for j, rows in enumerate(posterior.likelihood.occupancy(some), 1):
        if rows < _FEWEST_ROWS:
            found.append(f"{noun.capitalize()} {j} is all but empty: it has {rows:.1f} rows.")
    for (i, j), direction in zip(labels.pairs, posterior.label_constraints, strict=True):
        if (b @ direction).mean() < _CONSTRAINT_SD * (b @ direction).std():
            found.append(f"{noun.capitalize()}s {i + 1} and {j + 1} cannot be told apart.")
    if found:
        return [*found, f"Fit again with fewer {noun}s."]
    within = np.sqrt(chains.var(axis=1).mean(axis=0))
    apart = np.ptp(chains.mean(axis=1), axis=0) > _APART_SD * within
    if chains.shape[1] > _FEWEST_DRAWS and apart.any():
        found.append("The chains sit in different modes of the posterior.")
    elif any(_is_left_out(rival, b) for rival in rivals):
        found.append(_RIVAL_MODE)
    advice = f"The data can be split into {noun}s in several ways: use fewer, or firmer priors."
    return [*found, advice] if found else []
