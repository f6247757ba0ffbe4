"""Rows with predictors that are missing or measured with error, and the truth behind them."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def study():
    """Return a maker of rows. w measures x with the sd sx, m is x with holes, and v is another."""

    def make(n=120, seed=0):
        rng = np.random.default_rng(seed)
        z, f, sx = rng.normal(size=n), rng.choice(["a", "b"], n), rng.uniform(0.3, 0.7, n)
        x = 2 + 0.6 * z + rng.normal(0, 0.8, n)
        other = 0.5 * x + rng.normal(size=n)
        signal = 0.8 * (x - 2) - 0.4 * z + 0.3 * (f == "b")
        columns = {
            **{"x": x, "z": z, "f": f, "sx": sx, "w": rng.normal(x, sx), "signal": signal},
            "m": np.where(rng.random(n) < 0.3, np.nan, x),
            "v": np.where(rng.random(n) < 0.3, np.nan, other),
            "y": rng.normal(signal, 0.5),
            "count": rng.poisson(np.exp(1 + signal)),
            "g": rng.permutation(n) % 8,
        }
        return pd.DataFrame(columns)

    return make


@pytest.fixture(scope="session")
def coefficients():
    """Return a function from a model and its variables' draws to ``{parameter: {term: draws}}``."""

    def find(model, values):
        found = {}
        for variable in (v for v in model.variables if v.rows):
            draws = values[variable.name].reshape(-1, len(variable.rows))
            found.setdefault(variable.parameter, {}).update(
                zip(variable.rows, draws.T, strict=True)
            )
        return found

    return find
