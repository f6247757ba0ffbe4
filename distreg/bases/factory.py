"""The registry of bases, and the factory that checks a smooth's options and builds it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import comb, inf, isclose, prod
from numbers import Real
from operator import itemgetter

import numpy as np

from distreg.arrays import Array
from distreg.bases import raw
from distreg.bases.adaptive import ADAPTIVE_K, LEAST_ADAPTIVE_K, AdaptiveSmooth, adaptive
from distreg.bases.algebra import data_root
from distreg.bases.checks import MAX_COLUMNS, whole_number
from distreg.bases.functions import penalty_order
from distreg.bases.knots import RESOLUTION, cycle, distinct_points, spanning
from distreg.bases.shapes import SHAPES, shaped
from distreg.bases.smooth import Smooth, single, tensor
from distreg.bases.warps import Warp, fit_warp
from distreg.data.points import Points, Tally, Weighted
from distreg.errors import DataError, OptionError, check_choice


@dataclass(frozen=True)
class Basis:
    """A kind of basis: its builders, its least `k` for one variable, and what it can take."""

    build: Callable[..., raw.RawBasis]
    build_skewed: Callable[..., raw.RawBasis] | None = None
    least_k: int = 3
    multivariate: bool = False
    periodic: bool = False
    takes_order: bool = False
    takes_knots: bool = True
    adaptive: bool = False

    def raw_basis(
        self, points: Array, k: int, warps: list[Warp | None], options: dict[str, int]
    ) -> raw.RawBasis:
        """Build it on the distinct points, given the warp of each variable that is skewed."""
        options = options if self.takes_order else {}
        if self.build_skewed is None or not any(warps):
            return self.build(points, k, **options)
        return self.build_skewed(points, k, [warp or Warp() for warp in warps], **options)


BASES = {
    "tp": Basis(raw.thin_plate, raw.skewed_thin_plate, multivariate=True),
    "cr": Basis(raw.cubic, raw.skewed_cubic),
    "ps": Basis(raw.p_spline, raw.skewed_p_spline, least_k=4, takes_order=True, takes_knots=False),
    "cc": Basis(raw.cyclic, least_k=4, periodic=True),
    "ad": Basis(raw.cubic, raw.skewed_cubic, least_k=LEAST_ADAPTIVE_K, adaptive=True),
}


def make_smooth(
    points: Points,
    *,
    kind: str = "s",
    bs: tuple[str, ...] | None = None,
    k: tuple[int, ...] | None = None,
    order: int | None = None,
    period: tuple[float | None, ...] | None = None,
    scale: bool = True,
    shape: str | None = None,
    knots: tuple[float, ...] | None = None,
    m: int | None = None,
    centre: bool = True,
) -> Smooth:
    """Build a penalised smooth of the columns of `points`.

    Parameters
    ----------
    points : Points
    kind : {"s", "te", "ti"}
        One isotropic basis, a tensor product, or a tensor product without its main effects.
    bs : tuple of str, optional
        Names from `BASES`: one for "s" (default "tp"), else one per variable (default "cr").
    k : tuple of int, optional
        Likewise, the dimension of each basis. The default is mgcv's, doubled for a skewed variable
        and lowered to suit the number of distinct values. A smooth has at most 1,000 columns.
    order : {1, 2}, optional
        The order of the differences that "ps" penalises; 2 by default.
    period : tuple, optional
        One per variable: the period where the basis is "cc", else None.
    scale : bool
        Whether an isotropic smooth of several variables standardises each one.
    shape : str, optional
        One of `SHAPES`, for "s" of one variable.
    knots : tuple of float, optional
        In place of `k`, for "s" of one variable: those of a natural cubic spline, to which the ends
        of the data are added where the knots do not reach them. For "cc" they span one period.
    m : int, optional
        The number of sds of "ad"; 5 by default.
    centre : bool
        If False, the constant stays as the first column; "ti" never has one.

    Examples
    --------
    >>> x = np.linspace(0, 1, 50)[:, None]
    >>> smooth = make_smooth(Points.of(x), k=(5,))
    >>> smooth.evaluate(x).shape
    (50, 4)
    >>> smooth.penalties
    array([[0., 1., 1., 1.]])
    """
    if not points.count:
        raise DataError("there are no rows to build a spline on.")
    d = points.extent.shape[1]
    check_choice("kind of smooth", kind, ("s", "te", "ti"))
    groups = [list(range(d))] if kind == "s" else [[axis] for axis in range(d)]
    if shape is not None:
        _check_shape(shape, kind == "s" and d == 1, bs=bs, order=order, period=period, knots=knots)
    if not scale and len(groups[0]) == 1:
        raise OptionError("scale=False applies only to s() of two or more variables.")
    names = _one_each("bs", bs or ("tp" if kind == "s" else "cr",), len(groups))
    for name in names:
        check_choice("basis", name, BASES)
    bases = [BASES[name] for name in names]
    if len(groups[0]) > 1 and not bases[0].multivariate:
        raise OptionError(f"bs={names[0]!r} takes one variable. For several, use te() or bs='tp'.")
    options = _order_option(order, bases)
    _check_adaptive(m, bases, kind)
    if knots is not None:
        knots = _checked_knots(knots, names[0], kind == "s" and d == 1, k)
        period = _period_of(knots, period) if bases[0].periodic else period
    periods = _periods(period, bases)

    if len(groups) == 1:
        points = points.tally()  # every sum is then over distinct values
    origin, unit, distinct, sizes = np.empty(d), np.empty(d), [], []
    warps: list[Warp | None] = [None] * d
    wanted = _one_each("k", k or (None,), len(groups))
    for axes, basis, length, asked in zip(groups, bases, periods, wanted, strict=True):
        own = points if len(groups) == 1 else points.mapped(itemgetter((slice(None), axes)))
        tally = own.tally()
        thinned = tally.thinned()
        origin[axes], unit[axes], found = _standardise(tally, thinned.x, length, scale)
        # With scale=False the user has said that distances are to be taken as they are.
        if basis.build_skewed and scale:
            columns = ((thinned.x - origin[axes]) / unit[axes]).T
            for axis, column in zip(axes, columns, strict=True):
                warps[axis] = fit_warp(Weighted.of(column, thinned.weights))
        where = f" of variable {axes[0] + 1}" if len(groups) > 1 else ""
        skewed = d <= 2 and any(warps[axis] for axis in axes)  # more would multiply too far
        sizes.append(_choose_k(asked, basis, found, kind != "s", skewed=skewed, where=where))
        distinct.append(found)
    limits, given = points.extent.T.copy(), None
    if knots is not None:
        if periods[0]:
            origin[0], placed = knots[0], np.array(knots)
        else:
            placed = spanning(np.array(knots), *limits[0])
        limits[0], sizes = placed[[0, -1]], [len(placed)]
        given = (placed - origin) / unit
    if prod(sizes) > MAX_COLUMNS:
        raise OptionError(
            f"k={tuple(sizes)} makes {prod(sizes):,} columns, and a smooth has at most "
            f"{MAX_COLUMNS:,}. Lower k, or use fewer variables."
        )

    standard = points.mapped(lambda x: (x - origin) / unit)
    record: Callable[..., Smooth] = Smooth
    if shape is not None:
        functions, penalties = shaped(shape, distinct[0], sizes[0], standard, warps[0])
    else:
        if given is not None:
            raws = [raw.cyclic_on(given) if periods[0] else raw.cubic_on(given, warps[0])]
        else:
            raws = [
                basis.raw_basis(found, size, [warps[axis] for axis in axes], options)
                for axes, basis, found, size in zip(groups, bases, distinct, sizes, strict=True)
            ]
        if bases[0].adaptive:
            functions, penalties, rate = adaptive(raws[0], standard, m)
            record = partial(AdaptiveSmooth, rate=rate / unit[0] ** 1.5)
        elif len(raws) == 1:
            functions, penalties = single(raws[0], standard)
        else:
            functions, penalties = tensor(raws, standard, main_effects=kind == "te", centre=centre)
    if centre or kind == "ti":
        functions, penalties = functions.combine(np.eye(functions.size)[:, 1:]), penalties[:, 1:]
    limits[[axis for axis, length in enumerate(periods) if length]] = -inf, inf
    stored = np.array([warp or Warp() for warp in warps]) if any(warps) else None
    if len(groups) == 1:  # a spread of the values will do
        standard = Points.of((thinned.x - origin) / unit, thinned.weights)
    root = data_root(functions, standard)
    root *= np.copysign(1, np.diag(root))[:, None]  # whatever the order of the rows
    return record(functions, origin, unit, penalties, tuple(sizes), limits, shape, stored, root)


def _one_each[T](name: str, values: tuple[T, ...], count: int) -> tuple[T, ...]:
    if len(values) not in (1, count):
        allowed = "one value" if count == 1 else f"one value, or one for each of {count} variables"
        raise OptionError(f"{name} takes {allowed}, not {len(values)}.")
    return values if len(values) == count else values * count


def _check_shape(shape: str, univariate: bool, **others: object) -> None:
    check_choice("shape", shape, SHAPES)
    if not univariate:
        raise OptionError("shape= applies only to s() of one variable.")
    for name, value in others.items():
        if value not in (None, (None,)):
            raise OptionError(f"{name}= does not apply with shape=, which has a basis of its own.")


def _check_adaptive(m: int | None, bases: list[Basis], kind: str) -> None:
    if not any(basis.adaptive for basis in bases):
        if m is not None:
            raise OptionError("m= applies only to bs='ad'.")
    elif kind != "s":
        raise OptionError("bs='ad' applies only to s() of one variable.")


def _checked_knots(
    knots: tuple[float, ...], name: str, univariate: bool, k: tuple[int, ...] | None
) -> tuple[float, ...]:
    """Return given knots in order."""
    if not univariate:
        raise OptionError("knots= applies only to s() of one variable.")
    if not BASES[name].takes_knots:
        raise OptionError(f"bs={name!r} has even knots. For your own, leave bs and order out.")
    if k is not None:
        raise OptionError("Give k= or knots=, not both: for a larger basis, give more knots.")
    knots = tuple(sorted(map(float, knots)))
    if any(b - a <= RESOLUTION * (knots[-1] - knots[0]) for a, b in pairwise(knots)):
        raise OptionError("knots= has the same knot twice. They must all differ.")
    return knots


def _period_of(knots: tuple[float, ...], period: tuple[float | None, ...] | None) -> tuple[float]:
    """Return the period that a cycle's knots span."""
    if len(knots) < 3:
        raise OptionError("The knots of a cycle need its two ends, as in knots=[0, 6, 12].")
    span = knots[-1] - knots[0]
    if period and period[0] is not None and not isclose(period[0], span):
        raise OptionError(
            f"The first and last knots are the ends of one cycle, but they are {span:g} apart and "
            f"period={period[0]:g}. Make them agree."
        )
    return (span,)


def _order_option(order: int | None, bases: list[Basis]) -> dict[str, int]:
    if order is None:
        return {}
    if not any(basis.takes_order for basis in bases):
        raise OptionError("order= applies only to bs='ps'.")
    return {"order": whole_number("order", order, 1, 2)}


def _periods(
    period: tuple[float | None, ...] | None, bases: list[Basis]
) -> tuple[float | None, ...]:
    """Return the period of each basis, or None where it has none."""
    if period is None or all(length is None for length in period):
        period = (None,) * len(bases)
    elif not any(basis.periodic for basis in bases):
        raise OptionError("period= applies only to bs='cc'.")
    elif len(period) == 1:
        period = tuple(period[0] if basis.periodic else None for basis in bases)
    for basis, length in zip(bases, _one_each("period", period, len(bases)), strict=True):
        if basis.periodic and length is None:
            raise OptionError(
                "bs='cc' needs period=, the length of one cycle: 12 for months, 24 for hours, "
                "365.25 for days or dates."
            )
        if length is not None and not basis.periodic:
            raise OptionError("period= must be None for each variable whose basis is not 'cc'.")
        if length is not None and not (isinstance(length, Real) and 0 < length < inf):
            raise OptionError(f"period must be a positive number, not {length!r}.")
    return period


def _standardise(
    tally: Tally, x: Array, period: float | None, scale: bool
) -> tuple[Array | float, Array | float, Array]:
    """Return an origin and a unit for the variables of one basis, and their distinct points."""
    lower, extent = tally.extent[0], np.ptp(tally.extent, axis=0)
    if not extent.all():
        raise DataError(f"a variable is constant, at {lower[np.argmin(extent)]:g}. Leave it out.")
    if period is not None:
        start, phases = cycle(x[:, 0], period)
        return start, period, phases[:, None]
    if len(lower) == 1:
        return lower, extent, distinct_points((x - lower) / extent)
    origin = lower + tally.average(lambda x: x - lower)
    variances = tally.average(lambda x: (x - origin) ** 2)
    unit = np.sqrt(variances if scale else variances.mean())
    if len(x) < tally.count:
        x = np.vstack([x, tally.extent])  # the thinned points must still span the data's box
    return origin, unit, distinct_points((x - origin) / unit)


def _choose_k(
    asked: int | None, basis: Basis, points: Array, margin: bool, *, skewed: bool, where: str
) -> int:
    count, d = points.shape
    free = comb(penalty_order(d) + d - 1, d)
    if free >= MAX_COLUMNS:
        raise OptionError(f"{d} variables are too many for one smooth. Use sums of smaller ones.")
    values = f"distinct {'value' if d == 1 else 'point'}{'s' * (count > 1)}{where}"
    if basis.periodic:
        values += " within a period"
    if count <= free:
        mend = "Check period=, or use a factor" if basis.periodic else "Use a linear term instead"
        raise DataError(
            f"the data have only {count} {values}, and a smooth needs {free + 1}. {mend}."
        )
    if basis.adaptive and count < basis.least_k:
        raise DataError(
            f"the data have only {count} {values}, and bs='ad' needs {basis.least_k}. Leave bs out."
        )
    least = max(basis.least_k, free + 1)
    most = max(least, count + basis.periodic)
    if asked is None and basis.adaptive:
        return min(ADAPTIVE_K, most)
    if asked is None:
        usual = 5 if margin else free + {1: 8, 2: 27}.get(d, 100)
        # A skewed variable has a crowded and a sparse part, and each needs its knots.
        return min(2 * usual if skewed and d == 1 else usual, most)
    k = whole_number("k", asked, least)
    if k > most:
        raise DataError(
            f"k={k} is too high for the {count} {values} in the data. "
            f"Use k={most} or less, or leave k out."
        )
    return k
