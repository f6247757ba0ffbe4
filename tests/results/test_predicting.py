import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import distreg
from distreg import DataError, DataWarning, OptionError
from distreg.draws.draws import Draws


def laplace(formula, data, family="gaussian", **options):
    return distreg.fit(
        formula, data, family, method="laplace", draws=250, seed=1, progress=False, **options
    )


def made_up(formula, data, family, **values):
    """A fit with 1,000 given draws of each variable."""
    values = {name: np.broadcast_to(x, (1000, np.shape(x)[-1]))[None] for name, x in values.items()}
    return distreg.Fit(distreg.Model(formula, data, family), Draws("mcmc", values, {}))


def spread_out(n, rng):
    x = rng.uniform(0, 1, n)
    return pd.DataFrame({"x": x, "y": rng.normal(np.sin(5 * x), np.exp(x - 1.5))})


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(0)
    x = rng.normal(size=25)
    return laplace("y ~ x", pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=25)}))


@pytest.fixture(scope="module")
def grouped():
    rng = np.random.default_rng(1)
    g, x = np.repeat(np.arange(40), 10), rng.normal(size=400)
    y = x + rng.normal(0, 2, 40)[g] + rng.normal(0, 0.3, 400)
    return laplace("y ~ x + (1 | g)", pd.DataFrame({"x": x, "g": g, "y": y}))


def normals(fit, x):
    values = fit.draws.values
    return values["mu_coef"].reshape(-1, 2) @ [1, x], np.exp(values["sigma_coef"].ravel())


def test_everything_equals_the_mixture_of_normals_worked_out_by_hand(line):
    new, (mu, sigma) = pd.DataFrame({"x": [3.0], "y": [5.5]}), normals(line, 3.0)
    expected = [mu.mean(), mu.std(ddof=1), *np.quantile(mu, [0.1, 0.9])]
    np.testing.assert_allclose(line.predict(new, prob=0.8).iloc[0], expected)
    assert line.predict(new, "sigma")["estimate"].item() == pytest.approx(sigma.mean())
    link = line.predict(new[[]], "sigma", scale="link")
    assert link["estimate"].item() == pytest.approx(np.log(sigma).mean())
    centile = line.predict(new, 0.9)["estimate"].item()
    assert centile == pytest.approx(stats.norm.ppf(0.9, mu, sigma).mean())
    np.testing.assert_allclose(line.parameters(new).iloc[0], [mu.mean(), sigma.mean()])

    def cdf(y):
        return stats.norm.cdf(y, mu, sigma).mean()

    assert line.cdf(new).item() == pytest.approx(cdf(5.5))
    assert line.zscore(new).item() == pytest.approx(stats.norm.ppf(cdf(5.5)))
    density = stats.norm.pdf(5.5, mu, sigma).mean()
    assert line.log_density(new).item() == pytest.approx(np.log(density))
    for q, y in line.quantile(new, [0.975, 1e-9, 0.5, 0.025]).iloc[0].items():
        assert y == pytest.approx(optimize.brentq(lambda y, q=q: cdf(y) - q, -50, 50), abs=1e-5)
    observation = line.predict(new, "observation").iloc[0]
    assert observation["sd"] == pytest.approx(np.sqrt(mu.var() + (sigma**2).mean()), rel=0.01)
    assert cdf(observation["upper"]) == pytest.approx(0.975)


@pytest.mark.parametrize("y", [-20.0, 5.5, 7.0, 9.0])
def test_crps_equals_the_closed_form_for_a_mixture_of_normals(line, y):
    mu, sigma = normals(line, 3.0)
    distance = stats.foldnorm.mean(np.abs(y - mu) / sigma, scale=sigma).mean()
    gap, scale = np.abs(mu - mu[:, None]), np.hypot(sigma, sigma[:, None])
    pairs = gap * (2 * stats.norm.cdf(gap / scale) - 1) + 2 * scale * stats.norm.pdf(gap / scale)
    found = line.crps({"x": [3.0], "y": [y]}).item()
    assert found == pytest.approx(distance - pairs.mean() / 2, rel=0.01)


def test_crps_of_counts_equals_the_sum_over_counts():
    data = pd.DataFrame({"y": [0, 1, 3, 9]})
    rate = np.exp(np.random.default_rng(0).normal(0.5, 0.2, (1000, 1)))
    fit, counts = made_up("y ~ 1", data, "poisson", mu_coef=np.log(rate)), np.arange(60)
    cdf = stats.poisson.cdf(counts, rate).mean(axis=0)
    expected = [((cdf - (counts >= y)) ** 2).sum() for y in data["y"]]
    np.testing.assert_allclose(fit.crps(), expected, rtol=0.01)
    middle = (cdf[data["y"]] + np.append(0, cdf)[data["y"]]) / 2
    np.testing.assert_allclose(fit.zscore(), stats.norm.ppf(middle))


def test_zscores_are_precise_far_in_both_tails():
    data = pd.DataFrame({"y": [-60.0, -9, 0.3, 9, 60]})
    fit = made_up("y ~ 1", data, "gaussian", mu_coef=[0.0], sigma_coef=[0.0])
    np.testing.assert_allclose(fit.zscore(), data["y"])
    assert fit.crps().iloc[2] == pytest.approx(0.269333, rel=1e-3)


def test_centiles_and_intervals_reach_their_coverage_on_held_out_rows():
    rng = np.random.default_rng(2)
    fit = laplace("y ~ s(x), sigma ~ x", spread_out(2000, rng))
    new = spread_out(2000, rng).query("0.01 < x < 0.99")
    centiles = fit.quantile(new, [0.03, 0.25, 0.5, 0.97])
    assert (centiles.diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
    for q, curve in centiles.items():
        assert (new["y"] < curve).mean() == pytest.approx(q, abs=4 * np.sqrt(q * (1 - q) / 1000))
    band = fit.predict(new, "observation", prob=0.8)
    assert new["y"].between(band["lower"], band["upper"]).mean() == pytest.approx(0.8, abs=0.035)


def test_intervals_of_the_mean_reach_their_coverage_over_data_sets():
    hits = []
    for rng in np.random.default_rng(3).spawn(40):
        x = rng.normal(size=80)
        fit = laplace("y ~ x", {"x": x, "y": rng.poisson(np.exp(1 + 0.5 * x))}, "poisson")
        band, truth = fit.predict({"x": [-1.5, 1.5]}, prob=0.8), np.exp([0.25, 1.75])
        hits += list((band["lower"] < truth) & (truth < band["upper"]))
    assert np.mean(hits) == pytest.approx(0.8, abs=0.13)


def test_quantiles_of_a_posterior_with_two_distant_modes():
    mu = np.repeat([[-50.0], [50.0]], [300, 700], axis=0)
    fit = made_up("y ~ 1", {"y": [0.0, 1.0, 3.0]}, "gaussian", mu_coef=mu, sigma_coef=[0.0])
    found = fit.quantile(q=[0.15, 0.65, 0.65 + 1e-13]).iloc[0]
    np.testing.assert_allclose(found, [-50, 50, 50], atol=1e-5)
    assert found.is_monotonic_increasing


def test_the_mean_of_a_hurdle_is_not_mu_and_its_low_quantiles_are_zero():
    values = {"mu_coef": [np.log(5)], "shape_coef": [0.0], "hu_coef": [0.0]}
    fit = made_up("y ~ 1", {"y": [0.0, 1.0, 4.0]}, "hurdle_gamma", **values)
    assert fit.predict()["estimate"][0] == pytest.approx(2.5)
    found = fit.quantile(q=[0.2, 0.499, 0.501, 0.75]).iloc[0]
    np.testing.assert_allclose(found, [0, 0, *stats.expon.ppf([0.002, 0.5], scale=5)])


def test_offsets_and_trials_scale_the_mean():
    data = pd.DataFrame({"y": [1, 2, 6], "e": [4, 8, 16]})
    rate = made_up("y ~ offset(log(e))", data, "poisson", mu_coef=[np.log(0.25)])
    share = made_up("y | trials(e) ~ 1", data, "binomial", mu_coef=[np.log(1 / 3)])
    for fit in rate, share:
        np.testing.assert_allclose(fit.predict()["estimate"], [1, 2, 4])
    np.testing.assert_allclose(rate.log_density(), stats.poisson.logpmf([1, 2, 6], [1, 2, 4]))
    np.testing.assert_allclose(share.cdf(), stats.binom.cdf(data["y"], data["e"], 0.25))
    with pytest.raises(DataError, match="whole number"):
        share.predict({"e": [2.5]})
    with pytest.raises(DataError, match="outside the support"):
        rate.log_density({"e": [2], "y": [1.5]})


def test_truncation_is_respected():
    data = pd.DataFrame({"y": [1.2, 2.0, 2.5], "lb": [1.0, 0.5, 2.0]})
    fit = made_up("y | trunc(lb=lb, ub=3) ~ 1", data, "gaussian", mu_coef=[0.0], sigma_coef=[0.0])
    truth = stats.truncnorm(data["lb"], 3)
    np.testing.assert_allclose(fit.predict()["estimate"], truth.mean())
    np.testing.assert_allclose(fit.quantile(q=0.3)[0.3], truth.ppf(0.3))
    np.testing.assert_allclose(fit.cdf(), truth.cdf(data["y"]))
    np.testing.assert_allclose(fit.log_density(), truth.logpdf(data["y"]))
    simulated = fit.simulate(seed=1)
    assert simulated.ge(data["lb"], axis=0).all(axis=None) and (simulated <= 3).all(axis=None)


def test_censored_rows_are_scored_on_their_range_and_weights_scale_no_row():
    data = pd.DataFrame({"y": 0.5, "c": [0, 1, -1, 2], "u": 1.5, "w": [1, 2, 3, 4]})
    formula = "y | cens(c, u) + weights(w) ~ 1"
    fit, norm = made_up(formula, data, "gaussian", mu_coef=[0.0], sigma_coef=[0.0]), stats.norm
    expected = [norm.pdf(0.5), norm.sf(0.5), norm.cdf(0.5), norm.cdf(1.5) - norm.cdf(0.5)]
    np.testing.assert_allclose(np.exp(fit.log_density()), expected)
    left = integrate.quad(lambda x: norm.cdf(x) ** 2, -9, 0.5)[0]
    right, far = (integrate.quad(lambda x: norm.sf(x) ** 2, y, 9)[0] for y in (0.5, 1.5))
    np.testing.assert_allclose(fit.crps(), [left + right, left, right, left + far], rtol=1e-3)
    residuals = fit.residuals(1)
    assert residuals[2] < residuals[0] == pytest.approx(0.5)
    assert residuals[1] > 0.5 < residuals[3] < 1.5
    assert len(fit.predict(data[[]])) == 4


def test_a_simulated_column_shares_one_draw(grouped):
    new = pd.DataFrame({"x": 0.0, "g": ["new"] * 200 + ["other"] * 200})
    simulated = grouped.simulate(new, 300, seed=1)
    first, second = simulated[:200], simulated[200:]
    assert first.std().mean() == pytest.approx(0.3, rel=0.15)
    assert first.mean().std() == pytest.approx(2, rel=0.3)
    assert abs(first.mean().corr(second.mean())) < 0.2
    pd.testing.assert_frame_equal(simulated, grouped.simulate(new, 300, seed=1))
    assert grouped.simulate(new[:1], 1500, seed=1).shape == (1, 1500)


def test_seen_unseen_and_absent_groups(grouped):
    new = pd.DataFrame({"x": 1.0, "g": [3, 99, 98, 99]})
    found, population = grouped.predict(new, seed=5), grouped.predict(new[["x"]], groups=False)
    effects = grouped.group_effects("g").loc[("mu", "Intercept")]
    assert list(effects.index) == [str(g) for g in range(40)]
    shift = found["estimate"][0] - population["estimate"][0]
    assert shift == pytest.approx(effects.loc["3", "estimate"])
    sd = grouped.summary().loc[("mu", "sd(Intercept | g)"), "mean"]
    assert found["sd"][1] == pytest.approx(sd, rel=0.1)
    assert found.iloc[1].equals(found.iloc[3]) and not found.iloc[1].equals(found.iloc[2])
    pd.testing.assert_frame_equal(grouped.predict(new[3:], seed=5), found[3:])
    assert not grouped.predict(new, seed=6).equals(found)
    with pytest.raises(DataError, match=r"no column 'g'.*groups=False"):
        grouped.predict(new[["x"]])
    grid = grouped.grid("x")
    pd.testing.assert_frame_equal(grouped.predict(grid), grouped.predict(grid, groups=False))
    centile = grouped.quantile(new, 0.9)[0.9]
    np.testing.assert_allclose(grouped.cdf(new.assign(y=centile)), 0.9, atol=1e-5)


def test_a_grid_crosses_its_columns_and_holds_the_rest():
    rng = np.random.default_rng(4)
    data = pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=61),
            "f": rng.choice(["a", "b"], 61),
            "w": np.arange(61.0) ** 2,
            "dose": rng.choice([1, 2, 5], 61),
            "y": rng.normal(size=61),
        }
    )
    fit = laplace("y ~ day + f + w + dose, sigma ~ C(dose)", data)
    grid = fit.grid("day", "f", points=3, dose=5)
    assert list(grid["day"].dt.strftime("%m-%d")[::2]) == ["01-01", "01-31", "03-01"]
    assert list(grid["f"]) == ["a", "b"] * 3 and set(grid["w"]) == {900}
    assert list(fit.grid("dose")["dose"]) == [1, 2, 5]
    assert list(fit.parameters(grid).dropna().columns) == ["mu", "sigma"]
    with pytest.raises(OptionError, match="Did you mean 'dose'"):
        fit.grid(does=1)


def test_many_rows_never_make_a_rows_by_draws_array(line):
    new = pd.DataFrame({"x": np.linspace(-1, 1, 20_000), "y": 0.0})
    tracemalloc.start()
    found, centile = line.predict(new), line.quantile(new, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(new) * 1000 * 8 / 3
    pd.testing.assert_frame_equal(found[-3:], line.predict(new[-3:]))
    pd.testing.assert_frame_equal(centile[-3:], line.quantile(new[-3:], 0.5))


def test_extrapolation_warns_once():
    fit = laplace("y ~ s(x), sigma ~ x", spread_out(300, np.random.default_rng(5)))
    with pytest.warns(DataWarning, match="Extrapolating") as caught:
        fit.predict({"x": [5.0] * 600}, "observation")
    assert len(caught) == 1


def test_a_fit_pickles_without_its_caches(line):
    # First, since the terms keep the names of their columns, which an earlier test may have asked.
    expected = line.predict()
    size = len(pickle.dumps(distreg.Fit(line.model, line.draws)))
    assert len(pickle.dumps(line)) == size
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(line)).predict(), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(what="sigm"), "Did you mean 'sigma'"),
        (lambda fit: fit.predict(scale="link"), "what='mu'"),
        (lambda fit: fit.predict(what="mu", scale="lnk"), "Did you mean 'link'"),
        (lambda fit: fit.predict(prob=95), "write 0.95"),
        (lambda fit: fit.predict(groups="no"), "True, False or"),
        (lambda fit: fit.quantile(q=[0.5, 1]), "strictly between"),
        (lambda fit: fit.quantile(q=[]), "strictly between"),
        (lambda fit: fit.simulate(draws=0), "at least 1"),
        (lambda fit: fit.residuals(fit.model.data), "not a DataFrame"),
        (lambda fit: fit.group_effects("g"), "no group term"),
    ],
)
def test_bad_options_are_refused(line, call, message):
    with pytest.raises(OptionError, match=message):
        call(line)
