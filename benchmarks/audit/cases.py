"""The audit's data sets. No truth is drawn from a prior, or knows anything of the defaults."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

import distreg

from ..calibration.measures import Array

TYPICAL = json.loads((Path(__file__).parents[2] / "tests/families/typical.json").read_text())
# Those families have one column for a response. These two have one for each category.
TYPICAL["multinomial"] = TYPICAL["categorical"] | {"trials": 6}
TYPICAL["dirichlet"] = TYPICAL["categorical"] | {"phi": 12.0}

# Each with its chance. Large data are few because they are slow, and priors matter least there.
ROWS = {30: 0.3, 100: 0.36, 300: 0.21, 1000: 0.1, 5000: 0.03}
MODELS = {"line": 0.35, "two lines": 0.15, "curve": 0.25, "groups": 0.15, "group slopes": 0.1}
# The change in the linear predictor over a typical distance in x: on the link scale, or in sigmas.
EFFECTS = {"weak": 0.2, "moderate": 1.0, "strong": 3.0, "huge": 8.0}


def _some(rng: Generator, rows: int, share: float, least: int) -> Array:
    return 1.0 * (rng.permutation(rows) < max(share * rows, least))


def _one_far_row(rng: Generator, rows: int) -> Array:
    return np.append(rng.normal(size=rows - 1), rng.choice([30.0, 1000.0]))


PREDICTORS: dict[str, Callable[[Generator, int], Array]] = {
    "normal": lambda rng, rows: rng.normal(50, 10, rows),
    "lognormal": lambda rng, rows: rng.lognormal(3, 1.5, rows),
    "mostly zero": lambda rng, rows: _some(rng, rows, 0.1, 6) * rng.lognormal(0, 1, rows),
    "counts": lambda rng, rows: 1.0 * rng.negative_binomial(1, 0.2, rows),
    "one far row": _one_far_row,
    "rare level": lambda rng, rows: _some(rng, rows, 0.01, 3),
    "dates": lambda rng, rows: 1.0 * rng.integers(0, 3650, rows),
}


class Case(NamedTuple):
    """One data set, and the truth behind it.

    Attributes
    ----------
    slopes, others : dict
        True rows of the summary: the slopes in x, and the constant parameters and group sds.
    curve : array or None
        With a smooth or a structured effect, the first parameter's predictor at each row.
    step : float
        A typical distance in x.
    """

    model: str
    effect: str
    formula: str
    data: pd.DataFrame
    slopes: dict[tuple[str, str], float]
    others: dict[tuple[str, str], float]
    curve: Array | None
    step: float
    structures: dict | None = None


def _choose(rng: Generator, chances: dict) -> object:
    return list(chances)[rng.choice(len(chances), p=list(chances.values()))]


def _reach(family: distreg.Family, parameter: str) -> float:
    """Return how far a predictor may move from its typical value before y stops being realistic.

    A location has no such limit, and a probability of a discrete outcome only saturates.
    """
    link, support = family.links[parameter], family.distribution.support
    if parameter != family.parameters[0]:
        return 4.0 if link == "logit" else 2.0
    if link == "log" or support == distreg.families.POSITIVE or family.atoms == (0.0,):
        return 6.0 if support.upper > 1 else 2.5
    return np.inf if support.discrete or (link == "identity" and support.upper > 1) else 2.5


def line_of(x: Array, effect: float, reach: float) -> tuple[float, Array]:
    """Return a slope, and its line through zero at the median of x."""
    centred = x - np.median(x)
    slope = min(effect / np.median(np.abs(centred[centred != 0])), reach / np.abs(centred).max())
    return slope, slope * centred


def _wave(x: Array, height: float) -> Array:
    """Return a rise and fall across the bulk of x, which levels off far from it."""
    return height * np.sin(2.5 * np.arctan(line_of(x, 0.7, np.inf)[1]))


def simulate(name: str, predictor: str, index: int, seed: int) -> Case:
    """Return a data set of a family, with a shape of predictor. The rest is chosen at random."""
    rng = np.random.default_rng([seed, zlib.crc32(f"{name} {predictor}".encode()), index])
    rows, model, effect = _choose(rng, ROWS), _choose(rng, MODELS), str(rng.choice(list(EFFECTS)))
    typical = dict(TYPICAL[name])
    levels, trials = typical.pop("levels", None), typical.pop("trials", None)
    family = distreg.family(name).bind(levels)
    first, *rest = family.parameters
    eta = {p: float(family.link(p).apply(value)) for p, value in typical.items()}
    several = {p for names in family.aliases.values() for p in names}
    others = {(p, "Intercept"): eta[p] for p in rest if p not in several}
    located = family.links[first] == "identity" and "sigma" in typical
    unit, reach = typical["sigma"] if located else 1.0, _reach(family, first)
    sign, size = rng.choice([-1, 1]), unit * EFFECTS[effect]
    seconds = [p for p in rest if family.links[p] in ("log", "logit") and not levels]
    if model == "two lines" and not seconds:
        model = "line"
    if model == "group slopes" and predictor in ("rare level", "dates"):
        model = "groups"

    x = PREDICTORS[predictor](rng, rows)
    data, label, terms = pd.DataFrame({"x": x}), "x", "x"
    if predictor == "rare level":
        data["x"], label = np.where(x, "rare", "common"), "x[rare]"
    elif predictor == "dates":
        data["x"] = pd.Timestamp("2010-01-01") + pd.to_timedelta(x, "D")

    slope, line = line_of(x, size, reach)
    slopes, curve = {(first, label): sign * slope}, None
    if model == "curve" and predictor == "rare level":
        data["z"], terms = rng.normal(size=rows), "x + s(z)"
        curve = eta[first] = eta[first] + sign * line + _wave(data["z"].to_numpy(), unit)
    elif model == "curve":
        slopes, terms = {}, "s(x)"
        curve = eta[first] = eta[first] + sign * _wave(x, min(size, reach))
    else:
        eta[first] = eta[first] + sign * line

    if model == "two lines":
        second = str(rng.choice(seconds))
        slope, line = line_of(x, EFFECTS[effect] / 2, _reach(family, second))
        eta[second], slopes[second, label] = eta[second] + line, slope
        terms += f", {second} ~ x"
        del others[second, "Intercept"]
    elif model in ("groups", "group slopes"):
        count, sd = min(rows // 6, 40), min(np.clip(size, 0.3 * unit, 3 * unit), reach / 5)
        data["g"] = g = rng.permutation(rows) % count
        eta[first] = eta[first] + rng.normal(0, sd, count)[g]
        if model == "groups":
            terms, others[first, "sd(Intercept | g)"] = "x + (1 | g)", sd
        else:
            eta[first] = eta[first] + rng.normal(0, 0.25, count)[g] * line
            terms, others[first, "sd(x | g)"] = "x + (1 + x | g)", 0.25 * slope

    values = {p: family.link(p).inverse(eta[p]) for p in family.parameters}
    left = f"y | trials({trials})" if trials else "y"
    if family.distribution.needs_decision:
        y = family.random(rng, rows, **values, signed=True)
        y, data["upper"], left = np.abs(y), y > 0, "y | dec(upper)"
    else:
        y = family.random(rng, rows, **values, trials=trials)
    if y.ndim > 1:
        data[levels], left, y, levels = y, f"cbind({', '.join(levels)})", y[:, 0], None
    if (endless := np.isinf(y)).any():
        # Those who never have the event are followed until the last who does.
        y, data["endless"], left = np.minimum(y, y[~endless].max()), endless, "y | cens(endless)"
    if levels:
        # A category that nobody is in could not be fitted; such data are drawn again.
        if len(np.unique(y)) < len(levels):
            return simulate(name, predictor, index + 10**6, seed)
        y = pd.Categorical.from_codes(y.astype(int), levels, family.response_kind == "ordered")
    if hosts := family.hosts.get(first):
        # Thresholds hold the intercept: at x = 0, or at the mean of a centred smooth.
        for host in hosts:
            others.pop((host, "Intercept"), None)
        if curve is not None:
            curve = curve - np.mean(curve - sign * line * (predictor == "rare level"))
    step = 1 / line_of(x, 1.0, np.inf)[0]
    return Case(model, effect, f"{left} ~ {terms}", data.assign(y=y), slopes, others, curve, step)
