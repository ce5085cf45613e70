"""A regression with drifting coefficients: its predictions, forecasts and further rows."""

from dataclasses import replace
from typing import Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data, Source
from regressa.design.recipe import OFFSET, WEIGHTS, PerRow, split_extras
from regressa.design.tiles import Tile
from regressa.errors import OptionError, listing
from regressa.families.laws import Counts, Shares
from regressa.families.links import Link
from regressa.inference.distributions import cutoff
from regressa.inference.intervals import Band, law_ends
from regressa.inference.rows import Noise
from regressa.models.dynamic_core import DynamicCore
from regressa.models.dynamic_training import known_as_learnt, learn, require_room
from regressa.models.intervals import symmetric
from regressa.models.more_rows import read_more
from regressa.models.storage import saveable
from regressa.models.time_fit import Series, known_by, place, rows_of
from regressa.models.timeline import TIME, Places, checksum
from regressa.models.training import Reread, read_new, require_choice, require_count
from regressa.solvers.updating import translation
from regressa.threads import computing

_LOST = 1e4  # the error of a linear predictor that is on its way to infinity


@saveable
class DynamicFit(DynamicCore):
    """`coef`, `se` and `tidy` are of the last step, and `paths` has them all."""

    @computing
    def forecast(
        self, steps: int, *, interval: Literal["confidence", "prediction"] = "prediction", level: float = 0.95
    ) -> Frame:
        """The next steps of a model without predictors. Any other is forecast by `predict`, given their values."""
        require_count("steps", steps, 1, 10_000_000)
        require_choice("interval", interval, ("confidence", "prediction"))
        if needed := [each.label for each in self._design.recipe.for_prediction]:
            raise OptionError(f"A forecast needs values of {listing(needed)}. Give those rows to predict.")
        ahead = np.arange(1, steps + 1)
        tiles = read_new(self._design, {"ahead": ahead}, "complete predictors", "error", {}).tiles
        place(tiles.table, Places(np.full(steps, self.steps - 1), ahead))
        new = interval == "prediction"
        bands = tiles.per_row(lambda tile: self._interval(tile, level, np.ones(tile.count) if new else None), 4)
        return self._table({"ahead": ahead} | dict(zip(Band._fields, bands, strict=True)))

    @computing
    def add_rows(
        self, more: Data, *, time: PerRow = None, weights: PerRow = None, offset: PerRow = None
    ) -> "DynamicFit":
        """The fit to the earlier rows and these, with the drift and sigma as they were learnt.

        Args:
            more: Further rows. Without time= they follow the last step.
            time: Their times, if the fit was given an array of them.
            weights: In place of the fit's weights, which are otherwise read from these rows too.
            offset: In place of the offset that the fit was given as an option.
        """
        line, old, more = self._timeline, self._design, self._here(more)
        if (time is not None) != bool(line.time and line.time.is_array) or isinstance(time, str):
            raise OptionError("add_rows takes an array as time= if, and only if, the fit was given one.")
        tiles, _, origin = read_more(self, more, {WEIGHTS: weights, OFFSET: offset})
        self._check_response(tiles)
        design, before = replace(tiles.design, recipe=old.recipe), len(line.steps)
        source = Source(more, split_extras({TIME: time})[1])
        times = line.time.read(source, line.times) if line.time else None
        line = line.extended(tiles.table.rows, times, checksum(tiles.table, known_by(old.recipe), before))
        require_room(design.size, origin.census.counted, len(line), self.particles)
        new, last = Series.of(tiles, line.steps[before:]), self.steps - 1
        new = new._replace(places=new.places + before)
        fit = replace(self, _design=design, _origin=origin, _timeline=line, _source=None)
        if design.variables == old.variables and line.times[last] == self._timeline.times[last]:
            added = Series.joined([self._added, new]) if self._added else new
            # A whole pass for each quarter of growth costs little for each row, and renews the approximation.
            if 4 * len(added.y) <= len(self._series.y) and (walks := self._walks.continued(new, last, len(line))):
                return replace(fit, _walks=walks, _added=added)
        past = self._rows()
        if design.variables != old.variables:
            past = past._replace(x=past.x @ translation(old, design))
        series = Series.joined([past._replace(steps=line.steps[past.places]), new])
        known = known_as_learnt(design, self.drift, self.sigma)
        walks = learn(design, series, len(line), self.family, known, self.particles, self._seed)
        return replace(fit, _walks=walks, _series=series, _added=None)

    def _placed(self, found: Reread, places: Places | None = None) -> Reread:
        places = places or self._locate(found.source, found.tiles.table.rows)
        if (places.step < self.steps - 1).any():
            _ = self._whole  # here, where Ctrl-C can stop it, and not in each tile's thread
        return super()._placed(found, places)

    def _linear(self, tile: Tile, with_error: bool) -> tuple[Floats, Floats]:
        working, (step, ahead), result = rows_of(tile), self._places(tile), np.empty((2, tile.count))
        latest = step == self.steps - 1
        if not latest.all():
            result[:] = self._whole.linear(working, step, ahead, with_error)
        if latest.any():
            result[:, latest] = self._walks.at_last().linear(
                working[latest], 0 * step[latest], ahead[latest], with_error
            )
        eta, error = result
        return eta if tile.offset is None else eta + tile.offset, error

    def _mean(self, tile: Tile) -> Floats:
        return self.link.inverse(self._linear(tile, False)[0])

    def _interval(self, tile: Tile, level: float, weights: Floats | None = None) -> Band:
        eta, error = self._linear(tile, True)
        if self.link.name == "identity":
            return symmetric(eta, error, None if weights is None else self.sigma / np.sqrt(weights), level, self._df)
        return _linked_band(
            Noise(self.family), self.link, eta, error, cutoff(level, self._df), self.dispersion, weights
        )


def _linked_band(
    noise: Noise, link: Link, eta: Floats, error: Floats, reach: float, dispersion: float, weights: Floats | None
) -> Band:
    """For the mean; or with `weights`, by the family's law with the moments that it has over the linear predictor's."""
    mean, ends = link.inverse(eta), np.array([link.inverse(eta + side * reach * error) for side in (-1, 1)])
    slope, discrete = link.slope(eta, mean), isinstance(noise.law, Counts | Shares)
    # Without any events the linear predictor has no estimate, and Wald's interval no end, so the score's is taken.
    # The paths stop one step of Newton's, which is a factor of e, beyond the weights that gave their errors.
    eventless = discrete & (error > _LOST) & (slope < _LOST**-2)
    exposure, inward = 1 / (np.e * slope * error**2), np.where(eta > 0, -1, 1)
    far = np.rint(mean) + inward * reach**2 / (exposure + reach**2 * (link.name == "logit"))
    ends = np.where(eventless, np.sort([np.rint(mean), far], axis=0), ends)
    if weights is not None:
        nodes, masses = np.polynomial.hermite_e.hermegauss(15)
        means, masses = np.array([link.inverse(eta + node * error) for node in nodes]), masses / masses.sum()
        half_event = 0.5 / (exposure + (link.name == "logit"))  # as Jeffreys's prior adds
        means[:, eventless] = (np.rint(mean) + inward * half_event)[eventless]
        middle, own = masses @ means, dispersion * (masses @ noise.family.variance(means)) / weights
        between = np.where(eventless, 2 * half_event**2, masses @ (means - middle) ** 2)
        reached = np.rint(ends * weights) / weights if discrete else ends
        ends = law_ends(noise, link, middle, own + between, reach, weights)
        # A law of so much variance piles up at zero, and must then reach as far as the mean itself may lie.
        ends = np.where(between < own, ends, [np.fmin(ends[0], reached[0]), np.fmax(ends[1], reached[1])])
    return Band(mean, error * slope, *ends)
