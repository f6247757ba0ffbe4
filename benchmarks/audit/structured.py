"""The audit's data sets with a structured effect, beside a slope in a skewed x.

Each effect is drawn densely, by hand, at scales that know nothing of the default priors. Times and
places are in arbitrary units, and unevenly spread.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats
from scipy.cluster import hierarchy
from scipy.spatial import Delaunay, distance

import distreg

from ..calibration.measures import Array
from .cases import TYPICAL, Case, line_of

FAMILIES = ("gaussian", "gamma", "poisson", "negative_binomial", "binomial")
ROWS = (60, 120, 240)
# The sd of the effect: on the link scale, or in sigmas. A location may have any of these sizes.
SIZES = {"weak": 0.3, "moderate": 0.7, "strong": 1.5, "huge": 8.0}


class Effect(NamedTuple):
    """A term, its columns, its value at each row, and the true rows of the summary."""

    term: str
    columns: dict[str, Any]
    values: Array
    scales: dict[str, float]
    structures: dict[str, Any] | None = None


def _normal(rng: Generator, covariance: Array) -> Array:
    return rng.multivariate_normal(np.zeros(len(covariance)), covariance, method="eigh")


def _levels(rng: Generator, rows: int) -> tuple[int, Array]:
    """Return a number of levels, and each row's: one to four rows for each, on average."""
    count = rows // rng.choice([1, 2, 4])
    return count, rng.integers(count, size=rows)


def _map(rng: Generator, rows: int, sd: float) -> Effect:
    (count, region), rho = _levels(rng, rows), rng.choice([0.2, 0.8])
    neighbours = np.zeros((count, count))
    for corners in Delaunay(rng.random((count, 2))).simplices:
        neighbours[corners, np.roll(corners, 1)] = neighbours[np.roll(corners, 1), corners] = 1
    spatial = np.linalg.pinv(np.diag(neighbours.sum(axis=1)) - neighbours, rtol=1e-10)
    covariance = rho * spatial / stats.gmean(np.diag(spatial)) + (1 - rho) * np.eye(count)
    scales = {"sd(car(g))": sd, "rho(car(g))": rho}
    values = sd * _normal(rng, covariance)[region]
    return Effect("car(g, W)", {"g": region}, values, scales, {"W": pd.DataFrame(neighbours)})


def _times(rng: Generator, rows: int) -> tuple[Array, float]:
    """Return times with gaps and repeats, and their unit."""
    unit = rng.choice([0.01, 1.0, 30.0])
    return unit * rng.integers(rows // rng.choice([1, 3]), size=rows), unit


def _autoregression(rng: Generator, rows: int, sd: float) -> Effect:
    (t, unit), rho = _times(rng, rows), rng.choice([0.4, 0.9])
    times, at = np.unique(t, return_inverse=True)
    values = sd * _normal(rng, rho ** (np.abs(times - times[:, None]) / unit))[at]
    return Effect("ar1(t)", {"t": t}, values, {"sd(ar1(t))": sd, "rho(ar1(t))": rho ** (1 / unit)})


def _walk(rng: Generator, rows: int, sd: float) -> Effect:
    t, _ = _times(rng, rows)
    times, at = np.unique(t, return_inverse=True)
    step = sd * np.sqrt(6 / np.ptp(times))
    walk = np.append(0, rng.normal(0, step * np.sqrt(np.diff(times))).cumsum())
    return Effect("rw(t)", {"t": t}, (walk - walk.mean())[at], {"sd(rw(t))": step})


def _process(rng: Generator, rows: int, sd: float) -> Effect:
    t, length = rng.lognormal(3, 0.6, rows), rng.choice([1.5, 5.0, 20.0])
    values = sd * _normal(rng, np.exp(-(((t - t[:, None]) / length) ** 2) / 2))
    return Effect("gp(t)", {"t": t}, values, {"sd(gp(t))": sd, "lengthscale(gp(t))": length})


def _surface(rng: Generator, rows: int, sd: float) -> Effect:
    places, length = rng.normal(0, [3000, 1000], (rows, 2)), rng.choice([700.0, 2500.0])
    r = np.sqrt(3) * distance.cdist(places, places) / length
    scales = {"sd(gp(u, v))": sd, "lengthscale(gp(u, v))": length}
    term, columns = "gp(u, v, cov='matern32', scale=False)", dict(zip("uv", places.T, strict=True))
    return Effect(term, columns, sd * _normal(rng, (1 + r) * np.exp(-r)), scales)


def _phylogeny(rng: Generator, rows: int, sd: float) -> Effect:
    (count, species), height = _levels(rng, rows), rng.choice([1.0, 400.0])
    depths = distance.squareform(hierarchy.cophenet(hierarchy.average(rng.normal(size=(count, 3)))))
    shared = 1 - depths / depths.max()
    scales, given = (
        {"sd(Intercept | gr(g))": sd / np.sqrt(height)},
        {"A": pd.DataFrame(height * shared)},
    )
    values = sd * _normal(rng, shared)[species]
    return Effect("(1 | gr(g, cov=A))", {"g": species}, values, scales, given)


def _members(rng: Generator, rows: int, sd: float) -> Effect:
    g, h = rng.integers(rows // 6, size=(2, rows))
    effects, w = rng.normal(0, sd, rows // 6), rng.random(rows)
    term, columns = "(1 | mm(g, h, weights=[w, 1 - w]))", {"g": g, "h": h, "w": w}
    values = w * effects[g] + (1 - w) * effects[h]
    return Effect(term, columns, values, {"sd(Intercept | mm(g, h))": sd})


def _heavy_tails(rng: Generator, rows: int, sd: float) -> Effect:
    g, effects = rng.integers(rows // 4, size=rows), sd * rng.standard_t(5, rows // 4)
    term = "(1 | gr(g, dist='student'))"
    return Effect(term, {"g": g}, effects[g], {"sd(Intercept | gr(g))": sd})


def _curves(rng: Generator, rows: int, sd: float) -> Effect:
    g, t = rng.integers(rows // 10, size=rows), rng.gamma(3, 10, rows)
    level, first, second = rng.normal(0, sd * np.array([[0.8], [0.6], [0.3]]), (3, rows // 10))
    values = level[g] + first[g] * np.tanh(t / 20 - 1.5) + second[g] * np.sin(np.log(t) * 2)
    return Effect("s(t, g, bs='fs', k=6)", {"g": g, "t": t}, values, {})


STRUCTURES: dict[str, Callable[[Generator, int, float], Effect]] = {
    "car": _map,
    "ar1": _autoregression,
    "rw": _walk,
    "gp": _process,
    "gp of two variables": _surface,
    "known covariance": _phylogeny,
    "several groups a row": _members,
    "student groups": _heavy_tails,
    "random curves": _curves,
}


def simulate(name: str, structure: str, index: int, seed: int) -> Case:
    """Return a data set of a family, with one of the `STRUCTURES`."""
    rng = np.random.default_rng([seed, zlib.crc32(f"{name} {structure}".encode()), index])
    typical, family = dict(TYPICAL[name]), distreg.family(name)
    trials, located = typical.pop("trials", None), family.links["mu"] == "identity"
    rows, size = rng.choice(ROWS), str(rng.choice(list(SIZES)[: None if located else -1]))
    unit, x = typical["sigma"] if located else 1.0, rng.lognormal(3, 1, rows)
    effect = STRUCTURES[structure](rng, rows, unit * SIZES[size])
    slope, line = line_of(x, unit * 0.3, np.inf if located else 2.5)
    eta = {p: float(family.link(p).apply(value)) for p, value in typical.items()}
    others = {(p, "Intercept"): eta[p] for p in family.parameters[1:]}
    others |= {("mu", label): value for label, value in effect.scales.items()}
    eta["mu"] = eta["mu"] + line + effect.values
    y = family.random(
        rng, rows, **{p: family.link(p).inverse(x) for p, x in eta.items()}, trials=trials
    )
    formula = f"{f'y | trials({trials})' if trials else 'y'} ~ x + {effect.term}"
    data, step = pd.DataFrame(effect.columns).assign(x=x, y=y), 1 / line_of(x, 1.0, np.inf)[0]
    slopes = {("mu", "x"): slope}
    return Case(structure, size, formula, data, slopes, others, eta["mu"], step, effect.structures)
