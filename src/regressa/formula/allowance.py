"""How much a whole formula may make that the size of the data does not bound."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from regressa.formula.arguments import State
from regressa.formula.calls import FUNCTIONS, refusal

if TYPE_CHECKING:
    from regressa.formula.expressions import Expression, Rows

MAX_CONSTANTS = 1_000_000
MAX_LEARNT = 2**27
_LEVEL_BYTES = 160  # of a short text, with its places in a tuple and a dictionary
_SEQUENCES = (FUNCTIONS["seq"], FUNCTIONS["rep"])
_NAMING = (FUNCTIONS["cut"], FUNCTIONS["interaction"])


class Allowance:
    """Each call has limits of its own, but a formula has room for thousands of calls."""

    def __init__(self) -> None:
        self.constants = self.bytes = 0

    def charge(self, part: "Expression", no_rows: "Rows", learnt: Mapping[str, State]) -> None:
        """For this part alone, once it and its own parts have learnt."""
        if ":" in part.operators or part.function in _SEQUENCES:
            self.constants += len(part.evaluate(no_rows, learnt).values)
        elif part.function in _NAMING or "labels" in part.options:
            levels = part.evaluate(no_rows, learnt).levels
            self.bytes += _LEVEL_BYTES * len(levels) + sum(map(len, levels))
        elif part.learns and "polynomials" in learnt[part.label]:
            self.bytes += learnt[part.label]["polynomials"].nbytes
        if self.constants > MAX_CONSTANTS:
            reason = f"the formula's sequences now have more than {MAX_CONSTANTS:,} values in all; shorten them"
            raise refusal(part.label, reason)
        if self.bytes > MAX_LEARNT:
            reason = f"the formula's splines and made levels now take more than {MAX_LEARNT >> 20} MB; use fewer"
            raise refusal(part.label, reason)
