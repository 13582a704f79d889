# For type checkers and editors, which cannot follow the lazy imports of `__init__.py`.

from linmod import plot as plot
from linmod._config import show_config as show_config
from linmod._estimators.batches import fit_batches as fit_batches
from linmod._estimators.bayesian import ARDRegression as ARDRegression, BayesianRidge as BayesianRidge
from linmod._estimators.elastic_net import (
    ElasticNet as ElasticNet,
    Lasso as Lasso,
    MultiTaskElasticNet as MultiTaskElasticNet,
    MultiTaskLasso as MultiTaskLasso,
)
from linmod._estimators.elastic_net_path import (
    ElasticNetCV as ElasticNetCV,
    LassoCV as LassoCV,
    MultiTaskElasticNetCV as MultiTaskElasticNetCV,
    MultiTaskLassoCV as MultiTaskLassoCV,
    enet_path as enet_path,
    lasso_path as lasso_path,
)
from linmod._estimators.glm import (
    GammaRegressor as GammaRegressor,
    NegativeBinomialRegressor as NegativeBinomialRegressor,
    PoissonRegressor as PoissonRegressor,
    TweedieRegressor as TweedieRegressor,
)
from linmod._estimators.lars import (
    Lars as Lars,
    LarsCV as LarsCV,
    LassoLars as LassoLars,
    LassoLarsCV as LassoLarsCV,
    LassoLarsIC as LassoLarsIC,
    lars_path as lars_path,
    lars_path_gram as lars_path_gram,
)
from linmod._estimators.logistic import (
    LogisticRegression as LogisticRegression,
    LogisticRegressionCV as LogisticRegressionCV,
)
from linmod._estimators.omp import (
    OrthogonalMatchingPursuit as OrthogonalMatchingPursuit,
    OrthogonalMatchingPursuitCV as OrthogonalMatchingPursuitCV,
    orthogonal_mp as orthogonal_mp,
    orthogonal_mp_gram as orthogonal_mp_gram,
)
from linmod._estimators.paths import PathCV as PathCV, PenaltyPath as PenaltyPath, fit_path as fit_path
from linmod._estimators.polynomial import PolynomialFeatures as PolynomialFeatures
from linmod._estimators.ransac import RANSACRegressor as RANSACRegressor
from linmod._estimators.ridge import (
    LinearRegression as LinearRegression,
    Ridge as Ridge,
    RidgeClassifier as RidgeClassifier,
    ridge_regression as ridge_regression,
)
from linmod._estimators.ridge_cv import RidgeClassifierCV as RidgeClassifierCV, RidgeCV as RidgeCV
from linmod._estimators.robust import (
    HuberRegressor as HuberRegressor,
    QuantileRegressor as QuantileRegressor,
    TheilSenRegressor as TheilSenRegressor,
)
from linmod._estimators.sgd import (
    PassiveAggressiveClassifier as PassiveAggressiveClassifier,
    PassiveAggressiveRegressor as PassiveAggressiveRegressor,
    Perceptron as Perceptron,
    SGDClassifier as SGDClassifier,
    SGDOneClassSVM as SGDOneClassSVM,
    SGDRegressor as SGDRegressor,
)
from linmod._onnx import to_onnx as to_onnx
from linmod._scorer import Scorer as Scorer, freeze as freeze
from linmod._storage import load as load, save as save
from linmod._summary import Summary as Summary, summary as summary
from linmod.exceptions import (
    ConvergenceWarning as ConvergenceWarning,
    DataConversionWarning as DataConversionWarning,
    NotFittedError as NotFittedError,
)

__all__: list[str]
__version__: str
