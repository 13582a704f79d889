import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.preprocessing as sk
from hypothesis import assume, given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support import layouts, regression

from linmod import PolynomialFeatures

degrees = st.integers(0, 4) | st.tuples(st.integers(0, 4), st.integers(0, 4)).map(sorted).map(tuple)
shapes = st.tuples(st.sampled_from([1, 7, 3000]), st.integers(1, 6))


@given(shapes, layouts, degrees, st.booleans(), st.booleans(), st.sampled_from("CF"), st.sampled_from(["f4", "f8"]))
def test_columns_are_the_products_in_scikit_learns_order(shape, layout, degree, distinct, bias, order, dtype):
    assume(bias or np.max(degree))
    X = regression(*shape, density=0.6)[0].astype(dtype)
    params = {"interaction_only": distinct, "include_bias": bias, "order": order}
    model, reference = PolynomialFeatures(degree, **params).fit(X), sk.PolynomialFeatures(degree, **params).fit(X)
    assume(model.n_output_features_)
    assert_array_equal(model.powers_, reference.powers_)
    assert_array_equal(model.get_feature_names_out(), reference.get_feature_names_out())
    result = model.transform(layout(X))
    assert result.dtype == dtype
    if sp.issparse(result):
        assert type(result) is type(layout(X))
        result.check_format()
        result = result.toarray()
    else:
        assert result.flags[order]
    assert_allclose(result, (X[:, None] ** model.powers_).prod(2), rtol=1e-5)


def test_sparse_columns_beyond_32_bits():
    p = 100_000
    result = PolynomialFeatures().fit_transform(sp.csr_array(([2.0, 3.0], ([0, 0], [0, p - 1])), (1, p)))
    assert result.indices.tolist() == [0, 1, p, p + 1, 2 * p, result.shape[1] - 1]
    assert result.data.tolist() == [1, 2, 3, 4, 6, 9]


def test_frames_in_and_out():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]}, index=["x", "y"])
    result = clone(PolynomialFeatures().set_output(transform="pandas")).fit_transform(frame)
    assert result.loc["y"].to_dict() == {"1": 1, "a": 2, "b": 4, "a^2": 4, "a b": 8, "b^2": 16}
    assert PolynomialFeatures().set_output(transform="polars").fit_transform(frame)["a b"].to_list() == [3, 8]


@pytest.mark.parametrize(
    ("X", "degree", "message"),
    [
        (np.ones((1000, 1000)), 4, "GiB"),
        (sp.csr_array(np.ones((1000, 1000))), 4, "GiB"),
        (np.ones((1, 500)), 10**9, "more than"),
    ],
)
def test_a_huge_output_is_refused(X, degree, message):
    with pytest.raises(MemoryError, match=message):
        PolynomialFeatures(degree).fit_transform(X)


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match=r"overflows float32.*row 1, column 5"):
        PolynomialFeatures(5).fit_transform(np.float32([[1], [1.7e9]]))
