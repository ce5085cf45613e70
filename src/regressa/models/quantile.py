"""Quantile regression, at one quantile or several."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.data.output import Frame, extended
from regressa.data.source import Data, Source
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.display.summary import Grid, Summary, aligned_figures, figure
from regressa.errors import OptionError, listing
from regressa.inference.sparsity import spread_of
from regressa.models import storage
from regressa.models.coefficient_fit import Cluster, Statistics, Vcov
from regressa.models.coefficients import Coefficients, UnknownTerm
from regressa.models.each_group import groupable
from regressa.models.features import prepare_linear
from regressa.models.grouped_fits import GroupedFits
from regressa.models.quantile_fit import QuantileFit, QuantileModel
from regressa.models.result import Result
from regressa.models.robust_fit import estimates_at, least_squares
from regressa.models.training import Unseen
from regressa.solvers.quantile import Quantiles
from regressa.threads import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EXTREME = 1e-6
_SHOWN_TERMS = 100


@storage.saveable
@dataclass(frozen=True, eq=False, repr=False)
class QuantilesFit(Result, Mapping[float, QuantileFit]):
    """A fit for each quantile, by `q`. Its tables stack theirs."""

    _fits: tuple[QuantileFit, ...]

    def __getitem__(self, q: float) -> QuantileFit:
        for fit in self._fits:
            if isinstance(q, Real) and abs(fit.q - q) < 1e-12:
                return fit
        raise UnknownTerm(f"There is no fit at q = {q!r}. The quantiles are {listing(self.levels)}.")

    def __iter__(self) -> Iterator[float]:
        return (fit.q for fit in self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def levels(self) -> tuple[str, ...]:
        """The quantiles as they appear in names of columns."""
        return tuple(f"{q:.12g}" for q in self)

    @property
    def nobs(self) -> int:
        return self._fits[0].nobs

    @property
    def coef(self) -> dict[float, Coefficients]:
        return {fit.q: fit.coef for fit in self._fits}

    @property
    def se(self) -> dict[float, Coefficients]:
        return {fit.q: fit.se for fit in self._fits}

    def tidy(
        self,
        *,
        level: float = 0.95,
        vcov: Vcov | None = None,
        cluster: Cluster = None,
        exponentiate: bool = False,
        data: Data = None,
    ) -> Frame:
        """A row for each quantile and coefficient. The options are those of one fit's `tidy`."""
        return self._stacked(
            [
                fit.tidy(level=level, vcov=vcov, cluster=cluster, exponentiate=exponentiate, data=data)
                for fit in self._fits
            ]
        )

    def confint(self, terms: str | Sequence[str] | None = None, *, level: float = 0.95) -> Frame:
        return self._stacked([fit.confint(terms, level=level) for fit in self._fits])

    def glance(self) -> Frame:
        return self._stacked([fit.glance() for fit in self._fits])

    @computing
    def predict(
        self, data: Data = None, *, ordered: bool = False, unseen: Unseen = "error", offset: PerRow = None
    ) -> Floats:
        """A column for each quantile.

        Args:
            data: Rows with the predictors; by default the training rows.
            ordered: Sort each row's quantiles, since separate lines may cross.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
        """
        tiles = self._fits[0]._to_predict(data, unseen, offset).tiles
        values = tiles.per_row(lambda tile: [fit._mean(tile) for fit in self._fits], len(self)).T
        return np.sort(values, axis=1)[:, np.argsort(np.argsort(list(self)))] if ordered else values

    @computing
    def augment(self, data: Data = None, *, unseen: Unseen = "error", offset: PerRow = None) -> Frame:
        """The data with a column of fitted values for each quantile."""
        tiles, source, _ = self._fits[0]._to_predict(data, unseen, offset)
        values = tiles.per_row(lambda tile: [fit._mean(tile) for fit in self._fits], len(self))
        return extended(source, {f"fitted_{q}": each for q, each in zip(self.levels, values, strict=True)})

    def score(self, data: Data = None, *, unseen: Unseen = "error", offset: PerRow = None) -> dict[str, float]:
        """The mean pinball loss over all the quantiles, and at each."""
        losses = [fit.score(data, unseen=unseen, offset=offset)["pinball"] for fit in self._fits]
        return {"pinball": float(np.mean(losses))} | {
            f"pinball_{q}": x for q, x in zip(self.levels, losses, strict=True)
        }

    def summary(self, *, vcov: Vcov | None = None, cluster: Cluster = None, data: Data = None) -> Summary:
        """The coefficients side by side, with their standard errors."""
        first, columns = self._fits[0], []
        for fit in self._fits:
            table = fit.tidy(vcov=vcov, cluster=cluster, data=data)[:_SHOWN_TERMS]
            pairs = np.column_stack([table[name].to_numpy() for name in ("estimate", "std_error")])
            columns.append(["{} ({})".format(*aligned_figures(pair, 3)) for pair in pairs])
        left = len(first.coef) - _SHOWN_TERMS
        footer = "Standard errors in parentheses." + f" The other {left:,} coefficients are in tidy()." * (left > 0)
        rows = list(zip(first.coef, *columns, strict=False))
        grid = Grid(("", *(f"q = {q}" for q in self.levels)), rows, "l" + "r" * len(self), footer)
        facts = [("Pseudo R-squared", ", ".join(figure(fit.pseudo_r_squared, 4) for fit in self._fits))]
        notes: dict[str, list[str]] = {}
        for q, fit in zip(self.levels, self._fits, strict=True):
            for note in fit._notes():
                notes.setdefault(note, []).append(q)
        said = [note if len(at) == len(self) else f"At q = {listing(at)}: {note}" for note, at in notes.items()]
        return Summary("Quantile regression", first._call(), grid, [*facts, ("Observations", str(self.nobs))], said)

    @computing
    def plot(self, term: str | None = None, *, ax: Any = None) -> "Figure":
        """Draw each coefficient, or those of one term, against the quantile."""
        from regressa.plots.robust import process_plot

        return process_plot(self._fits, term, ax)

    @computing
    def report(
        self, path: str | os.PathLike[str], *, vcov: Vcov | None = None, cluster: Cluster = None, data: Data = None
    ) -> None:
        """Write one self-contained HTML page with the summary and the plot."""
        self._report(path, data, {"vcov": vcov, "cluster": cluster, "data": data})

    @property
    def _source(self) -> Source | None:
        return self._fits[0]._source

    @property
    def _design(self) -> Design:
        return self._fits[0]._design

    def _stacked(self, tables: list[Frame]) -> Frame:
        columns = {name: np.concatenate([each[name].to_numpy() for each in tables]) for name in tables[0].columns}
        if "term" in columns:
            columns["term"] = columns["term"].tolist()
        return self._fits[0]._table({"q": np.repeat(list(self), len(tables[0]))} | columns)

    def _verify(self) -> None:
        for fit in self._fits:
            replace(fit, _design=self._design)._verify()
            fit._verify()
        repr(self)


@overload
def quantile(
    formula: str, data: Data, *, q: float = ..., weights: PerRow = ..., freq_weights: PerRow = ..., offset: PerRow = ...
) -> QuantileFit: ...
@overload
def quantile(
    formula: str,
    data: Data,
    *,
    q: Sequence[float],
    weights: PerRow = ...,
    freq_weights: PerRow = ...,
    offset: PerRow = ...,
) -> QuantilesFit: ...
@overload
def quantile(
    formula: str,
    data: Data,
    *,
    by: str | Sequence[str],
    q: float = ...,
    weights: PerRow = ...,
    freq_weights: PerRow = ...,
    offset: PerRow = ...,
) -> GroupedFits: ...
@groupable
@computing
def quantile(
    formula: str,
    data: Data,
    *,
    q: float | Sequence[float] = 0.5,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
) -> QuantileFit | QuantilesFit:
    """Fit a quantile of the response exactly. At the median this is least absolute deviations.

    Args:
        formula: An R formula, such as "spending ~ income".
        data: A frame, a dict of columns, a path or a File.
        q: The quantile, between 0 and 1; or several, for a fit of each.
        weights: They multiply each row's loss: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the quantile: a column or an expression.
    """
    wanted = _quantiles(q)
    tiles, origin, source = prepare_linear("quantile", formula, data, weights, freq_weights, offset)
    rank, rows = least_squares(tiles).rank, int(origin.census.observations)
    solver, fits = Quantiles(tiles, rank), []
    for each in progress.track(wanted, len(wanted), "quantiles") if len(wanted) > 1 else wanted:
        working, loose = solver.solve(each)
        if not (origin.census.response[1] or tiles.design.recipe.offsets):  # all zeros give rounding no scale
            working = 0 * working
        bread, covariance, loss, zeros, df = spread_of(solver, working, each, rows)
        loglik = float(rows * (np.log(each * (1 - each)) - 1 - np.log(loss / rows)))
        sums = Statistics(loss, solver.null_loss(each), np.nan, loglik, solver.rounds)
        model = QuantileModel(estimates_at(working, rank, bread), each)
        fits.append(QuantileFit(tiles.design, origin, model, sums, covariance, df, zeros, loose, _source=source))
    return fits[0] if isinstance(q, Real) else QuantilesFit(tuple(fits))


def _quantiles(q: Any) -> list[float]:
    given = list(q) if isinstance(q, list | tuple) or len(getattr(q, "shape", ())) > 0 else [q]
    if not given or not all(isinstance(each, Real) and _EXTREME <= float(each) <= 1 - _EXTREME for each in given):
        raise OptionError(
            f"q must be a number from {_EXTREME:f} to {1 - _EXTREME:f}, such as 0.9, or a list of them; not {q!r}."
        )
    if len({round(float(each), 11) for each in given}) < len(given):
        raise OptionError(f"q has the same quantile twice: {q!r}. Give each once.")
    return [float(each) for each in given]
