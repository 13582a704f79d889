"""The base of every estimator: declared parameters, checked inputs, and fits that succeed whole or not at all."""

import dataclasses
import inspect
import textwrap
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from linmod._brief import changed
from linmod._core import threads
from linmod._core.inputs import as_matrix, as_targets, as_weights, check_finite, is_dask
from linmod._core.params import NJobs, Rule
from linmod._core.sklearn_protocol import SklearnProtocol
from linmod._core.typing import Array, Fitted, Input
from linmod._matrix import Matrix
from linmod.exceptions import NotFittedError, _compatible, _warn


class Data(NamedTuple):
    """The checked arguments of a fit."""

    X: Matrix
    y: Array
    weights: Array | None
    names: Array | None
    centred: bool  # whether an intercept is fitted

    @property
    def Y(self) -> Array:
        return self.y if self.y.ndim == 2 else self.y[:, None]

    def weighted_rows(self) -> tuple["Data", Array]:
        """The data without its rows of weight 0, which copies it if there are any; and the numbers of the others."""
        if self.weights is None or self.weights.all():
            return self, np.arange(len(self.y))
        check_finite(self.X.source, "X")
        rows = np.flatnonzero(self.weights)
        return self._replace(X=as_matrix(self.X.source[rows])[0], y=self.y[rows], weights=self.weights[rows]), rows


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Declared(SklearnProtocol):
    """Turns the annotated class attributes of a subclass into its constructor, checks and docs.

    A `ClassVar` pins an inherited parameter, and a bare assignment gives it another default.
    """

    _rules: ClassVar[dict[str, Rule]] = {}

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("linmod."):  # a user's subclass, perhaps with its own constructor
            parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
            cls._defaults = {p.name: p.default for p in parameters if p.kind != p.VAR_KEYWORD}
            return
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
        fields = sorted(dataclasses.fields(cls), key=lambda field: bool(field.kw_only))  # type: ignore[arg-type]
        cls._defaults = {field.name: field.default for field in fields}
        cls._rules = {field.name: field.type.__metadata__[0] for field in fields}  # type: ignore[union-attr]
        if not cls.__name__.startswith("_"):
            cls.__doc__, cls.__module__ = cls._document(), "linmod"  # so that pickles name no private module

    @classmethod
    def _document(cls) -> str:
        summary, heading, attributes = inspect.cleandoc(cls.__doc__ or "").partition("Attributes\n---")
        entries = (
            f"{name} : {rule!r}, default={cls._defaults[name]!r}\n"
            + textwrap.fill(rule.description, 88, initial_indent="    ", subsequent_indent="    ")
            for name, rule in cls._rules.items()
        )
        return "\n".join([summary.strip(), "\nParameters\n----------", *entries, "\n" + heading + attributes])

    def __getstate__(self) -> dict[str, Any]:
        """The parameters and attributes as plain data. Pickles and model files both hold this."""
        return vars(self).copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that is newer than the state has its default, from the class."""
        vars(self).update(state)

    def _checked(self) -> Self:
        """Check the parameters. Return a copy if some are NumPy scalars, whose arithmetic overflows and rounds."""
        plain = {}
        for name in changed(self, self._rules, self._defaults):
            value = getattr(self, name)
            self._rules[name].check(name, value, type(self).__name__)
            if isinstance(value, np.generic) and not isinstance(value, float):
                plain[name] = value.item()
        if not plain:
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self), **plain)
        return other


class Estimator(Declared):
    """Something that is fitted to data."""

    n_jobs: NJobs = None

    def _fit(self, data: Data, **options: Any) -> Fitted:
        """Return the fitted attributes. It must not set them: a fit that fails leaves the model as it was."""
        raise NotImplementedError

    def _targets(self, y: Input, n_samples: int) -> Array:
        return as_targets(y, n_samples)

    def _checked_data(self, X: Input, y: Input, sample_weight: Input = None) -> Data:
        X, names = as_matrix(X)
        n_samples = X.shape[0]
        if X.sparse and not self._accepts_sparse:
            raise TypeError(f"{type(self).__name__} needs dense X, not sparse: pass X.toarray().")
        y, weights = self._targets(y, n_samples), as_weights(sample_weight, n_samples)
        return Data(X, y, weights, names, getattr(self, "fit_intercept", False))

    def _checked_fit(self, X: Input, y: Input, sample_weight: Input = None, **options: Any) -> Self:
        if type(X) is not np.ndarray and is_dask(X):
            return self._fit_on_dask(X, y, sample_weight, **options)
        checked, data = self._checked(), self._checked_data(X, y, sample_weight)
        with threads.using(checked.n_jobs):
            return self._adopt(checked._fit(data, **options), data)

    def _fit_on_dask(self, X: Input, y: Input, sample_weight: Input, **options: Any) -> Self:
        from linmod._core.dask import Blocks
        from linmod._estimators.batches import fit_source  # the one import against the layers: it knows all families

        if given := [name for name, value in options.items() if value is not None]:
            raise TypeError(f"fit takes no {given[0]} when X is a Dask collection.")
        return fit_source(self, lambda settings: Blocks(settings, X, y, sample_weight))

    def _adopt(self, fitted: Fitted, data: Data) -> Self:
        """Replace the attributes of the last fit."""
        fitted["n_features_in_"] = data.X.shape[1]
        if data.names is not None:
            fitted["feature_names_in_"] = data.names
        state, names = vars(self), tuple(fitted)
        before, state["_fitted_names"] = state.get("_fitted_names", names), names
        state.update(fitted)
        for name in () if before == names else set(before) - fitted.keys():
            state.pop(name, None)
        return self

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise _compatible(NotFittedError)(f"This {type(self).__name__} is not fitted yet: call `fit` first.")

    def _checked_input(self, X: Input) -> Matrix:
        """X for a fitted model: the columns that it was fitted on."""
        self._check_fitted()
        X, names = as_matrix(X)
        owner, known = type(self).__name__, vars(self).get("feature_names_in_")
        if names is not None and known is not None:
            check_names(names.tolist(), known.tolist())
        elif known is not None:
            _warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
        elif names is not None:
            _warn(f"X has feature names, but {owner} was fitted without feature names")
        if X.shape[1] != (expected := vars(self).get("n_features_in_", X.shape[1])):
            raise ValueError(f"X has {X.shape[1]} features, but {owner} is expecting {expected} features as input.")
        return X


def check_names(names: list[str], known: list[str]) -> None:
    if names == known:
        return
    lines = []
    for title, strays in (
        ("unseen at fit time", set(names) - set(known)),
        ("seen at fit time, yet now missing", set(known) - set(names)),
    ):
        if strays:
            lines += [f"Feature names {title}:", *(f"- {name}" for name in sorted(strays)[:5])]
            lines += ["- ..."] * (len(strays) > 5)
    lines = lines or ["Feature names must be in the same order as they were in fit."]
    raise ValueError("\n".join(["The feature names should match those that were passed during fit.", *lines, ""]))
