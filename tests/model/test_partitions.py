import dataclasses
import os
import pickle
import signal
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import distreg
from distreg.covariates.training import Training
from distreg.data import pieces, points
from distreg.inference import choose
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
    # Without a dashboard it would still serve on port 8787, and warn if that is taken.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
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


@pytest.mark.slow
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
    assert_same(fit, whole, 1e-4)
    pd.testing.assert_frame_equal(
        predicted, fit.predict(whole.model.data.query("x > 0.9")), check_index_type=False
    )


def test_a_worker_may_die_while_the_knots_are_learnt(client, parquet, whole, monkeypatch):
    thinned, killed = points.Tally.thinned, []

    def sabotaged(self):
        if not killed:
            client.wait_for_workers(2)
            busiest = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(os.kill(client.run(os.getpid)[busiest], signal.SIGKILL))
        return thinned(self)

    monkeypatch.setattr(points.Tally, "thinned", sabotaged)
    with client.as_current():
        model = distreg.Model(FORMULA, parquet)
    assert killed
    assert_equal_records(model.structure, whole.model.structure)


def test_partitions_stay_on_their_workers(client, parquet):
    def logs():
        return client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))

    client.wait_for_workers(2)
    with client.as_current():
        model = distreg.Model(FORMULA, parquet)
        before = sum(x["total"] for log in logs().values() for x in log)
        held = sum(client.nbytes(summary=False).values())
        for _ in range(5):
            model.posterior.log_non_gaussian(np.zeros((1, model.posterior.size)), (0, 1))
    assert held > 8 * 12_000 * 8
    assert sum(x["total"] for log in logs().values() for x in log) - before < held / 10


def assert_equal_records(ours, theirs, path="structure"):
    """Compare all that two designs have learnt."""
    if dataclasses.is_dataclass(ours):
        for field in dataclasses.fields(ours):
            own, other = getattr(ours, field.name), getattr(theirs, field.name)
            assert_equal_records(own, other, f"{path}.{field.name}")
    elif isinstance(ours, dict):
        assert_equal_records(tuple(ours.items()), tuple(theirs.items()), path)
    elif isinstance(ours, tuple | list):
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_equal_records(*pair, f"{path}[{i}]")
    elif isinstance(ours, np.ndarray | float):
        size = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=1e-6)
        np.testing.assert_allclose(ours, theirs, atol=1e-7 * size, err_msg=path)
    else:
        assert ours == theirs, path


@pytest.fixture(scope="module")
def wide(make_rows):
    rng, rows = np.random.default_rng(2), make_rows(3000)
    return rows.assign(
        skewed=np.exp(2 * rng.normal(size=3000)).round(2),
        day=pd.Timestamp("2021-05-01") + pd.to_timedelta((400 * rows.x).round(), "D"),
        grade=pd.cut(rows.y, [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]),
        n=rng.integers(5, 9, 3000),
        hits=rng.binomial(5, 0.3, 3000),
        cut=2 * (rows.x > 0.9),
        end=(rows.y + 1).where(rows.x > 0.9),
        w=rng.choice([0, 0.5, 1, 3], 3000),
    ).sort_values("x")


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (
            "y ~ s(x) + s(skewed, bs='cr') + s(month, bs='cc', period=12), sigma ~ s(day)",
            "gaussian",
        ),
        (
            "y | weights(w, 'sampling') ~ s(x, z) + ti(x, v) + s(v, by=f) + s(month, by=skewed)",
            "student",
        ),
        (
            "y | weights(w, 'frequency') ~ poly(x, 3) + ns(skewed, 4) + scale(z) "
            "+ I(v > median(v))",
            "gaussian",
        ),
        ("y ~ 0 + f + C(count) + (1 + x | g) + (1 | g:h) + offset(log(e))", "gaussian"),
        ("grade ~ s(x, shape='increasing') + I(day > '2021-06-01')", "cumulative"),
        ("hits | trials(n) ~ bs(x, 5)", "beta_binomial"),
        ("y | cens(cut, end) + trunc(lb=-9) ~ x", "gaussian"),
    ],
)
def test_everything_is_learnt_from_all_partitions(wide, formula, family, monkeypatch, points_near):
    # Scaled down, so that there are too many rows to bring together, and several buckets.
    monkeypatch.setattr(points, "MOST_POINTS", 400)
    monkeypatch.setattr(points, "_BUCKET_ROWS", 1000)
    split = dd.from_pandas(wide, 4, sort=False)
    ours, theirs = (distreg.Model(formula, each, family) for each in (split, wide))
    assert_equal_records(ours.structure, theirs.structure)
    pd.testing.assert_frame_equal(ours.priors, theirs.priors)
    b, _ = points_near(theirs)
    both = ours.posterior, theirs.posterior
    assert_equal_records(*(each.log_non_gaussian(b, each.parameters) for each in both))


def test_the_rows_never_come_to_one_process(monkeypatch):
    sizes, results = [], pieces.Pieces._results

    def measured(self):
        sizes.append(len(pickle.dumps(found := results(self))))
        return found

    rng, n = np.random.default_rng(0), 300_000
    data = pd.DataFrame({"x": np.sort(rng.random(n)), "f": rng.choice(["a", "b"], n)})
    data["y"] = rng.normal(np.sin(5 * data.x), 0.1 + data.x)
    formula = "y ~ s(x) + f, sigma ~ scale(x)"
    whole = distreg.fit(formula, data, **OPTIONS)
    monkeypatch.setattr(pieces.Pieces, "_results", measured)
    fit = distreg.fit(formula, dd.from_pandas(data, 5), **OPTIONS)
    assert 0 < max(sizes) < data.x.nbytes / 5
    assert_equal_records(fit.model.structure, whole.model.structure)
    ours, theirs = fit.summary(), whole.summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 0.001 * theirs["sd"]).all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + I(2 * x)", "collinear with x"),
        ("y ~ x + s(x)", "already contains"),
        ("y ~ label", "differ only in case"),
        ("y ~ text", "decimal comma"),
        ("y ~ log(x - 0.5)", "(?s)is nan.*one partition"),
    ],
)
def test_faults_are_found_across_partitions(data, formula, message):
    frame = data.assign(
        label=np.where(data.x < 0.5, "a", "A"),
        text=data.x.map("{:.2f}".format).str.replace(".", ","),
    )
    with pytest.raises(distreg.DataError, match=message):
        distreg.Model(formula, dd.from_pandas(frame, 4))


@pytest.mark.parametrize(("term", "message"), [("C(x)", "limit is 20,000"), ("text", "as text")])
def test_a_level_for_each_row_is_refused_where_the_rows_are(term, message, monkeypatch):
    x = np.random.default_rng(0).random(50_000)
    frame = dd.from_pandas(pd.DataFrame({"x": x, "y": x, "text": x.astype(str)}), 2)
    monkeypatch.delattr(Training, "witnesses")
    with pytest.raises(distreg.DataError, match=message):
        distreg.Model(f"y ~ {term}", frame)


def test_missing_values_weights_and_bad_rows(data):
    frame = data[:3000].assign(x=data.x.mask(data.index == 7), w=data.index[:3000] % 3)
    with pytest.warns(distreg.DataWarning, match="Dropped 1 of 3,000"):
        ours, theirs = (
            distreg.fit("y | weights(w) ~ x", each, **OPTIONS)
            for each in (dd.from_pandas(frame, 3), frame)
        )
    assert_same(ours, theirs, 1e-4)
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
        with pytest.raises(distreg.InferenceError, match="'laplace' only"):
            distreg.fit(formula, parquet, method=method)
    with pytest.raises(distreg.DataError, match="cannot cross partitions"):
        distreg.Model("y ~ 1", parquet, distreg.hmm("gaussian", 2))
    with pytest.raises(distreg.DataError, match="one process"):
        whole.simulate(parquet)


def test_auto_corrects_or_refuses_a_poor_approximation(monkeypatch, assert_agree):
    x = np.linspace(-1, 1, 200)
    data = pd.DataFrame({"y": (x < 0.8) * (np.arange(200) % 4), "empty": x >= 0.8})
    formula, parts = "y ~ empty", dd.from_pandas(data, 2)
    options = {"family": "poisson", "seed": 1, "progress": False}
    with dask.config.set(scheduler="synchronous"):
        corrected = distreg.fit(formula, parts, **options)
        assert corrected.method == "mcmc"
        assert_agree(corrected, distreg.fit(formula, data, **options))
        monkeypatch.setattr(choose, "MOST_ROWS_SAMPLED_ON_DASK", 100)
        with pytest.raises(distreg.InferenceError, match="method='laplace' to accept it"):
            distreg.fit(formula, parts, **options)
        with pytest.warns(distreg.InferenceWarning, match="Laplace approximation"):
            assert distreg.fit(formula, parts, method="laplace", **options).method == "laplace"
