"""Marginal effects and contrasts on the response scale, with errors by the delta method."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.tiles import Tiles
from regressa.errors import OptionError
from regressa.inference import changes
from regressa.inference.class_effects import ClassAverager
from regressa.inference.distributions import wald_columns
from regressa.inference.effects import Averager
from regressa.models.coefficient_fit import Cluster, CoefficientFit, Vcov
from regressa.models.coefficients import chosen_names
from regressa.models.training import for_inference
from regressa.threads import computing


class EffectsFit(CoefficientFit):
    @abstractmethod
    def _averager(self, tiles: Tiles) -> Averager | ClassAverager: ...

    @computing
    def marginal_effects(
        self,
        predictors: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        vcov: Vcov | None = None,
        cluster: Cluster = None,
        data: Data = None,
    ) -> Frame:
        """The average effect on the mean response: a number's slope, and each level's difference from the first."""
        tiles = for_inference(self._training(data).tiles)
        names = chosen_names("predictors", predictors, changes.predictors(tiles))
        for name in names:
            changes.require_predictor(tiles, name)
        return self._effects(changes.marginal_effects(self._averager(tiles), names), level, vcov, cluster, data)

    @computing
    def contrast(
        self,
        predictor: str,
        *values: Any,
        level: float = 0.95,
        vcov: Vcov | None = None,
        cluster: Cluster = None,
        data: Data = None,
    ) -> Frame:
        """The average change in the mean response when a predictor goes from its first value to each later one."""
        if len(values) < 2:
            raise OptionError(f"contrast needs two values of {predictor} to compare, as in contrast('age', 30, 50).")
        tiles = for_inference(self._training(data).tiles)
        changes.require_predictor(tiles, predictor)
        return self._effects(changes.contrast(self._averager(tiles), predictor, values), level, vcov, cluster, data)

    def _effect_labels(self, effects: changes.Effects) -> dict[str, list[str]]:
        return {"term": effects.terms, "contrast": effects.contrasts}

    def _effects(
        self, effects: changes.Effects, level: float, vcov: Vcov | None, cluster: Cluster, data: Data
    ) -> Frame:
        estimates, size = self._model.estimates, self._design.size
        estimate = effects.averages.values.T.ravel()  # class by class, if there are classes
        gradients = np.moveaxis(effects.averages.gradients, 0, -2).reshape(len(estimate), self._equations * size)
        matrix, df = self._covariance(vcov, cluster, data)
        blocks = np.array_split(gradients, len(gradients) // 512 + 1)
        error = np.sqrt(np.concatenate([matrix.form(block).diagonal() for block in blocks]))
        # An effect that rests on rows which the fit cannot determine, such as an empty cell's, has no estimate.
        probed = abs(gradients.reshape(len(estimate), self._equations, size) @ estimates.probes.T)
        unknown = probed.max(axis=(1, 2), initial=0) > abs(gradients).max(axis=1, initial=0)
        if estimates.limit:
            for row, (columns, kind) in enumerate(zip(effects.columns, effects.contrasts, strict=True)):
                ends = estimates.limit.ends.reshape(-1, size)[:, columns]
                unknown[row :: len(effects.terms)] |= (ends != 0).any() if kind == "slope" else np.isnan(ends).any()
        tests = wald_columns(np.where(unknown, np.nan, estimate), np.where(unknown, np.nan, error), df, level)
        return self._table(self._effect_labels(effects) | tests)
