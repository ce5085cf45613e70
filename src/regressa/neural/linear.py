"""A network without hidden layers has one optimum, which L-BFGS finds on all the rows in double precision."""

from collections import deque
from collections.abc import Callable

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.errors import ConvergenceError
from regressa.neural.examples import Examples
from regressa.neural.heads import Head
from regressa.neural.layers import Layers, Pass
from regressa.neural.training import Curves, Plan
from regressa.sweep import add_up
from regressa.threads import ordered_map

_BLOCK = 2**14
_REMEMBERED = 30


def solve(layers: Layers, head: Head, rows: Examples, plan: Plan) -> tuple[Floats, Curves]:
    """The objective is that of `train`. The dispersion and theta are estimated in turn with the weights."""
    total, penalised = rows.weights.sum(), layers.penalised()[0].astype(float)
    blocks = [rows.take(slice(start, start + _BLOCK)) for start in range(0, len(rows.y), _BLOCK)]
    precision, most = total / rows.counts.sum(), plan.epochs or 2000

    def evaluate(at: Floats) -> tuple[float, Floats]:
        def work(part: Examples) -> tuple[float, Floats]:
            through, shares = Pass(layers, at[None]), part.weights / total
            losses, slopes = head.terms(through.forward(part.x), part.y, part.offset)
            return float(losses[0] @ shares), through.backward(slopes * shares)[0]

        return add_up(ordered_map(work, blocks))

    flat = layers.initial(1, head.biases, np.random.default_rng(0))[0]
    losses, ridge, converged = [evaluate(flat)[0]], 0.0, False
    if not np.isfinite(losses[0]):
        raise ConvergenceError("The offset takes the starting means out of the family's range. Use the log link.")
    # Whitening leaves the search only the family's own curvature to learn.
    gram = sum((part.x.T * part.weights) @ part.x for part in blocks) / total
    values, vectors = np.linalg.eigh(gram + np.diag(penalised[: len(gram)] * plan.penalty / rows.counts.sum()))
    root = vectors[:, values > 1e-14 * values[-1]] / np.sqrt(values[values > 1e-14 * values[-1]])

    def precondition(gradient: Floats) -> Floats:
        return (gradient.reshape(layers.outputs, -1) @ root @ root.T).ravel()

    for _ in range(50):
        before, ridge = ridge, plan.penalty * head.dispersion(losses[-1] * precision, precision) / total
        flat = _descend(evaluate, precondition, flat, ridge * penalised, losses, most)
        moved = head.adapt(layers.apply(flat[None], rows.x), rows.y, rows.offset, rows.weights)
        if len(losses) > most or (converged := moved < 1e-6 and abs(ridge - before) <= 1e-6 * ridge):
            break
    passes, blank = np.arange(len(losses), dtype=float), np.full(len(losses), np.nan)
    return flat[None], Curves(passes, np.array(losses), blank, len(losses) - 1, converged)


def _descend(
    evaluate: Callable[[Floats], tuple[float, Floats]],
    precondition: Callable[[Floats], Floats],
    at: Floats,
    ridge: Floats,
    losses: list[float],
    most: int,
) -> Floats:
    """It adds each step's loss to `losses`."""

    def objective(point: Floats) -> tuple[float, float, Floats]:
        loss, gradient = evaluate(point)
        return loss, loss + float(ridge @ point**2) / 2, gradient + ridge * point

    _, value, gradient = objective(at)
    pairs = deque[tuple[Floats, Floats]](maxlen=_REMEMBERED)
    for _ in progress.track(range(most + 1 - len(losses)), None, "steps"):
        step, shares = -gradient, []
        for move, change in reversed(pairs):
            shares.append(move @ step / (move @ change))
            step = step - shares[-1] * change
        step = precondition(step)
        if pairs:
            step *= pairs[-1][0] @ pairs[-1][1] / (pairs[-1][1] @ precondition(pairs[-1][1]))
        elif step.any():
            step /= np.sqrt(-gradient @ step)
        for (move, change), share in zip(pairs, reversed(shares), strict=True):
            step += (share - change @ step / (move @ change)) * move
        # A fall of under 1e-14 is lost in the loss's rounding, but the gradient still shows the way.
        while (fall := -gradient @ step) > 1e-20 * value + 1e-28 * losses[0]:
            loss, new, slope = objective(at + step)
            if new <= value - 1e-4 * fall + 1e-14 * value:
                break
            step /= 2
        else:
            break
        if step @ (slope - gradient) > 0:
            pairs.append((step, slope - gradient))
        at, value, gradient = at + step, new, slope
        losses.append(loss)
    return at
