"""A penalised fit, with its whole path."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, aligned_figures, figure
from regressa.errors import OptionError
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.coefficients import Coefficients
from regressa.models.own_errors import OwnErrorsFit
from regressa.models.response import check_response, classified, require_threshold
from regressa.models.storage import saveable
from regressa.models.training import Unseen, require_choice
from regressa.solvers.tuning import Curve
from regressa.threads import computing

_SHOWN = 100

saveable(Curve)


@saveable
class PenaltyPath(NamedTuple):
    penalties: Floats
    working: Floats  # a row for each penalty
    deviances: Floats
    null_deviance: float
    spread: Floats  # the working columns' standard deviations
    chosen: int


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class ElasticNetFit(OwnErrorsFit):
    """The coefficients are on the columns' own scales. They have no standard errors, since a penalty biases them."""

    family: Family
    link: Link
    l1_ratio: float
    _path: PenaltyPath
    _curve: Curve | None
    _rule: str
    _costs: Floats | None

    _why_own: ClassVar[str] = "Penalised coefficients have no standard errors, since the penalty biases them."

    @property
    def penalty(self) -> float:
        return float(self._path.penalties[self._path.chosen])

    @cached_property
    def coef(self) -> Coefficients:
        return Coefficients(self._design.layout.names, self._design.to_natural(self._working))

    @property
    def se(self) -> Coefficients:
        """All NaN."""
        return Coefficients(list(self.coef), np.full(len(self.coef), np.nan))

    @property
    def deviance(self) -> float:
        return float(self._path.deviances[self._path.chosen])

    @property
    def null_deviance(self) -> float:
        return self._path.null_deviance

    @property
    def theta(self) -> float | None:
        """The negative binomial's; None for another family."""
        return getattr(self.family, "theta", None)

    def _tidy(self, level: float) -> dict[str, Any]:
        """Every coefficient at the chosen penalty, zeros too."""
        if level != 0.95:
            raise OptionError(f"{self._why_own} So they have no intervals. Leave out level.")
        return {"term": list(self.coef), "estimate": np.asarray(self.coef)}

    def _vcov(self) -> Floats:
        size = len(self.coef)
        return np.broadcast_to(np.nan, (size, size))  # takes no memory, however wide the fit

    @computing
    def path(self) -> Frame:
        """A row for each penalty: its nonzero coefficients, its fit, and any held-out deviance per unit of weight."""
        path, count = self._path, len(self._path.penalties)
        columns = {"penalty": path.penalties.copy(), "nonzero": self._nonzero, "deviance": path.deviances.copy()}
        columns["deviance_explained"] = 1 - path.deviances / path.null_deviance
        if self._curve:
            columns |= {"cv_deviance": self._curve.mean[:count].copy()}
            columns |= {"cv_std_error": self._curve.std_error[:count].copy()}
        return self._table(columns)

    @computing
    def coef_path(self) -> Floats:
        """The coefficients, with a row for each row of `path` and a column for each of `coef`."""
        return self._design.to_natural(self._path.working.T).T

    @property
    def costs(self) -> Floats:
        """The objective at the start and after each pass of dual coordinate ascent; empty with another solver."""
        return np.empty(0) if self._costs is None else self._costs.copy()

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        scale: Literal["response", "link", "class"] = "response",
        threshold: float = 0.5,
        unseen: Unseen = "error",
        offset: PerRow = None,
    ) -> Array:
        """For each row the mean response, the linear predictor, or success where its chance exceeds the threshold."""
        require_choice("scale", scale, ("response", "link", "class"))
        require_threshold(scale, threshold, self.family.mean_range == (0, 1))
        values = self._to_predict(data, unseen, offset).tiles.per_row(self._eta if scale == "link" else self._mean)[0]
        return classified(self._design, values, threshold) if scale == "class" else values

    def summary(self, *, vcov: Vcov | None = None, cluster: Cluster = None) -> Summary:
        self._require_own(vcov, cluster)
        kind = {0: "Ridge", 1: "Lasso"}.get(self.l1_ratio, "Elastic net")  # type: ignore[call-overload]
        names, estimates, statistics = list(self.coef), np.asarray(self.coef), self._statistics()
        used = np.flatnonzero(estimates)
        footer = f"The other {len(used) - _SHOWN:,} that are not zero are in tidy()." * (len(used) > _SHOWN)
        rows = zip((names[place] for place in used[:_SHOWN]), aligned_figures(estimates[used[:_SHOWN]]), strict=True)
        facts = [
            ("Penalty", f"{figure(self.penalty)}, with l1_ratio {self.l1_ratio:g}"),
            ("Nonzero coefficients", f"{statistics['nonzero']:,} of {len(names) - self._design.recipe.intercept:,}"),
            ("Deviance", f"{figure(self.deviance)}, against {figure(self.null_deviance)} for the null model"),
            *[("Theta", figure(self.theta or 0))] * (self.theta is not None),
            ("Observations", str(self.nobs)),
        ]
        title = f"{kind} regression: {self.family.name} family, {self.link.name} link"
        grid = Grid(("", "Estimate"), list(rows), "lr", footer)
        return Summary(title, self._call(), grid, facts, self._notes() + self._row_notes())

    def _notes(self) -> list[str]:
        notes, response, curve, place = [], self._design.response, self._curve, self._path.chosen
        if response and response.factor:
            notes.append(f"Success is {response.label} = '{response.levels[1]}'.")
        if curve:
            rule = "has" if self._rule == "min" else "is the largest within one standard error of"
            notes.append(
                f"The penalty {rule} the least deviance in {curve.folds}-fold cross-validation. Its mean held-out "
                f"deviance is {figure(curve.mean[place])}, with standard error {figure(curve.std_error[place], 3)}."
            )
            if place == len(self._path.penalties) - 1 and place:
                notes.append("It is the smallest on the path, so a smaller one may do better. See penalties=.")
            if curve.unseen:
                notes.append(f"Held-out rows with a level that their fold lacked, given the average: {curve.unseen:,}.")
        if self._costs is not None:
            notes.append(f"Dual coordinate ascent took {len(self._costs) - 1:,} passes.")
        return notes

    @property
    def _working(self) -> Floats:
        return self._path.working[self._path.chosen]

    @property
    def _nonzero(self) -> Array:
        return np.count_nonzero(self._path.working[:, int(self._design.recipe.intercept) :], axis=1)

    def _eta(self, tile: Tile) -> Floats:
        return tile.eta(self._working)

    def _mean(self, tile: Tile) -> Floats:
        return self.link.inverse(self._eta(tile))

    def _tile_loss(self, tile: Tile, mean: Floats) -> Floats:
        return self.family.terms(self.link, tile.y, self._eta(tile), None).deviance

    def _leading(self, predictors: list[str]) -> list[str]:
        recipe, sizes = self._design.recipe, abs(self._working * self._path.spread)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        places = (place for term in self._design.layout.term_of[order] if term >= 0 for place in recipe.terms[term])
        return list(dict.fromkeys(name for place in places for name in recipe.variables[place].columns()))

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self.family)

    def _statistics(self) -> dict[str, Any]:
        place, curve = self._path.chosen, self._curve
        return {
            "penalty": self.penalty,
            "l1_ratio": self.l1_ratio,
            "nonzero": int(self._nonzero[place]),
            "deviance": self.deviance,
            "null_deviance": self.null_deviance,
            "deviance_explained": 1 - self.deviance / (self.null_deviance or np.nan),
            "cv_deviance": float(curve.mean[place]) if curve else np.nan,
            "cv_std_error": float(curve.std_error[place]) if curve else np.nan,
            "nobs": self.nobs,
        }
