"""Give a formula the response that scikit-learn passes apart from it."""

from collections.abc import Collection, Sequence
from typing import Any

from distreg.errors import FormulaError
from distreg.families import Family
from distreg.formula import Node, pointing_into
from distreg.formula.functions import RESPONSE_TERMS
from distreg.formula.parser import read_parts
from distreg.formula.specs import names_in
from distreg.formula.tokens import Token, tokenize

# The functions whose columns may have gaps: a predictor to impute, and the end of an interval.
_TAKE_GAPS = ("mi", "cens")


def _tokens(formula: Any) -> list[Token]:
    if not isinstance(formula, str):
        raise FormulaError(
            "The formula must be a string such as 's(x) + g, sigma ~ w', or a list with one for "
            f"each column of y; not {formula!r}."
        )
    with pointing_into(formula):
        return tokenize(formula)


def words_in(formula: str) -> set[str]:
    """Return every name in a formula, whether of a column or of anything else."""
    return {token.value for token in _tokens(formula) if token.kind in ("name", "column")}


def free_name(wanted: Any, otherwise: str, taken: Collection[str]) -> str:
    """Name a column that is added to X, so that it hides none of X's and no formula reads it."""
    name = wanted if isinstance(wanted, str) and wanted.isidentifier() else otherwise
    # Python takes True for a name, and a formula takes it for a value.
    while name in taken or _tokens(name)[0].kind != "name":
        name += "_"
    return name


def _first_tilde(tokens: Sequence[Token]) -> Token | None:
    """Return the ``~`` of the first part, if it has one."""
    depth = 0
    for token in tokens:
        depth += (token.kind in ("(", "[")) - (token.kind in (")", "]"))
        if not depth and token.kind in ("~", ","):
            return token if token.kind == "~" else None
    return None


def with_response(formula: str, family: Family, response: str, weights: str | None) -> str:
    """Complete ``x``, ``~ x`` or ``| trials(n) ~ x``, and add any column of frequencies."""
    first, *_ = tokens = _tokens(formula)
    extras, right = [], formula
    if tilde := _first_tilde(tokens):
        left, right = formula[: tilde.span[0]].strip(), formula[tilde.span[1] :]
        if left and first.lexeme != "|":
            bar = f"| {left}" if first.value in RESPONSE_TERMS else "".join(left.partition("|")[1:])
            mended = f"{bar} ~ {right.strip()}" if bar else right.strip()
            mended = f"1, {formula.strip()}" if left in family.parameters[1:] else mended
            raise FormulaError(
                "The response is the y of fit(X, y), so the formula leaves it out and starts with "
                f"the predictors of the family's first parameter. Write {mended!r}.",
                formula,
                (first.span[0], tilde.span[1]),
            )
        if weights and "weights" in words_in(left):
            raise FormulaError("The formula has weights(), so fit takes no sample_weight.")
        extras = [left.removeprefix("|").strip()] if left else []
    extras += [f"weights({weights}, type='frequency')"] if weights else []
    left = f"{response} | {' + '.join(extras)}" if extras else response
    return f"{left} ~ {right.strip()}"


def _gaps_in(node: Node) -> set[str]:
    if node.kind == "call" and node.value in _TAKE_GAPS:
        return names_in(node)
    return set().union(*map(_gaps_in, node.args))


def may_have_gaps(formula: str) -> set[str]:
    """Return the columns of a whole formula in which a missing value loses no row."""
    return set().union(*(_gaps_in(side) for part in read_parts(formula) for side in part))
