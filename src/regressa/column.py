"""A run of one variable's values, and how values are spelt as levels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from regressa.arrays import Array, Floats, Integers, Mask

Kind: TypeAlias = Literal["number", "boolean", "date", "timestamp", "text", "matrix"]

SECONDS_PER_DAY = 86400.0
BOOLEAN_LEVELS = ("FALSE", "TRUE")


@dataclass(slots=True)
class Column:
    """Text is held as codes into `levels`, -1 where missing; all else as float64, NaN where missing.

    A matrix has one row of `values` for each of its columns, which `levels` name.
    """

    kind: Kind
    values: Array
    levels: tuple[str, ...] = ()
    constant: bool = False  # not one value per row: a literal, c(...), or a statistic such as mean(x)

    def missing(self) -> Mask:
        if self.kind == "text":
            return np.less(self.values, 0)
        absent: Mask = np.isnan(self.values)
        return np.logical_or.reduce(absent) if self.kind == "matrix" else absent


def r_number(value: float, digits: int = 15) -> str:
    """A number as R prints it: the fewest digits that hold it, in fixed notation unless scientific is shorter."""
    if not np.isfinite(value):
        return "NaN" if value != value else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value + 0.0:.{digits - 1}e}".split("e")
    if "." in mantissa:
        mantissa = mantissa.rstrip("0").rstrip(".")
    decimals = max(len(mantissa.partition(".")[2]) - int(exponent), 0)
    fixed, scientific = f"{value + 0.0:.{decimals}f}", f"{mantissa}e{exponent}"
    return fixed if len(fixed) <= len(scientific) else scientific


def spell(kind: Kind, values: Floats) -> list[str]:
    """The level that each value has in a factor."""
    if kind == "boolean":
        return [BOOLEAN_LEVELS[int(value)] for value in values]
    if kind == "date":
        return [str(day) for day in values.astype("datetime64[D]")]
    if kind == "timestamp":
        moments = np.round(values * 1e6).astype("datetime64[us]")
        return [str(moment).replace("T", " ").removesuffix(".000000").removesuffix(" 00:00:00") for moment in moments]
    if abs(values).max(initial=0) < 1e18 and (values == np.floor(values)).all():
        return list(map(str, values.astype(np.int64).tolist()))
    return [str(int(value)) if abs(value) < 1e19 and value == int(value) else r_number(value) for value in values]


def labels_of(column: Column) -> list[str]:
    """Each value as text. None may be missing."""
    if column.kind == "text":
        return [column.levels[code] for code in column.values.astype(np.intp)]
    return spell(column.kind, column.values)


def parse(kind: Kind, text: str) -> float:
    """The value that a text stands for. Raises ValueError if there is none."""
    if kind == "boolean":
        return float(BOOLEAN_LEVELS.index(text.strip().upper()))
    if kind not in ("date", "timestamp"):
        return float(text)
    from datetime import UTC, datetime

    moment = datetime.fromisoformat(text.strip())
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return seconds / SECONDS_PER_DAY if kind == "date" else seconds


def sort_levels(levels: Iterable[str]) -> tuple[str, ...]:
    """Alphabetical order ignoring case; where only the case differs, lower comes first, as in R."""
    return tuple(sorted(set(levels), key=lambda level: (level.lower(), level.swapcase())))


def code_type(count: int) -> type[np.signedinteger]:
    """The smallest integer type that holds codes for this many levels."""
    return np.int8 if count < 2**7 else np.int16 if count < 2**15 else np.int32


def translation(old: Sequence[str], new: Sequence[str], absent: int = -1) -> Integers:
    """A table from codes into `old` to codes into `new`. Its last entry keeps -1 missing."""
    place = {level: code for code, level in enumerate(new)}
    return np.array([*(place.get(level, absent) for level in old), -1], code_type(len(new)))


def relevel(column: Column, levels: tuple[str, ...]) -> Column:
    """A text column with other levels. A value that is not among them becomes missing."""
    if column.levels == levels:
        return column
    return Column("text", translation(column.levels, levels).take(column.values), levels, column.constant)
