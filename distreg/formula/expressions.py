"""Check the arithmetic and the functions of a formula, and give them one spelling."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distreg.formula import foreign, limits
from distreg.formula import functions as fn
from distreg.formula.specs import Node, Span, quantities_in

CONSTANTS = {"pi": math.pi, "np.pi": math.pi, **dict.fromkeys(["Inf", "inf", "np.inf"], math.inf)}
_COUNTS = {"df": limits.BASIS, "degree": limits.DEGREE}


def split_arguments(call: Node) -> tuple[list[Node], Node]:
    """Return a call's unnamed arguments, and the call with only its named ones, for `bind`."""
    named = tuple(arg for arg in call.args if arg.kind == "keyword")
    return [arg for arg in call.args if arg.kind != "keyword"], replace(call, args=named)


def bind(call: Node, names: Sequence[str], *, required: int, positional: int) -> dict[str, Node]:
    """Match a call's arguments to `names`, of which the first few may go without a keyword."""
    bound: dict[str, Node] = {}
    unnamed = iter(names[:positional])
    for argument in call.args:
        name = argument.value if argument.kind == "keyword" else next(unnamed, None)
        if name is None or name not in names:
            known = ", ".join(f"{known}=" for known in names[required:])
            if not name:
                problem = f"{call.value}() has no place for this argument."
            elif advice := foreign.option_advice(call.value, name):
                problem = f"{call.value}() has no option {name!r}. {advice}"
            else:
                slip = foreign.slip_for(name, names[required:])
                problem = f"{call.value}() has no option {name!r}.{slip}"
            raise argument.error(f"{problem} Its options are {known}." if known else problem)
        if name in bound:
            raise argument.error(f"{call.value}() is given {name!r} twice.")
        bound[name] = argument.args[0] if argument.kind == "keyword" else argument
    if any(name not in bound for name in names[:required]):
        raise call.error(f"An argument is missing: {call.value}({', '.join(names[:required])}).")
    return bound


def is_bar(node: Node) -> bool:
    """Say whether a node is ``a | b`` or ``a || b``."""
    return node.kind == "chain" and node.value[0] in ("|", "||")


def _is_covariance(node: Node) -> bool:
    """Tell the inside of glmmTMB's exp(position + 0 | g) from a logical "or" of conditions."""
    return is_bar(node) and node.args[0].kind == "chain" and node.args[0].value[0] in ("+", "-")


def is_number(value: Any) -> bool:
    """Say whether a constant is a finite number, and not a bool."""
    return type(value) in (int, float) and math.isfinite(value)


def whole(node: Node, value: Any, name: str, most: int) -> int:
    """Return `value` as an integer from 1 to `most`."""
    if not is_number(value) or value < 1 or value % 1:
        raise node.error(f"{name} must be a positive whole number.")
    if value > most:
        raise node.error(f"{name} is {value:,.0f}; the limit is {most:,}.")
    return int(value)


class Resolver:
    """Turns the parser's nodes into columns, literals, chains and calls of known functions.

    `term_calls` are the functions that make a term of their own, each with the advice for a user
    who nests it in another.
    """

    def __init__(self, columns: Collection[str], term_calls: Mapping[str, str]) -> None:
        self.columns, self.term_calls = columns, {**term_calls, "offset": ""}
        self.mentions: dict[str, Span] = {}

    def variable(self, node: Node, *, matrix: bool = False) -> Node:
        """Resolve something that must vary by row."""
        found = self.value(node, matrix=matrix)
        for quantity in quantities_in(found):
            raise quantity.error(f"{quantity.text} is estimated, and only columns can stand here.")
        if not found.columns:
            raise node.error(
                f"{node.text} uses no column. A column's name takes no quotes, or else "
                "backticks: `like this`."
            )
        return found

    def value(self, node: Node, *, matrix: bool = False, text: bool = False) -> Node:
        """Resolve an expression, which may be a constant."""
        found = replace(self._resolve(node), text=node.text, span=node.span)
        if found.kind == "call" and found.value in fn.MATRICES and not matrix:
            raise node.error(f"{found.value}() makes several columns, so it cannot stand here.")
        if found.kind == "literal" and not text and not isinstance(found.value, int | float):
            raise node.error(
                f"Expected a column or a number, not {node.text}. A column's name takes no "
                "quotes, or else backticks: `like this`."
            )
        return found

    def constant(self, node: Node) -> Any:
        """Return the value of an option: a number, text, bool, None or a tuple of those."""
        if node.kind == "list":
            if not node.args or any(item.kind == "list" for item in node.args):
                raise node.error("Expected a plain list of values, such as [5, 8].")
            return tuple(map(self.constant, node.args))
        found = Resolver((), self.term_calls).value(node, text=True)
        if found.kind != "literal":
            raise node.error(
                "An option takes a number, True, False, text in quotes or a list of them. A "
                "formula does not read Python's variables: use an f-string to put one in."
            )
        return found.value

    def flag(self, node: Node, name: str) -> bool:
        """Return the value of an option that is True or False."""
        value = self.constant(node)
        if not isinstance(value, bool):
            raise node.error(f"{name} must be True or False.")
        return value

    def _resolve(self, node: Node) -> Node:
        match node.kind:
            case "name" if node.value in CONSTANTS and node.value not in self.columns:
                return Node("literal", CONSTANTS[node.value])
            case "name" | "column":
                self.mentions.setdefault(node.value, node.span)
                return Node("column", node.value)
            case "literal":
                return node
            case "brackets":
                return self.value(node.args[0], text=True)
            case "unary" if node.value == "+":
                return self.value(node.args[0])
            case "unary":
                name = "negative" if node.value == "-" else "logical_not"
                return _apply(node, "call", name, self.value(node.args[0]))
            case "chain":
                return self._chain(node)
            case "call":
                return self._call(node)
            case "dot":
                raise node.error("'.' stands for several columns, so it cannot stand here.")
        raise node.error(f"Expected a column or a number, not {node.text}.")

    def _chain(self, node: Node) -> Node:
        operators = node.value
        if operators == ("%in%",) and node.args[1].kind == "list" and node.args[1].args:
            left, choices = node.args[0], node.args[1].args
            tests = [self._chain(replace(node, value=("==",), args=(left, c))) for c in choices]
            return (
                _apply(node, "chain", ("|",) * (len(tests) - 1), *tests) if tests[1:] else tests[0]
            )
        for operator in operators:
            if operator not in fn.OPERATORS:
                raise node.error(f"{operator!r} has no meaning in arithmetic.")
        compares = operators[0] in fn.COMPARISONS
        if compares and len(operators) > 1:
            raise node.error("Write each comparison in its own brackets: (0 < x) & (x < 1).")
        args = [self.value(arg, text=compares) for arg in node.args]
        for arg, other in zip(args, reversed(args), strict=True):
            if arg.kind == "literal" and arg.value is None:
                raise arg.error("Rows with a missing value are dropped, so none can be tested.")
            if arg.kind == "literal" and isinstance(arg.value, str) and other.kind == "literal":
                raise node.error("Text can only be compared with a column.")
        return _apply(node, "chain", operators, *args)

    def _call(self, node: Node) -> Node:
        name = node.value.removeprefix("np.").removeprefix("numpy.")
        name = fn.SPELLINGS.get(name, name)
        if name == "I":
            return self.value(bind(node, ["x"], required=1, positional=1)["x"])
        if name == "power":
            bound = bind(node, ["x", "y"], required=2, positional=2)
            return _apply(node, "chain", ("^",), self.value(bound["x"]), self.value(bound["y"]))
        if name == "log" and len(node.args) > 1:
            bound = bind(node, ["x", "base"], required=1, positional=2)
            logs = (_apply(node, "call", "log", self.value(bound[key])) for key in ("x", "base"))
            return _apply(node, "chain", ("/",), *logs)
        if name == "exp" and any(map(_is_covariance, node.args)):
            raise node.error(foreign.FUNCTIONS["gau"])
        if name in fn.ELEMENTWISE:
            names = fn.ELEMENTWISE[name].arguments
            bound = bind(node, names, required=len(names), positional=len(names))
            return _apply(node, "call", name, *(self.value(bound[key]) for key in names))
        if name in fn.LEARNT:
            return self._learnt(node, name)
        if name in fn.UNCERTAIN:
            return self._uncertain(node, name)
        if name in self.term_calls:
            raise node.error(f"{name}() is a term of its own: join it to the others with +.")
        if name == "nl":
            raise node.error(
                "nl() must be the whole right side of its part. Give the other terms to a named "
                "quantity: 'y ~ nl(base + top * x / (half + x)), base ~ z + (1 | g), ...'."
            )
        if name in fn.RESPONSE_TERMS:
            raise node.error(f"{name}() belongs to the response: 'y | {node.text} ~ ...'.")
        known = [
            "I",
            "nl",
            *fn.UNCERTAIN,
            *fn.ELEMENTWISE,
            *fn.LEARNT,
            *fn.SPELLINGS,
            *self.term_calls,
        ]
        advice = foreign.FUNCTIONS.get(name) or (
            f"{foreign.slip_for(name, known)} A formula runs no code: compute anything else as a "
            "column of the data."
        )
        raise node.error(f"Unknown function {node.value!r}. {advice.strip()}")

    def _uncertain(self, node: Node, name: str) -> Node:
        bound = bind(node, ["x", "sdx"], required=1, positional=2)
        if name == "me" and "sdx" not in bound:
            x = bound["x"].text
            raise node.error(f"me() needs the sd of the error. Write me({x}, sx) or me({x}, 0.5).")
        errors = [self.value(bound["sdx"])] if "sdx" in bound else []
        return Node("call", name, (self.variable(bound["x"]), *errors))

    def _learnt(self, node: Node, name: str) -> Node:
        if name in ("min", "max") and len(node.args) > 1:
            raise node.error(f"Write p{name}(a, b) to compare two values in each row.")
        names = ("x", *fn.LEARNT[name])
        bound = bind(node, names, required=1, positional=2 if name == "C" else len(names))
        x = self.variable(bound.pop("x"))
        ref = bound.get("ref")
        if ref and ref.kind in ("name", "call") and ref.value in foreign.CODINGS:
            raise ref.error(foreign.CODINGS[ref.value])
        options = {key: self._option(key, value) for key, value in bound.items()}
        if name == "poly" and "degree" not in options:
            raise node.error(f"poly() needs a degree, as in poly({x.text}, 2).")
        if name in ("bs", "ns") and ("df" in options) == ("knots" in options):
            raise node.error(f"{name}() takes either df or knots, as in {name}({x.text}, 5).")
        return Node("call", name, (x,), tuple(sorted(options.items())))

    def _option(self, name: str, node: Node) -> Any:
        if name in ("raw", "center", "scale"):
            return self.flag(node, name)
        value = self.constant(node)
        if name in _COUNTS:
            return whole(node, value, name, _COUNTS[name])
        if name == "ref":
            if value is None or isinstance(value, tuple):
                raise node.error("ref must be one level, as in ref='b'.")
            return value
        values = value if isinstance(value, tuple) else (value,)
        if name == "knots" and not all(map(is_number, values)):
            raise node.error("knots must be numbers, as in knots=[10, 20].")
        if name == "knots":
            whole(node, len(values), "The number of knots", limits.BASIS)
        return values


def _apply(source: Node, kind: str, value: Any, *args: Node) -> Node:
    """Make a chain or a call, or work it out at once if it has only numbers."""
    if any(arg.kind != "literal" for arg in args):
        return Node(kind, value, args, text=source.text, span=source.span)
    numbers = [np.float64(arg.value) for arg in args]
    with np.errstate(all="ignore"):
        if kind == "call":
            result = fn.ELEMENTWISE[value].apply(*numbers)
        else:
            result = numbers[0]
            for operator, number in zip(value, numbers[1:], strict=True):
                result = fn.OPERATORS[operator](result, number)
    if np.isnan(result):
        raise source.error(f"{source.text} is not a number.")
    return Node("literal", float(result), text=source.text, span=source.span)
