"""Elastic-net paths, and the estimators that choose alpha along them by cross-validation."""

from itertools import product
from numbers import Integral
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.params import ARRAY, CV, InvalidParameterError, Verbose, as_sequence, integer, number, pin_parameter
from linmod._core.progress import map_with_progress, progress
from linmod._core.selection import CvRule, choose
from linmod._core.splits import make_folds
from linmod._core.threads import serial_blas
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.elastic_net import _CoordinateDescent, as_start
from linmod._estimators.penalised import L1Ratio, _PerColumnPenalty
from linmod._estimators.precompute import Precompute, check_product_shape, demands_gram
from linmod._solvers.descent import GAP, N_ITER
from linmod._solvers.elastic_net import solve_path, zeroing_l1
from linmod._solvers.folds import folds_for, validate_path
from linmod._solvers.penalty import Penalty
from linmod._solvers.problems import Problem


class _AlphaGrid(_CoordinateDescent):
    eps: Annotated[float, number(0, above=True)("The smallest alpha of an automatic grid, over its largest.")] = 1e-3
    alphas: Annotated[
        Any, (integer(1) | ARRAY)("The alphas, or how many to space evenly in logarithm below the first that matters.")
    ] = 100
    verbose: Verbose = False

    def _grid_size(self) -> int:
        return int(self.alphas) if isinstance(self.alphas, Integral) else len(self.alphas)

    def _grids(self, problem: Problem, penalty: Penalty, l1_ratios: Array) -> Array:
        """A row of falling alphas for each L1 ratio."""
        if not isinstance(self.alphas, Integral):
            return np.tile(np.sort(as_sequence(self.alphas, "alphas"))[::-1], (len(l1_ratios), 1))
        steps = self.eps ** np.linspace(0, 1, int(self.alphas))
        if not (top := zeroing_l1(problem, penalty, self._stopping())):
            return np.full((len(l1_ratios), len(steps)), 1e-15)
        # No alpha zeroes a ridge fit, so it takes the grid of l1_ratio=0.001, as glmnet does.
        return top / np.where(l1_ratios > 0, l1_ratios, 1e-3)[:, None] * np.sort(steps)[::-1]


class _Path(_PerColumnPenalty, _AlphaGrid):
    """The path functions, as an estimator, for the sake of its checks."""

    l1_ratio: L1Ratio = 0.5
    precompute: Precompute = "auto"

    def _fit(self, data: Data, coef_init: Input = None, Xy: Input = None, **options: Any) -> Fitted:
        penalty = self._penalty(data)
        if data.y.ndim == 2 and (np.isfinite(penalty.lower).any() or np.isfinite(penalty.upper).any()):
            raise ValueError("positive=True and bounds are not allowed for multi-output (y.ndim != 1)")
        check_product_shape(Xy, data)
        start = None if coef_init is None else as_start(coef_init, "coef_init", data).T
        with serial_blas(data.X.size):
            problem = self._problem(data, self._grid_size())
            alphas = self._grids(problem, penalty, np.array([self.l1_ratio]))[0]
            terms = penalty.terms(problem.squares, problem.variance)
            with progress(len(alphas), "alpha", self.verbose) as advance:
                coefs, outcomes = solve_path(problem, terms, alphas, self.l1_ratio, self._stopping(), start, advance)
        self._warn_if_short(outcomes, problem, "The path")
        coefs = (coefs.T if data.y.ndim == 2 else coefs.T[0]).astype(data.X.source.dtype, copy=False)
        return {"path_": (alphas, coefs, outcomes[:, GAP] / problem.weight, outcomes[:, N_ITER].astype(int).tolist())}


_Path.__name__ = "enet_path"  # as its errors should call it


def enet_path(
    X: Input,
    y: Input,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: Input = None,
    precompute: Input = "auto",
    Xy: Input = None,
    copy_X: bool = True,
    coef_init: Input = None,
    verbose: int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    sample_weight: Input = None,
    **params: Any,
) -> tuple[Any, ...]:
    """Fit the elastic net, with no intercept, at each of a falling sequence of alphas.

    A 2-D y gets the multi-task penalty. `alphas` is the sequence, or its length; None means `n_alphas`.
    `coef_init` is where the first solve starts. `Xy`, which is X'y, saves nothing here, so it is recomputed.
    The other parameters are those of `ElasticNetCV`, and `params` takes `tol`, `max_iter`, `selection`,
    `random_state`, `penalty_factor`, `standardize`, `lower_bounds`, `upper_bounds` and `n_jobs`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
    coefs : ndarray of shape (n_features, n_alphas) or (n_targets, n_features, n_alphas)
    dual_gaps : ndarray of shape (n_alphas,)
    n_iters : list of int
        Only with `return_n_iter`.
    """
    params.pop(
        "early_stopping", None
    )  # scikit-learn's switch for a check before its first sweep, which is not made here
    if unknown := params.keys() - (_Path._defaults.keys() - {"fit_intercept"}):
        raise InvalidParameterError(f"Unexpected parameters in params: {sorted(unknown)}.")
    path = _Path(
        l1_ratio=l1_ratio, eps=eps, alphas=n_alphas if alphas is None else alphas, precompute=precompute,
        copy_X=copy_X, verbose=verbose, positive=positive, fit_intercept=False, **params,
    )._checked_fit(X, y, sample_weight, coef_init=coef_init, Xy=Xy)  # fmt: skip
    return vars(path)["path_"][: 4 if return_n_iter else 3]


def lasso_path(X: Input, y: Input, **params: Any) -> tuple[Any, ...]:
    """`enet_path` with ``l1_ratio=1``."""
    return enet_path(X, y, l1_ratio=1.0, **params)


pin_parameter(lasso_path, enet_path, "l1_ratio")


class _CrossValidated(_AlphaGrid):
    l1_ratio: Annotated[Any, (number(0, 1) | ARRAY)("The L1 share of the penalty, or several to choose from.")] = 0.5
    cv: CV = None
    cv_rule: CvRule = "min"

    def fit(self, X: Input, y: Input, sample_weight: Input = None, **params: Any) -> Self:
        """Choose the penalty, and refit on all rows. `params`, such as `groups`, go to the splitter."""
        return self._checked_fit(X, y, sample_weight, **params)

    def _fit(self, data: Data, **params: Any) -> Fitted:
        penalty, stopping, ratios = self._penalty(data), self._stopping(), as_sequence(self.l1_ratio, "l1_ratio", 1)
        splits, precompute = make_folds(self.cv, data, **params), getattr(self, "precompute", "auto")

        def validate(job: tuple[int, int]) -> tuple[Array, Array]:
            return validate_path(folds, job[0], penalty, grids[job[1]], ratios[job[1]], stopping)

        with serial_blas(data.X.size * len(splits)):
            folds = folds_for(data, splits, self._grid_size(), demands_gram(precompute))
            grids = self._grids(folds.whole, penalty, ratios)
            jobs = list(product(range(len(splits)), range(len(ratios))))
            work = len(splits) * grids.size * min(data.X.size, data.X.shape[1] ** 2)
            errors, outcomes = zip(*map_with_progress(validate, jobs, work, "fold", self.verbose), strict=True)
            mse = np.reshape(errors, (len(splits), *grids.shape)).transpose(1, 2, 0)
            choice = choose(mse, grids)
            ratio, best = choice.ratio, choice.by(self.cv_rule)
            terms = penalty.terms(folds.whole.squares, folds.whole.variance)
            found = solve_path(folds.whole, terms, grids[ratio, [best]], ratios[ratio], stopping)
        self._warn_if_short(np.concatenate([*outcomes, found.outcomes]), folds.whole)
        fitted = self._attributes(data, folds.whole, found)
        one_grid = len(ratios) == 1 or not isinstance(self.alphas, Integral)
        fitted.update(
            choice.attributes(grids[ratio], self.cv_rule),
            alphas_=grids[0] if one_grid else grids,
            mse_path_=mse.squeeze(),
        )
        if "l1_ratio" in self._rules:
            fitted["l1_ratio_"] = ratios[ratio]
        return fitted


class ElasticNetCV(_PerColumnPenalty, _CrossValidated):
    """`ElasticNet`, with the alpha and L1 ratio that have the least mean squared error across folds.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The chosen values.
    alpha_min_, alpha_1se_ : float
        What each `cv_rule` would choose, at that L1 ratio.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
    coef_, intercept_, dual_gap_, n_iter_
        Those of the refit on all rows.
    """

    precompute: Precompute = "auto"

    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)


class LassoCV(ElasticNetCV):
    """`Lasso`, with the alpha that has the least mean squared error across folds.

    The attributes are those of `ElasticNetCV`, without `l1_ratio_`.
    """

    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]


class MultiTaskElasticNetCV(_CrossValidated):
    """`MultiTaskElasticNet`, with the alpha and L1 ratio that have the least mean squared error across folds.

    The attributes are those of `ElasticNetCV`.
    """

    _target_dimensions: ClassVar[tuple[int, ...]] = (2,)


class MultiTaskLassoCV(MultiTaskElasticNetCV):
    """`MultiTaskLasso`, with the alpha that has the least mean squared error across folds.

    The attributes are those of `ElasticNetCV`, without `l1_ratio_`.
    """

    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]
