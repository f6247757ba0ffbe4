"""Text to tokens that know their place, and errors that show that place."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distreg.errors import FormulaError
from distreg.formula import limits

# Each kind is the name that formulae's parser gives to that level of precedence.
_OPERATORS = {
    symbol: kind
    for kind, symbols in {
        "STAR_STAR": "** ^",
        "COLON": ": %in% %% %/%",
        "STAR": "* // / %",
        "PLUS": "+ -",
        "LESS": "== != <= >= < >",
        "BANG": "!",
        "AND": "&",
        "PIPE": "|| |",
        **{symbol: symbol for symbol in "~=,()[]"},
    }.items()
    for symbol in symbols.split()
}
_LITERALS = {
    **dict.fromkeys(["True", "TRUE"], True),
    **dict.fromkeys(["False", "FALSE"], False),
    **dict.fromkeys(["None", "NULL"], None),
}
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    r"|(?P<word>(?:[\w.]|[^\s\x00-\x7f])+)"
    r"|(?P<quoted>`[^`]*`|'[^']*'|\"[^\"]*\")"
    rf"|(?P<operator>{'|'.join(map(re.escape, sorted(_OPERATORS, key=len, reverse=True)))})"
    r"|(?P<other>\S)"
)
_CONTEXT = 80  # characters shown on each side of an error in a long formula


@dataclass(frozen=True, slots=True)
class Token:
    """A word, number or operator, and its place in the text."""

    kind: str
    lexeme: str
    span: tuple[int, int]
    value: Any = None


def tokenize(text: str) -> list[Token]:
    """Return the tokens of a formula, the last of kind EOF."""
    if len(text) > limits.CHARACTERS:
        raise FormulaError(
            f"The formula has {len(text):,} characters; the limit is {limits.CHARACTERS:,}. "
            "Write '.' for all the other columns."
        )
    end = len(text.rstrip())
    return [*map(_token, _TOKEN.finditer(text)), Token("EOF", "", (end, end))]


def _token(match: re.Match[str]) -> Token:
    word, span = match[0], match.span()
    if match.lastgroup == "operator":
        return Token(_OPERATORS[word], word, span)
    if match.lastgroup == "number":
        whole = word.isdigit() and len(word) < 20
        return Token("literal", word, span, int(word) if whole else float(word))
    if match.lastgroup == "quoted":
        if word[0] == "`":
            return Token("column", word[1:-1], span, word[1:-1])
        return Token("literal", word, span, word[1:-1])
    if word in _LITERALS:
        return Token("literal", word, span, _LITERALS[word])
    if word in "`'\"":
        raise FormulaError(f"This {word} is never closed.", span=span)
    if word == "{":
        raise FormulaError("Write I(x + z) for arithmetic, in place of {x + z}.", span=span)
    for place, character in enumerate(word, span[0]):
        if character != "." and not f"a{character}".isidentifier():
            raise FormulaError(
                f"{character!r} has no meaning in a formula. A column whose name has it goes in "
                "backticks: `like this`.",
                span=(place, place + 1),
            )
    return Token("dot" if word == "." else "name", word, span, word)


@contextmanager
def pointing_into(text: str) -> Iterator[None]:
    """Show `text`, on one line, under any `FormulaError` that is raised with only a span."""
    try:
        yield
    except FormulaError as error:
        start, end = error.span
        line = re.sub(r"\s", " ", text)
        if len(line) > 2 * _CONTEXT:
            end = min(end, start + _CONTEXT // 2)
            first, last = max(start - _CONTEXT // 2, 0), end + _CONTEXT // 2
            lead = "... " if first else ""
            line = lead + line[first:last] + (" ..." if last < len(line) else "")
            start, end = (place - first + len(lead) for place in (start, end))
        raise type(error)(error.message, line, (start, end)) from None
