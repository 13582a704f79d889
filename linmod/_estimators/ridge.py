"""Least squares and ridge, for regression and classification."""

from dataclasses import field
from typing import Annotated, Any, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.classifier import Classifier, ClassWeight, as_labels, encode, with_class_weights
from linmod._core.inputs import as_floats
from linmod._core.linear import LinearModel, Regressor, as_vector, linear_attributes
from linmod._core.params import ARRAY, NONE, CopyX, Positive, RandomState, draw_seed, integer, number, one_of
from linmod._core.threads import factorising
from linmod._core.typing import Array, Fitted, Input
from linmod._solvers.direct import LeastSquares
from linmod._solvers.ridge import Fit, Limits, solve_ridge
from linmod.exceptions import ConvergenceWarning, _warn


def fitted_ridge(owner: LinearModel, data: Data, problem: LeastSquares, fits: list[Fit], flat: bool) -> Fitted:
    if short := [fit for fit in fits if not fit.converged]:
        _warn(
            f"{type(owner).__name__}'s {short[0].solver} solver did not converge in {short[0].n_iter} iterations. "
            "Raise max_iter, tol or alpha.",
            ConvergenceWarning,
        )
    return linear_attributes(data, np.hstack([fit.coef for fit in fits]).T, *problem.centres, flat)


class LinearRegression(Regressor):
    """Least squares. If X is rank deficient, the solution of least norm.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int
        The rank of the centred X, decided with its columns scaled alike. Only for dense X, without `positive`.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        Its singular values. Likewise.
    """

    copy_X: CopyX = True
    tol: Annotated[float, number(0)("The relative accuracy for large sparse X, which is solved iteratively.")] = 1e-6
    positive: Positive = False

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y, sample_weight)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        problem = LeastSquares(data)
        fits = solve_ridge(problem, np.zeros(data.Y.shape[1]), "auto", self.positive, Limits(self.tol))
        fitted = fitted_ridge(self, data, problem, fits, data.y.ndim == 1)
        if not data.X.sparse and not self.positive:
            with factorising(data.X.shape):
                fitted.update(rank_=problem.rank, singular_=problem.singular_values().astype(data.X.source.dtype))
        return fitted


class _OnTargets(LinearModel):
    def _regression(self, data: Data) -> tuple[Data, Fitted]:
        """The regression problem, and the attributes that turn its predictions into labels."""
        return data, {}


class _Ridge(_OnTargets):
    alpha: Annotated[Any, (number(0) | ARRAY)("The strength of the penalty, or one for each target.")] = field(
        default=1.0, kw_only=False
    )
    copy_X: CopyX = True
    max_iter: Annotated[int | None, (NONE | integer(1))("The most iterations of an iterative solver.")] = None
    tol: Annotated[float, number(0)("The relative accuracy of an iterative solver.")] = 1e-4
    solver: Annotated[
        str,
        one_of("auto", "cholesky", "svd", "sparse_cg", "lsqr", "sag", "saga", "lbfgs")(
            "The method. 'auto' factorises, unless conjugate gradients cost less. 'lbfgs' is for `positive`."
        ),
    ] = "auto"
    positive: Positive = False
    random_state: RandomState = None

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y, sample_weight)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        signed, labels = self._regression(data)
        return self._solve(signed, LeastSquares(signed), self.alpha) | labels

    def _solve(self, data: Data, problem: LeastSquares, alpha: Input) -> Fitted:
        if self.positive and self.solver not in ("auto", "lbfgs"):
            raise ValueError(f"solver={self.solver!r} does not support positive fitting. Use 'auto' or 'lbfgs'.")
        if self.solver == "lbfgs" and not self.positive:
            raise ValueError("'lbfgs' solver can be used only when positive=True.")
        k, alphas = data.Y.shape[1], as_floats(alpha, "alpha").ravel()
        if len(alphas) not in (1, k):
            raise ValueError(f"Number of targets and number of penalties do not correspond: {len(alphas)} != {k}")
        if not 0 <= alphas.min() <= alphas.max() < np.inf:
            raise ValueError(f"alpha must be finite and non-negative, not {alpha}.")
        fits = solve_ridge(
            problem,
            alphas.repeat(k // len(alphas)),
            self.solver,
            self.positive,
            Limits(self.tol, self.max_iter, draw_seed(self.random_state) if self.solver in ("sag", "saga") else 0),
        )
        n_iter = None if self.solver in ("cholesky", "svd") else np.array([max(fit.n_iter, 1) for fit in fits])
        return fitted_ridge(self, data, problem, fits, k == 1) | {"n_iter_": n_iter, "solver_": fits[0].solver}


class Ridge(_Ridge, Regressor):
    """Least squares with an L2 penalty.

    Minimises ``sum((y - X w - b)²) + alpha * |w|²``, where the sum is weighted.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : None or ndarray of shape (n_targets,)
        None if `solver` names a factorisation. One that "auto" chose counts as 1.
    solver_ : str
        The method that was used.
    """


class _SignedTargets(_OnTargets, Classifier):
    """Classification as regression on +1 and -1. Each positive entry of a 2-D y is a label of its row."""

    class_weight: ClassWeight = None

    def _targets(self, y: Input, n_samples: int) -> Array:
        y = as_labels(y, n_samples)
        multilabel = y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "biuf" and len(np.unique(y)) <= 2
        return y if multilabel else as_vector(y, type(self).__name__)

    def _regression(self, data: Data) -> tuple[Data, Fitted]:
        weights = data.weights
        if data.y.ndim == 2:
            for column in data.y.T:
                weights = with_class_weights(self.class_weight, encode(column), weights)
            classes, members = np.arange(data.y.shape[1]), data.y > 0
        else:
            classes, codes = labels = self._labels(data)
            weights = with_class_weights(self.class_weight, labels, weights)
            members = codes[:, None] == np.arange(int(len(classes) == 2), len(classes))
        signed = data._replace(y=np.where(members, 1.0, -1.0), weights=weights)
        return signed, {"classes_": classes, "_multilabel": data.y.ndim == 2}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class RidgeClassifier(_Ridge, _SignedTargets):
    """`Ridge` on targets of +1 and -1, one for each class. It also has `classes_`."""


def ridge_regression(
    X: Input,
    y: Input,
    alpha: Input,
    *,
    sample_weight: Input = None,
    solver: str = "auto",
    max_iter: int | None = None,
    tol: float = 1e-4,
    verbose: int = 0,
    positive: bool = False,
    random_state: Any = None,
    return_n_iter: bool = False,
    return_intercept: bool = False,
    check_input: bool = True,
) -> Any:
    """Return the `coef_` of `Ridge`; then its `n_iter_` with `return_n_iter`, and `intercept_` with `return_intercept`.

    An intercept is fitted only if it is to be returned.
    """
    model = Ridge(
        alpha, fit_intercept=return_intercept, solver=solver, max_iter=max_iter, tol=tol, positive=positive,
        random_state=random_state,
    ).fit(X, y, sample_weight)  # fmt: skip
    if verbose:
        print(f"ridge_regression: solver {vars(model)['solver_']}, n_iter {vars(model)['n_iter_']}")
    extras = [vars(model)["n_iter_"]] * bool(return_n_iter) + [model.intercept_] * bool(return_intercept)
    return (model.coef_, *extras) if extras else model.coef_
