"""Orthogonal matching pursuit."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.linear import Regressor, linear_attributes
from linmod._core.params import CV, NONE, CopyX, Verbose, integer, number
from linmod._core.threads import serial_blas
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.precompute import Precompute
from linmod._estimators.stepwise import given_problem, stepwise_problem, validate_paths
from linmod._solvers.problems import Problem
from linmod._solvers.stepwise import Pursuit, follow, follow_each, pursue_each
from linmod.exceptions import ConvergenceWarning, _warn


class OrthogonalMatchingPursuit(Regressor):
    """Greedy sparse least squares.

    Each step takes the column whose correlation with the residual, over the column's norm, is largest, and refits
    all that it has taken. Many targets share one Gram matrix, across threads.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : int or list of int
        The number of columns taken.
    n_nonzero_coefs_ : int or None
        The limit on that number, or None if `tol` is set.
    """

    n_nonzero_coefs: Annotated[
        int | None, (NONE | integer(1))("The most columns to take. None means a tenth of them, and at least 1.")
    ] = None
    tol: Annotated[
        float | None, (NONE | number(0))("Stop when the residual sum of squares is at most this, and no sooner.")
    ] = None
    precompute: Precompute = "auto"

    def fit(self, X: Input, y: Input) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y)

    def _rule(self, p: int, floor: float = 0.0) -> Pursuit:
        if self.tol is not None:
            return Pursuit(p, self.tol, floor)
        if (atoms := self.n_nonzero_coefs or max(p // 10, 1)) > p:
            raise ValueError(
                f"The number of atoms cannot be more than the number of features: {atoms=}, n_features={p}."
            )
        return Pursuit(atoms, floor=floor)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        rule = self._rule(data.X.shape[1])
        with serial_blas(data.X.size + data.y.size):
            problem = stepwise_problem(data, self.precompute, rule.steps)
            coef, counts = _code(problem, rule)
        return _attributes(data, problem, coef, counts) | {"n_nonzero_coefs_": rule.steps if self.tol is None else None}


def _code(problem: Problem, rule: Pursuit, return_path: bool = False) -> tuple[Array, Array]:
    """The coefficients as targets x features, or targets x steps x features; and each target's number of atoms."""
    if return_path:
        paths, p = follow_each(problem, rule), len(problem.squares)
        counts, squares = (
            np.array([len(path.coefs) - 1 for path in paths]),
            np.array([path.squares[-1] for path in paths]),
        )
        coef = np.zeros((len(paths), max(counts.max(), 1), p))
        for rows, path in zip(coef, paths, strict=True):  # a path that ends early stays at its last fit
            rows[:, path.columns] = path.coefs.take(np.arange(len(rows)) + 1, 0, mode="clip")
    else:
        coef, counts, squares = pursue_each(problem, rule)
    unmet = squares > np.maximum(rule.tol, max(1e-10, 16 * rule.floor) * problem.yy)
    unmet |= (
        rule.tol <= 0 and rule.steps > problem.weight > 1
    )  # more atoms than rows, or no error at all, cannot be had
    if short := np.count_nonzero(unmet & (counts < rule.steps)):
        _warn(
            "Orthogonal matching pursuit ended prematurely due to linear dependence in the dictionary: for "
            f"{short} of {len(counts)} targets, no other column is correlated with the residual.",
            ConvergenceWarning,
        )
    return coef, counts


def _attributes(data: Data, problem: Problem, coef: Array, counts: Array) -> Fitted:
    fitted = linear_attributes(data, coef, problem.x_centre, problem.y_centre, len(coef) == 1)
    return fitted | {"n_iter_": int(counts[0]) if len(coef) == 1 else counts.tolist()}


class OrthogonalMatchingPursuitCV(Regressor):
    """`OrthogonalMatchingPursuit`, with the number of columns that has the least mean squared error across folds.

    The attributes are those of `OrthogonalMatchingPursuit`.
    """

    copy: CopyX = True
    max_iter: Annotated[
        int | None, (NONE | integer(0))("The most columns to try. None means a tenth of them, and at least 5.")
    ] = None
    cv: CV = None
    verbose: Verbose = False

    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)

    def fit(self, X: Input, y: Input, sample_weight: Input = None, **params: Any) -> Self:
        """Choose the number of columns, and refit on all rows. `params`, such as `groups`, go to the splitter."""
        return self._checked_fit(X, y, sample_weight, **params)

    def _fit(self, data: Data, **params: Any) -> Fitted:
        p = data.X.shape[1]
        rule = Pursuit(min(self.max_iter or max(p // 10, 5), p))
        with serial_blas(data.X.size):
            whole, folds = validate_paths(self, data, rule.steps, lambda fold: follow(fold, rule), False, **params)
            sizes = np.arange(1, max(2, *(len(errors) for _, errors in folds)))
            errors = np.mean([errors.take(sizes, mode="clip") for _, errors in folds], 0)
            best = int(
                sizes[(errors <= errors.min() * (1 + 1e-6) + 1e-24 * whole.yy[0] / whole.weight).argmax()]
            )  # ties go to fewer
            coef, counts, _ = pursue_each(whole, Pursuit(best))
        return _attributes(data, whole, coef, counts) | {"n_nonzero_coefs_": best}


def _result(problem: Problem, rule: Pursuit, dtype: Any, return_path: bool, return_n_iter: bool) -> Any:
    coef, counts = _code(problem, rule, return_path)
    coef = np.moveaxis(coef.astype(dtype, copy=False), -1, 0)
    coef, n_iter = (coef[:, 0], int(counts[0])) if len(counts) == 1 else (coef, counts.tolist())
    return (coef, n_iter) if return_n_iter else coef


def orthogonal_mp(
    X: Input,
    y: Input,
    *,
    n_nonzero_coefs: int | None = None,
    tol: float | None = None,
    precompute: bool | str = False,
    copy_X: bool = True,
    return_path: bool = False,
    return_n_iter: bool = False,
) -> Any:
    """Code each column of y against the columns of X, as `OrthogonalMatchingPursuit` does with no intercept.

    Returns
    -------
    coef : ndarray of shape (n_features,) or (n_features, n_targets)
        With `return_path`, a last axis runs over the steps.
    n_iters : int or list of int
        Only with `return_n_iter`.
    """
    settings = OrthogonalMatchingPursuit(
        n_nonzero_coefs=n_nonzero_coefs, tol=tol, precompute=precompute, fit_intercept=False
    )
    settings, data = settings._checked(), settings._checked_data(X, y)
    rule = settings._rule(data.X.shape[1])
    with serial_blas(data.X.size + data.y.size):
        problem = stepwise_problem(data, precompute, rule.steps)
        return _result(problem, rule, data.X.source.dtype, return_path, return_n_iter)


def orthogonal_mp_gram(
    Gram: Input,
    Xy: Input,
    *,
    n_nonzero_coefs: int | None = None,
    tol: float | None = None,
    norms_squared: Input = None,
    copy_Gram: bool = True,
    copy_Xy: bool = True,
    return_path: bool = False,
    return_n_iter: bool = False,
) -> Any:
    """`orthogonal_mp`, from X'X and X'y. `tol` also needs `norms_squared`, which is y'y for each target."""
    settings = OrthogonalMatchingPursuit(n_nonzero_coefs=n_nonzero_coefs, tol=tol)
    settings = settings._checked()
    if tol is not None and norms_squared is None:
        raise ValueError("tol needs norms_squared, the targets' squared norms, to know the residual.")
    problem, dtype, precision = given_problem(Gram, Xy, norms_squared, 1)
    return _result(problem, settings._rule(len(problem.squares), precision), dtype, return_path, return_n_iter)
