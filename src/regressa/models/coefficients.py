"""Coefficients by name, and their bootstrap draws."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.data.output import Frame, frame
from regressa.display.summary import Grid, figure
from regressa.errors import OptionError, suggestion
from regressa.inference.bootstrap import covariance, percentiles
from regressa.inference.distributions import tail_of
from regressa.threads import computing


class UnknownTerm(OptionError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Coefficients(Mapping[str, float]):
    """Numbers by term name. `np.asarray` gives the values in order."""

    def __init__(self, names: Sequence[str], values: Floats) -> None:
        self._values = dict(zip(names, values.tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        if name not in self._values:
            raise UnknownTerm(f"The fit has no coefficient {name!r}. {suggestion(str(name), self._values, 'terms')}")
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(list(self._values.values()), dtype or float)

    def __repr__(self) -> str:
        rows = [(name, figure(value, 7)) for name, value in self._values.items()]
        return Grid(("term", "value"), rows, "lr").text()


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """`draws` has a row of coefficients for each resample: NaN where one has no estimate, ±inf where it separates."""

    coef: Coefficients
    draws: Floats
    _labels: dict[str, list[str]]
    _pandas: bool

    @computing
    def vcov(self) -> Floats:
        return covariance(self.draws)

    @computing
    def tidy(self, *, level: float = 0.95) -> Frame:
        """The draws' standard deviations and percentile intervals, and how many draws had each estimate."""
        low, high = percentiles(self.draws, tail_of(level))
        columns = {"estimate": np.asarray(self.coef), "std_error": np.sqrt(self.vcov().diagonal())}
        columns |= {"conf_low": low, "conf_high": high, "draws": np.count_nonzero(~np.isnan(self.draws), axis=0)}
        return frame(self._labels | columns, pandas=self._pandas)

    def __repr__(self) -> str:
        return f"Bootstrap of {len(self.draws):,} resamples\n{self.tidy()}"


def chosen_names(option: str, given: object, every: Sequence[str]) -> list[str]:
    if given is None:
        return list(every)
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise OptionError(f"{option} must be a name or a list of names, not {given!r}.")
    return list(map(str, names))


def chosen_places(terms: object, every: Sequence[str]) -> list[int]:
    """Of the named coefficients, or all."""
    places = {name: place for place, name in enumerate(every)}
    names = chosen_names("terms", terms, every)
    for name in names:
        if name not in places:
            raise UnknownTerm(f"The fit has no coefficient {name!r}. {suggestion(name, places, 'terms')}")
    return [places[name] for name in names]


def interval_columns(every: Sequence[str], places: list[int], columns: Any) -> dict[str, Any]:
    """The table of `confint`, from a table or a mapping that has the intervals of every coefficient."""
    ends = {key: np.asarray(columns[key])[places] for key in ("estimate", "conf_low", "conf_high")}
    return {"term": [every[place] for place in places]} | ends
