"""How often simultaneous bands hold the true curve, and how often joint tests reject a true null.

uv run python benchmarks/questions.py [--runs 150] [--method auto]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import distreg

ROWS = 300
LEVEL = 0.05


def wave(x):
    """Return the first level's curve."""
    return np.sin(2 * np.pi * x)


def gap(x):
    """Return what the second level adds to it."""
    return 0.3 + 2 * (x - 0.5) ** 2


def simulate(family, rng):
    """Draw rows in which z, the skewed w and the factor h have no effect."""
    rows = pd.DataFrame(
        {"x": rng.random(ROWS), "z": rng.random(ROWS), "w": rng.lognormal(size=ROWS)}
    )
    rows["g"] = rng.choice(["a", "b"], ROWS)
    rows["h"] = rng.choice(list("pqrs"), ROWS, p=[0.5, 0.25, 0.15, 0.1])
    eta = wave(rows.x) + (rows.g == "b") * gap(rows.x)
    y = rng.normal(eta, 0.5) if family == "gaussian" else rng.poisson(np.exp(1 + eta))
    return rows.assign(y=y)


def holds(table, truth):
    """Say whether a band holds a function at all its points."""
    values = truth(table.index.get_level_values("x").to_numpy())
    return bool(((table["lower"] <= values) & (values <= table["upper"])).all())


def one_run(family, seed, method):
    """Return what held, and what was rejected, in one data set."""
    rows = simulate(family, np.random.default_rng(seed))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A fit that warns counts like any other.
        formula = "y ~ g * h + s(x, by=g) + s(z) + s(w)"
        fit = distreg.fit(formula, rows, family, method=method, seed=seed, progress=False)
    mean = wave(rows.x[rows.g == "a"]).mean()
    difference = {"term": "s(x):g", "difference": ["b", "a"]}
    questions = {
        "curve": ({"term": "s(x):g[a]"}, lambda x: wave(x) - mean),
        "slope": (
            {"term": "s(x):g[a]", "derivative": 1},
            lambda x: 2 * np.pi * np.cos(2 * np.pi * x),
        ),
        "difference": (difference, gap),
    }
    found = {
        f"{name}, {'simultaneous' if together else 'pointwise'} band holds all of it": holds(
            fit.smooth(**options, simultaneous=together), truth
        )
        for name, (options, truth) in questions.items()
        for together in (True, False)
    }
    pairs = fit.contrast("h", pairs="all", simultaneous=True)
    found["all pairs of h hold zero"] = bool(((pairs["lower"] < 0) & (pairs["upper"] > 0)).all())
    p_values = fit.joint_test(["h", "g:h", "s(z)", "s(w)"])["p_value"]["mu"]
    return found | {f"{term} is rejected": p < LEVEL for term, p in p_values.items()}


def study(runs, method="auto"):
    """Return the share of the runs in which each thing happened, by family."""
    return pd.DataFrame(
        {
            family: pd.DataFrame([one_run(family, seed, method) for seed in range(runs)]).mean()
            for family in ("gaussian", "poisson")
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=150)
    parser.add_argument("--method", default="auto")
    arguments = parser.parse_args()
    print(study(arguments.runs, arguments.method).round(3).to_string())
