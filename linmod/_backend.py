"""The kernels built for this processor, and SciPy, each imported on first use.

Prediction needs `products` alone, so it never pays for importing SciPy.
"""

import os
from importlib import import_module
from typing import Any

try:
    from linmod._cpu import levels
except ModuleNotFoundError as error:
    raise ImportError(
        "This is linmod's source folder, which holds no compiled kernels. Run Python from another folder "
        "(`pytest` in place of `python -m pytest`), or make the editable install of CONTRIBUTING.md."
    ) from error

LEVEL = os.environ.get("LINMOD_CPU_LEVEL") or levels()[-1]
if LEVEL not in levels():
    raise ImportError(f"LINMOD_CPU_LEVEL must be one of {levels()} on this processor, not {LEVEL!r}.")

_MODULES = {
    "products": f"linmod._products_{LEVEL}",
    "cd": f"linmod._cd_fast_{LEVEL}",
    "lars": f"linmod._lars_{LEVEL}",
    "screen": f"linmod._screen_{LEVEL}",
    "polynomial": f"linmod._polynomial_{LEVEL}",
    "losses": f"linmod._losses_{LEVEL}",
    "special": "scipy.special",
    "sgd": f"linmod._sgd_fast_{LEVEL}",
    "sag": f"linmod._sag_{LEVEL}",
    "subsets": f"linmod._subsets_{LEVEL}",
    "qr": "linmod._qr",
    "optimize": "scipy.optimize",
    "sparse_linalg": "scipy.sparse.linalg",
    "linalg": "scipy.linalg",
    "sparse": "scipy.sparse",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    module = globals()[name] = import_module(_MODULES[name])
    return module
