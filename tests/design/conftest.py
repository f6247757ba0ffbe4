import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from distreg.design import build_design
from distreg.families import as_family


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    # BLAS threads cost more than they save on these small matrices.
    with threadpool_limits(1):
        yield


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 90
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.integers(64, 640, n) / 64,  # exact in float32
            "z": rng.normal(size=n),
            "v": rng.integers(1, 100, n),
            "g": rng.permutation(np.resize(list("abc"), n)),
            "h": rng.choice(["u", "v"], n),
            "site": rng.integers(1, 12, n),
            "flag": rng.random(n) < 0.5,
            "day": pd.Timestamp("2020-03-01") + pd.to_timedelta(rng.integers(0, 700, n), unit="D"),
        }
    )


@pytest.fixture
def build(data):
    """Build a design, on the shared data by default, and return it with its training rows."""

    def build(formula, frame=data, family="gaussian"):
        design, _, rows = build_design(formula, frame, as_family(family))
        return design, rows.only

    return build


@pytest.fixture
def linear(build, data):
    """Return the linear columns of mu as a DataFrame."""

    def linear(formula, frame=data, family="gaussian"):
        design, rows = build(formula, frame, family)
        return pd.DataFrame(
            rows.blocks["mu"][0].values, columns=design.predictors["mu"].terms[0].labels
        )

    return linear
