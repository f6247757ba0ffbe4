"""The kinds of term, a folder for each, and the contract that they keep."""

from distreg.terms.blocks import Block
from distreg.terms.contract import GroupedTerm, SparseTerm, Term, TermSpec
from distreg.terms.registry import parse, register
from distreg.terms.rows import Rows

__all__ = ["Block", "GroupedTerm", "Rows", "SparseTerm", "Term", "TermSpec", "parse", "register"]
