"""A matrix with weighted rows and centred columns, and its products with vectors."""

import copy
from typing import Any, Self

import numpy as np

from linmod import _backend
from linmod._core.inputs import reject_non_finite
from linmod._core.typing import Array
from linmod._design.passes import column_sums, cross, normal_product
from linmod._matrix import Matrix


class Design:
    """X - centre, where `centre` holds the weighted column means, or zeros. Making it checks that X is finite.

    `squares` are the weighted sums of squares about the centre, and `variance` is always about the mean.
    A constant column has a variance of exactly 0.
    """

    def __init__(self, X: Matrix, weights: Array | None, centred: bool, name: str = "X") -> None:
        self.weights = weights
        self.total_weight = total = float(X.shape[0] if weights is None else weights.sum())
        # Sums are taken about a value of each column, so that a large mean costs no digits.
        if X.sparse:
            origin, shifted = np.zeros(X.shape[1]), X
        else:
            origin = X.source[0 if weights is None else weights.argmax()].astype(float)
            shifted = X.minus(origin)
        sums, squares = column_sums(shifted, weights)
        if not np.isfinite(squares).all():
            reject_non_finite(X, name, squares)
        if X.sparse and (far := np.flatnonzero(sums * (sums / total) > 0.99 * squares)).size:
            origin[far], source = _shift_columns(X.source, far, sums[far] / total, weights)
            shifted = Matrix(source)
            sums, squares = column_sums(shifted, weights)
        offset = sums / total
        self.mean = origin + offset
        self.squares = np.maximum(squares - sums * offset, 0)
        self.variance = self.squares / total
        if centred:
            self.centre = self.mean
            self.X = shifted.minus(offset) if X.sparse else X.minus(self.mean)
        else:
            self.centre, self.X = np.zeros_like(offset), X
            self.squares += total * self.mean**2

    def take(self, columns: Array) -> Self:
        """A copy of some columns, for products only."""
        other, X = copy.copy(self), self.X
        values = X.source[:, columns] if X.sparse or X.by_column else X.source.take(columns, 1)
        other.X = Matrix(values).minus(None if X.shift is None else X.shift[columns])
        return other

    def rows(self, rows: slice) -> Self:
        """Some rows, for products only. Sparse X must be stored by row."""
        other = copy.copy(self)
        other.X = Matrix(self.X.source[rows], by_column=self.X.by_column).minus(self.X.shift)
        other.weights = None if self.weights is None else self.weights[rows]
        return other

    def copy_rows(self, rows: slice, out: Array) -> None:
        """Write some centred rows, unweighted."""
        values = self.X.source[rows]
        np.subtract(
            values.toarray() if self.X.sparse else values, 0.0 if self.X.shift is None else self.X.shift, out=out
        )

    def weigh(self, V: Array) -> Array:
        return V if self.weights is None else V * self.weights[:, None]

    def correlate(self, V: Array, weighted: bool = True) -> Array:
        """(X - centre)' diag(weights) V."""
        V = np.ascontiguousarray(self.weigh(V) if weighted else V)
        product = cross(self.X, V)
        if self.X.sparse and self.X.shift is not None:
            product -= self.X.shift[:, None] * np.einsum("nk->k", V)
        return product

    def apply(self, W: Array) -> Array:
        """(X - centre) W."""
        return apply(self.X, W)

    def normal_product(self, W: Array) -> Array:
        """`correlate` of `apply`. For one vector and X stored by row, that is one pass."""
        X = self.X
        if X.by_column or W.shape[1] > 1:
            return self.correlate(self.apply(W))
        product = normal_product(
            X, self.weights, W[:, 0], 0.0 if not X.sparse or X.shift is None else -np.einsum("p,p", X.shift, W[:, 0])
        )
        return product[:-1, None] - (X.shift[:, None] * product[-1] if X.sparse and X.shift is not None else 0)


def apply(X: Matrix, W: Array) -> Array:
    """X W, with X's shift."""
    product = cross(X.T, np.ascontiguousarray(W))
    if X.sparse and X.shift is not None:
        product -= np.einsum("p,pk->k", X.shift if X.picks is None else X.shift[X.picks], W)
    return product


def _shift_columns(X: Any, columns: Array, means: Array, weights: Array | None) -> tuple[Array, Any]:
    """Subtract from some sparse columns their value nearest the mean.

    These columns have a mean far above their spread, so they hold hardly any zeros to fill in.
    """
    values = X[:, columns].toarray()
    candidates = values if weights is None else values[weights > 0]
    origin = candidates[np.abs(candidates - means).argmin(0), np.arange(len(columns))]
    n = X.shape[0]
    parts = np.tile(origin, n), np.tile(columns, n), np.arange(n + 1) * len(columns)
    shifted = X - _backend.sparse.csr_array(parts, X.shape)
    shifted.sort_indices()
    return origin, shifted


def centre_targets(Y: Array, weights: Array | None, centred: bool) -> tuple[Array, Array, Array]:
    """Return Y less its centre, the centre, and each target's weighted sum of squares about it."""
    targets = Design(Matrix(Y), weights, centred, "y")
    return Y - targets.centre, targets.centre, targets.squares
