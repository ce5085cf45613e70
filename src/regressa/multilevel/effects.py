"""The estimated group effects, and what they add to a row's prediction and its variance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers


class Grouping(NamedTuple):
    """The effects of one factor's levels, in coordinates where the columns of each term are orthonormal.

    The arrays over levels have a last entry for a new group.
    """

    basis: Floats  # turns effects into those of the formula's columns
    root: Floats  # of their covariance between groups
    modes: Floats
    spreads: Floats  # the covariance of each level's effects, given the data and the fixed effects
    shifts: Floats  # how far the modes fall for each unit of the fixed effects' standardised errors

    @property
    def covariance(self) -> Floats:
        root = self.basis @ self.root
        return root @ root.T

    def places(self, codes: Integers) -> Integers:
        return np.where(codes < 0, len(self.modes) - 1, codes.astype(np.intp))


class Pairs(NamedTuple):
    """The conditional covariances between two factors' levels that share a row."""

    first: int
    second: int
    keys: Integers  # in order
    covariances: Floats


class Effects(NamedTuple):
    """Its methods take each factor's codes, negative for a new group, and its columns."""

    groupings: tuple[Grouping, ...]
    pairs: tuple[Pairs, ...]

    def added(self, codes: Sequence[Integers], columns: Sequence[Floats]) -> Floats:
        result = np.zeros(len(codes[0]))
        for grouping, own, z in zip(self.groupings, codes, columns, strict=True):
            result += np.einsum("ij,ji->i", grouping.modes[grouping.places(own)], grouping.basis.T @ z)
        return result

    def variance(self, codes: Sequence[Integers], columns: Sequence[Floats], errors: Floats) -> Floats:
        """Of the whole linear predictor. `errors` is the fixed part's dependence on the standardised errors."""
        places = [grouping.places(own) for grouping, own in zip(self.groupings, codes, strict=True)]
        z = [own.T @ grouping.basis for grouping, own in zip(self.groupings, columns, strict=True)]
        result = np.zeros(len(errors))
        for grouping, at, own in zip(self.groupings, places, z, strict=True):
            errors = errors - np.einsum("ij,ijk->ik", own, grouping.shifts[at])
            result += np.einsum("ij,ijk,ik->i", own, grouping.spreads[at], own)
        for first, second, keys, covariances in self.pairs:
            wanted = places[first] * len(self.groupings[second].modes) + places[second]
            at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
            result += 2 * (keys[at] == wanted) * np.einsum("ij,ijk,ik->i", z[first], covariances[at], z[second])
        return np.maximum(result, 0) + np.vecdot(errors, errors)
