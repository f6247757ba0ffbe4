"""Refuse a fit that cannot fit in memory, before any time is spent on it."""

from collections.abc import Sequence

from distreg.errors import InferenceError
from distreg.memory import BYTES, capacity, gigabytes
from distreg.model.parts import Part

# The draws are held as the engine makes them, and again in the data's units.
_COPIES_OF_DRAWS = 2
# Of the information matrix and its factor: current and proposed, and their temporaries.
_COPIES_OF_MATRICES = 4


def check_matrices(parts: Sequence[Part]) -> int:
    """Return the bytes of a fit's matrices, or raise an `InferenceError` if there is no room."""
    sparse = sum(part.prior.size for part in parts if part.levels)
    dense = sum(part.prior.size for part in parts if not part.levels)
    needed = BYTES * _COPIES_OF_MATRICES * dense * (dense + sparse)
    if needed > (most := capacity()):
        widest = max((p for p in parts if not p.levels), key=lambda p: p.prior.size)
        raise InferenceError(
            f"The matrices for {dense:,} columns and {sparse:,} group effects need "
            f"{gigabytes(needed)} of memory, and there are {gigabytes(most)}. The widest term "
            f"is {widest.term.name} in {widest.parameter}, with {widest.prior.size:,} columns. "
            "Lower k in smooths, and write a factor with many levels as (1 | g)."
        )
    return needed


def check_memory(parts: Sequence[Part], draws: int, chains: int, pooled: int = 0) -> None:
    """Raise an `InferenceError` that says what to lower, if the fit must run out of memory.

    `pooled` draws of imputed tables are held meanwhile.
    """
    matrices, most = check_matrices(parts), capacity()
    unknowns = sum(part.prior.size + part.hypers.stop - part.hypers.start for part in parts)
    per_draw = BYTES * unknowns * (_COPIES_OF_DRAWS * chains + pooled / draws)
    if (needed := matrices + per_draw * draws) > most:
        # Half, to leave room for the data and for questions to the fit.
        advised = int(float(f"{(most - matrices) / 2 / per_draw:.1g}"))
        advice = f"Lower draws to about {advised:,}" if advised else "Lower chains and draws"
        raise InferenceError(
            f"{chains:,} chains of {draws:,} draws of {unknowns:,} unknowns need "
            f"{gigabytes(needed)} of memory, and there are {gigabytes(most)}. {advice}."
        )
