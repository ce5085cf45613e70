"""The choice among the ways of estimating a GLM."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tiles
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.families.overdispersed import NegativeBinomial
from regressa.solvers.firth import reduce_bias
from regressa.solvers.glm import Estimates, Optimum, maximise, null_deviance
from regressa.solvers.gradient import Descent, History, descend
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.search import set_up
from regressa.solvers.theta import maximise_with_theta


class Solved(NamedTuple):
    optimum: Optimum
    likelihood: Likelihood  # with any parameter of the family at its estimate
    theta_error: float | None
    history: History | None = None


class Method(NamedTuple):
    family: Family
    firth: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it is maximum likelihood in the coefficients alone."""
        return not (self.firth or (isinstance(self.family, NegativeBinomial) and self.family.theta is None))

    def solve(
        self, tiles: Tiles, link: Link, start: Estimates | Floats | None = None, descent: Descent | None = None
    ) -> Solved:
        start = start.working if isinstance(start, Estimates) else start
        if isinstance(self.family, NegativeBinomial) and self.family.theta is None:
            optimum, theta = maximise_with_theta(tiles, link, start)
            return Solved(optimum, Likelihood(tiles, NegativeBinomial(theta.estimate), link), theta.std_error)
        likelihood = Likelihood(tiles, self.family, link)
        if descent:
            optimum, history = descend(likelihood, descent, start)
            return Solved(optimum, likelihood, None, history)
        if self.firth:
            return Solved(reduce_bias(set_up(likelihood, np.arange(tiles.design.size))), likelihood, None)
        return Solved(maximise(likelihood, None, start), likelihood, None)

    def null_deviance(self, solved: Solved) -> float:
        if self.firth and solved.likelihood.tiles.design.recipe.intercept:
            return reduce_bias(set_up(solved.likelihood, np.arange(1))).deviance
        return null_deviance(solved.likelihood, solved.optimum)
