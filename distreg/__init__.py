"""Bayesian distributional regression from a formula."""

from importlib.metadata import version

from distreg import datasets
from distreg.api import Model, fit
from distreg.errors import (
    DataError,
    DataWarning,
    DistregError,
    FormulaError,
    InferenceError,
    InferenceWarning,
    OptionError,
)
from distreg.families import Family, family
from distreg.priors import Prior
from distreg.results import Fit

__version__ = version("distreg")
__all__ = [
    "DataError",
    "DataWarning",
    "DistregError",
    "Family",
    "Fit",
    "FormulaError",
    "InferenceError",
    "InferenceWarning",
    "Model",
    "OptionError",
    "Prior",
    "datasets",
    "family",
    "fit",
]
