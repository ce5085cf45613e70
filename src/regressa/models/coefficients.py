"""A read-only mapping from terms to numbers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.display.summary import Grid, figure
from regressa.errors import RegressaError, suggestion


class UnknownTerm(RegressaError, KeyError):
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
