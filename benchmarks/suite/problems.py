"""The one list of problems, for asv and for the race."""

from collections.abc import Callable

import numpy as np

from . import direct, glm, online, paths, robust, stepwise
from . import elastic_net as enet
from .data import classification, counts, gaussian, regression, text
from .job import Job

PROBLEMS: dict[str, Callable[[], Job]] = {
    "lasso/wide": lambda: enet.lasso(*regression(gaussian(600, 15_000), 40), 0.03),
    "lasso/wide-float32": lambda: enet.lasso(*regression(gaussian(800, 12_000, 0.5, "F", np.float32), 80), 0.03),
    "lasso/tall": lambda: enet.lasso(*regression(gaussian(120_000, 150), 40), 0.003),
    "lasso/square": lambda: enet.lasso(*regression(gaussian(2000, 2000), 100), 0.01),
    "lasso/easy": lambda: enet.lasso(*regression(gaussian(1000, 10_000, 0), 10), 0.3),
    "lasso/correlated": lambda: enet.lasso(*regression(gaussian(500, 4000, 0.99), 30), 0.01),
    "lasso/weighted": lambda: enet.lasso(*regression(gaussian(600, 8000), 40), 0.03, weighted=True),
    "lasso/sparse": lambda: enet.lasso(*regression(text(30_000, 40_000, 60), 2000), 0.002),
    "lasso/small": lambda: enet.lasso(*regression(gaussian(200, 30), 8), 0.02),
    "lasso/path-wide": lambda: enet.path(*regression(gaussian(300, 8000), 30), 0.01),
    "lasso/path-tall": lambda: enet.path(*regression(gaussian(20_000, 400, 0.9), 40), 0.001, 0.5),
    "lasso/path-sparse": lambda: enet.path(*regression(text(10_000, 10_000, 40), 500), 0.01),
    "lasso/cv-wide": lambda: enet.cross_validation(*regression(gaussian(150, 3000), 15), 0.02),
    "lasso/cv-tall": lambda: enet.cross_validation(*regression(gaussian(25_000, 250), 50), 0.001),
    "lasso/multi-task": lambda: enet.multi_task(*regression(gaussian(300, 4000), 30, 15), 0.03),
    "lars/wide": lambda: stepwise.lars(*regression(gaussian(400, 8000), 40), 0.03),
    "lars/tall": lambda: stepwise.lars(*regression(gaussian(10_000, 300), 150), 0.001),
    "lars/square": lambda: stepwise.lars(*regression(gaussian(1000, 1000, 0.8, "F"), 100), 0.01),
    "lars/small": lambda: stepwise.lars(*regression(gaussian(400, 12), 8), 0.001),
    "lars/omp-wide": lambda: stepwise.omp(*regression(gaussian(600, 10_000), 60), 60),
    "lars/omp-tall": lambda: stepwise.omp(*regression(gaussian(20_000, 500), 50), 50),
    "lars/omp-batch": lambda: stepwise.omp(*regression(gaussian(128, 512), 100, 4000), 12),
    "lars/lasso-batch": lambda: stepwise.lasso_batch(*regression(gaussian(128, 512), 10, 1500), 1.5),
    "direct/ols-tall": lambda: direct.ridge(*regression(gaussian(300_000, 60), 60), 0),
    "direct/ols-fortran": lambda: direct.ridge(*regression(gaussian(40_000, 250, 0.5, "F"), 100), 0),
    "direct/ols-ill-conditioned": lambda: direct.ridge(*regression(gaussian(100_000, 60, 1 - 1e-10), 60), 0),
    "direct/ols-small": lambda: direct.ridge(*regression(gaussian(500, 10), 10), 0),
    "direct/ridge-tall": lambda: direct.ridge(*regression(gaussian(40_000, 400), 400), 1),
    "direct/ridge-wide": lambda: direct.ridge(*regression(gaussian(800, 16_000), 400), 50),
    "direct/ridge-sparse": lambda: direct.ridge(*regression(text(80_000, 40_000, 50), 4000), 1),
    "direct/ridge-cv": lambda: direct.same("RidgeCV", *regression(gaussian(25_000, 200), 200), np.logspace(-3, 3, 20)),
    "direct/ridge-cv-wide": lambda: direct.same(
        "RidgeCV", *regression(gaussian(600, 8000), 200), np.logspace(0, 5, 20)
    ),
    "direct/bayesian": lambda: direct.same("BayesianRidge", *regression(gaussian(25_000, 200), 200)),
    "direct/ard": lambda: direct.same("ARDRegression", *regression(gaussian(6000, 250), 25)),
    "direct/polynomial": lambda: direct.polynomial(gaussian(40_000, 14), 3),
    "direct/polynomial-sparse": lambda: direct.polynomial(text(25_000, 3000, 25), 2),
    "glm/logistic-tall": lambda: glm.logistic(*classification(gaussian(150_000, 60), 30), 1),
    "glm/logistic-fortran": lambda: glm.logistic(*classification(gaussian(20_000, 500, 0.9, "F"), 100), 1),
    "glm/logistic-wide": lambda: glm.logistic(*classification(gaussian(400, 15_000), 50), 1),
    "glm/logistic-sparse": lambda: glm.logistic(*classification(text(60_000, 40_000, 50), 4000), 0.2),
    "glm/logistic-small": lambda: glm.logistic(*classification(gaussian(500, 20), 8), 1),
    "glm/softmax": lambda: glm.logistic(*classification(gaussian(20_000, 100, 0.8), 50, 8), 1),
    "glm/softmax-sparse": lambda: glm.logistic(*classification(text(15_000, 15_000, 30), 2000, 20), 0.3),
    "glm/l1-wide": lambda: glm.logistic(*classification(gaussian(400, 8000), 25), 4, 1),
    "glm/l1-sparse": lambda: glm.logistic(*classification(text(20_000, 30_000, 60), 1500), 0.7, 1),
    "glm/logistic-cv": lambda: glm.cross_validation(*classification(gaussian(20_000, 60), 30)),
    "glm/poisson": lambda: glm.poisson(*counts(gaussian(100_000, 30), 15), 1e-3),
    "path/logistic-wide": lambda: paths.path(*classification(gaussian(100, 3000), 15), 0.01),
    "path/logistic-wide-cv": lambda: paths.cross_validation(*classification(gaussian(100, 3000), 15), 0.01),
    "path/logistic-sparse": lambda: paths.path(*classification(text(10_000, 20_000, 20), 500), 0.03),
    "path/logistic-sparse-cv": lambda: paths.cross_validation(*classification(text(10_000, 20_000, 20), 500), 0.03),
    "path/poisson": lambda: paths.path(*counts(gaussian(50_000, 30), 15), 1e-3, 0.5, poisson=True),
    "sgd/hinge": lambda: online.epochs("SGDClassifier", *classification(gaussian(80_000, 150), 50), alpha=0.01),
    "sgd/few-features": lambda: online.epochs("SGDRegressor", *regression(gaussian(300_000, 5), 5)),
    "sgd/averaged": lambda: online.epochs("SGDRegressor", *regression(gaussian(60_000, 80), 30), average=True),
    "sgd/float32": lambda: online.epochs("SGDRegressor", *regression(gaussian(80_000, 100, dtype=np.float32), 30)),
    "sgd/sparse-l1": lambda: online.epochs(
        "SGDClassifier", *classification(text(60_000, 40_000, 50), 4000), loss="log_loss", penalty="l1", alpha=2e-5
    ),
    "sgd/many-classes": lambda: online.epochs("SGDClassifier", *classification(text(15_000, 15_000, 30), 2000, 40)),
    "sgd/row-by-row": lambda: online.rows(*regression(gaussian(1000, 30), 10)),
    "sgd/sag": lambda: online.average_gradient("sag", *regression(gaussian(20_000, 60), 30)),
    "sgd/saga-l1": lambda: online.average_gradient("saga", *classification(gaussian(20_000, 60), 30), 1),
    "sgd/saga-sparse": lambda: online.average_gradient("saga", *classification(text(20_000, 10_000, 40), 1000)),
    "robust/huber": lambda: robust.huber(*robust.spoilt(gaussian(80_000, 30), 0.15)),
    "robust/huber-small": lambda: robust.huber(*robust.spoilt(gaussian(300, 5), 0.15)),
    "robust/quantile": lambda: robust.quantile(*robust.spoilt(gaussian(10_000, 30), 0.1), 0.3),
    "robust/quantile-small": lambda: robust.quantile(*robust.spoilt(gaussian(300, 5), 0.1), 0.3),
    "robust/ransac": lambda: robust.resampling("RANSACRegressor", *robust.spoilt(gaussian(30_000, 8), 0.3)),
    "robust/ransac-small": lambda: robust.resampling("RANSACRegressor", *robust.spoilt(gaussian(300, 3), 0.3)),
    "robust/theil-sen": lambda: robust.resampling("TheilSenRegressor", *robust.spoilt(gaussian(1000, 4), 0.05)),
}
