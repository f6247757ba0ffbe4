"""Text to frozen specs. This layer sees the names of the columns, never the data."""

from distreg.formula.parts import read_formula
from distreg.formula.specs import Formula, LinearSpec, Node, PredictorSpec, Product, ResponseSpec
from distreg.formula.tokens import pointing_into

__all__ = [
    "Formula",
    "LinearSpec",
    "Node",
    "PredictorSpec",
    "Product",
    "ResponseSpec",
    "pointing_into",
    "read_formula",
]
