"""The checks of a mixed model. They judge the residuals from each row's own group, and the groups' effects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.groupings import Grouped
from regressa.design.matrix import Form
from regressa.design.tiles import Tile, Tiles
from regressa.families.laws import Counts
from regressa.inference import scatter
from regressa.inference.checks import RULES, SIGNIFICANCE, Check, collinearity, verdict_on
from regressa.inference.departures import SAMPLED, UNTESTABLE, Departure, Examined
from regressa.inference.distributions import f_tail
from regressa.inference.remembered import remembering
from regressa.inference.rows import Expected, Glm, Residual
from regressa.multilevel.effects import Effects

_ADVICE = {
    "bonferroni": "Check it for an error, and compare the fit without it.",
    "breusch_pagan": "The estimates stand, but their errors do not: use weights, or a log of the response.",
    "dispersion": "The errors are too small: add a random effect for each row, or use negative_binomial for counts.",
}


@dataclass(frozen=True, eq=False)
class WithinGroups(Glm):
    """With the groups' effects in its predictions and leverages. Its residuals are scaled to have one variance."""

    groupings: tuple[Grouped, ...]
    effects: Effects
    dispersion: float

    def eta(self, tile: Tile) -> Floats:
        return super().eta(tile) + self.effects.added(*self._groups(tile))

    def leverage(self, tile: Tile, terms: Expected, form: Form | None = None) -> Floats:
        root = self.estimates.inverse.root * self.dispersion**0.5
        errors = np.vstack([np.empty((0, root.shape[1])), *(x.T @ root for _, x in tile.x.expanded())])
        variance = self.effects.variance(*self._groups(tile), errors)
        return np.minimum(variance * terms.curvature * tile.precision / self.dispersion, 1.0)

    def left(self, tile: Tile) -> Floats:
        """The share of each row's variance that stays in its residual."""
        return 1 - self.leverage(tile, self.terms(tile, self.eta(tile)))

    def residuals(self, tile: Tile, kind: Residual, dispersion: float = 1.0, seed: int = 0) -> Floats:
        return super().residuals(tile, kind, dispersion, seed) / np.sqrt(np.maximum(self.left(tile), 1e-12))

    def _groups(self, tile: Tile) -> tuple[list[Integers], list[Floats]]:
        return [each.codes(tile) for each in self.groupings], [each.columns(tile) for each in self.groupings]


def check_mixed(tiles: Tiles, model: WithinGroups, rows: int, estimated_theta: bool) -> Iterator[Check]:
    model = remembering(tiles, remembering(tiles, model, "eta"), "left")

    def sums(tile: Tile) -> Floats:
        return tile.count_up(np.array([model.residuals(tile, "pearson") ** 2, model.left(tile), tile.y * (1 - tile.y)]))

    pearson, free, varied = tiles.sum(sums).tolist()
    fit = Examined(tiles, model, model.dispersion, pearson, rows, rows, free if model.linear else np.inf)
    found = {"bonferroni": scatter.outliers(fit, model.dispersion, SIGNIFICANCE)}
    if model.linear:
        found["breusch_pagan"] = _constant_variance(fit, free / rows)
        found["shapiro_wilk"] = scatter.shapiro_wilk(fit)
    elif not estimated_theta and (isinstance(model.law, Counts) or varied > 0):
        found["dispersion"] = scatter.overdispersion(fit)
    yield collinearity(tiles.design, model.estimates.inverse, model.estimates.estimated)
    for test, departure in found.items():
        check, usual = verdict_on(test, departure), RULES[test].advice
        yield check._replace(meaning=check.meaning.replace(usual, _ADVICE.get(test, usual)))
    if model.linear:
        yield _normal_effects(model)


def _constant_variance(fit: Examined, share: float) -> Departure:
    """A group's residuals are not independent, so the rows count only by the `share` that their groups leave free."""
    estimated = int(fit.model.estimates.estimated.sum())
    if not (df := estimated - fit.tiles.design.recipe.intercept):
        return UNTESTABLE
    found = scatter.breusch_pagan(fit)
    statistic = found.statistic * share
    return found._replace(statistic=statistic, p_value=float(f_tail(statistic / df, df, np.inf)))


def _normal_effects(model: WithinGroups) -> Check:
    """The worst of Shapiro and Wilk's tests, by Bonferroni. A mode varies by what its group's rows tell of it."""
    from scipy.stats import shapiro

    tests = []
    for grouped, grouping in zip(model.groupings, model.effects.groupings, strict=True):
        for name, row in zip(grouped.names, grouping.basis, strict=True):
            left = grouping.spreads @ row @ row  # the last is a new group's, of which nothing is known
            told = np.flatnonzero(left < 0.999 * left[-1])
            told = told[:: len(told) // SAMPLED + 1]
            if len(told) >= 3 and np.ptp(scaled := grouping.modes[told] @ row / np.sqrt(left[-1] - left[told])):
                statistic, p = shapiro(scaled)
                tests.append(Departure(statistic, p, 1 - statistic, f"{name} between the levels of {grouped.name}"))
    worst = min(tests, key=lambda each: each.p_value, default=UNTESTABLE)
    check = verdict_on("shapiro_wilk", worst._replace(p_value=np.minimum(worst.p_value * len(tests), 1.0)))
    meanings = {
        "ok": "The groups' effects are close enough to normal.",
        "violated": f"The effects of {worst.subject} are skewed, or their tails are not normal. Intervals for new "
        'groups will be off. Look in plot("caterpillar") for an odd group, or for a predictor that sets some apart.',
    }
    meaning = meanings.get(check.verdict, check.meaning)
    return check._replace(assumption="normal group effects", test="group_shapiro_wilk", meaning=meaning)
