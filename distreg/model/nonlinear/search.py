"""Find the modes of a model with ``nl()``, and the scales of its quantities at each.

Thousands of `Starts` are whittled down by climbs of the `Reduced` model, each longer and with more
coefficients free than the last. The result does not depend on the user's seed.

At a mode, a quantity's *unit* is the change in it that moves the parameters by one of their own
units, as a root mean square over the rows. Its default prior is centred on the mode, and is wide
both against that unit and against its standard error.
"""

import numpy as np

from distreg.arrays import Array, Indices, Mask
from distreg.data.text import join_names
from distreg.design.nonlinear import Found
from distreg.errors import InferenceError
from distreg.model.defaults import Choices
from distreg.model.nonlinear.reduced import Reduced, Summit
from distreg.model.nonlinear.starts import Starts
from distreg.model.observed import Observed
from distreg.priors.term import SLOPE_SCALE

# Batches differ in their turns through the expression.
_BATCHES, _STARTS_IN_BATCH = 24, 96
# The first climbs only have to find the basins, and so few rows show those.
_FIRST_ROWS = 160
# For each of the three climbs: how many points begin it, and its most steps.
_OF_LEVELS, _OF_QUANTITIES, _OF_ALL = (192, 12), (48, 25), (16, 200)
# In nats. A mode is found to a thirtieth of a standard error.
_ROUGH, _FINE = 1e-3, 1e-4
# Points whose heights differ by less than this are most likely on their way to one mode, or to its
# mirror image. So many of them go on to the next climb.
_SAME_HEIGHT, _COPIES = 1e-3, 6
# The share of batches that start from the user's priors.
_FROM_PRIORS = 0.75
# A working response further than this many units from its guess is cut off there.
_FURTHEST_TARGET = 5.0
# Modes this many nats below the best are kept, since groups and smooths may change their order.
_WITHIN, _MOST_MODES = 10.0, 4
# Two modes differ if some coefficient does by this many standard errors.
_APART = 4.0
# A default prior has an sd of at least this many standard errors, and so adds 1% to the precision.
_PRIOR_ERRORS = 10.0
# The profile likelihood is tried this many standard errors out, where a quadratic falls by 2 nats.
# It passes for quadratic if it falls by between these.
_PROFILED, _FALLS, _PROFILE_STEPS = 2.0, (0.5, 8.0), 20
# A fall in the log likelihood that leaves a point inside a 95% profile interval.
_HARDLY = 2.0
# Of H's diagonal. It leaves the standard error of an undetermined quantity finite, but huge.
_RIDGE = 1e-12


def _targets(model: Reduced) -> dict[str, Array]:
    """Return what each row says of each parameter: one Newton step from the family's guesses."""
    observed, family = model.observed, model.observed.family
    guesses = [observed.guesses[name] for name in family.parameters]
    centres, kernel = [np.full((1, 1), x.centre) for x in guesses], family.kernel(model.response)
    targets = {}
    for j, (name, guess) in enumerate(zip(family.parameters, guesses, strict=True)):
        if name in observed.design.nonlinear.trees:
            score = np.nan_to_num(kernel.gradient(centres, (j,))[1][0][0])
            step = np.nan_to_num(score / (model.shares @ score**2))
            targets[name] = guess.centre + np.clip(
                step, *_FURTHEST_TARGET * guess.unit * np.array([-1, 1])
            )
    return targets


def _draw_starts(model: Reduced, rng: np.random.Generator) -> Array:
    wiring, targets = model.observed.wiring, _targets(model)
    shape, batches = (_STARTS_IN_BATCH, 2), []
    for _ in range(_BATCHES):
        rows, known = rng.choice(len(model.shares), shape, p=model.shares), {}
        for (name, own), eta in zip(
            model.linear.items(), model.predictors(model.centre[None]), strict=True
        ):
            prior = model.priors.get((name, "Intercept"))
            if prior and prior.draws is not None and rng.random() < _FROM_PRIORS:
                known[name] = rng.choice(prior.draws, (_STARTS_IN_BATCH, 1))
            elif name not in wiring.quantities or not own.has_level:
                known[name] = np.broadcast_to(eta[0], len(model.shares))[rows]
        inputs = {key: x[rows] for key, x in model.inputs.items()}
        starts = Starts(wiring, inputs, known, _STARTS_IN_BATCH, rng)
        for name in filter(targets.__contains__, wiring.nonlinear.trees):
            starts.aim(name, targets[name][rows])
        x = np.tile(model.centre, (_STARTS_IN_BATCH, 1))
        for name, values in starts.values.items():
            if values.shape[1] == 1:
                model.set_level(x, name, values[:, 0])
        batches.append(x)
    x = np.concatenate(batches)
    return x[np.isfinite(x).all(axis=1)]


def _best(at: Summit, count: int) -> Array:
    """Return the highest points, with only a few of any one height."""
    order = np.argsort(-at.height, kind="stable")[: np.isfinite(at.height).sum()]
    places, new = np.arange(len(order)), -np.diff(at.height[order], prepend=np.inf) > _SAME_HEIGHT
    return at.x[order[places - np.maximum.accumulate(places * new) < _COPIES][:count]]


def _summits(model: Reduced, starts: Array) -> Summit:
    thin, wiring = model.thinned(_FIRST_ROWS), model.observed.wiring
    heights = thin.height(starts)
    possible = np.flatnonzero(np.isfinite(heights))
    # The highest starts are often flat curves that lead nowhere, so half are taken as they come.
    half = _OF_LEVELS[0] // 2
    highest, spread = np.argsort(-heights[possible])[:half], np.linspace(0, len(possible) - 1, half)
    x = starts[possible[np.union1d(highest, spread.astype(int))]] if len(possible) else starts[:0]
    # The other parameters wait. With sigma at the response's sd, no misfit is yet overwhelming.
    moving = wiring.sources(*wiring.nonlinear.trees)
    climbs = [
        (thin, model.mask(moving, levels_only=True), _OF_LEVELS, _ROUGH),
        (thin, model.mask(moving), _OF_QUANTITIES, _ROUGH),
        (model, np.ones(model.size, bool), _OF_ALL, _FINE),
    ]
    at = Summit(x, np.arange(len(x), 0, -1.0), x, x)
    for own, free, (count, steps), tolerance in climbs:
        if len(x := _best(at, count)) and free.any():
            at = own.climb(x, free, steps, tolerance)
    return at.take(np.argsort(-at.height, kind="stable")[: np.isfinite(at.height).sum()])


def _covariance(information: Array) -> Array:
    size = np.sqrt(information.diagonal(axis1=-2, axis2=-1))
    size = np.where(size > 0, size, np.sqrt(np.finfo(float).tiny))
    outer = size[..., None] * size[..., None, :]
    return np.linalg.inv(information / outer + _RIDGE * np.eye(size.shape[-1])) / outer


def _distinct(at: Summit) -> list[int]:
    """Return the places of the high points that are not one mode with a higher one."""
    errors, kept = np.sqrt(_covariance(at.information).diagonal(axis1=1, axis2=2)), list[int]()
    for i in np.flatnonzero(at.height >= at.height[0] - _WITHIN):
        gaps = np.abs(at.x[kept] - at.x[i]) / np.maximum(errors[kept], errors[i])
        if (gaps > _APART).any(axis=1).all():
            kept.append(int(i))
    return kept[:_MOST_MODES]


def _is_quadratic(model: Reduced, mode: Summit, covariance: Array, levels: Indices) -> Mask:
    """Say for each of some levels whether its profile likelihood is about quadratic."""
    if not len(levels):
        return np.zeros(0, bool)
    paths = covariance[levels] / np.sqrt(covariance[levels, levels])[:, None]
    free = np.tile(np.arange(model.size) != levels[:, None], (2, 1))
    ends = model.climb(
        mode.x + _PROFILED * np.vstack([paths, -paths]), free, _PROFILE_STEPS, _ROUGH
    )
    falls = (mode.height - ends.height).reshape(2, -1)
    return ((falls > _FALLS[0]) & (falls < _FALLS[1])).all(axis=0)


def _off_plateaus(model: Reduced, mode: Summit, starts: Array, levels: list[int]) -> Array:
    """Pull some levels back towards the starts, as far as the likelihood hardly minds.

    Where the data allow a lapse rate of zero, its logit runs off to wherever the climb gives up.
    A default prior that was centred there would rule out rates that the data allow too.
    """
    if not levels:
        return mode.x
    low, middle, high = np.quantile(starts[:, levels], [0.25, 0.5, 0.75], axis=0)
    pulled = model.pulled(levels, middle, (high - low) / 2)
    # On a plateau nothing shows the way back, so one climb begins among the starts.
    both = np.tile(mode.x, (2, 1))
    both[0, levels] = middle
    ends = pulled.climb(both, np.ones(model.size, bool), _OF_ALL[1], _ROUGH)
    allowed = model.height(ends.x) > mode.height - _HARDLY
    return ends.x[np.where(allowed, ends.height, -np.inf).argmax()] if allowed.any() else mode.x


def _described(model: Reduced, mode: Summit, starts: Array) -> Found:
    observed, wiring = model.observed, model.observed.wiring
    names = [name for name in model.linear if name in wiring.quantities]
    places = {name: wiring.predictors.index(name) for name in names}
    units = [observed.guesses[name].unit for name in observed.family.parameters]
    covariance = _covariance(mode.information)
    levels = {x: model.linear[x].place.start for x in names if model.linear[x].has_level}
    quadratic = _is_quadratic(model, mode, covariance, np.array(list(levels.values()), int))
    skewed = tuple(name for name, passes in zip(levels, quadratic, strict=True) if not passes)
    x = _off_plateaus(model, mode, starts, [levels[name] for name in skewed])
    eta = model.predictors(x[None])
    _, jacobian = model.kernel.parameters(eta, tuple(places.values()))

    def mean(values: Array) -> float:
        return float(np.broadcast_to(values, (1, len(model.shares)))[0] @ model.shares)

    guesses = {}
    for name, k in places.items():
        slopes = [x / units[j] for (j, at), x in jacobian.items() if at == k and x is not None]
        centre, unit = mean(eta[k]), float(np.power(sum(mean(x**2) for x in slopes), -0.5))
        # A quantity that hardly matters at the mode would get a boundless unit.
        if wiring.links[name] != "identity":
            unit = np.fmin(unit, 1.0)
        elif name in levels:
            unit = np.fmin(
                unit, max(abs(centre), np.median(np.abs(starts[:, levels[name]] - centre)))
            )
        unit = unit if 0 < unit < np.inf else abs(centre) or 1.0
        # On the log and logit scales, 1 is substantial whatever the expression.
        spread = SLOPE_SCALE * (unit if wiring.links[name] == "identity" else 1.0)
        if name in levels and name not in skewed:
            spread = max(spread, _PRIOR_ERRORS * np.sqrt(covariance[levels[name], levels[name]]))
        guesses[name] = centre, float(unit), float(spread)
    for copies in wiring.nonlinear.aliases.values():
        # Components must share their priors, or they could not be renumbered.
        if observed.wiring.has_components and copies[0] in guesses:
            centres, own_units, spreads = np.transpose([guesses[name] for name in copies])
            shared = centres.mean(), np.median(own_units), max(np.median(spreads), np.ptp(centres))
            guesses |= dict.fromkeys(copies, (float(shared[0]), float(shared[1]), float(shared[2])))
    coefficients = {
        name: own.fixed + own.basis @ x[own.place]
        for name, own in model.linear.items()
        if len(own.fixed)
    }
    return Found(coefficients, guesses, skewed)


@np.errstate(all="ignore")
def search(observed: Observed, choices: Choices) -> list[Found]:
    """Return the modes of the reduced model that might be the full model's best, highest first."""
    rng = np.random.default_rng(0)
    model = Reduced(observed.as_recorded(), choices, rng)
    starts = _draw_starts(model, rng)
    if not len((summits := _summits(model, starts)).x):
        names = join_names(observed.wiring.sources(*observed.design.nonlinear.trees))
        raise InferenceError(
            f"No values of {names} were found at which every row is possible. Check that nl() is a "
            "finite number at each row, such as one where a column is 0, and within the range of "
            "its parameter, whose link scale it is on. A prior shows the search where to look."
        )
    return [_described(model, summits.take(i), starts) for i in _distinct(summits)]
