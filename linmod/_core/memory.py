"""Refusing a result that cannot fit, before any of it is made."""

import math
import os
import sys


class TooLargeError(ValueError, MemoryError):
    """A result would not fit in memory."""


# Windows refuses such an allocation itself. Other systems may grant it, and kill the process later.
_MEMORY = sys.maxsize if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_room(what: str, shape: tuple[int, ...], itemsize: int) -> None:
    if (size := math.prod(shape) * itemsize) > _MEMORY:
        raise TooLargeError(
            f"{what} would hold {' x '.join(map(str, shape))} values and take {size / 2**30:,.1f} GiB, "
            f"but this machine has {_MEMORY / 2**30:,.1f} GiB."
        )
