"""Fitting from batches or from Dask: which way each estimator takes."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from linmod._core import threads
from linmod._core.params import BOOL, check_arguments, integer
from linmod._core.sources import Batches, Source
from linmod._core.typing import Input
from linmod._estimators.batch_epochs import fit_by_epochs
from linmod._estimators.batch_moments import ONE_PASS, TooWideError, fit_by_moments
from linmod._estimators.batch_newton import fit_by_newton
from linmod._estimators.glm import _GLM
from linmod._estimators.logistic import LogisticRegression
from linmod._estimators.online import _Online
from linmod._estimators.ridge import _Ridge
from linmod._estimators.robust import HuberRegressor

Model = TypeVar("Model")
MAX_FEATURES = 4096


def fit_batches(
    estimator: Model,
    batches: Callable[[], Iterable[Any]] | Iterable[Any],
    *,
    classes: Input = None,
    max_features: int = MAX_FEATURES,
    verbose: int = False,
) -> Model:
    """Fit an estimator to rows that come in batches, as if to all of them at once, and return it.

    `n_passes_` then says how often the batches were read.

    Parameters
    ----------
    estimator
        A least-squares, elastic-net, LARS, Bayesian, logistic, GLM, Huber or stochastic estimator.
    batches : callable or iterable
        A callable that returns a fresh iterable of (X, y) or (X, y, sample_weight). A list will do too, and so will
        an iterator if one pass is enough.
    classes : array, optional
        For a stochastic classifier, which otherwise spends a pass on finding them.
    max_features : int
        The side of the largest square matrix to hold. With more features than this (times the classes, for a
        multinomial model), an L2 model makes more passes instead, and any other is refused.
    verbose : bool
        Whether to show each pass's progress.
    """
    check_arguments("fit_batches", max_features=(max_features, integer(0)), verbose=(verbose, BOOL | integer(0)))
    if not callable(batches) and not isinstance(batches, Iterable):
        raise TypeError(f"batches must be a callable or an iterable of (X, y), not {type(batches).__name__}.")
    shown = verbose or getattr(estimator, "verbose", False)
    return fit_source(estimator, lambda settings: Batches(settings, batches, shown), classes, max_features)


def fit_source(
    estimator: Any, make_source: Callable[[Any], Source], classes: Input = None, max_features: int = MAX_FEATURES
) -> Any:
    if not isinstance(estimator, (*ONE_PASS, LogisticRegression, _GLM, HuberRegressor, _Online)):
        raise TypeError(
            f"{type(estimator).__name__} cannot be fitted from batches or on Dask. linmod's least-squares, "
            "elastic-net, LARS, Bayesian, logistic, GLM, Huber and stochastic estimators can."
        )
    if classes is not None and not (isinstance(estimator, _Online) and estimator._estimator_type == "classifier"):
        raise ValueError("classes is only for the stochastic classifiers. The others find theirs as they go.")
    checked = copy.copy(estimator._checked())
    source = make_source(checked.__sklearn_clone__())  # unfitted, since it may travel with each task
    with threads.using(checked.n_jobs), threads.serial_blas(2**62):
        if isinstance(checked, _Online):
            fitted = fit_by_epochs(checked, source, classes)
        elif isinstance(checked, ONE_PASS):
            try:
                fitted = fit_by_moments(checked, source, max_features)
            except TooWideError:
                if not isinstance(checked, _Ridge) or checked.positive or not source.can_repeat:
                    raise
                fitted = fit_by_newton(checked, source, max_features)
        else:
            fitted = fit_by_newton(checked, source, max_features)
    return estimator._adopt(fitted | {"n_passes_": source.n_passes}, source.template())
