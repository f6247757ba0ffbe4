"""How often the intervals of a fit to imputed tables cover the truth.

Run ``python -m benchmarks.imputed``. It prints the table in docs/imputed.md.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

import distreg

TRUTH = {"Intercept": 1.0, "x": 0.5, "z": -1.0}
DATA_SETS, ROWS, TABLES = 400, 200, (1, 5, 20)


def least_squares(x, y):
    """Return the coefficients, their covariance, and the residual variance."""
    inverse = np.linalg.inv(x.T @ x)
    b = inverse @ x.T @ y
    variance = np.sum((y - x @ b) ** 2) / (len(y) - len(b))
    return b, variance * inverse, variance


def with_ones(rows, names):
    """Return some columns, after one of ones."""
    return np.column_stack([np.ones(len(rows)), rows[list(names)]])


def impute(rows, name, others, count, rng):
    """Draw the missing values from their posterior under a normal regression: mice's "norm"."""
    seen, x = rows[name].notna().to_numpy(), with_ones(rows, others)
    b, covariance, variance = least_squares(x[seen], rows[name].to_numpy()[seen])
    df, tables = seen.sum() - len(b), []
    for _ in range(count):
        ratio = df / rng.chisquare(df)
        own = rng.multivariate_normal(b, ratio * covariance)
        drawn = rng.normal(x @ own, np.sqrt(ratio * variance))
        tables.append(rows.assign(**{name: np.where(seen, rows[name], drawn)}))
    return tables


def missing_at_random(n, count, seed):
    """Return imputed tables of the `TRUTH`. x is lost in four rows of ten, most where y is high."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    x = 0.5 * z + rng.normal(size=n)
    y = 1 + 0.5 * x - z + rng.normal(size=n)
    lost = rng.random(n) < 1 / (1 + np.exp(1.6 - y))
    rows = pd.DataFrame({"y": y, "x": np.where(lost, np.nan, x), "z": z})
    return impute(rows, "x", "yz", count, rng)


def rubin_covers(tables):
    """Say whether least squares, pooled by Rubin's rules, covers the slope of x."""
    fits = [least_squares(with_ones(rows, "xz"), rows["y"].to_numpy()) for rows in tables]
    slopes, m = np.array([b[1] for b, _, _ in fits]), len(tables)
    between = (1 + 1 / m) * slopes.var(ddof=1)
    total = np.mean([covariance[1, 1] for _, covariance, _ in fits]) + between
    df = (m - 1) * (total / between) ** 2
    return abs(slopes.mean() - TRUTH["x"]) < stats.t.ppf(0.975, df) * np.sqrt(total)


def study():
    """Return the coverage of each 95% interval, and the mean fraction of missing information."""
    found = []
    for seed in range(DATA_SETS):
        tables = missing_at_random(ROWS, max(TABLES), seed)
        for count in TABLES:
            options = {"method": "laplace", "draws": 250, "seed": seed, "progress": False}
            with warnings.catch_warnings(action="ignore", category=distreg.InferenceWarning):
                summary = distreg.fit("y ~ x + z", tables[:count], **options).summary().loc["mu"]
            covered = pd.Series(TRUTH).between(summary["lower"], summary["upper"])
            found.append({"tables": count, **covered})
            if count > 1:
                found[-1]["x by Rubin's rules"] = float(rubin_covers(tables[:count]))
                found[-1]["fmi of x"] = summary.loc["x", "fmi"]
    return pd.DataFrame(found).groupby("tables").mean()


if __name__ == "__main__":
    print(study().round(3))
