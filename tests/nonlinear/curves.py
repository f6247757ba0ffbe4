"""R's nine self-starting models, with data simulated from each in any units."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares


class Curve(NamedTuple):
    """An expression in R's own parameters, the same in NumPy, and its truth in given units."""

    expression: str
    names: str
    function: object
    truth: object
    x: np.ndarray


def _fol(x, ke, ka, cl):
    rise_and_fall = np.exp(-np.exp(ke) * x) - np.exp(-np.exp(ka) * x)
    return 4 * np.exp(ke + ka - cl) * rise_and_fall / (np.exp(ka) - np.exp(ke))


_EVEN, _EARLY = np.linspace(0, 20, 21), np.geomspace(0.1, 20, 21)
CURVES = {
    "SSasymp": Curve(
        "Asym + (R0 - Asym) * exp(-exp(lrc) * x)",
        "Asym R0 lrc",
        lambda x, a, r, k: a + (r - a) * np.exp(-np.exp(k) * x),
        lambda u, v: [10 * v, 2 * v, np.log(0.2 / u)],
        _EVEN,
    ),
    "SSasympOff": Curve(
        "Asym * (1 - exp(-exp(lrc) * (x - c0)))",
        "Asym lrc c0",
        lambda x, a, k, c: a * (1 - np.exp(-np.exp(k) * (x - c))),
        lambda u, v: [10 * v, np.log(0.2 / u), 1.5 * u],
        _EVEN,
    ),
    "SSbiexp": Curve(
        "A1 * exp(-exp(lrc1) * x) + A2 * exp(-exp(lrc2) * x)",
        "A1 lrc1 A2 lrc2",
        lambda x, a, j, b, k: a * np.exp(-np.exp(j) * x) + b * np.exp(-np.exp(k) * x),
        lambda u, v: [8 * v, np.log(1.5 / u), 4 * v, np.log(0.1 / u)],
        _EARLY,
    ),
    "SSfol": Curve(
        "4 * exp(lKe + lKa - lCl) * (exp(-exp(lKe) * x) - exp(-exp(lKa) * x))"
        " / (exp(lKa) - exp(lKe))",
        "lKe lKa lCl",
        _fol,
        lambda u, v: [np.log(0.1 / u), np.log(1.5 / u), np.log(0.04 / u / v)],
        _EARLY,
    ),
    "SSfpl": Curve(
        "A + (B - A) / (1 + exp((xmid - x) / scal))",
        "A B xmid scal",
        lambda x, a, b, m, s: a + (b - a) / (1 + np.exp((m - x) / s)),
        lambda u, v: [3 * v, 12 * v, 9 * u, 2 * u],
        _EVEN,
    ),
    # b3 is exp(-0.25) a unit of x, which no float can hold once that unit is tiny.
    "SSgompertz": Curve(
        "Asym * exp(-b2 * b3^x)",
        "Asym b2 b3",
        lambda x, a, b, c: a * np.exp(-b * c**x),
        lambda u, v: [10 * v, 4, np.exp(-0.25 / u)],
        _EVEN,
    ),
    "SSlogis": Curve(
        "Asym / (1 + exp((xmid - x) / scal))",
        "Asym xmid scal",
        lambda x, a, m, s: a / (1 + np.exp((m - x) / s)),
        lambda u, v: [10 * v, 9 * u, 2 * u],
        _EVEN,
    ),
    "SSmicmen": Curve(
        "Vm * x / (K + x)",
        "Vm K",
        lambda x, a, k: a * x / (k + x),
        lambda u, v: [10 * v, 2 * u],
        _EARLY,
    ),
    "SSweibull": Curve(
        "Asym - Drop * exp(-exp(lrc) * x^pwr)",
        "Asym Drop lrc pwr",
        lambda x, a, d, k, p: a - d * np.exp(-np.exp(k) * x**p),
        lambda u, v: [12 * v, 9 * v, -2.2 * np.log(9 * u), 2.2],
        _EVEN,
    ),
}


def formula(curve):
    return f"y ~ nl({curve.expression}), " + ", ".join(f"{x} ~ 1" for x in curve.names.split())


def simulate(curve, x_unit, y_unit, seed=0, noise=0.2):
    x = np.repeat(curve.x, 3)
    errors = np.random.default_rng(seed).normal(0, noise, len(x))
    mean = curve.function(x * x_unit, *curve.truth(x_unit, y_unit))
    return pd.DataFrame({"x": x * x_unit, "y": mean + y_unit * errors})


def least_squares_fit(curve, data, y_unit):
    """Return the fitted values at SciPy's optimum, from the truth and in units of 1."""
    x, y = np.repeat(curve.x, 3), data["y"].to_numpy() / y_unit
    with np.errstate(all="ignore"):
        found = least_squares(lambda p: curve.function(x, *p) - y, curve.truth(1, 1), xtol=1e-12)
    return y_unit * curve.function(x, *found.x)
