"""Tabulate Laplace's error against mcmc above 20,000 rows, where its check works otherwise.

python -m benchmarks.calibration.large [CASE ...]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import distreg
from distreg.inference.approximation.nested import approximate
from distreg.inference.laplace.check import check
from distreg.inference.laplace.errors import NEGLIGIBLE

from .measures import Error, moments, quiet_fit
from .report import publish_errors
from .store import HERE, remembered

ROWS = 24_000
# The right of the formula, the family, the rows of a group, its sd, and the intercept.
CASES = {
    "gaussian_6": ("s(x) + (1 | g)", "gaussian", 6, 1.0, 0.0),
    "gaussian_2": ("x + (1 | g)", "gaussian", 2, 1.0, 0.0),
    "gaussian_slopes": ("x + (1 + x | g)", "gaussian", 12, 1.0, 0.0),
    "poisson_common": ("s(x) + (1 | g)", "poisson", 10, 0.5, 3.0),
    "poisson_rare": ("x + (1 | g)", "poisson", 10, 1.0, -1.5),
    "poisson_empty_level": ("x + rare", "poisson", 100, 0.0, -2.0),
    "bernoulli_100": ("x + (1 | g)", "bernoulli", 100, 1.0, 0.0),
    "bernoulli_10": ("x + (1 | g)", "bernoulli", 10, 1.0, 0.0),
    "bernoulli_3": ("x + (1 | g)", "bernoulli", 3, 2.0, -1.0),
    "bernoulli_crossed": ("x + (1 | g) + (1 | h)", "bernoulli", 40, 1.0, 0.0),
    "bernoulli_rare": ("s(x)", "bernoulli", 100, 0.0, -6.5),
    "no_inflation": ("x, zi ~ x", "zero_inflated_poisson", 100, 0.0, 1.0),
}


def simulate(name: str) -> distreg.Model:
    """Return a case's model."""
    right, family, size, sd, intercept = CASES[name]
    rng, g = np.random.default_rng(0), np.arange(ROWS) // size
    x, h, rare = rng.uniform(-1, 1, ROWS), rng.integers(80, size=ROWS), rng.random(ROWS) < 5e-4
    eta = intercept + (np.sin(3 * x) if "s(x)" in right else x) + rng.normal(0, sd, ROWS)[g]
    eta += ("| h" in right) * rng.normal(size=80)[h] - ("rare" in right) * 5 * rare
    eta += ("x | g" in right) * x * rng.normal(0, 0.5, ROWS)[g]
    if family == "gaussian":
        y = rng.normal(eta)
    else:
        y = rng.random(ROWS) < expit(eta) if family == "bernoulli" else rng.poisson(np.exp(eta))
    data = pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "rare": rare})
    return distreg.Model(f"y ~ {right}", data, family)


def compare(name: str, seeds: int) -> tuple[list[Error], bool]:
    """Return the error of a Laplace fit for each seed, and whether mcmc itself warned."""
    model = simulate(name)
    fit = quiet_fit(model, "mcmc", 0, draws=980)  # too few to be lengthened
    exact = moments(fit)
    errors = [Error.of(quiet_fit(model, "laplace", seed + 1), exact) for seed in range(seeds)]
    return errors, bool(fit.draws.problems)


@np.errstate(all="ignore")
def kept_by_auto(name: str, seeds: int) -> list[bool]:
    """Return for each seed whether ``method="auto"`` would keep the approximation."""
    posterior = simulate(name).posterior
    generators = (np.random.default_rng(seed + 1) for seed in range(seeds))
    return [check(approximate(posterior, rng), rng, strict=True).close for rng in generators]


def main() -> int:
    """Print a Markdown table, and fail if the check was wrong in any fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=HERE / "cache")
    parser.add_argument("--docs", action="store_true", help="update the manual's table")
    args = parser.parse_args()
    run = remembered(compare, args.cache)
    names = args.cases or CASES
    status = publish_errors("large", names, lambda name: run(name, args.seeds), args.docs)
    for name in names:
        kept, (errors, _) = kept_by_auto(name, args.seeds), run(name, args.seeds)
        print(f"{name}: auto keeps Laplace for {sum(kept)} of {args.seeds} seeds", file=sys.stderr)
        if any(kept) and min(error.low for error in errors) > NEGLIGIBLE:
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
