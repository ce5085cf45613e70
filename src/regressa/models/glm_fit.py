"""The fit of a generalized linear model, with what an analyst does after it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.tiles import Tiles
from regressa.errors import OptionError
from regressa.inference.checks import Check, check_glm
from regressa.inference.departures import Examined
from regressa.inference.distributions import cutoff, deviance_tests
from regressa.inference.effects import Averager
from regressa.inference.influence import Influence, influence_of, variance_inflation
from regressa.inference.refits import Refits
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.coefficients import chosen_names as chosen_names
from regressa.models.coefficients import chosen_places, interval_columns
from regressa.models.effects_fit import EffectsFit
from regressa.models.glm_core import GlmCore
from regressa.models.intervals import exponentiated
from regressa.models.storage import saveable
from regressa.models.training import for_inference, require_choice
from regressa.solvers.glm import Estimates
from regressa.threads import computing


@saveable
class GlmFit(GlmCore, EffectsFit):
    """A generalized linear model. Members that need the rows read them again, or take them as `data`."""

    @computing
    def confint(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        method: Literal["wald", "profile", "bootstrap"] = "wald",
        level: float = 0.95,
        vcov: Vcov | None = None,
        cluster: Cluster = None,
        exponentiate: bool = False,
        data: Data = None,
    ) -> Frame:
        """Intervals for the named coefficients, or all. Profile ones refit the model a few times for each end."""
        require_choice("method", method, ("wald", "profile", "bootstrap"))
        chosen = chosen_places(terms, self._names)
        if (method != "wald" and vcov is not None) or (method == "profile" and cluster is not None):
            raise OptionError(
                f'{method.capitalize()} intervals take no {"vcov" if vcov else "cluster"}. Use method="wald".'
            )
        if method == "profile" and not self._is_linear:  # a linear model's profile gives its t intervals
            ends = np.empty((2, len(self._names)))
            ends[:, chosen] = self._profile([self._hidden + column for column in chosen], level, data)
            table: Any = {"estimate": self.coef, "conf_low": ends[0], "conf_high": ends[1]}
        elif method == "bootstrap":
            table = self.bootstrap(cluster=cluster, data=data).tidy(level=level)
        else:
            table = self.tidy(level=level, vcov=vcov, cluster=cluster, data=data)
        columns = interval_columns(self._names, chosen, table)
        return self._table(exponentiated(columns) if exponentiate else columns)

    @computing
    def anova(self, *, data: Data = None) -> Frame:
        """Test each term as it is added to those before it. `deviance` is the fall that it brings."""
        refits, term_of = self._refits(data), self._design.layout.term_of
        labels = self._design.recipe.term_labels
        steps = [refits.submodel(np.flatnonzero(term_of < count)) for count in range(len(labels) + 1)]
        falls = [(small[0] - large[0], large[1] - small[1]) for small, large in pairwise(steps)]
        return self._table({"term": list(labels)} | deviance_tests(falls, self.dispersion, self._test_df))

    @computing
    def drop1(self, *, data: Data = None) -> Frame:
        """Test each term against the whole model, except one that an interaction contains."""
        refits, term_of, recipe = self._refits(data), self._design.layout.term_of, self._design.recipe
        terms = [set(term) for term in recipe.terms]
        free = [index for index, term in enumerate(terms) if not any(term < other for other in terms)]
        whole, rank = refits.submodel(np.arange(len(term_of)))
        smaller = (refits.submodel(np.flatnonzero(term_of != index)) for index in free)
        falls = [(criterion - whole, rank - left) for criterion, left in smaller]
        dispersion = 1.0 if self.family.fixed_dispersion else self.deviance / (self.df_residual or np.nan)
        labels = [recipe.term_labels[index] for index in free]
        return self._table({"term": labels} | deviance_tests(falls, dispersion, self._test_df))

    @computing
    def influence(self, *, data: Data = None) -> Frame:
        """Each row's leverage, Cook's distance, and standardized and studentized residuals."""
        self._require_leverage("influence")
        tiles, source, _ = self._training(data)
        work = influence_of(for_inference(tiles), self._model, self.dispersion, self.deviance, self.df_residual)
        values = tiles.per_row(work, len(Influence._fields))
        return self._row_table(dict(zip(Influence._fields, values, strict=True)), tiles, source)

    @computing
    def vif(self) -> Frame:
        """How much the other terms inflate each term's variance; infinite for one with an aliased column."""
        estimates, term_of, labels = self._model.estimates, self._design.layout.term_of, self._design.recipe.term_labels
        groups = [np.flatnonzero(term_of == index) for index in range(len(labels))]
        finite = np.append(np.zeros(self._hidden, bool), np.isfinite(np.asarray(self.coef)))
        factors = variance_inflation(estimates.inverse, [group[finite[group]] for group in groups])
        factors[[not estimates.estimated[group].all() for group in groups]] = np.inf
        return self._table(
            {"term": list(labels), "vif": factors, "df": np.array([len(group) for group in groups], int)}
        )

    _is_linear = False

    def _averager(self, tiles: Tiles) -> Averager:
        return Averager(tiles, self._model)

    def _refits(self, data: Data) -> Refits:
        if self._method.firth and self.link.name != self.family.canonical_link:
            raise OptionError(
                f"With the {self.link.name} link, Firth's estimates maximise no likelihood, so there is none to test "
                f"or profile. Use Wald tests, or the {self.family.canonical_link} link."
            )
        return Refits(for_inference(self._training(data).tiles), self._model, self._method.firth)

    def _profile(self, columns: list[int], level: float, data: Data) -> Floats:
        refits, reach = self._refits(data), cutoff(level, np.inf)
        known = self._model.estimates.estimated & (self.dispersion > 0)
        ends = [
            refits.profile(j, reach, self.dispersion) if known[j] else (np.nan, np.nan)
            for j in progress.track(columns, len(columns), "profiles")
        ]
        return np.array(ends).reshape(-1, 2).T

    def _refit(self, tiles: Tiles) -> Estimates:
        return self._method.solve(tiles, self.link, self._model.estimates).optimum.estimates

    def _checks(self, tiles: Tiles) -> list[Check]:
        sums, error = self._sums, np.nan if self._theta_error is None else self._theta_error
        pearson = for_inference(tiles).sum(lambda tile: tile.count_up(self._model.residuals(tile, "pearson") ** 2))
        fit = Examined(tiles, self._model, self.dispersion, pearson, self.nobs, self.df_residual, self._test_df)
        return list(check_glm(fit, sums.deviance, error))
