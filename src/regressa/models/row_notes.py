"""What a summary says of the rows that a fit left out, or read in a way that may surprise."""

from regressa.design.design import Design
from regressa.errors import listing
from regressa.models.training import Origin


def row_notes(design: Design, origin: Origin) -> list[str]:
    notes = []
    complete, counted = origin.census[:2]
    recipe = design.recipe
    kept = {name for each in recipe.variables * recipe.keeps_missing for name in each.columns()}
    missing = listing(f"{name} {count:,}" for name, count in origin.missing if name not in kept)
    if gaps := listing(f"{name} {count:,}" for name, count in origin.missing if name in kept):
        notes.append(f"Rows with missing predictors are kept, and each split learns which way they go: {gaps}.")
    if left := origin.rows - complete:
        causes = ["missing values"] * bool(missing or not recipe.frequencies)
        causes += ["a frequency of zero"] * bool(recipe.frequencies)
        detail = f" ({missing})" if missing else ""
        notes.append(f"{left:,} of {origin.rows:,} rows left out for {' or '.join(causes)}{detail}.")
    elif missing:
        notes.append(f"Missing values that the formula fills: {missing}.")
    if counted < complete:
        notes.append(f"Rows of weight zero, which do not count: {complete - counted:,}.")
    for expression, variable in zip(design.recipe.variables, design.variables, strict=True):
        if expression.column and len(variable.levels) > 2 and all(map(_is_number, variable.levels[:50])):
            notes.append(f"{variable.label} is a factor, as its type says, though its levels look like numbers.")
    return notes


def _is_number(text: str) -> bool:
    return text.strip().lstrip("+-").replace(".", "", 1).replace(",", "", 1).isdigit()
