"""Time each family's kernel: the log density and its whole gradient, for 4 chains of 2,000 rows.

Usage: python benchmarks/kernels.py [FAMILY ...]
"""

import json
import sys
import time
import timeit
from pathlib import Path

import numpy as np

from distreg.families import UNIVARIATE, Family, Response, family

CHAINS, ROWS = 4, 2000
TYPICAL = json.loads((Path(__file__).parents[1] / "tests/families/typical.json").read_text())


def seconds(chosen: Family, values: dict, rows: int, varying: int) -> float:
    """Return the CPU time of one call in which the first `varying` parameters differ by row."""
    rng = np.random.default_rng(0)
    trials = np.full(rows, float(values["trials"])) if chosen.needs_trials else None
    kernel = chosen.kernel(Response(chosen.random(rng, rows, **values), trials=trials))
    eta = [
        chosen.link(name).apply(values[name])
        + 0.02 * rng.standard_normal((CHAINS, rows if k < varying else 1))
        for k, name in enumerate(chosen.parameters)
    ]
    wrt = tuple(range(len(eta)))
    timer = timeit.Timer(lambda: kernel.gradient(eta, wrt), timer=time.process_time)
    return min(timer.repeat(15, 3)) / 3


def main() -> None:
    """Print a Markdown table."""
    print("| Family | ns a row, first parameter varies | ns a row, all vary | µs a call, 10 rows |")
    print("|---|--:|--:|--:|")
    for name in sys.argv[1:] or UNIVARIATE:
        values = dict(TYPICAL[name])
        chosen = family(name).bind(values.pop("levels", None))
        first, every = (
            seconds(chosen, values, ROWS, varying) * 1e9 / (CHAINS * ROWS)
            for varying in (1, len(chosen.parameters))
        )
        print(
            f"| {name} | {first:.0f} | {every:.0f} | {seconds(chosen, values, 10, 1) * 1e6:.0f} |"
        )


if __name__ == "__main__":
    main()
