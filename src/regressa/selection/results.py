"""A model's errors on rows that it was not fitted to, and how they print."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.data.output import Frame, frame
from regressa.display.summary import Grid, Summary, figure
from regressa.selection.folds import Folds
from regressa.selection.measures import LOSSES, RANKING, as_metric, metrics_for, row_losses, variance_of
from regressa.selection.scores import Scores
from regressa.selection.trials import Trial
from regressa.threads import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Spread(NamedTuple):
    """A metric on the training and test rows, its standard deviation over the folds, and the test's standard error."""

    train: float
    train_sd: float
    test: float
    test_sd: float
    std_error: float


class Shown:
    """A result that prints as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Sample(NamedTuple):
    """What a result keeps of its study, which is none of the predictors."""

    folds: Folds
    rows: Array
    total: int  # the input's rows
    weights: Floats | None  # over the rows of each repeat in turn
    units: Array | None
    binary: bool
    pandas: bool


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Shown):
    """How a model did on rows that it was not fitted to."""

    model: str
    formula: str
    metric: str
    _trial: Trial
    _sample: Sample
    _scored: Mask

    @cached_property
    def scores(self) -> Mapping[str, float]:
        """Over the pooled test predictions. The deviance is that of one repeat, on average."""
        exposure, repeats = self._trial.exposure, len(self._sample.folds.labels)
        names = (*metrics_of(self._trial, self._sample.binary), *["rate_gini"] * (exposure is not None), "deviance")
        exposure = None if exposure is None else np.tile(exposure, repeats)[self._scored]
        known = {self.metric: self.error.test} if self.metric == "deviance_explained" else {}
        return Scores((*names, *known), *self._pooled, exposure, repeats, known)

    @property
    def folds(self) -> Frame:
        """A row for each fold, with its sizes, and the metric on its training and its test rows."""
        folds = self._sample.folds
        repeat, fold = np.divmod(np.arange(len(folds)), folds.count)
        unseen = np.bincount(folds.splits[self._trial.unseen], minlength=len(folds))
        sizes = {"train_rows": self._trial.sizes.copy(), "test_rows": folds.sizes[1].copy(), "unseen_rows": unseen}
        train, test = self._by_fold
        columns = {"repeat": repeat + 1, "fold": fold + 1} | sizes | {"train": train.copy(), "test": test.copy()}
        return frame(columns, pandas=self._sample.pandas)

    @property
    def predictions(self) -> Floats:
        """For each input row, the prediction made without it, averaged over any repeats; NaN if there is none."""
        mean, sample = self._trial.mean, self._sample
        each = mean.reshape(*mean.shape[:-1], -1, len(sample.rows))
        result = np.full((sample.total, *mean.shape[:-1]), np.nan)
        with np.errstate(invalid="ignore"):
            result[sample.rows] = (np.nansum(each, axis=-2) / (~np.isnan(each)).sum(axis=-2)).T
        return result

    @property
    def assignments(self) -> Array:
        """The fold that tests each input row, from 1, or 0 if none does. With repeats, a column for each."""
        labels = self._sample.folds.labels
        result = np.zeros((self._sample.total, len(labels)), np.intp)
        result[self._sample.rows] = labels.T.astype(np.intp) + 1
        return result if len(labels) > 1 else result[:, 0]

    @property
    def unseen_rows(self) -> int:
        """The rows that had a level which their training fold lacked."""
        return self._count(self._trial.unseen)

    @property
    def unscored_rows(self) -> int:
        """The test rows that a training fold could not determine, such as those of an empty cell."""
        return self._count(~self._scored & (self._sample.folds.splits >= 0))

    @cached_property
    @computing
    def error(self) -> Spread:
        """The metric: its mean over the training folds, and its value on the pooled test rows."""
        (train, test), (losses, weights) = self._by_fold, self._losses
        pooled, error = mean_and_error(losses, weights)
        if len(losses) == 1:  # one split has only its rows, or its groups, to tell the noise by
            units = np.arange(len(self._scored)) if self._sample.units is None else self._sample.units
            error = mean_and_error(*self._losses_by(units, int(units.max()) + 1))[1]
        error *= len(self._sample.folds.labels) ** 0.5  # repeats bring no new rows
        sds = _deviation(train), _deviation(test if weights.all() else test[weights > 0])
        value = float(self._as_metric(pooled))
        return Spread(float(train.mean()), sds[0], value, sds[1], error * self._slope(pooled))

    def summary(self) -> Summary:
        """What `print` shows."""
        call = [("Model", self.model), ("Formula", " ".join(self.formula.split()))]
        # Gini's index costs a sort, so it is shown where it is the usual measure: for counts and amounts.
        ranked = self.metric == "gini" or (self._trial.measure != "gaussian" and "auc" not in list(self.scores))
        facts = [(name, figure(self.scores[name])) for name in self.scores if "gini" not in name or ranked]
        title = f"Validation: {self._sample.folds.description}"
        return Summary(title, call, error_grid("metric", [self.metric], [self]), facts, notes_on([self]))

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw each fold's training and test error."""
        from regressa.plots.validation import fold_plot

        return fold_plot(*self._by_fold, self.error, self.metric, self._sample.folds.description, ax)

    def _count(self, chosen: Mask) -> int:
        return int(np.count_nonzero(chosen.reshape(-1, len(self._sample.rows)).any(axis=0)))

    @cached_property
    def _pooled(self) -> tuple[Floats, Floats, Floats, Floats | None]:
        trial, weights = self._trial, self._sample.weights
        at = slice(None) if self._scored.all() else self._scored
        return trial.y[at], trial.mean[..., at], trial.deviance[at], None if weights is None else weights[at]

    def _losses_by(self, labels: Array, count: int) -> tuple[Floats, Floats]:
        """The mean test loss and the weight under each label."""
        y, mean, deviance, weights = self._pooled
        loss, every = LOSSES[self.metric], len(y) == len(labels)
        if loss == RANKING:
            losses = self._misranked
        else:
            losses = row_losses(
                "deviance" if (self._trial.measure, loss) == ("gaussian", "squared") else loss, y, mean, deviance
            )
        if every and self._sample.folds.singly:
            return losses, np.ones(count) if weights is None else weights
        labels = labels if every else labels[self._scored]
        totals = np.bincount(labels, weights, count).astype(float)
        with np.errstate(invalid="ignore"):
            return np.bincount(labels, losses if weights is None else losses * weights, count) / totals, totals

    @cached_property
    def _misranked(self) -> Floats:
        """Rows are ranked within their folds, since a difference between two fits says nothing of either's order."""
        y, mean, deviance, weights = self._pooled
        splits, losses = self._sample.folds.splits[self._scored], np.empty(len(y))
        order = np.argsort(splits, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(splits[order])) + 1):
            losses[at] = row_losses(
                RANKING, y[at], mean[..., at], deviance[at], None if weights is None else weights[at]
            )
        return losses

    @cached_property
    def _losses(self) -> tuple[Floats, Floats]:
        return self._losses_by(self._sample.folds.splits, len(self._sample.folds))

    @property
    def _loss(self) -> float:
        return mean_and_error(*self._losses)[0]

    @cached_property
    def _by_fold(self) -> tuple[Floats, Floats]:
        return self._as_metric(self._trial.training[LOSSES[self.metric]]), self._as_metric(self._losses[0])

    def _as_metric(self, loss: Any) -> Any:
        # These are against all the test rows, since a small fold's own variation is noise.
        y, _, _, weights = self._pooled
        if self.metric == "deviance_explained":
            return as_metric(self.metric, loss, self._null_deviance)
        return as_metric(self.metric, loss, variance_of(y, weights) if self.metric == "r2" else np.nan)

    @cached_property
    @computing
    def _null_deviance(self) -> float:
        y, mean, _, weights = self._pooled
        return self._null_of(y, mean, weights, self._sample.folds.splits[self._scored])

    def _null_of(self, y: Floats, mean: Floats, weights: Floats | None, splits: Array) -> float:
        """The deviance per unit of weight, where every row is given their mean response."""
        if not np.ptp(y):
            return np.nan
        if mean.ndim == 2:
            shares = np.bincount(codes := y.astype(np.intp), weights)
            return float(np.average(-2 * np.log(shares[codes] / shares.sum()), weights=weights))
        centre, losses = np.full(len(y), np.average(y, weights=weights)), np.empty(len(y))
        for split, family in sorted(self._trial.families.items()):
            at = slice(None) if split < 0 else splits == split
            losses[at] = family.deviance(y[at], centre[at])
        return float(np.average(losses, weights=weights))

    def _slope(self, loss: float) -> float:
        """What a unit of mean loss is worth in the metric."""
        if self.metric == "rmse":
            return 0.5 / loss**0.5 if loss else 0.0
        return abs(float(self._as_metric(1.0) - self._as_metric(0.0)))


def mean_and_error(values: Floats, weights: Floats) -> tuple[float, float]:
    """A weighted mean, and its standard error if the values are independent."""
    if not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    total, count = float(weights.sum()), len(values)
    mean = float(values @ weights) / total
    if count < 2 or not np.isfinite(mean):
        return mean, np.nan
    gaps = values - mean
    gaps *= weights
    return mean, float(gaps @ gaps * count / (count - 1)) ** 0.5 / total


def _deviation(values: Floats) -> float:
    gaps = values - values.mean()
    return float(gaps @ gaps / (len(values) - 1)) ** 0.5 if len(values) > 1 else np.nan


def metrics_of(trial: Trial, binary: bool) -> list[str]:
    return metrics_for(trial.measure, trial.mean.ndim == 2, binary)


def error_columns(results: Sequence[Validation]) -> dict[str, Any]:
    return dict(zip(Spread._fields, np.array([each.error for each in results]).T, strict=True))


def error_grid(
    heading: str, labels: Sequence[str], results: Sequence[Validation], more: Mapping[str, Sequence[str]] | None = None
) -> Grid:
    columns = {name: [figure(value, 4) for value in values] for name, values in error_columns(results).items()}
    if len(results[0]._sample.folds) == 1:
        del columns["train_sd"], columns["test_sd"]
    cells = {**columns, **(more or {})}
    return Grid((heading, *cells), list(zip(labels, *cells.values(), strict=True)), "l" + "r" * len(cells))


def notes_on(results: Sequence[Validation]) -> list[str]:
    sample, notes = results[0]._sample, []
    if left := sample.total - len(sample.rows):
        notes.append(f"{left:,} of {sample.total:,} rows left out for missing values or a weight of zero.")
    if unseen := max(each.unseen_rows for each in results):
        notes.append(f"Rows with a level that their training fold lacked, predicted by the average level: {unseen:,}.")
    if unscored := results[0].unscored_rows:
        notes.append(f"Rows that a training fold could not determine, and that are not scored: {unscored:,}.")
    if any(each._loss == np.inf for each in results):
        notes.append(
            "An infinite error means that a fit ruled out a response that then occurred, as where a training fold "
            "separates. Use a penalty, firth=True or fewer terms, or another metric."
        )
    return notes
