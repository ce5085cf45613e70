"""Ridge, lasso and elastic net regression."""

from collections.abc import Sequence
from numbers import Real
from typing import Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.errors import ConvergenceError, FormulaError, OptionError
from regressa.families.base import Family
from regressa.families.catalogue import family_of, link_of
from regressa.families.discrete import Binomial, QuasiBinomial
from regressa.families.links import Link, Logit
from regressa.families.overdispersed import NegativeBinomial
from regressa.models.each_group import groupable
from regressa.models.elastic_net_fit import ElasticNetFit, PenaltyPath
from regressa.models.response import check_response
from regressa.models.training import Training, require_choice, require_count, trained, understand
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.path import Net, loss_of
from regressa.solvers.sdca import ascend_dual
from regressa.solvers.theta import theta_at
from regressa.solvers.tuning import Curve, deal, validate
from regressa.threads import computing


@groupable
@computing
def elastic_net(
    formula: str,
    data: Data,
    *,
    family: str | Family = "gaussian",
    link: str | Link | None = None,
    penalty: float | None = None,
    l1_ratio: float = 1.0,
    rule: Literal["min", "1se"] = "min",
    folds: int = 10,
    n_penalties: int = 100,
    penalties: Sequence[float] | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    solver: Literal["cd", "sdca"] = "cd",
    seed: int = 0,
) -> ElasticNetFit:
    """Fit a generalized linear model with a ridge, lasso or elastic net penalty on its standardised columns.

    Args:
        formula: An R formula, such as "price ~ .". It may have more columns than the data has rows.
        data: A frame, a dict of columns, a path or a File.
        family: Any family of glm.
        link: Any link of glm; by default R's.
        penalty: The penalty's size, glmnet's lambda. By default cross-validation chooses it.
        l1_ratio: The lasso's share of the penalty, glmnet's alpha: 1 is the lasso and 0 is ridge.
        rule: Choose the penalty of least held-out deviance, or the largest within one standard error of that.
        folds: The number of folds that choose the penalty.
        n_penalties: The number of penalties on the path, which ends early at a given penalty.
        penalties: The path's penalties, in place of that many on a log scale.
        weights: R's prior weights, and the trials of a binomial share: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression, such as log(years).
        solver: cd is coordinate descent; sdca is stochastic dual coordinate ascent, for linear and logistic fits.
        seed: Sets the folds, and the order in which a stochastic solver takes the rows.
    """
    chosen = family_of(family)
    joined = link_of(link, chosen)
    given = _checked(penalty, penalties, l1_ratio)
    require_choice("rule", rule, ("min", "1se"))
    require_choice("solver", solver, ("cd", "sdca"))
    require_count("folds", folds, 2)
    require_count("n_penalties", n_penalties, 1, 10_000)
    require_count("seed", seed, 0)
    if penalty is not None and rule != "min":
        raise OptionError("rule= chooses a penalty, and penalty= gives one. Leave out one of them.")
    tiles, origin, source = _prepare(formula, data, weights, freq_weights, offset)
    check_response(tiles, chosen)
    likelihood, l1_ratio = Likelihood(tiles, chosen, joined), float(l1_ratio)
    logistic = type(chosen) in (Binomial, QuasiBinomial) and type(joined) is Logit
    if solver == "sdca" and not (likelihood.linear or logistic):
        raise OptionError(
            f"Dual coordinate ascent fits linear and logistic models; this is the {chosen.name} family with the "
            f'{joined.name} link. Use solver="cd".'
        )

    def choose(net: Net) -> tuple[Floats, float, Curve | None]:
        sizes = net.penalties(n_penalties, tiles.design.size > origin.census.observations) if given is None else given
        if penalty is not None:
            kept = sizes[sizes > penalty] if given is None else sizes
            return np.unique(np.append(kept, float(penalty)))[::-1].copy(), float(penalty), None
        curve = validate(net.loss, l1_ratio, sizes, deal(likelihood, folds, seed))
        return sizes, float(sizes[curve.choice(rule)]), curve

    net = Net(loss_of(likelihood), l1_ratio)
    if isinstance(chosen, NegativeBinomial) and chosen.theta is None:
        # Deviances compare only at one theta, so a first search, at the null model's, finds the theta for the second.
        # Rounds at a searched penalty could run away: a larger theta weakens the penalty, which raises theta again.
        net = _settled_theta(net, np.inf if penalty is None else penalty)
        if penalty is None:
            net = _next_theta(net, choose(net)[1])[0]
    sizes, size, curve = choose(net)
    solutions = list(net.follow(sizes, size))
    place, costs = int(np.flatnonzero(sizes == size)[0]), None
    if solver == "sdca":
        solutions[place], costs = ascend_dual(net, size, seed)
    working, deviances = (np.array(each) for each in zip(*solutions, strict=True))
    path = PenaltyPath(sizes[: len(working)], working, deviances, net.null.deviance, net.loss.spread, place)
    family = net.loss.likelihood.family
    return ElasticNetFit(tiles.design, origin, family, joined, l1_ratio, path, curve, rule, costs, _source=source)


def _checked(penalty: object, penalties: Sequence[float] | None, l1_ratio: object) -> Floats | None:
    """The given penalties, falling."""
    if not (isinstance(l1_ratio, Real) and 0 <= float(l1_ratio) <= 1):
        raise OptionError(f"l1_ratio must be a number from 0 (ridge) to 1 (lasso), not {l1_ratio!r}.")
    if penalty is not None and not (isinstance(penalty, Real) and 0 < float(penalty) < np.inf):
        raise OptionError(
            f"penalty must be one positive number, not {penalty!r}. Leave it out to cross-validate it, give several "
            "as penalties=, or use glm for none."
        )
    if penalties is None:
        return None
    try:
        sizes = np.unique(np.array(penalties, float))[::-1].copy()
    except (TypeError, ValueError):
        sizes = np.empty(0)
    if not (len(sizes) and sizes[-1] > 0 and sizes[0] < np.inf):
        raise OptionError(f"penalties must be a list of positive numbers, not {penalties!r}.")
    return sizes


def _prepare(formula: str, data: Data, weights: PerRow, freq_weights: PerRow, offset: PerRow) -> Training:
    recipe, source = understand(formula, data, weights, freq_weights, offset)
    if recipe.absorbed:
        raise FormulaError("A penalised model absorbs no factors. Write them as terms: + factor(g).")
    if not recipe.terms:
        raise FormulaError("The formula has no term to penalise. Add one, or use glm.")
    table = source.read(recipe.wanted)
    return trained(recipe, table, source if source.repeatable else None, source.pandas, penalised=True)


def _next_theta(net: Net, size: float) -> tuple[Net, float]:
    """With the negative binomial's theta by maximum likelihood at the means that this penalty gives."""
    tiles, link, mean = net.loss.likelihood.tiles, net.loss.likelihood.link, net.loss.mean
    theta = theta_at(tiles, link, net.solve(size, exactly=True).working, mean, mean, 1e-9).estimate
    return Net(loss_of(Likelihood(tiles, NegativeBinomial(theta), link)), net.l1_ratio), theta


def _settled_theta(net: Net, size: float) -> Net:
    theta = np.nan
    for _ in range(100):
        before, (net, theta) = theta, _next_theta(net, size)
        if abs(1 / theta - 1 / before) < 1e-7 * (1 / theta + 1 / net.loss.mean):
            return net
    raise ConvergenceError('The negative binomial\'s theta did not converge. Give one: family="negative_binomial(2)".')
