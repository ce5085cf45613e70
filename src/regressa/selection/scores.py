"""Every metric of some predictions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from regressa.arrays import Floats
from regressa.metrics import Errors
from regressa.selection.measures import LOSSES, RANKING, as_metric, row_losses
from regressa.threads import computing

_RUN = 2**14  # rows whose temporary arrays stay in the cache


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Mapping[str, float]):
    """Each is computed when it is first read, since a ranking can cost more than the fits did."""

    _names: tuple[str, ...]
    _y: Floats
    _mean: Floats
    _deviance: Floats
    _weights: Floats | None
    _exposure: Floats | None
    _repeats: int
    _found: dict[str, float] = field(default_factory=dict)

    def __getitem__(self, name: str) -> float:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._found:
            self._found.update(self._computed(name))
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __or__(self, other: Mapping[str, float]) -> dict[str, float]:
        return {**self, **other}

    def __repr__(self) -> str:
        return repr(dict(self))

    @computing
    def _computed(self, name: str) -> dict[str, float]:
        y, mean, deviance, weights = self._y, self._mean, self._deviance, self._weights
        if name == "deviance":
            return {name: float(deviance.sum() if weights is None else deviance @ weights) / self._repeats}
        if name == "rate_gini" and (exposure := self._exposure) is not None:
            weights = exposure if weights is None else weights * exposure
            # Rounded, since rows with the same risk must tie whatever their exposures.
            rates = np.log(mean / exposure).round(10)
            losses = row_losses(RANKING, y / exposure, rates, deviance, weights)
            return {name: 1 - float(np.average(losses, weights=weights))}
        if name in ("mse", "rmse", "mae", "r2"):
            runs = [slice(start, start + _RUN) for start in range(0, len(y), _RUN)]
            parts = (Errors.of(y[at], mean[at], None if weights is None else weights[at]) for at in runs)
            return reduce(Errors.merged, parts).scores()
        loss = np.average(row_losses(LOSSES[name], y, mean, deviance, weights), weights=weights)
        alike = [each for each in ("auc", "gini") if LOSSES[each] == LOSSES[name]] or [name]
        return {each: float(as_metric(each, loss)) for each in alike}
