"""Fast, exact linear models with scikit-learn's interface. Each name is imported on first use."""

from importlib import import_module
from typing import Any

from linmod import _backend  # noqa: F401  (fails here, with advice, if the kernels are not built)

_NAMES = {
    "_config": "show_config",
    "_scorer": "Scorer freeze",
    "_storage": "load save",
    "_onnx": "to_onnx",
    "exceptions": "ConvergenceWarning DataConversionWarning NotFittedError",
    "_estimators.elastic_net": "ElasticNet Lasso MultiTaskElasticNet MultiTaskLasso",
    "_estimators.elastic_net_path": "ElasticNetCV LassoCV MultiTaskElasticNetCV MultiTaskLassoCV enet_path lasso_path",
    "_estimators.paths": "PathCV PenaltyPath fit_path",
    "_estimators.batches": "fit_batches",
    "_summary": "Summary summary",
    "_estimators.lars": "Lars LarsCV LassoLars LassoLarsCV LassoLarsIC lars_path lars_path_gram",
    "_estimators.omp": "OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV orthogonal_mp orthogonal_mp_gram",
    "_estimators.ridge": "LinearRegression Ridge RidgeClassifier ridge_regression",
    "_estimators.ridge_cv": "RidgeCV RidgeClassifierCV",
    "_estimators.bayesian": "ARDRegression BayesianRidge",
    "_estimators.polynomial": "PolynomialFeatures",
    "_estimators.logistic": "LogisticRegression LogisticRegressionCV",
    "_estimators.glm": "GammaRegressor NegativeBinomialRegressor PoissonRegressor TweedieRegressor",
    "_estimators.sgd": "SGDClassifier SGDOneClassSVM SGDRegressor Perceptron PassiveAggressiveClassifier "
    "PassiveAggressiveRegressor",
    "_estimators.robust": "HuberRegressor QuantileRegressor TheilSenRegressor",
    "_estimators.ransac": "RANSACRegressor",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("linmod")
    if name == "plot":
        return import_module("linmod.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'linmod' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"linmod.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
