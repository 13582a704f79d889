"""Generalized linear models of counts and positive amounts."""

from collections.abc import Callable, Iterator, Sequence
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
from linmod._estimators.generalized import Plan, _Generalized, parameter_attributes
from linmod._estimators.penalised import Alpha, L1Ratio
from linmod._solvers import losses
from linmod._solvers.glm import Fitter, design_for
from linmod._solvers.losses import Loss
from linmod._solvers.objective import Objective, Point, Result, Status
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
    _unbounded: ClassVar[str] = "y is 0 on all rows, or on a group that unpenalised columns single out"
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

    def _l1_share(self) -> float:
        return self.l1_ratio

    def _fixed(self, data: Data) -> list[int]:
        return [j for name in ("offset_feature", "exposure_feature") if (j := self._position(name, data)) is not None]

    def _rows(self, data: Data, whole: bool = True) -> tuple[Array, Array | None, Array | None]:
        """The targets, weights and offset, of the whole data or of a batch."""
        loss, y, weights = self._loss(), np.ascontiguousarray(data.y), data.weights
        self._check_range(y, loss)
        shifted, exposed = self._position("offset_feature", data), self._position("exposure_feature", data)
        if exposed is not None and (loss.is_identity or exposed == shifted):
            raise ValueError("exposure_feature needs a log link, and a column other than offset_feature.")
        offset = None if shifted is None else column_of(data.X, shifted)
        if exposed is not None:
            exposure = exposure_of(data.X, exposed)
            weights = self._exposed_weights(exposure, y, weights, whole)
            offset = np.log(np.where(exposure > 0, exposure, 1)) + (0 if offset is None else offset)
        return y, weights, offset

    def _plan(self, data: Data, l1_ratio: float) -> Plan:
        (y, weights, offset), loss, fixed = self._rows(data), self._loss(), self._fixed(data)
        penalty, exposed = (
            self._penalty(data).excluding(fixed, data.X.shape[1]),
            self._position("exposure_feature", data),
        )
        design = design_for(data.X, weights, self.fit_intercept, l1_ratio > 0)
        objective = Objective(design, y, loss, penalty, self.fit_intercept, offset)
        return Plan(data, [objective], design.total_weight, fixed, {"_exposed": exposed, "_family": loss[:4]})

    def _attributes(self, plan: Plan, results: Sequence[Result]) -> Fitted:
        fitted = parameter_attributes(plan.data, plan.objectives[0].design.centre, results[0].point.theta, True)
        for column in plan.fixed:
            fitted["coef_"][column] = 1
        return fitted | plan.fitted | {"n_iter_": results[0].status.n_iter}

    def _fit(self, data: Data, **options: Any) -> Fitted:
        with serial_blas(data.X.size):
            plan = self._plan(data, self.l1_ratio * bool(self.alpha))
            (result,), own = next(self._follow(plan, np.array([self.alpha], float), self.l1_ratio))
        self._report([result.status])
        means = result.point.predictor
        if plan.objectives[0].loss.name == "tweedie_identity" and means.min() < 1e-4 * means.mean():
            _warn(
                "Some fitted means are near 0, the edge of their range, so the fit may fall short. Use link='log'.",
                ConvergenceWarning,
            )
        return self._attributes(plan, [result]) | own

    def _exposed_weights(self, exposure: Array, y: Array, weights: Array | None, whole: bool = True) -> Array | None:
        """A row with no exposure says nothing, unless it is impossible."""
        if exposure.all():
            return weights
        weights = np.ones(len(y)) if weights is None else weights
        _first((exposure == 0) & (y != 0) & (weights > 0), "y must be 0 where the exposure is 0", y)
        if not (weights := weights * (exposure > 0)).any() and whole:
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

    def _follow(self, plan: Plan, alphas: Array, l1_ratio: float) -> Iterator[tuple[Sequence[Result], Fitted]]:
        (fitter,), (objective,) = self._fitters(plan), plan.objectives
        loss, present = objective.loss, objective.weights > 0

        def refit(loss: Loss, theta: Array) -> Result:
            nonlocal fitter
            (fitter := Fitter(objective.under(loss), self.solver, self._limits())).start_at(theta)
            return fitter.fit(*strengths)

        def estimate(point: Point) -> float:
            return losses.dispersion_at(
                objective.y[present], objective.weights[present], np.exp(point.predictor[present, 0])
            )

        for strengths in plan.strengths(alphas, l1_ratio):
            result, loss = self._with_dispersion(fitter.fit(*strengths), loss, refit, estimate)
            yield [result], {"solver_": fitter.method, "dispersion_": float(loss.parameter), "_family": loss[:4]}

    def _with_dispersion(
        self, result: Result, loss: Loss, refit: Callable[[Loss, Array], Result], estimate: Callable[[Point], float]
    ) -> tuple[Result, Loss]:
        """The dispersion is orthogonal to the coefficients, so fitting them in turn converges in a few rounds."""
        point, status = result
        n_iter, settled = status.n_iter, self.dispersion != "estimate" or status.diverging
        while not settled and n_iter < self.max_iter:
            dispersion = estimate(point)
            settled = abs(dispersion - loss.parameter) <= max(self.tol / 100, 1e-9) * dispersion
            point, status = refit(loss := losses.negative_binomial(dispersion), point.theta)
            n_iter += status.n_iter
        return Result(point, Status(min(n_iter, self.max_iter), status.converged and settled, status.diverging)), loss
