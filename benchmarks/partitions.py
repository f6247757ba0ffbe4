"""Fit Parquet files on a local Dask cluster, beside the same rows as one pandas frame.

uv run python benchmarks/partitions.py [--rows N] [--partitions N]
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
from cases import LARGE, simulate
from distributed import Client, LocalCluster

import distreg

CASE = LARGE["million"]


def write(path: Path, rows: int, part: int, parts: int) -> None:
    """Write one partition. The files are sorted by a covariate, so each sees little of it."""
    simulate("poisson", rows, seed=part, span=(part / parts, (part + 1) / parts)).to_parquet(path)


def peak() -> float:
    """Return this process's peak memory, in GB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def timed_fit(data: object) -> tuple[distreg.Fit, float]:
    """Return the fit, and its seconds on the clock."""
    start = time.perf_counter()
    fit = distreg.fit(CASE.formula, data, CASE.family, method="laplace", seed=1, progress=False)
    return fit, time.perf_counter() - start


def main() -> None:
    """Print a table in Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e7, help="default: %(default)g")
    parser.add_argument("--partitions", type=int, default=20, help="default: %(default)s")
    arguments = parser.parse_args()
    parts, local = arguments.partitions, {"host": "127.0.0.1", "dashboard_address": None}
    with tempfile.TemporaryDirectory() as folder:
        for part in range(parts):
            write(Path(folder, f"{part:04}.parquet"), int(arguments.rows / parts), part, parts)
        data = dd.read_parquet(folder)
        with LocalCluster(2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
            split, seconds = timed_fit(data)
            worker = max(client.run(peak).values())
        print("| Data | Time | This process | Each worker |\n| --- | --- | --- | --- |")
        print(f"| Dask | {seconds:.0f} s | {peak():.2f} GB | {worker:.2f} GB |")
        whole, seconds = timed_fit(data.compute())
        print(f"| pandas | {seconds:.0f} s | {peak():.2f} GB | |")
    ours, theirs = (fit.predict(whole.model.data[::5000]) for fit in (split, whole))
    gap = np.abs((ours["estimate"] - theirs["estimate"]) / theirs["sd"]).max()
    print(f"\nThe predictions differ by at most {gap:.1e} posterior sd.")


if __name__ == "__main__":
    main()
