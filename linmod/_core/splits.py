"""Cross-validation folds."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from linmod._core.base import Data
from linmod._core.typing import Array


class Fold(NamedTuple):
    train: Array
    test: Array

    def train_weights(self, weights: Array | None, n_samples: int) -> Array:
        """Weights on all rows that stand for the training rows, so that X need not be copied."""
        counts = np.bincount(self.train, minlength=n_samples).astype(float)
        return counts if weights is None else counts * weights

    def test_data(self, data: Data) -> tuple[Any, Array, Array | None]:
        """X, y and the weights of the test rows, for a scorer."""
        return data.X.source[self.test], data.y[self.test], None if data.weights is None else data.weights[self.test]


def make_folds(cv: Any, data: Data, stratify: bool = False, **params: Any) -> list[Fold]:
    """The folds that `cv` stands for. `params`, such as `groups`, go to a splitter."""
    n = len(data.y)
    if hasattr(cv, "split"):
        cv = cv.split(data.X.source, data.y, **params)
    elif given := [name for name, value in params.items() if value is not None]:
        raise TypeError(f"fit passes {given} on to a splitter, but cv={cv!r} is not one.")
    elif cv is None or isinstance(cv, Integral):
        if (count := int(cv or 5)) > n:
            raise ValueError(f"cv={count} needs at least {count} samples, but n_samples={n}.")
        numbers = _stratified(data.y, count) if stratify else np.sort(np.arange(n) % count)
        return _checked([Fold(np.flatnonzero(numbers != i), np.flatnonzero(numbers == i)) for i in range(count)], data)
    return _checked([Fold(_rows(train, n, i), _rows(test, n, i)) for i, (train, test) in enumerate(cv)], data)


def _stratified(y: Array, count: int) -> Array:
    """Each row's fold. Rows are dealt out class by class, as they first appear, but each class's stay consecutive."""
    _, firsts, codes = np.unique(y, return_index=True, return_inverse=True)
    order = np.argsort(firsts[codes], kind="stable")
    dealt, numbers = np.arange(len(y)) % count, np.empty(len(y), int)
    numbers[order] = dealt[np.lexsort((dealt, firsts[codes][order]))]
    return numbers


def _rows(indices: Any, n_samples: int, fold: int) -> Array:
    rows = np.asarray(indices)
    if rows.dtype == bool and rows.shape == (n_samples,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or not rows.size or rows.dtype.kind not in "iu":
        raise ValueError(f"Fold {fold} of cv needs non-empty train and test arrays of row numbers.")
    if (lowest := rows.min()) < -n_samples or rows.max() >= n_samples:
        raise ValueError(f"Fold {fold} of cv names a row outside the {n_samples} of X.")
    rows = np.ascontiguousarray(rows, np.intp)
    return rows % n_samples if lowest < 0 else rows


def _checked(folds: list[Fold], data: Data) -> list[Fold]:
    if not folds:
        raise ValueError("cv gave no folds. A generator is spent after one fit: pass a list.")
    for i, fold in enumerate(folds):
        if data.weights is not None and not all(data.weights[rows].any() for rows in fold):
            raise ValueError(f"sample_weight is zero on all the train or all the test rows of fold {i}.")
    return folds
