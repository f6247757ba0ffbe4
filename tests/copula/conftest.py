"""Series with gaps and missed visits, and their correlation matrices by brute force."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import distreg


def autocorrelations(ar, ma, count):
    """Those of an ARMA process, from its response to one shock."""
    weights = signal.lfilter([1, *ma], [1, *-np.array(ar)], np.eye(1, 5000)[0])
    return np.array([weights[k:] @ weights[: 5000 - k] for k in range(count)]) / (weights @ weights)


def dense_correlation(values, rows, time="t"):
    """Return R for some rows, from the summary's values by their labels."""
    t = rows[time].to_numpy()
    gaps = np.abs(np.subtract.outer(t, t))
    ar, ma = (
        [x for k, x in values.items() if k[:3] == kind and k.count("[") == 1]
        for kind in ("ar[", "ma[")
    )
    if "cosy" in values:
        matrix = np.where(np.eye(len(t)), 1.0, values["cosy"])
    elif len(ar) == 1 and not ma:
        matrix = ar[0] ** gaps
    elif ar or ma:
        matrix = autocorrelations(ar, ma, int(gaps.max()) + 1)[gaps.astype(int)]
    else:
        matrix = np.eye(len(t))
        for i, j in itertools.product(range(len(t)), repeat=2):
            matrix[i, j] = values.get(f"cor({min(t[i], t[j])}, {max(t[i], t[j])})", 1.0)
    return matrix * np.equal.outer(rows.g.to_numpy(), rows.g.to_numpy())


@pytest.fixture(scope="session")
def dense():
    return dense_correlation


@pytest.fixture(scope="session")
def make_series():
    """Return a maker of shuffled rows, with AR(1) scores `e` and a fifth of the visits missed."""

    def make(groups=12, visits=5, rho=0.6, seed=0):
        rng = np.random.default_rng(seed)
        g, t = np.divmod(np.arange(groups * visits), visits)
        root = np.linalg.cholesky(rho ** np.abs(np.subtract.outer(range(visits), range(visits))))
        e = (rng.standard_normal((groups, visits)) @ root.T).ravel()
        x, w = rng.uniform(-1, 1, (2, len(g)))
        rows = pd.DataFrame({"g": [f"g{i}" for i in g], "t": t, "x": x, "w": w, "e": e})
        rows["uneven"] = t + rng.uniform(0, 0.8, len(g))
        rows["h"] = [f"h{i}" for i in rng.integers(0, 4, len(g))]
        return rows.assign(y=1 + x + 0.5 * e).sample(frac=0.8, random_state=seed)

    return make


@pytest.fixture(scope="session")
def quick():
    """Return a function that makes a small Laplace fit, whose accuracy does not matter."""

    def fit(formula, rows, family="gaussian", **options):
        options = {"method": "laplace", "draws": 100, "chains": 2, "seed": 1} | options
        with warnings.catch_warnings(action="ignore", category=distreg.InferenceWarning):
            return distreg.fit(formula, rows, family, progress=False, **options)

    return fit


@pytest.fixture(scope="session")
def by_nuts():
    """Return a function that runs one chain of NUTS, whose every step calls back into Python."""

    def fit(model):
        with warnings.catch_warnings(action="ignore", category=distreg.InferenceWarning):
            return model.fit(method="nuts", chains=1, draws=1500, seed=1, progress=False)

    return fit
