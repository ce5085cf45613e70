"""Functions that make factors."""

from itertools import pairwise, product
from math import prod

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.column import BOOLEAN_LEVELS, Column, code_type, relevel, sort_levels, spell, translation
from regressa.errors import suggestion
from regressa.formula.arguments import Function, Misuse, State, constants, flag, vector, whole
from regressa.formula.bases import interval_of
from regressa.formula.training import Training

MAX_COMBINATIONS = 1_000_000
CONTRASTS = ("treatment", "sum", "poly", "helmert")
_LOOKUP_SPAN = 2**20


def as_text(x: Column) -> Column:
    """Any column as text, with the levels that this run of rows has."""
    if x.kind == "text":
        return x
    if x.kind == "boolean":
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


def _learn_factor(
    training: Training,
    x: Column,
    levels: Column | None = None,
    labels: Column | None = None,
    ordered: Column | None = None,
) -> State:
    flag(ordered, "ordered", False)  # an ordered factor has treatment contrasts like any other
    state: State = {"closed": levels is not None, "values": None, "labels": None}
    if x.kind in ("text", "boolean"):
        found = list(as_text(x).levels)
    else:
        values = training.distinct()
        found = spell(x.kind, values)
        state |= {"values": values, "codes": translation(found, tuple(dict.fromkeys(found)))[:-1]}
    state["found"] = state["levels"] = tuple(dict.fromkeys(found))
    if levels is not None:
        state["levels"] = tuple(words(levels, "levels"))
        if len(set(state["levels"])) < len(state["levels"]):
            raise Misuse("a level is listed twice")
    if labels is not None:
        state["labels"] = tuple(words(labels, "labels"))
        if len(state["labels"]) != len(state["levels"]):
            raise Misuse(f"there are {len(state['levels'])} levels but {len(state['labels'])} labels")
    return state


def _factor(state: State, x: Column) -> Column:
    """Values that training did not have come out as further levels, for the design to name or to pass over."""
    codes = None if state["values"] is None else _known_codes(x.values, state["values"], state["codes"])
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


def _known_codes(x: Floats, values: Floats, codes: Integers) -> Integers | None:
    """The code of each value, or None if some value is new."""
    if not len(values):
        return None
    span = values[-1] - values[0]
    if span < min(_LOOKUP_SPAN, 16 * len(x)) and (values == np.floor(values)).all():
        table = np.zeros(int(span) + 1, np.intp)
        table[(values - values[0]).astype(np.intp)] = np.arange(len(values))
        places = table.take((x - values[0]).astype(np.intp), mode="clip")
    else:
        places = interval_of(x, values[1:])
    found = codes.take(places)
    if (other := values.take(places) != x).any():
        if not np.isnan(x[other]).all():
            return None
        found[other] = -1
    return found


def _learn_characters(training: Training, x: Column) -> State:
    state = _learn_factor(training, x)
    return state | {"levels": sort_levels(state["levels"])}


def _learn_relevel(training: Training, x: Column, ref: Column) -> State:
    state = _learn_factor(training, x)
    levels = state["levels"]
    if ref.kind == "number" and x.kind == "text":  # as in R, a number is a level's place
        first = levels[whole(ref, "a ref that is not in quotes", 1, 1, len(levels)) - 1]
    else:
        first = ", ".join(words(ref, "ref"))
    if first not in levels:
        raise Misuse(f"'{first}' is not one of the levels. {suggestion(first, levels, 'levels')}".rstrip("."))
    return state | {"levels": (first, *(level for level in levels if level != first))}


def _learn_contrast(training: Training, x: Column, contr: Column | None = None, *, base: Column | None = None) -> State:
    state = _learn_factor(training, x)
    name = "treatment" if contr is None else ", ".join(words(contr, "contr")).removeprefix("contr.").lower()
    if name not in CONTRASTS:
        raise Misuse(f"'{name}' is not a contrast. {suggestion(name, CONTRASTS, 'contrasts')}".rstrip("."))
    if base is not None and name != "treatment":
        raise Misuse("only treatment contrasts have a base")
    place = None if base is None else whole(base, "base", 1, 1, len(state["levels"]))
    return state | {"contrast": name, "base": place and state["levels"][place - 1]}


def _learn_cut(
    training: Training,
    x: Column,
    breaks: Column,
    labels: Column | None = None,
    include_lowest: Column | None = None,
    right: Column | None = None,
    dig_lab: Column | None = None,
) -> State:
    edges = np.sort(constants(breaks, "breaks"))
    if len(edges) == 1:
        low, high = training.range
        margin = (high - low or abs(low) or 1.0) / 1000
        edges = np.linspace(low, high, whole(breaks, "breaks", 0, 2, 10_000) + 1)
        if low == high:
            edges = np.linspace(low - margin, high + margin, len(edges))
        edges[[0, -1]] = low - margin, high + margin
    if (edges[1:] == edges[:-1]).any():
        raise Misuse("the breaks are not all different")
    closed, lowest = flag(right, "right", True), flag(include_lowest, "include.lowest", False)
    names: list[str] | None = _interval_names(edges, closed, lowest, whole(dig_lab, "dig.lab", 3, 1, 17))
    if labels is not None:
        names = None if labels.kind == "boolean" and labels.values.tolist() == [0] else words(labels, "labels")
    if names is not None and len(names) != len(edges) - 1:
        raise Misuse(f"there are {len(edges) - 1} intervals but {len(names)} labels")
    return {"edges": edges, "right": closed, "lowest": lowest, "labels": names and tuple(names)}


def _interval_names(edges: Floats, right: bool, lowest: bool, digits: int) -> list[str]:
    for shown in range(digits, max(digits, 12) + 1):
        texts = [f"{edge + 0.0:.{shown}g}".replace("inf", "Inf") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    else:
        return [f"Range_{number}" for number in range(1, len(edges))]
    if texts[0] == "-Inf" and texts[-1] == "Inf":
        texts[-1] = " Inf"  # R pads the two infinities to one width
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(texts)]
    if lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def _cut(state: State, x: Column) -> Column:
    values, edges, right = vector(x), state["edges"], state["right"]
    places = interval_of(values, edges, right)
    if state["lowest"]:
        places[values == edges[0 if right else -1]] = 1 if right else len(edges) - 1
    if state["labels"] is None:
        return Column("number", np.array([np.nan, *range(1, len(edges)), np.nan]).take(places), constant=x.constant)
    levels = tuple(dict.fromkeys(state["labels"]))
    return Column("text", np.insert(translation(state["labels"], levels), 0, -1).take(places), levels, x.constant)


def _learn_interaction(training: Training, *x: Column, sep: Column | None = None, drop: Column | None = None) -> State:
    if any(part.constant for part in x):
        raise Misuse("it combines columns, not constants")
    parts = [_learn_factor(Training(training.reduce, place), part) for place, part in enumerate(x)]
    return {"parts": parts, "separator": "." if sep is None else "".join(words(sep, "sep"))}


def _interaction(state: State, *x: Column) -> Column:
    parts = [_factor(learnt, part) for learnt, part in zip(state["parts"], x, strict=True)]
    count = prod(len(part.levels) for part in parts)
    if count > MAX_COMBINATIONS:
        raise Misuse(f"it has {count:,} combinations of levels; the limit is {MAX_COMBINATIONS:,}")
    codes, missing = np.zeros(len(parts[0].values), np.int32), False
    for part in reversed(parts):
        codes = codes * len(part.levels) + part.values
        missing = missing | part.missing()  # type: ignore[assignment]
    names = tuple(state["separator"].join(each[::-1]) for each in product(*(part.levels for part in reversed(parts))))
    if len(set(names)) < count:
        raise Misuse("two combinations would have the same name; choose another sep")
    return Column("text", np.where(missing, -1, codes).astype(code_type(count)), names)


_FACTOR = Function(_factor, _learn_factor)

FUNCTIONS = {
    "factor": _FACTOR,
    "as.factor": _FACTOR,
    "ordered": _FACTOR,
    "as.character": Function(_factor, _learn_characters),
    "relevel": Function(_factor, _learn_relevel),
    "C": Function(_factor, _learn_contrast),
    "interaction": Function(_interaction, _learn_interaction),
    "cut": Function(_cut, _learn_cut),
}
TAKE_LABELS = FUNCTIONS.keys() - {"cut"}
