"""Ridge with alpha chosen by cross-validation."""

from dataclasses import field
from typing import Annotated, Any, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.linear import Regressor, linear_attributes
from linmod._core.metrics import Scoring, comparable, make_scorer
from linmod._core.params import ARRAY, BOOL, FOLDS, NONE, as_sequence, integer, number, one_of
from linmod._core.progress import map_with_progress
from linmod._core.splits import Fold, make_folds
from linmod._core.threads import factorising
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.ridge import _OnTargets, _SignedTargets, fitted_ridge
from linmod._solvers.direct import LeastSquares
from linmod._solvers.problems import MAX_GRAM
from linmod._solvers.ridge import Limits, solve_ridge
from linmod._solvers.spectrum import Inverses, Spectrum


class _RidgeCV(_OnTargets):
    alphas: Annotated[Any, (number(0) | ARRAY)("The strengths of penalty to choose from.")] = field(
        default=(0.1, 1.0, 10.0), kw_only=False
    )
    scoring: Scoring = None
    cv: Annotated[Any, FOLDS("The folds. None leaves out each row in turn, at the cost of one fit.")] = None
    store_cv_results: Annotated[bool, BOOL("Whether to keep the leave-one-out results, in `cv_results_`.")] = False
    verbose: Annotated[int, (BOOL | integer(0))("Whether to show progress through the folds of `cv`.")] = False

    def fit(self, X: Input, y: Input, sample_weight: Input = None, **params: Any) -> Self:
        """Choose alpha, and fit on all rows. `params`, such as `groups`, go to the splitter."""
        return self._checked_fit(X, y, sample_weight, **params)

    def _fit(self, data: Data, **params: Any) -> Fitted:
        alphas, per_target = as_sequence(self.alphas, "alphas"), getattr(self, "alpha_per_target", False)
        signed, fitted = self._regression(data)
        problem, k = LeastSquares(signed), signed.Y.shape[1]
        with factorising(data.X.shape):
            if self.cv is None and not params:
                if not alphas.all():
                    raise ValueError(f"alphas[{alphas.argmin()}] == 0, must be > 0.0 for leave-one-out.")
                mode = getattr(self, "gcv_mode", None) or "auto"
                spectrum = (mode == "auto" and Inverses.of(problem, alphas)) or Spectrum(
                    problem, alphas.min(), mode == "svd"
                )
                scores = self._leave_one_out(data, spectrum, alphas, per_target and signed.y.ndim == 2, fitted)
            elif self.store_cv_results or per_target:
                raise ValueError(
                    f"cv!=None and {'alpha_per_target' if per_target else 'store_cv_results'}=True are incompatible"
                )
            else:
                spectrum, scores = None, self._validate(data, alphas, fitted, params)
            best = comparable(scores).argmax(-1)
            if spectrum:
                fitted |= linear_attributes(signed, spectrum.coef(alphas[best]).T, *problem.centres, k == 1)
            else:
                fitted |= self._fit_at(signed, problem, alphas[best])
        chosen, score = alphas[best], np.take_along_axis(scores, best[..., None], -1)[..., 0][()]
        return fitted | {"alpha_": chosen if k > 1 else np.ravel(chosen)[0], "best_score_": score}

    def _fit_at(self, data: Data, problem: LeastSquares, alpha: float) -> Fitted:
        fits = solve_ridge(problem, np.full(data.Y.shape[1], alpha), "auto", False, Limits(1e-6))
        return fitted_ridge(self, data, problem, fits, len(fits) == 1)

    def _leave_one_out(
        self, data: Data, spectrum: Spectrum | Inverses, alphas: Array, per_target: bool, fitted: Fitted
    ) -> Array:
        """Return the score of each alpha, for each target if `per_target`. It adds `cv_results_` to `fitted`."""
        problem, (n, k) = spectrum.problem, spectrum.problem.Y.shape
        results = np.empty((n, k, len(alphas))) if self.scoring or self.store_cv_results else None
        totals = {}

        def use(rows: slice, residuals: Array) -> None:
            values = (
                problem.Y[rows, :, None] - residuals
                if self.scoring
                else (residuals * problem.row_scale[rows, None]) ** 2
            )
            totals[rows.start] = values.sum(0)
            if results is not None:
                results[rows] = values

        if n < 2:
            raise ValueError("Leave-one-out needs at least 2 samples, but n_samples=1.")
        spectrum.leave_one_out(alphas, use)
        if self.store_cv_results and results is not None:
            fitted["cv_results_"] = (
                results[:, 0] if data.y.ndim == 1 and "classes_" not in fitted else results
            ).astype(data.X.source.dtype)
        if not self.scoring or results is None:
            errors = np.sum([totals[start] for start in sorted(totals)], 0) / n
            return -errors if per_target else -errors.mean(0)
        # The scorer gets a model that returns its input, and the predictions as that input.
        scorer, width = make_scorer(self.scoring), 1 if per_target else k
        model = self._with(fitted | {"coef_": np.eye(width) if width > 1 else np.ones(1), "intercept_": 0.0})
        parts = [(results[:, [t]], data.y[:, t]) for t in range(k)] if per_target else [(results, data.y)]
        scores = np.array([[scorer(model, P[:, :, i], y, data.weights) for i in range(len(alphas))] for P, y in parts])
        return scores if per_target else scores[0]

    def _validate(self, data: Data, alphas: Array, fitted: Fitted, params: dict[str, Any]) -> Array:
        """The mean score of each alpha over the folds."""
        scorer = make_scorer(self.scoring or ("accuracy" if fitted else "r2"))
        folds = make_folds(self.cv, data, stratify=bool(fitted) and data.y.ndim == 1, **params)

        def validate(fold: Fold) -> Array:
            row = np.empty(len(alphas))
            train = self._regression(data._replace(weights=fold.train_weights(data.weights, len(data.y))))[0]
            problem, flat = LeastSquares(train), train.Y.shape[1] == 1
            spectrum = Spectrum(problem, alphas.min()) if len(alphas) > 8 and min(data.X.shape) <= MAX_GRAM else None
            test = fold.test_data(data)
            for i, alpha in enumerate(alphas):
                if spectrum:
                    found = linear_attributes(train, spectrum.coef(alpha).T, *problem.centres, flat)
                else:
                    found = self._fit_at(train, problem, alpha)
                row[i] = scorer(self._with(fitted | found), *test)
            return row

        return np.mean(map_with_progress(validate, folds, 0, "fold", self.verbose), 0)


class RidgeCV(_RidgeCV, Regressor):
    """`Ridge`, with the alpha that scores best in cross-validation.

    The default score is minus the mean squared error for leave-one-out, and R² for other folds.

    Attributes
    ----------
    alpha_, best_score_ : float, or ndarray of shape (n_targets,) with `alpha_per_target`
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        Each row's weighted squared error when it is left out, or with `scoring` its prediction.
    coef_, intercept_
        Those of the fit on all rows.
    """

    gcv_mode: Annotated[
        str | None,
        (NONE | one_of("auto", "eigen", "svd"))(
            "'svd' always factorises X. 'eigen' uses X'X or XX' where that is accurate, and 'auto' the fastest way."
        ),
    ] = None
    alpha_per_target: Annotated[bool, BOOL("Whether each target gets its own alpha. Only for leave-one-out.")] = False


class RidgeClassifierCV(_SignedTargets, _RidgeCV):
    """`RidgeClassifier`, with the alpha that scores best in cross-validation.

    The default score is minus the mean squared error for leave-one-out, and accuracy for other folds. A number of
    folds keeps the classes' shares in each. The attributes are those of `RidgeCV`, and `classes_`.
    """
