"""One pass is enough for the squared loss: the estimator is fitted to a few rows that have the whole's moments."""

import inspect
from functools import partial, reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from linmod._core.base import Data
from linmod._core.classifier import Labels, class_factors, encode
from linmod._core.inputs import as_matrix, check_finite
from linmod._core.memory import TooLargeError
from linmod._core.params import ARRAY
from linmod._core.sources import Source
from linmod._core.typing import Array, Fitted
from linmod._estimators.bayesian import _Bayesian
from linmod._estimators.elastic_net import _CoordinateDescent
from linmod._estimators.lars import _LarsPath
from linmod._estimators.omp import OrthogonalMatchingPursuit, OrthogonalMatchingPursuitCV
from linmod._estimators.ridge import LinearRegression, Ridge, RidgeClassifier
from linmod._matrix import Matrix
from linmod._solvers.digest import Digest, digest_of
from linmod._solvers.direct import LeastSquares

ONE_PASS = (
    LinearRegression, Ridge, RidgeClassifier, _CoordinateDescent, _LarsPath, _Bayesian, OrthogonalMatchingPursuit,
    OrthogonalMatchingPursuitCV,
)  # fmt: skip


class TooWideError(TooLargeError):
    """The features' square matrix is over the limit."""

    @classmethod
    def check(cls, owner: str, side: int, limit: int) -> None:
        if side > limit:
            raise cls(
                f"{owner} would need matrices of {side:,} x {side:,} values, at {8 * side**2 / 2**30:,.3g} GiB each, "
                f"which is over max_features={limit}. Raise that in fit_batches, or give a callable and an L2 penalty."
            )


def class_totals(source: Source) -> tuple[Array, Array]:
    """A pass for the classes, and each one's weight."""
    source.expect_passes()
    return source.reduce(_totals, _add_totals)


def _totals(data: Data) -> tuple[Array, Array]:
    if data.y.ndim == 2:
        raise ValueError("class_weight='balanced' takes one label to a row when the rows are not in one place.")
    classes, codes = encode(data.y)
    return classes, np.bincount(codes, data.weights)


def _add_totals(first: tuple[Array, Array], second: tuple[Array, Array], rows: int) -> tuple[Array, Array]:
    classes, labels, totals = all_classes(first[0], second[0]), *map(np.concatenate, zip(first, second, strict=True))
    return classes, np.bincount(np.searchsorted(classes, labels), totals)


def balanced_weights(classes: Array, totals: Array) -> dict[Any, float]:
    factors = class_factors("balanced", Labels(classes, np.arange(len(classes))), totals)
    assert factors is not None
    return dict(zip(classes.tolist(), factors.tolist(), strict=True))


def all_classes(first: Array, second: Array) -> Array:
    if (first.dtype.kind in "biuf") != (
        second.dtype.kind in "biuf"
    ) and "O" not in first.dtype.kind + second.dtype.kind:
        raise ValueError(f"y holds {first.dtype} in one batch and {second.dtype} in another.")
    return encode(np.concatenate([first, second])).classes


class _Folds(NamedTuple):
    """A digest for each fold. Row i of the whole is in fold i modulo their number."""

    digests: list[Digest | None]
    classes: Array | None  # a classifier has a target of 0 or 1 for each class so far

    @staticmethod
    def of(estimator: Any, count: int, limit: int, class_weight: Any, data: Data) -> "_Folds":
        TooWideError.check(type(estimator).__name__, data.X.shape[1], limit)
        if data.weights is not None and "sample_weight" not in inspect.signature(estimator.fit).parameters:
            raise ValueError(f"{type(estimator).__name__} takes no sample_weight.")
        classes = None
        if isinstance(estimator, RidgeClassifier) and data.y.ndim == 1:
            classes, codes = encode(data.y)
            data = data._replace(y=1.0 * (codes[:, None] == np.arange(len(classes))))
            if class_weight is not None:
                factors = np.array([class_weight.get(label, 1) for label in classes.tolist()], float)
                data = data._replace(weights=factors[codes] * (1 if data.weights is None else data.weights))
        elif isinstance(estimator, RidgeClassifier):
            data = estimator._regression(data)[0]
        try:
            return _Folds([_digest(data, slice(i, None, count)) for i in range(count)], classes)
        except ValueError:
            check_finite(data.X.source, "X")  # with the batch's own row numbers
            raise

    @staticmethod
    def merge(first: "_Folds", second: "_Folds", rows: int) -> "_Folds":
        turn = -rows % len(second.digests)
        second = second._replace(digests=second.digests[turn:] + second.digests[:turn])
        if first.classes is not None and second.classes is not None:
            classes = all_classes(first.classes, second.classes)
            first, second = first._for_classes(classes), second._for_classes(classes)
        pairs = zip(first.digests, second.digests, strict=True)
        return first._replace(digests=[a.merge(b) if a and b else a or b for a, b in pairs])

    def _for_classes(self, classes: Array) -> "_Folds":
        (digest,), own = self.digests, np.searchsorted(classes, np.asarray(self.classes))
        if digest:
            p = len(digest.mean) - len(own)
            digest = digest.widened(np.append(np.arange(p), p + own), p + len(classes))
        return _Folds([digest], classes)


def _digest(data: Data, rows: slice) -> Digest | None:
    y, weights = data.y[rows], None if data.weights is None else data.weights[rows].copy()
    if not len(y) or (weights is not None and not weights.any()):
        check_finite(data.X.source, "X")
        return None
    return digest_of(data if rows.step == 1 else Data(as_matrix(data.X.source[rows])[0], y.copy(), weights, None, True))


def fit_by_moments(estimator: Any, source: Source, limit: int) -> Fitted:
    """`estimator` is a copy, whose settings may be changed."""
    name, cv, class_weight = (
        type(estimator).__name__,
        getattr(estimator, "cv", 1),
        getattr(estimator, "class_weight", None),
    )
    if not isinstance(cv, Integral | None):
        raise ValueError(
            f"{name} deals row i to fold i % cv when the rows are not in one place, so cv must be a number."
        )
    if getattr(estimator, "jitter", None) or ARRAY.accepts(getattr(estimator, "precompute", None)):
        raise ValueError(f"{name} takes neither jitter nor a Gram matrix when the rows are not in one place.")
    factors = balanced_weights(*class_totals(source)) if class_weight == "balanced" else class_weight
    if factors:
        class_factors(factors, Labels(np.array([*factors], object), np.empty(0, int)), None)  # checks them
    folds = source.reduce(partial(_Folds.of, source.estimator, int(cv or 5), limit, factors), _Folds.merge)
    digests, template = [digest for digest in folds.digests if digest], source.template()
    if len(digests) < len(folds.digests):
        raise ValueError(f"{name} needs a row of non-zero weight{' in each of its folds' * (cv != 1)}.")

    # Beside an intercept the rows stay centred, since adding a large mean back would round them.
    p, dtype, mean = template.X.shape[1], template.X.source.dtype, reduce(Digest.merge, digests).mean
    origin = mean * estimator.fit_intercept
    parts, weights = zip(*(digest.stand_in(p, dtype, origin) for digest in digests), strict=True)
    X, Y = (np.ascontiguousarray(part) for part in np.hsplit(np.vstack(parts), [p]))
    data, level, labels = Data(Matrix(X), Y, np.concatenate(weights), template.names, template.centred), origin[p:], {}
    if len(digests) > 1:
        numbers = np.arange(len(Y)) // len(parts[0])
        estimator.cv = [(np.flatnonzero(numbers != i), np.flatnonzero(numbers == i)) for i in range(len(digests))]
    if folds.classes is not None:
        class_factors(class_weight, estimator._labels(data._replace(y=folds.classes)), None)  # checks its keys
        first = int(len(folds.classes) == 2)
        data, level = (
            data._replace(y=2 * Y[:, first:] - (not template.centred)),
            (2 * level[first:] - 1) * template.centred,
        )
        labels = {"classes_": folds.classes, "_multilabel": False}
    elif isinstance(estimator, RidgeClassifier):
        labels = {"classes_": np.arange(Y.shape[1]), "_multilabel": True}
    elif template.y.ndim == 1:
        data = data._replace(y=Y[:, 0])
    fitted = estimator._solve(data, LeastSquares(data), estimator.alpha) if labels else estimator._fit(data)
    assert source.seen
    return _restored(fitted, origin[:p], level, dtype, source.seen.rows) | labels


def _restored(fitted: Fitted, x_origin: Array, y_origin: Array, dtype: Any, rows: int) -> Fitted:
    """The attributes for the rows as they were given."""
    for name in fitted.keys() & {"coef_", "coef_path_", "sigma_", "singular_", "X_scale_"}:
        value = fitted[name][:rows] if name == "singular_" else fitted[name]
        fitted[name] = [part.astype(dtype) for part in value] if isinstance(value, list) else value.astype(dtype)
    shape, shift = np.shape(fitted["intercept_"]), y_origin - np.atleast_2d(fitted["coef_"]) @ x_origin
    fitted["intercept_"] = (fitted["intercept_"] + (shift if shape else shift[0])).astype(dtype)
    if "X_offset_" in fitted:
        fitted["X_offset_"] = fitted["X_offset_"] + x_origin
    return fitted
