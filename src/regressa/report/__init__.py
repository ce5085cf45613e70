"""Documents about fits: the HTML report, and the table of several side by side."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from regressa.data.atomic import replacing, writable
from regressa.data.source import Data, Source
from regressa.errors import OutputError
from regressa.models.fit import Fit

if TYPE_CHECKING:
    from regressa.models.quantile import QuantilesFit


def write_report(
    fit: "Fit | QuantilesFit", path: str | os.PathLike[str], data: Data, errors: Mapping[str, Any]
) -> None:
    from regressa.report.page import page  # Matplotlib and Jinja2 are slow to import

    writable(path)
    if data is not None and Source(data).includes(path):
        raise OutputError(f"'{path}' is the data to report on. Write to another file.")
    content = page(fit, data, errors).encode()
    with replacing(path) as stream:
        stream.write(content)
