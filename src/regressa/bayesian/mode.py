"""The posterior's mode and curvature: Laplace's approximation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.bayesian.density import Density
from regressa.bayesian.priors import SIGMA
from regressa.bayesian.squares import Squares
from regressa.errors import ConvergenceError
from regressa.families.base import Curvature
from regressa.linalg.gram import Gram, triangle_of
from regressa.solvers.aliasing import no_rank
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.newton import Point, Space, examine, newton
from regressa.solvers.start import Outline, safe_start, space_for

_ROUNDS = 100
_NUDGE = 1e-4
_FLAT = 1e6  # times a prior's scale
_NEGLIGIBLE = 12  # the gap in log mass beyond which a second mode is ignored
_VANISHED = 25  # the fall in log(sigma) at which only rounding is left


class Ellipse(NamedTuple):
    """A normal law in the prior's standard coordinates."""

    centre: Floats
    root: Floats

    def at(self, z: Floats) -> Floats:
        return self.centre + z.dot(self.root.T)

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1] + len(self.root) * np.log(2 * np.pi) / 2)


class Peak(NamedTuple):
    ellipse: Ellipse
    ordinary: bool  # if not, the search ended at the edge of the domain, and the ellipse is only a start


class Conditional:
    """Minus twice the log posterior of the coefficients at a fixed sigma, for Newton's method."""

    ridge: Floats | None = None

    def __init__(self, density: Density, last: Floats) -> None:
        size, self.prior = density.size, density.prior
        self.count = self.prior.basis.shape[1] - len(last)
        origin = self.prior.parameters(np.append(np.zeros(self.count), last))
        self.origin, self.basis = origin[:size], self.prior.basis[:size, : self.count]
        family, self.dispersion = density.sampling.at(origin[-1] if len(last) else 0.0)
        self.likelihood = Likelihood(density.tiles, family, density.sampling.link)
        self.canonical = self.likelihood.canonical
        self.own = replace(self.prior, df=self.prior.df[: self.count], spread=None)
        self.top = self.own.log_density(np.zeros((1, self.count)))[0][0]

    def evaluate(self, coefficients: Floats, curvature: Curvature) -> Point:
        point = self.likelihood.evaluate(self.origin + self.basis @ coefficients, curvature)
        value, slope = self.own.log_density(coefficients[None])
        information = None
        if point.information:
            matrix = self.basis.T @ point.information.dense() @ self.basis / self.dispersion
            information = Gram(matrix + np.diag(self.own.pull(coefficients)), np.empty(0))
        deviance = point.deviance / self.dispersion + 2 * (self.top - value[0])
        return Point(deviance, point.score @ self.basis / self.dispersion + slope[0], information, 0.0)

    def factor(self, coefficients: Floats) -> Floats:
        upper = self.likelihood.factor(self.origin + self.basis @ coefficients) @ self.basis
        return np.vstack([upper / np.sqrt(self.dispersion), np.diag(np.sqrt(self.own.pull(coefficients)))])


def first_point(density: Density, whole: Outline, sums: Squares) -> Floats:
    """The response's level, and no slopes."""
    sampling, prior = density.sampling, density.prior
    likelihood = Likelihood(density.tiles, sampling.family, sampling.link)
    every = np.arange(density.size)
    start = safe_start(
        likelihood, whole, space_for(likelihood, whole, no_rank(len(every), every)._replace(columns=every))
    )
    if start is not None:
        if sampling.spread_name:
            sigma = (sums.deviation or 1.0) * np.sqrt(sums.precision / whole.variance)
            start = np.append(start, np.log(sigma) if sampling.spread_name == SIGMA else 0.0)
        lengths = np.maximum(np.linalg.norm(prior.basis, axis=0), 1e-300)
        u = np.linalg.lstsq(prior.basis / lengths, start - prior.origin, rcond=None)[0] / lengths
        tried = np.array([u] if prior.spread else [u, 0 * u])
        if (values := density(tried)[0]).max() > -np.inf:
            return tried[values.argmax()]
    raise ConvergenceError(
        f"No coefficients give every row a valid mean for the {sampling.family.name} family with the "
        f"{sampling.link.name} link. Add an intercept, check the offset, or use another link."
    )


def find_peak(density: Density, first: Floats) -> Peak:
    """The coefficients and sigma are nearly orthogonal, so they are found in turns.

    Sigma is at the mode of its marginal posterior: the joint mode has it too small, and at zero with many columns.
    """
    u, name = first.copy(), density.sampling.spread_name
    count, bend = len(u) - bool(name), 1.0
    last: tuple[float, float] | None = None
    space = Space(np.arange(count), 1.0, 1e10, 1.0, 1.0, np.inf, False)
    for _ in range(_ROUNDS):
        if name == SIGMA and density.prior.basis[-1, -1] * (first[-1] - u[-1]) > _VANISHED:
            raise _no_mode(name)
        objective = Conditional(density, u[count:])
        found = newton(objective, u[:count], space, tolerance=1e-8, polish=False)
        u[:count], inverse = found.coefficients, found.inverse or examine(objective, found.coefficients, space)[1]
        if inverse is None:
            raise ConvergenceError("The posterior's mode was not found. Try the family's usual link, or fewer terms.")
        root = np.eye(len(u))
        root[:count, :count] = inverse.whole_root()
        if not name:
            break
        unit = abs(density.prior.basis[-1, -1])
        slopes = density(u + np.outer([0, -_NUDGE / unit, _NUDGE / unit], np.eye(len(u))[-1]), True)[1]
        learnt = (count - inverse.diagonal() @ objective.own.pull(u[:count])) * (name == SIGMA)
        slope = slopes[0, -1] + learnt * density.prior.basis[-1, -1]
        cross = (slopes[1] - slopes[2]) * unit / (2 * _NUDGE)
        bend = cross[-1] if cross[-1] > 0 else unit * unit
        if abs(slope) < 1e-5 * np.sqrt(bend) or not np.isfinite(slope):
            lean = inverse.solve(cross[:count])
            root[:, -1] = np.append(-lean, 1) / np.sqrt(max(bend - lean @ cross[:count], bend / 4))
            break
        # With many columns the marginal bends far more than the conditional, and plain steps would leap to and fro.
        secant = (last[1] - slope) / (u[-1] - last[0]) if last and last[0] != u[-1] else 0.0
        last = u[-1], slope
        u[-1] += np.clip(slope / max(bend, secant), -1 / unit, 1 / unit)
    else:
        raise _no_mode(name)
    inside = density(u[None])[0][0] > -np.inf
    if not (found.inverse and inside) or not (density(Ellipse(u, root).at(_axes(len(u), density)))[0] > -np.inf).all():
        # The information is unbounded at an edge, so the shape is taken on the way there.
        inner = examine(objective, (0.8 * u + 0.2 * first)[:count], space)[1]
        root[:count, :count] = inner.whole_root() if inner else root[:count, :count]
        return Peak(Ellipse(u, root), False)
    return Peak(Ellipse(u, root), True)


def main_peak(density: Density, whole: Outline, sums: Squares) -> Peak:
    """A narrow Student-t prior can make one mode at its centre and another at the data's estimate.

    So a second search starts from nearly flat priors. Where both modes matter, the ellipse is stretched over both.
    """
    prior, near = density.prior, find_peak(density, first_point(density, whole, sums))
    if not (heavy := prior.df < np.inf).any():
        return near
    stretch = np.append(np.where(heavy, _FLAT, 1.0), [1.0] * bool(prior.spread))
    flat = replace(prior, basis=prior.basis * stretch, df=np.full(len(heavy), np.inf))
    free = Density(density.tiles, density.sampling, flat)
    try:
        far = find_peak(density, find_peak(free, first_point(free, whole, sums)).ellipse.centre * stretch)
    except ConvergenceError:  # the data alone have no estimate
        return near
    masses = [density(each.ellipse.centre[None])[0][0] + each.ellipse.log_volume for each in (near, far)]
    best, other = (far, near) if masses[1] > masses[0] else (near, far)
    gap = other.ellipse.centre - best.ellipse.centre
    if np.linalg.norm(np.linalg.solve(near.ellipse.root, gap)) < 0.1:
        return near
    if not abs(masses[1] - masses[0]) < _NEGLIGIBLE:
        return best
    both = np.column_stack([best.ellipse.root, other.ellipse.root, gap]) / np.sqrt(2)
    return best._replace(ellipse=Ellipse(best.ellipse.centre, triangle_of(both.T).T))


def _axes(size: int, density: Density) -> Floats:
    if density.sampling.bounds == (-np.inf, np.inf):
        return np.zeros((1, size))
    return np.vstack([np.eye(size), -np.eye(size)]) * 1e-3


def _no_mode(name: str) -> ConvergenceError:
    return ConvergenceError(
        f"The posterior of {name} has no mode, most likely because the model fits every row exactly. Give it an "
        "inverse_gamma prior."
    )
