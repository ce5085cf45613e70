"""A Bayesian fit's posteriors, chains and predictive checks."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.design.rows import drawn
from regressa.design.tiles import Tile
from regressa.models.bayes_fit import BayesFit
from regressa.plots.canvas import BLUE, GREY, Panel, Scale, colour, dress, legend, say
from regressa.plots.coefficients import columns_of, estimates_panel, shown_columns
from regressa.plots.kinds import Kind, Kinds, Request

_MOST = 12
_REPLICATES = 50
_ROWS = 20_000


def bayes_kinds(fit: BayesFit) -> Kinds:
    no_chains, has_law = 'Only MCMC has chains. Fit with method="mcmc".', fit.family.law is not None
    return {
        "diagnostics": Kind(lambda asked: [_coefficients(fit, None), *(_checks(fit, asked) if has_law else ())]),
        "posterior": Kind(lambda asked: _posteriors(fit, asked.term), "Posterior", True),
        "trace": Kind(lambda asked: _traces(fit, asked.term), "Chains", True) if fit.method == "mcmc" else no_chains,
        "predictive": Kind(partial(_checks, fit), "Predictive checks" * has_law),
        "coefficients": Kind(lambda asked: [_coefficients(fit, asked.term)], "Coefficients", True),
    }


def _chosen(fit: BayesFit, term: str | None) -> list[int]:
    """Among the coefficients and the family's own parameter."""
    names = fit._parameter_names
    own = [k for k in range(fit._design.size, len(names)) if term in (None, names[k])]
    return own if own and term is not None else columns_of(fit._design, term) + own


def _coefficients(fit: BayesFit, term: str | None) -> Panel:
    return estimates_panel(fit._names, fit.tidy(), shown_columns(fit._design, term), fit.link.name, credible=True)


def _posteriors(fit: BayesFit, term: str | None) -> list[Panel]:
    draws, names, chosen = fit._natural(fit._predictive.draws), fit._parameter_names, _chosen(fit, term)
    note = "The middle 95% is shaded" + f"; {_MOST} of {len(chosen):,} parameters" * (len(chosen) > _MOST)
    return [
        Panel(partial(_draw_posterior, draws[:, k], names[k], note), f"The posterior of {names[k]}.")
        for k in chosen[:_MOST]
    ]


def _draw_posterior(draws: Floats, name: str, note: str, ax: Axes) -> None:
    first, low, lower, upper, high, last = np.quantile(draws, [0.002, 0.025, 0.25, 0.75, 0.975, 0.998])
    if lower == upper:
        say(ax, f"Held at {lower:g}.")
    else:
        width = (upper - lower) * len(draws) ** -0.2
        grid = np.linspace(max(first, lower - 8 * (upper - lower)), min(last, upper + 8 * (upper - lower)), 200)
        density = np.exp(-np.square((grid[:, None] - draws) / width) / 2).mean(axis=1) / (width * np.sqrt(2 * np.pi))
        ax.plot(grid, density, color=BLUE, gid="density")
        ax.fill_between(grid, density, where=(grid >= low) & (grid <= high), color=BLUE, alpha=0.18, linewidth=0)
        if grid[0] < 0 < grid[-1]:
            ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
        ax.set_ylim(0)
    dress(ax, name, Scale("Value"), "Posterior density", note)


def _traces(fit: BayesFit, term: str | None) -> list[Panel]:
    assert fit._posterior.chains is not None
    chains, names = np.array([fit._natural(chain) for chain in fit._posterior.chains]), fit._parameter_names

    def draw(k: int, ax: Axes) -> None:
        for place, chain in enumerate(chains[..., k]):
            ax.plot(chain, color=colour(place), linewidth=0.4, alpha=0.7)
        dress(ax, names[k], Scale("Draw"), "Value", "A colour for each chain; they should be alike")

    return [Panel(partial(draw, k), f"The chains of {names[k]}.") for k in _chosen(fit, term)[:_MOST]]


def _checks(fit: BayesFit, asked: Request) -> list[Panel]:
    """The responses beside replicates of them. Each row counts as often as its frequency."""
    share, seed = _ROWS / max(fit._origin.census.counted, 1), fit._plan.seed

    def work(tile: Tile) -> Floats:
        tile = drawn(tile, share, seed)
        counts = np.ones(tile.count) if tile.frequency is None else tile.frequency
        return np.vstack([counts, tile.y, fit._predictive.replicates(tile, tile.precision, _REPLICATES, seed)])

    table = np.hstack(list(asked.tiles.each(work)))
    counts, values, response = table[0] / table[0].sum(), table[1:], fit._design.response
    low, high = np.nanquantile(values[1:], [0.001, 0.999])
    grid = np.linspace(min(low, values[0].min()), max(high, values[0].max()), 400)
    grid = np.concatenate([[grid[0] - np.ptp(grid) / 30], grid, [grid[-1] + np.ptp(grid) / 30]])
    shares = [np.bincount(np.searchsorted(grid, each), counts, len(grid) + 1)[:-1].cumsum() for each in values]

    def draw(ax: Axes) -> None:
        lines = ax.plot(grid, np.transpose(shares[1:]), color=BLUE, alpha=0.2, linewidth=0.7, drawstyle="steps-post")
        own = ax.plot(grid, shares[0], color="black", linewidth=1.5, drawstyle="steps-post", gid="observed")
        legend(ax, [own[0], lines[0]], ["Observed", f"{_REPLICATES} replicates"], "lower right")
        note = "If the model is right, the data look like its replicates"
        dress(ax, "Predictive check", Scale(response.label if response else ""), "Share at or below", note)

    return [Panel(draw, "The responses' distribution, beside those of replicates from the posterior.")]
