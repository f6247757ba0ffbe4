"""Tabulate Laplace's error against mcmc on real data, beside whether its check warned.

    python -m benchmarks.calibration.reference FOLDER [CASE ...]

FOLDER holds cases/*.json, each with a name, a formula, a family and the name of a file in data/.
"mixture:gaussian:2" stands for distreg.mixture("gaussian", 2), and "hmm:" likewise, with the
case's options as further arguments.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd

import distreg

from .measures import Error, moments, quiet_fit
from .report import publish_errors
from .store import HERE, remembered


def compare(case: dict[str, Any], data: pd.DataFrame, seeds: int) -> tuple[list[Error], bool]:
    """Return the error of a Laplace fit for each seed, and whether mcmc itself warned."""
    family = case["family"]
    if ":" in family:
        kind, base, count = family.split(":")
        family = getattr(distreg, kind)(base, int(count), **case.get("options", {}))
    model = distreg.Model(case["formula"], data, family)
    fit = quiet_fit(model, "mcmc", 0, chains=8)
    exact = moments(fit)
    errors = [Error.of(quiet_fit(model, "laplace", seed + 1), exact) for seed in range(seeds)]
    return errors, bool(fit.draws.problems)


def main() -> int:
    """Print a Markdown table, and fail if the check was wrong in any fit."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help="default: all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=HERE / "cache")
    parser.add_argument("--docs", action="store_true", help="update the manual's table")
    args = parser.parse_args()
    paths = {path.stem: path for path in sorted((args.folder / "cases").glob("*.json"))}
    if not paths:
        parser.error(f"{args.folder / 'cases'} holds no case")
    if unknown := sorted({*args.cases} - {*paths}):
        parser.error(f"no such case: {', '.join(unknown)}")

    run = remembered(compare, args.cache)

    def measure(name: str) -> tuple[list[Error], bool]:
        case = json.loads(paths[name].read_text(encoding="utf-8"))
        return run(case, pd.read_csv(args.folder / "data" / case["data"]), args.seeds)

    return publish_errors("reference", args.cases or paths, measure, args.docs)


if __name__ == "__main__":
    sys.exit(main())
