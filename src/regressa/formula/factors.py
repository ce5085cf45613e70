"""Functions that make factors."""

from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.column import BOOLEAN_LEVELS, Column, code_type, relevel, sort_levels, spell, translation
from regressa.errors import suggestion
from regressa.formula.arguments import Function, Misuse, State, flag, is_na, vector, whole
from regressa.formula.bases import interval_of
from regressa.formula.training import Training

MAX_LEVELS = 200_000
MAX_IDENTIFIERS = 20_000_000  # whole numbers, which may name groups to absorb
MAX_LEVEL_TEXT = 50_000_000  # characters in the levels that one call makes up
CONTRASTS = ("treatment", "sum", "poly", "helmert", "sas")
_LOOKUP_SPAN = 2**20


def as_text(x: Column) -> Column:
    """Any column as text, with the levels that this run of rows has."""
    if x.kind == "text":
        return x
    if x.kind == "boolean" and not is_na(x):
        return Column("text", np.where(x.values == x.values, x.values, -1).astype(np.int8), BOOLEAN_LEVELS, x.constant)
    distinct, codes = np.unique(vector(x), return_inverse=True)
    labels = spell(x.kind, distinct[distinct == distinct])
    levels = tuple(dict.fromkeys(labels))
    return Column("text", translation(labels, levels)[codes], levels, x.constant)


def words(x: Column, name: str) -> list[str]:
    text = as_text(x)
    if not x.constant or text.missing().any():
        raise Misuse(f'{name} must be constants, such as "a" or c("a", "b")')
    return [text.levels[code] for code in text.values]


def _learn_levels(training: Training, x: Column, used: bool = False) -> State:
    """Text brings its levels, so the rows are read only to find which of them are `used`."""
    state: State = {"closed": False, "values": None, "labels": None}
    if x.kind in ("text", "boolean"):
        found = list(as_text(x).levels)
        if used:
            found = [found[int(code)] for code in training.distinct()]
    else:
        values = training.distinct()
        fractions = (values != np.floor(values)).any()
        if len(values) > (limit := MAX_LEVELS if fractions else MAX_IDENTIFIERS):
            raise Misuse(f"it has {len(values):,} different values, and the limit is {limit:,}; try cut()")
        found = spell(x.kind, values)
        state |= {"values": values, "codes": np.arange(len(found), dtype=code_type(len(found)))}
        if fractions:  # those that differ past the fifteenth digit share a level
            found, spelt = list(dict.fromkeys(found)), found
            state["codes"] = translation(spelt, found)[:-1]
    state["found"] = state["levels"] = tuple(found)
    return state


def _learn_factor(
    training: Training,
    x: Column,
    levels: Column | None = None,
    labels: Column | None = None,
    *,
    ordered: Column | None = None,
) -> State:
    flag(ordered, "ordered", False)  # an ordered factor has treatment contrasts like any other
    state = _learn_levels(training, x, used=labels is not None and levels is None)
    if levels is not None:
        state |= {"closed": True, "levels": tuple(words(levels, "levels"))}
        if len(set(state["levels"])) < len(state["levels"]):
            raise Misuse("a level is listed twice")
    if labels is not None:
        names, count = words(labels, "labels"), len(state["levels"])
        if len(names) == 1 < count:
            _limit_text(count * len(names[0]))
            names = [f"{names[0]}{place}" for place in range(1, count + 1)]
        if len(names) != count:
            raise Misuse(f"there are {count} levels but {len(names)} labels")
        state["labels"] = tuple(names)
    return state


def _factor(state: State, x: Column) -> Column:
    """Values that training did not have come out as further levels, for the design to name or to pass over."""
    codes = (
        None if state["values"] is None or x.kind == "text" else _known_codes(x.values, state["values"], state["codes"])
    )
    text = as_text(x) if codes is None else Column("text", codes, state["found"], x.constant)
    levels = state["levels"]
    if text.levels != levels:
        known = set(levels)
        extra = () if state["closed"] else tuple(level for level in text.levels if level not in known)
        text = relevel(text, levels + extra)
    if state["labels"] is None:
        return text
    unseen = (f"{level} (unlabelled)" for level in text.levels[len(levels) :])
    names = (*state["labels"], *unseen)
    return relevel(Column("text", text.values, names, x.constant), tuple(dict.fromkeys(names)))


def _codes(state: State, x: Column) -> Column:
    if x.kind != "text":  # cut(labels = FALSE) has numbered them
        return x
    table = translation(x.levels, state["levels"]) + 1.0
    return Column("number", np.where(table > 0, table, np.nan).take(x.values), constant=x.constant)


def _add_missing(state: State, x: Column) -> Column:
    text = _factor(state, x)
    if "NA" in text.levels:
        raise Misuse("there is a level named NA already")
    count = len(text.levels)
    codes = np.arange(count + 1, dtype=code_type(count + 1)).take(text.values)  # -1 takes the last
    return Column("text", codes, (*text.levels, "NA"), x.constant)


def _known_codes(x: Floats, values: Floats, codes: Integers) -> Integers | None:
    """The code of each value, or None if some value is new."""
    if not len(values):
        return None
    span = values[-1] - values[0]
    if span < min(_LOOKUP_SPAN, 16 * len(x)) and (values == np.floor(values)).all():
        table = codes
        if span >= len(values):  # some whole numbers in between are not levels
            table = np.full(int(span) + 1, -1, codes.dtype)
            table[(values - values[0]).astype(np.intp)] = codes
        shifted = x - values[0]
        places = shifted.astype(np.intp)
        found = table.take(places, mode="clip")
        if (places == shifted).all() and places.view(np.uintp).max(initial=0) <= span and found.min(initial=0) >= 0:
            return found
    places = interval_of(x, values[1:])
    found = codes.take(places)
    if (other := values.take(places) != x).any():
        if not np.isnan(x[other]).all():
            return None
        found[other] = -1
    return found


def _learn_characters(training: Training, x: Column) -> State:
    state = _learn_levels(training, x)
    return state | {"levels": sort_levels(state["levels"])}


def _learn_relevel(training: Training, x: Column, ref: Column) -> State:
    state = _learn_levels(training, x)
    levels = state["levels"]
    if ref.kind == "number" and x.kind == "text":  # as in R, a number is a level's place
        first = levels[whole(ref, "a ref that is not in quotes", 1, 1, len(levels)) - 1]
    else:
        first = ", ".join(words(ref, "ref"))
    if first not in levels:
        raise Misuse(f"'{first}' is not one of the levels. {suggestion(first, levels, 'levels')}".rstrip("."))
    return state | {"levels": (first, *(level for level in levels if level != first))}


def _learn_contrast(training: Training, x: Column, contr: Column | None = None, *, base: Column | None = None) -> State:
    """`contr` ends in () where the formula gave R's function, which numbers the columns instead of naming them."""
    state = _learn_levels(training, x)
    levels = state["levels"]
    given = "treatment" if contr is None else ", ".join(words(contr, "contr"))
    name = given.removeprefix("contr.").removesuffix("()").lower()
    if name not in CONTRASTS:
        raise Misuse(f"'{name}' is not a contrast. {suggestion(name, CONTRASTS, 'contrasts')}".rstrip("."))
    if base is not None and name != "treatment":
        raise Misuse("only treatment contrasts have a base")
    if name not in ("treatment", "sas"):
        return state | {"contrast": name}
    place = len(levels) if name == "sas" else whole(base, "base", 1, 1, max(len(levels), 1))
    contrast = "numbered" if base is not None or given.endswith("()") else "treatment"
    return state | {"contrast": contrast, "base": levels[place - 1] if levels else None}


def _learn_interaction(
    training: Training,
    *x: Column,
    sep: Column | None = None,
    drop: Column | None = None,
    lex_order: Column | None = None,
) -> State:
    if any(part.constant for part in x):
        raise Misuse("it combines columns, not constants")
    flag(drop, "drop", False)  # the design drops unused levels anyway
    return {
        "parts": [_learn_levels(Training(training.reduce, place), part) for place, part in enumerate(x)],
        "separator": "." if sep is None else "".join(words(sep, "sep")),
        "lexical": flag(lex_order, "lex.order", False),
    }


def _interaction(state: State, *x: Column) -> Column:
    parts = [_factor(learnt, part) for learnt, part in zip(state["parts"], x, strict=True)]
    names = _combinations(tuple(part.levels for part in parts), state["separator"], state["lexical"])
    codes = np.zeros(len(parts[0].values), code_type(len(names)))
    missing = np.zeros(len(codes), bool)
    for part in parts if state["lexical"] else reversed(parts):
        codes *= min(len(part.levels), len(names))
        codes += part.values
        missing |= part.missing()
    codes[missing] = -1
    return Column("text", codes, names)


@lru_cache(maxsize=4)
def _combinations(levels: tuple[tuple[str, ...], ...], separator: str, lexical: bool) -> tuple[str, ...]:
    if (count := prod(map(len, levels))) > MAX_LEVELS:
        raise Misuse(f"it has more than {MAX_LEVELS:,} combinations of levels")
    _limit_text(count * sum(len(separator) + max(map(len, each), default=0) for each in levels))
    order = 1 if lexical else -1
    names = tuple(separator.join(each[::order]) for each in product(*levels[::order]))
    if len(set(names)) < count:
        raise Misuse("two combinations would have the same name; choose another sep")
    return names


def _limit_text(characters: int) -> None:
    if characters > MAX_LEVEL_TEXT:
        raise Misuse(f"its levels would have more than {MAX_LEVEL_TEXT:,} characters in all; use shorter names")


_FACTOR = Function(_factor, _learn_factor)

FUNCTIONS = {
    "factor": _FACTOR,
    "as.factor": _FACTOR,
    "ordered": _FACTOR,
    "as.character": Function(_factor, _learn_characters),
    "relevel": Function(_factor, _learn_relevel),
    "C": Function(_factor, _learn_contrast),
    "interaction": Function(_interaction, _learn_interaction),
    "addNA": Function(_add_missing, lambda training, x: _learn_levels(training, x)),
    "droplevels": _FACTOR,
}
# as.numeric() of a factor. Only factor() itself renumbers the levels to leave out those that no row has.
CODES = Function(_codes, lambda training, x: _learn_levels(training, x))
CODES_OF_USED = Function(_codes, lambda training, x: _learn_levels(training, x, used=True))
