"""Smooths beyond the data, against the variances that their priors imply."""

import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.draws.draws import Draws
from distreg.results.queries import make_query

pytestmark = pytest.mark.filterwarnings("ignore::distreg.DataWarning")
DRAWS = 2000


def from_prior(term, *, flat, sds=(1.0,), skewed=False):
    """A fit whose smooths are zero (`flat`), or have their penalised parts from the prior."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(0, 10, (600, 4)), columns=list("xzwy"))
    data.loc[:1, ["x", "z", "w"]] = [[0.0] * 3, [10.0] * 3]
    data["f"] = np.where(data["x"] < 5, "a", "b")
    if skewed:
        data["x"] = np.exp(data["x"] - 10)
    model = distreg.Model(f"y ~ {term}", data)
    values = {v.name: np.zeros((1, DRAWS, *map(len, v.coords.values()))) for v in model.variables}
    for smooth in model.structure.predictors["mu"].terms[1:]:
        scales = [v.name for v in model.variables if v.name.startswith(f"mu_sd({smooth.name}")]
        for name, sd in zip(scales, sds, strict=True):
            values[name] += sd
        if not flat:
            precision = np.array(sds, float) ** -2 @ smooth.smooth.penalties
            draws = values[smooth.coefficients("mu").name]
            draws[..., precision > 0] = rng.normal(
                0, precision[precision > 0] ** -0.5, (DRAWS, np.count_nonzero(precision))
            )
    return distreg.Fit(model, Draws("mcmc", values, {}))


def draws_at(fit, **columns):
    query = make_query(fit, pd.DataFrame(columns), response="none")
    return np.hstack([c.eta["mu"] for _, c in query.chunks()])


@pytest.mark.parametrize(
    ("term", "order"),
    [
        ("s(x, k=60)", 2),
        ("s(x, k=60, bs='cr')", 2),
        ("s(x, k=60, bs='ps')", 2),
        ("s(x, k=60, bs='ps', order=1)", 1),
    ],
)
def test_the_walk_beyond_the_data_is_that_within_them(term, order):
    inside = draws_at(from_prior(term, flat=False), x=[3.0, 5.0, 7.0])
    # Over steps of 2, a walk's differences have variance 2 r^2, and an integrated one's 16 r^2 / 3.
    rate = np.diff(inside, order).std() / np.sqrt(2 if order == 1 else 16 / 3)
    distance = np.array([1.0, 4.0, 30.0])
    expected = rate * np.sqrt(distance if order == 1 else distance**3 / 3)
    for x in 10 + distance, -distance:
        table = from_prior(term, flat=True).predict({"x": x})
        np.testing.assert_allclose(table["sd"], expected, rtol=0.08)
        np.testing.assert_allclose(table["estimate"], 0, atol=1e-10)


@pytest.mark.parametrize(
    ("term", "sds"),
    [
        ("s(x, k=60)", [1]),
        ("s(x, k=60, bs='ps', order=1)", [1]),
        ("te(x, z, k=[40, 4])", [1, 1]),
        ("s(x, z, k=100)", [1]),
    ],
)
def test_a_long_tail_goes_on_as_it_ended(term, sds):
    fits = [from_prior(term, flat=flat, sds=sds, skewed=True) for flat in (False, True)]
    inside = draws_at(fits[0], x=[0.2, 0.6, 1.0], z=3.0)
    beyond = draws_at(fits[1], x=[0.6, 1.0, 1.4], z=3.0)
    # Half of the second difference is beyond the data, and the curve grows stiffer with x.
    assert 0.15 < np.diff(beyond, 2).std() / np.diff(inside, 2).std() < 1


@pytest.mark.parametrize("sds", [(1.0, 1.0), (0.2, 3.0)])
def test_a_tensor_is_as_rough_beyond_its_data_as_within(sds):
    term = "te(x, z, k=[20, 5])"
    inside = draws_at(from_prior(term, flat=False, sds=sds), x=[4.0, 5.0, 6.0], z=3.0)
    beyond = draws_at(from_prior(term, flat=True, sds=sds), x=[10.0, 11.0, 12.0], z=3.0)
    assert np.diff(beyond, 2).std() == pytest.approx(np.diff(inside, 2).std(), rel=0.2)


def test_a_thin_plate_has_the_variance_that_kriging_gives():
    inside = draws_at(from_prior("s(x, z, k=150)", flat=False), x=[2.0, 5.0, 8.0], z=5.0)
    # The generalised covariance s^2 r^2 log r^2 gives that second difference 16 log(2) 9 s^2.
    s = np.diff(inside, 2).std() / np.sqrt(16 * np.log(2) * 9)
    x, z = np.meshgrid(-np.geomspace(1, 40, 25) + 1, np.sinh(np.linspace(-4, 4, 41)))
    points = np.column_stack([np.append(x, 3.0), np.append(z, 0.0)])
    squared = np.sum((points[:, None] - points) ** 2, axis=-1)
    plane = np.column_stack([np.ones(len(points)), points])
    system = np.block([[squared * np.log(squared + 1e-300), plane], [plane.T, np.zeros((3, 3))]])
    kriging_sd = s / np.sqrt(np.linalg.inv(system)[len(points) - 1, len(points) - 1])
    found = from_prior("s(x, z, k=150)", flat=True).predict({"x": 13.0, "z": 5.0})["sd"].item()
    assert found == pytest.approx(kriging_sd, rel=0.15)


@pytest.mark.parametrize(
    ("term", "sds"), [("s(x)", [1]), ("s(x, z, w, k=15)", [1]), ("ti(x, z)", [1, 2])]
)
def test_paths_are_smooth_seeded_and_the_same_among_other_rows(term, sds):
    fit, new = from_prior(term, flat=True, sds=sds), pd.DataFrame({"x": [5, 12, 900.0], "z": 2.0})
    whole = fit.predict(new := new.assign(w=1.0))
    assert whole["sd"][0] == 0 < whole["sd"][1]
    pd.testing.assert_frame_equal(fit.predict(new[1:2]), whole[1:2], atol=1e-10)
    assert fit.predict(new, seed=1)["upper"][1] != whole["upper"][1]
    slope = fit.slope("x", new=new[1:2])["sd"].item()
    change = fit.contrast("x", [11.95, 12.05], new=new[1:2])["sd"].item()
    assert slope == pytest.approx(change / 0.1, rel=0.05)
    one_at_a_time = [fit.simulate(new[2:], 1, seed=seed).iloc[0, 0] for seed in range(10)]
    assert np.std(one_at_a_time) > 0.3 * whole["sd"][2]


def test_by_scales_a_path_and_cycles_have_none():
    sd = from_prior("s(x, by=z)", flat=True).predict({"x": 14, "z": [0, 1, -3]})["sd"]
    np.testing.assert_allclose(sd, sd[1] * np.array([0, 1, 3]))
    sd = from_prior("s(x, by=f)", flat=True).predict({"x": 8, "f": ["a", "b"]})["sd"]
    assert sd[0] > 0 == sd[1]
    assert from_prior("s(x, bs='cc', period=12)", flat=True).predict({"x": 99})["sd"].item() == 0


def test_a_monotone_smooth_widens_and_keeps_its_shape(rough):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 200)
    data = {"x": x, "y": x + 0.1 * np.sin(8 * x) + rng.normal(0, 0.03, 200)}
    fit = rough("y ~ s(x, shape='increasing')", data, draws=100)
    draws = draws_at(fit, x=np.linspace(-2, 3, 51))
    assert (np.diff(draws) >= 0).all()
    np.testing.assert_allclose(np.diff(draws[:, 30:].mean(axis=0), 2), 0, atol=1e-9)
    assert np.diff(draws[:, 30::10], 2).std() > 0.05


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_exponential_far_beyond_the_data_stays_finite(rough, family):
    x = np.linspace(0, 1, 200)
    data = {"x": x, "y": np.random.default_rng(0).poisson(np.exp(2 + np.sin(9 * x)))}
    formula = "y ~ s(x)" if family == "poisson" else "y ~ s(x), sigma ~ s(x)"
    fit, new = rough(formula, data, family, draws=100), {"x": [1.5, 50.0], "y": 2}
    for table in fit.predict(new), fit.predict(new, "observation"):
        assert np.isfinite(table).all(axis=None)
        assert table["estimate"].between(table["lower"], table["upper"]).all()
    assert np.isfinite(fit.log_density(new)).all()
    assert fit.simulate(new, seed=1).notna().all(axis=None)
