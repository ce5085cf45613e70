"""The report's page, with its pictures inside it."""

from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files
from io import BytesIO
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from regressa import __version__
from regressa.data.source import Data
from regressa.display.summary import figure, p_text, printable
from regressa.inference.changes import predictors
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.fit import Fit
from regressa.models.quantile import QuantilesFit
from regressa.models.time_fit import TimeFit
from regressa.plots.canvas import Panel
from regressa.plots.catalogue import kinds_of
from regressa.plots.effects import effect_panels
from regressa.plots.kinds import Kind, Request
from regressa.plots.robust import process_panels

_MOST_EFFECTS = 12
_LAST = ("Residuals", "Predictions", "Effects", "Coefficients", "Solver")  # a model's own sections come before these
_REMARKS = {
    "Out of bag": "Each row is predicted by the trees that did not see it.",
    "Penalty": "A larger penalty gives a simpler model.",
    "Residuals": "The numbers in a plot are rows, counted from 1.",
    "Predictions": "These are of the rows that the model was fitted to, so new rows may be predicted less well.",
}
_DPI = 160
_CSS_DPI = 96


class Picture(NamedTuple):
    png: str
    description: str
    width: int
    height: int


class Section(NamedTuple):
    title: str
    remark: str
    pictures: list[Picture]


def page(fit: Fit | QuantilesFit, data: Data, errors: Mapping[str, Any]) -> str:
    """`errors` are the options that choose the standard errors."""
    summary = fit.summary(**errors)
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(figure=figure, p_text=p_text)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    if isinstance(fit, QuantilesFit):
        section = Section("Coefficients", "", list(map(_picture, process_panels(fit._fits, None, errors))))
        return template.render(summary=summary, checks=[], sections=[section], version=__version__)
    asked = Request(fit, data, None, errors)
    checks = fit._checks(asked.tiles) if isinstance(fit, CoefficientFit) and fit._has_checks else []
    return template.render(summary=summary, checks=checks, sections=_sections(asked), version=__version__)


def _sections(asked: Request) -> list[Section]:
    found: dict[str, list[Panel]] = {}
    for kind in kinds_of(asked.fit).values():
        if isinstance(kind, Kind) and kind.section:
            found.setdefault(kind.section, []).extend(kind.panels(asked))
    every, errors = predictors(asked.tiles) if asked.fit._design.response else [], asked.errors
    remark = "Any other predictors are at their median or commonest level, and the data are moved to match."
    if names := asked.fit._leading(every)[:_MOST_EFFECTS]:
        found["Effects"] = effect_panels(asked.predicting, asked.tiles, names)
    if isinstance(asked.fit, TimeFit):
        remark = f"These are forecasts of the step after the last. {remark}"
    if errors.get("cluster") is not None or errors.get("vcov") not in (None, "classical"):
        remark += " The bands use the classical errors."
    if len(names) < len(every):
        remark += f" These are {len(names)} of the {len(every):,}; plot('effect', name) draws any other."
    remarks = _REMARKS | {"Effects": remark}
    titles = sorted(found, key=lambda title: _LAST.index(title) if title in _LAST else -1)
    return [Section(title, remarks.get(title, ""), list(map(_picture, found[title]))) for title in titles]


def _picture(panel: Panel) -> Picture:
    """Each panel is its own image, so that they can stack on a narrow screen. Pyplot never hears of the figure."""
    drawing, png = Figure(panel.size, layout="constrained"), BytesIO()
    panel.draw(drawing.add_subplot())
    # With an engine still attached, savefig would first go through a whole drawing only to lay it out.
    drawing.set_dpi(_DPI)
    ConstrainedLayoutEngine().execute(drawing)
    drawing.set_layout_engine(None)
    drawing.savefig(png, format="png", dpi=_DPI, metadata={"Software": None}, pil_kwargs={"compress_level": 4})
    width, height = (round(side * _CSS_DPI) for side in panel.size)
    return Picture(b64encode(png.getvalue()).decode(), panel.description, width, height)
