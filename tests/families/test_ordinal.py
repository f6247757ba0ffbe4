"""The ordinal families, their options, and the likelihood by windows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import distreg
from distreg import FormulaError, OptionError
from distreg.model.likelihood import Likelihood
from distreg.model.nonlinear.kernel import Expressions
from distreg.model.windows import WindowLikelihood

R = json.loads((Path(__file__).parent / "ordinal_figures.json").read_text())
TABLE = pd.DataFrame(R["rows"])
ORDINAL = "cumulative", "sratio", "cratio", "acat"


def by_definition(name, cuts, cdf):
    if name == "cumulative":
        return np.diff(cdf(cuts), prepend=0, append=1)
    if name == "acat":
        odds = np.cumprod([1, *(cdf(-cuts) / (1 - cdf(-cuts)))])
        return odds / odds.sum()
    stop = cdf(cuts) if name == "sratio" else 1 - cdf(-cuts)
    return np.append(stop, 1) * np.cumprod([1, *(1 - stop)])


@pytest.mark.parametrize("name", ORDINAL)
@pytest.mark.parametrize("count", [2, 3, 8])
def test_probabilities_and_tails_are_as_defined(name, count):
    family, k = distreg.family(name, link="cloglog"), np.arange(count - 1)
    thresholds, cs = -1.5 + 0.3 * k + 0.01 * k**2, 0.1 * np.cos(k)
    even = distreg.family(name, link="cloglog", thresholds="equidistant", levels=range(count))
    for own, given, cuts in [
        (family, {"thresholds": thresholds}, thresholds - 0.2),
        (family, {"thresholds": thresholds, "cs": cs, "disc": 1.4}, 1.4 * (thresholds - cs - 0.2)),
        (even, {"threshold1": -1} | ({"gap": 0.3} if count > 2 else {}), 0.3 * k - 1.2),
    ]:
        expected = by_definition(name, cuts, stats.gumbel_l.cdf)
        assert_allclose(own.probabilities(mu=0.2, **given), expected, rtol=1e-9)
        assert_allclose(own.cdf(k, mu=0.2, **given), expected.cumsum()[:-1], rtol=1e-9)
        above = expected[::-1].cumsum()[-2::-1]
        assert_allclose(np.exp(own.logsf(k, mu=0.2, **given)), above, rtol=1e-9)


def test_cuts_that_cross_leave_a_distribution():
    found = distreg.family("cumulative").probabilities(mu=0, thresholds=[-1, 0, 1], cs=[0, 2, 0])
    assert_allclose(found, np.diff(stats.logistic.cdf([-np.inf, -1, -1, 1, np.inf])))


@pytest.mark.parametrize("peer", R["fits"], ids=lambda x: f"{x['family']} {x['formula']}")
def test_it_matches_r(trusted, peer):
    family = distreg.family(peer["family"], **peer["options"])
    fit = trusted(f"y | weights(n) ~ {peer['formula']}", TABLE, family, method="laplace")
    keys = list(zip(peer["parameter"], peer["term"], strict=True))
    summary, family = fit.summary(), fit.model.family
    assert set(summary.index) == set(keys)
    assert (np.abs(summary["mean"][keys] - peer["estimate"]) < 0.15 * np.array(peer["se"])).all()
    assert_allclose(summary.sd[keys], peer["se"], rtol=0.06)
    eta = dict.fromkeys(family.parameters, 0.0)
    for (parameter, term), estimate in zip(keys, peer["estimate"], strict=True):
        eta[parameter] = eta[parameter] + estimate * np.asarray(TABLE.get(term, 1))
    values = {name: family.link(name).inverse(x) for name, x in eta.items()}
    assert TABLE.n @ family.logpdf(TABLE.y - 1, **values) == pytest.approx(peer["loglik"], abs=1e-5)


@pytest.fixture(scope="module")
def rows(make_rows):
    rows = make_rows(300)
    latent = rows.signal + np.random.default_rng(5).logistic(size=300)
    return rows.assign(y=pd.qcut(latent, 6, labels=False), few=pd.qcut(latent, 3, labels=False))


@pytest.mark.parametrize("name", ORDINAL)
def test_the_origin_of_x_changes_no_prediction_and_a_file_keeps_all(rough, rows, name, tmp_path):
    formula, moved = "few ~ z + cs(x), disc ~ 0 + f", rows.assign(x=rows.x + 2000, z=rows.z - 500)
    fit, other = (rough(formula, x, name, draws=100) for x in (rows, moved))
    assert list(fit.summary().loc["disc"].index) == ["f[b]", "f[c]"]
    assert_allclose(other.predict(moved[:9]).estimate, fit.predict(rows[:9]).estimate, atol=1e-4)
    fit.save(tmp_path / "fit.nc")
    back = distreg.load(tmp_path / "fit.nc")
    assert_frame_equal(back.predict(rows[:9]), fit.predict(rows[:9]))
    assert back.model.family == fit.model.family and repr(back) == repr(fit)


def test_the_formula_decides_which_parameters_there_are(rows):
    def parameters(formula, family="sratio"):
        return " ".join(distreg.Model(formula, rows, family).family.parameters)

    assert parameters("few ~ x") == "mu threshold1 threshold2"
    assert parameters("few ~ x, cs ~ s(z)") == "mu threshold1 threshold2 cs[1] cs[2]"
    even = distreg.family("acat", thresholds="equidistant")
    assert parameters("y ~ x, disc ~ z", even) == "mu threshold1 gap disc"
    dotted = distreg.Model("few ~ . + cs(x) + cs(f)", rows[["few", "x", "z", "f"]], "acat")
    assert [list(dotted.design(name)) for name in ("mu", "cs[2]")] == [["z"], ["x", "f[b]", "f[c]"]]


@pytest.mark.parametrize(
    ("formula", "family", "error", "message"),
    [
        ("y ~ cs(x)", "gaussian", FormulaError, "gaussian family has none"),
        ("y ~ x + cs(x)", "acat", FormulaError, "cannot stand beside"),
        ("y ~ x, disc ~ cs(z)", "acat", FormulaError, "first part"),
        ("y ~ cs(x):z", "acat", FormulaError, r"cs\(a:b\)"),
        ("y ~ (cs(1) | g)", "acat", FormulaError, r"cs ~ \(1 \| g\)"),
        ("y ~ cs(x, df=3)", "acat", FormulaError, "cubic spline"),
        ("y ~ cs(x), cs ~ z", "acat", FormulaError, "already models cs"),
        ("y ~ 0 + x", "acat", FormulaError, "cannot be removed"),
        ("y ~ x", {"thresholds": "even"}, OptionError, "equidistant"),
    ],
)
def test_what_is_refused(rows, formula, family, error, message):
    with pytest.raises(error, match=message):
        given = family if isinstance(family, str) else distreg.family("acat", **family)
        distreg.Model(formula, rows, given)


@pytest.mark.parametrize(
    ("formula", "priors"),
    [
        ("y ~ x", {}),
        ("y | weights(count) + cens(c) ~ s(x, k=4) + (1 | g), disc ~ z + (1 | h)", {"gap3": 0.5}),
    ],
)
def test_windows_give_the_likelihood_of_all_thresholds(rows, points_near, formula, priors):
    model = distreg.Model(formula, rows.assign(c=rows.index % 3 - 1), "cumulative", priors=priors)
    posterior, (c, _) = model.posterior, points_near(model, spread=0.2)
    quick, data = posterior.likelihood, model.structure.transform(model.data, response="all")
    expressions = Expressions(model.wiring, {})
    plain = Likelihood(expressions, posterior.parts, posterior.units, len(rows), data)
    assert isinstance(quick, WindowLikelihood)
    for wrt in [posterior.parameters, *posterior.blocks, (2,)]:
        system = posterior.system(wrt)
        (value, gradient), (expected, slope) = (x.evaluate(c, wrt) for x in (quick, plain))
        assert_allclose(value, expected, rtol=1e-12)
        assert_allclose(gradient[:, system.index], slope[:, system.index], atol=1e-9)
        found, wanted = (x.expand(system, c, False, False)[1] for x in (quick, plain))
        for ours, theirs in zip(found(0.0), wanted(0.0), strict=True):
            assert_allclose(ours, theirs, rtol=5e-3, atol=0.1)
        assert (np.linalg.eigvalsh(found(1.0).dense) > -1e-8).all()


def test_a_hundred_categories(rough):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=5000)})
    rows["y"] = pd.qcut(rows.x + rng.logistic(size=5000), 100, labels=False)
    fit = rough("y ~ x", rows, "cumulative", draws=50)
    assert fit.summary()["mean"]["mu", "x"] == pytest.approx(1, abs=0.1)
    assert_allclose(fit.predict(rows[:2]).estimate.sum(axis=1), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "name"),
    [("y ~ x", "cumulative"), ("few ~ cs(x), disc ~ z", "cratio")],
)
def test_mcmc_agrees_with_nuts(trusted, rows, assert_agree, formula, name):
    assert_agree(*(trusted(formula, rows, name, method=method) for method in ("mcmc", "nuts")))
