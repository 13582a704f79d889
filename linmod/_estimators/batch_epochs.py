"""The stochastic estimators on rows that are not in one place: each pass is an epoch of `partial_fit`."""

import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmod._core.base import Data
from linmod._core.sources import Source
from linmod._core.typing import Array, Fitted, Input
from linmod._estimators.batch_moments import balanced_weights, class_totals
from linmod._solvers.online import LOSS
from linmod._solvers.sgd import penalty_of
from linmod.exceptions import ConvergenceWarning, _warn


class _Epoch(NamedTuple):
    model: Any
    losses: Array | float = 0.0  # of each output
    weight: float = 0.0


def _learn(classes: Input, epoch: _Epoch, data: Data) -> _Epoch:
    if not (weight := len(data.y) if data.weights is None else data.weights.sum()):
        return epoch
    model = epoch.model._partial_fit(data.X.source, data.y, data.weights, classes, data.names)
    return _Epoch(model, epoch.losses + vars(model)["_model"].state.outputs[:, LOSS], epoch.weight + weight)


def fit_by_epochs(estimator: Any, source: Source, classes: Input) -> Fitted:
    """It stops by `tol` as `fit` does, but all outputs go on until the last has stalled."""
    model = copy.deepcopy(estimator) if estimator.warm_start else estimator.__sklearn_clone__()
    if getattr(model, "early_stopping", False):
        raise ValueError("early_stopping needs its validation rows in one place. Set it to False.")
    if model.max_iter > 1:
        source.expect_passes()
    if model._estimator_type == "classifier" and (classes is None or model.class_weight == "balanced"):
        totals = class_totals(source)
        classes = totals[0] if classes is None else classes
        model.class_weight = balanced_weights(*totals) if model.class_weight == "balanced" else model.class_weight
    best, stalled, patience = np.full(1, np.inf), np.zeros(1), getattr(model, "n_iter_no_change", 5)
    for n_iter in range(1, model.max_iter + 1):  # noqa: B007
        model, losses, weight = source.fold(partial(_learn, classes), _Epoch(model))
        if model.tol is None:
            continue
        rule, online = model._rule(), vars(model)["_model"]
        value = losses / weight + penalty_of(online.state, rule, model._terms(source.template(), rule, online.units))
        stalled, best = (
            np.where((value > best - model.tol) | (stalled >= patience), stalled + 1, 0),
            np.minimum(best, value),
        )
        if (stalled >= patience).all():
            if rule.schedule != "adaptive" or model.eta0 <= 1e-6:
                break
            model.eta0, stalled = model.eta0 / 5, np.zeros(1)
    else:
        if model.tol is not None and model.max_iter > 1:
            _warn("Maximum number of iteration reached before convergence. Raise max_iter or tol.", ConvergenceWarning)
    names = *model._published, "_model", *(["classes_"] * (classes is not None))
    return {name: getattr(model, name) for name in names} | {"_quick": None, "n_iter_": n_iter}
