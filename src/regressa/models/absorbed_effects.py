"""What a fit reports of its absorbed factors."""

from typing import Any

import numpy as np

from regressa.design.absorbed import AbsorbingLayout
from regressa.design.design import Design
from regressa.errors import OptionError
from regressa.solvers.glm import Estimates

_POORLY_CONNECTED = 0.01


def effects_of(design: Design, estimates: Estimates) -> dict[str, Any]:
    layout, absorption = design.layout, estimates.absorption
    if not isinstance(layout, AbsorbingLayout) or absorption is None:
        raise OptionError("This fit has no absorbed factors. They come after a bar, as in y ~ x | firm + year.")
    natural, effects = design.to_natural(estimates.working), np.zeros(len(absorption.certain))
    effects[layout.position[1 : layout.hidden] - layout.first_cell] = natural[1 : layout.hidden]
    effects[layout.spans[0]] += natural[0]
    effects = np.where(absorption.certain == 0, effects, absorption.certain * np.inf)
    names = [(name, level) for place, name in design.recipe.absorbed for level in design.variables[place].levels]
    factors, levels = map(list, zip(*names, strict=True))
    return {"factor": factors, "level": levels, "estimate": np.concatenate([effects[span] for span in layout.spans])}


def described(design: Design) -> list[tuple[str, str]]:
    counts = (f"{name} ({len(design.variables[place].levels):,} levels)" for place, name in design.recipe.absorbed)
    return [("Absorbed", ", ".join(counts))] if design.recipe.absorbed else []


def notes_on(design: Design, estimates: Estimates) -> list[str]:
    if (absorption := estimates.absorption) is None:
        return []
    notes = []
    if groups := np.count_nonzero(abs(absorption.certain) > 0):
        notes.append(
            f"In {groups:,} of the absorbed groups the response is always at one end of its range. Their effects are "
            "infinite, and their rows say nothing of the coefficients."
        )
    unestimated = np.count_nonzero(~estimates.estimated[: design.layout.hidden]) - np.isnan(absorption.certain).sum()
    if (redundant := absorption.redundant + unestimated) > 0:
        notes.append(
            f"The absorbed factors are nested or disconnected: {redundant:,} of their effects follow from the others, "
            "and take no degrees of freedom. Effects compare only within a connected set of levels."
        )
    if absorption.connectivity < _POORLY_CONNECTED:
        notes.append(
            "The absorbed factors are poorly connected: few rows link their levels. The coefficients stand, but the "
            "effects themselves are imprecise."
        )
    return notes
