"""The loop of expectation propagation. approximation.py describes the method."""

from typing import Any

import numpy as np

from regressa.compiled import compiled
from regressa.drift.particle_loops import log_density, slopes

_V = "f8[::1]"
_FEW, _MANY = (np.array(np.polynomial.hermite_e.hermegauss(count)) for count in (5, 21))
_NARROW, _POINT = 0.05, 1e-6  # variances that need few nodes, and none


@compiled(f"i8, f8, {_V}, {_V}, {_V}, {_V}, {_V}, {_V}")
def match(
    kind: int, shape: float, y: Any, weights: Any, eta: Any, variances: Any, scores: Any, curvatures: Any
) -> float:
    """Renews each row's quadratic, given by its slope at `eta` and its curvature.

    Returns what the rows' true likelihoods add to the log-likelihood of the quadratics that touch them at `eta`.
    """
    heights, gain = np.empty(_MANY.shape[1]), 0.0
    for i in range(len(y)):
        variance = variances[i]
        if not variance > _POINT:
            slope, curvature = slopes(kind, shape, y[i], eta[i])
            scores[i], curvatures[i] = weights[i] * slope, weights[i] * max(curvature, 1e-200)
            continue
        count, deviation, highest = _FEW.shape[1] if variance < _NARROW else len(heights), np.sqrt(variance), -np.inf
        for k in range(count):
            gap = deviation * (_FEW[0, k] if variance < _NARROW else _MANY[0, k])
            heights[k] = weights[i] * log_density(kind, shape, y[i], eta[i] + gap)
            if k == count // 2:
                gain -= heights[k]
            heights[k] -= (scores[i] - 0.5 * curvatures[i] * gap) * gap
            highest = max(highest, heights[k])
        total = first = second = 0.0
        for k in range(count):
            node, mass = (_FEW[0, k], _FEW[1, k]) if variance < _NARROW else (_MANY[0, k], _MANY[1, k])
            mass *= np.exp(heights[k] - highest)
            total, first, second = total + mass, first + mass * node, second + mass * node * node
        gain += highest + np.log(total / np.sqrt(2 * np.pi))
        # The bounds only slow a move that is too long for the nodes to judge.
        narrowing = max(second / total - (first / total) ** 2, 0.1)
        scores[i] += first / total / (narrowing * deviation)
        curvatures[i] = max(curvatures[i] + (1 / narrowing - 1) / variance, 0.2 * curvatures[i])
    return gain
