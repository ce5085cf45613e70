"""The tricube weights of many rows, in one pass in place of NumPy's dozen."""

import math

from regressa.arrays import Floats
from regressa.compiled import compiled


@compiled("f8[:, ::1], f8[::1], f8[:, ::1], f8[:, :, ::1]")
def tricubes(points: Floats, inverses: Floats, columns: Floats, result: Floats) -> None:
    """The weights, then their squares. `inverses` are of the squared radii."""
    for place in range(len(points)):
        weights, squares, inverse = result[0, place], result[1, place], inverses[place]
        squares[:] = 0.0
        for column in range(len(columns)):
            values, own = columns[column], points[place, column]
            for row in range(len(values)):
                squares[row] += (values[row] - own) * (values[row] - own)
        for row in range(len(squares)):
            square = squares[row] * inverse
            left = 1.0 - square * math.sqrt(square)
            weight = left * left * left if left > 0.0 else 0.0
            weights[row], squares[row] = weight, weight * weight
