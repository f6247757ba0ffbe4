"""Simulation-based calibration of mcmc and laplace.

    python -m benchmarks.calibration [MODEL ...]

Prints Markdown tables and draws the plots in the cache folder. Fails if mcmc is not calibrated,
if a broken sampler passes, if a fit raises an error, or if Laplace lets a serious error through.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from tqdm import trange

import distreg

from . import report
from .measures import KEPT
from .store import HERE, remembered
from .study import FAULTS, MODELS, Replicate, replicate

BROKEN_ON = "slopes"


def arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", choices=MODELS, help="default: all")
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--broken", type=int, default=30, help="replicates of each broken sampler")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=HERE / "cache")
    parser.add_argument("--docs", action="store_true", help="update the manual's tables and plots")
    return parser.parse_args()


def main() -> int:
    """Run what is not on disk yet, and report."""
    args, failures = arguments(), []
    run = remembered(replicate, args.cache)

    def study(name: str, count: int, fault: str | None = None) -> list[Replicate]:
        done = []
        for index in trange(count, desc=fault or name, mininterval=5):
            try:
                done.append(result := run(name, index, args.seed, fault))
            except distreg.DistregError as error:
                failures.append(f"{fault or name} {index}: {error}")
                continue
            if result.error and (verdict := report.verdict(result.error)) != "ok":
                print(f"\n{name} {index}: {verdict}: {result.error}", file=sys.stderr)
                failures.extend([f"{name} {index}: Laplace did not warn"] * (verdict == "missed"))
        return done

    sound = {name: study(name, args.replicates) for name in args.models or MODELS}
    faults = FAULTS if args.broken and BROKEN_ON in sound else ()
    broken = {fault: study(BROKEN_ON, args.broken, fault) for fault in faults}
    errors = {name: [r.error for r in done if r.error] for name, done in sound.items()}
    errors = {name: found for name, found in errors.items() if found}
    studies = {
        "mcmc": {name: report.ranks_of(done, "mcmc") for name, done in sound.items()},
        "broken": {fault: report.ranks_of(done, "mcmc") for fault, done in broken.items()},
        "laplace": {name: report.ranks_of(sound[name], "laplace") for name in errors},
    }
    for kind, panels in studies.items():
        rows = [{"Model": name} | report.calibration_row(x) for name, x in panels.items()]
        for row in rows:
            name, passes = row["Model"], row["Verdict"] == "passes"
            if kind == "mcmc":
                row[f"ESS under {KEPT}"] = f"{np.mean([r.ess < KEPT for r in sound[name]]):.0%}"
            if kind != "laplace" and passes == (kind == "broken"):
                failures.append(f"{name}: the {kind} sampler {row['Verdict']}")
        if rows:
            report.publish(kind, rows, args.docs)
            images = report.DOCS / "images" if args.docs else args.cache
            report.plot(panels, images / f"calibration_{kind}.png")
    if errors:
        errors["all"] = [error for found in errors.values() for error in found]
        rows = [{"Model": name} | report.check_row(found) for name, found in errors.items()]
        report.publish("check", rows, args.docs)
    seconds = sum(r.seconds for done in (sound | broken).values() for r in done)
    print(f"{seconds / 60:.1f} CPU minutes", *failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
