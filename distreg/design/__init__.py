"""Specs and a DataFrame to fitted terms and matrices."""

from distreg.data.columns import ColumnInfo
from distreg.data.frames import as_frame
from distreg.design.build import build_design
from distreg.design.design import Design, Predictor, Rows, block_points
from distreg.design.response import ResponseTerm
from distreg.terms.contract import Block, Term
from distreg.terms.group.term import GroupTerm
from distreg.terms.linear.term import LinearTerm
from distreg.terms.shrinkage.term import ShrinkageTerm
from distreg.terms.smooth.term import SmoothBlock, SmoothTerm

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
