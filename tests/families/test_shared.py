"""Parameters that the components of a mixture, or the states of a chain, have in common."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg
from distreg.families import Response

KINDS = [distreg.mixture, distreg.hmm]


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(0)
    state, z = np.cumsum(rng.random(300) < 0.15) % 2, rng.normal(size=300)
    return pd.DataFrame({"z": z, "y": rng.normal(4.0 * state, np.exp(-0.2 + 0.3 * z))})


def test_the_density_is_that_of_components_with_one_spread():
    family, y = distreg.mixture("gaussian", "student", shared="sigma"), np.array([-1, 0.5, 4])
    found = family.logpdf(y, mu1=0, mu2=3, sigma=0.7, nu2=4, weight2=0.3)
    both = 0.7 * stats.norm.pdf(y, 0, 0.7) + 0.3 * stats.t.pdf(y, 4, 3, 0.7)
    np.testing.assert_allclose(found, np.log(both))


@pytest.mark.parametrize("kind", KINDS)
def test_a_shared_score_is_the_sum_of_the_components_own(kind, series):
    tied, free = kind("gaussian", 2, shared=["sigma"]), kind("gaussian", 2)
    values = {name: np.full((1, 1), 0.3 * j) for j, name in enumerate(tied.parameters)}
    response, results = Response(series.y.to_numpy()), []
    for family in tied, free:
        eta = [values[tied.synonyms.get(name, name)] for name in family.parameters]
        density, scores = family.kernel(response).gradient(eta, tuple(range(len(eta))))
        results.append(dict(zip(family.parameters, scores, strict=True)) | {"": density})
    np.testing.assert_allclose(results[0][""], results[1][""])
    np.testing.assert_allclose(results[0]["sigma"], results[1]["sigma1"] + results[1]["sigma2"])


@pytest.mark.parametrize("kind", KINDS)
def test_one_formula_serves_all_components(trusted, kind, series):
    fit = trusted("y ~ 1, sigma ~ z", series, kind("gaussian", 2, shared=["sigma"]))
    truth = {("mu1", "Intercept"): 0, ("mu2", "Intercept"): 4, ("sigma", "z"): 0.3}
    rows = fit.summary().loc[list(truth)]
    assert (np.abs(rows["mean"] - list(truth.values())) < 3 * rows.sd).all()
    assert fit.predict(series, "sigma2").equals(fit.predict(series, "sigma"))


def test_a_shared_centre_leaves_components_ordered_by_spread(trusted):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(2, rng.choice([1, 6], 400))})
    found = trusted("y ~ 1", data, distreg.mixture("gaussian", 2, shared=["mu"])).parameters()
    np.testing.assert_allclose(found.loc[0, ["mu", "sigma1", "sigma2"]], [2, 1, 6], rtol=0.25)


@pytest.mark.parametrize(
    ("families", "shared", "message"),
    [
        (("gaussian", 2), ["sigam"], "Did you mean 'sigma'"),
        (("gaussian", 2), ["mu", "sigma"], "all the same"),
        (("gaussian", 2), True, "takes names"),
        (("gaussian", "student"), ["nu"], "Only one component"),
        (("gaussian", "gamma"), ["mu"], "differs in range"),
        (("gaussian", distreg.family("gaussian", sigma="softplus")), ["sigma"], "one link"),
    ],
)
def test_what_cannot_be_shared_is_refused(families, shared, message):
    with pytest.raises(distreg.OptionError, match=message):
        distreg.mixture(*families, shared=shared)


@pytest.mark.slow
def test_mcmc_agrees_with_nuts_in_a_chain(trusted, series, assert_agree):
    model = "y ~ 1, sigma ~ z", series, distreg.hmm("gaussian", 2, shared=["sigma"])
    assert_agree(trusted(*model), trusted(*model, method="nuts"))
