"""The absorbed factors' own cross-products, applied without being formed, and which levels are connected."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import add_eight, compiled, helper
from regressa.design.kernels.runs import aligned, load_codes

_RUN = 256


@compiled("intp[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1]")
def multiply(blocks: Array, weights: Floats, effects: Floats, result: Floats) -> None:
    """D'WD times one column of effects, or times a multiple of eight. A block's start counts among the cells."""
    lanes = effects.shape[1]
    codes, sums = np.empty((len(blocks), _RUN), np.uint32), aligned(_RUN, 8)
    given, out, single = effects.reshape(effects.size), result.reshape(result.size), sums.reshape(sums.size)
    for start in range(0, len(weights), _RUN):
        w = weights[start : start + _RUN]
        for a in range(len(blocks)):
            load_codes(blocks[a], start, len(w), codes[a])
        if lanes == 1:
            single[: len(w)] = 0.0
            for a in range(len(blocks)):
                table, mine = given[blocks[a, 0] :], codes[a]
                for i in range(len(w)):
                    single[i] += table[mine[i]]
            for a in range(len(blocks)):
                table, mine = out[blocks[a, 0] :], codes[a]
                for i in range(len(w)):
                    table[mine[i]] += w[i] * single[i]
            continue
        for lane in range(0, lanes, 8):
            single[:] = 0.0
            for a in range(len(blocks)):
                base, mine = blocks[a, 0] * lanes + lane, codes[a]
                for i in range(len(w)):
                    add_eight(sums, 8 * i, effects, base + np.intp(mine[i]) * lanes, 1.0)
            for a in range(len(blocks)):
                base, mine = blocks[a, 0] * lanes + lane, codes[a]
                for i in range(len(w)):
                    add_eight(result, base + np.intp(mine[i]) * lanes, sums, 8 * i, w[i])


@helper
def _root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled("i4[::1], i4[::1], i4[::1]")
def join(parents: Array, firsts: Array, seconds: Array) -> None:
    """Union-find. Afterwards each node's parent is the least node that it is connected to."""
    for i in range(len(firsts)):
        if parents[firsts[i]] != parents[seconds[i]]:
            a, b = _root(parents, firsts[i]), _root(parents, seconds[i])
            parents[max(a, b)] = min(a, b)
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]
