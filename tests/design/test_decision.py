"""``rt | dec(choice)``: reading the decisions, and the wiener family's use of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import distreg
from distreg.families import Response

WIENER = distreg.family("wiener")
VALUES = {"mu": 0.8, "bs": 1.6, "ndt": 0.3, "bias": 0.45}
ETA = [np.full((1, 1), WIENER.link(name).apply(x)) for name, x in VALUES.items()]


@pytest.fixture(scope="module")
def trials():
    x = np.random.default_rng(0).uniform(-1, 1, 300)
    signed = WIENER.random(1, **VALUES | {"mu": 0.8 + x}, signed=True)
    return pd.DataFrame({"x": x, "rt": np.abs(signed), "choice": (signed > 0).astype(int)})


@pytest.fixture(scope="module")
def fit(trials, rough):
    return rough("rt | dec(choice) ~ x", trials, "wiener")


def decisions(left, data):
    model = distreg.Model(f"{left} ~ x", data, "wiener")
    return model.structure.transform(data, response="all").response.decision


def test_simulation_is_a_random_walk_between_two_boundaries():
    rng, step, n = np.random.default_rng(0), 1e-3, 3000
    # A walk in steps overshoots by 0.5826 of their sd (Siegmund), so its boundaries move in.
    margin, at, times = 0.5826 * step**0.5, np.full(n, 0.45 * 1.6), np.full(n, 0.3)
    while (going := (at > margin) & (at < 1.6 - margin)).any():
        at[going] += rng.normal(0.8 * step, step**0.5, going.sum())
        times[going] += step
    walked, points = np.where(at > 0.8, times, -times), np.array([-1, -0.5, 0, 0.5, 0.8, 1.5])
    for draws in (walked, WIENER.random(1, n, **VALUES, signed=True)):
        cdf = WIENER.cdf(points, **VALUES, signed=True)
        assert_allclose((draws[:, None] <= points).mean(axis=0), cdf, atol=0.025)
    assert WIENER.derived(**VALUES)["p_upper"] == pytest.approx((walked > 0).mean(), abs=0.025)
    assert WIENER.mean(**VALUES) == pytest.approx(times.mean(), abs=0.025)
    assert WIENER.mean(**VALUES, signed=True) == pytest.approx(walked.mean(), abs=0.05)


def test_signed_quantiles_invert_the_cdf():
    q = np.array([1e-9, 0.1, 0.2, 0.3, 0.9, 1 - 1e-9])
    y = WIENER.quantile(q, **VALUES, signed=True)
    assert_allclose(WIENER.cdf(y, **VALUES, signed=True), q)


def test_a_censored_row_counts_with_its_decision_if_it_has_one():
    rows = [(y, code, side) for y in (0.5, 2.0) for code in (0, 1, -1, 2) for side in (1, -1, 0)]
    y, code, side = np.array([*rows, (0.1, 1, 1), (0.1, 1, 0)]).T
    response = Response(y, censoring=code, upper=y + 0.2, decision=side)

    def density(t, side):
        each = (WIENER.logpdf(sign * t, **VALUES, signed=True) for sign in (1, -1))
        return np.exp(next(each)) * (side >= 0) + np.exp(next(each)) * (side <= 0)

    least, most = np.clip(response.extent(), 0.3, 60)
    ranges = integrate.tanhsinh(density, least, most, args=(side,), minlevel=4).integral
    kernel = WIENER.kernel(response)
    value, slopes = kernel.gradient(ETA, (0, 1, 2, 3))
    assert_allclose(np.exp(value[0]), np.where(code == 0, density(y, side), ranges), rtol=1e-8)
    for step, slope in zip(1e-5 * np.eye(4)[..., None, None], slopes, strict=True):
        change = kernel.log_density(ETA + step) - kernel.log_density(ETA - step)
        assert_allclose(slope, change / 2e-5, atol=1e-6)


def test_every_coding_of_a_decision_is_the_same(trials):
    upper, expected = trials.choice == 1, 2 * trials.choice - 1
    for coded in (upper, 1.0 * upper, np.where(upper, "Upper", "lower"), pd.Categorical(upper)):
        assert_allclose(decisions("rt | dec(choice)", trials.assign(choice=coded)), expected)
    keys = trials.assign(key=np.where(upper, "j", "f"))
    assert_allclose(decisions("rt | dec(key == 'j')", keys), expected)


def test_only_under_censoring_is_a_row_without_a_decision_kept(trials):
    late = trials.rt > 1.5
    data = trials.assign(choice=trials.choice.mask(late), late=late)
    assert ((decisions("rt | dec(choice) + cens(late)", data) == 0) == late).all()
    with pytest.warns(distreg.DataWarning):
        assert len(decisions("rt | dec(choice)", data)) == (~late).sum()


@pytest.mark.parametrize(
    ("formula", "family", "error", "message"),
    [
        ("rt ~ x", "wiener", distreg.FormulaError, r"rt \| dec\(choice\)"),
        ("rt | dec(choice) ~ x", "lognormal", distreg.FormulaError, "takes no dec"),
        ("rt | dec(choice + 1) ~ x", "wiener", distreg.DataError, "has the value '2'"),
        ("I(rt * (2 * choice - 1)) | dec(choice) ~ x", "wiener", distreg.DataError, "support"),
    ],
)
def test_bad_decisions(trials, formula, family, error, message):
    with pytest.raises(error, match=message):
        distreg.Model(formula, trials, family)


def test_predictions_need_no_decision_and_scores_count_it(fit, trials):
    new = pd.DataFrame({"x": [-0.5, 0.5]})
    truth = VALUES | {"mu": 0.8 + new.x}
    for what, true in [("mean", WIENER.mean(**truth)), *WIENER.derived(**truth).items()]:
        found = fit.predict(new, what)
        assert (np.abs(found.estimate - true) < 3 * found.sd).all()
    signed = trials.rt * (2 * trials.choice - 1)
    logs = WIENER.logpdf(signed, **VALUES | {"mu": 0.8 + trials.x}, signed=True)
    assert fit.log_density(trials).mean() == pytest.approx(logs.mean(), abs=0.03)


@pytest.mark.parametrize("data", [True, False])
def test_a_saved_fit_keeps_its_decisions(fit, trials, tmp_path, data):
    fit.save(tmp_path / "fit.nc", include_data=data)
    assert_allclose(distreg.load(tmp_path / "fit.nc").log_density(trials), fit.log_density(trials))


def test_times_with_decisions_are_not_compared_with_times_alone(fit, trials, rough):
    with pytest.raises(distreg.DataError, match="decisions"):
        distreg.compare({"both": fit, "times": rough("rt ~ x", trials, "lognormal")})


@pytest.mark.parametrize("latent", [distreg.mixture, distreg.hmm])
def test_two_equal_components_are_one(latent):
    response = Response(
        np.array([0.5, 0.9, 1.4, 0.7]),
        censoring=np.array([0.0, 0, 1, 1]),
        decision=np.array([1.0, -1, 0, 1]),
    )
    family = latent("wiener", 2)
    eta = [*ETA, *ETA, *[np.zeros((1, 1))] * (len(family.parameters) - 8)]
    expected = WIENER.kernel(response).log_density(ETA).sum()
    assert_allclose(family.kernel(response).log_density(eta).sum(), expected)


def test_times_alone_cannot_be_mixed_with_decisions():
    with pytest.raises(distreg.OptionError, match="different kinds"):
        distreg.mixture("wiener", "lognormal")


def test_a_time_too_short_for_any_state_spoils_no_later_step():
    response = Response(np.array([0.5, 0.2, 0.9]), decision=np.ones(3))
    steps = distreg.hmm("wiener", 2).kernel(response)
    found = steps.log_density([*ETA, *ETA, *[np.zeros((1, 1))] * 2])
    assert_allclose(found, WIENER.kernel(response).log_density(ETA))
