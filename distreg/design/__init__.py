"""Specs and a DataFrame to fitted terms and matrices."""

from distreg.design.build import build_design
from distreg.design.columns import ColumnInfo
from distreg.design.design import Design, Predictor, Rows, block_points
from distreg.design.frames import as_frame
from distreg.design.groups import GroupTerm
from distreg.design.linear import LinearTerm
from distreg.design.response import ResponseTerm
from distreg.design.shrinkage import ShrinkageTerm
from distreg.design.smooths import SmoothBlock, SmoothTerm
from distreg.design.term import Block, Term

__all__ = [
    "Block",
    "ColumnInfo",
    "Design",
    "GroupTerm",
    "LinearTerm",
    "Predictor",
    "ResponseTerm",
    "Rows",
    "ShrinkageTerm",
    "SmoothBlock",
    "SmoothTerm",
    "Term",
    "as_frame",
    "block_points",
    "build_design",
]
