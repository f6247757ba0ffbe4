"""A whole formula, fitted to the training rows: the response, and the terms of each parameter."""

from distreg.design.build import build_design
from distreg.design.composition import Composition
from distreg.design.design import Design, Predictor
from distreg.design.response import ResponseTerm

__all__ = ["Composition", "Design", "Predictor", "ResponseTerm", "build_design"]
