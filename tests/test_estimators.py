"""What all estimators share, scikit-learn's protocol included."""

import inspect
import pickle
import warnings

import numpy as np
import pytest
import sklearn
import sklearn.exceptions
import sklearn.linear_model
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from support import ESTIMATORS, regression

import linmod
from linmod import Lasso, LassoCV

# Their defaults differ between the versions of scikit-learn that users come from.
RENAMED = {"C", "Cs", "penalty", "solver", "l1_ratios", "use_legacy_attributes"}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_scikit_learns_checks(estimator):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(estimator(), on_fail=None)
        check_dataframe_column_names_consistency(estimator.__name__, estimator())
    # A stochastic solver's path differs between weights and repeated rows, though its optimum does not.
    excused = "sample_weight_equivalence" if hasattr(estimator, "partial_fit") or "RANSAC" in str(estimator) else "none"
    failed = [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]
    assert not [failure for failure in failed if excused not in failure[0]]


@pytest.mark.parametrize("estimator", [e for e in ESTIMATORS if hasattr(sklearn.linear_model, e.__name__)])
def test_parameters_are_scikit_learns_and_documented(estimator):
    ours = inspect.signature(estimator).parameters
    for name, theirs in inspect.signature(getattr(sklearn.linear_model, estimator.__name__)).parameters.items():
        if theirs.default not in ("deprecated", "warn") and name not in RENAMED:
            assert ours[name].default == theirs.default
            assert ours[name].kind == theirs.kind or estimator is linmod.SGDOneClassSVM
    assert all(f"\n{name} : " in estimator.__doc__ for name in ours)


@pytest.mark.parametrize(
    "params", [{"alpha": -1}, {"alpha": np.nan}, {"max_iter": 1.5}, {"selection": "x"}, {"n_jobs": 0}]
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=f"The '{next(iter(params))}' parameter of Lasso"):
        Lasso(**params).fit(*regression(10, 2))


def test_meta_estimators_and_pickle():
    X, y = regression(80, 10)
    search = GridSearchCV(make_pipeline(StandardScaler(), Lasso()), {"lasso__alpha": [0.01, 10]}).fit(X, y)
    assert search.best_params_ == {"lasso__alpha": 0.01}
    assert_allclose(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert_allclose(SelectFromModel(Lasso(0.1)).fit(X, y).get_support(), Lasso(0.1).fit(X, y).coef_ != 0)


def test_metadata_routing():
    X, y = regression(40, 5)
    w, groups = np.arange(40.0) + 1, np.arange(40) % 4
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = clone(make_pipeline(LassoCV(cv=GroupKFold(4)).set_fit_request(sample_weight="w")))
        pipeline.fit(X, y, w=w, groups=groups)
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            make_pipeline(Lasso()).fit(X, y, sample_weight=w)
    assert_allclose(pipeline[0].coef_, LassoCV(cv=GroupKFold(4)).fit(X, y, w, groups=groups).coef_)


def test_errors_and_warnings_are_also_scikit_learns():
    with pytest.raises(sklearn.exceptions.NotFittedError) as error:
        Lasso().predict([[1]])
    assert isinstance(pickle.loads(pickle.dumps(error.value)), linmod.NotFittedError)
    with pytest.warns(sklearn.exceptions.ConvergenceWarning) as caught:
        Lasso(1e-3, max_iter=1).fit(*regression(50, 30))
    assert caught[0].filename == __file__


def test_subclass_with_its_own_constructor():
    class Fixed(Lasso):
        def __init__(self, strength=0.1):
            super().__init__(alpha=strength)
            self.strength = strength

    X, y = regression(30, 4)
    assert_allclose(clone(Fixed(0.2)).fit(X, y).coef_, Lasso(0.2).fit(X, y).coef_)


def test_text_stays_text():
    model = Lasso(0.5, penalty_factor={"<b>": 0})
    assert repr(model) == "Lasso(alpha=0.5, penalty_factor={'<b>': 0})"
    assert "<b>" not in model._repr_html_()


def test_numpy_scalars_act_as_python_numbers():
    X, y = regression(300, 200)
    model = linmod.OrthogonalMatchingPursuit(n_nonzero_coefs=np.int8(100), fit_intercept=np.True_).fit(X, y)
    assert np.count_nonzero(model.coef_) == 100
