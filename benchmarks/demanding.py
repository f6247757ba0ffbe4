"""Time default fits of demanding models beside the peers' point estimates, on one thread each.

    uv run python benchmarks/demanding.py [--rscript PATH] [--cases smooths,columns] [--cores]

Times are CPU seconds, and each fit is the first in its process. With --cores they are by the clock,
which needs a quiet machine. Rscript needs mgcv, gamlss, lme4, glmmTMB and jsonlite;
benchmarks/peers.py installs one under benchmarks/.peers/r/bin.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from peers import HERE, run, table

import distreg

CENTILES = 0.03, 0.5, 0.97
_AGE = "s(age_cbrt, k=23, bs='ps')"
_CROSSED = "y ~ a * b + (a * b | subject) + (a * b | item)"
_THREE_SMOOTHS = "y ~ s(x) + s(z) + s(w)"
_GROWTH = "transform(gamlss.data::dbbmi, age_cbrt = age^(1 / 3))"


def _smooths() -> pd.DataFrame:
    """Return 25 predictors: five each of a wave, a parabola, a line, a bump and no effect."""
    rng = np.random.default_rng(0)
    x = rng.random((2000, 25))
    wave, parabola, line, bump = (x[:, j::5] for j in range(4))
    effects = np.sin(2 * np.pi * wave) + 4 * (parabola - 0.5) ** 2 + line
    effects += np.exp(-50 * (bump - 0.5) ** 2)
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(effects.sum(axis=1)))


def _columns() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 1500))
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(x @ rng.normal(0, 0.05, 1500)))


def _crossed() -> pd.DataFrame:
    """Return 48 subjects who each meet 32 items, in a two by two design."""
    rng, (subject, item) = np.random.default_rng(0), np.indices((48, 32)).reshape(2, -1)
    a, b = (subject + item) % 2 - 0.5, (subject // 2 + item // 2) % 2 - 0.5
    effects = [0, 0.3, 0.2, 0.1] + rng.normal(0, [0.6, 0.3, 0.2, 0.2], (48, 4))[subject]
    effects += rng.normal(0, [0.4, 0.2, 0.2, 0.1], (32, 4))[item]
    y = rng.normal(np.vecdot(np.column_stack([np.ones(len(a)), a, b, a * b]), effects))
    return pd.DataFrame({"y": y, "a": a, "b": b, "subject": subject, "item": item})


def _small_groups() -> pd.DataFrame:
    rng, g = np.random.default_rng(0), np.repeat(np.arange(4000), 4)
    x = rng.normal(size=len(g))
    y = rng.logistic(-2.4 + 0.5 * x + rng.normal(size=4000)[g]) > 0
    return pd.DataFrame({"y": 1 * y, "x": x, "g": g})


def _sparse(columns: int) -> pd.DataFrame:
    """Return 100 rows, in which five of the columns matter."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, columns))
    y = x[:, :5] @ [1, -1, 1.5, -2, 1] + rng.normal(size=100)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def _counts() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z, w = rng.random((3, 200_000))
    return pd.DataFrame(
        {"x": x, "z": z, "w": w, "y": rng.poisson(np.exp(np.sin(6 * x) + z**2 - w))}
    )


def _rare_level() -> pd.DataFrame:
    """Return the audit's data set whose Tweedie power is free to go almost to 2."""
    sys.path.append(str(HERE.absolute().parent))
    from benchmarks.audit.cases import simulate

    return simulate("zero_inflated_tweedie", "rare level", 0, 1).data


class Case(NamedTuple):
    """A model, its data or the R expression for them, and a peer's package and call."""

    formula: str
    family: str
    data: str | Callable[[], pd.DataFrame]
    peer: tuple[str, str] | None = None


_BCT = Case(
    f"bmi ~ {_AGE}, sigma ~ {_AGE}, nu ~ {_AGE}, tau ~ {_AGE}",
    "bct",
    _GROWTH,
    (
        "gamlss",
        "gamlss(bmi ~ pb(age_cbrt), ~ pb(age_cbrt), ~ pb(age_cbrt), ~ pb(age_cbrt), "
        "family = BCTo, data = d, n.cyc = 200, trace = FALSE)",
    ),
)
CASES = {
    "smooths": Case(
        "y ~ " + " + ".join(f"s(x{j})" for j in range(25)),
        "gaussian",
        _smooths,
        ("mgcv", "gam(reformulate(sprintf('s(x%d)', 0:24), 'y'), data = d, method = 'REML')"),
    ),
    "columns": Case("y ~ .", "gaussian", _columns, ("stats", "summary(lm(y ~ ., d))")),
    "crossed": Case(_CROSSED, "gaussian", _crossed, ("lme4", f"lmer({_CROSSED}, d)")),
    "small_groups": Case(
        "y ~ x + (1 | g)",
        "bernoulli",
        _small_groups,
        ("glmmTMB", "glmmTMB(y ~ x + (1 | g), d, binomial)"),
    ),
    "horseshoe": Case("y ~ horseshoe(.)", "gaussian", lambda: _sparse(200)),
    "wide": Case("y ~ horseshoe(.)", "gaussian", lambda: _sparse(2000)),
    "predict": Case(
        _THREE_SMOOTHS,
        "poisson",
        _counts,
        # The peer's first call, which is not timed, makes the fit.
        (
            "mgcv",
            f"{{if (!exists('m')) m <<- gam({_THREE_SMOOTHS}, poisson, d[1:20000, ]); "
            "predict(m, d, type = 'response', se.fit = TRUE)}",
        ),
    ),
    "bct": _BCT,
    "centiles": _BCT._replace(peer=None),
    "tweedie": Case("y ~ x", "zero_inflated_tweedie", _rare_level),
}


def by_the_clock(name: str, path: str, cores: str) -> dict[str, Any]:
    """Time two fits of a case on so many cores: the first must start the workers."""
    case, data, seconds = CASES[name], pd.read_csv(path), []
    for _ in range(2):
        start = time.perf_counter()
        fit = distreg.fit(case.formula, data, case.family, cores=int(cores), seed=1, progress=False)
        seconds.append(time.perf_counter() - start)
    digest = zlib.crc32(b"".join(x.tobytes() for x in fit.draws.values.values()))
    return {"seconds": seconds, "digest": digest}


def measure(name: str, path: str) -> dict[str, Any]:
    """Time a case in this process. That of the centiles is held against its own Laplace fit."""
    case, data, start = CASES[name], pd.read_csv(path), time.process_time()
    method = "laplace" if name == "centiles" else "auto"
    fit = distreg.fit(
        case.formula, data, case.family, method=method, cores=1, seed=1, progress=False
    )
    seconds = time.process_time() - start
    if name == "predict":
        fit.predict()
        return {"seconds": time.process_time() - start - seconds, "note": ""}
    if name != "centiles":
        ess = fit.summary()["ess"].min()
        return {
            "seconds": seconds,
            "note": f", ESS {ess:,.0f}" + ", warns" * bool(fit.draws.problems),
        }
    fit.predict()
    fit.quantile(q=CENTILES)
    return {"seconds": time.process_time() - start - seconds, "note": "", "fit": seconds}


def write_data(case: Case, rscript: str, path: Path) -> None:
    """Put a case's rows in a file."""
    if callable(case.data):
        case.data().to_csv(path, index=False)
    else:
        write = f"write.csv({case.data}, {json.dumps(str(path))}, row.names = FALSE)"
        subprocess.run([rscript, "-e", write], check=True)


def compare_cores(name: str, rscript: str, path: Path) -> list[str]:
    """Return a case's row of the table of cores."""
    write_data(CASES[name], rscript, path)
    one, two = (run(sys.executable, __file__, "--clock", name, path, cores) for cores in (1, 2))
    gains = (f"{a / b:.2f}" for a, b in zip(one["seconds"], two["seconds"], strict=True))
    same = "yes" if one["digest"] == two["digest"] else "no"
    return [name, f"{one['seconds'][1]:.1f} s", *gains, same]


def compare(name: str, rscript: str, path: Path) -> list[str]:
    """Return a case's row of the table."""
    case, cells = CASES[name], ["", ""]
    write_data(case, rscript, path)
    ours = run(sys.executable, __file__, "--measure", name, path)
    label, theirs = "laplace", ours.get("fit")
    if case.peer:
        label, repeats = case.peer[0], 2 if name == "predict" else 1
        theirs = run(rscript, HERE / "peer.R", *case.peer, path, repeats)["seconds"]
    if theirs:
        cells = [f"{label} {theirs:.1f} s", f"{ours['seconds'] / theirs:.1f}"]
    return [name, f"{ours['seconds']:.1f} s{ours['note']}", *cells]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--cases", default=",".join(CASES), help="default: %(default)s")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--cores", action="store_true", help="compare two cores with one instead")
    parser.add_argument("--clock", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure or options.clock:
        found = measure(*options.measure) if options.measure else by_the_clock(*options.clock)
        print(json.dumps(found))
        return
    if unknown := {*options.cases.split(",")} - {*CASES}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        row = compare_cores if options.cores else compare
        rows = [row(name, options.rscript, path) for name in options.cases.split(",")]
    if options.cores:
        table("Case | One core | Gain in a first fit | In a later one | Same draws", rows)
    else:
        table("Case | distreg | Against | Ratio of times", rows)


if __name__ == "__main__":
    main()
