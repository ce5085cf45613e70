"""Special functions, in forms that keep their digits where the textbook ones cancel."""

import math

import numpy as np

from regressa.arrays import Floats

_TINY = float(np.finfo(float).tiny)
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(2048)])
_SERIES_FROM = 300


def x_log(x: Floats, y: Floats) -> Floats:
    """x log(y), which is 0 where x is 0. SciPy's xlogy is not vectorised, and takes ten times as long."""
    return x * np.log(np.fmax(y, _TINY))


def is_whole(x: Floats | None) -> bool:
    return x is None or bool(abs(x - np.rint(x)).max(initial=0) <= 1e-7)


def log_factorial(counts: Floats) -> Floats:
    """For whole numbers."""
    if counts.max(initial=0) < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS.take(counts.astype(np.intp))
    from scipy.special import gammaln

    return gammaln(counts + 1)


def log_any_factorial(x: Floats) -> Floats:
    """For fractions too, as weighted counts are."""
    if is_whole(x):
        return log_factorial(np.rint(x))
    from scipy.special import gammaln

    return gammaln(x + 1)


def stirling_error(x: Floats) -> Floats:
    """log(gamma(x)) - (x - 1/2) log(x) + x - log(2 pi) / 2."""
    from scipy.special import gammaln

    r = 1 / x
    direct = gammaln(x) - (x - 0.5) * np.log(x) + x - 0.5 * math.log(2 * math.pi)
    return np.where(x > _SERIES_FROM, r / 12 - r**3 / 360, direct)


def digamma_gap(x: Floats) -> tuple[Floats, Floats]:
    """log(x) - digamma(x), and minus its derivative."""
    from scipy.special import digamma, zeta

    r, large = 1 / x, x > _SERIES_FROM
    gap = np.where(large, r / 2 + r**2 / 12 - r**4 / 120, np.log(x) - digamma(x))
    return gap, np.where(large, r**2 / 2 + r**3 / 6 - r**5 / 30, zeta(2, x) - r)
