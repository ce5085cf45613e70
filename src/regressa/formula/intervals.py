"""Functions that say in which interval a number lies."""

from itertools import pairwise

import numpy as np

from regressa.arrays import Floats
from regressa.column import Column, translation
from regressa.formula.arguments import Function, Misuse, State, constants, flag, vector, whole
from regressa.formula.bases import interval_of
from regressa.formula.factors import words
from regressa.formula.training import Training


def _learn_cut(
    training: Training,
    x: Column,
    breaks: Column,
    labels: Column | None = None,
    include_lowest: Column | None = None,
    right: Column | None = None,
    dig_lab: Column | None = None,
    ordered_result: Column | None = None,
) -> State:
    flag(ordered_result, "ordered_result", False)
    if x.kind in ("date", "timestamp"):
        raise Misuse("it cuts numbers, not dates; use as.numeric(), or factor(year()), months() or weekdays()")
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


def _find_interval(x: Column, vec: Column) -> Column:
    edges = constants(vec, "vec")
    if (edges[1:] < edges[:-1]).any():
        raise Misuse("vec must be in increasing order")
    return Column("number", np.where(x.missing(), np.nan, interval_of(vector(x), edges)), constant=x.constant)


FUNCTIONS = {"cut": Function(_cut, _learn_cut), "findInterval": Function(_find_interval)}
