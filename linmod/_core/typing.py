"""Names for the types that pass between layers."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Input: TypeAlias = Any  # whatever users hold: a list, an array, a data frame or a sparse matrix
Window: TypeAlias = tuple[int, int, int, int]  # first row, end row, first column, end column
Fitted: TypeAlias = dict[str, Any]  # an estimator's fitted attributes, by name
