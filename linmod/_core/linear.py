"""What fitted linear models do: predict and score. Nothing here needs SciPy or a solver."""

import copy
from typing import Any, ClassVar, Self

import numpy as np

from linmod._brief import intercepts
from linmod._core.base import Data, Estimator
from linmod._core.inputs import as_targets, as_weights, is_dask, refuse_dask
from linmod._core.metrics import r2
from linmod._core.params import FitIntercept
from linmod._core.prediction import predict_checked, predict_polars_row, predict_rows
from linmod._core.typing import Array, Fitted, Input
from linmod._matrix import Matrix
from linmod.exceptions import DataConversionWarning, _warn


def linear_attributes(data: Data, coef: Array, x_centre: Array, y_centre: Array, flat: bool) -> Fitted:
    """`coef_` and `intercept_` in X's dtype, from coefficients (targets x features) of the centred problem."""
    coef = np.ascontiguousarray(coef, data.X.source.dtype)
    if coef.itemsize == 8:
        intercept = intercepts(coef, x_centre, y_centre)
    else:  # from the rounded coefficients, since a large mean would magnify their rounding
        intercept = intercepts(coef.astype(float), x_centre, y_centre).astype(np.float32)
    scalar = data.y.ndim == 1 or not data.centred
    return {"coef_": coef[0] if flat else coef, "intercept_": intercept[0] if scalar else intercept}


def as_vector(y: Array, owner: str) -> Array:
    if y.ndim == 1:
        return y
    if y.shape[1] > 1:
        raise ValueError(f"{owner} fits one target: y should be a 1d array, not of shape {y.shape}.")
    _warn("A column-vector y was passed when a 1d array was expected. Use y.ravel().", DataConversionWarning)
    return y[:, 0]


class LinearModel(Estimator):
    """An estimator with `coef_` and `intercept_`."""

    fit_intercept: FitIntercept = True

    coef_: ClassVar[Array]
    intercept_: ClassVar[Any]

    def _with(self, fitted: Fitted) -> Self:
        """A copy with these fitted attributes, for a scorer to use on arrays."""
        model = copy.copy(self)
        vars(model).pop("feature_names_in_", None)
        vars(model).update(fitted, n_features_in_=fitted["coef_"].shape[-1], scoring=None)
        return model

    def _refitted(self, data: Data, alpha: float, coef: Array, intercept: Array) -> Self:
        """A clone at this alpha, fitted from a start that is near its solution."""
        model = self.__sklearn_clone__()
        vars(model).update(self._settings_for(alpha))
        warm = copy.copy(model)
        vars(warm).update(coef_=coef, intercept_=intercept, warm_start=True)
        return model._adopt(warm._fit(data), data)

    def _settings_for(self, alpha: float) -> dict[str, Any]:
        return {"alpha": alpha}

    def _links(self) -> tuple[str, str | None]:
        """What `predict` makes of the scores, and what `predict_proba` does. See `Scorer`."""
        return "identity", None

    def _linear_state(self) -> Fitted:
        """The attributes that prediction reads."""
        return vars(self)

    def _predict(self, X: Input, link: str) -> Array:
        if (result := predict_rows(self.__dict__, X, link)) is None:
            if is_dask(X):
                return self._lazily("_predict", X, link)
            result = predict_polars_row(self.__dict__, X, link)
        return self._predict_checked(self._checked_input(X), link) if result is None else result

    def _lazily(self, method: str, X: Input, *arguments: Any) -> Any:
        from linmod._core.dask import map_rows

        return map_rows(self, method, X, *arguments)

    def _predict_checked(self, X: Matrix, link: str) -> Array:
        return predict_checked(X, self._linear_state(), link)


class Regressor(LinearModel):
    """A linear model of real targets."""

    _estimator_type: ClassVar[str] = "regressor"
    _target_dimensions: ClassVar[tuple[int, ...]] = (1, 2)

    def _targets(self, y: Input, n_samples: int) -> Array:
        y = as_targets(y, n_samples)
        if y.ndim in self._target_dimensions:
            return y
        name = type(self).__name__
        if y.ndim == 1:
            raise ValueError(f"For mono-task outputs, use {name.removeprefix('MultiTask')}: y has one dimension.")
        return as_vector(y, name)

    def predict(self, X: Input) -> Array:
        """Return the predictions for the rows of X."""
        if (result := predict_rows(self.__dict__, X, "identity")) is not None:  # a call less, in half a microsecond
            return result
        return self._predict(X, "identity")

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """Return R², averaged over the targets."""
        refuse_dask(X, "X")
        predicted = self.predict(X)
        n = len(predicted)
        y, predicted = as_targets(y, n).reshape(n, -1), predicted.reshape(n, -1)
        if y.shape != predicted.shape:
            raise ValueError(f"y has {y.shape[1]} targets, but the model predicts {predicted.shape[1]}.")
        return r2(y, predicted, as_weights(sample_weight, n))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.regressor_tags = RegressorTags()
        tags.target_tags.single_output = 1 in self._target_dimensions
        tags.target_tags.multi_output = 2 in self._target_dimensions
        return tags
