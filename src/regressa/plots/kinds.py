"""What a kind of plot is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from regressa.data.source import Data
from regressa.design.recipe import extra_expression
from regressa.design.tiles import Tiles
from regressa.errors import DataError
from regressa.formula.expressions import Expression
from regressa.inference import changes
from regressa.inference.remembered import remembering
from regressa.models.fit import Fit
from regressa.models.training import for_inference
from regressa.plots.canvas import Panel


@dataclass(frozen=True, eq=False)
class Request:
    """`errors` are the options that choose a report's standard errors."""

    fit: Fit
    data: Data
    term: str | None = None
    errors: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def tiles(self) -> Tiles:
        """The training rows. A kind that does not ask for them can be drawn from a loaded fit."""
        return for_inference(self.fit._training(self.data).tiles)

    @cached_property
    def scored(self) -> Tiles:
        """Any rows with a response, such as a test set."""
        return self.with_column({})[0]

    @cached_property
    def predicting(self) -> Fit:
        """The fit, predicting each of the training rows once for all the panels."""
        return remembering(self.tiles, self.fit, "_mean")

    @cached_property
    def scoring(self) -> Fit:
        """The same for the scored rows, which may be the training rows."""
        scored = self.scored
        return self.predicting if scored is vars(self).get("tiles") else remembering(scored, self.fit, "_mean")

    def predictors(self, most: int | None = None) -> list[str]:
        """The one that `term` names, or else the first of them all."""
        if self.term is None:
            return changes.predictors(self.tiles)[:most]
        changes.require_predictor(self.tiles, self.term)
        return [self.term]

    def with_column(self, others: Mapping[str, str]) -> tuple[Tiles, Mapping[str, Expression]]:
        """The scored rows, and further expressions in their columns."""
        try:
            if not others:
                return self.tiles, {}
            tiles, _, found = self.fit._training(self.data, "counted", others)
            return tiles, found
        except DataError:
            if self.data is None or self.fit._had_arrays:
                raise
        tiles, source, _ = self.fit._with_response(self.data, "counted", "error", others)
        if not tiles.sum(lambda tile: tile.count):
            raise DataError("No row has both a response and a prediction, so there is nothing to draw.")
        return tiles, {key: extra_expression(text, source.names()) for key, text in others.items()}


class Kind(NamedTuple):
    panels: Callable[[Request], list[Panel]]
    section: str = ""  # the report's heading above it; without one the report leaves it out
    takes_term: bool = False


Kinds: TypeAlias = dict[str, Kind | str]  # by name; a sentence in place of a kind says why this fit lacks it
