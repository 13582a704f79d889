"""Pictures of paths, cross-validations, coefficients and residuals. They need the extra `plot`.

Each function draws on `ax`, or on a new matplotlib Axes, and returns it.
"""

from typing import Any

import numpy as np

import linmod
from linmod._core.inputs import as_floats, as_targets
from linmod._core.params import check_arguments, integer
from linmod._core.selection import standard_errors
from linmod._core.typing import Array, Input

__all__ = ["coefficients", "cv", "path", "residuals"]


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def _names(known: Input, given: Input, p: int) -> list[str]:
    names = known if given is None else given
    if names is not None and len(names) != p:
        raise ValueError(f"feature_names has {len(names)} names for {p} features.")
    return [f"x{j}" for j in range(p)] if names is None else [str(name) for name in names]


def _one_output(coefs: Array, output: int | None) -> Array:
    """From outputs x anything."""
    if output is None and len(coefs) > 1:
        raise ValueError(f"The model has {len(coefs)} classes or targets. Choose one by its number, with `output`.")
    if not 0 <= (output or 0) < len(coefs):
        raise ValueError(f"output must be from 0 to {len(coefs) - 1}, not {output}.")
    return coefs[output or 0]


def _alpha_axis(ax: Any, alphas: Array, logarithmic: bool) -> None:
    """The penalty weakens from left to right, so that models grow."""
    ax.set(xlabel="alpha", xscale="log" if logarithmic and alphas.min() > 0 else "linear")
    ax.xaxis.set_inverted(True)


def _mark_choices(ax: Any, model: Any) -> None:
    marks = [("alpha_min_", "least loss", "--"), ("alpha_1se_", "one standard error", ":")]
    for name, label, style in marks if hasattr(model, "alpha_min_") else [("alpha_", "chosen", "--")]:
        if hasattr(model, name):
            ax.axvline(
                getattr(model, name),
                color="0.2",
                linestyle=style,
                linewidth=1,
                label=f"{label}: {getattr(model, name):.3g}",
            )
    if hasattr(model, "alpha_"):
        ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def path(
    source: Any, ax: Any = None, *, labels: int = 10, feature_names: Input = None, output: int | None = None
) -> Any:
    """Draw each coefficient against alpha, and name the `labels` largest at the path's end.

    `source` is the result of `fit_path`, `lasso_path`, `enet_path` or `lars_path`; or a fitted `PathCV` or LARS model.
    """
    check_arguments("path", labels=(labels, integer(0)))
    found, known = getattr(source, "path_", source), getattr(source, "feature_names_in_", None)
    if isinstance(found, linmod.PenaltyPath):
        alphas, coefs, known = found.alphas, np.moveaxis(found.coefs, 0, -1), found.feature_names
    elif isinstance(found, tuple):
        alphas, coefs = found[0], found[2 if isinstance(found[1], list) else 1]
    elif hasattr(found, "coef_path_"):
        alphas, coefs = found.alphas_, found.coef_path_
    else:
        raise TypeError(f"path takes a path, or a fitted PathCV or LARS model, not this {type(source).__name__}.")
    if isinstance(coefs, list):  # LARS has knots of its own for each target
        number = _one_output(np.arange(len(coefs)), output)
        alphas, coefs, output = alphas[number], coefs[number], None
    coefs, ax = _one_output(coefs.reshape(-1, *coefs.shape[-2:]), output), _axes(ax)
    names, used = _names(known, feature_names, len(coefs)), np.flatnonzero(coefs.any(1))
    used = used[np.argsort(-np.abs(coefs[used, -1]), kind="stable")]
    if len(rest := used[labels:]):
        gaps = np.column_stack([coefs[rest], np.full(len(rest), np.nan)])  # one line, since thousands would be slow
        ax.plot(np.tile(np.append(alphas, np.nan), len(rest)), gaps.ravel(), color="0.8", linewidth=0.7)
    named = used[:labels][np.argsort(coefs[used[:labels], -1])]
    lines = [ax.plot(alphas, coefs[j], linewidth=1.5)[0] for j in named]
    ax.axhline(0, color="0.2", linewidth=0.6)
    _alpha_axis(ax, alphas, not hasattr(found, "coef_path_"))
    ax.margins(x=0)
    low, high = ax.get_ylim()
    for j, line, height in zip(named, lines, _spread((coefs[named, -1] - low) / (high - low), 0.04), strict=True):
        ax.text(1.01, height, names[j], transform=ax.transAxes, color=line.get_color(), va="center", parse_math=False)
    ax.set_ylabel("coefficient")
    _mark_choices(ax, source)
    return ax


def _spread(heights: Array, gap: float) -> Array:
    """Rising heights, moved apart as little as keeps them `gap` from each other."""
    from scipy.optimize import isotonic_regression

    steps = np.arange(len(heights)) * min(gap, 1 / max(len(heights), 1))
    return np.clip(isotonic_regression(heights - steps).x, 0, 1 - steps.max(initial=0)) + steps if len(steps) else steps


def cv(model: Any, ax: Any = None) -> Any:
    """Draw the mean loss across folds with its standard error, and mark what each `cv_rule` chooses.

    `model` is a fitted `PathCV`, `LogisticRegressionCV`, or elastic-net or LARS CV model. It shows the best L1 ratio.
    """
    scoring = getattr(model, "scoring", None)
    name = scoring if isinstance(scoring, str) else "score"
    if hasattr(model, "loss_path_"):
        alphas, losses = model.alphas_, model.loss_path_
        label = "mean deviance" if scoring is None else name[4:] if name.startswith("neg_") else f"−{name}"
    elif hasattr(model, "mse_path_"):
        alphas, losses, label = getattr(model, "cv_alphas_", model.alphas_), model.mse_path_, "mean squared error"
    elif hasattr(model, "coefs_paths_"):
        alphas, losses = model.alphas_, -model.scores_.transpose(1, 2, 0)
        label = "−accuracy" if scoring is None else name[4:] if name.startswith("neg_") else f"−{name}"
    else:
        raise TypeError(f"cv takes a fitted model that kept each fold's losses, not this {type(model).__name__}.")
    losses = losses.reshape(np.size(getattr(model, "l1_ratios_", getattr(model, "l1_ratio", 1))), alphas.shape[-1], -1)
    ratio = np.nanmin(losses.mean(2), 1).argmin()
    alphas, losses, ax = np.broadcast_to(alphas, losses.shape[:2])[ratio], losses[ratio], _axes(ax)
    ax.errorbar(
        alphas, losses.mean(1), standard_errors(losses), fmt="o", markersize=3, color="C3", ecolor="0.7", elinewidth=1
    )
    _alpha_axis(ax, alphas, True)
    ax.set_ylabel(label.replace("_", " "))
    _mark_choices(ax, model)
    return ax


def coefficients(
    model: Any, ax: Any = None, *, top: int = 20, feature_names: Input = None, output: int | None = None
) -> Any:
    """Draw the `top` largest non-zero coefficients of a model, or those of a `Summary` with their intervals."""
    check_arguments("coefficients", top=(top, integer(1)))
    known: Input
    if tested := isinstance(model, linmod.Summary):
        first = model.has_intercept
        coef, known, intervals = model.coef[first:], model.names[first:], model.conf_int[first:]
    else:
        scorer = linmod.freeze(model)
        coef, known = _one_output(np.atleast_2d(scorer.coef_), output), scorer.feature_names_in_
        coef = coef * (np.arange(len(coef)) != scorer.exposure_column)
    names, ax = _names(known, feature_names, len(coef)), _axes(ax)
    shown = np.argsort(-np.abs(coef), kind="stable")[: min(top, np.count_nonzero(coef))]
    shown, places = shown[np.argsort(coef[shown])], np.arange(len(shown))
    if tested:
        ax.errorbar(coef[shown], places, xerr=np.abs(intervals[shown].T - coef[shown]), fmt="o", capsize=3)
    else:
        ax.barh(places, coef[shown], color=np.where(coef[shown] > 0, "C0", "C3").tolist() or None)
    ax.set_yticks(places, [names[j] for j in shown], parse_math=False)
    ax.axvline(0, color="0.2", linewidth=0.6)
    ax.set_xlabel(f"coefficient, with its {100 * model.level:g}% interval" if tested else "coefficient")
    return ax


def residuals(model: Any, X: Input, y: Input, ax: Any = None, *, output: int | None = None) -> Any:
    """Draw the residuals against the fitted values, with their mean in bins of equal size.

    They are Pearson's for a GLM, and for a classifier the outcome less its probability.
    """
    scorer, inner = linmod.freeze(model), getattr(model, "estimator_", model)
    if scorer.classes_ is not None:
        if scorer.probability_link is None:
            raise TypeError(f"residuals needs probabilities, which this {type(model).__name__} does not give.")
        chances = scorer.predict_proba(X)
        number = _one_output(np.arange(chances.shape[1]), 1 if output is None and chances.shape[1] == 2 else output)
        fitted, labels = chances[:, number], np.asarray(y).ravel()
        errors, names = (
            as_targets(labels == scorer.classes_[number], len(fitted)) - fitted,
            ("fitted probability", "residual"),
        )
    else:
        fitted = as_floats(scorer.predict(X), "y")
        fitted, y = (_one_output(A.reshape(len(fitted), -1).T, output) for A in (fitted, as_targets(y, len(fitted))))
        errors, names = y - fitted, ("fitted value", "residual")
        if power := getattr(inner, "power", 0):
            variances = fitted**power + getattr(inner, "dispersion_", 0) * fitted**2
            errors, names = errors / np.sqrt(np.where(variances > 0, variances, 1)), ("fitted mean", "Pearson residual")
    ax, n = _axes(ax), len(fitted)
    ax.plot(fitted, errors, ".", markersize=4, alpha=min(max(30 / n**0.6, 0.05), 0.7), rasterized=n > 5000)
    bins = np.array_split(np.argsort(fitted), min(max(n // 20, 1), 20))
    ax.plot(
        [fitted[rows].mean() for rows in bins], [errors[rows].mean() for rows in bins], color="C3", label="binned mean"
    )
    ax.axhline(0, color="0.2", linewidth=0.6)
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(frameon=False, loc="upper right")
    return ax
