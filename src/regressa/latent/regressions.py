"""The components' regressions: their densities, and the weighted fits that mixtures and hidden Markov models share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.families.base import Family, weighted
from regressa.families.links import LINKS
from regressa.families.special import log_any_factorial, x_log
from regressa.latent.observed import Block, Observed
from regressa.threads import import_aside

_DAMPING = 1e-12  # holds a coefficient whose rows a component never sees
_SAFE_MOVE = 1.5  # a Newton step that moves no logit or log by more than this is sure to gain
_LEAST_SIGMA = 1e-10  # of the pooled fit's
_SEPARATED = 0.01  # the share of a binomial component's variance that its predictors leave
_CERTAIN = 1e-8  # the variance of a trial
_NEGLIGIBLE = -300.0  # a log ratio of densities; lower ones would give subnormal products, which are slow
_COMPILED_FROM, _COMPILED_UP_TO = 8000, 16  # rows; and columns, which the compiled loops hold in full


class Lines(NamedTuple):
    """A row for each component. The sigmas are ones unless the family is Gaussian."""

    coefficients: Floats
    sigmas: Floats


class Terms(NamedTuple):
    """By component and row, at a precision of one."""

    residuals: Floats
    curvature: Floats | None


Known: TypeAlias = Terms | Lines  # the compiled loops find the terms again, sooner than they could read them


class Sums(NamedTuple):
    """Over the rows, weighted by their memberships."""

    counted: Floats
    score: Floats
    gram: Floats
    squares: Floats  # of a Gaussian component's residuals
    purity: Floats  # the squared memberships
    outcomes: Floats  # a binomial component's trials, successes, variance, and trials of certain outcome


@dataclass(frozen=True, eq=False)
class Regressions:
    """A Gaussian response is held as the residuals of `origin` in `unit`s, so nothing depends on its own units."""

    rows: Observed
    family: Family
    shared: bool = False  # one sigma for all
    origin: Floats | float = 0.0
    unit: float = 1.0
    weight: float = 1.0  # the mean precision, by which a Gaussian response's precisions are divided
    floor: float = _LEAST_SIGMA
    separable: bool = False  # whether a binomial component may separate, which leaves the likelihood bounded
    held: float = 0.0  # no sigma is made smaller
    compiled: bool = False

    @staticmethod
    def of(rows: Observed, family: Family) -> "Regressions":
        plain = Regressions(rows, family)
        if not plain.gaussian:
            return plain
        y = rows.y if rows.offset is None else rows.y - rows.offset
        weight = 1.0 if rows.precision is None else float(np.average(rows.precision, weights=rows.counts))
        precision = None if rows.precision is None else rows.precision / weight
        rows = replace(rows, y=y, offset=None, precision=precision)
        if compiled := len(rows) >= _COMPILED_FROM and plain.rank <= _COMPILED_UP_TO:
            import_aside("regressa.latent.line_loops", "the code for mixtures of regressions")
        origin = Regressions(rows, family, compiled=compiled).pooled().coefficients
        residuals = y - np.concatenate(rows.each(lambda block: block.times(origin)[0]))
        size, rounding = abs(residuals).max() or 1.0, 16 * np.finfo(float).eps * abs(y).mean()
        unit = size * math.sqrt(np.average(weighted((residuals / size) ** 2, precision), weights=rows.counts)) or 1.0
        floor = max(_LEAST_SIGMA, rounding / unit)
        rows = replace(rows, y=residuals / unit)
        return Regressions(rows, family, False, origin[0], unit, weight, floor, compiled=compiled)

    @property
    def gaussian(self) -> bool:
        return self.family.name == "gaussian"

    @property
    def rank(self) -> int:
        return int(self.rows.axes.shape[1])

    def free(self, components: int) -> int:
        return components * self.rank + self.gaussian * (1 if self.shared else components)

    def take(self, rows: Integers) -> "Regressions":
        return replace(self, rows=self.rows.take(rows))

    def constant(self) -> float:
        """What `densities` leaves out of the log-likelihood, being the same for all components."""
        rows, size = self.rows, np.ones(1) if self.rows.precision is None else self.rows.precision
        if self.gaussian:
            each = np.log(size / (2 * np.pi)) / 2 - math.log(self.unit)
        elif self.family.name == "poisson":
            each = _saturated(rows.y * size)
        else:
            each = _saturated(rows.y * size) + _saturated(size - rows.y * size) - _saturated(size)
        return float(np.sum(weighted(np.broadcast_to(each, len(rows)), rows.counts)))

    def densities(self, block: Block, lines: Lines) -> tuple[Floats, Terms]:
        """Their logarithms."""
        eta = block.times(lines.coefficients)
        if block.offset is not None:
            eta += block.offset
        if self.gaussian:
            residuals = np.subtract(block.y, eta, out=eta)
            logs = residuals * residuals
            logs *= weighted(-0.5 / lines.sigmas[:, None] ** 2, block.precision)
            logs -= np.log(lines.sigmas)[:, None]
            return logs, Terms(residuals, None)
        link = LINKS[str(self.family.canonical_link)]
        logs, residuals, curvature = self.family.terms(link, block.y, np.minimum(eta, 200, out=eta), "expected")
        logs *= weighted(-0.5, block.precision)
        return logs, Terms(residuals, curvature)

    def ratios(self, block: Block, lines: Lines, out: Floats, shares: Floats | None = None) -> tuple[Floats, Known]:
        """Fills `out` with the densities' ratios to each row's largest, and gives that one's logarithm.

        With `shares`, the ratios are of the joint densities to their sum: the memberships, and the log-likelihoods.
        """
        priors = 0.0 if shares is None else np.log(shares)
        if self.compiled:
            scales, offsets = -0.5 / lines.sigmas**2, priors - np.log(lines.sigmas)
            top, total = sizes = np.empty((2, len(block.y)))
            given = *block.contiguous[:3], np.ascontiguousarray(lines.coefficients)
            _loops().ratios(*given, scales, offsets, _NEGLIGIBLE, shares is not None, out, sizes)
            return top if shares is None else top + np.log(total), lines
        logs, terms = self.densities(block, lines)
        if shares is None:
            return _relative(logs, out), terms
        top = _relative(np.add(logs, np.reshape(priors, (-1, 1)), out=logs), out)
        out /= (total := out.sum(axis=0))
        return top + np.log(total), terms

    def sums(self, block: Block, terms: Known, memberships: Floats) -> Sums:
        if isinstance(terms, Lines):
            return _compiled_sums(block, terms, memberships)
        counted = memberships if block.counts is None else memberships * block.counts
        weights = counted if block.precision is None else counted * block.precision
        pulls, stiffness = weights * terms.residuals, weights if terms.curvature is None else weights * terms.curvature
        outcomes = np.zeros(0)
        if self.family.name == "binomial":
            certain = np.vecdot(weights, stiffness < _CERTAIN * weights)
            outcomes = np.array([weights.sum(axis=1), weights @ block.y, stiffness.sum(axis=1), certain])
        squares, purity = np.vecdot(pulls, terms.residuals), np.vecdot(counted, memberships)
        return Sums(counted.sum(axis=1), *block.products(pulls, stiffness), squares, purity, outcomes)

    def improved(self, lines: Lines, sums: Sums, memberships: Sequence[Floats]) -> Lines:
        """Weighted least squares, or one Newton step that gains. `memberships` has an array for each block."""
        damping = _DAMPING * np.trace(sums.gram, axis1=1, axis2=2)[:, None] / max(self.rank, 1) + 1e-200
        # Where a Gaussian component has no rows it falls back on the pooled fit, and so may find some.
        pull = sums.score - damping * lines.coefficients if self.gaussian else sums.score
        step = np.linalg.solve(sums.gram + damping[:, None] * np.eye(self.rank), pull[..., None])[..., 0]
        if not self.gaussian:
            return Lines(lines.coefficients + self._shortened(lines, step, memberships), lines.sigmas)
        fall = np.vecdot(step, 2 * sums.score - (sums.gram @ step[..., None])[..., 0])
        squares = np.maximum(sums.squares - fall, 1e-14 * sums.squares)
        variances = np.full(len(step), squares.sum() / sums.counted.sum()) if self.shared else squares / sums.counted
        return Lines(lines.coefficients + step, np.maximum(np.sqrt(variances), self.held))

    def fitted(self, lines: Lines, memberships: Floats, steps: int) -> Lines:
        """To memberships that stay as they are."""
        for _ in range(steps):
            sums = self.sums_at(lines, memberships)
            lines = self.improved(lines, sums, [memberships[:, block.rows] for block in self.rows.blocks])
        return lines

    def sums_at(self, lines: Lines, memberships: Floats) -> Sums:
        def work(block: Block) -> Sums:
            terms = lines if self.compiled else self.densities(block, lines)[1]
            return self.sums(block, terms, memberships[:, block.rows])

        return self.rows.sum(work)

    def pooled(self) -> Lines:
        """One regression for all the rows."""
        rows, lines = self.rows, Lines(np.zeros((1, self.rank)), np.ones(1))
        everyone = np.ones((1, len(rows)))
        if not self.gaussian:  # least squares on the link's scale is a start whatever the offset and the counts' size
            size = 1.0 if rows.precision is None else rows.precision
            mean = (rows.y * size + 0.5) / (size + (self.family.name == "binomial"))
            y = LINKS[str(self.family.canonical_link)].link(mean) - (0.0 if rows.offset is None else rows.offset)
            score, gram = rows.sum(lambda block: block.products(y[None, block.rows], everyone[:, block.rows]))
            lines = Lines(np.linalg.lstsq(gram[0], score[0])[0][None], lines.sigmas)
            return self.fitted(lines, everyone, 6)
        for _ in range(2):  # the second pass mends the rounding of the first
            sums = self.sums_at(lines, everyone)
            lines = Lines(lines.coefficients + np.linalg.lstsq(sums.gram[0], sums.score[0])[0], lines.sigmas)
        return lines

    def collapsed(self, lines: Lines, sums: Sums) -> bool:
        """Whether a component is empty, has no spread, owes its spread to a few lucky rows, or separates."""
        count, sigmas = sums.counted, lines.sigmas
        own_spread = self.gaussian and not self.shared and len(count) > 1
        if not (count.min() >= (self.rank + 1.5 if own_spread else 0.5) and sigmas.min() > self.floor):
            return True
        if self.family.name == "binomial" and not self.separable:
            trials, successes, variance, certain = sums.outcomes
            sharp = variance < _SEPARATED * successes * (1 - successes / trials)
            sharp |= (certain > 0.8 * trials) & (certain / trials > 0.1 + (certain / trials).min())  # rows may tie
            return bool((sharp & (np.minimum(successes, trials - successes) > 0.05)).any())
        if not own_spread or count.min() > (few := 10 + 3 * self.rank):
            return False
        # Among n rows some m lie near a plane by chance. Such a component is a fluke, unless it is far from the rest.
        n, ratios = count.sum(), sigmas / sigmas[count.argmax()]
        return any(
            math.lgamma(n + 1) - math.lgamma(m + 1) - math.lgamma(n - m + 1) + (m - self.rank) * math.log(ratio) > -3
            for m, ratio, purity in zip(count, ratios, sums.purity / count, strict=True)
            if m <= few and ratio < 0.2 and purity < 0.999
        )

    def order(self, lines: Lines) -> Integers:
        """By the linear predictor's mean over the rows, and then by sigma."""
        centres = self.rows.sum(lambda block: np.sum(weighted(block.times(lines.coefficients), block.counts), 1))
        return np.lexsort((lines.sigmas, centres))

    def flatten(self, lines: Lines) -> Floats:
        return np.concatenate((lines.coefficients.ravel(), np.log(lines.sigmas)))

    def unflatten(self, vector: Floats, like: Lines) -> tuple[Lines, Floats]:
        """With the rest of the vector."""
        first, last = like.coefficients.size, like.coefficients.size + len(like.sigmas)
        sigmas = np.exp(np.clip(vector[first:last], -50, 50))
        return Lines(vector[:first].reshape(like.coefficients.shape), sigmas), vector[last:]

    def to_working(self, lines: Lines) -> Lines:
        """As coefficients of the design's working columns, in the response's units."""
        working = (self.origin + self.unit * lines.coefficients) @ self.rows.axes.T
        return Lines(working, lines.sigmas * self.unit * math.sqrt(self.weight))

    def from_working(self, lines: Lines) -> Lines:
        """The coefficients of aliased columns are passed over."""
        along = np.linalg.lstsq(self.rows.axes, lines.coefficients.T)[0].T
        return Lines((along - self.origin) / self.unit, lines.sigmas / (self.unit * math.sqrt(self.weight)))

    def _shortened(self, lines: Lines, step: Floats, memberships: Sequence[Floats]) -> Floats:
        blocks = self.rows.blocks

        def expected(coefficients: Floats) -> Floats:
            at = Lines(coefficients, lines.sigmas)
            parts = zip(self.rows.each(lambda block: self.densities(block, at)[0]), memberships, blocks, strict=True)
            return np.sum([np.vecdot(logs, weighted(own, block.counts)) for logs, own, block in parts], axis=0)

        moves = np.max(self.rows.each(lambda block: abs(block.times(step)).max(axis=1)), axis=0)
        if not (doubtful := moves > _SAFE_MOVE).any():
            return step
        before, lengths = expected(lines.coefficients), np.minimum(1, 30 / np.maximum(moves, 1))
        while doubtful.any():
            doubtful &= ~(expected(lines.coefficients + lengths[:, None] * step) >= before)
            lengths[doubtful] /= 3
            doubtful &= lengths * moves > _SAFE_MOVE
        return lengths[:, None] * step


def _loops() -> Any:
    from regressa.latent import line_loops

    return line_loops


def _compiled_sums(block: Block, lines: Lines, memberships: Floats) -> Sums:
    (x, y, precision, counts), count = block.contiguous, len(lines.sigmas)
    if memberships.strides[1] != 8:
        memberships = np.ascontiguousarray(memberships)
    shares, both = np.empty((2, count)), np.empty((count, len(x) + 1, len(x) + 1))
    _loops().products(x, y, precision, np.ascontiguousarray(lines.coefficients), counts, memberships, shares, both)
    return Sums(shares[0], both[:, -1, :-1], both[:, :-1, :-1], both[:, -1, -1], shares[1], np.zeros(0))


def _relative(logs: Floats, out: Floats) -> Floats:
    """Gives each row's largest log density, and the densities' ratios to it in `out`. The logs are overwritten."""
    top = logs.max(axis=0)
    logs -= top
    np.exp(np.maximum(logs, _NEGLIGIBLE, out=logs), out=out)
    return top


def as_chances(values: Floats, least: float = 1e-30) -> Floats:
    """Along the last axis. None is zero, so no row is ever impossible."""
    chances = np.maximum(values / values.sum(axis=-1, keepdims=True), least)
    return chances / chances.sum(axis=-1, keepdims=True)


def _saturated(counts: Floats) -> Floats:
    """The Poisson log probability of each count at its own mean. Three of these make the binomial's."""
    return x_log(counts, counts) - counts - log_any_factorial(counts)
