"""The result of `by=`: a mapping from groups to fits."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import signature
from typing import Any, Literal

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Integers
from regressa.column import Kind
from regressa.data.output import Frame, frame, unique_names
from regressa.data.source import Data, Source
from regressa.design.recipe import OFFSET, PerRow
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import DataError, RegressaError, listing
from regressa.models import storage
from regressa.models.grouped_predictions import Piece, all_levels, joined
from regressa.models.grouping import Labels, Parts, PartSource, value_of
from regressa.models.predicting import require_options
from regressa.models.result import Result
from regressa.models.shared_groups import Shared
from regressa.models.training import Unseen, read_new, require_choice
from regressa.solvers.grouped import eta_by_group
from regressa.threads import computing, import_aside

_SHOWN = 20


class MissingGroup(RegressaError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


@storage.saveable
@dataclass(frozen=True, eq=False, repr=False)
class GroupedFits(Result, Mapping[Any, Any]):
    """A fit for each group that has one, keyed by its value, or by a tuple of them. `errors` has the others."""

    by: Labels
    formula: str
    _kinds: Mapping[str, Kind]
    _checksums: Mapping[str, int]
    _labels: tuple[Labels, ...]
    _outcomes: tuple[Any, ...]  # for each group: its fit, why it has none, or None if it is among the shared
    _shared: Shared | None
    _pandas: bool
    _source: Source | None = field(default=None, kw_only=True, metadata={"saved": False})

    @property
    def errors(self) -> dict[Any, str]:
        return {key: each for key, each in zip(self._keys, self._outcomes, strict=True) if isinstance(each, str)}

    @cached_property
    def levels(self) -> tuple[Any, ...]:
        """For `multinomial`, the classes of all the groups: the columns of `predict`."""
        return all_levels(getattr(fit, "levels", ()) for fit in self._outcomes)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, Hashable) or key not in self._places:
            raise MissingGroup(f"There is no group {key!r}. The groups are: {listing(map(repr, self._keys))}.")
        if isinstance(error := self._outcomes[self._places[key]], str):
            raise MissingGroup(f"The group {key!r} has no fit. {error}")
        return self._fit(self._places[key])

    def __iter__(self) -> Iterator[Any]:
        return (key for key, each in zip(self._keys, self._outcomes, strict=True) if not isinstance(each, str))

    def __len__(self) -> int:
        return sum(not isinstance(each, str) for each in self._outcomes)

    @computing
    def tidy(self, *, level: float = 0.95, vcov: Any = None, cluster: Any = None, exponentiate: bool = False) -> Frame:
        """Every group's `tidy`, after the group's values. A group without a fit has one row, with its `error`."""
        together = vcov is None and cluster is None
        options = {"level": level, "vcov": vcov, "exponentiate": exponentiate}
        shared = np.flatnonzero([together and each is None for each in self._outcomes])
        parts: list[tuple[Array, Mapping[str, Any]]] = []
        if self._shared and len(shared):
            columns = self._shared.tidy(shared, level, exponentiate)
            parts.append((np.repeat(shared, len(columns["term"]) // len(shared)), columns))
        alone = np.delete(np.arange(len(self._labels)), shared)

        def columns_of(place: int) -> dict[str, Any]:
            return _columns(self._fit(place).tidy(**options, cluster=self._share(cluster, place)))

        return self._stack(parts, alone, columns_of)

    def _share(self, cluster: Any, place: int) -> Any:
        """A group's part of any array with a value for each row."""
        if not isinstance(cluster, Sized) or self._parts is None:
            return cluster
        if isinstance(cluster, str):
            return self._parts.spelling(cluster)
        if len(cluster) == len(self._parts.grouping.codes) > 2:
            return np.asarray(cluster)[self._parts.rows(self._labels[place])]
        return (
            [self._share(way, place) for way in cluster]
            if isinstance(cluster, list | tuple) and len(cluster) <= 2
            else cluster
        )

    @computing
    def glance(self) -> Frame:
        """A row of statistics for each group."""
        everyone = np.arange(len(self._labels))
        return self._stack(
            [], everyone, lambda place: {name: [value] for name, value in self._fit(place)._statistics().items()}
        )

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        scale: Literal["response", "link", "class"] = "response",
        interval: Literal["confidence", "credible", "prediction"] | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        population: bool = False,
        component: int | None = None,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Any:
        """Each row's prediction by its own group's fit; NaN where the group is missing, or has no fit."""
        options = {"scale": scale, "interval": interval, "level": level, "threshold": threshold, "offset": offset}
        options |= {"population": population, "component": component, "weights": weights}
        usual = {name: each.default for name, each in signature(self.predict).parameters.items()}
        asked = {name: v for name, v in options.items() if type(v) is not type(usual[name]) or v != usual[name]}
        first = self._places[next(iter(self))]
        require_options(self._fit(first), asked)
        require_choice("unseen", unseen, ("error", "nan"))
        if data is None and self._source is None:
            raise DataError("These fits do not hold their training rows. Pass rows to predict.")
        parts = self._parts if data is None and self._parts else Parts(Source(data), self._kinds, self.by, {})
        known = {labels: place for place, labels in enumerate(self._labels)}
        places = np.array([*(known.get(labels, -2) for labels in parts.grouping.labels), -1], np.int32)
        if unseen == "error" and (places == -2).any():
            labels = listing(parts.grouping.labels[int(np.argmax(places == -2))])
            raise DataError(f'There is no fit for {listing(self.by)} = {labels}. Correct it, or pass unseen="nan".')
        groups = places.take(parts.grouping.codes)
        per_row = {name: asked.pop(name) for name in ("offset", "weights") if name in asked}
        for name, value in per_row.items():
            if np.ndim(value) and (count := len(np.asarray(value))) != len(groups):
                raise DataError(f"{name} has {count:,} values, but the data has {len(groups):,} rows.")
        per_row = {name: np.asarray(value) if np.ndim(value) else value for name, value in per_row.items()}

        def piece(place: int, rows: Integers) -> Piece:
            fit, own = self._fit(place), {name: v[rows] if np.ndim(v) else v for name, v in per_row.items()}
            given = None if data is None and len(rows) else parts.window(rows)
            return Piece(rows, fit.predict(given, unseen=unseen, **asked, **own), getattr(fit, "levels", ()))

        together = self._shared is not None and not asked and "weights" not in per_row
        skipped = str | None if together else str
        alone = [place for place in places.tolist() if place >= 0 and not isinstance(self._outcomes[place], skipped)]
        pieces = [piece(place, parts.rows(self._labels[place])) for place in alone]
        if together:
            result = self._predict_shared(parts, groups, data is None, unseen, offset)
            for rows, values, _ in pieces:
                result[rows] = values
            return result
        pieces = pieces or [piece(first, np.arange(0))]  # for the result's columns
        index = parts.source.data.index if parts.source.pandas else None
        return joined(pieces, len(groups), self.levels, scale, parts.source.pandas, index)

    def summary(self) -> Summary:
        shown = [place for place, each in enumerate(self._outcomes) if not isinstance(each, str)][:_SHOWN]
        fits = [self._fit(place) for place in shown]
        terms = list(dict.fromkeys(term for fit in fits for term in fit.coef))[:8]
        rows = [
            (*self._labels[place], str(fit.nobs), *(figure(fit.coef[t], 4) if t in fit.coef else "" for t in terms))
            for place, fit in zip(shown, fits, strict=True)
        ]
        grid = Grid((*self.by, "rows", *terms), rows, "l" * len(self.by) + "r" * (1 + len(terms)))
        notes = [f"No fit for {key!r}: {error}" for key, error in list(self.errors.items())[:5]]
        facts = [("Groups", f"{len(self):,} fitted, {len(self._labels) - len(self):,} failed")]
        call = [("Formula", " ".join(self.formula.split())), ("By", ", ".join(self.by))]
        return Summary(
            fits[0].summary().title, call, grid, facts, [*notes, "tidy() and glance() have every group in full."]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.unpickled, (storage.pickled(self), None)

    __eq__, __hash__ = object.__eq__, object.__hash__

    @cached_property
    def _keys(self) -> list[Any]:
        values = [[value_of(self._kinds[name], labels[k]) for labels in self._labels] for k, name in enumerate(self.by)]
        return values[0] if len(values) == 1 else list(zip(*values, strict=True))

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {key: place for place, key in enumerate(self._keys)}

    @cached_property
    def _parts(self) -> Parts | None:
        return Parts(self._source, self._kinds, self.by, self._checksums) if self._source else None

    def _fit(self, place: int) -> Any:
        fit = self._shared.fit(place) if self._shared and self._outcomes[place] is None else self._outcomes[place]
        return replace(fit, _source=self._parts and PartSource(self._parts, self._labels[place]))

    def _predict_shared(self, parts: Parts, groups: Array, fitted: bool, unseen: Unseen, offset: PerRow) -> Floats:
        assert self._shared
        like, working = self._shared.template, self._shared.batched.working
        if fitted:
            like = replace(
                like,
                _source=parts.source,
                _origin=replace(
                    like._origin, checksums=tuple((name, self._checksums[name]) for name in like._design.kinds)
                ),
            )
            tiles = like._with_response(
                parts.source.data, "complete", unseen, {OFFSET: offset, "weights": None, "freq_weights": None}
            ).tiles
        else:
            tiles = read_new(like._design, parts.source.data, "complete predictors", unseen, {OFFSET: offset}).tiles
        import_aside("regressa.design.kernels.grouped")
        codes = np.maximum(groups, 0)

        def work(tile: Any) -> Floats:
            return like.link.inverse(
                eta_by_group(tile, tile.of_kept(codes[tile.batch.start : tile.batch.stop]), working)[1]
            )

        return np.where((groups >= 0) & self._shared.batched.settled.take(codes), tiles.per_row(work)[0], np.nan)

    def _stack(
        self, parts: list[tuple[Array, Mapping[str, Any]]], alone: Array, columns_of: Callable[[int], Mapping[str, Any]]
    ) -> Frame:
        for place in progress.track(alone.tolist(), len(alone), "groups"):
            try:
                error = self._outcomes[place]
                columns = {"error": [error]} if isinstance(error, str) else columns_of(place)
            except DataError as refusal:
                columns = {"error": [str(refusal)]}
            parts.append((np.full(len(next(iter(columns.values()))), place), columns))
        if all("error" in columns for _, columns in parts):
            said = next(columns for places, columns in parts if not isinstance(self._outcomes[places[0]], str))
            raise DataError(f"This fails for every group. In the first: {said['error'][0]}")
        owners = np.concatenate([places for places, _ in parts])
        order = np.argsort(owners, kind="stable")
        names = [*dict.fromkeys(name for _, columns in parts for name in columns if name != "error"), "error"]
        table: dict[str, Any] = {}
        for name in names:
            first = next((np.asarray(columns[name]) for _, columns in parts if name in columns), None)
            blank = None if first is None or first.dtype.kind in "OUb" or name == "term" else np.nan
            pieces = [
                np.asarray(columns[name], object if blank is None else None)
                if name in columns
                else np.full(len(places), blank)
                for places, columns in parts
            ]
            values = np.concatenate(pieces)[order]
            table[name] = values.tolist() if blank is None else values
        keys, rows = self._keys if len(self.by) > 1 else [(key,) for key in self._keys], owners[order].tolist()
        titles = unique_names([*names, *self.by])[len(names) :]
        return frame(
            {title: [keys[row][k] for row in rows] for k, title in enumerate(titles)} | table, pandas=self._pandas
        )

    def _verify(self) -> None:
        if len(self._outcomes) != len(self._labels) or any(len(labels) != len(self.by) for labels in self._labels):
            raise ValueError("the groups do not match their fits")
        if self._shared:
            self._shared.verify([outcome is None for outcome in self._outcomes])
        elif None in self._outcomes:
            raise ValueError("a group has neither a fit nor an error")
        for outcome in self._outcomes:
            if not isinstance(outcome, str | None):
                outcome._verify()
        repr(self)


def _columns(table: Frame) -> dict[str, Any]:
    return {name: table[name].to_numpy() for name in table.columns}
