"""Whether the parts of a design that came from a file agree. The compiled kernels check no bounds."""

from contextlib import suppress

import numpy as np

from regressa.column import Column
from regressa.design.design import Design
from regressa.design.layout import Variable
from regressa.errors import RegressaError
from regressa.formula.allowance import Allowance
from regressa.formula.arguments import State

_VALUES = np.array([-1e9, -1.0, 0.0, 0.5, 1.0, 1e9, np.nan])
_AXES = {"polynomials": 3, "loadings": 2}  # any other array that is learnt has one
_MOST_LEVELS = 10_000  # beyond which a trial with new values would take as long as the loading


def verify_design(design: Design) -> None:
    recipe, rows, allowance = design.recipe, _TrialRows(design), Allowance()
    expressions, variables = (recipe.response, *recipe.variables), (design.response, *design.variables)
    if [each and each.label for each in variables] != [each and each.label for each in expressions]:
        raise ValueError("the variables are not those of the formula")
    if not {name for each in recipe.for_fitting for name in each.columns()} <= design.kinds.keys():
        raise ValueError("a column of the formula has no kind")
    for state in design.learnt.values():
        _verify_state(state)
    for whole in (*recipe.for_fitting, *(recipe.curve.inputs if recipe.curve else ())):
        for part in whole.walk() if whole.column is None else ():
            allowance.charge(part, rows, design.learnt)
    for expression, variable in zip(expressions, variables, strict=True):
        if expression and variable and len(variable.levels) <= _MOST_LEVELS:
            with suppress(RegressaError):
                _verify_variable(expression.evaluate(rows, design.learnt), variable)
    for values in (design.centre, design.scale):
        if values.shape != (len(design.layout.products),):
            raise ValueError("the scaling does not fit the terms")


def _verify_state(state: State) -> None:
    for part in state.get("parts", ()):
        _verify_state(part)
    if any(isinstance(each, np.ndarray) and each.ndim != _AXES.get(name, 1) for name, each in state.items()):
        raise ValueError("a learnt array has the wrong shape")
    found, levels, labels = (state.get(name) or () for name in ("found", "levels", "labels"))
    whole = all(isinstance(each, tuple) and set(map(type, each)) <= {str} for each in (found, levels, labels))
    if "levels" in state and state.get("labels") is not None:
        whole &= len(labels) == len(levels)
    if state.get("values") is not None:
        codes = state["codes"]
        whole &= codes.dtype.kind == "i" and codes.shape == state["values"].shape
        whole &= bool(((codes >= 0) & (codes < len(found))).all())
    if not whole:
        raise ValueError("learnt levels do not match their values")


def _verify_variable(column: Column, variable: Variable) -> None:
    if variable.factor:
        whole = column.kind in ("text", "boolean") and len(set(variable.levels)) == len(variable.levels)
    else:
        whole = column.kind != "text" and len(column.levels) == len(variable.levels)
    shape = (len(variable.levels),) * (column.kind == "matrix") + _VALUES.shape
    if not whole or column.values.shape != shape:
        raise ValueError(f"what {variable.label} learnt does not fit its columns")


class _TrialRows:
    """They reach both ends of whatever was learnt. Their text is missing, which suits any function."""

    start = 0

    def __init__(self, design: Design) -> None:
        self.kinds = design.kinds

    def __getitem__(self, name: str) -> Column:
        kind = self.kinds[name]
        if kind == "text":
            return Column(kind, np.full(len(_VALUES), -1))
        return Column(kind, np.sign(abs(_VALUES)) if kind == "boolean" else _VALUES)
