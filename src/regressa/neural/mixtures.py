"""A mixture of normal distributions for each row: its density, quantiles, modes and draws."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_STEPS = 300


def log_shares(logits: Array, axis: int) -> Array:
    logits = logits - logits.max(axis=axis, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=axis, keepdims=True))


def deviations(outputs: Array, floor: float) -> Array:
    """Without a floor, a component could collapse on tied responses."""
    return floor + np.exp(np.minimum(outputs, 30))


class Mixture(NamedTuple):
    """Each array is by component and row."""

    log_weights: Floats
    means: Floats
    sds: Floats

    @staticmethod
    def of(outputs: Floats, floor: float) -> "Mixture":
        """The average of several networks' densities, which is a mixture of all their components."""
        networks, size, rows = outputs.shape
        logits, means, scales = outputs.reshape(networks, 3, size // 3, rows).swapaxes(0, 1)
        parts = log_shares(logits, 1) - np.log(networks), means, deviations(scales, floor)
        return Mixture._make(each.reshape(networks * size // 3, rows) for each in parts)

    def take(self, rows: Array) -> "Mixture":
        return Mixture._make(each[:, rows] for each in self)

    def mean(self) -> Floats:
        return (np.exp(self.log_weights) * self.means).sum(axis=0)

    def sd(self) -> Floats:
        return np.sqrt((np.exp(self.log_weights) * (self.sds**2 + (self.means - self.mean()) ** 2)).sum(axis=0))

    def log_density(self, y: Floats | float) -> Floats:
        joint = self._joint(y)
        top = np.maximum(joint.max(axis=0), -1e300)
        return top + np.log(np.exp(joint - top).sum(axis=0)) - LOG_ROOT_TWO_PI

    def deviate(self, y: Floats) -> Floats:
        """The standard normal value with the same tail areas."""
        from scipy.special import ndtr, ndtri

        z = (y - self.means) / self.sds
        below, above = ((np.exp(self.log_weights) * ndtr(each)).sum(axis=0) for each in (z, -z))
        return np.copysign(ndtri(np.maximum(np.minimum(below, above), 1e-300)), below - above)

    def quantile(self, share: float) -> Floats:
        """Newton's method, inside a bracket that starts from the components' own quantiles."""
        from scipy.special import ndtr, ndtri

        if share > 0.5:  # the lower tail keeps its digits
            return -self._replace(means=-self.means).quantile(1 - share)
        own = self.means + ndtri(share) * self.sds
        low, high, rows = own.min(axis=0), own.max(axis=0), np.arange(own.shape[1])
        result = (np.exp(self.log_weights) * own).sum(axis=0)
        for step in range(_STEPS):
            part, at = self.take(rows), result[rows]
            excess = (np.exp(part.log_weights) * ndtr((at - part.means) / part.sds)).sum(axis=0) - share
            low, high = np.where(excess < 0, at, low), np.where(excess < 0, high, at)
            newton = at - excess / np.exp(part.log_density(at))
            trusted = (low < newton) & (newton < high) & (step % 8 < 7)
            going = (abs(excess) > 1e-13 * share) & (high - low > 1e-15 * abs(at))
            result[rows[going]] = np.where(trusted, newton, (low + high) / 2)[going]
            rows, low, high = rows[going], low[going], high[going]
            if not len(rows):
                break
        return result

    def modes(self, dip: float) -> tuple[Floats, Floats]:
        """Each row's peaks in rising order, padded with NaN; and the weight of the components that climb to each.

        Two count as one, the higher, unless the density between them falls by the share `dip` of the lower.
        """
        peaks = np.array([self._climb(start) for start in self.means])
        order, rows = peaks.argsort(axis=0), np.arange(peaks.shape[1])
        peaks, weights = peaks[order, rows], np.exp(self.log_weights)[order, rows]
        modes, masses, place = np.full(peaks.shape, np.nan), np.zeros(peaks.shape), np.zeros(len(rows), np.intp)
        modes[0], masses[0] = peaks[0], weights[0]
        valley = top = self.log_density(peaks[0])
        for before, peak, weight in zip(peaks, peaks[1:], weights[1:], strict=False):
            height = self.log_density(peak)
            for share in np.arange(1, 10) / 10:
                valley = np.minimum(valley, self.log_density(before + share * (peak - before)))
            apart = valley < np.minimum(top, height) + np.log1p(-dip) - 1e-9
            place += apart
            leads = apart | (height > top)
            modes[place[leads], rows[leads]] = peak[leads]
            masses[place, rows] += weight
            top, valley = np.where(leads, height, top), np.where(leads, height, valley)
        return modes, masses

    def highest_mode(self) -> Floats:
        peaks = np.array([self._climb(start) for start in self.means])
        return peaks[np.argmax([self.log_density(peak) for peak in peaks], axis=0), np.arange(peaks.shape[1])]

    def draws(self, count: int, random: np.random.Generator) -> Floats:
        """By draw and row."""
        uniform = random.random((count, self.means.shape[1]))
        chosen = np.zeros(uniform.shape, np.intp)
        for below in np.cumsum(np.exp(self.log_weights[:-1]), axis=0):
            chosen += below < uniform
        means, sds = (np.take_along_axis(each, chosen, 0) for each in (self.means, self.sds))
        return means + sds * random.standard_normal(uniform.shape)

    def _joint(self, y: Floats | float) -> Floats:
        return self.log_weights - np.log(self.sds) - np.square((y - self.means) / self.sds) / 2

    def _climb(self, start: Floats) -> Floats:
        """The EM step always rises, but slowly. Newton's takes over where the log density is concave."""
        result, rows = start.copy(), np.arange(len(start))
        for _ in range(_STEPS):
            part, at = self.take(rows), result[rows]
            shares, pulls = np.exp(log_shares(part._joint(at), 0)), (part.means - at) / part.sds**2
            slope, stiffness = (shares * pulls).sum(axis=0), (shares / part.sds**2).sum(axis=0)
            bend = stiffness - (shares * (pulls - slope) ** 2).sum(axis=0)
            safe, reach = slope / stiffness, 0.25 / np.sqrt(stiffness)
            bold = np.clip(slope / np.maximum(bend, 1e-6 * stiffness), -reach, reach)
            better = (abs(bold) > abs(safe)) & (part.log_density(at + bold) >= part.log_density(at) - 1e-14)
            result[rows] += (step := np.where(better, bold, safe))
            if not len(rows := rows[abs(step) > 1e-7 * reach]):
                break
        return result
