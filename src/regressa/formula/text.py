"""Functions of text. Each works on the levels, not on the rows."""

from collections.abc import Callable

from regressa.column import Column, relevel, sort_levels
from regressa.formula.arguments import Function, Misuse, whole


def _respell(change: Callable[[str], str], x: Column) -> Column:
    if x.kind != "text":
        raise Misuse("it needs text; put as.character() round other values")
    names = tuple(map(change, x.levels))
    return relevel(Column("text", x.values, names, x.constant), sort_levels(names))


def _substring(x: Column, start: Column, stop: Column) -> Column:
    first, last = whole(start, "start", 1, 1, 10**9), whole(stop, "stop", 1, 1, 10**9)
    return _respell(lambda level: level[first - 1 : last], x)


FUNCTIONS = {
    "tolower": Function(lambda x: _respell(str.lower, x)),
    "toupper": Function(lambda x: _respell(str.upper, x)),
    "trimws": Function(lambda x: _respell(lambda level: level.strip(" \t\r\n"), x)),
    "substr": Function(_substring),
}
