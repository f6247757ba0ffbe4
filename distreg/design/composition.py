"""A response with a column for each category: ``cbind(a, b, c)``."""

from distreg.covariates.expressions import Expression, Operation
from distreg.covariates.learner import Learner
from distreg.families import Compositional, Family
from distreg.formula import ResponseSpec


def parts_of(y: Expression) -> tuple[Expression, ...]:
    """Return the columns of a fitted response; none if it is only one."""
    return y.args if isinstance(y, Operation) and y.operations == ("cbind",) else ()


def fit_composition(
    spec: ResponseSpec, family: Family, learner: Learner
) -> tuple[Expression, tuple[str, ...]] | None:
    """Return such a response and its categories, or None if it and the family have one column."""
    y = spec.y
    several = (y.kind, y.value) == ("call", "cbind")
    if not isinstance(family, Compositional):
        if several:
            raise y.error(
                f"The {family.name} family takes one column. For counts or shares of several "
                "categories, use family='multinomial' or 'dirichlet'. Write 'successes | "
                "trials(n) ~ ...' for a binomial response."
            )
        return None
    if not several:
        single = "'categorical' for a column of labels" if family.discrete else "'beta' for a share"
        raise y.error(
            f"The {family.name} family needs a column for each category, as in "
            f"'cbind(a, b, c) ~ ...'. Use {single}."
        )
    if spec.trials:
        raise spec.trials.error("Leave out trials(): a row's total is the sum of its columns.")
    if bound := spec.censoring or spec.lower_bound or spec.upper_bound:
        raise bound.error(f"cens() and trunc() have no meaning in the {family.name} family.")
    parts = tuple(map(learner.number, y.args))
    return Operation(y.text, ("cbind",), parts), dict(y.options)["names"]
