"""A tree's diagram and pruning curve, and a forest's plots of its out-of-bag predictions."""

from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from regressa.arrays import Floats
from regressa.design.tiles import Tile
from regressa.display.summary import figure
from regressa.errors import DataError
from regressa.models.forest_fit import ForestFit
from regressa.models.training import Reread
from regressa.models.tree import TreeFit
from regressa.plots.canvas import BLUE, GREY, LITERAL, RED, Panel, Scale, dress, legend, shown
from regressa.plots.kinds import Kind, Kinds, Request
from regressa.plots.outcomes import response_label
from regressa.trees.nodes import COUNT, DEPTH, MEAN

_DRAWN_NODES = 31


def tree_kinds(fit: TreeFit) -> Kinds:
    diagram = Kind(lambda _: [_diagram(fit)], "Tree")
    curve = Panel(partial(_draw_pruning, fit), "The training and held-out errors against the number of leaves.")
    return {
        "diagnostics": diagram._replace(section=""),
        "tree": diagram,
        "pruning": Kind(lambda _: [curve], "Tree") if fit._subtrees else "It needs pruning by cross-validation.",
    }


def _diagram(fit: TreeFit) -> Panel:
    reading, statistics = fit._reading, fit._nodes
    nodes, deepest = reading.top(_DRAWN_NODES if len(statistics) <= _DRAWN_NODES else _DRAWN_NODES // 2)
    ends = [node for node in nodes if statistics[node, DEPTH] == deepest or not reading.children(node)]
    across = {node: float(place) for place, node in enumerate(ends)}
    for node in reversed(nodes):
        across.setdefault(node, sum(across.get(child, 0.0) for child in reading.children(node)) / 2)
    low, high = statistics[nodes, MEAN].min(), statistics[nodes, MEAN].max()
    conditions = {node: shown(reading.condition(node, brief=True), 40) for node in nodes[1:]}
    texts = {node: _in_lines(text) for node, text in conditions.items()}
    widest = max((len(line) for text in texts.values() for line in text.split("\n")), default=0)

    def draw(ax: Axes) -> None:
        for node in nodes:
            x, y, mean = across[node], -statistics[node, DEPTH], statistics[node, MEAN]
            if node:
                above = across[int(reading.parents[node])]
                ax.plot([above, x, x], [y + 1, y + 1, y], color="#999999", linewidth=1, zorder=1)
                plain = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
                ax.text(
                    x, y + 0.54, texts[node], ha="center", va="center", size=8, bbox=plain, gid="condition", **LITERAL
                )
            shade = colormaps["Blues"](0.04 + 0.5 * (mean - low) / (high - low or 1))
            leaf = not reading.children(node)
            box = {"boxstyle": "round,pad=0.3", "facecolor": shade, "edgecolor": "#222222" if leaf else "#999999"}
            box["linestyle"] = "--" if node in ends and not leaf else "-"
            label = f"{figure(mean, 4)}\nn = {statistics[node, COUNT]:,.0f}"
            ax.text(x, y, label, ha="center", va="center", size=8, bbox=box, gid="node")
        note = f"Boxes: {shown(response_label(fit))}, and rows" + "; dashed ones split further" * (deepest < fit.depth)
        dress(ax, f"Tree of {fit.n_leaves:,} {'leaves' if fit.n_leaves > 1 else 'leaf'}", Scale(""), "", note)
        ax.set(xlim=(-0.6, len(ends) - 0.4), ylim=(-deepest - 0.35, 0.35))
        ax.set_axis_off()

    size = (0.4 + len(ends) * max(0.85, 0.068 * widest + 0.1), 1.4 + 1.0 * deepest)
    return Panel(draw, "The tree's splits, with each node's prediction and rows.", (max(size[0], 4.8), size[1]))


def _in_lines(text: str) -> str:
    """On two lines, broken at the space nearest to the middle."""
    spaces = [place for place, letter in enumerate(text) if letter == " " and text[place - 1] not in "<=>"]
    if len(text) <= 11 or not spaces:
        return text
    at = min(spaces, key=lambda place: abs(2 * place - len(text)))
    return f"{text[:at]}\n{text[at + 1 :]}"


def _draw_pruning(fit: TreeFit, ax: Axes) -> None:
    assert fit._subtrees
    _, leaves, train, test, error, chosen = fit._subtrees
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")
    ax.tick_params(which="minor", labelbottom=False)
    ax.fill_between(leaves, test - error, test + error, color=RED, alpha=0.2, linewidth=0)
    lines = ax.plot(leaves, train, ".-", color=BLUE, gid="train") + ax.plot(leaves, test, ".-", color=RED, gid="test")
    ax.axvline(leaves[chosen], color=GREY, linewidth=1, linestyle="--")
    note = f"± one standard error; dashed: the fit, with {leaves[chosen]:,}"
    dress(ax, "Pruning", Scale("Leaves"), "Share of the squared error left", note)
    legend(ax, lines, ["Training", "Held out"])


def forest_kinds(fit: ForestFit, common: Kinds) -> Kinds:
    """A forest all but reproduces its training rows, so the common plots of those use out-of-bag predictions."""

    @cache
    def honest(asked: Request) -> Request:
        try:
            fit._training(asked.data)
        except DataError:  # other rows, which no tree has seen; a kind that needs the training rows will refuse
            return asked
        return replace(asked, fit=_OutOfBag.of(fit, fit.oob_predictions(data=asked.data)))

    def out_of_bag(kind: Kind) -> Kind:
        return Kind(lambda asked: kind.panels(honest(asked)), kind.section and "Out of bag", kind.takes_term)

    kinds: dict[str, Any] = {
        name: out_of_bag(kind) for name, kind in common.items() if isinstance(kind, Kind) and name != "effect"
    }
    if not fit._out_of_bag.rows:
        return dict.fromkeys((*kinds, "oob", "importance"), "No tree left out any row. Use more rows or trees.")
    curve = Panel(partial(_draw_curve, fit), "The out-of-bag error against the number of trees.")
    importance = Kind(lambda asked: [fit.importance(data=asked.data)._panel()], "Forest")
    return kinds | {
        "diagnostics": Kind(lambda asked: [curve, *importance.panels(asked), *kinds["diagnostics"].panels(asked)[:2]]),
        "oob": Kind(lambda _: [curve], "Forest"),
        "importance": importance,
    }


@dataclass(frozen=True, eq=False, repr=False)
class _OutOfBag(ForestFit):
    forest: ForestFit
    found: Floats

    @staticmethod
    def of(forest: ForestFit, found: Floats) -> "_OutOfBag":
        own = {field.name: getattr(forest, field.name) for field in fields(forest)}
        return _OutOfBag(**own, forest=forest, found=found)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a cluster's workers. A model file has no place for this class."""
        return _OutOfBag.of, (self.forest, self.found)

    def _mean(self, tile: Tile) -> Floats:
        return tile.of_kept(self.found[tile.batch.start : tile.batch.stop])

    def _training(self, *arguments: Any, **options: Any) -> Reread:
        read = super()._training(*arguments, **options)
        return read._replace(tiles=read.tiles.where(lambda tile: ~np.isnan(self._mean(tile))))


def _draw_curve(fit: ForestFit, ax: Axes) -> None:
    trees, error = (fit.oob_curve[name].to_numpy() for name in ("trees", "rmse"))
    ax.plot(trees, error, ".-" if len(trees) < 30 else "-", color=BLUE, gid="oob")
    dress(ax, "Out-of-bag error", Scale("Trees"), "RMSE", "More trees help for as long as it falls")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
