"""A matrix with weighted rows and centred columns, and its products with vectors."""

import copy
from typing import Any, Self

import numpy as np

from linmod import _backend
from linmod._brief import summarise
from linmod._core.inputs import reject_non_finite
from linmod._core.typing import Array
from linmod._design.passes import aligned, column_sums, cross, gather, normal_product, stored_by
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
        sums = column_sums(shifted, weights)
        if (
            X.sparse
            and np.isfinite(sums).all()
            and (far := np.flatnonzero(sums[0] * (sums[0] / total) > 0.99 * sums[1])).size
        ):
            origin[far], source = _shift_columns(X.source, far, sums[0, far] / total, weights)
            sums = column_sums(shifted := Matrix(source), weights)
        self.mean, self.squares, self.variance = summarise(sums, origin, total) or reject_non_finite(X, name, sums[1])
        if centred:
            self.centre = self.mean
            self.X = shifted.minus(sums[0] / total) if X.sparse else X.minus(self.mean)
        else:
            self.centre, self.X = np.zeros_like(origin), X
            self.squares += total * self.mean**2

    @classmethod
    def about(cls, X: Matrix, centre: Array, far: Array) -> Self:
        """X less a known centre, for products only. Sparse X is copied if it has columns `far` from 0."""
        design = object.__new__(cls)
        if X.sparse and len(far):
            X, centre = Matrix(shift_sparse(X.source, far, centre[far])), centre.copy()
            centre[far] = 0
        design.X, design.weights = stored_by(X, column=False).minus(centre), None
        return design

    def take(self, columns: Array) -> Self:
        """A copy of some columns, stored by column."""
        other, X = copy.copy(self), stored_by(self.X, column=True) if self.X.sparse else self.X
        shift = None if self.X.shift is None else self.X.shift[columns]
        if X.by_column:
            other.X = Matrix(X.source[:, columns] if X.sparse else X.source.T[columns].T, by_column=True).minus(shift)
        else:
            other.X = Matrix(aligned(len(columns), X.shape[0], X.source.dtype).T, by_column=True).minus(shift)
            gather(X, columns, other.X, np.arange(len(columns)))
        for name in ("mean", "centre", "squares", "variance"):
            setattr(other, name, getattr(self, name)[columns])
        vars(other).pop("_other_layout", None)
        return other

    def uncentred(self) -> Self:
        """For a sparse design whose columns all have small means."""
        other = copy.copy(self)
        other.X, other.centre = self.X.minus(None), np.zeros_like(self.centre)
        other.squares = self.squares + self.total_weight * self.centre**2
        return other

    def squares_under(self, weights: Array) -> Array:
        """Each column's sum of squares about its centre, under other weights."""
        (sums, squares), shift = column_sums(self.X, weights), self.X.shift
        if self.X.sparse and shift is not None:
            return np.maximum(squares - shift * (2 * sums - weights.sum() * shift), 0)
        return squares

    def rows(self, rows: slice) -> Self:
        """Some rows, for products only. Sparse X must be stored by row."""
        other = copy.copy(self)
        other.X = Matrix(self.X.source[rows], by_column=self.X.by_column).minus(self.X.shift)
        other.weights = None if self.weights is None else self.weights[rows]
        vars(other).pop("_other_layout", None)
        return other

    def copy_rows(self, rows: slice | Array, out: Array) -> None:
        """Write some centred rows, unweighted."""
        values = self.X.source[rows]
        np.subtract(
            values.toarray() if self.X.sparse else values, 0.0 if self.X.shift is None else self.X.shift, out=out
        )

    def weigh(self, V: Array) -> Array:
        return V if self.weights is None else V * self.weights[:, None]

    def correlate(self, V: Array, weighted: bool = True, onto: Array | None = None) -> Array:
        """(X - centre)' diag(weights) V, added `onto` an array if one is given."""
        V = np.ascontiguousarray(self.weigh(V) if weighted else V)
        product = cross(self._for_gathering(True, V.shape[1]), V, onto)
        if self.X.sparse and self.X.shift is not None:
            product -= self.X.shift[:, None] * np.einsum("nk->k", V)
        return product

    def apply(self, W: Array) -> Array:
        """(X - centre) W."""
        return apply(self._for_gathering(False, W.shape[1]), W)

    def normal_product(self, W: Array) -> Array:
        """`correlate` of `apply`."""
        if W.shape[1] > 1:
            return self.correlate(self.apply(W))
        return self.bordered_product(self.weights, np.append(W, 0)[:, None])[:-1]

    def bordered_product(self, weights: Array | None, v: Array) -> Array:
        """A' diag(weights) A v for one column v, where A is [X - centre, 1]. For X stored by row, that is one pass."""
        X = self.X
        if X.by_column:
            rows = (self.apply(v[:-1]) + v[-1]) * (1 if weights is None else weights[:, None])
            return np.append(self.correlate(rows, weighted=False), rows.sum())[:, None]
        shift = X.shift if X.sparse else None
        product = normal_product(
            X, weights, v[:-1, 0], v[-1, 0] - (0 if shift is None else np.einsum("p,p", shift, v[:-1, 0]))
        )
        if shift is not None:
            product[:-1] -= product[-1] * shift
        return product[:, None]

    def _for_gathering(self, column: bool, k: int) -> Matrix:
        """With many vectors, a sparse product that gathers is so much faster that it pays for a second layout."""
        if k < 4 or not self.X.sparse or self.X.by_column == column:
            return self.X
        if "_other_layout" not in vars(self):
            self._other_layout = stored_by(self.X, column)
        return self._other_layout.minus(self.X.shift)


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
    return origin, shift_sparse(X, columns, origin)


def shift_sparse(X: Any, columns: Array, shifts: Array) -> Any:
    """A copy of sparse X with a number taken from each of some columns."""
    n = X.shape[0]
    parts = np.tile(shifts, n), np.tile(columns, n), np.arange(n + 1) * len(columns)
    shifted = X - _backend.sparse.csr_array(parts, X.shape)
    shifted.sort_indices()
    return shifted


def centre_targets(Y: Array, weights: Array | None, centred: bool) -> tuple[Array, Array, Array]:
    """Return Y less its centre, the centre, and each target's weighted sum of squares about it."""
    targets = Design(Matrix(Y), weights, centred, "y")
    return Y - targets.centre, targets.centre, targets.squares
