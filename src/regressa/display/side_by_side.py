"""Several fits' numbers in columns, as text, Markdown, HTML and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from regressa.display.markup import as_latex, as_markdown
from regressa.display.summary import Grid, as_html, as_plain_html, text_width, wrapped


class Cell(NamedTuple):
    text: str = ""
    stars: str = ""


class Row(NamedTuple):
    label: str
    cells: Sequence[Cell]


@dataclass(frozen=True, repr=False)
class SideBySide:
    """It prints as text, and shows as HTML in a notebook. Stars hang to the right, so that the numbers line up."""

    labels: Sequence[str]
    estimates: Sequence[Row]
    statistics: Sequence[Row]
    note: str

    def text(self) -> str:
        def padded(cell: Cell) -> str:
            return cell.text + cell.stars.ljust(2 if cell.text.endswith((")", "]")) else 3)

        rows = [[label, *map(padded, cells)] for label, cells in (*self.estimates, *self.statistics)]
        header = ["", *(f"{label}   " for label in self.labels)]
        head, *lines = Grid(header, rows, "l" + "r" * len(self.labels)).text().split("\n")
        rule, count = "-" * max(map(text_width, (head, *lines))), len(self.estimates)
        return "\n".join([head, rule, *lines[:count], rule, *lines[count:], rule, wrapped(self.note)])

    def markdown(self) -> str:
        rows = [[label, *map("".join, cells)] for label, cells in (*self.estimates, *self.statistics)]
        head, *lines = (f"| {' | '.join(map(as_markdown, row))} |" for row in (["", *self.labels], *rows))
        return "\n".join([head, "|:--|" + ":-:|" * len(self.labels), *lines, "", as_markdown(self.note)])

    def html(self) -> str:
        def cell(tag: str, text: str, stars: str = "") -> str:
            hanging = f'<span style="display:inline-block;width:1.5em;text-align:left">{stars}</span>'
            return f'<{tag} style="text-align:right">{as_html(text)}{hanging}</{tag}>'

        def body(rows: Sequence[Row]) -> str:
            lines = (
                f'<tr><td style="text-align:left">{as_html(label)}</td>{"".join(cell("td", *c) for c in cells)}</tr>\n'
                for label, cells in rows
            )
            return f'<tbody style="border-top:1px solid">\n{"".join(lines)}</tbody>\n'

        head = f"<thead><tr><th></th>{''.join(cell('th', label) for label in self.labels)}</tr></thead>\n"
        table = f'<table style="border-collapse:collapse">\n{head}{body(self.estimates)}{body(self.statistics)}</table>'
        return as_plain_html(f"{table}\n<p><small>{as_html(self.note)}</small></p>")

    def latex(self) -> str:
        """A tabular, which needs no package, and the note as a paragraph under it."""

        def number(cell: Cell) -> str:
            text = re.sub(r"(?<!e)-(?=\d|Inf)", "$-$", as_latex(cell.text))
            return text + (rf"\rlap{{$^{{{cell.stars}}}$}}" if cell.stars else "")

        def lines(rows: Sequence[Row]) -> list[str]:
            return [" & ".join([as_latex(label), *map(number, cells)]) + r" \\" for label, cells in rows] + [r"\hline"]

        columns = r"r@{\hspace{2em}}" * len(self.labels)
        head = " & ".join(["", *map(as_latex, self.labels)]) + r" \\"
        start = [rf"\begin{{tabular}}{{l{columns}}}", r"\hline", head, r"\hline"]
        end = [r"\end{tabular}", "", rf"{{\footnotesize {as_latex(self.note)}\par}}"]
        return "\n".join([*start, *lines(self.estimates), *lines(self.statistics), *end])

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()
