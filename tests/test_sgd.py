import pickle
import threading

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model as sk
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import layouts, regression, seeds

import linmod
from linmod import SGDClassifier, SGDRegressor

LOSSES = {
    "hinge": lambda y, z: max(1 - y * z, 0),
    "log_loss": lambda y, z: np.logaddexp(0, -y * z),
    "modified_huber": lambda y, z: max(1 - y * z, 0) ** 2 if y * z >= -1 else -4 * y * z,
    "squared_hinge": lambda y, z: max(1 - y * z, 0) ** 2,
    "perceptron": lambda y, z: max(-y * z, 0),
    "squared_error": lambda y, z: (y - z) ** 2 / 2,
    "huber": lambda y, z: (y - z) ** 2 / 2 if abs(y - z) <= 0.1 else 0.1 * abs(y - z) - 0.005,
    "epsilon_insensitive": lambda y, z: max(abs(y - z) - 0.1, 0),
    "squared_epsilon_insensitive": lambda y, z: max(abs(y - z) - 0.1, 0) ** 2,
}
PLAIN = {"shuffle": False, "tol": None, "max_iter": 3}


def data(n=60, p=11, classes=None, seed=0, density=1.0):
    X, y = regression(n, p, classes, seed, rho=0, density=density)
    return X / 2, (y - y.mean(0)).argmax(1) if classes else (y - y.mean()) / y.std()


@given(st.sampled_from(sorted(LOSSES)), st.floats(-3, 3).map(lambda z: round(z, 2) + 0.003), st.sampled_from([-1, 1]))
def test_a_step_follows_the_gradient(loss, z, y):
    model = SGDClassifier(loss, penalty=None, learning_rate="constant", eta0=0.01, fit_intercept=False)
    model.coef_ = np.array([[z]])
    slope = (LOSSES[loss](y, z + 1e-6) - LOSSES[loss](y, z - 1e-6)) / 2e-6
    assert_allclose(model.partial_fit([[1.0]], [y], classes=[-1, 1]).coef_[0, 0], z - 0.01 * slope, atol=1e-9)


def by_hand(X, y, batch_size=1, l1_update="cumulative", period=1, threshold=np.inf, bounds=(-np.inf, np.inf), start=0):
    """Three epochs on the squared error, with an elastic net and the mean of the iterates from update `start`."""
    w, b, paid, owed, iterates = np.zeros(X.shape[1]), 0.0, np.zeros(X.shape[1]), 0.0, []
    for t, first in enumerate(list(range(0, len(y), batch_size)) * 3, 1):
        rate, rows = 0.02 / t**0.25, slice(first, first + batch_size)
        errors, l1 = X[rows] @ w + b - y[rows], rate * 0.05 * 0.4
        w, b = w * (1 - rate * 0.05 * 0.6) - rate * errors @ X[rows] / len(errors), b - rate * errors.mean()
        owed += l1
        if l1_update == "cumulative":
            shrunk = np.sign(w) * np.maximum(np.abs(w) - owed - np.sign(w) * paid, 0)
            w, paid = shrunk, paid + shrunk - w
        elif l1_update == "subgradient":
            w = w - l1 * np.sign(w)
        elif t % period == 0:
            w = np.where(np.abs(w) > threshold, w, np.sign(w) * np.maximum(np.abs(w) - period * l1, 0))
        w = np.clip(w, *bounds)
        iterates.append(np.r_[w, b])
    return np.mean(iterates[start - 1 :], 0) if start else iterates[-1]


@given(
    st.sampled_from([1, 7, 60]),
    st.sampled_from(["cumulative", "truncated", "subgradient"]),
    st.booleans(),
    st.sampled_from([0, 1, 2]),
    seeds,
)
def test_update_rules(batch_size, l1_update, bounded, average, seed):
    (X, y), bounds = data(seed=seed), (-0.05, 0.1) if bounded else (-np.inf, np.inf)
    model = SGDRegressor(
        penalty="elasticnet", alpha=0.05, l1_ratio=0.4, eta0=0.02, batch_size=batch_size, l1_update=l1_update,
        truncation_period=3, truncation_threshold=0.04, lower_bounds=bounds[0], upper_bounds=bounds[1],
        average=average, **PLAIN,
    ).fit(X, y)  # fmt: skip
    want = by_hand(X, y, batch_size, l1_update, 3, 0.04, bounds, average)
    # With a table for each feature, the L2 shrinkage follows the step: a difference of order rate² alpha.
    assert_allclose(
        np.r_[model.coef_, model.intercept_], want, atol=1e-12 if l1_update == "cumulative" and not bounded else 3e-3
    )


@given(
    st.sampled_from(["hinge", "log_loss", "modified_huber", "perceptron", "huber"]),
    st.sampled_from([None, "l2", "l1", "elasticnet"]),
    st.sampled_from(["optimal", "constant", "invscaling"]),
    st.sampled_from([2, 5]),
    layouts,
    st.booleans(),
    seeds,
)
def test_classifier_matches_scikit_learn(loss, penalty, schedule, classes, layout, average, seed):
    X, y = data(classes=classes, seed=seed, density=0.7)
    X, w = layout(X), np.random.default_rng(seed).uniform(0.5, 1.5, 60)
    params = {"penalty": penalty, "learning_rate": schedule, "alpha": 0.1, "class_weight": {0: 1.5}} | PLAIN
    params |= {"fit_intercept": not sp.issparse(X), "average": average and penalty in (None, "l2")}
    ours, theirs = (lm.SGDClassifier(loss, **params).fit(X, y, sample_weight=w) for lm in (linmod, sk))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)
    assert ours.t_ == theirs.t_
    assert hasattr(ours, "predict_proba") == hasattr(theirs, "predict_proba")
    if hasattr(ours, "predict_proba"):
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SGDRegressor(), sk.SGDRegressor()),
        (
            SGDRegressor(average=20, loss="squared_epsilon_insensitive"),
            sk.SGDRegressor(average=20, loss="squared_epsilon_insensitive"),
        ),
        (linmod.Perceptron(), sk.Perceptron()),
        (linmod.SGDOneClassSVM(0.2), sk.SGDOneClassSVM(0.2)),
        (linmod.PassiveAggressiveClassifier(C=0.3), sk.SGDClassifier(penalty=None, learning_rate="pa1", eta0=0.3)),
        (
            linmod.PassiveAggressiveRegressor(loss="squared_epsilon_insensitive"),
            sk.SGDRegressor("epsilon_insensitive", penalty=None, learning_rate="pa2", eta0=1.0),
        ),
    ],
    ids=repr,
)
def test_other_estimators_match_scikit_learn(ours, theirs):
    X, y = data(classes=None if "Regressor" in repr(ours) else 3)
    for model in (ours, theirs):
        model.set_params(**PLAIN).fit(X, y).partial_fit(X[:9], y[:9])
    assert ours.coef_.shape == theirs.coef_.shape
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-10)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)


@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("params", [{}, {"average": True}, {"alpha": 5.0, "average": True}, {"alpha": 50.0}])
@pytest.mark.parametrize("classes", [2, 4])
def test_row_by_row_equals_one_epoch_even_across_a_pickle(layout, params, classes):
    X, y = data(80, 60, classes, density=0.15)
    params = params | {"learning_rate": "constant", "eta0": 0.019, "shuffle": False, "tol": None, "max_iter": 1}
    model, whole = SGDClassifier(**params), SGDClassifier(**params).fit(X, y)
    for i in range(80):
        model.partial_fit(layout(X[[i]]), y[[i]], classes=np.arange(classes) if i == 0 else None)
        model = pickle.loads(pickle.dumps(model)) if i == 30 and model.coef_.size else model
    assert_allclose(model.decision_function(layout(X[:1])), whole.decision_function(X[:1]), atol=1e-12)
    assert_allclose(model.coef_, whole.coef_, atol=1e-12)
    assert model.t_ == 81


def test_edits_and_new_parameters_reach_partial_fit():
    X, y = data()
    model = SGDRegressor()
    for i in range(30):
        model.partial_fit(X[[i]], y[[i]])
    model.coef_[:] = 7
    assert_allclose(model.predict(X), 7 * X.sum(1) + model.intercept_)
    model.partial_fit(X[:1], model.predict(X[:1])).set_params(eta0=1e-12).partial_fit(X[:1], y[:1])
    assert_allclose(model.coef_, 7, atol=1e-3)


@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix])
@pytest.mark.parametrize(
    ("value", "target", "message"), [(np.nan, 1.0, "NaN"), (1.0, np.inf, "infinity"), (1.0, 1e300, "diverged")]
)
def test_a_failed_partial_fit_changes_nothing(layout, value, target, message):
    X, y = data(p=40, density=0.1)
    model, twin = (SGDRegressor().partial_fit(layout(X), y).partial_fit(layout(X[:1]), y[:1]) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        model.partial_fit(layout(np.r_[value, np.zeros(39)][None]), np.array([target]))
    assert_array_equal(model.partial_fit(X, y, np.ones(60)).t_, twin.partial_fit(X, y).t_)
    assert np.abs(model.coef_).max() < 1


@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix])
def test_readers_see_whole_models(layout):
    """Every update adds the same to both coefficients and the intercept, so a whole model scores this row 0."""
    row, probe = layout(np.r_[1.0, 1, np.zeros(98)][None]), layout(np.r_[1.0, -2, np.zeros(98)][None])
    model, done, seen = SGDRegressor(penalty=None).partial_fit(row, [1.0]), threading.Event(), []

    def read():
        while not done.is_set():
            seen.append(model.predict(probe)[0])

    reader = threading.Thread(target=read)
    reader.start()
    for i in range(1500):
        model.partial_fit(row, np.array([(-1.0) ** i * 100]))
    done.set()
    reader.join()
    assert np.abs(seen).max() < 1e-12


@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_threads_do_not_change_the_model(layout, early_stopping):
    X, y = data(2000, 50, 7, density=0.5)
    one, three = (
        SGDClassifier(random_state=1, n_jobs=n, early_stopping=early_stopping).fit(layout(X), y) for n in (1, 3)
    )
    assert_array_equal(one.coef_, three.coef_)
    assert (one.n_iter_, one.t_) == (three.n_iter_, three.t_)
    assert one.score(X, y) > 0.7


@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("loss", LOSSES.keys() - {"perceptron"})
def test_unscaled_tables_come_near_the_optimum(layout, loss):
    X, y = data(600, 5)
    X = layout(X * [20, 3e4, 0.05, 1, 1] + [50, 6e4, 0.1, 0, 2010])
    assert (
        SGDClassifier(loss, random_state=0).fit(X, y > 0).score(X, y > 0)
        > linmod.LogisticRegression().fit(X, y > 0).score(X, y > 0) - 0.06
    )
    if loss in ("squared_error", "epsilon_insensitive", "squared_epsilon_insensitive"):
        assert (
            SGDRegressor(loss, random_state=0).fit(X, y).score(X, y) > linmod.Ridge(0.06).fit(X, y).score(X, y) - 0.03
        )


@pytest.mark.parametrize(("rows", "batch_size"), [(1, 1), (5, 5), (50, 1)])
@pytest.mark.parametrize(("low", "high"), [(100, 400), (18, 22), (0, 0.04)])
def test_huge_far_and_tiny_columns_in_fits_and_streams(rows, batch_size, low, high):
    x = np.random.default_rng(0).uniform(low, high, (3000, 1))
    y, model = 5 - 2 * (x[:, 0] - low) / (high - low), SGDRegressor(alpha=1e-7, batch_size=batch_size, random_state=0)
    for i in list(range(0, 3000, rows)) * batch_size:
        model.partial_fit(x[i : i + rows], y[i : i + rows])
    assert model.score(x, y) > 0.8
    assert model.fit(x, y).score(x, y) > 0.99


@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("solver", ["sag", "saga"])
@pytest.mark.parametrize("classes", [None, 2, 3])
def test_average_gradient_reaches_the_optimum(layout, solver, classes):
    X, y = data(200, 8, classes, density=0.6)
    X, w = X * np.logspace(-1, 1, 8) + np.r_[1e6, np.zeros(7)], np.linspace(0, 2, 200)
    model = linmod.LogisticRegression(l1_ratio=0.5 * (solver == "saga")) if classes else linmod.Ridge()
    want = model.fit(X, y, w).coef_
    model.set_params(solver=solver, tol=1e-6, max_iter=5000, random_state=0).fit(layout(X), y, w)
    assert model.solver_ == solver
    assert_allclose(model.coef_ * X.std(0), want * X.std(0), atol=1e-3)
