"""From what users hold to what kernels read. Nothing here changes its argument.

X is not searched for NaN here. Every use of X begins with a pass whose result shows one, and `reject_non_finite`
then says where it is.
"""

import sys
from collections import Counter
from typing import Any, NoReturn

import numpy as np

from linmod._brief import surely_finite
from linmod._core.typing import Array, Input
from linmod._matrix import Matrix, inspect_structure

MAX_SPARSE_SIDE = 2**31 - 1
_DOUBLE = np.dtype(float)


def is_sparse(X: Input) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(X)


def is_dask(X: Input) -> bool:
    return type(X).__module__.startswith("dask.")


def refuse_dask(values: Input, name: str) -> None:
    if is_dask(values):
        raise TypeError(
            f"{name} is a Dask collection, which this call does not take. "
            f"To gather it in this process, pass {name}.compute()."
        )


def as_matrix(X: Input, name: str = "X") -> tuple[Matrix, Array | None]:
    """Return X in float32 or float64, and its column names if it has them."""
    names = None
    if not isinstance(X, np.ndarray) and hasattr(X, "columns"):
        X, names = _from_frame(X, name)
    sparse = not isinstance(X, np.ndarray) and is_sparse(X)
    if not sparse:
        X = as_floats(X, name, keep_single=True)
    if X.ndim != 2:
        raise ValueError(
            f"{name} must have 2 dimensions, not shape {X.shape}. Reshape your data with "
            f"{name}.reshape(-1, 1) if it is one feature, or {name}.reshape(1, -1) if it is one sample."
        )
    if 0 in X.shape:
        what = "feature" if X.shape[0] else "sample"
        raise ValueError(f"{name} has 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required.")
    if sparse:
        X = _compressed(X, name)
    elif not X.flags.aligned or not (X.flags.forc or (X.itemsize in X.strides and 1 not in X.shape)):
        X = X.copy("K")
    return Matrix(X), names


def as_floats(values: Input, name: str, keep_single: bool = False) -> Array:
    if type(values) is np.ndarray and values.dtype is _DOUBLE:
        return values
    if values is None:
        raise ValueError(f"Expected array-like (array or non-string sequence), got None for {name}.")
    if type(values) is not np.ndarray:
        refuse_dask(values, name)
        if isinstance(values, np.ma.MaskedArray) and values.mask.any():
            _reject(name, "a masked value", np.argwhere(values.mask)[0])
        try:
            values = values.toarray() if is_sparse(values) else np.asarray(values)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
    dtype = _float_type(values.dtype, name) if keep_single or values.dtype.kind in "cmMV" else np.float64
    try:
        return values.astype(dtype, copy=False)
    except (TypeError, ValueError):
        for place, value in np.ndenumerate(values):
            try:
                np.float64(value) if value is None else float(value)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{name} has a value that is no number{_at(place)}: {error}") from None
        raise


def _float_type(dtype: np.dtype, name: str) -> type:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} is complex.")
    if dtype.kind in "mMV":
        raise ValueError(f"{name} must hold numbers, not {dtype}.")
    return np.float32 if dtype.char == "f" else np.float64


def _from_frame(X: Input, name: str) -> tuple[Input, Array | None]:
    """A frame of plain numbers converts itself. narwhals takes the rest column by column, to name any that is wrong."""
    import narwhals.stable.v2 as nw

    refuse_dask(X, name)
    pandas, polars = nw.dependencies.is_pandas_dataframe(X), nw.dependencies.is_polars_dataframe(X)
    columns = X.columns.tolist() if pandas else X.columns if polars else nw.from_native(X, eager_only=True).columns
    strings = [issubclass(kind, str) for kind in set(map(type, columns))]
    if any(strings) and not all(strings) and name != "y":
        raise TypeError(f"{name}'s column names must all be strings, or none: use {name}.columns.astype(str).")
    if len(set(columns)) < len(columns):
        raise ValueError(f"{name} has two columns named {Counter(columns).most_common(1)[0][0]!r}.")
    names = np.array(columns, dtype=object) if any(strings) else None
    if not columns:
        return np.empty((len(X), 0)), None
    if pandas and len(X) <= 16 and (values := X.to_numpy()).dtype.kind in "biuf":  # `dtypes` alone takes longer
        return values, names
    kinds = set(X.dtypes) if pandas or polars else set()
    if pandas and all(hasattr(kind, "fill_value") and kind.fill_value == 0 for kind in kinds):
        return X.sparse.to_coo(), names
    if pandas and all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
        return X.to_numpy(_float_type(np.result_type(*kinds), name)), names
    if polars and all(kind.is_float() or kind.is_integer() for kind in kinds) and not any(X.null_count().row(0)):
        return X.to_numpy(), names
    frame = nw.from_native(X, eager_only=True)
    schema = frame.schema
    values = np.empty(frame.shape, np.float32 if set(schema.values()) == {nw.Float32()} else float, "F")
    for j, (column, kind) in enumerate(schema.items()):
        if kind.is_temporal():
            raise ValueError(f"Column {column!r} of {name} must hold numbers, not {kind}.")
        series = frame.get_column(column)
        if series.null_count():
            _reject(name, "NaN", (series.is_null().arg_true()[0], repr(column)))
        values[:, j] = as_floats(series.to_numpy(), f"Column {column!r} of {name}")
    return values, names


def _compressed(X: Any, name: str) -> Any:
    """A CSR or CSC matrix whose indices are in range, sorted and distinct."""
    if max(X.shape) > MAX_SPARSE_SIDE:
        raise ValueError(f"Sparse {name} may have {MAX_SPARSE_SIDE} rows or columns, but has shape {X.shape}.")
    dtype = _float_type(X.dtype, name)
    if X.format not in ("csr", "csc"):
        try:  # SciPy's conversions trust the indices, and its constructors check them
            if X.format == "bsr":
                X.copy().check_format()
            X = X.tocoo()
            X = type(X)((X.data.astype(dtype, copy=False), (X.row, X.col)), X.shape).tocsr()
        except ValueError as error:
            raise ValueError(f"Sparse {name} is malformed: {error}.") from None
    count, length = X.shape if X.format == "csr" else X.shape[::-1]
    starts, indices = np.ascontiguousarray(X.indptr, np.intp), np.ascontiguousarray(X.indices)
    if len(starts) != count + 1 or starts[0] or starts[-1] > min(len(indices), len(X.data)):
        raise ValueError(f"Sparse {name} is malformed: indptr does not match its shape and data.")
    if (falls := starts[1:] < starts[:-1]).any():
        raise ValueError(f"Sparse {name} is malformed: indptr falls at position {falls.argmax() + 1}.")
    stray, canonical = inspect_structure(starts, indices if indices.itemsize > 2 else indices.astype("i"), length)
    if stray >= 0:
        _reject(f"Sparse {name} of shape {X.shape}", "an index out of range", _place(X, stray))
    if not (canonical and X.dtype == dtype and X.data.flags.c_contiguous and X.data.flags.aligned):
        parts = (X.data.astype(dtype), indices, starts)
        X = type(X)(parts, X.shape, copy=not canonical)
        X.sum_duplicates()
    return X


def _place(X: Any, entry: int) -> tuple[int, int]:
    """The row and column of a stored entry of a CSR or CSC matrix."""
    line, position = int(np.searchsorted(X.indptr, entry, "right")) - 1, int(X.indices[entry])
    return (line, position) if X.format == "csr" else (position, line)


def _at(place: Any) -> str:
    return " at " + ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), place, strict=False))


def _reject(name: str, what: str, place: Any) -> NoReturn:
    raise ValueError(f"{name} contains {what}{_at(place)}.")


def check_finite(values: Any, name: str) -> None:
    """Raise at the first NaN or infinity of an array, or of a CSR or CSC matrix."""
    if surely_finite(values):
        return
    stored = values.data[: values.nnz] if is_sparse(values) else np.atleast_1d(values)
    step = max(2**20 * len(stored) // max(stored.size, 1), 1)
    for start in range(0, len(stored), step):
        finite = np.isfinite(stored[start : start + step])
        if not finite.all():
            first, *rest = np.unravel_index(finite.argmin(), finite.shape)
            place = (start + int(first), *rest)
            what = "NaN" if np.isnan(stored[place]) else "infinity"
            _reject(name, what, _place(values, place[0]) if is_sparse(values) else place)


def reject_non_finite(X: Matrix, name: str, squares: Array) -> NoReturn:
    """Explain why some of the columns' sums of squares are not finite."""
    check_finite(X.source, name)
    column = np.isfinite(squares).argmin()
    raise ValueError(f"Column {column} of {name} is too large: its sum of squares overflows. Rescale it.")


def check_length(y: Array | None, n_samples: int) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if y.ndim not in (1, 2) or y.shape[1:] == (0,):
        raise ValueError(f"y must have shape (n_samples,) or (n_samples, n_targets), not {y.shape}.")
    if len(y) != n_samples:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_samples} and {len(y)}.")


def as_targets(y: Input, n_samples: int) -> Array:
    """Finite float64 targets, with one or two dimensions."""
    if y is not None:
        y = as_floats(_from_frame(y, "y")[0] if hasattr(y, "columns") else y, "y")
    check_length(y, n_samples)
    check_finite(y, "y")
    return y if y.flags.forc and y.flags.aligned else y.copy()


def as_weights(sample_weight: Input, n_samples: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape not in ((), (n_samples,)):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected ({n_samples},).")
    check_finite(weights, "sample_weight")
    weights = np.require(np.broadcast_to(weights, n_samples), requirements=["C", "A"])
    if weights.min() < 0:
        _reject("sample_weight", "a negative value", [(weights < 0).argmax()])
    if weights.max() > 1e300 / n_samples:
        _reject("sample_weight", "a value too large to sum", [weights.argmax()])
    if not weights.any():
        raise ValueError("sample_weight must contain at least one non-zero weight, but all are zero.")
    return weights
