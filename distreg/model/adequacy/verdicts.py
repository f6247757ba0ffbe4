"""Put the tests together: for each smooth, what `k` it needs, and what to tell the user."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from distreg.bases import Smooth
from distreg.bases.functions import Spherical
from distreg.bases.warps import Warp
from distreg.design.resizing import smooths_of
from distreg.draws.draws import Draws, variables_of
from distreg.kernels.threads import one_thread
from distreg.model.adequacy.cells import Residuals, curve_of, is_cyclic, residuals_of, warp_of
from distreg.model.adequacy.serial import Series
from distreg.model.adequacy.size import size_test
from distreg.model.observed import Observed
from distreg.terms.smooth.term import SmoothTerm
from distreg.terms.variables import Variable

# The p-value below which either test objects.
ALARM = 0.001
# A weaker correlation widens no interval by more than a tenth, however many rows prove it.
LEAST_CORRELATION = 0.1
# From this deviate on, a pattern must stand out from serial correlation to count.
SUSPECT_DEVIATE = 2.5
# The most columns that are tested, unless the smooth itself has half as many.
MAX_COLUMNS = 400
# A basis needs this many rows for each of its functions, or no residuals are left to judge it by.
ROWS_PER_FUNCTION = 2
# The multiples of `k` that are tested: of one margin, and of all margins of a tensor at once.
# Doubling alone would miss a curve that is far wigglier than the doubled basis.
MARGIN_FACTORS, JOINT_FACTORS = (2, 4, 8, 16), (1.4, 2, 3)


class Verdict(NamedTuple):
    """What the residuals say of one smooth, in JSON values.

    Attributes
    ----------
    parameter, term : str
    k : list of int
    p_value : float or None
        For a pattern that only a larger basis could follow; None if none is possible.
    wanted : list of int
        The `k` for which the evidence is strongest.
    correlated : dict
        The correlation of neighbouring residuals, for each variable along which it is clear.
    overdispersed : bool
        Whether the residuals vary far more than the family allows.
    """

    parameter: str
    term: str
    k: Sequence[int]
    p_value: float | None
    wanted: Sequence[int]
    correlated: Mapping[str, float]
    overdispersed: bool = False

    @property
    def enough(self) -> bool:
        """Whether the test of `k` has no objection."""
        return self.p_value is None or self.p_value >= ALARM


@one_thread
def examine(observed: Observed, draws: Draws, variables: Sequence[Variable] = ()) -> list[Verdict]:
    """Test every smooth at the posterior mean. By default the `variables` are the design's."""
    design, family = observed.design, observed.family
    if not (smooths := smooths_of(design)):
        return []
    estimates = {name: x.mean(axis=(0, 1))[None] for name, x in draws.values.items()}
    # The scores of a hidden Markov model are correlated through its states.
    serial, weighted = not family.coupled, design.response.weights is not None
    verdicts, modelled = [], design.residual is not None
    for place, residuals in residuals_of(
        observed, variables or variables_of(design), estimates
    ).items():
        parameter, term = place[0], smooths[place]
        edf = draws.edf.get(parameter, {}).get(term.name, term.smooth.size)
        verdicts.append(_judge(parameter, term, residuals, edf, serial, weighted, modelled))
    return verdicts


def _judge(
    parameter: str,
    term: SmoothTerm,
    residuals: Residuals,
    edf: float,
    serial: bool,
    weighted: bool,
    modelled: bool,
) -> Verdict:
    """Test one smooth. Serial correlation that is `modelled` already excuses no pattern."""
    smooth, curves = curve_of(term.smooth), term.smooth.curves
    by_level = smooth is not term.smooth
    # The line of a factor's deviations has all levels end to end, on no scale that is warped.
    levels = curves + by_level
    # Rows that together weigh less than one leave the prior, which no residual can fault.
    if not (residuals.grid.square.sum() > 0 and residuals.grid.rows.sum() >= 1):
        return Verdict(parameter, term.name, list(smooth.k), None, list(smooth.k), {})
    now = per_variable(smooth, smooth.k)
    # Weights inflate the variance of a cell as a correlation within it would.
    merged = [several and not weighted for several in residuals.merged]
    series = {
        axis: Series(
            line,
            Warp() if by_level else warp_of(smooth, axis),
            min(edf + 1, levels * now[axis]),
            merged[axis],
        )
        for axis, line in enumerate(residuals.lines)
        if serial
    }
    test = size_test(term.smooth, residuals, main_effects=term.kind != "ti")
    # A cycle that the data go through several times has as many more waves along its variable.
    cycles = [
        max(round(np.ptp(line.centres)), 1) if cyclic and not by_level else levels
        for line, cyclic in zip(residuals.lines, is_cyclic(smooth), strict=True)
    ]
    if isinstance(smooth.functions, Spherical) and smooth.functions.radius > np.pi / 2:
        cycles[1] *= 2  # the equator is twice as long as a meridian
    deviates = {}
    for k in _larger_sizes(smooth, residuals, curves, levels):
        counts = per_variable(smooth, k)
        if np.isnan(deviate := test.deviate(counts)):
            continue
        for axis, own in series.items():
            if own.deviate > SUSPECT_DEVIATE and not modelled and counts[axis] > now[axis]:
                excess = own.excess(now[axis] * cycles[axis], counts[axis] * cycles[axis])
                deviate = min(deviate, excess)
        deviates[k] = deviate
    wanted = max(deviates, key=deviates.__getitem__, default=smooth.k)
    p_value = min(len(deviates) * float(ndtr(-deviates[wanted])), 1.0) if deviates else None
    correlated = {
        term.variables[axis]: own.correlation
        for axis, own in series.items()
        if ndtr(-own.deviate) < ALARM / len(series) and own.correlation > LEAST_CORRELATION
    }
    return Verdict(
        parameter, term.name, list(smooth.k), p_value, list(wanted), correlated, test.overdispersed
    )


def per_variable(smooth: Smooth, k: Sequence[int]) -> list[int]:
    """Return how many functions of each variable a basis of this `k` amounts to."""
    d = len(smooth.origin)
    return list(k) if len(k) == d else [round(k[0] ** (1 / d))] * d


def _larger_sizes(
    smooth: Smooth, residuals: Residuals, curves: int, levels: int
) -> list[tuple[int, ...]]:
    """List the values of `k` to test, as far as the rows have room for them.

    The basis is repeated for so many `curves`, and so many `levels` share the rows.
    """
    k, cells = np.array(smooth.k), residuals.grid
    room = cells.rows.sum() / ROWS_PER_FUNCTION / levels
    if len(k) == len(smooth.origin):
        distinct = [len(values) for values in residuals.values] + is_cyclic(smooth)
    else:
        distinct = np.array([len(cells.rows)])
    axes = np.eye(len(k), dtype=bool)
    factors = [np.where(axis, factor, 1) for factor in MARGIN_FACTORS for axis in axes]
    if len(k) > 1:
        factors += [np.full(len(k), factor) for factor in JOINT_FACTORS]
    # Even a basis at its cap is tested against one that is larger.
    most = min(room, max(MAX_COLUMNS / curves, k.prod() + math.ceil(MAX_COLUMNS / 2 / curves)))
    sizes = {shrunk_to(np.minimum(np.round(k * f), distinct), smooth.k, most) for f in factors}
    return sorted(size for size in sizes if math.prod(size) > k.prod())


def shrunk_to(wanted: Iterable[float], k: Sequence[int], columns: float) -> tuple[int, ...]:
    """Lower `wanted` until its product is at most `columns`, but no margin below that of `k`."""
    sizes = np.maximum(np.fromiter(wanted, int), k)
    while sizes.prod() > columns and (sizes > k).any():
        sizes[np.argmax(sizes / k)] -= 1
    return tuple(sizes.tolist())


def with_verdicts(draws: Draws, verdicts: Sequence[Verdict]) -> Draws:
    """Note the verdicts with the draws, so that they outlast the training rows."""
    if not verdicts:
        return draws
    return replace(draws, notes=draws.notes | {"smooths": [each._asdict() for each in verdicts]})


def recorded(draws: Draws) -> list[Verdict]:
    """Return the verdicts that were noted with the draws."""
    return [Verdict(**fields) for fields in draws.notes.get("smooths", ())]


def show_k(k: Sequence[int]) -> str:
    """Write `k` as a formula takes it."""
    return f"k={k[0] if len(k) == 1 else list(k)}"


def complaints(verdicts: Iterable[Verdict]) -> list[str]:
    """Say in plain words what the tests found, and what to do."""
    found, named = [], set()
    for verdict in verdicts:
        where = f"{verdict.term} in {verdict.parameter}"
        if not verdict.enough:
            named |= {*verdict.correlated}
            found.append(
                f"{show_k(verdict.k)} looks too small for {where}: the residuals have a pattern "
                f"that it cannot follow. Try {show_k(verdict.wanted)}. Serial correlation, a "
                "missing term or a wrong shape= leaves such a pattern too, which no k mends."
            )
        for variable, correlation in verdict.correlated.items():
            if variable not in named:
                named.add(variable)
                found.append(
                    f"The residuals of {where} are correlated along {variable} "
                    f"({correlation:.2f} between neighbours), so the intervals are too narrow. The "
                    "cause is serial correlation that the model lacks, or a pattern "
                    f"that the smooth cannot follow with {show_k(verdict.k)}. "
                    f"Add ar({variable}), or ar1({variable}) for counts, or what neighbouring rows "
                    "share (a season, a group); or raise k."
                )
    return found
