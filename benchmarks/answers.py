"""What a tool returns, and what it takes to count as equal to the converged answer."""

from dataclasses import dataclass

import numpy as np

COEF_TOLERANCE = 1e-3  # in standard errors
SE_TOLERANCE = 1e-3  # relative


@dataclass(frozen=True)
class Answer:
    """Estimates in R's order: the intercept, then term by term; a multinomial fit's go class by class."""

    coef: np.ndarray
    se: np.ndarray | None = None
    columns: list[str] | None = None  # if only these columns' coefficients are reported

    def of_first(self, count: int) -> "Answer":
        """Of the first columns alone, without the intercept."""
        kept = slice(None) if len(self.coef) == count else slice(1, 1 + count)
        return Answer(self.coef[kept], None if self.se is None else self.se[kept])


@dataclass(frozen=True)
class Converged:
    coef: np.ndarray
    se: np.ndarray  # by R's conventions
    other_se: list[np.ndarray]  # by the other conventions that a peer may follow
    owners: list[str]

    def disagreement(self, answer: Answer, *, any_convention: bool) -> str | None:
        """How the answer differs, or None if it is equal."""
        kept = slice(None) if answer.columns is None else np.isin(self.owners, answer.columns)
        if answer.coef.shape != self.coef[kept].shape:
            return f"{answer.coef.size} coefficients instead of {self.coef[kept].size}"
        gap = np.max(np.abs(answer.coef - self.coef[kept]) / self.se[kept])
        if not gap <= COEF_TOLERANCE:  # so that NaN fails
            return f"a coefficient is off by {gap:.2g} standard errors"
        if answer.se is None:
            return None
        conventions = [self.se, *self.other_se] if any_convention else [self.se]
        gap = min(np.max(np.abs(answer.se / se[kept] - 1)) for se in conventions)
        return None if gap <= SE_TOLERANCE else f"a standard error is off by {gap:.2%}"
