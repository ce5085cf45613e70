"""The numeric functions that work row by row and learn nothing."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.column import Column, relevel, sort_levels
from regressa.formula.arguments import Function, Misuse, flag, is_na, vector, whole
from regressa.formula.factors import as_text
from regressa.formula.operators import TIMES, aligned, comparable, elementwise, one, read_as, result, truth


def _ifelse(test: Column, yes: Column, no: Column) -> Column:
    aligned(test, yes, no)
    unknown, chosen = np.isnan(vector(test)), test.values != 0
    kinds = {x.kind for x in (yes, no) if not is_na(x) or x.kind == "text"}
    if "matrix" in kinds or (test.constant and not (yes.constant and no.constant)):
        raise Misuse("the test must have a value for each row, and each choice must be one column")
    if "text" in kinds:
        if any(x.kind not in ("text", "boolean") and not x.constant for x in (yes, no)):
            raise Misuse("it mixes text with a column of numbers; put as.character() round the numbers")
        yes, no = as_text(yes), as_text(no)
        levels = sort_levels(yes.levels + no.levels)
        first, second = relevel(yes, levels).values, relevel(no, levels).values
        codes = (first * chosen + second * ~chosen) | -unknown.view(np.int8)  # np.where mispredicts its branches
        return Column("text", codes, levels, test.constant)
    values = np.where(chosen, yes.values, no.values)
    np.copyto(values, np.nan, where=unknown)
    return result(values, test, yes, no, kind=kinds.pop() if len(kinds) == 1 else "number")


def _extreme(pick: Any, pick_present: Any) -> Function:
    def apply(*x: Column, na_rm: Column | None = None) -> Column:
        chosen = pick_present if flag(na_rm, "na.rm", False) else pick
        kind = x[0].kind if x[0].kind in TIMES else "number"
        return elementwise(lambda *values: reduce(chosen, values), *(comparable(v, x[0]) for v in x), kind=kind)

    return Function(apply)


def _log(x: Column, base: Column | None = None) -> Column:
    if base is not None and base.constant and base.kind == "number" and base.values.tolist() in ([2], [10]):
        return elementwise(np.log2 if base.values[0] == 2 else np.log10, x)  # exact at whole powers, as in R
    return elementwise(np.log, x) if base is None else elementwise(lambda v, b: np.log(v) / np.log(b), x, base)


def _round(x: Column, digits: Column | None = None) -> Column:
    shift = 10.0 ** whole(digits, "digits", 0, -15, 15)

    def nearest(values: Floats) -> Floats:
        # As R 4 does: of the two neighbours, the one nearer in floating point, and the even one on a tie.
        low = np.floor(values * shift)
        down, up = low / shift, np.ceil(values * shift) / shift
        below, above = values - down, up - values
        rounded = np.where((below < above) | ((below == above) & (np.floor(low / 2) == low / 2)), down, up)
        return np.where(abs(low) < 1e15, rounded, values)

    return elementwise(np.rint if shift == 1 else nearest, x)


def _significant(x: Column, digits: Column | None = None) -> Column:
    kept = whole(digits, "digits", 6, 1, 15)

    def nearest(values: Floats) -> Floats:
        places = kept - 1 - np.floor(np.log10(abs(values)))
        shift = 10.0 ** abs(places)  # positive powers of ten are exact
        rounded = np.where(places > 0, np.rint(values * shift) / shift, np.rint(values / shift) * shift)
        return np.where(np.isfinite(shift), rounded, values)

    return elementwise(nearest, x)


def _choose(n: Floats, k: Floats) -> Floats:
    values = special("binom", n, np.rint(k))
    return np.where(n == np.rint(n), np.rint(values), values)


def special(name: str, *x: Floats) -> Floats:
    import scipy.special

    return getattr(scipy.special, name)(*x)


def _as_number(x: Column) -> Column:
    return read_as("number", x) if x.kind == "text" else result(x.values, x)


_SAME_NAME = "abs sqrt exp expm1 log1p log2 log10 floor trunc sign sin cos tan sinh cosh tanh"
_SPECIAL = {"gamma": "gamma", "lgamma": "gammaln", "plogis": "expit", "qlogis": "logit"}
_SPECIAL |= {"pnorm": "ndtr", "qnorm": "ndtri", "digamma": "digamma"}

ELEMENTARY: dict[str, Callable[..., Floats]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: partial(special, theirs) for name, theirs in _SPECIAL.items()},
    "ceiling": np.ceil,
    "sinpi": lambda x: special("sindg", 180 * x),
    "cospi": lambda x: special("cosdg", 180 * x),
    "factorial": lambda x: special("gamma", x + 1),
    "lfactorial": lambda x: special("gammaln", x + 1),
}

FUNCTIONS: dict[str, Function] = {
    **{name: one(compute) for name, compute in ELEMENTARY.items()},
    "atan2": Function(lambda y, x: elementwise(np.arctan2, y, x)),
    "log": Function(_log),
    "logb": Function(_log),
    "choose": Function(lambda n, k: elementwise(_choose, n, k)),
    "signif": Function(_significant),
    "round": Function(_round),
    "pmin": _extreme(np.minimum, np.fmin),
    "pmax": _extreme(np.maximum, np.fmax),
    "ifelse": Function(_ifelse),
    "xor": Function(lambda x, y: elementwise(lambda a, b: abs(truth(a) - truth(b)), x, y, kind="boolean")),
    "is.na": Function(lambda x: Column("boolean", x.missing().astype(float), constant=x.constant)),
    "I": Function(lambda x: x),
    "offset": Function(lambda x: result(vector(x), x)),
    "as.numeric": Function(_as_number),
    "as.double": Function(_as_number),
    "as.integer": Function(lambda x: elementwise(np.trunc, _as_number(x))),
    "as.logical": one(truth, "boolean"),
}
