"""Joining the chunks of a column into one that is stored in a spill."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from regressa.column import Kind, code_type, sort_levels, translation
from regressa.data.arrow import has_declared_order
from regressa.data.frames import from_values, is_a
from regressa.data.kinds import has_huge_integers
from regressa.data.spill import Spill, Spilled, narrowed
from regressa.data.stored import Converted, Piece, Stored
from regressa.errors import DataError


class Gathered:
    """The result is the column that `from_values` would make of all the chunks together."""

    def __init__(self, name: str, spill: Spill) -> None:
        self._name, self._spill = name, spill
        self._kind: Kind | None = None
        self._pieces: list[Spilled] = []
        self._codes: dict[str, int] = {}  # in order of appearance, since a level may first appear in the last chunk
        self._declared = False
        self._huge: dict[int, Spilled] = {}  # the cells of the pieces whose integers floats would round

    def add_numbers(self, piece: Spilled) -> None:
        self._kind = "number"
        self._pieces.append(piece)

    def add(self, values: Any) -> None:
        """A Polars series or an Arrow array."""
        chunk = from_values(self._name, values)
        if self._kind not in (None, chunk.kind):
            raise DataError(f"Column '{self._name}' holds {self._kind} and {chunk.kind} values. Make it one kind.")
        self._kind, raw = chunk.kind, chunk.raw(0, len(chunk))
        if chunk.kind == "text":
            polars = is_a(values, "polars", "Series")
            self._declared = is_a(values.dtype, "polars", "Enum") if polars else has_declared_order(values.type)
            table = [self._codes.setdefault(level, len(self._codes)) for level in chunk.levels]
            raw = np.array([*table, -1], code_type(len(self._codes))).take(raw)
        elif chunk.exact is not None and has_huge_integers(chunk):
            cells = np.frombuffer(pickle.dumps(list(chunk.exact())), np.uint8)
            self._huge[len(self._pieces)] = self._spill.write(cells)
        self._pieces.append(self._spill.write(*narrowed([raw])))

    def stored(self) -> Stored:
        if self._kind != "text":
            exact = self._cells if self._huge else None
            return Stored(self._kind or "number", self._pieces, exact=exact, spilled=True)
        levels = tuple(self._codes) if self._declared else sort_levels(self._codes)
        table = translation(list(self._codes), levels)
        pieces: list[Piece] = [Converted(piece, table.take) for piece in self._pieces]
        return Stored("text", pieces, levels, spilled=True)

    def _cells(self) -> Iterator[Any]:
        for index, piece in enumerate(self._pieces):
            yield from pickle.loads(self._huge[index][:].data) if index in self._huge else piece[:].tolist()
