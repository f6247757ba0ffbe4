from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distreg

# These fits are wrong on purpose, or many; what is tested here is the checks.
pytestmark = pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")


def laplace(formula, data, family="gaussian"):
    return distreg.fit(formula, data, family, method="laplace", draws=50, seed=1, progress=False)


def wave(x, cycles=1):
    return np.sin(2 * np.pi * cycles * x)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, f = rng.random(600), rng.random(600), rng.choice(["a", "b"], 600)
    return pd.DataFrame({"x": x, "z": z, "f": f, "e": rng.normal(size=600), "w": 1 + (z > 0.5)})


def test_the_centile_table_finds_a_spread_that_the_model_lacks(data):
    data = data.assign(y=data["e"] * np.exp(2 * data["x"]))
    wrong = laplace("y ~ x", data).centile_table(q=[0.1, 0.9], by="x", bins=3)
    assert (
        list(wrong["rows"]) == [200] * 3 and wrong[0.1].iloc[0] < 0.02 < 0.15 < wrong[0.1].iloc[2]
    )
    fit = laplace("y ~ x, sigma ~ x", data)
    right = fit.centile_table(data, [0.1, 0.9], by="f")
    np.testing.assert_allclose(right[[0.1, 0.9]], [[0.1, 0.9]] * 2, atol=0.04)
    under = (data["y"] < fit.quantile(q=0.1)[0.1]).groupby(data["f"]).mean()
    np.testing.assert_allclose(right[0.1], under)


def test_counts_are_shared_out_and_a_weight_is_a_repeat(data):
    data = data.assign(y=np.random.default_rng(1).poisson(0.5, len(data)))
    fit = laplace("y | weights(w) ~ x", data, "poisson")
    table = fit.centile_table(q=[0.1, 0.5, 0.9])
    np.testing.assert_allclose(table[[0.1, 0.5, 0.9]].iloc[0], [0.1, 0.5, 0.9], atol=0.03)
    repeated = data.loc[data.index.repeat(data["w"])].drop(columns="w")
    pd.testing.assert_frame_equal(fit.centile_table(repeated, [0.1, 0.5, 0.9]), table)
    assert fit.residuals(3).equals(fit.residuals(3)) and not fit.residuals(3).equals(
        fit.residuals(4)
    )


def test_residuals_of_censored_rows_are_normal(data):
    time = np.exp(data["x"] + data["e"])
    fit = laplace("t | cens(c) ~ x", data.assign(t=time.clip(upper=2), c=time > 2), "lognormal")
    assert stats.kstest(fit.residuals(1), "norm").pvalue > 0.05
    assert fit.centile_table(q=0.9)[0.9].item() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("formula", "truth", "flagged"),
    [
        ("y ~ s(x, k=4) + s(z)", lambda d: wave(d.x, 3) + d.z + 0.5 * d.e, ["s(x)"]),
        ("y ~ s(x, k=25)", lambda d: wave(d.x, 3) + 0.5 * d.e, []),
        ("y ~ 1, sigma ~ s(x, k=4)", lambda d: np.exp(wave(d.x, 3)) * d.e, ["s(x)"]),
        ("y ~ s(x, k=4, bs='cc', period=0.5)", lambda d: wave(d.x, 6) + d.e, ["s(x)"]),
        ("y ~ s(x, by=f, k=4)", lambda d: wave(d.x, 3) * (d.f == "b") + 0.5 * d.e, ["s(x):f[b]"]),
        ("y ~ s(x, by=z, k=4)", lambda d: wave(d.x, 3) * d.z + 0.5 * d.e, ["s(x):z"]),
        ("y ~ te(x, z, k=3)", lambda d: wave(d.x * d.z, 2) + 0.5 * d.e, ["te(x, z)"]),
        ("y ~ s(x, z)", lambda d: d.x * d.z + 0.5 * d.e, []),
    ],
)
def test_a_k_that_is_too_small_is_named(data, formula, truth, flagged):
    with pytest.warns(distreg.DataWarning, match="too small") if flagged else nullcontext():
        report = laplace(formula, data.assign(y=truth)).diagnostics()
    assert report.smooths["p_value"].notna().all()
    assert [term for _, term in report.smooths.query("not enough").index] == flagged
    assert ("looks too small" in repr(report)) == bool(flagged)
    assert not (flagged and report.ok)


@pytest.mark.parametrize(
    ("formula", "family", "draw"),
    [
        ("y ~ s(x)", "gaussian", lambda rng, x: rng.normal(wave(x), 0.05 + x**2)),
        ("y ~ 1, sigma ~ s(x)", "gaussian", lambda rng, x: rng.normal(0, np.exp(wave(x) / 2))),
        ("y ~ s(x)", "poisson", lambda rng, x: rng.poisson(np.exp(wave(x) - 2))),
        ("y ~ s(x)", "poisson", lambda rng, x: rng.poisson(rng.exponential(np.exp(1 + wave(x))))),
    ],
    ids=["uneven spread", "skewed scores", "rare events", "wrong family"],
)
def test_the_check_of_k_raises_few_false_alarms(formula, family, draw):
    p = []
    for rng in np.random.default_rng(2).spawn(12):
        x = rng.random(300)
        p += list(
            laplace(formula, {"x": x, "y": draw(rng, x)}, family).diagnostics().smooths["p_value"]
        )
    assert min(p) > 0.002 and np.median(p) > 0.2


def test_a_basis_that_cannot_grow_is_not_tested(data):
    data = data.assign(dose=np.arange(len(data)) % 4, y=data["e"])
    report = laplace("y ~ s(dose)", data).diagnostics()
    assert report.smooths["p_value"].isna().all() and "untested" in repr(report)
