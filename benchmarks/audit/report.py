"""The audit's tables, and its verdict."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

LEAST_COVERAGE, MOST_WARNINGS = 0.9, 0.02
LEVEL = 0.05
"""Of the one-sided test that coverage is under `LEAST_COVERAGE`, for each row of a table."""


def undercovers(shares: pd.Series) -> bool:
    """Say whether data sets' shares of covered truths are significantly under the least allowed."""
    shares = shares.dropna()
    if len(shares) < 2 or shares.mean() >= LEAST_COVERAGE:
        return False
    return not stats.ttest_1samp(shares, LEAST_COVERAGE, alternative="less").pvalue > LEVEL


def _coverage(shares: pd.Series) -> str:
    if shares.isna().all():
        return ""
    return f"**{shares.mean():.0%}**" if undercovers(shares) else f"{shares.mean():.0%}"


def _row(fits: pd.DataFrame) -> dict[str, Any]:
    distances = fits["distance"].dropna()
    return {
        "Fits": len(fits),
        "Effects": _coverage(fits["effects"]),
        "Others": _coverage(fits["others"]),
        "Gross misses": int(fits["gross"].sum()),
        "Largest distance": f"{distances.max():.2f} of {len(distances)}" if len(distances) else "",
        "Warned": int(fits["warned"].sum()),
    }


def rows_by(fits: pd.DataFrame, columns: Iterable[str]) -> list[dict[str, Any]]:
    """Return a table's row for each combination of some columns."""
    columns = list(columns)
    return [
        dict(zip(map(str.capitalize, columns), key, strict=True)) | _row(some)
        for key, some in fits.groupby(columns, sort=False)
    ]


def overall(fits: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the table of all fits together."""
    distances = fits["distance"].dropna()
    figures = {
        "Data sets": f"{len(fits):,}",
        "Coverage of effects": f"{fits['effects'].mean():.1%}",
        "Coverage of the others": f"{fits['others'].mean():.1%}",
        "Gross misses": int(fits["gross"].sum()),
        "Compared with a flat prior": len(distances),
        "Median distance from it": f"{distances.median():.2f} sd",
        "Further than half an sd": int((distances > 0.5).sum()),
        "A default prior was widened": f"{np.mean(fits['widened'].eq(True)):.1%}",
        "`InferenceWarning`, or an error": f"{fits['warned'].mean():.1%}",
        "`DataWarning` about a smooth": f"{np.mean(fits['basis'].eq(True)):.1%}",
    }
    return [{"All fits": name, "Result": value} for name, value in figures.items()]


def failures(fits: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """Name each combination of some columns whose intervals cover too little."""
    return [
        f"{', '.join(key)}: {kind} are covered {some[kind].mean():.0%} of the time"
        for key, some in fits.groupby(list(columns))
        for kind in ("effects", "others")
        if undercovers(some[kind])
    ]
