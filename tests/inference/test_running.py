"""What a run looks like from outside: seeds, warnings, progress and Ctrl-C."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distreg
from distreg.draws.convergence import convergence
from distreg.inference import choose, memory
from distreg.inference.mcmc import engine as mcmc
from distreg.inference.verdict import Verdict, judge
from distreg.terms.variables import Variable

ENGINES = ["mcmc", "laplace", pytest.param("nuts", marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def data(make_rows):
    return make_rows(80)


def flat(fit):
    return np.concatenate([x.ravel() for x in fit.draws.values.values()])


@pytest.mark.parametrize("method", ENGINES)
def test_the_same_seed_gives_the_same_draws(rough, data, method):
    before = np.random.get_state()[1:3]  # noqa: NPY002
    first, again, other = (
        rough("y ~ s(x, k=5) + (1 | h)", data, method=method, draws=30, seed=seed)
        for seed in (5, np.random.default_rng(5), 6)
    )
    assert_array_equal(flat(first), flat(again))
    assert not np.isin(first.draws.values["mu_coef"], other.draws.values["mu_coef"]).any()
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_a_model_is_not_changed_by_fitting_it(data):
    model = distreg.Model("y ~ x + (1 | h)", data)
    first, other, again = (
        flat(model.fit(method="laplace", seed=seed, progress=False)) for seed in (1, 2, 1)
    )
    assert_array_equal(first, again)
    assert (first != other).all()


@pytest.mark.parametrize("method", ENGINES)
@pytest.mark.parametrize(("chains", "draws"), [(1, 1), (3, 11)])
def test_any_number_of_chains_and_draws(rough, data, method, chains, draws):
    fit = rough("y ~ x + (1 | h)", data, method=method, chains=chains, draws=draws)
    assert {x.shape[:2] for x in [*fit.draws.values.values(), *fit.draws.stats.values()]} == {
        (chains, draws)
    }
    assert np.isfinite(flat(fit)).all()
    assert bool(fit.draws.problems) == (method != "laplace")


@pytest.mark.parametrize("method", ["mcmc", ENGINES[2]])
def test_a_short_run_warns_once_in_plain_words(trusted, data, method):
    with pytest.warns(distreg.InferenceWarning) as caught:
        fit = trusted("y ~ x + z", data, draws=20, method=method)
    (warning,) = caught
    assert warning.filename.endswith("conftest.py")
    for words in ("has not converged", "effective draws", "draws=1000"):
        assert words in str(warning.message)
    assert fit.draws.notes["thinning"] == 1


def test_a_default_run_goes_on_until_it_has_enough(trusted, data, monkeypatch):
    verdicts = iter([Verdict(1.0, "", 300.0, "x in mu"), Verdict(1.0, "", 500.0, "x in mu")])
    monkeypatch.setattr(mcmc, "judge", lambda *_: next(verdicts))
    fit = trusted("y ~ x", data, draws=101, chains=40)
    assert fit.draws.notes["thinning"] == 2
    slopes = fit.draws.values["mu_coef"][:, :, 1]
    assert slopes.shape == (40, 101)
    assert len(np.unique(slopes)) > 0.95 * slopes.size


def test_a_run_that_grows_in_vain_starts_again(trusted, data, monkeypatch):
    sizes = iter([300.0, 290.0, 280.0, 270.0, 260.0, 500.0])
    monkeypatch.setattr(mcmc, "judge", lambda *_: Verdict(1.0, "", next(sizes), "x in mu"))
    fit = trusted("y ~ x", data, draws=101, chains=40)
    assert fit.draws.notes["thinning"] < mcmc.MOST_GROWTH and not fit.draws.problems


def test_going_on_has_a_bound(trusted, data, monkeypatch):
    monkeypatch.setattr(mcmc, "judge", lambda *_: Verdict(1.2, "x in mu", 30.0, "x in mu"))
    with pytest.warns(distreg.InferenceWarning, match=r"disagree about x in mu \(R-hat 1.200"):
        fit = trusted("y ~ x", data, draws=50, chains=80)
    assert 1 < fit.draws.notes["thinning"] <= mcmc.MOST_GROWTH


def test_the_verdict_names_the_worst_quantity():
    draws = np.random.default_rng(0).normal(size=(4, 500, 3))
    variable = Variable(
        "mu_coef", "mu", "linear", "coef", "coefficients", {}, ("Intercept", "x", "z")
    )
    assert judge({"mu_coef": draws}, [variable]).good
    draws[0, :, 1] += 1
    verdict = judge({"mu_coef": draws}, [variable])
    assert (verdict.good, verdict.r_hat_of, verdict.ess_of) == (False, "x in mu", "x in mu")


def test_draws_that_never_move_or_are_not_numbers_do_not_pass():
    variable = Variable("mu_coef", "mu", "linear", "coef", "coefficients", {}, ("Intercept", "x"))
    draws = np.random.default_rng(0).normal(size=(4, 500, 2))
    assert not judge({"mu_coef": np.ones_like(draws)}, [variable]).good
    draws[:, :, 1] = np.arange(4)[:, None]
    assert not judge({"mu_coef": draws}, [variable]).good


@pytest.mark.parametrize("method", ENGINES)
def test_progress_goes_to_stderr_and_can_be_turned_off(rough, data, capfd, method):
    quiet = rough("y ~ x", data, method=method, draws=20)
    assert capfd.readouterr() == ("", "")
    shown = rough("y ~ x", data, method=method, draws=20, progress=True)
    out, err = capfd.readouterr()
    assert not out
    assert ("Approximating" if method == "laplace" else "Sampling") in err and "%" in err
    assert_array_equal(flat(quiet), flat(shown))


ENDLESS = """
import signal, sys, distreg
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    distreg.fit("share ~ income", distreg.datasets.load("engel"), draws=10**6, method=sys.argv[1])
except KeyboardInterrupt:
    sys.exit(42)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("method", ["mcmc", ENGINES[2]])
def test_ctrl_c_stops_sampling(method):
    with subprocess.Popen([sys.executable, "-c", ENDLESS, method], stderr=subprocess.PIPE) as child:
        try:
            seen = b""
            while seen.count(b"Sampling") < 3:
                seen += (more := child.stderr.read1())
                assert more, seen
            child.send_signal(signal.SIGINT)
            child.communicate(timeout=30)
        finally:
            child.kill()
    assert child.returncode == 42


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_a_new_formula_compiles_nothing(rough, data, monkeypatch, method):
    from numba.core.event import install_recorder
    from pytensor.graph.fg import FunctionGraph

    rough("y ~ s(x) + (1 + z | h), sigma ~ w", data, method=method, draws=5)
    # PyTensor can neither rewrite nor compile without one of these.
    monkeypatch.setattr(FunctionGraph, "__init__", lambda *_, **__: pytest.fail("built a graph"))
    with install_recorder("numba:compile") as recorder:
        formula = "y ~ f * v + te(z, w, k=3) + (1 | g) + (1 + e | f), sigma ~ s(x, k=4) + (1 | h)"
        rough(formula, data[:70], method=method, draws=5)
    assert not recorder.buffer


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_draw_that_is_no_number_fails_and_is_named(value):
    rng = np.random.default_rng(0)
    values = {"mu_coef": rng.normal(size=(4, 500, 2)), "mu_g": rng.normal(size=(4, 500, 300))}
    variables = [
        Variable("mu_coef", "mu", "linear", "coef", "coefficients", {}, ("Intercept", "x")),
        Variable("mu_g", "mu", "(1 | g)", "g", "coefficients", {}, ()),
    ]
    for name, label in [("mu_g", "(1 | g) in mu"), ("mu_coef", "x in mu")]:
        values[name][2, 7, 1] = value
        (problem,) = judge(values, variables).problems(500, "")
        assert f"{label} are NaN or infinite" in problem
    bulk, tail, r_hat = convergence(values["mu_coef"])
    assert (bulk[1], tail[1], r_hat[1]) == (0, 0, np.inf)
    assert bulk[0] > 1000


@pytest.mark.parametrize(
    ("formula", "draws", "advice"),
    [("y ~ (1 | g)", 10**5, "Lower draws to about"), ("y ~ s(x, k=60)", 1, r"s\(x\).*Lower k")],
)
def test_what_cannot_fit_in_memory_is_refused_first(
    trusted, data, monkeypatch, formula, draws, advice
):
    monkeypatch.setattr(memory, "capacity", lambda: 10**5)
    monkeypatch.setattr(choose, "approximate", lambda *_: pytest.fail("the fit started"))
    with pytest.raises(distreg.InferenceError, match=advice):
        trusted(formula, data, draws=draws)


def test_no_machine_holds_a_trillion_draws(trusted, data):
    with pytest.raises(distreg.InferenceError, match="GB of memory"):
        trusted("y ~ x", data, draws=10**12)
