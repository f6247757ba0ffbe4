"""Prior records, and the prior of each kind of term."""

from distreg.priors.prior import Prior

__all__ = ["Prior"]
