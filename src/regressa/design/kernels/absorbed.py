"""The absorbed factors' own cross-products, applied without being formed, and which levels are connected."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import add_eight, compiled, helper
from regressa.design.kernels.runs import aligned, load_codes

_RUN = 256


@compiled("intp[:, ::1], intp[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1]")
def multiply(sources: Array, targets: Array, weights: Floats, effects: Floats, result: Floats) -> None:
    """T'WS times one column of effects, or a multiple of eight. A block's start counts among its own side's cells."""
    lanes = effects.shape[1]
    codes, others, sums = np.empty(_RUN, np.uint32), np.empty(_RUN, np.uint32), aligned(_RUN, 8)
    given, out, single = effects.reshape(effects.size), result.reshape(result.size), sums.reshape(sums.size)
    for start in range(0, len(weights), _RUN):
        w = weights[start : start + _RUN]
        for lane in range(0, lanes, 8):
            if lanes > 1 and len(sources) == len(targets) == 1:  # the usual case needs no sums in between
                load_codes(sources[0], start, len(w), codes)
                load_codes(targets[0], start, len(w), others)
                for i in range(len(w)):
                    add_eight(
                        result, np.intp(others[i]) * lanes + lane, effects, np.intp(codes[i]) * lanes + lane, w[i]
                    )
                continue
            single[: len(w) * min(lanes, 8)] = 0.0
            for a in range(len(sources)):
                load_codes(sources[a], start, len(w), codes)
                base = sources[a, 0] * lanes + lane
                if lanes == 1:
                    table = given[base:]
                    for i in range(len(w)):
                        single[i] += table[codes[i]]
                else:
                    for i in range(len(w)):
                        add_eight(sums, 8 * i, effects, base + np.intp(codes[i]) * lanes, 1.0)
            for a in range(len(targets)):
                load_codes(targets[a], start, len(w), codes)
                base = targets[a, 0] * lanes + lane
                if lanes == 1:
                    table = out[base:]
                    for i in range(len(w)):
                        table[codes[i]] += w[i] * single[i]
                else:
                    for i in range(len(w)):
                        add_eight(result, base + np.intp(codes[i]) * lanes, sums, 8 * i, w[i])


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
