"""Least angle regression, and the lasso by its exact path."""

import math
from dataclasses import field
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.linear import Regressor, linear_attributes
from linmod._core.params import (
    BOOL,
    CV,
    INFINITY,
    NONE,
    CopyX,
    Positive,
    RandomState,
    Verbose,
    check_arguments,
    draw_seed,
    integer,
    number,
    one_of,
)
from linmod._core.threads import serial_blas
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.penalised import Alpha
from linmod._estimators.precompute import Precompute, check_product_shape
from linmod._estimators.stepwise import given_problem, stepwise_problem, validate_paths
from linmod._solvers import stepwise
from linmod._solvers.folds import squared_errors
from linmod._solvers.problems import Problem
from linmod._solvers.stepwise import Knots
from linmod.exceptions import ConvergenceWarning, _warn

EPS = np.finfo(float).eps
Steps = Annotated[int, (integer(0) | INFINITY)("The most steps along the path.")]


class _LarsPath(Regressor):
    verbose: Verbose = False
    precompute: Precompute = "auto"
    eps: Annotated[
        float,
        number(0)("A column never enters if its squared distance from the active span is under this share of its own."),
    ] = EPS
    copy_X: CopyX = True

    method: ClassVar[str] = "lar"

    def _steps(self) -> int:
        return int(min(vars(self)["max_iter" if "max_iter" in vars(self) else "n_nonzero_coefs"], 2**60))

    def _rule(self, problem: Problem, alpha: float) -> stepwise.Lars:
        positive = getattr(self, "positive", False)
        return stepwise.Lars(self._steps(), alpha * problem.weight, self.method == "lasso", positive, self.eps)

    def _problem(self, data: Data) -> Problem:
        return stepwise_problem(data, self.precompute, self._steps())

    def _paths(self, data: Data, problem: Problem, alpha: float, keep: bool = True) -> Fitted:
        """The fitted attributes at the end of each target's path, and the paths too with `keep`."""
        rule, p, dtype = self._rule(problem, alpha), data.X.shape[1], data.X.source.dtype
        paths = stepwise.follow_each(problem, rule, self.verbose)
        if isinstance(self, LassoLars) and (reached := max(path.levels[-1] for path in paths)) > rule.lowest:
            _warn(
                f"{type(self).__name__} reached max_iter={rule.steps} at alpha={reached / problem.weight:.3g}, "
                f"short of alpha={alpha:.3g}. Raise max_iter, or use Lasso.",
                ConvergenceWarning,
            )
        lists: Fitted = {
            "alphas_": [path.levels[0 if keep else -1 :] / problem.weight for path in paths],
            "n_iter_": [len(path.levels) - 1 for path in paths],
        }
        if keep:
            lists["active_"] = [path.active() for path in paths]
            lists["coef_path_"] = [path.dense(p, dtype).T for path in paths]
        coef = np.concatenate([path.part(slice(-1, None)).dense(p) for path in paths])
        fitted = linear_attributes(data, coef, problem.x_centre, problem.y_centre, len(paths) == 1)
        return fitted | {name: values[0] if len(paths) == 1 else values for name, values in lists.items()}


class _OnePath(_LarsPath):
    fit_path: Annotated[bool, BOOL("Whether to keep the whole path, in `coef_path_`.")] = True
    jitter: Annotated[float | None, (NONE | number(0))("Uniform noise up to this is added to y. Ties need none.")] = (
        None
    )
    random_state: RandomState = None

    def fit(self, X: Input, y: Input, Xy: Input = None) -> Self:
        """Fit the model. `Xy`, which is X'y, saves nothing here, so it is recomputed."""
        return self._checked_fit(X, y, Xy=Xy)

    def _fit(self, data: Data, Xy: Input = None, **options: Any) -> Fitted:
        check_product_shape(Xy, data)
        if self.jitter:
            noise = np.random.default_rng(draw_seed(self.random_state)).uniform(0, self.jitter, len(data.y))
            data = data._replace(y=np.ascontiguousarray((data.y.T + noise).T))
        with serial_blas(data.X.size):
            return self._paths(data, self._problem(data), getattr(self, "alpha", 0.0), self.fit_path)


class Lars(_OnePath):
    """Least angle regression (Efron, Hastie, Johnstone and Tibshirani, 2004).

    Columns enter one at a time, and move together so that they stay equally correlated with the residual. The path
    ends at the least-squares fit.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    alphas_ : ndarray of shape (n_knots,)
        The largest correlation at each knot, over n_samples. This and the next three are lists for several targets.
    active_ : list of int
        The columns that are active at the end, in their order of entry.
    coef_path_ : ndarray of shape (n_features, n_knots)
    n_iter_ : int
    """

    n_nonzero_coefs: Annotated[int, (integer(1) | INFINITY)("The most columns that may enter.")] = 500


class LassoLars(_OnePath):
    """The lasso, by following its exact path down to alpha.

    Minimises ``mean((y - X w - b)²) / 2 + alpha * |w|₁``. The attributes are those of `Lars`.
    """

    alpha: Alpha = field(default=1.0, kw_only=False)
    max_iter: Steps = 500
    positive: Positive = False

    method: ClassVar[str] = "lasso"


class LarsCV(_LarsPath):
    """`Lars`, stopped at the alpha that has the least mean squared error across folds.

    Attributes
    ----------
    alpha_ : float
    cv_alphas_ : ndarray of shape (n_alphas,)
        The knots of all folds, rising.
    mse_path_ : ndarray of shape (n_alphas, n_folds)
    coef_, intercept_, alphas_, active_, coef_path_, n_iter_
        Those of the refit on all rows.
    """

    max_iter: Steps = 500
    cv: CV = None
    max_n_alphas: Annotated[int, integer(1)("With twice as many knots as this or more, they are thinned.")] = 1000

    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)

    def fit(self, X: Input, y: Input, sample_weight: Input = None, **params: Any) -> Self:
        """Choose alpha, and refit on all rows. `params`, such as `groups`, go to the splitter."""
        return self._checked_fit(X, y, sample_weight, **params)

    def _fit(self, data: Data, **params: Any) -> Fitted:
        def path(problem: Problem) -> Knots:
            return stepwise.follow(problem, self._rule(problem, 0))

        with serial_blas(data.X.size):
            whole, folds = validate_paths(self, data, self._steps(), path, between=True, **params)
            alphas = np.unique(np.concatenate([knots for knots, _ in folds]))
            alphas = alphas[:: max(len(alphas) // self.max_n_alphas, 1)]
            errors = np.column_stack([_errors_at(alphas, *fold) for fold in folds])
            # Below the end of its path a fold's error is flat, so ties go to the largest alpha.
            best = alphas[::-1][errors.mean(1)[::-1].argmin()]
            return self._paths(data, whole, best) | {"alpha_": best, "cv_alphas_": alphas, "mse_path_": errors}


def _errors_at(alphas: Array, knots: Array, errors: Array) -> Array:
    """Between knots the error is a parabola in alpha, through its values at both ends and half way."""
    place = np.interp(-alphas, -knots, np.arange(len(knots)))
    t, start = place % 1, 2 * place.astype(int)
    first, middle, last = (errors.take(start + i, mode="clip") for i in range(3))
    return np.maximum((1 - 2 * t) * ((1 - t) * first - t * last) + 4 * t * (1 - t) * middle, 0)


class LassoLarsCV(LarsCV):
    """`LassoLars`, with the alpha that has the least mean squared error across folds.

    The attributes are those of `LarsCV`.
    """

    positive: Positive = False

    method: ClassVar[str] = "lasso"


class LassoLarsIC(_LarsPath):
    """`LassoLars`, at the knot with the least AIC or BIC (Zou, Hastie and Tibshirani, 2007).

    Attributes
    ----------
    alpha_ : float
    alphas_, criterion_ : ndarray of shape (n_knots,)
    noise_variance_ : float
    coef_, intercept_, n_iter_
        As in `Lars`.
    """

    criterion: Annotated[str, one_of("aic", "bic")("The information criterion.")] = field(default="aic", kw_only=False)
    max_iter: Steps = 500
    positive: Positive = False
    noise_variance: Annotated[
        float | None, (NONE | number(0, above=True))("The variance of the noise. None estimates it by least squares.")
    ] = None

    method: ClassVar[str] = "lasso"
    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)

    def fit(self, X: Input, y: Input, copy_X: bool | None = None) -> Self:
        """Fit the model. X is never overwritten, whatever `copy_X` permits."""
        return self._checked_fit(X, y)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        n, p = len(data.y) if data.weights is None else round(data.weights.sum()), data.X.shape[1]
        if self.noise_variance is None and n <= p + self.fit_intercept:
            raise ValueError(
                f"You are using LassoLarsIC in the case where the number of samples is smaller than the number of "
                f"features (n_samples={n}, n_features={p}), so it cannot estimate the noise. Give noise_variance."
            )
        with serial_blas(data.X.size):
            problem = self._problem(data)
            path = stepwise.follow(problem, self._rule(problem, 0))
            variance = self.noise_variance or self._noise(data, problem)
            if (lost := path.squares < 1e-9 * problem.yy[0]).any():  # a difference of sums has too few digits left
                path.squares[lost] = squared_errors(data, problem, path.dense(p)[lost, :, None])
        cost = 2 if self.criterion == "aic" else math.log(n)
        criterion = n * math.log(2 * math.pi * variance) + path.squares / variance + cost * (path.coefs != 0).sum(1)
        best, alphas = int(criterion.argmin()), path.levels / problem.weight
        coef = path.part(slice(best, best + 1)).dense(p)
        return linear_attributes(data, coef, problem.x_centre, problem.y_centre, True) | {
            "alpha_": alphas[best],
            "alphas_": alphas,
            "criterion_": criterion,
            "noise_variance_": variance,
            "n_iter_": len(alphas) - 1,
        }

    def _noise(self, data: Data, problem: Problem) -> float:
        coef, ranks, _ = stepwise.pursue_each(problem, stepwise.Pursuit(len(problem.squares)))
        variance = squared_errors(data, problem, coef[:, :, None])[0] / (problem.weight - ranks[0] - self.fit_intercept)
        # An exact fit leaves only rounding, and the criterion must not divide by zero.
        return max(variance, 1e-28 * problem.yy[0], np.finfo(float).tiny)


class _Function(_LarsPath):
    """The path functions, as an estimator, for the sake of its checks."""

    max_iter: Steps = 500
    alpha_min: Annotated[float, number(0)("Where the path ends.")] = 0.0
    method: Annotated[str, one_of("lar", "lasso")("Whether a coefficient that gets to 0 leaves.")] = "lar"  # type: ignore[misc]
    positive: Positive = False
    return_path: Annotated[bool, BOOL("Whether to return all knots.")] = True
    return_n_iter: Annotated[bool, BOOL("Whether to return the number of steps.")] = False

    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)

    def _result(self, problem: Problem, dtype: Any) -> tuple[Any, ...]:
        if self.positive and self.method == "lar":
            raise ValueError("Positive constraint not supported for 'lar' coding method: use method='lasso'.")
        path = stepwise.follow_each(problem, self._rule(problem, self.alpha_min), self.verbose)[0]
        kept = path if self.return_path else path.part(slice(-1, None))
        coefs = kept.dense(len(problem.squares), dtype)
        result = kept.levels / problem.weight, path.active(), coefs.T if self.return_path else coefs[0]
        return (*result, len(path.levels) - 1) if self.return_n_iter else result


_Function.__name__ = "lars_path"  # as its errors should call it


def lars_path(
    X: Input,
    y: Input,
    Xy: Input = None,
    *,
    Gram: Input = None,
    max_iter: int = 500,
    alpha_min: float = 0,
    method: str = "lar",
    copy_X: bool = True,
    eps: float = EPS,
    copy_Gram: bool = True,
    verbose: int = 0,
    return_path: bool = True,
    return_n_iter: bool = False,
    positive: bool = False,
) -> tuple[Any, ...]:
    """Follow the path of least angle regression, or with ``method="lasso"`` of the lasso, with no intercept.

    It ends at `alpha_min` or after `max_iter` steps. `Gram` is the `precompute` of `LassoLars`, which describes the
    other parameters. No argument is ever overwritten.

    Returns
    -------
    alphas : ndarray of shape (n_knots,)
    active : list of int
        The columns that are active at the end, in their order of entry.
    coefs : ndarray of shape (n_features, n_knots)
        Without `return_path`, the last knot alone, of shape (n_features,).
    n_iter : int
        Only with `return_n_iter`.
    """
    if X is None:
        raise ValueError("X cannot be None if Gram is not None: use lars_path_gram.")
    function = _Function(
        precompute=Gram, max_iter=max_iter, alpha_min=alpha_min, method=method, copy_X=copy_X, eps=eps, verbose=verbose,
        return_path=return_path, return_n_iter=return_n_iter, positive=positive, fit_intercept=False,
    )._checked()  # fmt: skip
    data = function._checked_data(X, y)
    check_product_shape(Xy, data)
    with serial_blas(data.X.size):
        return function._result(function._problem(data), data.X.source.dtype)


def lars_path_gram(
    Xy: Input,
    Gram: Input,
    *,
    n_samples: int,
    max_iter: int = 500,
    alpha_min: float = 0,
    method: str = "lar",
    copy_X: bool = True,
    eps: float = EPS,
    copy_Gram: bool = True,
    verbose: int = 0,
    return_path: bool = True,
    return_n_iter: bool = False,
    positive: bool = False,
) -> tuple[Any, ...]:
    """`lars_path`, from X'y and X'X."""
    check_arguments("lars_path_gram", n_samples=(n_samples, integer(1)))
    function = _Function(
        max_iter=max_iter, alpha_min=alpha_min, method=method, copy_X=copy_X, eps=eps, verbose=verbose,
        return_path=return_path, return_n_iter=return_n_iter, positive=positive,
    )._checked()  # fmt: skip
    problem, dtype, precision = given_problem(Gram, Xy, None, n_samples)
    if len(problem.yy) > 1:
        raise ValueError(f"Xy must have shape (n_features,), not {np.shape(Xy)}.")
    function.eps = max(eps, precision)
    return function._result(problem, dtype)
