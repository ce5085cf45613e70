"""The recursions of a hidden Markov chain. Arrays are by state and step; `fresh` marks each sequence's first step.

Densities come as ratios to each step's largest, and no chance is below 1e-30, so no step's total can underflow.
"""

from collections.abc import Sized

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.compiled import add_eight, compiled, helper
from regressa.lanes import eight_of, load_eight, store

_TABLE = "f8[:, ::1]"


@helper
def _backward(each_state: Sized, densities: Floats, transition: Floats, fresh: Mask, future: Floats) -> None:
    states = len(each_state)
    steps, seen, later = densities.shape[1], np.ones(states), np.ones(states)
    for step in range(steps):
        t = np.uintp(steps - 1 - step)
        first = later[0]
        if first < 1e-30:
            for j in range(states):
                later[j] /= first
        for j in range(states):
            future[j, t] = later[j]
            seen[j] = densities[j, t] * later[j]
        for i in range(states):
            total = 0.0
            for j in range(states):
                total += transition[i, j] * seen[j]
            later[i] = 1.0 if fresh[t] else total


@helper
def _forward(
    each_state: Sized,
    densities: Floats,
    transition: Floats,
    initial: Floats,
    fresh: Mask,
    future: Floats,
    moves: Floats,
) -> float:
    states = len(each_state)
    before, now, seen = np.zeros(states), np.zeros(states), np.zeros(states)
    counts, chances = np.zeros(states * states), transition.ravel().copy()
    loglik, product = 0.0, 1.0
    for t in range(densities.shape[1]):
        total, whole, first = 0.0, 0.0, fresh[t]
        for j in range(states):
            chance = 0.0
            for i in range(states):
                chance += before[i] * chances[i * states + j]
            chance = initial[j] if first else chance
            seen[j] = densities[j, t] * future[j, t]
            now[j] = chance * densities[j, t]
            total += now[j]
            whole += chance * seen[j]
        to_filtered, to_smoothed = 1 / total, 1 / whole
        for i in range(states):
            share = 0.0 if first else before[i] * to_smoothed
            for j in range(states):
                counts[i * states + j] += share * seen[j]
            before[i] = densities[i, t] = now[i] * to_filtered
            future[i, t] *= now[i] * to_smoothed
        product *= total
        if product < 1e-200:
            loglik, product = loglik + np.log(product), 1.0
    for i in range(states):
        for j in range(states):
            moves[i, j] = counts[i * states + j] * transition[i, j]
    return loglik + np.log(product)


@compiled(f"{_TABLE}, {_TABLE}, b1[::1], {_TABLE}")
def backward(densities: Floats, transition: Floats, fresh: Mask, future: Floats) -> None:
    """The density of the later steps given each state, up to a factor for each step.

    A tuple's length is part of its type, which lets the compiler unroll the loops over a few states.
    """
    states = len(densities)
    if states == 2:
        _backward((0, 1), densities, transition, fresh, future)
    elif states == 3:
        _backward((0, 1, 2), densities, transition, fresh, future)
    elif states == 4:
        _backward((0, 1, 2, 3), densities, transition, fresh, future)
    else:
        _backward(densities, densities, transition, fresh, future)


@compiled(f"{_TABLE}, {_TABLE}, f8[::1], b1[::1], {_TABLE}, {_TABLE}")
def forward(
    densities: Floats, transition: Floats, initial: Floats, fresh: Mask, future: Floats, moves: Floats
) -> float:
    """The log-likelihood. `densities` become the filtered chances, `future` the smoothed, and `moves` their counts."""
    states = len(densities)
    if states == 2:
        return _forward((0, 1), densities, transition, initial, fresh, future, moves)
    if states == 3:
        return _forward((0, 1, 2), densities, transition, initial, fresh, future, moves)
    if states == 4:
        return _forward((0, 1, 2, 3), densities, transition, initial, fresh, future, moves)
    return _forward(densities, densities, transition, initial, fresh, future, moves)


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
    states, width, steps = scores.shape
    padded, counts = so_far.shape[1], states * width
    after, back = np.zeros_like(so_far), np.zeros(states)
    for step in range(steps):
        t = first + step
        for j in range(states):
            total = 0.0
            for i in range(states):
                back[i] = filtered[i, max(t - 1, 0)] * (1.0 if fresh[t] else transition[i, j])
                total += back[i]
            for i in range(states):
                back[i] /= total
            for at in range(0, padded, 8):
                mean = eight_of(0.0)
                for i in range(states):
                    mean += load_eight(so_far, i * padded + at) * back[i]
                store(after, j * padded + at, mean)
            for i in range(0 if fresh[t] else states):
                chance, move = back[i] * smoothed[j, t], counts + i * states + j
                moves[i, j] += chance
                after[j, move] += back[i]
                for at in range(0, padded, 8):
                    add_eight(half, move * padded + at, so_far, i * padded + at, chance)
            for m in range(width):
                after[j, j * width + m] += scores[j, m, step] / 2
        for j in range(states):
            for m in range(width):
                for at in range(0, padded, 8):
                    add_eight(
                        half, (j * width + m) * padded + at, after, j * padded + at, scores[j, m, step] * smoothed[j, t]
                    )
            for at in range(0, padded, 8):
                store(so_far, j * padded + at, load_eight(after, j * padded + at))
            for m in range(width):
                so_far[j, j * width + m] += scores[j, m, step] / 2
