"""Read a whole formula: the response and each part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from distreg.errors import ColumnError, FormulaError, did_you_mean
from distreg.formula import foreign, limits
from distreg.formula import functions as fn
from distreg.formula.algebra import Expander
from distreg.formula.dot import Dot, read_dots
from distreg.formula.expressions import Resolver, bind, is_bar
from distreg.formula.nonlinear import each_left, is_nonlinear, read_expression, read_left
from distreg.formula.parser import read_parts
from distreg.formula.specs import Formula, LinearSpec, Node, PredictorSpec, ResponseSpec
from distreg.formula.syntax import TermSyntax, kind_of
from distreg.formula.tokens import pointing_into


def read_formula[T: TermSyntax](
    text: str,
    columns: Sequence[str],
    kinds: Mapping[str, type[T]],
    parameters: Collection[str] = (),
) -> Formula[T]:
    """Read a formula.

    Parameters
    ----------
    text : str
        The formula.
    columns : sequence of str
        The names of the data's columns, which give '.' its meaning.
    kinds : mapping
        The kind of term that each function writes. `BAR` stands for a group term.
    parameters : collection of str
        The family's parameters, which ``nl()`` may name though they have no part.

    Raises
    ------
    FormulaError
        With a caret under the place, for any text that is not a formula.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula must be one string, such as 'y ~ x, sigma ~ x', or a list of them for "
            f"several responses; not a {type(text).__name__}."
        )
    with pointing_into(text):
        first, *later = read_parts(text)
        sides = [first, *((name, right) for left, right in later for name in each_left(left))]
        calls = {call: kind for call, kind in kinds.items() if call.isidentifier()}
        resolver = Resolver(set(columns), {c: kind.advice_if_nested for c, kind in calls.items()})
        response = _read_response(sides[0][0], resolver)
        dots = read_dots([right for _, right in sides], columns, set(response.columns), kinds)
        lefts = [(None, "identity"), *(read_left(left) for left, _ in sides[1:])]
        names = {*parameters, *(name.value for name, _ in lefts if name)}
        parts: list[PredictorSpec[T]] = []
        for (name, link), (_, right), dot in zip(lefts, sides, dots, strict=True):
            if found := _expression_in(right, kinds):
                call, *beside = found
                terms = [
                    x for y in beside for x in kinds[y.value].read(y, Expander(resolver, None))
                ]
                typed, expression = text[slice(*right.span)], read_expression(call, names, resolver)
                part = PredictorSpec[T](
                    name, right, typed, LinearSpec(False, ()), tuple(terms), (), expression
                )
            else:
                part = _read_part(name, right, text, resolver, dot, kinds)
            parts.append(replace(part, link=link))
        for mention in (names & resolver.mentions.keys()) - set(columns) if columns else ():
            raise ColumnError(
                f"The data has no column {mention!r}. To use what the model estimates under that "
                f"name, write this part as nl(), such as nl(a + b * {mention}).",
                span=resolver.mentions[mention],
            )
    return Formula(response, tuple(parts), resolver.mentions, has_dot=any(dots))


def _expression_in(right: Node, kinds: Mapping[str, type[TermSyntax]]) -> list[Node]:
    """Return the ``nl()`` that a part is, and then any terms that may stand beside it."""
    added = right.args if right.kind == "chain" and set(right.value) == {"+"} else (right,)
    calls = {call for call, kind in kinds.items() if kind.beside_expression}
    beside = [node for node in added if node.kind == "call" and node.value in calls]
    rest = [node for node in added if node not in beside]
    return [*rest, *beside] if len(rest) == 1 and is_nonlinear(rest[0]) else []


def _read_response(left: Node, resolver: Resolver) -> ResponseSpec:
    if left.kind == "list":
        raise left.error(foreign.FUNCTIONS["cbind"])
    if not is_bar(left):
        return ResponseSpec(_read_y(left, resolver))
    if left.value != ("|",):
        raise left.error("The response takes one bar, as in 'y | trials(n) + weights(w) ~ x'.")
    y, extras = _read_y(left.args[0], resolver), left.args[1]
    is_sum = extras.kind == "chain" and set(extras.value) == {"+"}
    fields: dict[str, Node] = {}
    for call in extras.args if is_sum else [extras]:
        if call.kind != "call" or call.value not in fn.RESPONSE_TERMS:
            advice = _response_advice(call.value) if call.kind == "call" else ""
            raise call.error(
                "After the response's bar come trials(), weights(), se(), cens(), trunc() and "
                f"dec(), joined by +. {advice.strip()}".strip()
            )
        targets = fn.RESPONSE_TERMS[call.value]
        if fields.keys() & targets.values():
            raise call.error(f"{call.value}() is given twice.")
        required = int(call.value != "trunc")
        bound = bind(call, list(targets), required=required, positional=len(targets))
        if not bound:
            raise call.error("trunc() needs a bound, as in trunc(lb=0) or trunc(lb=0, ub=10).")
        if "sigma" in bound:
            flag = bound.pop("sigma")
            fields[targets["sigma"]] = replace(
                flag, kind="literal", value=resolver.flag(flag, "sigma"), args=()
            )
        if "type" in bound:
            fields[targets["type"]] = _read_weight_type(bound.pop("type"))
        fields |= {targets[name]: resolver.value(node) for name, node in bound.items()}
    return ResponseSpec(y, **fields)


def _read_y(node: Node, resolver: Resolver) -> Node:
    """Read the response. That of ``cbind(a, rest=n - a)`` has its columns' `names` as an option."""
    if (node.kind, node.value) != ("call", "cbind"):
        return resolver.variable(node)
    if not 2 <= len(node.args) <= limits.CATEGORIES:
        raise node.error(f"cbind() takes a column for each of 2 to {limits.CATEGORIES} categories.")
    columns: dict[str, Node] = {}
    for arg in node.args:
        column = resolver.variable(arg.args[0] if arg.kind == "keyword" else arg)
        name = arg.text if arg.kind not in ("keyword", "name", "column") else arg.value
        if name in columns or column in columns.values():
            raise arg.error(f"cbind() has {arg.text} twice.")
        columns[name] = column
    return replace(node, args=tuple(columns.values()), options=(("names", tuple(columns)),))


def _read_weight_type(node: Node) -> Node:
    if node.kind != "literal" or node.value not in fn.WEIGHT_TYPES:
        raise node.error(
            "The type of weights is 'frequency', 'precision' or 'sampling', in quotes."
            + did_you_mean(node.value, fn.WEIGHT_TYPES)
        )
    return node


def _response_advice(name: str) -> str:
    name = name.removeprefix("resp_")
    if name in fn.RESPONSE_TERMS:
        return f"Write {name}()."
    advice = foreign.RESPONSE_TERMS.get(name) or foreign.FUNCTIONS.get(name)
    return advice or foreign.slip_for(name, fn.RESPONSE_TERMS)


def _read_part[T: TermSyntax](
    parameter: Node | None,
    right: Node,
    text: str,
    resolver: Resolver,
    dot: Dot | None,
    kinds: Mapping[str, type[T]],
) -> PredictorSpec[T]:
    interacting = [call for call, kind in kinds.items() if kind.interacts]
    outer = Expander(resolver, dot.linear if dot else None, interacting)
    found = outer.expand(right)
    multipliers = outer.take_interactions(found)
    expander = Expander(resolver, dot.inside if dot else None)
    terms: dict[T, None] = {}
    offsets: dict[Node, None] = {}
    for node in sorted([*found.special, *multipliers], key=lambda node: node.span):
        new: Sequence[T | Node]
        if node.value == "offset":
            new = [resolver.value(bind(node, ["x"], required=1, positional=1)["x"])]
        elif node in multipliers:
            new = [x.times(multipliers[node]) for x in kinds[node.value].read(node, expander)]
        else:
            new = kind_of(node, kinds).read(node, expander)
        for item in new:
            if item in terms or item in offsets:
                raise node.error(f"{node.text} repeats an earlier term. Remove one of them.")
            if isinstance(item, Node):
                offsets[item] = None
            else:
                terms[item] = None
    typed = text[slice(*right.span)]
    return PredictorSpec(parameter, right, typed, found.linear(), tuple(terms), tuple(offsets))
