"""Time a Cox model with a smooth, by laplace, beside mgcv's cox.ph, on one thread each.

    uv run python benchmarks/survival.py [--rows 100000] [--rscript PATH]

Times are CPU seconds of the fit, as the median over three data sets. Each is distreg's first fit in
its process. Rscript needs mgcv; benchmarks/peers.py installs one under benchmarks/.peers/r/bin.
The script fails if distreg is the slower.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import run

SLOPE, SEEDS = 0.5, (1, 2, 3)
# Left to choose, distreg enlarges a basis that is too small and fits again. mgcv keeps k=10.
SMOOTHS = ("s(x)", "s(x, k=20)")
DISTREG = """
import json, sys, time, distreg, pandas
rows, start = pandas.read_csv(sys.argv[1]), time.process_time()
formula = f"time | cens(1 - event) ~ {sys.argv[2]} + z"
fit = distreg.fit(formula, rows, "cox", method="laplace", seed=1, progress=False)
seconds, slope = time.process_time() - start, fit.summary().loc["mu", "z"]
print(json.dumps({"seconds": seconds, "slope": slope["mean"], "se": slope["sd"]}))
"""
MGCV = """
given <- commandArgs(TRUE); rows <- read.csv(given[1]); suppressMessages(library(mgcv))
formula <- as.formula(paste("time ~", given[2], "+ z"))
spent <- system.time(fit <- gam(formula, cox.ph, rows, weights = event))
cat(sprintf('{"seconds": %f, "slope": %f, "se": %f}', sum(spent[1:2]), coef(fit)[1], fit$Vp[1]^0.5))
"""


def simulate(rows: int, seed: int) -> pd.DataFrame:
    """Return Weibull times of shape 1.5, of which a third are censored."""
    rng = np.random.default_rng(seed)
    x, z, end = rng.uniform(size=rows), rng.normal(size=rows), rng.uniform(0, 3, rows)
    time = (rng.exponential(size=rows) * np.exp(-np.sin(6 * x) - SLOPE * z)) ** (1 / 1.5)
    return pd.DataFrame({"x": x, "z": z, "time": np.minimum(time, end), "event": 1 * (time < end)})


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rscript", default="Rscript")
    options, found = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder) / "rows.csv", Path(folder) / "cox.R"
        script.write_text(MGCV)
        programs = {"distreg": (sys.executable, "-c", DISTREG), "mgcv": (options.rscript, script)}
        for seed in SEEDS:
            simulate(options.rows, seed).to_csv(data, index=False)
            for smooth in SMOOTHS:
                for name, command in programs.items():
                    found.append({"smooth": smooth, "by": name} | run(*command, data, smooth))
    table = pd.DataFrame(found).groupby(["smooth", "by"]).median()
    print(table[["seconds", "slope", "se"]].round(4))
    seconds = table["seconds"].unstack()
    if (seconds["distreg"] > seconds["mgcv"]).any():
        sys.exit("distreg is slower than mgcv.")


if __name__ == "__main__":
    main()
