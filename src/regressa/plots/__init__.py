"""Pictures of fits. A kind of plot gathers bounded summaries from the rows as panels, which are then drawn."""

from typing import Any

from matplotlib.figure import Figure

from regressa.data.source import Data
from regressa.errors import OptionError, listing
from regressa.models.fit import Fit
from regressa.plots.canvas import arrange
from regressa.plots.catalogue import kinds_of
from regressa.plots.kinds import Kind, Request


def plot(fit: Fit, kind: str | None, term: str | None, ax: Any, data: Data) -> Figure:
    kind, kinds = "diagnostics" if kind is None else kind, kinds_of(fit)
    offered = {name: each for name, each in kinds.items() if isinstance(each, Kind)}
    if not isinstance(kind, str) or kind not in offered:
        reason = f" {kinds[kind]}" if isinstance(kind, str) and kind in kinds else ""
        hint = f" For a predictor, use plot('effect', {kind!r})." if kind in list(fit._design.kinds) else ""
        raise OptionError(f"This fit has no plot {kind!r}.{reason} Its kinds are: {listing(offered, 20)}.{hint}")
    if term is not None and not offered[kind].takes_term:
        others = listing(name for name, each in offered.items() if each.takes_term)
        raise OptionError(f"The {kind} plot takes no term. Those that do are: {others}.")
    if not isinstance(term, str | None):
        raise OptionError(f"term must be one name, not {term!r}.")
    return arrange(offered[kind].panels(Request(fit, data, term)), ax)
