"""Predicting for an input of any size, to a file or a chunk at a time."""

import os
from collections.abc import Callable, Iterator, Mapping
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from regressa.data.files import File, write_chunks
from regressa.data.forked import outside_fork
from regressa.data.frames import from_values, is_scalar
from regressa.data.output import Frame, frame, unique_names
from regressa.data.source import Data, Source
from regressa.data.spill import load_limit
from regressa.data.table import Batch, Window
from regressa.design.learning import learn_more
from regressa.design.recipe import OFFSET, WEIGHTS, extra_expression
from regressa.errors import DataError, OptionError, OutputError, listing
from regressa.formula.mentions import mentioned
from regressa.models.archive import is_model
from regressa.threads import computing

if TYPE_CHECKING:
    from regressa.data.passage import Passage

_PER_ROW = {"offset": OFFSET, "weights": WEIGHTS}


def protect(source: Source | None, path: str | os.PathLike[str]) -> None:
    if source and source.includes(path):
        raise OutputError(f"'{path}' is the data that the model was fitted to. Write to another file.")


def protect_models(path: str | os.PathLike[str]) -> None:
    if is_model(path):
        raise OutputError(f"'{path}' is a saved model. Write to another file.")


def require_options(fit: Any, options: Mapping[str, Any]) -> None:
    own = [name for name in signature(fit.predict).parameters if name != "data"]
    if foreign := [name for name in options if name not in own]:
        raise OptionError(f"This kind of model predicts without {listing(foreign)}. Its options are: {listing(own)}.")


@computing
def predict_to(fit: Any, data: Data, path: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
    """Write the rows of `data` with their predictions to a file, whole or not at all. `options` are `predict`'s."""
    require_options(fit, options)
    protect(fit._source, path)
    protect_models(path)
    if Source(data).includes(path):
        raise OutputError(f"'{path}' is the data to predict for. Write to another file.")
    outside_fork(_write_predictions, fit, data, path, options)


@computing
def _write_predictions(fit: Any, data: Data, path: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
    write_chunks(predicted_chunks(fit, data, options, typed=Path(path).suffix.lower() in (".parquet", ".xlsx")), path)


def predicted_chunks(fit: Any, data: Data, options: Mapping[str, Any], *, typed: bool = False) -> Iterator[Frame]:
    """Polars frames of the data's own columns, then the predictions. A column whose name is taken gets a suffix."""
    from regressa.data.passage import Passage
    from regressa.data.runs import Shelf

    source = Source(data)
    with Shelf(f"'{source.data.path}'" if isinstance(source.data, File) else "the data", load_limit()) as shelf:
        passage = Passage(source, shelf, typed=typed)
        per_row = {
            option: _by_window(fit, passage, source.names(mentioned(None, value)), option, value)
            for option, value in options.items()
            if option in _PER_ROW and value is not None
        }
        for window, own in passage.windows():
            whole = window.stop - window.start == passage.rows
            parts = {} if whole else {option: part(window) for option, part in per_row.items()}
            table = _as_table(fit, fit.predict(window, **{**options, **parts}))
            own.columns = unique_names([*table.columns, *own.columns])[table.width :]
            yield own.hstack(table)


def _by_window(fit: Any, passage: "Passage", names: list[str], option: str, value: Any) -> Callable[[Window], Any]:
    """A window's share of an option that has a value for each row."""
    if isinstance(value, str):  # one such as x / mean(x) learns from all the rows
        expression = extra_expression(value, names)
        table = passage.read(dict.fromkeys(expression.columns()))
        learnt = learn_more(
            fit._design.learnt if hasattr(fit, "_design") else {}, table, {_PER_ROW[option]: expression}
        )

        @computing
        def evaluate(window: Window) -> Any:
            values = expression.evaluate(Batch(table, window.start, window.stop), learnt).values
            return np.broadcast_to(values, window.stop - window.start)

        return evaluate
    if is_scalar(value):
        return lambda _: value
    column = from_values(option, value)
    if len(column) != passage.rows:
        raise DataError(f"{option} has {len(column):,} values, but the data has {passage.rows:,} rows.")
    return lambda window: column.values(window.start, window.stop) if column.kind != "text" else value


def _as_table(fit: Any, result: Any) -> Frame:
    if not isinstance(result, np.ndarray):
        return result
    if result.ndim == 2:
        columns = {f"estimate_{level}": each for level, each in zip(fit.levels, result.T, strict=True)}
        return frame(columns, pandas=False)
    if result.dtype == object:  # text, even in a chunk where every class is missing
        return frame({"estimate": result.tolist()}, pandas=False).cast({"estimate": str})
    return frame({"estimate": result}, pandas=False)
