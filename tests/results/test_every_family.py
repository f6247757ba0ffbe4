"""Predictions, scores and checks agree with one another and with simulation, in every family."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg.draws.draws import Draws
from distreg.families import UNIVARIATE
from distreg.results import repeats, sifting

QUICK = {
    *("student", "gev", "gamma", "hurdle_lognormal", "zero_one_inflated_beta", "bernoulli"),
    *("binomial", "zero_inflated_poisson", "cumulative", "categorical"),
}


def response_for(family, rng, n):
    support = family.distribution.support
    if family.response_kind != "number":
        labels = ["low", "mid", "high"][: 2 if family.response_kind == "binary" else 3]
        return pd.Categorical(rng.choice(labels, n), labels, ordered=True)
    if family.discrete:
        return rng.binomial(10, 0.25, n)
    y = rng.beta(4, 4, n) if np.isfinite(support.upper) else rng.gamma(9, 0.3, n)
    y[: 5 * len(family.atoms)] = np.repeat(family.atoms, 5)
    return y


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in UNIVARIATE
    ],
)
def fit(request):
    """A made-up posterior around the family's own start, so that no engine is involved."""
    family, rng = distreg.family(request.param), np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40), "n": 10, "y": response_for(family, rng, 40)})
    beside = (
        " | trials(n)" * family.needs_trials + " | dec(x > 0)" * family.distribution.needs_decision
    )
    model = distreg.Model(f"y{beside} ~ x", data, family)
    starts = model.family.defaults(model.structure.transform(data, response="all").response)
    values = {}
    for variable in model.variables:
        centre = [
            starts[variable.parameter].centre if r == "Intercept" else 0.1 for r in variable.rows
        ]
        shape = tuple(map(len, variable.coords.values()))
        values[variable.name] = np.add(centre or 0.0, rng.normal(0, 0.04, (2, 200, *shape)))
    return distreg.Fit(model, Draws("mcmc", values, {}))


def codes(fit, values):
    levels = fit.model.family.levels
    values = np.asarray(values).ravel()
    return values.astype(float) if levels is None else np.array([levels.index(x) for x in values])


def test_the_shortcuts_for_many_rows_keep_their_bounds(fit, monkeypatch):
    new = pd.DataFrame({"x": np.linspace(0.1, 1.5, 150), "n": 10})
    ordered = fit.model.family.response_kind != "nominal"
    mean, centiles = fit.predict(new), fit.quantile(new, [0.1, 0.8]) if ordered else None
    monkeypatch.setattr(sifting, "_FEWEST_DRAWS", 0)
    monkeypatch.setattr(repeats, "_FEWEST_ON_CURVES", 0)
    found = fit.predict(new)
    for name in ("estimate", "sd", "lower", "upper"):
        np.testing.assert_allclose((found[name] - mean[name]) / mean["sd"], 0, atol=1e-3)
    if ordered:
        pd.testing.assert_frame_equal(fit.quantile(new, [0.1, 0.8]), centiles, rtol=1e-4, atol=1e-5)


def test_the_mean_and_a_new_observation_match_simulation(fit):
    row = fit.model.data.iloc[[0] * 50]
    y = codes(fit, fit.simulate(row, 400, seed=1))
    mean, new = fit.predict(row[:1]), fit.predict(row[:1], "observation")
    if fit.model.family.response_kind in ("ordered", "nominal"):
        assert list(mean["estimate"].columns) == ["low", "mid", "high"]
        np.testing.assert_allclose(mean["estimate"].iloc[0], np.bincount(y) / len(y), atol=0.015)
        np.testing.assert_allclose(new["estimate"], mean["estimate"])
        return
    assert mean["estimate"].item() == pytest.approx(y.mean(), abs=0.04 * y.std())
    error = np.sqrt((stats.kurtosis(y) + 2) / (4 * len(y)))
    assert new["sd"].item() == pytest.approx(y.std(), rel=0.01 + 4 * error)
    lower, upper = new["lower"].item(), new["upper"].item()
    assert np.mean(y < lower) < 0.03 and np.mean(y <= lower) > 0.02
    assert np.mean(y > upper) < 0.03 and np.mean(y >= upper) > 0.02


def test_quantiles_invert_the_cdf_and_crps_matches_its_definition(fit):
    family, rows = fit.model.family, fit.model.data.iloc[[0, 20, 39]]
    if family.response_kind == "nominal":
        for method in (fit.quantile, fit.cdf, fit.zscore, fit.crps, fit.centile_table):
            with pytest.raises(distreg.OptionError, match="no order"):
                method(rows)
        return
    for q, y in fit.quantile(rows, [0.001, 0.3, 0.5, 0.999]).items():
        reached = fit.cdf(rows.assign(y=y))
        assert (reached >= q - 1e-6).all()
        if not family.discrete:
            np.testing.assert_allclose(reached[~y.isin(family.atoms)], q, atol=1e-6)
        elif family.levels is None:
            assert (fit.cdf(rows.assign(y=y - 1)) < q).all()
    x, y = codes(fit, fit.simulate(rows.iloc[[2] * 100], 400, seed=2)), codes(fit, rows["y"])[2]
    energy = np.abs(x - y).mean() - np.abs(x - np.roll(x, 7)).mean() / 2
    assert fit.crps(rows).iloc[2] == pytest.approx(energy, abs=0.02 * x.std())


def test_residuals_of_simulated_rows_are_standard_normal(fit):
    rows = pd.concat([fit.model.data] * 8, ignore_index=True)
    # Each row from its own draw, as the rows of one column are not independent.
    rows["y"] = np.diag(fit.simulate(rows, len(rows), seed=3))
    assert stats.kstest(fit.residuals(4, new=rows), "norm").pvalue > 0.001


def test_rows_are_independent_of_one_another(fit):
    rows = fit.model.data.iloc[[0, 7, 20]].assign(x=[0.5, np.nan, -1]).set_axis([7, 7, 2])
    methods = [
        fit.predict,
        fit.log_density,
        fit.parameters,
        lambda d: fit.predict(d, "observation"),
    ]
    if fit.model.family.response_kind != "nominal":
        methods += [fit.quantile, fit.cdf, fit.zscore, fit.crps]
    for method in methods:
        whole = pd.DataFrame(method(rows))
        assert list(whole.index) == [7, 7, 2]
        assert whole.isna().to_numpy().mean(axis=1).tolist() == [0, 1, 0]
        pd.testing.assert_frame_equal(pd.DataFrame(method(rows[2:])), whole[2:], rtol=1e-9)
        assert pd.DataFrame(method(rows[:0])).shape == (0, whole.shape[1])
    assert fit.simulate(rows[:0], 3).shape == (0, 3)
    assert fit.simulate(rows, 3).isna().all(axis=1).tolist() == [False, True, False]


def test_views_and_plots_show_something(fit):
    assert fit.model.family.name in repr(fit)
    plots = [
        lambda ax: fit.plot("x", ax=ax),
        lambda ax: fit.plot_density(fit.model.data[:2], ax=ax),
        lambda ax: fit.plot_ppc(draws=20, seed=1, ax=ax),
    ]
    for plot, ax in zip(plots, matplotlib.figure.Figure().subplots(3), strict=True):
        assert plot(ax) is ax
        assert ax.lines and all(np.isfinite(line.get_ydata()).all() for line in ax.lines)
