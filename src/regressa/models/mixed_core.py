"""A mixed model's estimates, and the predictions that follow from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NoReturn, Self, get_args

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.groupings import Grouped, groupings_of
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import OptionError, suggestion
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.inference.checks import Check
from regressa.inference.intervals import Band
from regressa.inference.mixed_checks import WithinGroups, check_mixed
from regressa.inference.rows import Glm, Residual
from regressa.models import variance_components as components
from regressa.models.coefficient_fit import Cluster, CoefficientFit, Covariance, Vcov
from regressa.models.intervals import interval_table, require_interval, weights_of
from regressa.models.mixed_intervals import interval_of
from regressa.models.mixed_training import with_effects
from regressa.models.response import check_response, classified, require_threshold
from regressa.models.storage import saveable
from regressa.models.training import Unseen, for_inference, require_choice, require_count
from regressa.multilevel.effects import Effects, Grouping, Pairs
from regressa.solvers.methods import Method
from regressa.threads import computing

for _part in (Effects, Grouping, Pairs):
    saveable(_part)


@dataclass(frozen=True, eq=False, repr=False)
class MixedCore(CoefficientFit):
    _model: Glm
    _method: Method
    reml: bool
    _dispersion: float
    _effects: Effects
    _wobble: Floats
    _identified: bool

    @property
    def family(self) -> Family:
        return self._model.family

    @property
    def link(self) -> Link:
        return self._model.link

    @property
    def theta(self) -> float:
        """The negative binomial's: infinite where the counts vary no more than Poisson's within groups."""
        if (theta := getattr(self.family, "theta", None)) is None:
            raise AttributeError(f"A fit of the {self.family.name} family has no theta.")
        return float(theta)

    @property
    def dispersion(self) -> float:
        """A linear model's residual variance, else one."""
        return self._dispersion

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self._dispersion))

    @property
    def df_residual(self) -> int:
        return self.nobs - self._parameters

    @property
    def singular(self) -> bool:
        """Whether some variance is zero, or some effects are perfectly related."""
        return bool(components.singular_terms(self._both))

    @computing
    def icc(self, group: str | None = None) -> float:
        """The intraclass correlation: the share of the unexplained variance that a grouping factor has, or all."""
        weight, total = self._origin.census.response[:2]
        own = components.latent_variance(self.link.name, total / weight, getattr(self.family, "alpha", 0.0))
        shares = components.shares(self._both, own if self._residual is None else self._residual * self.nobs / weight)
        return sum(shares[grouped.name] for grouped, _ in self._chosen(group))

    @computing
    def variance_components(self) -> Frame:
        """The `variance` and `std_dev` of each random effect, and of a linear model's residual."""
        return self._table(components.variances(self._both, self._residual))

    @computing
    def correlations(self) -> Frame:
        """The `covariance` and `correlation` of each pair of random effects that share a term."""
        return self._table(components.correlations(self._both))

    @computing
    def group_effects(self, group: str | None = None, *, level: float = 0.95) -> Frame:
        """Each level's departures from the fixed effects: the conditional modes, with their standard deviations."""
        return self._table(components.group_effects(self._chosen(group), level))

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        population: bool = False,
        scale: Literal["response", "link", "class"] = "response",
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Any:
        """An array with a prediction for each row; with an interval, a table. A new group's effects are zero.

        Args:
            data: Rows with the predictors and groups; by default the training rows, which gives the fitted values.
            population: Leave out a mixed model's group effects, so that the data need not have the groups.
            scale: Predict the mean response, the linear predictor, or the class.
            interval: Add an interval for the mean, or for a new response of a linear model.
            level: The interval's confidence level.
            threshold: The probability above which the class is success.
            unseen: With nan, a predictor's level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
            weights: The new rows' weights, for a prediction interval: by default their own, or else one.
        """
        require_choice("scale", scale, ("response", "link", "class"))
        require_interval(interval, weights)
        require_threshold(scale, threshold, self.family.mean_range == (0, 1))
        if (interval == "prediction" and self._residual is None) or (interval and scale == "class"):
            raise OptionError('This mixed fit has intervals for the mean or its link alone: interval="confidence".')
        fit = self._without_groups(interval == "prediction") if population and data is not None else self
        tiles, source, _ = fit._for_interval(interval or "confidence", data, unseen, offset, weights)
        if interval is None:
            values = tiles.per_row(lambda tile: self._eta(tile, population))[0]
            values = values if scale == "link" else self.link.inverse(values)
            return classified(self._design, values, threshold) if scale == "class" else values

        def work(tile: Tile) -> Band:
            noise = self.dispersion / weights_of(tile) if interval == "prediction" else None
            return interval_of(self, tile, level, population, scale == "link", noise)

        return interval_table(tiles, source, work)

    @computing
    def residuals(self, kind: Residual | None = None, *, seed: int = 0, data: Data = None) -> Floats:
        """From the predictions with group effects: response residuals for a linear model, else deviance residuals."""
        chosen: Residual = ("response" if self._model.linear else "deviance") if kind is None else kind
        require_choice("kind", chosen, get_args(Residual))
        require_count("seed", seed, 0)
        tiles = self._responding(data)
        return tiles.per_row(lambda tile: self._model.residuals(self._shifted(tile), chosen, self.dispersion, seed))[0]

    @cached_property
    def _groupings(self) -> tuple[Grouped, ...]:
        return groupings_of(self._design)

    @property
    def _both(self) -> components.Both:
        return components.paired(self._groupings, self._effects)

    def _chosen(self, group: str | None) -> components.Both:
        def parts(name: object) -> list[str]:
            return sorted(str(name).replace("`", "").split(":"))

        if chosen := [each for each in self._both if group is None or parts(group) == parts(each[0].name)]:
            return chosen
        known = [grouped.name for grouped in self._groupings]
        raise OptionError(f"The model has no grouping factor {group!r}. {suggestion(str(group), known, 'factors')}")

    @property
    def _residual(self) -> float | None:
        return self._dispersion if self._model.linear else None

    @property
    def _parameters(self) -> int:
        widths = [own.stop - own.start for grouped in self._groupings for _, own in grouped.terms]
        return self.rank + sum(k * (k + 1) // 2 for k in widths) + (self._model.linear or not self._method.is_plain)

    def _without_groups(self, slopes: bool) -> Self:
        """To read rows that may lack them, and unless `slopes`, whatever only the random terms use."""
        design, recipe = self._design, self._design.recipe
        count = len(recipe.regressors) if slopes else max(map(max, recipe.terms), default=-1) + 1
        bare = replace(recipe, variables=recipe.variables[:count], groupings=(), random=())
        return replace(self, _design=replace(design, recipe=bare, variables=design.variables[:count]))

    def _shifted(self, tile: Tile) -> Tile:
        return with_effects(tile, self._groupings, self._effects)

    def _eta(self, tile: Tile, population: bool = False) -> Floats:
        return self._model.eta(tile if population else self._shifted(tile))

    def _mean(self, tile: Tile) -> Floats:
        return self.link.inverse(self._eta(tile))

    def _band(self, tile: Tile) -> Floats:
        """For effect plots, which show the population."""
        return np.array(interval_of(self, tile, 0.95, True, False, None)[2:])

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self.family)

    def _covariance(self, kind: Vcov | None, cluster: Cluster, data: Data) -> Covariance:
        if cluster is not None or kind not in (None, "classical"):
            raise OptionError("A mixed fit's errors already allow for its groups. Leave out vcov and cluster.")
        return super()._covariance(kind, cluster, data)

    def _refit(self, tiles: Tiles) -> NoReturn:
        raise OptionError("A mixed fit has no bootstrap, as resampling would confuse its groups. Use confint().")

    def _checks(self, tiles: Tiles) -> list[Check]:
        model = WithinGroups(
            self._model.estimates, self.family, self.link, self._groupings, self._effects, self.dispersion
        )
        return list(check_mixed(for_inference(tiles), model, self.nobs, not self._method.is_plain))

    def _verify(self) -> None:
        size, errors = self._model.estimates.inverse.root.shape
        for grouped, grouping in self._both:
            levels, k = len(grouped.levels) + 1, len(grouped.names)
            if [each.shape for each in grouping] != [(k, k), (k, k), (levels, k), (levels, k, k), (levels, k, errors)]:
                raise ValueError("the group effects do not fit the terms")
        if {self._model.estimates.working.shape, (size,)} != {(self._design.size,)}:
            raise ValueError("the coefficients do not fit the terms")
        super()._verify()
