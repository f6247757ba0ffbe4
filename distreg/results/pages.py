"""One layout of facts, verdicts and tables, written as text or as HTML."""

import html
import math
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH = 88
_LEFT = "text-align:left"
_LABEL = f"{_LEFT};white-space:nowrap;vertical-align:top"
_CELL = "padding:0.15em 0.7em;white-space:pre-wrap"


@dataclass(frozen=True)
class Section:
    """A table of text, under a heading that is also the head of its first column."""

    heading: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Page:
    """A title, labelled facts, a verdict in paragraphs, and tables. All of it is plain text."""

    title: str
    facts: dict[str, str]
    ok: bool
    verdict: Sequence[str]
    sections: Sequence[Section]

    def text(self) -> str:
        """Write the page for a terminal."""
        width = max(map(_width, self.facts), default=0)
        facts = [
            _wrap(f"{_pad(label, width)}  {fact}", width + 2) for label, fact in self.facts.items()
        ]
        blocks = [[self.title, *facts], [_wrap(line) for line in self.verdict]]
        tables = [[[s.heading, *s.columns], *s.rows] for s in self.sections]
        first = max((_width(row[0]) for table in tables for row in table), default=0)
        for table in tables:
            widths = [max(map(len, column)) for column in zip(*table, strict=True)][1:]
            lines = [
                "  ".join([_pad(row[0], first), *map(str.rjust, row[1:], widths)]) for row in table
            ]
            blocks.append([lines[0], "-" * _width(lines[0]), *map(str.rstrip, lines[1:])])
        return "\n\n".join("\n".join(block) for block in blocks)

    def html(self) -> str:
        """Write the page for a notebook, in the notebook's own colours."""
        facts = "".join(
            f"<tr>{_cell('th', label, _LABEL)}{_cell('td', fact, _LEFT)}</tr>"
            for label, fact in self.facts.items()
        )
        verdict = "".join(f'<p style="margin:0.3em 0">{html.escape(x)}</p>' for x in self.verdict)
        colour = "#009e73" if self.ok else "#d55e00"
        # The classes keep MathJax off dollar signs in the user's names.
        return (
            '<div class="distreg tex2jax_ignore mathjax_ignore" style="max-width:52em">'
            f"<p><strong>{html.escape(self.title)}</strong></p>{_table(facts)}"
            f'<div style="border-left:4px solid {colour};background:{colour}1a;'
            f'padding:0.2em 0.7em;margin:0.7em 0">{verdict}</div>'
            f"{''.join(map(_section, self.sections))}</div>"
        )


def _section(section: Section) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        numbers = "".join(_cell(tag, cell, "text-align:right;min-width:3em") for cell in cells[1:])
        return _cell(tag, cells[0], f"{_LEFT};min-width:14em") + numbers

    head = row("th", [section.heading, *section.columns])
    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in section.rows)
    return _table(
        f'<thead><tr style="border-bottom:1px solid #888">{head}</tr></thead><tbody>{body}</tbody>'
    )


def _table(content: str) -> str:
    style = "border-collapse:collapse;margin:0.7em 0;font-variant-numeric:tabular-nums"
    return f'<table style="{style}">{content}</table>' if content else ""


def _cell(tag: str, text: str, style: str) -> str:
    return f'<{tag} style="{_CELL};{style}">{html.escape(text)}</{tag}>'


def _wrap(text: str, indent: int = 0) -> str:
    return textwrap.fill(
        text, WIDTH, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _pad(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def number(value: float, spec: str) -> str:
    """Format a number, leaving NaN blank."""
    return "" if math.isnan(value) else format(value, spec)


def estimates(mean: float, sd: float, lower: float, upper: float) -> list[str]:
    """Format an estimate and its interval to the second digit of its sd."""
    if sd == 0:
        return [f"{mean:.6g}", "fixed", "", ""]
    if not 1e-5 <= sd < 1e7:
        return [f"{x:.3e}" for x in (mean, sd, lower, upper)]
    decimals = max(1 - math.floor(math.log10(sd)), 0)
    return [f"{x:z.{decimals}f}" for x in (mean, sd, lower, upper)]
