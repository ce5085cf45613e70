"""The report's page, with its pictures inside it."""

from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files
from io import BytesIO
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from regressa import __version__
from regressa.data.source import Data
from regressa.design.tiles import Tiles
from regressa.display.summary import figure, p_text, printable
from regressa.inference.changes import predictors
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.elastic_net_fit import ElasticNetFit
from regressa.models.fit import Fit
from regressa.models.glm_core import GlmCore
from regressa.models.training import for_inference
from regressa.plots import panels_of
from regressa.plots.canvas import Panel
from regressa.plots.coefficients import coefficient_panel
from regressa.plots.effects import effect_panels
from regressa.plots.outcomes import predicts_chances
from regressa.plots.penalties import penalty_kinds, penalty_panels

_MOST_EFFECTS = 12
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


def page(fit: Fit, data: Data, errors: Mapping[str, Any]) -> str:
    """`errors` are the options that choose the standard errors."""
    summary = fit.summary(**errors)
    tiles = for_inference(fit._training(data).tiles)
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(figure=figure, p_text=p_text)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    checks = fit._checks(tiles) if isinstance(fit, CoefficientFit) else []
    return template.render(summary=summary, checks=checks, sections=_sections(fit, tiles, errors), version=__version__)


def _sections(fit: Fit, tiles: Tiles, errors: Mapping[str, Any]) -> list[Section]:
    if isinstance(fit, ElasticNetFit):
        panels = [panel for kind in penalty_kinds(fit)[1:] for panel in penalty_panels(fit, kind)]
        return [Section("Penalty", "A larger penalty gives a simpler model.", list(map(_picture, panels)))]
    found, names = [], predictors(tiles)
    if isinstance(fit, GlmCore):
        found.append(
            ("Residuals", "The numbers in a plot are rows, counted from 1.", panels_of(fit, tiles, "diagnostics"))
        )
    kinds = ("calibration", "roc") if predicts_chances(fit) else ("calibration", "actual_expected")
    remark = "These are of the rows that the model was fitted to, so new rows may be predicted less well."
    found.append(("Predictions", remark, [panel for kind in kinds for panel in panels_of(fit, tiles, kind)]))
    if names:
        remark = "Any other predictors are at their median or commonest level, and the data are moved to match."
        if errors.get("cluster") is not None or errors.get("vcov") not in (None, "classical"):
            remark += " The bands use the classical errors."
        if len(names) > _MOST_EFFECTS:
            remark += f" These are the first {_MOST_EFFECTS} of {len(names):,}; plot('effect', name) draws any other."
        found.append(("Effects", remark, effect_panels(fit, tiles, names[:_MOST_EFFECTS])))
        if isinstance(fit, CoefficientFit):
            found.append(("Coefficients", "", [coefficient_panel(fit, None, errors)]))
    return [Section(title, remark, list(map(_picture, panels))) for title, remark, panels in found]


def _picture(panel: Panel) -> Picture:
    """Each panel is its own image, so that they can stack on a narrow screen. Pyplot never hears of the figure."""
    drawing, png = Figure(panel.size, layout="constrained"), BytesIO()
    panel.draw(drawing.add_subplot())
    drawing.savefig(png, format="png", dpi=_DPI, metadata={"Software": None}, pil_kwargs={"compress_level": 4})
    width, height = (round(side * _CSS_DPI) for side in panel.size)
    return Picture(b64encode(png.getvalue()).decode(), panel.description, width, height)
