"""Fitted support vector regressions."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.data.output import Frame, unique_names
from regressa.data.source import Data
from regressa.design.layout import INTERCEPT
from regressa.design.tiles import Tile
from regressa.display.summary import Grid, Summary, aligned_figures, figure
from regressa.errors import OptionError
from regressa.kernels.support import SupportKernel
from regressa.models.coefficients import Coefficients
from regressa.models.features import Features
from regressa.models.fit import Fit
from regressa.models.storage import saveable
from regressa.threads import computing

_SHOWN = 100

saveable(SupportKernel)


@saveable
class Tube(NamedTuple):
    centre: float  # of the response
    spread: float
    intercept: float  # for the standardised response
    gap: float
    vectors: int
    bounded: int  # those whose coefficient is at its bound


@saveable
class Support(NamedTuple):
    places: Integers  # in the input
    dual: Floats


class _NoCoefficients(OptionError, AttributeError):
    """`hasattr` takes it for a plain no."""


@dataclass(frozen=True, eq=False, repr=False)
class SvrFit(Fit):
    """`epsilon` is in standard deviations of the response, and `tube` is the same in its units."""

    kernel: str
    cost: float
    epsilon: float
    _features: Features
    _tube: Tube
    _support: Support

    @property
    def tube(self) -> float:
        return self.epsilon * self._tube.spread

    @property
    def n_support(self) -> int:
        return self._tube.vectors

    @abstractmethod
    def support_vectors(self, *, data: Data = None) -> Frame:
        """Each one's `row` in the data, from 1, and its `dual` coefficient for the standardised response."""

    def summary(self) -> Summary:
        tube = self._tube
        facts = [
            *self._settings(),
            ("Cost", f"{self.cost:g}"),
            ("Epsilon", f"{self.epsilon:g}, a tube of ±{figure(self.tube)}"),
            ("Support vectors", f"{tube.vectors:,}"),
            ("Observations", str(self.nobs)),
        ]
        notes = ["The tube holds every row, so the fit is a constant."] * (not tube.vectors)
        title = f"Support vector regression: {self.kernel} kernel"
        return Summary(title, self._call(), self._grid(), facts, notes + self._row_notes())

    def _settings(self) -> list[tuple[str, str]]:
        return []

    def _grid(self) -> Grid:
        vectors, bounded = self._tube.vectors, self._tube.bounded
        counts = {"Within the tube": self.nobs - vectors, "On its edge": vectors - bounded, "Beyond it": bounded}
        return Grid(("", "Rows"), [(place, f"{count:,}") for place, count in counts.items()], "lr")

    def _statistics(self) -> dict[str, Any]:
        own = {"kernel": self.kernel, "cost": self.cost, "epsilon": self.epsilon, "support_vectors": self.n_support}
        return own | {"gap": self._tube.gap, "nobs": self.nobs}


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class KernelSvrFit(SvrFit):
    _shape: SupportKernel
    _vectors: Floats

    @property
    def gamma(self) -> float:
        return self._shape.gamma

    def __getattr__(self, name: str) -> Any:
        if name in ("coef", "tidy"):
            raise _NoCoefficients(
                f'The {self.kernel} kernel has no coefficients. Use kernel="linear" or support_vectors().'
            )
        return object.__getattribute__(self, name)

    @computing
    def support_vectors(self, *, data: Data = None) -> Frame:
        """Each one's `row` in the data, from 1, its `dual` coefficient, and its columns in the data's units."""
        columns = self._features.in_units(self._vectors, self._design)
        values = [self._support.places + 1, self._support.dual.copy(), *columns.values()]
        return self._table(dict(zip(unique_names(["row", "dual", *columns]), values, strict=True)))

    def _mean(self, tile: Tile) -> Floats:
        sums = self._shape.predict(self._features.matrix(tile), self._vectors, self._support.dual)
        return self._tube.centre + self._tube.spread * (self._tube.intercept + sums)

    def _settings(self) -> list[tuple[str, str]]:
        gamma, coef0, degree = self._shape
        return [("Gamma", figure(gamma)), *[("Degree", f"{degree}, with coef0 {coef0:g}")] * bool(degree)]

    def _statistics(self) -> dict[str, Any]:
        return super()._statistics() | {"gamma": self.gamma}

    def _verify(self) -> None:
        dual, vectors, (gamma, _, degree) = self._support.dual, self._vectors, self._shape
        whole = dual.ndim == 1 and vectors.shape == (len(dual), len(self._features.names))
        if not (whole and dual.dtype == vectors.dtype == float and gamma > 0 and degree in range(21)):
            raise ValueError("the support vectors do not fit the terms")
        super()._verify()


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class LinearSvrFit(SvrFit):
    """It keeps only the support vectors on the tube's edge. The rest follow from the rows."""

    _slopes: Floats

    @cached_property
    def coef(self) -> Coefficients:
        """In the data's units, and coded as lm's are. There is always an intercept."""
        (working, constant), design = self._working, self._design
        natural, own = design.to_natural(working), int(design.recipe.intercept)
        values = np.append(constant + natural[:own].sum(), natural[own:])
        return Coefficients([INTERCEPT, *design.layout.names[own:]], values)

    def tidy(self) -> Frame:
        """The coefficients. They have no standard errors."""
        return self._table({"term": list(self.coef), "estimate": np.asarray(self.coef)})

    @computing
    def support_vectors(self, *, data: Data = None) -> Frame:
        """Each one's `row` in the data, from 1, and its `dual` coefficient. It reads the training rows again."""

        def work(tile: Tile) -> Floats:
            residual = tile.y - self._mean(tile)
            return tile.weigh(self.cost * np.sign(residual) * (abs(residual) > self.tube))

        dual = np.nan_to_num(self._training(data).tiles.per_row(work)[0])
        dual[self._support.places] = self._support.dual
        places = np.flatnonzero(dual)
        return self._table({"row": places + 1, "dual": dual[places]})

    @cached_property
    def _working(self) -> tuple[Floats, float]:
        tube, (working, constant) = self._tube, self._features.working(self._slopes, self._design.size)
        return tube.spread * working, tube.centre + tube.spread * (tube.intercept + constant)

    def _mean(self, tile: Tile) -> Floats:
        return tile.eta(self._working[0]) + self._working[1]

    def _grid(self) -> Grid:
        names, estimates = list(self.coef), np.asarray(self.coef)
        footer = f"The other {len(names) - _SHOWN:,} are in tidy()." * (len(names) > _SHOWN)
        rows = zip(names[:_SHOWN], aligned_figures(estimates[:_SHOWN]), strict=True)
        return Grid(("", "Estimate"), list(rows), "lr", footer)
