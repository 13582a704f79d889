"""Generalized linear models of counts and positive amounts."""

from numbers import Integral
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from linmod._core.base import Data
from linmod._core.inputs import as_targets, as_weights
from linmod._core.linear import Regressor, as_vector
from linmod._core.params import NONE, Kind, WarmStart, integer, number, one_of
from linmod._core.prediction import column_of, exposure_of, linear_scores
from linmod._core.threads import serial_blas
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.generalized import _Generalized, parameter_attributes, previous_parameters
from linmod._estimators.penalised import Alpha, L1Ratio
from linmod._solvers import losses
from linmod._solvers.glm import Fitter, design_for
from linmod._solvers.losses import Loss
from linmod._solvers.objective import Objective, Result, Status
from linmod.exceptions import ConvergenceWarning, _warn

_COLUMN = NONE | integer(-(2**62)) | Kind("a column's name", lambda value: isinstance(value, str))


def _first(wrong: Array, message: str, values: Array) -> None:
    if wrong.any():
        raise ValueError(f"{message}, but row {wrong.argmax()} has {values[wrong.argmax()]}.")


class _GLM(_Generalized, Regressor):
    alpha: Alpha = 1.0
    l1_ratio: L1Ratio = 0.0
    warm_start: WarmStart = False
    offset_feature: Annotated[
        int | str | None, _COLUMN("A column of X that enters the linear predictor with its coefficient fixed at 1.")
    ] = None
    exposure_feature: Annotated[
        int | str | None, _COLUMN("A column of X whose logarithm does so: the mean is proportional to it.")
    ] = None

    _target_dimensions: ClassVar[tuple[int, ...]] = (1,)
    power: ClassVar[float] = 1.0

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit the model."""
        return self._checked_fit(X, y, sample_weight)

    def _loss(self) -> Loss:
        return losses.tweedie(float(self.power), True)

    def _check_range(self, y: Array, loss: Loss) -> None:
        prefix = f"Some value(s) of y are out of the valid range of the loss: {type(self).__name__} needs y"
        if self.power >= 2:
            _first(y <= 0, f"{prefix} > 0", y)
        elif self.power > 0:
            _first(y < 0, f"{prefix} >= 0", y)

    def _position(self, parameter: str, data: Data) -> int | None:
        value, p = getattr(self, parameter), data.X.shape[1]
        if value is None:
            return None
        if isinstance(value, Integral) and -p <= int(value) < p:
            return int(value) % p
        if data.names is None or value not in data.names.tolist():
            raise ValueError(f"{parameter}={value!r} is not a column of X.")
        return data.names.tolist().index(value)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        loss, y = self._loss(), np.ascontiguousarray(data.y)
        self._check_range(y, loss)
        shifted, exposed = self._position("offset_feature", data), self._position("exposure_feature", data)
        if exposed is not None and (loss.is_identity or exposed == shifted):
            raise ValueError("exposure_feature needs a log link, and a column other than offset_feature.")
        offset = None if shifted is None else column_of(data.X, shifted)
        weights = data.weights
        if exposed is not None:
            exposure = exposure_of(data.X, exposed)
            weights = self._exposed_weights(exposure, y, weights)
            offset = np.log(np.where(exposure > 0, exposure, 1)) + (0 if offset is None else offset)
        fixed = [j for j in (shifted, exposed) if j is not None]
        penalty = self._penalty(data).excluding(fixed, data.X.shape[1])
        with serial_blas(data.X.size):
            design = design_for(data.X, weights, self.fit_intercept, self.alpha * self.l1_ratio > 0)

            def solve(loss: Loss, theta: Array | None) -> tuple[Result, str]:
                fitter = Fitter(
                    Objective(design, y, loss, penalty, self.fit_intercept, offset), self.solver, self._limits()
                )
                if theta is not None:
                    fitter.start_at(theta)
                strength = self.alpha * design.total_weight
                return fitter.fit(strength * self.l1_ratio, strength * (1 - self.l1_ratio)), fitter.method

            previous = previous_parameters(self, design, 1)
            if previous is not None:
                previous[-1] -= design.centre[fixed] @ previous[fixed]
            result, method, extra = self._solve(solve, loss, previous, y, weights)
        self._report([result.status], "y is 0 on all rows, or on a group that unpenalised columns single out")
        means = result.point.predictor
        if loss.name == "tweedie_identity" and means.min() < 1e-4 * means.mean():
            _warn(
                "Some fitted means are near 0, the edge of their range, so the fit may fall short. Use link='log'.",
                ConvergenceWarning,
            )
        fitted = parameter_attributes(data, design.centre, result.point.theta, True)
        fitted["coef_"][fixed] = 1
        return (
            fitted
            | {"n_iter_": result.status.n_iter, "solver_": method, "_exposed": exposed, "_family": tuple(loss)}
            | extra
        )

    def _solve(
        self, solve: Any, loss: Loss, theta: Array | None, y: Array, weights: Array | None
    ) -> tuple[Result, str, Fitted]:
        result, method = solve(loss, theta)
        return result, method, {}

    def _exposed_weights(self, exposure: Array, y: Array, weights: Array | None) -> Array | None:
        """A row with no exposure says nothing, unless it is impossible."""
        if exposure.all():
            return weights
        weights = np.ones(len(y)) if weights is None else weights
        _first((exposure == 0) & (y != 0) & (weights > 0), "y must be 0 where the exposure is 0", y)
        if not (weights := weights * (exposure > 0)).any():
            raise ValueError("exposure_feature is 0 on every row that has weight.")
        return weights

    def _fitted_loss(self) -> Loss:
        return Loss(*vars(self)["_family"]) if "_family" in vars(self) else self._loss()

    def _links(self) -> tuple[str, str | None]:
        return "identity" if self._fitted_loss().is_identity else "log", None

    def predict(self, X: Input) -> Array:
        """Return the mean of y for each row of X."""
        return self._predict(X, self._links()[0])

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """Return D², the share of the deviance of the weighted mean of y that the model explains."""
        X, loss, exposed = self._checked_input(X), self._fitted_loss(), vars(self).get("_exposed")
        predictor = linear_scores(X, np.asarray(self.coef_, float), self.intercept_, skipped=exposed)
        y = np.ascontiguousarray(as_vector(as_targets(y, len(predictor)), type(self).__name__))
        self._check_range(y, loss)
        weights = as_weights(sample_weight, len(y))
        if exposed is not None:
            weights = self._exposed_weights(exposure := exposure_of(X, exposed), y, weights)
            predictor += np.log(np.where(exposure > 0, exposure, 1))
        weights = np.ones(len(y)) if weights is None else weights
        null, least = np.tile(loss.constant_fit(y, weights, None), (len(y), 1)), loss.least(y, weights)
        own, base = (loss.evaluate(y, weights, Z).value - least for Z in (predictor[:, None], null))
        return 1 - own / base if base > 0 else float(own <= 0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.power > 0
        return tags


class PoissonRegressor(_GLM):
    """Regression of counts or rates, with a log link.

    Minimises ``mean(deviance) / 2 + alpha * (l1_ratio * |w|₁ + (1 - l1_ratio) * |w|² / 2)``, with a weighted mean.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        It is 1 for an offset or exposure column.
    intercept_ : float
    n_iter_ : int
    solver_ : str
        The method that was used.
    """


class GammaRegressor(_GLM):
    """Regression of positive amounts, with a log link. The objective and attributes are as in `PoissonRegressor`."""

    power: ClassVar[float] = 2.0


class TweedieRegressor(_GLM):
    """Regression with a variance proportional to a power of the mean. Otherwise it is as `PoissonRegressor`."""

    power: Annotated[  # type: ignore[misc]
        float, number()("0 is normal, 1 Poisson, 2 gamma and 3 inverse Gaussian. Between 1 and 2, y may be 0.")
    ] = 0.0
    link: Annotated[str, one_of("auto", "identity", "log")("'auto' is log for a positive power.")] = "auto"

    def _loss(self) -> Loss:
        return losses.tweedie(float(self.power), self.link == "log" or (self.link == "auto" and self.power > 0))


class NegativeBinomialRegressor(_GLM):
    """Regression of overdispersed counts, with a log link and a variance of ``mean + dispersion * mean²``.

    The objective and attributes are as in `PoissonRegressor`, and `dispersion_` is the dispersion that was used.
    """

    dispersion: Annotated[
        Any, (number(0) | one_of("estimate"))("A value, or 'estimate' to fit it with the rest by maximum likelihood.")
    ] = "estimate"

    def _loss(self) -> Loss:
        return losses.negative_binomial(0 if self.dispersion == "estimate" else self.dispersion)

    def _solve(
        self, solve: Any, loss: Loss, theta: Array | None, y: Array, weights: Array | None
    ) -> tuple[Result, str, Fitted]:
        """The dispersion is orthogonal to the coefficients, so fitting them in turn converges in a few rounds."""
        (result, method), weights = solve(loss, theta), np.ones(len(y)) if weights is None else weights
        n_iter, settled, present = result.status.n_iter, self.dispersion != "estimate", weights > 0
        settled |= result.status.diverging
        while not settled and n_iter < self.max_iter:
            dispersion = losses.best_dispersion(
                y[present], weights[present], np.exp(result.point.predictor[present, 0])
            )
            settled, loss = (
                abs(dispersion - loss.parameter) <= max(self.tol / 100, 1e-9) * dispersion,
                losses.negative_binomial(dispersion),
            )
            result, method = solve(loss, result.point.theta)
            n_iter += result.status.n_iter
        result = result._replace(
            status=Status(min(n_iter, self.max_iter), result.status.converged and settled, result.status.diverging)
        )
        return result, method, {"dispersion_": float(loss.parameter), "_family": tuple(loss)}
