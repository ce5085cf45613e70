"""Which rows train and which test."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from regressa.arrays import Array, Floats
from regressa.column import code_type
from regressa.design.recipe import PerRow
from regressa.errors import DataError, OptionError
from regressa.models.training import require_count


@dataclass(frozen=True, eq=False)
class Folds:
    """`labels` has a row for each repeat, with the fold that tests each row, or -1 if none does."""

    labels: Array
    count: int  # in one repeat
    description: str
    forward: bool = False  # a fold trains only on the rows of lower labels
    singly: bool = False  # each row is a fold, in order

    def __len__(self) -> int:
        return len(self.labels) * self.count

    def test(self, split: int) -> Array:
        repeat, fold = divmod(split, self.count)
        return np.flatnonzero(self.labels[repeat] == fold)

    def train(self, split: int) -> Array:
        repeat, fold = divmod(split, self.count)
        return np.flatnonzero(self.labels[repeat] < fold if self.forward else self.labels[repeat] != fold)

    @cached_property
    def splits(self) -> Array:
        """For each row of each repeat in turn, the split that tests it, or -1."""
        if len(self.labels) == 1:
            return self.labels[0].astype(np.intp, copy=False)
        return np.where(self.labels < 0, -1, self.labels + self.count * np.arange(len(self.labels))[:, None]).ravel()

    @cached_property
    def sizes(self) -> tuple[Array, Array]:
        """The training and the test rows of each split."""
        rows = self.labels.shape[1]
        if self.singly:
            return np.broadcast_to(rows - 1, rows), np.broadcast_to(1, rows)
        test = np.bincount(self.splits + 1, minlength=len(self) + 1)[1:]
        return rows - (np.cumsum(test[::-1])[::-1] if self.forward else test), test


@dataclass(frozen=True, eq=False)
class Plan:
    """The options that make folds. With `test_size` there is one split."""

    folds: int | str = 5
    repeats: int = 1
    groups: PerRow = None
    time: PerRow = None
    stratify: bool | None = None
    shuffle: bool = True
    seed: int = 0
    test_size: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.folds, Integral) and int(self.folds) >= 2) and not self.singly:
            raise OptionError(f'folds must be a whole number of at least 2, or "loo"; not {self.folds!r}.')
        require_count("repeats", self.repeats, 1, 1000)
        require_count("seed", self.seed, 0)
        if not isinstance(self.shuffle, bool) or not isinstance(self.stratify, bool | None):
            raise OptionError("shuffle and stratify must each be True or False.")
        timed, grouped = self.time is not None, self.groups is not None
        if timed and (grouped or self.singly):
            raise OptionError(
                "Folds in time cannot also be grouped or leave one out. Give time with a number of folds."
            )
        if self.stratify and (timed or grouped):
            raise OptionError("Folds by group or in time cannot also be stratified. Leave stratify out.")
        if self.repeats > 1 and (timed or self.singly or not self.shuffle):
            raise OptionError("These folds are not random, so repeats would all be the same. Leave repeats out.")

    @property
    def singly(self) -> bool:
        return isinstance(self.folds, str) and self.folds == "loo"

    def split(self, rows: int, units: Array | None, classes: Array | None) -> Folds:
        """`units` numbers each row's group, or its time in order, from 0."""
        count, noun = rows, "usable rows"
        if units is not None:
            count, noun = int(units.max()) + 1, "groups" if self.time is None else "different times"
        folds = 1 if self.test_size is not None else count if self.singly else int(self.folds)
        if count < (needed := max(folds + (self.time is not None), 2)):
            remedy = "Use fewer folds." if count > 2 else "More data is needed."
            raise DataError(f"The split needs {needed:,} {noun}, and the data has {count:,}. {remedy}")
        if self.singly:
            if units is None:
                return Folds(np.arange(rows)[None], count, "leave-one-out", singly=True)
            return Folds(units.astype(code_type(count))[None], count, "leave-one-group-out")
        title = "holdout" if folds == 1 else f"{folds} folds"
        if self.time is not None:
            assert units is not None
            return Folds(self._in_order(np.bincount(units), folds, True)[units][None], folds, f"{title} in time", True)
        random, classes = np.random.default_rng(self.seed), classes if units is None else None
        labels = np.array([self._labels(random, rows, folds, units, classes) for _ in range(self.repeats)])
        traits = ["grouped"] * (units is not None) + ["stratified"] * (classes is not None)
        traits += ["not shuffled"] * (not self.shuffle) + [f"{self.repeats} repeats"] * (self.repeats > 1)
        return Folds(labels, folds, ", ".join([title, *traits]))

    def _labels(
        self, random: np.random.Generator, rows: int, folds: int, units: Array | None, classes: Array | None
    ) -> Array:
        if units is not None:
            sizes = np.bincount(units)
            order = random.permutation(len(sizes)) if self.shuffle else np.arange(len(sizes))
            labels = np.empty(len(sizes), code_type(folds))
            labels[order] = self._in_order(sizes[order], folds, folds == 1)
            return labels[units]
        if classes is None and folds > 1:
            labels = np.repeat(np.arange(folds, dtype=code_type(folds)), (rows + np.arange(folds)[::-1]) // folds)
            return _shuffled(random, labels) if self.shuffle else labels
        order = random.permutation(rows) if self.shuffle else np.arange(rows)
        labels = np.empty(rows, code_type(folds))
        if folds == 1:
            order = order if classes is None else order[np.argsort(evenly(classes[order]), kind="stable")]
            labels[order] = self._in_order(np.ones(rows), 1, True)
        elif classes is not None:  # dealt like cards, one class after another
            labels[order[np.argsort(classes[order], kind="stable")]] = np.arange(rows) % folds
        return labels

    def _in_order(self, sizes: Array, folds: int, lead: bool) -> Array:
        """Labels for runs of units, each near its share of the rows and none empty. A `lead` run only trains."""
        ends, runs = np.cumsum(sizes), folds + lead
        targets = ends[-1] * np.arange(1, runs) / runs
        if self.test_size is not None:
            targets = np.array([ends[-1] - _test_rows(self.test_size, int(ends[-1]))])
        steps = np.arange(1, runs)
        spare = np.maximum.accumulate(np.searchsorted(ends - sizes / 2, targets) - steps)
        cuts = np.clip(spare, 0, len(sizes) - runs) + steps
        return np.repeat(np.arange(runs) - lead, np.diff([0, *cuts, len(sizes)]))


def _shuffled(random: np.random.Generator, labels: Array) -> Array:
    if labels.itemsize > 1 or len(labels) < 2**16:
        shuffled = np.empty_like(labels)
        shuffled[random.permutation(len(labels))] = labels
        return shuffled
    # Sorting random keys that end in the labels is vectorised, and several times quicker than a shuffle.
    keys = random.integers(2**25, size=len(labels), dtype=np.uint32) << 7 | labels.view(np.uint8)
    keys.sort()
    return (keys & 127).astype(labels.dtype)


def evenly(classes: Array) -> Floats:
    """A key that orders rows so that any first part has each class in proportion."""
    order, counts = np.argsort(classes, kind="stable"), np.bincount(classes)
    key = np.empty(len(classes))
    key[order] = (np.arange(len(classes)) + 0.5 - (np.cumsum(counts) - counts).repeat(counts)) / counts.repeat(counts)
    return key


def _test_rows(size: float, rows: int) -> int:
    if isinstance(size, Integral) and 1 <= int(size) < rows:
        return int(size)
    if isinstance(size, Real) and 0 < size < 1:
        return round(size * rows)
    raise OptionError(f"test_size must be a share between 0 and 1, or fewer rows than all {rows:,}; not {size!r}.")
