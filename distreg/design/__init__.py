"""A whole formula, fitted to the training rows: the response, and the terms of each parameter."""

from distreg.design.build import build_design
from distreg.design.decision import DecidedResponse
from distreg.design.design import Design, Predictor
from distreg.design.response import ResponseTerm
from distreg.design.wiring import Wiring
from distreg.terms.residual.term import RESIDUAL

__all__ = [
    "RESIDUAL",
    "DecidedResponse",
    "Design",
    "Predictor",
    "ResponseTerm",
    "Wiring",
    "build_design",
]
