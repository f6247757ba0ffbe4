"""Pieces for people who write PyMC models by hand."""

from distreg.extras.distributions import DiscreteMarkovChain, JointCategorical
from distreg.extras.laplace import fit_laplace
from distreg.extras.marginal import marginalize
from distreg.extras.recovery import recover_marginals

__all__ = [
    "DiscreteMarkovChain",
    "JointCategorical",
    "fit_laplace",
    "marginalize",
    "recover_marginals",
]
