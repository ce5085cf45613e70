"""A fitted broken line."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.column import Kind, spell
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.tiles import Tile
from regressa.display.summary import Summary, coefficient_grid, figure
from regressa.errors import listing
from regressa.inference.break_intervals import HEIGHTS
from regressa.inference.distributions import cutoff, wald_columns
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.coefficients import chosen_places, interval_columns
from regressa.models.least_squares_fit import LeastSquaresFit, Spread
from regressa.models.storage import saveable
from regressa.models.training import require_choice
from regressa.threads import computing


def along_of(design: Design, column: int, tile: Tile) -> Floats:
    (place,) = design.recipe.terms[design.layout.term_of[column]]
    return tile.of_kept(tile.variable(place).ravel())


def kind_of(design: Design, column: int) -> Kind:
    (place,) = design.recipe.terms[design.layout.term_of[column]]
    return design.kinds.get(design.recipe.variables[place].column or "", "number")


@saveable
class Line(NamedTuple):
    """`below` and `profiles` are empty unless the breaks were estimated, and `criteria` unless their number was."""

    column: int  # of the model matrix
    ends: tuple[float, float]
    places: Floats
    below: Floats  # the last value of each break's left segment
    profiles: Floats
    criteria: Floats  # the BIC of 0, 1, ... breaks, less that of the number chosen

    def hinges(self, tile: Tile) -> Floats:
        design = tile.tiles.design
        return (
            np.maximum(along_of(design, self.column, tile) - self.places[:, None], 0) * design.column_scale[self.column]
        )

    def bends(self, tile: Tile) -> Floats:
        """The hinges, and a step at each estimated break: a hinge's derivative by its place."""
        between = np.maximum(self.below, np.nextafter(self.places[: len(self.below)], -np.inf))  # either end of a gap
        return np.vstack([self.hinges(tile), along_of(tile.tiles.design, self.column, tile) > between[:, None]])


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class PiecewiseFit(LeastSquaresFit):
    """As in R's segmented, the coefficient U1.x is the change of slope at the first break, and psi1.x its place."""

    _line: Line
    _working: Floats

    @property
    def along(self) -> str:
        return self._design.layout.names[self._line.column]

    @property
    def breaks(self) -> tuple[float, ...]:
        """Their places, in rising order."""
        return tuple(self._line.places.tolist())

    @property
    def r_squared(self) -> float:
        """About the mean, with or without an intercept."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan

    @property
    def adj_r_squared(self) -> float:
        return 1 - self.dispersion * (self.nobs - 1) / self.null_deviance if self.null_deviance else np.nan

    @computing
    def slopes(
        self, *, level: float = 0.95, vcov: Vcov | None = None, cluster: Cluster = None, data: Data = None
    ) -> Frame:
        """A row for each segment: where it starts and ends, and its slope. The options are `tidy`'s."""
        line = self._line
        ends = np.r_[line.ends[0], line.places, line.ends[1]]
        own = {"segment": np.arange(1, len(ends)), "start": ends[:-1], "end": ends[1:]}
        return self._table(own | self._slopes(level, self._spread(vcov, cluster, data)))

    @computing
    def confint(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        method: Literal["profile", "wald"] = "profile",
    ) -> Frame:
        """An interval for each coefficient and estimated break. `method` is that of the breaks' intervals."""
        require_choice("method", method, ("profile", "wald"))
        names, columns = self._found.names, self._tested(level, self._spread(), method == "profile")
        return self._table(interval_columns(names, chosen_places(terms, names), columns))

    @computing
    def break_intervals(self, *, level: float = 0.95) -> Frame:
        """A row for each estimated break, with its standard error and its profile interval."""
        columns, first = self._tested(level, self._spread()), len(self._working)
        wanted = {key: columns[key][first:] for key in ("estimate", "std_error", "conf_low", "conf_high")}
        return self._table({"term": list(self._found.names[first:])} | wanted)

    @computing
    def summary(self, *, vcov: Vcov | None = None, cluster: Cluster = None, data: Data = None) -> Summary:
        """What `print(fit)` shows, and HTML in a notebook. The options are `tidy`'s."""
        line, size, notes = self._line, len(self._working), self._row_notes()
        spread = self._spread(vcov, cluster, data)
        columns, slopes, names = self._tested(0.95, spread), self._slopes(0.95, spread), self._found.names
        estimates, errors, p = (columns[key][:size] for key in ("estimate", "std_error", "p_value"))
        grid = coefficient_grid(names[:size], estimates, errors, p, "t")
        facts = []
        for k, (slope, error) in enumerate(zip(slopes["estimate"], slopes["std_error"], strict=True)):
            facts.append((f"Slope {k + 1}", f"{figure(slope)} (standard error {figure(error, 3)})"))
            if k < len(line.places):
                ends = (self._spelt(columns[key][size + k]) for key in ("conf_low", "conf_high"))
                detail = f"95% interval {' to '.join(ends)}" if len(line.below) else "given"
                facts.append((f"Break {k + 1}", f"{self._spelt(line.places[k])} ({detail})"))
        if len(line.places):
            untested = " A t test does not hold where the break is estimated." * bool(len(line.below))
            notes.append(f"{names[self._design.size]} is the change of slope at break 1.{untested}")
        if len(line.criteria) > 1:
            excess = listing((f"{k}: {value:.1f}" for k, value in enumerate(line.criteria)), 21)
            more = " More may fit better, if the rows and max_breaks allow." * bool(line.criteria[-1] == 0)
            more += " A number with less was passed over, as it owes that to outliers." * bool(min(line.criteria) < 0)
            notes.append(f"BIC chose the number of breaks. Its excess for each number is {excess}.{more}")
        if aliased := listing(compress(names, np.isnan(self._found.values))):
            notes.append(f"Not estimated (aliased), as earlier columns determine them: {aliased}.")
        loose = (columns["conf_low"][size:] <= line.ends[0]) & (columns["conf_high"][size:] >= line.ends[1])
        if unplaced := listing(np.flatnonzero(loose) + 1):
            notes.append(f"The data do not place break {unplaced}, which could be anywhere. Try fewer breaks.")
        facts += [("R-squared", figure(self.r_squared, 4)), *self._facts()]
        call = [*self._call_with(spread), ("Along", self.along)]
        return Summary("Piecewise linear model", call, grid, facts, notes)

    @property
    def _kind(self) -> Kind:
        return kind_of(self._design, self._line.column)

    def _spelt(self, place: float) -> str:
        if self._kind in ("date", "timestamp") and np.isfinite(place):
            return spell(self._kind, np.array([round(place)], float))[0]
        low, high = self._line.ends
        return figure(place, 5 + int(np.log10(max(abs(place) / (high - low), 1))) if np.isfinite(place) else 5)

    def _slopes(self, level: float, spread: Spread) -> dict[str, Floats]:
        own = [self._line.column, *range(self._design.size, len(self._working))]
        errors = spread._replace(root=spread.root[own].cumsum(axis=0)).errors
        return wald_columns(self._found.values[own].cumsum(), errors, spread.df, level)

    def _tested(self, level: float, spread: Spread, profile: bool = True) -> dict[str, Floats]:
        """A profile assumes equal variances, so with robust errors a break has Wald's interval."""
        columns, line = super()._tested(level, spread), self._line
        if len(line.below):
            columns["statistic"][len(self._working) :] = columns["p_value"][self._design.size :] = np.nan
        if profile and not spread.label:
            reach = cutoff(level, self.df_residual)
            for k, sides in enumerate(line.profiles, len(self._working)):
                for key, places, end in zip(("conf_low", "conf_high"), sides, line.ends, strict=True):
                    columns[key][k] = np.interp(reach, HEIGHTS, places, right=end)
        return columns

    def _mean(self, tile: Tile) -> Floats:
        size = self._design.size
        return tile.eta(self._working[:size]) + self._working[size:] @ self._line.hinges(tile)

    def _jacobian(self, tile: Tile) -> Floats:
        bends, size = self._line.bends(tile), self._design.size
        result = np.empty((size + len(bends), tile.count))
        for rows, x in tile.x.expanded():
            result[:size, rows] = x
        result[size:] = bends
        return result

    def _natural(self, root: Floats) -> Floats:
        design, size = self._design, len(self._working)
        unit = design.column_scale[self._line.column]
        changes = self._working[design.size :][: len(self._line.below), None] * unit
        return np.vstack(
            [design.to_natural(root[: design.size]), root[design.size : size] * unit, -root[size:] / changes]
        )

    def _leading(self, predictors: list[str]) -> list[str]:
        return sorted(predictors, key=lambda name: name != self.along)

    def _statistics(self) -> dict[str, Any]:
        own = {"n_breaks": len(self.breaks), "r_squared": self.r_squared, "adj_r_squared": self.adj_r_squared}
        return own | super()._statistics()

    def _verify(self) -> None:
        line, size = self._line, self._design.size + len(self._line.places)
        if self._working.shape != (size,) or len(self._found.names) != size + len(line.below):
            raise ValueError("the coefficients do not fit the terms and breaks")
        super()._verify()
