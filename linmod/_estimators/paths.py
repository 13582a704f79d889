"""Penalty paths for every family, and their cross-validation."""

from dataclasses import field
from numbers import Integral
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from linmod._core import threads
from linmod._core.base import Data, Estimator
from linmod._core.linear import as_vector
from linmod._core.memory import check_room
from linmod._core.metrics import Scoring, make_scorer
from linmod._core.params import ARRAY, FOLDS, NONE, Kind, Verbose, as_sequence, integer, number
from linmod._core.progress import map_with_progress, progress
from linmod._core.selection import CvRule, choose
from linmod._core.splits import make_folds
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.elastic_net import ElasticNet, Lasso
from linmod._estimators.tracks import Track, track_kind


class PenaltyPath(NamedTuple):
    """The fits of one estimator at falling alphas.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
    coefs, intercepts : ndarray
        The estimator's `coef_` and `intercept_`, with a first axis for the alphas.
    n_nonzero : ndarray of shape (n_alphas,)
        The number of features in use.
    deviance_explained : ndarray of shape (n_alphas,)
        On the fitted rows, as a share of the deviance of the model with no features.
    feature_names, classes : ndarray or None
    """

    alphas: Array
    coefs: Array
    intercepts: Array
    n_nonzero: Array
    deviance_explained: Array
    feature_names: Array | None
    classes: Array | None


PenaltyPath.__module__ = "linmod"
_ESTIMATOR = Kind("an estimator", lambda value: hasattr(value, "fit") and not isinstance(value, type))


class _Path(Estimator):
    estimator: Annotated[
        Any, (NONE | _ESTIMATOR)("An elastic-net, ridge, logistic or GLM estimator. None means `Lasso`.")
    ] = field(default=None, kw_only=False)
    alphas: Annotated[
        Any, (integer(1) | ARRAY)("The alphas, in the estimator's own units; or how many to take from the data.")
    ] = 100
    eps: Annotated[
        float | None,
        (NONE | number(0, 1, above=True))(
            "The smallest alpha of an automatic L1 grid, over its largest. None is 0.01 for wide X, and else 1e-4."
        ),
    ] = None
    max_nonzero: Annotated[
        int | None, (NONE | integer(0))("End the path before the first alpha that uses more features than this.")
    ] = None
    verbose: Verbose = False

    @property
    def _template(self) -> Any:
        return Lasso() if self.estimator is None else self.estimator

    def _checked_data(self, X: Input, y: Input, sample_weight: Input = None) -> Data:
        track_kind(self._template)
        data = self._template._checked_data(X, y, sample_weight)
        # Its several targets would each need a grid of their own.
        return data._replace(y=as_vector(data.y, "A path")) if isinstance(self._template, ElasticNet) else data

    def _fit(self, data: Data, **params: Any) -> Fitted:
        estimator = self._template.__sklearn_clone__()._checked()
        with threads.using(estimator.n_jobs), threads.serial_blas(data.X.size):
            track = track_kind(estimator)(estimator, data)
            fitted = self._on_track(track, data, **params)
        track.report()
        return fitted

    def _on_track(self, track: Track, data: Data, **params: Any) -> Fitted:
        return {"path_": self._follow(track, data, self._grid(track, data))}

    def _grid(self, track: Track, data: Data) -> Array:
        if isinstance(self.alphas, Integral):
            alphas = track.grid(int(self.alphas), self.eps or (0.01 if data.X.shape[0] < data.X.shape[1] else 1e-4))
        else:
            alphas = np.sort(as_sequence(self.alphas, "alphas"))[::-1].copy()
        track.settle(alphas)
        return alphas

    def _follow(self, track: Track, data: Data, alphas: Array) -> PenaltyPath:
        figures: list[tuple[Any, Any, float]] = []
        with progress(len(alphas), "alpha", self.verbose) as advance:
            for i, (fitted, deviance) in enumerate(track.follow(alphas)):
                coef = fitted["coef_"]
                if not i:
                    check_room("The path", (len(alphas), *coef.shape), coef.itemsize)
                    coefs = np.empty((len(alphas), *coef.shape), coef.dtype)
                used = np.count_nonzero(coef != 0 if coef.size == coef.shape[-1] else coef.any(0)) - track.fixed
                if self.max_nonzero is not None and used > self.max_nonzero:
                    break
                coefs[i] = coef
                figures.append((fitted["intercept_"], used, deviance))
                advance(1)
        if not figures:
            raise ValueError(f"max_nonzero={self.max_nonzero} leaves no path: the largest alpha uses {used} features.")
        (intercepts, counts, deviances), null = map(np.array, zip(*figures, strict=True)), track.null_deviance()
        explained, end = 1 - np.maximum(deviances, 0) / null if null > 0 else 0 * deviances, len(figures)
        return PenaltyPath(alphas[:end], coefs[:end], intercepts, counts, explained, data.names, fitted.get("classes_"))


def fit_path(
    estimator: Any,
    X: Input,
    y: Input,
    alphas: Input = 100,
    *,
    sample_weight: Input = None,
    eps: float | None = None,
    max_nonzero: int | None = None,
    verbose: int = False,
) -> PenaltyPath:
    """Fit an elastic-net, ridge, logistic or GLM estimator at each of a falling sequence of alphas.

    All its settings but alpha are honoured, and it is left unfitted. The other parameters are those of `PathCV`.
    """
    path = _Path(estimator, alphas=alphas, eps=eps, max_nonzero=max_nonzero, verbose=verbose)
    return vars(path._checked_fit(X, y, sample_weight))["path_"]


_Path.__name__ = "fit_path"  # as its errors should call it


class PathCV(_Path):
    """Chooses an estimator's alpha by cross-validating its path, and then predicts as the refitted estimator.

    Attributes
    ----------
    alpha_ : float
        The one that `cv_rule` chose, out of the next two.
    alpha_min_, alpha_1se_ : float
    alphas_ : ndarray of shape (n_alphas,)
    loss_path_ : ndarray of shape (n_alphas, n_folds)
        The mean deviance of the test rows; or with `scoring`, minus the score.
    path_ : PenaltyPath
        On all rows.
    estimator_
        The fit on all rows at `alpha_`. Its `coef_`, `intercept_` and `classes_` are attributes here too, and its
        `predict_proba`, `predict_log_proba` and `decision_function` are methods.
    """

    cv: Annotated[Any, FOLDS("The folds. A number keeps a classifier's class shares in each; None gives 5.")] = None
    scoring: Scoring = None
    cv_rule: CvRule = "min"

    estimator_: ClassVar[Any]

    @property
    def _estimator_type(self) -> Any:  # type: ignore[override]
        return getattr(self._template, "_estimator_type", None)

    def fit(self, X: Input, y: Input, sample_weight: Input = None, **params: Any) -> Self:
        """Choose alpha, by deviance unless `scoring` is set. `params`, such as `groups`, go to the splitter."""
        return self._checked_fit(X, y, sample_weight, **params)

    def _on_track(self, track: Track, data: Data, **params: Any) -> Fitted:
        folds = make_folds(self.cv, data, self._estimator_type == "classifier" and data.y.ndim == 1, **params)
        scorer = None if self.scoring is None else make_scorer(self.scoring)
        alphas, paths = self._grid(track, data), []
        if self.max_nonzero is not None:  # then it decides how far the folds go
            alphas = (paths := [self._follow(track, data, alphas)])[0].alphas

        def solve(i: int) -> Any:
            if i == len(folds):
                return self._follow(track, data, alphas)
            if scorer is None:
                return track.losses(i, alphas)
            test, stations = folds[i].test_data(data), track.on(folds[i]).follow(alphas)
            return [-scorer(track.estimator._with(station.fitted), *test) for station in stations]

        track.prepare(folds, len(alphas))
        jobs, work = range(len(folds) + (not paths)), len(folds) * len(alphas) * track.work_per_alpha
        *curves, path = map_with_progress(solve, jobs, work, "fold", self.verbose) + paths
        losses = np.transpose(curves)
        choice = choose(losses[None], path.alphas)
        best = choice.by(self.cv_rule)
        refit = track.estimator._refitted(data, float(path.alphas[best]), path.coefs[best], path.intercepts[best])
        fitted = {"alphas_": path.alphas, "loss_path_": losses, "path_": path, "estimator_": refit}
        return fitted | choice.attributes(path.alphas, self.cv_rule)

    def __getattr__(self, name: str) -> Any:
        if name not in ("coef_", "intercept_", "classes_", "predict_proba", "predict_log_proba", "decision_function"):
            raise AttributeError(f"'PathCV' object has no attribute {name!r}")
        return getattr(self._current, name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self.estimator_ if name in ("coef_", "intercept_") else self, name, value)

    @property
    def _current(self) -> Any:
        """The refit; or before that a clone, which has the same methods and raises as an unfitted estimator does."""
        return self.__dict__.get("estimator_") or self._template.__sklearn_clone__()

    def predict(self, X: Input) -> Array:
        """Return the refitted estimator's predictions."""
        return self._current.predict(X)

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """Return the refitted estimator's score."""
        return self._current.score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = self._template.__sklearn_tags__()
        tags.target_tags.multi_output &= not isinstance(self._template, ElasticNet)
        return tags
