"""Paths, their cross-validation and the one-standard-error rule."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss, make_scorer, mean_poisson_deviance
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from support import layouts, regression, seeds

import linmod
from linmod import LogisticRegression, PathCV, fit_path

TIGHT = {"tol": 1e-8, "max_iter": 10_000}
CASES = {
    "lasso": (linmod.Lasso(standardize=True, penalty_factor={1: 0}, **TIGHT), "real"),
    "positive": (linmod.ElasticNet(positive=True, fit_intercept=False, **TIGHT), "real"),
    "multi-task": (linmod.MultiTaskElasticNet(tol=1e-13, max_iter=10**5), "several"),
    "ridge": (linmod.Ridge(), "several"),
    "positive ridge": (linmod.Ridge(positive=True), "real"),
    "ridge classes": (linmod.RidgeClassifier(class_weight="balanced"), 3),
    "logistic": (LogisticRegression(l1_ratio=0.9, penalty_factor={0: 0, 3: np.inf}, upper_bounds=0.7, **TIGHT), 2),
    "l2 logistic": (LogisticRegression(class_weight={0: 2}, **TIGHT), 2),
    "softmax": (LogisticRegression(l1_ratio=0.5, standardize=True, **TIGHT), 3),
    "ovr": (LogisticRegression(l1_ratio=0.5, multi_class="ovr", **TIGHT), 3),
    "poisson": (linmod.PoissonRegressor(l1_ratio=0.5, offset_feature=2, **TIGHT), "counts"),
    "tweedie": (linmod.TweedieRegressor(power=1.5, l1_ratio=0.5, solver="newton-cd", **TIGHT), "counts"),
    "negative binomial": (linmod.NegativeBinomialRegressor(l1_ratio=0.5, **TIGHT), "counts"),
}


def problem(kind, n, p, seed=0, density=0.6):
    X, Y = regression(n, p, 2, seed, density=density)
    y, rng = (Y[:, 0] - Y[:, 0].mean()) / Y[:, 0].std(), np.random.default_rng(seed)
    if kind == "counts":
        return X, rng.poisson(np.exp(0.7 * y) * rng.gamma(2, size=n)).astype(float)
    if isinstance(kind, int):
        return X, np.argsort(np.argsort(y + rng.normal(size=n))) * kind // n
    return X, Y if kind == "several" else y


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=6)
@given(seeds, layouts, st.sampled_from([(80, 6), (40, 260)]), st.booleans())
def test_each_alpha_is_the_estimators_fit(case, seed, layout, shape, weighted):
    estimator, kind = CASES[case]
    X, y = problem(kind, *shape, seed)
    weights = np.arange(len(y)) % 3 + 0.0 if weighted else None
    path = fit_path(estimator, layout(X), y, 20, eps=0.05, sample_weight=weights)
    assert not hasattr(estimator, "coef_") and np.all(np.diff(path.alphas) < 0)
    for i in (0, 7, 19):
        model = clone(estimator).set_params(alpha=path.alphas[i]).fit(X, y, weights)
        assert_allclose(path.coefs[i], model.coef_, atol=2e-5)
        assert_allclose(path.intercepts[i], model.intercept_, atol=2e-4)
        assert path.n_nonzero[i] == np.atleast_2d(path.coefs[i]).any(0).sum() - (case == "poisson")


@pytest.mark.parametrize("classes", [2, 4])
def test_a_large_sparse_path_is_optimal(classes):
    X, y = problem(classes, 1500, 400, density=0.05)
    path = fit_path(LogisticRegression(l1_ratio=1, **TIGHT), linmod._backend.sparse.csr_array(X), y, 30, eps=0.03)
    model = LogisticRegression()
    for alpha, model.coef_, model.intercept_ in zip(*path[:3], strict=True):
        pull = ((np.eye(classes)[y] - model.predict_proba(X)).T @ X)[-len(model.coef_) :]
        assert (
            np.abs(pull - alpha * np.where(model.coef_, np.sign(model.coef_), np.clip(pull / alpha, -1, 1))).max()
            < 1e-5
        )


@pytest.mark.parametrize("case", ["lasso", "logistic", "softmax", "ovr", "poisson"])
def test_the_grid_starts_where_the_first_penalised_column_enters(case):
    estimator, kind = CASES[case]
    path = fit_path(estimator, *problem(kind, 80, 6), 2, eps=0.99)
    assert path.n_nonzero[0] == (case in ("lasso", "logistic")) < path.n_nonzero[1]


@pytest.mark.parametrize(
    "estimator, kind",
    [(linmod.ElasticNet(), "real"), (linmod.Ridge(), "real"), (linmod.PoissonRegressor(l1_ratio=1), "counts")],
)
def test_deviance_explained_is_the_score(estimator, kind):
    (X, y), weights = problem(kind, 60, 5), np.arange(60.0)
    path = fit_path(estimator, X, y, 8, sample_weight=weights)
    scores = [clone(estimator).set_params(alpha=alpha).fit(X, y, weights).score(X, y, weights) for alpha in path.alphas]
    assert_allclose(path.deviance_explained, scores, atol=1e-6)
    assert scores[0] < 0.02 and scores[-1] > 0.999 * clone(estimator).set_params(alpha=0).fit(X, y, weights).score(
        X, y, weights
    )


def test_max_nonzero_ends_the_path():
    X, y = problem(2, 50, 300)
    whole, short = (fit_path(LogisticRegression(l1_ratio=1), X, y, max_nonzero=most) for most in (None, 7))
    assert short.n_nonzero.max() <= 7 < whole.n_nonzero[len(short.alphas)]
    assert_array_equal(short.coefs, whole.coefs[: len(short.alphas)])
    with pytest.raises(ValueError, match="max_nonzero=7 leaves no path"):
        fit_path(linmod.Ridge(), X, y, max_nonzero=7)


@pytest.mark.parametrize(
    "estimator, kind, scoring, factor",
    [
        (linmod.Lasso(**TIGHT), "real", "neg_mean_squared_error", 1),
        (linmod.Ridge(), "several", "neg_mean_squared_error", 1),
        (CASES["poisson"][0], "counts", make_scorer(mean_poisson_deviance, greater_is_better=False), 1),
        (CASES["softmax"][0], 3, make_scorer(log_loss, greater_is_better=False, response_method="predict_proba"), 2),
    ],
)
def test_losses_are_those_of_separate_fits(estimator, kind, scoring, factor):
    (X, y), cv = problem(kind, 90, 7), KFold(3, shuffle=True, random_state=0)
    model = PathCV(estimator, alphas=6, cv=cv).fit(X, y)
    want = [-cross_val_score(clone(estimator).set_params(alpha=a), X, y, cv=cv, scoring=scoring) for a in model.alphas_]
    assert_allclose(model.loss_path_, factor * np.array(want), rtol=1e-5)
    assert_allclose(PathCV(estimator, alphas=6, cv=cv, scoring=scoring).fit(X, y).loss_path_, want, rtol=1e-5)


@pytest.mark.parametrize(
    "model, kind, losses",
    [
        (PathCV(LogisticRegression(l1_ratio=1)), 2, lambda model: model.loss_path_),
        (linmod.LassoCV(), "real", lambda model: model.mse_path_),
        (linmod.MultiTaskLassoCV(), "several", lambda model: model.mse_path_),
        (linmod.LogisticRegressionCV(alphas=40, scoring="neg_log_loss"), 2, lambda model: -model.scores_[:, 0].T),
    ],
)
def test_one_standard_error_rule(model, kind, losses):
    X, y = problem(kind, 100, 20)
    least, sparest = (clone(model).set_params(cv_rule=rule).fit(X, y) for rule in ("min", "1se"))
    means, best = losses(least).mean(1), losses(least).mean(1).argmin()
    want = least.alphas_[means <= means[best] + losses(least)[best].std(ddof=1) / 5**0.5].max()
    assert least.alpha_ == sparest.alpha_min_ == least.alphas_[best] < want == sparest.alpha_ == least.alpha_1se_
    assert np.abs(sparest.coef_).sum() < np.abs(least.coef_).sum()


def test_it_predicts_as_the_refit():
    X, y = problem(3, 90, 4)
    X, y = pd.DataFrame(X, columns=list("abcd")), np.array(["x", "y", "z"])[y]
    template = LogisticRegression(C=3, l1_ratio=0.5, penalty_factor={"a": 0}, **TIGHT)
    model = PathCV(template, alphas=10, cv=GroupKFold(3)).fit(X, y, groups=np.arange(90) % 3)
    want = clone(template).set_params(C=1 / model.alpha_).fit(X, y)
    assert_allclose(model.predict_proba(X), want.predict_proba(X), atol=1e-6)
    assert_array_equal(linmod.freeze(model).predict(X), want.predict(X))
    assert not hasattr(PathCV(linmod.Ridge()), "predict_proba") and not hasattr(PathCV(template), "coef_")
    with pytest.raises(TypeError, match="HuberRegressor"):
        PathCV(linmod.HuberRegressor()).fit(X, y)


@pytest.mark.parametrize(
    "model, unit",
    [
        (PathCV(linmod.Ridge()), "alpha"),
        (PathCV(LogisticRegression()), "fold"),
        (linmod.LassoCV(), "fold"),
        (linmod.RidgeCV(cv=2), "fold"),
        (linmod.SGDClassifier(), "epoch"),
        (LogisticRegression(solver="saga", max_iter=10_000), "epoch"),
        (linmod.RANSACRegressor(), "trial"),
        (linmod.TheilSenRegressor(), "subset"),
    ],
)
def test_progress_only_on_request(model, unit, capfd):
    X, y = problem(2, 40, 3)
    clone(model).fit(X, y)
    assert capfd.readouterr() == ("", "")
    clone(model).set_params(verbose=True).fit(X, y)
    assert f"{unit}/s" in capfd.readouterr().err


def test_unpenalised_columns_with_bounds_or_a_weak_penalty():
    X, y = problem(3, 300, 300)
    model = LogisticRegression(l1_ratio=1, positive=True, penalty_factor=np.arange(300) >= 70)
    with warnings.catch_warnings(action="ignore"):
        assert fit_path(model, X, y, 2, eps=0.9).coefs.min() == 0
    X, y = problem(2, 60, 40)
    assert fit_path(LogisticRegression(solver="newton-cd-gram", penalty_factor={0: 0}), X, y).n_nonzero[-1] == 40
