"""Operators, and the functions that work row by row and learn nothing."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.column import SECONDS_PER_DAY, Column, Kind, parse, relevel, sort_levels
from regressa.formula.arguments import Function, Misuse, constant, flag, matrix, number, numbers, vector, whole
from regressa.formula.factors import as_text, words

MAX_SEQUENCE = 100_000
_TIMES = ("date", "timestamp")


def _aligned(*operands: Column) -> None:
    sizes = {len(x.values) for x in operands if x.constant} - {1}
    if sizes and (len(sizes) > 1 or not all(x.constant for x in operands)):
        raise Misuse("a vector of constants is not recycled over rows; to test membership use %in%")
    if len({len(x.values) for x in operands if x.kind == "matrix"}) > 1:
        raise Misuse("its matrices have different numbers of columns")


def _result(values: Array, *operands: Column, kind: Kind = "number") -> Column:
    for x in operands:
        if x.kind == "matrix":
            return Column("matrix", values, x.levels)
    return Column(kind, values, constant=all(x.constant for x in operands))


def _elementwise(compute: Callable[..., Floats], *operands: Column, kind: Kind = "number") -> Column:
    _aligned(*operands)
    return _result(compute(*map(numbers, operands)), *operands, kind=kind)


def _comparable(x: Column, other: Column) -> Column:
    """Text beside a date is read as a date, and a date beside a timestamp is counted in seconds."""
    if x.kind == "date" and other.kind == "timestamp":
        return Column("timestamp", x.values * SECONDS_PER_DAY, constant=x.constant)
    return _read_as(other.kind, x) if x.kind == "text" and other.kind in _TIMES else x


def _read_as(kind: Kind, x: Column) -> Column:
    try:
        table = np.array([*(parse(kind, level) for level in x.levels), np.nan])
    except ValueError:
        wanted = "numbers" if kind == "number" else "dates written like 2024-01-31"
        raise Misuse(f"it was given text that is not all {wanted}") from None
    return Column(kind, table[x.values], constant=x.constant)


def _shift(compute: Callable[..., Floats], x: Column, y: Column) -> Column:
    times = [operand.kind for operand in (x, y) if operand.kind in _TIMES]
    return _elementwise(compute, _comparable(x, y), _comparable(y, x), kind=times[0] if len(times) == 1 else "number")


def _power(x: Floats, y: Floats) -> Floats:
    return x ** float(y[0]) if y.shape == (1,) else x**y  # a scalar takes NumPy's fast paths


def _compare(test: Callable[..., Array], x: Column, y: Column) -> Column:
    x, y = _comparable(x, y), _comparable(y, x)
    _aligned(x, y)
    if "text" in (x.kind, y.kind):
        if test not in (np.equal, np.not_equal):
            raise Misuse("text has no order to compare by; list the levels with %in%")
        x, y = _shared_levels(as_text(x), as_text(y))
    return _result(np.where(x.missing() | y.missing(), np.nan, test(x.values, y.values)), x, y, kind="boolean")


def _shared_levels(*texts: Column) -> list[Column]:
    levels = max(texts, key=lambda x: len(x.levels)).levels
    known = set(levels)
    levels += tuple(dict.fromkeys(level for x in texts for level in x.levels if level not in known))
    return [relevel(x, levels) for x in texts]


def _logical(decisive: bool, x: Floats, y: Floats) -> Floats:
    """R's three-valued logic: one decisive side settles it even if the other is missing."""
    settled = (abs(x) > 0) | (abs(y) > 0) if decisive else (x == 0) | (y == 0)
    return np.where(settled, float(decisive), np.where(np.isnan(x) | np.isnan(y), np.nan, float(not decisive)))


def _truth(x: Floats) -> Floats:
    return np.sign(abs(x))


def _member(x: Column, table: Column) -> Column:
    if not table.constant:
        raise Misuse('the right of %in% must be constants, such as c("a", "b")')
    table = _comparable(table, x)
    if "text" in (x.kind, table.kind):
        x, table = _shared_levels(as_text(x), as_text(table))
    found = np.isin(x.values, table.values) | (x.missing() & table.missing().any())
    return _result(found.astype(float), x, kind="boolean")


def _ifelse(test: Column, yes: Column, no: Column) -> Column:
    _aligned(test, yes, no)
    unknown, chosen = np.isnan(vector(test)), test.values != 0
    if "text" in (yes.kind, no.kind):
        yes, no = as_text(yes), as_text(no)
        levels = sort_levels(yes.levels + no.levels)
        codes = np.where(unknown, -1, np.where(chosen, relevel(yes, levels).values, relevel(no, levels).values))
        return Column("text", codes, levels, test.constant and yes.constant and no.constant)
    kind = yes.kind if yes.kind == no.kind else "number"
    return _result(np.where(unknown, np.nan, np.where(chosen, yes.values, no.values)), test, yes, no, kind=kind)


def _extreme(pick: Any, pick_present: Any) -> Function:
    def apply(*x: Column, na_rm: Column | None = None) -> Column:
        chosen = pick_present if flag(na_rm, "na.rm", False) else pick
        kind = x[0].kind if x[0].kind in _TIMES else "number"
        return _elementwise(lambda *values: reduce(chosen, values), *(_comparable(v, x[0]) for v in x), kind=kind)

    return Function(apply)


def _log(x: Column, base: Column | None = None) -> Column:
    return _elementwise(np.log, x) if base is None else _elementwise(lambda v, b: np.log(v) / np.log(b), x, base)


def _round(x: Column, digits: Column | None = None) -> Column:
    places = whole(digits, "digits", 0, -15, 15)

    def nearest(values: Floats) -> Floats:
        # As R 4 does: of the two neighbours, the one nearer in floating point, and the even one on a tie.
        shift = 10.0**places
        low = np.floor(values * shift)
        down, up = low / shift, np.ceil(values * shift) / shift
        below, above = values - down, up - values
        return np.where((below < above) | ((below == above) & (low % 2 == 0)), down, up)

    return _elementwise(nearest, x)


def _special(name: str, x: Floats) -> Floats:
    import scipy.special

    return getattr(scipy.special, name)(x)


def _combine(*x: Column) -> Column:
    if not all(part.constant for part in x):
        raise Misuse("c() joins constants; for columns side by side use cbind()")
    if any(part.kind == "text" for part in x):
        texts = [as_text(part) for part in x]
        levels = sort_levels(level for part in texts for level in part.levels)
        return Column("text", np.concatenate([relevel(part, levels).values for part in texts]), levels, True)
    kind = x[0].kind if all(part.kind == x[0].kind for part in x) else "number"
    return Column(kind, np.concatenate([part.values for part in x]), constant=True)


def _sequence(from_: Column, to: Column, by: Column | None = None, length_out: Column | None = None) -> Column:
    first, last = number(from_, "from"), number(to, "to")
    if length_out is not None:
        return constant(np.linspace(first, last, whole(length_out, "length.out", 0, 1, MAX_SEQUENCE)))
    step = number(by, "by", 1.0 if last >= first else -1.0)
    if not step or not 0 <= (last - first) / step < MAX_SEQUENCE:
        raise Misuse(f"the sequence must reach its end in under {MAX_SEQUENCE:,} steps")
    values = first + step * np.arange(int((last - first) / step + 1e-10) + 1)
    return constant(np.minimum(values, last) if step > 0 else np.maximum(values, last))


def _bind(*x: Column, names: Column) -> Column:
    """`names` comes from the syntax: see `expressions.resolve`."""
    _aligned(*x)
    if all(part.constant for part in x):
        raise Misuse("it needs at least one column")
    rows = next(part.values.shape[-1] for part in x if not part.constant)
    columns, titles = [], []
    for part, name in zip(x, words(names, "names"), strict=True):
        columns += list(part.values) if part.kind == "matrix" else [np.broadcast_to(numbers(part), rows)]
        titles += part.levels if part.kind == "matrix" else [name]
    return matrix(columns, titles)


def _as_number(x: Column) -> Column:
    return _read_as("number", x) if x.kind == "text" else _result(x.values, x)


def _as_date(x: Column) -> Column:
    x = _read_as("date", x) if x.kind == "text" else x
    return _result(np.floor(x.values / (SECONDS_PER_DAY if x.kind == "timestamp" else 1)), x, kind="date")


def _one(compute: Callable[..., Floats], kind: Kind = "number") -> Function:
    return Function(lambda x: _elementwise(compute, x, kind=kind))


_TESTS = {"<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal}
_TESTS |= {"==": np.equal, "!=": np.not_equal}  # type: ignore[arg-type]

OPERATORS: dict[str, Callable[[Column, Column], Column]] = {
    "+": partial(_shift, np.add),
    "-": partial(_shift, np.subtract),
    "*": partial(_elementwise, np.multiply),
    "/": partial(_elementwise, np.divide),
    "^": partial(_elementwise, _power),
    "%%": partial(_elementwise, np.mod),
    "%/%": partial(_elementwise, np.floor_divide),
    "%in%": _member,
    ":": _sequence,
    **{symbol: partial(_compare, test) for symbol, test in _TESTS.items()},
    **dict.fromkeys(("&", "&&"), partial(_elementwise, partial(_logical, False), kind="boolean")),
    **dict.fromkeys(("|", "||"), partial(_elementwise, partial(_logical, True), kind="boolean")),
}

PREFIXES = {"-": _one(np.negative), "+": _one(np.positive), "!": _one(lambda x: 1 - _truth(x), "boolean")}

_SAME_NAME = "abs sqrt exp expm1 log1p log2 log10 floor trunc sign sin cos tan sinh cosh tanh"
_SPECIAL = {"gamma": "gamma", "lgamma": "gammaln", "plogis": "expit", "qlogis": "logit"}
_SPECIAL |= {"pnorm": "ndtr", "qnorm": "ndtri"}

FUNCTIONS: dict[str, Function] = {
    **{name: _one(getattr(np, name)) for name in _SAME_NAME.split()},
    **{f"a{name}": _one(getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _one(partial(_special, theirs)) for name, theirs in _SPECIAL.items()},
    "ceiling": _one(np.ceil),
    "atan2": Function(lambda y, x: _elementwise(np.arctan2, y, x)),
    "log": Function(_log),
    "round": Function(_round),
    "pmin": _extreme(np.minimum, np.fmin),
    "pmax": _extreme(np.maximum, np.fmax),
    "ifelse": Function(_ifelse),
    "xor": Function(lambda x, y: _elementwise(lambda a, b: abs(_truth(a) - _truth(b)), x, y, kind="boolean")),
    "is.na": Function(lambda x: Column("boolean", x.missing().astype(float), constant=x.constant)),
    "I": Function(lambda x: x),
    "offset": Function(lambda x: _result(vector(x), x)),
    "c": Function(_combine),
    "seq": Function(_sequence),
    "cbind": Function(_bind),
    "as.numeric": Function(_as_number),
    "as.double": Function(_as_number),
    "as.integer": Function(lambda x: _elementwise(np.trunc, _as_number(x))),
    "as.logical": _one(_truth, "boolean"),
    "as.Date": Function(_as_date),
}
