"""linmod's errors and warnings.

Once scikit-learn is loaded, what linmod raises also derives from its class of the same name, so existing
`except` clauses and warning filters keep working.
"""

import sys
import warnings
from functools import cache
from pathlib import Path
from typing import Any

__all__ = ["ConvergenceWarning", "DataConversionWarning", "NotFittedError"]


class NotFittedError(ValueError, AttributeError):
    """The estimator was used before `fit`."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of the requested accuracy."""


class DataConversionWarning(UserWarning):
    """An input was reshaped to what the estimator needs."""


@cache
def _joined(ours: Any, theirs: Any) -> Any:
    # It pickles as our own class, which has a name to be found by.
    return type(ours.__name__, (ours, theirs), {"__module__": __name__, "__reduce__": lambda e: (ours, e.args)})


def _compatible(kind: Any) -> Any:
    theirs = getattr(sys.modules.get("sklearn.exceptions"), kind.__name__, None)
    return _joined(kind, theirs) if theirs else kind


def _warn(message: str, kind: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into linmod."""
    package, frame, level = str(Path(__file__).parent / "_"), sys._getframe(1), 2
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, _compatible(kind), stacklevel=level)
