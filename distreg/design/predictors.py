"""Fit the right of one part of a formula."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from distreg.covariates.learner import Learner
from distreg.design.design import Predictor
from distreg.errors import DataError
from distreg.formula import LinearSpec, Node, PredictorSpec, Product, limits
from distreg.terms import Term, TermSpec
from distreg.terms.linear.coding import fit_linear


def fit_predictor(
    spec: PredictorSpec[TermSpec], learner: Learner, *, implied_intercept: bool
) -> Predictor:
    """Fit a part: its linear term, and then the others in their order."""
    spec = replace(spec, linear=_with_required_terms(spec, learner))
    linear = fit_linear(
        spec.linear, learner, most=limits.COLUMNS, implied_intercept=implied_intercept
    )
    terms: list[Term] = [linear]
    for written in spec.terms:
        terms += written.fit(learner, spec)
        if (width := sum(term.limited_columns for term in terms)) > limits.COLUMNS:
            raise DataError(
                f"{written.source.text} brings one parameter to {width:,} columns; the limit is "
                f"{limits.COLUMNS:,}. Use fewer smooths, or lower k."
            )
    _check_effects_differ(terms, spec.source)
    return Predictor(spec.text, tuple(terms), tuple(map(learner.number, spec.offsets)))


def _with_required_terms(spec: PredictorSpec[TermSpec], learner: Learner) -> LinearSpec:
    """Add the linear terms that other terms need, and that nothing in the part supplies."""
    products = list(spec.linear.products)
    named = set(map(_key, [*products, *(p for term in spec.terms for p in term.includes)]))
    for term in spec.terms:
        for product in term.requires(learner, lambda product: _key(product) in named):
            if _key(product) not in named:
                named.add(_key(product))
                products.append(product)
    return replace(spec.linear, products=tuple(sorted(products, key=len)))


def _key(product: Product) -> frozenset[Node]:
    """Return what is the same for a:b, b:a and C(a):b."""
    return frozenset(x.args[0] if (x.kind, x.value) == ("call", "C") else x for x in product)


def _check_effects_differ(terms: Sequence[Term], source: Node) -> None:
    for label, count in Counter(name for term in terms for name in term.effect_names).items():
        if count > 1:
            raise source.error(
                f"Two terms have the effect {label!r}. Keep it in one of them, or rename a column."
            )
