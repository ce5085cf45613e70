"""A design that takes in the levels which further rows bring. All else that it learnt stays."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from regressa.column import sort_levels
from regressa.data.table import Batch, Table
from regressa.design.design import Design
from regressa.design.layout import Variable
from regressa.design.learning import Census, count_rows, require_memory, scaling
from regressa.design.tiles import Tiles
from regressa.formula.expressions import Expression
from regressa.formula.factors import as_text
from regressa.sweep import each_run


def grown(design: Design, table: Table) -> tuple[Tiles, Census]:
    """The tiles of the further rows that count, and their census."""
    pairs = list(zip(design.recipe.variables, design.variables, strict=True))
    offered = tuple(_with(old, _levels_in(each, design, table)) if old.factor else old for each, old in pairs)
    complete = Tiles(replace(design, variables=offered), table, "complete")
    census, counts = complete.sum(count_rows)
    seen = dict(zip(complete.factors, counts, strict=True))
    variables = tuple(
        _with(old, [level for level, count in zip(new.levels, seen[new.label], strict=True) if count])
        if old.factor
        else old
        for old, new in zip(design.variables, offered, strict=True)
    )
    if variables != design.variables:
        products, design = design.layout.products, replace(design, variables=variables)
        require_memory(design)
        if design.layout.products != products:
            centre, scale = scaling(Tiles(design, table))
            design = replace(design, centre=centre, scale=scale)
    return Tiles(design, table).plan().remember(), census


def _levels_in(expression: Expression, design: Design, table: Table) -> list[str]:
    def work(batch: Batch) -> list[str]:
        text = as_text(expression.evaluate(batch, design.learnt))
        return [text.levels[code] for code in np.unique(text.values).tolist() if code >= 0]

    return list(dict.fromkeys(level for levels in each_run(table, work, 2**16) for level in levels))


def _with(variable: Variable, more: list[str]) -> Variable:
    """In the order that a fit to all the rows would have; where the order was declared, new levels come last."""
    levels = tuple(dict.fromkeys([*variable.levels, *more]))
    if len(levels) == len(variable.levels):
        return variable
    first = int(variable.label.startswith("relevel("))  # its reference stays first
    old, new = variable.levels[first:], levels[first:]
    with suppress(ValueError):
        if variable.label.endswith(")") and list(old) == sorted(old, key=float):
            return variable._replace(levels=(*levels[:first], *sorted(new, key=float)))
    return variable._replace(levels=levels[:first] + sort_levels(new) if old == sort_levels(old) else levels)
