"""What this installation runs on."""

from importlib.metadata import version

from linmod import _backend
from linmod._core import threads


def show_config() -> None:
    """Print the version, the kernels' instruction level, the BLAS libraries and the default thread count."""
    _backend.linalg  # noqa: B018  (loads SciPy's BLAS, so that it is listed)
    print(f"linmod {version('linmod')}, NumPy {version('numpy')}, SciPy {version('scipy')}")
    print(f"level: {_backend.LEVEL} (this processor runs {', '.join(_backend.levels())})")
    for library in threads.blas_libraries():
        details = library.info()
        print(
            "BLAS:",
            *(details[key] for key in ("internal_api", "version", "architecture", "filepath") if key in details),
        )
    print(f"threads: {threads.available()}")
