"""A frozen model predicts as its source did."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.linear_model as sk
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC
from support import PREDICTORS, example_for, regression

import linmod

pytestmark = pytest.mark.filterwarnings("ignore::linmod.ConvergenceWarning")


def assert_same(got, want):
    assert np.shape(got) == np.shape(want)
    assert_allclose(got, want, rtol=1e-9, atol=1e-12) if want.dtype.kind == "f" else assert_array_equal(got, want)


def assert_frozen_agrees(model, X):
    scorer = pickle.loads(pickle.dumps(linmod.freeze(model)))
    for method in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, method):
            want = getattr(model, method)(X)
            assert_same(getattr(scorer, method)(X), want)
            assert_same(getattr(scorer, method)(sp.csr_array(np.asarray(X))[:2]), want[:2])
            assert_same(getattr(scorer, method)(np.tile(X, (200, 1)))[-len(want) :], want)
    row = np.asarray(X)[1]
    rows = [row, row.tolist(), tuple(row)] + ([X.iloc[1], X.iloc[1][::-1].to_dict()] if hasattr(X, "iloc") else [])
    for row in rows:
        assert_same(scorer.predict_one(row), np.asarray(model.predict(X)[1]))
        if hasattr(model, "predict_proba"):
            assert_same(scorer.predict_proba_one(row), model.predict_proba(X)[1])


@pytest.mark.parametrize("estimator", PREDICTORS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_model_of_both_libraries(estimator, classes):
    X, y = example_for(estimator, classes)
    X = pd.DataFrame(X, columns=list("abcd"))
    assert_frozen_agrees(estimator().fit(X, y), X)
    if hasattr(sk, estimator.__name__):
        assert_frozen_agrees(getattr(sk, estimator.__name__)().fit(X, y), X)


@pytest.mark.parametrize("library", [linmod, sk])
@pytest.mark.parametrize("classes", [2, 4])
def test_links_and_pipelines(library, classes):
    X, y = example_for(linmod.LogisticRegression, classes)
    for loss in ("log_loss", "modified_huber"):
        assert_frozen_agrees(library.SGDClassifier(loss, random_state=0).fit(X, y).sparsify(), X)
    assert_frozen_agrees(library.RidgeClassifier().fit(X, (X[:, :classes] > 0).astype(int)), X)
    assert_frozen_agrees(library.TweedieRegressor(power=1.5).fit(X, X[:, 0] ** 2), X)
    X = pd.DataFrame(X * [1, 1e3, 1, 1e-4] + [0, 1e6, 0, 0], columns=list("abcd"))
    for scaler in (StandardScaler(), StandardScaler(with_mean=False), StandardScaler(with_std=False)):
        assert_frozen_agrees(make_pipeline(scaler, library.RidgeClassifier()).fit(X, y), X)


def test_exposure():
    X, y = example_for(linmod.PoissonRegressor)
    X[:, 2] = np.abs(X[:, 2])
    model = linmod.PoissonRegressor(exposure_feature=2).fit(X, y)
    assert_allclose(
        model.predict(X), X[:, 2] * np.exp(np.delete(X, 2, 1) @ np.delete(model.coef_, 2) + model.intercept_)
    )
    assert_frozen_agrees(model, X)
    with pytest.raises(ValueError, match="feature 2 must be a finite, non-negative"):
        linmod.freeze(model).predict_one([1, 1, -1, 1])


def test_bad_rows_name_the_feature():
    X, y = example_for(linmod.LogisticRegression)
    scorer = linmod.freeze(
        linmod.LogisticRegression(l1_ratio=1, alpha=1e3).fit(pd.DataFrame(X, columns=list("abcd")), y)
    )
    for method in (scorer.predict_one, scorer.predict_proba_one):
        for bad in (np.nan, np.inf, None, "1", 10**400, [1]):
            for row in ({"a": 0, "b": 0, "c": bad, "d": 0}, [0, 0, bad, 0]):
                with pytest.raises(ValueError, match="'c' must be a finite number"):
                    method(row)
        with pytest.raises(ValueError, match="'b' is missing"):
            method({"a": 0, "c": 0, "d": 0, "e": 0})
        for row in ([1, 2, 3], X[:1], 1.0, "abcd", {1, 2, 3, 4}):
            with pytest.raises(ValueError, match="of 4 features"):
                method(row)
    with pytest.raises(ValueError, match="same order"):
        scorer.predict(pd.DataFrame(X, columns=list("bacd")))


def test_it_is_immutable_detached_and_thread_safe():
    X, y = regression(50, 3)
    model = linmod.Ridge().fit(X, y)
    scorer, want = linmod.freeze(model), model.predict(X)
    model.coef_[:] = 0
    with pytest.raises(AttributeError, match="immutable"):
        scorer.coef_ = model.coef_
    with pytest.raises(ValueError, match="read-only"):
        scorer.coef_[0] = 0
    with ThreadPoolExecutor(8) as pool:
        assert_allclose(list(pool.map(scorer.predict_one, X)), want)


def test_anything_else_raises():
    class Shifted(linmod.Ridge):
        def predict(self, X):
            return super().predict(X) + 1

    X, y = regression(30, 3)
    for model in (LinearSVC(), make_pipeline(MinMaxScaler(), linmod.Ridge()), linmod.PolynomialFeatures(), Shifted()):
        with pytest.raises(TypeError, match="freeze"):
            linmod.freeze(model.fit(X, y > 3))
    for model in (linmod.Ridge(), sk.Ridge(), sk.RANSACRegressor()):
        with pytest.raises(linmod.NotFittedError):
            linmod.freeze(model)
