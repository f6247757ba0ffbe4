"""Pieces for people who write PyMC models by hand."""

from distreg.extras.distributions import DiscreteMarkovChain, JointCategorical
from distreg.extras.laplace import fit_laplace
from distreg.extras.marginal import marginalize
from distreg.extras.recovery import recover_marginals
from distreg.extras.shrinkage import R2D2M2CP, horseshoe
from distreg.extras.splines import BSplineBasis, ZeroSumNormalBasis, penalized_spline

__all__ = [
    "R2D2M2CP",
    "BSplineBasis",
    "DiscreteMarkovChain",
    "JointCategorical",
    "ZeroSumNormalBasis",
    "fit_laplace",
    "horseshoe",
    "marginalize",
    "penalized_spline",
    "recover_marginals",
]
