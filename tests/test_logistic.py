import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from support import LAYOUTS, glm_violation, layouts, regression, seeds

import linmod
from linmod import LogisticRegression, LogisticRegressionCV


def classification(n, p, classes=2, seed=0, **options):
    X, Z = regression(n, p, classes, seed, **options)
    y = (Z - Z.mean(0) + np.random.default_rng(seed).gumbel(size=Z.shape)).argmax(1)
    y[:classes] = np.arange(classes)
    return X, y


def violation(model, X, y, weights=1.0, l1=0.0, l2=1.0, **bounds):
    slopes = (model.predict_proba(X) - (y[:, None] == model.classes_)) * np.reshape(weights, (-1, 1))
    return glm_violation(X, slopes[:, -len(model.coef_) :], model, l1, l2, **bounds)


shapes = st.sampled_from([(80, 5), (30, 400), (2500, 90), (400, 350)])


@given(
    shapes,
    st.sampled_from([2, 4]),
    layouts,
    st.sampled_from([0, 0.5, 1]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_default_fit_is_the_optimum(shape, classes, layout, ratio, intercept, weighted, constrained, seed):
    (X, y), rng = classification(*shape, classes, seed, density=0.5), np.random.default_rng(seed)
    weights = rng.integers(0, 3, len(y)) + (np.arange(len(y)) < 4) if weighted else np.ones(len(y))
    factor, bounds = np.ones(shape[1]), {}
    if constrained:
        factor[:2], bounds = [0.1, 3], {"lower": rng.choice([-np.inf, -0.01, 0], shape[1]), "upper": 0.5}
    model = LogisticRegression(l1_ratio=ratio, fit_intercept=intercept, penalty_factor=factor)
    model.set_params(**{f"{side}_bounds": bound for side, bound in bounds.items()}).fit(layout(X), y, weights)
    assert violation(model, X, y, weights, ratio * factor, (1 - ratio) * factor, **bounds) < 1e-4


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("solver", ["newton-cholesky", "newton-cg", "newton-cd", "newton-cd-gram", "lbfgs", "proximal"])
def test_all_solvers_match_scikit_learn(classes, solver):
    X, y = classification(150, 6, classes)
    ours = LogisticRegression(C=0.5, solver=solver, tol=1e-7, max_iter=3000, class_weight="balanced").fit(X, y)
    theirs = sk.LogisticRegression(solver="newton-cholesky", tol=1e-12, class_weight="balanced").fit(
        X, y, np.full(150, 0.5)
    )
    assert ours.coef_.shape == theirs.coef_.shape
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-5)
    assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=2e-5)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("ratio", [0, 1])
def test_unscaled_columns_and_a_rare_class(layout, classes, ratio):
    X, y = classification(3000, 4, classes)
    y[20:][y[20:] == 1] = 0
    X = X * [1e7, 1e-4, 1, 1e3]
    model = LogisticRegression(l1_ratio=ratio).fit(layout(X + np.array([1.7e9, 0, 2000, 0])), y)
    assert_allclose(
        model.coef_ * X.std(0), LogisticRegression(l1_ratio=ratio, tol=1e-9).fit(X, y).coef_ * X.std(0), atol=1e-4
    )


@pytest.mark.parametrize("ratio", [0, 1])
@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix])
def test_liblinear_is_one_vs_rest_with_a_penalised_intercept(ratio, layout):
    X, y = classification(80, 4, 3)
    model = LogisticRegression(solver="liblinear", l1_ratio=ratio, intercept_scaling=2).fit(layout(X), y)
    one = LogisticRegression(fit_intercept=False, l1_ratio=ratio).fit(np.c_[X, np.full(80, 2)], y == 2)
    assert_allclose([*model.coef_[2], model.intercept_[2] / 2], one.coef_[0], atol=1e-6)


def test_one_vs_rest():
    X, y = classification(80, 4, 3)
    model = LogisticRegression(multi_class="ovr").fit(X, y)
    chances = np.column_stack([LogisticRegression().fit(X, y == c).predict_proba(X)[:, 1] for c in range(3)])
    assert_allclose(model.predict_proba(X), chances / chances.sum(1, keepdims=True))
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert model.n_iter_.shape == (3,)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"C": 4}, {"alpha": 0.25}),
        ({"C": 4, "alpha": 0.25}, {"alpha": 0.25}),
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": "l2", "l1_ratio": None}, {}),
        ({"penalty": None}, {"alpha": 0}),
        ({"C": np.inf}, {"alpha": 0}),
    ],
)
def test_both_spellings(old, new):
    X, y = classification(100, 3)
    assert_array_equal(LogisticRegression(**old).fit(X, y).coef_, LogisticRegression(**new).fit(X, y).coef_)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(C=4, alpha=4),
        LogisticRegression(penalty="l2", l1_ratio=0.5),
        LogisticRegression(penalty=None, C=3),
        LogisticRegressionCV(Cs=[1, 2], alphas=[1, 2]),
        LogisticRegressionCV(penalty="l1", l1_ratios=[0.5]),
    ],
    ids=repr,
)
def test_contradictions_raise(model):
    with pytest.raises(ValueError, match="contradicts"):
        model.fit(*classification(30, 3))


@pytest.mark.parametrize("solver", ["auto", "newton-cg", "newton-cd", "lbfgs"])
@pytest.mark.parametrize("y", [[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 2], [0, 0, 1, 0, 1, 1]])
def test_separable_classes_warn(y, solver):
    X = np.array([[-2.0], [-1], [0], [0 if y[2] else 1], [2], [3]])
    with pytest.warns(linmod.ConvergenceWarning, match="separable"):
        model = LogisticRegression(alpha=0, solver=solver).fit(X, y)
    assert np.isfinite(model.predict_log_proba(1e3 * X)).all()
    assert model.score(X, y) >= 5 / 6


@pytest.mark.parametrize("kind", [["b", "a"], [True, False], [-7, 10**12], [2.0, 1.0], pd.Categorical(["x", "y"])])
def test_labels_of_any_type(kind):
    X, y = classification(40, 3)
    labels = pd.Series(kind).take(y)
    assert_array_equal(
        LogisticRegression().fit(X, labels).predict(X), pd.Series(kind).take(LogisticRegression().fit(X, y).predict(X))
    )


def test_warm_start_float32_and_sparsify():
    X, y = classification(200, 30, 3)
    model = LogisticRegression(warm_start=True, l1_ratio=1).fit(X, y)
    cold, chances = model.n_iter_[0], model.predict_proba(X)
    assert model.fit(X, y).n_iter_[0] <= 2 < cold
    assert_allclose(model.sparsify().predict_proba(X), chances, atol=1e-6)
    single = LogisticRegression(l1_ratio=1).fit(X.astype("f4"), y).predict_proba(X.astype("f4"))
    assert single.dtype == np.float32
    assert_allclose(single, chances, atol=1e-4)
    with pytest.warns(linmod.ConvergenceWarning, match="Raise max_iter"):
        LogisticRegression(max_iter=1).fit(X, y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix])
def test_cv_equals_separate_fits(classes, layout):
    (X, y), w, alphas = classification(90, 5, classes), np.linspace(1, 2, 90), [1, 30, 0.1]
    shared = {"standardize": True, "class_weight": "balanced"}
    model = LogisticRegressionCV(alphas=alphas, l1_ratios=[0, 0.6], cv=3, scoring="neg_log_loss", **shared).fit(
        layout(X), y, w
    )
    assert model.coefs_paths_.shape == (3, 2, 3, len(model.coef_), 6)
    for fold, (train, test) in enumerate(StratifiedKFold(3).split(X, y)):
        for i, j in np.ndindex(2, 3):
            fit = LogisticRegression(alpha=alphas[j], l1_ratio=0.6 * i, **shared).fit(X[train], y[train], w[train])
            assert_allclose(
                model.scores_[fold, i, j],
                -log_loss(y[test], fit.predict_proba(X[test]), sample_weight=w[test]),
                rtol=1e-4,
            )
    assert model.scores_.mean(0)[int(model.l1_ratio_ > 0), alphas.index(model.alpha_)] == model.scores_.mean(0).max()
    refit = LogisticRegression(C=model.C_, l1_ratio=model.l1_ratio_, **shared).fit(X, y, w)
    assert_allclose(model.coef_, refit.coef_, atol=1e-4)
    assert_allclose(model.score(X, y), -log_loss(y, refit.predict_proba(X)), rtol=1e-4)


def test_callbacks_see_each_iteration_and_can_stop_the_fit():
    pytest.importorskip("sklearn", "1.10")

    class Third(pytest.importorskip("sklearn.callback").FitCallback):
        def setup(self, estimator, context):
            self.seen = []

        def on_fit_task_end(self, estimator, context, *, fitted_estimator):
            self.seen.append(fitted_estimator.coef_)
            return len(self.seen) == 3

    X, y = regression(80, 6)
    model = linmod.LogisticRegression(solver="lbfgs").set_callbacks(callback := Third()).fit(X, y > np.median(y))
    assert model.n_iter_ == 3 and len(callback.seen) == 4
    assert_allclose(callback.seen[2], model.coef_)


def test_legacy_attributes_hold_the_same_values():
    X, y = regression(60, 3)[0], np.array(list("abc") * 20)
    new, old = (
        linmod.LogisticRegressionCV(Cs=4, l1_ratios=[0, 1], use_legacy_attributes=flag).fit(X, y)
        for flag in (False, True)
    )
    assert old.C_.tolist() == 3 * [new.C_]
    assert_allclose(old.scores_["b"], new.scores_.transpose(0, 2, 1))
    assert_allclose(old.coefs_paths_["b"], new.coefs_paths_[:, :, :, 1].transpose(0, 2, 1, 3))


@pytest.mark.parametrize("solver", ["newton-cd", "newton-cd-gram"])
def test_unpenalised_softmax_sums_to_zero(solver):
    X, y = regression(90, 3)[0], np.arange(90) % 3
    assert_allclose(linmod.LogisticRegression(alpha=0, solver=solver).fit(X, y).coef_.sum(0), 0, atol=1e-10)


@pytest.mark.parametrize("classes, ratio", [(3, 0.5), (4, 1)])
def test_sweeps_reach_a_weakly_penalised_softmax(classes, ratio):
    X, y = regression(120, 5)
    y = np.argsort(np.argsort(y + np.random.default_rng(0).logistic(size=120))) * classes // 120
    swept, exact = (
        linmod.LogisticRegression(alpha=0.006, l1_ratio=ratio, solver=s).fit(X, y) for s in ("newton-cd", "auto")
    )
    assert_allclose(swept.predict_proba(X), exact.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("shape", [(500, 300), (560, 460)])
def test_nearly_square_and_ill_conditioned(shape):
    (X, y), p = classification(*shape), shape[1]
    X = X * np.logspace(3, -2, p) @ np.linalg.qr(np.random.default_rng(0).normal(size=(p, p)))[0]
    ours, exact = (LogisticRegression(C=1000, solver=solver).fit(X, y) for solver in ("auto", "newton-cholesky"))
    assert_allclose(ours.decision_function(X), exact.decision_function(X), atol=1e-2)
