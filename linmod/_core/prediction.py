"""From X and a model's attributes to its predictions. Nothing here needs SciPy or a solver."""

import sys

import numpy as np

from linmod import _backend
from linmod._core.inputs import check_finite, is_sparse
from linmod._core.threads import parallel, spans, threads_for
from linmod._core.typing import Array, Fitted, Input
from linmod._design.passes import cross
from linmod._matrix import Matrix

predict_rows = _backend.rows.predict_rows


def predict_polars_row(state: Fitted, X: Input, link: str) -> Array | None:
    """polars takes longer to give its schema or an array than one row takes to score, but it gives a tuple at once."""
    polars, names = sys.modules.get("polars"), state.get("feature_names_in_")
    if not polars or type(X) is not polars.DataFrame or names is None or X.height != 1 or X.columns != names.tolist():
        return None
    if getattr(state.get("coef_"), "itemsize", 0) != 8:  # the result's dtype would depend on the schema
        return None
    return predict_rows(state, np.array(X.row(0), ndmin=2), link, True)


def predict_checked(X: Matrix, state: Fitted, link: str) -> Array:
    """The link of the scores, times any exposure."""
    if (result := predict_rows(state, X.source, link, True)) is not None:
        return result
    exposed = state.get("_exposed")
    result = linear_scores(X, state["coef_"], state["intercept_"], link, exposed)
    if exposed is not None:
        result *= exposure_of(X, exposed)
    return result


def linear_scores(
    X: Matrix, coef: Input, intercept: Input, link: str = "identity", skipped: int | None = None
) -> Array:
    """The link of X coef' + intercept, which is summed in float64 without the column `skipped`."""
    coef = coef.toarray() if is_sparse(coef) else np.asarray(coef)
    if coef.shape[-1:] != X.shape[1:] or coef.ndim > 2 or not coef.size:
        raise ValueError(f"X has {X.shape[1]} features, but coef_ has shape {coef.shape}.")
    W = np.ascontiguousarray(np.atleast_2d(coef).T, float)
    if skipped is not None:
        W = W * (np.arange(len(W)) != skipped)[:, None]
    products, single = cross(X.T, W), X.source.dtype == coef.dtype == np.float32
    finish = _backend.rows.Finisher(products, np.full(W.shape[1], intercept, float), link, coef.ndim == 1, single)
    threads = threads_for(products.size * (2 if link == "identity" else 12))
    if not all(parallel(finish.run, spans(len(products), threads), threads)):
        check_finite(X.source, "X")
        check_finite(coef, "coef_")
        check_finite(np.asarray(intercept), "intercept_")
        raise ValueError("X is so large that the scores overflow.")
    return finish.result


def column_of(X: Matrix, j: int) -> Array:
    return (X.source[:, [j]].toarray()[:, 0] if X.sparse else X.source[:, j]).astype(float)


def exposure_of(X: Matrix, column: int) -> Array:
    exposure = column_of(X, column)
    if not np.isfinite(exposure).all():
        check_finite(X.source, "X")
    if (negative := exposure < 0).any():
        row = negative.argmax()
        raise ValueError(f"exposure_feature must not be negative, but row {row} has {exposure[row]}.")
    return exposure


def log_probabilities(scores: Array, one_vs_rest: bool) -> Array:
    """From the scores, so that they are finite however small the probabilities are."""
    if scores.ndim == 1:
        return -np.logaddexp(0, np.column_stack([scores, -scores]))
    if one_vs_rest:
        scores = -np.logaddexp(0, -scores)
    scores = scores - scores.max(1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(1, keepdims=True))
