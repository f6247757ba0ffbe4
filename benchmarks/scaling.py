"""Time a fit, its predictions and its quantiles as the rows grow tenfold.

uv run python benchmarks/scaling.py [--most ROWS] [--draws N]
"""

import argparse
import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from cases import LARGE, simulate

import distreg


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return a function's result and its CPU seconds."""
    start = time.process_time()
    return function(), time.process_time() - start


def main() -> None:
    """Print a table in Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=float, default=1e7, help="rows; default: %(default)g")
    parser.add_argument("--draws", type=int, default=4000, help="in all; default: %(default)s")
    arguments = parser.parse_args()
    options = {"method": "laplace", "draws": arguments.draws, "chains": 1, "progress": False}
    model = partial(distreg.fit, LARGE["location_scale"].formula, seed=1, **options)
    model(simulate("location_scale", 1000))
    print("| Rows | fit | predict | quantile | Peak memory |\n| --- | --- | --- | --- | --- |")
    rows = 10_000
    while rows <= arguments.most:
        data = simulate("location_scale", rows)
        fit, fitting = timed(partial(model, data))
        seconds = fitting, timed(fit.predict)[1], timed(partial(fit.quantile, q=0.9))[1]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"| {rows:,} |", *(f"{x:.3g} s |" for x in seconds), f"{peak:.2f} GB |", flush=True)
        rows *= 10


if __name__ == "__main__":
    main()
