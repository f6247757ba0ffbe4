"""Rank the truths of the slopes model without distreg's engines, beside the ranks of mcmc.

    python -m benchmarks.calibration.closed_form [--seed N] [--replicates N]

Given its four scales that model is Gaussian, so importance sampling of the scales from their prior
gives the exact posterior. If a seed's ranks look uneven here too, its data are the cause.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from .scenarios import LOCATION, SCALE, SLOPE
from .store import HERE, remembered
from .study import replicate, simulated

SAMPLES = 6000


def exact_ranks(index: int, seed: int) -> dict[str, float]:
    """Return the posterior probability below the truth, of the intercept and of a predictor."""
    (model, truth, _), rng = simulated("slopes", index, seed), np.random.default_rng(index)
    x, y, (g, _) = (
        model.data.x.to_numpy(),
        model.data.y.to_numpy(),
        pd.factorize(model.data.g, True),
    )
    line = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    columns = np.hstack([line, (np.eye(5)[g][:, :, None] * line[:, None]).reshape(-1, 10)])
    sd = LOCATION.unit * np.abs(rng.standard_t(3, (2, SAMPLES)))
    cor = rng.uniform(-1, 1, SAMPLES)
    variance = np.exp(2 * rng.normal(SCALE.centre, SCALE.spread, SAMPLES))
    root, first = np.zeros((SAMPLES, 12, 12)), np.arange(2, 12, 2)
    root[:, 0, 0], root[:, 1, 1] = LOCATION.spread, SLOPE * LOCATION.unit
    root[:, first, first] = sd[0, :, None]
    root[:, first + 1, first] = (sd[1] * cor)[:, None]
    root[:, first + 1, first + 1] = (sd[1] * np.sqrt(1 - cor**2))[:, None]
    factor = np.linalg.cholesky(
        np.eye(12) + root.mT @ (columns.T @ columns) @ root / variance[:, None, None]
    )

    row = len(x) // 2
    wanted = np.column_stack([columns.T @ y, [1, -x.mean() / x.std(), *[0] * 10], columns[row]])
    solved = np.linalg.solve(factor, root.mT @ wanted)
    pull, contrasts = solved[:, :, 0] / variance[:, None], solved[:, :, 1:]
    logs = np.vecdot(pull, pull) - y @ y / variance - len(y) * np.log(variance)
    weights = special.softmax(logs / 2 - np.log(np.linalg.diagonal(factor)).sum(axis=1))
    at_row = (truth["mu_coef"][0] + truth["mu_(1 + x | g)"][0, g[row]]) @ [1, x[row]]
    z = ([truth["mu_coef"][0, 0], at_row] - np.vecmat(pull, contrasts)) / np.linalg.norm(
        contrasts, axis=1
    )
    return dict(zip(["mu Intercept", f"mu at row {row}"], weights @ special.ndtr(z), strict=True))


def main() -> None:
    """Print both sets of ranks by tenths, and how far they are apart."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=HERE / "cache")
    args = parser.parse_args()
    run, indices = remembered(replicate, args.cache), range(args.replicates)
    exact = pd.DataFrame([exact_ranks(index, args.seed) for index in indices])
    ranks = pd.DataFrame([run("slopes", i, args.seed, None).ranks["mcmc"] for i in indices])
    for name in exact:
        ours = (ranks[name] + 0.5) / 100
        for label, shares in (("exact", exact[name]), ("mcmc", ours)):
            print(f"{name:14} {label:6}", np.histogram(shares, 10, (0, 1))[0])
        gap = ours - exact[name]
        print(f"{name:14} mean gap {gap.mean():+.4f} ± {gap.sem():.4f}, sd {gap.std():.3f}")


if __name__ == "__main__":
    main()
