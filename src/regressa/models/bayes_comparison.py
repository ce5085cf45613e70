"""Comparing Bayesian fits by leave-one-out prediction, or by their evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.bayesian.importance import WORST_K, log_sum
from regressa.data.output import Frame, unique_names
from regressa.data.source import Data
from regressa.errors import DataError, OptionError
from regressa.models.bayes_core import BayesCore
from regressa.models.training import require_choice
from regressa.threads import computing


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """`elpd` sums the log densities of observations left out in turn. The arrays have an entry for each row."""

    elpd: float
    std_error: float
    parameters: float  # the effective number
    pointwise: Floats
    pareto_k: Floats
    _counts: Floats

    @staticmethod
    def of(columns: Floats) -> "Loo":
        without, within, k, counts = columns
        return Loo(*_total(without, counts), _total(within - without, counts)[0], without, k, counts)

    @property
    def unreliable(self) -> int:
        """The rows so influential that importance sampling cannot leave them out."""
        return int(np.count_nonzero(self.pareto_k > WORST_K))

    def __repr__(self) -> str:
        text = f"Leave-one-out elpd {self.elpd:.2f} (standard error {self.std_error:.2f})"
        text += f", with {self.parameters:.1f} effective parameters"
        doubt = f"\nPareto k is above {WORST_K} in {self.unreliable:,} rows, so this is optimistic. Use cross_validate."
        return text + doubt * bool(self.unreliable)


def _total(values: Floats, counts: Floats) -> tuple[float, float]:
    values, counts = values[counts > 0], counts[counts > 0]
    total, rows = float(values @ counts), float(counts.sum())
    return total, float(np.sqrt(np.square(values - total / rows) @ counts * rows / max(rows - 1, 1)))


@computing
def compare_bayes(
    fits: Sequence[BayesCore] | Mapping[str, BayesCore], *, by: Literal["loo", "evidence"] = "loo", data: Data = None
) -> Frame:
    """A table of Bayesian fits to the same responses, the best first.

    Args:
        fits: The fits, or a mapping from labels to them.
        by: Leave-one-out prediction, or the evidence, with each model's probability if all were equally likely.
        data: The training rows, if the fits can no longer read them.
    """
    require_choice("by", by, ("loo", "evidence"))
    every: list[Any] = list(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else ())
    if len(every) < 2 or not all(isinstance(fit, BayesCore) for fit in every):
        raise OptionError("compare_bayes needs a list or a mapping of two or more fits from rg.bayes.")
    labels = list(unique_names(list(map(str, fits)) if isinstance(fits, Mapping) else [fit.formula for fit in every]))
    first = every[0]._origin.census
    for label, fit in zip(labels, every, strict=True):
        own = fit._origin.census
        if own.observations != first.observations or not np.allclose(own.response, first.response, 1e-9, 0):
            raise DataError(f"'{label}' has other responses or rows than '{labels[0]}'. Fit all to the same ones.")
    if by == "evidence":
        score = np.array([fit.log_evidence for fit in every])
        columns = {"log_evidence": score, "log_bayes_factor": score - score.max()}
        columns["probability"] = np.exp(score - log_sum(score))
    else:
        found: list[Loo] = [fit.loo(data=data) for fit in every]
        best = found[int((score := np.array([each.elpd for each in found])).argmax())]
        if not all(np.array_equal(each._counts > 0, best._counts > 0) for each in found):
            raise DataError("The fits leave out different rows. Fit all to the same complete ones.")
        columns = {
            name: np.array([getattr(each, name) for each in found]) for name in ("elpd", "std_error", "parameters")
        }
        gaps = np.array([_total(each.pointwise - best.pointwise, best._counts) for each in found])
        columns |= {"difference": gaps[:, 0], "difference_error": gaps[:, 1]}
        columns["unreliable"] = np.array([each.unreliable for each in found])
    order = np.argsort(-score, kind="stable")
    return every[0]._table({"model": [labels[k] for k in order]} | {name: v[order] for name, v in columns.items()})
