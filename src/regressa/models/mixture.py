"""A mixture of regressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data, Source
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Summary
from regressa.errors import DataError, FormulaError
from regressa.latent.blending import Blend, Blending
from regressa.latent.observed import Observed
from regressa.latent.regressions import Lines
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.each_group import groupable
from regressa.models.regime_fit import RegimeFit
from regressa.models.regimes import Search, Variance, null_deviance, regimes_of
from regressa.models.storage import saveable
from regressa.models.training import Unseen, trained, understand
from regressa.threads import computing


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class MixtureFit(RegimeFit):
    """Each row comes from one of several regressions, with chances that do not depend on its predictors."""

    _single_trials: bool

    _noun: ClassVar[str] = "component"

    @property
    def components(self) -> int:
        return len(self._shares)

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        component: int | None = None,
        interval: Literal["prediction"] | None = None,
        level: float = 0.95,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Any:
        """The mixture's mean for each row; with an interval, a table, whose `std_error` is a new response's spread.

        Args:
            data: Rows with the predictors; by default the training rows.
            component: Predict from this component of a mixture alone, counting from 1.
            interval: Add an interval for a new response, with equal tails.
            level: The interval's probability.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
            weights: The new rows' prior weights or trials, for a prediction interval.
        """
        return self._predicted(data, component, interval, level, unseen, offset, weights)

    @computing
    def memberships(
        self, data: Data = None, *, unseen: Unseen = "error", offset: PerRow = None, weights: PerRow = None
    ) -> Frame:
        """Each row's likeliest `component` given its response, and its `probability_1`, `probability_2`, ..."""
        replaced = {WEIGHTS: weights, FREQUENCIES: None if data is None else 1.0, OFFSET: offset}
        tiles, source, _ = self._with_response(data, "counted", unseen, replaced)
        return self._row_table(self._labelled(tiles.per_row(self._posterior, self.components)), tiles, source)

    def summary(self, *, vcov: Vcov | None = None, cluster: Cluster = None) -> Summary:
        self._require_own(vcov, cluster)
        note = (
            "With one trial in each row, only the shape of the mean tells the components apart. Trust the predictions, "
            "but not the components or their errors; counts, as cbind(successes, failures), determine them far better."
        )
        return self._summary("Mixture of regressions", {}, [note] * (self._single_trials and self.components > 1))

    def _chances(self, tile: Tile) -> Floats:
        return np.broadcast_to(self._shares[:, None], (self.components, tile.count))

    def _posterior(self, tile: Tile) -> Floats:
        if not tile.count:
            return self._chances(tile)
        own, lines = self._regressions(Observed.of_tile(tile, np.eye(self._design.size)))
        return Blending(own).memberships(Blend(lines, self._shares)) + 0 * self._mean(tile)

    def _augmented(self, tiles: Tiles, source: Source, unseen: Unseen, offset: PerRow) -> dict[str, Any]:
        columns = super()._augmented(tiles, source, unseen, offset)
        if tiles.rows != "complete predictors":
            columns |= self._labelled(tiles.per_row(self._posterior, self.components))
        return columns


@groupable
@computing
def mixture(
    formula: str,
    data: Data,
    *,
    components: int | None = None,
    family: str = "gaussian",
    variance: Variance | None = None,
    starts: int | None = None,
    start: Mapping[str, Any] | Sequence[Any] | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> MixtureFit:
    """Fit a mixture of regressions, for rows that come from several populations without saying which.

    Args:
        formula: An R formula, such as "yield ~ dose".
        data: A frame, a dict of columns, a path or a File.
        components: The number of components; by default BIC chooses.
        family: The response's distribution: gaussian, binomial or poisson.
        variance: Whether Gaussian components or states each have their own; by default so, unless those collapse.
        starts: How many starting values EM tries; by default 10, and up to 80 on few rows.
        start: The one starting value to use: coef, with a row for each component, and optionally sigmas and shares.
        weights: Precisions, trials or exposures, as the family has them: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of every component's linear predictor: a column or an expression.
        seed: Sets the starting values.
    """
    search = Search.of("components", components, family, variance, starts, start, seed)
    recipe, source = understand(formula, data, weights, freq_weights, offset)
    if recipe.absorbed:
        raise FormulaError("mixture absorbs no factors, so it takes no |. Write them as terms: + factor(g).")
    tiles, origin, kept = trained(
        recipe, source.read(recipe.wanted), source if source.repeatable else None, source.pandas
    )
    rows, probes = search.observe(tiles)
    count = search.components or 1
    single = search.family.name == "binomial" and (rows.precision is None or bool(rows.precision.max() <= 1))
    if single and count > 1 and not (tiles.design.layout.number_of > 0).any() and rows.offset is None:
        raise DataError(
            "With one trial in each row and no numeric predictor, nothing tells components apart. Give counts, as "
            "cbind(successes, failures), or use glm."
        )

    def begin(lines: Lines) -> Blend:
        return Blend(lines, search.chances("shares", np.full(count, 1 / count)))

    problem, solution = search.run(rows, Blending, begin)
    best, free = problem.ordered(solution.run.parameters), problem.free(solution.components)
    regimes = regimes_of(problem.regressions, best.lines, problem.uncertainty(best), probes, solution, free)
    null = null_deviance(tiles, search.family, origin.census.observations)
    return MixtureFit(
        tiles.design, origin, search.family, regimes, best.shares, single, null_deviance=null, _source=kept
    )
