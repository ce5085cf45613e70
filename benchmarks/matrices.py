"""From a pandas frame to the arrays that the tools without a formula need."""

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.works import Work


def predictors(work: Work, frame: pd.DataFrame) -> pd.DataFrame:
    """The model's columns, with logs taken and factors categorical."""
    logs = {column: np.log(frame[column]) for column in work.logged}
    factors = {column: frame[column].astype("category") for column in work.factors}
    return frame[list(work.columns)].assign(**logs, **factors)


def response(work: Work, frame: pd.DataFrame) -> np.ndarray:
    column = frame[work.response]
    return column.cat.codes.to_numpy() if work.family == "multinomial" else column.to_numpy(float)


def offset(work: Work, frame: pd.DataFrame) -> np.ndarray | None:
    return np.log(frame[work.exposure].to_numpy()) if work.exposure else None


class Design:
    """The model matrix, with treatment contrasts."""

    def __init__(self, work: Work, frame: pd.DataFrame) -> None:
        self.rows = len(frame)
        if work.factors or work.logged:
            frame = predictors(work, frame)
        self.columns = {c: frame[c].array if c in work.factors else frame[c].to_numpy(float) for c in work.columns}
        self.owners = ["(Intercept)"]  # the column that each coefficient belongs to
        for name, column in self.columns.items():
            self.owners += [name] * (len(column.categories) - 1 if name in work.factors else 1)

    def dense(self) -> np.ndarray:
        """With the intercept first. Column-major, which is the quicker to fill."""
        matrix = np.zeros((self.rows, len(self.owners)), order="F")
        matrix[:, 0] = 1
        for name, column in self.columns.items():
            j = self.owners.index(name)
            if isinstance(column, pd.Categorical):
                rows = np.flatnonzero(column.codes)
                matrix[rows, column.codes[rows].astype(np.intp) + (j - 1)] = 1
            else:
                matrix[:, j] = column
        return matrix

    def sparse(self) -> sparse.csr_array:
        """Without the intercept. Every row has one slot per term, so no sorting or stacking is needed."""
        values = np.empty((self.rows, len(self.columns)))
        indices = np.empty(values.shape, np.int32)
        for slot, (name, column) in enumerate(self.columns.items()):
            j = self.owners.index(name) - 1
            if isinstance(column, pd.Categorical):
                values[:, slot] = column.codes > 0
                indices[:, slot] = np.maximum(column.codes.astype(np.int32) - 1, 0) + j
            else:
                values[:, slot], indices[:, slot] = column, j
        starts = np.arange(0, values.size + 1, len(self.columns), dtype=np.int32)
        matrix = sparse.csr_array((values.ravel(), indices.ravel(), starts), (self.rows, len(self.owners) - 1))
        matrix.eliminate_zeros()
        return matrix
