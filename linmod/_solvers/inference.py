"""The sampling covariance and the likelihood of an unpenalised fit. A weight counts as that many observations."""

import math
from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.base import Data
from linmod._core.threads import spans
from linmod._core.typing import Array
from linmod._matrix import Matrix
from linmod._solvers.direct import LeastSquares
from linmod._solvers.losses import Loss


class Rows(NamedTuple):
    """For one observation in each row. Derivatives are in the linear predictor, at a dispersion of 1."""

    means: Array
    variances: Array
    scores: Array  # of the log-likelihood
    expected: Array  # information
    observed: Array


def rows_of(loss: Loss, y: Array, predictor: Array) -> Rows:
    if loss.name == "logistic":
        means = _backend.special.expit(predictor)
        variances = np.maximum(means * _backend.special.expit(-predictor), 1e-300)
        return Rows(means, variances, y - means, variances, variances)
    means = predictor if loss.is_identity else np.exp(np.maximum(predictor, -100))  # so that no power of it underflows
    slopes = np.ones(len(y)) if loss.is_identity else means
    # `pulls` is the mean's slope over the variance, and `bends` the slope of its logarithm.
    bends: Array | float
    if loss.name == "negative_binomial":
        variances, bends = means * (1 + loss.parameter * means), 1 / (1 + loss.parameter * means) - 1
    else:
        power = _power(loss)
        variances = means**power
        bends = 1 - power if not loss.is_identity else -power / means if power else 0
    pulls = slopes / variances
    return Rows(means, variances, pulls * (y - means), pulls * slopes, pulls * (slopes - bends * (y - means)))


def _power(loss: Loss) -> float:
    return 1.0 if loss.name == "poisson" else loss.parameter


def has_dispersion(loss: Loss) -> bool:
    return loss.name not in ("logistic", "negative_binomial") and _power(loss) != 1


class Information:
    """Coordinates in which the expected information is the identity. They come from a QR factor where that matters."""

    def __init__(self, X: Matrix, information: Array, intercept: bool) -> None:
        problem = LeastSquares(Data(X, np.zeros(len(information)), information, None, intercept))
        self.design, self.intercept, p = problem.design, intercept, X.shape[1]
        self.rank = len(problem.root.R) if problem.has_root else min(X.shape[0] - intercept, p - 1)
        if self.rank < p:
            return
        norms = np.linalg.norm(R := problem.root.R, axis=0)
        self.whitening, self.level = np.linalg.inv(R / norms) / norms[:, None], self.design.total_weight**-0.5
        self.outward = self.whitening  # to the intercept and the coefficients
        if intercept:
            self.outward = np.block(
                [[self.level, -self.design.centre @ self.whitening], [np.zeros((p, 1)), self.whitening]]
            )

    def blocks(self) -> list[slice]:
        n, p = self.design.X.shape
        return [slice(*span) for span in spans(n, n * p // 2**18)]

    def rows(self, block: slice) -> Array:
        Z = self.design.rows(block).apply(self.whitening)
        return np.column_stack([np.full(len(Z), self.level), Z]) if self.intercept else Z

    def newton_step(self, scores: Array) -> tuple[float, float, Array]:
        """From the weighted scores: a scoring step's squared length in the slopes and in the level, and in each row."""
        step, total = (
            self.whitening.T @ self.design.correlate(scores[:, None], weighted=False),
            scores.sum() * self.intercept,
        )
        change = self.design.apply(self.whitening @ step)[:, 0] + self.level**2 * total
        return float((step**2).sum()), float(self.level * total) ** 2, change

    def sandwich(self, rows: Rows, weights: Array, cov_type: str, groups: Array | None) -> Array:
        """A factor F of the robust covariance F F'. `groups` numbers each row's cluster."""
        size, n = len(self.outward), weights.sum()
        bread, meat = np.zeros((2, size, size))
        totals = np.zeros((0 if groups is None else groups.max() + 1, size))
        for block in self.blocks():
            Z, w, scores = self.rows(block), weights[block], rows.scores[block]
            bread += Z.T @ (Z * (w * rows.observed[block])[:, None])
            if groups is not None:
                np.add.at(totals, groups[block], Z * (w * scores)[:, None])
                continue
            if cov_type == "HC3":
                free = np.where(w > 0, 1 - rows.expected[block] * (Z**2).sum(1), 1)
                if free.min() < 1e-10:
                    raise ValueError(
                        f"HC3 is undefined: row {block.start + free.argmin()} has a leverage of 1 or more."
                    )
                scores = scores / free
            meat += Z.T @ (Z * (w * scores**2)[:, None])
        if groups is not None:
            clusters = np.count_nonzero(np.bincount(groups, weights))
            meat = totals.T @ totals * (clusters / (clusters - 1) * (n - 1) / (n - size))
        values, vectors = np.linalg.eigh(meat * (n / (n - size) if cov_type == "HC1" else 1))
        return self.outward @ np.linalg.solve(bread, vectors * np.sqrt(np.maximum(values, 0)))


def log_likelihood(loss: Loss, y: Array, weights: Array, deviance: float, dispersion: float) -> float:
    """It is NaN for a Tweedie power that has no density in closed form, or as one special function."""
    special, n, power = _backend.special, weights.sum(), _power(loss)
    if loss.name == "logistic":
        return -deviance / 2
    if loss.name == "squared":
        return -n / 2 * (math.log(2 * math.pi * deviance / n) + 1) if deviance > 0 else math.inf
    if not dispersion:
        return math.inf
    # The saturated model's log-likelihood, less the scaled deviance.
    if loss.name == "negative_binomial":
        size = 1 / loss.parameter
        saturated = (
            special.xlogy(y, y / (y + size))
            - size * np.log1p(y / size)
            - special.betaln(size, y + 1)
            - np.log(y + size)
        )
    elif power == 1:
        saturated = special.xlogy(y, y) - y - special.gammaln(y + 1)
    elif power == 2:
        saturated = -(np.log(dispersion) + 1) / dispersion - special.gammaln(1 / dispersion) - np.log(y)
    elif power in (0, 3):
        saturated = -np.log(2 * math.pi * dispersion * y**power) / 2
    elif 1 < power < 2:  # Dunn and Smyth's (2005) series is Wright's function
        shape, z = (2 - power) / (power - 1), np.where(y > 0, y, 1)
        series = special.log_wright_bessel(shape, 0, (z / (power - 1) / dispersion) ** shape / (2 - power) / dispersion)
        saturated = (y > 0) * (series - np.log(z) + z ** (2 - power) / ((1 - power) * (2 - power) * dispersion))
    else:
        return math.nan
    return float(np.einsum("i,i", weights, saturated) - deviance / (2 * dispersion))
