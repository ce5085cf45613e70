"""The result of shuffling each predictor."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from regressa.data.output import Frame
from regressa.display.summary import grid_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from regressa.plots.canvas import Panel


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """`table` lists the predictors, most important first. `baseline` is the `metric` with nothing shuffled."""

    table: Frame
    metric: str
    baseline: float
    _falls: bool = False  # a worse score is lower
    _over: str = "shuffles"

    @property
    def _change(self) -> str:
        return f"{'Fall' if self._falls else 'Rise'} in {self.metric} from {self.baseline:.5g}"

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw a bar for each predictor, on new or given axes."""
        from regressa.plots.canvas import arrange

        return arrange([self._panel()], ax)

    def _panel(self) -> "Panel":
        from regressa.plots.explanations import importance_panel

        columns = (self.table[name].to_numpy() for name in ("importance", "std_dev"))
        return importance_panel(list(self.table["predictor"]), next(columns), next(columns), self._change, self._over)

    def __repr__(self) -> str:
        columns = {name: self.table[name].to_list() for name in self.table.columns}
        if not any(columns.get("left_out", ())):
            columns.pop("left_out", None)
        return f"{self._change} when a predictor is shuffled\n\n{grid_of(columns).text()}"
