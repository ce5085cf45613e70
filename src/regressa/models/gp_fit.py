"""The fit of a Gaussian process."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from regressa import resources
from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.learning import count_rows
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow, array_name
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import OptionError
from regressa.inference.intervals import Band
from regressa.kernels.covariances import Covariance
from regressa.kernels.evidence import Observed
from regressa.kernels.notation import Notation
from regressa.kernels.posterior import Conditioned, Posterior
from regressa.models.gp_core import EXACT_ROWS, Standardised, factorising, require_room, through_points
from regressa.models.interval_fit import IntervalFit
from regressa.models.intervals import symmetric, weights_of
from regressa.models.response import check_response
from regressa.models.storage import saveable
from regressa.models.training import Unseen, read_new, ready, require_count
from regressa.sweep import add_up
from regressa.threads import computing

_SHOWN = 60
_COARSE = 0.3  # of the noise's variance: where the points miss more, the summary says so


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class GpFit(IntervalFit):
    """A Gaussian process about the response's mean. Its intervals take the hyperparameters as known."""

    _standardised: Standardised
    _kernel: str
    _logs: Floats
    _noise_fixed: bool
    _copies: float  # of a usual row; the covariance's noise is so many times that of a response
    _state: Conditioned
    _exact: bool | None  # these three are the options, for `add_rows`
    _inducing: int | None
    _seed: int
    converged: bool

    @property
    def kernel(self) -> str:
        """The kernel with its fitted values. Given to `gp` with `noise`, it fixes them all."""
        return self._notation.written(self._logs)

    @property
    def noise(self) -> float:
        """The standard deviation of a response of weight one about the function."""
        variance = self._posterior.covariance.noise * self._standardised.weight / self._copies
        return float(np.sqrt(variance) * self._standardised.scale)

    @property
    def loglik(self) -> float:
        """The log marginal likelihood; with inducing points, that of the approximation."""
        return self._state.loglik - self.nobs * float(np.log(self._standardised.scale))

    @property
    def n_inducing(self) -> int:
        """Zero if the fit is exact."""
        return 0 if self._state.sums is None else len(self._state.points)

    def tidy(self) -> Frame:
        """The hyperparameters in the data's units: a row for each variance, length scale and period, and the noise."""
        names = ("term", "kernel", "parameter", "column", "estimate", "fixed")
        rows = [(" ".join(filter(None, each[:3])), *each) for each in self._hyperparameters()]
        return self._table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))

    @computing
    def sample(
        self,
        data: Data = None,
        *,
        draws: int = 1,
        noise: bool = False,
        seed: int = 0,
        unseen: Unseen = "error",
        offset: PerRow = None,
    ) -> Floats:
        """Functions drawn from the posterior: a row for each row of `data`, and a column for each draw.

        With `noise` they are draws of new responses.
        """
        require_count("draws", draws, 1)
        require_count("seed", seed, 0)
        tiles = self._for_interval("prediction" if noise else "confidence", data, unseen, offset, None).tiles
        rows, random = tiles.table.rows, np.random.default_rng(seed)
        needed = 8.0 * rows * (3 * rows + len(self._state.points) + 4 * draws)
        resources.require_memory_for(f"Drawing jointly for {rows:,} rows", needed, "Draw for fewer, or use an interval")

        def work(tile: Tile) -> tuple[Any, ...]:
            spread = self.noise / np.sqrt(weights_of(tile)) if noise else np.zeros(tile.count)
            return self._standardised.features.matrix(tile), tile.places, self._level(tile), spread

        x, places, levels, spreads = map(np.concatenate, zip(*tiles.each(work), strict=True))
        result = np.full((rows, draws), np.nan)
        if len(x):
            result[places] = levels[:, None] + self._standardised.scale * self._posterior.draws(x, draws, random)
            result[places] += spreads[:, None] * random.standard_normal((len(x), draws))
        return result

    @computing
    def add_rows(
        self, more: Data, *, weights: PerRow = None, freq_weights: PerRow = None, offset: PerRow = None
    ) -> Self:
        """The posterior given the rows so far and these. Hyperparameters, scales and levels stay as first learnt.

        The options are for a fit that was given arrays; columns and expressions are read from `more`.
        """
        recipe, origin, state, standardised = self._design.recipe, self._origin, self._state, self._standardised
        options = {WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset}
        for option, text in recipe.extras:
            if options[option] is None and text == array_name(option) and text not in recipe.names:
                raise OptionError(f"The fit was given an array as its {option}, so add_rows needs {option}= too.")
        tiles = read_new(self._design, more, "counted", "error", options).tiles
        tiles.table.survey()
        added = Tiles(tiles.design, tiles.table, "complete").sum(count_rows)[0]
        census, covariance = add_up([added, origin.census])._replace(left_out=0), self._posterior.covariance
        exact = state.rows is not None and (self._exact or census.counted <= EXACT_ROWS)
        require_room(census.counted, state.points.shape[1], exact, self._inducing)
        with factorising():
            if added.counted and exact and state.rows:
                rows = Observed.joined([Observed(state.points, *state.rows), standardised.gathered(tiles)])
                state = Conditioned.exactly(covariance, rows)
            elif added.counted:
                x = standardised.sampled(tiles, added.counted, self._inducing, self._seed).x
                sizes = census.observations, self._inducing
                state = through_points(covariance, standardised, ready(tiles), x, *sizes, self._seed, state)
        missing = tuple((Counter(dict(origin.missing)) + Counter(tiles.table.missing)).items())
        origin = replace(origin, rows=origin.rows + tiles.table.rows, census=census, missing=missing, checksums=())
        return replace(self, _origin=origin, _state=state, _source=None)

    def summary(self) -> Summary:
        statistics, found, notes = self._statistics(), self._hyperparameters()[:-1], self._row_notes()
        rows = [(*each[:2], each[2] or "", figure(each[3], 4), "fixed" * each[4]) for each in found[:_SHOWN]]
        footer = f"These are the first {_SHOWN}; tidy() has all." * (len(found) > _SHOWN)
        facts = [
            ("Rows", f"{self.nobs:,}"),
            ("Method", f"approximate, with {self.n_inducing:,} inducing points" if self.n_inducing else "exact"),
            ("Noise, standard deviation", figure(self.noise, 4) + ", fixed" * self._noise_fixed),
            ("Log marginal likelihood", figure(self.loglik)),
            *[("RMSE, leaving one out", figure(statistics["loo_rmse"], 4))] * (not self.n_inducing),
        ]
        if self._state.sums and (missed := self._state.sums.missed / self.nobs) > _COARSE:
            notes.append(
                f"The inducing points miss detail with {figure(missed, 2)} times the noise's variance, which the "
                "intervals include. A larger inducing= would fit more closely."
            )
        if not self.converged:
            notes.append("The search for the hyperparameters stopped at its limit of steps. Try a simpler kernel.")
        grid = Grid(("Kernel", "Parameter", "Column", "Estimate", ""), rows, "lllrl", footer)
        return Summary("Gaussian process", [*self._call(), ("Kernel", self._kernel)], grid, facts, notes)

    @cached_property
    def _notation(self) -> Notation:
        return Notation(self._kernel, self._standardised.inputs(self._design), self._standardised.scale**2)

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(Covariance(self._notation.node, self._logs), self._state)

    def _hyperparameters(self) -> list[tuple[str, str, str | None, float, bool]]:
        notation = self._notation
        names = [atom.name for atom in notation.node.atoms()]
        labels = [
            f"{name} {names[: k + 1].count(name)}" if names.count(name) > 1 else name for k, name in enumerate(names)
        ]
        columns = [*notation.inputs.names, None]
        rows = [
            (labels[each.atom], each.kind, columns[each.input], each.fixed or each.unit * value, bool(each.fixed))
            for each, value in zip(notation.parameters, np.exp(self._logs[:-1]).tolist(), strict=True)
        ]
        return [*rows, ("noise", "sd", None, self.noise, self._noise_fixed)]

    def _level(self, tile: Tile) -> Floats:
        return np.full(tile.count, self._standardised.centre) + (0.0 if tile.offset is None else tile.offset)

    def _mean(self, tile: Tile) -> Floats:
        x = self._standardised.features.matrix(tile)
        return self._level(tile) + self._standardised.scale * self._posterior.mean(x)

    def _ready_for_intervals(self, tiles: Tiles) -> Tiles:
        _ = self._posterior.roots  # on all the threads, before each would make its own
        return tiles

    def _interval(self, tile: Tile, level: float, weights: Floats | None = None) -> Band:
        error = self._standardised.scale * np.sqrt(self._posterior.variance(self._standardised.features.matrix(tile)))
        noise = None if weights is None else self.noise / np.sqrt(weights)
        return symmetric(self._mean(tile), error, noise, level, np.inf)

    def _statistics(self) -> dict[str, Any]:
        return {
            "nobs": self.nobs,
            "loglik": self.loglik,
            "noise": self.noise,
            "loo_rmse": self._standardised.scale * self._state.left_out**0.5,
            "inducing": self.n_inducing,
            "converged": self.converged,
        }

    def _leading(self, predictors: list[str]) -> list[str]:
        """Those of the shortest length scales first."""
        recipe, notation, shortest = self._design.recipe, self._notation, dict[str, float]()
        for each, log in zip(notation.parameters, self._logs.tolist(), strict=False):
            term = recipe.terms[recipe.term_labels.index(notation.inputs.terms[each.input])] * (each.kind == "length")
            for name in (name for place in term for name in recipe.variables[place].columns()):
                shortest[name] = min(shortest.get(name, np.inf), log)
        return sorted(predictors, key=lambda name: shortest.get(name, np.inf))

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self._family)

    def _verify(self) -> None:
        state, size = self._state, len(self._state.points)
        shapes = [each.shape for each in state.rows] if state.rows else [each.shape for each in (state.sums or ())[:2]]
        if shapes not in ([(size,)] * 3, [(size, size), (size,)]) or state.coefficients.shape != (size,):
            raise ValueError("the posterior's parts do not match")
        if state.points.shape[1] != len(self._standardised.features.names):
            raise ValueError("the points do not match the predictors")
        super()._verify()
