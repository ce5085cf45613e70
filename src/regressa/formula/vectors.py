"""Functions that join constants into a vector, or columns into a matrix."""

import numpy as np

from regressa.arrays import Array
from regressa.column import Column, relevel, sort_levels
from regressa.formula.arguments import Function, Misuse, constant, constants, is_na, matrix, numbers, whole
from regressa.formula.bases import MAX_BASIS
from regressa.formula.factors import as_text, words
from regressa.formula.operators import MAX_SEQUENCE, aligned, sequence


def _combine(*x: Column) -> Column:
    if not all(part.constant for part in x):
        raise Misuse("c() joins constants; for columns side by side use cbind()")
    _limit(sum(len(part.values) for part in x))
    if any(part.kind == "text" for part in x):
        texts = [as_text(part) for part in x]
        levels = sort_levels(level for part in texts for level in part.levels)
        return Column("text", np.concatenate([relevel(part, levels).values for part in texts]), levels, True)
    kinds = {part.kind for part in x if not is_na(part)}
    kind = kinds.pop() if len(kinds) == 1 else "number"
    return Column(kind, np.concatenate([part.values for part in x]), constant=True)


def _bind(*x: Column, names: Column) -> Column:
    """`names` comes from the syntax: see `calls.arguments_of`."""
    aligned(*x)
    if all(part.constant for part in x):
        raise Misuse("it needs at least one column")
    rows = next(part.values.shape[-1] for part in x if not part.constant)
    if sum(len(part.values) if part.kind == "matrix" else 1 for part in x) > MAX_BASIS:
        raise Misuse(f"it would make more than {MAX_BASIS:,} columns")
    columns: list[Array] = []
    titles: list[str] = []
    for part, name in zip(x, words(names, "names"), strict=True):
        columns += list(part.values) if part.kind == "matrix" else [np.broadcast_to(numbers(part), rows)]
        titles += part.levels if part.kind == "matrix" else [name]
    return matrix(columns, titles if any(titles) else None)


def _repeat(x: Column, times: Column | None = None, *, each: Column | None = None) -> Column:
    if not x.constant:
        raise Misuse("it repeats constants, not columns")
    copies, runs = whole(times, "times", 1, 1, MAX_SEQUENCE), whole(each, "each", 1, 1, MAX_SEQUENCE)
    _limit(len(x.values) * copies * runs)
    return Column(x.kind, np.tile(np.repeat(x.values, runs), copies), x.levels, constant=True)


def _differences(x: Column) -> Column:
    if not x.constant or len(x.values) < 2:
        raise Misuse("it takes constants, as in diff(range(x)); compute differences between rows beforehand")
    return constant(np.diff(constants(x, "x")))


def _limit(count: int) -> None:
    if count > MAX_SEQUENCE:
        raise Misuse(f"it would have {count:,} values; the limit is {MAX_SEQUENCE:,}")


FUNCTIONS = {
    "c": Function(_combine),
    "seq": Function(sequence),
    "rep": Function(_repeat),
    "diff": Function(_differences),
    "cbind": Function(_bind),
}
