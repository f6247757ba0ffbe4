"""What a design takes from ``ar()`` and its kin, and what cannot go with them."""

from distreg.covariates.learner import Learner
from distreg.families import Family
from distreg.formula import Formula, ResponseSpec
from distreg.formula.uncertain import uncertain_in
from distreg.terms import TermSpec
from distreg.terms.residual.spec import ResidualSpec
from distreg.terms.residual.term import RESIDUAL, ResidualTerm


def copula_obstacle(family: Family, response: ResponseSpec, weighted: bool) -> str:
    """Say why the rows have no normal scores to correlate; "" if they have.

    They are `weighted` if weights multiply their log likelihood, as precision weights do not.
    """
    if family.coupled:
        return "the rows of a hidden Markov model are already linked by their states"
    if not family.continuous:
        return f"the {family.name} family is not that of one continuous number"
    if response.censoring:
        return "a censored row has no single residual"
    if weighted:
        return "a row that counts more than once has no single residual"
    return ""


def fit_residual(
    spec: Formula[TermSpec], family: Family, learner: Learner, weighted: bool
) -> ResidualTerm | None:
    """Fit the formula's structure of the residuals, if it has one."""
    found = [(part, x) for part in spec.parts for x in part.terms if isinstance(x, ResidualSpec)]
    if not found:
        return None
    (part, first), error = found[0], found[-1][1].source.error
    if len(found) > 1:
        raise error(
            f"A response has one structure of its residuals, and this one has {first.source.text} "
            "already. For two sources of correlation, add a term such as (1 | g) or ar1(time)."
        )
    if part.parameter is not None:
        raise error(
            f"{first.function}() describes the residuals, so it belongs in the first part. For "
            f"{part.parameter.value} to drift over time, write ar1(time, gr=g)."
        )
    for other in spec.parts:
        if other.parameter and other.parameter.value == RESIDUAL:
            raise other.parameter.error(f"{first.source.text} has this name. Choose another.")
    for call in uncertain_in(*spec.parts):
        raise call.error(
            f"{call.value}() needs rows that are independent given their predictors, and "
            f"{first.function}() correlates them. Put the correlation in the predictor instead, "
            "with ar1(time, gr=g) or (1 | g)."
        )
    if obstacle := copula_obstacle(family, spec.response, weighted):
        group = ":".join(node.text for node in first.group)
        latent = f"ar1({first.time.text if first.time else 'time'}{f', gr={group}' * bool(group)})"
        instead = latent if first.p + first.q else f"(1 | {group}) or {latent}"
        raise error(
            f"{first.function}() cannot be used here: {obstacle}. Put the correlation in the "
            f"predictor instead, with {instead}."
        )
    if learner.tables.remote:
        raise error(
            "A series cannot cross the partitions of a Dask DataFrame: pass data.compute()."
        )
    return first.fit_residuals(learner)
