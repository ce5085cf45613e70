"""Tails and quantiles. Infinite degrees of freedom mean the normal, which needs no SciPy."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.errors import OptionError


def two_sided(statistics: Floats, df: float) -> Floats:
    if df == np.inf:
        return np.array([math.erfc(abs(value) / math.sqrt(2)) for value in statistics.tolist()])
    from scipy.special import stdtr

    return 2 * stdtr(df, -abs(statistics)) if df > 0 else np.full(len(statistics), np.nan)


def tail_of(level: float) -> float:
    """The probability beyond each end of an interval."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise OptionError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2


def cutoff(level: float, df: float) -> float:
    """How many standard errors an interval reaches to each side."""
    tail = tail_of(level)
    if df == np.inf:
        from statistics import NormalDist

        return -NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit

    return -float(stdtrit(df, tail)) if df > 0 else np.nan


def f_tail(statistic: Any, df: Any, df_residual: float) -> Any:
    """The upper tail of F; with infinite residual degrees of freedom, that of chi-squared over its own."""
    from scipy.special import chdtrc, fdtrc

    statistic = np.maximum(statistic, 0)
    return chdtrc(df, statistic * df) if df_residual == np.inf else fdtrc(df, df_residual, statistic)


def wald_columns(estimate: Floats, error: Floats, df: float, level: float) -> dict[str, Floats]:
    reach, statistic = cutoff(level, df) * error, estimate / error
    return {
        "estimate": estimate,
        "std_error": error,
        "statistic": statistic,
        "p_value": two_sided(statistic, df),
        "conf_low": np.where(np.isinf(estimate), np.nan, estimate - reach),
        "conf_high": np.where(np.isinf(estimate), np.nan, estimate + reach),
    }


def deviance_tests(falls: Sequence[tuple[float, int]], dispersion: float, df_residual: float) -> dict[str, Any]:
    """Of falls in deviance with their degrees of freedom: F, or chi-squared if `df_residual` is infinite."""
    fall, df = np.array(falls, float).reshape(-1, 2).T
    fall = np.maximum(fall, 0) * (df > 0)
    ratio = fall / df / dispersion
    statistic = ratio * df if df_residual == np.inf else ratio
    return {"df": df.astype(int), "deviance": fall, "statistic": statistic, "p_value": f_tail(ratio, df, df_residual)}
