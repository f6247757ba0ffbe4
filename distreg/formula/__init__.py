"""Text to frozen specs. This layer sees the names of the columns, never the data."""

from distreg.formula.parts import parse
from distreg.formula.specs import (
    Formula,
    GroupSpec,
    LinearSpec,
    Node,
    PredictorSpec,
    Product,
    ResponseSpec,
    ShrinkageSpec,
    SmoothSpec,
)
from distreg.formula.tokens import pointing_into

__all__ = [
    "Formula",
    "GroupSpec",
    "LinearSpec",
    "Node",
    "PredictorSpec",
    "Product",
    "ResponseSpec",
    "ShrinkageSpec",
    "SmoothSpec",
    "parse",
    "pointing_into",
]
