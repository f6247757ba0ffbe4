"""The fits that the tests save, and the files that every later version must open.

Run ``python tests/results/saved/cases.py`` to write the files of the current format version. Once
a version is released its folder never changes: raise FORMAT_VERSION, and write a new one.
"""

import json
import warnings
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd

import distreg
from distreg.results.storage import FORMAT_VERSION
from distreg.results.storage.codec import RECORDS

# Name: formula, and further arguments of distreg.fit. A new term or wrapper is one more line.
CASES = {
    "linear": (
        "log(size) ~ scale(x) * g + poly(z, 2) + bs(w, 4) + I(w > 0.5) + offset(z / 9), "
        "sigma ~ ns(day, 2)",
        {"priors": {"scale(x)": distreg.Prior("Normal", mu=0, sigma=1)}},
    ),
    "smooths": (
        "y ~ s(x, z, k=6) + ti(x, w, k=3) + (1 + x | site), sigma ~ s(w, k=4, bs='cc', period=1)",
        {"family": "student", "priors": {"nu": 5}},
    ),
    "ordinal": ("grade ~ s(x, k=4) + (x || site)", {"family": "cumulative"}),
    "by": ("y ~ s(x, by=g, k=4, bs='cr') + s(z, by=w, k=5, bs='ps') + (1 | g:site)", {}),
    "tensor": ("y ~ te(x, z, k=3)", {"family": distreg.family("asymmetric_laplace", quantile=0.3)}),
    "shape": ("y ~ s(x, k=5, shape='increasing')", {"method": "mcmc"}),
    "monotone": ("y ~ mo(grade) * z, sigma ~ mo(c)", {}),
    "stages": ("grade ~ x + cs(z), disc ~ g", {"family": "sratio"}),
    "nominal": ("grade ~ x", {"family": "categorical"}),
    "binary": ("I(y > 0) ~ x", {"family": distreg.family("bernoulli", mu="probit")}),
    "inflated": ("count | trials(n) ~ x, zi ~ z", {"family": "zero_inflated_binomial"}),
    "hurdle": ("count | weights(n) ~ x, hu ~ z", {"family": "hurdle_poisson"}),
    "cells": ("y | weights(z, type='precision') ~ s(x, by=g:I(w > 0.5), k=3)", {}),
    "sampled": ("y | weights(w, type='sampling') ~ x", {}),
    "censored": ("size | cens(c, top) + trunc(lb=0.01) ~ x", {"family": "weibull"}),
    "shrinkage": (
        "y ~ horseshoe(x + z) + spike_slab(w + n), sigma ~ r2d2(x + w)",
        {"method": "mcmc"},
    ),
    "special smooths": (
        "y ~ s(x, bs='ad', k=8, m=2, select=True) + s(z, g, bs='sz', k=4), "
        "sigma ~ s(I(60 * w), I(300 * z), bs='sos', k=6)",
        {},
    ),
    "processes": (
        "y ~ gp(x) + gp(z, w, cov='exponential') + ar1(day, gr=g) + rw(n, order=2) + car(c, W)",
        {"structures": {"W": {-1: [0], 0: [-1, 1], 1: [0], 2: []}}, "priors": {"sigma": 0.4}},
    ),
    "relatives": (
        "y ~ (1 | p | gr(c, cov=A)) + (1 | mm(site, g, dist='student')) "
        "+ s(x, site, bs='fs', k=4), "
        "sigma ~ (1 | p | gr(c, cov=A)) + (1 | gr(g:site, by=g))",
        {"structures": {"A": (np.eye(40) + 0.5, range(-1, 39))}},
    ),
    "nonlinear": (
        "y ~ nl(a + b * sin(k * x) * (g == 'a')), a ~ z + (1 | site), b ~ 1, log(k) ~ 1, "
        "sigma ~ nl(e + mu / 9), e ~ 1",
        {"priors": {"k": distreg.Prior("LogNormal", mu=1, sigma=0.2)}},
    ),
    "known errors": ("y | se(w, sigma=True) ~ x + (1 | site)", {}),
    "uncertain": ("y ~ me(x, w / 9) * g + mi(z), mu(z) ~ s(w, k=4)", {}),
    "cox": ("size | cens(c, top) ~ x, baseline ~ z", {"family": distreg.family("cox", strata="g")}),
    "series": ("y ~ x + ar(w, gr=site)", {}),
    "responses": (["y ~ x + (1 | p | site)", "z ~ (1 | p | site)"], {}),
    "shared": ("y ~ x", {"family": distreg.hmm("gaussian", 2, shared=["sigma"])}),
    "mixture": ("y ~ x, weight ~ z", {"family": distreg.mixture("gaussian", "student")}),
    "imputed": ("y ~ s(x, k=4) + (1 | site)", {"tables": 3}),
    "hmm": ("y ~ x", {"family": distreg.hmm("gaussian", 2, lags=2, sequence="g", time="w")}),
}
# Those that are committed for this format version, each with its `include_data`. The other kinds
# are in the files of earlier versions.
GOLDEN = {
    "nonlinear": True,
    "known errors": False,
    "series": True,
    "responses": True,
    "shared": True,
    "monotone": True,
    "cox": True,
    "stages": True,
    "imputed": True,
    "uncertain": True,
}


def simulate(n, seed):
    rng = np.random.default_rng(seed)
    x, z, w = rng.uniform(size=(3, n))
    y = np.sin(3 * x) - z + rng.normal(0, 0.4, n)
    grade = pd.cut(y, [-9, -0.1, 0.4, 9], labels=["low", "mid", "high"])
    columns = {
        **{"x": x, "z": z, "w": w, "y": y, "grade": grade, "size": np.exp(y), "top": np.exp(y + 1)},
        **{"g": np.resize(["a", "b"], n), "site": np.resize(list("pqrst"), n)},
        **{"c": np.resize([0, 0, 1, -1, 2], n), "n": rng.integers(5, 8, n)},
        "count": rng.binomial(5, 0.5, n) * (rng.random(n) < 0.7),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 400, n), "D"),
    }
    return pd.DataFrame(columns, index=pd.Index([f"row {i}" for i in range(n)], name="id"))


def make(name):
    formula, options = CASES[name]
    options = {
        "method": "laplace",
        "draws": 20,
        "chains": 2,
        "seed": 1,
        "progress": False,
    } | options
    rows = simulate(50, seed=1)
    tables = [
        rows.assign(x=np.append(simulate(10, seed)["x"], rows["x"][10:]))
        for seed in range(options.pop("tables", 0))
    ]
    with warnings.catch_warnings(action="ignore", category=distreg.InferenceWarning):
        return distreg.fit(formula, tables or rows, **options)


def new_rows():
    """Rows with a new group, and one beyond the data. Nothing in them is random."""
    columns = {
        **{"x": [0.2, 0.6, 1.5], "z": [0.5, 0.3, 0.8], "w": [0.7, 0.1, 0.4], "y": [0.1, 0.5, -1]},
        **{"grade": ["low", "high", "mid"], "size": [0.5, 1, 2], "top": 3.0, "c": [0, 1, 2]},
        **{"g": ["a", "b", "a"], "site": ["p", "q", "new"], "n": 6, "count": [0, 2, 4]},
        "day": pd.to_datetime(["2020-03-01", "2020-06-15", "2020-12-24"]),
    }
    return pd.DataFrame(columns)


def numbers(fit, groups=True):
    """What a fit must give again after loading."""
    with warnings.catch_warnings(action="ignore", category=distreg.DataWarning):
        tables = {
            "summary": fit.summary()[["mean", "sd"]],
            "edf": fit.edf(),
            "predict": fit.predict(new_rows(), groups=groups),
            "log_density": fit.log_density(new_rows(), groups=groups),
        }
    if fit.model.has_data:
        tables["training"] = fit.log_density()
    return {name: table.to_numpy(float).ravel().tolist() for name, table in tables.items()}


def layout():
    return {name: [field.name for field in fields(record)] for name, record in RECORDS.items()}


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"v{FORMAT_VERSION}")
    folder.mkdir(exist_ok=True)
    expected = {}
    for name, include_data in GOLDEN.items():
        fit = make(name)
        fit.save(folder / f"{name}.nc", include_data=include_data)
        # A new group's effects are random numbers, whose stream NumPy may change.
        expected[name] = numbers(
            fit if include_data else distreg.load(folder / f"{name}.nc"), groups=False
        )
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / "layout.json").write_text(json.dumps(layout(), indent=1) + "\n")
