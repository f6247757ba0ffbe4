"""Time distreg beside its peers, on the same data and one thread each, and print the tables.

    uv run python benchmarks/peers.py [--peers mgcv,lme4] [--cases mcycle,rent] [--data DIR]

The first run installs the peers under benchmarks/.peers, which needs micromamba. brms takes
minutes a model, so run the whole in the background or leave it out of --peers.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES, LARGE, STRUCTURED

HERE = Path(__file__).parent
PEERS = ("mgcv", "gamlss", "lme4", "glmmTMB", "depmixS4", "brms", "bambi")
SAMPLERS = ("brms", "bambi")
CONDA = ["r-base", "r-jsonlite", "r-cmdstanr", "cmdstan", *(f"r-{p.lower()}" for p in PEERS[:-1])]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
FROM_R = {
    "mcycle": "MASS::mcycle",
    "rent": "transform(gamlss.data::rent, loc = paste0('loc', loc))",
    "sleepstudy": "transform(lme4::sleepstudy, Subject = paste0('s', Subject))",
    "theoph": "transform(as.data.frame(Theoph), Subject = paste0('s', Subject))",
    "salamanders": "glmmTMB::Salamanders",
    "dbbmi": "transform(gamlss.data::dbbmi[c(TRUE, FALSE, FALSE), ], age_cbrt = age^(1 / 3))",
}


def run(*command: object, **environment: str) -> dict[str, float]:
    """Return the JSON on a command's last line, and the CPU seconds of its whole process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    env = os.environ | ONE_THREAD | environment
    done = subprocess.run([*map(str, command)], env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    whole = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads(done.stdout.splitlines()[-1]) | {"process": whole}


class Bench:
    """The installed peers, and the data."""

    def __init__(self, home: Path, data: Path | None, scratch: Path, peers: list[str]) -> None:
        self.data, self.scratch = data, scratch
        self.r = ["micromamba", "run", "-p", home / "r", "Rscript"]
        self.python = home / "bambi" / "bin" / "python"
        if not (home / "r").exists():
            create = ["micromamba", "create", "-y", "-p", home / "r", "-c", "conda-forge"]
            subprocess.run([*create, *CONDA], check=True, stdout=sys.stderr)
        if "bambi" in peers and not self.python.exists():
            subprocess.run(["uv", "venv", "--no-config", home / "bambi"], check=True)
            install = [
                "uv",
                "pip",
                "install",
                "--no-config",
                "--compile-bytecode",
                "-p",
                self.python,
            ]
            subprocess.run([*install, "bambi", "nutpie", "numba>=0.62"], check=True)

    def csv(self, name: str) -> Path:
        """Return the file of a case's data."""
        source, path = CASES[name].data, self.scratch / f"{name}.csv"
        if callable(source):
            source().to_csv(path, index=False)
        elif self.data:
            return self.data / f"{source}.csv"
        else:
            write = f"write.csv({FROM_R[source]}, {json.dumps(str(path))}, row.names = FALSE)"
            subprocess.run([*self.r, "-e", write], check=True)
        return path

    def measure(self, name: str, peers: list[str]) -> dict[str, dict[str, float]]:
        """Run distreg and the chosen peers on one case."""
        case, path, repeats = CASES[name], self.csv(name), 3 if name in LARGE else 5
        # These take minutes, on one side or the other.
        once = name in ("map_1000", "map_10000", "curves_100", "curves_2000", "com_groups")
        structures = [self.scratch / f"{key}.csv" for key in case.structures]
        for file, make in zip(structures, case.structures.values(), strict=True):
            make().to_csv(file)
        ours, results = [sys.executable, HERE / "fit_distreg.py", name], {}
        if name != "horseshoe":
            results["laplace"] = run(*ours, "laplace", path, 1 if once else repeats)
        if name not in LARGE:
            results["mcmc"] = run(*ours, "mcmc", path, 1 if once else 3)
        for peer, call in case.peers.items():
            if peer == "bambi" and peer in peers:
                # Twice, so that its compiled code is on disk, as ours is.
                for _ in range(2):
                    results[peer] = run(self.python, HERE / "fit_bambi.py", call, path)
                empty = tempfile.mkdtemp(dir=self.scratch)
                results["cold"] = run(*ours, "auto", path, 0, NUMBA_CACHE_DIR=empty)
                results["warm"] = run(*ours, "auto", path, 0, NUMBA_CACHE_DIR=empty)
            elif peer in peers:
                results[peer] = run(
                    *self.r, HERE / "peer.R", peer, call, path, 1 if once else repeats, *structures
                )
        print(name, json.dumps(results), file=sys.stderr, flush=True)
        return results


def table(header: str, rows: list[list[str]]) -> None:
    """Print a table in Markdown."""
    if rows:
        lines = [header.split(" | "), ["---"] * len(rows[0]), *rows]
        print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n")


def _structured(name: str, found: dict[str, dict[str, float]]) -> list[str]:
    """Return a row that compares with brms by effective draws, and with mgcv by time."""
    mcmc, laplace, cells = found["mcmc"], found["laplace"], ["", ""]
    if brms := found.get("brms"):
        ratio = mcmc["ess"] / mcmc["seconds"] / (brms["ess"] / brms["seconds"])
        cells = [
            f"brms {brms['seconds']:.0f} s, ESS {brms['ess']:,.0f}",
            f"{ratio:,.0f} times its rate",
        ]
    elif mgcv := found.get("mgcv"):
        shares = (f"{x['seconds'] / mgcv['seconds']:.2g}" for x in (mcmc, laplace))
        cells = [f"mgcv {mgcv['seconds']:.0f} s", f"{' and '.join(shares)} of its time"]
    warns = [", warns" * bool(x["warned"]) for x in (mcmc, laplace)]
    own = (
        f"{mcmc['seconds']:.1f} s, ESS {mcmc['ess']:,.0f}{warns[0]}",
        f"{laplace['seconds']:.2g} s{warns[1]}",
    )
    return [name, *own, f"{max(mcmc['megabytes'], laplace['megabytes']):,.0f} MB", *cells]


def report(results: dict[str, dict[str, dict[str, float]]]) -> None:
    """Print the ratios."""

    def rate(x: dict[str, float]) -> float:
        return x["ess"] / x["seconds"]

    def shown(x: dict[str, float] | None) -> str:
        return f"{x['seconds']:.1f} s, ESS {x['ess']:,.0f}" if x else ""

    exact, approximate, starts, smooths, times = [], [], [], [], []
    for name, found in results.items():
        if name in STRUCTURED:
            continue
        if "mcmc" in found:
            rivals = [found[p] for p in SAMPLERS[: 2 - CASES[name].smooth] if p in found]
            ratio = rate(found["mcmc"]) / max(map(rate, rivals)) if rivals else None
            smooths += [ratio] * bool(ratio and CASES[name].smooth)
            bambi = None if CASES[name].smooth else found.get("bambi")
            cells = map(shown, (found["mcmc"], found.get("brms"), bambi))
            exact.append([name, *cells, f"{ratio:,.0f}" if ratio else ""])
        if ours := found.get("laplace"):
            peer = next((p for p in found if p in PEERS and p not in SAMPLERS), None)
            cells = ["", ""]
            if peer:
                ratio = ours["seconds"] / found[peer]["seconds"]
                times += [ratio] * (name not in (*LARGE, "hmm"))
                cells = [f"{peer} {found[peer]['seconds']:.3g} s", f"{ratio:.2f}"]
            warned = ", warns" * bool(ours["warned"])
            own = [f"{ours['seconds']:.3g} s{warned}", f"{ours['megabytes']:,.0f} MB"]
            approximate.append([name, *own, *cells])
        if "bambi" in found:
            warm, cold, theirs = (found[key]["process"] for key in ("warm", "cold", "bambi"))
            starts.append(
                [name, *(f"{x:.1f} s" for x in (warm, cold, theirs)), f"{warm / theirs:.2f}"]
            )
    table("Model | mcmc | brms | Bambi | Times the effective draws a second", exact)
    table("Model | laplace | Peak memory | Peer | Time over the peer's", approximate)
    table("Model | Cache warm | Cache cold | Bambi | Time over Bambi's", starts)
    structured = [_structured(name, found) for name, found in results.items() if name in STRUCTURED]
    table("Model | mcmc | laplace | Peak memory | Peer | Ratio", structured)
    for label, ratios in (("mcmc over brms, smooths", smooths), ("laplace, small models", times)):
        if ratios:
            print(f"Geometric mean of {label}: {np.exp(np.log(ratios).mean()):.3g}")


def main() -> None:
    """Run the chosen cases."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument("--cases", default=",".join(CASES), help="default: %(default)s")
    parser.add_argument("--data", type=Path, help="a folder of CSV files; default: R's packages")
    parser.add_argument("--home", type=Path, default=HERE / ".peers", help="where the peers go")
    arguments = parser.parse_args()
    peers, names = [*filter(None, arguments.peers.split(","))], arguments.cases.split(",")
    if unknown := {*peers} - {*PEERS} | {*names} - {*CASES}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.home.absolute(), arguments.data, Path(scratch), peers)
        report({name: bench.measure(name, peers) for name in names})


if __name__ == "__main__":
    main()
