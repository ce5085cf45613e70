"""A Bayesian fit's predictions, draws, leave-one-out densities and updates."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from regressa import resources
from regressa.arrays import Floats
from regressa.bayesian.conjugate import updated
from regressa.bayesian.density import Density, blocks_of
from regressa.bayesian.mcmc import extra
from regressa.bayesian.methods import approximate, survey, widened
from regressa.bayesian.posterior import DRAWS
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow
from regressa.design.tiles import Tile
from regressa.errors import OptionError
from regressa.inference.distributions import cutoff, tail_of
from regressa.models.bayes_comparison import Loo
from regressa.models.bayes_core import BayesCore
from regressa.models.intervals import interval_table, require_interval, weights_of
from regressa.models.more_rows import read_more
from regressa.models.response import check_response, classified, require_threshold
from regressa.models.storage import saveable
from regressa.models.training import Unseen, ready, require_choice, require_count
from regressa.threads import computing

_NEW_LEVEL = 5.0  # units: the default prior's scale for an indicator that is one in half the rows


@saveable
class BayesFit(BayesCore):
    """A Bayesian generalized linear model. `coef` and `se` are posterior means and standard deviations."""

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        scale: Literal["response", "link", "class"] = "response",
        interval: Literal["confidence", "credible", "prediction"] | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Any:
        """An array with each row's posterior mean, NaN where a predictor is missing; with an interval, a table.

        Args:
            data: Rows with the predictors; by default the training rows, which gives the fitted values.
            scale: Predict the mean response, the linear predictor, or the class.
            interval: Add a credible interval for the mean (also named confidence), or one for a new response.
            level: The probability within the interval.
            threshold: The probability above which the class is success.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
            weights: The new rows' weights or trials, for a prediction interval: by default their own, or else one.
        """
        require_choice("scale", scale, ("response", "link", "class"))
        require_interval(kind := "confidence" if interval == "credible" else interval, weights)
        predictive = self._predictive
        if not kind:
            require_threshold(scale, threshold, self.family.mean_range == (0, 1))
            tiles = self._to_predict(data, unseen, offset).tiles
            values = tiles.per_row(predictive.eta if scale == "link" else predictive.mean)[0]
            return classified(self._design, values, threshold) if scale == "class" else values
        if scale == "class" or (scale == "link" and kind == "prediction"):
            raise OptionError(f'There is no {interval} interval for scale="{scale}". Use scale="response".')
        tail, reach = tail_of(level), cutoff(level, self._posterior.df)
        tiles, source, _ = self._for_interval(kind, data, unseen, offset, weights)

        def work(tile: Tile) -> Floats:
            size = weights_of(tile) if kind == "prediction" else None
            return predictive.interval(tile, tail, reach, scale == "link", size)

        return interval_table(tiles, source, work)

    @computing
    def residuals(self, *, data: Data = None) -> Floats:
        """The response less its posterior mean."""
        rows = self._with_response(data, "complete", "error", dict.fromkeys((WEIGHTS, FREQUENCIES, OFFSET)))
        return rows.tiles.per_row(lambda tile: tile.y - self._mean(tile))[0]

    @computing
    def draws(self, count: int = DRAWS, *, seed: int = 0) -> Frame:
        """Posterior draws, with a column for each coefficient and any (sigma) or (theta). Stored ones may repeat."""
        self._require_draws(count, seed, len(self._parameter_names))
        values = self._natural(self._posterior.sample(count, seed))
        return self._table(dict(zip(self._parameter_names, values.T, strict=True)))

    @computing
    def simulate(
        self,
        data: Data = None,
        *,
        draws: int = 100,
        seed: int = 0,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Floats:
        """New responses from the posterior predictive law: a row for each draw, and a column for each row of data."""
        tiles = self._for_interval("prediction", data, unseen, offset, weights).tiles
        self._require_draws(draws, seed, tiles.table.rows)
        return tiles.per_row(lambda tile: self._predictive.replicates(tile, weights_of(tile), draws, seed), draws)

    @computing
    def loo(self, *, data: Data = None) -> Loo:
        """How well each observation is predicted by the others: exactly, or by Pareto-smoothed importance sampling."""
        return Loo.of(self._training(data).tiles.per_row(self._predictive.left_out, 4))

    @computing
    def to_arviz(self, *, log_likelihood: bool = False, data: Data = None) -> Any:
        """An ArviZ InferenceData of the draws, by chain. For ArviZ's own `loo`, add the rows' `log_likelihood`."""
        arviz, posterior = extra("arviz", "to_arviz"), self._posterior
        chains = self._predictive.draws[None] if posterior.chains is None else posterior.chains
        shape, points = chains.shape[:2], chains.reshape(-1, chains.shape[2])
        values = self._natural(points).T.reshape(-1, *shape)
        groups = {"posterior": dict(zip(self._parameter_names, values, strict=True))}
        if posterior.diverged is not None:
            groups["sample_stats"] = {"diverging": posterior.diverged.copy()}
        if log_likelihood:
            tiles = self._training(data).tiles
            self._require_draws(len(points), 0, tiles.table.rows)
            parts = tiles.each(lambda tile: [self._predictive.logs(block, points) for block in blocks_of(tile, 256)])
            groups["log_likelihood"] = {"y": np.hstack([each for part in parts for each in part]).reshape(*shape, -1)}
        return arviz.from_dict(**groups)

    @computing
    def add_rows(
        self, more: Data, *, weights: PerRow = None, freq_weights: PerRow = None, offset: PerRow = None
    ) -> Self:
        """The fit whose prior is this posterior, and whose data are the further rows. The earlier ones are not read.

        An exact posterior carries over whole, and any other as the normal law with its mean and covariance. New levels
        get their coefficients. The options are for a fit that was given arrays.
        """
        design, before = self._design, self._posterior
        tiles, census, origin = read_more(self, more, {WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset})
        posterior = before
        if census.counted:
            check_response(ready(tiles), self.family)
            _, whole, sums = survey(tiles, self._sampling, census.observations)
            if tiles.design.variables != design.variables:
                before = widened(before, design, tiles.design, _NEW_LEVEL * self._prior.unit)
            if before.variance:
                posterior = updated(before.mean, before.sigma_free_root, before.variance, sums)
            else:
                posterior = approximate(Density(tiles, self._sampling, before.as_prior()), whole, sums, self._plan)
            posterior = replace(posterior, log_evidence=posterior.log_evidence + before.log_evidence)
        return replace(
            self,
            _design=replace(tiles.design, recipe=design.recipe),
            _origin=origin,
            _posterior=posterior,
            _updates=self._updates + 1,
            _source=None,
        )

    def _require_draws(self, count: int, seed: int, width: int) -> None:
        require_count("draws", count, 1)
        require_count("seed", seed, 0)
        needed = 8 * count * (2 * width + 3 * self._design.size)
        resources.require_memory_for(f"A table of {count:,} draws", needed, "Ask for fewer draws or rows")
