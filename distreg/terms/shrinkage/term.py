"""Linear columns under a joint shrinkage prior."""

from dataclasses import dataclass
from typing import Any

from distreg.covariates.learner import Learner, naming
from distreg.data.table import Table
from distreg.formula import Product, ShrinkageSpec, limits
from distreg.terms.contract import Block, Term
from distreg.terms.linear.term import LinearTerm, fit_linear


@dataclass(frozen=True, eq=False)
class ShrinkageTerm(Term):
    """Linear columns in the data's units, which may be collinear or outnumber the rows.

    Attributes
    ----------
    name : str
        Its kind, numbered if the predictor has several of that kind.
    kind : {"horseshoe", "r2d2", "spike_slab"}
    options : dict
        The options as typed.
    linear : LinearTerm
        The columns, with no intercept.
    """

    name: str
    kind: str
    options: dict[str, Any]
    linear: LinearTerm

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.linear.columns

    @property
    def labels(self) -> tuple[str, ...]:
        """One name for each column."""
        return self.linear.labels

    def block(self, table: Table) -> Block:
        """Return its columns for the rows of a table."""
        return self.linear.block(table)


def fit_shrinkage(
    spec: ShrinkageSpec, name: str, learner: Learner, beside: tuple[Product, ...]
) -> ShrinkageTerm:
    """Fit a shrinkage term that stands `beside` some linear terms."""
    with naming(spec.source, f"{spec.kind}()"):
        linear = fit_linear(
            spec.linear,
            learner,
            most=limits.SHRINKAGE_COLUMNS,
            implied_intercept=True,
            beside=beside,
        )
    options = {key: list(x) if isinstance(x, tuple) else x for key, x in spec.options}
    return ShrinkageTerm(name, spec.kind, options, linear)
