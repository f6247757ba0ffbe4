"""Grow each basis whose `k` the user left out, until the pilot fit leaves no pattern for it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distreg.bases import AdaptiveSmooth, Smooth
from distreg.design import Design
from distreg.design.resizing import resized, smooths_of, specs_of
from distreg.draws.draws import Draws, variables_of
from distreg.errors import DistregError
from distreg.formula import limits
from distreg.model.adequacy.cells import curve_of
from distreg.model.adequacy.verdicts import MAX_COLUMNS, Verdict, examine, per_variable, shrunk_to
from distreg.model.defaults import Choices, Defaults
from distreg.model.observed import Observed
from distreg.model.posterior import Posterior
from distreg.terms.smooth.block import Place, arguments_of
from distreg.terms.variables import Variable

# The caps on `k`: of one variable, and of a smooth with a shape, which is far slower to sample.
MAX_K, MAX_SHAPED_K = 160, 40
# Growth does not take all smooths together past this many columns.
MAX_TOTAL_COLUMNS = 2000
# A basis that is too large costs only time, so growth asks for less evidence than a warning does.
GROW_BELOW = 0.01
# Where the edf is this share of the columns, `k` smooths and not the penalty. That can leave a bias
# of a few standard errors, which a test hardly sees. So a hint of a pattern is enough to double it.
CRAMPED, HINT_BELOW = 0.8, 0.5
# An adaptive smooth spends its edf where the curve is rough, and may fill that part of its basis.
CRAMPED_IF_ADAPTIVE = CRAMPED / 2
# A basis that has had to grow, and is this full, needs no hint.
FULL = 0.93
# A larger basis that adds fewer degrees of freedom than this was not what the fit lacked.
LEAST_GAIN = 0.5
# Four doublings reach the cap, and the location grows before the other parameters do.
MAX_ROUNDS = 8
# With this many values of x to each function, a smooth leaves noise of a strong correlation with
# one that the test still sees.
VALUES_PER_FUNCTION, STRONG_CORRELATION = 7, 0.5

type Sizes = Mapping[Place, tuple[int, ...]]


class Pilot(NamedTuple):
    """The engines' quick look at a model: its priors suited to the data, and draws at its mode."""

    settle: Callable[[Observed, Choices, Defaults], Posterior]
    sketch: Callable[[Posterior, Sequence[Variable]], Draws]


class Trial(NamedTuple):
    """A model with some sizes of its bases, and what its pilot fit says of each smooth."""

    observed: Observed
    defaults: Defaults
    posterior: Posterior
    verdicts: dict[Place, Verdict]
    edf: dict[Place, float]

    @classmethod
    def of(cls, pilot: Pilot, observed: Observed, choices: Choices, defaults: Defaults) -> "Trial":
        """Run the pilot fit, and test its smooths."""
        design, posterior = observed.design, pilot.settle(observed, choices, defaults)
        untested = cls(observed, defaults, posterior, {}, {})
        if not (smooths := smooths_of(design)):
            return untested
        try:
            draws = pilot.sketch(posterior, variables_of(design))
        except DistregError:
            return untested  # It can still be inspected. Fitting it gives the error.
        # The median of these draws is the mode even of a shaped smooth, whose mean is far off.
        mode = {name: np.median(x, axis=1, keepdims=True) for name, x in draws.values.items()}
        verdicts = examine(observed, replace(draws, values=mode))
        edf = {place: draws.edf[place[0]][term.name] for place, term in smooths.items()}
        return untested._replace(verdicts=dict(zip(smooths, verdicts, strict=True)), edf=edf)


def grow(
    pilot: Pilot, observed: Observed, choices: Choices, defaults: Defaults
) -> tuple[Design, Posterior, list[Verdict]]:
    """Return the model whose default bases are large enough, or at their caps, and its tests."""
    if observed.trend_rivals_residuals:
        # A correlation near 1 can pass for any trend, and then leaves no pattern to test for.
        family, residual = observed.family, observed.design.residual
        alone = Observed(replace(observed.design, residual=None), family, observed.rows)
        first = _grown(pilot, alone, choices, defaults)
        design, defaults = replace(first.observed.design, residual=residual), first.defaults
        observed = Observed(design, family, first.observed.rows)
    trial = _grown(pilot, observed, choices, defaults)
    return trial.observed.design, trial.posterior, list(trial.verdicts.values())


def _grown(pilot: Pilot, observed: Observed, choices: Choices, defaults: Defaults) -> Trial:
    trial = Trial.of(pilot, observed, choices, defaults)
    smooths = smooths_of(observed.design)
    specs = specs_of(observed.design, observed.family) if smooths else {}
    free = {place for place, term in smooths.items() if specs[term].may_grow}
    grown: set[Place] = set()
    for _ in range(MAX_ROUNDS):
        if not (sizes := _larger_sizes(trial, free, grown)):
            break
        larger = _retried(pilot, trial, sizes, choices)
        if not larger.verdicts:
            break
        if futile := {place for place in sizes if _is_futile(trial, larger, place)}:
            free -= futile
        else:
            trial, grown = larger, grown | {*sizes}
    return _past_sharp_features(pilot, trial, free, choices)


def _retried(pilot: Pilot, trial: Trial, sizes: Sizes, choices: Choices) -> Trial:
    family = trial.observed.family
    design, rows = resized(trial.observed.design, family, trial.observed.rows, sizes)
    return Trial.of(pilot, Observed(design, family, rows), choices, _rougher(trial, design))


def _past_sharp_features(pilot: Pilot, trial: Trial, free: set[Place], choices: Choices) -> Trial:
    """Grow the curves whose residuals are strongly correlated, if that leaves no correlation.

    A step or a peak that the basis cannot follow looks like serial correlation to the tests. But a
    larger basis takes all of it away, whereas correlated noise outlasts any basis of modest size.
    """
    smooths, most = smooths_of(trial.observed.design), {}
    for place, verdict in trial.verdicts.items():
        smooth = smooths[place].smooth
        # An adaptive smooth expects features so local that they leave only a weak correlation.
        least = 0.0 if isinstance(smooth, AdaptiveSmooth) else STRONG_CORRELATION
        strong = max(verdict.correlated.values(), default=0) > least
        if place in free and strong and len(curve_of(smooth).origin) == 1:
            room = arguments_of(trial.observed.rows, place).tally().count // VALUES_PER_FUNCTION
            if (k := min(room // smooth.curves, _cap(smooth, 1))) > smooth.k[0]:
                most[place] = (k,)

    def is_mended(larger: Trial) -> bool:
        return bool(larger.verdicts) and not any(larger.verdicts[at].correlated for at in most)

    if not most or not is_mended(largest := _retried(pilot, trial, most, choices)):
        return trial
    for factor in 2 ** np.arange(1, MAX_ROUNDS):
        sizes = {at: min((int(factor) * smooths[at].smooth.k[0],), k) for at, k in most.items()}
        if sizes == most:
            break
        larger = _retried(pilot, trial, sizes, choices)
        if is_mended(larger) and not _larger_sizes(larger, {*most}, {*most}):
            return larger
    return largest


def _larger_sizes(trial: Trial, free: set[Place], grown: set[Place]) -> Sizes:
    """Return the next `k` of each smooth that needs one and has room for it, the largest last."""
    smooths, family, sizes = smooths_of(trial.observed.design), trial.observed.family, {}
    spare = MAX_TOTAL_COLUMNS - sum(term.smooth.size for term in smooths.values())
    for place, verdict in trial.verdicts.items():
        smooth = smooths[place].smooth
        if place not in free or verdict.p_value is None:
            continue
        columns = math.prod(smooth.k)
        cap = min(
            _cap(smooth, max(trial.observed.sizes) * len(smooths)), columns + spare // smooth.curves
        )
        if verdict.p_value >= GROW_BELOW:
            if not _is_cramped(smooth, verdict, trial.edf[place], place in grown):
                continue
            cap = min(cap, 2 * columns)
        if (k := shrunk_to(verdict.wanted, smooth.k, cap)) != tuple(smooth.k):
            sizes[place] = k
            spare -= (math.prod(k) - columns) * smooth.curves
    # A misfit of the location shows in the spread and shape too, so the location grows first.
    location = trial.observed.design.sources(family.aliases.get(family.first, (family.first,)))
    places = [place for place in sizes if place[0] in location] or list(sizes)
    return {place: sizes[place] for place in sorted(places, key=lambda at: math.prod(sizes[at]))}


def _is_cramped(smooth: Smooth, verdict: Verdict, edf: float, grown: bool) -> bool:
    """Say whether a smooth that passes its test has too little room to spare all the same."""
    if verdict.correlated or verdict.overdispersed:
        return False  # noise that the model does not expect fills any basis
    hinted = verdict.p_value is not None and verdict.p_value < HINT_BELOW
    cramped = CRAMPED_IF_ADAPTIVE if isinstance(smooth, AdaptiveSmooth) else CRAMPED
    if (hinted and edf > cramped * smooth.size) or (grown and edf > FULL * smooth.size):
        return True
    # In a tensor product one margin can be full while the whole is not.
    return hinted and len(smooth.k) > 1 and edf > max(smooth.k)


def _cap(smooth: Smooth, cells_per_column: int) -> int:
    """Return the most columns that a smooth grows to, or each curve of a factor's deviations."""
    if len(smooth.origin) > 1:  # its columns are held in memory
        most = min(MAX_COLUMNS, limits.CELLS // cells_per_column)
        return most if curve_of(smooth) is smooth else min(most // smooth.curves, MAX_K)
    return MAX_K if smooth.shape is None else MAX_SHAPED_K


def _rougher(trial: Trial, design: Design) -> Defaults:
    """Widen the default prior of each scale whose basis has grown for a clear pattern.

    A wave of the j-th function needs a scale of about (j / 2)^2 times its height. From a scale near
    1 the search would stop at a false mode, where the curve is flat and the wave is noise.
    """
    defaults, before = dict(trial.defaults), smooths_of(trial.observed.design)
    larger = smooths_of(design)
    clear = {
        larger[place]
        for place, verdict in trial.verdicts.items()
        if verdict.correlated or not verdict.enough
    }
    for place, term in larger.items():
        old, new, default = before[place].smooth, term.smooth, defaults[place[0], term.name]
        if term in clear and new.shape is None:
            counts = np.array(per_variable(curve_of(new), new.k)[: len(new.k)])
            needed = np.where(np.greater(new.k, old.k), (counts / 2) ** 2, 1.0)
            # An adaptive smooth has several scales for one `k`. That of a line stays as it is.
            stretch, bends = default.scale_stretch.copy(), slice(len(new.penalties))
            stretch[bends] = np.maximum(needed, stretch[bends])
            defaults[place[0], term.name] = replace(default, scale_stretch=stretch)
    return defaults


def _is_futile(before: Trial, after: Trial, place: Place) -> bool:
    """Say whether a smooth left its new room unused and still fails, as a wrong shape does."""
    return after.edf[place] < before.edf[place] + LEAST_GAIN and not after.verdicts[place].enough
