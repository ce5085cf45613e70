"""Names for the array types, and arrays that suit vector instructions."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]


def aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """They start on a cache line, so that a row of eight numbers never straddles two."""
    room = np.zeros((size := math.prod(shape)) + 8)
    start = -room.ctypes.data // 8 % 8
    return room[start : start + size].reshape(shape)
