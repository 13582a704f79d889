"""Parameters are declared once: `alpha: Annotated[float, Rule] = 1.0` gives the check and the description."""

import inspect
import math
import sys
from collections.abc import Callable
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple

import numpy as np

from linmod._core.inputs import as_floats
from linmod._core.typing import Array, Input


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


class Kind(NamedTuple):
    """A set of values, and the words for it."""

    words: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Kind") -> "Kind":
        first, second = self.accepts, other.accepts
        return Kind(f"{self.words} or {other.words}", lambda value: first(value) or second(value))

    def __call__(self, description: str) -> "Rule":
        return Rule(self, description)


class Rule(NamedTuple):
    kind: Kind
    description: str

    def __repr__(self) -> str:
        return self.kind.words

    def check(self, name: str, value: Any, owner: str) -> None:
        if not self.kind.accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {self.kind.words}. Got {value!r} instead."
            )


def check_arguments(owner: str, **arguments: tuple[Any, Kind]) -> None:
    """Check a function's arguments, each given as (value, kind)."""
    for name, (value, kind) in arguments.items():
        kind("").check(name, value, owner)


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False) -> Kind:
    """Finite numbers from `low`, or `above` it, to `high`."""
    words = f"a float in {'(' if above else '['}{low:g}, {high:g}{']' if high < math.inf else ')'}"
    first, last = math.nextafter(low, high) if above else max(low, -sys.float_info.max), min(high, sys.float_info.max)
    return Kind(words, lambda value: isinstance(value, float | Real) and first <= float(value) <= last)


def integer(low: int) -> Kind:
    return Kind(f"an int >= {low}", lambda value: isinstance(value, int | Integral) and low <= int(value) < 2**62)


def one_of(*options: str) -> Kind:
    return Kind(" or ".join(map(repr, options)), lambda value: isinstance(value, str) and value in options)


BOOL = Kind("a bool", lambda value: isinstance(value, bool | np.bool_))
NONE = Kind("None", lambda value: value is None)
INFINITY = Kind("infinity", lambda value: isinstance(value, Real) and float(value) == math.inf)
CALLABLE = Kind("a callable", callable)
DICT = Kind("a dict", lambda value: isinstance(value, dict))
REAL = Kind("a float", lambda value: isinstance(value, Real))
ARRAY = Kind("an array", lambda value: hasattr(value, "__len__") and not isinstance(value, str | dict))
SHARE = Kind("a float in (0, 1)", lambda value: isinstance(value, Real) and 0 < float(value) < 1)
_SPLITTER = Kind(
    "a splitter or an iterable of (train, test) indices",
    lambda value: not isinstance(value, str) and (hasattr(value, "split") or hasattr(value, "__iter__")),
)
_GENERATOR = Kind("a NumPy generator", lambda value: isinstance(value, np.random.RandomState | np.random.Generator))
_JOBS = Kind("a non-zero int", lambda value: isinstance(value, Integral) and value != 0)

FOLDS = NONE | integer(2) | _SPLITTER

FitIntercept = Annotated[bool, BOOL("Whether to fit an intercept, which is never penalised.")]
CopyX = Annotated[bool, BOOL("False permits overwriting X. linmod never does, and needs no copy to avoid it.")]
MaxIter = Annotated[int, integer(1)("The most iterations of the solver.")]
Positive = Annotated[bool, BOOL("Whether to keep the coefficients non-negative.")]
WarmStart = Annotated[bool, BOOL("Whether to start from the coefficients of the previous fit.")]
RandomState = Annotated[Any, (NONE | integer(0) | _GENERATOR)("The seed for the solver's random choices.")]
Verbose = Annotated[int, (BOOL | integer(0))("Whether to show progress.")]
NJobs = Annotated[
    int | None,
    (NONE | _JOBS)("The most threads to use. None means as many as BLAS may use, and -1 every core."),
]
CV = Annotated[Any, FOLDS("The folds. A number gives consecutive ones; None gives 5.")]


def draw_seed(random_state: Any) -> int:
    if random_state is None:
        random_state = np.random  # as in scikit-learn, so that np.random.seed governs it
    return int(random_state) if isinstance(random_state, Integral) else int(random_state.random() * 2**53)


def pin_parameter(wrapper: Any, function: Callable[..., Any], name: str) -> None:
    """Give `wrapper` the signature of the `function` that it calls with one parameter fixed."""
    signature = inspect.signature(function)
    wrapper.__signature__ = signature.replace(parameters=[p for p in signature.parameters.values() if p.name != name])


def as_sequence(values: Input, name: str, most: float = math.inf) -> Array:
    values = np.atleast_1d(as_floats(values, name))
    if values.ndim != 1 or not values.size:
        raise ValueError(f"{name} must be a non-empty sequence of numbers, not of shape {values.shape}.")
    if not (valid := (values >= 0) & (values <= most) & np.isfinite(values)).all():
        i = valid.argmin()
        raise ValueError(
            f"{name}[{i}] == {values[i]}, must be >= 0.0 and {'finite' if most == np.inf else f'<= {most}'}."
        )
    return values
