"""Time models with correlated residuals beside mgcv and nlme, and count what their bands cover.

    uv run python benchmarks/dependence.py speed [--rscript PATH]
    uv run python benchmarks/dependence.py coverage [--replicates 200]

Times are CPU seconds of the fit on one thread, as the median over three data sets. Each is
distreg's first fit in its process. Rscript needs mgcv and nlme; benchmarks/peers.py installs one
under benchmarks/.peers/r/bin. The script fails if distreg takes more than three times as long, or
if the coverage of 95% intervals is under 92%.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import run
from scipy import signal

import distreg

RHO, SEEDS, MOST_RATIO, LEAST_COVERAGE = 0.7, (1, 2, 3), 3, 0.92
DISTREG = """
import json, sys, time, distreg, pandas
rows, start = pandas.read_csv(sys.argv[1]), time.process_time()
fit = distreg.fit(sys.argv[2], rows, method=sys.argv[3], cores=1, seed=1, progress=False)
seconds, slope = time.process_time() - start, fit.summary().loc["mu", "z"]
print(json.dumps({"seconds": seconds, "slope": slope["mean"], "se": slope["sd"]}))
"""
PEER = """
d <- read.csv(commandArgs(TRUE)[1]); suppressMessages({{library(mgcv); library(nlme)}})
spent <- system.time(fit <- {call})
cat(sprintf('{{"seconds": %f, "slope": %f, "se": %f}}', sum(spent[1:2]), coef(fit)["z"],
            sqrt(diag(vcov(fit)))["z"]))
"""


def noise(rng: np.random.Generator, series: int, steps: int) -> np.ndarray:
    """Return stationary AR(1) series of sd 1, one in each row."""
    shocks = rng.standard_normal((series, steps))
    shocks[:, 1:] *= np.sqrt(1 - RHO**2)
    return signal.lfilter([1], [1, -RHO], shocks)


def many_series(rng: np.random.Generator) -> pd.DataFrame:
    """Return 2,000 series of 50 steps."""
    g, t = np.divmod(np.arange(100_000), 50)
    x, z = rng.uniform(size=len(t)), rng.normal(size=len(t))
    y = np.sin(3 * x) + 0.5 * z + noise(rng, 2000, 50).ravel()
    return pd.DataFrame({"g": g, "t": t, "x": x, "z": z, "y": y})


def trial(rng: np.random.Generator) -> pd.DataFrame:
    """Return 400 patients at 6 visits, with a spread that grows and a tenth of visits missed."""
    g, t = np.divmod(np.arange(2400), 6)
    y = 0.1 * t * (g % 2) + (1 + 0.1 * t) * (
        0.8 * noise(rng, 400, 6).ravel() + rng.normal(0, 0.6, 400)[g]
    )
    rows = pd.DataFrame({"g": g, "t": t + 1, "visit": [f"v{x}" for x in t], "z": g % 2, "y": y})
    return rows[rng.random(len(rows)) > 0.1]


CASES = {
    "ar": (
        many_series,
        ("y ~ s(x) + z + ar(t, gr=g)", "laplace"),
        f"bam(y ~ s(x) + z, data = d, rho = {RHO}, AR.start = d$t == 0)",
    ),
    "unstr": (
        trial,
        ("y ~ visit * z + unstr(visit, gr=g), sigma ~ visit", "mcmc"),
        "gls(y ~ visit * z, d, corSymm(form = ~t | g), varIdent(form = ~1 | visit))",
    ),
}


def speed(rscript: str) -> bool:
    """Print the times, and say whether they are good enough."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder) / "rows.csv", Path(folder) / "peer.R"
        for case, (simulate, arguments, call) in CASES.items():
            script.write_text(PEER.format(call=call))
            for seed in SEEDS:
                simulate(np.random.default_rng(seed)).to_csv(data, index=False)
                ours = run(sys.executable, "-c", DISTREG, data, *arguments)
                found.append({"case": case, "by": "distreg"} | ours)
                found.append({"case": case, "by": "peer"} | run(rscript, script, data))
    table = pd.DataFrame(found).groupby(["case", "by"]).median()
    seconds = table["seconds"].unstack()
    ratios = (seconds["distreg"] / seconds["peer"]).rename("ratio")
    print(table[["seconds", "slope", "se"]].round(4), ratios.round(2), sep="\n")
    return bool((ratios <= MOST_RATIO).all())


def _covered(table: pd.DataFrame, truth: np.ndarray) -> float:
    return float(((table["lower"] < truth) & (truth < table["upper"])).mean())


def coverage(replicates: int) -> bool:
    """Fit a trend in one series of 300 steps, with and without ``ar``, and forecast ten more."""
    t, found = np.arange(310), []
    trend = 2 * np.sin(t / 50) + t / 150
    for seed in range(replicates):
        rows = pd.DataFrame({"t": t, "y": trend + noise(np.random.default_rng(seed), 1, 310)[0]})
        past, future = rows[:300], rows[300:]
        for formula in "y ~ s(t) + ar(t)", "y ~ s(t)":
            with warnings.catch_warnings(action="ignore"):
                fit = distreg.fit(formula, past, seed=seed, progress=False)
                given = past if "ar" in formula else None
                ahead = fit.predict(future, "observation", given=given)
            shares = {
                "band": _covered(fit.predict(), trend[:300]),
                "one step": _covered(ahead[:1], future.y[:1]),
                "ten steps": _covered(ahead, future.y),
            }
            more = {"width": (ahead.upper - ahead.lower).iloc[0], "edf": fit.edf()["mu", "s(t)"]}
            found.append({"formula": formula, "warned": bool(fit.draws.problems)} | shares | more)
    table = pd.DataFrame(found).groupby("formula").mean()
    print(table.round(3))
    return bool((table.loc["y ~ s(t) + ar(t)", list(shares)] >= LEAST_COVERAGE).all())


def main() -> int:
    """Run one of the two studies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["speed", "coverage"])
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--replicates", type=int, default=200)
    options = parser.parse_args()
    passed = speed(options.rscript) if options.study == "speed" else coverage(options.replicates)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
