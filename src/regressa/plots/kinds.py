"""What a kind of plot is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from regressa.data.source import Data
from regressa.design.tiles import Tiles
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


class Kind(NamedTuple):
    panels: Callable[[Request], list[Panel]]
    section: str = ""  # the report's heading above it; without one the report leaves it out
    takes_term: bool = False


Kinds: TypeAlias = dict[str, Kind | str]  # by name; a sentence in place of a kind says why this fit lacks it
