"""The `precompute` parameter, and the least-squares problem that it selects."""

from typing import Annotated, Any

import numpy as np

from linmod._core.base import Data
from linmod._core.inputs import as_floats, check_finite
from linmod._core.params import ARRAY, BOOL, NONE, one_of
from linmod._core.typing import Array, Input
from linmod._solvers.problems import DesignProblem, Problem, make_problem
from linmod.exceptions import _warn

Precompute = Annotated[
    Any,
    (BOOL | one_of("auto") | ARRAY | NONE)(
        "True makes the whole Gram matrix, and an array supplies it. Otherwise the solver makes as much as pays."
    ),
]


def demands_gram(precompute: Any) -> bool:
    return ARRAY.accepts(precompute) or precompute not in (False, "auto", None)


def problem_of(data: Data, precompute: Any, gram_pays: bool, separate: bool = False) -> Problem:
    """`separate` says that the targets will be solved one by one."""
    if precompute is False or not ARRAY.accepts(precompute):
        return make_problem(data.X, data.Y, data.weights, data.centred, gram_pays or demands_gram(precompute), separate)
    # The caller's Gram matrix has weights that average 1. It is used if a random product agrees with X.
    problem, (n, p) = DesignProblem(data.X, data.Y, data.weights, data.centred), data.X.shape
    gram = as_gram(precompute, "precompute", p) * (problem.weight / n)
    if problem.agrees_with(gram):
        return problem.as_gram(gram)
    if data.centred and DesignProblem(problem.X, problem.Y, data.weights, False).agrees_with(gram):
        _warn("Gram matrix was provided but X was centered to fit intercept: recomputing Gram matrix.")
        return problem.as_gram()
    raise ValueError("The Gram matrix in precompute did not pass validation: it is not X'X, centred and weighted.")


def as_gram(gram: Input, name: str, p: int) -> Array:
    gram = as_floats(gram, name)
    if gram.shape != (p, p):
        raise ValueError(f"The Gram matrix in {name} must have shape {(p, p)}, not {gram.shape}.")
    check_finite(gram, name)
    return np.require(gram, requirements=["C", "A"])


def check_product_shape(Xy: Input, data: Data) -> None:
    """X'y saves nothing, since the pass that checks X makes it. But a wrong one is a mistake worth reporting."""
    shape = (data.X.shape[1], *data.y.shape[1:])
    if Xy is not None and np.shape(Xy) not in (shape, (*shape, 1)):
        raise ValueError(f"Xy must have shape {shape}, not {np.shape(Xy)}.")
