"""Keep results on disk, so that a run that was stopped goes on where it was."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import joblib

import distreg

HERE = Path(__file__).parent
# What decides a result, beside distreg. Tables and plots can change without a new run.
_SOURCES = tuple(
    HERE / name
    for name in (
        "dependent.py",
        "large.py",
        "measures.py",
        "missing.py",
        "scenarios.py",
        "study.py",
    )
)


def remembered(
    function: Callable[..., Any], folder: Path, sources: Iterable[Path] = _SOURCES
) -> Callable[..., Any]:
    """Return `function`, with its results kept for as long as no source has changed."""
    files = [*sorted(Path(distreg.__file__).parent.rglob("*.py")), *sources]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return joblib.Memory(folder / digest[:12], verbose=0).cache(function)
