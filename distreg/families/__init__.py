"""Response distributions, their links, and their likelihood under censoring and truncation."""

from distreg.families.base import Family
from distreg.families.compositional import Compositional
from distreg.families.concavity import has_one_mode
from distreg.families.defaults import Default, Sample
from distreg.families.distribution import Distribution
from distreg.families.latent.families import Hidden, Latent, from_state, hmm, mixture, to_state
from distreg.families.likelihood import RowKernel, Scored
from distreg.families.links import Link
from distreg.families.numerics.stable import complement, log
from distreg.families.registry import NAMES, UNIVARIATE, as_family, family, register
from distreg.families.response import COUNT, NON_NEGATIVE, POSITIVE, REAL, UNIT, Response, Support

__all__ = [
    "COUNT",
    "NAMES",
    "NON_NEGATIVE",
    "POSITIVE",
    "REAL",
    "UNIT",
    "UNIVARIATE",
    "Compositional",
    "Default",
    "Distribution",
    "Family",
    "Hidden",
    "Latent",
    "Link",
    "Response",
    "RowKernel",
    "Sample",
    "Scored",
    "Support",
    "as_family",
    "complement",
    "family",
    "from_state",
    "has_one_mode",
    "hmm",
    "log",
    "mixture",
    "register",
    "to_state",
]
