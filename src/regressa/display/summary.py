"""A summary as a small document, and its text and HTML forms."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any
from unicodedata import combining, east_asian_width

import numpy as np

from regressa.arrays import Floats

SIGNIFICANCE = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_WIDTH = 100
_SHOWN_ROWS = 500


@dataclass(frozen=True)
class Grid:
    """Cells that are already text. `align` has an l or an r for each column."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    footer: str = ""

    def text(self) -> str:
        lines = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(text_width, column)) for column in zip(*lines, strict=True)]
        padded = ["  ".join(map(_pad, line, widths, self.align)).rstrip() for line in lines]
        return "\n".join(padded + ["---", self.footer] * bool(self.footer))

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ({"l": "left", "r": "right"}[side] for side in self.align)
            parts = (
                f'<{tag} style="text-align:{side}">{as_html(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "\n".join(row(cells, "td") for cells in self.rows)
        footer = f"<p><small>{as_html(self.footer)}</small></p>" if self.footer else ""
        return f"<table>\n<thead>{row(self.header, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>{footer}"


@dataclass(frozen=True, repr=False)
class Summary:
    title: str
    call: Sequence[tuple[str, str]]
    grid: Grid | None
    facts: Sequence[tuple[str, str]]
    notes: Sequence[str]
    checks: Sequence[tuple[str, str, str]] = ()  # a verdict, an assumption, and what the result means
    more: Sequence[Grid] = ()  # further tables, after the first

    def __repr__(self) -> str:
        width = max((len(label) for label, _ in self.facts), default=0)
        parts = [
            "\n".join([printable(self.title), *(f"{label}: {printable(value)}" for label, value in self.call)]),
            self.grid.text() if self.grid else "",
            *(grid.text() for grid in self.more),
            "\n".join(f"{label:>{width}}: {printable(value)}" for label, value in self.facts),
            "\n".join(wrapped(note) for note in self.notes),
            "\n".join(f"{verdict.upper()}: {name}\n{wrapped(text, '    ')}" for verdict, name, text in self.checks),
        ]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        call = "".join(f"<br>{label}: <code>{as_html(value)}</code>" for label, value in self.call)
        facts = "<br>".join(f"{label}: {as_html(value)}" for label, value in self.facts)
        notes = "".join(f"<p>{as_html(note)}</p>" for note in self.notes)
        notes += Grid(("Verdict", "Assumption", "Meaning"), self.checks, "lll").html() if self.checks else ""
        grid = "\n".join(each.html() for each in (self.grid, *self.more) if each)
        return as_plain_html(f"<p><strong>{as_html(self.title)}</strong>{call}</p>\n{grid}\n<p>{facts}</p>\n{notes}")


def as_html(text: str) -> str:
    return escape(printable(text))


def as_plain_html(content: str) -> str:
    """The classes stop a notebook from reading a name like $x_$ as mathematics."""
    return f'<div class="regressa tex2jax_ignore mathjax_ignore">\n{content}\n</div>'


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def printable(text: str) -> str:
    """Control characters spelt out, so that a name cannot break a line or steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def text_width(text: str) -> int:
    return len(text) if text.isascii() else sum(0 if combining(c) else 1 + (east_asian_width(c) in "WF") for c in text)


def _pad(text: str, width: int, side: str) -> str:
    space = " " * (width - text_width(text))
    return text + space if side == "l" else space + text


def figure(value: float, digits: int = 5) -> str:
    """With R's spellings of the values that are not finite."""
    if not np.isfinite(value):
        return "NA" if value != value else "Inf" if value > 0 else "-Inf"
    if 10**digits <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def aligned_figures(values: Floats, digits: int = 4) -> list[str]:
    """With a common number of decimals that gives the smallest `digits` digits, unless that takes too many."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    decimals = max(digits - 1 - int(np.floor(np.log10(sizes.min()))), 0) if len(sizes) else 0
    form = f".{decimals}f" if decimals <= 7 and sizes.max(initial=0) * 10**decimals < 1e11 else f".{digits - 1}e"
    return [format(value + 0.0, form) if np.isfinite(value) else figure(value) for value in values]


def p_text(p: float) -> str:
    return "NA" if p != p else "<2e-16" if p < 2e-16 else f"{p:.2e}" if p < 1e-4 else f"{p:#.3g}"


def stars(p: float) -> str:
    return "***" if p < 0.001 else "**" if p < 0.01 else "*" if p < 0.05 else "." if p < 0.1 else ""


def grid_of(columns: Mapping[str, Sequence[Any]]) -> Grid:
    """Every row of a table, with its text whole and its numbers rounded."""
    cells, align = [], ""
    for name, values in columns.items():
        known = {type(value) for value in values} - {type(None)}
        if known and known <= {float, np.float64}:
            numbers = np.array(values, float)
            cells.append(list(map(p_text, numbers)) if name == "p_value" else aligned_figures(numbers, 3))
        else:
            cells.append(["" if value is None else str(value) for value in values])
        align += "r" if known <= {int, float, np.float64} else "l"
    return Grid(tuple(columns), list(zip(*cells, strict=True)), align)


def coefficient_grid(names: Sequence[str], estimate: Floats, error: Floats, p: Floats, letter: str) -> Grid:
    footer = SIGNIFICANCE
    if len(names) > _SHOWN_ROWS:
        footer = f"The other {len(names) - _SHOWN_ROWS:,} coefficients are in tidy(), or --json. {footer}"
        names, estimate, error, p = (each[:_SHOWN_ROWS] for each in (names, estimate, error, p))  # type: ignore[assignment]
    statistics = [f"{value:.3f}" if abs(value) < 1e6 else figure(value, 4) for value in estimate / error]
    columns = (names, aligned_figures(estimate), aligned_figures(error), statistics, map(p_text, p), map(stars, p))
    header = ("", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", "")
    return Grid(header, list(zip(*columns, strict=True)), "lrrrrl", footer)


def with_intervals(grid: Grid, columns: Mapping[str, Floats], level: float, ratios: bool) -> Grid:
    """A grid of coefficients with `tidy`'s intervals. Errors are on another scale than ratios, so there they go."""
    titles = {"conf_low": f"{50 - 50 * level:g} %", "conf_high": f"{50 + 50 * level:g} %"}
    titles = {"estimate": "exp(Estimate)"} | titles if ratios else titles
    added = zip(*(aligned_figures(columns[name][: len(grid.rows)]) for name in titles), strict=True)
    kept, lines = 1 if ratios else 3, zip((grid.header, *grid.rows), (titles.values(), *added), strict=True)
    header, *rows = ((*line[:kept], *cells, *line[3:]) for line, cells in lines)
    return Grid(header, rows, grid.align[:kept] + "r" * len(titles) + grid.align[3:], grid.footer)
