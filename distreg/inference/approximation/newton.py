"""Find the nested mode: the mode of b given t, with t at the mode of its marginal posterior.

The joint mode of b and t would be useless, since it puts every scale at zero. So each iteration

1. expands f about the present b, which gives a surrogate;
2. moves t to the mode of the marginal under that surrogate;
3. takes one Newton step in b, with a backtracking line search on the true posterior.

This is the performance iteration of penalised regression (Gu 1992), with a prior on the scales.
"""

import numpy as np

from distreg.arrays import Array
from distreg.errors import InferenceError
from distreg.inference.approximation.scales import optimise_scales, scan_scales
from distreg.inference.approximation.surrogate import Surrogate, fit_surrogate
from distreg.model.posterior import Posterior

# The gain at which Newton's method stops: a third of a posterior sd from the mode.
CONVERGED = 0.05
# Below this gain the mode is some three sd away, where the full Hessian can be trusted.
_NEAR_THE_MODE = 5.0
# Near a mode, steps shrink at every row. On an exponential tail they move a row by a whole unit.
_SMALL_MOVE = 0.5
# The line search goes down to 1e-10 of a step, since a first step may overflow by that much.
_STEP_LENGTHS = 0.4 ** np.arange(25)
# The approach need only get the predictors roughly right. It ends once a step gains less than a
# nat, plus this much for each row: what moving every row by a seventh of its noise would gain.
_GAIN_PER_ROW = 0.01
# Bounds for a posterior that has no mode, as under separation with a flat prior. Most fits take
# under ten iterations. A search that is cut off goes unreported: the engines' checks judge its
# result.
_MOST_APPROACH_STEPS, _MOST_ITERATIONS = 40, 60


def newton_step(surrogate: Surrogate, t: Array) -> tuple[Array, float]:
    """Go uphill from the surrogate's reference. Return the new b, and the gain per full step."""
    posterior, b = surrogate.posterior, surrogate.reference
    prior = posterior.priors.given(t)
    step, here = surrogate.conditional(prior).centre - b, posterior.log_density(prior, b)[0]
    for length in _STEP_LENGTHS:
        gain = posterior.log_density(prior, b + length * step)[0] - here
        if gain >= 0:
            return b + length * step, gain / length
    return b, 0.0


def _moves_a_row(surrogate: Surrogate, b: Array) -> bool:
    """Say whether the step to `b` changes some row's linear predictor substantially.

    A far row that is all but fitted has much curvature and little to gain. It then holds Newton's
    method to steps that gain next to nothing, though the other rows want to go much further.
    """
    posterior = surrogate.posterior
    predictors = posterior.probe_predictors(np.vstack([surrogate.reference, b]))
    return any(
        np.ptp(eta, axis=0).max() > _SMALL_MOVE * unit
        for eta, unit in zip(predictors, posterior.units, strict=True)
    )


def require_possible(posterior: Posterior, b: Array, t: Array) -> None:
    """Refuse a start at which the data have no density."""
    if not np.isfinite(posterior.log_density(posterior.priors.given(t), b)).all():
        raise InferenceError(
            "The data are impossible at the starting values. Check the offsets, any fixed "
            "parameters, and whether a link lets a parameter leave its range."
        )


def approach(
    posterior: Posterior, b: Array, first_only: bool = False, t: Array | None = None
) -> tuple[Surrogate, Array]:
    """Take cautious steps towards the mode, with the scales held at `t`.

    Return the last expansion, and the point after it. If `first_only`, the rows pull only on the
    coefficients of the first parameter.
    """
    t = posterior.priors.start if t is None else t
    require_possible(posterior, b, t)
    held = np.full(posterior.size, first_only)
    if first_only:
        held[posterior.system(posterior.leading).index] = False
    for _ in range(_MOST_APPROACH_STEPS):
        surrogate = fit_surrogate(posterior, b, t, cautious=True)
        surrogate.gradient[:, held] = 0
        b, gain = newton_step(surrogate, t)
        if gain < 1 + _GAIN_PER_ROW * posterior.nobs:
            break
    return surrogate, b


def find_mode(
    posterior: Posterior, b: Array, final: bool = True, t: Array | None = None
) -> tuple[Surrogate, Array]:
    """Return the expansion at the nested mode that is uphill from `b` and `t`, and its t.

    If a correction is to follow, the mode is not `final`, and an expensive one is found roughly.
    """
    t = posterior.priors.start if t is None else t
    surrogate, b = approach(posterior, b, t=t)
    # Far from the mode, the coupling between parameters would mislead the scales.
    cautious = len(posterior.parameters) > 1 and len(posterior.priors.scale_places) > 0
    for iteration in range(_MOST_ITERATIONS):
        surrogate = fit_surrogate(posterior, b, t, cautious)
        if iteration == 0:
            t = scan_scales(surrogate, t)
        t, gain_by_scales = optimise_scales(surrogate, t)
        b, gain_by_coefficients = newton_step(surrogate, t)
        gain = gain_by_coefficients + gain_by_scales
        converged = gain < CONVERGED and not cautious
        near_enough = not final and surrogate.expensive and gain < _NEAR_THE_MODE
        if (converged or near_enough) and not _moves_a_row(surrogate, b):
            break
        # Cautious steps converge slowly, so half of the iterations are kept for full ones.
        if not gain > _NEAR_THE_MODE or iteration >= _MOST_ITERATIONS // 2:
            cautious = False
    return surrogate, t
