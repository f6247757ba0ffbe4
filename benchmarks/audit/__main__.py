"""Fit data sets of known truth by default, in every family and with every shape of predictor.

    python -m benchmarks.audit [FAMILY ...] [--structured]

Prints Markdown tables. Fails if a family or a shape is significantly under 90% coverage, or a pair
of them that had a gross miss is when it is run again, or if more than 2% of the fits warn.
"""

import argparse
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path

import joblib
import pandas as pd
from tqdm import tqdm

from ..calibration.report import publish
from ..calibration.store import remembered
from . import report, structured
from .cases import PREDICTORS, TYPICAL
from .study import audit

HERE = Path(__file__).parent
# The fit under flat priors costs nearly as much again, so only the first replicates have it.
COMPARED = 2


def arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("families", nargs="*", choices=TYPICAL, help="default: all")
    parser.add_argument("--replicates", type=int, default=4, help="of each family and shape")
    parser.add_argument("--again", type=int, default=50, help="of a pair with a gross miss")
    parser.add_argument("--structured", action="store_true", help="audit the structured effects")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--cache", type=Path, default=HERE / "cache")
    parser.add_argument("--docs", action="store_true", help="update the manual's tables")
    return parser.parse_args()


def main() -> int:
    """Run what is not on disk yet, and report."""
    args = arguments()
    run = joblib.delayed(
        remembered(
            audit, args.cache, [HERE / f"{name}.py" for name in ("cases", "structured", "study")]
        )
    )

    def study(pairs: Iterable[tuple[str, str]], indices: range) -> pd.DataFrame:
        cases = itertools.product(indices, pairs)
        tasks = [run(*pair, index, args.seed, index < COMPARED) for index, pair in cases]
        results = joblib.Parallel(args.jobs, return_as="generator", batch_size=1)(tasks)
        return pd.DataFrame(tqdm(results, total=len(tasks), mininterval=30))

    title, families, kinds = "audit", TYPICAL, PREDICTORS
    if args.structured:
        title, families, kinds = "structured audit", structured.FAMILIES, structured.STRUCTURES
    fits = study(itertools.product(args.families or families, kinds), range(args.replicates))
    fits.to_csv(args.cache / "fits.csv", index=False)
    if args.structured:
        rows = report.rows_by(pd.concat([fits, fits.assign(model="all")]), ["model"])
        for row in rows:
            del row["Largest distance"]
        publish(title, rows, args.docs)
    else:
        publish(title, report.overall(fits), args.docs)
        for column in ("predictor", "family"):
            publish(f"audit by {column}", report.rows_by(fits, [column]), args.docs)
    failures = report.failures(fits, ["family"]) + report.failures(fits, ["predictor"])
    if fits["warned"].mean() > report.MOST_WARNINGS:
        failures.append(f"{fits['warned'].mean():.1%} of the fits warned")

    pair, seconds = ["family", "predictor"], fits["seconds"].sum()
    missed = fits.loc[fits["gross"], pair].drop_duplicates().itertuples(index=False, name=None)
    again = study(missed, range(args.replicates, args.replicates + args.again))
    if len(again):
        again.to_csv(args.cache / "again.csv", index=False)
        publish(f"{title} again", report.rows_by(again, pair), args.docs and not args.structured)
        failures += report.failures(again, pair)
        seconds += again["seconds"].sum()
    print(f"{seconds / 60:.1f} CPU minutes of default fits", *failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
