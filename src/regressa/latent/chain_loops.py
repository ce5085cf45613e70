"""The recursions of a hidden Markov chain. Arrays are by state and step; `fresh` marks each sequence's first step.

Densities come as ratios to each step's largest, and no chance is below 1e-30, so no step's total can underflow.
"""

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.compiled import add_eight, compiled
from regressa.lanes import eight_of, load_eight, store

_TABLE = "f8[:, ::1]"


@compiled(f"{_TABLE}, {_TABLE}, b1[::1], {_TABLE}")
def backward(densities: Floats, transition: Floats, fresh: Mask, future: Floats) -> None:
    """The density of the later steps given each state, up to a factor for each step."""
    states, steps = densities.shape
    seen = np.ones(states)
    for t in range(steps - 1, -1, -1):
        if t == steps - 1 or fresh[t + 1]:
            for i in range(states):
                future[i, t] = 1.0
            continue
        scale = 1 / future[0, t + 1] if future[0, t + 1] < 1e-30 else 1.0
        for j in range(states):
            seen[j] = densities[j, t + 1] * future[j, t + 1] * scale
        for i in range(states):
            total = 0.0
            for j in range(states):
                total += transition[i, j] * seen[j]
            future[i, t] = total


@compiled(f"{_TABLE}, {_TABLE}, f8[::1], b1[::1], {_TABLE}, {_TABLE}")
def forward(
    densities: Floats, transition: Floats, initial: Floats, fresh: Mask, future: Floats, moves: Floats
) -> float:
    """The log-likelihood. `densities` become the filtered chances, `future` the smoothed, and `moves` their counts."""
    states, steps = densities.shape
    before, now, seen = np.zeros(states), np.zeros(states), np.zeros(states)
    loglik, product = 0.0, 1.0
    for t in range(steps):
        total = whole = 0.0
        for j in range(states):
            chance = initial[j]
            if not fresh[t]:
                chance = 0.0
                for i in range(states):
                    chance += before[i] * transition[i, j]
            seen[j] = densities[j, t] * future[j, t]
            now[j] = chance * densities[j, t]
            total += now[j]
            whole += chance * seen[j]
        to_filtered, to_smoothed = 1 / total, 1 / whole
        for i in range(states):
            share = 0.0 if fresh[t] else before[i] * to_smoothed
            for j in range(states):
                moves[i, j] += share * seen[j]
            before[i] = densities[i, t] = now[i] * to_filtered
            future[i, t] *= now[i] * to_smoothed
        product *= total
        if product < 1e-200:
            loglik, product = loglik + np.log(product), 1.0
    moves *= transition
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
