"""A mixture's regressions among its rows, and a series with its hidden states."""

import numpy as np
from matplotlib.axes import Axes

from regressa.column import Column
from regressa.design.tiles import Tiles
from regressa.errors import OptionError, suggestion
from regressa.models.hmm_fit import HmmFit
from regressa.models.mixture import MixtureFit
from regressa.models.regime_fit import RegimeFit
from regressa.plots import outcomes
from regressa.plots.canvas import GREY, Panel, Scale, colour, dress, legend
from regressa.plots.coefficients import estimates_panel
from regressa.plots.cost import draw_history
from regressa.plots.effects import rows_along, sampled_predictors
from regressa.plots.kinds import Kind, Kinds, Request

_MOST_DOTS, _MOST_BANDS, _MOST_PANELS = 4000, 1000, 3
_WIDE = (7.0, 3.7)


def mixture_kinds(fit: MixtureFit) -> Kinds:
    def components(asked: Request) -> list[Panel]:
        names = asked.predictors(_MOST_PANELS)
        return [_lines_panel(fit, asked.tiles, name) for name in names] or [_histogram_panel(fit, asked.tiles)]

    return _common(fit) | {"diagnostics": Kind(components), "components": Kind(components, "Components", True)}


def hmm_kinds(fit: HmmFit) -> Kinds:
    def regimes(asked: Request) -> list[Panel]:
        labels = fit._timeline.labels
        if asked.term is not None and asked.term not in labels:
            raise OptionError(f"The fit has no sequence '{asked.term}'. {suggestion(asked.term, labels, 'sequences')}")
        return _series_panels(fit, asked.tiles, 0 if asked.term is None else labels.index(asked.term))

    return _common(fit) | {"diagnostics": Kind(regimes), "regimes": Kind(regimes, "Regimes", True)}


def _common(fit: RegimeFit) -> Kinds:
    def coefficients(_: Request) -> list[Panel]:
        link = str(fit.family.canonical_link)
        return [estimates_panel(fit._names, fit.tidy(), np.arange(len(fit._names)), link)]

    def history(ax: Axes) -> None:
        draw_history(ax, fit.history, "Log-likelihood by step", "Step", "Log-likelihood", "Of the last run of EM")

    return {
        "coefficients": Kind(coefficients, "Coefficients"),
        "history": Kind(lambda _: [Panel(history, "The log-likelihood at each step of EM.")]),
    }


def _keys(fit: RegimeFit) -> list[str]:
    return [f"{fit._noun.title()} {k + 1} ({share:.0%})" for k, share in enumerate(fit.shares)]


def _lines_panel(fit: MixtureFit, tiles: Tiles, name: str) -> Panel:
    sample, weights, (y, own) = sampled_predictors(tiles, lambda tile: [tile.y, fit._posterior(tile).argmax(0)])
    tile, grid, scale, places = rows_along(tiles, sample, weights, name)
    some = slice(None, None, len(y) // _MOST_DOTS + 1)
    means = tile.for_all_rows(fit._means(tile), fit.components)
    x = outcomes.along(Column(tiles.table.columns[name].kind, sample[name]))
    if scale.levels:
        x = (sample[name][some, None] == grid).argmax(axis=1) + np.linspace(-0.25, 0.25, len(x[some]))
    else:
        x = x[some]

    def draw(ax: Axes) -> None:
        ax.scatter(x, y[some], 7, [colour(int(k)) for k in own[some]], alpha=0.45, linewidths=0, gid="rows")
        style = {"linestyle": "", "marker": "D", "markeredgecolor": "white"} if scale.levels else {}
        lines = [ax.plot(places, mean, color=colour(k), **style)[0] for k, mean in enumerate(means)]  # type: ignore[arg-type]
        legend(ax, lines, _keys(fit))
        note = "Rows by their likeliest component" + "; lines with the others typical" * (len(sample) > 1)
        dress(ax, "Components", scale, outcomes.response_label(fit), note)

    return Panel(draw, f"Each component's mean along {scale.label}, among the rows.")


def _histogram_panel(fit: MixtureFit, tiles: Tiles) -> Panel:
    (y, *chances), _ = outcomes.sampled(tiles, lambda tile: [tile.y, *fit._posterior(tile)])
    whole = (y == np.rint(y)).all() and np.ptp(y) < 80
    edges = np.arange(y.min() - 0.5, y.max() + 1) if whole else np.histogram_bin_edges(y, 50)

    def draw(ax: Axes) -> None:
        below, bars = np.zeros(len(edges) - 1), []
        for k, each in enumerate(chances):
            above = below + np.histogram(y, edges, weights=each)[0] / len(y)
            bars.append(ax.stairs(above, edges, baseline=below, fill=True, color=colour(k)))
            below = above
        legend(ax, bars, _keys(fit))
        dress(ax, "Components", Scale(outcomes.response_label(fit)), "Share of the rows", "Divided by membership")

    return Panel(draw, "A histogram of the response, divided among the components.")


def _series_panels(fit: HmmFit, tiles: Tiles, sequence: int) -> list[Panel]:
    line, y = fit._timeline, np.empty(len(fit._timeline))
    y[line.steps], steps = tiles.per_row(lambda tile: tile.y)[0], slice(*line.starts[sequence : sequence + 2])
    times = Column(line.kind, line.times[steps])
    x, y, path = outcomes.along(times), y[steps], fit._path[steps]
    scale = outcomes.scale_of(line.time.text if line.time and not line.time.is_array else "Step", times)
    which = f"; sequence {line.labels[sequence]}, one of {len(line.labels):,}" * (len(line.labels) > 1)
    some, cuts = slice(None, None, len(x) // _MOST_DOTS + 1), np.arange(0, len(x), len(x) // _MOST_BANDS + 1)
    chances = np.add.reduceat(fit._smoothed[:, steps], cuts, axis=1) / np.diff(cuts, append=len(x))

    def series(ax: Axes) -> None:
        ax.plot(x[some], y[some], color=GREY, linewidth=0.4, alpha=0.5, zorder=1)
        dots = [
            ax.scatter(x[some][path[some] == k], y[some][path[some] == k], 8, colour(k), linewidths=0)
            for k in range(fit.states)
        ]
        legend(ax, dots, _keys(fit))
        thinned = f"; one step in {some.step:,}" * (some.step > 1)
        dress(ax, "Regimes", scale, outcomes.response_label(fit), f"By the likeliest path{thinned}{which}")

    def bands(ax: Axes) -> None:
        ax.stackplot(x[cuts], chances, colors=[colour(k) for k in range(fit.states)], linewidth=0, step="mid")
        ax.set_ylim(0, 1)
        dress(ax, "Smoothed probabilities", scale, "Probability", f"Given the whole series{which}")

    return [
        Panel(series, "The series, coloured by its likeliest path of states.", _WIDE),
        Panel(bands, "The probability of each state over time.", _WIDE),
    ]
