"""The models that distreg and its peers are timed on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy import ndimage, spatial, stats
from scipy.cluster import hierarchy


@dataclass(frozen=True)
class Case:
    """A model, and the same in each peer's words, with the data called ``d``.

    `data` is the name of a CSV file, or makes the data. `structures` makes each graph or matrix,
    which R gets under its name: a graph as its matrix of neighbours.
    """

    formula: str
    family: str
    data: str | Callable[[], pd.DataFrame]
    peers: dict[str, str] = field(default_factory=dict)
    smooth: bool = False
    structures: dict[str, Callable[[], pd.DataFrame]] = field(default_factory=dict)


def _beta() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.random(1000)
    mu = 1 / (1 + np.exp(-np.sin(2 * np.pi * x)))
    return pd.DataFrame({"x": x, "y": rng.beta(20 * mu, 20 * (1 - mu))})


def _underdispersed() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 1000))
    return pd.DataFrame({"x": x, "z": z, "y": rng.binomial(20, 1 / (1 + np.exp(-x / 4 - z / 2)))})


def _sparse() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 200))
    y = x[:, :5] @ [1, -1, 1.5, -2, 1] + rng.normal(size=100)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def _series() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(10_000) < 0.1) % 2
    return pd.DataFrame({"y": rng.normal(2.5 * states, 1 + states / 2)})


def simulate(
    kind: str, rows: int, seed: int = 0, span: tuple[float, float] = (0, 1)
) -> pd.DataFrame:
    """Make one of the large data sets, with `a` within a span."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(*span, rows), *rng.random((2, rows))
    if kind == "poisson":
        y = rng.poisson(np.exp(np.sin(6 * a) + b**2 + 0.3 * c))
        return pd.DataFrame({"a": a, "b": b, "c": c, "y": y})
    if kind == "location_scale":
        y = rng.normal(np.sin(6 * a) + b**2, np.exp(np.sin(3 * c)))
        return pd.DataFrame({"a": a, "b": b, "c": c, "y": y})
    sizes = {"g": rows // 10} if kind == "groups" else {"g": 3000, "h": 1000}
    codes = {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    effects = sum(rng.normal(size=sizes[name])[own] for name, own in codes.items())
    mean = np.sin(6 * a) if kind == "groups" else a
    return pd.DataFrame({"a": a, "y": rng.normal(mean + effects), **codes})


def _edges(height: int, width: int) -> pd.DataFrame:
    """Join the cells of a lattice to their six neighbours, as many as a county has on average."""
    at = np.arange(height * width).reshape(height, width)
    pairs = [(at[:-1], at[1:]), (at[:, :-1], at[:, 1:]), (at[:-1, :-1], at[1:, 1:])]
    ends = np.hstack([[first.ravel(), second.ravel()] for first, second in pairs])
    return pd.DataFrame(ends.T, columns=["a", "b"]).map("r{:05}".format)


def _map(height: int, width: int) -> pd.DataFrame:
    rng, n = np.random.default_rng(0), height * width
    smooth = ndimage.gaussian_filter(rng.normal(size=(height, width)), 3).ravel()
    effects = 0.3 * stats.zscore(smooth) + rng.normal(0, 0.2, n)
    rows = pd.DataFrame({"region": [f"r{i:05}" for i in range(n)], "x": rng.normal(size=n)})
    expected = rng.uniform(3, 30, n)
    return rows.assign(e=expected, y=rng.poisson(expected * np.exp(effects + 0.2 * rows.x)))


def _tree() -> pd.DataFrame:
    """Return the correlations of 200 species, from the tree that clusters some random points."""
    points = np.random.default_rng(0).normal(size=(200, 3))
    depths = spatial.distance.squareform(hierarchy.cophenet(hierarchy.average(points)))
    labels = [f"s{i:03}" for i in range(200)]
    return pd.DataFrame(1 - depths / depths.max(), labels, labels)


def _species() -> pd.DataFrame:
    rng, tree = np.random.default_rng(1), _tree()
    x, effects = rng.normal(size=200), np.linalg.cholesky(tree) @ rng.normal(size=200)
    return pd.DataFrame({"species": tree.index, "x": x, "y": rng.normal(x + effects, 0.5)})


def _process() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.random(200)
    covariance = np.exp(-((x - x[:, None]) ** 2) / (2 * 0.15**2)) + 0.3**2 * np.eye(200)
    return pd.DataFrame({"x": x, "y": np.linalg.cholesky(covariance) @ rng.normal(size=200)})


def _curves(groups: int) -> pd.DataFrame:
    rng, g = np.random.default_rng(0), np.arange(groups).repeat(30)
    x, (level, height, phase) = rng.random(len(g)), rng.normal(0, [[0.5], [0.3], [9]], (3, groups))
    mean = np.sin(5 * x) + level[g] + height[g] * np.sin(6 * x + phase[g])
    return pd.DataFrame({"x": x, "g": [f"g{i}" for i in g], "y": rng.normal(mean, 0.3)})


def _map_case(height: int, width: int, kind: str = "bym2", **peers: str) -> Case:
    formula = f"y ~ x + offset(log(e)) + car(region, W, type='{kind}')"
    graph = {"W": partial(_edges, height, width)}
    return Case(formula, "poisson", partial(_map, height, width), peers, structures=graph)


_ORAL_DOSE = "Dose * ke * ka / (cl * (ka - ke)) * (exp(-ke * Time) - exp(-ka * Time))"
_CURVES = "y ~ s(x) + s(x, g, bs='fs')"
_CENTILES = "s(age_cbrt, k=23, bs='ps')"

SMALL = {
    "mcycle": Case(
        "accel ~ s(times, k=20), sigma ~ s(times)",
        "gaussian",
        "mcycle",
        {
            "brms": "bf(accel ~ s(times, k = 20), sigma ~ s(times))",
            "mgcv": "gam(list(accel ~ s(times, k = 20), ~ s(times)), gaulss(b = 0), d)",
        },
        smooth=True,
    ),
    "beta": Case(
        "y ~ s(x)",
        "beta",
        _beta,
        {
            "brms": "bf(y ~ s(x), family = Beta())",
            "mgcv": "gam(y ~ s(x), betar(), d, method = 'REML')",
            "bambi": "beta; y ~ bs(x, df=9)",
        },
        smooth=True,
    ),
    "rent": Case(
        "R ~ s(Fl) + s(A) + loc, shape ~ s(Fl) + s(A)",
        "gamma",
        "rent",
        {
            "brms": "bf(R ~ s(Fl) + s(A) + loc, shape ~ s(Fl) + s(A), family = Gamma('log'))",
            "mgcv": "gam(list(R ~ s(Fl) + s(A) + loc, ~ s(Fl) + s(A)), "
            "gammals(link = list('identity', 'identity')), d)",
        },
        smooth=True,
    ),
    "sleepstudy": Case(
        "Reaction ~ Days + (1 + Days | Subject)",
        "gaussian",
        "sleepstudy",
        {
            "brms": "bf(Reaction ~ Days + (1 + Days | Subject))",
            "lme4": "lmer(Reaction ~ Days + (1 + Days | Subject), d)",
            "bambi": "gaussian; Reaction ~ Days + (1 + Days | Subject)",
        },
    ),
    "salamanders": Case(
        "count ~ DOY + mined + (1 | site), zi ~ mined",
        "zero_inflated_negative_binomial",
        "salamanders",
        {
            "brms": "bf(count ~ DOY + mined + (1 | site), zi ~ mined, "
            "family = zero_inflated_negbinomial())",
            "glmmTMB": "glmmTMB(count ~ DOY + mined + (1 | site), d, nbinom2, ~ mined)",
            "bambi": "zero_inflated_negativebinomial; "
            "count ~ DOY + mined + (1 | site); psi ~ mined",
        },
    ),
    "theoph": Case(
        f"conc ~ nl({_ORAL_DOSE}), log(ke) ~ 1, "
        "log(ka) ~ 1 + (1 | Subject), log(cl) ~ 1 + (1 | Subject)",
        "gaussian",
        "theoph",
        {
            # brms needs priors. Wider ones let its chains into the mirror mode.
            "brms": f"list(bf(as.formula('conc ~ {_ORAL_DOSE}'), nl = TRUE) + "
            "nlf(ke ~ exp(lke)) + nlf(ka ~ exp(lka)) + nlf(cl ~ exp(lcl)) + "
            "lf(lke ~ 1, lka ~ 1 + (1 | Subject), lcl ~ 1 + (1 | Subject)), "
            "prior = prior(normal(-2.5, 0.5), nlpar = lke) + prior(normal(0.5, 0.5), nlpar = lka) "
            "+ prior(normal(-3, 1), nlpar = lcl))",
        },
    ),
    "com_groups": Case(
        "count ~ spp + mined + (1 | site)",
        "com_poisson",
        "salamanders",
        {"glmmTMB": "glmmTMB(count ~ spp + mined + (1 | site), d, compois)"},
    ),
    "com_poisson": Case(
        "y ~ x + z, phi ~ z",
        "com_poisson",
        _underdispersed,
        {"glmmTMB": "glmmTMB(y ~ x + z, d, compois, dispformula = ~ z)"},
    ),
    "horseshoe": Case(
        "y ~ horseshoe(.)",
        "gaussian",
        _sparse,
        {"brms": "list(bf(y ~ .), prior = prior(horseshoe(par_ratio = 5 / 195), class = 'b'))"},
    ),
    "dbbmi": Case(
        f"bmi ~ {_CENTILES}, sigma ~ {_CENTILES}, nu ~ {_CENTILES}",
        "bct",
        "dbbmi",
        {
            "gamlss": "gamlss(bmi ~ pb(age_cbrt), ~ pb(age_cbrt), ~ pb(age_cbrt), family = BCTo, "
            "data = d, n.cyc = 200, trace = FALSE)"
        },
        smooth=True,
    ),
    "hmm": Case(
        "y ~ 1",
        "hmm",
        _series,
        {"depmixS4": "fit(depmix(y ~ 1, data = d, nstates = 2), verbose = FALSE)"},
    ),
}

LARGE = {
    "million": Case(
        "y ~ s(a) + s(b) + s(c)",
        "poisson",
        partial(simulate, "poisson", 1_000_000),
        {"mgcv": "bam(y ~ s(a) + s(b) + s(c), poisson(), d, discrete = TRUE)"},
    ),
    "location_scale": Case(
        "y ~ s(a) + s(b), sigma ~ s(c)",
        "gaussian",
        partial(simulate, "location_scale", 100_000),
        {"mgcv": "gam(list(y ~ s(a) + s(b), ~ s(c)), gaulss(), d, optimizer = 'efs')"},
    ),
    "groups": Case("y ~ s(a) + (1 | g)", "gaussian", partial(simulate, "groups", 300_000)),
    "crossed": Case(
        "y ~ a + (1 | g) + (1 | h)",
        "gaussian",
        partial(simulate, "crossed", 100_000),
        {"lme4": "lmer(y ~ a + (1 | g) + (1 | h), d)"},
    ),
}

STRUCTURED = {
    "map_100": _map_case(
        10,
        10,
        brms="list(bf(y ~ x + offset(log(e)) + car(W, gr = region, type = 'bym2'), "
        "family = poisson()), data2 = list(W = W))",
    ),
    "map_1000": _map_case(
        25,
        40,
        mgcv="gam(y ~ x + offset(log(e)) + s(region, bs = 'mrf', "
        "xt = list(penalty = diag(rowSums(W)) - W)), poisson(), d, method = 'REML')",
    ),
    "map_10000": _map_case(100, 100),
    "phylogeny": Case(
        "y ~ x + (1 | gr(species, cov=A))",
        "gaussian",
        _species,
        {"brms": "list(bf(y ~ x + (1 | gr(species, cov = A))), data2 = list(A = A))"},
        structures={"A": _tree},
    ),
    "gp": Case("y ~ gp(x)", "gaussian", _process, {"brms": "bf(y ~ gp(x))"}),
    "curves_100": Case(
        _CURVES,
        "gaussian",
        partial(_curves, 100),
        {"mgcv": "suppressWarnings(gam(y ~ s(x) + s(x, g, bs = 'fs'), data = d, method = 'REML'))"},
    ),
    "curves_2000": Case(_CURVES, "gaussian", partial(_curves, 2000)),
}

CASES = SMALL | LARGE | STRUCTURED
