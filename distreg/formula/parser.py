"""Tokens to a tree, with R's precedence."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from formulae.expr import Binary
from formulae.parser import Parser

from distreg.errors import FormulaError
from distreg.formula import foreign, limits
from distreg.formula.specs import Node
from distreg.formula.tokens import Token, tokenize


def read_parts(text: str) -> list[tuple[Node, Node]]:
    """Return the left and the right of each comma-separated part of a formula."""
    return _Parser(tokenize(text)).parts()


def read_expression(text: str) -> Node:
    """Return the tree of arithmetic and comparisons that stand alone. There ``=`` means ``==``."""
    tokens = [Token("LESS", "==", x.span) if x.kind == "=" else x for x in tokenize(text)]
    return _Parser(tokens).whole()


class _Parser(Parser):
    """formulae's levels of precedence, with places, flat sums and R's powers."""

    def __init__(self, tokens: list[Token]) -> None:
        super().__init__(tokens)
        self.depth = 0

    def parts(self) -> list[tuple[Node, Node]]:
        parts: list[tuple[Node, Node]] = []
        while not parts or self.match(","):
            form = (
                "Each part after a comma reads 'parameter ~ terms', as in 'sigma ~ x'."
                if parts
                else "A formula reads 'response ~ terms', as in 'y ~ x'."
            )
            if self.at_end() or self.check("~"):
                raise FormulaError(form, span=self.peek().span)
            left = self.expression()
            if self.check("[") and not parts:
                raise self._unexpected("Write I(y == 'yes') ~ ... to say which level is a success.")
            if self.check("=") and left.value == "nl":
                raise left.error(foreign.FUNCTIONS["nlf"])
            self.consume("~", form)
            parts.append((left, self.expression()))
        if self.check("~"):
            raise self._unexpected("Parts are separated by commas, as in 'y ~ x, sigma ~ x'.")
        if not self.at_end():
            raise self._unexpected()
        return parts

    def whole(self) -> Node:
        tree = self.expression()
        if not self.at_end():
            raise FormulaError(
                "An operator such as * or > is missing here, or this is out of place.",
                span=self.peek().span,
            )
        return tree

    def consume(self, kind: str, message: str) -> Token:
        if not self.check(kind):
            raise self._unexpected(message)
        return self.advance()

    def _unexpected(self, advice: str = "") -> FormulaError:
        token = self.peek()
        if token.kind in ("name", "column", "literal", "dot", "(") and not advice.startswith("A "):
            advice = (
                "An operator such as + is missing before it. A column whose name has spaces or "
                "starts with a digit goes in backticks: `like this`."
            )
        found = "The formula ends too soon." if self.at_end() else f"Unexpected {token.lexeme!r}."
        return FormulaError(f"{found} {advice}".strip(), span=token.span)

    def _node(self, start: int, kind: str, value: Any = None, *args: Node) -> Node:
        """Make a node of the tokens read since `start`. Its text has single spaces only."""
        tokens = self.tokens[start : self.current]
        text = tokens[0].lexeme + "".join(
            " " * (before.span[1] < token.span[0]) + token.lexeme
            for before, token in pairwise(tokens)
        )
        return Node(kind, value, args, text=text, span=(tokens[0].span[0], tokens[-1].span[1]))

    def _flat(self, level: Callable[[], Any]) -> Node:
        """Read one level of precedence as a chain, so that a long sum is not a deep tree."""
        start, tree, rest = self.current, level(), []
        while isinstance(tree, Binary):
            rest.append((tree.operator.lexeme, tree.right))
            tree = tree.left
        if not rest:
            return tree
        operators, operands = zip(*reversed(rest), strict=True)
        return self._node(start, "chain", operators, tree, *operands)

    def _nested(self, level: Callable[[], Node]) -> Node:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise FormulaError(
                f"The formula is nested more than {limits.NESTING} deep, which is the limit.",
                span=self.previous().span,
            )
        node = level()
        self.depth -= 1
        return node

    def expression(self) -> Node:
        return self._flat(self.random_effect)

    def comparison(self) -> Node:
        start, operands = self.current, [self._negation()]
        while self.match("AND"):
            operands.append(self._negation())
        if len(operands) == 1:
            return operands[0]
        return self._node(start, "chain", ("&",) * (len(operands) - 1), *operands)

    def _negation(self) -> Node:
        start = self.current
        if self.match("BANG"):
            return self._node(start, "unary", "!", self._nested(self._negation))
        return self._flat(super().comparison)

    def addition(self) -> Node:
        return self._flat(super().addition)

    def multiplication(self) -> Node:
        return self._flat(super().multiplication)

    def interaction(self) -> Node:
        return self._flat(super().interaction)

    def multiple_interaction(self) -> Node:
        # A power binds more tightly than a sign, and to the right: -x^2 is -(x^2).
        start = self.current
        if self.match("PLUS"):
            sign = self.previous().lexeme
            return self._node(start, "unary", sign, self._nested(self.multiple_interaction))
        base = self.primary()
        if self.match("STAR_STAR"):
            return self._node(start, "chain", ("^",), base, self._nested(self.multiple_interaction))
        return base

    def primary(self) -> Node:
        start, token = self.current, self.peek()
        if self.match("("):
            inner = self._nested(self.expression)
            self._close(token, ")")
            return self._node(start, "brackets", None, inner)
        if self.match("["):
            return self._node(start, "list", None, *self._arguments("]"))
        if not self.match(["name", "column", "literal", "dot"]):
            raise self._unexpected("A column, a number or a function should come here.")
        if [after.lexeme for after in self.tokens[self.current : self.current + 2]] == [":", ":"]:
            raise FormulaError(
                f"Leave out '{token.lexeme}::': a formula's functions belong to no package.",
                span=token.span,
            )
        if token.kind == "name" and self.match("("):
            kind = "list" if token.value == "c" else "call"
            return self._node(start, kind, token.value, *self._arguments(")"))
        return Node(token.kind, token.value, text=token.lexeme, span=token.span)

    def _arguments(self, closer: str) -> list[Node]:
        opener, arguments = self.previous(), []
        function = self.tokens[self.current - 2]
        while not self.check(closer) and not self.at_end() and not self.check("~"):
            start = self.current
            if self.check("name") and self.tokens[start + 1].kind == "=":
                name = self.advance().value
                self.advance()
                arguments.append(self._node(start, "keyword", name, self._nested(self.expression)))
            else:
                arguments.append(self._nested(self.expression))
            if not self.match(","):
                break
        if self.check("~") and function.lexeme in foreign.WRAPPERS:
            raise FormulaError(foreign.WRAPPERS[function.lexeme], span=function.span)
        self._close(opener, closer)
        return arguments

    def _close(self, opener: Token, closer: str) -> None:
        if self.at_end() or self.check("~"):
            raise FormulaError(f"This {opener.lexeme} is never closed.", span=opener.span)
        self.consume(closer, f"Expected {closer!r}.")
