"""The pictures hold the models' numbers."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import regression

import linmod

X, y = regression(80, 4)
FRAME = pd.DataFrame(X, columns=["$a^$", "_b", "<c>", "d"])


def drawn(function, *arguments, **options):
    ax = (figure := Figure()).subplots()
    assert function(*arguments, ax=ax, **options) is ax
    figure.savefig(io.BytesIO(), dpi=30)  # a name that was taken for mathematics would fail here
    return ax


def test_paths():
    found = linmod.fit_path(linmod.Ridge(), FRAME, y)
    ax = drawn(linmod.plot.path, found)
    for line, text in zip(ax.lines, ax.texts, strict=False):
        assert_allclose(line.get_ydata(), found.coefs[:, FRAME.columns.get_loc(text.get_text())])
    for source in linmod.Lars().fit(X, y), linmod.lars_path(X, y), linmod.lasso_path(X, y), linmod.PathCV().fit(X, y):
        assert len(drawn(linmod.plot.path, source, labels=2).texts) == 2
    with pytest.raises(ValueError, match="output"):
        linmod.plot.path(linmod.fit_path(linmod.LogisticRegression(), X, np.arange(80) % 3))


@pytest.mark.parametrize(
    "model", [linmod.PathCV(), linmod.ElasticNetCV(l1_ratio=[0.1, 1]), linmod.LogisticRegressionCV()]
)
def test_cv(model):
    ax = drawn(linmod.plot.cv, model.fit(X, y > 3))
    alphas, means = ax.lines[0].get_data()
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [alphas[np.argmin(means)], model.alpha_1se_]


def test_coefficients_and_residuals():
    model = linmod.LinearRegression().fit(FRAME, y)
    assert_allclose([bar.get_width() for bar in drawn(linmod.plot.coefficients, model).patches], np.sort(model.coef_))
    assert len(drawn(linmod.plot.coefficients, linmod.summary(model, FRAME, y), top=3).get_yticklabels()) == 3
    assert_allclose(drawn(linmod.plot.residuals, model, FRAME, y).lines[0].get_ydata(), y - model.predict(FRAME))
    means = (model := linmod.PoissonRegressor().fit(X, y**2)).predict(X)
    assert_allclose(drawn(linmod.plot.residuals, model, X, y**2).lines[0].get_ydata(), (y**2 - means) / means**0.5)
    errors = drawn(linmod.plot.residuals, linmod.LogisticRegression().fit(X, y > 3), X, y > 3).lines[0].get_ydata()
    assert abs(errors.sum()) < 1e-4
