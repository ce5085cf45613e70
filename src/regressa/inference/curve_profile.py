"""Profile intervals of a nonlinear curve's parameters (Bates and Watts 1988, chapter 6)."""

from math import inf, sqrt

import numpy as np

from regressa.arrays import Floats
from regressa.errors import ConvergenceError
from regressa.solvers.curve_squares import Squares
from regressa.solvers.marquardt import Bounds, Local

_FARTHEST = 1e7  # times the Wald interval's reach, beyond which an interval has no end


def profile_end(squares: Squares, best: Local, bounds: Bounds, place: int, stride: Floats, rise: float) -> float:
    """Where the least sum of squares, with one parameter held, has risen by `rise`.

    `stride` leads to the Wald interval's end. Newton's method runs on the root of the rise, which is nearly linear.
    """
    centre, reach = best.theta[place], stride[place]
    edge = (bounds.upper if reach > 0 else bounds.lower)[place]
    most, inner, outer, at, inside, slope = (edge - centre) / reach, 0.0, inf, 0.5, best.theta, stride
    for _ in range(200):
        at = min(at, most)
        if 1e-3 < inside[place] / centre <= 1 and centre * reach < 0:  # a long step could pass over a pole at zero
            at = min(at, inner - 0.7 * inside[place] / reach)
        held = bounds.holding(place, centre + at * reach)
        found = _least(squares, [inside + (at - inner) * slope, inside], held, best.squares + rise)
        if found and found.squares < best.squares - 1e-3 * rise:
            raise ConvergenceError(
                "Profiling found a better fit, so this one is only a local optimum. Fit again with "
                f"start={dict(zip(squares.curve.parameters, found.theta.tolist(), strict=True))}."
            )
        height = sqrt(max(found.squares - best.squares, 0) / rise) if found else inf
        if found and height < 1:
            if at == most or at > _FARTHEST:
                return float(edge)
            inner, inside, slope = at, found.theta, (found.theta - inside) / (at - inner)
        else:
            outer = at
        change = -found.target.dot(found.root[:, place]) * reach / rise if found else 0.0
        newton = at + (1 - height) * height / change if change > 0 else inf
        if abs(newton - at) < 1e-6 * at and height > 0.5:
            return float(centre + min(newton, most) * reach)
        if outer - inner < 1e-9 * at:
            break
        at = min(max(newton, inner * 1.000001), 3 * at) if outer == inf else newton
        at = at if inner < at < outer else (inner + outer) / 2
    return float(centre + at * reach)


def _least(squares: Squares, starts: list[Floats], held: Bounds, enough: float) -> Local | None:
    """A second start is tried only where the first seems to be well outside the interval."""
    best = None
    for theta in starts:
        found = squares.descend(held.clip(theta), held, 200)
        if found and (best is None or found.end.squares < best.squares):
            best = found.end
        if best and found and found.converged and best.squares <= enough * (1 + 1 / np.sqrt(squares.size.rows)):
            break
    return best
