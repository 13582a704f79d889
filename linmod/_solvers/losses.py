"""The losses of generalized linear models. They see targets and linear predictors, and never X."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array


class Evaluation(NamedTuple):
    value: float
    size: float  # of the terms in the value, which bounds its rounding
    slopes: Array  # rows x outputs, weighted
    curvatures: Array  # the same; for softmax, the unweighted probabilities
    scale: float  # for Huber's loss


class Loss(NamedTuple):
    """`name` is one of the kernel's. `parameter` is a Tweedie power, a dispersion or Huber's epsilon."""

    name: str
    parameter: float = 0.0
    outputs: int = 1
    least_scale: float = 0.0  # for Huber's loss
    most_scale: float = 1e150

    @property
    def is_identity(self) -> bool:
        return self.name in ("squared", "huber", "tweedie_identity")

    @property
    def classifies(self) -> bool:
        return self.name in ("logistic", "softmax")

    def evaluate(self, y: Array, weights: Array, Z: Array) -> Evaluation:
        slopes, curvatures = np.empty_like(Z), np.empty_like(Z)
        threads = 1 if self.name == "huber" else threads_for(12 * Z.size)  # its scale ties the rows together
        arguments = self, y, weights, Z, slopes, curvatures
        if threads == 1:
            value, size, scale = _backend.losses.evaluate(*arguments, 0, len(y))
            return Evaluation(value, size, slopes, curvatures, scale)
        parts = parallel(lambda rows: _backend.losses.evaluate(*arguments, *rows), spans(len(y), threads), threads)
        value, size, scale = map(sum, zip(*parts, strict=True))
        return Evaluation(value, size, slopes, curvatures, scale)

    def bend(self, weights: Array, curvatures: Array, Z: Array) -> Array:
        """Multiply each row of Z, in place, by the Hessian of its loss."""
        if self.outputs == 1:
            return np.multiply(Z, curvatures, out=Z)
        threads = threads_for(3 * Z.size)
        parallel(
            lambda rows: _backend.losses.bend_softmax(weights, curvatures, Z, *rows), spans(len(Z), threads), threads
        )
        return Z

    def least(self, y: Array, weights: Array) -> float:
        """The loss of a perfect fit. Twice the excess over it is the deviance."""
        if self.classifies or self.name in ("squared", "huber"):
            return 0.0
        means = np.maximum(y, 1e-150)[:, None]
        return self.evaluate(y, weights, means if self.is_identity else np.log(means)).value

    def constant_fit(self, y: Array, weights: Array, offset: Array | None) -> Array:
        """The best intercepts alone, or with an offset nearly the best."""
        if self.classifies:
            totals = np.bincount(y.astype(np.intp), weights, max(self.outputs, 2)).tolist()
            logs = [math.log(max(total / sum(totals), 1e-15)) for total in totals]
            return np.array([logs[1] - logs[0]]) if self.outputs == 1 else np.subtract(logs, np.mean(logs))
        if self.name == "huber":
            return np.zeros(1)  # y comes less its median
        mean = np.einsum("i,i", weights, y) / weights.sum()
        if self.is_identity:
            centre = mean - (0 if offset is None else np.average(offset, weights=weights))
            if self.name != "squared":  # every mean must be positive
                centre = max(centre, (abs(mean) or 1) / 10 - (0 if offset is None else offset[weights > 0].min()))
            return np.array([centre])
        top = 0 if offset is None else offset[weights > 0].max()
        size = 1 if offset is None else np.average(np.exp(np.minimum(offset - top, 0)), weights=weights)
        return np.array([np.log((mean if mean > 0 else 1e-15) / size) - top])


def tweedie(power: float, log_link: bool) -> Loss:
    if not log_link:
        return Loss("tweedie_identity", power) if power else Loss("squared")
    return Loss({1.0: "poisson", 2.0: "gamma"}.get(power, "tweedie"), power)


def negative_binomial(dispersion: float) -> Loss:
    return Loss("negative_binomial", dispersion) if dispersion > 1e-100 else Loss("poisson")


def dispersion_slope(y: Array, weights: Array, means: Array) -> Callable[[float], float]:
    """A positive multiple of the slope of the negative binomial's log-likelihood, from the log of its dispersion."""
    values, places = np.unique(y, return_inverse=True)
    totals, digamma = np.bincount(places, weights), _backend.special.digamma

    def slope(log_dispersion: float) -> float:
        size = np.exp(-log_dispersion)
        own = np.einsum("i,i", totals, digamma(values + size) - digamma(size))
        return np.einsum("i,i", weights, np.log1p(means / size) + (y - means) / (size + means)) - own

    return slope


def dispersion_at(y: Array, weights: Array, means: Array) -> float:
    excess = np.einsum("i,i", weights, (y - means) ** 2 - y) / np.einsum("i,i,i", weights, means, means)
    return best_dispersion(excess, dispersion_slope(y, weights, means), means.max())


def best_dispersion(excess: float, slope: Callable[[float], float], largest_mean: float) -> float:
    """The maximum-likelihood dispersion, from a moment estimate: 0 if y is not overdispersed."""
    if not excess > 0:
        return 0.0
    low = high = np.log(excess)
    while slope(high) > 0 and high < 30:
        low, high = high, high + 1
    while slope(low) <= 0:
        low, high = low - 1, low
        if np.exp(low) * largest_mean < 1e-7:  # it would change no variance, and the slope is lost in rounding
            return 0.0
    return float(np.exp(high if high >= 30 else _backend.optimize.brentq(slope, low, high, xtol=1e-10)))
