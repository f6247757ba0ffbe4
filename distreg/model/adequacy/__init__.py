"""Whether each smooth's basis is large enough, and whether its residuals are independent."""

from distreg.model.adequacy.verdicts import (
    Verdict,
    complaints,
    examine,
    recorded,
    show_k,
    with_verdicts,
)

__all__ = ["Verdict", "complaints", "examine", "recorded", "show_k", "with_verdicts"]
