"""Scores of predictions. Higher is better, and several targets count equally."""

import inspect
from collections.abc import Callable
from importlib.util import find_spec
from typing import Annotated, Any

import numpy as np

from linmod._core.inputs import as_floats
from linmod._core.params import CALLABLE, NONE, Kind
from linmod._core.typing import Array, Input
from linmod.exceptions import _warn

Scorer = Callable[[Any, Input, Array, Array | None], float]  # from a model, X, y and weights
_NAME = Kind("a scorer's name", lambda value: isinstance(value, str))
Scoring = Annotated[
    Any, (NONE | _NAME | CALLABLE)("What to maximise: one of scikit-learn's names, or scorer(model, X, y).")
]


def r2(y: Array, predicted: Array, weights: Array | None) -> float:
    """A constant target scores 1 if it is predicted exactly, and otherwise 0."""
    if len(y) < 2:
        return np.nan
    error = np.average((y - predicted) ** 2, 0, weights)
    shifted = y - y[0 if weights is None else weights.argmax()]
    variance = np.average((shifted - np.average(shifted, 0, weights)) ** 2, 0, weights)
    return float(np.mean(np.where(variance > 0, 1 - error / np.where(variance > 0, variance, 1), error == 0)))


def accuracy(y: Array, predicted: Array, weights: Array | None) -> float:
    """With several labels to a row, all must be right."""
    if "O" not in (y.dtype.kind, predicted.dtype.kind) and (y.dtype.kind in "biuf") != (predicted.dtype.kind in "biuf"):
        raise ValueError(f"y holds {y.dtype}, but the classes are {predicted.dtype}: strings never equal numbers.")
    return float(np.average((y.reshape(predicted.shape) == predicted).reshape(len(y), -1).all(1), weights=weights))


def _mean(values: Array, weights: Array | None) -> float:
    return float(np.average(values, 0, weights).mean())


def _log_loss(model: Any, X: Input, y: Array, weights: Array | None) -> float:
    chances = model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return _mean(np.log(np.maximum(chances, np.finfo(chances.dtype).eps)), weights)


def _brier_score(model: Any, X: Input, y: Array, weights: Array | None) -> float:
    errors = (model.predict_proba(X) - (y[:, None] == model.classes_)) ** 2
    return -_mean(errors.sum(1), weights) / (2 if len(model.classes_) == 2 else 1)


def _of_predictions(metric: Callable[[Array, Array, Array | None], float]) -> Scorer:
    def score(model: Any, X: Input, y: Array, weights: Array | None) -> float:
        return metric(as_floats(y, "y"), as_floats(model.predict(X), "y").reshape(y.shape), weights)

    return score


_SCORERS: dict[str, Scorer] = {
    "r2": _of_predictions(r2),
    "accuracy": lambda model, X, y, weights: accuracy(y, model.predict(X), weights),
    "neg_mean_squared_error": _of_predictions(lambda y, f, w: -_mean((y - f) ** 2, w)),
    "neg_root_mean_squared_error": _of_predictions(
        lambda y, f, w: -float(np.mean(np.average((y - f) ** 2, 0, w) ** 0.5))
    ),
    "neg_mean_absolute_error": _of_predictions(lambda y, f, w: -_mean(np.abs(y - f), w)),
    "neg_log_loss": _log_loss,
    "neg_brier_score": _brier_score,
}


def make_scorer(scoring: Any) -> Scorer:
    """From a name, or from a callable (model, X, y). scikit-learn is asked only for names that are not known here."""
    if isinstance(scoring, str):
        if scoring in _SCORERS:
            return _SCORERS[scoring]
        if not find_spec("sklearn"):
            raise ValueError(
                f"Without scikit-learn, scoring must be a callable or one of {sorted(_SCORERS)}, not {scoring!r}."
            )
        from sklearn.metrics import get_scorer

        scoring = get_scorer(scoring)
    takes_weights = "sample_weight" in inspect.signature(scoring).parameters
    if hasattr(scoring, "get_metadata_routing"):  # `set_score_request(sample_weight=False)` declines them
        requests = getattr(scoring.get_metadata_routing(), "score", None)
        takes_weights &= requests is None or requests.requests.get("sample_weight") is not False

    def score(model: Any, X: Input, y: Array, weights: Array | None) -> float:
        if takes_weights and weights is not None:
            try:
                return float(scoring(model, X, y, sample_weight=weights))
            except TypeError as error:  # scikit-learn's scorers list the argument even if their metric lacks it
                if "sample_weight" not in str(error):
                    raise
                _warn(f"The scorer {scoring} takes no sample_weight, so the scores are unweighted.")
        return float(scoring(model, X, y))

    return score


def comparable(scores: Array) -> Array:
    """Scores from which to take the best: NaN is the worst, and they must not all be."""
    if np.isnan(scores).all():
        raise ValueError("Every score is NaN, as R² is on a fold of one row. Try scoring='neg_mean_squared_error'.")
    return np.where(np.isnan(scores), -np.inf, scores)
