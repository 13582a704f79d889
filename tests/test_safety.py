"""Data that outgrow 32-bit indices, and fits that outgrow memory."""

import os
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from support import regression
from test_process import run_code

import linmod

# Rows of zeros mean nothing to those without an intercept, and to the others what a weighted row for each target does.
FAMILIES = [
    linmod.Ridge(),
    linmod.LinearRegression(),
    linmod.Lasso(1e-6),
    linmod.Lars(n_nonzero_coefs=5, fit_intercept=False, fit_path=False),
    linmod.OrthogonalMatchingPursuit(n_nonzero_coefs=5, fit_intercept=False),
    linmod.BayesianRidge(),
    linmod.LogisticRegression(alpha=1e4),
    linmod.PoissonRegressor(),
    linmod.HuberRegressor(alpha=1e4),
    linmod.SGDRegressor(
        penalty=None, fit_intercept=False, learning_rate="constant", eta0=1e-3, shuffle=False, max_iter=1, tol=None
    ),
]


@pytest.mark.skipif(not os.environ.get("LINMOD_TEST_HUGE"), reason="takes minutes and 16 GB; set LINMOD_TEST_HUGE=1")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("tall", [True, False], ids=["tall", "wide"])
@pytest.mark.parametrize("model", FAMILIES, ids=lambda model: type(model).__name__)
def test_more_than_two_billion_values(model, tall, order):
    """X is 0 but for its first and last lines, so it costs little until it is copied, and has a small equivalent."""
    if not tall and isinstance(model, linmod.BayesianRidge):
        pytest.skip("sigma_ would be features x features")
    long, ends = 2**24 + 1000, np.r_[:100, -200:0]
    X = np.zeros((long, 128) if tall else (128, long), np.float32, order)
    rows, columns = (ends, np.arange(128)) if tall else (np.arange(128), ends)
    small, target = regression(len(rows), len(columns))
    small, y = small[:, ::-1].astype(np.float32), np.arange(len(X)) % 2.0  # the last columns matter most
    target = target > np.median(target) if isinstance(model, linmod.LogisticRegression) else np.abs(target)
    X[np.ix_(rows, columns)], y[rows] = small, target

    want = clone(model)
    if tall and has_fit_parameter(model, "sample_weight") and model.fit_intercept:
        weights = np.r_[np.ones(300), 2 * [(long - 300) / 2]]
        want.fit(np.vstack([small, 0 * small[:2]]), np.r_[target, 0, 1], weights)
    else:
        want.fit(small, y[rows])
    got = clone(model).fit(X, y)
    assert np.count_nonzero(got.coef_) == np.count_nonzero(got.coef_[..., columns]) > 0
    assert_allclose(got.coef_[..., columns], want.coef_, atol=1e-3 * np.abs(want.coef_).max())
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    expected = getattr(want, method)(small)
    assert_allclose(getattr(got, method)(X)[rows], expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory")
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="AddressSanitizer needs memory of its own")
def test_out_of_memory_is_an_error_that_leaves_the_model_alone():
    code = """
        import pathlib, resource, warnings, linmod, numpy, support
        warnings.simplefilter("ignore")
        numpy.setbufsize(16)  # NumPy 2.4 crashes if a ufunc cannot get its buffer
        limits = resource.getrlimit(resource.RLIMIT_AS)
        for estimator in support.ESTIMATORS:
            X, y = support.example_for(estimator, n=3000)
            X = X @ support.regression(4, 40)[0] + support.regression(3000, 40)[0]
            model = estimator(n_jobs=1)
            few = dict(max_iter=3, max_subpopulation=20, max_trials=3, cv=2)
            model.set_params(**{name: few[name] for name in few.keys() & model.get_params()})
            model.fit(X, y)  # OpenBLAS ends the process if it cannot get its buffers, so let it take them now
            before, failures = dict(vars(model)), 0
            while True:
                used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + int(1e4 * 1.5**failures), limits[1]))
                try:
                    model.fit(X, y)
                    break
                except MemoryError:
                    failures += 1
                finally:
                    resource.setrlimit(resource.RLIMIT_AS, limits)
                assert vars(model).keys() == before.keys() and all(vars(model)[k] is before[k] for k in before), model
            print(failures)
    """
    # With this threshold, malloc asks the system for each array afresh.
    failures = run_code(code, MALLOC_MMAP_THRESHOLD_="4096", MALLOC_TOP_PAD_="0").split()
    assert failures.count("0") < len(failures) / 2
