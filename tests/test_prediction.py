"""A few rows take a compiled path of their own, which must agree with the general one."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from support import layouts, regression

import linmod

dtypes = st.sampled_from(["f4", "f8"])


@given(st.sampled_from([None, 1, 3]), st.integers(1, 9), layouts, dtypes, dtypes, st.booleans())
def test_few_rows_agree_with_many(targets, p, layout, fitted, given_as, intercept):
    X, y = regression(20_000, p, targets, density=0.7)
    labels = np.arange(50) % max(targets or 2, 2)
    regressor = linmod.LinearRegression(fit_intercept=intercept).fit(X[:50].astype(fitted), y[:50])
    classifier = linmod.LogisticRegression(fit_intercept=intercept).fit(X[:50].astype(fitted), labels)
    for method in (regressor.predict, classifier.decision_function, classifier.predict_proba):
        few, many = method(layout(X[:3].astype(given_as))), method(X.astype(given_as))[:3]
        assert (few.shape, few.dtype) == (many.shape, many.dtype)
        assert_allclose(few, many, rtol=1e-6, atol=1e-7)


def test_edits_take_effect_and_bad_rows_are_refused():
    X, y = regression(20, 3)
    model = linmod.Ridge().fit(X, y)
    model.coef_[:], model.intercept_ = [1, 0, 0], 5.0
    assert_allclose(model.predict(X[::-2]), X[::-2, 0] + 5)
    stray = sp.csr_array(X[:1])
    stray.indices[0] = 3
    for rows, message in [
        (X[:1, :2], "2 features"),
        (X[0], "2 dimensions"),
        (stray, "out of range"),
        (X[:0], "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(rows)
    with pytest.raises(ValueError, match="NaN at row 0, column 2"):
        model.predict(np.array([[1, 1, np.nan]]))


def test_large_integers_are_exact():
    model = linmod.LinearRegression().fit([[0], [1]], [0, 1])
    assert model.predict(np.array([[1_700_000_001]], np.int32))[0] == pytest.approx(1_700_000_001, abs=0.01)
    model.n_features_in_, model.coef_, model.intercept_ = 2**24 + 2, np.zeros(2**24 + 2, np.float32), 0.0
    model.coef_[-1] = 1
    assert model.predict(sp.csr_array(([1.0], np.int32([2**24 + 1]), np.int32([0, 1])), (1, 2**24 + 2)))[0] == 1


def test_scores_that_overflow_never_become_a_class():
    model = linmod.LogisticRegression().fit([[0, 1], [1, 0]], [0, 1])
    model.coef_[:] = 1e200, -1e200
    with pytest.raises(ValueError, match="overflow"):
        model.predict([[1e200, 1e200]])
