"""Smooths that are held by their pieces give the sums of the full columns, up to rounding."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import distreg
from distreg.linalg.bands import Band
from distreg.model import likelihood
from distreg.terms.smooth import block as smooths


@pytest.fixture(scope="module")
def data(make_rows):
    rows = make_rows(2500)
    skewed = np.exp(3 * np.random.default_rng(1).normal(size=2500))
    return rows.assign(skewed=skewed, dose=(3 * rows.v).round(), month=3 * rows.month - 5)


@pytest.fixture
def both(data, monkeypatch):
    def build(formula):
        monkeypatch.setattr(likelihood, "CHUNK_ROWS", 600)
        dense = distreg.Model(formula, data)
        assert not has_bands(dense)  # which builds its posterior before the limits change
        monkeypatch.setattr(smooths, "BANDED_ROWS", 0)
        monkeypatch.setattr(smooths, "BANDED_CELLS", 0)
        return distreg.Model(formula, data), dense

    return build


def has_bands(model):
    columns = model.posterior.likelihood.chunks[0].columns
    return any(isinstance(run, Band) for own in columns for run, _ in own.runs)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ s(x) + s(z, bs='cr', k=20) + s(w, bs='ps') + s(month, bs='cc', period=12)",
        "y ~ s(skewed) + s(dose), sigma ~ s(skewed, bs='cr')",
        "y ~ s(x, shape='increasing') + s(z, shape='convex', k=3), sigma ~ v",
        "y ~ s(x, by=f) + s(z, by=h) + s(w, by=v) + s(v), sigma ~ s(x, by=f)",
        "y ~ g * f + s(x, by=h) + te(z, w) + s(v), sigma ~ 0 + s(z)",
        "y | weights(count) ~ s(x) + (1 + z | g) + offset(e), sigma ~ s(z, by=f) + (1 | h)",
    ],
)
@pytest.mark.parametrize(("average", "share"), [(True, 0.0), (False, 0.5)])
def test_the_value_gradient_and_information(both, points_near, formula, average, share):
    banded, dense = both(formula)
    assert has_bands(banded)
    assert not has_bands(dense)
    b, _ = points_near(dense, spread=0.01)
    found = []
    for posterior in (banded.posterior, dense.posterior):
        expansion = posterior.expand(posterior.system((0, 1)), b, average)
        found.append([*posterior.log_non_gaussian(b, (0, 1)), *expansion.information(share)])
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(theirs).max(initial=0))


def test_the_fit_and_the_pymc_model(both, data):
    banded, dense = both("y ~ s(x) + s(z, by=f), sigma ~ s(e)")
    ours, theirs = (
        model.fit(method="laplace", seed=1, progress=False).predict(data[::50])
        for model in (banded, dense)
    )
    assert (abs(ours["estimate"] - theirs["estimate"]) < 1e-4 * theirs["sd"]).all()
    written = [model.to_pymc() for model in (banded, dense)]
    point = written[1].initial_point(0)
    assert_allclose(*(model.compile_logp(mode="FAST_COMPILE")(point) for model in written), 1e-6)


@pytest.mark.parametrize("right", ["s(x, k=60) + s(z, k=60)", "s(x, by=f)"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_columns(trusted, right):
    rng, n = np.random.default_rng(0), 200_000
    data = pd.DataFrame({"x": rng.random(n), "z": rng.random(n), "f": rng.integers(12, size=n)})
    data = data.assign(f=data.f.astype("category"), y=rng.poisson(np.exp(np.sin(20 * data.x))))
    tracemalloc.start()
    fit = trusted(f"y ~ {right}", data, "poisson", method="laplace", draws=10, chains=1)
    fit.predict()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 8 * n * fit.model.posterior.size
