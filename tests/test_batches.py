"""A fit from batches is the fit on all rows."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit
from support import layouts, regression, seeds

import linmod
from linmod import LogisticRegression, fit_batches

N = 300
EXACT = {"tol": 1e-14, "max_iter": 10**5}
ONE_PASS = {
    "least squares": (linmod.LinearRegression(), "several"),
    "no intercept": (linmod.Lasso(0.01, fit_intercept=False, standardize=True), "real"),
    "positive": (linmod.LinearRegression(positive=True), "real"),
    "ridge": (linmod.Ridge([1, 30]), "several"),
    "ridge classes": (linmod.RidgeClassifier(class_weight={0: 2}), 4),
    "ridge two classes": (linmod.RidgeClassifier(), 2),
    "elastic net": (linmod.ElasticNet(0.05, standardize=True, penalty_factor={0: 0}), "real"),
    "multi-task": (linmod.MultiTaskLasso(0.1, **EXACT), "several"),
    "lars": (linmod.Lars(n_nonzero_coefs=4), "several"),
    "criterion": (linmod.LassoLarsIC("bic"), "real"),
    "pursuit": (linmod.OrthogonalMatchingPursuit(n_nonzero_coefs=3), "real"),
    "bayesian": (linmod.BayesianRidge(), "real"),
    "relevance": (linmod.ARDRegression(), "real"),
    "cv": (linmod.ElasticNetCV(l1_ratio=[0.5, 1], standardize=True, cv=4, cv_rule="1se"), "real"),
    "lars cv": (linmod.LassoLarsCV(cv=3), "real"),
    "pursuit cv": (linmod.OrthogonalMatchingPursuitCV(cv=3), "real"),
}
PASSES = {
    "logistic": (LogisticRegression(), 2),
    "lasso logistic": (LogisticRegression(l1_ratio=1, alpha=5, standardize=True, class_weight="balanced"), 2),
    "softmax": (LogisticRegression(l1_ratio=0.5, upper_bounds=0.5), 3),
    "smooth softmax": (LogisticRegression(standardize=True), 3),
    "ovr": (LogisticRegression(multi_class="ovr", class_weight={1: 3}), 3),
    "poisson": (linmod.PoissonRegressor(alpha=0.01, l1_ratio=0.5, exposure_feature=-1), "counts"),
    "gamma": (linmod.GammaRegressor(alpha=0, offset_feature=-1), "amounts"),
    "tweedie": (linmod.TweedieRegressor(power=1.5, alpha=0.1), "counts"),
    "negative binomial": (linmod.NegativeBinomialRegressor(alpha=0), "counts"),
    "huber": (linmod.HuberRegressor(), "amounts"),
}


def problem(kind, seed=0):
    """Its second column is Unix time, and its last is positive. Classes come in order, so some come late."""
    (X, Y), rng = regression(N, 7, 2, seed, density=0.7), np.random.default_rng(seed)
    y = (Y[:, 0] - Y[:, 0].mean()) / Y[:, 0].std()
    X[:, 1], X[:, -1] = 1.7e9 + np.sort(rng.uniform(0, 3e3, N)), rng.uniform(0.5, 2, N)
    if isinstance(kind, int):
        order = np.argsort(y + 2 * rng.normal(size=N))
        X[:, [0, *range(2, 7)]] = X[order][:, [0, *range(2, 7)]]
        X[:, 1] = rng.permutation(X[:, 1])
        return X, np.arange(N) * kind // N
    amounts = np.exp(y / 2) * rng.gamma(2, size=N)
    return X, {"real": y, "several": Y, "amounts": amounts, "counts": rng.poisson(amounts)}[kind]


def cut(cuts, X, *others, layout=np.asarray):
    bounds = list(pairwise([0, *sorted(cuts), len(others[0])]))
    return lambda: ((layout(X[a:b]), *(part[a:b] for part in others)) for a, b in bounds)


def assert_same_fit(got, want, X, tolerance):
    assert np.shape(got.coef_) == np.shape(want.coef_) and np.shape(got.intercept_) == np.shape(want.intercept_)
    assert_allclose(got.coef_ * X.std(0), want.coef_ * X.std(0), atol=tolerance, rtol=tolerance)
    scores = [X @ model.coef_.T + model.intercept_ for model in (got, want)]
    assert_allclose(*scores, atol=10 * tolerance, rtol=tolerance)


@pytest.mark.parametrize("case", [*ONE_PASS, *PASSES])
@settings(max_examples=8)
@given(seeds, st.lists(st.integers(0, N), max_size=6), layouts, st.booleans())
def test_any_split_gives_the_fit_in_memory(case, seed, cuts, layout, weighted):
    estimator, kind = (ONE_PASS | PASSES)[case]
    X, y = problem(kind, seed)
    takes_weights = "sample_weight" in estimator.fit.__code__.co_varnames
    weights = [np.arange(N) % 7 * (np.arange(N) > 20) * 0.5] * (weighted and takes_weights)
    got, want = fit_batches(clone(estimator), cut(cuts, X, y, *weights, layout=layout)), clone(estimator)
    if hasattr(want, "cv"):
        want.cv = PredefinedSplit(np.arange(N) % want.cv)
    want.fit(X, y, *weights)
    assert_same_fit(got, want, X, 1e-8 if case in ONE_PASS else 1e-5)
    assert got.n_passes_ == 1 if case in ONE_PASS else got.n_passes_ < 30
    assert vars(want).keys() - vars(got).keys() <= {"outliers_"}
    for name in {
        "alpha_",
        "mse_path_",
        "criterion_",
        "sigma_",
        "X_offset_",
        "singular_",
        "classes_",
        "scale_",
        "dispersion_",
    } & vars(want).keys():
        assert_allclose(getattr(got, name), getattr(want, name), rtol=1e-5, atol=1e-12, strict=True)


@pytest.mark.parametrize("size", [1, 13, 100])
def test_ill_conditioned_and_dependent_columns(size):
    t = np.linspace(1, 2, N)
    X, y = np.vander(t, 9)[:, :-1], np.cos(9 * t)
    model = fit_batches(linmod.LinearRegression(), cut(range(0, N, size), X, y))
    assert_allclose(model.coef_, linmod.LinearRegression().fit(X, y).coef_, rtol=1e-6)
    X, y = problem("real")
    for dtype, tolerance in ("f8", 1e-8), ("f4", 1e-4):
        Z = np.c_[X[:, 2:] + 1e3, X[:, 2] + X[:, 3] + 2e3, np.full(N, 0.1)].astype(dtype)
        got, want = (
            fit_batches(linmod.LinearRegression(), cut(range(0, N, size), Z, y)),
            linmod.LinearRegression().fit(Z, y),
        )
        assert (got.rank_, got.coef_.dtype, got.intercept_.dtype) == (5 + (dtype == "f4"), Z.dtype, Z.dtype)
        assert_allclose(got.coef_, want.coef_, tolerance, tolerance)


def test_wide_sparse_batches():
    X, y = regression(2000, 300, density=0.02)
    batches, labels = cut([500, 1200], sp.csr_array(X), y, layout=lambda X: X), np.arange(2000) // 700
    assert_same_fit(fit_batches(linmod.Lasso(1e-3), batches), linmod.Lasso(1e-3).fit(X, y), X, 1e-8)
    model = fit_batches(
        linmod.RidgeClassifier(class_weight="balanced"), cut([500, 1200], X, labels, layout=sp.csr_array)
    )
    assert_same_fit(model, clone(model).fit(X, labels), X, 1e-8)


@pytest.mark.parametrize("case", ["ridge", "ridge classes", "logistic", "smooth softmax", "tweedie", "huber"])
def test_too_many_features_take_products(case):
    estimator, kind = (ONE_PASS | PASSES)[case]
    X, y = problem(kind)
    model = fit_batches(clone(estimator), cut([100, 200], X, y), max_features=3)
    assert_same_fit(model, clone(estimator).fit(X, y), X, 1e-5)
    assert model.n_passes_ > 5


@pytest.mark.parametrize("estimator", [linmod.Lasso(), linmod.LinearRegression(), LogisticRegression(l1_ratio=1)])
def test_others_refuse_at_once(estimator):
    def batches():
        yield sp.eye_array(2, 10**6), [0, 1]
        raise AssertionError("It read on.")

    with pytest.raises(MemoryError, match=r"1,000,000 x 1,000,000 values, at 7.*GiB"):
        fit_batches(estimator, batches)


@pytest.mark.parametrize("estimator", [linmod.SGDClassifier, linmod.Perceptron, linmod.PassiveAggressiveRegressor])
def test_epochs_are_those_of_partial_fit(estimator):
    X, y = regression(N, 4)
    X, y = pd.DataFrame(X, columns=list("abcd")), np.digitize(y, np.quantile(y, [0.3, 0.6]))
    batches, want = cut([0, 100, 102], X, y, layout=lambda X: X), estimator(random_state=0)
    got, classifies = (
        fit_batches(estimator(max_iter=3, tol=None, random_state=0), batches),
        hasattr(want, "class_weight"),
    )
    for batch in 3 * list(batches())[1:]:
        want.partial_fit(*batch, *[[0, 1, 2]] * classifies)
    assert_array_equal(got.coef_, want.coef_)
    assert (got.n_iter_, got.n_passes_, got.feature_names_in_[0]) == (3, 3 + classifies, "a")
    assert 5 < fit_batches(estimator(random_state=0), batches).n_iter_ < 200
    assert not np.array_equal(got.partial_fit(X, y).coef_, want.coef_)


def test_bad_batches_are_named_and_leave_the_model_alone():
    X, y = problem(2)
    good, spoilt, model = (X, y), X.copy(), LogisticRegression().fit(X, y)
    spoilt[5, 2], before, spent = np.nan, model.coef_, iter([good])
    frames = [(pd.DataFrame(X, columns=list(names)), y) for names in ("abcdefg", "abcdefh")]
    for batches, message in [
        ([good, (spoilt, y)], "Batch 1: X contains NaN at row 5, column 2"),
        ([good, (X[:0], y[:0]), (X[:, :3], y)], "Batch 2: X has 3 columns"),
        (frames, "(?s)Batch 1: The feature names.*- h"),
        ([good, (X, y[:5])], "Batch 1: X and y have inconsistent"),
        ([good, X], "Batch 1: it must be"),
        ([], "no rows"),
    ]:
        for estimator in model, linmod.LassoCV(), linmod.SGDRegressor():
            with pytest.raises((ValueError, TypeError), match=message):
                fit_batches(estimator, batches)
    for batches, message in [
        (iter([good]), "several passes"),
        (lambda: spent, "Pass 2 has 0 rows.*spent"),
        (iter([[good], [good, good, good]]).__next__, "Pass 2 has 600 rows by batch 1"),
        (iter([[good], [(spoilt, y)]]).__next__, "Batch 0: X contains NaN"),
        (iter([[good], [(X, y + 1)]]).__next__, "Batch 0: y has 2 at row 150"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_batches(model, batches)
    assert model.coef_ is before
    for estimator, message in (
        (linmod.QuantileRegressor(), "cannot be fitted"),
        (linmod.LassoCV(cv=KFold()), "a number"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            fit_batches(estimator, [good])


@pytest.mark.parametrize("estimator", [linmod.LassoCV(), LogisticRegression()])
def test_no_batch_is_kept(estimator, capfd):
    def batches():
        return (
            (X, X[:, 0] + X[:, 1] ** 2 > 1)
            for X in (np.random.default_rng(i).normal(size=(2000, 20)) for i in range(40))
        )

    fit_batches(estimator, batches, verbose=True)
    assert "pass 1: 40batch" in capfd.readouterr().err
    tracemalloc.start()
    fit_batches(estimator, batches)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 10 * 2000 * 20 * 8


@pytest.mark.parametrize("estimator", [LogisticRegression(), linmod.RidgeClassifier(class_weight="balanced")])
@pytest.mark.filterwarnings("ignore:.*no finite optimum")
def test_a_batch_of_no_weight_keeps_its_classes(estimator):
    X, y = problem(3)
    model = fit_batches(estimator, cut([100, 200], X, y, 1.0 * (y > 0)))
    assert_array_equal(model.predict(X), clone(estimator).fit(X, y, y > 0).predict(X))
    assert model.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("size", [1e11, 1e15, 1e40])
def test_how_far_an_outlier_lies_does_not_matter(size):
    X, y = problem("real")
    y[:3] = 1e3
    want = linmod.HuberRegressor().fit(X, y)
    y[:3] = size
    for got in clone(want).fit(X, y), fit_batches(clone(want), cut([100], X, y)):
        assert_same_fit(got, want, X, 1e-4)
        assert got.scale_ == pytest.approx(want.scale_, 1e-4)
