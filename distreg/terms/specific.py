"""``cs(x)``: linear terms that have a coefficient at each threshold of an ordinal response.

They are no term of ``mu``. They become a part of their own, ``cs ~ x``, which an ordinal family
gives to one parameter for each threshold.
"""

# TermSpec documents the methods.
# ruff: noqa: D102

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from distreg.covariates.learner import Learner
from distreg.formula import Formula, LinearSpec, Node, PredictorSpec, foreign
from distreg.formula.algebra import Expander
from distreg.formula.expressions import bind, is_bar
from distreg.terms.contract import Term, TermSpec, main_effects_inside


@dataclass(frozen=True)
class SpecificSpec(TermSpec):
    """``cs(a + b)``."""

    calls = ("cs",)
    advice_if_nested = (
        "Write the interaction inside, as in cs(a:b); or for other kinds of term a part, as in "
        "'y ~ x, cs ~ (1 | g)'."
    )

    source: Node = field(compare=False)
    linear: LinearSpec

    @classmethod
    def read(cls, call: Node, expander: Expander) -> list[Self]:
        terms = bind(call, ["terms"], required=1, positional=1)["terms"]
        if is_bar(terms):
            raise call.error(foreign.FUNCTIONS["homcs"])
        found = expander.plain(terms, "inside cs()")
        if found.intercept is not None or not found.products:
            raise terms.error("cs() takes columns only: the thresholds are its intercepts.")
        return [cls(call, found.linear())]

    @classmethod
    def kept_from_dot(cls, call: Node, main_effects: Callable[[Node], set[str]]) -> set[str]:
        return main_effects_inside(call, main_effects)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.linear.columns

    def fit(self, learner: Learner, part: PredictorSpec[TermSpec]) -> Sequence[Term]:
        raise self.source.error("cs() belongs in the first part of a formula, after the response.")


def with_specific_part(formula: Formula[TermSpec]) -> Formula[TermSpec]:
    """Move the first part's category-specific effects to a part of their own."""
    first, *others = formula.parts
    if not (specific := [term for term in first.terms if isinstance(term, SpecificSpec)]):
        return formula
    seen = set(map(frozenset, first.linear.products))
    for term in specific:
        for product in term.linear.products:
            if frozenset(product) in seen:
                name = ":".join(variable.text for variable in product)
                raise term.source.error(
                    f"{term.source.text} holds the whole effect of {name} at each threshold, so "
                    f"{name} cannot stand beside it as well. Remove one of them."
                )
            seen.add(frozenset(product))
    products = sorted((x for term in specific for x in term.linear.products), key=len)
    call, text = specific[0].source, " + ".join(term.source.text for term in specific)
    part = PredictorSpec[TermSpec](call, call, text, LinearSpec(True, tuple(products)))
    first = replace(first, terms=tuple(term for term in first.terms if term not in specific))
    return replace(formula, parts=(first, *others, part))
