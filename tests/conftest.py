"""Data, fits and comparisons that the tests of priors, models and engines share."""

import json
import warnings
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.draws.convergence import convergence

TYPICAL = json.loads((Path(__file__).parent / "families" / "typical.json").read_text())


@pytest.fixture(autouse=True)
def no_figure_outlives_its_test():
    """pyplot's figures belong to the process, and workers take the tests in any order."""
    matplotlib.use("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def make_rows():
    """Return a maker of frames with a column for every kind of term, and a gaussian y."""

    def make(n=150, seed=0):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({name: rng.uniform(-1, 1, n) for name in "xzwv"})
        g, h = rng.permutation(n) % 10, rng.permutation(n) % 6
        rows["f"] = np.array(list("abc"))[rng.permutation(n) % 3]
        rows["g"], rows["h"] = [f"g{i}" for i in g], [f"h{i}" for i in h]
        rows["month"], rows["e"] = rng.uniform(0, 12, n), rng.uniform(0.5, 2, n)
        rows["count"] = rng.integers(1, 4, n)
        rows["signal"] = (
            np.sin(2.5 * rows.x) + 0.5 * rows.z + 0.4 * (rows.f == "b") + rng.normal(0, 0.5, 10)[g]
        )
        return rows.assign(y=rows.signal + rng.normal(0, 0.5, n))

    return make


@pytest.fixture(scope="session")
def respond():
    """Return a function that draws y from a family, about its typical values on the link scale.

    It returns the frame, the left side of a formula, and each parameter's intercept.
    """

    def draw(family, rows, effects, seed=101):  # not the rows' seed, or y would follow x exactly
        family = distreg.family(family) if isinstance(family, str) else family
        typical = dict(TYPICAL[family.name])
        levels, trials = typical.pop("levels", None), typical.pop("trials", None)
        family = family.bind(levels)
        centres = {name: float(family.link(name).apply(x)) for name, x in typical.items()}
        values = {
            name: family.link(name).inverse(centre + np.asarray(effects.get(name, 0.0)))
            for name, centre in centres.items()
        }
        if family.distribution.needs_decision:
            y = family.random(seed, size=len(rows), **values, signed=True)
            return rows.assign(y=np.abs(y), upper=y > 0), "y | dec(upper)", centres
        y = family.random(seed, size=len(rows), **values, **({"trials": trials} if trials else {}))
        if levels:
            y = pd.Categorical.from_codes(y.astype(int), levels, family.response_kind == "ordered")
        if trials:
            return rows.assign(y=y, n=trials), "y | trials(n)", centres
        return rows.assign(y=y), "y", centres

    return draw


@pytest.fixture(scope="session")
def trusted():
    """Return `distreg.fit`, seeded and quiet. Any warning fails the test."""

    def fit(*model, **options):
        return distreg.fit(*model, **{"seed": 1, "progress": False} | options)

    return fit


@pytest.fixture(scope="session")
def rough(trusted):
    """Return a fit by Laplace, or a short one, for tests that do not need its own verdict."""

    def fit(*model, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", distreg.InferenceWarning)
            return trusted(*model, **{"method": "laplace"} | options)

    return fit


@pytest.fixture(scope="session")
def by_nuts(trusted):
    """Return a fit by NUTS that has converged, to serve as a reference.

    Its draws differ between machines, and now and then an R-hat is just too high. It then does as
    the warning says, and must converge in a run four times as long.
    """

    def fit(*model, **options):
        with warnings.catch_warnings():
            # A stray divergence leaves NUTS good enough as a reference; poor mixing does not.
            warnings.filterwarnings("ignore", r"\d{1,2} of \d+ NUTS", distreg.InferenceWarning)
            try:
                return trusted(*model, method="nuts", **options)
            except distreg.InferenceWarning:
                return trusted(*model, method="nuts", **options | {"draws": 4000, "seed": 2})

    return fit


@pytest.fixture(scope="session")
def draws_of():
    """Return a function from a fit and a row of its summary to that row's draws."""

    def find(fit, parameter, term):
        (variable,) = (
            v for v in fit.model.variables if v.parameter == parameter and term in v.rows
        )
        values = fit.draws.values[variable.name]
        return values.reshape(*values.shape[:2], -1)[:, :, variable.rows.index(term)]

    return find


@pytest.fixture(scope="session")
def assert_follows():
    """Return a check that draws, (chain, draw), have a cdf, within their Monte Carlo error."""

    def check(draws, cdf, slack=0.0):
        u, levels = cdf(draws), np.array([0.05, 0.25, 0.5, 0.75, 0.95])
        bulk, tail, _ = convergence(u[:, :, None])
        error = np.sqrt(levels * (1 - levels) / min(bulk[0], tail[0], draws.size))
        found = (u[:, :, None] <= levels).mean(axis=(0, 1))
        assert (np.abs(found - levels) < 4 * error + slack).all(), found

    return check


def _largest_gap(first, second):
    """Return the largest gap between two fits' cdfs, in Monte Carlo errors, and its place."""
    gaps = []
    for name in first.draws.values:
        both = [fit.draws.values[name] for fit in (first, second)]
        both = [x.reshape(*x.shape[:2], -1) for x in both]
        pooled = np.concatenate([x.reshape(-1, x.shape[2]) for x in both])
        for level in (0.1, 0.5, 0.9):
            below = [1.0 * (x <= np.quantile(pooled, level, axis=0)) for x in both]
            ess = [np.fmin(convergence(x).ess_bulk, x[:, :, 0].size) for x in below]
            error = np.sqrt(level * (1 - level) * (1 / ess[0] + 1 / ess[1]))
            gap = np.abs(below[0].mean(axis=(0, 1)) - below[1].mean(axis=(0, 1))) / error
            assert np.isfinite(gap).all(), name
            gaps.append((gap.max(), f"{name}[{gap.argmax()}] at {level}"))
    return max(gaps)


@pytest.fixture(scope="session")
def assert_agree():
    """Return a check that two fits have the same centre and tails in every variable.

    The suite takes some 20,000 such differences, and another processor gives other draws, so now
    and then one passes the limit by chance. Both fits are then run again, four times as long. That
    doubles a real difference, in Monte Carlo errors, and does not repeat an accident.
    """

    def longer(fit):
        # The test has judged the first fits' warnings, and the errors here allow for poor mixing.
        with warnings.catch_warnings(action="ignore", category=distreg.InferenceWarning):
            return fit.refit(draws=4 * fit.draws.shape[1], seed=2, progress=False)

    def check(first, second):
        gap, place = _largest_gap(first, second)
        if gap >= 4.5:
            gap, place = _largest_gap(longer(first), longer(second))
        assert gap < 4.5, f"{place}: {gap:.1f} errors"

    return check


@pytest.fixture(scope="session")
def log_posterior():
    """Return the engines' log posterior, as a function of a model, coefficients and coordinates."""

    def evaluate(model, b, t):
        posterior = model.posterior
        return (
            posterior.log_non_gaussian(b)[0]
            + posterior.priors.log_density(posterior.priors.given(t), b)[0]
        )

    return evaluate


@pytest.fixture(scope="session")
def points_near():
    """Return a maker of coefficients and coordinates near a model's starting values."""

    def make(model, count=3, spread=0.05):
        posterior, rng = model.posterior, np.random.default_rng(0)
        start = posterior.priors.hypers.start
        b = posterior.priors.given(start[None]).mean + rng.normal(
            0, spread, (count, posterior.size)
        )
        return b, start + rng.normal(0, 0.5, (count, len(start)))

    return make
