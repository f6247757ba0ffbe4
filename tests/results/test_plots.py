import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.text import Text
from scipy import integrate

import distreg
from distreg import OptionError

ODD = "<b>$x_1$</b>"

pytestmark = pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")


def laplace(formula, data, family="gaussian"):
    return distreg.fit(formula, data, family, method="laplace", draws=50, seed=1, progress=False)


def without_data(fit):
    return distreg.Fit(fit.model.without_data(), fit.draws)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 400
    frame = pd.DataFrame({name: rng.random(n) for name in "uvtrm"})
    frame = frame.assign(x=rng.lognormal(0, 1, n), z=rng.normal(size=n), id=np.arange(n) % 12)
    frame["f"] = rng.choice(["_a", ODD], n)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D")
    frame["y"] = np.log(frame["x"]) + 2 * frame["u"] + rng.normal(size=12)[frame["id"]]
    frame["y"] += rng.normal(0, 0.2, n)
    return frame.assign(count=rng.poisson(3 * rng.exponential(size=n)), **{ODD: frame["u"]})


@pytest.fixture(scope="module")
def rich(data):
    terms = "s(log(x)) + te(u, v, k=3) + s(t, by=f, k=4) + s(r, by=z, k=4) + (1 | id)"
    return laplace(f"y ~ {terms} + s(m, bs='cc', period=1, k=5), sigma ~ day", data)


@pytest.fixture(scope="module")
def simple(data):
    return laplace("y ~ log(x) + f + (1 | id), sigma ~ u", data)


def test_every_kind_of_term_gets_a_panel(rich, data):
    axes = {ax.get_title(): ax for ax in rich.plot()}
    names = ["f", "s(log(x))", "te(u, v)", "s(t):f", "s(r):z", "Intercept | id", "s(m)"]
    assert set(axes) == {*(f"mu: {name}" for name in names), "sigma: day"}
    x, curve = axes["mu: s(log(x))"].lines[0].get_data()
    assert (x.min(), x.max()) == pytest.approx((data["x"].min(), data["x"].max()))
    np.testing.assert_allclose(curve, np.log(x) - np.log(data["x"]).mean(), atol=0.2)
    assert [text.get_text() for text in axes["mu: s(t):f"].get_legend().get_texts()] == [ODD, "_a"]
    effects = rich.group_effects("id").droplevel([0, 1])["estimate"].sort_values()
    caterpillar = axes["mu: Intercept | id"]
    assert [text.get_text() for text in caterpillar.get_yticklabels()] == list(effects.index)
    np.testing.assert_allclose(caterpillar.lines[0].get_xdata(), effects)
    surface = axes["mu: te(u, v)"]
    assert (surface.get_xlabel(), surface.get_ylabel()) == ("u", "v")
    highest = surface.collections[0].allsegs[-1][0]
    assert highest[:, 0].min() > 0.8
    assert axes["sigma: day"].get_ylabel() == "Effect on log(sigma)"
    assert dates.num2date(np.mean(axes["sigma: day"].get_xlim())).year == 2021


def test_terms_can_be_chosen_and_drawn_on_given_axes(rich):
    _, given = plt.subplots(1, 2)
    assert list(rich.plot_terms(["s(m)", "id"], ax=given)) == list(given)
    assert len(rich.plot_terms(parameter="sigma")) == 1
    with pytest.raises(OptionError, match="8 panels, but ax= has 2"):
        rich.plot(ax=given)


def test_many_linear_terms_become_one_plot_of_coefficients():
    rng = np.random.default_rng(1)
    wide = pd.DataFrame(rng.normal(size=(200, 40))).add_prefix("x")
    wide = wide.assign(y=3 * wide["x7"] + rng.normal(size=200), x7=1000 * wide["x7"])
    fit = laplace("y ~ .", wide)
    (ax,) = fit.plot()
    assert ax.get_yticklabels()[-1].get_text() == "x7"
    assert ax.lines[0].get_xdata()[-1] == pytest.approx(3, abs=0.5)
    assert "more in summary()" in repr(fit)


def test_a_shrinkage_term_is_a_plot_of_coefficients(data):
    fit = distreg.fit("y ~ horseshoe(log(x) + t + r)", data, draws=50, seed=1, progress=False)
    (ax,) = fit.plot()
    assert ax.get_yticklabels()[-1].get_text() == "log(x)"
    expected = fit.summary().loc[("mu", "log(x)"), "mean"] * np.log(data["x"]).std(ddof=0)
    assert ax.lines[0].get_xdata()[-1] == pytest.approx(expected)


def test_the_curves_are_the_predictions(simple, data):
    ax = simple.plot("x")
    x, mean = ax.lines[0].get_data()
    np.testing.assert_allclose(mean, simple.predict(simple.grid(x=x), groups=False)["estimate"])
    assert len(ax.collections[-1].get_offsets()) == len(data)
    # The outer band is for a new group, so it holds the data and not only one group's.
    lower, upper = (np.interp(data["x"], x, line.get_ydata()) for line in ax.lines[1:3])
    assert data["y"].between(lower, upper).mean() > 0.9
    u, sigma = simple.plot("u", what="sigma").lines[0].get_data()
    np.testing.assert_allclose(sigma, simple.predict({"u": u}, "sigma")["estimate"])


def test_a_centile_chart_has_a_panel_for_each_level(simple, data):
    axes = simple.plot_centiles("x", [0.9, 0.1], by="id")
    x, curve = axes[3].lines[1].get_data()
    np.testing.assert_allclose(curve, simple.quantile(simple.grid(x=x, id=3), 0.9)[0.9])
    assert len(axes) == 12 and [text.get_text() for text in axes[3].texts] == ["10%", "90%"]
    assert len(axes[3].collections[0].get_offsets()) == (data["id"] == 3).sum()


def test_each_density_integrates_to_one(simple, data):
    lines = simple.plot_density(data[:3]).lines
    areas = [integrate.trapezoid(line.get_ydata(), line.get_xdata()) for line in lines]
    np.testing.assert_allclose(areas, [1, 1, 1], atol=0.005)


def test_a_worm_is_the_qq_plot_less_its_line(simple, data):
    normal, sample = simple.plot_qq().lines[1].get_data()
    np.testing.assert_allclose(sample, np.sort(simple.residuals()))
    np.testing.assert_allclose(simple.plot_worm().lines[1].get_ydata(), sample - normal)
    panels = simple.plot_worm("day", bins=3, new=data)
    assert sum(len(ax.lines[1].get_xdata()) for ax in panels) == len(data)
    points = simple.plot_residuals("v", new=data).collections[0].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([data["v"], simple.residuals()]))


def test_a_rootogram_shows_excess_zeros_and_counts_weights(data):
    table = data["count"].value_counts().rename("w").reset_index()
    fit = laplace("count | weights(w) ~ 1", table, "poisson")
    bars = fit.plot_rootogram(10, seed=1).containers[0]
    counts = np.bincount(data["count"])[:11]
    np.testing.assert_allclose([bar.get_height() ** 2 for bar in bars], counts)
    expected = len(data) * np.exp(fit.log_density({"count": range(11)}))
    tops = [(bar.get_y() + bar.get_height()) ** 2 for bar in bars]
    np.testing.assert_allclose(tops, expected, atol=1.5)
    assert bars[0].get_y() < -3
    assert fit.plot()[0].containers[0][0].get_height() == counts[0]
    assert fit.plot_ppc(np.var, seed=1).get_title().startswith("0% of simulations")
    steps = fit.plot_ppc("ecdf", seed=1).lines[0].get_ydata()
    np.testing.assert_allclose(steps[1:12], counts.cumsum() / len(data))


def test_names_stay_text_in_every_plot(data):
    frame = data.rename(columns={"count": "$\\bad$", "id": "$g$"})
    fit = laplace(f"`$\\bad$` ~ s(`{ODD}`, k=4) + f + (1 | `$g$`)", frame, "poisson")
    plots = [
        fit.plot(),
        fit.plot(ODD, by="f"),
        fit.plot_centiles("f", 0.5),
        fit.plot_density(frame[:2]),
        fit.plot_worm(ODD, bins=2),
        fit.plot_residuals("f"),
        fit.plot_ppc(draws=5),
        fit.plot_rootogram(draws=5),
    ]
    for axes in plots:
        figure = np.ravel(axes)[0].figure
        figure.draw_without_rendering()
        named = [text for text in figure.findobj(Text) if "$" in text.get_text()]
        assert named and not any(text.get_parse_math() for text in named)
    assert plots[1].get_xlabel() == ODD


def test_a_fit_without_its_data_still_plots_its_curves(rich):
    bare = without_data(rich)
    assert len(bare.plot()) == 8
    np.testing.assert_allclose(
        bare.plot("u").lines[0].get_data(), rich.plot("u").lines[0].get_data()
    )
    assert len(bare.plot_centiles("u", 0.5, by="z")) == 3
    assert "observed_data" not in bare.idata and "untested" not in repr(bare.diagnostics())
    with pytest.raises(distreg.DataError, match="include_data=False"):
        bare.plot_qq()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot("xx"), "Did you mean 'x'"),
        (lambda fit: fit.plot(by="f"), "need a column"),
        (lambda fit: fit.plot("x", by="x"), "another column"),
        (lambda fit: fit.plot_terms("s(x)"), "Unknown term"),
        (lambda fit: fit.plot_ppc("hist"), "Did you mean 'histogram'"),
        (lambda fit: fit.plot_rootogram(), "for counts"),
        (lambda fit: fit.plot_density(fit.model.data), "1 to 12"),
        (lambda fit: fit.plot_worm("day"), "new="),
    ],
)
def test_bad_options_are_refused_before_a_figure_opens(simple, call, message):
    with pytest.raises(distreg.DistregError, match=message):
        call(simple)
    assert not plt.get_fignums()


def test_many_levels_get_a_panel_each_unless_there_is_one_axes(simple):
    axes = simple.plot("x", by="id")
    assert [ax.get_title() for ax in axes] == [f"id = {i}" for i in range(12)]
    own = plt.subplots()[1]
    assert simple.plot("x", by="id", ax=own) is own and len(own.lines) == 12


def test_a_cycle_is_drawn_once_and_two_values_as_points(data):
    rows = data.assign(treated=data.index % 2)
    fit = laplace("y ~ treated + s(day, bs='cc', period=365, k=5)", rows)
    points, cycle = fit.plot()
    for ax in cycle, fit.plot("day"):
        assert np.ptp(dates.date2num(ax.lines[0].get_xdata())) == pytest.approx(365)
    assert np.ptp(ax.collections[-1].get_offsets()[:, 0]) <= 365
    slope = fit.summary().loc[("mu", "treated"), "mean"]
    np.testing.assert_allclose(points.lines[0].get_ydata(), [0, slope])
    marks = fit.plot("treated").lines[0]
    assert marks.get_linestyle() == "None"
    np.testing.assert_allclose(marks.get_ydata(), fit.predict(fit.grid(treated=[0, 1]))["estimate"])


def test_a_map_shows_the_predictions(data):
    fit = laplace("y ~ u * v + f", data)
    ax = fit.plot(["u", "v"])
    expected = fit.predict(fit.grid("u", "v"))["estimate"]
    filled = ax.collections[0]
    assert (filled.zmin, filled.zmax) == pytest.approx((expected.min(), expected.max()))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "v")
    assert len(fit.plot(["u", "v"], by="f")) == 2
    assert fit.plot(["f", "u"]).get_xlabel() == "u"
    with pytest.raises(OptionError, match="two different columns"):
        fit.plot(["u", "v", "f"])


def test_centile_labels_follow_a_zoom_and_legends_keep_clear(simple):
    ax = simple.plot_centiles("x", [0.1, 0.9])
    ax.set_xlim(1, 2)
    for text, line in zip(ax.texts, ax.lines, strict=True):
        assert text.xy == pytest.approx((2, np.interp(2, *line.get_data())))
    ax = simple.plot("x", by="f")
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 <= box.x0 < box.x1 <= ax.figure.bbox.x1


def test_a_series_with_a_missing_response_or_no_rows(data):
    rows = data[:100].assign(y=(data["u"] + 6 * (data.index // 20 % 2)).mask(data.index == 5))
    fit = laplace("y ~ v", rows, distreg.hmm("gaussian", 2))
    assert len(fit.plot("v").collections[-1].get_offsets()) == 99
    assert fit.states(rows[:0]).shape == (0, 2) and fit.viterbi(rows[:0]).empty
    with pytest.raises(distreg.DataError, match="no complete row"):
        fit.initial_states(rows[:0])
