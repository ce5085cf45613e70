"""The operators, and the rules by which columns and constants combine."""

from collections.abc import Callable
from functools import partial

import numpy as np

from regressa.arrays import Array, Floats
from regressa.column import SECONDS_PER_DAY, Column, Kind, parse, relevel
from regressa.formula.arguments import Function, Misuse, constant, number, numbers, vector, whole
from regressa.formula.factors import as_text

MAX_SEQUENCE = 100_000
TIMES = ("date", "timestamp")


def aligned(*operands: Column) -> None:
    sizes = {len(x.values) for x in operands if x.constant} - {1}
    if sizes and (len(sizes) > 1 or not all(x.constant for x in operands)):
        raise Misuse("a vector of constants is not recycled over rows; to test membership use %in%")
    if len({len(x.values) for x in operands if x.kind == "matrix"}) > 1:
        raise Misuse("its matrices have different numbers of columns")


def result(values: Array, *operands: Column, kind: Kind = "number") -> Column:
    for x in operands:
        if x.kind == "matrix":
            return Column("matrix", values, x.levels)
    return Column(kind, values, constant=all(x.constant for x in operands))


def elementwise(compute: Callable[..., Floats], *operands: Column, kind: Kind = "number") -> Column:
    aligned(*operands)
    return result(compute(*map(numbers, operands)), *operands, kind=kind)


def comparable(x: Column, other: Column) -> Column:
    """Text beside a date is read as a date, and a date beside a timestamp is counted in seconds."""
    if x.kind == "date" and other.kind == "timestamp":
        return Column("timestamp", x.values * SECONDS_PER_DAY, constant=x.constant)
    return read_as(other.kind, x) if x.kind == "text" and other.kind in TIMES else x


def read_as(kind: Kind, x: Column) -> Column:
    try:
        table = np.array([*(parse(kind, level) for level in x.levels), np.nan])
    except (ValueError, OverflowError):
        numbering = "numbers; to number its levels use as.numeric(factor())"
        wanted = numbering if kind == "number" else "dates written like 2024-01-31"
        raise Misuse(f"it was given text that is not all {wanted}") from None
    return Column(kind, table[x.values], constant=x.constant)


def _shift(compute: Callable[..., Floats], x: Column, y: Column) -> Column:
    times = [operand.kind for operand in (x, y) if operand.kind in TIMES]
    return elementwise(compute, comparable(x, y), comparable(y, x), kind=times[0] if len(times) == 1 else "number")


def _power(x: Floats, y: Floats) -> Floats:
    return x ** float(y[0]) if y.shape == (1,) else x**y  # a scalar takes NumPy's fast paths


def _compare(test: Callable[..., Array], x: Column, y: Column) -> Column:
    x, y = comparable(x, y), comparable(y, x)
    aligned(x, y)
    if "text" in (x.kind, y.kind):
        if test not in (np.equal, np.not_equal):
            raise Misuse("text has no order to compare by; list the levels with %in%")
        x, y = _shared_levels(as_text(x), as_text(y))
    values = test(x.values, y.values).astype(float)
    for operand in (x, y):
        if (missing := operand.missing()).any():
            np.copyto(values, np.nan, where=missing)
    return result(values, x, y, kind="boolean")


def _shared_levels(*texts: Column) -> list[Column]:
    levels = max(texts, key=lambda x: len(x.levels)).levels
    known = set(levels)
    levels += tuple(dict.fromkeys(level for x in texts for level in x.levels if level not in known))
    return [relevel(x, levels) for x in texts]


def _logical(decisive: bool, x: Floats, y: Floats) -> Floats:
    """R's three-valued logic: one decisive side settles it even if the other is missing."""
    settled = (abs(x) > 0) | (abs(y) > 0) if decisive else (x == 0) | (y == 0)
    values = (settled == decisive).astype(float)
    np.copyto(values, np.nan, where=(np.isnan(x) | np.isnan(y)) & ~settled)
    return values


def truth(x: Floats) -> Floats:
    return np.sign(abs(x))


def _member(x: Column, table: Column) -> Column:
    if not table.constant:
        raise Misuse('the right of %in% must be constants, such as c("a", "b")')
    table = comparable(table, x)
    if "text" in (x.kind, table.kind):
        x, table = _shared_levels(as_text(x), as_text(table))
        found = np.isin([*range(len(x.levels)), -1], table.values).take(x.values)
    else:
        found = np.isin(vector(x), table.values) | (x.missing() & table.missing().any())
    return result(found.astype(float), x, kind="boolean")


def sequence(
    from_: Column, to: Column | None = None, by: Column | None = None, length_out: Column | None = None
) -> Column:
    first, last = number(from_, "from"), number(to, "to")
    if length_out is not None:
        count = whole(length_out, "length.out", 0, 1, MAX_SEQUENCE)
        if to is not None and by is not None:
            raise Misuse("give two of to, by and length.out")
        return constant(np.linspace(first, last, count) if to else first + number(by, "by", 1.0) * np.arange(count))
    if to is None:
        raise Misuse("the argument 'to' is missing")
    step = number(by, "by", 1.0 if last >= first else -1.0)
    if not step or not 0 <= (last - first) / step < MAX_SEQUENCE:
        raise Misuse(f"the sequence must reach its end in under {MAX_SEQUENCE:,} steps")
    values = first + step * np.arange(int((last - first) / step + 1e-10) + 1)
    return constant(np.minimum(values, last) if step > 0 else np.maximum(values, last))


def one(compute: Callable[..., Floats], kind: Kind = "number") -> Function:
    return Function(lambda x: elementwise(compute, x, kind=kind))


_TESTS: dict[str, Callable[..., Array]] = {"<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal}
_TESTS |= {"==": np.equal, "!=": np.not_equal}

OPERATORS: dict[str, Callable[[Column, Column], Column]] = {
    "+": partial(_shift, np.add),
    "-": partial(_shift, np.subtract),
    "*": partial(elementwise, np.multiply),
    "/": partial(elementwise, np.divide),
    "^": partial(elementwise, _power),
    "%%": partial(elementwise, np.mod),
    "%/%": partial(elementwise, np.floor_divide),
    "%in%": _member,
    ":": sequence,
    **{symbol: partial(_compare, test) for symbol, test in _TESTS.items()},
    **dict.fromkeys(("&", "&&"), partial(elementwise, partial(_logical, False), kind="boolean")),
    **dict.fromkeys(("|", "||"), partial(elementwise, partial(_logical, True), kind="boolean")),
}

PREFIXES = {"-": one(np.negative), "+": one(np.positive), "!": one(lambda x: 1 - truth(x), "boolean")}
