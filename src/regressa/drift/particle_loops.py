"""The particle filter's loop. particles.py describes the method."""

from typing import Any

import numpy as np

from regressa.compiled import compiled, helper, summing

_V, _M, _I = "f8[::1]", "f8[:, ::1]", "i8[::1]"
_NORMAL, _LOGIT, _NEGATIVE_BINOMIAL = 0, 1, 2  # any other kind has a log link, and a power for its variance
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(9)
_PULL = 8.0


@helper
def log_density(kind: int, shape: float, y: float, eta: float) -> Any:
    """At weight one, apart from what does not depend on eta."""
    if kind == _NORMAL:
        return -0.5 * (y - eta) ** 2
    if kind == _LOGIT:
        return y * eta - max(eta, 0.0) - np.log(1 + np.exp(-abs(eta)))
    if kind == _NEGATIVE_BINOMIAL:
        return y * eta - (y + 1 / shape) * np.log1p(shape * np.exp(eta))
    if shape == 1:
        return y * eta - np.exp(eta)
    return y * np.exp((1 - shape) * eta) / (1 - shape) - (
        eta if shape == 2 else np.exp((2 - shape) * eta) / (2 - shape)
    )


@helper
def slopes(kind: int, shape: float, y: float, eta: float) -> tuple[float, float]:
    """The log density's slope, and a positive curvature."""
    if kind == _NORMAL:
        return y - eta, 1.0
    if kind == _LOGIT:
        mean = 1 / (1 + np.exp(-eta))
        return y - mean, mean * (1 - mean)
    mean = np.exp(min(eta, 700.0))
    if kind == _NEGATIVE_BINOMIAL:
        damping = 1 + shape * mean
        return (y - mean) / damping, mean / damping * (1 + shape * y) / damping
    ratio = 1.0 if shape == 1 else np.exp((1 - shape) * eta)
    return (y - mean) * ratio, ratio * max((2 - shape) * mean + (shape - 1) * y, 0.1 * min(mean, y))


@helper
def _matched(kind: int, shape: float, y: float, weight: float, eta: float, prior: float) -> tuple[float, float]:
    """How far a row moves a normal linear predictor, and its variance then, by quadrature about the mode."""
    mode, variance, reach = 0.0, prior, 2.0
    for _ in range(200):
        slope, curvature = slopes(kind, shape, y, eta + mode)
        variance = 1 / (weight * curvature + 1 / prior)
        move = (weight * slope - mode / prior) * variance
        if kind == _NORMAL:
            return move, variance
        mode += min(max(move, -reach), reach)
        reach *= 0.97  # so that it cannot swing for ever
        if move * move < 1e-4 * variance:
            break
    peak = weight * log_density(kind, shape, y, eta + mode) - 0.5 * mode * mode / prior
    total = first = second = 0.0
    for k in range(len(_NODES)):
        gap = _NODES[k] * np.sqrt(variance)
        height = weight * log_density(kind, shape, y, eta + mode + gap) - 0.5 * (mode + gap) ** 2 / prior
        mass = _MASSES[k] * np.exp(min(height - peak + 0.5 * _NODES[k] ** 2, 50.0))
        if mass > 0:
            total, first, second = total + mass, first + mass * gap, second + mass * gap * gap
    matched = second / total - (first / total) ** 2
    return (mode + first / total, min(matched, prior)) if matched > 0 else (mode, variance)


@summing
def _dot(a: Any, b: Any) -> Any:
    total = 0.0
    for n in range(len(a)):
        total += a[n] * b[n]
    return total


@summing
def _moments(values: Any, weights: Any) -> tuple[float, float]:
    mean, variance = _dot(values, weights), 0.0
    for n in range(len(values)):
        variance += weights[n] * (values[n] - mean) ** 2
    return mean, variance


@helper
def _combine(row: Any, cloud: Any, out: Any) -> None:
    for n in range(len(out)):
        out[n] = 0.0
    for j in range(len(row)):
        factor, own = row[j], cloud[j]
        for n in range(len(out)):
            out[n] += factor * own[n]


@helper
def _times(matrix: Any, row: Any, out: Any) -> Any:
    for j in range(len(row)):
        out[j] = _dot(matrix[j], row)
    return _dot(out, row)


@helper
def _resample(cloud: Any, weights: Any, uniform: float, mean: Any, kept: float, parents: Any, spare: Any) -> None:
    """Systematically. The survivors keep a share of their distance from `mean`."""
    count, parent, reached = len(weights), 0, weights[0]
    for n in range(count):
        while reached * count < n + uniform and parent < count - 1:
            parent += 1
            reached += weights[parent]
        parents[n] = parent
    for j in range(len(mean)):
        for n in range(count):
            spare[n] = mean[j] + kept * (cloud[j, parents[n]] - mean[j]) if kept else mean[j]
        for n in range(count):
            cloud[j, n], weights[n] = spare[n], 1 / count


@compiled(
    f"i8, i8, {_I}, {_M}, {_V}, {_V}, {_V}, i8, f8, {_V}, {_V}, {_V}, {_M}, {_V}, {_M}, {_M}, {_V}, {_M}, {_M}, {_V}"
)
def advance(
    first: int, last: int, bounds: Any, x: Any, y: Any, precisions: Any, offset: Any, kind: int, shape: float,
    drift: Any, lead: Any, normals: Any, uniforms: Any,
    mean: Any, spread: Any, cloud: Any, weights: Any, kernel: Any, filtered: Any, effective: Any,
) -> None:  # fmt: skip
    """`mean` and `spread` are the guide's. `cloud` has a column for each particle, and `kernel` their covariance."""
    size, count = cloud.shape
    pull, own_pull, parents = np.empty(size), np.empty(size), np.empty(count, np.int64)
    values, logs = np.empty(count), np.empty(count)
    for step in range(first, last):
        for j in range(size):
            spread[j, j] += drift[j]
            kernel[j, j] += drift[j]
        effective[step] = 1 / _dot(weights, weights) if bounds[step] == bounds[step + 1] else count
        for i in range(bounds[step], bounds[step + 1]):
            prior, own = _times(spread, x[i], pull), _times(kernel, x[i], own_pull)
            if not prior > 0:
                continue
            centre, response, precision = _dot(mean, x[i]), y[i], precisions[i]
            eta = centre + offset[i]
            move, variance = _matched(kind, shape, response, precision, eta, prior)
            # The row acts on the guide as exp(slope * d - bend * d^2 / 2), for a change d in the linear predictor.
            slope, bend = move / variance, 1 / variance - 1 / prior
            own = own if own > 1e-9 * prior else 0.0
            damping, inverse = 1 / (1 + own * bend), 1 / own if own else 0.0
            deviation = np.sqrt(own * damping)
            draws = normals[int(uniforms[i, 0] * (len(normals) - count)) :]
            _combine(x[i], cloud, values)
            highest = -np.inf
            for n in range(count):
                before = values[n] - centre
                after = (before + own * slope) * damping + deviation * draws[n]
                log = (slope - 0.5 * bend * before) * before * damping - (slope - 0.5 * bend * after) * after
                log += precision * log_density(kind, shape, response, eta + after)
                logs[n] = log if log == log and weights[n] > 0 else -np.inf
                highest = max(highest, logs[n])
                values[n] = (after - before) * inverse
            total = 0.0
            for n in range(count):
                weights[n] *= np.exp(logs[n] - highest)
                total += weights[n]
            for n in range(count):
                weights[n] /= total
            for j in range(size):
                factor, moved = own_pull[j], cloud[j]
                for n in range(count):
                    moved[n] += factor * values[n]
                mean[j] += pull[j] * move / prior
                for k in range(size):
                    spread[j, k] -= pull[j] * pull[k] * (1 - variance / prior) / prior
                    kernel[j, k] -= own_pull[j] * own_pull[k] * inverse
            left = 1 / _dot(weights, weights) if total > 0 else 1.0
            effective[step] = min(effective[step], left)
            if left < count / 2:
                share = min(_PULL / np.sqrt(left), 1.0)
                _resample(cloud, weights, uniforms[i, 1], mean, np.sqrt(1 - share), parents, values)
                for j in range(size):
                    for k in range(size):
                        kernel[j, k] = (1 - share) * kernel[j, k] + share * spread[j, k]
        _combine(lead, cloud, values)
        for j in range(size):
            centre, variance = _moments(cloud[j] if j else values, weights)
            filtered[step, j] = centre
            filtered[step, size + j] = variance + (kernel[j, j] if j else _times(kernel, lead, pull))
