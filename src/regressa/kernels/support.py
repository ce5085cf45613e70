"""The problem of support vector regression, its optimality conditions, and its kernels.

The fit is f(x) = b + sum_i dual_i k(x, x_i). It minimises |f|^2 / 2 + sum_i cost_i max(|y_i - f(x_i)| - epsilon, 0).
Each dual coefficient lies within its row's cost of zero, and they add up to zero.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, aligned_zeros
from regressa.kernels.distances import kernel_sums, spans
from regressa.kernels.functions import gaussian, polynomial
from regressa.threads import import_aside, ordered_map

PANEL = 32
_WIDE = 128  # columns, from which BLAS beats the compiled loops
_FEW = 2**21  # entries, which take less time in NumPy than loading the compiled loops does
_SHARED = 3e5  # nanoseconds of work from which a second thread pays
_TASK = 2e7


class Problem(NamedTuple):
    x: Floats
    y: Floats
    cost: Floats
    epsilon: float
    total: float = 0.0  # of the dual coefficients; not zero where the problem is a part of a larger one


def margins(dual: Floats, cost: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """Added to residuals without the intercept, they give the least and the most intercept that each row allows."""
    rise = np.where(dual >= cost, -np.inf, np.where(dual < 0, epsilon, -epsilon))
    return rise, np.where(dual <= -cost, np.inf, np.where(dual > 0, -epsilon, epsilon))


def intercept(residual: Floats, dual: Floats, cost: Floats, epsilon: float) -> float:
    """The middle of what all rows allow. That is one point if any row lies on the tube's edge."""
    rise, fall = margins(dual, cost, epsilon)
    return float((residual + rise).max() + (residual + fall).min()) / 2


def loops() -> ModuleType:
    import_aside("regressa.kernels.support_loops", "the code for support vectors")
    from regressa.kernels import support_loops

    return support_loops


def in_panels(x: Floats) -> Floats:
    """Padded with rows of zeros, and laid out for the compiled loops; wide rows stay as they are, for BLAS."""
    whole, rest = divmod(len(x), PANEL)
    if x.shape[1] >= _WIDE:
        return np.pad(x, ((0, -rest % PANEL), (0, 0))).reshape(-1, PANEL, x.shape[1]).transpose(0, 2, 1)
    panels = aligned_zeros((whole + bool(rest), x.shape[1], PANEL))
    panels[:whole] = x[: whole * PANEL].reshape(whole, PANEL, x.shape[1]).transpose(0, 2, 1)
    panels[whole:, :, :rest] = x[whole * PANEL :].T
    return panels


def _rows(panels: Floats) -> Floats:
    return panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])


class SupportKernel(NamedTuple):
    gamma: float
    coef0: float = 0.0
    degree: int = 0  # zero for the Gaussian kernel

    def between(self, a: Floats, b: Floats) -> Floats:
        return polynomial(a, b, *self) if self.degree else gaussian(a, b, self.gamma)

    def bounds(self, x: Floats) -> Floats:
        """No entry exceeds the geometric mean of its two rows' bounds."""
        if not self.degree:
            return np.ones(len(x))
        return (self.gamma * np.einsum("ij,ij->i", x, x) + abs(self.coef0)) ** self.degree

    def effort(self, width: int) -> float:
        """Roughly the nanoseconds of one entry. Counting these, and not reading a clock, keeps results repeatable."""
        return min(0.3 + 0.03 * width, 2.5 + 0.013 * width)

    def predict(self, x: Floats, centres: Floats, dual: Floats) -> Floats:
        if len(x) * len(centres) <= _FEW or x.shape[1] >= _WIDE:
            return kernel_sums(self.between, x, centres, dual)
        return self.sums(in_panels(x), centres, dual)[: len(x)]

    def sums(self, panels: Floats, centres: Floats, dual: Floats) -> Floats:
        if centres.shape[1] >= _WIDE:
            return kernel_sums(self.between, _rows(panels), centres, dual)
        out, run = np.empty(len(panels) * PANEL), loops().sums

        def work(part: slice) -> None:
            run(panels[part], centres, *self, dual, out[part.start * PANEL :])

        list(ordered_map(work, self._tasks(panels, centres)))
        return out

    def matrix(self, panels: Floats, centres: Floats) -> Floats:
        """A row for each centre, and a column for each of the panels' rows."""
        out, run = aligned_zeros((len(centres), len(panels) * PANEL)), loops().fill

        def work(part: slice) -> None:
            run(panels[part], centres, *self, out, part.start * PANEL)

        def multiply(part: slice) -> None:
            for some in spans(len(centres), 512):
                out[some, part] = self.between(centres[some], _rows(panels)[part])

        if centres.shape[1] >= _WIDE:
            list(ordered_map(multiply, spans(out.shape[1], 512)))
        else:
            list(ordered_map(work, self._tasks(panels, centres)))
        return out

    def _tasks(self, panels: Floats, centres: Floats) -> list[slice]:
        effort = len(panels) * PANEL * len(centres) * self.effort(centres.shape[1])
        count = 1 if effort < _SHARED else max(2 * min(int(effort / _SHARED / 4) + 1, 16), int(effort / _TASK))
        return spans(len(panels), -(-len(panels) // count))
