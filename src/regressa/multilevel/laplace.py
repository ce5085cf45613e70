"""The criterion of a generalized linear mixed model, with its exact gradient."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.families.base import Family
from regressa.families.links import Link, derivative
from regressa.families.overdispersed import NegativeBinomial
from regressa.multilevel.criteria import Criterion, Fixed, Point, Sample, trace_slope
from regressa.multilevel.elimination import Elimination
from regressa.multilevel.pieces import Piece
from regressa.multilevel.structure import Structure, sandwiched
from regressa.threads import ordered_map

_MOST_STEPS = 200
_NUDGE = 1e-5


class _Rows(NamedTuple):
    piece: Piece
    eta: Floats
    score: Floats
    observed: Floats  # information


class _Trial(NamedTuple):
    effects: Floats  # spherical
    value: float  # the penalised deviance
    score: Floats  # Z' times the rows'
    products: Floats  # Z'WZ, with the observed information
    rows: Sequence[_Rows]


class Laplace(Criterion):
    """Laplace's approximation, less the saturated model's. As in lme4, its determinant has the expected information.

    The other parameters are the fixed effects, and then one for a negative binomial's theta if that is not given.
    """

    def __init__(self, structure: Structure, sample: Sample, family: Family, link: Link) -> None:
        super().__init__(structure, sample)
        self._family, self.link = family, link
        self.free = isinstance(family, NegativeBinomial) and family.theta is None
        self.start = np.append(np.zeros(len(sample.x)), [1.0] * self.free)
        self._typical = float(np.average(sample.y, weights=sample.weights))
        self._effects, self._unweighted = np.zeros(structure.size), bool((sample.weights == 1).all())
        self._rounding = 1e-14 * self._typical * self.weight  # of the deviance, where counts are huge
        self.weight = self.weight_at(self.start)

    def weight_at(self, others: Floats) -> float:
        return float(self._terms(self.family(others), slice(None), self.sample.offset, False)[2].sum())

    def family(self, others: Floats) -> Family:
        """Theta's parameter is zero at the Poisson limit, and a logarithm far from it."""
        if not self.free:
            return self._family
        return NegativeBinomial(float(self._typical / np.sinh(np.clip(others[-1], -30, 30)) ** 2))

    def _terms(self, family: Family, rows: slice, eta: Floats, observed: bool) -> tuple[Floats, Floats, Floats]:
        found = family.terms(self.link, self.sample.y[rows], eta, "observed" if observed else "expected")
        assert found.curvature is not None
        if self._unweighted:
            return found.deviance, found.score, found.curvature
        weights = self.sample.weights[rows]
        return found.deviance * weights, found.score * weights, found.curvature * weights

    def _saturated(self, family: Family, rows: slice) -> float:
        return -2 * float((self.sample.weights[rows] * family.saturated_loglik(self.sample.y[rows], 1.0)).sum())

    def _tried(self, family: Family, fixed: Floats, root: Floats, effects: Floats) -> _Trial:
        s, (x, z, _, _, offset) = self.structure, self.sample
        mapped = s.mapped(root, effects)

        def work(piece: Piece) -> tuple[float, Floats, Floats, _Rows]:
            eta = fixed @ x[:, piece.rows] + offset[piece.rows] + piece.times(z, mapped)
            deviance, score, observed = self._terms(family, piece.rows, eta, True)
            own = _Rows(piece, eta, score, observed)
            return deviance.sum(), piece.transposed_times(z, score), piece.products(z, observed), own

        deviances, scores, products, rows = zip(*ordered_map(work, s.pieces), strict=True)
        return _Trial(effects, float(sum(deviances) + effects @ effects), s.by_effect(scores), s.joined(products), rows)

    def _expected(self, family: Family, trial: _Trial) -> tuple[Sequence[Floats], Floats]:
        """Each piece's expected information, and Z'WZ with it."""

        def work(own: _Rows) -> tuple[Floats, Floats]:
            weights = self._terms(family, own.piece.rows, own.eta, False)[2]
            return weights, own.piece.products(self.sample.z, weights)

        weights, products = zip(*ordered_map(work, trial.rows), strict=True)
        return weights, self.structure.joined(products)

    def _newton(self, family: Family, trial: _Trial, root: Floats) -> Elimination:
        """With a link of heavy tails, the Hessian may be indefinite away from the mode."""
        with suppress(np.linalg.LinAlgError):
            if np.isfinite((found := Elimination(self.structure, trial.products, root)).logdet):
                return found
        return Elimination(self.structure, self._expected(family, trial)[1], root)

    def _mode(self, family: Family, fixed: Floats, root: Floats) -> tuple[_Trial, Elimination, Floats] | None:
        """Newton's method for the effects, from the last that were found. It also gives the step that remains."""
        s = self.structure
        effects, before = np.empty(s.size), np.inf
        for factor, span in enumerate(s.spans):
            own = s.by_level(self._effects, factor) @ np.linalg.pinv(root[span, span], 1e-6).T
            effects[s.ranges[factor]] = own.ravel()
        if not effects @ effects < 100 * s.size:
            effects[:] = 0
        best = self._tried(family, fixed, root, effects)
        for _ in range(_MOST_STEPS if np.isfinite(best.value) else 0):
            elimination = self._newton(family, best, root)
            step = elimination.solve(s.mapped(root.T, best.score)[None] - best.effects)[0]
            size = abs(step).max()
            if size < 1e-10 or before <= size < 1e-6:
                self._effects = s.mapped(root, best.effects)
                return best, elimination, step
            before = size
            for _ in range(60):
                trial = self._tried(family, fixed, root, best.effects + step)
                if trial.value <= best.value + 1e-9 * (1 + best.value) + self._rounding:
                    break
                step /= 2
            else:
                break
            best = trial
        return None

    def _at(self, root: Floats, others: Floats) -> Point | None:
        s, x, z, family = self.structure, self.sample.x, self.sample.z, self.family(others)
        if not (found := self._mode(family, others[: len(x)], root)):
            return None
        mode, newton, remaining = found
        canonical, products, elimination = self.link.name == family.canonical_link, mode.products, newton
        weights: Sequence[Floats] = [own.observed for own in mode.rows]
        if not canonical:
            weights, products = self._expected(family, mode)
            elimination = Elimination(s, products, root)
        value = mode.value + elimination.logdet
        if self.free:
            value += sum(ordered_map(lambda piece: self._saturated(family, piece.rows), s.pieces))

        def derive() -> tuple[Floats, Floats]:
            # The determinant also moves through the weights, and so through the mode: one solve accounts for that.
            spreads = sandwiched(root, elimination.inverse)

            def directly(own: _Rows) -> tuple[Floats, Floats, Floats]:
                piece, eta, _, observed = own
                if canonical:
                    rise = observed * self.link.bend(eta, self.link.inverse(eta))
                else:
                    rise = derivative(lambda at: self._terms(family, piece.rows, at, False)[2], eta, np.array(_NUDGE))
                leverage = piece.quadratic(z, spreads)
                return leverage, (pull := rise * leverage), piece.transposed_times(z, pull)

            leverages, pulls, sums = zip(*ordered_map(directly, mode.rows), strict=True)
            adjoint = newton.solve(s.mapped(root.T, s.by_effect(sums))[None])[0]
            mapped = s.mapped(root, adjoint - 2 * remaining)  # with huge counts, even that step moves the score

            def in_all(index: int) -> tuple[Floats, Floats]:
                piece, eta, score, observed = mode.rows[index]
                moved = piece.times(z, mapped)
                pull = pulls[index] - 2 * score - observed * moved

                def with_theta(last: Floats) -> Floats:
                    deviance, score, weights = self._terms(nearby := self.family(last), piece.rows, eta, False)
                    total = (deviance + leverages[index] * weights + moved * score).sum()
                    return np.array([total + self._saturated(nearby, piece.rows)])

                own = derivative(with_theta, others[-1:], np.array(10 * _NUDGE)) if self.free else np.empty(0)
                return piece.transposed_times(z, pull), np.append(x[:, piece.rows] @ pull, own)

            sums, slopes = zip(*ordered_map(in_all, range(len(s.pieces))), strict=True)
            slope = trace_slope(products, root, elimination.inverse)
            return slope + s.outer(s.by_effect(sums), mode.effects) + s.outer(mode.score, adjoint), np.sum(slopes, 0)

        @cache
        def fixed() -> Fixed:
            whole = np.concatenate(weights)
            return Fixed(others[: len(x)], *self._projected(x, whole, self._crossed(x, whole), root, elimination))

        return Point(root, others, value, mode.effects, 1.0, elimination, derive, fixed)

    def curvature(self, point: Point) -> Floats:
        size = len(self.sample.x)
        result = np.zeros((len(point.others),) * 2)
        result[:size, :size] = 2 * point.fixed().information
        if self.free:
            result[-1, -1] = (
                4 * self.sample.weights.sum() * np.tanh(point.others[-1]) ** 2 + abs(point.slope[1][-1]) + 1
            )
        return result
