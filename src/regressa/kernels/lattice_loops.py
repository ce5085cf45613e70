"""Moving amounts onto a lattice of up to three dimensions, and reading them off it, with quintic B-splines."""

from typing import Any

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.compiled import compiled, helper
from regressa.lanes import eight_of, lane, load_eight, pointer, store, total, wide

_GIVEN = "Array(f8, 2, 'A', readonly=True), f8[::1], f8[::1], f8[::1], f8, i8[::1], f8[::1]"


@helper
def _taps(place: float, spline: Floats) -> Any:
    """The first of the six nodes that a place touches, and their shares."""
    node = int(place)
    part, shares = place - node, load_eight(spline, 40)
    for power in range(4, -1, -1):
        shares = shares * part + load_eight(spline, 8 * power)
    return node, shares


@helper
def _inside(points: Floats, row: int, low: Floats, high: Floats) -> bool:
    inside = True
    for column in range(points.shape[1]):
        inside &= (points[row, column] >= low[column]) & (points[row, column] <= high[column])
    return inside


@helper
def _stencil(points: Floats, row: int, origin: Floats, fineness: float, shape: Integers, spline: Floats) -> Any:
    """The first node, and the shares along three axes. An axis that the lattice lacks has a single share of one."""
    first = 0
    outer = middle = inner = eight_of(1.0)
    for column in range(points.shape[1]):
        node, shares = _taps((points[row, column] - origin[column]) * fineness, spline)
        first, outer, middle, inner = first * shape[column] + node, middle, inner, shares
    return first, outer, middle, inner


@compiled(f"{_GIVEN}, Array(f8, 1, 'A', readonly=True), f8[::1]")
def spread(
    points: Floats,
    low: Floats,
    high: Floats,
    origin: Floats,
    fineness: float,
    shape: Integers,
    spline: Floats,
    amounts: Floats,
    nodes: Floats,
) -> None:
    width = points.shape[1]
    line, plane = shape[-1], shape[-1] * shape[-2]
    for row in range(len(points)):
        if _inside(points, row, low, high):
            first, outer, middle, inner = _stencil(points, row, origin, fineness, shape, spline)
            for i in range(6 if width > 2 else 1):
                scaled = inner * (amounts[row] * lane(outer, i))
                for j in range(6):
                    at = first + i * plane + j * line
                    store(nodes, at, load_eight(nodes, at) + scaled * lane(middle, j))


@compiled(f"{_GIVEN}, f8[::1], f8[::1]")
def read(
    points: Floats,
    low: Floats,
    high: Floats,
    origin: Floats,
    fineness: float,
    shape: Integers,
    spline: Floats,
    nodes: Floats,
    result: Floats,
) -> None:
    width = points.shape[1]
    line, plane = shape[-1], shape[-1] * shape[-2]
    for row in range(len(points)):
        result[row] = 0.0
        if _inside(points, row, low, high):
            first, outer, middle, inner = _stencil(points, row, origin, fineness, shape, spline)
            sums = eight_of(0.0)
            for i in range(6 if width > 2 else 1):
                part = eight_of(0.0)
                for j in range(6):
                    part += load_eight(nodes, first + i * plane + j * line) * lane(middle, j)
                sums += part * lane(outer, i)
            result[row] = total(sums * inner)


@compiled("Array(f8, 1, 'C', readonly=True), f8, f8, f8, Array(f8, 1, 'A', readonly=True), f8[::1]")
def power_sums(x: Floats, low: float, high: float, fineness: float, amounts: Floats, sums: Floats) -> None:
    """On a line the splines are applied once to each cell, from the sums of six powers of its rows' places."""
    for row in range(len(x)):
        if low <= x[row] <= high:
            place = (x[row] - low) * fineness
            cell = np.uint32(place)
            part, power, own = place - cell, amounts[row], pointer(sums, 6 * wide(cell))
            for degree in range(6):
                own[degree] += power
                power *= part


@compiled("Array(f8, 1, 'C', readonly=True), f8, f8, f8, f8, f8[::1], f8[::1]")
def read_line(
    x: Floats, low: float, high: float, origin: float, fineness: float, quintics: Floats, result: Floats
) -> None:
    for row in range(len(x)):
        value = 0.0
        if low <= x[row] <= high:
            place = (x[row] - origin) * fineness
            cell = np.uint32(place)
            part, own = place - cell, pointer(quintics, 6 * wide(cell))
            square = part * part
            value = own[0] + part * own[1] + square * (own[2] + part * own[3] + square * (own[4] + part * own[5]))
        result[row] = value
