"""Principal components, as R's prcomp finds them."""

import numpy as np

from regressa.arrays import Floats
from regressa.column import Column
from regressa.formula.arguments import Function, Misuse, State, constants, flag, matrix, vector, whole
from regressa.formula.bases import MAX_BASIS
from regressa.formula.training import Training

_NEGLIGIBLE = 1e-11


def _learn_pca(
    training: Training, *x: Column, k: Column | None = None, center: Column | None = None, scale: Column | None = None
) -> State:
    if any(variable.constant for variable in x):
        raise Misuse("name the number of components, as in pca(a, b, c, k = 2)")
    if len(x) > MAX_BASIS:
        raise Misuse(f"it may have at most {MAX_BASIS:,} variables")
    kept = whole(k, "k", len(x), 1, len(x))
    together = Training(training.reduce, None)
    count = together.total(lambda rows: np.ones(rows.shape[1]))
    if not count:
        raise Misuse("no row has all the variables, so there is nothing to learn from")
    centre = _given(center, "center", len(x))
    if centre is None:
        centre = _means(together, count) if flag(center, "center", True) else np.zeros(len(x))
    root = _triangle(together, centre) / np.sqrt(max(count - 1, 1))
    spreads = np.hypot.reduce(root, axis=0, initial=0.0)
    divisor = _given(scale, "scale", len(x))
    if divisor is None:
        divisor = spreads if flag(scale, "scale", False) else np.ones(len(x))
    if not (divisor > 0).all():
        raise Misuse(f"variable {np.argmin(divisor > 0) + 1} has no spread to divide by; leave it out")
    # The rank is judged at equal spreads, so that a variable in small units is not taken for rounding.
    rank = np.linalg.matrix_rank(root / np.where(spreads > 0, spreads, 1.0), _NEGLIGIBLE)
    if kept > rank:
        raise Misuse(f"the variables vary in only {rank} independent directions, so k can be at most {rank}")
    _, deviations, loadings = np.linalg.svd(root / divisor, full_matrices=False)
    return {"centre": centre, "divisor": divisor, "loadings": _signed(loadings[:kept]), "deviations": deviations}


def _given(option: Column | None, name: str, count: int) -> Floats | None:
    if option is None or option.kind == "boolean":
        return None
    if len(values := constants(option, name)) != count or not np.isfinite(values).all():
        raise Misuse(f"{name} must be TRUE, FALSE or {count} numbers, one for each variable")
    return values


def _means(together: Training, count: float) -> Floats:
    rough = together.total(lambda rows: rows) / count
    return rough + together.total(lambda rows: rows - rough[:, None]) / count


def _triangle(together: Training, centre: Floats) -> Floats:
    """The R of a QR of the centred rows. Their cross-products would lose half the digits of small components."""

    def work(rows: Floats, counts: Floats | None) -> Floats:
        centred = rows - centre[:, None]
        return np.asarray(np.linalg.qr((centred if counts is None else centred * np.sqrt(counts)).T, mode="r"))

    return np.asarray(np.linalg.qr(np.vstack(together.reduce(work, None, True)), mode="r"))


def _signed(loadings: Floats) -> Floats:
    """Each component's largest loading is positive: the first of them, if several are equal but for rounding."""
    sizes = abs(loadings)
    largest = (sizes >= sizes.max(axis=1, keepdims=True) - 1e-8).argmax(axis=1)
    return loadings * np.sign(loadings[np.arange(len(loadings)), largest])[:, None]


def _pca(state: State, *x: Column) -> Column:
    centred = np.array([vector(variable) for variable in x]) - state["centre"][:, None]
    scores = (state["loadings"] / state["divisor"]) @ centred
    return matrix(scores, component_names(len(scores)))


def component_names(count: int) -> list[str]:
    return [f"PC{place + 1}" for place in range(count)]


FUNCTIONS = {"pca": Function(_pca, _learn_pca)}
