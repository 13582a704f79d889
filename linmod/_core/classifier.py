"""Class labels and class weights, and what fitted linear classifiers do."""

from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from linmod import _backend
from linmod._core.base import Data
from linmod._core.inputs import as_weights, check_finite, check_length, is_dask, is_sparse, refuse_dask
from linmod._core.linear import LinearModel, as_vector
from linmod._core.metrics import accuracy
from linmod._core.params import DICT, NONE, number, one_of
from linmod._core.prediction import predict_rows
from linmod._core.typing import Array, Input

ClassWeight = Annotated[
    Any,
    (NONE | DICT | one_of("balanced"))(
        "Multiplies the weights of each class's rows. 'balanced' gives all classes the same total weight."
    ),
]


class Labels(NamedTuple):
    classes: Array  # sorted
    codes: Array  # each row's place in `classes`


def encode(y: Array) -> Labels:
    small = y.dtype.kind in "biuf" and 0 <= y.min() <= y.max() < 1024
    if small and ((codes := y.astype(np.intp, copy=False)) is y or y.dtype.kind != "f" or (codes == y).all()):
        # Counting is much faster than sorting.
        (classes,) = (counts := np.bincount(codes)).nonzero()
        return Labels(
            classes.astype(y.dtype), codes if len(classes) == len(counts) else ((counts > 0).cumsum() - 1)[codes]
        )
    try:
        return Labels(*np.unique(y, return_inverse=True))
    except TypeError:
        raise ValueError("Unknown label type: y mixes types that cannot be ordered, or has missing labels.") from None


def class_factors(class_weight: Any, labels: Labels, weights: Array | None) -> Array | None:
    """The weight of each class."""
    if class_weight is None:
        return None
    if class_weight == "balanced":
        totals = np.bincount(labels.codes, weights, len(labels.classes))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    classes = labels.classes.tolist()
    if (missing := [c for c in classes if c not in class_weight]) and not class_weight.keys() <= set(classes):
        raise ValueError(f"The classes, {missing}, are not in class_weight, whose keys are not all classes of y.")
    for label, factor in class_weight.items():
        if not number(0).accepts(factor):
            raise ValueError(f"class_weight[{label!r}] must be a non-negative number, not {factor!r}.")
    return np.array([class_weight.get(c, 1.0) for c in classes], float)


def with_class_weights(class_weight: Any, labels: Labels, weights: Array | None) -> Array | None:
    """The rows' weights times their classes'."""
    factors = class_factors(class_weight, labels, weights)
    if factors is None:
        return weights
    if not (combined := factors[labels.codes] * (1 if weights is None else weights)).any():
        raise ValueError("class_weight and sample_weight leave no row with a non-zero weight.")
    return combined


def as_labels(y: Input, n_samples: int) -> Array:
    refuse_dask(y, "y")
    check_length(y := None if y is None else y.toarray() if is_sparse(y) else np.asarray(y), n_samples)
    assert y is not None
    if y.dtype.kind == "O":
        if missing := [
            i for i, label in enumerate(y.flat) if label is None or (isinstance(label, float) and label != label)
        ]:
            raise ValueError(f"y contains NaN or None at row {missing[0]}.")
        if not isinstance(y.flat[0], str | bool | int):
            raise ValueError(f"Unknown label type: y holds objects such as {y.flat[0]!r}.")
    if y.dtype.kind in "fc":
        check_finite(y, "y")
        if y.dtype.kind == "c" or (y != np.round(y)).any():
            raise ValueError("Unknown label type: continuous. y must hold classes, not real numbers.")
    return y


class Sparsifiable(LinearModel):
    """A model whose `coef_` can be held as a sparse matrix, which is smaller if few entries are non-zero."""

    def sparsify(self) -> Self:
        """Hold `coef_` as a CSR matrix."""
        self._check_fitted()
        vars(self)["coef_"] = _backend.sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array."""
        self._check_fitted()
        if is_sparse(coef := vars(self).get("coef_", self.coef_)):
            vars(self)["coef_"] = coef.toarray()[0] if self._estimator_type != "classifier" else coef.toarray()
        return self


class Classifier(LinearModel):
    """A linear model of classes: one score for two of them, and otherwise a score for each."""

    _estimator_type: ClassVar[str] = "classifier"
    classes_: ClassVar[Array]

    def _targets(self, y: Input, n_samples: int) -> Array:
        return as_vector(as_labels(y, n_samples), type(self).__name__)

    def _labels(self, data: Data) -> Labels:
        labels = encode(data.y)
        if len(labels.classes) < 2:
            raise ValueError(
                f"{type(self).__name__} needs two classes or more, but y has only one class: {labels.classes[0]}."
            )
        return labels

    def _links(self) -> tuple[str, str | None]:
        return "labels" if vars(self).get("_multilabel") else "class", None

    def decision_function(self, X: Input) -> Array:
        """Return each class's score. With two classes, only that of the second."""
        return self._predict(X, "decision")

    def predict(self, X: Input) -> Array:
        """Return the class with the highest score."""
        if self.__dict__.get("_multilabel"):
            return (self._predict(X, "identity") > 0).astype(int)
        if (numbers := predict_rows(self.__dict__, X, "class")) is None:
            if is_dask(X):
                return self._lazily("predict", X)
            numbers = self._predict(X, "class")
        return self.classes_[numbers]

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """Return the share of rows that are classified correctly."""
        refuse_dask(X, "X")
        predicted = self.predict(X)
        return accuracy(as_labels(y, len(predicted)), predicted, as_weights(sample_weight, len(predicted)))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags()
        return tags
