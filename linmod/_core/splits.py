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


def make_folds(cv: Any, data: Data, **params: Any) -> list[Fold]:
    """The folds that `cv` stands for. `params`, such as `groups`, go to a splitter."""
    n = len(data.y)
    if hasattr(cv, "split"):
        cv = cv.split(data.X.source, data.y, **params)
    elif given := [name for name, value in params.items() if value is not None]:
        raise TypeError(f"fit passes {given} on to a splitter, but cv={cv!r} is not one.")
    elif cv is None or isinstance(cv, Integral):
        if (count := int(cv or 5)) > n:
            raise ValueError(f"cv={count} needs at least {count} samples, but n_samples={n}.")
        rows = np.arange(n)
        return _checked([Fold(np.r_[rows[: t[0]], rows[t[-1] + 1 :]], t) for t in np.array_split(rows, count)], data)
    return _checked([Fold(_rows(train, n, i), _rows(test, n, i)) for i, (train, test) in enumerate(cv)], data)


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
