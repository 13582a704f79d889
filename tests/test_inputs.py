import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import LAYOUTS, regression

import linmod
from linmod import Lasso

NAMES = list("abcdef")
X, Y = (np.round(3 * A) for A in regression(40, 6, density=0.6))


def read_only(A):
    A = A.copy()
    A.flags.writeable = False
    return A


def untidy(A):
    """CSR with 64-bit indices, in falling order, and each entry stored as two halves."""
    n, p = A.shape
    S = sp.csr_array((np.tile(A[:, ::-1] / 2, 2).ravel(), np.tile(np.arange(p)[::-1], 2 * n), np.arange(n + 1) * 2 * p))
    S.indices, S.indptr, S.data = read_only(S.indices.astype("i8")), S.indptr.astype("i8"), read_only(S.data)
    return S


FORMS = {
    "list": np.ndarray.tolist,
    "int8": lambda A: A.astype("i1"),
    "float16": lambda A: A.astype("f2"),
    "big-endian": lambda A: A.astype(">f8"),
    "object": lambda A: A.astype(object),
    "read-only": read_only,
    "row strides": lambda A: A.repeat(2, 0)[::2],
    "column strides": lambda A: A.repeat(2, 1)[:, ::2],
    "reversed": lambda A: A[::-1].copy()[::-1],
    "unaligned": lambda A: np.frombuffer(b"x" + A.tobytes(), offset=1).reshape(A.shape),
    "pandas": lambda A: pd.DataFrame(A, columns=NAMES).astype({"a": int}),
    "pandas nullable": lambda A: pd.DataFrame(A, columns=NAMES).convert_dtypes(),
    "pandas unnamed": pd.DataFrame,
    "pandas sparse": lambda A: pd.DataFrame(A).astype(pd.SparseDtype(float, 0)),
    "polars": lambda A: pl.DataFrame(A, NAMES).cast({"a": pl.Int16}),
    "arrow": lambda A: pa.table(list(A.T), NAMES),
    "untidy": untidy,
    "sparse int": lambda A: sp.csc_array(A.astype(int)),
} | {name: getattr(sp, f"{name}_matrix") for name in ("coo", "lil", "dok", "bsr", "dia")}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(form):
    want, held = Lasso(0.1).fit(X, Y), FORMS[form](X)
    model = Lasso(0.1).fit(held, list(Y))
    assert_allclose(model.coef_, want.coef_, atol=1e-12)
    assert_allclose(model.predict(held), want.predict(X), atol=1e-11)
    assert hasattr(model, "feature_names_in_") == (form in ("pandas", "pandas nullable", "polars", "arrow"))


def test_memory_map_booleans_and_series(tmp_path):
    np.save(tmp_path / "X.npy", X > 0)
    model = Lasso(0.1).fit(np.load(tmp_path / "X.npy", mmap_mode="r"), pd.Series(Y), pl.Series(np.ones(40)))
    assert_allclose(model.coef_, Lasso(0.1).fit(1.0 * (X > 0), Y).coef_)


def test_feature_names_are_checked_and_forgotten():
    frame = pd.DataFrame(X, columns=NAMES)
    model = Lasso().fit(frame, Y)
    assert_array_equal(model.feature_names_in_, NAMES)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[NAMES[::-1]])
    with pytest.raises(ValueError, match="unseen at fit time:\n- z"):
        model.predict(frame.rename(columns={"a": "z"}))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("shape", [(40, 6), (20, 900)])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_values_are_located(layout, shape, value, word):
    A, y = regression(*shape)
    model = Lasso(1e9).fit(A, y)
    A[7, 4] = value
    weights = 1.0 * (np.arange(len(y)) != 7)
    for call in (model.predict, lambda A: model.fit(A, y, weights), lambda A: linmod.LassoCV().fit(A, y)):
        with pytest.raises(ValueError, match=f"X contains {word} at row 7, column 4"):
            call(layout(A))


def corrupt(layout, part, position, value):
    S = layout(X)
    getattr(S, part)[position] = value
    return S


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[0], Y), "2 dimensions"),
        ((X[:0], Y[:0]), "0 sample"),
        (([[1, 2], [3]], [1, 2]), "not a rectangular"),
        (([[1, "one"]], [1]), "row 0, column 1"),
        ((X * 1e200, Y), "Column 0 of X is too large"),
        ((np.ma.masked_array(X, np.eye(40, 6, 2)), Y), "masked value at row 0, column 2"),
        ((pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), [1, 2]), "Column 'b'"),
        ((pd.DataFrame({"t": pd.to_datetime(["2020", "2021"])}), [1, 2]), "Column 't'"),
        ((pl.DataFrame({"a": [1, None]}), [1, 2]), "NaN at row 1, column 'a'"),
        ((corrupt(sp.csr_array, "indices", 0, 6), Y), "out of range at row 0, column 6"),
        ((corrupt(sp.csc_array, "indices", 0, -1), Y), "out of range at row -1, column 0"),
        ((corrupt(sp.csr_array, "indptr", 3, 10**6), Y), "indptr"),
        ((corrupt(sp.coo_array, "row", 0, 40), Y), "malformed"),
        ((X, Y[1:]), "40 and 39"),
        ((X, np.r_[Y[1:], np.nan]), "y contains NaN at row 39"),
        ((X, Y, np.r_[1, -1, np.ones(38)]), "negative value at row 1"),
        ((X, Y, np.zeros(40)), "all are zero"),
        ((X, Y, np.ones(3)), r"expected \(40,\)"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_alone(arguments, message):
    model = Lasso(0.1).fit(X[:, :3], Y)
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert all(value is before[name] for name, value in vars(model).items())
