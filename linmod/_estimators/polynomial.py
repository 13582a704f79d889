"""Polynomial and interaction features."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import field
from itertools import chain, combinations, combinations_with_replacement
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from linmod import _backend
from linmod._core.base import Data, Estimator
from linmod._core.inputs import check_finite
from linmod._core.memory import TooLargeError, check_room
from linmod._core.params import ARRAY, BOOL, NONE, check_arguments, integer, one_of
from linmod._core.threads import parallel, spans, threads_for, using
from linmod._core.typing import Array, Fitted, Input
from linmod._design.passes import stored_by
from linmod._matrix import Matrix

MAX_COLUMNS = np.iinfo(np.intp).max


class _Plan(NamedTuple):
    """What the kernel needs to know."""

    lowest: int
    degree: int
    distinct: bool
    bias: bool
    moves: Array
    widest: int  # the most entries in a row
    skipped: int  # its terms under the lowest degree


class PolynomialFeatures(Estimator):
    """All products of the features up to a degree: for two features and degree 2, ``1, a, b, a², a b, b²``.

    Attributes
    ----------
    n_output_features_ : int
    powers_ : ndarray of shape (n_output_features_, n_features_in_)
        The exponent of each input in each output.
    """

    degree: Annotated[Any, (integer(0) | ARRAY)("The highest degree, or a pair (lowest, highest).")] = field(
        default=2, kw_only=False
    )
    interaction_only: Annotated[bool, BOOL("Whether to take only products of distinct features.")] = False
    include_bias: Annotated[bool, BOOL("Whether the first column is all ones.")] = True
    order: Annotated[str, one_of("C", "F")("The memory order of a dense result.")] = "C"

    def fit(self, X: Input, y: Input = None) -> Self:
        """Note the number and names of the features."""
        return self._checked_fit(X, None)

    def fit_transform(self, X: Input, y: Input = None) -> Any:
        """`fit`, then `transform`."""
        return self.fit(X).transform(X)

    def _targets(self, y: Input, n_samples: int) -> Array:
        return np.empty(0)

    def _fit(self, data: Data, **options: Any) -> Fitted:
        degrees = tuple(self.degree) if ARRAY.accepts(self.degree) else (0, self.degree)
        if len(degrees) != 2 or not all(map(integer(0).accepts, degrees)) or degrees[0] > degrees[1]:
            raise ValueError(
                f"degree={self.degree} must be (min_degree, max_degree), with 0 <= min_degree <= max_degree."
            )
        if degrees[1] == 0 and not self.include_bias:
            raise ValueError("Setting degree to zero and include_bias to False would result in an empty output array.")
        check_finite(data.X.source, "X")
        p, distinct = data.X.shape[1], self.interaction_only
        lowest, degree = max(int(degrees[0]), 1), min(int(degrees[1]), p if distinct else MAX_COLUMNS)
        if _count(p, degree, distinct) >= MAX_COLUMNS:
            raise TooLargeError(f"Degree {degree} in {p} features would make more than {MAX_COLUMNS} output columns.")
        terms = lowest, degree, bool(distinct), bool(self.include_bias)
        return {"n_output_features_": _width(p, *terms), "_terms": terms}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_terms" in state:  # the kernel trusts them
            (lowest, degree, distinct, bias), p = state["_terms"], state["n_features_in_"]
            valid = lowest >= 1 and 0 <= degree <= (p if distinct else degree) and {distinct, bias} <= {False, True}
            if (
                not valid
                or _count(p, degree, distinct) >= MAX_COLUMNS
                or _width(p, *state["_terms"]) != state["n_output_features_"]
            ):
                raise ValueError("n_output_features_ does not agree with the degrees.")
        super().__setstate__(state)

    def _monomials(self) -> Iterator[tuple[int, ...]]:
        self._check_fitted()
        (lowest, degree, distinct, bias), p = vars(self)["_terms"], vars(self)["n_features_in_"]
        choose = combinations if distinct else combinations_with_replacement
        return chain([()] * bias, chain.from_iterable(choose(range(p), d) for d in range(lowest, degree + 1)))

    @property
    def powers_(self) -> Array:
        """The exponent of each input in each output."""
        monomials, shape = self._monomials(), (vars(self)["n_output_features_"], vars(self)["n_features_in_"])
        check_room("powers_", shape, 8)
        return np.array([np.bincount(np.array(term, int), minlength=shape[1]) for term in monomials]).reshape(shape)

    def get_feature_names_out(self, input_features: Input = None) -> Array:
        """Return the output columns' names, such as ``"x0^2 x1"``."""
        monomials, p, known = self._monomials(), vars(self)["n_features_in_"], vars(self).get("feature_names_in_")
        names = known if input_features is None else list(input_features)
        if names is None:
            names = [f"x{j}" for j in range(p)]
        elif known is not None and list(names) != list(known):
            raise ValueError("input_features is not equal to feature_names_in_")
        elif len(names) != p:
            raise ValueError(f"input_features should have length equal to number of features ({p}), got {len(names)}")
        check_room("The list of names", (vars(self)["n_output_features_"],), 64)
        terms = (Counter(term).items() for term in monomials)
        return np.array(
            [" ".join(f"{names[j]}^{k}" if k > 1 else f"{names[j]}" for j, k in t) or "1" for t in terms], object
        )

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a "pandas" or "polars" frame, or by "default" an array."""
        check_arguments("set_output", transform=(transform, NONE | one_of("default", "pandas", "polars")))
        if transform:
            self._sklearn_output_config = {"transform": transform}
        return self

    def transform(self, X: Input) -> Any:
        """Return the products for each row of X. Sparse X gives a sparse result."""
        matrix = self._checked_input(X)
        values, degree = matrix.source.data if matrix.sparse else matrix.source, vars(self)["_terms"][1]
        largest = max(values.max(initial=1), -values.min(initial=0))
        may_overflow = not degree * math.log(largest) < math.log(np.finfo(values.dtype).max) - 1e-3
        if may_overflow:
            check_finite(matrix.source, "X")
        with using(self.n_jobs):
            result = self._sparse(matrix) if matrix.sparse else self._dense(matrix.source)
        if may_overflow:
            check_finite(result, f"The output of degree {degree}, which overflows {values.dtype},")
        everywhere = sys.modules["sklearn"].get_config()["transform_output"] if "sklearn" in sys.modules else "default"
        library = vars(self).get("_sklearn_output_config", {}).get("transform", everywhere)
        if library == "default":
            return result
        if matrix.sparse:
            raise ValueError(f"{library.capitalize()} output does not support sparse data.")
        import narwhals.stable.v2 as nw

        frame = nw.from_numpy(result, self.get_feature_names_out().tolist(), backend=library).to_native()
        if library == "pandas" and nw.dependencies.is_pandas_dataframe(X):
            frame.index = X.index
        return frame

    def _plan(self, widest: int, moves: Array) -> _Plan:
        lowest, degree, distinct, bias = vars(self)["_terms"]
        skipped = _count(widest, min(lowest - 1, degree), distinct)
        check_room("The lower degrees of a row", (skipped,), 16)
        return _Plan(lowest, degree, distinct, bias, moves, widest, skipped)

    def _dense(self, X: Array) -> Array:
        n, _ = shape = len(X), vars(self)["n_output_features_"]
        check_room("The output", shape, X.itemsize)
        plan, out = self._plan(X.shape[1], np.zeros((1, 1), np.int64)), np.empty(shape, X.dtype, self.order)  # type: ignore[call-overload]

        def fill(span: tuple[int, int]) -> None:
            rows = out[slice(*span)]
            block = rows if rows.flags.c_contiguous else np.empty(rows.shape, X.dtype)
            source = Matrix(X[slice(*span)].copy(), by_column=False)
            _backend.polynomial.expand_rows(source, 0, len(rows), plan, block.reshape(-1), np.empty(0, np.int32), 0)
            if block is not rows:
                rows[:] = block

        piece = 2**20 if out.flags.c_contiguous else 2**17
        threads = threads_for(4 * out.size)
        parallel(fill, spans(n, max(threads, min(out.size // piece, n // 64))), threads)
        return out

    def _sparse(self, X: Matrix) -> Any:
        rows, (n, p), width = stored_by(X, column=False), X.shape, vars(self)["n_output_features_"]
        lowest, degree, distinct, bias = terms = vars(self)["_terms"]
        lengths, places = np.unique(np.diff(rows.source.indptr), return_inverse=True)
        sizes = [_width(m, *terms) for m in lengths.tolist()]
        total = sum(size * count for size, count in zip(sizes, np.bincount(places).tolist(), strict=True))
        index = np.dtype(np.int32 if max(total, _count(p, degree, distinct)) < 2**31 - 1 else np.int64)
        check_room("The output", (total,), X.source.dtype.itemsize + index.itemsize)
        starts = np.concatenate([[0], np.cumsum(np.take(sizes, places))]).astype(index)
        values, columns = np.empty(total, X.source.dtype), np.empty(total, index)
        plan, threads = self._plan(int(lengths[-1]), _moves(p, lowest, degree, distinct, bias)), threads_for(8 * total)
        kernel = _backend.polynomial.expand_rows
        parallel(lambda s: kernel(rows, *s, plan, values, columns, starts[s[0]]), spans(n, 4 * threads), threads)
        sparse = _backend.sparse
        result = (sparse.csr_matrix if sparse.isspmatrix(X.source) else sparse.csr_array)(
            (values, columns, starts), (n, width)
        )
        return result.tocsc() if X.by_column else result

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        return tags


def _count(p: int, degree: int, distinct: bool) -> int:
    """The number of terms of degrees 1 to `degree`, or MAX_COLUMNS if it is surely more."""
    if min(p, degree) > 64:
        return MAX_COLUMNS
    return sum(math.comb(p, d + 1) for d in range(min(p, degree))) if distinct else math.comb(p + degree, degree) - 1


def _width(p: int, lowest: int, degree: int, distinct: bool, bias: bool) -> int:
    return bias + _count(p, degree, distinct) - _count(p, min(lowest - 1, degree), distinct)


def _moves(p: int, lowest: int, degree: int, distinct: bool, bias: bool) -> Array:
    """Row d - 1 has, for each feature, how far multiplying by it moves the column of a term of degree d - 1."""
    check_room("The table of columns", (degree, p), 8)
    moves = np.empty((max(degree, 1), p), np.int64)
    moves[0] = bias - _count(p, min(lowest - 1, degree), distinct)
    firsts = np.arange(p + 1)  # where the terms that begin with each feature begin, and where all end
    for d in range(1, degree):
        tails = firsts[1:] if distinct else firsts[:-1]
        firsts = firsts[-1] + np.concatenate([[0], np.cumsum(firsts[-1] - tails)])
        moves[d] = firsts[:-1] - tails
    return moves
