"""Every estimator on each kind of ordinary data that trips linear models up.

A fault asserts an invariance where one holds, and otherwise the conditions that define the estimator's answer.
"""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from sklearn import linear_model as sk
from sklearn.base import clone
from support import ESTIMATORS, example_for

import linmod as lm

ROWS = np.arange(90)
GRID = np.geomspace(1, 0.01, 5)
SETTINGS = {"alpha": 0.02, "random_state": 0, "tol": 1e-10, "max_iter": 10_000}
SGD = (lm.SGDClassifier, lm.SGDRegressor)
PLAIN_RULES = {  # They never rescale X, so the right answer is the published rule's.
    lm.Perceptron: sk.Perceptron(),
    lm.SGDOneClassSVM: sk.SGDOneClassSVM(),
    lm.PassiveAggressiveClassifier: sk.SGDClassifier(penalty=None, learning_rate="pa1", eta0=1),
    lm.PassiveAggressiveRegressor: sk.SGDRegressor("epsilon_insensitive", penalty=None, learning_rate="pa1", eta0=1),
}
ONLINE = (*SGD, *PLAIN_RULES)
BAYESIAN = (lm.BayesianRidge, lm.ARDRegression)
GREEDY = (lm.OrthogonalMatchingPursuit, lm.OrthogonalMatchingPursuitCV)
SUBSETS = (lm.RANSACRegressor, lm.TheilSenRegressor)
LOGISTIC = (lm.LogisticRegression, lm.LogisticRegressionCV)
GLMS = (lm.PoissonRegressor, lm.GammaRegressor, lm.TweedieRegressor, lm.NegativeBinomialRegressor)


def make(estimator, /, **params):
    """The estimator with a light penalty, solved tightly."""
    settings = {name: value for name, value in SETTINGS.items() if name in estimator().get_params()}
    if estimator in ONLINE:
        settings = {"random_state": 0, "tol": None, "max_iter": 300}
    elif estimator in GREEDY:  # here tol and max_iter choose the model
        settings = {"max_iter": 3} if estimator is GREEDY[1] else {"n_nonzero_coefs": 3}
    elif estimator in (lm.ElasticNetCV, lm.MultiTaskElasticNetCV, lm.LogisticRegressionCV):
        settings["alphas"] = GRID
    elif estimator in (lm.LassoCV, lm.MultiTaskLassoCV, lm.PathCV):
        settings["alphas"] = 8
    return estimator(**settings | params)


MODELS = {estimator.__name__: make(estimator) for estimator in ESTIMATORS} | {
    "PathCV": make(lm.PathCV, estimator=make(lm.Lasso)),
    "PathCV-logistic": make(lm.PathCV, estimator=make(lm.LogisticRegression, l1_ratio=1)),
    "PathCV-poisson": make(lm.PathCV, estimator=make(lm.PoissonRegressor)),
    "LinearRegression-positive": make(lm.LinearRegression, positive=True),
    "Lasso-positive": make(lm.Lasso, positive=True),
    "Lasso-proximal": make(lm.Lasso, solver="proximal"),
    "LassoLars-positive": make(lm.LassoLars, positive=True),
    "Ridge-svd": make(lm.Ridge, solver="svd"),
    "Ridge-lsqr": make(lm.Ridge, solver="lsqr"),
    "Ridge-sag": make(lm.Ridge, solver="sag", alpha=2),
    "RidgeCV-folds": make(lm.RidgeCV, cv=3),
    "RidgeClassifier-balanced": make(lm.RidgeClassifier, class_weight="balanced"),
    "LogisticRegression-binary": make(lm.LogisticRegression),
    "LogisticRegression-binary-l1": make(lm.LogisticRegression, l1_ratio=1, alpha=1),
    "LogisticRegression-l1": make(lm.LogisticRegression, l1_ratio=1, alpha=1),
    "LogisticRegression-ovr": make(lm.LogisticRegression, multi_class="ovr"),
    "LogisticRegression-newton-cg": make(lm.LogisticRegression, solver="newton-cg"),
    "LogisticRegression-binary-saga": make(lm.LogisticRegression, solver="saga", l1_ratio=0.5, alpha=2),
    "PoissonRegressor-l1": make(lm.PoissonRegressor, l1_ratio=1),
    "TweedieRegressor-compound": make(lm.TweedieRegressor, power=1.5),
    # alpha also sets their rate. At the default, steps on so few rows stay long, and amplify rounding.
    "SGDClassifier": make(lm.SGDClassifier, alpha=0.01),
    "SGDClassifier-binary-log": make(lm.SGDClassifier, loss="log_loss", alpha=0.01),
}


def inner(model):
    return model.estimator if isinstance(model, lm.PathCV) else model


def is_classifier(model):
    return inner(model)._estimator_type == "classifier"


def has_log_link(model):
    return isinstance(inner(model), GLMS) and getattr(inner(model), "power", 1) != 0


def contents(X, *others):
    parts = [getattr(X, name, None) for name in ("data", "indices", "indptr", "coords")] if sp.issparse(X) else [X]
    return [pickle.dumps(part) for part in (*parts, *others)]


def fit(model, X, y, rows=None, **weights):
    """Fit a clone and predict, leaving the inputs as they were. With `rows`, a row's number decides its fold."""
    model = clone(model)
    if rows is not None and hasattr(model, "cv"):
        model.cv = [(np.flatnonzero(rows % 3 != k), np.flatnonzero(rows % 3 == k)) for k in range(3)]

    before = contents(X, y, weights)
    assert not np.isnan(output(model.fit(X, y, **weights), X)).any()
    assert contents(X, y, weights) == before
    return model


def output(model, X):
    method = next(name for name in ("transform", "decision_function", "predict") if hasattr(model, name))
    values = getattr(model, method)(X)
    values = values.toarray() if sp.issparse(values) else values
    if isinstance(inner(model), LOGISTIC) and values.ndim == 2:
        return model.predict_proba(X)  # an L1 penalty need not fix the scores' common level
    return values


def coef(model):
    return np.atleast_2d(getattr(model, "estimator_", model).coef_)


def assert_close(got, want, tol=1e-6):
    assert np.isfinite(want).all()
    np.testing.assert_allclose(got, want, rtol=0, atol=tol * np.abs(want).max() + 1e-12 * (not np.any(want)))


def assert_same(model, other, X, tol=1e-6):
    assert_close(output(model, X), output(other, X), tol)


def slopes_and_penalty(model, X, y):
    """The loss's derivative by each row's scores, and the strengths of the L1 and L2 terms."""
    n, name = len(y), type(model).__name__
    alpha = getattr(model, "alpha_", getattr(model, "alpha", 0))
    ratio = getattr(model, "l1_ratio_", getattr(model, "l1_ratio", float("Lasso" in name or "Lars" in name)))
    scores, weights = X @ coef(model).T + model.intercept_, 1
    if is_classifier(model):
        Y = y[:, None] == model.classes_[-scores.shape[1] :]
        if model.class_weight == "balanced":
            weights = 1 / (Y @ Y.mean(0) * Y.shape[1])[:, None]
    else:
        Y = y.reshape(n, -1)
    if isinstance(model, LOGISTIC):
        joint = Y.shape[1] > 1 and model.multi_class != "ovr"
        slopes = (model.predict_proba(X) if joint else (1 + np.tanh(scores / 2)) / 2) - Y
    elif has_log_link(model):
        mean = np.exp(scores)
        variance = mean ** variance_power(model) + getattr(model, "dispersion_", 0) * mean**2
        slopes = (mean - Y) * mean / variance / n
    elif isinstance(model, lm.HuberRegressor):
        slopes = np.clip((scores - Y) / model.scale_, -model.epsilon, model.epsilon)
    elif isinstance(model, BAYESIAN):
        slopes, alpha = scores - Y, model.lambda_ / model.alpha_
    elif "Ridge" in name:
        slopes = weights * (scores - (2.0 * Y - 1 if is_classifier(model) else Y))
    else:
        slopes = (scores - Y) / n
    return slopes, alpha * ratio, alpha * (1 - ratio)


def variance_power(model):
    return getattr(model, "power", 2 if isinstance(model, lm.GammaRegressor) else 1)


def assert_stationary(model, X, y):
    """The optimality conditions, relative to the sizes of each column and of the slopes."""
    W, (slopes, l1, l2) = coef(model), slopes_and_penalty(model, X, y)
    pull, sizes = -slopes.T @ (X - X.mean(0)) - l2 * W, np.abs(W)
    strengths = np.maximum(pull, 0) if getattr(model, "positive", False) else np.abs(pull)
    if "MultiTask" in type(model).__name__:
        sizes, strengths = np.linalg.norm(W, axis=0), np.linalg.norm(pull, axis=0)
    signs = np.sign(pull) if type(model) in (lm.Lars, lm.LarsCV) else W / np.where(sizes > 0, sizes, 1)
    outside = 0 if isinstance(model, (*GREEDY, lm.ARDRegression)) else strengths - l1  # these choose their columns
    limit = 1e-5 * np.linalg.norm(slopes) + 1e-12
    assert np.all(np.where(sizes > 0, np.abs(pull - l1 * signs), outside) <= limit * np.linalg.norm(X, axis=0))
    assert np.abs(slopes.sum(0)).max() <= limit * len(y) ** 0.5


def assert_right(model, X, y):
    """Fit, and check whatever defines this estimator's answer."""
    fitted, (n, p) = fit(model, X, y), X.shape
    if isinstance(model, lm.PolynomialFeatures):
        first, second = np.triu_indices(p)
        assert_close(fitted.transform(X), np.c_[np.ones(n), X, X[:, first] * X[:, second]], 1e-15)
    elif type(model) in PLAIN_RULES:
        epochs = {"shuffle": False, "tol": None, "max_iter": 3}
        peer = clone(PLAIN_RULES[type(model)]).set_params(**epochs).fit(X, y)
        assert_same(fit(clone(model).set_params(**epochs), X, y), peer, X)
    elif isinstance(model, SGD):  # nearly as good as an exact fit of a like loss
        exact = lm.LogisticRegression(multi_class="ovr") if is_classifier(model) else lm.LinearRegression()
        Z = (X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1)
        assert fitted.score(X, y) > exact.fit(Z, y).score(Z, y) - 0.15
    elif isinstance(model, lm.QuantileRegressor):  # the median's objective equals that of the dual programme
        scales = np.tile(np.abs(X).max(0), 2)
        A, limits = np.c_[X, -X].T / scales[:, None], n * model.alpha / scales
        dual = linprog(-y, A, limits, np.ones((1, n)), [0], (-0.5, 0.5))
        objective = np.abs(y - fitted.predict(X)).sum() / 2 + n * model.alpha * np.abs(fitted.coef_).sum()
        assert objective == pytest.approx(-dual.fun, rel=1e-7, abs=1e-9)
    elif isinstance(model, SUBSETS):  # a plane is found exactly
        plane = 3 + (X / np.abs(X).max(0)).sum(1)
        assert_close(fit(model, X, plane).predict(X), plane)
        if isinstance(model, lm.RANSACRegressor):
            assert_stationary(fitted.estimator_, X[fitted.inlier_mask_], y[fitted.inlier_mask_])
    else:
        assert_stationary(getattr(fitted, "estimator_", fitted), X, y)
    return fitted


def in_units(model, a, b):
    """The estimator that poses the same problem for a X and b y."""
    model = clone(model)
    if isinstance(model, lm.PathCV):
        return model  # its grid follows the data
    weight = 1 / a if has_log_link(model) else b / a
    if isinstance(model, BAYESIAN):
        model.alpha_2, model.lambda_2 = model.alpha_2 * b**2, model.lambda_2 * weight**2
        if isinstance(model, lm.ARDRegression):
            model.threshold_lambda /= weight**2
        return model
    name = "alphas" if np.ndim(getattr(model, "alphas", 0)) else "alpha"
    if hasattr(model, name):
        robust = isinstance(model, (lm.HuberRegressor, lm.QuantileRegressor))
        loss = b ** (2 - variance_power(model) if has_log_link(model) else 1 if robust else 2)
        ratio = getattr(model, "l1_ratio", float(isinstance(model, (lm.LassoLars, lm.QuantileRegressor))))
        l1, l2 = ratio * loss / weight, (1 - ratio) * loss / weight**2
        setattr(model, name, np.multiply(getattr(model, name), l1 + l2))
        if 0 < ratio < 1:
            model.l1_ratio = l1 / (l1 + l2)
    return model


def units_of_X(model, X, y):
    for a in (1e-6, 1e6):
        if isinstance(model, SGD):  # the penalty must not outweigh the loss
            assert_right(clone(model).set_params(penalty=None), a * X, y)
        elif isinstance(model, (*PLAIN_RULES, lm.PolynomialFeatures)):
            assert_right(model, a * X, y)
        else:
            assert_close(output(fit(in_units(model, a, 1), a * X, y), a * X), output(fit(model, X, y), X))


def units_of_each_column(model, X, y):
    Z = X * [1e-4, 1, 1e6, 1e2]
    assert_right(clone(model).set_params(penalty=None) if isinstance(model, SGD) else model, Z, y)
    free = clone(model)
    if "standardize" in inner(free).get_params():
        inner(free).standardize = True
    elif not isinstance(model, (lm.LinearRegression, lm.Lars, *GREEDY, *SUBSETS)):
        return  # the penalty is in the columns' units
    assert_close(output(fit(free, Z, y), Z), output(fit(free, X, y), X))


def units_of_y(model, X, y):
    if is_classifier(model):  # labels have no units, only an order
        codes = np.unique(y, return_inverse=True)[1]
        return assert_same(fit(model, X, 10**12 * codes - 5), fit(model, X, y), X, 0)
    for b in (1e-6, 1e6):
        if isinstance(model, (*ONLINE, lm.NegativeBinomialRegressor, lm.PolynomialFeatures)):  # no scale family
            assert_right(model, X, b * y)
        else:
            assert_close(fit(in_units(model, 1, b), X, b * y).predict(X), b * fit(model, X, y).predict(X))


def large_means(model, X, y):
    Z = X + np.array([1.7e9, 0, -1e6, 0])  # a Unix time; the sums are exact
    if isinstance(model, (*ONLINE, lm.PolynomialFeatures)):
        return assert_right(model, Z, y)
    plain, moved = fit(model, X, y), fit(model, Z, y)
    assert_close(output(moved, Z), output(plain, X), 1e-4)
    assert_close(output(fit(model, sp.csr_array(Z), y), Z), output(plain, X), 1e-4)
    if not is_classifier(model) and not has_log_link(model):
        assert_close(coef(fit(model, X, y + 1.7e9)), coef(plain), 1e-5)


def float32(model, X, y):
    X = X + np.array([2000, 0, -500, 0])  # still exact in float32
    single, double = fit(model, X.astype(np.float32), y), fit(model, X, y)
    if isinstance(model, lm.PolynomialFeatures):
        return assert_close(single.transform(X.astype(np.float32)), double.transform(X))
    assert coef(single).dtype == np.float32
    assert_close(coef(single), coef(double), 1e-5)


def ties(model, X, y):
    """Few distinct values, and two columns that matter exactly alike."""
    X, y = np.round(X), y if is_classifier(model) else np.ceil(y)
    X, y = np.r_[X, X[:, [1, 0, 2, 3]]], np.r_[y, y]
    assert_right(model, X, y)
    if not isinstance(model, (*ONLINE, *GREEDY, *SUBSETS, lm.QuantileRegressor, lm.PolynomialFeatures)):
        W = coef(fit(model, X, y))
        assert_close(W[:, [1, 0, 2, 3]], W, 1e-5)


def duplicate_columns(model, X, y):
    Z = X[:, [0, 1, 2, 3, 0, 2]]
    fitted, name = assert_right(model, Z, y), type(inner(model)).__name__
    if "Lasso" in name or "Lars" in name or isinstance(model, (*GREEDY, lm.LinearRegression)):  # copies add nothing
        assert_close(output(fitted, Z), output(fit(model, X, y), X))
    if "Ridge" in name or isinstance(model, ONLINE):
        assert_close(coef(fitted)[:, 4:], coef(fitted)[:, [0, 2]])


def constant_columns(model, X, y):
    Z = np.c_[X, np.full(len(X), 0.1), np.full(len(X), -7.0)]
    if isinstance(model, (*ONLINE, *SUBSETS, lm.PolynomialFeatures)):  # such columns alter steps and subsets
        return assert_right(model, Z, y)
    plain = fit(model, X, y)
    for A in (Z, sp.csc_array(Z)):
        fitted = fit(model, A, y)
        assert_close(output(fitted, Z), output(plain, X))
        assert np.abs(coef(fitted)[:, 4:]).max() < 1e-8


def refuses_weights(model, X, y):
    """Whether fit takes no weights, in which case it must say so."""
    if {"sample_weight", "params"} & inspect.signature(model.fit).parameters.keys():
        return False
    with pytest.raises(TypeError, match="sample_weight"):
        fit(model, X, y, sample_weight=np.ones(len(y)))
    return True


def zero_weights(model, X, y):
    if refuses_weights(model, X, y):
        return
    kept = ROWS % 5 > 0
    Z, wrong = np.where(kept[:, None], X, 1e6), y.copy()
    wrong[~kept] = y[0] if is_classifier(model) else 1e6
    if isinstance(model, ONLINE):  # a shuffle depends on the number of rows
        model = clone(model).set_params(shuffle=False)
    folded = getattr(model, "cv", None) or not isinstance(model, (lm.RidgeCV, lm.RidgeClassifierCV))
    weighted = fit(model, Z, wrong, ROWS if folded else None, sample_weight=1.0 * kept)
    assert_same(weighted, fit(model, X[kept], y[kept], ROWS[kept] if folded else None), X)


def integer_weights(model, X, y):
    if refuses_weights(model, X, y):
        return
    assert_same(fit(model, X, y, sample_weight=np.ones(len(y), int)), fit(model, X, y), X)
    counts = 1 + ROWS % 4
    weighted, rows = fit(model, X, y, ROWS, sample_weight=counts), ROWS.repeat(counts)
    if isinstance(model, ONLINE):  # a weight scales one step, which is not several
        assert_same(weighted, fit(model, X, y, sample_weight=counts.astype(float)), X, 0)
        assert not np.array_equal(coef(weighted), coef(fit(model, X, y)))
    elif isinstance(model, lm.RANSACRegressor):  # only its last fit is weighted
        rows = rows[weighted.inlier_mask_[rows]]
        assert_stationary(weighted.estimator_, X[rows], y[rows])
    else:
        assert_same(weighted, fit(model, X[rows], y[rows], rows), X)


def odd_sparse_input(model, X, y):
    X = np.round(X)
    (n, p), plain = X.shape, fit(model, X, y)
    parts = np.c_[X[:, ::-1] - 1, np.ones_like(X)].ravel()  # each entry is a sum of two, and some of them are 0
    untidy = sp.csr_matrix((parts, np.tile(np.arange(p)[::-1], 2 * n), 2 * p * np.arange(n + 1)), X.shape)
    wide = sp.csc_array(X)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    others = (untidy.tocoo(), untidy.tocsc(), sp.lil_array(X), sp.dia_array(X), sp.csr_array(X.astype(np.int8)))
    for A in (untidy, wide, *others):
        assert_close(output(fit(model, A, y), A), output(plain, X))


def odd_dense_input(model, X, y):
    X = np.round(X)
    plain, frozen, labels = fit(model, X, y), np.asfortranarray(X), y.copy()
    frozen.flags.writeable = labels.flags.writeable = False
    strided = X[::-1].repeat(2, 1)[::-1, ::2], y.repeat(2, 0)[::2]
    for A, b in ((X.tolist(), y.tolist()), (X.astype(int), y), (X.astype(">f8"), y), (frozen, labels), strided):
        assert_close(output(fit(model, A, b), A), output(plain, X))
    flags = np.median(X, axis=0) < X
    assert_same(fit(model, flags, y), fit(model, 1.0 * flags, y), flags)


def one_row(model, X, y):
    X, y = X[:1], y[:1]
    if is_classifier(model) or hasattr(model, "cv") or isinstance(model, (lm.LassoLarsIC, lm.RANSACRegressor)):
        with pytest.raises(ValueError, match=r"\b(class|classes|samples?|rows?|n_samples)\b"):
            fit(model, X, y)
    elif isinstance(model, (*PLAIN_RULES, lm.PolynomialFeatures)):
        assert_right(model, X, y)
    elif isinstance(model, SGD):  # it heads for y, and never overshoots
        assert 0 < fit(model, X, y).predict(X) <= y
    else:  # the intercept fits the row at no cost
        fitted = fit(model, X, y)
        assert_close(fitted.predict(X), y)
        assert np.abs(coef(fitted)).max() < 1e-8


def one_column(model, X, y):
    if isinstance(model, GREEDY):
        model = type(model)()  # not three columns
    assert_right(model, X.sum(1, keepdims=True), y)


FAULTS = [
    units_of_X, units_of_each_column, units_of_y, large_means, float32, ties, duplicate_columns, constant_columns,
    zero_weights, integer_weights, odd_sparse_input, odd_dense_input, one_row, one_column,
]  # fmt: skip


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", MODELS)
def test_ordinary_data(name, fault):
    model = MODELS[name]
    X, y = example_for(type(inner(model)), classes=2 if "binary" in name else 3, n=len(ROWS))
    if is_classifier(model):
        y[::9] = y[1::9]  # so that the classes overlap
    fault(model, np.round(X * 1024) / 1024, y)
