"""Properties that every fit must have, over every kind of term."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import distreg

TERMS = {
    "linear": "x * z + f + x:f + I(x^2), sigma ~ scale(w)",
    "splines": "bs(x, 5) + ns(z, 3), sigma ~ poly(w, 2)",
    "smooths": "s(x) + s(z, bs='cr') + s(month, bs='cc', period=12), sigma ~ s(w, bs='ps', k=5)",
    "by": "s(x, by=f, k=5) + s(z, by=e, k=4)",
    "surfaces": "s(x, z, k=12) + ti(w, z, k=3), sigma ~ te(x, w, k=3)",
    "shapes": "s(z, k=5, shape='increasing') + s(x, k=5, shape='concave')",
    "monotone": "x + z + mo(count) * f, sigma ~ mo(C(f, levels=['c', 'a', 'b']))",
    "groups": "x + z + (1 + x | g) + (e || h), sigma ~ (1 | f/h)",
    "horseshoe": "f + horseshoe(x + z + w)",
    "r2d2": "r2d2(x + z + w)",
    "spike_slab": "spike_slab(x + z + w)",
}
SHRUNK = ("horseshoe", "r2d2", "spike_slab")


@pytest.fixture(scope="module")
def data(make_rows):
    return make_rows(240)


@pytest.fixture(scope="module", params=TERMS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def refit(rough, kind):
    options = {"method": "mcmc", "draws": 150} if kind in SHRUNK else {"draws": 250}
    return lambda data, left="y": rough(f"{left} ~ {TERMS[kind]}", data, **options)


@pytest.fixture(scope="module")
def fit(refit, data):
    return refit(data)


def assert_same_posterior(found, expected):
    """Compare predictions within Monte Carlo error, since eigenvectors may change their signs."""
    assert ((found.estimate - expected.estimate) / expected.sd).abs().max() < 0.35
    assert_allclose(found.sd, expected.sd, rtol=0.3)


def test_a_prediction_does_not_depend_on_the_other_rows_or_on_dtypes(fit, data):
    whole, some = fit.predict(data), data.iloc[[17, 3, 200, 3]]
    backwards = {k: pd.CategoricalDtype(sorted({*data[k]}, reverse=True)) for k in "fgh"}
    for new in (some, some[:1], some[:0], some.astype(backwards), some.astype(object)):
        assert_frame_equal(fit.predict(new), whole.loc[new.index], rtol=1e-9)
    assert_allclose(fit.log_density(some.convert_dtypes()), fit.log_density()[some.index])


def test_the_origin_and_units_of_x_and_y_change_no_prediction(refit, fit, data):
    moved = data.assign(x=2000 + 10 * data.x, z=1e-6 * data.z, w=1e4 * data.w - 5e4)
    other = refit(moved.assign(y=1e6 + 1e3 * data.y))
    mean = other.predict() / 1e3
    assert_same_posterior(mean.assign(estimate=mean.estimate - 1e3), fit.predict())
    assert_same_posterior(other.predict(what="sigma") / 1e3, fit.predict(what="sigma"))


def test_a_weight_of_two_is_a_repeated_row(kind, data, log_posterior, points_near):
    weighted = distreg.Model(f"y | weights(count) ~ {TERMS[kind]}", data)
    repeated = distreg.Model(f"y ~ {TERMS[kind]}", data.loc[data.index.repeat(data["count"])])
    b, t = points_near(weighted)
    assert_allclose(log_posterior(weighted, b, t), log_posterior(repeated, b, t), rtol=1e-7)
    assert_frame_equal(weighted.priors, repeated.priors)


def test_weights_and_repeated_rows_give_the_same_fit(trusted, data, assert_agree):
    right, few = "x + s(z, k=5) + (1 | h), sigma ~ w", data[:60]
    repeated = trusted(f"y ~ {right}", few.loc[few.index.repeat(few["count"])])
    assert_agree(trusted(f"y | weights(count) ~ {right}", few), repeated)


def test_missing_values_equal_cleaning_by_hand(refit, fit, data):
    extra = data[:3].assign(y=[np.nan, 50, -50], x=[9, np.nan, 9], z=[9, 9, None], g="new")
    dirty = pd.concat([extra[:1], data[:100], extra[1:], data[100:]]).assign(unused=np.nan)
    with pytest.warns(distreg.DataWarning, match="3 ") as caught:
        other = refit(dirty)
    assert (len(caught), other.nobs) == (1, len(data))
    assert_frame_equal(other.summary(), fit.summary())


def test_a_prior_on_any_row_of_the_summary_is_used_or_refused(fit, kind, data, points_near):
    formula = fit.model.formula

    def change(model):
        posterior, (b, t) = model.posterior, points_near(model, 2, spread=0.3)
        density = (
            posterior.log_non_gaussian(b)[0]
            + posterior.priors.log_density(posterior.priors.given(t), b)[0]
        )
        return np.diff(density)

    rows = fit.summary().index
    for parameter, label in {rows[i] for i in (0, 1, len(rows) // 2, -2, -1)}:
        models = []
        for centre in (0.1, 0.6):
            priors = {parameter: {label: distreg.Prior("Normal", mu=centre, sigma=0.2)}}
            try:
                models.append(distreg.Model(formula, data, priors=priors))
            except distreg.OptionError as error:
                assert kind in SHRUNK or label.startswith(("rms(", "share("))
                assert label in str(error)
        if models:
            assert models[0].priors.source[parameter, label] == "user"
            assert abs(change(models[0]) - change(models[1])) > 1e-3


@pytest.mark.parametrize(
    ("term", "options"),
    [
        ("horseshoe", ["expected=1", "slab_scale=0.3", "slab_df=10"]),
        ("r2d2", ["r2=0.2", "r2_std=0.1", "concentration=3", "importance=[1, 2, 3]"]),
        ("r2d2", ["positive_probs=0.9"]),
        ("spike_slab", ["expected=0.2", "slab_scale=3"]),
    ],
)
def test_every_option_of_a_prior_changes_it(data, log_posterior, points_near, term, options):
    plain = distreg.Model(f"y ~ {term}(x + z + w)", data)
    b, t = points_near(plain, 20)
    for option in options:
        model = distreg.Model(f"y ~ {term}(x + z + w, {option})", data)
        assert np.ptp(log_posterior(model, b, t) - log_posterior(plain, b, t)) > 0.01, option


@pytest.mark.parametrize("name", ["student", "gev", "gamma", "lognormal", "weibull", "bccg"])
def test_rescaling_y_rescales_other_families_too(rough, respond, data, name):
    rows, _, _ = respond(name, data, {"mu": 0.3 * data.signal})
    small, large = (
        rough("y ~ s(x, k=5) + f", rows.assign(y=k * rows.y), name) for k in (1e-9, 1e9)
    )
    assert_same_posterior(large.predict() / 1e18, small.predict())


def test_units_order_and_weights_change_nothing_on_many_rows(trusted):
    """Here knots come from thinned values, priors from a condensed y, and smooths are banded."""
    rng, n = np.random.default_rng(0), 70_000
    data = pd.DataFrame({"x": rng.gamma(2, size=n), "z": rng.random(n), "w": rng.integers(1, 3, n)})
    data["y"] = rng.normal(np.sin(data.x), np.exp(data.z))
    moved = data.loc[rng.permutation(data.index.repeat(data.w))]
    moved = moved.assign(x=1e3 * moved.x + 2e4, y=5 * moved.y)
    right, options = "s(x, k=110), sigma ~ s(z)", {"method": "laplace", "draws": 100}
    first = trusted(f"y | weights(w) ~ {right}", data, **options).predict(data[:50])
    second = trusted(f"y ~ {right}", moved, **options).predict(
        moved.sort_index().groupby(level=0).head(1)[:50]
    )
    assert (abs(second["estimate"] / 5 - first["estimate"]) < 1e-3 * first["sd"]).all()
