"""A file without data: it holds nobody's label or value, and predicts as the full fit does."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal

import distreg
from distreg.bases.functions import ThinPlate
from distreg.results.comparison.folds import records
from distreg.terms.smooth.term import SmoothTerm

pytestmark = pytest.mark.filterwarnings("ignore::distreg.DataWarning")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 150
    rows = pd.DataFrame(rng.uniform(20, 80, (n, 3)), columns=list("xzw"))
    rows["income"], rows["treated"] = rng.lognormal(8, 1.5, n), np.arange(n) % 2
    rows["day"] = pd.Timestamp("2013-04-17") + pd.to_timedelta(rng.permutation(900)[:n], "D")
    rows["person"] = [f"secret{i % 12}" for i in range(n)]
    rows["f"] = np.resize(["a", "b", "c"], n)
    signal = np.sin(rows.x / 8) * np.cos(rows.z / 20) + np.log(rows.income) / 3 + rows.x / 30
    return rows.assign(y=signal + rng.normal(0, 0.1, n))


@pytest.fixture
def share(tmp_path):
    def save_and_load(fit, **options):
        fit.save(tmp_path / "fit.nc", include_data=False, **options)
        return distreg.load(tmp_path / "fit.nc")

    return save_and_load


def stored_values(design):
    """Return the ends, typical values and knots of a design, in the data's units."""
    numeric = [info for info in design.columns.values() if info.kind == "number"]
    found = [[*info.limits, info.typical] for info in numeric if info.name != "treated"]
    for record in records(design):
        if isinstance(record, SmoothTerm):
            smooth, functions = record.smooth, record.smooth.functions
            if isinstance(functions, ThinPlate):
                knots = functions.knots.T
            else:
                knots = [own.breaks for own in getattr(functions, "margins", [functions])]
            found += [
                x * unit + at for x, unit, at in zip(knots, smooth.unit, smooth.origin, strict=True)
            ]
        if "limits" in {field.name for field in fields(record)} and not hasattr(record, "typical"):
            found.append(np.ravel(record.limits))
    return np.concatenate(found)


@pytest.mark.parametrize(
    "right",
    [
        "s(x) + s(z, bs='cr') + s(w, bs='ps') + treated + (1 + x | person), sigma ~ s(x)",
        "s(income) + s(x, by=f) + s(z, by=w)",
        "s(x, bs='cc', period=50) + s(log(income), shape='increasing')",
        pytest.param("s(x, z) + log(income)", marks=pytest.mark.slow),
        "s(x, income)",
        "s(x, z, w, k=20)",
        "te(x, z) + ti(w, income)",
        "te(x, day, bs=['cr', 'cc'], period=365.25)",
        "bs(x, 6) * f + ns(income, 3) + bs(z, df=3, degree=1) + poly(w, 2) + day",
    ],
)
def test_it_predicts_alike_from_no_rows_values(rough, share, data, right):
    fit = rough(f"y ~ {right}", data, draws=100)
    shared, rng = share(fit), np.random.default_rng(1)
    mixed = data.apply(lambda column: column.sample(frac=1, random_state=rng).to_numpy())
    rows = pd.concat([data, mixed.assign(f=data.f, x=data.x)], ignore_index=True)
    for what in "mean", "sigma":
        ours, full = (each.predict(rows, what, groups=False) for each in (shared, fit))
        assert (ours - full).div(full["sd"], axis=0).abs().max().max() < 0.01
    own = data[["x", "z", "w", "income", "y"]].to_numpy().ravel()
    assert not np.isclose(stored_values(shared.model.structure)[:, None], own, rtol=1e-9).any()
    assert_frame_equal(shared.summary(), fit.summary())
    assert share(shared).predict(rows, groups=False).equals(shared.predict(rows, groups=False))


def test_the_grid_is_coarse_and_hides_the_extremes(rough, share, data):
    moved = data.assign(x=data.x + 1e-3 * (data.x.rank() % 3))
    first, second = (share(rough("y ~ s(x, k=8)", rows, draws=100)) for rows in (data, moved))
    assert first.grid("x").equals(second.grid("x"))
    assert len(first.model.structure.predictors["mu"].terms[1].smooth.functions.breaks) < 70


def test_a_value_that_many_rows_share_stays(rough, share, data):
    rows = data.assign(n=np.arange(150) + 5, k=3)
    shared = share(rough("k | trials(n) ~ treated + x", rows, "binomial", draws=20))
    assert set(shared.grid("treated", points=2)["treated"]) == {0, 1}
    assert np.isfinite(shared.predict(shared.grid("x"))["estimate"]).all()


def test_the_first_date_goes(rough, share, data, tmp_path):
    share(rough("y ~ s(day)", data, draws=20))
    assert str(data.day.min().date()).encode() not in (tmp_path / "fit.nc").read_bytes()


def test_groups_go_unless_asked_for(rough, share, data, tmp_path):
    fit = rough("y ~ s(x) + (1 + z | person)", data, draws=50)
    shared = share(fit)
    assert b"secret" not in (tmp_path / "fit.nc").read_bytes()
    assert not any(
        12 in x.shape for x in (*shared.draws.values.values(), *shared.draws.stats.values())
    )
    assert repr(shared) == repr(fit)
    for call in (
        lambda: shared.predict(data),
        lambda: shared.group_effects(),
        lambda: shared.grid("person"),
        lambda: shared.plot("x", by="person"),
        lambda: shared.plot_terms("person", ax=Figure().subplots(2)),
        lambda: shared.contrast("x", new=data, groups=True),
        lambda: shared.save(tmp_path / "again.nc", include_groups=True),
    ):
        with pytest.raises(distreg.DataError, match="include_groups"):
            call()
    assert len(shared.plot(ax=[Figure().subplots()])) == 1
    shared.plot("x", ax=Figure().subplots())
    assert len(shared.predict(shared.grid("x"))) == 50
    ours, full = (each.quantile(data[:5], groups="average") for each in (shared, fit))
    np.testing.assert_allclose(ours, full, atol=1e-3)
    assert_frame_equal(share(fit, include_groups=True).group_effects(), fit.group_effects())
    with pytest.raises(distreg.OptionError, match="include_data=False"):
        fit.save(tmp_path / "again.nc", include_groups=False)


def test_the_sequences_of_a_series_go(rough, share, data, tmp_path):
    family = distreg.hmm("gaussian", 2, sequence="person", time="day")
    fit = rough("y ~ 1", data, family, draws=10)
    assert share(fit).states(data).equals(fit.states(data))
    assert b"secret" not in (tmp_path / "fit.nc").read_bytes()
