"""What a formula's pca() learnt, as tables."""

from dataclasses import dataclass

import numpy as np

from regressa.data.output import Frame, frame
from regressa.design.design import Design
from regressa.errors import OptionError, listing
from regressa.formula.components import FUNCTIONS, component_names


@dataclass(frozen=True, eq=False, repr=False)
class Components:
    """`loadings` has a row for each variable. `variance` has one for each component, kept in the model or not."""

    loadings: Frame
    variance: Frame

    def __repr__(self) -> str:
        return f"Loadings\n{self.loadings}\n\nExplained variance\n{self.variance}"


def components_of(design: Design, term: str | None, pandas: bool) -> Components:
    """`term` chooses among several, and its spaces do not matter."""
    parts = (part for expression in design.recipe.for_fitting for part in expression.walk())
    calls = {part.label: part for part in parts if part.function is FUNCTIONS["pca"]}
    if not calls:
        raise OptionError("The formula has no pca() term. Write one as in y ~ pca(a, b, c, k = 2).")
    chosen = [label for label in calls if term is None or label.replace(" ", "") == str(term).replace(" ", "")]
    if len(chosen) != 1:
        raise OptionError(f"Name one of the formula's pca() terms: {listing(map(repr, calls))}.")
    state, variables = design.learnt[chosen[0]], [each.label for each in calls[chosen[0]].arguments]
    deviations = np.array(state["deviations"])
    names, shares = component_names(len(deviations)), np.square(deviations / np.hypot.reduce(deviations))
    loadings = {"variable": variables, "center": np.array(state["centre"]), "scale": np.array(state["divisor"])}
    loadings |= zip(names, np.array(state["loadings"]), strict=False)
    variance = {"component": names, "std_dev": deviations, "share": shares, "cumulative": np.cumsum(shares)}
    return Components(frame(loadings, pandas=pandas), frame(variance, pandas=pandas))
