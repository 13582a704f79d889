"""Bayesian linear regression."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.linear import Regressor, linear_attributes
from linmod._core.params import BOOL, NONE, CopyX, MaxIter, Verbose, number
from linmod._core.prediction import predict_checked
from linmod._core.threads import serial_blas, spans
from linmod._core.typing import Array, Fitted, Input
from linmod._solvers.direct import LeastSquares
from linmod._solvers.evidence import Gamma, Posterior, Settings, bayesian_ridge, relevance_determination
from linmod.exceptions import ConvergenceWarning, _warn


class _Bayesian(Regressor):
    max_iter: MaxIter = 300
    tol: Annotated[
        float, number(0)("Stop when the coefficients' total change is under this; relatively, in extreme units.")
    ] = 1e-3
    alpha_1: Annotated[float, number(0)("The shape of the Gamma prior on the noise's precision.")] = 1e-6
    alpha_2: Annotated[float, number(0)("The rate of that prior.")] = 1e-6
    lambda_1: Annotated[float, number(0)("The shape of the Gamma prior on the weights' precision.")] = 1e-6
    lambda_2: Annotated[float, number(0)("The rate of that prior.")] = 1e-6
    compute_score: Annotated[bool, BOOL("Whether to keep the log evidence at each iteration, in `scores_`.")] = False
    copy_X: CopyX = True
    verbose: Verbose = False

    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)

    def _posterior(self, problem: LeastSquares, settings: Settings) -> Posterior:
        raise NotImplementedError

    def _fit(self, data: Data, **options: Any) -> Fitted:
        priors = Gamma(self.alpha_1, self.alpha_2), Gamma(self.lambda_1, self.lambda_2)
        problem, dtype = LeastSquares(data), data.X.source.dtype
        with serial_blas(data.X.size if min(data.X.shape) < 1500 and data.X.shape[1] < 3000 else 0):
            found = self._posterior(problem, Settings(*priors, self.tol, self.max_iter, self.compute_score))
        if not found.converged:
            _warn(f"{type(self).__name__} did not converge in max_iter={self.max_iter} iterations.", ConvergenceWarning)
        elif self.verbose:
            print(f"Converged after {found.n_iter} iterations")
        return linear_attributes(data, found.coef[None], *problem.centres, True) | {
            "alpha_": found.noise,
            "lambda_": found.precisions,
            "sigma_": found.covariance.astype(dtype, copy=False),
            "scores_": np.array(found.scores) if self.compute_score else [],
            "n_iter_": found.n_iter,
            "X_offset_": problem.centres[0],
            "X_scale_": np.ones(len(found.coef), dtype),
        }

    def _uncertain(self) -> Array | slice:
        """The columns that `sigma_` covers."""
        return slice(None)

    def predict(self, X: Input, return_std: bool = False) -> Any:
        """Return the predictions, and with `return_std` also the standard deviations of y about them."""
        if not return_std:
            return super().predict(X)
        X = self._checked_input(X)
        mean, state, columns = predict_checked(X, vars(self), "identity"), vars(self), self._uncertain()
        variance, source = np.empty(len(mean)), X.source.tocsr() if X.sparse else X.source
        for start, stop in spans(len(mean), X.shape[0] * X.shape[1] // 2**20):
            rows = source[start:stop].toarray() if X.sparse else source[start:stop]
            rows = (rows - state["X_offset_"])[:, columns]
            variance[start:stop] = np.einsum("ij,ij->i", rows @ state["sigma_"], rows)
        return mean, np.sqrt(np.maximum(variance, 0) + 1 / state["alpha_"]).astype(mean.dtype, copy=False)


class BayesianRidge(_Bayesian):
    """Ridge regression whose penalty and noise level maximise the evidence (MacKay, 1992).

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The posterior mean.
    intercept_ : float
    sigma_ : ndarray of shape (n_features, n_features)
        The posterior covariance.
    alpha_, lambda_ : float
        The precisions of the noise and of the weights.
    scores_ : ndarray of shape (n_iter_ + 1,)
        The log marginal likelihood plus the log priors of the precisions, from the first values to the last.
    n_iter_ : int
    X_offset_, X_scale_ : ndarray of shape (n_features,)
        The columns' centres, and ones.
    """

    alpha_init: Annotated[float | None, (NONE | number(0))("The noise's first precision. None means 1 / var(y).")] = (
        None
    )
    lambda_init: Annotated[
        float | None,
        (NONE | number(0))("The weights' first precision. None means 1, or less if that outweighs the data."),
    ] = None

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit the model. A weight counts as that many observations."""
        return self._checked_fit(X, y, sample_weight)

    def _posterior(self, problem: LeastSquares, settings: Settings) -> Posterior:
        return bayesian_ridge(problem, settings, self.alpha_init, self.lambda_init)


class ARDRegression(_Bayesian):
    """Automatic relevance determination: `BayesianRidge` with a precision for each weight, which prunes columns.

    The attributes are those of `BayesianRidge`. `lambda_` has an entry for each feature, `sigma_` covers the
    columns that are kept, and `scores_` begins after the first update.
    """

    threshold_lambda: Annotated[float, number(0)("A weight whose precision passes this is set to 0.")] = 1e4

    def fit(self, X: Input, y: Input) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y)

    def _posterior(self, problem: LeastSquares, settings: Settings) -> Posterior:
        return relevance_determination(problem, settings, self.threshold_lambda)

    def _uncertain(self) -> Array:
        precisions, kept = vars(self)["lambda_"], len(vars(self)["sigma_"])
        return np.sort(np.argsort(precisions)[:kept])  # threshold_lambda may have been set anew since the fit
