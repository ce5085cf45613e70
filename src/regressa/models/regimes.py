"""What fitting a mixture of regressions and a hidden Markov model share: options, the search, and the estimates."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.design.tiles import Tiles
from regressa.errors import ConvergenceError, DataError, OptionError, listing
from regressa.families.base import Family
from regressa.families.catalogue import FAMILIES, family_of
from regressa.families.links import LINKS
from regressa.latent import em
from regressa.latent.information import Uncertainty
from regressa.latent.masses import point_masses
from regressa.latent.observed import Observed
from regressa.latent.regressions import Lines, Regressions, as_chances
from regressa.latent.seeding import MOST_REPEATED
from regressa.models.hidden_classes import named_arrays
from regressa.models.response import check_response
from regressa.models.robust_fit import least_squares
from regressa.models.storage import saveable
from regressa.models.training import require_choice, require_count
from regressa.resources import require_memory_for
from regressa.solvers.glm import log_likelihood, maximise
from regressa.solvers.likelihood import Likelihood

Variance: TypeAlias = Literal["separate", "shared"]
Problem = TypeVar("Problem", bound=em.Problem[Any])

MOST, MOST_CHOSEN, MOST_COEFFICIENTS = 20, 10, 2000
_FAMILIES = ("gaussian", "binomial", "poisson")
_MOST_STARTS, _START_ROWS = 80, 40_000  # few rows have many local maxima, and cheap steps
_INVOLVED = 0.01  # a coefficient's share in a direction that has no estimate


@saveable
class Regimes(NamedTuple):
    """The estimates, by component. Coefficients are those of the design's working columns."""

    working: Floats
    sigmas: Floats
    root: Floats  # of the coefficients' covariance
    marks: Floats  # zero, or what is shown in place of a coefficient: NaN or ±inf
    vague: Floats  # NaN where a coefficient has no standard error, else zero
    probes: Floats  # see Rank
    shared: bool
    free: int
    history: Floats
    converged: bool
    bics: Floats  # of 1, 2, ... components
    held: Mask  # the sigmas that would otherwise be zero


class Search(NamedTuple):
    noun: str
    components: int | None
    family: Family
    variance: Variance | None
    starts: int | None
    start: Mapping[str, Floats] | None
    seed: int

    @staticmethod
    def of(
        noun: str,
        components: int | None,
        family: str,
        variance: Variance | None,
        starts: int | None,
        start: Any,
        seed: int,
    ) -> "Search":
        known = family_of(family)
        if known.name not in _FAMILIES or type(known) is not type(FAMILIES[known.name]):
            raise OptionError(f"family must be one of {listing(_FAMILIES)} for this model; not '{known.name}'.")
        require_choice("variance", variance, (None, "separate", "shared"))
        if variance and known.name != "gaussian":
            raise OptionError(f"variance is for the gaussian family; the {known.name} family's follows from its mean.")
        if start is not None:
            chances = ("transition", "initial") if noun == "states" else ("shares",)
            start = named_arrays(start, "coef", ("sigmas", *chances), "{'coef': [[0, 1], [5, -1]]} for two lines")
            components = len(start["coef"]) if components is None else components
        if components is not None:
            if isinstance(components, bool):
                raise OptionError(f"{noun} must be a number, not {components}. Leave it out to have BIC choose it.")
            require_count(noun, components, 1, MOST)
        if starts is not None:
            require_count("starts", starts, 1, 10_000)
        require_count("seed", seed, 0)
        return Search(noun, components, known, variance, starts, start, seed)

    def observe(self, tiles: Tiles) -> tuple[Observed, Floats]:
        """The rows, and the probes for their aliased columns."""
        design, count, most = tiles.design, tiles.table.rows, self.components or MOST_CHOSEN
        if (size := design.size * (self.components or 2)) > MOST_COEFFICIENTS:
            raise DataError(
                f"The model has {size:,} coefficients over its {self.noun}, and at most {MOST_COEFFICIENTS:,} are "
                "allowed. Use fewer terms or levels."
            )
        needed = 8.0 * count * (2 * len(design.layout.products) + 14 + (5 if self.noun == "states" else 3) * most)
        remedy = "Fit a part of them" + f", give a small number of {self.noun}" * (self.components is None)
        require_memory_for(f"A fit to {count:,} rows", needed + 64.0 * size**2, remedy)
        check_response(tiles, self.family)
        rank = least_squares(tiles).rank
        axes = rank.inverse.whole_root() * math.sqrt(tiles.sum(lambda tile: tile.weight))
        return Observed.of(tiles, axes), rank.probes

    def run(
        self, rows: Observed, pose: Callable[[Regressions], Problem], begin: Callable[[Lines], Any]
    ) -> tuple[Problem, em.Solution[Any]]:
        """Where separate variances collapse, as they do on an outlier, a shared one is tried."""
        own = Regressions.of(rows, self.family)
        size = rows.observations if rows.observations <= MOST_REPEATED else len(rows)
        many = self.starts or min(max(int(_START_ROWS / size), em.STARTS), _MOST_STARTS)
        most = min(MOST_CHOSEN, MOST_COEFFICIENTS // max(own.rank, 1))

        def solved(shared: bool, held: float = 0.0, separable: bool = False) -> tuple[Problem, em.Solution[Any]]:
            problem = pose(replace(own, shared=shared, held=held, separable=separable))
            if (count := self.components) and count > 1 and problem.free(count) >= problem.observations:
                raise DataError(
                    f"{count} {self.noun} have {problem.free(count):,} parameters, too many for "
                    f"{problem.observations:,.0f} observations. Ask for fewer, or use fewer terms."
                )
            start = None if self.start is None else begin(self._lines(own, shared))
            starts = many if count else self.starts or em.STARTS
            # On a handful of rows, some always line up well enough to pay BIC's price.
            limit = sum(2 * problem.free(k) <= problem.observations for k in range(2, most + 1)) + 1
            found = em.solve(problem, count, starts=starts, start=start, seed=self.seed, noun=self.noun, most=limit)
            return problem, em.searched_further(problem, found, many, self.seed) if many > starts else found

        if self.family.name == "binomial" and self.components and not self.start:
            with suppress(ConvergenceError):
                return solved(False)
            return solved(False, separable=True)
        if self.variance or self.start or not own.gaussian or self.components == 1:
            return solved(self.variance == "shared")
        if masses := point_masses(rows):
            with suppress(ConvergenceError):
                for held in masses.widths / own.unit:
                    found = solved(False, held)
                    if (found[1].run.parameters.lines.sigmas <= held).sum() <= masses.number:
                        return found
        try:
            found = solved(False)
        except ConvergenceError:
            return solved(True)
        bics, chosen = found[1].bics, found[1].components
        if math.isnan(bics.get(chosen + 1, 0)):
            with suppress(ConvergenceError):
                other = solved(True)
                if other[1].components > chosen and other[1].bics[other[1].components] < bics[chosen]:
                    return other
        return found

    def chances(self, name: str, default: Floats) -> Floats:
        """Of the start."""
        values = self._part(name, default.shape, default)
        if (values < 0).any() or not np.allclose(values.sum(axis=-1), 1, atol=1e-6):
            raise OptionError(f"The start's {name} must be probabilities that add up to one, in each row.")
        return as_chances(values)

    def _lines(self, own: Regressions, shared: bool) -> Lines:
        design, count = own.rows.design, self.components or 1
        natural = self._part("coef", (count, design.size), np.empty(0))
        pooled = own.to_working(Lines(np.zeros((1, own.rank)), np.ones(count))).sigmas
        sigmas = self._part("sigmas", (count,), pooled) if own.gaussian else pooled
        if not (sigmas > 0).all() or (shared and np.ptp(sigmas)):
            raise OptionError("The start's sigmas must be positive, and equal if the variance is shared.")
        return own.from_working(Lines(design.to_working(natural.T).T, sigmas))

    def _part(self, name: str, shape: tuple[int, ...], default: Floats) -> Floats:
        values = (self.start or {}).get(name, default)
        if values.shape not in (shape, (math.prod(shape),)):
            raise OptionError(f"The start's {name} must have the shape {shape}, by {self.noun}; it has {values.shape}.")
        return values.reshape(shape)


def regimes_of(
    own: Regressions, lines: Lines, doubt: Uncertainty, probes: Floats, solution: em.Solution[Any], free: int
) -> Regimes:
    design, axes, (working, sigmas) = own.rows.design, own.rows.axes, own.to_working(lines)
    reach = design.to_natural(axes) / design.column_scale[:, None]
    lengths = np.linalg.norm(reach, axis=1)

    def involved(directions: Floats) -> Any:
        directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        return np.linalg.norm(reach @ directions.T, axis=1) > _INVOLVED * lengths

    marks, vague = np.zeros((2, *working.shape))
    for k, natural in enumerate(design.to_natural(working.T).T):
        marks[k] = np.where(involved(doubt.endless[k]), np.copysign(np.inf, natural), 0)
        marks[k, involved(doubt.unseen[k]) | (lengths == 0)] = np.nan
        vague[k, (marks[k] != 0) | (np.linalg.norm(reach @ doubt.flat[k], axis=1) > _INVOLVED * lengths)] = np.nan
    run, root, bics = solution.run, own.unit * (axes @ doubt.root), np.array(list(solution.bics.values()), float)
    history, held = np.array(run.history), lines.sigmas <= own.held
    return Regimes(working, sigmas, root, marks, vague, probes, own.shared, free, history, run.converged, bics, held)


def null_deviance(tiles: Tiles, family: Family, rows: float) -> float:
    """Minus twice the log-likelihood of one component with only the intercept, if there is one, and the offset."""
    likelihood = Likelihood(tiles, family, LINKS[str(family.canonical_link)])
    try:
        return -2 * log_likelihood(
            likelihood, maximise(likelihood, np.arange(int(tiles.design.recipe.intercept))), rows
        )
    except ConvergenceError:
        return np.nan
