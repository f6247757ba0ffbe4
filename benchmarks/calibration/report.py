"""Tables and plots of the study."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from . import uniformity
from .measures import KEPT, NEGLIGIBLE, SERIOUS, Error
from .study import LOG_LIKELIHOOD, Replicate

DOCS = Path(__file__).parents[2] / "docs"
LEVEL = 0.01
"""The chance, at most, that an exact sampler fails on one model."""


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Write rows as a Markdown table."""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def publish(name: str, rows: Sequence[Mapping[str, Any]], manual: bool) -> None:
    """Print a table, and with `manual` put it between the page's two comments of that name."""
    print(f"## {name}\n\n{table(rows)}")
    if manual:
        page, mark = DOCS / "calibration.md", f"<!-- {name} -->"
        before, _, after = page.read_text(encoding="utf-8").split(mark)
        page.write_text(f"{before}{mark}\n\n{table(rows)}\n{mark}{after}", encoding="utf-8")


def verdict(error: Error) -> str:
    """Say whether Laplace's check was right; "?" if mcmc's noise could explain that it was not."""
    if error.missed(error.size):
        return "missed" + "?" * (not error.missed(error.low))
    if error.false_alarm(error.size):
        return "false alarm" + "?" * (not error.false_alarm(error.high))
    return "ok"


def _error_row(name: str, errors: Sequence[Error], doubtful: bool) -> dict[str, str]:
    """Summarise Laplace's fits of one case; it is `doubtful` if mcmc warned."""
    worst = max(errors, key=lambda error: error.size)
    return {
        "Case": name + " (mcmc warned)" * doubtful,
        "Error, by seed": ", ".join(f"{error.size:.2f}" for error in errors),
        "±": f"{worst.high - worst.size:.2f}",
        "Largest in": f"`{worst.where}`",
        "Warned": ", ".join("**yes**" if error.problems else "no" for error in errors),
        "Verdict": ", ".join(sorted({*map(verdict, errors)} - {"ok"})) or "ok",
    }


def publish_errors(
    title: str,
    names: Iterable[str],
    compare: Callable[[str], tuple[list[Error], bool]],
    manual: bool,
) -> int:
    """Compare Laplace with mcmc case by case, and `publish` it. Return 1 if the check erred."""
    rows, every = [], []
    for name in names:
        errors, doubtful = compare(name)
        rows.append(_error_row(name, errors, doubtful))
        every += errors
        print(*rows[-1].values(), sep="  ", file=sys.stderr)
    publish(title, rows, manual)
    return int(any(e.missed(e.low) or e.false_alarm(e.high) for e in every))


def ranks_of(replicates: Sequence[Replicate], method: str) -> pd.DataFrame:
    """Return a method's ranks, with a row for each replicate and a column for each quantity."""
    return pd.DataFrame([replicate.ranks[method] for replicate in replicates])


def p_values(ranks: pd.DataFrame) -> pd.Series:
    """Test each quantity, with Bonferroni's correction for their number."""
    return (ranks.apply(uniformity.p_value) * ranks.shape[1]).clip(upper=1)


def calibration_row(ranks: pd.DataFrame) -> dict[str, Any]:
    """Summarise one method on one model."""
    p = p_values(ranks)
    tail = (KEPT + 1) // 20
    covered = (ranks >= tail) & (ranks <= KEPT - tail)
    return {
        "Replicates": len(ranks),
        "Quantities": ranks.shape[1],
        "Coverage of 90%": f"{covered.mean().min():.0%} to {covered.mean().max():.0%}",
        "Worst quantity": f"`{ranks.apply(uniformity.p_value).idxmin()}`",
        "p": f"{p.min():.2f}" if p.min() >= 0.01 else "< 0.01",
        "Verdict": "passes" if p.min() >= LEVEL else "**fails**",
    }


def check_row(errors: Sequence[Error]) -> dict[str, Any]:
    """Count the misses and false alarms of Laplace's check, and those beyond mcmc's noise."""
    size, verdicts = np.array([error.size for error in errors]), [*map(verdict, errors)]

    def count(word: str, among: int) -> str:
        found = sum(v.startswith(word) for v in verdicts)
        return f"{found} of {among}" + f" ({verdicts.count(word)} sure)" * bool(found)

    return {
        "Fits": len(errors),
        "Median error": f"{np.median(size):.2f}",
        "Check warned": sum(error.objected for error in errors),
        "Largest silent error": f"{max((e.size for e in errors if not e.problems), default=0):.2f}",
        "Misses": count("missed", (size > SERIOUS).sum()),
        "False alarms": count("false alarm", (size < NEGLIGIBLE).sum()),
    }


def plot(panels: Mapping[str, pd.DataFrame], path: Path) -> None:
    """Plot each quantity's ECDF difference, with the band that all of a panel's should stay in."""
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.3 * columns + 0.3, 2.4 * rows + 0.3), layout="constrained")
    for at, (title, ranks) in enumerate(panels.items(), 1):
        axes, p = figure.add_subplot(rows, columns, at), p_values(ranks)
        band = uniformity.band(len(ranks), LEVEL / len(p))
        axes.fill_between(uniformity.GRID, *band, color="#dce8f4", linewidth=0)
        named = [name for name in p.nsmallest(3).index if p[name] < LEVEL]
        for name, column in ranks.items():
            style: dict[str, Any] = {"color": "0.6", "linewidth": 0.6, "zorder": 1}
            if name == LOG_LIKELIHOOD:
                style = {"color": "black", "label": name, "linewidth": 1.2}
            elif name in named:
                style = {"color": f"C{(3, 1, 4)[named.index(name)]}", "label": name, "linewidth": 1}
            axes.plot(uniformity.GRID, uniformity.difference(column), **style)
        axes.set_title(title, fontsize=10)
        axes.tick_params(labelsize=8)
        axes.set_xlim(0, 1)
        if named or at == 1:
            axes.set_ylim(bottom=axes.get_ylim()[0] * (1.6 if named else 1))
            axes.legend(fontsize=7, framealpha=0.7, loc="lower left" if named else "upper right")
    figure.supxlabel("Fractional rank of the truth", fontsize=9)
    figure.supylabel("ECDF minus uniform", fontsize=9)
    figure.savefig(path, dpi=100)
    with Image.open(path) as image:  # a palette makes the file a third of the size
        image.convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(path, optimize=True)
