"""Fit the right of one part of a formula."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from distreg.covariates.expressions import Factor
from distreg.covariates.learner import Learner
from distreg.design.design import Predictor
from distreg.errors import DataError
from distreg.formula import (
    GroupSpec,
    LinearSpec,
    Node,
    PredictorSpec,
    ShrinkageSpec,
    SmoothSpec,
    limits,
)
from distreg.terms.contract import Term
from distreg.terms.group.term import GroupTerm, fit_group
from distreg.terms.linear.term import fit_linear
from distreg.terms.shrinkage.term import fit_shrinkage
from distreg.terms.smooth.term import SmoothTerm, fit_smooths, short_name

type Fitted = dict[tuple[SmoothSpec, str], list[SmoothTerm]]


def fit_predictor(
    spec: PredictorSpec, learner: Learner, smooths: Fitted, *, implied_intercept: bool
) -> Predictor:
    """Fit a part. `smooths` holds those of earlier parts, which are used again."""
    linear_spec = _with_main_effects(spec, learner)
    linear = fit_linear(
        linear_spec, learner, most=limits.COLUMNS, implied_intercept=implied_intercept
    )
    terms: list[Term] = [linear]
    width = linear.size
    for term, name in zip(spec.terms, _names(spec), strict=True):
        if isinstance(term, GroupSpec):
            terms.append(fit_group(term, learner))
        elif isinstance(term, ShrinkageSpec):
            terms.append(fit_shrinkage(term, name, learner, linear_spec.products))
        else:
            if (term, name) not in smooths:
                smooths[term, name] = fit_smooths(term, name, learner)
            terms += smooths[term, name]
            width += sum(fitted.smooth.size for fitted in smooths[term, name])
            if width > limits.COLUMNS:
                raise DataError(
                    f"{name} brings one parameter to {width:,} columns; the limit is "
                    f"{limits.COLUMNS:,}. Use fewer smooths, or lower k."
                )
    _check_labels(terms, spec.source)
    return Predictor(spec.text, tuple(terms), tuple(map(learner.number, spec.offsets)))


def _with_main_effects(spec: PredictorSpec, learner: Learner) -> LinearSpec:
    """Add each factor `by` that has no main effect: its smooths are centred, so they hold none."""
    present = list(spec.linear.products)
    for term in spec.terms:
        if isinstance(term, ShrinkageSpec):
            present += term.linear.products
        elif isinstance(term, GroupSpec) and term.effects.intercept:
            present.append(term.group)
    named = {frozenset(map(_bare, product)) for product in present}
    products = list(spec.linear.products)
    for term in spec.terms:
        by = term.by_variables if isinstance(term, SmoothSpec) else ()
        if frozenset(map(_bare, by)) in named:
            continue
        if all(isinstance(learner.variable(node), Factor) for node in by):
            for product in (p for size in range(len(by)) for p in combinations(by, size + 1)):
                if (key := frozenset(map(_bare, product))) not in named:
                    named.add(key)
                    products.append(product)
    return replace(spec.linear, products=tuple(sorted(products, key=len)))


def _bare(node: Node) -> Node:
    return node.args[0] if (node.kind, node.value) == ("call", "C") else node


def _names(spec: PredictorSpec) -> list[str]:
    """Name smooths and shrinkage terms as briefly as keeps them apart."""
    keys = [
        (short_name(term), term.by) if isinstance(term, SmoothSpec) else getattr(term, "kind", "")
        for term in spec.terms
    ]
    counts, seen, names = Counter(keys), Counter[object](), []
    for term, key in zip(spec.terms, keys, strict=True):
        seen[key] += 1
        if isinstance(term, SmoothSpec):
            names.append(term.source.text if counts[key] > 1 else short_name(term))
        else:
            names.append(f"{key}_{seen[key]}" if counts[key] > 1 else str(key))
    return names


def _check_labels(terms: Sequence[Term], source: Node) -> None:
    labels = Counter(
        f"{label} | {term.group}" if isinstance(term, GroupTerm) else label
        for term in terms
        for label in term.labels
    )
    for label, count in labels.items():
        if count > 1:
            raise source.error(
                f"Two terms have the effect {label!r}. Keep it in one of them, or rename a column."
            )
