"""The recursions of a hidden Markov chain. Arrays are by state and step; `fresh` marks each sequence's first step.

Densities come as ratios to each step's largest, and no chance is below 1e-30, so no step's total can underflow.
Up to eight states, the chances stay in one vector register. A tuple's length is part of its type, so passing one as
`each_state` lets the compiler unroll the loops over the states.
"""

from collections.abc import Sized
from typing import Any

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.compiled import compiled, helper
from regressa.lanes import eight_of, four_of, lane, load_eight, load_four, pointer, prefetch, store, total

_TABLE = "f8[:, ::1]"
_EIGHT = tuple(range(8))  # five to eight states share one unrolled loop, which spares compiling
_AHEAD = 128  # steps; processors foresee falling addresses poorly


@helper
def _padded(matrix: Floats, multiple: int) -> Floats:
    size = -(-len(matrix) // multiple) * multiple
    result = np.zeros((size, size))
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            result[i, j] = matrix[i, j]
    return result


@helper
def _times(vector: Any, matrix: Any, states: int, width: int, out: Any) -> None:
    for at in range(0, width, 16):
        low = high = eight_of(0.0)
        for i in range(states):
            low += load_eight(matrix, i * width + at) * vector[i]
            high += load_eight(matrix, i * width + at + 8) * vector[i]
        store(out, at, low)
        store(out, at + 8, high)


def _in_register(lanes: int, load: Any, spread: Any) -> tuple[Any, Any]:
    """The backward and forward recursions for at most `lanes` states."""

    @helper
    def combined(each_state: Sized, rows: Any, numbers: Any, stride: int, states: int) -> Any:
        """The sum of padded rows, each times its number."""
        result = load(rows, 0) * numbers[0]
        for i in range(1, len(each_state)):
            if lanes > 4 and i == states:
                break
            result += load(rows, lanes * i) * numbers[i * stride]
        return result

    @helper
    def back(each_state: Sized, densities: Floats, transition: Floats, fresh: Mask, future: Floats) -> None:
        steps, columns, later = densities.shape[1], _padded(transition.T, lanes), spread(1.0)
        for t in range(steps - 1, -1, -1):
            if lane(later, 0) < 1e-30:
                later = later / lane(later, 0)
            earlier = spread(0.0)
            for j in range(len(each_state)):
                if lanes > 4 and j == len(transition):
                    break
                prefetch(future, j * steps + t - _AHEAD)
                prefetch(densities, j * steps + t - _AHEAD)
                pointer(future, t)[j * steps] = lane(later, j)
                earlier += load(columns, lanes * j) * pointer(densities, t)[j * steps] * lane(later, j)
            later = spread(1.0) if fresh[t] else earlier

    @helper
    def forth(
        each_state: Sized,
        densities: Floats,
        transition: Floats,
        initial: Floats,
        fresh: Mask,
        future: Floats,
        moves: Floats,
    ) -> float:
        """The chances are rescaled only when they grow small, so that no step waits for a division."""
        states, steps, loglik = len(transition), densities.shape[1], 0.0
        rows, units, counts = _padded(transition, lanes), np.eye(lanes), np.zeros((lanes, lanes))
        opening, before, size = (
            combined(each_state, pointer(units, 0), pointer(initial, 0), 1, states),
            spread(0.0),
            1.0,
        )
        for t in range(steps):
            density = combined(each_state, pointer(units, 0), pointer(densities, t), steps, states)
            later = combined(each_state, pointer(units, 0), pointer(future, t), steps, states)
            chances = spread(0.0)
            for i in range(len(each_state)):
                chances += load(rows, lanes * i) * lane(before, i)
            if fresh[t]:
                chances, before = opening * size, spread(0.0)
            now = chances * density
            size, later = total(now), later * (1 / total(now * later))
            filtered, smoothed, seen = now * (1 / size), now * later, density * later
            for i in range(len(each_state)):
                if lanes > 4 and i == states:
                    break
                store(counts, lanes * i, load(counts, lanes * i) + seen * lane(before, i))
                pointer(densities, t)[i * steps], pointer(future, t)[i * steps] = lane(filtered, i), lane(smoothed, i)
            before = now
            if size < 1e-20:
                before, loglik, size = filtered, loglik + np.log(size), 1.0
        for i in range(states):
            for j in range(states):
                moves[i, j] = counts[i, j] * transition[i, j]
        return loglik + np.log(size)

    return back, forth


_backward_few, _forward_few = _in_register(4, load_four, four_of)
_backward_some, _forward_some = _in_register(8, load_eight, eight_of)


@compiled(f"{_TABLE}, {_TABLE}, b1[::1], {_TABLE}")
def backward(densities: Floats, transition: Floats, fresh: Mask, future: Floats) -> None:
    """The density of the later steps given each state, up to a factor for each step."""
    states, steps = densities.shape
    if states == 2:
        return _backward_few((0, 1), densities, transition, fresh, future)
    if states == 3:
        return _backward_few((0, 1, 2), densities, transition, fresh, future)
    if states == 4:
        return _backward_few((0, 1, 2, 3), densities, transition, fresh, future)
    if 4 < states <= 8:
        return _backward_some(_EIGHT, densities, transition, fresh, future)
    columns = _padded(transition.T, 16)
    seen, later = np.ones(len(columns)), np.ones(len(columns))
    for t in range(steps - 1, -1, -1):
        scale = 1 / later[0] if later[0] < 1e-30 else 1.0
        for j in range(states):
            prefetch(future, j * steps + t - _AHEAD)
            prefetch(densities, j * steps + t - _AHEAD)
            future[j, t] = later[j] * scale
            seen[j] = densities[j, t] * later[j] * scale
        if fresh[t]:
            later[:] = 1.0
        else:
            _times(pointer(seen, 0), pointer(columns, 0), states, len(columns), pointer(later, 0))
    return None


@compiled(f"{_TABLE}, {_TABLE}, f8[::1], b1[::1], {_TABLE}, {_TABLE}")
def forward(
    densities: Floats, transition: Floats, initial: Floats, fresh: Mask, future: Floats, moves: Floats
) -> float:
    """The log-likelihood. `densities` become the filtered chances, `future` the smoothed, and `moves` their counts."""
    states, steps = densities.shape
    if states == 2:
        return _forward_few((0, 1), densities, transition, initial, fresh, future, moves)
    if states == 3:
        return _forward_few((0, 1, 2), densities, transition, initial, fresh, future, moves)
    if states == 4:
        return _forward_few((0, 1, 2, 3), densities, transition, initial, fresh, future, moves)
    if 4 < states <= 8:
        return _forward_some(_EIGHT, densities, transition, initial, fresh, future, moves)
    rows = _padded(transition, 16)
    width, loglik, product = len(rows), 0.0, 1.0
    before, now, seen, counts = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros((width, width))
    for t in range(steps):
        _times(pointer(before, 0), pointer(rows, 0), states, width, pointer(now, 0))
        size, whole = 0.0, 0.0
        for j in range(states):
            chance = initial[j] if fresh[t] else now[j]
            seen[j] = densities[j, t] * future[j, t]
            now[j] = chance * densities[j, t]
            size += now[j]
            whole += chance * seen[j]
        to_filtered, to_smoothed = 1 / size, 1 / whole
        for at in range(0, 0 if fresh[t] else states, 8):
            shares = load_eight(seen, at) * to_smoothed
            for i in range(states):
                store(counts, i * width + at, load_eight(counts, i * width + at) + shares * before[i])
        for i in range(states):
            before[i] = densities[i, t] = now[i] * to_filtered
            future[i, t] *= now[i] * to_smoothed
        product *= size
        if product < 1e-200:
            loglik, product = loglik + np.log(product), 1.0
    for i in range(states):
        for j in range(states):
            moves[i, j] = counts[i, j] * transition[i, j]
    return loglik + np.log(product)


@compiled(f"{_TABLE}, {_TABLE}, f8[::1], b1[::1], i1[::1]")
def viterbi(logs: Floats, log_transition: Floats, log_initial: Floats, fresh: Mask, path: Array) -> None:
    states, steps = logs.shape
    origin, before, now = np.zeros((steps + 1, states), np.int8), np.zeros(states), np.zeros(states)
    leader = 0
    for t in range(steps):
        for j in range(states):
            best, source = before[leader] + log_initial[j], leader
            if not fresh[t]:
                best = -np.inf
                for i in range(states):
                    value = before[i] + log_transition[i, j]
                    source = i if value > best else source
                    best = max(best, value)
            now[j], origin[t, j] = best + logs[j, t], source
        for j in range(states):
            leader = j if now[j] > now[leader] else leader
        for j in range(states):
            before[j] = now[j] - now[leader]
    for t in range(steps - 1, -1, -1):
        path[t] = leader
        leader = origin[t, leader]


@helper
def _moments(
    each_state: Sized,
    scores: Floats,
    first: int,
    filtered: Floats,
    smoothed: Floats,
    transition: Floats,
    fresh: Mask,
    so_far: Floats,
    half: Floats,
    moves: Floats,
) -> None:
    states, width, padded = len(each_state), scores.shape[1], so_far.shape[1]
    after, back, pairs = np.zeros((states, padded)), np.zeros((states, states)), np.zeros((states, states))
    counts, eighths = states * width, padded // 8
    for step in range(scores.shape[2]):
        t, last = np.uintp(first + step), np.uintp(max(first + step - 1, 0))
        moved = 0.0 if fresh[t] else 1.0
        for j in range(states):
            chance = 0.0
            for i in range(states):
                back[j, i] = filtered[i, last] * (1.0 if fresh[t] else transition[i, j])
                chance += back[j, i]
            chance = 1 / chance
            for i in range(states):
                back[j, i] *= chance
                pairs[j, i] = back[j, i] * smoothed[j, t] * moved
                moves[i, j] += pairs[j, i]
        for eighth in range(eighths):
            for j in range(states):
                mean = eight_of(0.0)
                for i in range(states):
                    at = (counts + i * states + j) * padded + 8 * eighth
                    earlier = load_eight(so_far, i * padded + 8 * eighth)
                    mean += earlier * back[j, i]
                    store(half, at, load_eight(half, at) + earlier * pairs[j, i])
                store(after, j * padded + 8 * eighth, mean)
        for j in range(states):
            own = pointer(after, j * padded)
            for i in range(states):
                own[counts + i * states + j] += back[j, i] * moved
            for m in range(width):
                own[j * width + m] += scores[j, m, step] / 2
        for j in range(states):
            for eighth in range(eighths):
                mean = load_eight(after, j * padded + 8 * eighth)
                store(so_far, j * padded + 8 * eighth, mean)
                for m in range(width):
                    at = (j * width + m) * padded + 8 * eighth
                    store(half, at, load_eight(half, at) + mean * (scores[j, m, step] * smoothed[j, t]))
            for m in range(width):
                pointer(so_far, j * padded)[j * width + m] += scores[j, m, step] / 2


@compiled(f"f8[:, :, ::1], intp, {_TABLE}, {_TABLE}, {_TABLE}, b1[::1], {_TABLE}, {_TABLE}, {_TABLE}")
def score_moments(
    scores: Floats,
    first: int,
    filtered: Floats,
    smoothed: Floats,
    transition: Floats,
    fresh: Mask,
    so_far: Floats,
    half: Floats,
    moves: Floats,
) -> None:
    """Go on from step `first` with the moments of the summed scores and transition counts, given all the data.

    `so_far` is their mean up to a step given its state, in rows padded to a multiple of eight. `half`, plus its
    transpose and the diagonal of `moves`, is their second moment.
    """
    given = scores, first, filtered, smoothed, transition, fresh, so_far, half, moves
    if len(scores) == 2:
        _moments((0, 1), *given)
    elif len(scores) == 4:
        _moments((0, 1, 2, 3), *given)
    elif len(scores) == 3:
        _moments((0, 1, 2), *given)
    else:
        _moments(scores, *given)
