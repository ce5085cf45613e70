"""Gathering a fit's residual plots, in one sweep."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.inference.rows import Noise
from regressa.models.fit import Fit
from regressa.models.glm_core import GlmCore
from regressa.plots.canvas import Panel
from regressa.plots.cells import FEW, Cells, Extremes, cloud, copies, gather, row_numbers, strips
from regressa.plots.outcomes import dispersion_of, is_discrete
from regressa.plots.scatter import Scatter, draw_leverage, draw_qq, draw_trended

_MOST_DRAWS = 200
_ROOT_OF_NORMAL = 0.8222  # the mean of the root of a standard normal's size


def residual_panels(fit: Fit, tiles: Tiles, kinds: Sequence[str]) -> list[Panel]:
    """Only a GLM has leverages and a linear predictor. Another fit's residuals are scaled by their spread alone.

    A fit with a law of its own has `_quantile_residuals`: the normal deviates with the same tail areas.
    """
    glm, family = fit if isinstance(fit, GlmCore) else None, fit._family
    dispersion, discrete, rank = dispersion_of(fit, tiles), is_discrete(fit), glm.rank if glm else 0
    own_law = getattr(fit, "_quantile_residuals", None) if getattr(fit, "dispersion", 1) else None
    on_link = glm and glm.link.name != "identity" and not (glm.separated or glm.on_boundary)  # else some are infinite
    log_leverage = tiles.table.rows > FEW  # among many rows, a few have far more than the rest
    needs_leverage = "leverage" in kinds or (not discrete and list(kinds) != ["residuals"])
    form = glm._model.form(tiles.design.layout) if glm and needs_leverage else None

    def work(tile: Tile) -> list[Any]:
        eta = glm._model.eta(tile) if glm else fit._mean(tile)
        mu, count, rows = glm.link.inverse(eta) if glm else eta, copies(tile), row_numbers(tile)
        leverage = glm._model.leverage(tile, glm._model.terms(tile, eta), form) if glm and form else 0 * count
        unit = np.sqrt(dispersion * np.where(leverage < 1, 1 - leverage, np.nan))
        if discrete:
            which, residual, shares = _randomised(Noise(family), dispersion, tile, mu)
            standard, x, numbers = residual, (eta if on_link else mu)[which], rows[which]
        else:
            deviance = fit._tile_loss(tile, mu) if glm else family.deviance(tile.y, mu)
            residual = np.copysign(np.sqrt(np.maximum(deviance, 0) * tile.precision), tile.y - mu)
            standard, x, numbers, shares = residual / unit, eta if on_link else mu, rows, count
            if own_law:
                standard = own_law(tile)
        parts: list[Any] = []
        for kind in kinds:
            if kind == "qq":
                parts += Cells.of((standard,), (shares,), 1024), Extremes.of(abs(standard), numbers, x, standard)
            elif glm and kind == "leverage":
                # Cook's distance is a function of Pearson's residual, so only that has contours.
                y, h = glm._model.residuals(tile, "pearson") / unit, np.log10(leverage) if log_leverage else leverage
                y[leverage == 0] = np.nan
                parts += cloud(h, y, count), Extremes.of(y * y * leverage / (1 - leverage) / rank, rows, h, y)
            else:
                y = residual if kind == "residuals" else np.sqrt(abs(standard))
                parts += cloud(x, y, shares), strips(x, y, shares), Extremes.of(abs(y), numbers, x, y)
        return parts

    found = iter(gather(tiles, work))
    gaussian = family.name == "gaussian"
    x = f"Linear predictor ({glm.link.name} link)" if glm and on_link else "Fitted value"
    plain = "Weighted residual" if tiles.design.recipe.weights else "Residual"
    raw = "Quantile residual (randomised)" if discrete else plain if gaussian else "Deviance residual"
    standard = raw if discrete else "Standardized residual" if gaussian else "Standardized deviance residual"
    standard = "Quantile residual" if own_law else standard
    panels = []
    for kind in kinds:
        if kind == "qq":
            draw = partial(draw_qq, residuals=next(found), extremes=next(found), y=standard)
            panels.append(Panel(draw, "Q-Q plot of the residuals. If the family is right, they follow the line."))
        elif kind == "leverage":
            points, y = next(found), "Standardized residual" if gaussian else "Standardized Pearson residual"
            left = fit.nobs - round(points.sums.sum())
            note = f"{left:,} fitted exactly, not shown" * (left > 0)
            draw = partial(
                draw_leverage, cloud=points, extremes=next(found), rank=rank, y=y, log_x=log_leverage, note=note
            )
            panels.append(Panel(draw, "Residuals against leverage. Rows beyond a contour move the fit the most."))
        else:
            title, y, level, reading = {
                "residuals": ("Residuals against fitted", raw, 0.0, "A bend in the trend suggests a missing term."),
                "scale_location": (
                    "Scale-location",
                    f"√|{'quantile' if discrete or own_law else 'standardized'} residual|",
                    _ROOT_OF_NORMAL,
                    "A slope in the trend suggests that the variance is wrong.",
                ),
            }[kind]
            scatter = Scatter(next(found), next(found), next(found))
            draw = partial(draw_trended, scatter=scatter, title=title, x=x, y=y, level=level)
            panels.append(Panel(draw, f"{title}. {reading}"))
    return panels


def _randomised(noise: Noise, dispersion: float, tile: Tile, mu: Floats) -> tuple[Any, Floats, Floats]:
    """Quantile residuals, with the row of each and how many copies it stands for.

    A row with a frequency gets several draws, since one for all its copies would look like a lump in the data.
    """
    random, count = np.random.default_rng([0, tile.batch.start]), copies(tile)
    most = int(np.clip(min(count.max(initial=1), 2**16 // max(tile.count, 1)), 1, _MOST_DRAWS))
    draws = np.array([noise.quantile_residuals(tile, mu, dispersion, random) for _ in range(most)])
    if most == 1:
        return slice(None), draws[0], count
    used = np.arange(most)[:, None] < count
    which = np.nonzero(used)[1]
    return which, draws[used], (count / np.minimum(count, most))[which]
