"""RANSAC: the fit of a random subset that most rows agree with."""

import copy
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import field
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from linmod._core.base import Data, Estimator
from linmod._core.inputs import check_finite
from linmod._core.params import (
    CALLABLE,
    INFINITY,
    NONE,
    REAL,
    Kind,
    RandomState,
    Verbose,
    draw_seed,
    integer,
    number,
    one_of,
)
from linmod._core.prediction import linear_scores
from linmod._core.progress import progress
from linmod._core.threads import serial_blas
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.ridge import LinearRegression
from linmod._solvers.direct import LeastSquares
from linmod._solvers.subsets import SubsetFits
from linmod.exceptions import ConvergenceWarning, _warn

_MODEL = Kind("an estimator", lambda value: all(hasattr(value, name) for name in ("fit", "predict", "score")))
_LIMIT = integer(0) | INFINITY
_SKIPS = "no_inliers", "invalid_data", "invalid_model"


class Trial(NamedTuple):
    """A candidate, or the reason why there is none. Its score and mask are computed only if it may be the best."""

    skipped: str | None = None
    inliers: int = 0
    score: Callable[[], float] = float
    mask: Callable[[], Array] = lambda: np.empty(0)


class RANSACRegressor(Estimator):
    """Fits an estimator to the largest set of rows that agree with its fit on a small random subset.

    Attributes
    ----------
    estimator_
        The final fit, on the inliers.
    inlier_mask_ : ndarray of shape (n_samples,)
    n_trials_, n_skips_no_inliers_, n_skips_invalid_data_, n_skips_invalid_model_ : int
    """

    estimator: Annotated[Any, (NONE | _MODEL)("The model. None means `LinearRegression`.")] = field(
        default=None, kw_only=False
    )
    min_samples: Annotated[
        Any,
        (NONE | integer(1) | number(0, 1, above=True))("The rows in a subset, or their share. None is n_features + 1."),
    ] = None
    residual_threshold: Annotated[
        float | None, (NONE | number(0))("The largest loss of an inlier. None is y's median absolute deviation.")
    ] = None
    is_data_valid: Annotated[Any, (NONE | CALLABLE)("Asked (X, y) whether to fit a subset.")] = None
    is_model_valid: Annotated[Any, (NONE | CALLABLE)("Asked (model, X, y) whether to consider a subset's fit.")] = None
    max_trials: Annotated[float, _LIMIT("The most subsets.")] = 100
    max_skips: Annotated[float, _LIMIT("The most subsets that may be passed over.")] = math.inf
    stop_n_inliers: Annotated[float, _LIMIT("Stop on finding this many inliers.")] = math.inf
    stop_score: Annotated[float, REAL("Stop on finding this score.")] = math.inf
    stop_probability: Annotated[
        float, number(0, 1)("Stop when a subset free of outliers is this likely to have been drawn.")
    ] = 0.99
    loss: Annotated[
        Any, (one_of("absolute_error", "squared_error") | CALLABLE)("Each row's loss, from (y, predictions).")
    ] = "absolute_error"
    random_state: RandomState = None
    verbose: Verbose = False

    _estimator_type: ClassVar[str] = "regressor"
    estimator_: ClassVar[Any]

    def fit(self, X: Input, y: Input, sample_weight: Input = None, **fit_params: Any) -> Self:
        """Fit the model. Weights and `fit_params` go to the estimator, and rows of weight 0 are absent."""
        return self._checked_fit(X, y, sample_weight, **fit_params)

    def _new_estimator(self, seed: int) -> Any:
        if self.estimator is None:
            return LinearRegression()
        estimator = getattr(self.estimator, "__sklearn_clone__", partial(copy.deepcopy, self.estimator))()
        if getattr(estimator, "random_state", 0) is None:
            estimator.random_state = seed % 2**32
        return estimator

    def _subset_size(self, n: int, p: int) -> int:
        if (
            self.min_samples is None
            and self.estimator is not None
            and type(self.estimator).__name__ != "LinearRegression"
        ):
            raise ValueError("`min_samples` needs to be explicitly set when estimator is not a LinearRegression.")
        size = (
            p + 1
            if self.min_samples is None
            else math.ceil(self.min_samples * n)
            if self.min_samples < 1
            else int(self.min_samples)
        )
        if size > n:
            raise ValueError(f"`min_samples` may not be larger than number of samples: n_samples = {n}.")
        return size

    def _fit(self, data: Data, **fit_params: Any) -> Fitted:
        check_finite(data.X.source, "X")
        rows, present = data.weighted_rows()
        (n, p), seed = rows.X.shape, draw_seed(self.random_state)
        size, estimator = self._subset_size(n, p), self._new_estimator(seed)
        if data.weights is not None and not {"sample_weight", "params", "kwargs"} & set(
            inspect.signature(estimator.fit).parameters
        ):
            raise ValueError(f"{type(estimator).__name__} does not support sample_weight.")
        extras = {name: np.asarray(value)[present] for name, value in fit_params.items()}
        extras |= {} if rows.weights is None else {"sample_weight": rows.weights}

        def fit_on(chosen: Array) -> Any:
            estimator.fit(
                rows.X.source[chosen], rows.y[chosen], **{name: value[chosen] for name, value in extras.items()}
            )
            return estimator

        with serial_blas(data.X.size), progress(self.max_trials, "trial", self.verbose) as advance:
            best, figures = self._search(self._trials(rows, size, seed, fit_on), n, size, advance)
            mask, inliers = np.zeros(len(data.y), bool), np.flatnonzero(best.mask())
            mask[present[inliers]] = True
            return figures | {"estimator_": fit_on(inliers), "inlier_mask_": mask}

    def _search(
        self, trials: Iterator[Trial], n: int, size: int, advance: Callable[[int], object]
    ) -> tuple[Trial, Fitted]:
        best, best_score, skips, count, most = Trial(), -math.inf, Counter[str](), 0, self.max_trials
        while count < most and skips.total() <= self.max_skips:
            trial, count = next(trials), count + 1
            advance(1)
            if trial.skipped or trial.inliers < max(best.inliers, 1):
                skips[trial.skipped or "no_inliers"] += 1
                continue
            if (score := trial.score()) < best_score and trial.inliers == best.inliers:
                continue
            best, best_score = trial, score
            most = min(most, _trials_needed((best.inliers / n) ** size, self.stop_probability))
            if best.inliers >= self.stop_n_inliers or score >= self.stop_score:
                break
        figures = {"n_trials_": count} | {f"n_skips_{reason}_": skips[reason] for reason in _SKIPS}
        if not best.inliers:
            if not self.__sklearn_is_fitted__():  # they say what went wrong, and there is no fit for them to spoil
                vars(self).update(figures)
            raise ValueError(
                f"RANSAC could not find a valid consensus set in {count} trials, skipped for {dict(skips)}. Raise "
                "residual_threshold, max_trials or max_skips, or relax is_data_valid and is_model_valid."
            )
        if skips.total() > self.max_skips:
            _warn(
                f"RANSAC stopped after {count} trials, at max_skips={self.max_skips}: {dict(skips)}.",
                ConvergenceWarning,
            )
        return best, figures

    def _trials(self, data: Data, size: int, seed: int, fit_on: Callable[[Array], Any]) -> Iterator[Trial]:
        deviations = np.abs(data.y - np.median(data.y))
        threshold = float(np.median(deviations)) if self.residual_threshold is None else self.residual_threshold
        squared, (n, p) = self.loss == "squared_error", data.X.shape
        if squared and self.residual_threshold is None:
            threshold **= 2  # so that y's units do not matter
        # Rows that lie on the fit count as inliers, whatever rounding has done to them.
        rounding = 1e-9 * float(np.median(deviations[deviations > 0])) if deviations.any() else 0.0
        rounding += 8 * float(np.finfo(data.X.source.dtype).eps * np.median(np.abs(data.y)))
        reach = (threshold**0.5 if squared else threshold) + rounding
        fits = SubsetFits(data.X, data.Y[:, 0], True) if p < min(size, 500) else None
        plain = self.estimator is self.is_data_valid is self.is_model_valid is None and not callable(self.loss)
        if fits and plain and data.y.ndim == 1:
            return _compiled_trials(fits, size, seed, reach, level_first=not np.median(deviations))
        return self._general_trials(
            data, _subsets(fits, n, size, seed), fit_on, threshold if callable(self.loss) else reach ** (1 + squared)
        )

    def _general_trials(
        self, data: Data, subsets: Iterator[Array], fit_on: Callable[[Array], Any], threshold: float
    ) -> Iterator[Trial]:
        X, y = data.X.source, data.y
        for rows in subsets:
            if self.is_data_valid and not self.is_data_valid(X[rows], y[rows]):
                yield Trial("invalid_data")
                continue
            model = fit_on(rows)
            if self.is_model_valid and not self.is_model_valid(model, X[rows], y[rows]):
                yield Trial("invalid_model")
                continue
            predicted = np.reshape(model.predict(X), y.shape)
            errors = (np.abs(y - predicted) ** (1 + (self.loss == "squared_error"))).reshape(len(y), -1).sum(1)
            mask = (self.loss(y, predicted) if callable(self.loss) else errors) <= threshold
            chosen = np.flatnonzero(mask)
            yield Trial(None, len(chosen), lambda m=model, i=chosen: m.score(X[i], y[i]), mask.copy)  # type: ignore[misc]

    def predict(self, X: Input) -> Array:
        """Return the final fit's predictions."""
        plain = type(X) is np.ndarray and X.shape[1:] == (self.__dict__.get("n_features_in_"),)
        if not plain or self.estimator is not None or "feature_names_in_" in self.__dict__:
            X = self._checked_input(X).source
        return self.estimator_.predict(X)

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """Return the final fit's score."""
        X = self._checked_input(X)
        return self.estimator_.score(X.source, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.regressor_tags, tags.target_tags.multi_output = RegressorTags(), True
        return tags


def _trials_needed(clean: float, probability: float) -> float:
    """To draw, with this probability, a subset that is free of outliers, as `clean` of them are."""
    if clean >= 1 or not probability:
        return 1 if probability else 0
    return math.ceil(math.log(max(1 - probability, 2e-16)) / math.log1p(-clean)) if clean > 1e-15 else math.inf


def _subsets(fits: SubsetFits | None, n: int, size: int, seed: int) -> Iterator[Array]:
    rng, drawn = np.random.default_rng(seed), 0
    while True:
        if fits is None:
            yield rng.choice(n, size, replace=False)
            continue
        fits.fit(subsets := np.empty((16, size), np.intp), seed, drawn)
        yield from subsets
        drawn += 16


def _compiled_trials(fits: SubsetFits, size: int, seed: int, threshold: float, level_first: bool) -> Iterator[Trial]:
    """Trials in batches. With `level_first`, the first is the constant that most targets equal."""

    def within(theta: Array) -> Array:
        fitted = linear_scores(fits.X, theta[:-1], theta[-1] - fits.shift @ theta[:-1])
        return np.abs(fits.y - fitted) <= threshold * (1 + 1e-9)

    def mask(theta: Array) -> Array:
        """A minimal subset's fit is noisy, so the fit on its inliers chooses again (Chum, Matas and Kittler, 2003)."""
        first = within(theta)
        coef = (refit := LeastSquares(Data(fits.X, fits.y, first * 1.0, None, True))).solve(0, np.arange(1))
        if coef is None:
            return first
        x_centre, y_centre = refit.centres
        second = within(np.append(coef, y_centre + (fits.shift - x_centre) @ coef))
        return second if second.sum() > first.sum() else first

    drawn, batch = 0, 32
    while True:
        models, sound = fits.fit(np.empty((batch, size), np.intp), seed, drawn)
        if level_first and not drawn:
            models[0], sound[0] = 0, True
        thetas = fits.parameters(models)
        for theta, valid, inliers, score in zip(thetas.T, sound, *fits.consensus(thetas, threshold), strict=True):
            yield (
                Trial(None, int(inliers), partial(float, score), partial(mask, theta))
                if valid
                else Trial("invalid_data")
            )
        drawn, batch = drawn + batch, 96
