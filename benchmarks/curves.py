"""Hold the default fit of non-linear curves against known truths.

    python benchmarks/curves.py [--replicates 20]

Each data set is from one of R's nine self-starting models, with its own truth, units and noise.
"""

import argparse
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import distreg

CURVES = runpy.run_path(str(Path(__file__).parents[1] / "tests/nonlinear/curves.py"))


def replicate(curve, rng: np.random.Generator) -> dict[str, float]:
    """Fit one data set: 15 to 60 rows, with noise of 2% to 20% of the curve's range."""
    span, units = rng.lognormal(0, 0.4), 10 ** rng.uniform(-6, 6, 2)
    if "b3^x" in curve.expression:
        units[0] = max(units[0], 1)  # b3 would underflow
    x = units[0] * span * np.quantile(curve.x, rng.random(rng.integers(15, 61)))
    truth = np.array(curve.truth(*units))
    mean = curve.function(x, *truth)
    y = rng.normal(mean, noise := np.ptp(mean) * 10 ** rng.uniform(-1.7, -0.7))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        sizes = np.abs(truth) if "b3^x" not in curve.expression else np.abs(truth - [0, 0, 1])
        best = least_squares(
            lambda p: (curve.function(x, *truth + sizes * p) - y) / noise, 0 * truth
        )
        data = pd.DataFrame({"x": x, "y": y})
        fit = distreg.fit(CURVES["formula"](curve), data, seed=rng, progress=False, draws=400)
    band = fit.predict()
    open_ = any("do not determine" in text for text in fit.draws.problems)
    # Near a mode the posterior mean of the curve fits about as well as the least squares do.
    excess = np.sum(((band.estimate - y) / noise) ** 2) - 2 * best.cost
    covered = np.mean((band.lower < mean) & (mean < band.upper))
    return {"Band covers": covered, "Poor fit": excess > 6, "Told of an open quantity": open_}


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=20)
    count, rng = parser.parse_args().replicates, np.random.default_rng(1)
    rows = {
        name: pd.DataFrame([replicate(curve, rng) for _ in range(count)]).mean()
        for name, curve in CURVES["CURVES"].items()
    }
    table = pd.DataFrame(rows).T
    table.loc["All"] = table.mean()
    print("| Curve |", " | ".join(table), "|\n" + "|---" * (1 + table.shape[1]) + "|")
    for name, row in table.iterrows():
        print(f"| {name} |", " | ".join(f"{x:.0%}" for x in row), "|")


if __name__ == "__main__":
    main()
