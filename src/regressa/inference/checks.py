"""The verdict on each assumption, in plain words.

A departure is flagged only if it is both unlikely to be chance and large enough to matter: on a million rows every
test rejects, so there the size alone decides.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from regressa.arrays import Mask
from regressa.design.design import Design
from regressa.design.tiles import Tile, Tiles
from regressa.errors import listing
from regressa.families import laws
from regressa.families.continuous import Gamma
from regressa.families.overdispersed import NegativeBinomial
from regressa.families.special import is_whole
from regressa.inference import departures, scatter
from regressa.inference.departures import UNTESTABLE, Departure, Examined
from regressa.inference.gamma_shape import gamma_shape
from regressa.inference.influence import variance_inflation
from regressa.inference.remembered import remembering
from regressa.inference.rows import Multinomial
from regressa.linalg.gram import Gram, Inverse, invert
from regressa.solvers.multinomial import observed

SIGNIFICANCE = 0.008  # so that all of a model's tests together flag under one clean sample in twenty
_INFLATED = 10.0


class Check(NamedTuple):
    assumption: str
    test: str
    statistic: float
    p_value: float
    size: float
    verdict: str
    meaning: str


class _Rule(NamedTuple):
    assumption: str
    matters: float  # the size from which a departure does
    fine: str
    found: str  # with the departure's fields in braces
    advice: str


RULES = {
    "bonferroni": _Rule(
        "no outliers",
        0.01,
        "No row lies further from the fit than chance allows.",
        "Row {subject} lies {statistic:.3g} standard deviations from its prediction.",
        "Check it for an error, and compare the fit without it; influence() shows how much each row weighs.",
    ),
    "reset": _Rule(
        "linearity",
        0.1,
        "The residuals show no curve against the fitted values.",
        "The residuals curve against the fitted values, by {size:.2g} of their standard deviation.",
        "Try a log of the response, splines such as ns(x, df = 4), or interactions.",
    ),
    "link": _Rule(
        "the link",
        0.05,
        "The residuals show no curve against the linear predictor.",
        "The residuals curve against the linear predictor, by {size:.2g} of {unit}.",
        "Try another link, splines such as ns(x, df = 4), or interactions.",
    ),
    "curvature": _Rule(
        "linearity in each term",
        0.1,
        "No numeric term needs a curve.",
        "The effect of {subject} is curved, by {size:.2g} of {unit}.",
        "Give that term a spline, a polynomial or a log.",
    ),
    "breusch_pagan": _Rule(
        "constant variance",
        0.15,
        "The residuals' spread does not change with the predictors.",
        "The residuals' variance changes with the predictors, typically by {size:.0%}.",
        'The estimates stand, but their errors do not: use tidy(vcov="HC3"), weights, or a gamma family.',
    ),
    "shapiro_wilk": _Rule(
        "normal residuals",
        0.008,
        "The residuals look normal.",
        "The residuals are skewed, or their tails are not normal.",
        "Prediction intervals will be off, and in a small sample the tests too. See the Q-Q plot; try a log or a GLM.",
    ),
    "durbin_watson": _Rule(
        "independent errors",
        0.1,
        "Neighbouring rows' residuals are not correlated.",
        "Neighbouring rows' residuals have a correlation of about {size:.2g} in size.",
        "If the order is time or groups, the errors are wrong: add the trend or group, or use tidy(cluster=).",
    ),
    "dispersion": _Rule(
        "no overdispersion",
        0.1,
        "The responses vary no more than the family allows.",
        "The responses vary more than the family allows; the dispersion is {statistic:.3g}.",
        "The errors are too small: use a quasi family, negative_binomial for counts, or robust errors.",
    ),
    "zeros": _Rule(
        "no excess zeros",
        0.03,
        "There are about as many zeros as the model expects, or fewer.",
        "There are {statistic:,.3f} times as many zeros as the model expects.",
        "Try negative_binomial, or model whether the count is zero apart from how large it is.",
    ),
    "hosmer_lemeshow": _Rule(
        "calibration",
        0.05,
        "The predicted probabilities match the shares observed.",
        "The predicted probabilities stray from the shares observed.",
        'See plot("calibration"); try another link, splines or interactions.',
    ),
}


def verdict_on(test: str, found: Departure) -> Check:
    rule, numbers = RULES[test], (float(found.statistic), float(found.p_value), float(found.size))
    if found.p_value != found.p_value:
        return Check(rule.assumption, test, *numbers, "untestable", "These data and terms leave nothing to test.")
    if found.p_value >= SIGNIFICANCE:
        return Check(rule.assumption, test, *numbers, "ok", rule.fine)
    text = rule.found.format(**found._asdict())
    if found.size < rule.matters and not (test == "bonferroni" and found.statistic > 10):
        return Check(
            rule.assumption,
            test,
            *numbers,
            "ok",
            f"{text} With this many rows that shows, but it is too slight to matter.",
        )
    return Check(rule.assumption, test, *numbers, "violated", f"{text} {rule.advice}")


def collinearity(design: Design, inverse: Inverse, estimated: Mask) -> Check:
    """Terms that share a column, like x and I(x^2), are correlated by construction, so they count as one."""
    recipe, term_of = design.recipe, design.layout.term_of
    families: list[tuple[set[str], list[int]]] = []
    for index, term in enumerate(recipe.terms):
        names = {name for place in term for name in recipe.variables[place].columns()}
        joined = [family for family in families if family[0] & names]
        families = [family for family in families if not family[0] & names]
        families.append(
            (names.union(*(each for each, _ in joined)), [*(t for _, terms in joined for t in terms), index])
        )
    groups = [np.flatnonzero(np.isin(term_of, terms) & estimated) for _, terms in families]
    factors = np.nan_to_num(
        variance_inflation(inverse, groups) ** (1 / np.array([max(len(each), 1) for each in groups])), nan=1.0
    )
    worst, advice = (
        float(factors.max(initial=1.0)),
        "Predictions stand, but the separate effects do not: drop or combine some.",
    )
    if aliased := listing(design.layout.names[j] for j in np.flatnonzero(~estimated & (term_of >= 0))):
        found = "violated", f"Earlier columns determine {aliased} exactly. {advice}"
        worst = np.inf
    elif worst > _INFLATED:
        inflated = listing(
            recipe.term_labels[terms[0]]
            for (_, terms), factor in zip(families, factors, strict=True)
            if factor > _INFLATED
        )
        found = (
            "violated",
            f"Other terms nearly determine {inflated}, which inflates variances up to {worst:,.0f} times. {advice}",
        )
    else:
        found = "ok", "Each predictor varies enough apart from the others."
    return Check("no multicollinearity", "vif", worst, np.nan, worst, *found)


def check_glm(fit: Examined, deviance: float, theta_error: float) -> Iterator[Check]:
    fit = fit._replace(model=remembering(fit.tiles, fit.model, "eta"))
    model, tiles, family = fit.model, fit.tiles, fit.model.family
    yield collinearity(tiles.design, model.estimates.inverse, model.estimates.estimated)
    dispersion, linear = fit.dispersion, model.linear
    if isinstance(family, Gamma) and fit.df_residual:  # its lower tail needs a better estimate than Pearson's
        shape = gamma_shape(deviance, fit.observations, tiles if tiles.design.recipe.weights else None).estimate
        dispersion = fit.observations / fit.df_residual / shape
    tests: dict[str, Callable[[], Departure]] = {
        "bonferroni": lambda: scatter.outliers(fit, dispersion, SIGNIFICANCE),
        "reset" if linear else "link": lambda: departures.powers_of_fit(fit, 3 if linear else 2),
        "curvature": lambda: departures.curvature(fit),
    }
    if isinstance(model.law, laws.Normal):
        tests["breusch_pagan"] = lambda: scatter.breusch_pagan(fit)
        tests["shapiro_wilk"] = lambda: scatter.shapiro_wilk(fit)
    if linear and tiles.design.recipe.frequencies is None:  # repeated rows have no order
        tests["durbin_watson"] = lambda: scatter.durbin_watson(fit)
    shares, counts = isinstance(model.law, laws.Shares), isinstance(model.law, laws.Counts)
    estimated_theta = isinstance(family, NegativeBinomial) and theta_error == theta_error
    varied = counts or (shares and tiles.sum(lambda tile: tile.y.dot(1 - tile.y)) > 0)
    if family.fixed_dispersion and varied and not estimated_theta:
        tests["dispersion"] = lambda: scatter.overdispersion(fit)
    if family.fixed_dispersion and counts and all(tiles.each(lambda tile: is_whole(tile.y * tile.precision))):
        tests["zeros"] = lambda: scatter.excess_zeros(fit, theta_error)
    if shares:
        tests["hosmer_lemeshow"] = lambda: departures.hosmer_lemeshow(
            tiles, lambda tile: (model.mean(tile), tile.y), fit.dispersion
        )
    if tiles.design.layout.iterative:
        tests.pop("durbin_watson", None)
    if model.estimates.absorption and not model.estimates.absorption.exact:  # these need the effects' covariance
        tests = {test: run for test, run in tests.items() if test not in ("reset", "link", "curvature", "zeros")}
    size = tiles.sum(lambda tile: tile.total(tile.y * tile.y)) if isinstance(model.law, laws.Normal) else 1.0
    exact = not fit.df_residual or not fit.pearson > 1e-26 * size  # the residuals are only rounding
    for test, run in tests.items():
        yield verdict_on(test, UNTESTABLE if exact else run())


def check_multinomial(tiles: Tiles, model: Multinomial, observations: int) -> Iterator[Check]:
    from scipy.special import ndtri_exp

    design, model = tiles.design, remembering(tiles, model, "log_chances")
    estimated = model.estimates.estimated[: design.size]
    gram: Gram = tiles.sum(lambda tile: tile.x.products(tile.y, tile.weights)[1])
    inverse = invert(gram, np.flatnonzero(estimated)) or Inverse(np.zeros(design.size), np.zeros((design.size, 0)))
    yield collinearity(design, inverse, estimated)

    def least_likely(tile: Tile) -> tuple[float, int]:
        own = np.where(observed(tile, model.levels), model.log_chances(tile), 0).sum(axis=0)
        return (float(own.min()), tile.row_number(int(own.argmin()))) if tile.count else (0.0, 0)

    log_chance, row = min(tiles.each(least_likely))
    z = -float(ndtri_exp(log_chance - np.log(2)))
    p = min(np.exp(log_chance) * observations * (model.levels - 1), 1.0)
    yield verdict_on("bonferroni", Departure(z, p, z * z / (z * z + observations), f"{row:,}"))

    def calibration(level: int) -> Departure:
        return departures.hosmer_lemeshow(
            tiles, lambda tile: (np.exp(model.log_chances(tile)[level]), 1.0 * (tile.y == level)), 1.0
        )

    worst = min(map(calibration, range(model.levels)), key=lambda found: np.nan_to_num(found.p_value, nan=2))
    yield verdict_on("hosmer_lemeshow", worst._replace(p_value=np.minimum(worst.p_value * model.levels, 1.0)))
