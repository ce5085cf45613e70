"""What a fit and a collection of fits do alike: print, save, and write predictions and reports."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from regressa.data.source import Data, Source
from regressa.display.summary import Summary
from regressa.models import storage
from regressa.models.predicting import predict_to, protect, protect_models
from regressa.threads import computing


class Result(ABC):
    """What a model function returns. Nothing that it writes may replace the data that it was fitted to."""

    if TYPE_CHECKING:

        @property
        def _source(self) -> Source | None: ...

    def __init_subclass__(cls) -> None:
        """Each model defines these members itself, and none may warn of an overflow in its numbers."""
        super().__init_subclass__()
        for name in ("summary", "coef", "se"):
            member = vars(cls).get(name)
            if isinstance(member, cached_property):
                member.func = computing(member.func)
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(computing(member.fget)))
            elif callable(member):
                setattr(cls, name, computing(member))

    @abstractmethod
    def summary(self) -> Summary:
        """What `print(fit)` shows, and HTML in a notebook."""

    def predict_to(self, data: Data, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the rows of `data` with their predictions to a file, a chunk at a time. `options` are `predict`'s."""
        predict_to(self, data, path, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, whole or not at all. `regressa.load` reads it."""
        protect(self._source, path)
        storage.write(self, path)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _report(self: Any, path: str | os.PathLike[str], data: Data, errors: Mapping[str, Any]) -> None:
        from regressa.report import write_report

        protect(self._source, path)
        protect_models(path)
        write_report(self, path, data, errors)
