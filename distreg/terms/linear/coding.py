"""Fit linear terms, and code their factors as R does."""

from distreg.covariates.expressions import Factor
from distreg.covariates.learner import Learner
from distreg.errors import DataError
from distreg.formula import LinearSpec, Product
from distreg.terms.linear.term import MANY_PREDICTORS, LinearTerm, Piece, too_wide


def fit_linear(
    spec: LinearSpec,
    learner: Learner,
    *,
    most: int,
    implied_intercept: bool = False,
    beside: tuple[Product, ...] = (),
) -> LinearTerm:
    """Fit linear terms, with at most `most` columns.

    With `implied_intercept` the factors are coded as beside an intercept, but there is no column
    for it. `beside` are terms elsewhere in the predictor, whose columns are not to be repeated.
    """
    if len(spec.products) > most:
        raise DataError(
            f"There are {len(spec.products):,} linear terms, and the limit is {most:,} columns. "
            f"Use interactions of a lower order. {MANY_PREDICTORS}"
        )
    nodes = list(dict.fromkeys(node for term in spec.products for node in term))
    variables = tuple(map(learner.variable, nodes))
    for variable in variables:
        if isinstance(variable, Factor) and len(variable.levels) < 2:
            raise DataError(
                f"{variable.label!r} has only one level, {variable.levels[0]!r}, in the rows "
                "used, so it has no effect to estimate. Remove it from the formula."
            )
    places = {node: place for place, node in enumerate(nodes)}
    constant: list[Product] = [()] if spec.intercept or implied_intercept else []
    codings = _codings([*constant, *beside, *spec.products], learner)
    pieces = tuple(
        Piece(
            ":".join(variables[places[node]].label for node in term),
            tuple(places[term[i]] for i in coding),
            tuple(coding.values()),
        )
        for term in spec.products
        for coding in codings[term]
    )
    linear = LinearTerm(spec.intercept and not implied_intercept, variables, pieces)
    if pieces:
        widest = max(pieces, key=linear.width)
        if linear.size > most:
            raise DataError(too_wide(linear, widest, f"the limit is {most:,}"))
        learner.reserve(widest.part if len(pieces) == 1 else f"{widest.part} + ...", linear.size)
    return linear


def _codings(terms: list[Product], learner: Learner) -> dict[Product, list[dict[int, int]]]:
    """Split each term into pieces that span it without repeating what earlier terms span.

    A piece maps a variable's place in its term to the number of levels that it leaves out.
    """
    is_factor = {node: isinstance(learner.variable(node), Factor) for t in terms for node in t}
    # Terms bear on each other's coding only if they have the same numeric variables.
    buckets: dict[frozenset, list[Product]] = {}
    for term in dict.fromkeys(terms):
        buckets.setdefault(frozenset(n for n in term if not is_factor[n]), []).append(term)
    codings = {}
    for numeric, bucket in buckets.items():
        factors = [tuple(node for node in term if is_factor[node]) for term in bucket]
        for term, pieces in zip(bucket, _contrasts(factors), strict=True):
            codings[term] = [
                {i: piece.get(n, 0) for i, n in enumerate(term) if n in piece or n in numeric}
                for piece in pieces
            ]
    return codings


def _contrasts(terms: list[Product]) -> list[list[dict]]:
    """Say which factors of each term leave out their reference level."""
    present = set(map(frozenset, terms))
    if all(term - {node} in present for term in present for node in term):
        # With every margin in the model they all do. The search below is exponential in the order.
        return [[dict.fromkeys(term, 1)] for term in terms]

    import patsy

    nodes = list(dict.fromkeys(node for term in terms for node in term))
    lookups = {
        node: patsy.LookupFactor(str(place), force_categorical=True, levels=(0, 1))
        for place, node in enumerate(nodes)
    }
    theirs = [patsy.Term([lookups[node] for node in term]) for term in terms]
    prototype = {str(place): [0] for place in range(len(nodes))}
    (info,) = patsy.design_matrix_builders(
        [list(dict.fromkeys(theirs))], lambda: iter([prototype]), patsy.EvalEnvironment([])
    )
    return [
        [
            {nodes[int(f.name())]: 2 - c.matrix.shape[1] for f, c in sub.contrast_matrices.items()}
            for sub in info.term_codings[term]
        ]
        for term in theirs
    ]
