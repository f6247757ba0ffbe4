import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import distreg
from distreg.design.resizing import smooths_of

pytestmark = pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")


def laplace(formula, data, family="gaussian"):
    return distreg.fit(formula, data, family, method="laplace", draws=100, seed=1, progress=False)


def sizes(formula, data, family="gaussian"):
    design = distreg.Model(formula, data, family).structure
    return [term.smooth.k for term in smooths_of(design).values()]


def coverage(fit, truth):
    table = fit.predict()
    return np.mean((table["lower"] < truth) & (truth < table["upper"]))


def wave(x, cycles):
    return np.sin(2 * np.pi * cycles * x)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x, z, f = rng.random(800), rng.random(800), rng.choice(["a", "b"], 800)
    frame = pd.DataFrame({"x": x, "z": z, "f": f, "e": rng.normal(0, 0.3, 800)})
    return frame.assign(y=wave(x, 8) + frame["e"], w=rng.integers(1, 4, 800))


@pytest.mark.parametrize(
    ("term", "truth"),
    [
        ("s(x)", lambda d: wave(d.x, 30)),
        ("s(x, bs='cr')", lambda d: wave(d.x, 8)),
        ("s(x, bs='ps')", lambda d: wave(d.x, 8)),
        ("s(x, bs='cc', period=0.5)", lambda d: wave(d.x, 16)),
        ("s(x, by=z)", lambda d: wave(d.x, 8) * d.z),
        ("te(x, z)", lambda d: wave(d.x, 5) * d.z),
        ("s(x, z)", lambda d: wave(d.x, 2) * wave(d.z, 2)),
    ],
)
def test_a_default_basis_grows_until_its_band_covers_the_truth(data, term, truth):
    fit = laplace(f"y ~ {term}", data.assign(y=truth(data) + data["e"]))
    assert coverage(fit, truth(data)) > 0.85
    assert fit.diagnostics().smooths["enough"].all()


def test_only_the_smooth_that_needs_it_grows(data):
    mu, sigma = sizes("y ~ s(x), sigma ~ s(x)", data)
    assert mu > (20,) and sigma == (10,)
    mu, sigma = sizes("y ~ s(x), sigma ~ s(x)", data.assign(y=data.e * np.exp(wave(data.x, 8))))
    assert mu == (10,) and sigma > (10,)
    a, b = sizes("y ~ s(x, by=f)", data.assign(y=data.y.where(data.f == "a", data.e)))
    assert a > (20,) and b == (10,)


@pytest.mark.parametrize(
    "latent", [distreg.mixture, pytest.param(distreg.hmm, marks=pytest.mark.slow)]
)
def test_components_grow_together(data, latent):
    shifted = data.assign(y=data.y + 6 * (np.arange(800) // 40 % 2))
    first, second = sizes("y ~ s(x)", shifted, latent("gaussian", 2))
    assert first == second >= (20,)


SKEWED = {
    "lognormal": lambda rng: rng.lognormal(0, 2, 800),
    "left skew": lambda rng: -rng.lognormal(0, 1.5, 800),
    "mostly zero": lambda rng: rng.lognormal(0, 1.5, 800) * (rng.random(800) < 0.2),
    "counts": lambda rng: rng.negative_binomial(0.4, 0.02, 800),
    "far row": lambda rng: np.append(rng.normal(4, 1, 799), 1000),
}


@pytest.mark.parametrize("kind", SKEWED)
def test_a_skewed_variable_gets_its_curve_and_keeps_its_line(data, kind):
    x = SKEWED[kind](np.random.default_rng(0))
    truth = np.log(np.abs(x) + 0.02)
    fit = laplace("y ~ s(x)", data.assign(x=x, y=truth + data.e))
    assert coverage(fit, truth) > 0.85
    assert np.sqrt(np.mean((fit.predict()["estimate"] - truth) ** 2)) < 0.08
    assert laplace("y ~ s(x)", data.assign(x=x, y=x / x.std() + data.e)).edf()["mu", "s(x)"] < 2.5


@pytest.mark.parametrize("term", ["s(x, z)", "te(x, z)", "s(x, bs='ps', order=1)"])
def test_other_bases_follow_a_skewed_variable(data, term):
    x = np.random.default_rng(0).lognormal(0, 1.5, 800)
    fit = laplace(f"y ~ {term}", data.assign(x=x, y=np.log(x) + data.e))
    assert coverage(fit, np.log(x)) > 0.85


def test_order_weights_and_partitions_do_not_change_k(data):
    dd = pytest.importorskip("dask.dataframe")
    data = data.assign(x=np.exp(6 * data.x))

    def found(formula, frame):
        fit = laplace(formula, frame)
        return fit.diagnostics().smooths[["k", "p_value"]].to_numpy()

    weighted = found("y | weights(w) ~ s(x)", data)
    repeated = data.loc[data.index.repeat(data["w"])].sample(frac=1, random_state=0)
    assert weighted[0, 0] > 20
    for frame in (repeated, dd.from_pandas(repeated.reset_index(drop=True), npartitions=2)):
        np.testing.assert_allclose(found("y ~ s(x)", frame), weighted, rtol=0.02)


def test_other_faults_do_not_set_growth_off(data):
    rng = np.random.default_rng(0)
    line = data.x + 0.3 * rng.standard_t(1.5, 800)
    assert sizes("y ~ s(x)", data.assign(y=line)) == [(10,)]
    for _ in range(4):
        counts = rng.poisson(rng.exponential(1000 * np.exp(data.x)))
        assert sizes("y ~ s(x)", data.assign(y=counts), "poisson") == [(10,)]
    g = np.arange(800) // 10
    grouped = data.assign(g=g, x=rng.random(80)[g], y=rng.normal(size=80)[g] + data.e)
    assert sizes("y ~ s(x) + (1 | g)", grouped) == sizes("y ~ s(x)", grouped) == [(10,)]


def test_a_shaped_smooth_grows_for_steps_but_not_for_a_wrong_shape(data):
    steps = sum(expit(60 * (data.x - at)) for at in (0.2, 0.5, 0.8))
    formula = "y ~ s(x, shape='increasing')"
    assert sizes(formula, data.assign(y=steps + data.e / 3)) > [(10,)]
    assert sizes(formula, data.assign(y=wave(data.x, 2) + data.e)) == [(10,)]


@pytest.mark.parametrize("rho", [0.4, 0.9])
def test_serial_correlation_is_named_and_not_chased(data, rho):
    series = pd.DataFrame({"t": np.arange(800), "y": lfilter([1], [1, -rho], data.e)})
    with pytest.warns(distreg.DataWarning, match="correlated along t.*serial correlation"):
        fit = laplace("y ~ s(t)", series.sample(frac=1, random_state=0))
    (verdict,) = fit.draws.notes["smooths"]
    assert verdict["k"] == [10] and verdict["correlated"]["t"] == pytest.approx(rho, abs=0.1)
    assert "correlated" in repr(fit) and not fit.diagnostics().ok


def test_serial_correlation_is_found_among_many_rows():
    y = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=60_000))
    with pytest.warns(distreg.DataWarning, match=r"correlated along t \(0.[45]"):
        laplace("y ~ s(t)", {"t": np.arange(60_000), "y": y})


def test_growth_stops_at_the_cap_and_says_so():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 2000)
    with pytest.warns(distreg.DataWarning, match="k=160 looks too small.*Serial correlation"):
        fit = laplace(
            "y ~ s(x)", {"x": x, "y": wave(x, 70) + wave(x, 120) / 3 + rng.normal(0, 0.3, 2000)}
        )
    assert "(k=160)" in repr(fit)


def test_a_users_k_stays_and_its_verdict_outlasts_the_data(data, tmp_path):
    with pytest.warns(distreg.DataWarning, match="k=6 looks too small"):
        fit = laplace("y ~ s(x, k=6)", data)
    fit.save(tmp_path / "fit.nc", include_data=False)
    back = distreg.load(tmp_path / "fit.nc")
    assert "k=6 looks too small" in repr(back) and repr(back) == repr(fit)
    pd.testing.assert_frame_equal(back.diagnostics().smooths, fit.diagnostics().smooths)
    # A file of format version 1 has no verdicts.
    old = distreg.Fit(pickle.loads(pickle.dumps(fit.model)), replace(fit.draws, notes={}))
    assert not old.diagnostics().smooths["enough"].any()


def test_a_loaded_fit_keeps_its_grown_basis(data, tmp_path):
    fit = laplace("y ~ s(x)", data)
    fit.save(tmp_path / "fit.nc")
    again = distreg.load(tmp_path / "fit.nc").model.fit(method="laplace", seed=1, progress=False)
    pd.testing.assert_frame_equal(again.model.design(), fit.model.design())
    np.testing.assert_allclose(again.predict()["estimate"], fit.predict()["estimate"], atol=0.03)


@pytest.mark.parametrize("option", ["", ", shape='increasing'"])
def test_a_steep_step_is_not_taken_for_serial_correlation(option):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=150)
    y = 10 / (1 + np.exp(-40 * (x - 0.5))) + rng.normal(0, 0.5, 150)
    model = distreg.Model(f"y ~ s(x{option})", {"x": x, "y": y})
    assert model.structure.predictors["mu"].terms[1].smooth.k[0] >= 20
