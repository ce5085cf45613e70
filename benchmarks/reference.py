"""The converged answer, by textbook Newton steps on the dense matrix. It shares no code with any tool that is timed."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from benchmarks import matrices
from benchmarks.answers import Converged
from benchmarks.works import Work

LAST_STEP = 1e-6  # in standard errors


def converge(work: Work, frame: pd.DataFrame) -> Converged:
    design = matrices.Design(work, frame)
    if work.many_levels:
        return _with_many_levels(work, design, matrices.response(work, frame))
    x, y = design.dense(), matrices.response(work, frame)
    restore = np.eye(x.shape[1])  # from coefficients of standardised columns to those of the frame's
    for j in map(design.owners.index, work.numeric):
        mean, scale = x[:, j].mean(), x[:, j].std()
        x[:, j] = (x[:, j] - mean) / scale
        restore[[0, j], j] = -mean / scale, 1 / scale
    if work.family == "multinomial":
        coef, covariances = _multinomial(x, y)
    else:
        coef, covariances = _glm(work.family, x, y, matrices.offset(work, frame) if work.exposure else np.zeros(1))
    equations = len(coef) // x.shape[1]
    restore = np.kron(np.eye(equations), restore)
    se, *other_se = (np.sqrt(np.diag(restore @ covariance @ restore.T)) for covariance in covariances)
    return Converged(restore @ coef, se, other_se, design.owners * equations)


def _with_many_levels(work: Work, design: matrices.Design, y: np.ndarray) -> Converged:
    """Linear or Poisson, on the sparse matrix. The first factor is coded in full, and its diagonal block eliminated."""
    codes = design.columns[work.factors[0]].codes
    first = sparse.csr_array((np.ones(len(y)), codes, np.arange(len(y) + 1)))
    rest = design.sparse()[:, np.flatnonzero(np.array(design.owners[1:]) != work.factors[0])]
    count, linear = len(work.numeric), work.family == "gaussian"
    effects, coef = np.zeros(first.shape[1]), np.zeros(rest.shape[1])
    for _ in range(100):
        eta = first @ effects + rest @ coef
        weights, residuals = (np.ones_like(y), y - eta) if linear else (np.exp(eta), y - np.exp(eta))
        weighted, diagonal = rest.multiply(weights[:, None]).tocsr(), first.T @ weights
        cross, own = (first.T @ weighted).toarray(), first.T @ residuals / diagonal
        covariance = np.linalg.inv((rest.T @ weighted).toarray() - cross.T @ (cross / diagonal[:, None]))
        step = covariance @ (rest.T @ residuals - cross.T @ own)
        coef, effects = coef + step, effects + own - cross @ step / diagonal
        if np.all(np.abs(step) < LAST_STEP * np.sqrt(np.diag(covariance))):
            dispersion = residuals @ residuals / (len(y) - len(coef) - len(effects)) if linear else 1
            return Converged(coef[:count], np.sqrt(np.diag(covariance)[:count] * dispersion), [], work.numeric)
    raise ArithmeticError("The reference fit did not converge.")


def _newton(derivatives: Callable, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    for _ in range(100):
        score, information = derivatives(coef)
        covariance = np.linalg.inv(information)
        step = covariance @ score
        coef = coef + step
        if np.all(np.abs(step) < LAST_STEP * np.sqrt(np.diag(covariance))):
            return coef, covariance
    raise ArithmeticError("The reference fit did not converge.")


def _gram(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """X'WX for non-negative weights, in pieces so that there is no second copy of X."""
    rows = 16_384
    pieces = (x[i : i + rows] * np.sqrt(weights[i : i + rows, None]) for i in range(0, len(x), rows))
    return sum(piece.T @ piece for piece in pieces)


def _glm(family: str, x: np.ndarray, y: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    def rowwise(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's score, expected information and observed information, in the linear predictor."""
        eta = x @ coef + offset
        if family == "gaussian":
            return y - eta, np.ones_like(y), np.ones_like(y)
        mu = special.expit(eta) if family == "binomial" else np.exp(eta)
        if family == "gamma":
            return y / mu - 1, np.ones_like(y), y / mu
        if family == "negative_binomial":
            theta = _theta(y, mu)
            shrink = theta / (theta + mu)
            return (y - mu) * shrink, mu * shrink, mu * shrink * (theta + y) / (theta + mu)
        variance = mu * (1 - mu) if family == "binomial" else mu
        return y - mu, variance, variance

    def derivatives(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        score, _, observed = rowwise(coef)
        return x.T @ score, _gram(x, observed)

    start = np.zeros(x.shape[1])
    if family not in ("gaussian", "binomial"):
        start[0] = np.log(y.mean() / np.exp(offset).mean())
    coef, from_observed = _newton(derivatives, start)
    score, expected, _ = rowwise(coef)
    residual_df = len(y) - len(coef)
    dispersions = [np.sum(score**2) / residual_df if family in ("gaussian", "gamma") else 1]
    if family == "gamma":
        dispersions.append(2 * np.sum(score - np.log1p(score)) / residual_df)  # from the deviance
    covariances = np.linalg.inv(_gram(x, expected)), from_observed
    return coef, [dispersion * covariance for dispersion in dispersions for covariance in covariances]


def _theta(y: np.ndarray, mu: np.ndarray) -> float:
    """The negative binomial's maximum-likelihood shape, given the means."""
    values, counts = np.unique(y, return_counts=True)

    def score(theta: float) -> float:
        gammas = counts @ (special.digamma(values + theta) - special.digamma(theta))
        return gammas + np.sum((mu - y) / (mu + theta) - np.log1p(mu / theta))

    return optimize.brentq(score, 0.01, 100)


def _multinomial(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    others, width = int(y.max()), x.shape[1]
    chosen = y == np.arange(1, others + 1)[:, None]

    def derivatives(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds = np.exp(coef.reshape(others, width) @ x.T)
        p = odds / (1 + odds.sum(axis=0))
        information = np.empty((others, width, others, width))
        for j, k in combinations_with_replacement(range(others), 2):
            block = _gram(x, p[j] * (1 - p[j])) if j == k else -_gram(x, p[j] * p[k])
            information[j, :, k] = information[k, :, j] = block
        return ((chosen - p) @ x).ravel(), information.reshape(len(coef), len(coef))

    coef, covariance = _newton(derivatives, np.zeros(others * width))
    return coef, [covariance]
