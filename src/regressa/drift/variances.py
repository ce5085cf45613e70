"""The variances of the steps and of the noise that maximise the diffuse likelihood."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.drift.kalman import Kalman, Track

_MOST_STEPS = 200
_REMEMBERED = 12
_LONGEST = 1.5  # a move, which multiplies a variance by about 20
_LEAST_NOISE = 1e-9  # of its first guess
_FAINT = 0.03  # a walk this small spends a ten-thousandth of a degree of freedom


class Found(NamedTuple):
    variances: Floats  # of each coefficient's steps, and last of the noise
    smoothed: Kalman
    converged: bool


class _Point(NamedTuple):
    at: Floats
    loss: float
    slope: Floats
    curvature: Floats
    pressure: Floats  # the loss's fall for each unit of variance
    variances: Floats
    smoothed: Kalman


def first_guess(track: Track, given: Floats, least_noise: float) -> Floats:
    """The best of walks that all move the prediction alike, from invisible to dominant. NaN in `given` is unknown."""
    moving = (given[:-1] != 0) / _information(track) * track.steps
    lowest = -2 * np.log10(track.steps)
    best, guess = np.inf, given
    for ratio in 10 ** np.linspace(lowest, 3, int((3 - lowest) / 1.5) + 1) if moving.any() else [0.0]:
        found = Kalman(track, ratio * moving, 1.0, back=False)
        noise = max(found.squares / found.df, least_noise) if np.isnan(given[-1]) else given[-1]
        loss = found.volume + found.df * np.log(noise) + found.squares / noise
        if loss < best - 1e-6:
            best, guess = loss, np.append(ratio * moving, 1.0) * noise
        elif loss > best + 50 + 0.01 * found.df:
            break
    return np.where(np.isnan(given), guess, given)


def _information(track: Track) -> Floats:
    return np.einsum("i,ij,ij->j", track.weights, track.x, track.x)


def search(track: Track, start: Floats, free: Mask, tolerance: float, most: float = np.inf) -> Found:
    """L-BFGS on asinh of each standard deviation, in units of the least that could be noticed.

    That is a logarithm for large ones, yet makes zero an ordinary minimum. `most` bounds the steps' variances.
    """
    units = np.append(start[-1] / (_information(track) * track.steps), start[-1] / 100)
    floor = np.append(np.zeros(len(start) - 1), _LEAST_NOISE * start[-1])
    top = np.arcsinh(np.sqrt(np.append(np.full(len(start) - 1, most), np.inf) / units))

    def point(at: Floats) -> _Point:
        variances = np.where(free, floor + units * np.sinh(at) ** 2, start)
        found, drift, noise = Kalman(track, variances[:-1], variances[-1]).smooth(), variances[:-1], variances[-1]
        # Scaling all the variances alike gives the noise's slope from the others'.
        seen = np.append(found.scores, (found.squares - drift @ found.scores) / noise)
        expected = np.maximum(np.append(found.expected, (found.df - drift @ found.expected) / noise), 0)
        pressure = (seen - expected) / 2 * units * free
        # A variance that spends d degrees of freedom has a curvature of about d / 4 in its logarithm.
        curvature = (seen + expected) * units * np.cosh(at) ** 2 * np.append(np.full(len(drift), 0.5), 1)
        slope = np.where((at >= top) & (pressure > 0), 0.0, -pressure * np.sinh(2 * at))
        loss = (found.volume + found.squares) / 2
        return _Point(at, loss, slope, curvature + 1e-8, pressure, variances, found)

    here, converged, revivals = point(np.minimum(np.arcsinh(np.sqrt(start / units)), top)), False, 2
    history: list[tuple[Floats, Floats]] = []
    for _ in range(_MOST_STEPS):
        move = _direction(here, history)
        there = None
        if -move @ here.slope > tolerance:
            move *= min(1, _LONGEST / abs(move).max())
            for share in 0.3 ** np.arange(6):
                if (trial := point(np.minimum(abs(here.at + share * move), top))).loss < here.loss:
                    there = trial
                    break
        # Along a ridge between two variances the slope hardly changes, so the move is stretched until it does.
        while there and move @ there.slope < 0.9 * move @ here.slope < 0 and 4 * abs(move).max() <= _LONGEST:
            move *= 4
            if not (trial := point(np.minimum(abs(here.at + move), top))).loss < there.loss:
                break
            there = trial
        if there is not None:
            step, change = there.at - here.at, there.slope - here.slope
            history = [*history[1 - _REMEMBERED :], (step, change)] if step @ change > 0 else []
            here = there
        elif history and -move @ here.slope > 100 * tolerance:
            history = []
        elif revivals and (stuck := (here.at < 0.2) & (here.pressure > 1e-3)).any():  # zero has no slope to leave by
            here, history, revivals = point(np.where(stuck, 0.6, here.at)), [], revivals - 1
        else:
            converged = True
            break
    faint = free & ((here.at < _FAINT) | ((here.at < 0.3) & (here.pressure < 0) & (here.at**2 * -here.pressure < 1e-3)))
    faint |= free & (here.curvature < 1e-7)  # no two steps tell of it
    faint[-1] = False
    return Found(np.where(faint, 0.0, here.variances), here.smoothed, converged)


def _direction(here: _Point, history: list[tuple[Floats, Floats]]) -> Floats:
    move, shares = -here.slope, []
    for step, change in reversed(history):
        shares.append(step @ move / (step @ change))
        move = move - shares[-1] * change
    move = move / here.curvature
    for (step, change), share in zip(history, reversed(shares), strict=True):
        move = move + (share - change @ move / (step @ change)) * step
    return move
