"""The options of `lm` and `glm` that choose a gradient solver."""

from numbers import Real
from typing import Literal, TypeAlias, get_args

from regressa.errors import OptionError
from regressa.models.training import require_choice, require_count
from regressa.solvers.gradient import Descent
from regressa.solvers.methods import Method

Solver: TypeAlias = Literal["newton", "gd", "sgd"]

_SOLVERS = get_args(Solver)


def descent_of(
    solver: Solver, rate: float | None, batch_size: int | None, max_iterations: int | None, seed: int, method: Method
) -> Descent | None:
    """None for Newton's method."""
    require_choice("solver", solver, _SOLVERS)
    if type(seed) is not int or seed < 0:  # the full check would show in the time of a small fit
        require_count("seed", seed, 0)
    if batch_size is not None and solver != "sgd":
        raise OptionError('batch_size is for mini-batches. Leave it out, or use solver="sgd".')
    if solver == "newton":
        if rate is not None or max_iterations is not None:
            option = "max_iterations" if rate is None else "learning_rate"
            raise OptionError(f'{option} is for gradient descent. Leave it out, or use solver="gd" or solver="sgd".')
        return None
    if rate is not None and (isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < rate < float("inf")):
        raise OptionError(f"learning_rate must be a positive number, such as 0.1, not {rate!r}.")
    for option, count in (("batch_size", batch_size), ("max_iterations", max_iterations)):
        if count is not None:
            require_count(option, count, 1)
    if method.firth:
        raise OptionError('Firth\'s bias reduction needs the information matrix at every step. Use solver="newton".')
    if not method.is_plain:
        raise OptionError(
            "Gradient descent does not estimate the negative binomial's theta. Give it, as in "
            'family=rg.NegativeBinomial(2.0), or use solver="newton".'
        )
    return Descent(solver, None if rate is None else float(rate), batch_size, max_iterations, seed)
