"""A fitted model reduced to what prediction needs."""

import copy
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NoReturn

import numpy as np

import linmod
from linmod import _backend
from linmod._core.base import check_names
from linmod._core.inputs import as_floats, as_matrix, check_finite
from linmod._core.linear import LinearModel
from linmod._core.prediction import predict_checked, predict_rows
from linmod._core.typing import Array, Fitted, Input

_predict_one = _backend.rows.predict_one
_KERNEL_LINKS = {"identity": "identity", "log": "log", "class": "class", "labels": "identity", "inlier": "identity"}
_FIELDS = "coef_", "intercept_", "link", "probability_link", "classes_", "feature_names_in_", "exposure_column"


class Scorer:
    """An immutable, thread-safe predictor. `freeze` makes one.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
    intercept_ : ndarray of shape (n_outputs,)
    link : str
        What `predict` makes of the scores: "identity"; "log", their exponential; "class", the class of the highest;
        "labels", which are positive; or "inlier", their sign.
    probability_link : str or None
        What `predict_proba` makes of them: "softmax", "ovr" or "modified_huber".
    classes_, feature_names_in_ : ndarray or None
    exposure_column : int or None
        A column that multiplies the prediction, and is left out of the scores.
    n_features_in_ : int
    """

    __module__ = "linmod"

    coef_: Array
    intercept_: Array
    link: str
    probability_link: str | None
    classes_: Array | None
    feature_names_in_: Array | None
    exposure_column: int | None
    n_features_in_: int
    _state: Fitted  # what the kernel reads
    _kernel_link: str
    _names: tuple[str, ...]
    _labels: tuple[Any, ...]

    def __init__(self) -> None:
        raise TypeError("Make a Scorer with linmod.freeze(model).")

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if vars(self):
            self._refuse()
        coef, intercept = as_floats(state["coef_"], "coef_", True), as_floats(state["intercept_"], "intercept_")
        classes, names, exposed = state["classes_"], state["feature_names_in_"], state["exposure_column"]
        k, p = np.atleast_2d(coef).shape
        check_finite(coef, "coef_")
        check_finite(intercept, "intercept_")
        if (
            intercept.shape != (k,)
            or (state["link"] == "class" and np.shape(classes) != (max(k, 2),))
            or (names is not None and np.shape(names) != (p,))
            or (exposed is not None and not (isinstance(exposed, int) and 0 <= exposed < p))
            or state["probability_link"] not in (None, "softmax", "ovr", "modified_huber")
        ):
            raise ValueError(f"The model's other attributes do not agree with its coef_, of shape {coef.shape}.")
        own = {name: state[name] for name in _FIELDS} | {"coef_": coef, "intercept_": intercept}
        for name, value in own.items():
            if isinstance(value, np.ndarray):
                (hidden := value.copy("C")).flags.writeable = False
                own[name] = hidden.view()  # whose flag cannot be set again
        vars(self).update(
            own,
            n_features_in_=p,
            _state={"coef_": own["coef_"], "intercept_": own["intercept_"], "n_features_in_": p, "_exposed": exposed},
            _kernel_link=_KERNEL_LINKS[state["link"]],
            _names=() if names is None else tuple(names.tolist()),
            _labels=() if classes is None else tuple(classes.tolist()),
        )

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise AttributeError("A Scorer is immutable. Change the model, and freeze it again.")

    __setattr__ = __delattr__ = _refuse

    def __repr__(self) -> str:
        return f"<Scorer of {self.n_features_in_} features, link {self.probability_link or self.link!r}>"

    def _predict(self, X: Input, link: str) -> Array:
        if (result := predict_rows(self._state, X, link)) is not None:
            return result
        X, names = as_matrix(X)
        if names is not None and self._names:
            check_names(names.tolist(), list(self._names))
        return predict_checked(X, self._state, link)

    def _chances(self) -> str:
        if self.probability_link is None:
            raise AttributeError("This model gives no probabilities.")
        return self.probability_link

    def decision_function(self, X: Input) -> Array:
        """Return the scores of a classifier or an outlier detector."""
        if self.link in ("identity", "log"):
            raise AttributeError("A regression model has no decision_function. Use predict.")
        return self._predict(X, "decision")

    def predict(self, X: Input) -> Array:
        """Return the model's predictions. A data frame's names are checked, and an array's order is trusted."""
        result = self._predict(X, self._kernel_link)
        if self.link == self._kernel_link:
            return result if self.classes_ is None else self.classes_[result]
        return (result > 0).astype(int) if self.link == "labels" else np.where(result >= 0, 1, -1)

    def predict_proba(self, X: Input) -> Array:
        """Return each class's probability, in the order of `classes_`."""
        return self._predict(X, self.probability_link or self._chances())

    def predict_one(self, row: Input) -> Any:
        """Return the prediction for a list, a 1-D array, or a dict by feature name, whose other keys are ignored.

        It is a Python number or label, or a list of them for several targets.
        """
        result = _predict_one(self._state, row, self._kernel_link, self._names)
        if result is None or self.link != self._kernel_link:
            return self.predict(self._checked_row(row)).tolist()[0]
        return self._labels[result] if self._labels else result

    def predict_proba_one(self, row: Input) -> list[float]:
        """Return the list of each class's probability, for a row as `predict_one` takes it."""
        result = _predict_one(self._state, row, self.probability_link or self._chances(), self._names)
        return result or self.predict_proba(self._checked_row(row)).tolist()[0]

    def _checked_row(self, row: Input) -> Array:
        names, p = self._names, self.n_features_in_
        if isinstance(row, Mapping) or (names and hasattr(row, "keys")):  # a labelled series too
            if not names:
                raise ValueError("This model was fitted without feature names, so it takes a list and not a dict.")
            for name in names:
                if name not in row:
                    raise ValueError(f"The feature {name!r} is missing.")
            row = [row[name] for name in names]
        ordered = isinstance(row, list | tuple) or len(getattr(row, "shape", ())) == 1
        if not ordered or len(row) != p:
            raise ValueError(f"A row must be a list, a 1-D array or a dict of {p} features.")
        for j, value in enumerate(row):
            if not _is_finite(value) or (j == self.exposure_column and value < 0):
                wanted = "a finite number" if j != self.exposure_column else "a finite, non-negative exposure"
                raise ValueError(f"The feature {names[j] if names else j!r} must be {wanted}, not {value!r:.60}.")
        return np.array([list(row)], float)


def _is_finite(value: Any) -> bool:
    try:
        return (isinstance(value, Real | np.bool_) or hasattr(value, "is_finite")) and math.isfinite(value)
    except OverflowError:
        return False


def freeze(model: Any) -> Scorer:
    """Return a `Scorer` that predicts as the model does now.

    The model is a fitted linear model of linmod or scikit-learn, or a Pipeline of StandardScaler and such a model.
    The scaler is folded into the coefficients.
    """
    if isinstance(model, Scorer):
        return model
    state = _pipeline_state(model) if _is_stock(model, "sklearn.pipeline") else _model_state(model)
    scorer = object.__new__(Scorer)
    scorer.__setstate__(state)
    return scorer


def _is_stock(model: Any, package: str) -> bool:
    """A subclass from elsewhere may predict in its own way."""
    return f"{type(model).__module__}.".startswith(f"{package}.")


def _model_state(model: Any) -> Fitted:
    name, names = type(model).__name__, getattr(model, "feature_names_in_", None)
    ours, theirs = _is_stock(model, "linmod"), _is_stock(model, "sklearn.linear_model")
    if (ours or theirs) and name in ("RANSACRegressor", "PathCV"):
        if not hasattr(model, "estimator_"):
            raise linmod.NotFittedError(f"This {name} is not fitted yet: call `fit` first.")
        return _model_state(model.estimator_) | {"feature_names_in_": names}
    if theirs:
        model = _adopted(model)
    elif not isinstance(model, LinearModel) or any(
        {"predict", "predict_proba", "decision_function"} & vars(kind).keys()
        for kind in type(model).__mro__
        if not f"{kind.__module__}.".startswith("linmod.")
    ):
        raise TypeError(
            f"freeze takes a linear model of linmod or scikit-learn, perhaps after a StandardScaler, not {name}."
        )
    model._check_fitted()
    state, (link, probability_link) = model._linear_state(), model._links()
    coef = as_floats(state["coef_"], "coef_", keep_single=True)
    return {
        "coef_": coef.ravel() if link == "inlier" else coef,
        "intercept_": np.full(len(np.atleast_2d(coef)), state["intercept_"], float),
        "link": link,
        "probability_link": probability_link,
        "classes_": np.asarray(model.classes_) if link in ("class", "labels") else None,
        "feature_names_in_": names,
        "exposure_column": state.get("_exposed"),
    }


def _adopted(model: Any) -> LinearModel:
    """linmod's estimator of the same name, with the settings and attributes that prediction reads."""
    own = getattr(linmod, type(model).__name__)()
    own.set_params(**{name: getattr(model, name) for name in ("loss", "power", "link") if name in own._defaults})
    known = {
        name: getattr(model, name) for name in ("coef_", "intercept_", "offset_", "classes_") if hasattr(model, name)
    }
    vars(own).update(known)
    if "coef_" in known and type(model).__name__.startswith("LogisticRegression"):
        scheme = getattr(model, "multi_class", None)
        if scheme == "multinomial" and len(model.classes_) == 2:
            raise TypeError("freeze does not take multi_class='multinomial' with two classes. Leave it at its default.")
        vars(own)["_ovr"] = scheme == "ovr" or model.solver == "liblinear"
    if "coef_" in known and type(model).__name__.startswith("RidgeClassifier"):
        unnamed = copy.copy(model)
        vars(unnamed).pop("feature_names_in_", None)
        vars(own)["_multilabel"] = unnamed.predict(np.zeros((1, model.n_features_in_))).ndim == 2
    return own


def _pipeline_state(pipeline: Any) -> Fitted:
    if type(pipeline).__name__ != "Pipeline":
        return _model_state(pipeline)
    *steps, last = (step for _, step in pipeline.steps if step not in (None, "passthrough"))
    state = _model_state(last)
    for scaler in reversed(steps):
        if type(scaler).__name__ != "StandardScaler" or not _is_stock(scaler, "sklearn"):
            raise TypeError(f"freeze can fold in a StandardScaler, but not {type(scaler).__name__}.")
        if not hasattr(scaler, "n_features_in_"):
            raise linmod.NotFittedError("This StandardScaler is not fitted yet: call `fit` first.")
        if state["exposure_column"] is not None:
            raise TypeError("freeze cannot fold a StandardScaler into a model with exposure_feature.")
        coef = state["coef_"].astype(float) / (scaler.scale_ if scaler.with_std else 1)
        intercept = state["intercept_"] - (coef @ scaler.mean_ if scaler.with_mean else 0)
        state.update(coef_=coef, intercept_=intercept, feature_names_in_=getattr(scaler, "feature_names_in_", None))
    return state
