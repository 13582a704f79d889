"""Centred moments: all that least squares needs to know about a set of rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.inputs import reject_non_finite
from linmod._core.threads import threads_for
from linmod._core.typing import Array
from linmod._design.design import Design, centre_targets
from linmod._design.passes import cross, dense_cross, stored_by, sum_over_rows
from linmod._matrix import Matrix


class Moments(NamedTuple):
    """Weighted means, and sums of products about them. Raw sums would lose a column of Unix times."""

    weight: float
    x_mean: Array
    y_mean: Array
    xx: Array  # features x features
    yx: Array  # targets x features
    yy: Array  # one for each target

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque, 1979)."""
        weight = self.weight + other.weight
        share = other.weight / weight
        dx, dy = other.x_mean - self.x_mean, other.y_mean - self.y_mean
        xx, yx, yy = self._plus_outer(self.weight * share, dx, dy)
        xx += other.xx
        return Moments(weight, self.x_mean + share * dx, self.y_mean + share * dy, xx, yx + other.yx, yy + other.yy)

    def about_origin(self) -> "Moments":
        """The moments for a model with no intercept: raw sums of products, and means of zero."""
        products = self._plus_outer(self.weight, self.x_mean, self.y_mean)
        return Moments(self.weight, np.zeros_like(self.x_mean), np.zeros_like(self.y_mean), *products)

    def _plus_outer(self, weight: float, x: Array, y: Array) -> tuple[Array, Array, Array]:
        x, y = x * weight**0.5, y * weight**0.5
        xx = x[:, None] * x
        xx += self.xx
        return xx, self.yx + y[:, None] * x, self.yy + y * y

    def mean_squared_errors(self, coefs: Array, x_centre: Array, y_centre: Array) -> Array:
        """The error on these rows of each model y_centre + (x - x_centre) coef.

        `coefs` is models x features x targets, and the result models x targets.
        """
        W = coefs.transpose(0, 2, 1)
        spread = self.yy + np.einsum(
            "mkp,mkp->mk", W, (W.reshape(-1, len(self.xx)) @ self.xx).reshape(W.shape) - 2 * self.yx
        )
        bias = self.y_mean - y_centre - W @ (self.x_mean - x_centre)
        return np.maximum(spread, 0) / self.weight + bias**2


def moments_of(X: Matrix, Y: Array, weights: Array | None, rows: Array | None = None) -> Moments:
    """The moments of all rows, or of some. It checks that X is finite there."""
    if X.sparse:
        return _sparse_moments(X, Y, weights, rows)
    # One pass takes the products about a guess of the means, and a second is rarely needed.
    targets, p, grams = Matrix(Y), X.shape[1], _backend.grams
    x_mean, y_mean = grams.typical_rows(X, targets, weights, rows)
    while True:
        sums = _dense_gram(X.minus(x_mean), targets.minus(y_mean), weights, rows)
        if (weight := grams.centre_gram(sums, x_mean, y_mean)) is None:
            if not np.isfinite(squares := sums.diagonal()[:p]).all():
                reject_non_finite(X, "X", squares)
            reject_non_finite(targets, "y", sums[p + 1 :, -1])
        if weight:
            return Moments(weight, x_mean, y_mean, sums[:p, :p], sums[p + 1 :, :p], sums[p + 1 :, -1].copy())


def _sparse_moments(X: Matrix, Y: Array, weights: Array | None, rows: Array | None) -> Moments:
    if rows is not None:
        X, Y, weights = Matrix(X.source[rows]), Y[rows], None if weights is None else weights[rows]
    design = Design(X, weights, True)
    Y, y_mean, yy = centre_targets(Y, weights, True)
    xx = sparse_gram(design, slice(None))
    return Moments(design.total_weight, design.mean, y_mean, xx, design.correlate(Y).T, yy)


def sparse_gram(design: Design, columns: Array | slice) -> Array:
    """The Gram matrix of some columns of a sparse design. To choose among them it must be CSC."""
    source, shift = design.X.source, design.X.shift
    X = stored_by(Matrix(source if isinstance(columns, slice) else source[:, columns]), column=False)
    gram = _raw_sparse_gram(X, design.weights)
    if shift is not None:
        scaled = shift[columns] * design.total_weight**0.5
        gram -= scaled[:, None] * scaled
    np.fill_diagonal(gram, design.squares[columns])
    return gram


def row_gram(design: Design) -> Array:
    """The unweighted products of the centred rows with each other."""
    X = design.X
    if not X.sparse:
        gram = dense_cross(X.T, X.T, None, lower=True)
        _backend.grams.mirror(gram)
        return gram
    gram = _raw_sparse_gram(stored_by(X, column=True).T, None)
    if X.shift is not None:
        along = cross(X.T, X.shift[:, None]) - X.shift @ X.shift / 2
        gram -= along + along.T
    return gram


def _raw_sparse_gram(X: Matrix, weights: Array | None) -> Array:
    n, p = X.shape
    threads = min(threads_for(2 * X.size**2 / n), max(X.size // p**2, 1))
    gram = sum_over_rows(partial(_backend.grams.add_sparse_gram, X, weights), (p, p), n, p, threads)
    _backend.grams.mirror(gram)
    return gram


def bordered_gram(X: Matrix, weights: Array, rows: Array | None = None) -> Array:
    """A' diag(weights) A, where A is X with its shift and then a column of ones. Dense X may be cut to some rows."""
    p = X.shape[1]
    if not X.sparse:
        gram = _dense_gram(X, None, np.ascontiguousarray(weights), rows)
        _backend.grams.mirror(gram)
        return gram
    gram, weights = np.empty((p + 1, p + 1)), np.ascontiguousarray(weights)
    gram[:p, :p], gram[p, p] = _raw_sparse_gram(stored_by(X, column=False), weights), weights.sum()
    gram[p, :p] = gram[:p, p] = cross(X, weights[:, None])[:, 0]
    if X.shift is not None:
        gram[:p] -= X.shift[:, None] * gram[p]
        gram[:, :p] -= gram[:, p:] * X.shift
    return gram


def _dense_gram(X: Matrix, Y: Matrix | None, weights: Array | None, rows: Array | None) -> Array:
    """The lower triangle of [X 1 Y]' diag(weights) [X 1]; and with Y, its squares in one more column."""
    n, p, k = X.shape[0] if rows is None else len(rows), X.shape[1], 0 if Y is None else Y.shape[1]
    threads = min(threads_for(n * (p + k) * (1 + p / 32)), max(n // p, 2))  # each has a p x p matrix of its own
    kernel = partial(_backend.grams.add_gram, X, Y, weights, rows)
    return sum_over_rows(kernel, (p + 1 + k, p + 1 + (k > 0)), n, p, threads)
