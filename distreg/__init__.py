"""Bayesian distributional regression from a formula."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from distreg import datasets
from distreg.api import JointModel, Model, fit, load
from distreg.errors import (
    DataError,
    DataWarning,
    DistregError,
    FormulaError,
    InferenceError,
    InferenceWarning,
    OptionError,
)
from distreg.families import Family, family, hmm, mixture
from distreg.priors import Prior
from distreg.results import Fit
from distreg.results.comparison import CrossValidation, compare
from distreg.results.joint import JointFit
from distreg.results.plots.tables import plot_forest
from distreg.results.storage import FileFormatError

__version__ = version("distreg")
__all__ = [
    "CrossValidation",
    "DataError",
    "DataWarning",
    "DistregError",
    "Family",
    "FileFormatError",
    "Fit",
    "FormulaError",
    "InferenceError",
    "InferenceWarning",
    "JointFit",
    "JointModel",
    "Model",
    "OptionError",
    "Prior",
    "compare",
    "datasets",
    "family",
    "fit",
    "hmm",
    "load",
    "mixture",
    "plot_forest",
]


def __getattr__(name: str) -> ModuleType:
    """Import `distreg.sklearn` on first use, since only it needs scikit-learn."""
    if name == "sklearn":
        return import_module("distreg.sklearn")
    raise AttributeError(f"module 'distreg' has no attribute {name!r}")
