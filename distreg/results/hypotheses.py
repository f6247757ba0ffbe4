"""Statements about the rows of the summary, evaluated under each draw.

A row's name may hold brackets, bars and spaces. So the names are found first and masked, and the
formula's parser reads what is left. Nothing is run but the functions that a formula may use.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from distreg.arrays import Array
from distreg.data.text import join_names, listing, squeezed
from distreg.design.wiring import NUMPY
from distreg.errors import FormulaError, OptionError, did_you_mean
from distreg.formula import Node, limits, pointing_into
from distreg.formula.functions import COMPARISONS, ELEMENTWISE, LOGIC, OPERATORS, SPELLINGS
from distreg.formula.parser import read_expression
from distreg.results.base import Fitted
from distreg.results.estimates import estimate
from distreg.results.intervals import NULL, STATISTICS, ends
from distreg.results.summaries import constants_of, summary_draws

# Each name that a user may write, with the draws of all that it could mean, by their full names.
type Names = Mapping[str, Mapping[str, Array]]

_EQUALITIES = {"==", "!="}
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_WORD = re.compile(r"[\w.]+|`")
_FUNCTION = re.compile(r"(?:np\.)?([\w.]+)\s*\(")
# What was probably meant for a name: words, with any brackets, that may be joined by colons.
_LIKE_A_NAME = re.compile(r"(?:[\w.:]|`[^`]*`?|\[[^]]*]|\((?:[^()]|\([^()]*\))*\))+")


def names_of(fit: Fitted, prefix: str = "") -> dict[str, dict[str, Array]]:
    """Name the rows of one response. A bare term is the first parameter's, if that has it."""
    names: dict[str, dict[str, Array]] = defaultdict(dict)
    rows, first = summary_draws(fit), fit.model.family.first
    for (parameter, term), draws in rows.items():
        full = f"{prefix}{parameter}:{term}"
        names[f"{parameter}:{term}"][full] = draws
        if parameter == first or (first, term) not in rows:
            names[term][full] = draws
    for parameter, draws in constants_of(fit).items():
        names.setdefault(parameter, {prefix + parameter: draws})
    return names


def _patterns(text: str, names: Names) -> list[tuple[re.Pattern[str], str]]:
    """Return patterns for the names that may be in a text. Spaces count only between words."""
    found, compact = [], squeezed(text)
    for name in names:
        if squeezed(name) in compact:
            pieces = map(re.escape, re.findall(r"[\w.]+|\S", name))
            end = r"(?![\w.])" if re.search(r"[\w.]$", name) else ""
            found.append((re.compile(r"\s*".join(pieces) + end + r"(?!\s*[:[(])"), name))
    return found


def _advice(word: str, names: Names) -> str:
    """Say what to write in place of a word that names nothing."""
    if symbol := {"and": "&", "or": "|", "not": "!"}.get(word):
        return f"Write {symbol} for {word!r}."
    shortest = {}
    for name in sorted((name for name in names if len(names[name]) == 1), key=len, reverse=True):
        shortest[next(iter(names[name]))] = name
    rows = [shortest[full] for full in dict.fromkeys(x for own in names.values() for x in own)]
    return (
        f"The summary has no row {word!r}.{did_you_mean(word, names)} It has {listing(rows, 20)}."
    )


def _find_names(text: str, names: Names) -> Iterator[tuple[int, int, Array]]:
    """Yield the start, the end and the draws of each name in a text. The longest is taken."""
    patterns, at = _patterns(text, names), 0
    while at < len(text):
        matches = [
            (m.end(), m[0] == name, name) for x, name in patterns if (m := x.match(text, at))
        ]
        function = _FUNCTION.match(text, at)
        if matches:
            end, _, name = max(matches)
            if len(names[name]) > 1:
                raise FormulaError(
                    f"{name!r} could be any of {join_names(list(names[name]))}. Write one of "
                    "those.",
                    span=(at, end),
                )
            (draws,) = names[name].values()
            yield at, end, draws
            at = end
        elif number := _NUMBER.match(text, at):
            at = number.end()
        elif function and _function(function[1]) in ELEMENTWISE:
            at = function.end()
        elif _WORD.match(text, at) and (unknown := _LIKE_A_NAME.match(text, at)):
            raise FormulaError(_advice(unknown[0], names), span=unknown.span())
        else:
            at += 1


def _function(name: str) -> str:
    name = name.removeprefix("np.")
    return SPELLINGS.get(name, name)


def _comparison(node: Node) -> bool:
    return node.kind == "chain" and node.value[0] in COMPARISONS


def _equalities(node: Node) -> Iterator[Node]:
    if _comparison(node) and _EQUALITIES & {*node.value}:
        yield node
    for arg in node.args:
        yield from _equalities(arg)


def _is_statement(node: Node) -> bool:
    """Say whether a tree is true or false, and not a number."""
    if node.kind == "brackets":
        return _is_statement(node.args[0])
    return node.value == "!" or (node.kind == "chain" and node.value[0] in COMPARISONS | LOGIC)


@np.errstate(all="ignore")
def _evaluate(node: Node, draws: Mapping[int, Array]) -> Any:
    """Return the value of a tree. `draws` has those of the names, by where each one starts."""
    if node.span[0] in draws and node.kind == "name":
        return draws[node.span[0]]
    if node.kind == "literal" and isinstance(node.value, int | float):
        return np.float64(node.value)
    args = [_evaluate(arg, draws) for arg in node.args]
    if node.kind == "brackets":
        return args[0]
    logical = node.value == "!" or (node.kind == "chain" and node.value[0] in LOGIC)
    for arg in (arg for arg in node.args if logical and not _is_statement(arg)):
        raise arg.error("A comparison belongs here, as in 'x > 0 & z > 0'.")
    if node.kind == "unary":
        value = {"+": args[0], "-": -args[0], "!": 1 - args[0]}[node.value]
    elif _comparison(node):  # As in mathematics, 0 < x < 1 is two comparisons.
        each = (NUMPY[sign](*sides) for sign, sides in zip(node.value, pairwise(args), strict=True))
        value = np.prod(np.broadcast_arrays(*each), axis=0)
    elif node.kind == "chain" and {*node.value} <= {*OPERATORS}:
        value = args[0]
        for operator, arg in zip(node.value, args[1:], strict=True):
            value = NUMPY[operator](value, arg)
    elif node.kind == "call":
        if len(args) != len(wanted := ELEMENTWISE[_function(node.value)].arguments):
            raise node.error(f"Write {node.value}({', '.join(wanted)}).")
        value = NUMPY[_function(node.value)](*args)
    else:
        raise node.error("A hypothesis has only names, numbers, arithmetic and comparisons.")
    if (share := np.mean(~np.isfinite(value))) > 0:
        raise node.error(f"This is undefined or infinite in {100 * share:.3g}% of the draws.")
    return value


def _judge(text: str, names: Names, interval: Array) -> list[float]:
    """Return the `STATISTICS` of one hypothesis, and its probability."""
    if len(text) > limits.CHARACTERS:
        raise OptionError(f"A hypothesis may have at most {limits.CHARACTERS:,} characters.")
    masked, draws = list(text), {}
    for start, end, own in _find_names(text, names):
        masked[start:end], draws[start] = "_" * (end - start), own
    tree = read_expression("".join(masked))
    if not draws:
        raise tree.error("This names no row of the summary.")
    while tree.kind == "brackets":
        (tree,) = tree.args
    value = _evaluate(tree, draws)
    if not _is_statement(tree):
        return [*estimate(value[:, None], interval)[:, 0], np.nan]
    if not _comparison(tree) or len(tree.args) > 2:
        if equality := next(_equalities(tree), None):
            raise equality.error(
                "An equality has no probability, so it cannot be joined to another comparison. To "
                "test several coefficients against zero, use joint_test()."
            )
        return [*np.full(len(STATISTICS), np.nan), value.mean()]
    left, right = (_evaluate(side, draws) for side in tree.args)
    # A single point has no probability, which would be no evidence against it.
    probability = np.nan if tree.value[0] in _EQUALITIES else value.mean()
    return [*estimate((left - right)[:, None], interval)[:, 0], probability]


def hypothesis(
    fit: Fitted, statements: str | Sequence[str] | Mapping[str, str], *, prob: float = 0.95
) -> pd.DataFrame:
    """Evaluate expressions of the summary's rows, such as ``"x > 2 * z"``.

    Parameters
    ----------
    statements : str, list of str or dict
        A dict gives them names. Rows are written as they are printed: ``g[b]``, ``x:g[b]``,
        ``sd(Intercept | g)``. Where several parameters have a term, it is the first one's, and
        another's is written as ``sigma:x``. A constant parameter's own name, such as ``sigma``,
        is its value on the natural scale. The arithmetic and functions are a formula's.
    prob : float
        The probability of the central interval.

    Returns
    -------
    DataFrame
        A row for each statement. ``estimate``, ``sd``, ``lower`` and ``upper`` are of its left
        side minus its right, or of the expression itself if it compares nothing. ``probability``
        is the posterior probability that it holds. An equality has none, and comparisons that
        are joined, as in ``"x > 0 & z > 0"``, have nothing else.
    """
    return judged(names_of(fit), statements, prob)


def judged(names: Names, statements: Any, prob: float) -> pd.DataFrame:
    """Return the table of `hypothesis`, for statements about these names."""
    if isinstance(statements, Mapping):
        labels, texts = list(statements), list(statements.values())
    else:
        labels = texts = [*statements] if isinstance(statements, list | tuple) else [statements]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise OptionError(f"A hypothesis is text, such as 'x > 0', not {statements!r}.")
    interval, rows = ends(prob), []
    for text in texts:
        with pointing_into(text):
            rows.append(_judge(text, names, interval))
    table = pd.DataFrame(rows, pd.Index(labels, name="hypothesis"), [*STATISTICS, "probability"])
    table.attrs[NULL] = 0.0
    return table
