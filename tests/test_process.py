"""Instruction levels, threads, signals and imports. Most need a process of their own."""

import os
import subprocess
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from support import PREDICTORS, example_for, regression
from threadpoolctl import threadpool_info, threadpool_limits

import linmod
from linmod import _backend
from linmod._core import threads

TESTS = Path(__file__).parent
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or fork")


def run(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=TESTS,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_code(code, **environment):
    return run("-c", textwrap.dedent(code), **environment)


@pytest.mark.parametrize("level", [level for level in _backend.levels() if level != _backend.LEVEL])
def test_other_levels(level):
    assert f"level: {level}" in run_code("import linmod; linmod.show_config()", LINMOD_CPU_LEVEL=level)
    beyond_kernels = "process", "estimators", "docs", "dask", "service", "plot", "onnx", "storage", "safety"
    others = [f"--ignore=test_{name}.py" for name in beyond_kernels]
    run("-m", "pytest", "-qx", "-p", "no:cacheprovider", ".", *others, LINMOD_CPU_LEVEL=level)


def test_fit_needs_no_scikit_learn_and_serving_no_scipy(tmp_path):
    run_code("""
        import linmod, sys
        linmod.LassoCV(cv=2).fit([[0], [1], [2], [3]], [0, 1, 2, 3])
        assert not {"sklearn", "narwhals", "tqdm"} & set(sys.modules)
    """)
    for i, estimator in enumerate(PREDICTORS):
        with warnings.catch_warnings(action="ignore"):
            model = estimator().fit(*example_for(estimator))
        linmod.save(model, tmp_path / str(i))
    run_code(f"""
        import linmod, numpy, pathlib, sys
        for path in pathlib.Path({str(tmp_path)!r}).iterdir():
            for model in (linmod.load(path), linmod.freeze(linmod.load(path))):
                assert len(model.predict([[1, 2, 3, 4]])) == 1 and len(model.predict(numpy.ones((10**5, 4)))) == 10**5
        assert not {{"scipy", "sklearn", "pandas"}} & set(sys.modules)
    """)


def test_thread_count_follows_blas_and_n_jobs():
    assert "threads: 1" in run_code("import linmod; linmod.show_config()", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="")
    with threadpool_limits(1):
        assert threads.threads_for(1e12) == 1
        with threads.using(3):
            assert (threads.threads_for(1e12), threads.threads_for(1e3)) == (3, 1)


def test_concurrent_fits_agree_and_restore_blas():
    X, y = regression(100, 3000)
    want, before = linmod.LassoCV(n_jobs=1, alphas=10, eps=0.05).fit(X, y), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(lambda n: linmod.LassoCV(n_jobs=n, alphas=10, eps=0.05).fit(X, y), [None, 1, 2, 5]):
            assert_allclose(model.coef_, want.coef_, atol=1e-10)
    assert threadpool_info() == before


@posix
def test_forks_beside_threads_that_are_fitting():
    run_code("""
        import multiprocessing, threading, linmod, support, threadpoolctl
        X, y = support.regression(3000, 200)
        def fit(_):
            return linmod.LogisticRegression().fit(X, y > 3).predict_proba(X).sum(0)
        def limits(_):
            return [library["num_threads"] for library in threadpoolctl.threadpool_info()]
        want, before, done = fit(0), limits(0), threading.Event()
        busy = threading.Thread(target=lambda: [fit(0) for _ in iter(done.is_set, True)], daemon=True)
        busy.start()
        with multiprocessing.get_context("fork").Pool(4) as pool:
            assert all(abs(got - want).max() < 1e-6 for got in pool.map_async(fit, range(8)).get(120))
            assert pool.map(limits, range(4)) == 4 * [before]
        done.set(), busy.join()
    """)


@posix
def test_a_forked_child_can_fit():
    run_code("""
        import os, linmod, support
        X, y = support.regression(200, 5000)
        want = linmod.Lasso(0.1, n_jobs=2).fit(X, y).coef_
        if os.fork() == 0:
            os._exit(int(abs(linmod.Lasso(0.1, n_jobs=2).fit(X, y).coef_ - want).max() > 1e-9))
        assert os.wait()[1] == 0
    """)


@posix
def test_ctrl_c_ends_a_fit_in_every_family():
    """The first group would go on for hours. The others cannot, so they are repeated until the signal comes."""
    run_code("""
        import faulthandler, signal, warnings, numpy as np, support
        from linmod import *
        warnings.simplefilter("ignore")
        X, Y = support.regression(300, 600, 4, rho=0.99999)
        y, labels, tall = np.abs(Y[:, 0]), Y.argsort(0)[:, 0] % 3, X[:, :40]
        endless = dict(tol=0, max_iter=10**15, n_jobs=2)
        fits = [
            (MultiTaskLasso(1e-9, **endless), X, Y),
            (MultiTaskLassoCV(alphas=[1e-9], **endless), X, Y),
            (LogisticRegression(alpha=1e-9, solver="sag", **endless), X, labels),
            (SGDClassifier(**endless | dict(tol=None)), X, labels),
            (RANSACRegressor(max_trials=10**15, stop_probability=1), tall, y),

            (LassoCV(**endless), X, y),
            (LassoLarsCV(), X, y),
            (OrthogonalMatchingPursuitCV(), X, y),
            (LinearRegression(), X, y),
            (RidgeCV(), X, y),
            (BayesianRidge(**endless), X, y),
            (ARDRegression(**endless), X, y),
            (LogisticRegressionCV(**endless), X, labels),
            (PoissonRegressor(**endless), tall, y),
            (PathCV(PoissonRegressor(l1_ratio=1, **endless)), X, y),
            (HuberRegressor(**endless), X, y),
            (QuantileRegressor(alpha=0), X, y),
            (TheilSenRegressor(), tall, y),
        ]

        def interrupt(call):
            faulthandler.dump_traceback_later(120, exit=True)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2, 30)  # again, in case a finaliser swallows it
                while True:
                    call()
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)

        Lasso().fit(X, y)  # an import that is interrupted cannot always be repeated
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for model, *data in fits:
            interrupt(lambda: model.fit(*data))
        assert not any(hasattr(model, "n_features_in_") for model, *_ in fits[:5])
        interrupt(lambda: PolynomialFeatures().fit_transform(tall))
        interrupt(lambda: fit_batches(LogisticRegression(**endless), 10 * [(X, labels)]))
    """)
