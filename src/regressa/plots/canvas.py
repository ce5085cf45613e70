"""Figures, axes and text. Nothing here changes Matplotlib's settings, and users' text is never read as markup."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regressa.display.summary import printable
from regressa.errors import OptionError

# Okabe and Ito's colours, which stay apart for the colour-blind.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31", "#7f7f7f", "#5e3c99")
BLUE, RED = COLOURS[:2]
GREY = "#666666"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
PANEL_SIZE = (4.8, 3.7)
_MOST_TICKS = 30


class Panel(NamedTuple):
    """One picture, ready to draw."""

    draw: Callable[[Axes], None]
    description: str
    size: tuple[float, float] = PANEL_SIZE


class Scale(NamedTuple):
    """What runs along an axis: numbers, days since 1970, or the places 0, 1, ... of levels."""

    label: str
    levels: Sequence[str] = ()
    dated: bool = False


class _ShownOnce(Figure):
    def _repr_html_(self) -> Any:
        # A notebook shows a cell's value and then every open figure, so this one would appear twice.
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return super()._repr_html_()


def arrange(panels: Sequence[Panel], ax: Any) -> Figure:
    """Draw on the given axes, or on a new figure of pyplot's."""
    axes = _new_axes(panels) if ax is None else list(np.ravel(np.array(ax, object)))
    if not all(isinstance(each, Axes) for each in axes):
        raise OptionError(f"ax must be Matplotlib axes, or an array of them, not a {type(ax).__name__}.")
    if len(axes) < len(panels):
        raise OptionError(
            f"This plot has {len(panels)} panels, but ax has {len(axes)}. Give an array of {len(panels)} axes, or ask "
            "for one panel by its kind or term."
        )
    for panel, each in zip(panels, axes, strict=False):
        panel.draw(each)
    return axes[0].figure.figure  # that of a subfigure is the whole, and the whole's is itself


def _new_axes(panels: Sequence[Panel]) -> list[Any]:
    from matplotlib import pyplot

    count = len(panels)
    columns = 2 if count == 4 else min(count, 3 if count <= 12 else 4)
    rows = -(-count // columns)
    width, height = np.max([panel.size for panel in panels], axis=0)
    size = (max(width, 6.0), max(height, 4.4) if height == PANEL_SIZE[1] else height)
    figure = pyplot.figure(
        figsize=size if count == 1 else (columns * width, rows * height), layout="constrained", FigureClass=_ShownOnce
    )
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def shown(text: str, most: int = 44) -> str:
    """A name on one line, without its middle if it is long."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def dress(ax: Axes, title: str, x: Scale, y: str, note: str = "") -> None:
    """The note goes in small type under the title."""
    ax.set_title(shown(title, 52), loc="left", fontsize=11, fontweight="bold", pad=17, **LITERAL)
    ax.annotate(note, (0, 1), (0, 5), "axes fraction", "offset points", fontsize=8, color=GREY, **LITERAL)
    ax.set_xlabel(shown(x.label, 56), **LITERAL)
    ax.set_ylabel(shown(y), **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize(8)
    # A common power of ten would stand where the note does.
    if max(map(abs, ax.get_ylim())) >= 1e6 or np.ptp(ax.get_ylim()) < 1e-3 * max(1, *map(abs, ax.get_ylim())):
        ax.yaxis.set_major_formatter(lambda value, _: f"{value:,.12g}")
    if x.levels:
        places = range(0, len(x.levels), -(-len(x.levels) // _MOST_TICKS))
        labels = [shown(x.levels[place], 24) for place in places]
        crowded = len(labels) * (max(map(len, labels)) + 1) > 48
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        style = {} if not crowded else slant if len(labels) <= 14 else {"rotation": 90, "fontsize": 8}
        ax.set_xticks(places, labels, **style, **LITERAL)
        ax.set_xlim(-0.6, len(x.levels) - 0.4)
    elif x.dated:
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], place: Any = "best") -> None:
    """The labels are set afterwards, since Matplotlib hides one that starts with an underscore."""
    handles = handles[: len(COLOURS)]
    box = ax.legend(handles, ["-"] * len(handles), loc=place, fontsize=8, framealpha=0.85, edgecolor="none")
    for text, label in zip(box.get_texts(), labels, strict=False):
        text.set(text=shown(label), **LITERAL)


def colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def say(ax: Axes, message: str) -> None:
    """In place of a picture."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color=GREY, transform=ax.transAxes, **LITERAL)
    ax.set(xticks=[], yticks=[])
