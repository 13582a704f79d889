"""What LARS and orthogonal matching pursuit share: their problems, and cross-validation of their paths."""

from collections.abc import Callable
from typing import Any

import numpy as np

from linmod._core.base import Data
from linmod._core.inputs import as_floats, check_finite
from linmod._core.progress import map_with_progress
from linmod._core.splits import make_folds
from linmod._core.typing import Array, Input
from linmod._design.moments import Moments
from linmod._estimators.precompute import as_gram, demands_gram, problem_of
from linmod._matrix import Matrix
from linmod._solvers.folds import DesignFolds, GramFolds
from linmod._solvers.problems import MAX_GRAM, GramProblem, Problem, gram_pays
from linmod._solvers.stepwise import Knots


def _gram_pays(X: Matrix, steps: int, targets: int) -> bool:
    n, p = X.shape
    steps = min(steps, n, p)
    return gram_pays(X, 1 + steps // 32, targets) or p <= min(2 * steps + 200, MAX_GRAM)


def stepwise_problem(data: Data, precompute: Any, steps: int) -> Problem:
    return problem_of(data, precompute, _gram_pays(data.X, steps, data.Y.shape[1]), separate=True)


def given_problem(gram: Input, Xy: Input, yy: Input, n_samples: int) -> tuple[GramProblem, type, float]:
    """The problem for the functions that take X'X and X'y; their result's dtype; and the matrix's precision."""
    Xy = as_floats(Xy, "Xy", keep_single=True)
    if Xy.ndim not in (1, 2) or not Xy.size:
        raise ValueError(f"Xy must have shape (n_features,) or (n_features, n_targets), not {Xy.shape}.")
    check_finite(Xy, "Xy")
    dtype = as_floats(gram, "Gram", keep_single=True).dtype.type
    xx, yx = as_gram(gram, "Gram", len(Xy)), Xy.reshape(len(Xy), -1).T.astype(float)
    if (negative := xx.diagonal() < 0).any():
        raise ValueError(f"Gram is not a Gram matrix: its diagonal is negative at row {negative.argmax()}.")
    if yy is None:  # a lower bound, which is enough to scale the rounding errors
        yy = (yx**2 / np.where(xx.diagonal() > 0, xx.diagonal(), np.inf)).max(1)
    elif (yy := np.atleast_1d(as_floats(yy, "norms_squared"))).shape != (len(yx),) or not (yy >= 0).all():
        raise ValueError(f"norms_squared must be {len(yx)} non-negative numbers, one for each target.")
    moments = Moments(n_samples, np.zeros(len(xx)), np.zeros(len(yx)), xx, yx, np.ascontiguousarray(yy))
    return GramProblem(moments, True, n_samples), dtype, 16 * float(np.finfo(dtype).eps)


def validate_paths(
    estimator: Any, data: Data, steps: int, path: Callable[[Problem], Knots], between: bool, **params: Any
) -> tuple[Problem, list[tuple[Array, Array]]]:
    """Return the problem on all rows, and for each fold the alphas of its knots and the test errors there.

    With `between`, the errors alternate between the knots and the points half way.
    """
    splits = make_folds(estimator.cv, data, **params)
    gram = demands_gram(getattr(estimator, "precompute", False)) or _gram_pays(data.X, steps, 1)
    folds = (GramFolds if gram else DesignFolds)(data, splits)

    def validate(i: int) -> tuple[Array, Array]:
        problem = folds.problem(i)
        knots = path(problem)
        coefs = knots.coefs
        if between:
            coefs = np.repeat(coefs, 2, 0)
            coefs = (coefs[:-1] + coefs[1:]) / 2
        return knots.levels / problem.weight, folds.errors_of(i, problem, knots.columns, coefs)

    work = len(splits) * data.X.shape[1] * min(steps, *data.X.shape) ** 2
    return folds.whole, map_with_progress(validate, range(len(splits)), work, "fold", estimator.verbose)
