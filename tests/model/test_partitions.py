import os
import signal
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import distreg
from distreg.model import partitions

FORMULA = "y ~ s(x, k=6) + kind + (1 | site), sigma ~ scale(x)"
OPTIONS = {"method": "laplace", "seed": 1, "progress": False}


@pytest.fixture(scope="module")
def data():
    """Sorted, so that no partition sees all of x, of the kinds or of the sites."""
    rng, n = np.random.default_rng(0), 12_000
    x = np.sort(rng.random(n))
    site = (8 * x + rng.integers(3, size=n)).astype(int)
    kind = np.where(np.arange(n) > n - 200, "rare", rng.choice(["a", "b"], n))
    y = rng.normal(np.sin(5 * x) + rng.normal(size=11)[site] + (kind == "b"), np.exp(x - 1))
    return pd.DataFrame({"x": x, "site": site, "kind": kind, "y": y})


@pytest.fixture(scope="module")
def whole(data):
    return distreg.fit(FORMULA, data, **OPTIONS)


@pytest.fixture(scope="module")
def parquet(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for i, (start, end) in enumerate(
        [(0, 0), (0, 5000), (5000, 5000), (5000, 11_000), (11_000, None)]
    ):
        data[start:end].to_parquet(folder / f"part.{i}.parquet", index=True)
    return dd.read_parquet(folder)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        warnings.catch_warnings(action="ignore", category=ResourceWarning),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def assert_same(fit, whole, tolerance):
    table = fit.side_by_side(whole, whole.model.data[::50])
    assert fit.nobs == whole.nobs
    assert table["difference"].abs().max() < tolerance
    np.testing.assert_allclose(table["sd_ratio"], 1, atol=tolerance)


def test_a_cluster_gives_the_pandas_fit_though_a_worker_dies(client, parquet, whole, monkeypatch):
    victims, expand = [], partitions.Partitioned.expand

    def sabotaged(self, *args):
        victims.append(None)
        if len(victims) == 3:
            busiest = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            os.kill(client.run(os.getpid)[busiest], signal.SIGKILL)
        return expand(self, *args)

    monkeypatch.setattr(partitions.Partitioned, "expand", sabotaged)
    with client.as_current():
        fit = distreg.fit(FORMULA, parquet, **OPTIONS)
        predicted = fit.predict(parquet[parquet.x > 0.9]).compute()
    assert len(victims) > 3
    assert not fit.model.has_data
    assert_same(fit, whole, 0.01)
    pd.testing.assert_frame_equal(
        predicted, fit.predict(whole.model.data.query("x > 0.9")), check_index_type=False
    )


def test_a_small_sample_still_has_every_level_and_the_range(parquet, whole, monkeypatch):
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 600)
    assert len(partitions.Partitions(FORMULA, parquet, distreg.family("gaussian")).sample) < 900
    fit = distreg.fit(FORMULA, parquet, **OPTIONS)
    for name, column in whole.model.structure.columns.items():
        found = fit.model.structure.columns[name]
        assert (found.levels, found.limits) == (column.levels, column.limits)
    ours, theirs = (each.predict(whole.model.data[::50]) for each in (fit, whole))
    assert (abs(ours["estimate"] - theirs["estimate"]) < 0.3 * theirs["sd"]).all()


def test_missing_values_weights_and_bad_rows(data):
    frame = data[:3000].assign(x=data.x.mask(data.index == 7), w=data.index[:3000] % 3)
    with pytest.warns(distreg.DataWarning, match="Dropped 1 of 3,000"):
        ours, theirs = (
            distreg.fit("y | weights(w) ~ x", each, **OPTIONS)
            for each in (dd.from_pandas(frame, 3), frame)
        )
    assert_same(ours, theirs, 0.01)
    with pytest.raises(distreg.DataError, match="outside the support"):
        distreg.Model("y ~ x", dd.from_pandas(data, 3), "gamma")
    with pytest.raises(distreg.DataError, match="Did you mean 'site'"):
        distreg.Model("y ~ sites", dd.from_pandas(data, 3))


def test_what_cannot_be_split_is_refused(parquet, whole):
    for formula, method in [
        ("y ~ x", "mcmc"),
        ("y ~ x", "nuts"),
        ("y ~ horseshoe(x + site)", "auto"),
    ]:
        with pytest.raises(distreg.InferenceError, match="method='laplace' only"):
            distreg.fit(formula, parquet, method=method)
    with pytest.raises(distreg.DataError, match="cannot cross partitions"):
        distreg.Model("y ~ 1", parquet, distreg.hmm("gaussian", 2))
    with pytest.raises(distreg.DataError, match="one process"):
        whole.simulate(parquet)
