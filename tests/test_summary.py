"""Inference, against closed forms and statsmodels."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from numpy.testing import assert_allclose
from support import layouts, regression, seeds

import linmod
from linmod import summary

LOG = sm.families.links.Log()
FAMILIES = {
    "normal": (linmod.LinearRegression(), None),
    "logistic": (linmod.LogisticRegression(alpha=0), sm.families.Binomial()),
    "poisson": (linmod.PoissonRegressor(alpha=0), sm.families.Poisson()),
    "gamma": (linmod.GammaRegressor(alpha=0), sm.families.Gamma(LOG)),
    "tweedie": (linmod.TweedieRegressor(alpha=0, power=1.5), sm.families.Tweedie(var_power=1.5)),
    "inverse normal": (linmod.TweedieRegressor(alpha=0, power=3), sm.families.InverseGaussian(LOG)),
    "negative binomial": (
        linmod.NegativeBinomialRegressor(alpha=0, dispersion=0.5),
        sm.families.NegativeBinomial(alpha=0.5),
    ),
}
COVARIANCES = "nonrobust", "HC0", "HC1", "HC3", "cluster"


def problem(family, n=200, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) * (rng.random((n, 3)) < 0.7)
    y = np.exp(X @ [0.4, -0.2, 0]) * rng.gamma(3, 1 / 3, n)
    if family in ("poisson", "negative binomial", "tweedie"):
        y = rng.poisson(y) * 1.0
    return X, y > 1 if family == "logistic" else y


def options(cov_type, groups):
    return {"cov_type": cov_type} | ({"groups": groups} if cov_type == "cluster" else {})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cov_type", COVARIANCES)
def test_against_statsmodels(family, cov_type):
    (X, y), (model, theirs), groups = problem(family), FAMILIES[family], np.arange(200) % 17
    ours, A = summary(model.fit(X, y), X, y, **options(cov_type, groups)), sm.add_constant(X)
    extras = {"cov_type": cov_type, "cov_kwds": {"groups": groups} if cov_type == "cluster" else None}
    if theirs and cov_type in ("HC1", "HC3"):  # from their definitions, which statsmodels leaves to least squares
        fit = sm.GLM(y * 1.0, A, theirs).fit(tol=1e-13)
        scores = fit.model.score_obs(fit.params, scale=1)
        leverages = fit.get_hat_matrix_diag(observed=False)[:, None]
        scores = scores / (1 - leverages) if cov_type == "HC3" else scores * (200 / 196) ** 0.5
        bread = np.linalg.inv(fit.model.hessian(fit.params, scale=1))
        assert_allclose(ours.covariance, bread @ scores.T @ scores @ bread, rtol=1e-4, atol=1e-8)
        return
    fit = sm.GLM(y * 1.0, A, theirs).fit(tol=1e-13, **extras) if theirs else sm.OLS(y, A).fit(**extras)
    for got, want in [
        (ours.coef, fit.params),
        (ours.std_error, fit.bse),
        (ours.statistic, fit.tvalues),
        (ours.p_value, fit.pvalues),
        (ours.conf_int, fit.conf_int()),
        (ours.deviance, fit.deviance if theirs else fit.ssr),
        (ours.aic, fit.aic),
        (ours.bic, fit.bic_llf if theirs else fit.bic),
    ]:
        assert_allclose(got, want, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cov_type", COVARIANCES)
def test_weights_equal_repeated_rows(family, cov_type):
    (X, y), model, counts, groups = problem(family), FAMILIES[family][0], np.arange(200) % 4, np.arange(200) % 9
    weighted = summary(model.fit(X, y, counts), X, y, counts, **options(cov_type, groups))
    X, y, groups = (A.repeat(counts, 0) for A in (X, y, groups))
    repeated = summary(model.fit(X, y), X, y, **options(cov_type, groups))
    for name in ("std_error", "conf_int", "aic", "bic"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-4, atol=1e-5)


@given(seeds, layouts)
def test_units_origins_and_storage(seed, layout):
    (X, y), scale = problem("poisson", seed=seed), np.array([1e-6, 1e3, 1e8])
    plain = summary(linmod.PoissonRegressor(alpha=0).fit(X, y), X, y, cov_type="HC3")
    X = layout(X * scale + [0, 1.7e9, 0])
    other = summary(linmod.PoissonRegressor(alpha=0).fit(X, y), X, y, cov_type="HC3")
    assert_allclose(other.std_error[1:] * scale, plain.std_error[1:], rtol=1e-5)


def test_ill_conditioned_errors_against_exact_arithmetic():
    X, y = np.vander(np.arange(20.0, 45), 7, increasing=True)[:, 1:], np.arange(25.0) ** 2 % 7
    A = np.array([[Fraction(1), *map(Fraction, row), Fraction(target)] for row, target in zip(X, y, strict=True)])
    S = A.T @ A
    for j in range(7):  # the sweep operator leaves the inverse and the residual sum of squares
        row, column, pivot = S[j].copy(), S[:, j].copy(), S[j, j]
        S -= np.outer(column, row) / pivot
        S[j], S[:, j], S[j, j] = row / pivot, -column / pivot, 1 / pivot
    want = np.sqrt((S.diagonal()[:7] * S[7, 7] / 18).astype(float))
    assert_allclose(summary(linmod.LinearRegression().fit(X, y), X, y).std_error, want, rtol=1e-8)


def test_exposure_is_no_term():
    X, y = problem("poisson")
    X = pd.DataFrame(X, columns=["<b>", "years", "c"]).assign(years=np.linspace(0.5, 2, 200))
    ours = summary(linmod.PoissonRegressor(alpha=0, exposure_feature="years").fit(X, y), X, y)
    fit = sm.GLM(y, sm.add_constant(X.drop(columns="years")), sm.families.Poisson(), exposure=X.years).fit()
    assert_allclose(ours.to_frame().loc[["intercept", "<b>", "c"], "std_error"], fit.bse, rtol=1e-5)
    assert ours.to_frame("polars")["term"].to_list() == ours.names
    assert "<b> " in str(ours) and "&lt;b&gt;" in ours._repr_html_() and "<b>" not in ours._repr_html_()


@pytest.mark.filterwarnings("ignore::linmod.ConvergenceWarning")
def test_invalid_inference_is_refused():
    X, y = regression(50, 3)
    twins = np.c_[X, X[:, 0] + 1]
    for model, rows, target, why in [
        (linmod.Ridge(), X, y, "penalised"),
        (linmod.LogisticRegression(), X, y > 3, "penalised"),
        (linmod.LinearRegression(positive=True), X, y, "bounds"),
        (linmod.LinearRegression(), twins, y, "rank deficient"),
        (linmod.LinearRegression(), X[:4], y[:4], "leave none"),
        (linmod.LogisticRegression(alpha=0), X, X[:, 0] > X[:, 0].mean(), "no finite maximum|rank deficient"),
        (linmod.LogisticRegression(alpha=0), X, np.arange(50) % 3, "two classes"),
    ]:
        with pytest.raises(ValueError, match=why):
            summary(model.fit(rows, target), rows, target)
    model = linmod.LinearRegression().fit(X, y)
    for arguments, why in [({"sample_weight": np.arange(50)}, "not the fit"), ({"cov_type": "cluster"}, "groups")]:
        with pytest.raises(ValueError, match=why):
            summary(model, X, y, **arguments)


def test_float32_and_underflow():
    X, y = problem("poisson")
    times = (X * [1e4, 1, 1] + [1.7e9, 0, 0]).astype(np.float32)
    model = linmod.LinearRegression().fit(times, y)
    assert summary(model, times, y).p_value[1] < 1e-3
    with pytest.raises(ValueError, match="not the fit"):
        summary(model, times, y[::-1])
    want = summary(linmod.PoissonRegressor(alpha=0).fit(X, y), X, y).std_error
    X, y = np.vstack([X, [-9999, 0, 0]]), np.append(y, 0)
    assert_allclose(summary(linmod.PoissonRegressor(alpha=0).fit(X, y), X, y).std_error, want, rtol=1e-4)
